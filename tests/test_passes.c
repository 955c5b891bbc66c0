/* What lowering and the memory and event passes promise, checked on real programs by brute force. */
#include "core/base/integer.h"
#include "core/graph/packing.h"
#include "core/graph/passes.h"

#include "tests/support/layouts.h"
#include "tests/support/plans.h"
#include "tests/support/test.h"

#include <string.h>

typedef void Check(Rig *rig, const Program *program);

static void check_and_free(Rig *rig, Plan *plan, Check *check)
{
    for (int64_t executable = 0; executable < plan->executables.count; executable++)
        for (int64_t p = 0; p < plan->executables.items[executable]->programs.count; p++)
            check(rig, plan->executables.items[executable]->programs.items[p]);
    plan_free(plan);
}

static void check_lone_programs(Rig *rig, Check *check)
{
    for (int i = 0; i < COUNT_OF(plan_choices); i++)
        check_and_free(rig, plan_for(rig, rig->cpu, plan_choices[i]), check);
    for (const ModelKind *const *kind = rig_kinds(); *kind; kind++)
        for (int i = 2; i <= 3; i++) {
            Plan *plan = NULL;
            Error error;
            assert_ok(
                try_plan_model(&plan, rig, rig->cpu, rig_small_model(rig, (*kind)->name), plan_choices[i], &error),
                error);
            check_and_free(rig, plan, check);
        }
}

/* Of the first rank and the last. */
static void check_parallel_programs(Rig *rig, Check *check)
{
    static const char *const kinds[] = {"flow_dit", "image_gpt", "latent_dit", "mlp"};
    static const Arrangement layouts[] = {
        {{.tp = 2}, .data = 3, .rows = 3, .micro_batch = 2},
        {{SHARD_OPTIMIZER, .tp = 4, .sequence = true}, .data = 2, .precision = DTYPE_BF16},
        {{SHARD_GRADIENTS, .pp = 2, .virtual_stages = 2}, .data = 3, .rows = 3, .frozen_blocks = 2},
        {{SHARD_WEIGHTS, .replicas = 2, .tp = 2, .pp = 2}, .data = 4, .rows = 3, .recompute = 4},
        {{.offload = true}, .rows = 2},
        {{.offload = true, .replicas = 2, .tp = 2, .sequence = true, .pp = 3},
         .data = 4,
         .rows = 2,
         .precision = DTYPE_BF16},
    };
    for (int k = 0; k < COUNT_OF(kinds); k++)
        for (int i = 0; i < COUNT_OF(layouts); i++) {
            const Model *model = splittable_model(rig, kinds[k], 4);
            check_and_free(rig, plan_of_rank(rig, model, layouts[i], 0), check);
            check_and_free(rig, plan_of_rank(rig, model, layouts[i], arrangement_ranks(layouts[i]) - 1), check);
        }
}

static void check_every_program(Rig *rig, Check *check)
{
    check_lone_programs(rig, check);
    check_parallel_programs(rig, check);
}

/* ---- What instructions touch ---- */

typedef struct {
    Address address;
    TensorSpec tensor;
    int input, output; /* its slot, and -1 */
    bool reads, writes;
} Touch;

typedef struct {
    OpKind op;
    Touch items[MAX_ACCESSES];
    int count;
} Touches;

static Touches touches_of(const Program *program, int64_t index)
{
    const Instruction *instruction = &program->instructions.items[index];
    const KernelSpec *spec = &program->kernels.items[instruction->kernel];
    Touches all = {.op = spec->op};
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        if (spec->in[i].dtype != DTYPE_NONE)
            all.items[all.count++] =
                (Touch){instruction->in[i], spec->in[i], i, -1, true, op_descriptor(spec->op)->changes >> i & 1};
    for (int i = 0; i < OP_MAX_OUTPUTS; i++)
        if (spec->out[i].dtype != DTYPE_NONE)
            all.items[all.count++] = (Touch){instruction->out[i], spec->out[i], -1, i, spec->accumulate >> i & 1, true};
    return all;
}

static Range row_bytes(const Touch *touch, int64_t row)
{
    const int64_t size = dtype_bytes(touch->tensor.dtype);
    const int64_t begin = touch->address.offset + row * touch->tensor.stride * size;
    return (Range){begin, begin + shape_width(touch->tensor.shape) * size};
}

