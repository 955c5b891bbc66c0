/* The rows, and the contents of operands that cannot be just any numbers. */
#include "core/opcheck/cases.h"

#include "core/base/integer.h"

#include <assert.h>

static double fraction(Element element)
{
    return element.uniform;
}

static double sine(Element element)
{
    return sin(7 * element.uniform);
}

static double byte(Element element)
{
    return floor(256 * element.uniform);
}

/* Of every size, from the subnormal to the largest. */
static double any_fp8(Element element)
{
    return (element.index % 3 ? 1 : -1) * exp2(20 * element.uniform - 11);
}

static double below_n(Element element)
{
    return floor((double)element.n * element.uniform);
}

/* Both halves of the 64 bits count. */
static double sample_id(Element element)
{
    return floor(0x1p40 * element.uniform) + (double)element.index;
}

static double cumulative(Element element)
{
    return pow((double)(element.index + 1) / (double)element.count, 2);
}

static double segment_end(Element element)
{
    return (double)round_up((int64_t)((double)element.n * cumulative(element)), UPDATE_GRAIN);
}

static_assert(CONTROL_COUNT == 7, "the rows spell out a control tensor's extent");

static double go_ahead(Element element)
{
    return element.index == CONTROL_SKIP ? 0 : 0.2 + 0.7 * element.uniform;
}

static double skip(Element element)
{
    return element.index == CONTROL_SKIP ? 1 : NAN;
}

static double not_finite(Element element)
{
    return element.index == element.count / 2 ? NAN : element.uniform;
}

static double n_less_one(Element element)
{
    return (double)(element.n - 1);
}

/* A few values, so that many are equal. Zero comes with both signs. */
static double tied(Element element)
{
    return round(4 * element.uniform - 3.4) / 2;
}

/* Logits of which most cannot be picked, and in short rows all. */
static double mostly_barred(Element element)
{
    return element.uniform < 0.4 ? NAN : element.uniform < 0.8 ? -INFINITY : element.uniform;
}

/* A cache of N - 1 tokens. Whatever reads beyond them is spoiled. */
static double cached(Element element)
{
    return element.index / element.shape.dim[3] % element.shape.dim[2] < element.n - 1 ? 4 * element.uniform - 2 : NAN;
}

/* clang-format off */
#define REAL(...) {.typing = TYPING_REAL, .axes = __VA_ARGS__}
#define SHARED(...) {.typing = TYPING_SHARED, .axes = __VA_ARGS__}
#define SHARED_OR_F32(...) {.typing = TYPING_SHARED_OR_F32, .axes = __VA_ARGS__}
#define FIXED(type, ...) {.typing = TYPING_FIXED, .dtype = DTYPE_##type, .axes = __VA_ARGS__}
#define F32(...) FIXED(F32, __VA_ARGS__)
#define I32(...) FIXED(I32, __VA_ARGS__)
#define SUM(...) F32(__VA_ARGS__, .sum = true)
#define SAMPLE_IDS FIXED(I64, "B", .content = sample_id)
#define ANGLES(...) F32("T2h", .content = sine, __VA_ARGS__)

#define AT(...) {.sizes = __VA_ARGS__}
#define LARGE(...) {.large = true, .sizes = __VA_ARGS__}

/* Typical sizes are those of the shipped configs: 768 wide, with 258 tokens. */
#define TOKENS "B128 T258 "
#define TYPICAL(...) .typical = AT(__VA_ARGS__)
#define STREAM(...) TYPICAL(TOKENS "D768", __VA_ARGS__)
#define PRODUCT TYPICAL(TOKENS "K768 N3072")

/* Widths on both sides of every vector length, and enough rows for a reduction to have several parts. */
#define ROWS(...) {                                                                                                    \
    AT("B2 T3 D23", __VA_ARGS__), AT("B1 T1 D1", __VA_ARGS__), AT("B3 T17 D1", __VA_ARGS__),                           \
    AT("B1 T258 D7", __VA_ARGS__), AT("B1 T17 D24", __VA_ARGS__), AT("B1 T70 D72", __VA_ARGS__),                       \
    AT("B2 T1 D130", __VA_ARGS__), LARGE("B9 T258 D130", __VA_ARGS__), LARGE("B1 T50 D4099", __VA_ARGS__)}

#define MATRICES                                                                                                       \
    AT("B2 T9 K7 N24"), AT("B1 T1 K1 N1"), AT("B3 T1 K1 N72"), AT("B1 T17 K130 N1"), AT("B1 T1 K72 N130"),             \
    AT("B1 T258 K24 N7"), AT("B1 T70 K72 N130"), LARGE("B9 T258 K72 N130"), LARGE("B2 T150 K530 N610"), LARGE("B1 T2400 K20 N260"), LARGE("B1 T31 K300 N200")

#define TABLES {                                                                                                       \
    AT("B2 T17 N5 D23"), AT("B1 T1 N1 D1"), AT("B1 T70 N130 D72"), AT("B3 T258 N1 D7"), LARGE("B9 T258 N70 D130"),     \
    LARGE("B2 T17 N67968 D3"), LARGE("B1 T40 N9 D4099"), LARGE("B1 T1100 N3 D24")}

