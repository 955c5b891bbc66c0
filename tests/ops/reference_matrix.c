/* The references of matrix products, convolutions and attention. */
#include "tests/ops/reference.h"

static double dot(const double *a, const double *b, int64_t count)
{
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

static double *row_lengths(const Tensor *matrix, Arena *arena)
{
    const int64_t rows = shape_rows(matrix->shape), width = shape_width(matrix->shape);
    double *lengths = ARENA_NEW(arena, double, rows);
    for (int64_t row = 0; row < rows; row++)
        lengths[row] = sqrt(dot(&matrix->value[row * width], &matrix->value[row * width], width));
    return lengths;
}

static Tensor transposed(const Tensor *matrix, Arena *arena)
{
    const int64_t rows = shape_rows(matrix->shape), width = shape_width(matrix->shape);
    const Tensor result = tensor_new(arena, matrix->dtype, SHAPE(width, rows));
    for (int64_t i = 0; i < rows * width; i++)
        result.value[i % width * rows + i / width] = matrix->value[i];
    return result;
}

/* a times the transpose of b. The product of two rows' lengths bounds the sum of the sizes of their terms. */
static void multiply(const Call *call, Tensor a, Tensor b)
{
    const int64_t rows = shape_rows(a.shape), columns = shape_rows(b.shape), depth = shape_width(a.shape);
    const double *a_lengths = row_lengths(&a, call->arena), *b_lengths = row_lengths(&b, call->arena);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++)
            put(call->out, i * columns + j,
                (Number){dot(&a.value[i * depth], &b.value[j * depth], depth), FEW_ULPS * a_lengths[i] * b_lengths[j]});
}

void reference_linear(const Call *call)
{
    multiply(call, call->in[0], call->in[1]);
    const int64_t width = shape_width(call->out->shape);
    for (int64_t i = 0; i < tensor_count(call->out); i++)
        add_to(call->out, i, rounded(get_or(&call->in[2], i % width, 0)));
}

void reference_linear_input_gradient(const Call *call)
{
    multiply(call, call->in[0], transposed(&call->in[1], call->arena));
}

void reference_linear_weight_gradient(const Call *call)
{
    multiply(call, transposed(&call->in[0], call->arena), transposed(&call->in[1], call->arena));
}

/* ---- Convolutions ---- */

/* The three by three pixels of x for each row of `to`, by row, column and channel. */
static void gather_pixels(const Tensor *to, const Call *call)
{
    const bool halves = call->attributes->convolution.halves;
    const int64_t *dim = call->in->shape.dim, across = halves ? dim[1] / 2 : dim[1];
    for (int64_t row = 0, i = 0; row < to->shape.dim[0]; row++) {
        const int64_t pixel = call->attributes->convolution.first + row, down = pixel / across, along = pixel % across;
        const int64_t middle_y = halves ? 2 * down + 1 : down, middle_x = halves ? 2 * along + 1 : along;
        for (int64_t y = middle_y - 1; y <= middle_y + 1; y++)
            for (int64_t x = middle_x - 1; x <= middle_x + 1; x++) {
                const bool inside = 0 <= y && y < dim[0] && 0 <= x && x < dim[1];
                for (int64_t channel = 0; channel < dim[2]; channel++)
                    put(to, i++, exact(inside ? call->in->value[(y * dim[1] + x) * dim[2] + channel] : 0));
            }
    }
}

void reference_unfold(const Call *call)
{
    gather_pixels(call->out, call);
}

void reference_convolution(const Call *call)
{
    const int64_t channels = shape_width(call->in->shape), depth = 9 * channels;
    const Tensor pixels = tensor_new(call->arena, DTYPE_F32, SHAPE(shape_rows(call->out->shape), depth));
    const Tensor filters = tensor_new(call->arena, DTYPE_F32, SHAPE(shape_width(call->out->shape), depth));
    gather_pixels(&pixels, call);
    for (int64_t i = 0; i < tensor_count(&filters); i++)
        filters.value[i / depth * depth + i % 9 * channels + i % depth / 9] = call->in[1].value[i];
    reference_linear(&(Call){.in = (Tensor[]){pixels, filters, call->in[2]}, .out = call->out, .arena = call->arena});
}

/* ---- Attention ---- */

enum { Q, K, V, BIAS, DY = 5 };
enum { POSITION = 3, KEYS, VALUES };

/* One query of one head. It sees `tokens` keys and values, of which number j begins at element `first + j * stride`. */
typedef struct {
    int64_t tokens, width, stride, first, own;
    double scale;
    const double *bias; /* NULL, or that of key 0. Each later key's is a row further on. */
} Query;

/* Queries are numbered as `log_sums` is laid out. */
static Query query_at(const Call *call, int64_t index)
{
    const Shape shape = call->in->shape;
    Query query = {.tokens = shape.dim[1], .width = call->attributes->attention.head_width, .stride = shape.dim[2]};
    const int64_t heads = query.stride / query.width, head = index / query.tokens;
    query.first = head / heads * query.tokens * query.stride + head % heads * query.width;
    query.own = query.first + index % query.tokens * query.stride;
    query.scale = 1 / sqrt((double)query.width);
    if (call->attributes->attention.causal)
        query.tokens = index % query.tokens + 1;
    return query;
}

static Number inner_product(const double *a, const double *b, int64_t count)
{
    return (Number){dot(a, b, count), FEW_ULPS * sqrt(dot(a, a, count) * dot(b, b, count))};
}

