/* Settles what was left as `auto`, by building plans and reading their memory. */
#include "parallel/graphs.h"

#include <inttypes.h>

enum {
    AUTO_SAMPLE_BATCH =
        16, /* sampling gains little from more, and a fixed limit keeps its memory apart from the count */
    MICRO_BATCHES_PER_STAGE = 4, /* with so many, a pipeline's bubble is under a fifth of the step */
    MOST_PASSES = 1 << 15,       /* of a micro-batch through a block, on a rank. So many take gigabytes to plan. */
    CHEAP_TO_PLAN = 32,          /* times fewer passes than that */
};

typedef struct {
    const Backend *backend;
    const PlanRequest *request;
    PlanChoice choice;
    bool sketch;
    GraphStore *graphs;
} Search;

typedef struct {
    int64_t device, host;
} Need;

/* Earlier ranks hold more micro-batches. So the next that may be fuller has more layers than all before it, or is the
 * last, with the head. */
static int next_suspect(const Plan *plan, int rank)
{
    const int ranks = (int)plan->parallel.pp;
    int next = rank + 1;
    while (next < ranks - 1 && stages_layers(&plan->stages, next, ranks) <= stages_layers(&plan->stages, rank, ranks))
        next++;
    return next;
}

/* Of the fullest rank. Only those of a pipeline differ. */
static Need need_of(const Search *search)
{
    const Mesh mesh = request_mesh(search->request, 0);
    const Group pipeline = mesh_group(&mesh, AXIS_PIPELINE);
    const bool one_memory = search->backend->host == search->backend;
    Need need = {0};
    for (int i = 0, next; i < pipeline.size; i = next) {
        Plan *plan =
            plan_from_graphs(search->backend, search->graphs, search->choice, group_rank(&pipeline, i), search->sketch);
        const int64_t host = plan->memory.host - plan->memory.snapshot;
        need.device = int_max(need.device, plan->memory.total + (one_memory ? host : 0));
        need.host = int_max(need.host, host);
        next = search->sketch ? next_suspect(plan, i) : i + 1;
        plan_free(plan);
    }
    return need;
}

/* Moves one field of the choice as near to `best` as `limit` allows, or to `leanest` if nothing fits. */
static void settle(Search *search, int64_t *field, int64_t best, int64_t leanest, int64_t limit)
{
    *field = best;
    if (best == leanest || need_of(search).device <= limit)
        return;
    int64_t too_big = best, fits = leanest;
    while (fits - too_big > 1 || too_big - fits > 1) {
        *field = (too_big + fits) / 2;
        *(need_of(search).device <= limit ? &fits : &too_big) = *field;
    }
    *field = fits;
}

static int64_t most_micro_batches(const PlanRequest *request)
{
    return MOST_PASSES * request_parallel(request).pp / request->model->blocks;
}

/* Into how many micro-batches a rank's samples can be cut at no cost in speed. Each one goes through all the weights,
 * which takes twice the rows to pay for in bf16, and more than any rows do if it must also fetch or reduce them. */
static int64_t free_micro_batches(const Backend *backend, const PlanRequest *request, int64_t samples)
{
    const Parallel parallel = request_parallel(request);
    const bool sharded = parallel.data >= SHARD_GRADIENTS && samples < request->training->batch;
    if (!backend->ample_rows || sharded || parallel.offload)
        return 1;
    /* In a wide model half as many rows are enough work for a kernel, and memory counts for more. */
    enum { WIDE = 512 };
    const int64_t rows = backend->ample_rows * (request->precision == DTYPE_BF16 ? 2 : 1) /
                         (request->model->traits.width >= WIDE ? 2 : 1);
    const int64_t count = samples / divide_up(rows, request->model->rows);
    return int_max(1, int_min(count, most_micro_batches(request) / CHEAP_TO_PLAN));
}

int64_t plan_largest_micro_batch(const Backend *backend, const PlanRequest *request)
{
    const Mesh mesh = request_mesh(request, 0);
    const int64_t samples = request->training->batch / mesh_group(&mesh, AXIS_DATA).size, pp = mesh.size[AXIS_PIPELINE];
    const int64_t needed = pp == 1 ? 1 : MICRO_BATCHES_PER_STAGE * pp;
    return divide_up(samples, int_max(needed, free_micro_batches(backend, request, samples)));
}

