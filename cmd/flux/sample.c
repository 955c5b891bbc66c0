/* From prompts to pictures. Each phase is loaded once, does its part for all of them, and is freed before the next. */
#include "cmd/common/agreement.h"
#include "cmd/common/process.h"
#include "cmd/flux/record.h"
#include "cmd/flux/runner.h"
#include "cmd/flux/tiles.h"
#include "cmd/sample/sink.h"
#include "core/base/host.h"

#include <inttypes.h>

typedef struct {
    Arena *arena;
    World *world;
    Flux flux;
    Prompts prompts;
    Tiling tiling;
    Dataset *inputs;
    Schema noise; /* of the inputs */
    int64_t first, count;
    bool decodes; /* pictures are wanted, and not latents */
    Sink *sink;   /* on the first rank alone */
    Record record;
} Drawing;

static const Schema no_conditions = {0};

/* ---- Before any work ---- */

static bool open_inputs(Drawing *drawing, const Invocation *call, Error *error)
{
    const SampleSettings *sample = &drawing->flux.settings.sample;
    const Column noise = {.name = "noise", .dtype = DTYPE_F32, .shape = drawing->tiling.latents, .scale = 1};
    drawing->noise = (Schema){.source = "--size", .columns = {noise}, .column_count = 1};
    if (!dataset_open_tensors(&drawing->inputs, sample->inputs, error))
        return false;
    const Column *given = schema_find(dataset_schema(drawing->inputs), "noise");
    const int64_t rows = dataset_rows(drawing->inputs), prompts = drawing->prompts.texts.count;
    if (!given || !shape_equal(given->shape, noise.shape))
        return error_input(error, "%s must hold 'noise' with rows of %s, for this --size", sample->inputs,
                           shape_text(noise.shape).text);
    if (rows % prompts != 0 || (invocation_sets(call, "sample", "count") && sample->count != rows / prompts))
        return error_input(error,
                           "%s has %" PRId64
                           " rows, which is the number of samples; give as many for each prompt, and leave out --count",
                           sample->inputs, rows);
    drawing->record.each = rows / prompts;
    return agree_on_data(drawing->world, "--inputs", drawing->inputs, error);
}

static bool open_sink(Drawing *drawing, Error *error)
{
    const SampleSettings *sample = &drawing->flux.settings.sample;
    const Tiling *tiling = &drawing->tiling;
    const Shape picture = SHAPE(3, tiling->latents.dim[1] * tiling->cell, tiling->latents.dim[2] * tiling->cell);
    drawing->decodes = !sample->out || !text_ends_with(sample->out, ".safetensors");
    const SinkRequest request = {.path = sample->out ? sample->out : "flux.png",
                                 .is_default = !sample->out,
                                 .subject = {.name = "samples",
                                             .dtype = DTYPE_F32,
                                             .shape = drawing->decodes ? picture : tiling->latents,
                                             .scale = 1},
                                 .conditions = &no_conditions,
                                 .first = drawing->first,
                                 .count = drawing->count,
                                 .rule = output_rule(drawing->arena, &drawing->flux.settings, sample->force),
                                 .caption = record_caption,
                                 .context = &drawing->record};
    const char *results = NULL;
    return !world_is_root(drawing->world) ||
           (sink_open(&drawing->sink, drawing->arena, request, error) &&
            (request.is_default || record_check_results(&results, drawing->arena, &request, error)));
}

/* So that a missing shard, or too little memory for the last phase, does not show only after the others have run. */
static bool check_phases(Drawing *drawing, Error *error)
{
    const PhaseKind end = drawing->decodes ? PHASE_COUNT : PHASE_VAE;
    const Phase *phases = drawing->flux.phases;
    for (PhaseKind kind = 0; kind < end; kind++)
        if (!weights_check(&phases[kind].model.parameters, &phases[kind].weights, error) ||
            !agree_on_weights(drawing->world, phases[kind].weights.path, error))
            return false;
    Engine engine;
    bool fits = engine_open(&engine, drawing->flux.settings.run.hardware, drawing->world, error);
    for (PhaseKind kind = 0; fits && kind < end; kind++)
        fits = engine_plan(&engine, phase_request(&phases[kind]), error) ||
               error_input(error, "FLUX's %s: %s%s", phases[kind].model.kind->name, error->message,
                           kind == PHASE_VAE ? "; --tiled needs less" : "");
    drawing->record.hardware = engine.hardware;
    engine_close(&engine);
    return fits;
}

