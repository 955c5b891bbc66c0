/* Norms and rotary positions. A fused op reads and writes memory once, and statistics are computed again rather than
 * kept. RowPlan, in sizes.h, says which thread has what.
 *
 * ROPE pairs elements half a head apart. So with angles, two neighbouring threads take a pack from the first half and
 * its partner from the second, and trade them by shuffle. */
#include "core/cuda/kernels/kernel.cuh"

/* ---- Finding a thread's packs ---- */

/* The same pack of every row. */
struct Column {
    Span span;    /* in row 0 */
    size_t angle; /* its place within half a head */
};

struct RowSeat {
    size_t part, member, start; /* `start` is the first column of its group */
};

DEVICE_INLINE RowSeat own_seat(const RowPlan &plan)
{
    const size_t team = thread_index() / plan.team;
    return {team / plan.groups, thread_index() % plan.team, team % plan.groups * plan.group};
}

DEVICE_INLINE Column column_of(const RowPlan &plan, RowSeat seat, size_t step)
{
    const size_t pack = seat.member + step * plan.team;
    const size_t end = seat.part < plan.parts ? seat.start + plan.group : 0;
    if (!plan.half)
        return {span_of(0, seat.start + pack * PACK, end), 0};
    const size_t head = pack / 2 / plan.half_packs, angle = pack / 2 % plan.half_packs * PACK;
    const size_t begin = seat.start + (2 * head + pack % 2) * plan.half;
    return {span_of(0, begin + angle, begin < end ? begin + plan.half : 0), angle};
}

DEVICE_INLINE Span in_round(const RowPlan &plan, RowSeat seat, Column column, size_t round)
{
    return in_row(column.span, seat.part + round * plan.parts, plan.rows);
}

/* ---- Rotary positions ---- */

struct Rotation {
    float *angles;        /* NULL if nothing is turned */
    size_t tokens, pairs; /* `pairs` in a head */
    float direction;
};

static Rotation rotation_of(const GpuTask *task, int slot, Rope how, float direction)
{
    return {input_array<float>(task, slot), (size_t)task->spec->in[slot].shape.dim[0], (size_t)how.head_width / 2,
            how.inverse ? -direction : direction};
}

/* Every thread of the warp must make the call. */
DEVICE_INLINE Real rotate(Rotation rotation, Column column, Span span, const Real &x)
{
    if (!rotation.angles)
        return x;
    const Matrix angles = {(char *)rotation.angles, rotation.pairs, false};
    const Span cosines = {span.row % rotation.tokens * 2, column.angle, span.count};
    const auto [cosine, sine] = load_each(angles, cosines, in_row(cosines, cosines.row + 1)).packs;
    return x * cosine + exchange(x, 1) * sine * (threadIdx.x % 2 ? rotation.direction : -rotation.direction);
}

static __global__ void rope(RowPlan plan, Matrix y, Matrix x, Rotation rotation)
{
    const RowSeat seat = own_seat(plan);
    const Column column = column_of(plan, seat, 0);
    for (size_t round = 0; round < plan.rounds; round++) {
        const Span span = in_round(plan, seat, column, round);
        store(y, span, rotate(rotation, column, span, load(x, span)));
    }
}

/* Adjacent pairs need no shuffle. The sweep is over each head's angles: a pack of those turns two packs of x. */
static __global__ void rope_adjacent(Sweep sweep, Matrix y, Matrix x, size_t heads, Rotation rotation)
{
    const Span pairs = own_span(sweep);
    const size_t row = pairs.row / heads, at = 2 * (pairs.row % heads * rotation.pairs + pairs.at);
    const size_t end = at + 2 * (size_t)pairs.count;
    const Span low = span_of(row, at, end), high = span_of(row, at + PACK, end);
    const Matrix angles = {(char *)rotation.angles, rotation.pairs, false};
    const Span cosines = in_row(pairs, row % rotation.tokens * 2), sines = in_row(pairs, cosines.row + 1);
    auto [first, second, cosine, sine] =
        receive_all(ask(x, low), ask(x, high), ask(angles, cosines), ask(angles, sines)).packs;
    sine *= rotation.direction;
    EACH_LANE (i) {
        float *pair = &(i < PACK / 2 ? first : second).lane[2 * i % PACK];
        const float a = pair[0], b = pair[1];
        pair[0] = a * cosine.lane[i] - b * sine.lane[i];
        pair[1] = b * cosine.lane[i] + a * sine.lane[i];
    }
    store(y, low, first);
    store(y, high, second);
}

template <typename Kernel, typename... Arguments>
static void launch_rows(Kernel kernel, const GpuTask *task, RowPlan plan, Arguments... arguments)
{
    launch(kernel, plan.blocks, plan.threads, task->stream, plan, arguments...);
}

void queue_rope(const GpuTask *task)
{
    const Rope how = task->spec->attributes.rope;
    const Rotation rotation = rotation_of(task, 1, how, 1);
    const Sweep x = sweep_rows(task->spec->in[0].shape);
    const size_t heads = x.width / how.head_width;
    if (how.adjacent)
        launch_sweep(rope_adjacent, task, sweep_over(x.rows * heads, rotation.pairs), output(task, 0), input(task, 0),
                     heads, rotation);
    else
        launch_rows(rope, task, row_plan(task->spec), output(task, 0), input(task, 0), rotation);
}

/* ---- Forward ---- */

struct Forward {
    Matrix y, total, x, addend, scales, shifts;
    Rotation rotation;
};