/* Accumulating over smaller micro-batches costs almost nothing, and recomputing a third more work. So blocks are
 * recomputed only if the smallest micro-batch allowed cannot fit otherwise. */
static void choose(Search *search)
{
    const Backend *backend = search->backend;
    const PlanRequest *request = search->request;
    const Training *training = request->training;
    const int64_t layers = range_length(model_layers(request->model));
    PlanChoice *choice = &search->choice;
    *choice = (PlanChoice){.micro_batch = 1, .sample_batch = 1};
    if (training && training->micro_batch != OPTION_AUTO)
        choice->micro_batch = int_min(training->micro_batch, training->batch);
    if (training && training->recompute == OPTION_AUTO)
        settle(search, &choice->recompute, 0, layers, backend->memory_bytes);
    else if (training)
        choice->recompute = int_min(training->recompute, layers);

    /* Where even the least is more than ample, half of what is left will do. */
    const int64_t least = need_of(search).device;
    const int64_t limit = least <= backend->ample_bytes ? backend->ample_bytes : (least + backend->memory_bytes) / 2;
    if (training && training->micro_batch == OPTION_AUTO)
        settle(search, &choice->micro_batch, plan_largest_micro_batch(backend, request), 1, limit);
    if (request->sampling_count > 0 || request->evaluation)
        settle(search, &choice->sample_batch, AUTO_SAMPLE_BATCH, 1, limit);
}

static int64_t micro_batch_count(const PlanRequest *request, PlanChoice choice)
{
    const Mesh mesh = request_mesh(request, 0);
    return request->training
               ? divide_up(request->training->batch / mesh_group(&mesh, AXIS_DATA).size, choice.micro_batch)
               : 1;
}

bool plan_is_too_long(const PlanRequest *request, PlanChoice choice)
{
    return micro_batch_count(request, choice) > most_micro_batches(request);
}

/* Searches among sketches, and only if the whole program then proves them wrong, among whole programs. */
static Need choose_and_check(Search *search)
{
    search->sketch = true;
    choose(search);
    const Need sketched = need_of(search);
    if (sketched.device > search->backend->memory_bytes || plan_is_too_long(search->request, search->choice))
        return sketched;
    search->sketch = false;
    const Need need = need_of(search);
    if (need.device <= search->backend->memory_bytes)
        return need;
    choose(search);
    return need_of(search);
}

static Need choose_exactly(Search *search)
{
    GraphStore graphs;
    graphs_open(&graphs, search->request, 0);
    search->graphs = &graphs;
    const Need need = choose_and_check(search);
    search->graphs = NULL;
    graphs_close(&graphs);
    return need;
}

static bool need_fits(const Backend *backend, Need need)
{
    return need.device <= backend->memory_bytes && need.host <= backend->host->memory_bytes;
}

bool plan_fit(PlanChoice *out, const Backend *backend, const PlanRequest *request)
{
    Search search = {.backend = backend, .request = request};
    const Need need = choose_exactly(&search);
    *out = search.choice;
    return need_fits(backend, need) && !plan_is_too_long(request, *out);
}

/* The settings that the user has fixed and that, left to the planner, would fit, each followed by a space. NULL if
 * none would. */
static const char *leaner_settings(Arena *arena, const Backend *backend, PlanRequest request, int64_t *least)
{
    Training training = request.training ? *request.training : (Training){0};
    training.micro_batch = training.recompute = OPTION_AUTO;
    request.training = request.training ? &training : NULL;
    Sampling *samplings = arena_copy(arena, request.samplings, (size_t)request.sampling_count * sizeof *samplings);
    bool lowers_batch = false;
    for (int64_t i = 0; i < request.sampling_count; i++) {
        lowers_batch |= samplings[i].batch > 1;
        samplings[i].batch = samplings[i].batch > 1 ? OPTION_AUTO : samplings[i].batch;
    }
    request.samplings = samplings;

    Search search = {.backend = backend, .request = &request};
    const Need need = choose_exactly(&search);
    *least = need.device;
    if (!need_fits(backend, need) || plan_is_too_long(&request, search.choice))
        return NULL;
    if (!request.training)
        return lowers_batch ? text_format(arena, "sample.batch=%" PRId64 " ", search.choice.sample_batch) : "";
    return text_format(arena, "train.micro_batch=%" PRId64 " train.recompute=%s ", search.choice.micro_batch,
                       search.choice.recompute ? "block" : "none");
}