static bool prepare(Drawing *drawing, const Invocation *call, Error *error)
{
    Flux *flux = &drawing->flux;
    const int ranks = world_rank_info(call->world).size;
    if (!flux_read_settings(flux, call, error) || !flux_open(flux, call, ranks, error) ||
        !agree_on_settings(call->world, &flux->settings, error) ||
        !prompts_read(&drawing->prompts, drawing->arena, flux, error) ||
        !agree_on_prompts(call->world, &drawing->prompts.texts, error))
        return false;
    const SampleSettings *sample = &flux->settings.sample;
    drawing->tiling = tiling_make(drawing->arena, &flux->config, &flux->options, sample->tiled);
    drawing->record = (Record){flux, &drawing->prompts, sample->count, .ranks = ranks,
                               .peaks = ARENA_NEW(drawing->arena, int64_t, ranks)};
    if (sample->inputs && !open_inputs(drawing, call, error))
        return error_context(error, "--inputs");
    drawing->first = sample->first;
    drawing->count = drawing->record.each * drawing->prompts.texts.count;
    return open_sink(drawing, error) && check_phases(drawing, error);
}

/* ---- A round: some of the samples, through every phase ---- */

typedef struct {
    Arena arena;
    Range samples, prompts; /* counted from the launch's first */
    void *pooled, *text, *modulation, *latents;
} Round;

static bool open_phase(Engine *engine, const Drawing *drawing, PhaseKind kind, Error *error)
{
    const Phase *phase = &drawing->flux.phases[kind];
    note("%-11s%" PRId64 " parameters, %s\n", phase->model.kind->name, parameters_size(&phase->model.parameters),
         layout_text(&phase->parallel, drawing->record.ranks).text);
    return runner_open(engine, phase, drawing->record.hardware, drawing->world, error);
}

static bool encode(void **out, const Drawing *drawing, Round *round, PhaseKind kind, Work work, Error *error)
{
    work.count = round->prompts.end - round->prompts.begin;
    work.everywhere = true;
    Engine engine;
    const bool done =
        open_phase(&engine, drawing, kind, error) && runner_run(out, &round->arena, &engine, &work, error);
    return runner_close(&engine, done, error);
}

static bool encode_prompts(const Drawing *drawing, Round *round, Error *error)
{
    const Prompts *prompts = &drawing->prompts;
    const int64_t skipped = round->prompts.begin;
    const Work clip = {.feeds = {{"tokens", prompts->clip, 1, skipped}, {"last", prompts->last, 1, skipped}}};
    return encode(&round->pooled, drawing, round, PHASE_CLIP, clip, error) &&
           encode(&round->text, drawing, round, PHASE_T5, (Work){.feeds = {{"tokens", prompts->t5, 1, skipped}}},
                  error) &&
           encode(&round->modulation, drawing, round, PHASE_MODULATION,
                  (Work){.feeds = {{"pooled", round->pooled, 1, 0}}}, error);
}

static bool denoise(Drawing *drawing, Round *round, Engine *engine, Error *error)
{
    Record *record = &drawing->record;
    const int64_t count = round->samples.end - round->samples.begin, skipped = round->samples.begin % record->each;
    const int64_t steps = drawing->flux.options.steps, batch = engine->plan->samplers[0].batch;
    Batch noise = batch_new(&round->arena, &drawing->noise, count);
    noise.first = round->samples.begin;
    if (drawing->inputs && !dataset_read_rows(drawing->inputs, &noise, error))
        return false;
    Work work = {.first = drawing->first + round->samples.begin,
                 .count = count,
                 .origin = drawing->first,
                 .everywhere = drawing->decodes,
                 .feeds = {{"text", round->text, record->each, skipped},
                           {"modulation", round->modulation, record->each, skipped},
                           {"noise", noise.columns[0], 1, 0}}};
    Work warmup = work;
    warmup.sampler = 1;
    warmup.count = int_min(count, batch);
    if (drawing->flux.settings.sample.warmup > 0 && round->samples.begin == 0 &&
        !runner_run(&round->latents, &round->arena, engine, &warmup, error))
        return false;
    world_all_gather(drawing->world, &engine->plan->memory.total, sizeof *record->peaks, record->peaks);

    Progress progress = progress_start("step", round->samples.begin * steps, drawing->count * steps);
    work.progress = &progress;
    const bool done = runner_run(&round->latents, &round->arena, engine, &work, error);
    progress_break(&progress);
    record->seconds += host_seconds() - progress.started;
    record->batches += divide_up(count, batch);
    return done;
}

static bool deliver(const Drawing *drawing, int64_t first, int64_t count, const void *samples, Error *error)
{
    const Batch given = {.schema = &no_conditions, .first = drawing->first + first, .count = count};
    return !drawing->sink || drawing->sink->write(drawing->sink, &given, samples, error);
}

