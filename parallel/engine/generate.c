/* Takes samples through a model's segments. */
#include "parallel/engine/generate.h"

#include "core/base/host.h"

enum { ROUND_SAMPLES = 1024 }; /* for each rank, of a model without prompts */

/* Some of the samples, on their way through every segment. */
typedef struct {
    Generation *generation;
    Arena arena;
    Range samples, prompts; /* counted from the launch's first */
    Feeds feeds;            /* the tokens, and what the encoders have made: a row for each of these prompts */
    Feeds nulls;            /* what they have made of the empty one, which serves all samples */
    float *latents;         /* for the decoder */
} Round;

static int64_t samples_per_prompt(const Generation *generation)
{
    return range_length(generation->numbers) / generation->tokens.count;
}

static bool decodes(const Generation *generation)
{
    return generation->segments.sampler < generation->segments.each.count - 1;
}

/* Says which segment it was, of a model that has several. */
static bool name_segment(const PlanRequest *request, Error *error)
{
    return request->model->segments.count > 1 &&
           error_context(error, "%s's %s", model_title(request->model), request->segment->name);
}

/* ---- Before any work ---- */

/* Plans every segment, so that too little memory for the last does not show only after the others have run. What passes
 * between them waits in host memory. With prompts, whose networks are slow to load, there is a second round only where
 * that would take over a quarter of the machine's. */
static bool plan_rounds(int64_t *samples_per_round, Generation *generation, Error *error)
{
    const SegmentRequests *segments = &generation->segments;
    *samples_per_round = range_length(generation->numbers);
    if (segments->each.count == 1)
        return true;
    Engine engine;
    int64_t bytes = 1; /* for a sample */
    bool fits = engine_open(&engine, generation->hardware, generation->world, error);
    for (int64_t i = 0; fits && i < segments->each.count; i++) {
        const PlanRequest *request = &segments->each.items[i];
        fits = engine_plan(&engine, *request, error) || name_segment(request, error);
        if (!fits && i > segments->sampler && segments->tiling.tiles.count == 1 && request->segment->tile)
            error_input(error, "%s; --tiled needs less", error->message);
        if (fits && i <= segments->sampler)
            bytes += rows_result_bytes(&engine, 0) / (i < segments->sampler ? samples_per_prompt(generation) : 1);
    }
    generation->hardware = engine.hardware;
    engine_close(&engine);
    const int64_t room = host_memory() / 4 / world_rank_info(generation->world).local_size;
    const int64_t most =
        segments->sampler > 0 ? INT64_MAX : ROUND_SAMPLES * (int64_t)world_rank_info(generation->world).size;
    if (fits)
        *samples_per_round = int_min(most, int_max(1, world_min(generation->world, room) / bytes));
    return fits;
}

/* ---- The three kinds of segment ---- */

/* From row `first` on. */
static Feeds feeds_of(Arena *arena, const Batch *tokens, int64_t first)
{
    Feeds feeds = {0};
    for (int i = 0; i < tokens->schema->column_count; i++) {
        const Column *column = &tokens->schema->columns[i];
        LIST_PUSH(arena, feeds,
                  (Feed){column->name, (const char *)tokens->columns[i] + first * column_bytes(column), 1, 0});
    }
    return feeds;
}

static RowWork encoder_work(Arena *arena, const Engine *engine, Feeds feeds, int64_t count)
{
    return (RowWork){.numbers = {0, count},
                     .feeds = feeds,
                     .results = arena_alloc(arena, (size_t)count, (size_t)rows_result_bytes(engine, 0)),
                     .everywhere = true};
}

static bool encode(Round *round, Engine *engine, const Segment *segment, Error *error)
{
    Arena *arena = &round->arena;
    const Batch *empty = &round->generation->empty;
    RowWork work = encoder_work(arena, engine, round->feeds, range_length(round->prompts));
    LIST_PUSH(arena, round->feeds, (Feed){segment->makes, work.results, 1, 0});
    if (!rows_run(engine, &work, error))
        return false;
    if (empty->count == 0)
        return true;
    work = encoder_work(arena, engine, feeds_of(arena, empty, 0), 1);
    LIST_PUSH(arena, round->nulls,
              (Feed){text_format(arena, NULL_PREFIX "%s", segment->makes), work.results, INT64_MAX, 0});
    return rows_run(engine, &work, error);
}

static RowWork sampler_work(Round *round)
{
    const Generation *generation = round->generation;
    const int64_t each = samples_per_prompt(generation), first = generation->numbers.begin;
    RowWork work = {.numbers = {first + round->samples.begin, first + round->samples.end}, .hooks = generation->hooks};
    for (int64_t i = 0; i < round->feeds.count; i++)
        LIST_PUSH(&round->arena, work.feeds,
                  (Feed){round->feeds.items[i].name, round->feeds.items[i].rows, each, round->samples.begin % each});
    for (int64_t i = 0; i < round->nulls.count; i++)
        LIST_PUSH(&round->arena, work.feeds, round->nulls.items[i]);
    return work;
}

static bool warm_up(Round *round, Engine *engine, Error *error)
{
    RowWork work = sampler_work(round);
    work.sampler = SAMPLING_WARMUP;
    work.numbers.end = int_min(work.numbers.end, work.numbers.begin + engine->plan->samplers[SAMPLING_WARMUP].batch);
    work.hooks = (RowHooks){work.hooks.conditions, work.hooks.fill, .context = work.hooks.context};
    return rows_run(engine, &work, error);
}

