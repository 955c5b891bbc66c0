/* Writes captions and results. */
#include "cmd/sample/record.h"

#include "cmd/sample/labels.h"
#include "cmd/sample/options.h"
#include "core/base/json.h"

#include <string.h>

static int64_t pixels(const Record *record, int64_t axis)
{
    const Model *model = record->request->model;
    const Shape shape = model_sample_column(model, &record->request->sampling.options).shape;
    return shape.dim[shape.rank + axis] * sample_zoom(model);
}

/* Files are named without their folders, which a picture that is passed on should not tell. */
static json_t *loras_json(Arena *arena, const Model *model)
{
    json_t *list = json_array();
    for (int64_t i = 0; i < model->loras.count; i++) {
        const Lora *lora = model->loras.items[i];
        if (!lora->trained)
            json_array_append_new(list, json_pack("{s:o, s:f}", "file", json_name(arena, path_name(lora->path)),
                                                  "strength", lora->strength));
    }
    return list;
}

static void add_solver(json_t *settings, Arena *arena, const SampleOptions *options, const SolverSettings *solver)
{
    json_object_set_new(settings, "solver", json_string(options->heun ? "heun" : "euler"));
    json_object_set_new(settings, "steps", json_integer(options->steps));
    if (options->skip_last)
        json_object_set_new(settings, "skip_last", json_integer(options->skip_last));
    if (options->shift != 0)
        json_object_set_new(settings, "shift", json_real(options->shift));
    if (options->cfg_limited)
        json_object_set_new(settings, "cfg_interval", json_pack("[f, f]", options->cfg_low, options->cfg_high));
    if (options->guide)
        json_object_set_new(settings, "guide", json_name(arena, path_name(path_resolve(arena, solver->guide))));
    if (options->image)
        json_object_update_new(settings, json_pack("{s:o, s:f}", "image", json_name(arena, path_name(solver->image)),
                                                   "strength", options->strength));
    if (options->mask)
        json_object_set_new(settings, "mask", json_name(arena, path_name(solver->mask)));
}

/* Those that all samples share, under the names of the keys that set them. */
static json_t *settings_json(const Record *record, Arena *arena)
{
    const Trained *trained = record->conditions->trained;
    const SampleSettings *sample = &trained->settings.sample;
    const SampleOptions *options = &record->request->sampling.options;
    const Model *model = record->request->model;
    json_t *settings = json_pack("{s:I, s:f, s:I, s:I, s:s}", "seed", (json_int_t)options->seed, "cfg", options->cfg,
                                 "width", pixels(record, -1), "height", pixels(record, -2), "precision",
                                 precision_names[record->generation->hardware.precision]);
    if (model->kind->sampler_reads & SAMPLER_STEPS)
        add_solver(settings, arena, options, &sample->solver);
    if (model->kind->sampler_reads & SAMPLER_TOKENS)
        json_object_update_new(settings,
                               json_pack("{s:f, s:I}", "temperature", options->temperature, "top_k", options->top_k));
    if (record->prompts->count)
        json_object_update_new(settings,
                               json_pack("{s:o, s:I, s:b}", "guidance",
                                         model->traits.takes_guidance ? json_real(options->guidance) : json_null(),
                                         "text_length", options->text_length, "tiled", record->request->tiled));
    if (trained->folder)
        json_object_update_new(settings, json_pack("{s:I, s:b}", "checkpoint_step", trained->checkpoint.step, "ema",
                                                   sample->ema && trained->settings.optim.ema > 0));
    if (sample->inputs)
        json_object_set_new(settings, "inputs", json_name(arena, path_name(sample->inputs)));
    json_t *loras = loras_json(arena, model);
    if (json_array_size(loras))
        json_object_set(settings, "lora", loras);
    json_decref(loras);
    return settings;
}

/* An item for each sample, as far as a reader would follow. Their rows have been read once already. */
static void add_conditions(json_t *settings, const Record *record, Arena *arena, int64_t first, int64_t count)
{
    enum { MOST_LISTED = 1024 };
    const Schema *schema = &record->conditions->schema;
    const char *key = schema_find(schema, "labels") ? "class" : schema_find(schema, "cond") ? "attrs" : NULL;
    if (!key)
        return;
    json_t *list = json_array();
    Batch one = batch_new(arena, schema, 1);
    Error gone;
    for (one.first = first; one.first < first + int_min(count, MOST_LISTED); one.first++)
        if (conditions_fill(record->conditions, &one, &gone))
            json_array_append_new(list, json_name(arena, condition_text(arena, &one, 0)));
    json_object_set_new(settings, key, list);
}

static int64_t prompt_of(const Record *record, int64_t number)
{
    return (number - record->generation->numbers.begin) / (record->request->sampling.count / record->prompts->count);
}

