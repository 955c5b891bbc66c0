/* Every operation that a graph can hold, and what a backend's kernel for it must compute.
 *
 * An op is written below as `outputs = NAME(inputs)`, in slot order. `?` marks a slot that may be absent, and `!` an
 * input that the op changes. "Real" means F32 or BF16, and each real operand has its own type unless the op says
 * otherwise. Kernels compute in fp32 and round once, as they store. B is the batch, and T the tokens of a sample.
 * A "sum" output is F32, and is added to, not overwritten, when the kernel's `accumulate` bit for it is set. */
#pragma once

#include "core/base/dtype.h"
#include "core/base/mesh.h"
#include "core/base/philox.h"
#include "core/base/shape.h"

typedef enum {
    /* ---- Ops without kernels. Lowering turns all but the last two into aliases or copies. ---- */

    /* y = RESHAPE(x) */
    OP_RESHAPE,
    /* y = SLICE(x), the part of `axis` from `start` on */
    OP_SLICE,
    /* y = CONCAT(a, b?, ...), along `axis` */
    OP_CONCAT,
    /* y = HAND_OVER(x): x, on one side of a cut between pipeline stages */
    OP_HAND_OVER,
    /* y = FAN_OUT(x): x, for a use that gives each rank of `group` only a part of its gradient */
    OP_FAN_OUT,
    /* y [N / size, ...] = OWN_ROWS(x [N, ...]): part `index` of an x that every rank of `group` has */
    OP_OWN_ROWS,
    /* ASSIGN(target!, x) gives a variable its next value. */
    OP_ASSIGN,
    /* loss [...] F32 ?, dx?, dw? = HEAD_LOSS(x [..., K], w [V, K], targets [...] I32, dloss [...] F32 ?) is LINEAR and
     * then CROSS_ENTROPY. chunk_heads turns it into those, a few rows at a time, so that the logits never all exist. */
    OP_HEAD_LOSS,
    /* y = TRANSFER(x), between the host and the device. The executor asks the backend to copy the bytes. */
    OP_TRANSFER,

    /* ---- Arrangement ---- */

    /* y = FILL(): `constant` everywhere, real or I32 */
    OP_FILL,
    /* y = CONVERT(x): x * scale + shift. From real, U8 or I32 to real; or from I32 to I32, with `shift` alone. */
    OP_CONVERT,
    /* y = DEQUANTISE(x F8_E4M3, scale [] F32): x * scale, real. x has no NaN. */
    OP_DEQUANTISE,
    /* y [B, H/p * W/p, C * p * p] = PATCHIFY(x [B, C, H, W]), reals. A token's elements run over channel, then row,
     * then column. With `inverse`, x and y change places. */
    OP_PATCHIFY,
    /* y [..., classes] = ONE_HOT(labels [...] I32), real */
    OP_ONE_HOT,
    /* y [..., D] = EMBEDDING(table [..., D], ids [...] I32), reals: row `id` of the table */
    OP_EMBEDDING,
    /* sum [..., D] = EMBEDDING_GRADIENT(dy [..., D], ids [...] I32): each row of dy goes to row `id`; the rest get 0 */
    OP_EMBEDDING_GRADIENT,
    /* y [B, T, D] = REPEAT(x [B, 1, D]), reals */
    OP_REPEAT,
    /* y [N, 9 * C] = UNFOLD(x [H, W, C]), reals: for N pixels in reading order from `first` on, the three by three
     * that CONVOLUTION reads for each of its own, by row, column and channel. A LINEAR over the result is that
     * convolution, as a GPU computes it without cuDNN. */
    OP_UNFOLD,

    /* ---- Random draws. `sample_ids` is I64 [B]. Element e of sample b comes from word e % 4 of
     * philox_draw(seed, purpose, sample_ids[b], e / 4). ---- */

    /* y [B, ...] F32 = RANDOM(sample_ids, cumulative [N] F32 ?) */
    OP_RANDOM,
    /* y = DROP(x [B, ...], sample_ids), both F32 or both I32. With probability `rate`, that is when the uniform draw is
     * below it, `replacement` stands for a whole sample (by the draw for element 0), or for each element if `each`. */
    OP_DROP,
    /* chosen [B, K] I32, places [B, T] I32 = CHOOSE(sample_ids): K of each sample's T tokens, in order, with every set
     * as likely as any other. Both number the rows of the whole batch: chosen[b, k] is b * T + t for the token t that
     * comes k-th, and places[b, t] is b * K + k for it, and B * K for a token that is left out. See choose_tokens_of.
     */
    OP_CHOOSE,
    /* token [B] I32 = PICK(logits [B, V] F32, sample_ids, position [1] I32, tokens! [B, T] I32) draws from the softmax
     * of logits / temperature, among those that are no less than the `top_k`th largest, and also stores the token at
     * tokens[b, position]. It is the first v with the highest pick_score, whose draw is element v of the stream that
     * begins at quad position * ceil(V / 4). A NaN counts as minus infinity. */
    OP_PICK,

    /* ---- Arithmetic, on reals ---- */

    /* y = ADD(a, b): a * weight_a + b * weight_b */
    OP_ADD,
    /* y = MULTIPLY(a, b): a * b */
    OP_MULTIPLY,
    /* y = POWER(x): max(x, least) ^ exponent, all F32, where `least` is above 0 */
    OP_POWER,
    /* y = LERP(a [B, ...], b, t [B] F32): a * (1 - t) + b * t */
    OP_LERP,
    /* y = MIX(a, b, weight_a [] F32, weight_b [] F32): as ADD, with weights that are learned */
    OP_MIX,
    /* da, db, dweight_a?, dweight_b? = MIX_GRADIENT(a, b, weight_a, weight_b, dy). The last two are sums. */
    OP_MIX_GRADIENT,
    /* y = AFFINE(x [..., D], scale, shift?, base?): x * (offset + scale) + shift + base. `scale` and `shift` are both
       [D], or both [B, D], with a row for each sample. Row r of x is of sample (first_row + r) / tokens, or of the last
       if it is padding that lies past them all. */
    OP_AFFINE,
    /* dx, dscale?, dshift? = AFFINE_GRADIENT(dy, scale, x?). The last two are sums, and `dscale` needs x. */
    OP_AFFINE_GRADIENT,
    /* y [B, D] = SINUSOID(t [B] F32): the cosines, then the sines, of t * scale * period^(-i / (D / 2)) */
    OP_SINUSOID,
    /* y = ACTIVATION(x, gate?): f(x) * gate */
    OP_ACTIVATION,
    /* dx, dgate? = ACTIVATION_GRADIENT(x, gate?, dy) */
    OP_ACTIVATION_GRADIENT,
    /* sum [D] = COLUMN_SUM(x [..., D]) */
    OP_COLUMN_SUM,
    /* y [B, 1, D] = POOL(x [B, T, D]): the sum over each sample's tokens */
    OP_POOL,

    /* y [B, T, D] = ROPE(x, angles [T, 2, head_width / 2] F32). `angles` holds each token's cosines, then its sines. It
     * may have B * T in place of T, with other angles for each sample.
     * In every head, elements i and i + head_width / 2 are a pair (a, b), which becomes (a cos - b sin, b cos + a sin).
     * With `inverse` it turns the other way. With `adjacent`, pair i is elements 2 i and 2 i + 1. */
    OP_ROPE,
    /* y, total? = NORM(x [..., D], addend?, alpha [1] ?, scale [D] ?, shift [D] ?, angles?, gate?), in the slots named
     * below.
     * With an addend, total = x + addend is stored as F32 and takes the place of x. Then y = n(x) * scale + shift,
     * where n is the NormKind, over each `group` elements of a row. With `angles`, y is then turned as by ROPE, and
     * a group is whole heads, or just one if the pairs are adjacent. The parameters are F32. A clamp has all three. The
     * other kinds have no alpha, and a shift only with a scale.
     * Where `rows.tokens` is set, it does the work of an AFFINE on either side, and has no gradient: the addend is
     * multiplied by any `gate`, `rows.offset` is added to the scale, and each of those and the shift may be [B, D]. */
    OP_NORM,
    /* dx, daddend?, dalpha?, dscale?, dshift?, dbias? = NORM_GRADIENT(x, dtotal?, alpha?, scale?, dy, angles?).
     * x is the forward op's `total`, if it had one, and `dtotal` is added to dx. `daddend` is dx again, in its own
     * type. The last four are sums, and `dbias` [D] is that of the rows of dx, before they are rounded. */
    OP_NORM_GRADIENT,
    /* scale [D], shift [D] = GROUP_NORM(x [..., D], weight [D], bias [D]), all F32 but x: the operands with which
     * AFFINE gives (x - mean) / sqrt(variance + epsilon) * weight + bias, over all rows of each `group` columns. */
    OP_GROUP_NORM,

    /* ---- Matrix products. x, w, dy and dx all have one type, and so do all of attention's but `log_sums`. ---- */

    /* y [..., N] = LINEAR(x [..., K], w [N, K], bias [N] F32 ?). y has the type of x, or F32. */
    OP_LINEAR,
    /* dx = LINEAR_INPUT_GRADIENT(dy, w) */
    OP_LINEAR_INPUT_GRADIENT,
    /* dw = LINEAR_WEIGHT_GRADIENT(dy, x), a sum */
    OP_LINEAR_WEIGHT_GRADIENT,
    /* y [H, W, N] = CONVOLUTION(x [H, W, C], w [N, C, 3, 3], bias [N] F32), with zeros past the edges. y has the type
     * of x, or F32. If it `halves`, y is [H / 2, W / 2, N], and its pixel (i, j) is centred on (2 i + 1, 2 j + 1). */
    OP_CONVOLUTION,
    /* y, log_sums [B, heads, T] F32 = ATTENTION(q, k, v, bias [2 * T - 1, heads] F32 ?), the others each [B, T, heads *
     * head_width]. Scores are scaled by 1 / sqrt(head_width), and `log_sums` holds the natural log-sum-exp of each
     * query's. If it is `causal`, a query sees no key after its own. bias[key - query + T - 1] is added to a scaled
     * score; with it there is no gradient. */
    OP_ATTENTION,
    /* dq, dk, dv = ATTENTION_GRADIENT(q, k, v, y, log_sums, dy) */
    OP_ATTENTION_GRADIENT,
    /* y = CACHED_ATTENTION(q, k, v, position [1] I32, keys!, values!), for one new token: q, k, v and y are
     * [B, 1, heads * head_width]. It stores k and v at `position` in the caches, [B, heads, T, head_width], and attends
     * to all up to there. It reads nothing of the caches past that. */
    OP_CACHED_ATTENTION,

    /* ---- Losses. Each is its own gradient op: given `dloss`, it also gives the gradient. ---- */

    /* loss [B] F32 ?, dx? = SQUARED_ERROR(x [B, ...], target, dloss [B] F32 ?): the mean over each sample */
    OP_SQUARED_ERROR,
    /* loss [...] F32 ?, dx?, correct [...] F32 ? = CROSS_ENTROPY(x [..., V], targets [...] I32, dloss [...] F32 ?), for
     * each row of logits. `correct` is 1 where the target is the first of the row's largest, and otherwise 0. */
    OP_CROSS_ENTROPY,

    /* ---- The optimizer ---- */

    /* y [1] F32 = SQUARE_SUM(x [N] F32) */
    OP_SQUARE_SUM,
    /* control [CONTROL_COUNT] F32 = CONTROL(squares [N] F32, rate [1] F32, updates! [1] I64): see update_control. */
    OP_CONTROL,
    /* MOMENTUM(gradient!, first!, control), the first two F32 [N], is Muon's step before it orthogonalises: `first`
     * averages the clipped gradient, which is replaced by Nesterov's look ahead. N is a multiple of UPDATE_GRAIN. In a
     * skipped step nothing changes. */
    OP_MOMENTUM,
    /* UPDATE(weight!, gradient, control, ends [S] I64, rates [S, 2] F32, first!?, second!?, ema!?, rounded!? BF16), in
     * the slots named below. The others are F32 [N]. Segment s ends before element ends[s], a multiple of
     * UPDATE_GRAIN, and has the rate and the weight decay rates[s]. AdamW has both moments; SGD has the first if it has
     * momentum. Muon has neither, and is given the whole direction as its gradient. `rounded` receives the new weights.
     * If the control says to skip the step, nothing changes. */
    OP_UPDATE,

    /* ---- Collectives, on dense reals of one type (ALL_GATHER also on fp8), which every rank of `group` launches in
     * the same order. All ranks get the same bits from a sum. The first three may be given a y that overlaps x where
     * the elements are this rank's own. ---- */

    /* y = ALL_REDUCE(x): the sum over the group */
    OP_ALL_REDUCE,
    /* y [N / size, ...] = REDUCE_SCATTER(x [N, ...]): part `index` of that sum */
    OP_REDUCE_SCATTER,
    /* y [size * N, ...] = ALL_GATHER(x [N, ...]): each rank's x, in order */
    OP_ALL_GATHER,
    /* received?... = EXCHANGE(sent?...), of any types. Every input goes to member `to` of the group, and output i comes
     * from member from[i]. Between two ranks, they pair up in the order of their slots. None need be buffered. */
    OP_EXCHANGE,

    OP_COUNT
} OpKind;