#define ACTIVATIONS(kind)                                                                                              \
    {OP_ACTIVATION, .in = {REAL("BTD"), REAL("BTD", .option = 1)}, .out = {REAL("BTD")},                               \
     .settings = ROWS(.attributes.activation = (kind)), STREAM(.attributes.activation = (kind))},                      \
    {OP_ACTIVATION_GRADIENT, .in = {REAL("BTD"), REAL("BTD", .option = 1), REAL("BTD")},                               \
     .out = {REAL("BTD"), REAL("BTD", .option = 1)}, .settings = ROWS(.attributes.activation = (kind)),                \
     STREAM(.attributes.activation = (kind))}

/* R rows, from number `first` on among those of B samples. They may lack some samples, or run on past the last. */
#define OF_SAMPLES(tokens, first, offset) .attributes.affine = {tokens, first, offset}
#define PER_SAMPLE {                                                                                                   \
    AT("B3 R9 D23", OF_SAMPLES(4, 5, 1)), AT("B1 R1 D1", OF_SAMPLES(1, 0, 0)), AT("B17 R17 D24", OF_SAMPLES(1, 0, 1)), \
    AT("B2 R70 D72", OF_SAMPLES(35, 0, 0)), AT("B5 R258 D7", OF_SAMPLES(200, 258, 1)),                                 \
    AT("B1 R2 D130", OF_SAMPLES(1, 2, 0)), LARGE("B70 R2310 D130", OF_SAMPLES(33, 0, 1)),                              \
    LARGE("B2 R50 D4099", OF_SAMPLES(25, 0, 1))}
#define AFFINES(scale, ...)                                                                                            \
    {OP_AFFINE, .in = {REAL("RD"), REAL(scale), REAL(scale, .option = 1), REAL("RD", .option = 2)},                    \
     .out = {REAL("RD")}, __VA_ARGS__},                                                                                \
    {OP_AFFINE_GRADIENT, .in = {REAL("RD"), REAL(scale), REAL("RD", .option = 1)},                                     \
     .out = {REAL("RD"), SUM(scale, .option = 1), SUM(scale, .option = 2)}, __VA_ARGS__}

#define SEEING_ALL(width) .attributes.attention = {width, false}
#define CAUSAL(width) .attributes.attention = {width, true}, .masked = true
#define SEQUENCES(HEADS) {                                                                                             \
    AT("B2 T17 H3 D21", HEADS(7)), AT("B1 T1 H1 D1", HEADS(1)), AT("B3 T1 H2 D48", HEADS(24)),                         \
    AT("B1 T17 H3 D3", HEADS(1)), AT("B1 T70 H2 D48", HEADS(24)), AT("B1 T64 H1 D64", HEADS(64)),                      \
    AT("B1 T17 H1 D130", HEADS(130)), AT("B1 T258 H1 D9", HEADS(9)), LARGE("B2 T258 H2 D64", HEADS(32)),               \
    LARGE("B1 T600 H1 D16", HEADS(16)), LARGE("B5 T100 H1 D8", HEADS(8))}
#define ATTENTIONS(HEADS)                                                                                              \
    {OP_ATTENTION, .in = {SHARED("BTD"), SHARED("BTD"), SHARED("BTD")}, .out = {SHARED("BTD"), F32("BHT")},            \
     .settings = SEQUENCES(HEADS), TYPICAL(TOKENS "H12 D768", HEADS(64))},                                             \
    {OP_ATTENTION_GRADIENT, .forward = OP_ATTENTION,                                                                   \
     .in = {SHARED("BTD"), SHARED("BTD"), SHARED("BTD"), SHARED("BTD", .from_forward = true),                          \
            F32("BHT", .from_forward = true), SHARED("BTD")},                                                          \
     .out = {SHARED("BTD"), SHARED("BTD"), SHARED("BTD")}, .settings = SEQUENCES(HEADS),                               \
     TYPICAL(TOKENS "H12 D768", HEADS(64))}

/* R is 2 T - 1. */
#define BIASED(HEADS, ...) {                                                                                           \
    OP_ATTENTION, .in = {SHARED("BTD"), SHARED("BTD"), SHARED("BTD"), F32("RH")}, .out = {SHARED("BTD"), F32("BHT")},  \
    .settings = {AT("B2 T17 R33 H3 D21", HEADS(7)), AT("B1 T1 R1 H1 D1", HEADS(1)),                                    \
                 AT("B1 T70 R139 H2 D48", HEADS(24)), __VA_ARGS__}}

/* N is the number of the token at hand, from 1. */
#define POSITION I32("1", .content = n_less_one)
#define CACHE SHARED("BHTW", .content = cached)
#define STEP(width) .attributes.attention = {width, true}