static bool sample(Round *round, Engine *engine, Error *error)
{
    Generation *generation = round->generation;
    const int64_t count = range_length(round->samples);
    RowWork work = sampler_work(round);
    if (decodes(generation)) {
        work.results = round->latents = arena_alloc(&round->arena, (size_t)count, (size_t)rows_result_bytes(engine, 0));
        work.everywhere = true;
        work.hooks.take = NULL;
    }
    const double started = host_seconds();
    const bool ran = rows_run(engine, &work, error);
    generation->seconds += host_seconds() - started;
    generation->batches += divide_up(count, engine->plan->samplers[0].batch);
    return ran;
}

/* `decoded` has each of the samples' tiles. */
static bool deliver_pictures(const Generation *generation, Arena *arena, Range samples, float *const *decoded,
                             Error *error)
{
    const Tiling *tiling = &generation->segments.tiling;
    const RowHooks *hooks = &generation->hooks;
    const SampleOptions *options = &generation->segments.each.items[generation->segments.sampler].samplings->options;
    float *picture = ARENA_NEW(arena, float, shape_count(tiling_picture(tiling)));
    Batch given = batch_new(arena, hooks->conditions, 1);
    for (int64_t i = 0; i < range_length(samples); i++) {
        given.first = generation->numbers.begin + samples.begin + i;
        tiling_join(tiling, decoded + i * tiling->tiles.count, picture);
        decoder_paste_kept(options, picture, shape_count(tiling_picture(tiling)));
        if (!hooks->fill(hooks->context, &given, error) || !hooks->take(hooks->context, &given, picture, error))
            return false;
    }
    return true;
}

/* Each data-parallel rank takes one sample, a tile at a time. */
static bool decode_some(const Round *round, Arena *arena, Engine *engine, Range samples, Error *error)
{
    const Tiling *tiling = &round->generation->segments.tiling;
    const int64_t count = range_length(samples), tiles = tiling->tiles.count, size = shape_count(tiling->latents);
    const bool is_root = world_is_root(engine->world);
    const float *latents = round->latents + (samples.begin - round->samples.begin) * size;
    float **decoded = ARENA_NEW(arena, float *, (count * tiles)), *cut = ARENA_NEW(arena, float, (count * size));
    for (int64_t tile = 0; tile < tiles; tile++) {
        const int64_t shape = tiling->tiles.items[tile].shape, bytes = rows_result_bytes(engine, shape);
        for (int64_t i = 0; i < count; i++)
            tiling_cut(tiling, tile, latents + i * size, cut + i * shape_count(tiling->shapes.items[shape]));
        const RowWork work = {shape,
                              {0, count},
                              {&(Feed){engine->model->traits.subject, cut, 1, 0}, 1, 1},
                              .results = is_root ? arena_alloc(arena, (size_t)count, (size_t)bytes) : NULL};
        if (!rows_run(engine, &work, error))
            return false;
        for (int64_t i = 0; is_root && i < count; i++)
            decoded[i * tiles + tile] = (float *)work.results + i * bytes / (int64_t)sizeof(float);
    }
    return !is_root || deliver_pictures(round->generation, arena, samples, decoded, error);
}

static bool decode(const Round *round, Engine *engine, Error *error)
{
    const int64_t batch = engine->plan->samplers[0].batch;
    bool done = true;
    for (int64_t first = round->samples.begin; done && first < round->samples.end; first += batch) {
        Arena arena = {0};
        done = decode_some(round, &arena, engine, (Range){first, int_min(round->samples.end, first + batch)}, error);
        arena_free(&arena);
    }
    return done;
}

/* ---- Rounds ---- */

static bool load_segment(Generation *generation, Engine *engine, int64_t index, Error *error)
{
    const PlanRequest *request = &generation->segments.each.items[index];
    if (!engine_open(engine, generation->hardware, generation->world, error) || !engine_plan(engine, *request, error))
        return false;
    generation->hardware = engine->hardware;
    generation->planned(generation->hooks.context, request->segment, engine);
    return engine_allocate(engine, error) && engine_load(engine, &generation->weights[index], error);
}

static bool run_segment(Round *round, Engine *engine, int64_t index, Error *error)
{
    Generation *generation = round->generation;
    const PlanRequest *request = &generation->segments.each.items[index];
    const int64_t sampler = generation->segments.sampler;
    if (!load_segment(generation, engine, index, error))
        return name_segment(request, error);
    const bool warms_up = index == sampler && request->sampling_count > SAMPLING_WARMUP && round->samples.begin == 0;
    if ((warms_up && !warm_up(round, engine, error)) ||
        !generation->ready(generation->hooks.context, request->segment, engine, error))
        return false;
    return index < sampler    ? encode(round, engine, request->segment, error)
           : index == sampler ? sample(round, engine, error)
                              : decode(round, engine, error);
}

static bool run_round(Generation *generation, Range samples, Error *error)
{
    const int64_t each = samples_per_prompt(generation);
    Round round = {generation, .samples = samples, .prompts = {samples.begin / each, divide_up(samples.end, each)}};
    round.feeds = feeds_of(&round.arena, &generation->tokens, round.prompts.begin);
    bool done = true;
    for (int64_t i = 0; done && i < generation->segments.each.count; i++) {
        Engine engine;
        done = run_segment(&round, &engine, i, error) && engine_disconnect(&engine, error);
        engine_close(&engine);
    }
    arena_free(&round.arena);
    return done;
}

bool generate(Generation *generation, Error *error)
{
    const int64_t count = range_length(generation->numbers);
    int64_t most = 0;
    bool done = plan_rounds(&most, generation, error);
    for (int64_t first = 0; done && first < count; first += most)
        done = run_round(generation, (Range){first, int_min(count, first + most)}, error);
    return done;
}
