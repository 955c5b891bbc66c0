/* Norms and rotary positions. A fused op reads and writes memory once, and statistics are computed again rather than
 * kept. RowPlan, in sizes.h, says which thread has what.
 *
 * ROPE mostly pairs elements half a head apart. Two neighbouring threads then take a pack from the first half and its
 * partner from the second, and trade them by shuffle. Adjacent pairs lie within a pack. */
#include "core/cuda/kernels/kernel.cuh"

/* What a kernel is compiled to know of its operands. Nearly all the norms of a run in bf16 have one of the last two
 * forms, whose widths are whole packs. Those need no code for ragged packs or other types. */
enum Form {
    FORM_ANY,
    FORM_HEADS,  /* from BF16 to BF16, with no residual stream */
    FORM_STREAM, /* from the F32 residual stream to BF16, with no angles */
};

static bool has_whole_packs(Matrix matrix, bool bf16)
{
    return !matrix.data ||
           (matrix.bf16 == bf16 && (uintptr_t)matrix.data % sizeof(uint4) == 0 && matrix.stride % PACK == 0);
}

/* ---- Finding a thread's packs ---- */

/* The same pack of every row. */
struct Column {
    Span span;      /* in row 0 */
    unsigned angle; /* that of its first pair, among a head's */
};

struct RowSeat {
    unsigned part, member, start; /* `start` is the first column of its group */
};

DEVICE_INLINE RowSeat own_seat(const RowPlan &plan)
{
    const unsigned thread = thread_index(), team = thread / plan.team;
    return {team / plan.groups, thread % plan.team, team % plan.groups * plan.group};
}

template <Form FORM = FORM_ANY> DEVICE_INLINE Column column_of(const RowPlan &plan, RowSeat seat, unsigned step)
{
    const unsigned pack = seat.member + step * plan.team;
    const unsigned end = seat.part < plan.parts ? seat.start + plan.group : 0;
    Column column = {span_of(0, seat.start + pack * PACK, end), pack * PACK / 2};
    if (FORM != FORM_STREAM && plan.half) {
        const unsigned head = pack / 2 / plan.half_packs, angle = pack / 2 % plan.half_packs * PACK;
        const unsigned begin = seat.start + (2 * head + pack % 2) * plan.half;
        column = {span_of(0, begin + angle, begin < end ? begin + plan.half : 0), angle};
    }
    column.span.whole = FORM != FORM_ANY;
    return column;
}

DEVICE_INLINE Span in_round(const RowPlan &plan, RowSeat seat, Column column, unsigned round)
{
    return in_row(column.span, seat.part + round * plan.parts, plan.rows);
}

/* ---- Rotary positions ---- */

struct Rotation {
    Matrix angles; /* a row of cosines and a row of sines for each token; absent if nothing is turned */
    unsigned tokens;
    float direction;
    bool adjacent;
};

static Rotation rotation_of(const GpuTask *task, int slot, Rope how, float direction)
{
    return {floats(input_array<float>(task, slot), how.head_width / 2), (unsigned)task->spec->in[slot].shape.dim[0],
            how.inverse ? -direction : direction, how.adjacent};
}

/* Every thread of the warp must make the call. */
DEVICE_INLINE Real rotate(const Rotation &rotation, Column column, Span span, const Real &x)
{
    const Matrix angles = {rotation.angles.data, rotation.angles.stride, false};
    if (!angles.data)
        return x;
    Span cosines =
        span_of((unsigned)span.row % rotation.tokens * 2, column.angle / PACK * PACK, span.count ? angles.stride : 0);
    cosines.whole = span.whole;
    const auto [cosine, sine] = load_each(angles, cosines, in_row(cosines, cosines.row + 1)).packs;
    if (!rotation.adjacent)
        return x * cosine + exchange(x, 1) * sine * (threadIdx.x % 2 ? rotation.direction : -rotation.direction);
    /* Half of a pack of angles turns a pack of x. */
    const bool upper = column.angle % PACK != 0;
    Real y;
    EACH_LANE (i)
        y.lane[i] = x.lane[i] * (upper ? cosine.lane[PACK / 2 + i / 2] : cosine.lane[i / 2]) +
                    x.lane[i ^ 1] * (upper ? sine.lane[PACK / 2 + i / 2] : sine.lane[i / 2]) *
                        (i % 2 ? rotation.direction : -rotation.direction);
    return y;
}

