/* Replays all ranks' programs together, without kernels. A rank's collectives run in order on one stream, and whatever
 * else they wait for comes earlier in its own program, so they alone can deadlock. No send is buffered. */
#include "tests/support/layouts.h"
#include "tests/support/test.h"

typedef struct {
    LIST(const KernelSpec *) collectives;
    int64_t next;
    int sent;          /* of an exchange under way: how many of its inputs have gone */
    unsigned received; /* and a bit for each output that has come */
} Rank;

typedef struct {
    Rank *ranks;
    int count;
    bool mismatched;
} Replay;

static const KernelSpec *waiting_in(const Rank *rank)
{
    return rank->next < rank->collectives.count ? rank->collectives.items[rank->next] : NULL;
}

static bool same_group(const KernelSpec *a, const KernelSpec *b)
{
    const Group *x = &a->attributes.collective.group, *y = &b->attributes.collective.group;
    return x->axis == y->axis && x->first == y->first && x->stride == y->stride && x->size == y->size;
}

static bool same_tensor(const TensorSpec *a, const TensorSpec *b)
{
    return a->dtype == b->dtype && shape_equal(a->shape, b->shape);
}

/* Each of these returns whether anything moved. */
static bool try_collective(Replay *replay, const KernelSpec *spec)
{
    const Group *group = &spec->attributes.collective.group;
    for (int member = 0; member < group->size; member++) {
        const KernelSpec *theirs = waiting_in(&replay->ranks[group_rank(group, member)]);
        if (!theirs || theirs->op == OP_EXCHANGE || !same_group(spec, theirs))
            return false;
    }
    for (int member = 0; member < group->size; member++) {
        Rank *rank = &replay->ranks[group_rank(group, member)];
        const KernelSpec *theirs = waiting_in(rank);
        replay->mismatched |= theirs->op != spec->op || theirs->attributes.collective.group.index != member ||
                              !same_tensor(&theirs->in[0], &spec->in[0]) ||
                              !same_tensor(&theirs->out[0], &spec->out[0]);
        rank->next++;
    }
    return true;
}

static bool try_send(Replay *replay, Rank *sender, const KernelSpec *spec)
{
    const Collective *how = &spec->attributes.collective;
    Rank *receiver = &replay->ranks[group_rank(&how->group, how->to)];
    const KernelSpec *theirs = waiting_in(receiver);
    if (!theirs || theirs->op != OP_EXCHANGE || !same_group(spec, theirs))
        return false;
    for (int slot = 0; slot < OP_MAX_OUTPUTS && theirs->out[slot].dtype; slot++) {
        if (receiver->received >> slot & 1 || theirs->attributes.collective.from[slot] != how->group.index)
            continue;
        replay->mismatched |= !same_tensor(&theirs->out[slot], &spec->in[sender->sent++]);
        receiver->received |= 1U << slot;
        return true;
    }
    return false;
}

static bool try_exchange(Replay *replay, Rank *rank, const KernelSpec *spec)
{
    if (spec->in[rank->sent].dtype)
        return try_send(replay, rank, spec);
    for (int slot = 0; slot < OP_MAX_OUTPUTS; slot++)
        if (spec->out[slot].dtype && !(rank->received >> slot & 1))
            return false;
    rank->next++;
    rank->sent = 0;
    rank->received = 0;
    return true;
}

typedef enum { FINISHED, DEADLOCKED, MISMATCHED } Ending;

static Ending play(Replay replay)
{
    for (bool moved = true; moved && !replay.mismatched;) {
        moved = false;
        for (Rank *rank = replay.ranks; rank < replay.ranks + replay.count; rank++) {
            const KernelSpec *spec = waiting_in(rank);
            moved |=
                spec && (spec->op == OP_EXCHANGE ? try_exchange(&replay, rank, spec) : try_collective(&replay, spec));
        }
    }
    bool finished = true;
    for (int i = 0; i < replay.count; i++)
        finished = finished && !waiting_in(&replay.ranks[i]);
    return replay.mismatched ? MISMATCHED : finished ? FINISHED : DEADLOCKED;
}