/* A row NAME stands for the descriptor NAME_op in the op's family. In the first list it also stands for a kernel of
 * each backend: FOR_ISA(NAME) on the CPU, and queue_NAME on CUDA. The backends run the rest in ways of their own, if at
 * all. */
// clang-format off
#define KERNEL_OPS(X)                                                                                                  \
    X(OP_FILL, fill) X(OP_CONVERT, convert) X(OP_PATCHIFY, patchify) X(OP_ONE_HOT, one_hot) X(OP_EMBEDDING, embedding) \
    X(OP_EMBEDDING_GRADIENT, embedding_gradient) X(OP_REPEAT, repeat) X(OP_UNFOLD, unfold) X(OP_RANDOM, random)        \
    X(OP_DROP, drop) X(OP_PICK, pick) X(OP_ADD, add) X(OP_MULTIPLY, multiply) X(OP_LERP, lerp) X(OP_MIX, mix)          \
    X(OP_MIX_GRADIENT, mix_gradient) X(OP_AFFINE, affine) X(OP_AFFINE_GRADIENT, affine_gradient)                       \
    X(OP_SINUSOID, sinusoid) X(OP_ACTIVATION, activation) X(OP_ACTIVATION_GRADIENT, activation_gradient)               \
    X(OP_COLUMN_SUM, column_sum) X(OP_POOL, pool) X(OP_ROPE, rope) X(OP_NORM, norm) X(OP_NORM_GRADIENT, norm_gradient) \
    X(OP_GROUP_NORM, group_norm) X(OP_CACHED_ATTENTION, cached_attention) X(OP_SQUARED_ERROR, squared_error)           \
    X(OP_CROSS_ENTROPY, cross_entropy) X(OP_SQUARE_SUM, square_sum) X(OP_CONTROL, control) X(OP_UPDATE, update)    \
    X(OP_CHOOSE, choose) X(OP_POWER, power) X(OP_MOMENTUM, momentum) X(OP_DEQUANTISE, dequantise)