/* Each rank takes one sample, a tile at a time. */
static bool decode_some(const Drawing *drawing, Arena *arena, Engine *engine, const float *latents, Range samples,
                        Error *error)
{
    const Tiling *tiling = &drawing->tiling;
    const int64_t count = samples.end - samples.begin, tiles = tiling->tiles.count, area = tiling->cell * tiling->cell;
    float **decoded = ARENA_NEW(arena, float *, (count * tiles));
    float *cut = ARENA_NEW(arena, float, shape_count(tiling->latents) * count);
    for (int64_t tile = 0; tile < tiles; tile++) {
        const Work work = {
            .sampler = tiling->tiles.items[tile].shape, .count = count, .feeds = {{"latents", cut, 1, 0}}};
        const Shape shape = tiling->shapes.items[work.sampler];
        for (int64_t i = 0; i < count; i++)
            tiling_cut(tiling, tile, latents + i * shape_count(tiling->latents), cut + i * shape_count(shape));
        void *pixels = NULL;
        if (!runner_run(&pixels, arena, engine, &work, error))
            return false;
        for (int64_t i = 0; pixels && i < count; i++)
            decoded[i * tiles + tile] = (float *)pixels + i * 3 * shape_span(shape, 1, 3) * area;
    }
    float *picture = drawing->sink ? ARENA_NEW(arena, float, shape_count(drawing->sink->request.subject.shape)) : NULL;
    for (int64_t i = 0; picture && i < count; i++) {
        tiling_join(tiling, decoded + i * tiles, picture);
        if (!deliver(drawing, samples.begin + i, 1, picture, error))
            return false;
    }
    return true;
}

static bool decode(const Drawing *drawing, const Round *round, Error *error)
{
    Engine engine;
    bool done = open_phase(&engine, drawing, PHASE_VAE, error);
    for (int64_t first = round->samples.begin; done && first < round->samples.end; first += drawing->record.ranks) {
        Arena arena = {0};
        const float *latents =
            (const float *)round->latents + (first - round->samples.begin) * shape_count(drawing->tiling.latents);
        done = decode_some(drawing, &arena, &engine, latents,
                           (Range){first, int_min(round->samples.end, first + drawing->record.ranks)}, error);
        arena_free(&arena);
    }
    return runner_close(&engine, done, error);
}

static bool run_round(Drawing *drawing, Round *round, Error *error)
{
    if (!encode_prompts(drawing, round, error))
        return false;
    Engine engine;
    const bool denoised =
        open_phase(&engine, drawing, PHASE_DENOISER, error) && denoise(drawing, round, &engine, error);
    if (!runner_close(&engine, denoised, error))
        return false;
    if (drawing->decodes)
        return decode(drawing, round, error);
    return deliver(drawing, round->samples.begin, round->samples.end - round->samples.begin, round->latents, error);
}

/* What passes between phases waits in host memory, 60 MB of it for each prompt of FLUX.1-dev. Only where that would
 * take more than a quarter of the machine's is there a second round. */
static int64_t samples_per_round(const Drawing *drawing)
{
    const FluxConfig *config = &drawing->flux.config;
    const SampleOptions *options = &drawing->flux.options;
    const int64_t prompt = (options->steps * flux_modulation_width(config) + options->text_length * config->t5.width) *
                           dtype_bytes(precision_dtype(drawing->record.hardware.precision));
    const int64_t sample =
        prompt / drawing->record.each + 2 * shape_count(drawing->tiling.latents) * (int64_t)sizeof(float);
    return int_max(1,
                   world_min(drawing->world, host_memory() / 4 / world_rank_info(drawing->world).local_size) / sample);
}

static bool draw(Drawing *drawing, Error *error)
{
    const Flux *flux = &drawing->flux;
    const Hardware *hardware = &drawing->record.hardware;
    note("%s: %s, %s, %" PRId64 "x%" PRId64 ", %" PRId64 " steps\n", flux->folder, device_names[hardware->device],
         precision_names[hardware->precision], flux->options.width * drawing->tiling.cell,
         flux->options.height * drawing->tiling.cell, flux->options.steps);
    Sink *sink = drawing->sink;
    bool done = !sink || sink->begin(sink, error);
    for (int64_t first = 0, most = done ? samples_per_round(drawing) : 0; done && first < drawing->count;
         first += most) {
        const Range samples = {first, int_min(drawing->count, first + most)};
        Round round = {.samples = samples,
                       .prompts = {first / drawing->record.each, divide_up(samples.end, drawing->record.each)}};
        done = run_round(drawing, &round, error);
        arena_free(&round.arena);
    }
    return done && (!sink || (sink->finish(sink, error) &&
                              record_write_results(&drawing->record, drawing->arena, &sink->request, error)));
}

bool flux_sample(const Invocation *call, Error *error)
{
    Drawing drawing = {.arena = call->arena, .world = call->world};
    const bool done = prepare(&drawing, call, error) && draw(&drawing, error);
    if (done && drawing.sink)
        process_print_path(drawing.sink->request.path);
    if (drawing.sink && drawing.sink->close)
        drawing.sink->close(drawing.sink);
    dataset_close(drawing.inputs);
    return done;
}
