/* Finds the lines and cells of text that a program, a spreadsheet or a person has written. */
#include "data/table_text.h"

#include "core/base/text.h"

#include <string.h>
#include <utf8proc.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define NO_BREAK_SPACE "\u00A0"
/* Control-Z ends a DOS file. */
#define LINE_ENDS "\r\n\x1A"

/* As Excel's "Unicode text" and PowerShell's redirection write it. */
static char *from_utf16(Arena *arena, Mapping file, int64_t *length)
{
    const int high = file.bytes[0] == 0xFF;
    char *text = ARENA_NEW(arena, char, file.size / 2 * 3 + 1);
    *length = 0;
    for (int64_t at = 0; at + 2 <= file.size; at += 2)
        *length += utf8proc_encode_char(file.bytes[at + high] << 8 | file.bytes[at + !high], (uint8_t *)text + *length);
    return text;
}

static void blank_out(char *text, const char *part)
{
    for (char *found = text; (found = strstr(found, part));)
        memset(found, ' ', strlen(part));
}

bool text_of_file(char **out, Arena *arena, Mapping file, Error *error)
{
    if (!file_refuse_lfs_pointer(&file, error))
        return false;
    int64_t length = file.size;
    const bool wide = length >= 2 && (memcmp(file.bytes, "\xFF\xFE", 2) == 0 || memcmp(file.bytes, "\xFE\xFF", 2) == 0);
    char *text = *out = wide ? from_utf16(arena, file, &length) : ARENA_NEW(arena, char, length + 1);
    if (!wide && length > 0)
        memcpy(text, file.bytes, (size_t)length);
    if (text_starts_with(text, "PK\3\4"))
        return error_input(error, "it is a workbook or a zip, not text; save it as CSV");
    if (strlen(text) != (size_t)length)
        return error_input(error, "it is not plain text; save it as UTF-8, or download it again");
    blank_out(text, BYTE_ORDER_MARK);
    blank_out(text, NO_BREAK_SPACE);
    return true;
}

bool table_text(char **out, Arena *arena, Mapping file, Error *error)
{
    if (file.size == 0)
        return error_input(error, "it is empty; copy or download it again");
    if (file.size > TABLE_MAX_BYTES)
        return error_input(error, "it is larger than %s, which no label file is", text_bytes(TABLE_MAX_BYTES).text);
    return text_of_file(out, arena, file, error) &&
           ((*out)[strspn(*out, " \t\r\n")] != '<' ||
            error_input(error, "it is a web page, as a failed download leaves; download it again"));
}

/* For a cell that starts with a quote: the one that closes it. NULL if none does so at the cell's end. */
static char *closing_quote(char *cell)
{
    char *quote = *cell == '"' ? strchr(cell + 1, '"') : NULL;
    while (quote && quote[1] == '"')
        quote = strchr(quote + 2, '"');
    return quote && strchr(" " TABLE_SEPARATORS LINE_ENDS, quote[1]) ? quote : NULL;
}

/* The first of `stops` that is not within a quoted cell, or the text's end. */
static char *find_unquoted(char *text, const char *stops)
{
    char *at = text;
    for (; *at && !strchr(stops, *at); at++) {
        char *quote = *at == '"' && (at == text || strchr(" " TABLE_SEPARATORS, at[-1])) ? closing_quote(at) : NULL;
        at = quote ? quote : at;
    }
    return at;
}

char *table_next_line(char **text, int64_t *lines)
{
    char *line = *text, *end = find_unquoted(line, LINE_ENDS);
    *text = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
    *end = '\0';
    for (const char *at = line; at; at = strchr(at + 1, '\n'))
        ++*lines;
    return line;
}

static char *trim(char *cell)
{
    static const char padding[] = " \t\"'";
    cell += strspn(cell, padding);
    for (char *end = cell + strlen(cell); end > cell && strchr(padding, end[-1]);)
        *--end = '\0';
    return cell;
}

static void split_once(NameList *cells, Arena *arena, char *line, bool by_tabs)
{
    line += strspn(line, by_tabs ? " " : " \t");
    const char first = *find_unquoted(line, TABLE_SEPARATORS);
    const bool spaced = first == '\0' || (first == '\t' && !by_tabs);
    const char *separators = spaced ? " \t" : (char[]){first, '\0'};
    cells->count = 0;
    while (line && cells->count <= TABLE_MAX_CELLS) {
        char *cell = line, *end = find_unquoted(line, separators);
        line = *end ? end + 1 : NULL;
        *end = '\0';
        cell = trim(cell);
        if (*cell || !spaced)
            LIST_PUSH(arena, *cells, cell);
    }
    while (!line && cells->count && !*cells->items[cells->count - 1])
        cells->count--;
}

void table_split(NameList *cells, Arena *arena, char *line, bool by_tabs)
{
    split_once(cells, arena, line, by_tabs);
    /* A spreadsheet that was not told the separator has each whole line in one cell. */
    if (cells->count == 1)
        split_once(cells, arena, (char *)cells->items[0], by_tabs);
}

static char *unquoted(char *cell)
{
    cell += strspn(cell, " ");
    for (char *end = cell + strlen(cell); end > cell && end[-1] == ' ';)
        *--end = '\0';
    char *quote = closing_quote(cell), *to = cell;
    if (!quote || quote[1])
        return cell;
    for (const char *from = cell + 1; from < quote; from += 1 + (*from == '"'))
        *to++ = *from;
    *to = '\0';
    return cell;
}

NameList table_text_cells(Arena *arena, char *line, char separator, int64_t most)
{
    NameList cells = {0};
    while (line) {
        char *cell = line,
             *end = cells.count + 1 < most ? find_unquoted(line, (char[]){separator, '\0'}) : strchr(line, '\0');
        line = *end ? end + 1 : NULL;
        /* A spreadsheet pads each line to the longest. */
        while (!line && end > cell && end[-1] == separator)
            end--;
        *end = '\0';
        LIST_PUSH(arena, cells, unquoted(cell));
    }
    return cells;
}