static __global__ void rope(RowPlan plan, Matrix y, Matrix x, Rotation rotation)
{
    const RowSeat seat = own_seat(plan);
    const Column column = column_of(plan, seat, 0);
    for (unsigned round = 0; round < plan.rounds; round++) {
        const Span span = in_round(plan, seat, column, round);
        store(y, span, rotate(rotation, column, span, load(x, span)));
    }
}

template <typename Kernel, typename... Arguments>
static void launch_rows(Kernel kernel, const GpuTask *task, RowPlan plan, Arguments... arguments)
{
    launch(kernel, plan.blocks, plan.threads, task->stream, plan, arguments...);
}

void queue_rope(const GpuTask *task)
{
    launch_rows(rope, task, row_plan(task->spec), output(task, 0), input(task, 0),
                rotation_of(task, 1, task->spec->attributes.rope, 1));
}

/* ---- Forward ---- */

struct Forward {
    Matrix y, total, x, addend;
    Matrix gates, scales, shifts; /* with a stride of 0 where all samples share a row */
    Rotation rotation;
    unsigned first_row, tokens, samples; /* as in AffineRows */
    float offset;
};

static Form form_of(const RowPlan &plan, const Forward &op)
{
    if (plan.steps > 1 || plan.group % PACK != 0 || !has_whole_packs(op.y, true) ||
        !has_whole_packs(op.scales, false) || !has_whole_packs(op.shifts, false))
        return FORM_ANY;
    if (has_whole_packs(op.x, true) && !op.addend.data && has_whole_packs(op.rotation.angles, false))
        return FORM_HEADS;
    return has_whole_packs(op.x, false) && has_whole_packs(op.addend, true) && has_whole_packs(op.total, false) &&
                   has_whole_packs(op.gates, false) && !op.rotation.angles.data
               ? FORM_STREAM
               : FORM_ANY;
}

/* Tells the compiler what form_of has found. */
template <Form FORM> DEVICE_INLINE void assume(Forward &op)
{
    op.total.bf16 = op.gates.bf16 = op.scales.bf16 = op.shifts.bf16 = false;
    if (FORM == FORM_ANY)
        return;
    op.y.bf16 = op.addend.bf16 = true;
    op.x.bf16 = FORM == FORM_HEADS;
    (FORM == FORM_HEADS ? op.addend : op.rotation.angles).data = NULL;
}

/* The same columns of the gates, the scales and the shifts. */
DEVICE_INLINE Span of_sample(const Forward &op, Span span)
{
    const unsigned sample = op.samples > 1 ? (op.first_row + (unsigned)span.row) / op.tokens : 0;
    return in_row(span, sample < op.samples ? sample : op.samples - 1);
}

/* x, or else the total, which it also stores. */
DEVICE_INLINE Real take_in(const Forward &op, Span span)
{
    const auto [x, addend] = load_each(span, op.x, op.addend).packs;
    if (!op.addend.data)
        return x;
    const Real total = x + (op.gates.data ? addend * load(op.gates, of_sample(op, span)) : addend);
    store(op.total, span, total);
    return total;
}

template <Form FORM> static __global__ void clamp(RowPlan plan, Forward op, const float *alpha)
{
    assume<FORM>(op);
    op.gates.data = NULL;
    const RowSeat seat = own_seat(plan);
    const Column column = column_of<FORM>(plan, seat, 0);
    const Real scale = load(op.scales, column.span), shift = load(op.shifts, column.span);
    const float steepness = *alpha;
    for (unsigned round = 0; round < plan.rounds; round++) {
        const Span span = in_round(plan, seat, column, round);
        store(op.y, span, rotate(op.rotation, column, span, real_tanh(take_in(op, span) * steepness) * scale + shift));
    }
}

/* Layer and RMS norms pass over a group three times. Mostly a thread has one pack of it, which stays in registers. In
 * a WIDE group it has several, and loads each again, from the cache. */