#define PICK(...) .attributes.pick = {0x123456789abcdefU, __VA_ARGS__}
#define PICKS(...) {                                                                                                   \
    OP_PICK, .in = {F32("BV", __VA_ARGS__), SAMPLE_IDS, POSITION, I32("BT", .content = byte)}, .out = {I32("B")},          \
    .settings = {AT("B17 V23 T5 N3", PICK(0.7, 5)), AT("B1 V1 T1 N1", PICK(1, 0)), AT("B70 V3 T2 N2", PICK(1, 0)),     \
                 AT("B70 V3 T2 N1", PICK(0, 0)), AT("B17 V130 T3 N1", PICK(0, 7)), AT("B17 V130 T3 N3", PICK(5, 1)),   \
                 AT("B70 V7 T1 N1", PICK(2, 6)), AT("B17 V7 T1 N1", PICK(2, 7)), AT("B17 V7 T1 N1", PICK(2, 1000)),    \
                 LARGE("B3 V67968 T1024 N1024", PICK(1, 0)), LARGE("B5 V4099 T9 N7", PICK(3, 1500))},                  \
    TYPICAL("B128 V67968 T1024 N512", PICK(1, 0))}

#define CROSS_ENTROPIES(...) {                                                                                         \
    OP_CROSS_ENTROPY, .in = {REAL("BTN", __VA_ARGS__), I32("BT", .content = below_n), F32("BT", .option = 2)},         \
    .out = {F32("BT", .option = 1), REAL("BTN", .option = 2), F32("BT", .option = 3)},                                 \
    .settings = {AT("B2 T9 N23"), AT("B1 T1 N1"), AT("B1 T258 N3"), AT("B1 T70 N16"), AT("B1 T70 N72"),                \
                 AT("B2 T3 N130", .offset = -200), LARGE("B9 T258 N130"), LARGE("B1 T3 N67968"),                       \
                 LARGE("B1 T40 N4099")},                                                                               \
    TYPICAL("B128 T8 N67968")}

/* `h` is half a head's width. Sizes without it have no angles. */
#define TURN(width, backwards) .attributes.rope = {width, backwards, false}
#define TURN_ADJACENT(width, backwards) .attributes.rope = {width, backwards, true}
#define CHANNELS(span) .attributes.norm = {.group = (span), .epsilon = 1e-6}
#define NORM(how, span, width, backwards) .attributes.norm = {how, span, 1e-5, .rope = {width, backwards, false}}
#define NORM_ADJACENT(how, width) .attributes.norm = {how, width, 1e-5, .rope = {width, false, true}}
#define NORMS(how)                                                                                                     \
    AT("B2 T3 D18 h3", NORM(how, 0, 6, false)), AT("B1 T1 D1", NORM(how, 0, 0, false)),                                \
    AT("B1 T258 D7", NORM(how, 0, 0, false)), AT("B2 T17 D24 h1", NORM(how, 0, 2, true)),                              \
    AT("B1 T70 D72 h12", NORM(how, 0, 24, false)), AT("B2 T1 D130 h65", NORM(how, 0, 130, true)),                      \
    LARGE("B1 T19 D768 h32", NORM(how, 0, 64, false)),                                                                 \
    LARGE("B5 T258 D192 h32", NORM(how, 0, 64, false)), LARGE("B1 T40 D4100 h41", NORM(how, 0, 82, false))
#define GROUPED(how) {                                                                                                 \
    NORMS(how), AT("B2 T17 D72 h12", NORM(how, 24, 24, false)), AT("B1 T17 D21", NORM(how, 7, 0, false)),              \
    AT("B1 T17 D130", NORM(how, 0, 0, false), .offset = 100), LARGE("B1 T70 D768 h64", NORM(how, 128, 128, true)),    \
    AT("B2 T3 D66 h11", NORM_ADJACENT(how, 22)), LARGE("B2 T17 D256 h64", NORM_ADJACENT(how, 128))}
#define WHOLE_ROWS(how) STREAM(NORM(how, 0, 0, false))
#define PLAIN_NORMS(how)                                                                                               \
    {OP_NORM, .in = {REAL("BTD"), REAL("BTD", .option = 1), [NORM_ANGLES] = ANGLES(.option = 2)},                      \
     .out = {REAL("BTD"), F32("BTD", .option = 1)}, .settings = GROUPED(how), WHOLE_ROWS(how)},                        \
    {OP_NORM_GRADIENT, .in = {REAL("BTD"), REAL("BTD", .option = 1), [NORM_DY] = REAL("BTD"), ANGLES(.option = 2)},    \
     .out = {REAL("BTD"), REAL("BTD", .option = 3), [NORM_DBIAS] = SUM("D", .option = 4)}, .settings = GROUPED(how),   \
     WHOLE_ROWS(how)}

