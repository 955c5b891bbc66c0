/* A table's text, as lines of cells. Both are cut out of it in place. */
#pragma once

#include "core/base/file.h"

enum { TABLE_MAX_CELLS = 4096, TABLE_MAX_BYTES = 128 << 20 };

#define TABLE_SEPARATORS ",;|\t"

/* The file as UTF-8, in the arena. Refuses one that is no text. */
bool text_of_file(char **out, Arena *arena, Mapping file, Error *error);
/* The same, but it also refuses one that cannot be a label file. */
bool table_text(char **out, Arena *arena, Mapping file, Error *error);
/* Cuts the next line off `*text`, and adds to `*lines` how many it took: a quoted cell may span several. */
char *table_next_line(char **text, int64_t *lines);
/* Up to one more than the most. The first separator on a line is the line's, so a decimal comma further on is none.
 * Tabs count as spaces, of which any number part two cells, unless `by_tabs`. Empty cells at the end are dropped. */
void table_split(NameList *cells, Arena *arena, char *line, bool by_tabs);
/* For cells that hold free text, and so keep all but their outer spaces and quotes. Cell number `most` takes the rest
 * of the line. */
NameList table_text_cells(Arena *arena, char *line, char separator, int64_t most);