#define OTHER_OPS(X)                                                                                         \
    X(OP_RESHAPE, reshape) X(OP_SLICE, slice) X(OP_CONCAT, concat) X(OP_HAND_OVER, hand_over) X(OP_FAN_OUT, fan_out)   \
    X(OP_OWN_ROWS, own_rows) X(OP_ASSIGN, assign) X(OP_HEAD_LOSS, head_loss) X(OP_TRANSFER, transfer)                  \
    X(OP_LINEAR, linear) X(OP_LINEAR_INPUT_GRADIENT, linear_input_gradient)                                            \
    X(OP_LINEAR_WEIGHT_GRADIENT, linear_weight_gradient) X(OP_ATTENTION, attention)                                    \
    X(OP_ATTENTION_GRADIENT, attention_gradient) X(OP_ALL_REDUCE, all_reduce) X(OP_REDUCE_SCATTER, reduce_scatter)     \
    X(OP_ALL_GATHER, all_gather) X(OP_EXCHANGE, exchange) X(OP_CONVOLUTION, convolution)
// clang-format on

enum { OP_MAX_INPUTS = 9, OP_MAX_OUTPUTS = 6 };

enum { NORM_X, NORM_ADDEND, NORM_ALPHA, NORM_SCALE, NORM_SHIFT, NORM_ANGLES, NORM_GATE };
enum { NORM_Y, NORM_TOTAL };
enum { NORM_DTOTAL = NORM_ADDEND, NORM_DY = NORM_SHIFT };
enum { NORM_DX, NORM_DADDEND, NORM_DALPHA, NORM_DSCALE, NORM_DSHIFT, NORM_DBIAS };
enum {
    UPDATE_WEIGHT,
    UPDATE_GRADIENT,
    UPDATE_CONTROL,
    UPDATE_ENDS,
    UPDATE_RATES,
    UPDATE_FIRST,
    UPDATE_SECOND,
    UPDATE_EMA,
    UPDATE_ROUNDED
};
enum { UPDATE_GRAIN = 64 };

