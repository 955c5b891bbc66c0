/* Loads the encoder, and takes pictures through it. */
#include "cmd/common/encoder.h"

#include "cmd/common/agreement.h"
#include "cmd/common/pass.h"
#include "data/latents.h"

#include <assert.h>
#include <inttypes.h>
#include <xxhash.h>

/* Raise it whenever the same pictures and weights would give other latents. */
enum { LATENTS_VERSION = 1 };

PlanRequest encoder_request(Arena *arena, const VaeConfig *vae, Column images)
{
    Model *model = ARENA_NEW(arena, Model, 1);
    Error impossible;
    const bool opened =
        model_open(model, arena, &vae_encoder_kind, vae, &(Schema){"", {images}, .column_count = 1}, &impossible);
    assert(opened);
    /* A picture at a time on each rank, so that its latents do not depend on its neighbours, or on the ranks. */
    const Sampling sampling = {.count = INT32_MAX, .batch = 1};
    return (PlanRequest){model, .samplings = arena_copy(arena, &sampling, sizeof sampling), .sampling_count = 1};
}

Encoder trained_encoder(Trained *trained, const Invocation *call)
{
    return (Encoder){call->arena,
                     call->world,
                     vae_of(&trained->model),
                     &trained->settings.run.hardware,
                     trained->folder,
                     .recorded = &trained->checkpoint.frozen};
}

bool encoder_identify(uint64_t *checksum, Encoder *encoder, const PlanRequest *request, Error *error)
{
    const char *name = request_segment(request)->component->name;
    if (!frozen_as_read(&encoder->used, name)) {
        const WeightSources sources = engine_sources(encoder->arena, request, (WeightSource){0});
        FrozenList found;
        if (!check_weights(encoder->world, request->model, &sources, error) ||
            !frozen_identify(&found, encoder->arena, request->model, &sources, encoder->world, error) ||
            (encoder->recorded && !frozen_check(&found, encoder->recorded, encoder->folder, error)))
            return false;
        frozen_merge(&encoder->used, encoder->arena, &found);
    }
    *checksum = frozen_as_read(&encoder->used, name)->checksum;
    return true;
}

static bool identify_vae(uint64_t *checksum, Encoder *encoder, Column images, Error *error)
{
    const PlanRequest request = encoder_request(encoder->arena, encoder->vae, images);
    return encoder_identify(checksum, encoder, &request, error) || error_context(error, "the VAE's encoder");
}

static Column images_of(const Dataset *dataset)
{
    return *schema_find(dataset_schema(dataset), "images");
}

bool encoder_check(Encoder *encoder, const Dataset *dataset, Error *error)
{
    return latents_views(dataset).count == 0 || identify_vae(&(uint64_t){0}, encoder, images_of(dataset), error);
}

static bool open_engine(Encoder *encoder, Engine *engine, Error *error)
{
    if (engine->backend)
        return true;
    const bool opened = engine_open(engine, *encoder->hardware, encoder->world, error);
    *encoder->hardware = engine->hardware;
    return opened;
}

bool encoder_settle_precision(Encoder *encoder, Engine *engine, Error *error)
{
    return encoder->hardware->precision != PRECISION_AUTO || open_engine(encoder, engine, error);
}

bool encoder_load(Encoder *encoder, Engine *engine, PlanRequest request, Error *error)
{
    if (engine->runtime)
        return true;
    const WeightSources sources = engine_sources(encoder->arena, &request, (WeightSource){0});
    return open_engine(encoder, engine, error) && engine_plan(engine, request, error) &&
           engine_allocate(engine, error) && engine_load(engine, &sources, error);
}

static bool load(Encoder *encoder, Engine *engine, Column images, Error *error)
{
    return encoder_load(encoder, engine, encoder_request(encoder->arena, encoder->vae, images), error) ||
           error_context(error, "the VAE's encoder");
}

/* ---- A data set ---- */

typedef struct {
    Encoder *encoder;
    Engine engine;
    const Dataset *pictures;
    View view;
    RowCache *cache;
    uint64_t checksum;
} Encoding;

// NOLINTNEXTLINE(readability-non-const-parameter)
static bool read_pictures(void *context, const Batch *own, bool *skipped, Error *error)
{
    (void)skipped;
    const Encoding *encoding = context;
    for (int64_t slot = 0; slot < own->count; slot++)
        if (!dataset_read(encoding->pictures, own->first + slot, encoding->view, own, slot, error))
            return false;
    return true;
}

