/* What a layout promises about traffic, overlap and memory, read from its plans. */
#include "tests/support/layouts.h"
#include "tests/support/test.h"

enum { LAYERS = 4 };

static const char *const transformers[] = {"flow_dit", "image_gpt", "latent_dit"};

/* ---- Traffic ---- */

/* Buckets are flat, and activations are not. */
static int activation_collectives(const Program *program, OpKind op, int block, bool backward)
{
    int count = 0;
    for (int64_t i = 0; i < program->instructions.count; i++) {
        const Instruction *instruction = &program->instructions.items[i];
        const KernelSpec *spec = kernel_at(program, i);
        count += spec->op == op && spec->in[0].shape.rank > 1 && instruction->block == block &&
                 instruction->backward == backward;
    }
    return count;
}

static void a_split_layer_has_two_all_reduces_each_way_and_other_blocks_none(void **state)
{
    for (int k = 0; k < COUNT_OF(transformers); k++) {
        Plan *plan = plan_of_rank(*state, splittable_model(*state, transformers[k], LAYERS),
                                  (Arrangement){{.tp = 2}, .rows = 1}, 1);
        const Program *program = training_program(plan);
        for (int block = 0; block < LAYERS + 2; block++) {
            int gathers = 0;
            for (int backward = 0; backward < 2; backward++) {
                const bool layer = 0 < block && block <= LAYERS;
                assert_int_equal(activation_collectives(program, OP_ALL_REDUCE, block, backward), layer ? 2 : 0);
                assert_int_equal(activation_collectives(program, OP_REDUCE_SCATTER, block, backward), 0);
                gathers += activation_collectives(program, OP_ALL_GATHER, block, backward);
            }
            /* The GPT's head is split by rows: its losses are gathered, and so is the gradient of its input. */
            assert_int_equal(gathers, text_equal(transformers[k], "image_gpt") && block > LAYERS ? 2 : 0);
        }
        plan_free(plan);
    }
}

static void sequence_parallelism_puts_a_scatter_and_a_gather_in_place_of_each_all_reduce(void **state)
{
    for (int k = 0; k < COUNT_OF(transformers); k++) {
        Plan *plan = plan_of_rank(*state, splittable_model(*state, transformers[k], LAYERS),
                                  (Arrangement){{.tp = 4, .sequence = true}, .rows = 1}, 3);
        /* The first layer is given its input whole. */
        for (int block = 2; block <= LAYERS; block++)
            for (int backward = 0; backward < 2; backward++) {
                const Program *program = training_program(plan);
                assert_int_equal(activation_collectives(program, OP_ALL_REDUCE, block, backward), 0);
                assert_int_equal(activation_collectives(program, OP_REDUCE_SCATTER, block, backward), 2);
                assert_int_equal(activation_collectives(program, OP_ALL_GATHER, block, backward), 2);
            }
        plan_free(plan);
    }
}

static bool sums_gradients(const KernelSpec *spec)
{
    const Axis axis = spec->attributes.collective.group.axis;
    return (spec->op == OP_ALL_REDUCE || spec->op == OP_REDUCE_SCATTER) && (axis == AXIS_SHARD || axis == AXIS_REPLICA);
}

/* For each micro-batch of an mlp, how many sums of matrices' gradients are queued between its loss and the next one's.
 */
static void assert_reductions(Rig *rig, Sharding mode, int early, int last)
{
    enum { MICRO_BATCHES = 3 };
    Plan *plan = plan_of_rank(rig, splittable_model(rig, "mlp", LAYERS),
                              (Arrangement){{.data = mode}, .data = 2, .rows = MICRO_BATCHES}, 0);
    const Program *program = training_program(plan);
    int sums[MICRO_BATCHES + 1] = {0}, losses = 0;
    for (int64_t i = 0; i < program->instructions.count; i++) {
        losses += kernel_at(program, i)->op == OP_SQUARED_ERROR && !program->instructions.items[i].backward;
        assert_in_range(losses, 0, MICRO_BATCHES);
        sums[losses] += sums_gradients(kernel_at(program, i));
    }
    assert_memory_equal(sums, ((int[]){0, early, early, last}), sizeof sums);
    plan_free(plan);
}

static void ddp_and_zero1_reduce_only_on_the_last_micro_batch(void **state)
{
    assert_reductions(*state, SHARD_NOTHING, 0, LAYERS);
    assert_reductions(*state, SHARD_OPTIMIZER, 0, LAYERS);
    assert_reductions(*state, SHARD_GRADIENTS, LAYERS, LAYERS);
}

/* ---- Overlap ---- */

static bool multiplies(const Program *program, int64_t index)
{
    return op_descriptor(kernel_at(program, index)->op)->flops != NULL;
}

static bool is_port_copy(const Instruction *instruction)
{
    return instruction->in[0].space == SPACE_PORTS || instruction->out[0].space == SPACE_PORTS;
}

