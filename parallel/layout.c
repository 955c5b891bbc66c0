/* The keys of a layout, the rules between them, and the mesh that they make. */
#include "parallel/layout.h"

#include "core/graph/component.h"

#include <inttypes.h>
#include <stdio.h>

const char *const sharding_names[] = {"ddp", "zero1", "zero2", "fsdp", NULL};
const char *const pipeline_names[] = {"1f1b", "gpipe", NULL};

const Option parallel_options[] = {
    {"data", OPTION_CHOICE(Parallel, data, sharding_names), .fallback = "ddp",
     .help = "what data-parallel ranks share out: nothing; the moments; gradients too; weights too"},
    {"replicas", OPTION_INT(Parallel, replicas), .fallback = "1", .min = 1, .max = MOST_RANKS,
     .help = "shards within this many groups of neighbouring ranks, and replicates across them (HSDP)"},
    {"offload", OPTION_BOOL(Parallel, offload), .fallback = "false",
     .help = "keeps weights, gradients and moments in host memory, sharded whatever data says"},
    {"tp", OPTION_INT(Parallel, tp), .fallback = "1", .min = 1, .max = MOST_RANKS,
     .help = "ranks that split each layer"},
    {"sequence", OPTION_BOOL(Parallel, sequence), .fallback = "false",
     .help = "with tp: splits what lies between the matmuls too, by token"},
    {"pp", OPTION_INT(Parallel, pp), .fallback = "1", .min = 1, .max = MOST_RANKS,
     .help = "ranks that share out the layers, as a pipeline"},
    {"virtual_stages", OPTION_INT(Parallel, virtual_stages), .fallback = "1", .min = 1, .max = 1000,
     .help = "with pp: stages on each rank; more than one interleaves them, which shortens the bubble"},
    {"pipeline", OPTION_CHOICE(Parallel, pipeline, pipeline_names), .fallback = "1f1b",
     .help = "with pp: the schedule. gpipe keeps every micro-batch's activations, and 1f1b only a few"},
    {"auto", OPTION_BOOL(Parallel, automatic), .fallback = "false",
     .help = "gives the keys above that are not set the values with the fastest estimated step"},
    {"hardware", OPTION_PATH(Parallel, hardware), .fallback = "null",
     .help = "what estimates are for: a100, h100, h200, b200, l40s, rtx4090, rtx4060, cpu, or a file"},
    {0},
};

static int64_t data_ranks(const Parallel *parallel, int ranks)
{
    return ranks / (parallel->tp * parallel->pp);
}

Mesh layout_mesh(const Parallel *parallel, int ranks, int rank)
{
    const int data = (int)data_ranks(parallel, ranks);
    const int replicas = parallel->data == SHARD_NOTHING && !parallel->offload ? data : (int)parallel->replicas;
    return (Mesh){{[AXIS_TENSOR] = (int)parallel->tp,
                   [AXIS_SHARD] = data / replicas,
                   [AXIS_REPLICA] = replicas,
                   [AXIS_PIPELINE] = (int)parallel->pp},
                  rank};
}

Label layout_text(const Parallel *parallel, int ranks)
{
    Arena arena = {0};
    const char *mode = parallel->offload ? "offload" : sharding_names[parallel->data];
    const char *text =
        text_format(&arena, "data %" PRId64 " (%s%s)", data_ranks(parallel, ranks), mode,
                    parallel->replicas > 1 ? text_format(&arena, ", %" PRId64 " replicas", parallel->replicas) : "");
    if (parallel->pp > 1)
        text = text_format(&arena, "%s x pp %" PRId64 " (%s%s)", text, parallel->pp, pipeline_names[parallel->pipeline],
                           parallel->virtual_stages > 1
                               ? text_format(&arena, ", %" PRId64 " stages each", parallel->virtual_stages)
                               : "");
    if (parallel->tp > 1)
        text =
            text_format(&arena, "%s x tp %" PRId64 "%s", text, parallel->tp, parallel->sequence ? " (sequence)" : "");
    Label label;
    snprintf(label.text, sizeof label.text, "%s", text);
    arena_free(&arena);
    return label;
}

const char *layout_overrides(Arena *arena, const Parallel *from, const Parallel *to)
{
    const char *text = "";
    for (const Option *option = parallel_options; option < parallel_options + LAYOUT_KEYS; option++)
        if (!text_equal(option_text(arena, option, from), option_text(arena, option, to)))
            text = text_format(arena, "%s parallel.%s=%s", text, option->key, option_text(arena, option, to));
    return text;
}

const char *layout_yaml(Arena *arena, const Parallel *parallel)
{
    const char *text = "{auto: false";
    for (const Option *option = parallel_options; option < parallel_options + LAYOUT_KEYS; option++)
        text = text_format(arena, "%s, %s: %s", text, option->key, option_text(arena, option, parallel));
    return text_format(arena, "%s}", text);
}

bool layout_parse(Parallel *out, Arena *arena, const char *yaml, const char *source, Error *error)
{
    *out = (Parallel){0};
    Branch map = {.key = "parallel", .origin = {.source = source}};
    return tree_parse(&map.value, arena, yaml, source, error) && options_read(out, parallel_options, map, arena, error);
}

/* ---- Checks ---- */

