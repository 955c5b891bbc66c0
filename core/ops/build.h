/* Writing graphs: a function for each op, which works out the type and shape of its result and appends its node.
 * Operands that do not fit together are a bug in the model: see graph_refuse. */
#pragma once

#include "core/base/schema.h"
#include "core/graph/compat.h"

/* ---- Leaves ---- */

/* `shape` begins with the batch. Asking twice gives the same value. */
Value input(Graph *graph, const char *name, DType dtype, Shape shape);
/* `data` is copied. */
Value constant(Graph *graph, DType dtype, Shape shape, const void *data);
/* State that a sampler carries between runs of its graphs. It has no value until it is assigned one. */
Value variable(Graph *graph, const char *name, DType dtype, Shape shape);
/* All that reads the variable's old value must come before this. */
void assign(Value target, Value x);

/* ---- Arrangement ---- */

Value reshape(Value x, Shape shape);
/* A negative axis counts from the end. */
Value slice(Value x, int64_t axis, int64_t start, int64_t length);
/* Number `index` of `count` equal parts of each row. */
Value section(Value x, int64_t index, int64_t count);
/* The result is F32 if the parts differ in type. */
Value concat(int64_t axis, const Value *parts, int64_t count);
#define CONCAT(axis, ...) concat(axis, (Value[]){__VA_ARGS__}, sizeof((Value[]){__VA_ARGS__}) / sizeof(Value))

Value fill(Graph *graph, DType dtype, Shape shape, double number);
/* x * scale + shift */
Value convert(Value x, DType dtype, double scale, double shift);
/* x itself, if it has that type. */
Value cast(Value x, DType dtype);
/* [B, C, H, W] to [B, patches, C * size * size] */
Value patchify(Value x, int64_t size);
/* The reverse, where `image` is [C, H, W]. */
Value unpatchify(Value x, int64_t size, Shape image);
Value one_hot(Value labels, int64_t classes);
/* F32, whatever the table's type. */
Value embedding(Value table, Value ids);
/* [B, 1, D] to [B, count, D] */
Value repeat(Value x, int64_t count);

/* ---- Random draws ---- */

/* `shape` is that of one sample. `cumulative` is absent but for DISTRIBUTION_TABLE. */
Value draw(Value sample_ids, Shape shape, Draw how, Value cumulative);
/* x itself, at a rate of 0. */
Value drop(Value x, Value sample_ids, Draw how);
/* One token for each row of logits, which also goes into the variable `tokens`, at `position`. */
Value pick(Value logits, Value sample_ids, Value position, Value tokens, Pick how);

/* ---- Arithmetic. A result is F32 if its operands differ in type. ---- */

Value add(Value a, Value b);
Value weighted_sum(double weight_a, Value a, double weight_b, Value b);
Value lerp(Value a, Value b, Value t);
/* The weights are scalars. */
Value mix(Value weight_a, Value a, Value weight_b, Value b);
/* Sums [B, T, D] to [B, 1, D]. */
Value pool(Value x);
/* F32 [B, width] */
Value sinusoid(Value t, int64_t width, double scale, double period);
/* F32, as the residual stream is. */
Value normalise_wide(Value x, Norm how);
/* `gate` may be absent. */
Value activate(Activation activation, Value x, Value gate);
/* x * scale + shift + base, in the type of `base` if there is one. The last two may be absent. For `scale` and `shift`,
 * see modulate, in functional.h. */
Value affine(Value x, Value scale, Value shift, Value base);

/* ---- Results of these are in the graph's precision. ---- */

Value rope(Value x, Value angles, Rope how);
/* With no learned scale or shift; functional.h has one with them. */
Value normalise(Value x, Norm how);
/* scale * tanh(alpha * x) + shift */
Value clamp_softly(Value x, Value alpha, Value scale, Value shift);
Value attention(Value q, Value k, Value v, Attention how);
/* `bias` has a row for each distance from a query to a key: see OP_ATTENTION. */
Value biased_attention(Value q, Value k, Value v, Value bias, Attention how);

/* Where a decoder keeps one layer's keys and values, as variables, and the position of the token at hand. */
typedef struct {
    Value position, keys, values;
} Cache;

Value cached_attention(Value q, Value k, Value v, Cache cache, Attention how);

/* x times the transpose of `weight`, plus `bias` unless that is absent. x is cast to the weight's type. */
Value matrix_product(Value x, Value weight, Value bias, DType result);

/* ---- For networks that are not trained here. These have no gradient. ---- */

/* Over all pixels of x [H, W, C], and each `how.group` channels. */
Value group_norm(Value x, Value weight, Value bias, Norm how);
/* Of x [H, W, C], padded with zeros, with `weight` [N, C, 3, 3]. If `doubled`, x is first made twice as large. */
Value convolve(Value x, Value weight, Value bias, bool doubled, DType result);

/* ---- Losses ---- */

/* One for each sample. */
Value squared_error(Value x, Value target);
/* One for each row. `correct`, unless it is NULL, receives whether the row's largest logit is its target. */
Value cross_entropy(Value logits, Value targets, Value *correct);
/* The cross-entropy of x times the transpose of `weight`, for each row. */
Value head_loss(Value x, Value weight, Value targets);
