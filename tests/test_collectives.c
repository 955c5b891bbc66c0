/* The CPU backend's collectives on six ranks, against plain sums. */
#include "core/base/integer.h"
#include "core/cpu/cpu.h"
#include "tests/support/ranks.h"

enum { RANKS = 6, GUARD = 16 };

/* Enough for a sum to take three rounds, the last of them short, in any group. */
enum { SEVERAL_ROUNDS = (2 << 21) + 1001 };

typedef struct {
    Arena arena;
    Backend *cpu;
    Mesh mesh;
} Bench;

/* Exact in bf16. A sum of them is exact in fp32 but not in bf16, so it shows how often it was rounded. */
static float element(int rank, int64_t index)
{
    return (float)((index + index / 251 * 7 + 37L * rank) % 251 - 100);
}

static void put(DType dtype, void *array, int64_t index, float number)
{
    if (dtype == DTYPE_BF16)
        ((uint16_t *)array)[index] = bf16_from_float(number);
    else
        ((float *)array)[index] = number;
}

/* This rank's elements, and then a guard of the same. */
static char *own_elements(Bench *bench, DType dtype, int64_t count)
{
    char *array = ARENA_NEW(&bench->arena, char, (count + GUARD) * dtype_bytes(dtype));
    for (int64_t i = 0; i < count + GUARD; i++)
        put(dtype, array, i, element(bench->mesh.rank, i));
    return array;
}

static void expect(DType dtype, const void *array, int64_t index, float wanted)
{
    wanted = dtype == DTYPE_BF16 ? bf16_to_float(bf16_from_float(wanted)) : wanted;
    if (dtype_get(dtype, array, index) != wanted)
        fail_msg("element %d is %g, not %g", (int)index, dtype_get(dtype, array, index), wanted);
}

static void expect_guard(const Bench *bench, DType dtype, const void *array, int64_t count)
{
    for (int64_t i = count; i < count + GUARD; i++)
        expect(dtype, array, i, element(bench->mesh.rank, i));
}

static void launch(Bench *bench, const KernelSpec *spec, Operands operands)
{
    Backend *cpu = bench->cpu;
    Kernel *kernel = NULL;
    Error error;
    assert_ok(cpu->prepare(cpu, spec, &kernel, &error), error);
    operands.workspace = ARENA_NEW(&bench->arena, char, cpu->workspace_bytes(cpu, spec));
    cpu->launch(cpu, STREAM_COMMUNICATION, kernel, &operands);
}

static void finish(Bench *bench)
{
    Error error;
    assert_ok(bench->cpu->finish(bench->cpu, &error), error);
}

static float result(OpKind op, const Group *group, int64_t part, int64_t index)
{
    if (op == OP_ALL_GATHER)
        return element(group_rank(group, (int)(index / part)), index % part);
    float sum = 0;
    for (int member = 0; member < group->size; member++)
        sum += element(group_rank(group, member), index + (op == OP_REDUCE_SCATTER ? group->index * part : 0));
    return sum;
}

static void check_collective(Bench *bench, OpKind op, Group group, DType dtype, int64_t count, bool in_place)
{
    const int64_t part = op == OP_ALL_REDUCE ? count : divide_up(count, group.size), bytes = dtype_bytes(dtype);
    const int64_t whole = op == OP_ALL_REDUCE ? count : part * group.size,
                  own = op == OP_ALL_REDUCE ? 0 : group.index * part;
    const bool gathers = op == OP_ALL_GATHER;
    char *large = own_elements(bench, dtype, whole),
         *small = in_place ? large + own * bytes : own_elements(bench, dtype, part);
    for (int64_t i = 0; gathers && i < part; i++)
        put(dtype, small, i, element(bench->mesh.rank, i));
    const KernelSpec spec = {.op = op,
                             .attributes.collective = {.group = group},
                             .in = {tensor_dense(dtype, SHAPE(gathers ? part : whole))},
                             .out = {tensor_dense(dtype, SHAPE(gathers ? whole : part))}};
    const int64_t sent_before = bench->cpu->bytes_sent;
    launch(bench, &spec, (Operands){.in = {gathers ? small : large}, .out = {gathers ? large : small}});
    finish(bench);
    for (int64_t i = 0; i < (gathers ? whole : part); i++)
        expect(dtype, gathers ? large : small, i, result(op, &group, part, i));
    expect_guard(bench, dtype, large, whole);
    if (!in_place)
        expect_guard(bench, dtype, small, part);
    assert_int_equal(bench->cpu->bytes_sent - sent_before, op_descriptor(op)->traffic(&spec));
    arena_free(&bench->arena);
}

