/* Checks collectives. Each rank's operands follow from its number, so every rank can work out what it should get. */
#include "cmd/doctor/doctor.h"
#include "core/base/integer.h"
#include "core/opcheck/opcheck.h"
#include "core/opcheck/timing.h"

/* Elements in a rank's part. The last is for full checks only, and is enough to be sent in several pieces. */
static const int64_t part_sizes[] = {1, 4099, 300007};
/* Elements in the whole of a timed tensor: about a block of a large model. */
enum { TIMED_ELEMENTS = 1 << 23 };

static const DType types[] = {DTYPE_F32, DTYPE_BF16};

/* Where the ranks divide so, there are groups of neighbours and groups that skip ranks, as well as that of all. */
static Mesh doctor_mesh(const Doctor *doctor)
{
    const RankInfo info = world_rank_info(doctor->world);
    const int tensor = info.size % 2 == 0 && info.size > 2 ? 2 : 1;
    return (Mesh){{[AXIS_TENSOR] = tensor, [AXIS_SHARD] = info.size / tensor, [AXIS_REPLICA] = 1, [AXIS_PIPELINE] = 1},
                  info.rank};
}

bool doctor_connect(Doctor *doctor, Error *error)
{
    const Communicator communicator = {doctor_mesh(doctor), doctor->world, world_all_gather, world_poll};
    return doctor->backend->connect(doctor->backend, &communicator, error);
}

/* An exchange passes a part to the next rank of a ring. */
static KernelSpec spec_of(OpKind op, Group group, DType dtype, int64_t part)
{
    const bool reads_part = op == OP_ALL_GATHER, writes_part = op == OP_REDUCE_SCATTER;
    const int next = (group.index + 1) % group.size, previous = (group.index + group.size - 1) % group.size;
    return (KernelSpec){op, .attributes.collective = {group, .to = next, .from = {previous}},
                        .in = {tensor_dense(dtype, SHAPE(part * (reads_part ? 1 : group.size)))},
                        .out = {tensor_dense(dtype, SHAPE(part * (writes_part ? 1 : group.size)))}};
}

/* Small whole numbers of either sign, whose sums BF16 holds exactly in whatever order they are made. */
static double element_of(const Group *group, int member, int64_t index)
{
    const Philox bits = philox_draw(0, PURPOSE_SYNTHETIC, (uint64_t)group_rank(group, member), (uint64_t)index);
    return (double)(bits.word[0] % 5) - 2;
}

static double result_of(const KernelSpec *spec, int64_t index)
{
    const Collective *how = &spec->attributes.collective;
    const int64_t read = shape_count(spec->in[0].shape), written = shape_count(spec->out[0].shape);
    if (spec->op == OP_EXCHANGE)
        return element_of(&how->group, how->from[0], index);
    if (spec->op == OP_ALL_GATHER)
        return element_of(&how->group, (int)(index / read), index % read);
    double sum = 0;
    for (int member = 0; member < how->group.size; member++)
        sum += element_of(&how->group, member, index + (written < read ? how->group.index * written : 0));
    return sum;
}

static bool try_spec(Finding *finding, Backend *backend, const KernelSpec *spec, Arena *arena, Error *error)
{
    const Group *group = &spec->attributes.collective.group;
    const Problem expected = {spec->op, spec->attributes,
                              .in = {tensor_new(arena, spec->in[0].dtype, spec->in[0].shape)},
                              .out = {tensor_new(arena, spec->out[0].dtype, spec->out[0].shape)}};
    for (int64_t i = 0; i < tensor_count(expected.in); i++)
        expected.in->value[i] = element_of(group, group->index, i);
    for (int64_t i = 0; i < tensor_count(expected.out); i++)
        expected.out->value[i] = result_of(spec, i);

    Problem got = problem_blank(&expected, arena);
    const Arrangements arrangements = arrangements_of(&expected, arena);
    for (int64_t i = 0; i < arrangements.count; i++, finding->checks++) {
        const OpCheck check = opcheck_new(&expected, &arrangements.items[i], arena);
        if (!opcheck_run(&got, &check, backend, error))
            return error_context(error, "%s", problem_text(&expected, arena));
        if (!finding->failed && !problem_compare(&got, &expected, &finding->error)) {
            finding->failed = true;
            error_context(&finding->error, "%s; among %d ranks, %d apart", problem_text(&expected, arena), group->size,
                          group->stride);
        }
    }
    return true;
}

static bool try_group(Finding *finding, const Doctor *doctor, OpKind op, Group group, Error *error)
{
    bool ok = true;
    for (int i = 0; ok && i < 2 * (COUNT_OF(part_sizes) - doctor->quick); i++) {
        /* The host's sums grow with the square of the group, so large groups get smaller parts. */
        const int64_t part = divide_up(part_sizes[i / 2], divide_up(group.size * group.size, 64));
        const KernelSpec spec = spec_of(op, group, types[i % 2], part);
        Arena arena = {0};
        ok = try_spec(finding, doctor->backend, &spec, &arena, error);
        arena_free(&arena);
    }
    return ok;
}

bool check_collective(Doctor *doctor, OpKind op, Error *error)
{
    static const Axis axes[] = {AXIS_ALL, AXIS_TENSOR, AXIS_SHARD};
    report_check(doctor, op_descriptor(op)->name);
    const Mesh mesh = doctor_mesh(doctor);
    Finding finding = {0};
    for (int i = 0; i < (mesh.size[AXIS_TENSOR] > 1 ? COUNT_OF(axes) : 1); i++)
        if (!try_group(&finding, doctor, op, mesh_group(&mesh, axes[i]), error))
            return false;

    const Group all = mesh_group(&mesh, AXIS_ALL);
    KernelSpec timed[2];
    for (int i = 0; i < 2; i++) {
        timed[i] = spec_of(op, all, types[i], TIMED_ELEMENTS / all.size);
        if (!doctor->quick && !timing_measure(&finding.seconds[i], doctor->backend, &timed[i], NULL, error))
            return false;
    }
    report_finding(doctor, &finding, timed, shape_text(timed->in[0].shape).text);
    return true;
}
