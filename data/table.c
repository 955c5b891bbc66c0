/* The first line that names a picture starts the rows, and the one before it is the header. Which columns hold values
 * is known only when all rows have been seen. */
#include "data/table.h"

#include "core/base/integer.h"
#include "core/base/names.h"
#include "core/base/text.h"
#include "data/table_text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MINUS_SIGN "\u2212"
#define DIGITS "0123456789"

/* What has been seen at one place in the rows. */
typedef struct {
    const char *name;       /* NULL where the pictures' names are, or pandas' row numbers */
    int64_t values, others; /* counts of cells; an empty one is neither */
    const char *other;      /* the first of those */
    bool are_others_varied;
    int64_t zero_line, negative_line;
    /* The first cell that is no value; without text if its line ended before it. */
    int64_t bad_line, bad_line_cells;
    const char *bad;
} Place;

typedef struct {
    Table *table;
    Arena *arena;
    TableFormat format;
    NameList cells, header;
    char *header_line; /* as it was */
    bool by_tabs;
    int64_t line, file_cell, cell_count;
    LIST(Place) places;
    int64_t nameless_line; /* of a row without a picture, which may be totals if it is the last */
} Parser;

/* ---- Cells ---- */

static const char *const partition_headings[] = {"partition", "split", NULL};

static bool parse_word(int8_t *out, const char *cell, TableFormat format)
{
    static const char *const truths[2][9] = {{"false", "no", "n", "falsch", "nein", "faux", "non", "falso"},
                                             {"true", "yes", "y", "wahr", "ja", "vrai", "oui", "verdadero"}};
    static const char *const partitions[3][4] = {{"train", "training"}, {"val", "valid", "validation"}, {"test"}};
    for (*out = 0; *out < COUNT_OF(truths); ++*out)
        if (name_is_among(cell, truths[*out]))
            return true;
    for (*out = 0; !format.named && *out < COUNT_OF(partitions); ++*out)
        if (name_is_among(cell, partitions[*out]))
            return true;
    return false;
}

/* A digit, perhaps with a sign and with zeros after a point, a comma or an E; or a word for one. */
static bool parse_value(int8_t *out, const char *cell, TableFormat format)
{
    if (isalpha((unsigned char)*cell))
        return parse_word(out, cell, format);
    const size_t minus = *cell == '-' ? 1 : text_starts_with(cell, MINUS_SIGN) ? strlen(MINUS_SIGN) : 0;
    const char *digit = cell + minus + (*cell == '+');
    if (!isdigit((unsigned char)*digit))
        return false;
    const char *rest = digit[1] == '.' || digit[1] == ',' ? digit + 2 + strspn(digit + 2, "0") : digit + 1;
    rest += strcasecmp(rest, "e+00") == 0 ? strlen(rest) : 0;
    *out = (int8_t)(minus ? '0' - *digit : *digit - '0');
    return !*rest && format.lowest <= *out && *out <= format.highest;
}

static const char *without_folder(const char *cell)
{
    cell = path_name(cell);
    return strrchr(cell, '\\') ? strrchr(cell, '\\') + 1 : cell;
}

