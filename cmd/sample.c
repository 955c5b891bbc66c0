/* ftrain sample: feeds a model's sampler with conditions or prompts, shows its progress, and writes what it makes. */
#include "cmd/common/agreement.h"
#include "cmd/common/encoder.h"
#include "cmd/common/guides.h"
#include "cmd/common/loras.h"
#include "cmd/common/networks.h"
#include "cmd/common/process.h"
#include "cmd/common/progress.h"
#include "cmd/common/request.h"
#include "cmd/common/unread.h"
#include "cmd/sample/conditions.h"
#include "cmd/sample/options.h"
#include "cmd/sample/prompts.h"
#include "cmd/sample/record.h"
#include "models/solvers.h"

#include <inttypes.h>

typedef struct {
    const Invocation *call;
    Arena *arena;
    Trained trained;
    SamplingRequest request;
    Prompts prompts;
    Conditions conditions;
    Generation generation;
    Record record;
    Sink *sink; /* on the first rank alone */
    bool begun; /* the first segment has been loaded */
    Progress progress;
    int64_t done, decoded;                /* the first in the units of the sampler's progress */
    int64_t non_finite, first_non_finite; /* how many samples are so, and the number of the first */
} Generator;

/* Such pictures are few and slow, so their steps are counted and timed. */
static bool is_prompted(const Generator *generator)
{
    return generator->prompts.texts.count > 0;
}

/* ---- While it runs ---- */

static void describe_sampling(const Generator *generator, const Engine *engine)
{
    const Model *model = engine->model;
    const SampleOptions *options = &generator->request.sampling.options;
    if (generator->trained.folder)
        note("%s, batch %" PRId64 ", cfg %g", trained_text(generator->arena, &generator->trained, engine),
             engine->plan->samplers[0].batch, options->cfg);
    else
        note("%s: %s, %s", model->data.source, device_names[engine->hardware.device],
             precision_names[engine->hardware.precision]);
    if (model->traits.takes_guidance)
        note(", guidance %g", options->guidance);
    if (model->traits.size_multiple)
        note(", %" PRId64 "x%" PRId64, options->width * sample_zoom(model), options->height * sample_zoom(model));
    if (model->kind->sampler_reads & SAMPLER_STEPS)
        note(", %" PRId64 " %ssteps", options->steps, options->heun ? "Heun " : "");
    if (options->image)
        note(", from %s at step %" PRId64, generator->trained.settings.sample.solver.image,
             flow_steps(model, options).begin);
    if (options->guide)
        note(", guided by %s", options->guide->weights);
    if (model->kind->sampler_reads & SAMPLER_TOKENS)
        note(", temperature %g", options->temperature);
    if (options->top_k)
        note(", top %" PRId64, options->top_k);
    note("\n");
}

static void announce_segment(void *context, const Segment *segment, const Engine *engine)
{
    Generator *generator = context;
    progress_break(&generator->progress);
    if (generator->trained.folder ? segment == engine->model->sampler : !generator->begun)
        describe_sampling(generator, engine);
    if (engine->model->segments.count > 1)
        note("%-10s %" PRId64 " parameters, %s\n", segment->name, segment->size,
             layout_text(&engine->plan->parallel, world_rank_info(engine->world).size).text);
}

static int64_t units_per_sample(const Generator *generator)
{
    const SampleOptions *options = &generator->request.sampling.options;
    return is_prompted(generator) ? int_max(1, options->steps - options->skip_last) : 1;
}

static bool begin_segment(void *context, const Segment *segment, const Engine *engine, Error *error)
{
    Generator *generator = context;
    if (segment == engine->model->sampler) {
        world_all_gather(engine->world, &engine->plan->memory.total, sizeof(int64_t), generator->record.peaks);
        generator->progress = progress_start(is_prompted(generator) ? "step" : "sample", generator->done,
                                             generator->request.sampling.count * units_per_sample(generator));
    } else if (segment == model_decoder(engine->model))
        generator->progress = progress_start("decoding sample", generator->decoded, generator->request.sampling.count);
    const bool begun = generator->begun;
    generator->begun = true;
    return begun || !generator->sink || generator->sink->begin(generator->sink, error);
}

static bool fill_conditions(void *context, const Batch *given, Error *error)
{
    return conditions_fill(&((Generator *)context)->conditions, given, error);
}

