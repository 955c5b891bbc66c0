/* Norms and rotary positions. A row passes through its stages in scratch memory, which stays in the nearest cache, so
 * a fused op reads and writes main memory only once. Statistics are cheaper to compute again than to keep. */
#include "core/cpu/kernels/kernel.h"

/* The rows of a part's scratch. */
enum { STAGED, DALPHA, DSCALE, DSHIFT, DBIAS, SCRATCH_ROWS };

static int64_t row_width(const KernelSpec *spec)
{
    return shape_width(spec->in[0].shape);
}

static int64_t scratch_offset(const KernelSpec *spec, int row)
{
    return row * round_up(row_width(spec), LANES);
}

static int64_t norm_scratch(const KernelSpec *spec)
{
    return scratch_offset(spec, SCRATCH_ROWS);
}

static Row scratch_row(const Task *task, int row)
{
    return floats(task->scratch + scratch_offset(task->spec, row));
}

/* ---- Rotary positions ---- */

typedef struct {
    const float *angles; /* NULL if nothing is turned */
    int64_t tokens, half, width;
    float direction;
    bool adjacent;
} Rotation;

static Rotation rotation_of(const Task *task, int slot, Rope rope)
{
    return (Rotation){task->operands->in[slot], task->spec->in[slot].shape.dim[0],
                      rope.head_width / 2,      row_width(task->spec),
                      rope.inverse ? -1 : 1,    rope.adjacent};
}

static void rotate_halves(const Rotation *rotation, const float *angles, Row to, Row from)
{
    const int64_t half = rotation->half, width = rotation->width;
    EACH_VECTOR (span, half) {
        const Real cosine = load(floats(angles), span), sine = load(floats(angles + half), span) * rotation->direction;
        for (Span low = span, high = {span.at + half, span.left}; low.at < width;
             low.at += 2 * half, high.at += 2 * half) {
            const Real a = load(from, low), b = load(from, high);
            store(to, low, a * cosine - b * sine);
            store(to, high, b * cosine + a * sine);
        }
    }
}

static void rotate_adjacent(const Rotation *rotation, const float *angles, Row to, Row from)
{
    const int64_t half = rotation->half, width = rotation->width;
    EACH_VECTOR (span, 2 * half) {
        const Span pairs = {span.at / 2, span.left / 2};
        const Real cosines = load(floats(angles), pairs), sines = load(floats(angles + half), pairs);
        Real cosine = cosines, sine = sines;
        UNROLLED_FOR (int i = 0; i < LANES; i++) {
            cosine[i] = cosines[i / 2];
            sine[i] = sines[i / 2] * (i % 2 ? rotation->direction : -rotation->direction);
        }
        for (Span own = span; own.at < width; own.at += 2 * half) {
            const Real x = load(from, own);
            Real partner = x;
            UNROLLED_FOR (int i = 0; i < LANES; i++)
                partner[i] = x[i ^ 1];
            store(to, own, x * cosine + partner * sine);
        }
    }
}

static void rotate(const Rotation *rotation, int64_t r, Row to, Row from)
{
    const float *angles = rotation->angles + r % rotation->tokens * 2 * rotation->half;
    (rotation->adjacent ? rotate_adjacent : rotate_halves)(rotation, angles, to, from);
}

static void run_rope(const Task *task)
{
    const Rotation rotation = rotation_of(task, 1, task->spec->attributes.rope);
    const Range rows = share_of(task, shape_rows(task->spec->in[0].shape));
    for (int64_t r = rows.begin; r < rows.end; r++)
        rotate(&rotation, r, row_of(output(task, 0), r), row_of(input(task, 0), r));
}

/* ---- Forward ---- */

/* The normalised x is (x - mean) * scale. */
typedef struct {
    float mean, scale;
} Statistics;

ALWAYS_INLINE Statistics statistics_of(const Norm *norm, Row x, int64_t count)
{
    Real sum = splat(0), squares = splat(0);
    EACH_VECTOR (span, norm->kind == NORM_LAYER ? count : 0)
        sum += load(x, span);
    const float mean = lane_sum(sum) / (float)count;
    EACH_VECTOR (span, count) {
        const Real centred = within(span, load(x, span) - mean, 0);
        squares += centred * centred;
    }
    return (Statistics){mean, 1 / sqrtf(lane_sum(squares) / (float)count + (float)norm->epsilon)};
}

