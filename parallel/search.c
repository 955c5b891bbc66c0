/* Goes through the layouts, from the plainest up, and passes over those that cannot beat one already tried. */
#include "parallel/search.h"

typedef struct {
    Arena *arena;
    const Backend *backend;
    PlanRequest request;
    const Machine *machine;
    Candidates found;
} Search;

static bool is_open(const Search *search, LayoutKey key)
{
    return search->request.parallel->open >> key & 1;
}

static void add_ranked(Search *search, Candidate candidate)
{
    LIST_PUSH(search->arena, search->found, candidate);
    Candidate *at = &search->found.items[search->found.count - 1];
    for (; at > search->found.items && at[-1].forecast.seconds > candidate.forecast.seconds; at--)
        at[0] = at[-1];
    *at = candidate;
}

typedef enum { FIT_NOT, FIT_TIGHT, FIT_ROOMY } Fit;

static Fit try_layout(Search *search, Parallel parallel)
{
    PlanRequest request = search->request;
    request.parallel = &parallel;
    Error error;
    PlanChoice choice;
    if (!layout_check(&parallel, request.model, request.ranks, request.training->batch, &error) ||
        !plan_fit(&choice, search->backend, &request))
        return FIT_NOT;
    add_ranked(search,
               (Candidate){parallel, forecast_make(search->arena, search->backend, &request, choice, search->machine)});
    return choice.recompute == 0 && choice.micro_batch >= plan_largest_micro_batch(search->backend, &request)
               ? FIT_ROOMY
               : FIT_TIGHT;
}

/* Sharding gradients or weights only adds traffic once there is room for the whole batch, and offload once anything
 * fits. */
static void try_data_modes(Search *search, Parallel parallel)
{
    const int64_t data = search->request.ranks / (parallel.tp * parallel.pp),
                  shards = search->machine->per_machine / parallel.tp;
    const bool varies = is_open(search, LAYOUT_DATA) && data > 1 && !parallel.offload;
    Fit best = FIT_NOT;
    for (Sharding mode = SHARD_NOTHING; mode <= SHARD_WEIGHTS && (mode <= SHARD_OPTIMIZER || best != FIT_ROOMY);
         mode++) {
        if (!varies && mode != parallel.data)
            continue;
        Parallel sharded = parallel;
        sharded.data = mode;
        const Fit fit = try_layout(search, sharded);
        best = fit > best ? fit : best;
        /* Shards that stay within a machine are gathered over its fast links. */
        sharded.replicas = shards > 1 && data % shards == 0 ? data / shards : 1;
        if (mode == SHARD_WEIGHTS && is_open(search, LAYOUT_REPLICAS) && sharded.replicas > 1)
            try_layout(search, sharded);
    }
    if (best != FIT_ROOMY && is_open(search, LAYOUT_OFFLOAD) && search->backend->host != search->backend &&
        (best == FIT_NOT || search->request.ranks == 1)) {
        parallel.offload = true;
        try_layout(search, parallel);
    }
}

static void try_split(Search *search, int64_t tp, int64_t pp)
{
    Parallel parallel = *search->request.parallel;
    if ((!is_open(search, LAYOUT_TP) && tp != parallel.tp) || (!is_open(search, LAYOUT_PP) && pp != parallel.pp) ||
        (is_open(search, LAYOUT_TP) && tp > search->machine->per_machine))
        return;
    parallel.tp = tp;
    parallel.pp = pp;
    parallel.sequence = is_open(search, LAYOUT_SEQUENCE) ? tp > 1 : parallel.sequence;
    try_data_modes(search, parallel);
}

/* Interleaving trades a shorter bubble for more traffic and memory, which is worth trying on the best pipeline alone.
 */
static void try_interleaving(Search *search)
{
    for (int64_t i = 0; i < search->found.count && is_open(search, LAYOUT_VIRTUAL_STAGES); i++) {
        Parallel parallel = search->found.items[i].parallel;
        if (parallel.pp == 1)
            continue;
        for (parallel.virtual_stages = 2; parallel.virtual_stages <= 5; parallel.virtual_stages++)
            try_layout(search, parallel);
        return;
    }
}