static bool share_bytes(const Touch *a, const Touch *b)
{
    if (a->address.space != b->address.space || a->address.offset + tensor_bytes(&a->tensor) <= b->address.offset ||
        b->address.offset + tensor_bytes(&b->tensor) <= a->address.offset)
        return false;
    for (int64_t i = 0, j = 0; i < shape_rows(a->tensor.shape) && j < shape_rows(b->tensor.shape);) {
        if (row_bytes(a, i).end <= row_bytes(b, j).begin)
            i++;
        else if (row_bytes(b, j).end <= row_bytes(a, i).begin)
            j++;
        else
            return true;
    }
    return false;
}

/* ---- Memory ---- */

static bool works_in_place(OpKind op, const Touch *in, const Touch *out)
{
    return in->input >= 0 && out->output >= 0 && op_descriptor(op)->in_place[out->output] >> in->input & 1 &&
           in->address.offset == out->address.offset && in->tensor.dtype == out->tensor.dtype &&
           in->tensor.stride == out->tensor.stride && shape_equal(in->tensor.shape, out->tensor.shape);
}

/* Both operands of such a collective may hold this rank's own elements in the same place. */
static bool shares_own_part(const KernelSpec *spec, const Touch *in, const Touch *out)
{
    const Touch *whole = spec->op == OP_ALL_GATHER ? out : in, *part = spec->op == OP_ALL_GATHER ? in : out;
    return (spec->op == OP_ALL_GATHER || spec->op == OP_REDUCE_SCATTER) &&
           part->address.offset ==
               whole->address.offset + spec->attributes.collective.group.index * tensor_bytes(&part->tensor);
}

static void check_operands(Rig *rig, const Program *program)
{
    (void)rig;
    for (int64_t i = 0; i < program->instructions.count; i++) {
        const Touches all = touches_of(program, i);
        const OpDescriptor *descriptor = op_descriptor(all.op);
        for (const Touch *b = all.items; b < all.items + all.count; b++) {
            const uint32_t strided =
                b->input >= 0 ? descriptor->strided_in >> b->input : descriptor->strided_out >> b->output;
            assert_true(strided & 1 || tensor_is_dense(&b->tensor));
            for (const Touch *a = all.items; a < b; a++)
                if ((a->writes || b->writes) && share_bytes(a, b) && !works_in_place(all.op, a, b) &&
                    !shares_own_part(kernel_at(program, i), a, b))
                    fail_msg("instruction %d, %s, writes over its own operand", (int)i, descriptor->name);
        }
    }
}

static void operands_overlap_or_stride_only_as_their_op_allows(void **state)
{
    check_every_program(*state, check_operands);
}

/* `owners` has, for each byte, one more than the buffer that wrote it last. */
static void trace_touch(int *owners, const Program *program, const Touch *touch, bool write)
{
    assert_true(touch->address.offset >= 0);
    assert_true(touch->address.offset + tensor_bytes(&touch->tensor) <= program->temporary_bytes);
    for (int64_t row = 0; row < shape_rows(touch->tensor.shape); row++) {
        const Range bytes = row_bytes(touch, row);
        for (int64_t at = bytes.begin; at < bytes.end; at++)
            if (write)
                owners[at] = touch->address.buffer + 1;
            else if (owners[at] != touch->address.buffer + 1)
                fail_msg("buffer %d is read where buffer %d wrote last", touch->address.buffer, owners[at] - 1);
    }
}

static void check_ownership(Rig *rig, const Program *program)
{
    int *owners = ARENA_NEW(&rig->arena, int, program->temporary_bytes);
    for (int64_t i = 0; i < program->instructions.count; i++) {
        const Touches all = touches_of(program, i);
        for (int write = 0; write < 2; write++)
            for (const Touch *touch = all.items; touch < all.items + all.count; touch++)
                if (touch->address.space == SPACE_TEMPORARIES && (write ? touch->writes : touch->reads))
                    trace_touch(owners, program, touch, write);
    }
}

static void temporaries_keep_their_bytes_until_their_last_read(void **state)
{
    check_every_program(*state, check_ownership);
}