static bool keep_latents(void *context, Range rows, void *made, Error *error)
{
    float *results = made;
    const Encoding *encoding = context;
    const VaeConfig *vae = encoding->encoder->vae;
    const int64_t size = encoding->cache->spec.bytes / (int64_t)sizeof(float);
    const int64_t bad = dtype_find_non_finite(DTYPE_F32, results, range_length(rows) * size);
    if (bad >= 0)
        return error_input(error, "%s: the latents of row %" PRId64 " are not finite; mend that picture, or check %s",
                           dataset_schema(encoding->pictures)->source, rows.begin + bad / size, vae->weights);
    for (int64_t i = 0; i < range_length(rows); i++)
        vae_posterior(vae, results + i * size, size / 2 / vae->channels);
    return row_cache_append(encoding->cache, results, range_length(rows), error);
}

static uint64_t key_of(const Encoding *encoding)
{
    const Encoder *encoder = encoding->encoder;
    const double facts[] = {LATENTS_VERSION, encoder->hardware->precision};
    return XXH3_64bits_withSeed(facts, sizeof facts,
                                encoding->checksum + dataset_pictures_key(encoding->pictures, encoding->view));
}

/* The view is number `index` of `count`, which share the progress bar. */
static bool fill_cache(Encoding *encoding, int index, int count, Error *error)
{
    Encoder *encoder = encoding->encoder;
    const Range missing = {encoding->cache->done, encoding->cache->spec.rows};
    if (range_length(missing) == 0)
        return true;
    const Column images = images_of(encoding->pictures);
    const bool is_first = !encoding->engine.runtime;
    if (!load(encoder, &encoding->engine, images, error))
        return false;
    if (count > 1 && is_first)
        note("each of %" PRId64 " pictures is encoded %d times, for data.flip and data.crop\n", missing.end, count);
    Progress progress = progress_start("encoding picture", index * missing.end + missing.begin, count * missing.end);
    const RowPass pass = {&encoding->engine,
                          0,
                          {.columns = {images}, .column_count = 1},
                          .fill = read_pictures,
                          keep_latents,
                          encoding,
                          &progress,
                          index * missing.end,
                          encoder->interruption};
    const bool filled = row_pass_run(&pass, missing, error);
    progress_break(&progress);
    return filled &&
           (!encoder->interruption || !encoder->interruption->stopped || error_stopped(error, "encoding pictures"));
}

static bool encode_views(Encoding *encoding, const Dataset *dataset, const DataOptions *options, Error *error)
{
    Encoder *encoder = encoding->encoder;
    const Views views = latents_views(dataset);
    for (int i = 0; i < views.count; i++) {
        if (!identify_vae(&encoding->checksum, encoder, images_of(dataset), error) ||
            !encoder_settle_precision(encoder, &encoding->engine, error))
            return false;
        encoding->view = views.items[i];
        encoding->cache = latents_cache(dataset, encoding->view);
        RowCacheSpec spec = latents_cache_spec(dataset);
        spec.key = key_of(encoding);
        if (!row_cache_open(encoding->cache, encoder->arena, spec, options, encoder->world, error) ||
            !fill_cache(encoding, i, views.count, error) || !row_cache_finish(encoding->cache, error))
            return false;
    }
    return engine_disconnect(&encoding->engine, error);
}

bool encoder_encode_set(Encoder *encoder, const Dataset *dataset, const DataOptions *options, Error *error)
{
    bool encoded = true;
    for (int64_t shape = 0; encoded && shape < dataset_shape_count(dataset); shape++) {
        const Dataset *samples = dataset_of_shape(dataset, shape);
        Encoding encoding = {encoder, .pictures = latents_pictures(encoder->arena, samples)};
        encoded = encode_views(&encoding, samples, options, error);
        engine_close(&encoding.engine);
    }
    return encoded;
}

/* ---- A picture to start from ---- */

bool encoder_encode_start(Encoder *encoder, const Model *model, SampleOptions *options, Error *error)
{
    if (!options->pixels)
        return true;
    const Schema schema = {.columns = {model_picture_column(model, options)}, .column_count = 1};
    const Column sample = model_sample_column(model, options);
    const int64_t size = shape_count(sample.shape);
    float *latents = ARENA_NEW(encoder->arena, float, 2 * size);
    const Batch picture = {&schema, .count = world_is_root(encoder->world), {(void *)options->pixels}};
    Engine engine = {0};
    const bool encoded = identify_vae(&(uint64_t){0}, encoder, schema.columns[0], error) &&
                         load(encoder, &engine, schema.columns[0], error) &&
                         engine_sample_own(&engine, 0, &picture, 1, NULL, latents, error) &&
                         engine_disconnect(&engine, error);
    engine_close(&engine);
    if (!encoded)
        return error_context(error, "image");
    world_broadcast(encoder->world, latents, size * (int64_t)sizeof *latents);
    vae_posterior(encoder->vae, latents, size / encoder->vae->channels);
    for (int64_t i = 0; i < size; i++)
        latents[i] /= (float)sample.scale;
    options->image = latents;
    return true;
}
