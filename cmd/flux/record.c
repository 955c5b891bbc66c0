/* Writes captions and results. */
#include "cmd/flux/record.h"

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

static int64_t pixels(const Flux *flux, int64_t cells)
{
    return cells * flux_cell_pixels(&flux->config);
}

/* A grid of several prompts has a line for each. */
const char *const *record_caption(const void *context, Arena *arena, int64_t first, int64_t count)
{
    const Record *record = context;
    const Flux *flux = record->flux;
    const SampleOptions *options = &flux->options;
    const int64_t offset = first - flux->settings.sample.first, prompt = offset / record->each;
    const char *prompts = record->prompts->texts.items[prompt];
    for (int64_t i = prompt + 1; i <= (offset + count - 1) / record->each; i++)
        prompts = text_format(arena, "%s\n%s", prompts, record->prompts->texts.items[i]);
    json_t *settings =
        json_pack("{s:I, s:I, s:I, s:I, s:I, s:I, s:o, s:I, s:b, s:s}", "seed", flux->settings.sample.seed, "first",
                  first, "count", count, "steps", options->steps, "width", pixels(flux, options->width), "height",
                  pixels(flux, options->height), "guidance",
                  flux->config.transformer.guided ? json_real(options->guidance) : json_null(), "text_length",
                  options->text_length, "tiled", flux->settings.sample.tiled, "precision",
                  precision_names[record->hardware.precision]);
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

bool record_check_results(const char **target, Arena *arena, const SinkRequest *pictures, Error *error)
{
    const char *path = pictures->path;
    const char *name = text_ends_with(path, "/")
                           ? path_join(arena, path, "flux_results.json")
                           : text_format(arena, "%.*s_results.json", (int)(strrchr(path, '.') - path), path);
    return output_check(target, arena, &pictures->rule,
                        (OutputFile){"--out", name, "a record of FLUX's times", .is_same_kind = holds_results}, error);
}

bool record_write_results(const Record *record, Arena *arena, const SinkRequest *pictures, Error *error)
{
    const Flux *flux = record->flux;
    const int64_t width = pixels(flux, flux->options.width), height = pixels(flux, flux->options.height);
    json_t *peaks = json_array();
    double most = 0, total = 0;
    for (int rank = 0; rank < record->ranks; rank++) {
        const double gb = (double)record->peaks[rank] / 1e9;
        json_array_append_new(peaks, json_real(thousandths(gb)));
        most = fmax(most, gb);
        total += gb;
    }
    json_t *results = json_pack(
        "{s:s, s:i, s:I, s:o, s:f, s:f, s:o, s:f, s:f}", "config",
        text_format(arena, "tp%d_%s", (int)flux->settings.parallel.tp, precision_names[record->hardware.precision]),
        "gpus", record->ranks, "steps", flux->options.steps, "size",
        width == height ? json_integer(width) : json_pack("[I, I]", width, height), "total_s",
        thousandths(record->seconds), "step_s",
        thousandths(record->seconds / (double)(record->batches * flux->options.steps)), "peak_vram_per_gpu_gb", peaks,
        "peak_max_gpu_gb", thousandths(most), "total_vram_gb", thousandths(total));
    const char *text = text_format(arena, "%s\n", json_text(arena, results, JSON_INDENT(2)));
    const char *target = NULL;
    return record_check_results(&target, arena, pictures, error) &&
           file_replace(target, text, (int64_t)strlen(text), error);
}
