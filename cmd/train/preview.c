/* Chooses the samplers of a preview, runs them, and writes the grid. */
#include "cmd/train/preview.h"

#include "cmd/common/request.h"
#include "cmd/sample/conditions.h"
#include "core/base/escape.h"
#include "core/base/integer.h"
#include "data/captions.h"
#include "data/grid_labels.h"
#include "models/pretrained/vae.h"

#include <assert.h>
#include <inttypes.h>

enum { MOST_COLUMNS = 16 };

typedef LIST(Picture) Pictures;

const char *preview_path(Arena *arena, const char *run, int64_t step)
{
    return text_format(arena, "%s/%s.png", path_join(arena, run, PREVIEWS_FOLDER), step_name(step).text);
}

Steps preview_steps(Arena *arena, const char *run)
{
    NameList names;
    Error none;
    folder_list(&names, arena, path_join(arena, run, PREVIEWS_FOLDER), &none);
    return steps_named(arena, names, ".png");
}

/* The pictures that latents were made from, where the set has them. They need no decoding. */
static bool shows_originals(const Model *model)
{
    const Column *images = schema_find(&model->data, "images");
    const Shape decoded = model_picture_column(model, &model->sample_defaults).shape;
    return vae_of(model) && images && shape_equal(shape_tail(images->shape), shape_tail(decoded));
}

/* "heun, 10 steps, cfg 3" */
static const char *sampler_text(Arena *arena, const Model *model, const SampleOptions *options)
{
    const char *text =
        model->kind->sampler_reads & SAMPLER_STEPS
            ? text_format(arena, "%s, %" PRId64 " steps, ", options->heun ? "heun" : "euler", options->steps)
            : "";
    if (model->kind->sampler_reads & SAMPLER_TOKENS)
        text = text_format(arena, "%stemperature %g, ", text, options->temperature);
    text = model->traits.takes_guidance && options->cfg == 1
               ? text_format(arena, "%sguidance %g", text, options->guidance)
               : text_format(arena, "%scfg %g", text, options->cfg);
    if (options->cfg_limited)
        text = text_format(arena, "%s in %g-%g", text, options->cfg_low, options->cfg_high);
    if (options->shift != 0)
        text = text_format(arena, "%s, shift %g", text, options->shift);
    if (options->image)
        text = text_format(arena, "%s, %s %g", text, options->mask ? "inpainting" : "strength", options->strength);
    return options->guide ? text_format(arena, "%s, autoguided", text) : text;
}

bool previews_open(Previews *out, Samplings *all, Arena *arena, const Settings *settings, const Model *model,
                   int64_t done, int64_t last, Error *error)
{
    *out = (Previews){0};
    if (!request_previews(&out->drawings, all, arena, settings, model, done, last, error))
        return false;
    if (out->drawings.count == 0)
        return true;
    out->every = settings->preview.every;
    for (int64_t i = 0; i < out->drawings.count; i++)
        LIST_PUSH(arena, out->samplers, sampler_text(arena, model, &out->drawings.items[i].options));
    out->count = request_preview_count(settings);
    const Schema text = model_encoded_columns(model);
    if (text.column_count && settings->preview.prompts.count)
        out->prompts = dataset_of_texts(&text, settings->preview.prompts);
    return true;
}

/* Adds columns to those `given`, and returns a batch of the same memory under the names that the set knows. */
static Batch add_given(Previews *previews, Schema *all, Arena *arena, const Schema *columns, const char *prefix)
{
    const Batch added = batch_new(arena, columns, previews->count);
    for (int i = 0; i < columns->column_count; i++) {
        previews->given.columns[all->column_count] = added.columns[i];
        all->columns[all->column_count] = columns->columns[i];
        all->columns[all->column_count++].name = text_format(arena, "%s%s", prefix, columns->columns[i].name);
    }
    return added;
}

