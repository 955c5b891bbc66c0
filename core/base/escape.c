/* Goes through text a character at a time, with utf8proc. */
#include "core/base/escape.h"

#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

static bool any_character(int32_t point)
{
    (void)point;
    return true;
}

static bool is_shown(int32_t point)
{
    const bool control = point < ' ' || (point >= 0x7F && point < 0xA0);
    const bool breaks_or_reorders = (point >= 0x2028 && point <= 0x202E) || (point >= 0x2066 && point <= 0x2069);
    return !control && !breaks_or_reorders && point != 0xFFFE && point != 0xFFFF;
}

static bool is_shown_or_newline(int32_t point)
{
    return point == '\n' || is_shown(point);
}

static char *escape(Arena *arena, const char *text, bool (*stays)(int32_t point))
{
    const char *stop = text + strlen(text);
    char *escaped = arena_alloc(arena, (size_t)(stop - text) + 1, sizeof "\\xFF"), *end = escaped;
    while (text < stop) {
        int32_t point = 0;
        const utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)text, stop - text, &point);
        if (length < 0)
            end += snprintf(end, sizeof "\\xFF", "\\x%02X", (uint8_t)*text);
        else if (stays(point))
            end = mempcpy(end, text, (size_t)length);
        else
            end += snprintf(end, sizeof "\\uFFFF", point <= UINT8_MAX ? "\\x%02X" : "\\u%04X", (uint16_t)point);
        text += length < 0 ? 1 : length;
    }
    return escaped;
}

char *escape_bytes(Arena *arena, const char *text)
{
    return escape(arena, text, any_character);
}

char *escape_line(Arena *arena, const char *text)
{
    return escape(arena, text, is_shown);
}

char *escape_lines(Arena *arena, const char *text)
{
    return escape(arena, text, is_shown_or_newline);
}
