/* A `tensors` set that NumPy saved: an .npz, an .npy, or a folder of those. Its arrays may have the names that Keras,
 * MedMNIST or np.savez itself gives, and may come in splits. */
#include "data/reader.h"

#include "core/base/escape.h"
#include "core/base/integer.h"
#include "core/base/names.h"
#include "data/litter.h"
#include "data/npy_file.h"

#include <string.h>
#include <utf8proc.h>

typedef enum { SPLIT_NONE, SPLIT_TRAIN, SPLIT_VALIDATION, SPLIT_TEST, SPLIT_COUNT } NamedSplit;

/* What an array's name says of it. */
typedef struct {
    const char *column; /* or NULL */
    bool is_alias;
    NamedSplit split;
} Meaning;

static const char *const image_aliases[] = {"image", "imgs", "img", "pixels", "x", "data", "arr_0", NULL};
static const char *const label_aliases[] = {"label", "y", "target", "class", "arr_1", NULL};

/* Takes "train" off the front or the back of a name. */
static NamedSplit cut_split(char **name)
{
    static const struct {
        const char *word;
        NamedSplit split;
    } words[] = {{"train", SPLIT_TRAIN},      {"training", SPLIT_TRAIN},        {"val", SPLIT_VALIDATION},
                 {"valid", SPLIT_VALIDATION}, {"validation", SPLIT_VALIDATION}, {"test", SPLIT_TEST}};
    char *first = strchr(*name, '_'), *last = strrchr(*name, '_');
    for (int i = 0; first && i < COUNT_OF(words); i++) {
        if (text_equal(last + 1, words[i].word))
            *last = '\0';
        else if (text_starts_with(*name, words[i].word) && *name + strlen(words[i].word) == first)
            *name = first + 1;
        else
            continue;
        return words[i].split;
    }
    return SPLIT_NONE;
}

static Meaning meaning_of(Dataset *dataset, const StoredTensor *array)
{
    char *name = text_copy(&dataset->arena, name_fold(&dataset->arena, array->name));
    const NamedSplit split = cut_split(&name);
    for (const ColumnSpec *rule = dataset->rules.items; rule < dataset->rules.items + dataset->rules.count; rule++)
        if (text_equal(array->name, rule->name) || text_equal(name, rule->name))
            return (Meaning){rule->name, .split = text_equal(array->name, rule->name) ? SPLIT_NONE : split};
    const Shape shape = array->shape;
    const bool pictures = shape.rank >= 3 && (name_is_among(name, image_aliases) || text_ends_with(name, "_images"));
    const bool classes =
        shape.rank >= 1 && shape.rank <= 2 && (name_is_among(name, label_aliases) || text_ends_with(name, "_labels"));
    return (Meaning){pictures ? "images" : classes ? "labels" : NULL, true, split};
}

static bool list_folder(NpyArrays *out, Arena *arena, const char *folder, Error *error)
{
    NameList names;
    if (!folder_list(&names, arena, folder, error))
        return false;
    for (int64_t i = 0; i < names.count; i++)
        if (text_ends_with(names.items[i], ".npy") && !name_is_hidden(names.items[i], false) &&
            !npy_list(out, arena, path_join(arena, folder, names.items[i]), error))
            return false;
    return true;
}

/* A lone array is the samples, whatever its file is called. Its labels may lie beside it. */
static void read_as_lone(Meaning *meaning, Dataset *dataset, const NpyArray *array)
{
    *meaning =
        (Meaning){meaning->column || array->tensor.shape.rank < 3 ? meaning->column : "images", .split = SPLIT_NONE};
    const char *folder = path_parent(&dataset->arena, array->path);
    NpyArrays others = {0};
    Error ignored;
    list_folder(&others, &dataset->arena, folder, &ignored);
    for (int64_t i = 0; !dataset->is_quiet && i < others.count; i++) {
        const StoredTensor *other = &others.items[i].tensor;
        const char *column = meaning_of(dataset, other).column;
        if (column && text_equal(column, "labels") && other->shape.dim[0] == array->tensor.shape.dim[0]) {
            warning("%s is read alone; for the labels in %s.npy too, name the folder that holds both", array->path,
                    other->name);
            return;
        }
    }
}

static bool choose_split(NamedSplit *out, Dataset *dataset, const Meaning *meanings, int64_t count,
                         const DataOptions *options, DataSplit split, Error *error)
{
    bool has[SPLIT_COUNT] = {0};
    for (int64_t i = 0; i < count; i++)
        has[meanings[i].split] |= meanings[i].column != NULL;
    const NamedSplit held = has[SPLIT_VALIDATION] ? SPLIT_VALIDATION : has[SPLIT_TEST] ? SPLIT_TEST : SPLIT_NONE;
    const NamedSplit main = has[SPLIT_TRAIN] ? SPLIT_TRAIN : has[SPLIT_NONE] ? SPLIT_NONE : held;
    const bool is_split = held != SPLIT_NONE && held != main;
    *out = split == DATA_VALIDATION && is_split ? held : main;
    return is_split || dataset_note_unsplit(dataset, options, split, error);
}