static void show_progress(void *context, const Batch *given, int64_t done, int64_t total)
{
    Generator *generator = context;
    const int64_t before = given->first - generator->generation.numbers.begin, units = units_per_sample(generator);
    generator->done = before * units + given->count * units * done / total;
    progress_show(&generator->progress,
                  (double)(before * units) + (double)(given->count * units * done) / (double)total, "");
}

static bool write_frame(void *context, const Batch *given, int64_t index, const void *samples, Error *error)
{
    const Generator *generator = context;
    Sink *sink = generator->sink;
    return sink->write_frame(sink, given, flow_trajectory_point(&generator->request.sampling.options, index), samples,
                             error);
}

static bool write_samples(void *context, const Batch *given, const void *samples, Error *error)
{
    Generator *generator = context;
    Sink *sink = generator->sink;
    const Column *subject = &sink->request.subject;
    const int64_t size = shape_count(subject->shape);
    for (int64_t i = 0; subject->dtype == DTYPE_F32 && i < given->count; i++)
        if (dtype_find_non_finite(DTYPE_F32, (const float *)samples + i * size, size) >= 0 &&
            generator->non_finite++ == 0)
            generator->first_non_finite = given->first + i;
    if (generator->request.decodes)
        progress_show(&generator->progress, (double)(generator->decoded += given->count), "");
    return sink->write(sink, given, samples, error);
}

/* ---- Before any work ---- */

/* Latents that are written as they are need no VAE. */
static bool add_vae(Generator *generator, Error *error)
{
    Trained *trained = &generator->trained;
    const SampleSettings *sample = &trained->settings.sample;
    const bool wanted = trained->folder && (sample_writes_pictures(sample) || sample->solver.image || sample->size);
    Networks networks;
    return networks_find(&networks, generator->arena, &trained->settings, wanted ? WANTS_VAE : 0, error) &&
           networks_add(&trained->model, &networks, error);
}

static bool read_inputs(Generator *generator, Error *error)
{
    const Invocation *call = generator->call;
    Trained *trained = &generator->trained;
    Sampling *sampling = &generator->request.sampling;
    Conditions *conditions = &generator->conditions;
    if (!loras_add_for_sampling(&trained->model, &trained->settings.sample, error) || !add_vae(generator, error) ||
        !guides_add_for_sampling(&trained->model, &trained->settings, call->world, error) ||
        !request_sampling(&generator->request, generator->arena, &trained->settings, &trained->model, error) ||
        !agree_on_pictures(call->world, &trained->model, &sampling->options, error) ||
        !prompts_read(&generator->prompts, generator->arena, &trained->model, &trained->settings.sample,
                      &sampling->options, error) ||
        !agree_on_prompts(call->world, &generator->prompts.texts, error) ||
        !conditions_open(conditions, call, trained, &sampling->options, generator->prompts.tokens.count, error))
        return false;
    sampling->count = conditions->count;
    sampling->options.given_noise = schema_find(&conditions->schema, "noise");
    return !conditions->inputs || agree_on_data(call->world, "--inputs", conditions->inputs, error);
}

static void describe_generation(Generator *generator)
{
    World *world = generator->call->world;
    const Settings *settings = &generator->trained.settings;
    generator->generation =
        (Generation){.world = world,
                     .hardware = settings->run.hardware,
                     .segments = segment_requests(generator->arena, &generator->request),
                     .numbers = {settings->sample.first, settings->sample.first + generator->request.sampling.count},
                     .tokens = generator->prompts.tokens,
                     .empty = generator->prompts.empty,
                     .hooks = {&generator->conditions.schema, fill_conditions, show_progress, write_frame,
                               write_samples, generator, .waits = is_prompted(generator)},
                     .planned = announce_segment,
                     .ready = begin_segment};
    generator->record =
        (Record){&generator->request, &generator->generation, &generator->prompts.texts, &generator->conditions,
                 ARENA_NEW(generator->arena, int64_t, world_rank_info(world).size)};
}

/* In the run folder, or else here. */
static const char *default_out(Arena *arena, const Trained *trained)
{
    const char *name = text_format(arena, "%s.%s", trained->folder ? "samples" : trained->model.kind->name,
                                   trained->settings.sample.trajectory ? "safetensors" : "png");
    return trained->run ? path_join(arena, trained->run, name) : name;
}