#define WEIGHTED_NORMS(how)                                                                                            \
    {OP_NORM, .in = {REAL("BTD"), REAL("BTD", .option = 1), [NORM_SCALE] = F32("D"), F32("D", .option = 3),            \
                     ANGLES(.option = 2)},                                                                             \
     .out = {REAL("BTD"), F32("BTD", .option = 1)}, .settings = GROUPED(how)},                                         \
    {OP_NORM_GRADIENT,                                                                                                 \
     .in = {REAL("BTD"), REAL("BTD", .option = 1), [NORM_SCALE] = F32("D"), REAL("BTD"), ANGLES(.option = 2)},         \
     .out = {REAL("BTD"), REAL("BTD", .option = 1), [NORM_DSCALE] = SUM("D", .option = 3), SUM("D", .option = 4),      \
             SUM("D", .option = 1)},                                                                                   \
     .settings = GROUPED(how)}

/* The types that they have in a model in bf16, for which a backend may have kernels of their own. */
#define BF16(...) FIXED(BF16, __VA_ARGS__)
#define MODEL_NORMS(how, alpha, heads, ...)                                                                            \
    {OP_NORM, .in = {F32("BTD"), BF16("BTD", .option = 1), alpha, F32("D"), F32("D")},                                 \
     .out = {BF16("BTD"), F32("BTD", .option = 1)}, .settings = {AT("B2 T9 D328", NORM(how, 0, 0, false))}},           \
    {OP_NORM_GRADIENT, .in = {F32("BTD"), F32("BTD", .option = 1), alpha, F32("D", __VA_ARGS__), BF16("BTD")},         \
     .out = {F32("BTD"), BF16("BTD", .option = 1), [NORM_DSCALE] = SUM("D", __VA_ARGS__), [NORM_DBIAS] = SUM("D")},    \
     .settings = {AT("B2 T9 D328", NORM(how, 0, 0, false))}},                                                          \
    {OP_NORM, .in = {BF16("BTD"), [NORM_ALPHA] = alpha, F32("D"), F32("D"), ANGLES()}, .out = {BF16("BTD")},           \
     .settings = heads},                                                                                               \
    {OP_NORM_GRADIENT, .in = {BF16("BTD"), [NORM_ALPHA] = alpha, F32("D", __VA_ARGS__), BF16("BTD"), ANGLES()},        \
     .out = {BF16("BTD"), [NORM_DSCALE] = SUM("D", __VA_ARGS__)}, .settings = heads}
#define NO_ALPHA {.typing = TYPING_ABSENT}
#define RMS_HEADS {AT("B2 T5 D96 h16", NORM(NORM_RMS, 32, 32, true)), AT("B2 T5 D96 h24", NORM_ADJACENT(NORM_RMS, 48))}
#define CLAMP_HEADS {AT("B2 T5 D96 h16", NORM(NORM_CLAMP, 0, 32, false))}

/* As fuse_inference makes them. The rows are as in PER_SAMPLE. */
#define MODULATED(how, ...) .attributes.norm = {how, 0, 1e-5, .rows = {__VA_ARGS__}}
#define MODULATED_NORM(STREAMED, BRANCH, scale) {                                                                      \
    OP_NORM, .in = {STREAMED("RD"), BRANCH("RD", .option = 1), [NORM_SCALE] = F32(scale), F32(scale, .option = 2),     \
                    [NORM_GATE] = F32("BD", .option = 1)},                                                             \
    .out = {BRANCH("RD"), F32("RD", .option = 1)},                                                                     \
    .settings = {AT("B3 R9 D23", MODULATED(NORM_LAYER, 4, 5, 1)), AT("B1 R1 D1", MODULATED(NORM_RMS, 1, 0, 0)),        \
                 AT("B5 R17 D72", MODULATED(NORM_RMS, 3, 0, 1)), LARGE("B3 R90 D768", MODULATED(NORM_LAYER, 30, 0, 1)),\
                 LARGE("B2 R6 D4099", MODULATED(NORM_LAYER, 3, 0, 1))}}

#define DRAW(...) .attributes.draw = {.seed = 0x123456789abcdefU, .purpose = PURPOSE_NOISE, __VA_ARGS__}
#define DRAWS(kind) AT("B3 T3 D7", DRAW(.distribution = (kind))), AT("B70 T1 D1", DRAW(.distribution = (kind)))
#define DROPS {                                                                                                        \
    AT("B17 T3 D7 N9", DRAW(.rate = 0.4, .replacement = 11)), AT("B258 T1 D1 N9", DRAW(.rate = 0.1)),                  \
    AT("B3 T3 D7 N9", DRAW(.rate = 0.4, .replacement = 11, .each = true)), AT("B3 T1 D7 N9", DRAW(.rate = 1)),         \
    LARGE("B9 T258 D130 N9", DRAW(.rate = 0.3, .each = true)), LARGE("B70 T33 D130 N9", DRAW(.rate = 0.3))}

#define PATCHES(backwards) {                                                                                           \
    AT("B2 C3 H6 W10 T15 D12", .attributes.patch = {2, backwards}),                                                    \
    AT("B1 C1 H1 W1 T1 D1", .attributes.patch = {1, backwards}),                                                       \
    AT("B3 C2 H3 W9 T3 D18", .attributes.patch = {3, backwards}),                                                      \
    LARGE("B70 C3 H32 W40 T80 D48", .attributes.patch = {4, backwards})}