static bool has_picture_ending(const char *cell)
{
    static const char *const endings[] = {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", NULL};
    return strrchr(cell, '.') && name_is_among(strrchr(cell, '.'), endings);
}

static bool is_number(const char *cell)
{
    cell = without_folder(cell);
    const char *rest = cell + strspn(cell, DIGITS);
    return rest > cell && (!*rest || text_equal(rest, ".0"));
}

/* pandas heads its row numbers so. */
static bool is_unnamed(const char *heading)
{
    return !*heading || text_starts_with(heading, "Unnamed:");
}

/* How surely: 2 for "image_id", 1 for "id", or 0. */
static int heads_files(const char *heading)
{
    static const char *const vague[] = {"id", "name", "img", "path", "picture", "photo", NULL};
    return strncasecmp(heading, "image", 5) == 0 || strncasecmp(heading, "file", 4) == 0
               ? 2
               : name_is_among(heading, vague);
}

static bool has_separators(const char *line)
{
    return line && strpbrk(line, ",;|\t");
}

/* Whether a line of units, types or remarks follows a header, which has a word for the pictures where it has none. */
static bool follows_header(const Parser *parser, NameList header, NameList cells, const char *line)
{
    for (int64_t i = 0; i < cells.count; i++)
        if (heads_files(cells.items[i]) == 2)
            return false;
    for (int64_t i = 0; header.count > 1 && has_separators(parser->header_line) && i < header.count; i++) {
        if (!heads_files(header.items[i]) || strchr(header.items[i], ' '))
            continue;
        /* "Images,v2" may be a title above pandas' header, which has nothing over the pictures' names. */
        const bool is_surely_header = strchr(header.items[i], '_') || strpbrk(line, "([");
        return *cells.items[0] == '#' || (has_separators(line) && i < cells.count && !heads_files(cells.items[i]) &&
                                          (is_surely_header || !is_unnamed(cells.items[i])));
    }
    return false;
}

/* The cell that names a picture, if the line is the first row; otherwise -1. A bare number names one only under such a
 * heading or under none, or with zeros before it: row numbers are one too few. */
static int64_t find_picture(const Parser *parser)
{
    const NameList cells = parser->cells, header = parser->header;
    for (int64_t i = 0; i < cells.count; i++)
        if (has_picture_ending(cells.items[i]))
            return i;
    int64_t found = -1;
    bool has_value = false;
    for (int64_t i = 0; header.count >= cells.count && i < cells.count; i++)
        found = heads_files(header.items[i]) > (found < 0 ? 0 : heads_files(header.items[found])) ? i : found;
    if (found < 0 &&
        (header.count == cells.count - 1 || (!parser->format.named && cells.count == 2 && header.count != 2) ||
         (*without_folder(cells.items[0]) == '0' && without_folder(cells.items[0])[1])))
        found = 0;
    for (int64_t i = 0; i < cells.count; i++)
        has_value |= i != found && parse_value(&(int8_t){0}, cells.items[i], parser->format);
    return found >= 0 && has_value && is_number(cells.items[found]) ? found : -1;
}

/* ---- The header ---- */

static NameList split_copy(Parser *parser, const char *line, bool by_tabs)
{
    NameList cells = {0};
    table_split(&cells, parser->arena, text_copy(parser->arena, line), by_tabs);
    return cells;
}

/* A spreadsheet's tabs part cells that may be empty or have spaces in them. A person's only line the columns up. */
static bool is_by_tabs(Parser *parser, const char *line)
{
    if (!parser->header_line || !strchr(parser->header_line, '\t') || !strchr(line, '\t'))
        return false;
    const NameList header = split_copy(parser, parser->header_line, true), row = split_copy(parser, line, true);
    bool by_tabs = row.count <= header.count && header.count <= TABLE_MAX_CELLS;
    for (int64_t i = 1; i < header.count; i++)
        by_tabs &= *header.items[i] != '\0';
    for (int64_t i = 0; i < row.count; i++)
        by_tabs &= !strchr(row.items[i], ' ') || row.items[i][strspn(row.items[i], " +-" DIGITS)];
    return by_tabs;
}

/* At the first row. The official header has no cell above the file names, and a CSV's has. */
static bool find_places(Parser *parser, Error *error)
{
    const NameList header = parser->header;
    const int64_t file = parser->file_cell;
    const bool aligned =
        file < header.count && (file > 0 || is_unnamed(header.items[0]) || heads_files(header.items[0]) ||
                                (header.count >= parser->cells.count && has_separators(parser->header_line)));
    const bool is_headed = parser->format.named || (aligned && header.count >= parser->cells.count);
    bool named = aligned || file == 0;
    for (int64_t i = 0; named && i < (is_headed ? header.count + !aligned : int_max(2, file + 1)); i++) {
        const char *name = i == file ? NULL : is_headed ? header.items[i - !aligned] : partition_headings[0];
        named &= !name || !*name || name[strspn(name, "+-" DIGITS)];
        LIST_PUSH(parser->arena, parser->places, (Place){.name = name && i < file && is_unnamed(name) ? NULL : name});
    }
    if (named && parser->format.named && !has_separators(parser->header_line) &&
        parser->places.count > parser->cells.count)
        return error_input(error,
                           "the header has %" PRId64 " words for attributes, but this row has %" PRId64
                           " values; if a name has a space "
                           "in it, put it in quotes, and otherwise mend the row",
                           header.count - aligned, parser->cells.count - 1);
    if (parser->cells.count == 1 && header.count <= 1)
        return error_input(error, "there are only the pictures' names, and no column of values; put it back");
    return (named && parser->places.count > 1) ||
           error_input(error, "the line of column names is missing; put it back, or download the file again");
}

/* ---- Rows ---- */

static void see_cell(int8_t *value, Place *place, const Parser *parser, const char *cell)
{
    if (cell && parse_value(value, cell, parser->format)) {
        place->values++;
        int64_t *first = *value < 0 ? &place->negative_line : &place->zero_line;
        if (*value <= 0 && !*first && !isalpha((unsigned char)*cell))
            *first = parser->line;
        return;
    }
    if (cell && *cell) {
        place->other = place->others++ ? place->other : cell;
        place->are_others_varied |= !text_equal(place->other, cell);
    }
    if (!place->bad_line) {
        place->bad_line = parser->line;
        place->bad_line_cells = parser->cells.count;
        place->bad = cell;
    }
}

static bool add_row(Parser *parser, Error *error)
{
    const NameList cells = parser->cells;
    const int64_t width = parser->places.count;
    if (cells.count > width)
        return error_input(error,
                           "it has %" PRId64 " cells, the last '%.40s', but there are only %" PRId64 " columns; remove "
                           "what is too many, or give it a heading",
                           cells.count, cells.items[cells.count - 1], width);
    if ((parser->cell_count += width) > TABLE_MAX_BYTES)
        return error_input(error, "the rows so far have more than %d cells, empty ones included", TABLE_MAX_BYTES);
    int8_t *values = ARENA_NEW(parser->arena, int8_t, width);
    for (int64_t i = 0; i < width; i++)
        if (parser->places.items[i].name)
            see_cell(&values[i], &parser->places.items[i], parser, i < cells.count ? cells.items[i] : NULL);
    LIST_PUSH(parser->arena, parser->table->rows,
              (TableRow){without_folder(cells.items[parser->file_cell]), values, parser->line});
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

static bool is_totals(const char *cell)
{
    static const char *const words[] = {"total", "sum", "mean", "average", "count", "gesamt", "ergebnis", "somme"};
    for (int i = 0; i < COUNT_OF(words); i++)
        if (strcasestr(cell, words[i]))
            return true;
    return false;
}

static bool parse_row(Parser *parser, Error *error)
{
    const NameList cells = parser->cells;
    const char *file = parser->file_cell < cells.count ? cells.items[parser->file_cell] : "";
    const bool names_picture = has_picture_ending(file) || is_number(file);
    if (*cells.items[0] == '#' || text_starts_with(cells.items[0], "```") || repeats_header(parser) ||
        (!names_picture && (is_totals(cells.items[0]) || is_totals(file))))
        return true;
    if (parser->nameless_line)
        return error_input(error,
                           "line %" PRId64 " has no picture's name, and is not the last, as totals would be; mend it",
                           parser->nameless_line);
    if (names_picture)
        return add_row(parser, error);
    parser->nameless_line = parser->line;
    return (!*file && cells.count > parser->file_cell) ||
           error_input(
               error,
               "'%.40s' is not a picture's name; mend or remove the line, or if the file is truncated, download it "
               "again",
               *file ? file : cells.items[0]);
}

/* A count above the header is not used, because people who cut a file down leave it as it was. */
static bool parse_line(Parser *parser, char *line, Error *error)
{
    const bool begun = parser->places.count > 0;
    char *whole = begun ? NULL : text_copy(parser->arena, line);
    table_split(&parser->cells, parser->arena, line, parser->by_tabs);
    if (parser->cells.count > TABLE_MAX_CELLS)
        return error_input(error, "a line may have at most %d cells", TABLE_MAX_CELLS);
    if (parser->cells.count == 0 || begun)
        return parser->cells.count == 0 || parse_row(parser, error);
    const NameList loose_header = parser->header, loose_cells = parser->cells;
    if ((parser->by_tabs = is_by_tabs(parser, whole))) {
        parser->header = split_copy(parser, parser->header_line, true);
        parser->cells = split_copy(parser, whole, true);
    }
    if ((parser->file_cell = find_picture(parser)) >= 0)
        return find_places(parser, error) && add_row(parser, error);
    const bool is_remark = follows_header(parser, loose_header, loose_cells, whole);
    parser->by_tabs = false;
    parser->header = is_remark ? loose_header : loose_cells;
    parser->cells = is_remark ? loose_cells : loose_header;
    parser->header_line = is_remark ? parser->header_line : whole;
    return true;
}

/* ---- Columns ---- */

static bool refuse_cell(const Parser *parser, const Place *place, int64_t columns, Error *error)
{
    const TableFormat format = parser->format;
    if (place->bad)
        error_input(
            error,
            "'%.40s' is not a whole number from %d to %d%s, in the column '%.40s'; mend it, or remove the column",
            place->bad, format.lowest, format.highest, format.named ? ", or yes or no" : "", place->name);
    else
        error_input(error,
                    "expected a file name and %" PRId64 " value%s, but the line ends after %" PRId64
                    " cell%s, with none "
                    "for '%.40s'; mend it, or if the file is truncated, download it again",
                    columns, columns == 1 ? "" : "s", place->bad_line_cells, place->bad_line_cells == 1 ? "" : "s",
                    place->name);
    return error_context(error, "%s:%" PRId64, parser->table->path, place->bad_line);
}

/* Where both occur, 0 may well stand for "unknown". */
static bool check_convention(const Parser *parser, Error *error)
{
    const Place *zero = NULL, *negative = NULL;
    for (const Place *place = parser->places.items; place < parser->places.items + parser->places.count; place++) {
        zero = place->name && place->zero_line && (!zero || place->zero_line < zero->zero_line) ? place : zero;
        negative = place->name && place->negative_line && (!negative || place->negative_line < negative->negative_line)
                       ? place
                       : negative;
    }
    return !zero || !negative ||
           error_input(error,
                       "%s: line %" PRId64 " has a 0 and line %" PRId64
                       " a -1, in the columns '%.40s' and '%.40s', so it is "
                       "unclear which means absent; use only one of the two, or remove a column that is no attribute",
                       parser->table->path, zero->zero_line, negative->negative_line, zero->name, negative->name);
}

static bool holds_values(const Parser *parser, const Place *place, bool has_partition)
{
    const bool is_partition = name_is_among(place->name, partition_headings);
    if (!parser->format.named && has_partition)
        return is_partition;
    /* Beside a single other word, values are those of an attribute that is spelled wrongly. */
    return place->values > 0 && (place->values >= place->others || !place->are_others_varied) &&
           (!is_partition || parser->format.first_rules);
}

/* Takes the names off those that hold something else, and gives the rest to the table. */
static bool choose_columns(Parser *parser, Error *error)
{
    enum { MOST_SHOWN = 5 };
    Place *places = parser->places.items, *end = places + parser->places.count;
    NameList *names = &parser->table->names, spare = {0};
    Place first = {0};
    bool has_partition = false;
    for (const Place *place = places; place < end; place++)
        has_partition |= place->name && name_is_among(place->name, partition_headings);
    for (Place *place = places; place < end; place++) {
        if (place->name && holds_values(parser, place, has_partition)) {
            LIST_PUSH(parser->arena, *names, place->name);
        } else if (place->name) {
            first = first.bad_line ? first : *place;
            if (*place->name || place->others)
                LIST_PUSH(parser->arena, spare, text_format(parser->arena, "'%.40s'", place->name));
            place->name = NULL;
        }
    }
    if (names->count == 0)
        return first.bad_line
                   ? refuse_cell(parser, &first, parser->places.count - 1, error)
                   : error_input(error, "%s has no column of values besides the pictures' names", parser->table->path);
    const Place *worst = NULL;
    for (const Place *place = places; place < end; place++)
        worst = place->name && place->bad_line && (!worst || place->bad_line < worst->bad_line) ? place : worst;
    if (worst)
        return refuse_cell(parser, worst, names->count, error);
    if (spare.count && parser->format.named)
        warning("%s: leaving out %s, since an attribute's values are 1 and -1 or 0, or yes and no", parser->table->path,
                names_brief(parser->arena, spare.items, spare.count, MOST_SHOWN));
    return check_convention(parser, error);
}

static bool keep_columns(Parser *parser, Error *error)
{
    Table *table = parser->table;
    Occurrences names = names_count(parser->arena, table->names.items, table->names.count);
    occurrences_rank(&names);
    if (names.items[0].count > 1)
        return error_input(error, "%s: two columns are called '%.40s'; rename or remove one", table->path,
                           names.items[0].text);
    if (!parser->format.named && table->names.count > 1)
        return error_input(
            error, "%s: it is unclear whether '%.40s' or '%.40s' is the partition; call that column 'partition'",
            table->path, table->names.items[0], table->names.items[1]);
    for (int64_t row = 0; row < table->rows.count; row++) {
        int8_t *values = (int8_t *)table->rows.items[row].values, *kept = values;
        for (int64_t i = 0; i < parser->places.count; i++)
            if (parser->places.items[i].name)
                *kept++ = values[i];
    }
    return true;
}

/* ---- Order ---- */

/* Without its ending, and without the zeros before a number, which a spreadsheet drops. */
static Mapping stem_of(const char *file)
{
    const char *dot = strrchr(file, '.'), *end = dot ? dot : file + strlen(file);
    if (file + strspn(file, DIGITS) == end)
        file += strspn(file, "0");
    return (Mapping){(const uint8_t *)file, end - file};
}

/* So that 2.jpg comes before 10.jpg. 2.png and 002 are the same picture. */
static int compare_files(const void *a, const void *b)
{
    const Mapping left = stem_of(((const TableRow *)a)->file), right = stem_of(((const TableRow *)b)->file);
    return left.size == right.size  ? memcmp(left.bytes, right.bytes, (size_t)left.size)
           : left.size < right.size ? -1
                                    : 1;
}

static bool sort_rows(Table *table, Error *error)
{
    TableRow *rows = table->rows.items;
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
    if (!table_text(&text, arena, bytes, error))
        return error_context(error, "%s", path);
    Parser parser = {.table = out, .arena = arena, .format = format};
    for (int64_t lines = 0; *text;) {
        parser.line = lines + 1;
        if (!parse_line(&parser, table_next_line(&text, &lines), error))
            return error_context(error, "%s:%" PRId64, path, parser.line);
    }
    if (!out->rows.items)
        return error_input(error,
                           "%s lists no pictures by names such as 000001.jpg, or by numbers under a heading such as "
                           "image_id; download it again",
                           path);
    return choose_columns(&parser, error) && keep_columns(&parser, error) && sort_rows(out, error);
}

const TableRow *table_find(const Table *table, const char *file)
{
    const TableRow key = {.file = file};
    return table->rows.count ? bsearch(&key, table->rows.items, (size_t)table->rows.count, sizeof key, compare_files)
                             : NULL;
}