template <Form FORM, bool WIDE> struct Packs {
    const RowPlan &plan;
    const RowSeat seat = own_seat(plan);
    const Column first = column_of<FORM>(plan, seat, 0);

    template <typename Visit> __device__ __forceinline__ void each(unsigned round, Visit visit) const
    {
        for (unsigned step = 0; step < (WIDE ? plan.steps : 1); step++) {
            const Column column = WIDE ? column_of(plan, seat, step) : first;
            visit(column, in_round(plan, seat, column, round));
        }
    }
};

template <Form FORM, bool WIDE = false>
static __global__ void __launch_bounds__(WIDE_BLOCK) normalise(RowPlan plan, Forward op, bool centre, float epsilon)
{
    assume<FORM>(op);
    const Packs<FORM, WIDE> packs = {plan};
    const Matrix taken = op.addend.data ? op.total : op.x;
    const float fraction = 1 / (float)plan.group;
    for (unsigned round = 0; round < plan.rounds; round++) {
        Real x = 0;
        float sum = 0, squares = 0;
        packs.each(round, [&](Column, Span span) {
            x = take_in(op, span);
            sum += lane_sum(x);
        });
        const float mean = centre ? team_sum(sum, plan.team) * fraction : 0;
        packs.each(round, [&](Column, Span span) {
            const Real centred = within(span, (WIDE ? load(taken, span) : x) - mean, 0);
            squares += lane_sum(centred * centred);
        });
        const float scale = rsqrtf(team_sum(squares, plan.team) * fraction + epsilon);
        packs.each(round, [&](Column column, Span span) {
            Real y = ((WIDE ? load(taken, span) : x) - mean) * scale;
            if (op.scales.data) {
                const auto [weight, bias] = load_each(of_sample(op, span), op.scales, op.shifts).packs;
                y = y * (weight + op.offset) + bias;
            }
            store(op.y, span, rotate(op.rotation, column, span, y));
        });
    }
}

/* Notes how many samples it is for. */
static Matrix factors_of(const GpuTask *task, int slot, unsigned *samples)
{
    const Shape shape = task->spec->in[slot].shape;
    Matrix factors = input(task, slot);
    if (shape.rank > 1 && shape.dim[0] > 1)
        *samples = shape.dim[0];
    else
        factors.stride = 0;
    return factors;
}

void queue_norm(const GpuTask *task)
{
    const decltype(&clamp<FORM_ANY>) clamps[] = {clamp<FORM_ANY>, clamp<FORM_HEADS>, clamp<FORM_STREAM>};
    const decltype(&normalise<FORM_ANY>) norms[] = {normalise<FORM_ANY>, normalise<FORM_HEADS>, normalise<FORM_STREAM>};
    const Norm *how = &task->spec->attributes.norm;
    const RowPlan plan = row_plan(task->spec);
    unsigned samples = 1;
    const Forward op = {.y = output(task, NORM_Y),
                        .total = output(task, NORM_TOTAL),
                        .x = input(task, NORM_X),
                        .addend = input(task, NORM_ADDEND),
                        .gates = factors_of(task, NORM_GATE, &samples),
                        .scales = factors_of(task, NORM_SCALE, &samples),
                        .shifts = factors_of(task, NORM_SHIFT, &samples),
                        .rotation = rotation_of(task, NORM_ANGLES, how->rope, 1),
                        .first_row = (unsigned)how->rows.first_row,
                        .tokens = (unsigned)how->rows.tokens,
                        .samples = samples,
                        .offset = (float)how->rows.offset};
    if (how->kind == NORM_CLAMP)
        launch_rows(clamps[form_of(plan, op)], task, plan, op, input_array<float>(task, NORM_ALPHA));
    else
        launch_rows(plan.steps > 1 ? normalise<FORM_ANY, true> : norms[form_of(plan, op)], task, plan, op,
                    how->kind == NORM_LAYER, (float)how->epsilon);
}

/* ---- Backward ---- */

struct Gradients {
    Matrix dx, daddend, x, dtotal, dy, scales;
    Rotation rotation;
    /* Partial sums: for `dalpha` one for each block, and for the others a row for each part. */
    float *dalpha;
    Matrix dscale, dshift, dbias;
};