/* The most bytes that are alive at one instruction, which no placement can go below but by working in place. */
static int64_t peak_live_bytes(Rig *rig, const Program *program)
{
    Range *lives = ARENA_NEW(&rig->arena, Range, program->buffers.count);
    for (int64_t i = 0; i < program->instructions.count; i++) {
        const Touches all = touches_of(program, i);
        for (const Touch *touch = all.items; touch < all.items + all.count; touch++)
            if (touch->address.space == SPACE_TEMPORARIES) {
                Range *life = &lives[touch->address.buffer];
                *life = (Range){life->end ? life->begin : i, i + 1};
            }
    }
    int64_t peak = 0;
    for (int64_t i = 0; i < program->instructions.count; i++) {
        int64_t live = 0;
        for (int64_t b = 0; b < program->buffers.count; b++)
            live += lives[b].begin <= i && i < lives[b].end ? round_up(program->buffers.items[b], BUFFER_ALIGNMENT) : 0;
        peak = int_max(peak, live);
    }
    return peak;
}

static void check_reuse(Rig *rig, const Program *program)
{
    assert_in_range(program->temporary_bytes, 0, peak_live_bytes(rig, program) * 5 / 4);
}

static void memory_is_reused_nearly_as_well_as_it_can_be(void **state)
{
    /* Parallel programs let memory rest, so that kernels need not wait for what still reads it. */
    check_lone_programs(*state, check_reuse);
}

static void packing_closes_holes_and_keeps_live_regions_apart(void **state)
{
    enum { COUNT = 60, INSTRUCTIONS = 40 };
    (void)state;
    for (uint64_t seed = 0; seed < 20; seed++) {
        Region all[COUNT];
        int64_t apart = 0;
        for (int i = 0; i < COUNT; apart += all[i++].bytes) {
            const Philox draw = philox_draw(seed, PURPOSE_NOISE, (uint64_t)i, 0);
            const int64_t begin = draw.word[0] % (INSTRUCTIONS - 8);
            all[i] = (Region){apart, 1 + draw.word[1] % 100, {begin, begin + 1 + draw.word[2] % 8}};
        }
        const int64_t packed = regions_pack(&(Regions){all, COUNT, COUNT}, INSTRUCTIONS, apart);
        assert_true(packed < apart / 2);
        for (const Region *a = all; a < all + COUNT; a++) {
            assert_in_range(a->offset + a->bytes, 1, packed);
            for (const Region *b = all; b < a; b++)
                assert_false(a->life.begin < b->life.end && b->life.begin < a->life.end &&
                             a->offset < b->offset + b->bytes && b->offset < a->offset + a->bytes);
        }
    }
}

static bool same_tensors(const TensorSpec *a, const TensorSpec *b, int count)
{
    for (int i = 0; i < count; i++)
        if (a[i].dtype != b[i].dtype || a[i].stride != b[i].stride || !shape_equal(a[i].shape, b[i].shape))
            return false;
    return true;
}

static void check_kernels_differ(Rig *rig, const Program *program)
{
    (void)rig;
    for (const KernelSpec *a = program->kernels.items; a < program->kernels.items + program->kernels.count; a++)
        for (const KernelSpec *b = program->kernels.items; b < a; b++)
            assert_false(a->op == b->op && a->accumulate == b->accumulate &&
                         memcmp((const char *)&a->attributes, (const char *)&b->attributes, sizeof a->attributes) ==
                             0 &&
                         same_tensors(a->in, b->in, OP_MAX_INPUTS) && same_tensors(a->out, b->out, OP_MAX_OUTPUTS));
}

static void instructions_that_are_alike_share_a_kernel(void **state)
{
    check_every_program(*state, check_kernels_differ);
}

/* ---- Events ---- */

static bool conflict(const Touches *first, const Touches *second)
{
    for (const Touch *a = first->items; a < first->items + first->count; a++)
        for (const Touch *b = second->items; b < second->items + second->count; b++)
            if ((a->writes || b->writes) && share_bytes(a, b))
                return true;
    return false;
}

/* Entry [j * count + i] says whether instruction i is sure to end before j starts. */
static bool *happens_before(Arena *arena, const Program *program)
{
    const Instruction *all = program->instructions.items;
    const int64_t count = program->instructions.count;
    bool *before = arena_alloc(arena, (size_t)count, (size_t)count * sizeof *before);
    for (int64_t j = 0; j < count; j++)
        for (int64_t i = j - 1; i >= 0; i--) {
            const bool direct =
                all[i].stream == all[j].stream || (all[i].record && all[j].wait[all[i].stream] == all[i].record);
            if (!direct || before[j * count + i])
                continue;
            before[j * count + i] = true;
            for (int64_t k = 0; k < i; k++)
                before[j * count + k] |= before[i * count + k];
        }
    return before;
}