static bool read_given(Previews *previews, Arena *arena, const Model *model, const Dataset *dataset, DType precision,
                       Error *error)
{
    Schema *all = ARENA_NEW(arena, Schema, 1), text = model_encoded_columns(model);
    previews->given = (Batch){all, .count = previews->count};
    for (int i = 0; i < text.column_count; i++)
        text.columns[i].dtype = precision;
    const Batch conditions = add_given(previews, all, arena, &model->conditions, "");
    const Batch prompted = add_given(previews, all, arena, &text, "");
    bool read = dataset_read_spread(dataset, &conditions, error) &&
                (previews->prompts ? dataset_read_rows(previews->prompts, &prompted, error)
                                   : dataset_read_spread(dataset, &prompted, error));
    const Dataset *captioned = previews->prompts ? previews->prompts : dataset;
    for (int64_t slot = 0, rows = dataset_rows(captioned); read && slot < previews->count; slot++) {
        const int64_t row = previews->prompts ? slot % rows : slot * rows / previews->count;
        const char *words =
            text.column_count ? dataset_caption(captioned, row) : condition_text(arena, &conditions, slot);
        if (words)
            LIST_PUSH(arena, previews->conditions, text_copy(arena, words));
    }
    if (!model->traits.has_null)
        return read;
    const Batch empty = add_given(previews, all, arena, &text, NULL_PREFIX);
    for (int64_t slot = 0; read && slot < empty.count; slot++)
        read = dataset_read(dataset, 0, (View){.uncaptioned = true}, &empty, slot, error);
    return read;
}

bool previews_read(Previews *previews, Arena *arena, const Model *model, const Dataset *dataset, DType precision,
                   Error *error)
{
    if (previews->drawings.count == 0)
        return true;
    Schema *subject = ARENA_NEW(arena, Schema, 1);
    *subject =
        schema_select(&model->data, (const char *[]){shows_originals(model) ? "images" : model->traits.subject}, 1);
    previews->real = batch_new(arena, subject, previews->prompts ? 0 : previews->count);
    return dataset_read_spread(dataset, &previews->real, error) &&
           read_given(previews, arena, model, dataset, precision, error);
}

void previews_close(Previews *previews)
{
    dataset_close(previews->prompts);
    previews->prompts = NULL;
}

/* A preview in the making. Its pictures are on the first rank. */
typedef struct {
    Arena *arena;
    Engine *engine;
    Interruption *interruption;
    const Batch *given, *real;
    Pictures pictures;
    bool is_finite;
} Sheet;

static void add_pictures(Sheet *sheet, Column column, const void *samples, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        Picture picture = picture_from_row(sheet->arena, &column, samples, i);
        if (sheet->pictures.count && sheet->pictures.items[0].channels > picture.channels) {
            uint8_t *planes = ARENA_NEW(sheet->arena, uint8_t, (3 * picture.height * picture.width));
            picture_copy_as_rgb(planes, picture);
            picture = (Picture){3, picture.height, picture.width, planes};
        }
        LIST_PUSH(sheet->arena, sheet->pictures, picture);
    }
}

/* This rank's stretch of the rows from `first` on. */
static Batch own_rows(const Sheet *sheet, const Batch *all, int64_t first, int64_t each)
{
    Batch own = {all->schema, .first = int_min(all->count, first + engine_data_group(sheet->engine).index * each)};
    own.count = int_min(each, all->count - own.first);
    for (int i = 0; i < all->schema->column_count; i++)
        own.columns[i] = (char *)all->columns[i] + own.first * column_bytes(&all->schema->columns[i]);
    return own;
}

/* As a decoder takes them. */
static void *real_subjects(const Sheet *sheet, Arena *arena, int64_t first, int64_t each)
{
    const Column *subject = &sheet->real->schema->columns[0];
    const Batch own = own_rows(sheet, sheet->real, first, each);
    if (subject->dtype != DTYPE_U8 || !own.columns[0])
        return own.columns[0];
    const int64_t size = own.count * shape_count(subject->shape);
    float *reals = ARENA_NEW(arena, float, size);
    for (int64_t i = 0; i < size; i++)
        reals[i] = (float)(((const uint8_t *)own.columns[0])[i] / 127.5 - 1);
    return reals;
}