static Form form_of(const RowPlan &plan, const Gradients &op)
{
    if (plan.steps > 1 || plan.group % PACK != 0 || !has_whole_packs(op.dy, true) || !has_whole_packs(op.scales, false))
        return FORM_ANY;
    if (has_whole_packs(op.x, true) && has_whole_packs(op.dx, true) && !op.dtotal.data && !op.daddend.data &&
        has_whole_packs(op.rotation.angles, false))
        return FORM_HEADS;
    return has_whole_packs(op.x, false) && has_whole_packs(op.dx, false) && has_whole_packs(op.dtotal, false) &&
                   has_whole_packs(op.daddend, true) && !op.rotation.angles.data
               ? FORM_STREAM
               : FORM_ANY;
}

template <Form FORM> DEVICE_INLINE void assume(Gradients &op)
{
    op.scales.bf16 = op.dscale.bf16 = op.dshift.bf16 = op.dbias.bf16 = false;
    if (FORM == FORM_ANY)
        return;
    op.dy.bf16 = op.daddend.bf16 = true;
    op.dtotal.bf16 = false;
    op.x.bf16 = op.dx.bf16 = FORM == FORM_HEADS;
    if (FORM == FORM_HEADS)
        op.dtotal.data = op.daddend.data = NULL;
    else
        op.rotation.angles.data = NULL;
}

/* Stores dx, and returns what it adds to `dbias`. */
DEVICE_INLINE Real deliver(const Gradients &op, Span span, const Real &dx)
{
    store(op.dx, span, dx);
    store(op.daddend, span, dx);
    return within(span, dx, 0);
}

template <Form FORM> static __global__ void clamp_gradient(RowPlan plan, Gradients op, const float *alpha)
{
    assume<FORM>(op);
    const RowSeat seat = own_seat(plan);
    const Column column = column_of<FORM>(plan, seat, 0);
    const Real scale = load(op.scales, column.span);
    const float steepness = *alpha;
    Real dscale = 0, dshift = 0, dbias = 0;
    float dalpha = 0;
    for (unsigned round = 0; round < plan.rounds; round++) {
        const Span span = in_round(plan, seat, column, round);
        const auto [x, dy, dtotal] = load_each(span, op.x, op.dy, op.dtotal).packs;
        const Real upstream = rotate(op.rotation, column, span, dy), clamped = real_tanh(x * steepness);
        const Real inside = upstream * scale * (1.0F - clamped * clamped);
        dalpha += lane_sum(inside * x);
        dscale += upstream * clamped;
        dshift += upstream;
        dbias += deliver(op, span, inside * steepness + dtotal);
    }
    const Span partial = in_row(column.span, seat.part);
    store(op.dscale, partial, dscale);
    store(op.dshift, partial, dshift);
    store(op.dbias, partial, dbias);
    dalpha = team_sum(dalpha, blockDim.x);
    if (op.dalpha && threadIdx.x == 0)
        op.dalpha[blockIdx.x] = dalpha;
}

/* Sums over a group, of x less its mean and of dy. */
struct Moments {
    float squares, dot, sum;
};

DEVICE_INLINE Moments operator+(Moments a, Moments b)
{
    return {a.squares + b.squares, a.dot + b.dot, a.sum + b.sum};
}

/* Adds to a thread's partial sum, which stays in registers until the last round unless the group is WIDE. */
template <bool WIDE>
DEVICE_INLINE void add_partial(Real &sum, const Real &term, Matrix partials, Span span, unsigned round, unsigned rounds)
{
    if (WIDE)
        sum = load(partials, round > 0 ? span : Span{});
    sum += term;
    if (WIDE || round == rounds - 1)
        store(partials, span, sum);
}