/* NULL if no array is that column. Its own name goes before an alias. */
static bool find_array(NpyArray **out, const NpyArrays *arrays, const Meaning *meanings, Meaning wanted, Error *error)
{
    *out = NULL;
    for (int alias = 0; alias < 2 && !*out; alias++) {
        for (int64_t i = 0; i < arrays->count; i++) {
            const Meaning *its = &meanings[i];
            if (!its->column || !text_equal(its->column, wanted.column) || its->split != wanted.split ||
                its->is_alias != alias)
                continue;
            if (*out)
                return error_input(error, "%s: both '%s' and '%s' may be the %s; rename one", (*out)->path,
                                   (*out)->tensor.name, arrays->items[i].tensor.name, wanted.column);
            *out = &arrays->items[i];
        }
    }
    return true;
}

static bool add_array(Dataset *dataset, NpyArray *array, const char *column, Error *error)
{
    if (!array->tensor.dtype || array->is_text)
        return error_input(
            error,
            "%s: '%s' holds text, objects or the like (%.20s); store numbers, in an array of one shape, and "
            "number classes from 0",
            array->path, array->tensor.name, array->descr);
    if (!text_equal(array->tensor.name, column) && !dataset->is_quiet)
        note("%s: '%s' is taken for the %s\n", array->path, array->tensor.name, column);
    const bool streamed =
        array->offset >= 0 && stored_bytes(&array->tensor) > MOST_RESIDENT_BYTES && !text_equal(column, "labels");
    if (!streamed && !npy_load(array, &dataset->arena, error))
        return false;
    StoredTensor tensor = array->tensor;
    tensor.name = column;
    return dataset_add_array(dataset, tensor, array->path, error) &&
           (!streamed || dataset_stream_last(dataset, array->path, array->offset, error));
}

/* Sets `*taken` if the array names the set's classes or attributes. */
static bool read_names(bool *taken, Dataset *dataset, NpyArray *array, Error *error)
{
    static const char *const for_classes[] = {"class_names", "classes", "label_names", NULL};
    const char *column = name_is_among(array->tensor.name, for_classes)      ? "labels"
                         : text_equal(array->tensor.name, "attribute_names") ? "cond"
                                                                             : "";
    if (!schema_find(&dataset->schema, column))
        return true;
    *taken = true;
    if (!array->is_text) {
        if (!array->tensor.dtype && !dataset->is_quiet)
            warning("%s: '%s' holds Python's objects, which are not read; save it as np.array(names, dtype=str)",
                    array->path, array->tensor.name);
        return true;
    }
    if (!npy_load(array, &dataset->arena, error))
        return false;
    const StoredTensor *text = &array->tensor;
    NameList names = {0};
    for (int64_t row = 0, width = text->shape.dim[1]; row < int_min(text->shape.dim[0], MAX_CLASSES); row++) {
        uint8_t *name = ARENA_NEW(&dataset->arena, uint8_t, 4 * width + 1), *end = name;
        for (int64_t i = 0; i < width; i++) {
            const int64_t code = (int64_t)dtype_get(text->dtype, text->data, row * width + i);
            if (text->dtype == DTYPE_U8)
                *end++ = (uint8_t)code;
            else
                end += utf8proc_encode_char((int32_t)int_min(code, INT32_MAX), end);
        }
        LIST_PUSH(&dataset->arena, names, escape_bytes(&dataset->arena, (char *)name));
    }
    return tensors_take_names(dataset, column, names) ||
           error_input(error, "%s: '%s' does not have a name for each %s; mend or remove it", array->path, text->name,
                       text_equal(column, "labels") ? "class" : "attribute");
}

bool numpy_open(Dataset *dataset, const DataOptions *options, DataSplit split, Error *error)
{
    Arena *arena = &dataset->arena;
    const char *path = dataset->schema.source;
    NpyArrays arrays = {0};
    if (!(path_is_folder(path) ? list_folder : npy_list)(&arrays, arena, path, error))
        return false;
    dataset->is_of_another_kind = arrays.count == 0;
    if (!arrays.items)
        return error_input(error, "%s is a folder with no .npy files; give the path of " TENSORS_FILE, path);
    Meaning *meanings = ARENA_NEW(arena, Meaning, arrays.count);
    for (int64_t i = 0; i < arrays.count; i++)
        meanings[i] = meaning_of(dataset, &arrays.items[i].tensor);
    if (arrays.count == 1)
        read_as_lone(meanings, dataset, arrays.items);
    Meaning wanted = {0};
    if (!choose_split(&wanted.split, dataset, meanings, arrays.count, options, split, error))
        return false;
    bool *taken = ARENA_NEW(arena, bool, arrays.count);
    for (int i = 0; i < dataset->rules.count; i++) {
        NpyArray *array = NULL;
        wanted.column = dataset->rules.items[i].name;
        /* The training split's arrays need not all say so. */
        const Meaning plain = {wanted.column, .split = wanted.split == SPLIT_TRAIN ? SPLIT_NONE : wanted.split};
        if (!find_array(&array, &arrays, meanings, wanted, error) ||
            (!array && !find_array(&array, &arrays, meanings, plain, error)) ||
            (array && !add_array(dataset, array, wanted.column, error)))
            return false;
        if (array)
            taken[array - arrays.items] = true;
    }
    for (int64_t i = 0; i < arrays.count; i++)
        if (!read_names(&taken[i], dataset, &arrays.items[i], error))
            return false;
    LIST(StoredTensor) rest = {0};
    for (int64_t i = 0; i < arrays.count; i++)
        if (!taken[i] && (meanings[i].split == wanted.split || meanings[i].split == SPLIT_NONE || !meanings[i].column))
            LIST_PUSH(arena, rest, arrays.items[i].tensor);
    return tensors_check_rest(dataset, rest.items, rest.count, error);
}