static int64_t layer_count(const Model *model)
{
    return int_max(1, range_length(model_layers(model)));
}

/* One that shares the layout, but cannot be split among so many ranks; or NULL. */
static const Component *undivided_component(const Model *model, int64_t tp)
{
    for (int64_t i = 0; i < model->components.count; i++) {
        const Component *component = model->components.items[i];
        if (component->shares_layout && !component->may_run_whole && component->parts % tp != 0)
            return component;
    }
    return NULL;
}

/* Pairs of tp and pp that would work, for the end of a message. */
static const char *working_splits(Arena *arena, const Model *model, int ranks, int64_t batch)
{
    NameList found = {0};
    for (int64_t pp = 1; pp <= int_min(ranks, model->goes_back_to ? 1 : layer_count(model)); pp++)
        for (int64_t tp = 1; tp <= int_min(ranks / pp, model->traits.parts) && found.count < 12; tp++)
            if (!undivided_component(model, tp) && ranks % (tp * pp) == 0 && batch % (ranks / (tp * pp)) == 0)
                LIST_PUSH(arena, found, text_format(arena, "tp=%" PRId64 " pp=%" PRId64, tp, pp));
    if (found.count == 0)
        return text_format(arena, "no layout fits %d ranks and train.batch=%" PRId64, ranks, batch);
    return text_format(arena, "on %d rank%s these would work: %s", ranks, ranks == 1 ? "" : "s",
                       text_join(arena, found.items, found.count, " or "));
}

static bool check_model(Arena *arena, const Parallel *parallel, const Model *model, int ranks, int64_t batch,
                        Error *error)
{
    const ModelTraits *traits = &model->traits;
    const int64_t stages = parallel->pp * parallel->virtual_stages;
    if (parallel->tp > 1 && !traits->parts_name)
        return error_input(error, "model.kind=%s has no layers for parallel.tp=%" PRId64 " to split; %s",
                           model->kind->name, parallel->tp, working_splits(arena, model, ranks, batch));
    if (traits->parts % parallel->tp != 0)
        return error_input(error, "parallel.tp=%" PRId64 " does not divide %s=%" PRId64 ", as %s would; %s",
                           parallel->tp, traits->parts_name, traits->parts,
                           text_divisors(arena, traits->parts, traits->parts),
                           working_splits(arena, model, ranks, batch));
    const Component *undivided = undivided_component(model, parallel->tp);
    if (undivided)
        return error_input(
            error, "parallel.tp=%" PRId64 " does not divide the %" PRId64 " parts that the model's %s splits into; %s",
            parallel->tp, undivided->parts, undivided->name, working_splits(arena, model, ranks, batch));
    if (parallel->pp > 1 && model->goes_back_to)
        return error_input(
            error,
            "model.kind=%s goes back to its component '%s' after later layers, which parallel.pp=%" PRId64
            " cannot do; %s",
            model->kind->name, model->goes_back_to->name, parallel->pp, working_splits(arena, model, ranks, batch));
    if (parallel->pp == 1 && parallel->virtual_stages > 1)
        return error_input(
            error,
            "parallel.virtual_stages=%" PRId64
            " interleaves a pipeline, but parallel.pp is 1; raise that, or use parallel.virtual_stages=1",
            parallel->virtual_stages);
    if (stages > layer_count(model))
        return error_input(error,
                           "parallel.pp=%" PRId64 "%s makes %" PRId64 " stages, but the model has only %" PRId64
                           " layer%s; with one stage a rank, %s",
                           parallel->pp, parallel->virtual_stages > 1 ? " with parallel.virtual_stages" : "", stages,
                           layer_count(model), layer_count(model) == 1 ? "" : "s",
                           working_splits(arena, model, ranks, batch));
    return true;
}

static bool check_ranks(Arena *arena, const Parallel *parallel, const Model *model, int ranks, int64_t batch,
                        Error *error)
{
    const int64_t group = parallel->tp * parallel->pp, data = data_ranks(parallel, ranks);
    if (ranks % group != 0)
        return error_input(error,
                           "parallel.tp=%" PRId64 " and parallel.pp=%" PRId64 " need a multiple of %" PRId64
                           " ranks, as from mpirun -n %" PRId64 ", and this launch has %d; %s",
                           parallel->tp, parallel->pp, group, round_up(ranks, group), ranks,
                           working_splits(arena, model, ranks, batch));
    if (data % parallel->replicas != 0)
        return error_input(error,
                           "parallel.replicas=%" PRId64 " does not divide the %" PRId64 " data-parallel rank%s; use %s",
                           parallel->replicas, data, data == 1 ? "" : "s", text_divisors(arena, data, data));
    if (batch % data != 0)
        return error_input(
            error, "train.batch=%" PRId64 " does not divide among %" PRId64 " data-parallel ranks; use %s%" PRId64,
            batch, data, batch > data ? text_format(arena, "%" PRId64 " or ", batch / data * data) : "",
            round_up(batch, data));
    return true;
}

bool layout_check(const Parallel *parallel, const Model *model, int ranks, int64_t batch, Error *error)
{
    Arena arena = {0};
    const bool works = check_model(&arena, parallel, model, ranks, batch, error) &&
                       check_ranks(&arena, parallel, model, ranks, batch, error);
    arena_free(&arena);
    return works;
}
