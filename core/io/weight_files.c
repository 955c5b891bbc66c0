/* Opens one file or a set of shards, and compares their tensors with a model's parameters. */
#include "core/io/weight_files.h"

#include "core/base/integer.h"
#include "core/io/download.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

const char *weight_source_name(const WeightSource *source, const Parameter *parameter)
{
    if (!source->component)
        return parameter_is_frozen(parameter) ? NULL : parameter->name;
    return parameter->component == source->component ? parameter->name + strlen(source->component->prefix) : NULL;
}

static bool add_shard(WeightFiles *files, const char *path, Error *error)
{
    for (int64_t i = 0; i < files->shards.count; i++)
        if (text_equal(files->shards.items[i].path, path))
            return true;
    Safetensors shard;
    if (!safetensors_open(&shard, path, error))
        return false;
    LIST_PUSH(&files->arena, files->shards, shard);
    return true;
}

static bool add_indexed_shards(WeightFiles *files, const char *path, Error *error)
{
    json_t *index = NULL, *name = NULL;
    if (!download_json(&index, path, 0, error))
        return false;
    json_t *map = json_object_get(index, "weight_map");
    bool added = json_object_size(map) > 0 || error_input(error, "%s has no weight_map; download it again", path);
    const char *tensor = NULL;
    json_object_foreach (map, tensor, name) {
        const char *shard = path_join(&files->arena, path_parent(&files->arena, path),
                                      json_is_string(name) ? json_string_value(name) : "");
        if (added && !path_is_file(shard))
            added = error_input(error, "the shard %s is missing, where %s puts '%s'; download it", shard, path, tensor);
        added = added && add_shard(files, shard, error);
    }
    json_decref(index);
    return added;
}

static bool open_files(WeightFiles *files, const char *path, Error *error)
{
    if (is_torch_file(path))
        return torch_file_open(&files->torch, path, error);
    return (text_ends_with(path, ".json") ? add_indexed_shards : add_shard)(files, path, error);
}

/* Without the source's prefix, and without the parts that PyTorch's wrappers add at any level. */
static const char *plain_name(WeightFiles *files, const char *name)
{
    static const char *const wrappers[] = {"module.", "_orig_mod.", "_checkpoint_wrapped_module.",
                                           "_fsdp_wrapped_module."};
    char *plain = ARENA_NEW(&files->arena, char, strlen(name) + 1), *end = plain;
    for (size_t length = 0; *name; name += length) {
        length = strcspn(name, ".");
        length += name[length] == '.';
        bool wraps = false;
        for (int i = 0; i < COUNT_OF(wrappers); i++)
            wraps |= text_starts_with(name, wrappers[i]);
        end = wraps ? end : mempcpy(end, name, length);
    }
    const char *prefix = files->source->prefix;
    return prefix && text_starts_with(plain, prefix) ? plain + strlen(prefix) : plain;
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const WeightEntry *)a)->name, ((const WeightEntry *)b)->name);
}

static void add_entry(WeightFiles *files, const char *path, const StoredTensor *tensor, const TensorView *view)
{
    LIST_PUSH(&files->arena, files->entries, (WeightEntry){plain_name(files, tensor->name), path, tensor, view});
}

static bool list_entries(WeightFiles *files, Error *error)
{
    const TorchFile *torch = &files->torch;
    for (int64_t i = 0; i < torch->views.count; i++)
        add_entry(files, torch->path, &torch->views.items[i].tensor, &torch->views.items[i]);
    for (int64_t shard = 0; shard < files->shards.count; shard++) {
        const Safetensors *file = &files->shards.items[shard];
        for (int64_t i = 0; i < file->contents.count; i++)
            add_entry(files, file->path, &file->contents.tensors[i], NULL);
    }
    WeightEntry *entries = files->entries.items;
    if (entries)
        qsort(entries, (size_t)files->entries.count, sizeof *entries, compare_entries);
    for (int64_t i = 1; entries && i < files->entries.count; i++)
        if (compare_entries(&entries[i - 1], &entries[i]) == 0)
            return error_input(error, "'%s' in %s and '%s' in %s are both '%s'; keep one of the two",
                               entries[i - 1].tensor->name, entries[i - 1].path, entries[i].tensor->name,
                               entries[i].path, entries[i].name);
    return true;
}

static bool matches_any(const char *const *globs, int64_t count, const char *name)
{
    for (int64_t i = 0; i < count; i++)
        if (fnmatch(globs[i], name, 0) == 0)
            return true;
    return false;
}

bool weight_source_loads(const WeightSource *source, const Parameter *parameter)
{
    return weight_source_name(source, parameter) &&
           (source->only_count == 0 || matches_any(source->only, source->only_count, parameter->name));
}

