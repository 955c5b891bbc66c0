/* ftrain sample: runs a trained model's sampler a batch at a time, from the conditions to the sink. */
#include "cmd/common/agreement.h"
#include "cmd/common/process.h"
#include "cmd/common/progress.h"
#include "cmd/flux/flux.h"
#include "cmd/sample/conditions.h"
#include "cmd/sample/options.h"
#include "cmd/sample/sink.h"
#include "core/base/integer.h"

#include <inttypes.h>

typedef struct {
    const Invocation *call;
    Arena *arena;
    Trained trained;
    Conditions conditions;
    Sampling sampling;
    Sink *sink; /* on the first rank alone */
    Engine engine;
    Progress progress;
    Batch given; /* of the samples in the making */
} Generator;

static bool describe_sampling(Generator *generator, Error *error)
{
    const Model *model = &generator->trained.model;
    const SampleSettings *sample = &generator->trained.settings.sample;
    SampleOptions options = sample_options_for(model, sample);
    options.skip_last = sample->skip_last;
    options.trajectory = sample->trajectory;
    options.given_noise = schema_find(&generator->conditions.schema, "noise");
    generator->sampling = (Sampling){options, generator->conditions.count, sample->batch};
    return model_check_sampling(model, &options, error) && sample_options_check(model, sample, error);
}

/* In the run folder, or else here. */
static const char *default_out(Arena *arena, const Trained *trained)
{
    const char *name = trained->settings.sample.trajectory ? "samples.safetensors" : "samples.png";
    return trained->run ? path_join(arena, trained->run, name) : name;
}

static bool open_sink(Generator *generator, Error *error)
{
    Arena *arena = generator->arena;
    const Model *model = &generator->trained.model;
    const SampleSettings *sample = &generator->trained.settings.sample;
    const SampleOptions *options = &generator->sampling.options;
    const char *path = sample->out ? sample->out : default_out(arena, &generator->trained);
    const SinkRequest request = {.path = path,
                                 .is_default = !sample->out,
                                 .subject = sample_column(model),
                                 .conditions = &generator->conditions.schema,
                                 .first = sample->first,
                                 .count = generator->sampling.count,
                                 .period = conditions_period(&generator->conditions),
                                 .frames = options->trajectory ? options->steps - options->skip_last + 1 : 0,
                                 .rule = output_rule(arena, &generator->trained.settings, sample->force)};
    return sink_open(&generator->sink, arena, request, error);
}

static bool load_model(Generator *generator, Error *error)
{
    Trained *trained = &generator->trained;
    Engine *engine = &generator->engine;
    const Dataset *inputs = generator->conditions.inputs;
    if ((inputs && !agree_on_data(generator->call->world, "--inputs", inputs, error)) ||
        !trained_load(trained, generator->call, engine,
                      (PlanRequest){.samplings = &generator->sampling, .sampling_count = 1}, error))
        return false;
    const SampleOptions *options = &generator->sampling.options;
    note("%s, batch %" PRId64 ", cfg %g", trained_text(generator->arena, trained, engine),
         engine->plan->samplers[0].batch, options->cfg);
    if (trained->model.kind->sampler_reads & SAMPLER_STEPS)
        note(", %" PRId64 " steps", options->steps);
    if (trained->model.kind->sampler_reads & SAMPLER_TOKENS)
        note(", temperature %g", options->temperature);
    if (options->top_k)
        note(", top %" PRId64, options->top_k);
    note("\n");
    return true;
}

static void show_progress(void *context, int64_t done, int64_t total)
{
    Generator *generator = context;
    const int64_t before = generator->given.first - generator->trained.settings.sample.first;
    progress_show(&generator->progress, (double)before + (double)(generator->given.count * done) / (double)total, "");
}

static bool write_frame(void *context, int64_t index, const void *samples, Error *error)
{
    Generator *generator = context;
    return generator->sink->write_frame(generator->sink, &generator->given, index, samples, error);
}