/* Program number `index` of executable number `executable`, on every rank. */
static Replay replay_of(Arena *arena, Plan *const *plans, int count, int64_t executable, int64_t index)
{
    const Replay replay = {.ranks = ARENA_NEW(arena, Rank, count), .count = count};
    for (int rank = 0; rank < count; rank++) {
        const Program *program = plans[rank]->executables.items[executable]->programs.items[index];
        assert_int_equal(program->repeats, plans[0]->executables.items[executable]->programs.items[index]->repeats);
        for (int64_t i = 0; i < program->instructions.count; i++) {
            const bool communicates = op_descriptor(kernel_at(program, i)->op)->traffic != NULL;
            assert_int_equal(communicates, program->instructions.items[i].stream == STREAM_COMMUNICATION);
            if (communicates)
                LIST_PUSH(arena, replay.ranks[rank].collectives, kernel_at(program, i));
        }
    }
    return replay;
}

static void replay_all(Rig *rig, const Model *model, Arrangement arrangement)
{
    Arena arena = {0};
    const int count = arrangement_ranks(arrangement);
    Plan **plans = ARENA_NEW(&arena, Plan *, count);
    for (int rank = 0; rank < count; rank++)
        plans[rank] = plan_of_rank(rig, model, arrangement, rank);
    for (int64_t executable = 0; executable < plans[0]->executables.count; executable++)
        for (int64_t index = 0; index < plans[0]->executables.items[executable]->programs.count; index++) {
            const Replay replay = replay_of(&arena, plans, count, executable, index);
            assert_true(executable > 0 || replay.ranks[0].collectives.count > 0);
            const Ending ending = play(replay);
            const Parallel *parallel = &arrangement.parallel;
            if (ending != FINISHED)
                fail_msg("%s %s in job %d: %d ranks, pp %d x %d (%s), %d rows", model->kind->name,
                         ending == DEADLOCKED ? "deadlocks" : "mismatches", (int)executable, count, (int)parallel->pp,
                         (int)parallel->virtual_stages, pipeline_names[parallel->pipeline], (int)arrangement.rows);
        }
    for (int rank = 0; rank < count; rank++)
        plan_free(plans[rank]);
    arena_free(&arena);
}

static void no_schedule_deadlocks_with_up_to_16_stages_and_few_or_many_micro_batches(void **state)
{
    static const int shapes[][2] = {{2, 1}, {3, 1}, {4, 1}, {7, 1}, {16, 1}, {2, 2},
                                    {2, 3}, {2, 8}, {3, 2}, {3, 5}, {4, 4},  {8, 2}};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        const int pp = shapes[i][0], each = shapes[i][1], counts[] = {1, pp - 1, pp, pp + 1, 2 * pp + 1};
        const Model *model = splittable_model(*state, "mlp", pp * each + 1);
        for (PipelineKind kind = PIPELINE_1F1B; kind <= PIPELINE_GPIPE; kind++)
            for (int j = 0; j < COUNT_OF(counts); j++)
                replay_all(*state, model,
                           (Arrangement){{.pp = pp, .virtual_stages = each, .pipeline = kind}, .rows = counts[j]});
    }
}

/* The transformers with a value residual send two tensors across each cut, and a frozen stage is sent no gradient. */
static void no_mixture_of_tensor_pipeline_and_data_parallelism_deadlocks(void **state)
{
    static const char *const kinds[] = {"flow_dit", "image_gpt", "latent_dit"};
    static const Arrangement mixtures[] = {
        {{.tp = 2, .pp = 2}, .data = 2, .rows = 5, .micro_batch = 2},
        {{SHARD_OPTIMIZER, .tp = 2, .pp = 3, .pipeline = PIPELINE_GPIPE},
         .data = 2,
         .rows = 2,
         .precision = DTYPE_BF16},
        {{SHARD_GRADIENTS, .tp = 2, .sequence = true, .pp = 2, .virtual_stages = 3},
         .data = 2,
         .rows = 3,
         .recompute = 4},
        {{SHARD_WEIGHTS, .replicas = 2, .tp = 2, .pp = 3, .virtual_stages = 2}, .data = 4, .rows = 2},
        {{.offload = true, .tp = 4, .sequence = true, .pp = 2}, .data = 3, .rows = 3, .precision = DTYPE_BF16},
        {{SHARD_WEIGHTS, .pp = 6}, .data = 2, .rows = 4, .frozen_blocks = 4},
    };
    for (int k = 0; k < COUNT_OF(kinds); k++)
        for (int i = 0; i < COUNT_OF(mixtures); i++)
            replay_all(*state, splittable_model(*state, kinds[k], 6), mixtures[i]);
}

