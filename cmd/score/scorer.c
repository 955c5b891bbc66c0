/* Takes both sides' pictures through the encoder, the reference's by way of a cache. */
#include "cmd/score/scorer.h"

#include "cmd/common/pass.h"
#include "cmd/sample/options.h"
#include "data/row_cache.h"
#include "models/pretrained/dinov2.h"

#include <inttypes.h>
#include <xxhash.h>

enum {
    MOST_DRAWN = 50000,    /* unless more are asked for; it is the papers' number */
    FEWEST_FOR_FD = 10000, /* below which its bias is often larger than the distance */
    FEATURES_VERSION = 1,  /* raise it whenever the same pictures and weights would give other features */
    PICTURE_BYTES = 3 * DINOV2_SIDE * DINOV2_SIDE,
};

static const Segment *features_of(const Model *model)
{
    return model->features ? model->features : model->sampler;
}

/* ---- Before any work ---- */

static bool check_enough(int64_t count, const char *source, Error *error)
{
    return count > NEIGHBOURS ||
           error_input(error, "a score needs at least %d pictures on each side, and %s gives %" PRId64, NEIGHBOURS + 1,
                       source, count);
}

static int64_t count_taken(int64_t wanted, const PictureSet *set, const char *key)
{
    const int64_t count = picture_set_count(set);
    if (wanted > count)
        warning("%s=%" PRId64 ", but %s has only %" PRId64 " pictures", key, wanted, picture_set_source(set), count);
    return wanted == OPTION_UNSET ? count : int_min(wanted, count);
}

static bool request_drawing(Scorer *scorer, Samplings *all, const Trained *trained, const Invocation *call,
                            Error *error)
{
    const int64_t wanted = scorer->settings->score.count;
    SampleSettings sample = scorer->settings->sample;
    SampleOptions options;
    sample.trajectory = false;
    if (!sample_options_read(&options, call->arena, &trained->model, &sample, error) ||
        !conditions_open(&scorer->conditions, call, trained, &options, 1, error))
        return false;
    options.given_noise = schema_find(&scorer->conditions.schema, "noise");
    scorer->count = wanted != OPTION_UNSET ? wanted : int_min(scorer->reference_count, MOST_DRAWN);
    if (scorer->conditions.inputs)
        scorer->count = wanted != OPTION_UNSET ? int_min(wanted, scorer->conditions.count) : scorer->conditions.count;
    scorer->drawing =
        drawing_request(all, call->arena, &trained->model, (Sampling){options, scorer->count, .batch = sample.batch});
    return check_enough(scorer->count, sample.inputs ? sample.inputs : "score.count", error);
}

bool scorer_request(Scorer *scorer, Samplings *all, const Model *model, const Trained *trained, const Invocation *call,
                    Error *error)
{
    const ScoreSettings *score = &scorer->settings->score;
    scorer->reference_count = count_taken(score->reference_count, scorer->reference, "score.reference_count");
    if (scorer->files)
        scorer->count = count_taken(score->count, scorer->files, "score.count");
    if (!check_enough(scorer->reference_count, picture_set_source(scorer->reference), error) ||
        !(scorer->files ? check_enough(scorer->count, picture_set_source(scorer->files), error)
                        : request_drawing(scorer, all, trained, call, error)))
        return false;
    scorer->features = all->count;
    LIST_PUSH(call->arena, *all, (Sampling){.count = INT32_MAX, .batch = OPTION_AUTO, features_of(model)});
    if (int_min(scorer->count, scorer->reference_count) < FEWEST_FOR_FD)
        warning("%" PRId64 " samples against %" PRId64
                " are too few for fd to mean much: below %d of each it comes out "
                "far too high. Go by kd, which is unbiased, or compare only scores of the same counts",
                scorer->count, scorer->reference_count, FEWEST_FOR_FD);
    return true;
}

bool scorer_request_for_training(Scorer *scorer, Samplings *all, const Settings *settings, const Model *model,
                                 const Dataset *dataset, const Checkpoint *now, const Invocation *call, Error *error)
{
    if (settings->score.every == 0)
        return true;
    Trained *trained = ARENA_NEW(call->arena, Trained, 1);
    *trained = (Trained){.checkpoint = *now, .settings = *settings, .model = *model};
    scorer->settings = settings;
    return (picture_set_of(&scorer->reference, dataset, error) &&
            scorer_request(scorer, all, model, trained, call, error)) ||
           error_context(error, "score.every");
}

