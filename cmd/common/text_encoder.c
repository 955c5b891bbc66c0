/* Loads each text encoder, and takes captions through it. */
#include "cmd/common/text_encoder.h"

#include "cmd/common/agreement.h"
#include "cmd/common/pass.h"
#include "cmd/common/tokens.h"

#include <string.h>
#include <xxhash.h>

/* Raise it whenever the same tokens and weights would give other results. */
enum { TEXT_VERSION = 1 };

bool text_is_wanted(const Dataset *set, bool wants_empty)
{
    return set && dataset_captions(set) && (wants_empty || dataset_caption(set, 0));
}

/* A caption at a time on each rank, and no tensor parallelism, so that its result does not depend on the layout. */
PlanRequest text_encoder_request(Arena *arena, const Model *model, const Settings *settings, const Column *column)
{
    const Sampling sampling = {model->sample_defaults, .count = INT32_MAX, .batch = 1};
    Parallel parallel = NOT_PARALLEL;
    parallel.offload = settings->parallel.offload;
    return (PlanRequest){model, .samplings = arena_copy(arena, &sampling, sizeof sampling), .sampling_count = 1,
                         .segment = model_encoder_of(model, column->name),
                         .parallel = arena_copy(arena, &parallel, sizeof parallel)};
}

RowCacheSpec text_cache_spec(const Captions *captions, int column, DType precision)
{
    const Column *made = &captions->columns.columns[column];
    return (RowCacheSpec){made->name, .rows = captions->texts.count,
                          .bytes = shape_count(made->shape) * dtype_bytes(precision), .everywhere = true,
                          .of_text = true};
}

/* One set's texts. */
typedef struct {
    Captions *captions;
    Batch tokens;
    EncodedTexts *encoded; /* by the encoder at hand */
} Job;

typedef LIST(Job) Jobs;

/* One encoder. */
typedef struct {
    Encoder *how;
    const DataOptions *options;
    int column;
    PlanRequest request;
    uint64_t checksum;
    Engine engine;
} Encoding;

// NOLINTNEXTLINE(readability-non-const-parameter)
static bool copy_tokens(void *context, const Batch *own, bool *skipped, Error *error)
{
    (void)skipped, (void)error;
    const Batch *all = &((const Job *)context)->tokens;
    for (int i = 0; i < all->schema->column_count; i++) {
        const int64_t bytes = column_bytes(&all->schema->columns[i]);
        memcpy(own->columns[i], (const char *)all->columns[i] + own->first * bytes, (size_t)(own->count * bytes));
    }
    return true;
}

static bool keep_results(void *context, Range rows, void *results, Error *error)
{
    const Job *job = context;
    EncodedTexts *encoded = job->encoded;
    const int64_t size = encoded->cache.spec.bytes / dtype_bytes(encoded->dtype);
    const int64_t bad = dtype_find_non_finite(encoded->dtype, results, range_length(rows) * size);
    return bad < 0 ? row_cache_append(&encoded->cache, results, range_length(rows), error)
                   : error_input(error, "it gives numbers that are not finite for '%.80s'; check its weights",
                                 job->captions->texts.items[rows.begin + bad / size]);
}

static uint64_t key_of(const Encoding *encoding, const Job *job)
{
    const int64_t facts[] = {TEXT_VERSION, job->encoded->dtype, job->tokens.count};
    uint64_t key = XXH3_64bits_withSeed(facts, sizeof facts, encoding->checksum);
    for (int i = 0; i < job->tokens.schema->column_count; i++)
        key = XXH3_64bits_withSeed(job->tokens.columns[i],
                                   (size_t)(job->tokens.count * column_bytes(&job->tokens.schema->columns[i])), key);
    return key;
}

static bool fill_cache(Encoding *encoding, Job *job, Error *error)
{
    Encoder *how = encoding->how;
    const Range missing = {job->encoded->cache.done, job->tokens.count};
    if (range_length(missing) == 0)
        return true;
    if (!encoder_load(how, &encoding->engine, encoding->request, error))
        return false;
    Progress progress = progress_start(text_format(how->arena, "%s caption", encoding->request.segment->name),
                                       missing.begin, missing.end);
    const RowPass pass = {&encoding->engine, 0,   *job->tokens.schema, .fill = copy_tokens,
                          keep_results,      job, &progress,           .interruption = how->interruption};
    const bool filled = row_pass_run(&pass, missing, error);
    progress_break(&progress);
    return filled && (!how->interruption || !how->interruption->stopped || error_stopped(error, "encoding captions"));
}

static bool encode_jobs(Encoding *encoding, Jobs jobs, Error *error)
{
    Encoder *how = encoding->how;
    if (!encoder_settle_precision(how, &encoding->engine, error))
        return false;
    for (Job *job = jobs.items; job < jobs.items + jobs.count; job++) {
        job->encoded = &job->captions->encoded[encoding->column];
        job->encoded->dtype = precision_dtype(how->hardware->precision);
        RowCacheSpec spec = text_cache_spec(job->captions, encoding->column, job->encoded->dtype);
        spec.key = key_of(encoding, job);
        if (!row_cache_open(&job->encoded->cache, how->arena, spec, encoding->options, how->world, error) ||
            !fill_cache(encoding, job, error) || !row_cache_finish(&job->encoded->cache, error))
            return false;
    }
    return engine_disconnect(&encoding->engine, error);
}

bool text_encode_sets(Encoder *how, const Model *model, const Settings *settings, Datasets sets, bool wants_empty,
                      Error *error)
{
    Jobs jobs = {0};
    for (int64_t i = 0; i < sets.count; i++) {
        if (!text_is_wanted(sets.items[i], wants_empty))
            continue;
        Job job = {.captions = dataset_captions(sets.items[i])};
        if (!agree_on_prompts(how->world, &job.captions->texts, error) ||
            !tokens_make(&job.tokens, how->arena, model, job.captions->texts, TEXTS_ARE_CAPTIONS,
                         model->sample_defaults.text_length, error))
            return false;
        LIST_PUSH(how->arena, jobs, job);
    }
    const Schema *columns = jobs.items ? &jobs.items[0].captions->columns : &(Schema){0};
    for (int i = 0; i < columns->column_count; i++) {
        Encoding encoding = {how, &settings->data, i,
                             .request = text_encoder_request(how->arena, model, settings, &columns->columns[i])};
        if (!encoder_identify(&encoding.checksum, how, &encoding.request, error))
            return false;
        const bool encoded = encode_jobs(&encoding, jobs, error);
        engine_close(&encoding.engine);
        if (!encoded)
            return error->fault != FAULT_STOPPED &&
                   error_context(error, "%s's %s", model_title(model), encoding.request.segment->name);
    }
    return true;
}
