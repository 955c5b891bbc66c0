/* CelebA and CelebAMask-HQ in any of their layouts: pictures in a folder or a zip, a table of attributes, and for
 * CelebA a table of partitions. */
#include "data/image_files.h"

#include "core/base/integer.h"
#include "data/litter.h"
#include "data/table.h"

#include <string.h>
#include <strings.h>

#define PICTURES "img_align_celeba"
#define ATTRIBUTES "list_attr_celeba"
#define PARTITIONS "list_eval_partition"
#define HQ_PICTURES "CelebA-HQ-img"
#define HQ_ATTRIBUTES "CelebAMask-HQ-attribute-anno"

/* How many folders below data.path the pictures may be, and how many above the pictures the tables. */
enum { DEEPEST = 4, HIGHEST = 3 };

static const char *const picture_folders[] = {PICTURES, (PICTURES "_png"), HQ_PICTURES};
static const char *const zips[] = {(PICTURES ".zip"), "CelebAMask-HQ.zip", "celeba.zip", "celeba-dataset.zip",
                                   "archive.zip"};
static const int8_t split_partitions[] = {[DATA_TRAIN] = 0, [DATA_VALIDATION] = 1};

typedef struct {
    Arena arena;
    ImageFiles pictures;
    NameList all; /* the files in the store */
    bool hq, first_rules;
    Table attributes, partitions;
    const char **present; /* for each row of the attributes, its picture's name in the store, or NULL */
} Celeba;

static bool refuse_missing(const char *what, const char *folder, Error *error)
{
    return error_input(error,
                       "found no %s in %s. Download CelebA from https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html: "
                       "put " PICTURES ".zip, " ATTRIBUTES ".txt and " PARTITIONS
                       ".txt in a folder, and set data.path to that folder",
                       what, folder);
}

/* ---- Finding the pictures ---- */

static bool is_picture_folder(const char *name)
{
    for (int i = 0; i < COUNT_OF(picture_folders); i++)
        if (strcasecmp(name, picture_folders[i]) == 0)
            return true;
    return false;
}

/* The pictures directly in a folder, unpacked for choice. NULL if it has none. */
static const char *pictures_in(Arena *arena, const char *folder, int depth)
{
    for (int i = 0; i < COUNT_OF(picture_folders); i++)
        if (path_is_folder(path_join(arena, folder, picture_folders[i])))
            return path_join(arena, folder, picture_folders[i]);
    /* Kaggle's name for every download says nothing, unless it is in the very folder named. */
    for (int i = 0; i < COUNT_OF(zips) - (depth > 0); i++)
        if (path_is_file(path_join(arena, folder, zips[i])))
            return path_join(arena, folder, zips[i]);
    return NULL;
}

static NameList subfolders(Arena *arena, NameList folders)
{
    enum { MOST_ENTRIES = 1000 }; /* a folder with more is some other data set */
    NameList inner = {0}, names;
    Error ignored;
    for (int64_t i = 0; i < folders.count; i++) {
        const bool listed = folder_list(&names, arena, folders.items[i], &ignored) && names.count <= MOST_ENTRIES;
        for (int64_t j = 0; listed && j < names.count; j++) {
            const char *path = path_join(arena, folders.items[i], names.items[j]);
            if (!name_is_hidden(names.items[j], false) && path_is_folder(path))
                LIST_PUSH(arena, inner, path);
        }
    }
    return inner;
}

/* Level by level, so that the nearest wins. */
static bool search(const char **out, Arena *arena, const char *root, Error *error)
{
    NameList level = {0};
    LIST_PUSH(arena, level, root);
    for (int depth = 0; depth < DEEPEST; depth++) {
        level = depth ? subfolders(arena, level) : level;
        for (int64_t i = 0; i < level.count; i++) {
            const char *found = pictures_in(arena, level.items[i], depth);
            if (found && *out)
                return error_input(error, "%s holds both %s and %s; set data.path to one of them", root, *out, found);
            *out = found ? found : *out;
        }
        if (*out)
            return true;
    }
    return refuse_missing("CelebA (no " PICTURES "/ or its zip)", root, error);
}