static bool generate(Generator *generator, Error *error)
{
    Sink *sink = generator->sink;
    Batch *given = &generator->given;
    const int64_t batch = generator->engine.plan->samplers[0].batch, first = generator->trained.settings.sample.first;
    const int64_t end = first + generator->sampling.count;
    const SampleObserver observer = {.progress = show_progress, .frame = write_frame, .context = generator};
    *given = batch_new(generator->arena, &generator->conditions.schema, batch);
    generator->progress = progress_start("sample", 0, generator->sampling.count);
    if (sink && !sink->begin(sink, error))
        return false;
    for (given->first = first; given->first < end; given->first += batch) {
        given->count = int_min(batch, end - given->first);
        const void *samples = NULL;
        if (!conditions_fill(&generator->conditions, given, error) ||
            !engine_sample(&generator->engine, 0, given, &observer, &samples, error) ||
            (sink && !sink->write(sink, given, samples, error)))
            return false;
    }
    return !sink || sink->finish(sink, error);
}

static bool run_sample(Invocation *call, Error *error)
{
    if (flux_is_named(call))
        return flux_sample(call, error);
    Generator generator = {.call = call, .arena = call->arena};
    const bool done = trained_open(&generator.trained, call, error) &&
                      conditions_open(&generator.conditions, call, &generator.trained, error) &&
                      describe_sampling(&generator, error) &&
                      (!world_is_root(call->world) || open_sink(&generator, error)) && load_model(&generator, error) &&
                      generate(&generator, error) && engine_disconnect(&generator.engine, error);
    progress_break(&generator.progress);
    if (done && generator.sink)
        process_print_path(generator.sink->request.path);
    if (generator.sink && generator.sink->close)
        generator.sink->close(generator.sink);
    engine_close(&generator.engine);
    conditions_close(&generator.conditions);
    return done;
}

static const Flag sample_flags[] = {
    {"--count", "N", .key = "sample.count"},
    {"--first", "N", .key = "sample.first"},
    {"--batch", "N", .key = "sample.batch"},
    {"--seed", "N", .key = "sample.seed"},
    {"--steps", "N", .key = "sample.steps"},
    {"--cfg", "SCALE", .key = "sample.cfg"},
    {"--temperature", "T", .key = "sample.temperature"},
    {"--top-k", "N", .key = "sample.top_k"},
    {"--class", "CLASSES", .key = "sample.class"},
    {"--attrs", "NAMES", .key = "sample.attrs"},
    {"--skip-last", "N", .key = "sample.skip_last"},
    {"--trajectory", .key = "sample.trajectory", .implies = "true"},
    {"--no-ema", .key = "sample.ema", .implies = "false", .help = "uses the plain weights, even where there is an EMA"},
    {"--model", "FOLDER", .key = "model.path",
     .help = "flux: a folder in the diffusers layout; by default $FLUX_MODEL"},
    {"--prompt", "TEXT", .key = "sample.prompt"},
    {"--prompts", "FILE", .key = "sample.prompts"},
    {"--size", "WxH", .key = "sample.size"},
    {"--guidance", "SCALE", .key = "sample.guidance"},
    {"--tiled", .key = "sample.tiled", .implies = "true"},
    {"--warmup", "N", .key = "sample.warmup"},
    {"--inputs", "FILE", .key = "sample.inputs"},
    {"--out", "PATH", .key = "sample.out"},
    {"--force", .key = "sample.force", .implies = "true"},
    {0},
};

const Command sample_command = {
    .name = "sample",
    .operand = "SOURCE",
    .summary = "Generate from a run folder, a checkpoint folder, a config or a FLUX folder.",
    .details =
        "Prints the path written, which by default is a new grid in the run folder. Each flag is short for a key\n"
        "under 'sample', whose default comes from the run's config.",
    .flags = sample_flags,
    .run = run_sample,
};
