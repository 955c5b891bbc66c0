/* Opens one file or a set of shards, and compares their tensors with a model's parameters. */
#include "core/io/weight_files.h"

#include "core/base/integer.h"
#include "core/base/names.h"
#include "core/io/weight_search.h"
#include "core/io/weight_shards.h"
#include "core/io/weight_unpack.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

const char *weight_source_name(const WeightSource *source, const Parameter *parameter)
{
    if (source->lora)
        return parameter->lora == source->lora ? parameter->name : NULL;
    if (!source->component)
        return parameter_is_frozen(parameter) ? NULL : parameter->name;
    return parameter->component == source->component && !parameter->lora
               ? parameter->name + strlen(source->component->prefix)
               : NULL;
}

/* ---- What the files hold ---- */

static bool add_safetensors(WeightFiles *files, const char *path, Error *error)
{
    Safetensors file;
    if (!safetensors_open_any(&file, path, error))
        return false;
    LIST_PUSH(&files->arena, files->shards, file);
    for (const StoredTensor *tensor = file.contents.tensors; tensor < file.contents.tensors + file.contents.count;
         tensor++)
        LIST_PUSH(&files->arena, files->stored, (WeightEntry){tensor->name, file.path, .tensor = tensor});
    for (int64_t i = 0; i < file.unread.count; i++)
        LIST_PUSH(&files->arena, files->stored,
                  (WeightEntry){file.unread.tensors[i].name, file.path, &file.unread.tensors[i],
                                .problem = safetensors_problem(&files->arena, &file, i)});
    return true;
}

static bool add_torch_file(WeightFiles *files, const char *path, Error *error)
{
    TorchFile *file = ARENA_NEW(&files->arena, TorchFile, 1);
    if (!torch_file_open(file, path, error))
        return false;
    LIST_PUSH(&files->arena, files->torches, file);
    for (const TensorView *view = file->views.items; view < file->views.items + file->views.count; view++)
        LIST_PUSH(&files->arena, files->stored,
                  (WeightEntry){text_format(&files->arena, "%s%s", view->key, view->tensor.name), file->path,
                                &view->tensor, view->problem, file, .view = view});
    return true;
}

/* ---- Which of that is taken ---- */

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const WeightEntry *)a)->name, ((const WeightEntry *)b)->name);
}

/* Its name there, or NULL if it is not under the prefix. A prefix of NULL stands for the usual place. */
static const char *name_under(const WeightFiles *files, const WeightEntry *entry, const char *prefix)
{
    if (!prefix)
        return !entry->view || entry->view->is_usual ? entry->tensor->name : NULL;
    for (int64_t i = 0; i < files->rivals.count; i++)
        if (strlen(files->rivals.items[i]) > strlen(prefix) && text_starts_with(entry->name, files->rivals.items[i]))
            return NULL;
    return text_starts_with(entry->name, prefix) ? entry->name + strlen(prefix) : NULL;
}