bool scorer_identify(Scorer *scorer, const Model *model, const WeightSources *sources, World *world, Error *error)
{
    return component_checksum(&scorer->checksum, model, features_of(model)->component, sources, world, error);
}

void scorer_close(Scorer *scorer)
{
    conditions_close(&scorer->conditions);
    picture_set_close(scorer->files);
    picture_set_close(scorer->reference);
    arena_free(&scorer->arena);
    *scorer = (Scorer){0};
}

/* ---- Pictures, as the encoder takes them ---- */

/* One side's pictures, on their way to its cloud or its cache. */
typedef struct {
    const Scorer *scorer;
    Engine *engine;
    Interruption *interruption;
    PictureSet *set; /* NULL if they are drawn */
    int64_t count;
    Cloud *cloud;
    RowCache *cache;
    int64_t non_finite; /* of this rank's drawn samples */

    /* Of the round at hand. */
    const Batch *own;
    bool *skipped;
    const void *drawn;
} Side;

static bool resize_picture(const void *context, int64_t slot, Error *error)
{
    const Side *side = context;
    Arena arena = {0};
    Picture picture = {0};
    bool read = true;
    if (side->set) {
        const int64_t index = draw_evenly(0, side->own->first + slot, side->count, picture_set_count(side->set));
        read = picture_set_read(&picture, &arena, side->set, index, error);
    } else {
        const Column column = model_picture_column(side->engine->model, &side->scorer->drawing.options);
        picture = picture_from_row(&arena, &column, side->drawn, slot);
    }
    side->skipped[slot] = !picture.pixels;
    if (picture.pixels)
        picture_copy_as_rgb((uint8_t *)side->own->columns[0] + slot * PICTURE_BYTES,
                            picture_stretch(&arena, picture, DINOV2_SIDE, DINOV2_SIDE));
    arena_free(&arena);
    return read;
}

static int64_t drawn_at_once(const Side *side)
{
    const BatchExecutable *samplers = side->engine->plan->samplers;
    return round_up(samplers[side->scorer->features].rows, samplers[side->scorer->drawing.sampler].rows);
}

static bool draw_pictures(Side *side, Arena *arena, Error *error)
{
    const Scorer *scorer = side->scorer;
    const int ranks = engine_data_group(side->engine).size;
    /* The first rank has the most, and every rank can tell how many that is. */
    const int64_t each = drawn_at_once(side), begun = int_min(side->own->first, side->count - 1);
    const int64_t most = int_min(each, side->count - begun / (ranks * each) * (ranks * each));
    Batch given = batch_new(arena, &scorer->conditions.schema, most);
    given.first = scorer->settings->sample.first + side->own->first;
    given.count = side->own->count;
    void *pictures = NULL;
    if (!conditions_fill(&scorer->conditions, &given, error) ||
        !drawing_run(&pictures, arena, side->engine, &scorer->drawing, &given, most, side->interruption, error))
        return false;
    const int64_t size = shape_count(model_picture_column(side->engine->model, &scorer->drawing.options).shape);
    for (int64_t i = 0; i < given.count; i++)
        side->non_finite += dtype_find_non_finite(DTYPE_F32, (float *)pictures + i * size, size) >= 0;
    side->drawn = pictures;
    return true;
}

static bool fill_pictures(void *context, const Batch *own, bool *skipped, Error *error)
{
    Side *side = context;
    side->own = own;
    side->skipped = skipped;
    Arena arena = {0};
    const int64_t threads = side->set && picture_set_is_serial(side->set) ? 1 : side->engine->hardware.threads;
    const bool filled = (side->set || draw_pictures(side, &arena, error)) &&
                        each_slot(own->count, threads, resize_picture, side, error);
    arena_free(&arena);
    return filled;
}

static bool take_features(void *context, Range rows, void *features, Error *error)
{
    const Side *side = context;
    if (side->cache)
        return row_cache_append(side->cache, features, range_length(rows), error);
    cloud_add(side->cloud, features, range_length(rows));
    return true;
}

static bool extract_features(Side *side, int64_t first, const char *unit, Error *error)
{
    Progress progress = progress_start(unit, first, side->count);
    const RowPass pass = {
        side->engine,
        side->scorer->features,
        {.columns = {{DINOV2_PICTURES, DTYPE_U8, .shape = SHAPE(3, DINOV2_SIDE, DINOV2_SIDE)}}, .column_count = 1},
        side->set ? 0 : drawn_at_once(side),
        fill_pictures,
        take_features,
        side,
        &progress,
        .interruption = side->interruption};
    const bool done = row_pass_run(&pass, (Range){first, side->count}, error);
    progress_break(&progress);
    return done;
}

