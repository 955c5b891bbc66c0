/* Each rank writes down its facts, and compares them with the first rank's. */
#include "cmd/common/agreement.h"

#include "core/base/integer.h"
#include "core/config/print.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

/* Reading everything on every rank would take as long as an epoch. */
enum { PROBES = 64, PROBE_BYTES = 4096 };

typedef struct {
    const char *name, *value;
} Fact;

typedef LIST(Fact) Facts;

/* Lines of "name: value". As in a config, an indented name belongs to the heading above it. */
static Facts parse_facts(Arena *arena, const char *text)
{
    Facts facts = {0};
    const char *heading = "";
    for (char *rest = text_copy(arena, text); rest && *rest;) {
        char *value = strsep(&rest, "\n");
        const char *name = strsep(&value, ":");
        if (!value || !*value) {
            heading = name;
            continue;
        }
        name = *name == ' ' ? text_format(arena, "%s.%s", heading, name + strspn(name, " ")) : name;
        LIST_PUSH(arena, facts, (Fact){name, value + 1});
    }
    return facts;
}

static const char *first_ranks_text(Arena *arena, World *world, const char *own)
{
    int64_t size = (int64_t)strlen(own) + 1;
    world_broadcast(world, &size, sizeof size);
    char *text = world_is_root(world) ? text_copy(arena, own) : ARENA_NEW(arena, char, size);
    world_broadcast(world, text, size);
    return text;
}

/* A fact that only one side has is passed over: it follows from another that differs, such as model.kind. */
static const char *list_differences(Arena *arena, Facts own, Facts first)
{
    const char *lines = "";
    for (const Fact *here = own.items; here < own.items + own.count; here++)
        for (const Fact *there = first.items; there < first.items + first.count; there++)
            if (text_equal(here->name, there->name) && !text_equal(here->value, there->value))
                lines = text_format(arena, "%s\n    %s: %.200s here, %.200s on rank 0", lines, here->name, here->value,
                                    there->value);
    return lines;
}

/* Frees the arena, which holds the facts. */
static bool agree(Arena *arena, World *world, const char *facts, const char *subject, const char *remedy, Error *error)
{
    const char *first = first_ranks_text(arena, world, facts);
    const char *differences = list_differences(arena, parse_facts(arena, facts), parse_facts(arena, first));
    const bool same = !*differences;
    if (same)
        world_barrier(world);
    else
        error_input(error, "the ranks disagree on %s:%s\n%s", subject, differences, remedy);
    arena_free(arena);
    return same;
}

static bool is_alone(const World *world)
{
    return world_rank_info(world).size == 1;
}

bool agree_on_program(World *world, const char *version, const char *command, Error *error)
{
    Arena arena = {0};
    return agree(&arena, world, text_format(&arena, "version: %s\ncommand: %s\n", version, command), "what to run",
                 "Start the same build of ftrain, with the same arguments, on every machine.", error);
}

bool agree_on_settings(World *world, const Settings *settings, Error *error)
{
    Arena arena = {0};
    return is_alone(world) || agree(&arena, world, config_text(&arena, settings_sections, settings), "the config",
                                    "Give every rank the same config files and the same arguments.", error);
}

static uint64_t hash_rows(Arena *arena, const Dataset *dataset)
{
    const Schema stored = dataset_stored_schema(dataset), *schema = &stored;
    const Batch row = batch_new(arena, schema, 1);
    const int64_t rows = dataset_rows(dataset), probes = int_min(rows, PROBES);
    uint64_t hash = 0;
    for (int64_t probe = 0; probe < probes; probe++) {
        /* A bad row is reported when its turn comes, as on one rank. */
        Error later;
        if (!dataset_read(dataset, probe * (rows - 1) / int_max(1, probes - 1), (View){0}, &row, 0, &later))
            continue;
        for (int i = 0; i < schema->column_count; i++)
            hash = XXH64(row.columns[i], (size_t)column_bytes(&schema->columns[i]), hash);
    }
    return hash;
}