/* Returns how many pairs on different streams conflict. */
static int64_t count_ordered_conflicts(const Program *program)
{
    Arena arena = {0};
    const Instruction *all = program->instructions.items;
    const int64_t count = program->instructions.count;
    const bool *before = happens_before(&arena, program);
    Touches *touches = ARENA_NEW(&arena, Touches, count);
    int64_t conflicts = 0;
    for (int64_t j = 0; j < count; j++) {
        touches[j] = touches_of(program, j);
        for (int64_t i = 0; i < j; i++) {
            if (all[i].stream == all[j].stream || !conflict(&touches[i], &touches[j]))
                continue;
            conflicts++;
            if (!before[j * count + i])
                fail_msg("nothing orders instruction %d, %s, before %d, %s", (int)i, op_descriptor(touches[i].op)->name,
                         (int)j, op_descriptor(touches[j].op)->name);
        }
    }
    arena_free(&arena);
    return conflicts;
}

static void check_events(Rig *rig, const Program *program)
{
    (void)rig;
    assert_int_equal(count_ordered_conflicts(program) > 0, program->event_count > 0);
}

static void events_order_all_conflicts_between_streams(void **state)
{
    Rig *rig = *state;
    check_every_program(rig, check_events);
    Plan *plan = plan_for(rig, rig->cpu, (Choice){DTYPE_F32, 2, RECOMPUTE_NONE});
    assert_true(plan->training->executable->programs.items[0]->event_count > 0);
    plan_free(plan);
}

/* ---- Views ---- */

/* Going from instruction `start` by `step`, the ops that write, or else read, some of `whole` before its buffer ends.
 */
static uint64_t ops_touching(const Program *program, int64_t start, int64_t step, const Touch *whole, bool writing)
{
    uint64_t ops = 0;
    for (int64_t i = start + step; 0 <= i && i < program->instructions.count; i += step) {
        const Touches all = touches_of(program, i);
        for (const Touch *touch = all.items; touch < all.items + all.count; touch++)
            if (touch->address.buffer == whole->address.buffer && touch->writes == writing && share_bytes(touch, whole))
                ops |= 1ULL << all.op;
    }
    return ops;
}

static void slicing_qkv_copies_nothing_either_way(void **state)
{
    Rig *rig = *state;
    const uint64_t forward = 1ULL << OP_NORM | 1ULL << OP_ATTENTION;
    const uint64_t backward = 1ULL << OP_NORM_GRADIENT | 1ULL << OP_ATTENTION_GRADIENT;
    for (DType precision = DTYPE_F32; precision <= DTYPE_BF16; precision++) {
        Plan *plan = plan_for(rig, rig->cpu, (Choice){precision, BATCH, RECOMPUTE_NONE});
        const Program *program = plan->training->executable->programs.items[0];
        int checked = 0;
        for (int64_t i = 0; i < program->instructions.count; i++) {
            const Touches all = touches_of(program, i);
            const Touch *qkv = &all.items[all.op == OP_LINEAR ? all.count - 1 : 0];
            if ((all.op != OP_LINEAR && all.op != OP_LINEAR_INPUT_GRADIENT) ||
                shape_width(qkv->tensor.shape) != 3L * DIM)
                continue;
            if (all.op == OP_LINEAR)
                assert_int_equal(ops_touching(program, i, 1, qkv, false), forward | backward);
            else
                assert_int_equal(ops_touching(program, i, -1, qkv, true), backward);
            checked++;
        }
        assert_int_equal(checked, 2 * LAYERS);
        plan_free(plan);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(operands_overlap_or_stride_only_as_their_op_allows),
        RIG_TEST(temporaries_keep_their_bytes_until_their_last_read),
        RIG_TEST(memory_is_reused_nearly_as_well_as_it_can_be),
        cmocka_unit_test(packing_closes_holes_and_keeps_live_regions_apart),
        RIG_TEST(instructions_that_are_alike_share_a_kernel),
        RIG_TEST(events_order_all_conflicts_between_streams),
        RIG_TEST(slicing_qkv_copies_nothing_either_way),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