static void check_sums_and_gathers(Bench *bench)
{
    static const Axis axes[] = {AXIS_TENSOR, AXIS_SHARD, AXIS_ALL};
    static const int64_t counts[] = {1, 5, 4099, 40001};
    for (OpKind op = OP_ALL_REDUCE; op <= OP_ALL_GATHER; op++)
        for (int a = 0; a < COUNT_OF(axes); a++)
            for (int i = 0; i < 4 * COUNT_OF(counts); i++)
                check_collective(bench, op, mesh_group(&bench->mesh, axes[a]), i & 1 ? DTYPE_BF16 : DTYPE_F32,
                                 counts[i / 4], i & 2);
    check_collective(bench, OP_ALL_REDUCE, mesh_group(&bench->mesh, AXIS_ALL), DTYPE_F32, SEVERAL_ROUNDS, true);
    check_collective(bench, OP_REDUCE_SCATTER, mesh_group(&bench->mesh, AXIS_SHARD), DTYPE_BF16, SEVERAL_ROUNDS, true);
}

/* Round a ring, two tensors too large for MPI to buffer; and behind them, with no wait between, a sum of what came. */
static void check_queue(Bench *bench)
{
    enum { COUNT = 100003 };
    const Group ring = mesh_group(&bench->mesh, AXIS_SHARD), pair = mesh_group(&bench->mesh, AXIS_TENSOR);
    const int from = (ring.index + ring.size - 1) % ring.size, sender = group_rank(&ring, from);
    const TensorSpec wide = tensor_dense(DTYPE_F32, SHAPE(COUNT)), narrow = tensor_dense(DTYPE_BF16, SHAPE(COUNT));
    const Operands operands = {.in = {own_elements(bench, DTYPE_F32, COUNT), own_elements(bench, DTYPE_BF16, COUNT)},
                               .out = {own_elements(bench, DTYPE_F32, COUNT), own_elements(bench, DTYPE_BF16, COUNT)}};
    launch(bench,
           &(KernelSpec){
               .op = OP_EXCHANGE,
               .attributes.collective = {.group = ring, .to = (ring.index + 1) % ring.size, .from = {from, from}},
               .in = {wide, narrow},
               .out = {wide, narrow}},
           operands);
    launch(bench,
           &(KernelSpec){.op = OP_ALL_REDUCE, .attributes.collective = {.group = pair}, .in = {wide}, .out = {wide}},
           (Operands){.in = {operands.out[0]}, .out = {operands.out[0]}});
    finish(bench);
    for (int64_t i = 0; i < COUNT; i++) {
        expect(DTYPE_F32, operands.out[0], i, element(sender, i) + element(sender ^ 1, i));
        expect(DTYPE_BF16, operands.out[1], i, element(sender, i));
    }
    expect_guard(bench, DTYPE_BF16, operands.out[1], COUNT);
    arena_free(&bench->arena);
}

static void work(World *world, const char *argument)
{
    (void)argument;
    Bench bench = {.mesh = {{[AXIS_TENSOR] = 2, [AXIS_SHARD] = RANKS / 2, [AXIS_REPLICA] = 1, [AXIS_PIPELINE] = 1},
                            world_rank_info(world).rank}};
    Error error;
    assert_ok(cpu_open(&bench.cpu, (CpuOptions){.threads = 1}, &error), error);
    assert_ok(bench.cpu->connect(bench.cpu, &(Communicator){bench.mesh, world, world_all_gather, world_poll}, &error),
              error);
    check_sums_and_gathers(&bench);
    check_queue(&bench);
    bench.cpu->close(bench.cpu);
}

static void collectives_give_plain_sums_at_sizes_that_do_not_divide_and_over_several_rounds(void **state)
{
    ranks_run(*state, RANKS, "all");
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return ranks_serve(work, argv[1]);
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(collectives_give_plain_sums_at_sizes_that_do_not_divide_and_over_several_rounds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