/* The scale, the shift or the gate for row `r`. */
ALWAYS_INLINE Row factors_for(const Task *task, int slot, int64_t r)
{
    const AffineRows *rows = &task->spec->attributes.norm.rows;
    const Shape *shape = &task->spec->in[slot].shape;
    const int64_t sample = rows->tokens && shape->rank > 1 ? affine_sample(rows, r, shape->dim[0]) : 0;
    return row_of(as_floats(input(task, slot)), sample);
}

static void normalise_row(const Task *task, int64_t r, int64_t width, Row to, Row from)
{
    const Norm *norm = &task->spec->attributes.norm;
    const Row scale = factors_for(task, NORM_SCALE, r), shift = factors_for(task, NORM_SHIFT, r);
    const float offset = (float)norm->rows.offset;
    const int64_t group = norm->group ? norm->group : width;
    for (int64_t start = 0; start < width; start += group) {
        const Row x = row_from(from, start), y = row_from(to, start);
        const Row weight = row_from(scale, start), bias = row_from(shift, start);
        const Statistics statistics = statistics_of(norm, x, group);
        EACH_VECTOR (span, group) {
            const Real normed = (load(x, span) - statistics.mean) * statistics.scale;
            store(y, span, weight.data ? normed * (load(weight, span) + offset) + load_any(bias, span) : normed);
        }
    }
}

static void clamp_row(const Task *task, int64_t width, Row y, Row x)
{
    const float alpha = *(const float *)task->operands->in[NORM_ALPHA];
    const Row scale = floats(task->operands->in[NORM_SCALE]), shift = floats(task->operands->in[NORM_SHIFT]);
    EACH_VECTOR (span, width)
        store(y, span, real_tanh(load(x, span) * alpha) * load(scale, span) + load(shift, span));
}

static void run_norm(const Task *task)
{
    const Norm *norm = &task->spec->attributes.norm;
    const int64_t width = row_width(task->spec);
    const Rotation rotation = rotation_of(task, NORM_ANGLES, norm->rope);
    const Row staged = scratch_row(task, STAGED);
    const Range rows = share_of(task, shape_rows(task->spec->in[0].shape));
    for (int64_t r = rows.begin; r < rows.end; r++) {
        Row x = row_of(input(task, NORM_X), r);
        const Row addend = row_of(input(task, NORM_ADDEND), r), y = row_of(output(task, NORM_Y), r);
        if (addend.data) {
            const Row total = floats((float *)row_of(output(task, NORM_TOTAL), r).data);
            const Row gate = factors_for(task, NORM_GATE, r);
            EACH_VECTOR (span, width)
                store(total, span, load(x, span) + load(addend, span) * (gate.data ? load(gate, span) : splat(1)));
            x = total;
        }
        if (norm->kind == NORM_CLAMP)
            clamp_row(task, width, rotation.angles ? staged : y, x);
        else
            normalise_row(task, r, width, rotation.angles ? staged : y, x);
        if (rotation.angles)
            rotate(&rotation, r, y, staged);
    }
}

/* ---- Backward ---- */

/* Where a row's gradient goes. */
typedef struct {
    Row dtotal, dx, daddend, dbias;
} Outlet;

ALWAYS_INLINE void deliver(const Outlet *outlet, Span span, Real dx)
{
    dx += load_any(outlet->dtotal, span);
    store(outlet->dx, span, dx);
    store_any(outlet->daddend, span, dx);
    if (outlet->dbias.data)
        add_to(floats((float *)outlet->dbias.data), span, dx);
}

/* Adds a group's terms to the gradients of the weight and the bias, and returns dy times the weight. */
static Row pass_through_weight(const Task *task, int64_t start, int64_t count, Statistics statistics, Row x, Row dy)
{
    const Row weight = row_from(floats(task->operands->in[NORM_SCALE]), start),
              scaled = row_from(scratch_row(task, STAGED), start);
    const Row dweight = row_from(scratch_row(task, DSCALE), start), dbias = row_from(scratch_row(task, DSHIFT), start);
    EACH_VECTOR (span, count) {
        const Real upstream = load(dy, span);
        add_to(dweight, span, upstream * (load(x, span) - statistics.mean) * statistics.scale);
        add_to(dbias, span, upstream);
        store(scaled, span, upstream * load(weight, span));
    }
    return scaled;
}