/* x, or else the total, which it also stores. */
DEVICE_INLINE Real take_in(const Forward &op, Span span)
{
    const auto [x, addend] = load_each(span, op.x, op.addend).packs;
    if (!op.addend.data)
        return x;
    const Real total = x + addend;
    store(op.total, span, total);
    return total;
}

static __global__ void clamp(RowPlan plan, Forward op, const float *alpha)
{
    const RowSeat seat = own_seat(plan);
    const Column column = column_of(plan, seat, 0);
    const Real scale = load(op.scales, column.span), shift = load(op.shifts, column.span);
    const float steepness = *alpha;
    for (size_t round = 0; round < plan.rounds; round++) {
        const Span span = in_round(plan, seat, column, round);
        store(op.y, span, rotate(op.rotation, column, span, real_tanh(take_in(op, span) * steepness) * scale + shift));
    }
}

/* Layer and RMS norms pass over a group three times. Mostly a thread has one pack of it, which stays in registers. In
 * a WIDE group it has several, and loads each again, from the cache. */
template <bool WIDE> struct Packs {
    const RowPlan &plan;
    const RowSeat seat = own_seat(plan);
    const Column first = column_of(plan, seat, 0);

    template <typename Visit> __device__ __forceinline__ void each(size_t round, Visit visit) const
    {
        for (size_t step = 0; step < (WIDE ? plan.steps : 1); step++) {
            const Column column = WIDE ? column_of(plan, seat, step) : first;
            visit(column, in_round(plan, seat, column, round));
        }
    }
};

template <bool WIDE>
static __global__ void __launch_bounds__(WIDE_BLOCK) normalise(RowPlan plan, Forward op, bool centre, float epsilon)
{
    const Packs<WIDE> packs = {plan};
    const Matrix taken = op.addend.data ? op.total : op.x;
    const float fraction = 1 / (float)plan.group;
    for (size_t round = 0; round < plan.rounds; round++) {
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
                const auto [weight, bias] = load_each(column.span, op.scales, op.shifts).packs;
                y = y * weight + bias;
            }
            store(op.y, span, rotate(op.rotation, column, span, y));
        });
    }
}

void queue_norm(const GpuTask *task)
{
    const Norm *how = &task->spec->attributes.norm;
    const RowPlan plan = row_plan(task->spec);
    const Forward op = {output(task, NORM_Y),
                        output(task, NORM_TOTAL),
                        input(task, NORM_X),
                        input(task, NORM_ADDEND),
                        input(task, NORM_SCALE),
                        input(task, NORM_SHIFT),
                        rotation_of(task, NORM_ANGLES, how->rope, 1)};
    if (how->kind == NORM_CLAMP)
        launch_rows(clamp, task, plan, op, input_array<float>(task, NORM_ALPHA));
    else
        launch_rows(plan.steps > 1 ? normalise<true> : normalise<false>, task, plan, op, how->kind == NORM_LAYER,
                    (float)how->epsilon);
}

/* ---- Backward ---- */

struct Gradients {
    Matrix dx, daddend, x, dtotal, dy, scales;
    Rotation rotation;
    /* Partial sums: for `dalpha` one for each block, and for the others a row for each part. */
    float *dalpha;
    Matrix dscale, dshift, dbias;
};

/* Stores dx, and returns what it adds to `dbias`. */
DEVICE_INLINE Real deliver(const Gradients &op, Span span, const Real &dx)
{
    store(op.dx, span, dx);
    store(op.daddend, span, dx);
    return within(span, dx, 0);
}

static __global__ void clamp_gradient(RowPlan plan, Gradients op, const float *alpha)
{
    const RowSeat seat = own_seat(plan);
    const Column column = column_of(plan, seat, 0);
    const Real scale = load(op.scales, column.span);
    const float steepness = *alpha;
    Real dscale = 0, dshift = 0, dbias = 0;
    float dalpha = 0;
    for (size_t round = 0; round < plan.rounds; round++) {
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
DEVICE_INLINE void add_partial(Real &sum, const Real &term, Matrix partials, Span span, size_t round, size_t rounds)
{
    if (WIDE)
        sum = load(partials, round > 0 ? span : Span{});
    sum += term;
    if (WIDE || round == rounds - 1)
        store(partials, span, sum);
}

template <bool WIDE, bool WEIGHTED>
static __global__ void __launch_bounds__(WIDE_BLOCK)
    normalise_gradient(RowPlan plan, Gradients op, bool centre, float epsilon)
{
    const Packs<WIDE> packs = {plan};
    const float fraction = 1 / (float)plan.group;
    Real dscale = 0, dshift = 0, dbias = 0;
    for (size_t round = 0; round < plan.rounds; round++) {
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

template <bool WEIGHTED> static auto normalise_gradient_for(const RowPlan &plan)
{
    return plan.steps > 1 ? normalise_gradient<true, WEIGHTED> : normalise_gradient<false, WEIGHTED>;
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
    const size_t width = plan.groups * plan.group;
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
    if (how->kind == NORM_CLAMP)
        launch_rows(clamp_gradient, task, plan, op, input_array<float>(task, NORM_ALPHA));
    else
        launch_rows(op.scales.data ? normalise_gradient_for<true>(plan) : normalise_gradient_for<false>(plan), task,
                    plan, op, how->kind == NORM_LAYER, (float)how->epsilon);
    for (int slot = NORM_DALPHA; slot <= NORM_DBIAS; slot++)
        finish_sum(task, slot, partials_for(task, slot), slot == NORM_DALPHA ? plan.blocks : plan.parts);
}