static bool list_entries(WeightFiles *files, const char *prefix, Error *error)
{
    files->entries.count = 0;
    files->prefix = prefix ? prefix : "";
    for (int64_t i = 0; i < files->stored.count; i++) {
        WeightEntry entry = files->stored.items[i];
        const char *name = name_under(files, &entry, prefix);
        if (!name)
            continue;
        files->prefix = !prefix && entry.view ? entry.view->key : files->prefix;
        entry.name = weight_plain_name(&files->arena, files->source, name);
        LIST_PUSH(&files->arena, files->entries, entry);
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

bool weight_source_loads(const WeightSource *source, const Parameter *parameter)
{
    return weight_source_name(source, parameter) &&
           (source->only_count == 0 || globs_match(source->only, source->only_count, parameter->name));
}

static bool is_unused(const WeightSource *source, const char *name)
{
    for (const char *const *glob = source->unused; glob && *glob; glob++)
        if (fnmatch(*glob, name, 0) == 0)
            return true;
    return false;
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

const WeightEntry *weight_files_find(const WeightFiles *files, const char *name)
{
    const WeightEntry key = {.name = name};
    if (files->entries.count == 0 || weight_is_skipped(files->source, name))
        return NULL;
    return bsearch(&key, files->entries.items, (size_t)files->entries.count, sizeof key, compare_entries);
}

static const void *with_halves_swapped(Arena *arena, const StoredTensor *tensor)
{
    const size_t half = (size_t)stored_bytes(tensor) / 2;
    char *swapped = ARENA_NEW(arena, char, 2 * half);
    memcpy(mempcpy(swapped, (const char *)tensor->data + half, half), tensor->data, half);
    return swapped;
}

bool weight_entry_read(ScaledTensor *out, WeightFiles *files, const WeightEntry *entry, Error *error)
{
    *out = (ScaledTensor){entry ? &files->read : NULL, entry && entry->scale != 0 ? entry->scale : 1};
    if (!entry)
        return true;
    arena_free(&files->reading);
    for (int64_t i = 0; i < files->torches.count; i++)
        if (files->torches.items[i] != entry->torch)
            torch_file_forget(files->torches.items[i]);
    StoredTensor *tensor = &files->read;
    *tensor = *entry->tensor;
    if (entry->view && !torch_file_read(&tensor->data, entry->torch, entry->view, error))
        return false;
    if (entry->first)
        tensor->data = (const char *)tensor->data + entry->first * dtype_bytes(tensor->dtype);
    if (entry->swaps_halves)
        tensor->data = with_halves_swapped(&files->reading, tensor);
    return true;
}

bool weight_files_read(ScaledTensor *out, WeightFiles *files, const char *name, Error *error)
{
    return weight_entry_read(out, files, weight_files_find(files, name), error);
}

void scaled_to_floats(float *out, ScaledTensor weights, int64_t first, int64_t count)
{
    const DType dtype = weights.tensor->dtype;
    dtype_to_floats(out, dtype, (const char *)weights.tensor->data + first * dtype_bytes(dtype), count);
    for (int64_t i = 0; weights.scale != 1 && i < count; i++)
        out[i] *= weights.scale;
}

void parameter_to_floats(float *out, const Parameter *parameter, ScaledTensor weights, uint64_t seed, Range elements)
{
    const int64_t held = weights.tensor ? shape_count(weights.tensor->shape) : 0;
    const int64_t stored = int_max(0, int_min(elements.end, held) - elements.begin);
    if (stored > 0)
        scaled_to_floats(out, weights, elements.begin, stored);
    if (stored < range_length(elements))
        parameter_initialise(parameter, seed, elements.begin + stored, range_length(elements) - stored, out + stored);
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

static bool check_readable(const WeightFiles *files, Error *error)
{
    for (int64_t i = 0; i < files->entries.count; i++) {
        const WeightEntry *entry = &files->entries.items[i];
        if (entry->problem && !weight_is_skipped(files->source, entry->name) && !is_unused(files->source, entry->name))
            return error_input(error, "%s: tensor '%s': %s", entry->path, entry->tensor->name, entry->problem);
    }
    return true;
}

static bool check_extras(const WeightFiles *files, const Parameters *parameters, Error *error)
{
    for (int64_t i = 0; i < files->entries.count; i++) {
        const WeightEntry *entry = &files->entries.items[i];
        if (!is_wanted(files->source, parameters, entry->name) && !weight_is_skipped(files->source, entry->name) &&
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
        if (!name || weight_is_skipped(source, name))
            continue;
        const WeightEntry *entry = weight_files_find(files, name);
        if (!entry)
            return error_input(error, "%s: the model's '%s' is not there", source->path, name);
        if (!weight_check(source->path, entry->tensor, weight_wanted_shape(source, entry->tensor, wanted), error))
            return false;
    }
    return check_extras(files, parameters, error);
}

/* As a user would give it. */
static const char *key_of(Arena *arena, const char *prefix)
{
    return *prefix ? text_format(arena, "%.*s", (int)strlen(prefix) - text_ends_with(prefix, "."), prefix) : ".";
}

static const char *list_keys(Arena *arena, NameList prefixes)
{
    enum { MOST_SHOWN = 5 };
    NameList keys = {0};
    for (int64_t i = 0; i < prefixes.count; i++)
        LIST_PUSH(arena, keys,
                  *prefixes.items[i] ? text_format(arena, "'%s'", key_of(arena, prefixes.items[i])) : "'.' (the top)");
    return names_brief(arena, keys.items, keys.count, MOST_SHOWN);
}

static bool take(WeightFiles *files, const Parameters *parameters, const char *prefix, Error *error)
{
    if (!list_entries(files, prefix, error))
        return false;
    if (check_readable(files, error) && check_files(files, parameters, error))
        return true;
    const char *remedy = "match the model's keys to the file, or when fine-tuning name the tensor in train.init_skip";
    const char *place = *files->prefix
                            ? text_format(&files->arena, " (of those under '%s')", key_of(&files->arena, files->prefix))
                            : "";
    return error_input(error, "%s%s; %s", error->message, place,
                       files->source->remedy ? files->source->remedy : remedy);
}

/* A key may also be the end of just one of those that fit, as "ema" is of "state_dict.ema". */
static const char *prefix_named(WeightFiles *files, const char *key)
{
    if (text_equal(key, "."))
        return "";
    const char *prefix = text_format(&files->arena, "%s%s", key, strchr(PREFIX_ENDS, key[strlen(key) - 1]) ? "" : ".");
    const char *tail = text_format(&files->arena, ".%s", prefix), *longer = NULL;
    int64_t count = 0;
    for (int64_t i = 0; i < files->stored.count; i++)
        if (text_starts_with(files->stored.items[i].name, prefix))
            return prefix;
    for (int64_t i = 0; i < files->rivals.count; i++) {
        if (text_ends_with(files->rivals.items[i], tail)) {
            longer = files->rivals.items[i];
            count++;
        }
    }
    return count == 1 ? longer : prefix;
}

/* The other prefixes that fit. One that differs from it only by a wrapper is the very same. */
static NameList rivals_of(WeightFiles *files, const char *prefix)
{
    const char *plain = weight_plain_name(&files->arena, files->source, prefix);
    NameList others = {0};
    for (int64_t i = 0; i < files->rivals.count; i++)
        if (!text_equal(weight_plain_name(&files->arena, files->source, files->rivals.items[i]), plain))
            LIST_PUSH(&files->arena, others, files->rivals.items[i]);
    return others;
}

static bool take_named(WeightFiles *files, const Parameters *parameters, Error *error)
{
    const WeightSource *source = files->source;
    const char *prefix = prefix_named(files, source->key);
    const NameList all = files->rivals;
    files->rivals = rivals_of(files, prefix);
    return take(files, parameters, prefix, error) ||
           (files->entries.count == 0 &&
            error_input(error, "%s has no tensors under '%s'%s%s", source->path, source->key,
                        all.count ? ", and those that fit are under " : "", list_keys(&files->arena, all)));
}

static bool choose(WeightFiles *files, const Parameters *parameters, Error *error)
{
    const WeightSource *source = files->source;
    const Holders holders = weight_holders(&files->arena, files->stored.items, files->stored.count, parameters, source);
    files->score = holders.count ? holders.items[0].score : 0;
    for (int64_t i = 0; i < holders.count && holders.items[i].fits; i++)
        LIST_PUSH(&files->arena, files->rivals, holders.items[i].prefix);
    if (source->key)
        return take_named(files, parameters, error);
    if (take(files, parameters, NULL, error))
        return true;
    if (files->rivals.count > 1)
        return error_input(error, "%s has weights that fit under each of %s; %s%s", source->path,
                           list_keys(&files->arena, files->rivals),
                           source->key_setting ? "name one in " : "save the one that you mean by itself",
                           source->key_setting ? source->key_setting : "");
    return holders.count
               ? take(files, parameters, holders.items[0].prefix, error)
               : files->stored.count &&
                     error_input(error, "%s. None of its %" PRId64 " tensors has a name of the model's; one is '%s'",
                                 error->message, files->stored.count, files->stored.items[0].name);
}

/* `missing` is a shard that should be there, or NULL. */
static bool add_files(WeightFiles *files, const char **missing, const char *path, Error *error)
{
    NameList paths;
    if (!weight_shards(&paths, missing, &files->arena, path, error))
        return false;
    for (int64_t i = 0; i < paths.count; i++)
        if (!(is_torch_file(paths.items[i]) ? add_torch_file : add_safetensors)(files, paths.items[i], error))
            return false;
    weights_take_scales(files);
    if (files->source && files->source->component && files->source->component->unfuse)
        weights_unfuse(files, files->source->component);
    return true;
}

bool weight_files_list(WeightFiles *out, const char *path, Error *error)
{
    *out = (WeightFiles){0};
    const char *missing = NULL;
    return add_files(out, &missing, path, error);
}

bool weight_files_open(WeightFiles *out, const Parameters *parameters, const WeightSource *source, Error *error)
{
    *out = (WeightFiles){.source = source};
    const char *missing = NULL;
    return !source->path || (add_files(out, &missing, source->path, error) &&
                             (choose(out, parameters, error) ||
                              (missing && error_input(error, "the shard %s is missing; download it", missing))));
}

void weight_files_describe(WeightFiles *files)
{
    Arena *arena = &files->arena;
    const WeightSource *source = files->source;
    if (!source->path || (!*files->prefix && files->entries.count == files->stored.count))
        return;
    const NameList others = rivals_of(files, files->prefix);
    note("taking the %" PRId64 " tensors under %s, of the %" PRId64 " in %s", files->entries.count,
         list_keys(arena, (NameList){&files->prefix, 1, 1}), files->stored.count, source->path);
    if (others.count && source->key_setting && !source->key)
        note("; %s can choose those under %s, which fit too", source->key_setting, list_keys(arena, others));
    note("\n");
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
    for (int64_t i = 0; i < files->torches.count; i++)
        torch_file_close(files->torches.items[i]);
    arena_free(&files->reading);
    arena_free(&files->arena);
}

bool weights_check(const Parameters *parameters, const WeightSource *source, Error *error)
{
    /* That was checked as it was added to the model. */
    if (source->lora)
        return true;
    WeightFiles files;
    const bool fits = weight_files_open(&files, parameters, source, error);
    if (fits)
        weight_files_describe(&files);
    weight_files_close(&files);
    return fits;
}
