/* Turns the `sample` section into a sampler's options. */
#include "cmd/sample/options.h"

#include "cmd/sample/solver.h"
#include "core/config/number.h"

#include <inttypes.h>
#include <string.h>

enum { LONGEST_SIDE = 16384 };

SampleOptions sample_options_for(const Model *model, const SampleSettings *sample)
{
    SampleOptions options = model->sample_defaults;
    options.seed = (uint64_t)sample->seed;
    options.cfg = sample->cfg != OPTION_UNSET ? sample->cfg : model->traits.has_null ? options.cfg : 1;
    options.steps = sample->steps != OPTION_UNSET ? sample->steps : options.steps;
    options.temperature = sample->temperature != OPTION_UNSET ? sample->temperature : options.temperature;
    options.top_k = sample->top_k != OPTION_UNSET ? sample->top_k : options.top_k;
    options.text_length = sample->text_length != OPTION_UNSET ? sample->text_length : options.text_length;
    options.guidance = sample->guidance != OPTION_UNSET ? sample->guidance : options.guidance;
    return options;
}

bool sample_writes_pictures(const SampleSettings *sample)
{
    return !sample->trajectory && !(sample->out && text_ends_with(sample->out, ".safetensors"));
}

int64_t sample_zoom(const Model *model)
{
    return model_decoder(model) ? model_decoder(model)->zoom : 1;
}

static bool check_keys(const Model *model, const SampleSettings *sample, Error *error)
{
    const unsigned reads = model->kind->sampler_reads;
    const bool steps = reads & SAMPLER_STEPS, tokens = reads & SAMPLER_TOKENS, prompts = model->text_inputs.count > 0;
    const struct {
        const char *name;
        bool usable, set;
    } flags[] = {
        {"--steps", steps, sample->steps != OPTION_UNSET},
        {"--skip-last", steps, sample->skip_last != 0},
        {"--trajectory", steps, sample->trajectory},
        {"--temperature", tokens, sample->temperature != OPTION_UNSET},
        {"--top-k", tokens, sample->top_k != OPTION_UNSET},
        {"--prompt", prompts, sample->prompt},
        {"--prompts", prompts, sample->prompts},
        {"--size", model->traits.size_multiple > 0, sample->size},
        {"--guidance", reads & SAMPLER_PROMPT, sample->guidance != OPTION_UNSET},
        {"--cfg; --guidance steers it", !(reads & SAMPLER_PROMPT) || model->traits.has_null,
         sample->cfg != OPTION_UNSET},
        {"--tiled", model_decoder(model) && model_decoder(model)->tile, sample->tiled},
        {"--warmup", prompts && steps, sample->warmup != 0},
        {"sample.text_length", prompts, sample->text_length != OPTION_UNSET},
    };
    for (int i = 0; i < COUNT_OF(flags); i++)
        if (flags[i].set && !flags[i].usable)
            return error_input(error, "%s cannot use %s; leave it out", model->kind->name, flags[i].name);
    if (sample->guidance != OPTION_UNSET && !model->traits.takes_guidance)
        warning("--guidance is ignored, since this model was not distilled with guidance, and takes none");
    return true;
}

static bool read_size(SampleOptions *options, Arena *arena, const Model *model, const char *size, Error *error)
{
    static const char times[] = "\u00d7";
    const size_t first = strcspn(size, "xX\u00d7");
    const char *second =
        size[first] ? size + first + (text_starts_with(size + first, times) ? strlen(times) : 1) : size;
    const int64_t cell = sample_zoom(model), multiple = model->traits.size_multiple * cell;
    int64_t width = 0, height = 0;
    if (!number_parse_whole(&width, text_format(arena, "%.*s", (int)first, size)) ||
        !number_parse_whole(&height, second) || int_min(width, height) < 1 || int_max(width, height) > LONGEST_SIDE)
        return error_input(error, "--size %s is not a size; give pixels as 1024 or 1344x768, up to %d a side", size,
                           LONGEST_SIDE);
    if (width % multiple != 0 || height % multiple != 0)
        return error_input(error, "--size %s is not a multiple of %" PRId64 "; use %" PRId64 "x%" PRId64, size,
                           multiple, int_max(multiple, (width + multiple / 2) / multiple * multiple),
                           int_max(multiple, (height + multiple / 2) / multiple * multiple));
    options->width = width / cell;
    options->height = height / cell;
    return true;
}

bool sample_options_read(SampleOptions *out, Arena *arena, const Model *model, const SampleSettings *sample,
                         Error *error)
{
    *out = sample_options_for(model, sample);
    out->skip_last = sample->skip_last;
    out->trajectory = sample->trajectory;
    if (!model->sampler)
        return model_check_sampling(model, out, error);
    return check_keys(model, sample, error) && (!sample->size || read_size(out, arena, model, sample->size, error)) &&
           solver_options_read(out, arena, model, &sample->solver, error);
}