/* Whether some product runs in (begin, end). */
static bool multiplies_between(const Program *program, int64_t begin, int64_t end)
{
    for (int64_t i = begin + 1; i < end; i++)
        if (multiplies(program, i))
            return true;
    return false;
}

/* Returns how many waits it has checked. Before the first product and after the last, there is nothing to overlap. */
static int check_overlap(const Program *program, const char *name)
{
    const Instruction *all = program->instructions.items;
    int waits = 0;
    for (int64_t j = 0; j < program->instructions.count; j++)
        for (int64_t i = 0; i < j && all[j].stream == STREAM_COMPUTE; i++) {
            if (!all[i].record || all[j].wait[all[i].stream] != all[i].record || is_port_copy(&all[i]) ||
                !multiplies_between(program, -1, i) || !multiplies_between(program, j - 1, program->instructions.count))
                continue;
            waits++;
            /* A copy may be queued as the block that needs it begins, and an embedding has no product to hide behind.
             */
            const bool embeds = all[j].block == 0 || (all[i].block == 0 && !all[i].backward);
            const bool same_block = all[i].block == all[j].block && all[i].backward == all[j].backward;
            if ((same_block && all[i].stream == STREAM_COMMUNICATION) ||
                (!embeds && !multiplies_between(program, i, j)))
                fail_msg("in %s, %s (%d, block %d) waits for the %s (%d, block %d) that was just queued", name,
                         op_descriptor(kernel_at(program, j)->op)->name, (int)j, all[j].block,
                         op_descriptor(kernel_at(program, i)->op)->name, (int)i, all[i].block);
        }
    return waits;
}

static void no_kernel_waits_for_a_reduction_a_gather_or_a_copy_that_was_just_queued(void **state)
{
    static const Arrangement modes[] = {
        {{.data = SHARD_NOTHING}, .data = 2},
        {{.data = SHARD_OPTIMIZER}, .data = 2},
        {{.data = SHARD_GRADIENTS}, .data = 2},
        {{.data = SHARD_WEIGHTS}, .data = 2},
        {{.data = SHARD_WEIGHTS, .replicas = 2}, .data = 4, .recompute = LAYERS},
        {{.offload = true}, .data = 1},
        {{.offload = true}, .data = 2, .precision = DTYPE_BF16},
        {{.offload = true, .replicas = 2}, .data = 2},
        {{.offload = true, .replicas = 2}, .data = 4},
    };
    Rig *rig = *state;
    for (int k = 0; k < COUNT_OF(transformers); k++)
        for (int i = 0; i < COUNT_OF(modes); i++)
            for (int rows = 1; rows <= 3; rows += 2) {
                Arrangement mode = modes[i];
                mode.rows = rows;
                Plan *plan = plan_of_rank(rig, splittable_model(rig, transformers[k], LAYERS), mode, 0);
                const char *name = text_format(&rig->arena, "mode %d of %s with %d rows", i, transformers[k], rows);
                const int waits = check_overlap(training_program(plan), name);
                /* A gradient that stays whole is not touched again until the backward pass is over. */
                assert_int_equal(waits > 0, mode.parallel.data >= SHARD_GRADIENTS || mode.parallel.offload);
                plan_free(plan);
            }
}

/* ---- Memory ---- */

/* Of the fullest rank. */
static PlanMemory memory_of(Rig *rig, const Model *model, Arrangement arrangement)
{
    PlanMemory most = {0};
    for (int rank = 0; rank < arrangement_ranks(arrangement); rank++) {
        Plan *plan = plan_of_rank(rig, model, arrangement, rank);
        most = plan->memory.total > most.total ? plan->memory : most;
        plan_free(plan);
    }
    return most;
}

static const Model *wide_model(Rig *rig, int layers)
{
    return rig_flow(rig, text_format(&rig->arena, "{dim: 512, heads: 8, layers: %d}", layers), SHAPE(3, 8, 8));
}

static void assert_share(int64_t part, int64_t whole, int64_t shares)
{
    assert_in_range(part * shares, whole - whole / 20, whole + whole / 20);
}

static void each_rank_keeps_its_share_of_the_weights_under_tp_and_pp(void **state)
{
    static const int splits[][3] = {{2, 1, 1}, {4, 1, 1}, {1, 2, 1}, {1, 4, 1}, {2, 2, 1}, {4, 4, 1}, {2, 2, 2}};
    const Model *model = wide_model(*state, 8);
    const PlanMemory whole = memory_of(*state, model, (Arrangement){0});
    for (int i = 0; i < COUNT_OF(splits); i++) {
        const Arrangement split = {
            .parallel = {.tp = splits[i][0], .pp = splits[i][1], .virtual_stages = splits[i][2]}};
        const PlanMemory part = memory_of(*state, model, split);
        assert_share(part.weights, whole.weights, arrangement_ranks(split));
        assert_share(part.gradients, whole.gradients, arrangement_ranks(split));
        assert_share(part.optimizer, whole.optimizer, arrangement_ranks(split));
    }
}