/* A grid of several prompts has a line for each. */
static const char *prompts_text(const Record *record, Arena *arena, int64_t first, int64_t count)
{
    const char *text = record->prompts->items[prompt_of(record, first)];
    for (int64_t i = prompt_of(record, first) + 1; i <= prompt_of(record, first + count - 1); i++)
        text = text_format(arena, "%s\n%s", text, record->prompts->items[i]);
    return text;
}

const char *const *record_caption(const void *context, Arena *arena, int64_t first, int64_t count)
{
    const Record *record = context;
    json_t *settings = settings_json(record, arena);
    json_object_update_new(settings, json_pack("{s:I, s:I}", "first", first, "count", count));
    add_conditions(settings, record, arena, first, count);
    NameList captions = {0};
    if (record->prompts->count) {
        LIST_PUSH(arena, captions, "prompt");
        LIST_PUSH(arena, captions, prompts_text(record, arena, first, count));
    }
    LIST_PUSH(arena, captions, "settings");
    LIST_PUSH(arena, captions, json_text(arena, settings, 0));
    LIST_PUSH(arena, captions, NULL);
    return captions.items;
}

const char *const *record_cells(const void *context, Arena *arena, int64_t number)
{
    const Record *record = context;
    json_t *settings = settings_json(record, arena);
    if (record->prompts->count)
        json_object_set_new(settings, "prompt", json_name(arena, record->prompts->items[prompt_of(record, number)]));
    const char **cells = ARENA_NEW(arena, const char *, LABELS_SETTINGS);
    for (int i = 0; i < LABELS_SETTINGS; i++) {
        const json_t *value = json_object_get(settings, labels_settings[i]);
        cells[i] = json_is_string(value)    ? text_copy(arena, json_string_value(value))
                   : json_is_integer(value) ? text_format(arena, "%" JSON_INTEGER_FORMAT, json_integer_value(value))
                   : json_is_real(value)    ? text_format(arena, "%.9g", json_real_value(value))
                                            : "";
    }
    json_decref(settings);
    return cells;
}

static double thousandths(double number)
{
    return round(1000 * number) / 1000;
}

static bool holds_results(const char *path, const void *context)
{
    (void)context;
    json_t *results = json_load_file(path, 0, NULL);
    const bool holds = json_object_get(results, "peak_vram_per_gpu_gb");
    json_decref(results);
    return holds;
}

bool record_check_results(const char **target, const Record *record, Arena *arena, const SinkRequest *pictures,
                          Error *error)
{
    const char *path = pictures->path;
    const char *name = text_ends_with(path, "/")
                           ? text_format(arena, "%s%s_results.json", path, record->request->model->kind->name)
                           : text_format(arena, "%.*s_results.json", (int)(strrchr(path, '.') - path), path);
    return output_check(target, arena, &pictures->rule,
                        (OutputFile){"--out", name, "a record of sampling times", .is_same_kind = holds_results},
                        error);
}

bool record_write_results(const Record *record, Arena *arena, const SinkRequest *pictures, Error *error)
{
    const Generation *generation = record->generation;
    const SampleOptions *options = &record->request->sampling.options;
    const int64_t width = pixels(record, -1), height = pixels(record, -2),
                  steps = int_max(1, options->steps - options->skip_last);
    const int ranks = world_rank_info(generation->world).size;
    json_t *peaks = json_array();
    double most = 0, total = 0;
    for (int rank = 0; rank < ranks; rank++) {
        const double gb = (double)record->peaks[rank] / 1e9;
        json_array_append_new(peaks, json_real(thousandths(gb)));
        most = fmax(most, gb);
        total += gb;
    }
    json_t *results =
        json_pack("{s:s, s:i, s:I, s:o, s:f, s:f, s:o, s:f, s:f}", "config",
                  text_format(arena, "tp%d_%s", (int)record->request->parallel.tp,
                              precision_names[generation->hardware.precision]),
                  "gpus", ranks, "steps", steps, "size",
                  width == height ? json_integer(width) : json_pack("[I, I]", width, height), "total_s",
                  thousandths(generation->seconds), "step_s",
                  thousandths(generation->seconds / (double)(generation->batches * steps)), "peak_vram_per_gpu_gb",
                  peaks, "peak_max_gpu_gb", thousandths(most), "total_vram_gb", thousandths(total));
    if (record->request->sampling.options.heun)
        json_object_set_new(results, "solver", json_string("heun"));
    const char *text = text_format(arena, "%s\n", json_text(arena, results, JSON_INDENT(2)));
    const char *target = NULL;
    return record_check_results(&target, record, arena, pictures, error) &&
           file_replace(target, text, (int64_t)strlen(text), error);
}