static void the_replay_notices_sends_that_need_a_buffer_and_tensors_that_differ(void **state)
{
    Rig *rig = *state;
    const Model *model = splittable_model(rig, "mlp", 2);
    Plan *plans[] = {plan_of_rank(rig, model, (Arrangement){{.pp = 2}, .rows = 2, .micro_batch = 2}, 0),
                     plan_of_rank(rig, model, (Arrangement){{.pp = 2}, .rows = 2, .micro_batch = 2}, 1),
                     plan_of_rank(rig, model, (Arrangement){{.pp = 2}, .rows = 1}, 0)};
    assert_int_equal(play(replay_of(&rig->arena, plans, 2, 0, 0)), FINISHED);
    assert_int_equal(play(replay_of(&rig->arena, (Plan *[]){plans[2], plans[1]}, 2, 0, 0)), MISMATCHED);
    /* The second rank now sends its gradient before it takes the first rank's activations. */
    const Replay swapped = replay_of(&rig->arena, plans, 2, 0, 0);
    const KernelSpec **order = swapped.ranks[1].collectives.items, *first = order[0];
    order[0] = order[1];
    order[1] = first;
    assert_int_equal(play(swapped), DEADLOCKED);
    for (int i = 0; i < COUNT_OF(plans); i++)
        plan_free(plans[i]);
}

/* ---- The tables themselves ---- */

/* Checks that each micro-batch goes through the stages and back, in order. Returns the most that a rank holds. */
static int64_t check_schedule(Arena *arena, const Schedule *schedule, int stages)
{
    int *passed = ARENA_NEW(arena, int, schedule->micro_batches);
    int64_t *when = ARENA_NEW(arena, int64_t, schedule->micro_batches),
            *held = ARENA_NEW(arena, int64_t, schedule->ranks), most = 0;
    for (int64_t tick = 0; tick < schedule->ticks; tick++)
        for (int rank = 0; rank < schedule->ranks; rank++) {
            const Turn turn = schedule_turn(schedule, tick, rank);
            if (!turn.busy)
                continue;
            assert_int_equal(turn.stage % schedule->ranks, rank);
            assert_int_equal(passed[turn.micro_batch]++, turn.backward ? 2 * stages - 1 - turn.stage : turn.stage);
            assert_true(when[turn.micro_batch] <= tick);
            when[turn.micro_batch] = tick + 1;
            most = int_max(most, held[rank] += turn.backward ? -1 : 1);
        }
    for (int i = 0; i < schedule->micro_batches; i++)
        assert_int_equal(passed[i], 2 * stages);
    return most;
}

/* The bubble is the one in Narayanan et al., 2021: pp - 1 turns each way, however many stages a rank has. */
static void schedules_have_the_least_bubble_and_1f1b_holds_few_micro_batches(void **state)
{
    (void)state;
    for (int pp = 2; pp <= 16; pp++)
        for (int each = 1; each <= 4; each++)
            for (int count = 1; count <= 4 * pp; count++)
                for (PipelineKind kind = PIPELINE_1F1B; kind <= PIPELINE_GPIPE; kind++) {
                    Arena arena = {0};
                    const Schedule schedule = schedule_make(
                        &arena, &(Parallel){.pp = pp, .virtual_stages = each, .pipeline = kind}, count, true);
                    const int64_t held = check_schedule(&arena, &schedule, pp * each);
                    if (each == 1 || count >= pp)
                        assert_int_equal(schedule.ticks, 2 * (count * each + pp - 1));
                    if (kind == PIPELINE_1F1B)
                        assert_in_range(held, 1, each == 1 ? pp : 2 * pp * each);
                    arena_free(&arena);
                }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(no_schedule_deadlocks_with_up_to_16_stages_and_few_or_many_micro_batches),
        RIG_TEST(no_mixture_of_tensor_pipeline_and_data_parallelism_deadlocks),
        RIG_TEST(the_replay_notices_sends_that_need_a_buffer_and_tensors_that_differ),
        cmocka_unit_test(schedules_have_the_least_bubble_and_1f1b_holds_few_micro_batches),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