static bool is_skipped(const WeightSource *source, const char *name)
{
    return matches_any(source->skip, source->skip_count, name);
}

static bool is_unused(const WeightSource *source, const char *name)
{
    for (const char *const *glob = source->unused; glob && *glob; glob++)
        if (fnmatch(*glob, name, 0) == 0)
            return true;
    return false;
}

static bool lacks_null_row(const StoredTensor *tensor, const Parameter *wanted)
{
    return wanted->null_row && shape_equal(tensor->shape, shape_with(wanted->shape, 0, wanted->shape.dim[0] - 1));
}

bool weight_check(const char *path, const StoredTensor *tensor, Shape shape, Error *error)
{
    if (!dtype_is_float(tensor->dtype))
        return error_input(error, "%s: '%s' holds %s, not real numbers, as a quantised file would", path, tensor->name,
                           dtype_name(tensor->dtype));
    if (!shape_equal(tensor->shape, shape))
        return error_input(error, "%s: '%s' has the shape %s, but the model's has %s", path, tensor->name,
                           shape_text(tensor->shape).text, shape_text(shape).text);
    return true;
}

static const WeightEntry *find_entry(const WeightFiles *files, const char *name)
{
    const WeightEntry key = {.name = name};
    if (files->entries.count == 0 || is_skipped(files->source, name))
        return NULL;
    return bsearch(&key, files->entries.items, (size_t)files->entries.count, sizeof key, compare_entries);
}

bool weight_files_read(const StoredTensor **out, WeightFiles *files, const char *name, Error *error)
{
    const WeightEntry *entry = find_entry(files, name);
    *out = entry ? entry->tensor : NULL;
    if (!entry || !entry->view)
        return true;
    files->read = *entry->tensor;
    *out = &files->read;
    return torch_file_read(&files->read.data, &files->torch, entry->view, error);
}

static bool is_wanted(const WeightSource *source, const Parameters *parameters, const char *name)
{
    for (int64_t i = 0; i < parameters->count; i++) {
        const char *wanted = weight_source_name(source, &parameters->items[i]);
        if (wanted && text_equal(wanted, name))
            return true;
    }
    return false;
}

static bool check_extras(const WeightFiles *files, const Parameters *parameters, Error *error)
{
    for (int64_t i = 0; i < files->entries.count; i++) {
        const WeightEntry *entry = &files->entries.items[i];
        if (!is_wanted(files->source, parameters, entry->name) && !is_skipped(files->source, entry->name) &&
            !is_unused(files->source, entry->name))
            return error_input(error, "%s: '%s' is not part of the model", entry->path, entry->name);
    }
    return true;
}

static bool check_files(WeightFiles *files, const Parameters *parameters, Error *error)
{
    const WeightSource *source = files->source;
    for (const Parameter *wanted = parameters->items; wanted < parameters->items + parameters->count; wanted++) {
        const char *name = weight_source_name(source, wanted);
        if (!name || is_skipped(source, name))
            continue;
        const WeightEntry *entry = find_entry(files, name);
        if (!entry)
            return error_input(error, "%s: the model's '%s' is not there", source->path, name);
        const StoredTensor *tensor = entry->tensor;
        const bool grows = source->adds_null_rows && lacks_null_row(tensor, wanted);
        if (!weight_check(source->path, tensor, grows ? tensor->shape : wanted->shape, error))
            return false;
    }
    return check_extras(files, parameters, error);
}

bool weight_files_open(WeightFiles *out, const Parameters *parameters, const WeightSource *source, Error *error)
{
    *out = (WeightFiles){.source = source};
    if (!source->path)
        return true;
    if (!open_files(out, source->path, error) || !list_entries(out, error))
        return false;
    const char *remedy = "match the model's keys to the file, or when fine-tuning name the tensor in train.init_skip";
    return check_files(out, parameters, error) ||
           error_input(error, "%s; %s", error->message, source->remedy ? source->remedy : remedy);
}

void weight_files_forget(const WeightFiles *files)
{
    for (int64_t i = 0; i < files->shards.count; i++)
        file_forget(&files->shards.items[i].mapping);
}

void weight_files_close(WeightFiles *files)
{
    for (int64_t i = 0; i < files->shards.count; i++)
        safetensors_close(&files->shards.items[i]);
    torch_file_close(&files->torch);
    arena_free(&files->arena);
}

bool weights_check(const Parameters *parameters, const WeightSource *source, Error *error)
{
    WeightFiles files;
    const bool fits = weight_files_open(&files, parameters, source, error);
    weight_files_close(&files);
    return fits;
}