/* Tries the layout as it is, then with its weights sharded, then with them offloaded. */
static const char *remedy(Arena *arena, const Backend *backend, PlanRequest request)
{
    int64_t least = 0, unused = 0;
    const char *settings = leaner_settings(arena, backend, request, &least);
    if (settings)
        return text_format(arena, "%swould fit", settings);
    PlanRequest bare = request;
    Parallel parallel = request_parallel(&request);
    request.parallel = &parallel;
    parallel.data = SHARD_WEIGHTS;
    settings = leaner_settings(arena, backend, request, &unused);
    if (settings)
        return text_format(arena, "parallel.data=fsdp %swould fit", settings);
    parallel.offload = true;
    settings = leaner_settings(arena, backend, request, &unused);
    if (settings)
        return text_format(arena, "parallel.offload=true %swould fit", settings);
    bare.sampling_count = 0;
    settings = request.training && request.sampling_count ? leaner_settings(arena, backend, bare, &unused) : NULL;
    if (settings)
        return text_format(arena, "preview.every=0 score.every=0 %swould fit", settings);
    if (least <= backend->memory_bytes)
        return "lower train.batch, or use more machines";
    return text_format(arena, "even one sample at a time needs %s, so use a smaller model or more machines",
                       text_bytes(least).text);
}

bool plan_check_weights_fit(const Backend *backend, const PlanRequest *request, Error *error)
{
    int64_t bytes = 0;
    for (int64_t i = 0; i < request->model->parameters.count; i++) {
        const Parameter *parameter = &request->model->parameters.items[i];
        const DType storage = parameter_is_frozen(parameter) ? parameter->storage : DTYPE_NONE;
        bytes += plan_needs(request, i)
                     ? shape_count(parameter->shape) * dtype_bytes(storage ? storage : request->precision)
                     : 0;
    }
    const int64_t each = bytes / int_max(1, request->ranks);
    return each <= backend->memory_bytes || each - backend->memory_bytes <= backend->host->memory_bytes ||
           error_input(
               error, "the weights alone take %s, which no layout fits in memory; use a smaller model or more machines",
               text_bytes(bytes).text);
}

bool plan_check_layout(const PlanRequest *request, Error *error)
{
    const Parallel parallel = request_parallel(request);
    return request_segment(request) != request->model->sampler ||
           layout_check(&parallel, request->model, (int)int_max(1, request->ranks),
                        request->training ? request->training->batch : 0, error);
}

bool plan_choose(PlanChoice *out, const Backend *backend, const PlanRequest *request, Error *error)
{
    if (!plan_check_layout(request, error))
        return false;
    Search search = {.backend = backend, .request = request};
    const Need need = choose_exactly(&search);
    *out = search.choice;
    const char *each = request->ranks > 1 ? " on each rank" : "";
    if (need.device > backend->memory_bytes) {
        Arena arena = {0};
        error_input(error, "this needs %s of memory%s, and the %s has %s for it; %s", text_bytes(need.device).text,
                    each, backend->host == backend ? "CPU" : "GPU", text_bytes(backend->memory_bytes).text,
                    remedy(&arena, backend, *request));
        arena_free(&arena);
        return false;
    }
    if (plan_is_too_long(request, *out))
        return error_input(error,
                           "a step would have %" PRId64 " micro-batches of %" PRId64
                           ", and this model's may have %" PRId64 "; "
                           "lower train.batch, raise train.micro_batch, or use more data-parallel ranks",
                           micro_batch_count(request, *out), out->micro_batch, most_micro_batches(request));
    return need.host <= backend->host->memory_bytes ||
           error_input(error,
                       "this needs %s of host memory%s, and there is %s for it; use more machines, or offload less",
                       text_bytes(need.host).text, each, text_bytes(backend->host->memory_bytes).text);
}