static bool open_pictures(Celeba *celeba, const char *root, Error *error)
{
    Arena *arena = &celeba->arena;
    char *trimmed = text_copy(arena, root);
    while (strlen(trimmed) > 1 && text_ends_with(trimmed, "/"))
        trimmed[strlen(trimmed) - 1] = '\0';
    const char *path = path_is_file(trimmed) || is_picture_folder(path_name(trimmed)) ? trimmed : NULL;
    if (!path && !search(&path, arena, trimmed, error))
        return false;
    /* Kaggle doubles the folder, and so does unpacking a zip into a folder of its name. */
    const char *inner = path_join(arena, path, path_name(path));
    if (!file_store_open(&celeba->pictures.store, path_is_folder(inner) ? inner : path, celeba->first_rules, error) ||
        !file_store_list(&celeba->all, arena, celeba->pictures.store, error))
        return false;
    celeba->hq = strcasecmp(path_name(path), HQ_PICTURES) == 0;
    for (int64_t i = 0; i < celeba->all.count; i++)
        celeba->hq |= strstr(celeba->all.items[i], HQ_PICTURES "/") != NULL;
    return true;
}

/* ---- The tables ---- */

/* The nearest one beside or above the pictures. NULL if there is none. */
static const char *table_on_disk(Celeba *celeba, const char *stem)
{
    static const char *const places[] = {"", "Anno/", "Eval/"}, *const endings[] = {"txt", "csv"};
    Arena *arena = &celeba->arena;
    const char *folder = file_store_path(celeba->pictures.store);
    for (int up = 0; up < HIGHEST; up++) {
        folder = *path_name(folder) == '.' ? path_join(arena, folder, "..") : path_parent(arena, folder);
        for (int place = 0; place < COUNT_OF(places); place++)
            for (int ending = 0; ending < COUNT_OF(endings); ending++) {
                const char *name = text_format(arena, "%s%s.%s", places[place], stem, endings[ending]);
                if (path_is_file(path_join(arena, folder, name)))
                    return path_join(arena, folder, name);
            }
    }
    return NULL;
}

static const char *table_in_store(const Celeba *celeba, const char *stem)
{
    for (int64_t i = 0; i < celeba->all.count; i++) {
        const char *name = path_name(celeba->all.items[i]);
        if (text_starts_with(name, stem) &&
            (text_equal(name + strlen(stem), ".txt") || text_equal(name + strlen(stem), ".csv")))
            return celeba->all.items[i];
    }
    return NULL;
}

static bool read_table(Table *out, Celeba *celeba, const char *stem, TableFormat format, Error *error)
{
    Arena *arena = &celeba->arena;
    FileStore *store = celeba->pictures.store;
    const char *inside = table_in_store(celeba, stem);
    const char *path = inside ? path_join(arena, file_store_path(store), inside) : table_on_disk(celeba, stem);
    if (!path)
        return refuse_missing(text_format(arena, "%s.txt or .csv", stem), path_parent(arena, file_store_path(store)),
                              error);
    StoredFile file = {0};
    const bool found = inside ? file_store_read(&file, store, inside, error) || error_context(error, "%s", path)
                              : file_map(&file.contents, path, error);
    const bool read = found && table_parse(out, arena, file.contents, path, format, error);
    file_store_release(&file);
    return read;
}

static bool read_tables(Celeba *celeba, Error *error)
{
    return read_table(&celeba->attributes, celeba, celeba->hq ? HQ_ATTRIBUTES : ATTRIBUTES,
                      (TableFormat){.named = true, .lowest = -1, .highest = 1, .first_rules = celeba->first_rules},
                      error) &&
           (celeba->hq || read_table(&celeba->partitions, celeba, PARTITIONS, (TableFormat){.highest = 2}, error));
}

/* ---- Joining them ---- */

static bool refuse_lacking(const Table *table, const Table *other, const char *file, Error *error)
{
    return error_input(error, "%s has no line for %s, which %s lists; if it is truncated, download it again",
                       table->path, file, other->path);
}