/* The elements of a control tensor. */
enum {
    CONTROL_NORM,           /* of the whole gradient, before clipping */
    CONTROL_SKIP,           /* 1 if that is not finite, else 0 */
    CONTROL_GRADIENT_SCALE, /* what clipping multiplies the gradient by */
    CONTROL_RATE,           /* what the schedule multiplies every rate by */
    CONTROL_FIRST_SCALE,    /* 1 / (1 - beta1^n), for update number n from 1 */
    CONTROL_SECOND_SCALE,   /* 1 / sqrt(1 - beta2^n) */
    CONTROL_EMA_WEIGHT,     /* 1 - min(ema, n / (n + 9)) */
    CONTROL_COUNT
};

typedef enum {
    DISTRIBUTION_NORMAL,       /* by philox_normals */
    DISTRIBUTION_UNIFORM,      /* by philox_uniform */
    DISTRIBUTION_LOGIT_NORMAL, /* the sigmoid of a normal draw */
    DISTRIBUTION_TABLE,        /* i / (N - 1), for the first i with a uniform draw below cumulative[i] */
} Distribution;

typedef enum {
    ACTIVATION_SILU,
    ACTIVATION_RELU,
    ACTIVATION_RELU_SQUARED,
    ACTIVATION_GELU,       /* in its tanh form */
    ACTIVATION_QUICK_GELU, /* x * sigmoid(1.702 x) */
    ACTIVATION_EXACT_GELU, /* x times the normal distribution function, by erf */
} Activation;

