/* Reads captions from JSON lines, from CSV and from plain text. */
#include "data/caption_table.h"

#include "core/base/names.h"
#include "data/table_text.h"

#include <inttypes.h>
#include <jansson.h>
#include <string.h>

#define COLUMNS "file_name and text, or image_path and caption"

static const char *const file_columns[] = {"file_name", "image_path", "filename", "file name", NULL};
static const char *const caption_columns[] = {"text", "caption", "prompt", NULL};

bool is_caption_table(const char *name)
{
    static const char *const names[] = {"metadata.jsonl", "metadata.csv", "metadata.tsv", NULL};
    return name_is_among(path_name(name), names);
}

static bool read_text(char **out, Arena *arena, Mapping file, Error *error)
{
    if (!text_of_file(out, arena, file, error))
        return false;
    json_t *checked = json_string(*out);
    const bool is_utf8 = checked;
    json_decref(checked);
    return is_utf8 || error_input(error, "it is not UTF-8 text; save it as that");
}

bool caption_file_parse(const char **out, Arena *arena, Mapping file, Error *error)
{
    char *text = NULL;
    const bool read = read_text(&text, arena, file, error);
    *out = text;
    return read;
}

static bool is_blank(const char *text, const char *also)
{
    for (; *text; text++)
        if (!strchr(" \t\r", *text) && !strchr(also, *text))
            return false;
    return true;
}

/* The place of the first of `words` that is among the names, in any case; or -1. */
static int64_t find_column(NameList names, const char *const *words)
{
    for (; *words; words++)
        for (int64_t i = 0; i < names.count; i++)
            if (name_is_among(names.items[i], (const char *[]){*words, NULL}))
                return i;
    return -1;
}

/* ---- JSON lines ---- */

static bool add_object(CaptionRows *rows, Arena *arena, json_t *object, Error *error)
{
    NameList keys = {0};
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        LIST_PUSH(arena, keys, json_object_iter_key(at));
    const int64_t file = find_column(keys, file_columns), caption = find_column(keys, caption_columns);
    if (!keys.items || file < 0 || caption < 0)
        return error_input(error, "it has %s, and needs " COLUMNS,
                           keys.count ? text_join(arena, keys.items, keys.count, " and ") : "no keys");
    const json_t *name = json_object_get(object, keys.items[file]),
                 *text = json_object_get(object, keys.items[caption]);
    if (!json_is_string(name) || !(json_is_string(text) || json_is_null(text)))
        return error_input(error, "its %s is not one text in quotes",
                           keys.items[json_is_string(name) ? caption : file]);
    LIST_PUSH(arena, *rows,
              (CaptionRow){text_copy(arena, json_string_value(name)),
                           text_copy(arena, json_is_null(text) ? "" : json_string_value(text))});
    return true;
}

static bool parse_json_lines(CaptionRows *rows, Arena *arena, char *text, Error *error)
{
    const char *ends = strchr(text, '\n') ? "\n" : "\r";
    for (int64_t number = 1; text; number++) {
        const char *line = strsep(&text, ends);
        if (is_blank(line, ""))
            continue;
        json_error_t syntax;
        json_t *object = json_loads(line, 0, &syntax);
        const bool added = json_is_object(object)
                               ? add_object(rows, arena, object, error)
                               : error_input(error, "it is not one JSON object (%s); write one on each line",
                                             object ? "a list" : syntax.text);
        json_decref(object);
        if (!added)
            return error_context(error, "line %" PRId64, number);
    }
    return true;
}

/* ---- CSV ---- */

typedef struct {
    char separator;
    int64_t columns, file, caption;
} Header;

/* False for a line that is none, such as a title. */
static bool read_header(Header *out, Arena *arena, const char *line)
{
    for (const char *separator = TABLE_SEPARATORS; *separator; separator++) {
        const NameList cells = table_text_cells(arena, text_copy(arena, line), *separator, INT64_MAX);
        *out = (Header){*separator, cells.count, find_column(cells, file_columns), find_column(cells, caption_columns)};
        if (out->file >= 0 && out->caption >= 0)
            return true;
    }
    return false;
}

/* A caption in the last column may have the separator in it without quotes, as people type it. */
static bool add_line(CaptionRows *rows, Arena *arena, char *line, const Header *header, Error *error)
{
    const bool ends_line = header->caption == header->columns - 1;
    NameList cells = table_text_cells(arena, line, header->separator, ends_line ? header->columns : INT64_MAX);
    while (cells.count > header->columns && !*cells.items[cells.count - 1])
        cells.count--;
    if (cells.count > header->columns || cells.count <= header->file)
        return error_input(error,
                           "it has %" PRId64 " cells, and the header %" PRId64 "; put a caption with '%c' in quotes",
                           cells.count, header->columns, header->separator);
    LIST_PUSH(
        arena, *rows,
        (CaptionRow){cells.items[header->file], header->caption < cells.count ? cells.items[header->caption] : ""});
    return true;
}

static bool parse_csv(CaptionRows *rows, Arena *arena, char *text, Error *error)
{
    Header header = {0};
    bool has_header = false;
    for (int64_t lines = 0; *text;) {
        const int64_t number = lines + 1;
        char *line = table_next_line(&text, &lines);
        if (!has_header)
            has_header = read_header(&header, arena, line);
        else if (!is_blank(line, TABLE_SEPARATORS) && !add_line(rows, arena, line, &header, error))
            return error_context(error, "line %" PRId64, number);
    }
    return has_header || error_input(error, "no line names its columns; begin it with one that has " COLUMNS);
}

bool caption_table_parse(CaptionRows *out, Arena *arena, Mapping file, const char *name, Error *error)
{
    *out = (CaptionRows){0};
    char *text = NULL;
    return read_text(&text, arena, file, error) &&
           (strcasestr(path_name(name), ".jsonl") ? parse_json_lines : parse_csv)(out, arena, text, error);
}
