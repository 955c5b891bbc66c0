/* Splits a label file into lines and cells, in place. The first line that names a picture starts the rows, and the one
 * before it is the header. */
#include "data/table.h"

#include "core/base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define MINUS_SIGN "\u2212"
#define NO_BREAK_SPACE "\u00A0"

enum { MOST_CELLS = 4096, MOST_BYTES = 128 << 20 };

typedef struct {
    Table *table;
    Arena *arena;
    TableFormat format;
    NameList cells, header;
    int64_t line;
    int64_t file_cell, width;  /* of a row */
    LIST(int64_t) value_cells; /* one for each column */
    int64_t zero_line, negative_line;
} Parser;

/* ---- Text ---- */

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

static bool read_text(char **out, Arena *arena, Mapping file, Error *error)
{
    if (file.size > MOST_BYTES)
        return error_input(error, "it is larger than %s, which no label file is", text_bytes(MOST_BYTES).text);
    if (!file_refuse_lfs_pointer(&file, error))
        return false;
    int64_t length = file.size;
    const bool wide = length >= 2 && (memcmp(file.bytes, "\xFF\xFE", 2) == 0 || memcmp(file.bytes, "\xFE\xFF", 2) == 0);
    char *text = *out = wide ? from_utf16(arena, file, &length) : ARENA_NEW(arena, char, length + 1);
    if (!wide && length)
        memcpy(text, file.bytes, (size_t)length);
    if (text_starts_with(text, "PK\3\4"))
        return error_input(error, "it is a workbook or a zip, not text; save it as CSV");
    if (strlen(text) != (size_t)length)
        return error_input(error, "it is not plain text; save it as UTF-8, or download it again");
    blank_out(text, BYTE_ORDER_MARK);
    blank_out(text, NO_BREAK_SPACE);
    if (text[strspn(text, " \t\r\n")] == '<')
        return error_input(error, "it is a web page, as a failed download leaves; download it again");
    return true;
}