typedef enum {
    NORM_LAYER, /* (x - mean) / sqrt(variance + epsilon) */
    NORM_RMS,   /* x / sqrt(mean square + epsilon) */
    NORM_CLAMP, /* tanh(alpha * x) */
} NormKind;

typedef enum { OPTIMIZER_ADAMW, OPTIMIZER_SGD, OPTIMIZER_MUON } OptimizerKind;

/* PyTorch's arithmetic. 0 switches off `momentum`, `clip` and `ema`. */
typedef struct {
    OptimizerKind kind;
    double beta1, beta2, epsilon, momentum, clip, ema;
} Optimizer;

typedef struct {
    int64_t head_width;
    bool inverse, adjacent;
} Rope;

typedef struct {
    int64_t tokens, first_row;
    double offset;
} AffineRows;

typedef struct {
    NormKind kind;
    int64_t group; /* 0 is the whole row */
    double epsilon;
    Rope rope;
    AffineRows rows; /* only fuse_inference sets it */
} Norm;

typedef struct {
    int64_t head_width;
    bool causal;
} Attention;

/* The slot of ATTENTION's optional bias. */
enum { ATTENTION_BIAS = 3 };

typedef struct {
    uint64_t seed;
    double temperature; /* 0 picks the likeliest */
    int64_t top_k;      /* 0 allows all */
} Pick;

typedef struct {
    uint64_t seed;
    Purpose purpose;
    Distribution distribution;
    double rate, replacement;
    bool each;
    double shift; /* of RANDOM, unless it is 0: a draw s between 0 and 1 becomes shift s / (1 + (shift - 1) s) */
} Draw;

