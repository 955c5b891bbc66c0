/* Chooses the samplers of a preview, runs them, and writes the grid. */
#include "cmd/train/preview.h"

#include "cmd/common/request.h"
#include "core/base/integer.h"
#include "data/picture.h"

#include <inttypes.h>

enum { MOST_COLUMNS = 16 };

typedef LIST(Picture) Pictures;

const char *preview_path(Arena *arena, const char *run, int64_t step)
{
    return text_format(arena, "%s/%s.png", path_join(arena, run, PREVIEWS_FOLDER), step_name(step).text);
}

bool previews_open(Previews *out, Arena *arena, const Settings *settings, const Model *model, const Dataset *dataset,
                   int64_t done, int64_t last, Error *error)
{
    *out = (Previews){0};
    if (!request_previews(&out->samplings, arena, settings, model, done, last, error))
        return false;
    if (out->samplings.count == 0)
        return true;
    out->every = settings->preview.every;
    Schema *schema = ARENA_NEW(arena, Schema, 1);
    *schema = schema_select(&model->data, &model->traits.subject, 1);
    for (int i = 0; i < model->conditions.column_count; i++)
        schema->columns[schema->column_count++] = model->conditions.columns[i];
    out->real = batch_new(arena, schema, settings->preview.count);
    return dataset_read_spread(dataset, &out->real, error);
}

bool previews_due(const Previews *previews, int64_t step)
{
    return previews->every > 0 && step % previews->every == 0;
}

static void add_pictures(Pictures *pictures, Arena *arena, Column column, const void *samples, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        LIST_PUSH(arena, *pictures, picture_from_row(arena, &column, samples, i));
}

static bool add_samples(Pictures *pictures, bool *is_finite, Arena *arena, const Batch *real, Engine *engine,
                        int64_t sampler, const SampleOptions *options, Interruption *interruption, Error *error)
{
    const Schema *schema = &engine->model->conditions;
    const Column generated = model_sample_column(engine->model, options);
    const int64_t most = engine->plan->samplers[sampler].batch;
    for (int64_t first = 0; first < real->count && !interruption->stopped; first += most) {
        Batch given = {.schema = schema, .first = first, .count = int_min(most, real->count - first)};
        for (int i = 0; i < schema->column_count; i++)
            given.columns[i] = (char *)real->columns[1 + i] + first * column_bytes(&schema->columns[i]);
        const void *samples = NULL;
        if (!engine_sample(engine, sampler, &given, &(SampleObserver){.interruption = interruption}, &samples, error))
            return false;
        if (!samples)
            continue;
        add_pictures(pictures, arena, generated, samples, given.count);
        *is_finite &= generated.dtype != DTYPE_F32 ||
                      dtype_find_non_finite(DTYPE_F32, samples, given.count * shape_count(generated.shape)) < 0;
    }
    return true;
}

static bool draw(const Previews *previews, Arena *arena, Engine *engine, const char *run, int64_t step,
                 Interruption *interruption, Error *error)
{
    const Batch *real = &previews->real;
    Pictures pictures = {0};
    bool is_finite = true;
    for (int64_t sampler = 0; sampler < previews->samplings.count; sampler++)
        if (!add_samples(&pictures, &is_finite, arena, real, engine, sampler,
                         &previews->samplings.items[sampler].options, interruption, error))
            return false;
    if (interruption->stopped || !world_is_root(engine->world))
        return true;
    if (!is_finite)
        warning("%s has samples that are not finite, and shows those as black", preview_path(arena, run, step));
    add_pictures(&pictures, arena, real->schema->columns[0], real->columns[0], real->count);
    const Grid layout = {.group = real->count, .columns = int_min(real->count, MOST_COLUMNS)};
    const Picture grid = picture_grid(arena, pictures.items, pictures.count, layout);
    const char *folder = path_join(arena, run, PREVIEWS_FOLDER);
    return folder_create(folder, error) && picture_write(grid, preview_path(arena, run, step), error) &&
           picture_write(grid, path_join(arena, folder, "latest.png"), error);
}

bool previews_draw(const Previews *previews, Engine *engine, const char *run, int64_t step, Interruption *interruption,
                   Error *error)
{
    Arena arena = {0};
    const bool drawn = draw(previews, &arena, engine, run, step, interruption, error);
    arena_free(&arena);
    return drawn;
}
