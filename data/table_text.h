/* A label file's text, as lines of cells. Both are cut out of it in place. */
#pragma once

#include "core/base/file.h"

enum { TABLE_MAX_CELLS = 4096, TABLE_MAX_BYTES = 128 << 20 };

/* The file as UTF-8, in the arena. Refuses one that is no text. */
bool table_text(char **out, Arena *arena, Mapping file, Error *error);
/* Cuts the next line off `*text`, and adds to `*lines` how many it took: a quoted cell may span several. */
char *table_next_line(char **text, int64_t *lines);
/* Up to one more than the most. The first separator on a line is the line's, so a decimal comma further on is none.
 * Tabs count as spaces, of which any number part two cells, unless `by_tabs`. Empty cells at the end are dropped. */
void table_split(NameList *cells, Arena *arena, char *line, bool by_tabs);
