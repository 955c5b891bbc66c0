/* Makes text of any bytes. Names come from users' files, in any encoding, and may hold codes that a terminal obeys.
 * What is escaped is written as \xE9 or \u202E, which is also how YAML spells it. */
#pragma once

#include "core/base/arena.h"

/* Valid UTF-8, for JSON and HTML: only stray bytes are escaped. */
char *escape_bytes(Arena *arena, const char *text);
/* One line that a terminal only shows: so are control characters, and those that reorder text. */
char *escape_line(Arena *arena, const char *text);
/* The same for each of several lines. */
char *escape_lines(Arena *arena, const char *text);