/* One batch of a group: samples, or else the real rows after the decoder. */
static bool add_batch(Sheet *sheet, Arena *arena, const Drawing *drawing, bool draws, int64_t first, Error *error)
{
    Engine *engine = sheet->engine;
    const BatchExecutable *sampler = &engine->plan->samplers[drawing->sampler];
    const int64_t each = sampler->rows, count = int_min(sampler->batch, sheet->given->count - first);
    const Batch own = own_rows(sheet, sheet->given, first, each);
    void *pictures = draws ? NULL : real_subjects(sheet, arena, first, each);
    if (!(draws ? drawing_run(&pictures, arena, engine, drawing, &own, each, sheet->interruption, error)
                : drawing_decode(&pictures, arena, engine, drawing, own.count, each, sheet->interruption, error)))
        return false;
    if (sheet->interruption->stopped)
        return true;
    const Column column = model_picture_column(engine->model, &drawing->options);
    const bool leads = world_is_root(engine->world);
    void *all = arena_alloc(arena, leads ? (size_t)sampler->batch : 0, (size_t)column_bytes(&column));
    engine_gather(engine, pictures, each * column_bytes(&column), all);
    if (leads) {
        add_pictures(sheet, column, all, count);
        sheet->is_finite &=
            column.dtype != DTYPE_F32 || dtype_find_non_finite(DTYPE_F32, all, count * shape_count(column.shape)) < 0;
    }
    return true;
}

static bool add_group(Sheet *sheet, const Drawing *drawing, bool draws, Error *error)
{
    const int64_t batch = sheet->engine->plan->samplers[drawing->sampler].batch;
    bool added = true;
    for (int64_t first = 0;
         added && first < (draws ? sheet->given : sheet->real)->count && !sheet->interruption->stopped;
         first += batch) {
        Arena arena = {0};
        added = add_batch(sheet, &arena, drawing, draws, first, error);
        arena_free(&arena);
    }
    return added;
}

static const char *as_lines(Arena *arena, NameList names)
{
    const char *text = "";
    for (int64_t i = 0; i < names.count; i++)
        text = text_format(arena, "%s%s%s", text, i ? "\n" : "", escape_line(arena, names.items[i]));
    return text;
}

/* The file has the labels as text too, whole and in any script. */
static bool write_sheet(const Previews *previews, const Sheet *sheet, const char *run, int64_t step, Error *error)
{
    assert(sheet->pictures.items);
    Arena *arena = sheet->arena;
    GridLabels labels = {.cell = sheet->pictures.items[0],
                         .grid = {.group = previews->count, .columns = int_min(previews->count, MOST_COLUMNS)},
                         .members = previews->conditions};
    for (int64_t i = 0; i < previews->samplers.count + (previews->real.count > 0); i++)
        LIST_PUSH(arena, labels.groups, i < previews->samplers.count ? previews->samplers.items[i] : "real");
    const Picture grid = picture_label_grid(
        arena, picture_grid(arena, sheet->pictures.items, sheet->pictures.count, labels.grid), labels);
    const char *captions[] = {"rows", as_lines(arena, labels.groups), "columns", as_lines(arena, labels.members), NULL};
    const char *folder = path_join(arena, run, PREVIEWS_FOLDER);
    return folder_create(folder, error) &&
           picture_write_captioned(grid, captions, preview_path(arena, run, step), error) &&
           picture_write_captioned(grid, captions, path_join(arena, folder, "latest.png"), error);
}

static bool draw(const Previews *previews, Arena *arena, Engine *engine, const char *run, int64_t step,
                 Interruption *interruption, Error *error)
{
    const Batch *real = &previews->real;
    Sheet sheet = {arena, engine, interruption, &previews->given, real, .is_finite = true};
    for (int64_t i = 0; i < previews->drawings.count; i++)
        if (!add_group(&sheet, &previews->drawings.items[i], true, error))
            return false;
    if (!model_decoder(engine->model) || shows_originals(engine->model))
        add_pictures(&sheet, real->schema->columns[0], real->columns[0], real->count);
    else if (!add_group(&sheet, previews->drawings.items, false, error))
        return false;
    if (interruption->stopped || !world_is_root(engine->world))
        return true;
    if (!sheet.is_finite)
        warning("%s has samples that are not finite, and shows those as black", preview_path(arena, run, step));
    return write_sheet(previews, &sheet, run, step, error);
}

bool previews_draw(const Previews *previews, Engine *engine, const char *run, int64_t step, Interruption *interruption,
                   Error *error)
{
    Arena arena = {0};
    const bool drawn = draw(previews, &arena, engine, run, step, interruption, error);
    arena_free(&arena);
    return drawn;
}
