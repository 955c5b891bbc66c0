/* Text files that give some numbers for each picture, as CelebA's do: perhaps a count or a title, perhaps a line of
 * column names, then lines that hold a picture's name and its values. Columns of anything else, and a row of totals,
 * are left out. Cells are parted by spaces, tabs, commas,
 * semicolons or bars, and may be quoted. The text is UTF-8 or UTF-16, with line ends of any kind. */
#pragma once

#include "core/base/file.h"

typedef struct {
    const char *file;     /* without its folder */
    const int8_t *values; /* one for each column */
    int64_t line;
} TableRow;

typedef struct {
    const char *path;
    NameList names; /* of the columns, where the file has them */
    LIST(TableRow)
    rows; /* by file, with 2.jpg before 10.jpg; no two differ only in their endings, or in zeros before them */
} Table;

typedef struct {
    bool named;          /* whether a line must name the columns; otherwise there is one column */
    int lowest, highest; /* of a value; each is a single digit */
    bool first_rules;    /* as in DataOptions: a column called "partition" may be an attribute */
} TableFormat;

/* Takes any bytes. The table lives in the arena, and `path` is only for errors, which name it and the line. */
bool table_parse(Table *out, Arena *arena, Mapping bytes, const char *path, TableFormat format, Error *error);
/* NULL if there is no such row. */
const TableRow *table_find(const Table *table, const char *file);
