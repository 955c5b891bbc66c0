/* Writes labels.csv. Each change opens it afresh, under a lock, and so brings other machines' rows in. */
#include "cmd/sample/labels.h"

#include "core/base/escape.h"
#include "core/config/number.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

Label picture_name(int64_t number)
{
    Label name;
    snprintf(name.text, sizeof name.text, "%06" PRId64 ".png", number);
    return name;
}

int64_t picture_number(const char *text)
{
    const int64_t number = strtoll(text, NULL, 10);
    return number >= 0 && text_starts_with(text, picture_name(number).text) ? number : -1;
}

/* ---- Text ---- */

typedef LIST(char) Buffer;

static void put(Arena *arena, Buffer *buffer, const char *text)
{
    for (; *text; text++)
        LIST_PUSH(arena, *buffer, *text);
}

/* After a comma, on one line, and as text even to a spreadsheet, which would evaluate "=1+1". */
static void put_name(Arena *arena, Buffer *buffer, const char *name)
{
    const char *text = escape_line(arena, name), *start = text + strspn(text, " ");
    double number = 0;
    const bool is_formula = *start && strchr("=+-@", *start) && !number_parse_real(&number, start);
    const char *quote = strpbrk(text, ",\"") ? "\"" : "";
    put(arena, buffer, text_format(arena, ",%s%s", quote, is_formula ? "'" : ""));
    for (; *text; text++)
        put(arena, buffer, *text == '"' ? "\"\"" : (char[]){*text, '\0'});
    put(arena, buffer, quote);
}

const char *const labels_settings[] = {"seed", "solver", "steps", "cfg", "guidance", "temperature", "top_k", "prompt"};

static void put_settings(Arena *arena, Buffer *buffer, const char *const *settings)
{
    for (int i = 0; settings && i < LABELS_SETTINGS; i++)
        put_name(arena, buffer, settings[i]);
    put(arena, buffer, "\n");
}

static const char *conditions_header(Arena *arena, const Schema *conditions)
{
    if (schema_find(conditions, "labels"))
        return conditions->class_names ? "file,label,name" : "file,label";
    const Column *cond = schema_find(conditions, "cond");
    Buffer header = {0};
    put(arena, &header, "file");
    for (int64_t i = 0; cond && i < shape_count(cond->shape); i++)
        put_name(arena, &header,
                 conditions->attribute_names ? conditions->attribute_names[i] : text_format(arena, "cond_%" PRId64, i));
    return text_format(arena, "%.*s", (int)header.count, header.items);
}

LabelsHeader labels_header(Arena *arena, const Schema *conditions, bool has_settings)
{
    const char *start = conditions_header(arena, conditions);
    Buffer rest = {0};
    put_settings(arena, &rest, has_settings ? labels_settings : NULL);
    return (LabelsHeader){text_format(arena, "%s%.*s", start, (int)rest.count, rest.items),
                          text_format(arena, "%s\n", start)};
}

static Buffer row_text(Arena *arena, const Batch *given, int64_t row, const char *const *settings)
{
    const Schema *schema = given->schema;
    const int labels = schema_index(schema, "labels"), cond = schema_index(schema, "cond");
    Buffer line = {0};
    put(arena, &line, picture_name(given->first + row).text);
    if (labels >= 0) {
        const int32_t label = ((const int32_t *)given->columns[labels])[row];
        put(arena, &line, text_format(arena, ",%" PRId32, label));
        if (schema->class_names)
            put_name(arena, &line, label < schema->classes ? schema->class_names[label] : "");
    }
    const int64_t width = cond >= 0 ? shape_count(schema->columns[cond].shape) : 0;
    for (int64_t i = 0; i < width; i++)
        put(arena, &line, text_format(arena, ",%.9g", ((const float *)given->columns[cond])[row * width + i]));
    put_settings(arena, &line, settings);
    return line;
}

/* ---- The file ---- */

/* The file after its header; NULL if it has another. */
static const char *read_rows(Arena *arena, const char *path, const char *header)
{
    const char *text = file_text(arena, path, INT64_MAX);
    return text_starts_with(text, header) ? text + strlen(header) : NULL;
}

bool labels_has_header(const char *path, const void *header)
{
    Arena arena = {0};
    const bool has = read_rows(&arena, path, ((const LabelsHeader *)header)->whole) ||
                     read_rows(&arena, path, ((const LabelsHeader *)header)->conditions);
    arena_free(&arena);
    return has;
}

/* The file cannot be its own lock: to replace one that is open, NFS leaves its name free for a moment. */
static const char *lock_path(Arena *arena, const char *path)
{
    return path_join(arena, path_parent(arena, path), "." LABELS_FILE ".lock");
}

static bool fail(const char *path, Error *error)
{
    return error_system(error, "cannot write %s: %s", path, strerror(errno));
}

static bool lock(int *descriptor, const char *path, Error *error)
{
    Arena arena = {0};
    const bool locked = file_lock(descriptor, lock_path(&arena, path), true) != LOCK_FAILED || fail(path, error);
    arena_free(&arena);
    return locked;
}

bool labels_begin(const char *path, const LabelsHeader *header, Range pictures, Error *error)
{
    int held = -1;
    if (!lock(&held, path, error))
        return false;
    Arena arena = {0};
    Buffer kept = {0};
    put(&arena, &kept, header->whole);
    const char *rows = read_rows(&arena, path, header->whole);
    for (char *rest = (char *)(rows ? rows : read_rows(&arena, path, header->conditions)); rest && *rest;) {
        const char *line = strsep(&rest, "\n");
        if (picture_number(line) < pictures.begin || picture_number(line) >= pictures.end) {
            put(&arena, &kept, line);
            for (int i = 0; !rows && i < LABELS_SETTINGS; i++)
                put(&arena, &kept, ",");
            put(&arena, &kept, "\n");
        }
    }
    const bool begun = file_replace(path, kept.items, kept.count, error);
    arena_free(&arena);
    close(held);
    return begun;
}

bool labels_add(const char *path, const Batch *given, int64_t row, const char *const *settings, Error *error)
{
    int held = -1;
    if (!lock(&held, path, error))
        return false;
    Arena arena = {0};
    const Buffer line = row_text(&arena, given, row, settings);
    FILE *file = fopen(path, "ae");
    const bool written = file && fwrite(line.items, (size_t)line.count, 1, file) == 1;
    const bool added = (file && fclose(file) == 0 && written) || fail(path, error);
    arena_free(&arena);
    close(held);
    return added;
}

void labels_end(const char *path)
{
    Arena arena = {0};
    int held = -1;
    Error unwritable;
    if (lock(&held, path, &unwritable)) {
        unlink(lock_path(&arena, path));
        close(held);
    }
    arena_free(&arena);
}