/* Cuts the next line off `*text`. Control-Z ends a DOS file. */
static char *next_line(char **text)
{
    char *line = *text, *end = line + strcspn(line, "\r\n\x1A");
    *text = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
    *end = '\0';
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

/* The first separator on a line is the line's, so a decimal comma further on is none. Empty cells at the end are
 * dropped. */
static void split_cells(NameList *cells, Arena *arena, char *line)
{
    line += strspn(line, " \t");
    const char *first = line + strcspn(line, ",;|\t");
    const bool spaced = *first == '\t' || *first == '\0';
    const char *separators = spaced ? " \t" : (char[]){*first, '\0'};
    cells->count = 0;
    while (line && cells->count <= MOST_CELLS) {
        const char *cell = trim(strsep(&line, separators));
        if (*cell || !spaced)
            LIST_PUSH(arena, *cells, cell);
    }
    while (!line && cells->count && !*cells->items[cells->count - 1])
        cells->count--;
}

/* ---- Cells ---- */

/* A digit, perhaps with a sign and with zeros after a point, a comma or an E; or a truth value. */
static bool parse_value(int8_t *out, const char *cell, TableFormat format)
{
    if (isalpha((unsigned char)*cell)) {
        *out = (int8_t)(strcasecmp(cell, "true") == 0);
        return *out || strcasecmp(cell, "false") == 0;
    }
    const size_t minus = *cell == '-' ? 1 : text_starts_with(cell, MINUS_SIGN) ? strlen(MINUS_SIGN) : 0;
    const char *digit = cell + minus + (*cell == '+');
    if (!isdigit((unsigned char)*digit))
        return false;
    const char *rest = digit[1] == '.' || digit[1] == ',' ? digit + 2 + strspn(digit + 2, "0") : digit + 1;
    rest += strcasecmp(rest, "e+00") == 0 ? strlen(rest) : 0;
    *out = (int8_t)(minus ? '0' - *digit : *digit - '0');
    return !*rest && format.lowest <= *out && *out <= format.highest;
}

static bool names_picture(const char *cell)
{
    const char *dot = strrchr(cell, '.');
    return dot && (strcasecmp(dot, ".jpg") == 0 || strcasecmp(dot, ".jpeg") == 0 || strcasecmp(dot, ".png") == 0 ||
                   strcasecmp(dot, ".webp") == 0);
}

/* -1 if there is none. */
static int64_t find_picture(NameList cells)
{
    for (int64_t i = 0; i < cells.count; i++)
        if (names_picture(cells.items[i]))
            return i;
    return -1;
}

/* pandas heads its row numbers so. */
static bool is_unnamed(const char *heading)
{
    return !*heading || text_starts_with(heading, "Unnamed:");
}

static bool heads_files(const char *heading)
{
    return is_unnamed(heading) || strncasecmp(heading, "image", 5) == 0 || strncasecmp(heading, "file", 4) == 0 ||
           strcasecmp(heading, "id") == 0 || strcasecmp(heading, "name") == 0;
}

/* ---- Lines ---- */

static bool add_column(Parser *parser, const char *name, int64_t cell, Error *error)
{
    NameList *names = &parser->table->names;
    for (int64_t i = 0; i < names->count; i++)
        if (text_equal(names->items[i], name))
            return error_input(error, "two columns are called '%.40s'; rename or remove one", name);
    LIST_PUSH(parser->arena, *names, name);
    LIST_PUSH(parser->arena, parser->value_cells, cell);
    return true;
}

/* At the first row. The official header has no cell above the file names, and a CSV's has. */
static bool find_columns(Parser *parser, Error *error)
{
    const NameList header = parser->header;
    const int64_t file = parser->file_cell = find_picture(parser->cells);
    const bool aligned = file < header.count && heads_files(header.items[file]);
    if (!parser->format.named && !(aligned && header.count == parser->cells.count)) {
        parser->width = 2;
        LIST_PUSH(parser->arena, parser->value_cells, file == 0);
        return true;
    }
    parser->width = header.count + !aligned;
    bool named = aligned || file == 0;
    for (int64_t i = 0; named && i < header.count; i++) {
        const char *name = header.items[i];
        named = name[strspn(name, "+-0123456789")] || !*name;
        if (named && !(aligned && i == file) && !(i < file && is_unnamed(name)) &&
            !add_column(parser, name, i + !aligned, error))
            return false;
    }
    if (!named || parser->value_cells.count == 0)
        return error_input(error, "the line of column names is missing; put it back, or download the file again");
    return parser->format.named || parser->value_cells.count == 1 ||
           error_input(error, "expected one column besides the file names; remove the others");
}

/* Where both occur, 0 may well stand for "unknown". */
static bool check_convention(Parser *parser, int8_t value, Error *error)
{
    if (value <= 0)
        *(value ? &parser->negative_line : &parser->zero_line) = parser->line;
    return !parser->zero_line || !parser->negative_line ||
           error_input(error,
                       "line %" PRId64 " has a 0 and line %" PRId64 " a -1, so it is unclear which means absent; use "
                       "only one of the two",
                       parser->zero_line, parser->negative_line);
}

static bool add_row(Parser *parser, Error *error)
{
    const NameList cells = parser->cells;
    const int64_t columns = parser->value_cells.count;
    if (cells.count != parser->width || find_picture(cells) != parser->file_cell)
        return error_input(error,
                           "expected a file name and %" PRId64 " value%s, but found %" PRId64 " cell%s, starting with "
                           "'%.40s'; mend the line, or if the file is truncated, download it again",
                           columns, columns == 1 ? "" : "s", cells.count, cells.count == 1 ? "" : "s", cells.items[0]);
    int8_t *values = ARENA_NEW(parser->arena, int8_t, columns);
    for (int64_t i = 0; i < columns; i++) {
        const char *cell = cells.items[parser->value_cells.items[i]];
        if (!parse_value(&values[i], cell, parser->format))
            return error_input(error,
                               "'%.40s' is not a whole number from %d to %d; mend it, or download the file again", cell,
                               parser->format.lowest, parser->format.highest);
        if (!check_convention(parser, values[i], error))
            return false;
    }
    LIST_PUSH(parser->arena, parser->table->rows, (TableRow){cells.items[parser->file_cell], values, parser->line});
    return true;
}

/* As where two files were joined. */
static bool repeats_header(const Parser *parser)
{
    bool same = parser->cells.count == parser->header.count;
    for (int64_t i = 0; same && i < parser->cells.count; i++)
        same = text_equal(parser->cells.items[i], parser->header.items[i]);
    return same;
}

/* A count above the header is not used, because people who cut a file down leave it as it was. */
static bool parse_line(Parser *parser, char *line, Error *error)
{
    split_cells(&parser->cells, parser->arena, line);
    if (parser->cells.count > MOST_CELLS)
        return error_input(error, "a line may have at most %d cells", MOST_CELLS);
    const bool begun = parser->table->rows.count > 0;
    if (parser->cells.count == 0 || (begun && (*parser->cells.items[0] == '#' || repeats_header(parser))))
        return true;
    if (begun || find_picture(parser->cells) >= 0)
        return (begun || find_columns(parser, error)) && add_row(parser, error);
    const NameList spare = parser->header;
    parser->header = parser->cells;
    parser->cells = spare;
    return true;
}

/* ---- Rows ---- */

/* Orders file names so that 2.jpg comes before 10.jpg. Their endings do not count: 2.png is the same picture. */
static int table_compare(const char *a, const char *b)
{
    const char *dot_a = strrchr(a, '.'), *dot_b = strrchr(b, '.');
    const size_t stem_a = dot_a ? (size_t)(dot_a - a) : strlen(a), stem_b = dot_b ? (size_t)(dot_b - b) : strlen(b);
    return stem_a == stem_b ? memcmp(a, b, stem_a) : stem_a < stem_b ? -1 : 1;
}

static int compare_files(const void *a, const void *b)
{
    return table_compare(((const TableRow *)a)->file, ((const TableRow *)b)->file);
}

static bool sort_rows(Table *table, Error *error)
{
    TableRow *rows = table->rows.items;
    if (!rows)
        return error_input(error, "%s lists no pictures by names such as 000001.jpg; download it again", table->path);
    qsort(rows, (size_t)table->rows.count, sizeof *rows, compare_files);
    for (int64_t i = 1; i < table->rows.count; i++)
        if (compare_files(&rows[i - 1], &rows[i]) == 0)
            return error_input(error, "%s:%" PRId64 ": %s is also on line %" PRId64 "; remove one of the two",
                               table->path, rows[i].line, rows[i].file, rows[i - 1].line);
    return true;
}

bool table_parse(Table *out, Arena *arena, Mapping bytes, const char *path, TableFormat format, Error *error)
{
    *out = (Table){.path = path};
    char *text = NULL;
    if (!read_text(&text, arena, bytes, error))
        return error_context(error, "%s", path);
    Parser parser = {.table = out, .arena = arena, .format = format};
    for (parser.line = 1; *text; parser.line++)
        if (!parse_line(&parser, next_line(&text), error))
            return error_context(error, "%s:%" PRId64, path, parser.line);
    return sort_rows(out, error);
}

const TableRow *table_find(const Table *table, const char *file)
{
    const TableRow key = {.file = file};
    return table->rows.count ? bsearch(&key, table->rows.items, (size_t)table->rows.count, sizeof key, compare_files)
                             : NULL;
}