/* A table that lacks a row is truncated if the picture is there. If it is not, the set was cut down on purpose. */
static bool match_picture(Celeba *celeba, const char *name, Error *error)
{
    const char *file = path_name(name);
    const TableRow *row = table_find(&celeba->attributes, file), *partition = table_find(&celeba->partitions, file);
    if (!celeba->hq && !row != !partition)
        return row ? refuse_lacking(&celeba->partitions, &celeba->attributes, file, error)
                   : refuse_lacking(&celeba->attributes, &celeba->partitions, file, error);
    const char **present = row ? &celeba->present[row - celeba->attributes.rows.items] : NULL, *spare = name;
    if (present && (!*present || text_equal(file, row->file))) {
        spare = *present;
        *present = name;
    }
    if (spare)
        LIST_PUSH(&celeba->arena, celeba->pictures.ignored,
                  text_format(&celeba->arena, "%s: %s %s", spare,
                              row ? "another file has its line in" : "it has no line in", celeba->attributes.path));
    return true;
}

static bool match_pictures(Celeba *celeba, Error *error)
{
    celeba->present = ARENA_NEW(&celeba->arena, const char *, celeba->attributes.rows.count);
    for (int64_t i = 0; i < celeba->all.count; i++) {
        /* A zip of the whole set also has tables, masks and notes. */
        const char *name = celeba->all.items[i];
        const bool elsewhere = celeba->hq && strchr(name, '/') && !strstr(name, HQ_PICTURES "/");
        if (!elsewhere && !text_ends_with(name, ".txt") && !text_ends_with(name, ".csv") &&
            !match_picture(celeba, name, error))
            return false;
    }
    return true;
}

/* The split's rows of the attribute table, in order of file name. */
static bool choose_rows(Celeba *celeba, DataSplit split, Error *error)
{
    ImageFiles *pictures = &celeba->pictures;
    const Table *table = &celeba->attributes;
    const int64_t width = table->names.count;
    uint8_t *cond = ARENA_NEW(&celeba->arena, uint8_t, table->rows.count * width);
    for (int64_t i = 0; i < table->rows.count; i++) {
        const TableRow *row = &table->rows.items[i], *partition = table_find(&celeba->partitions, row->file);
        if (!celeba->hq && (!partition || partition->values[0] != split_partitions[split]))
            continue;
        for (int64_t column = 0; column < width; column++)
            cond[pictures->files.count * width + column] = row->values[column] > 0;
        LIST_PUSH(&celeba->arena, pictures->files, celeba->present[i] ? celeba->present[i] : row->file);
    }
    pictures->labels = (StoredTensor){"cond", DTYPE_U8, SHAPE(pictures->files.count, width), cond};
    pictures->names = table->names;
    return pictures->files.count ||
           error_input(error, "%s puts none of the pictures of %s in partition %d; download both again",
                       celeba->partitions.path, table->path, split_partitions[split]);
}

/* The whole set, so that a launch can be planned before the download. Only CelebAMask-HQ takes a val_fraction. */
static bool describe(Dataset *dataset, const DataOptions *options, DataSplit split, Error *error)
{
    enum { TRAINING_ROWS = 162770, VALIDATION_ROWS = 19867, HQ_ROWS = 30000, ATTRIBUTE_COUNT = 40 };
    const int64_t rows = options->val_fraction > 0 ? HQ_ROWS : split == DATA_TRAIN ? TRAINING_ROWS : VALIDATION_ROWS;
    const ImageFiles pictures = {.files.count = rows, .labels = {"cond", DTYPE_U8, SHAPE(rows, ATTRIBUTE_COUNT), NULL}};
    dataset->schema.source = "CelebA";
    dataset->unsplit = true;
    return image_files_open(dataset, &pictures, options, error);
}

bool celeba_open(Dataset *dataset, const DataOptions *options, DataSplit split, Error *error)
{
    if (dataset->only_shapes)
        return describe(dataset, options, split, error);
    Celeba celeba = {.first_rules = options->first_rules};
    bool opened = open_pictures(&celeba, dataset->schema.source, error) &&
                  (!celeba.hq || dataset_note_unsplit(dataset, options, split, error));
    opened = opened && read_tables(&celeba, error);
    dataset->is_of_another_kind =
        !opened && !celeba.attributes.path &&
        !is_picture_folder(path_name(celeba.pictures.store ? file_store_path(celeba.pictures.store) : ""));
    opened = opened && match_pictures(&celeba, error) && choose_rows(&celeba, split, error) &&
             image_files_open(dataset, &celeba.pictures, options, error);
    file_store_close(celeba.pictures.store);
    arena_free(&celeba.arena);
    return opened;
}