static void each_data_mode_shares_out_one_thing_more(void **state)
{
    const Model *model = wide_model(*state, 4);
    const PlanMemory whole = memory_of(*state, model, (Arrangement){0});
    for (Sharding mode = SHARD_NOTHING; mode <= SHARD_WEIGHTS; mode++)
        for (int replicas = 1; replicas <= 2; replicas++) {
            const PlanMemory part = memory_of(*state, model, (Arrangement){{mode, .replicas = replicas}, .data = 4});
            assert_share(part.optimizer, whole.optimizer, mode >= SHARD_OPTIMIZER ? 4 / replicas : 1);
            assert_share(part.gradients, whole.gradients, mode >= SHARD_GRADIENTS ? 4 / replicas : 1);
            assert_share(part.weights, whole.weights, mode >= SHARD_WEIGHTS ? 4 / replicas : 1);
        }
}

static void activations_grow_with_the_micro_batches_under_gpipe_but_not_1f1b(void **state)
{
    const Model *model = wide_model(*state, 8);
    for (int each = 1; each <= 2; each++)
        for (PipelineKind kind = PIPELINE_1F1B; kind <= PIPELINE_GPIPE; kind++)
            for (int rank = 0; rank < 4; rank++) {
                const Parallel parallel = {.pp = 4, .virtual_stages = each, .pipeline = kind};
                Plan *few = plan_of_rank(*state, model, (Arrangement){parallel, .rows = 12}, rank);
                Plan *many = plan_of_rank(*state, model, (Arrangement){parallel, .rows = 48}, rank);
                const int64_t before = few->memory.activations, after = many->memory.activations;
                if (kind == PIPELINE_1F1B)
                    assert_share(after, before, 1);
                else
                    assert_true(after > 3 * before);
                plan_free(few);
                plan_free(many);
            }
}

/* An mlp's activations and biases, which do grow, are tiny beside its matrices. */
static void offloaded_or_gathered_matrices_take_no_more_of_the_device_in_a_deeper_model(void **state)
{
    enum { DIM = 4096, LAYER_BYTES = 2 * DIM * DIM * 4 };
    static const Arrangement modes[] = {
        {{.offload = true}, .rows = 1},
        {{.offload = true}, .rows = 3, .precision = DTYPE_BF16},
        {{.offload = true}, .data = 2, .rows = 2, .recompute = 48},
        {{.data = SHARD_WEIGHTS}, .data = 4, .rows = 2},
    };
    const Model *shallow = rig_model(*state, "mlp", "{layers: 24, expansion: 1}", SHAPE(DIM));
    const Model *deep = rig_model(*state, "mlp", "{layers: 48, expansion: 1}", SHAPE(DIM));
    for (int i = 0; i < COUNT_OF(modes); i++) {
        const PlanMemory before = memory_of(*state, shallow, modes[i]), after = memory_of(*state, deep, modes[i]);
        const bool offload = modes[i].parallel.offload;
        assert_in_range(offload ? after.total - before.total : after.activations - before.activations, 0,
                        LAYER_BYTES / 10);
        /* The ranks together keep one copy: weights, gradients, two moments and the EMA, and in bf16 half as much
         * again. */
        if (offload)
            assert_share(after.host, 48L * LAYER_BYTES * (modes[i].precision ? 11 : 10) / 2,
                         arrangement_ranks(modes[i]));
    }
}

static void stages_are_balanced_by_cost_when_layers_do_not_divide(void **state)
{
    /* This head multiplies as much as three layers do. */
    const Model *model = rig_model(*state, "image_gpt", "{dim: 64, heads: 4, layers: 9, vocab: 2304}", SHAPE(2, 2));
    Plan *plan = plan_of_rank(*state, model, (Arrangement){.parallel = {.pp = 3}}, 0);
    assert_memory_equal(plan->stages.of_block, ((int[]){0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2}), 11 * sizeof(int));
    plan_free(plan);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_split_layer_has_two_all_reduces_each_way_and_other_blocks_none),
        RIG_TEST(sequence_parallelism_puts_a_scatter_and_a_gather_in_place_of_each_all_reduce),
        RIG_TEST(ddp_and_zero1_reduce_only_on_the_last_micro_batch),
        RIG_TEST(no_kernel_waits_for_a_reduction_a_gather_or_a_copy_that_was_just_queued),
        RIG_TEST(each_rank_keeps_its_share_of_the_weights_under_tp_and_pp),
        RIG_TEST(each_data_mode_shares_out_one_thing_more),
        RIG_TEST(activations_grow_with_the_micro_batches_under_gpipe_but_not_1f1b),
        RIG_TEST(offloaded_or_gathered_matrices_take_no_more_of_the_device_in_a_deeper_model),
        RIG_TEST(stages_are_balanced_by_cost_when_layers_do_not_divide),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
