/* Writes captions and results. */
#include "cmd/sample/record.h"

#include "cmd/sample/options.h"
#include "core/base/escape.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static const char *json_text(Arena *arena, json_t *value, size_t flags)
{
    char *dumped = json_dumps(value, flags | JSON_REAL_PRECISION(9));
    const char *text = text_copy(arena, dumped ? dumped : "");
    free(dumped);
    json_decref(value);
    return text;
}

static int64_t pixels(const Record *record, int64_t axis)
{
    const Model *model = record->request->model;
    const Shape shape = model_sample_column(model, &record->request->sampling.options).shape;
    return shape.dim[shape.rank + axis] * sample_zoom(model);
}

/* Without their folders, which a picture that is passed on should not tell. */
static json_t *loras_json(Arena *arena, const Model *model)
{
    json_t *list = json_array();
    for (int64_t i = 0; i < model->loras.count; i++) {
        const Lora *lora = model->loras.items[i];
        if (!lora->trained)
            json_array_append_new(list, json_pack("{s:s, s:f}", "file", escape_bytes(arena, path_name(lora->path)),
                                                  "strength", lora->strength));
    }
    return list;
}

/* A grid of several prompts has a line for each. */
const char *const *record_caption(const void *context, Arena *arena, int64_t first, int64_t count)
{
    const Record *record = context;
    const SamplingRequest *request = record->request;
    const SampleOptions *options = &request->sampling.options;
    const int64_t offset = first - record->generation->numbers.begin,
                  each = request->sampling.count / record->prompts->count;
    const char *prompts = record->prompts->items[offset / each];
    for (int64_t i = offset / each + 1; i <= (offset + count - 1) / each; i++)
        prompts = text_format(arena, "%s\n%s", prompts, record->prompts->items[i]);
    json_t *settings = json_pack("{s:I, s:I, s:I, s:I, s:I, s:I, s:o, s:I, s:b, s:s}", "seed",
                                 (json_int_t)options->seed, "first", first, "count", count, "steps", options->steps,
                                 "width", pixels(record, -1), "height", pixels(record, -2), "guidance",
                                 request->model->traits.takes_guidance ? json_real(options->guidance) : json_null(),
                                 "text_length", options->text_length, "tiled", request->tiled, "precision",
                                 precision_names[record->generation->hardware.precision]);
    if (options->skip_last)
        json_object_set_new(settings, "skip_last", json_integer(options->skip_last));
    if (options->heun)
        json_object_set_new(settings, "solver", json_string("heun"));
    if (options->shift != 0)
        json_object_set_new(settings, "shift", json_real(options->shift));
    if (options->cfg != 1)
        json_object_set_new(settings, "cfg", json_real(options->cfg));
    json_t *loras = loras_json(arena, request->model);
    if (json_array_size(loras))
        json_object_set(settings, "lora", loras);
    json_decref(loras);
    const char *captions[] = {"prompt", prompts, "settings", json_text(arena, settings, 0), NULL};
    return arena_copy(arena, captions, sizeof captions);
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