/* Once a pipeline is clearly slower than a shorter one, a longer one, with its larger bubble, will be too. */
static bool is_hopeless(const Search *search, int64_t pp)
{
    const Candidate *found = search->found.items;
    for (int64_t i = 0; i < search->found.count; i++)
        if (found[i].parallel.pp == pp)
            return found[i].forecast.seconds > 1.15 * found[0].forecast.seconds;
    return false;
}

Candidates layouts_search(Arena *arena, const Backend *backend, const PlanRequest *request, const Machine *machine)
{
    Search search = {.arena = arena, .backend = backend, .request = *request, .machine = machine};
    const Model *model = request->model;
    for (int64_t pp = 1; pp <= int_min(request->ranks, model->blocks); pp++) {
        for (int64_t tp = 1; tp <= int_min(request->ranks / pp, model->traits.parts); tp++)
            if (request->ranks % (tp * pp) == 0 && model->traits.parts % tp == 0)
                try_split(&search, tp, pp);
        if (is_hopeless(&search, pp))
            break;
    }
    try_interleaving(&search);
    return search.found;
}

Candidates layouts_search_freely(Arena *arena, const Backend *backend, const PlanRequest *request,
                                 const Machine *machine)
{
    Parallel parallel = NOT_PARALLEL;
    parallel.open = ~0U;
    Training training = *request->training;
    training.micro_batch = training.recompute = OPTION_AUTO;
    PlanRequest unbound = *request;
    unbound.parallel = &parallel;
    unbound.training = &training;
    return layouts_search(arena, backend, &unbound, machine);
}

NameList layouts_warn_if_held_back(Arena *arena, const Backend *backend, const PlanRequest *request,
                                   const Machine *machine, const Candidate *chosen)
{
    const Parallel *given = request->parallel;
    const Training *training = request->training;
    NameList keys = {0};
    if (given->open == (1U << LAYOUT_KEYS) - 1 && training->micro_batch == OPTION_AUTO &&
        training->recompute == OPTION_AUTO)
        return keys;
    const Candidates all = layouts_search_freely(arena, backend, request, machine);
    if (all.count == 0 || (chosen && chosen->forecast.seconds <= 1.01 * all.items[0].forecast.seconds))
        return keys;
    const Candidate *best = &all.items[0];
    const char *remedy = "";
    for (int key = 0; key < LAYOUT_KEYS; key++) {
        const Option *option = &parallel_options[key];
        const char *wanted = option_text(arena, option, &best->parallel);
        if (given->open >> key & 1 || text_equal(option_text(arena, option, given), wanted))
            continue;
        LIST_PUSH(arena, keys, text_format(arena, "parallel.%s", option->key));
        remedy = text_format(arena, "%s parallel.%s=%s", remedy, option->key, wanted);
    }
    const PlanChoice *choice = &best->forecast.choice;
    const bool holds[] = {training->micro_batch != OPTION_AUTO && training->micro_batch != choice->micro_batch,
                          training->recompute != OPTION_AUTO && training->recompute != choice->recompute};
    for (int i = 0; i < COUNT_OF(holds); i++) {
        if (!holds[i])
            continue;
        LIST_PUSH(arena, keys, i == 0 ? "train.micro_batch" : "train.recompute");
        remedy = text_format(arena, "%s %s=auto", remedy, keys.items[keys.count - 1]);
    }
    if (keys.count)
        warning(
            "parallel.auto keeps the keys that are set, and %s hold%s it back from a layout that %s; take %s out, or "
            "give%s",
            text_join(arena, keys.items, keys.count, " and "), keys.count == 1 ? "s" : "",
            chosen ? text_format(arena, "is estimated to be %.2f times as fast",
                                 chosen->forecast.seconds / best->forecast.seconds)
                   : "works",
            keys.count == 1 ? "it" : "them", remedy);
    return keys;
}

bool layouts_best(Candidate *out, Arena *arena, const Backend *backend, const PlanRequest *request,
                  const Machine *machine, Error *error)
{
    const Candidates found = layouts_search(arena, backend, request, machine);
    layouts_warn_if_held_back(arena, backend, request, machine, found.items);
    if (found.count > 0) {
        *out = found.items[0];
        return true;
    }
    /* The layout as it is written has a reason to give, unless it is one that the search passes over. */
    PlanChoice choice;
    if (!plan_choose(&choice, backend, request, error))
        return error_context(error, "parallel.auto found no layout that works");
    *out = (Candidate){*request->parallel, forecast_make(arena, backend, request, choice, machine)};
    return true;
}