static bool open_sink(Generator *generator, Error *error)
{
    Arena *arena = generator->arena;
    const Trained *trained = &generator->trained;
    const SampleSettings *sample = &trained->settings.sample;
    const SampleOptions *options = &generator->request.sampling.options;
    const SinkRequest request = {
        .path = sample->out ? sample->out : default_out(arena, trained),
        .is_default = !sample->out,
        .subject = (generator->request.decodes ? model_picture_column : model_sample_column)(&trained->model, options),
        .conditions = &generator->conditions.schema,
        .first = sample->first,
        .count = generator->request.sampling.count,
        .period = conditions_period(&generator->conditions),
        .frames = options->trajectory ? range_length(flow_steps(&trained->model, options)) + 1 : 0,
        .rule = output_rule(arena, &trained->settings, sample->force),
        .caption = record_caption,
        .cells = record_cells,
        .context = &generator->record};
    const char *results = NULL;
    return sink_open(&generator->sink, arena, request, error) &&
           (!is_prompted(generator) || request.is_default ||
            record_check_results(&results, &generator->record, arena, &request, error));
}

/* So that a missing file of the last segment does not show only after the others have run. */
static bool check_files(Generator *generator, Error *error)
{
    const SegmentRequests *segments = &generator->generation.segments;
    WeightSources *weights = ARENA_NEW(generator->arena, WeightSources, segments->each.count);
    generator->generation.weights = weights;
    for (int64_t i = 0; i < segments->each.count; i++)
        if (!trained_check_weights(&weights[i], &generator->trained, generator->call, &segments->each.items[i], error))
            return false;
    return true;
}

/* It comes after all checks, so the segments are asked for again, with its latents. */
static bool encode_start(Generator *generator, Error *error)
{
    Encoder encoder = trained_encoder(&generator->trained, generator->call);
    encoder.hardware = &generator->generation.hardware;
    if (!encoder_encode_start(&encoder, &generator->trained.model, &generator->request.sampling.options, error))
        return false;
    generator->generation.segments = segment_requests(generator->arena, &generator->request);
    return true;
}

static bool sample(Generator *generator, Error *error)
{
    if (!trained_open_any(&generator->trained, generator->call, error) || !read_inputs(generator, error))
        return false;
    describe_generation(generator);
    if ((world_is_root(generator->call->world) && !open_sink(generator, error)) || !check_files(generator, error) ||
        !encode_start(generator, error) || !generate(&generator->generation, error))
        return false;
    Sink *sink = generator->sink;
    progress_break(&generator->progress);
    if (generator->non_finite)
        warning(
            "%" PRId64 " of the %" PRId64 " samples, first number %" PRId64
            ", have values that are not finite, which a "
            "picture shows as black; if the run diverged, use an earlier checkpoint, and otherwise lower the guidance",
            generator->non_finite, generator->request.sampling.count, generator->first_non_finite);
    return !sink || (sink->finish(sink, error) &&
                     (!is_prompted(generator) ||
                      record_write_results(&generator->record, generator->arena, &sink->request, error)));
}

static bool run_sample(Invocation *call, Error *error)
{
    Generator generator = {.call = call, .arena = call->arena};
    const bool done = sample(&generator, error);
    progress_break(&generator.progress);
    if (done && generator.sink)
        process_print_path(generator.sink->request.path);
    if (generator.sink && generator.sink->close)
        generator.sink->close(generator.sink);
    conditions_close(&generator.conditions);
    return done;
}

static const Flag sample_flags[] = {
    {"--count", "N", .key = "sample.count"},
    SAMPLER_FLAGS,
    {"--trajectory", .key = "sample.trajectory", .implies = "true"},
    {"--model", "FOLDER", .key = "model.path",
     .help = "a published model's folder, in the diffusers layout; for FLUX by default $FLUX_MODEL"},
    {"--prompt", "TEXT", .key = "sample.prompt"},
    {"--prompts", "FILE", .key = "sample.prompts"},
    {"--size", "WxH", .key = "sample.size"},
    {"--guidance", "SCALE", .key = "sample.guidance"},
    {"--tiled", .key = "sample.tiled", .implies = "true"},
    {"--warmup", "N", .key = "sample.warmup"},
    {"--out", "PATH", .key = "sample.out"},
    {"--force", .key = "sample.force", .implies = "true"},
    {0},
};

const Command sample_command = {
    .name = "sample",
    .operand = "SOURCE",
    .summary = "Generate from a run folder, a checkpoint, a config, an export or a published model's folder.",
    .details =
        "Prints the path written, which by default is a new grid in the run folder. Each flag is short for a key\n"
        "under 'sample', whose default comes from the run's config.",
    .flags = sample_flags,
    .run = run_sample,
    .reads = (const char *const[]){"sample.*", "run.seed", READS_HARDWARE, READS_LAYOUT, READS_NETWORKS, NULL},
};