/* ---- The two sides ---- */

static bool is_stopped(const Side *side)
{
    return side->interruption && side->interruption->stopped;
}

static const Dinov2Config *encoder_of(const Engine *engine)
{
    return features_of(engine->model)->component->spec;
}

static Cloud *cloud_for(Arena *arena, const Side *side)
{
    const uint64_t seed = (uint64_t)side->scorer->settings->sample.seed;
    return world_is_root(side->engine->world) ? cloud_new(arena, side->count, encoder_of(side->engine)->width, seed)
                                              : NULL;
}

static bool check_usable(const Side *side, Error *error)
{
    if (!side->cloud || !side->set || cloud_size(side->cloud) == side->count)
        return true;
    const int64_t skipped = side->count - cloud_size(side->cloud);
    const double allowed = side->scorer->settings->data.max_skipped;
    error_input(error, "%" PRId64 " of the %" PRId64 " pictures of %s cannot be used", skipped, side->count,
                picture_set_source(side->set));
    if ((double)skipped / (double)side->count > allowed)
        return error_input(error, "%s. Mend or remove them, or raise data.max_skipped from %g", error->message,
                           allowed);
    warning("%s, and are left out", error->message);
    return check_enough(cloud_size(side->cloud), picture_set_source(side->set), error);
}

static bool read_cached(const Side *side, Error *error)
{
    bool read = true;
    for (int64_t row = 0; read && side->cloud && row < side->count; row++) {
        Arena arena = {0};
        const void *features = NULL;
        read = row_cache_read(&features, &arena, side->cache, row, error);
        if (read)
            cloud_add(side->cloud, features, 1);
        arena_free(&arena);
    }
    return read;
}

static bool warn_of_imbalance(const Scorer *scorer, Error *error)
{
    const SampleSettings *sample = &scorer->settings->sample;
    double imbalance = 0;
    if (scorer->files || sample->classes.count || sample->inputs || !schema_find(&scorer->conditions.schema, "labels"))
        return true;
    if (!picture_set_imbalance(&imbalance, scorer->reference, error))
        return false;
    if (imbalance > 0.1)
        warning("samples take each class equally often, and the classes of %s differ in size, so even a perfect model "
                "would score worse than it should. --class cycles through a list, such as a,a,b",
                picture_set_source(scorer->reference));
    return true;
}

bool scorer_learn_reference(Scorer *scorer, Engine *engine, Interruption *interruption, Error *error)
{
    Side side = {scorer, engine, interruption, scorer->reference, .count = scorer->reference_count};
    const Dinov2Config *encoder = encoder_of(side.engine);
    const double facts[] = {FEATURES_VERSION, (double)side.count, side.engine->hardware.precision};
    const uint64_t key = XXH3_64bits_withSeed(facts, sizeof facts, scorer->checksum + picture_set_key(side.set));
    const RowCacheSpec spec = {"features", key, side.count, .bytes = encoder->width * (int64_t)sizeof(float)};
    RowCache cache;
    side.cache = &cache;
    bool good = row_cache_open(&cache, &scorer->arena, spec, &scorer->settings->data, side.engine->world, error) &&
                extract_features(&side, cache.done, "reference picture", error);
    if (good && !is_stopped(&side)) {
        scorer->real = side.cloud = cloud_for(&scorer->arena, &side);
        good = row_cache_finish(&cache, error) && read_cached(&side, error) && check_usable(&side, error) &&
               warn_of_imbalance(scorer, error);
    }
    row_cache_close(&cache);
    return good;
}

static bool score_samples(Scorer *scorer, Side *side, Scores *out, Error *error)
{
    if (!extract_features(side, 0, "scoring sample", error))
        return false;
    if (is_stopped(side))
        return true;
    if (world_any(side->engine->world, side->non_finite > 0))
        warning("some samples have values that are not finite, which are scored as black");
    return !side->cloud || (check_usable(side, error) && clouds_compare(out, side->cloud, scorer->real, error));
}

bool scorer_run(Scorer *scorer, Engine *engine, Interruption *interruption, Scores *out, Error *error)
{
    Arena arena = {0};
    Side samples = {scorer, engine, interruption, scorer->files, .count = scorer->count};
    samples.cloud = cloud_for(&arena, &samples);
    const bool scored = score_samples(scorer, &samples, out, error);
    arena_free(&arena);
    return scored;
}