static bool agree_on_shape(World *world, const char *name, const Dataset *dataset, Error *error)
{
    Arena arena = {0};
    const Schema *schema = dataset_schema(dataset);
    NameList columns = {0};
    for (const Column *column = schema->columns; column < schema->columns + schema->column_count; column++)
        LIST_PUSH(
            &arena, columns,
            text_format(&arena, "%s %s %s", column->name, dtype_name(column->dtype), shape_text(column->shape).text));
    const char *facts = text_format(
        &arena, "rows: %" PRId64 "\nshapes: %" PRId64 "\ncolumns: %s\nclasses: %" PRId64 "\nchecksum: %016" PRIx64 "\n",
        dataset_rows(dataset), dataset_shape_count(dataset), text_join(&arena, columns.items, columns.count, " and "),
        schema->classes, hash_rows(&arena, dataset));
    return agree(&arena, world, facts, text_format(&arena, "%s, %s", name, schema->source),
                 "Every machine needs the whole set: make the copies the same, or share one.", error);
}

bool agree_on_data(World *world, const char *name, const Dataset *dataset, Error *error)
{
    for (int64_t shape = 0; !is_alone(world) && shape < dataset_shape_count(dataset); shape++)
        if (!agree_on_shape(world, name, dataset_of_shape(dataset, shape), error))
            return false;
    return true;
}

static const char *describe_file(Arena *arena, const char *path)
{
    Mapping file;
    Error later;
    if (!file_map(&file, path, &later))
        return "unreadable";
    uint64_t hash = 0;
    const int64_t stride = int_max(PROBE_BYTES, file.size / PROBES);
    for (int64_t end = file.size; end > 0; end -= stride)
        hash = XXH64(file.bytes + int_max(0, end - PROBE_BYTES), (size_t)int_min(PROBE_BYTES, end), hash);
    const char *text = text_format(arena, "%" PRId64 " bytes with checksum %016" PRIx64, file.size, hash);
    file_unmap(&file);
    return text;
}

bool agree_on_weights(World *world, const char *path, Error *error)
{
    if (is_alone(world))
        return true;
    Arena arena = {0};
    const char *facts =
        path ? text_format(&arena, "file: %s\ncontents: %s\n", path, describe_file(&arena, path)) : "file: none\n";
    return agree(&arena, world, facts, "the weights to load",
                 "Keep the run folder and its checkpoints on a file system that all machines share.", error);
}

bool check_weights(World *world, const Model *model, const WeightSources *sources, Error *error)
{
    for (int64_t i = 0; i < sources->count; i++) {
        const WeightSource *source = &sources->items[i];
        if (!source->path ||
            (agree_on_weights(world, source->path, error) && weights_check(&model->parameters, source, error)))
            continue;
        return source->component && !source->component->alone &&
               error_context(error, "%s's %s", model_title(model), source->component->name);
    }
    return true;
}

bool agree_on_pictures(World *world, const Model *model, const SampleOptions *options, Error *error)
{
    if (is_alone(world) || !options->image)
        return true;
    const Column sample = (options->pixels ? model_picture_column : model_sample_column)(model, options);
    const size_t bytes = (size_t)column_bytes(&sample);
    const float *image = options->pixels ? options->pixels : options->image;
    const float *mask = options->pixels ? options->pixel_mask : options->mask;
    Arena arena = {0};
    return agree(&arena, world,
                 text_format(&arena, "image: %016" PRIx64 "\nmask: %016" PRIx64 "\n", XXH64(image, bytes, 0),
                             mask ? XXH64(mask, bytes, 0) : 0),
                 "the picture to start from", "Make the copies of the files the same, or share them.", error);
}

bool agree_on_prompts(World *world, const NameList *prompts, Error *error)
{
    if (is_alone(world))
        return true;
    uint64_t hash = 0;
    for (int64_t i = 0; i < prompts->count; i++)
        hash = XXH64(prompts->items[i], strlen(prompts->items[i]), hash);
    Arena arena = {0};
    return agree(&arena, world,
                 text_format(&arena, "count: %" PRId64 "\nchecksum: %016" PRIx64 "\n", prompts->count, hash),
                 "the prompts or captions", "Make the copies of their files the same, or share one.", error);
}