template <Form FORM, bool WEIGHTED, bool WIDE = false>
static __global__ void __launch_bounds__(WIDE_BLOCK)
    normalise_gradient(RowPlan plan, Gradients op, bool centre, float epsilon)
{
    assume<FORM>(op);
    const Packs<FORM, WIDE> packs = {plan};
    const float fraction = 1 / (float)plan.group;
    Real dscale = 0, dshift = 0, dbias = 0;
    for (unsigned round = 0; round < plan.rounds; round++) {
        Real x = 0, upstream = 0, dy = 0, dtotal = 0; /* dy is the gradient of what the weight multiplies */
        const auto fetch = [&](Column column, Span span) {
            const auto loaded = load_each(span, op.x, op.dy, op.dtotal);
            x = loaded.packs[0];
            upstream = rotate(op.rotation, column, span, loaded.packs[1]);
            dy = WEIGHTED ? upstream * load(op.scales, column.span) : upstream;
            dtotal = loaded.packs[2];
        };
        float sum = 0;
        packs.each(round, [&](Column column, Span span) {
            fetch(column, span);
            sum += lane_sum(x);
        });
        const float mean = centre ? team_sum(sum, plan.team) * fraction : 0;
        Moments moments = {};
        packs.each(round, [&](Column column, Span span) {
            if (WIDE)
                fetch(column, span);
            const Real centred = within(span, x - mean, 0);
            moments = moments + Moments{lane_sum(centred * centred), lane_sum(centred * dy), lane_sum(dy)};
        });
        moments = team_sum(moments, plan.team);
        /* A norm hides a stretch of x, and a layer norm a shift too, so the parts of dy along those are taken out. */
        const float scale = rsqrtf(moments.squares * fraction + epsilon);
        const float shift = centre ? moments.sum * fraction : 0, stretch = moments.dot * fraction * scale * scale;
        packs.each(round, [&](Column column, Span span) {
            const Span partial = in_row(column.span, packs.seat.part);
            if (WIDE)
                fetch(column, span);
            add_partial<WIDE>(dbias, deliver(op, span, (dy - shift - (x - mean) * stretch) * scale + dtotal), op.dbias,
                              partial, round, plan.rounds);
            if (WEIGHTED) {
                add_partial<WIDE>(dscale, within(span, upstream * (x - mean) * scale, 0), op.dscale, partial, round,
                                  plan.rounds);
                add_partial<WIDE>(dshift, upstream, op.dshift, partial, round, plan.rounds);
            }
        });
    }
}

template <bool WEIGHTED> static auto normalise_gradient_for(const RowPlan &plan, Form form)
{
    const decltype(&normalise_gradient<FORM_ANY, WEIGHTED>) by_form[] = {normalise_gradient<FORM_ANY, WEIGHTED>,
                                                                         normalise_gradient<FORM_HEADS, WEIGHTED>,
                                                                         normalise_gradient<FORM_STREAM, WEIGHTED>};
    return plan.steps > 1 ? normalise_gradient<FORM_ANY, WEIGHTED, true> : by_form[form];
}

/* NULL if that sum is not wanted. */
static float *partials_for(const GpuTask *task, int slot)
{
    return task->operands->out[slot] ? (float *)task->operands->workspace + norm_partials_offset(task->spec, slot)
                                     : NULL;
}

void queue_norm_gradient(const GpuTask *task)
{
    const Norm *how = &task->spec->attributes.norm;
    const RowPlan plan = row_plan(task->spec);
    const size_t width = shape_width(task->spec->in[NORM_X].shape);
    const Gradients op = {.dx = output(task, NORM_DX),
                          .daddend = output(task, NORM_DADDEND),
                          .x = input(task, NORM_X),
                          .dtotal = input(task, NORM_DTOTAL),
                          .dy = input(task, NORM_DY),
                          .scales = input(task, NORM_SCALE),
                          .rotation = rotation_of(task, NORM_ANGLES, how->rope, -1),
                          .dalpha = partials_for(task, NORM_DALPHA),
                          .dscale = floats(partials_for(task, NORM_DSCALE), width),
                          .dshift = floats(partials_for(task, NORM_DSHIFT), width),
                          .dbias = floats(partials_for(task, NORM_DBIAS), width)};
    const decltype(&clamp_gradient<FORM_ANY>) clamps[] = {clamp_gradient<FORM_ANY>, clamp_gradient<FORM_HEADS>,
                                                          clamp_gradient<FORM_STREAM>};
    const Form form = form_of(plan, op);
    if (how->kind == NORM_CLAMP)
        launch_rows(clamps[form], task, plan, op, input_array<float>(task, NORM_ALPHA));
    else
        launch_rows(op.scales.data ? normalise_gradient_for<true>(plan, form)
                                   : normalise_gradient_for<false>(plan, form),
                    task, plan, op, how->kind == NORM_LAYER, (float)how->epsilon);
    for (int slot = NORM_DALPHA; slot <= NORM_DBIAS; slot++)
        finish_sum(task, slot, partials_for(task, slot), slot == NORM_DALPHA ? plan.blocks : plan.parts);
}