/* Fills in the query's probabilities, and returns the log-sum-exp of its scores. */
static Number softmax(Number *p, const Call *call, Query query)
{
    double top = -INFINITY, sum = 0, slack = FEW_ULPS;
    for (int64_t j = 0; j < query.tokens; j++) {
        const double *key = &call->in[K].value[query.first + j * query.stride];
        p[j] = scaled(inner_product(&call->in[Q].value[query.own], key, query.width), query.scale);
        if (query.bias)
            p[j] = plus(p[j], rounded(query.bias[j * (query.stride / query.width)]));
        top = fmax(top, p[j].value);
        slack = fmax(slack, p[j].slack);
    }
    for (int64_t j = 0; j < query.tokens; j++)
        sum += exp(p[j].value - top);
    const Number log_sum = plus(rounded(top + log(sum)), (Number){0, slack});
    for (int64_t j = 0; j < query.tokens; j++)
        p[j] = scaled((Number){1, log_sum.slack}, exp(p[j].value - log_sum.value));
    return log_sum;
}

/* A sum of products whose first factors a bf16 kernel may round, as a matrix unit needs. */
typedef struct {
    Number sum;
    double squares;
} Blend;

static void blend_in(Blend *blend, Number weight, double x)
{
    blend->sum = plus(blend->sum, scaled(weight, x));
    blend->squares += weight.value * x * weight.value * x;
}

/* Those roundings are independent, so they add as squares. Three times the root is above five standard deviations. */
static Number blend_result(const Blend *blend, DType dtype)
{
    return plus(blend->sum, (Number){0, dtype == DTYPE_BF16 ? 3 * 0x1p-8 * sqrt(blend->squares) : 0});
}

static Number attended(const Call *call, Query query, const Number *p, int64_t i)
{
    Blend y = {0};
    for (int64_t j = 0; j < query.tokens; j++)
        blend_in(&y, p[j], call->in[V].value[query.first + j * query.stride + i]);
    return blend_result(&y, call->in->dtype);
}

void reference_attention(const Call *call)
{
    Number *p = ARENA_NEW(call->arena, Number, call->in->shape.dim[1]);
    const int64_t heads = call->out[1].shape.dim[1], tokens = call->out[1].shape.dim[2];
    for (int64_t index = 0; index < tensor_count(&call->out[1]); index++) {
        Query query = query_at(call, index);
        if (call->in[BIAS].dtype != DTYPE_NONE)
            query.bias = &call->in[BIAS].value[(tokens - 1 - index % tokens) * heads + index / tokens % heads];
        put(&call->out[1], index, softmax(p, call, query));
        for (int64_t i = 0; i < query.width; i++)
            put(&call->out[0], query.own + i, attended(call, query, p, i));
    }
}

void reference_cached_attention(const Call *call)
{
    const Tensor *keys = &call->changed[KEYS], *values = &call->changed[VALUES];
    const int64_t position = (int64_t)call->in[POSITION].value[0], room = keys->shape.dim[2],
                  width = keys->shape.dim[3];
    const Call from_caches = {.in = (Tensor[]){call->in[Q], *keys, *values}};
    Number *p = ARENA_NEW(call->arena, Number, room);
    for (int64_t own = 0; own < tensor_count(call->out); own += width) {
        const Query query = {position + 1, width, .stride = width, own * room, own, 1 / sqrt((double)width), NULL};
        for (int64_t i = 0; i < width; i++) {
            put(keys, query.first + position * width + i, exact(call->in[K].value[own + i]));
            put(values, query.first + position * width + i, exact(call->in[V].value[own + i]));
        }
        softmax(p, &from_caches, query);
        for (int64_t i = 0; i < width; i++)
            put(call->out, own + i, attended(&from_caches, query, p, i));
    }
}

/* The mean gradient of the query's probabilities, which is dy . y. A kernel has only the y that was stored. */
static Number mean_gradient(const Call *call, Query query, const Number *p)
{
    double value = 0, squares = 0;
    for (int64_t i = 0; i < query.width; i++) {
        const double dy = call->in[DY].value[query.own + i];
        const Number y = attended(call, query, p, i);
        const double slack = y.slack + (call->in->dtype == DTYPE_BF16 ? 0x1p-7 * fabs(y.value) : 0);
        value += dy * y.value;
        squares += dy * slack * dy * slack;
    }
    return (Number){value, sqrt(squares)};
}

void reference_attention_gradient(const Call *call)
{
    const Tensor *in = call->in;
    const int64_t count = tensor_count(in);
    Number *p = ARENA_NEW(call->arena, Number, in->shape.dim[1]);
    Blend *dq = ARENA_NEW(call->arena, Blend, 3 * count), *dk = dq + count, *dv = dk + count;
    for (int64_t index = 0; index < count / call->attributes->attention.head_width; index++) {
        const Query query = query_at(call, index);
        softmax(p, call, query);
        const Number mean = mean_gradient(call, query, p);
        for (int64_t j = 0, key = query.first; j < query.tokens; j++, key += query.stride) {
            const Number dp = inner_product(&in[DY].value[query.own], &in[V].value[key], query.width);
            const Number dscore = scaled(times(p[j], plus(dp, scaled(mean, -1))), query.scale);
            for (int64_t i = 0; i < query.width; i++) {
                blend_in(&dq[query.own + i], dscore, in[K].value[key + i]);
                blend_in(&dk[key + i], dscore, in[Q].value[query.own + i]);
                blend_in(&dv[key + i], p[j], in[DY].value[query.own + i]);
            }
        }
    }
    for (int64_t i = 0; i < 3 * count; i++)
        put(&call->out[i / count], i % count, blend_result(&dq[i], in->dtype));
}