typedef struct {
    Group group;
    int to, from[OP_MAX_OUTPUTS];
    bool fans_out; /* of ALL_GATHER: its result is used as that of FAN_OUT is */
    bool inserted; /* no split mark asked for it: the tensor pass had to gather an operand of an op, `needed_by` */
    OpKind needed_by;
} Collective;

/* An op's settings. They hold however its tensors are split: a head's width, never the number of heads. */
typedef union {
    struct {
        int64_t axis, start;
    } part; /* SLICE, CONCAT */
    double constant;
    struct {
        double scale, shift;
    } convert;
    struct {
        int64_t size;
        bool inverse;
    } patch;
    Draw draw; /* RANDOM, DROP, CHOOSE */
    struct {
        double weight_a, weight_b;
    } add;
    struct {
        bool halves;
        int64_t first; /* of UNFOLD */
    } convolution;
    struct {
        double least, exponent;
    } power;
    AffineRows affine;
    Pick pick;
    struct {
        double scale, period;
    } sinusoid;
    Activation activation;
    Rope rope;
    Norm norm;
    Attention attention;
    Collective collective;
    Optimizer optimizer; /* CONTROL, MOMENTUM, UPDATE */
} Attributes;

/* How a kernel finds a tensor's elements: each row is dense, and rows begin `stride` elements apart. An absent operand
 * has DTYPE_NONE. Only the element's own alignment is promised. */
typedef struct {
    DType dtype;
    Shape shape;
    int64_t stride;
} TensorSpec;

/* All that a backend needs to prepare a kernel. */
typedef struct {
    OpKind op;
    uint32_t accumulate; /* a bit for each output */
    Attributes attributes;
    TensorSpec in[OP_MAX_INPUTS], out[OP_MAX_OUTPUTS];
} KernelSpec;

static inline TensorSpec tensor_dense(DType dtype, Shape shape)
{
    return (TensorSpec){dtype, shape, shape_width(shape)};
}

static inline bool tensor_is_dense(const TensorSpec *tensor)
{
    return tensor->stride == shape_width(tensor->shape) || shape_rows(tensor->shape) == 1;
}

/* From the first element to the end of the last. */
static inline int64_t tensor_bytes(const TensorSpec *tensor)
{
    return ((shape_rows(tensor->shape) - 1) * tensor->stride + shape_width(tensor->shape)) * dtype_bytes(tensor->dtype);
}

typedef struct Backward Backward;

/* How a forward op, before fusion, can be shared among tensor-parallel ranks. Zeroed, it runs whole on each. */
typedef struct {
    uint32_t like_output; /* the inputs that are cut as the output is */
    uint32_t per_column;  /* those whose last axis goes with the columns */
    uint32_t per_head;    /* those whose axis 1 counts heads */
    bool by_rows;         /* no row depends on another, nor, but for `start_at`, on where it is */
    /* How many neighbouring columns must stay together; 0 for all. NULL says the same. */
    int64_t (*column_group)(const Attributes *attributes);
    /* For an op that must know where its rows lie among all: tells it the number of the first. Otherwise NULL. */
    void (*start_at)(Attributes *attributes, int64_t row);
} SplitRule;

/* What the passes know about an op. Masks have a bit for each slot. */
typedef struct {
    const char *name;
    uint32_t changes; /* the inputs marked `!` */
    /* The inputs, and the outputs, whose rows may lie further apart than their width. Lowering keeps the rest dense. */
    uint32_t strided_in, strided_out;
    /* For each output, the inputs whose very memory it may take, if they have its TensorSpec. */
    uint32_t in_place[OP_MAX_OUTPUTS];
    /* Adds the nodes that turn the outputs' gradients into the inputs'. NULL if none flows through this op. */
    void (*gradient)(Backward *backward);
    SplitRule split_rule;
    /* Multiplications and additions, for ops that are bound by them and not by memory; otherwise NULL. */
    double (*flops)(const KernelSpec *spec);
    /* For a collective: the bytes that this rank sends. Otherwise NULL. */
    int64_t (*traffic)(const KernelSpec *spec);
} OpDescriptor;

const OpDescriptor *op_descriptor(OpKind op);
/* What a kernel must read and write of its operands. */
int64_t kernel_bytes(const KernelSpec *spec);