#define FROM_PIXEL(first, halves) .attributes.convolution = {halves, first}
#define HALVING .attributes.convolution.halves = true

#define ADAMW(...) .attributes.optimizer = {.kind = OPTIMIZER_ADAMW, .beta1 = 0.9, .beta2 = 0.999, __VA_ARGS__}
#define SGD(...) .attributes.optimizer = {.kind = OPTIMIZER_SGD, __VA_ARGS__}
#define MUON(...) .attributes.optimizer = {.kind = OPTIMIZER_MUON, __VA_ARGS__}
#define BUCKETS(...) {AT("N640 S3", __VA_ARGS__), AT("N64 S1", __VA_ARGS__), LARGE("N300032 S7", __VA_ARGS__)}
#define UPDATED(control)                                                                                               \
    F32("N"), F32("N"), F32("7", .content = (control)), FIXED(I64, "S", .content = segment_end),                       \
    F32("S2", .content = fraction)
#define MOMENTS F32("N"), F32("N", .content = fraction)
#define COPIES [UPDATE_EMA] = F32("N", .option = 1), FIXED(BF16, "N", .content = fraction, .option = 2)
#define COUNTED F32("1", .content = fraction), FIXED(I64, "1", .content = n_less_one)

const OpRow op_rows[] = {
    {OP_FILL, .out = {REAL("BTD")}, .settings = ROWS(.attributes.constant = -0.3), STREAM()},
    {OP_FILL, .out = {I32("BTD")}, .settings = ROWS(.attributes.constant = 16777217)},
    {OP_CONVERT, .in = {REAL("BTD")}, .out = {REAL("BTD")}, .settings = ROWS(.attributes.convert = {1, 0}),
     STREAM(.attributes.convert = {1, 0})},
    {OP_CONVERT, .in = {REAL("BTD")}, .out = {REAL("BTD")}, .settings = ROWS(.attributes.convert = {-0.3, 0.7})},
    {OP_CONVERT, .in = {FIXED(U8, "BTD", .content = byte)}, .out = {REAL("BTD")},
     .settings = ROWS(.attributes.convert = {1 / 127.5, -1})},
    {OP_CONVERT, .in = {I32("BTD", .content = byte)}, .out = {REAL("BTD")},
     .settings = ROWS(.attributes.convert = {0.5, -3})},
    {OP_CONVERT, .in = {I32("BTD", .content = byte)}, .out = {I32("BTD")},
     .settings = ROWS(.attributes.convert = {1, 16777217})},
    {OP_DEQUANTISE, .in = {FIXED(F8_E4M3, "BTD", .content = any_fp8), F32("")}, .out = {REAL("BTD")},
     .settings = ROWS(), TYPICAL("B1 T12288 D3072")},
    {OP_PATCHIFY, .in = {REAL("BCHW")}, .out = {REAL("BTD")}, .settings = PATCHES(false),
     TYPICAL("B128 C16 H32 W32 T256 D64", .attributes.patch = {2, false})},
    {OP_PATCHIFY, .in = {REAL("BTD")}, .out = {REAL("BCHW")}, .settings = PATCHES(true)},
    {OP_ONE_HOT, .in = {I32("BT", .content = below_n)}, .out = {REAL("BTN")},
     .settings = {AT("B2 T17 N7"), AT("B3 T1 N1"), AT("B1 T70 N130"), LARGE("B9 T258 N130")},
     TYPICAL("B128 T1 N1000")},
    {OP_EMBEDDING, .in = {REAL("ND"), I32("BT", .content = below_n)}, .out = {REAL("BTD")}, .settings = TABLES,
     TYPICAL(TOKENS "N1000 D768")},
    {OP_EMBEDDING_GRADIENT, .in = {REAL("BTD"), I32("BT", .content = below_n)}, .out = {SUM("ND")}, .settings = TABLES,
     TYPICAL(TOKENS "N1000 D768")},
    {OP_REPEAT, .in = {REAL("B1D")}, .out = {REAL("BTD")}, .settings = ROWS(), STREAM()},
    {OP_UNFOLD, .in = {REAL("HWC")}, .out = {REAL("ND")},
     .settings = {AT("H3 W5 C7 N15 D63", FROM_PIXEL(0, false)), AT("H1 W1 C1 N1 D9", FROM_PIXEL(0, false)),
                  AT("H2 W2 C3 N1 D27", FROM_PIXEL(0, true)), AT("H5 W3 C24 N7 D216", FROM_PIXEL(4, false)),
                  AT("H6 W10 C17 N11 D153", FROM_PIXEL(4, true)), AT("H7 W1 C130 N5 D1170", FROM_PIXEL(2, false)),
                  LARGE("H34 W18 C40 N600 D360", FROM_PIXEL(8, false))},
     TYPICAL("H256 W1024 C128 N16384 D1152", FROM_PIXEL(16384, false))},

    {OP_RANDOM, .in = {SAMPLE_IDS, F32("N", .content = cumulative)}, .out = {F32("BTD")},
     .settings = {DRAWS(DISTRIBUTION_NORMAL), DRAWS(DISTRIBUTION_UNIFORM), DRAWS(DISTRIBUTION_LOGIT_NORMAL),
                  AT("B258 T1 D1 N1000", DRAW(.distribution = DISTRIBUTION_TABLE)),
                  AT("B3 T3 D7 N2", DRAW(.distribution = DISTRIBUTION_TABLE)),
                  AT("B70 T1 D1", DRAW(.distribution = DISTRIBUTION_UNIFORM, .shift = 3)),
                  AT("B3 T3 D7", DRAW(.distribution = DISTRIBUTION_LOGIT_NORMAL, .shift = 0.4)),
                  LARGE("B7 T257 D131", DRAW(.distribution = DISTRIBUTION_NORMAL))},
     TYPICAL("B128 T256 D64", DRAW(.distribution = DISTRIBUTION_NORMAL))},
    {OP_DROP, .in = {F32("BTD"), SAMPLE_IDS}, .out = {F32("BTD")}, .settings = DROPS,
     TYPICAL("B128 T32 D32", DRAW(.rate = 0.05, .each = true))},
    {OP_DROP, .in = {I32("BTD", .content = below_n), SAMPLE_IDS}, .out = {I32("BTD")}, .settings = DROPS},
    {OP_CHOOSE, .in = {SAMPLE_IDS}, .out = {I32("BK"), I32("BT")},
     .settings = {AT("B3 T17 K5", DRAW()), AT("B1 T1 K1", DRAW()), AT("B70 T7 K7", DRAW()), AT("B2 T258 K1", DRAW()),
                  LARGE("B300 T258 K64", DRAW())},
     TYPICAL("B128 T256 K64", DRAW())},
    PICKS(.content = NULL),
    PICKS(.content = tied),
    PICKS(.content = mostly_barred),

    {OP_ADD, .in = {REAL("BTD"), REAL("BTD")}, .out = {REAL("BTD")}, .settings = ROWS(.attributes.add = {0.3, -1.7}),
     STREAM(.attributes.add = {1, 1})},
    {OP_MULTIPLY, .in = {REAL("BTD"), REAL("BTD")}, .out = {REAL("BTD")}, .settings = ROWS(), STREAM()},
    {OP_POWER, .in = {F32("BTD")}, .out = {F32("BTD")}, .settings = ROWS(.attributes.power = {0.05, -0.5}),
     TYPICAL("B128 T1 D1", .attributes.power = {0.05, -2})},
    {OP_LERP, .in = {REAL("BTD"), REAL("BTD"), F32("B", .content = fraction)}, .out = {REAL("BTD")},
     .settings = ROWS(), TYPICAL("B128 T256 D64")},
    {OP_MIX, .in = {REAL("BTD"), REAL("BTD"), F32(""), F32("")}, .out = {REAL("BTD")}, .settings = ROWS(), STREAM()},
    {OP_MIX_GRADIENT, .in = {REAL("BTD"), REAL("BTD"), F32(""), F32(""), REAL("BTD")},
     .out = {REAL("BTD"), REAL("BTD"), SUM("", .option = 1), SUM("", .option = 2)}, .settings = ROWS(), STREAM()},
    AFFINES("BD", .settings = PER_SAMPLE, TYPICAL("B128 R33024 D768", OF_SAMPLES(258, 0, 1))),
    AFFINES("D", .settings = {AT("R6 D23", OF_SAMPLES(6, 0, 0)), AT("R17 D72", OF_SAMPLES(50, 17, 1)),
                              LARGE("R2322 D130", OF_SAMPLES(2322, 0, 0))}),
    {OP_SINUSOID, .in = {F32("B")}, .out = {REAL("BD")},
     .settings = {AT("B7 D26", .attributes.sinusoid = {1000, 10000}), AT("B1 D2", .attributes.sinusoid = {1, 100}),
                  LARGE("B70 D768", .attributes.sinusoid = {1000, 10000})},
     TYPICAL("B128 D768", .attributes.sinusoid = {1000, 10000})},
    ACTIVATIONS(ACTIVATION_SILU),
    ACTIVATIONS(ACTIVATION_RELU),
    ACTIVATIONS(ACTIVATION_RELU_SQUARED),
    ACTIVATIONS(ACTIVATION_GELU),
    ACTIVATIONS(ACTIVATION_QUICK_GELU),
    ACTIVATIONS(ACTIVATION_EXACT_GELU),
    /* At exactly zero, ReLU has no slope. */
    {OP_ACTIVATION_GRADIENT, .in = {REAL("BTD", .content = tied), [2] = REAL("BTD")}, .out = {REAL("BTD")},
     .settings = {AT("B2 T3 D23", .attributes.activation = ACTIVATION_RELU)}},
    {OP_COLUMN_SUM, .in = {REAL("BTD")}, .out = {SUM("D")}, .settings = ROWS(), STREAM()},
    {OP_POOL, .in = {REAL("BTD")}, .out = {REAL("B1D")}, .settings = ROWS(), STREAM()},

    {OP_ROPE, .in = {REAL("BTD"), ANGLES()}, .out = {REAL("BTD")},
     .settings = {AT("B2 T3 D18 h3", TURN(6, false)), AT("B1 T1 D2 h1", TURN(2, false)),
                  AT("B2 T17 D72 h12", TURN(24, true)), AT("B1 T70 D130 h65", TURN(130, false)),
                  LARGE("B5 T258 D192 h32", TURN(64, true))},
     TYPICAL(TOKENS "D768 h32", TURN(64, false))},
    {OP_ROPE, .in = {REAL("BTD"), ANGLES()}, .out = {REAL("BTD")},
     .settings = {AT("B2 T3 D18 h3", TURN_ADJACENT(6, false)), AT("B1 T1 D2 h1", TURN_ADJACENT(2, false)),
                  AT("B2 T17 D72 h12", TURN_ADJACENT(24, true)), AT("B1 T70 D130 h65", TURN_ADJACENT(130, false)),
                  LARGE("B2 T130 D384 h64", TURN_ADJACENT(128, true))}},
    PLAIN_NORMS(NORM_LAYER),
    PLAIN_NORMS(NORM_RMS),
    WEIGHTED_NORMS(NORM_LAYER),
    WEIGHTED_NORMS(NORM_RMS),
    MODEL_NORMS(NORM_LAYER, NO_ALPHA, RMS_HEADS, .option = 2),
    MODEL_NORMS(NORM_CLAMP, F32("1"), CLAMP_HEADS, .option = 0),
    MODULATED_NORM(REAL, REAL, "BD"),
    MODULATED_NORM(REAL, REAL, "D"),
    MODULATED_NORM(F32, BF16, "BD"),
    {OP_NORM, .in = {REAL("BTD"), REAL("BTD", .option = 1), F32("1"), F32("D"), F32("D"), ANGLES(.option = 2)},
     .out = {REAL("BTD"), F32("BTD", .option = 1)}, .settings = {NORMS(NORM_CLAMP)}},
    {OP_NORM_GRADIENT,
     .in = {REAL("BTD"), REAL("BTD", .option = 1), F32("1"), F32("D"), REAL("BTD"), ANGLES(.option = 2)},
     .out = {REAL("BTD"), REAL("BTD", .option = 3), SUM("1", .option = 4), SUM("D", .option = 5),
             SUM("D", .option = 6), SUM("D", .option = 7)},
     .settings = {NORMS(NORM_CLAMP)}},
    {OP_GROUP_NORM, .in = {REAL("HWD"), F32("D"), F32("D")}, .out = {F32("D"), F32("D")},
     .settings = {AT("H3 W5 D21", CHANNELS(7)), AT("H1 W1 D1", CHANNELS(1)), AT("H258 W1 D7", CHANNELS(1)),
                  AT("H1 W1 D24", CHANNELS(24)), AT("H9 W17 D130", CHANNELS(65)),
                  AT("H17 W17 D24", CHANNELS(4), .offset = 100), LARGE("H50 W47 D128", CHANNELS(4)),
                  LARGE("H5 W8 D4100", CHANNELS(41))},
     TYPICAL("H512 W512 D128", CHANNELS(4))},

    {OP_LINEAR, .in = {SHARED("BTK"), SHARED("NK"), F32("N", .option = 1)}, .out = {SHARED_OR_F32("BTN")},
     .settings = {MATRICES, LARGE("B1 T1100 K600 N1300"), LARGE("B1 T2300 K260 N930")}, PRODUCT},
    {OP_LINEAR_INPUT_GRADIENT, .in = {SHARED("BTN"), SHARED("NK")}, .out = {SHARED("BTK")}, .settings = {MATRICES},
     PRODUCT},
    {OP_LINEAR_WEIGHT_GRADIENT, .in = {SHARED("BTN"), SHARED("BTK")}, .out = {SUM("NK")}, .settings = {MATRICES},
     PRODUCT},
    /* The result has h rows of w pixels. */
    {OP_CONVOLUTION, .in = {SHARED("HWC"), SHARED("NC33"), F32("N")}, .out = {SHARED_OR_F32("hwN")},
     .settings = {AT("H3 W5 h3 w5 C7 N5"), AT("H1 W1 h1 w1 C1 N1"), AT("H2 W2 h1 w1 C3 N24", HALVING),
                  AT("H5 W3 h5 w3 C16 N8"), AT("H6 W10 h3 w5 C8 N24", HALVING), AT("H7 W1 h7 w1 C130 N3"), AT("H5 W6 h5 w6 C19 N17"),
                  LARGE("H37 W70 h37 w70 C24 N16"), LARGE("H9 W7 h9 w7 C40 N264"),
                  LARGE("H22 W134 h11 w67 C130 N3", HALVING)},
     TYPICAL("H256 W256 h256 w256 C256 N256")},
    ATTENTIONS(SEEING_ALL),
    ATTENTIONS(CAUSAL),
    BIASED(SEEING_ALL, LARGE("B1 T330 R659 H2 D16", SEEING_ALL(8))),
    BIASED(CAUSAL, LARGE("B3 T100 R199 H3 D24", CAUSAL(8))),
    {OP_ATTENTION, .in = {SHARED("BTD"), SHARED("BTD"), SHARED("BTD")}, .out = {SHARED("BTD"), F32("BHT")},
     .settings = {LARGE("B1 T70 H1 D512", SEEING_ALL(512))}},
    {OP_CACHED_ATTENTION, .in = {SHARED("B1D"), SHARED("B1D"), SHARED("B1D"), POSITION, CACHE, CACHE},
     .out = {SHARED("B1D")},
     .settings = {AT("B2 H3 W7 D21 T17 N9", STEP(7)), AT("B1 H1 W1 D1 T1 N1", STEP(1)),
                  AT("B3 H2 W24 D48 T5 N1", STEP(24)), AT("B1 H2 W64 D128 T70 N70", STEP(64)),
                  AT("B1 H1 W130 D130 T40 N33", STEP(130)), AT("B1 H3 W4 D12 T300 N258", STEP(4)),
                  AT("B1 H2 W8 D16 T300 N128", STEP(8)), AT("B2 H1 W8 D8 T300 N129", STEP(8)),
                  LARGE("B2 H2 W128 D256 T1024 N1001", STEP(128)), LARGE("B70 H3 W16 D48 T33 N17", STEP(16)),
                  LARGE("B1 H2 W264 D528 T40 N33", STEP(264))},
     TYPICAL("B128 H6 W128 D768 T1024 N512", STEP(128))},

    {OP_SQUARED_ERROR, .in = {REAL("BTD"), REAL("BTD"), F32("B", .option = 2)},
     .out = {F32("B", .option = 1), REAL("BTD", .option = 2)}, .settings = ROWS(), TYPICAL("B128 T256 D64")},
    CROSS_ENTROPIES(.content = NULL),
    CROSS_ENTROPIES(.content = tied),

    {OP_SQUARE_SUM, .in = {F32("N")}, .out = {F32("1")}, .settings = {AT("N130"), AT("N1"), AT("N7"), LARGE("N300007")},
     TYPICAL("N33554432")},
    /* N is the number of the update. */
    {OP_CONTROL, .in = {F32("S", .content = fraction), COUNTED}, .out = {F32("7")},
     .settings = {AT("S7 N1", ADAMW(.clip = 0.5, .ema = 0.99)), AT("S1 N2", ADAMW(.clip = 100, .ema = 0.99)),
                  AT("S130 N5000", ADAMW(.ema = 0.99)), AT("S7 N3", SGD(.clip = 0.5, .ema = 0.1))},
     TYPICAL("S12 N100", ADAMW(.clip = 1, .ema = 0.99))},
    {OP_CONTROL, .in = {F32("S", .content = not_finite), COUNTED}, .out = {F32("7")},
     .settings = {AT("S7 N3", ADAMW(.clip = 0.5)), AT("S1 N1", SGD())}},
    {OP_MOMENTUM, .in = {F32("N"), F32("N"), F32("7", .content = go_ahead)}, .settings = BUCKETS(MUON(.momentum = 0.95)),
     TYPICAL("N8388608", MUON(.momentum = 0.95))},
    {OP_MOMENTUM, .in = {F32("N"), F32("N"), F32("7", .content = skip)}, .settings = {AT("N640", MUON(.momentum = 0.95))}},
    {OP_UPDATE, .in = {UPDATED(go_ahead), MOMENTS, COPIES}, .settings = BUCKETS(ADAMW(.epsilon = 1e-3, .ema = 0.99)),
     TYPICAL("N8388608 S12", ADAMW(.epsilon = 1e-8, .ema = 0.99))},
    {OP_UPDATE, .in = {UPDATED(skip), MOMENTS, COPIES}, .settings = {AT("N640 S3", ADAMW(.ema = 0.99))}},
    {OP_UPDATE, .in = {UPDATED(go_ahead), F32("N"), COPIES}, .settings = BUCKETS(SGD(.momentum = 0.9, .ema = 0.99))},
    {OP_UPDATE, .in = {UPDATED(go_ahead), COPIES}, .settings = {AT("N640 S3", SGD(.ema = 0.99))}},
    {OP_UPDATE, .in = {UPDATED(go_ahead), COPIES}, .settings = {AT("N640 S3", MUON(.ema = 0.99))}},
};
/* clang-format on */

const int op_row_count = COUNT_OF(op_rows);

const OpRow *op_typical_row(OpKind op)
{
    const OpRow *row = op_rows;
    while (row->op != op || !row->typical.sizes) {
        row++;
        assert(row < op_rows + op_row_count);
    }
    return row;
}
