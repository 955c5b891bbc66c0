/* Runs small cases of ops on the device and on the CPU, and compares the results. */
#include "core/cuda/self_check.h"

#include "core/base/integer.h"
#include "core/cpu/cpu.h"
#include "core/opcheck/compare.h"

#include <inttypes.h>
#include <stdio.h>

/* More than one of cuDNN's tiles, and not a whole number of them. */
enum { MOST_TOKENS = 130 };

/* An op's kernels differ between these, and little between sizes. */
typedef struct {
    OpKind op;
    DType dtype;
    Attention attention;
    bool biased;
    int64_t tokens;
} AttentionKind;

static bool check(Backend *backend, const OpRow *row, const Setting *setting, DType dtype, Error *error)
{
    Comparison comparison = {.subject = backend, .dense = true};
    if (!cpu_open(&comparison.reference, (CpuOptions){.threads = 1}, error))
        return false;
    const Variant variant = variant_full(row, setting, dtype);
    const bool agree = compare_variant(&comparison, &variant, error);
    comparison.reference->close(comparison.reference);
    const bool fused = dtype == DTYPE_BF16 && setting->attributes.attention.head_width;
    return agree || error_context(error,
                                  "the start-up check failed on %s (%srun ftrain doctor, and try other versions of the "
                                  "driver and its libraries)",
                                  backend->description.text, fused ? "FTRAIN_CUDNN=0 may help; " : "");
}

bool self_check_matmuls(Backend *backend, Error *error)
{
    /* One is aligned as a model's layers are, and one is as odd as a classifier's. The tokens fill no tile. */
    static const Setting settings[] = {{.sizes = "B2 T18 K128 N40"}, {.sizes = "B1 T18 K24 N10"}};
    static const OpKind ops[] = {OP_LINEAR, OP_LINEAR_INPUT_GRADIENT, OP_LINEAR_WEIGHT_GRADIENT};
    for (const Setting *setting = settings; setting < settings + COUNT_OF(settings); setting++)
        for (int i = 0; i < COUNT_OF(ops); i++)
            if (!check(backend, op_typical_row(ops[i]), setting, DTYPE_F32, error) ||
                !check(backend, op_typical_row(ops[i]), setting, DTYPE_BF16, error))
                return false;
    return true;
}

static bool check_attention(Backend *backend, AttentionKind kind, Error *error)
{
    const OpRow *row = op_typical_row(kind.op);
    while (kind.biased && (row->op != OP_ATTENTION || row->in[ATTENTION_BIAS].typing == TYPING_ABSENT))
        row++;
    Label sizes;
    snprintf(sizes.text, sizeof sizes.text, "B2 T%" PRId64 " R%" PRId64 " H2 D%" PRId64, kind.tokens,
             2 * kind.tokens - 1, 2 * kind.attention.head_width);
    return check(backend, row, &(Setting){sizes.text, .attributes.attention = kind.attention}, kind.dtype, error);
}

static bool is_same_kind(const AttentionKind *a, const AttentionKind *b)
{
    return a->op == b->op && a->dtype == b->dtype && a->biased == b->biased &&
           a->attention.head_width == b->attention.head_width && a->attention.causal == b->attention.causal;
}

typedef LIST(AttentionKind) AttentionKinds;

static void add_kinds(AttentionKinds *kinds, Arena *arena, const Program *program)
{
    for (int64_t i = 0; i < program->kernels.count; i++) {
        const KernelSpec *spec = &program->kernels.items[i];
        if (spec->op != OP_ATTENTION && spec->op != OP_ATTENTION_GRADIENT)
            continue;
        const AttentionKind kind = {spec->op, spec->in[0].dtype, spec->attributes.attention,
                                    spec->op == OP_ATTENTION && spec->in[ATTENTION_BIAS].dtype != DTYPE_NONE,
                                    int_min(spec->in[0].shape.dim[1], MOST_TOKENS)};
        bool known = false;
        for (int64_t k = 0; k < kinds->count; k++)
            known |= is_same_kind(&kinds->items[k], &kind);
        if (!known)
            LIST_PUSH(arena, *kinds, kind);
    }
}

bool self_check_attention(Backend *backend, const ExecutableList *executables, Error *error)
{
    Arena arena = {0};
    AttentionKinds kinds = {0};
    for (int64_t j = 0; j < executables->count; j++)
        for (int64_t p = 0; p < executables->items[j]->programs.count; p++)
            add_kinds(&kinds, &arena, executables->items[j]->programs.items[p]);
    bool ok = true;
    for (int64_t k = 0; ok && k < kinds.count; k++)
        ok = check_attention(backend, kinds.items[k], error);
    arena_free(&arena);
    return ok;
}

bool self_check(Backend *backend, Error *error)
{
    bool ok = self_check_matmuls(backend, error);
    for (int i = 0; ok && i < 8; i++) {
        const AttentionKind kind = {i & 1 ? OP_ATTENTION_GRADIENT : OP_ATTENTION, i & 2 ? DTYPE_BF16 : DTYPE_F32,
                                    .attention = {64, .causal = i & 4}, .tokens = 18};
        ok = check_attention(backend, kind, error);
    }
    return ok;
}