static void normalise_row_gradient(const Task *task, int64_t width, Outlet outlet, Row whole_x, Row whole_dy)
{
    const Norm *norm = &task->spec->attributes.norm;
    const int64_t group = norm->group ? norm->group : width;
    for (int64_t start = 0; start < width; start += group) {
        const Row x = row_from(whole_x, start);
        const Statistics statistics = statistics_of(norm, x, group);
        Row dy = row_from(whole_dy, start);
        if (task->operands->in[NORM_SCALE])
            dy = pass_through_weight(task, start, group, statistics, x, dy);
        Real sum = splat(0), dot = splat(0);
        EACH_VECTOR (span, group) {
            const Real upstream = load(dy, span);
            sum += upstream;
            dot += upstream * (load(x, span) - statistics.mean);
        }
        /* A norm hides a stretch of x, and a layer norm a shift too, so the parts of dy along those are taken out. */
        const float shift = norm->kind == NORM_LAYER ? lane_sum(sum) / (float)group : 0;
        const float stretch = lane_sum(dot) / (float)group * statistics.scale * statistics.scale;
        EACH_VECTOR (span, group) {
            const Real dx = (load(dy, span) - shift - (load(x, span) - statistics.mean) * stretch) * statistics.scale;
            deliver(&outlet, (Span){start + span.at, span.left}, dx);
        }
    }
}

static void clamp_row_gradient(const Task *task, int64_t width, Outlet outlet, Row x, Row dy)
{
    const float alpha = *(const float *)task->operands->in[NORM_ALPHA];
    const Row scale = floats(task->operands->in[NORM_SCALE]);
    const Row dalpha = scratch_row(task, DALPHA), dscale = scratch_row(task, DSCALE),
              dshift = scratch_row(task, DSHIFT);
    EACH_VECTOR (span, width) {
        const Real before = load(x, span), clamped = real_tanh(before * alpha), upstream = load(dy, span);
        const Real inside = upstream * load(scale, span) * (1.0F - clamped * clamped);
        const Span padded = {span.at, LANES};
        add_to(dalpha, padded, inside * before);
        add_to(dscale, padded, upstream * clamped);
        add_to(dshift, padded, upstream);
        deliver(&outlet, span, inside * alpha);
    }
}

static void run_norm_gradient(const Task *task)
{
    const Norm *norm = &task->spec->attributes.norm;
    const int64_t width = row_width(task->spec);
    Rotation rotation = rotation_of(task, NORM_ANGLES, norm->rope);
    rotation.direction = -rotation.direction;
    memset(task->scratch, 0, (size_t)norm_scratch(task->spec) * sizeof(float));
    const Row staged = scratch_row(task, STAGED);
    const Row dbias = task->operands->out[NORM_DBIAS] ? scratch_row(task, DBIAS) : (Row){0};
    const Range rows = share_of(task, shape_rows(task->spec->in[0].shape));
    for (int64_t r = rows.begin; r < rows.end; r++) {
        const Outlet outlet = {row_of(input(task, NORM_DTOTAL), r), row_of(output(task, NORM_DX), r),
                               row_of(output(task, NORM_DADDEND), r), dbias};
        const Row x = row_of(input(task, NORM_X), r);
        Row dy = row_of(input(task, NORM_DY), r);
        if (rotation.angles) {
            rotate(&rotation, r, staged, dy);
            dy = staged;
        }
        if (norm->kind == NORM_CLAMP)
            clamp_row_gradient(task, width, outlet, x, dy);
        else
            normalise_row_gradient(task, width, outlet, x, dy);
    }
}

static void finish_norm_gradient(const Task *task)
{
    const KernelSpec *spec = task->spec;
    const int64_t width = row_width(spec);
    /* All columns share one alpha. */
    for (int part = 0; part < task->parts && task->operands->out[NORM_DALPHA]; part++) {
        float *columns = task->scratch + part * task->scratch_floats + scratch_offset(spec, DALPHA);
        double sum = 0;
        for (int64_t i = 0; i < width; i++)
            sum += columns[i];
        columns[0] = (float)sum;
    }
    finish_sum(task, NORM_DALPHA, scratch_offset(spec, DALPHA), 1);
    finish_sum(task, NORM_DSCALE, scratch_offset(spec, DSCALE), width);
    finish_sum(task, NORM_DSHIFT, scratch_offset(spec, DSHIFT), width);
    finish_sum(task, NORM_DBIAS, scratch_offset(spec, DBIAS), width);
}

const CpuOp FOR_ISA(rope) = {.run = run_rope};
const CpuOp FOR_ISA(norm) = {.run = run_norm, .scratch = norm_scratch};
const CpuOp FOR_ISA(norm_gradient) = {
    .run = run_norm_gradient, .scratch = norm_scratch, .finish = finish_norm_gradient};
