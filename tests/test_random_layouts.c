/* Layouts drawn at random train as one rank does. LAYOUTS=N in the environment draws more of the same sequence. */
#include "core/base/integer.h"
#include "tests/support/audit.h"
#include "tests/support/ranks.h"
#include "tests/support/runs.h"

#include <stdlib.h>

enum { USUAL_LAYOUTS = 40, LAYOUTS_AT_ONCE = 50 };

typedef struct {
    unsigned short state[3];
} Dice;

static int roll(Dice *dice, int sides)
{
    return (int)(nrand48(dice->state) / 256 % sides);
}

#define ONE_OF(dice, ...)                                                                                              \
    ((const char *const[]){__VA_ARGS__})[roll(dice, COUNT_OF(((const char *const[]){__VA_ARGS__})))]

static int roll_divisor(Dice *dice, int number, int most)
{
    int divisor = 0;
    do
        divisor = 1 + roll(dice, (int)int_min(number, most));
    while (number % divisor != 0);
    return divisor;
}

typedef struct {
    int ranks, tp, pp, virtual_stages, data;
    const char *run, *layout; /* the arguments that change the result, and those that must not */
} Attempt;

static const char *draw_model(Arena *arena, Dice *dice, const char *kind, const Attempt *attempt)
{
    if (text_equal(kind, "logistic"))
        return "";
    const bool is_dit = text_equal(kind, "dit");
    const int layers = (int)int_max(attempt->pp * attempt->virtual_stages, is_dit ? 5 : 1) + roll(dice, 3),
              heads = attempt->tp * (1 + roll(dice, 2));
    const int rows = 1 + roll(dice, 3), columns = 1 + roll(dice, 3);
    if (text_equal(kind, "mlp"))
        return text_format(arena, "model={layers: %d, expansion: %d}|data.shape=[%d, %d]", layers, heads, rows,
                           5 + 2 * columns);
    const char *body =
        text_format(arena, "model={layers: %d, heads: %d, dim: %d}", layers, heads, heads * (heads > 2 ? 4 : 12));
    const char *variant = text_equal(kind, "flow_dit") ? "" : ONE_OF(dice, "", "", "model.value_residual=false");
    if (is_dit) /* whose SwiGLU cannot be cut in three */
        variant = attempt->tp == 3
                      ? "model.mlp=gelu"
                      : ONE_OF(dice, "", "model={token_drop: 0, predict: data}", "model={rope: false, norm: layer}");
    if (text_equal(kind, "image_gpt"))
        return text_format(arena, "%s|%s|data.shape=[%d, %d]", body, variant, rows, columns);
    return text_format(arena, "%s|%s|data.shape=[3, %d, %d]", body, variant, 2 * rows, 2 * columns);
}

/* What is frozen: whole stages at either end, one part of each layer, or all but the parameters that are not matrices.
 */
static const char *draw_group(Dice *dice, const char *kind)
{
    if (text_equal(kind, "logistic"))
        return ONE_OF(dice, "*bias", "*weight");
    if (text_equal(kind, "mlp"))
        return ONE_OF(dice, "*bias", "*weight", "*.0.up*", "*.0.*[a-z].bias", "*down*");
    if (text_equal(kind, "flow_dit"))
        return ONE_OF(dice, "*bias", "*weight", "[!t]*", "*.0.*", "*attn*", "*out*norm*", "*[!r].weight");
    if (text_equal(kind, "dit"))
        return ONE_OF(dice, "*bias", "*.0.*", "*embedder*", "*adaLN*", "blocks.*");
    return ONE_OF(dice, "*c_[qk]*", "*.0.*", "*mlp.*", "transformer.*", "*.h.*");
}

static const char *draw_optimizer(Arena *arena, Dice *dice, const char *kind)
{
    const char *rule = ONE_OF(dice, "", "", "optim={kind: sgd, lr: 0.1}", "optim={kind: sgd, lr: 0.1, momentum: 0.9}",
                              "optim.kind=muon", "optim.kind=muon");
    const char *clip = ONE_OF(dice, "", "optim.clip=0"), *ema = ONE_OF(dice, "", "optim.ema=0");
    const char *group = draw_group(dice, kind);
    const char *change =
        ONE_OF(dice, "freeze: true", "freeze: true", "lr_scale: 0.3, weight_decay: 0.5", "freeze: false");
    return text_format(arena, "%s|%s|%s|optim.groups=[{match: '%s', %s}]", rule, clip, ema, group, change);
}

static const char *draw_layout(Arena *arena, Dice *dice, const Attempt *attempt, int rows)
{
    const char *data = ONE_OF(dice, "ddp", "zero1", "zero2", "fsdp"), *offload = ONE_OF(dice, "false", "false", "true");
    const char *sequence = ONE_OF(dice, "false", "true"), *pipeline = ONE_OF(dice, "1f1b", "1f1b", "gpipe");
    const char *recompute = ONE_OF(dice, "none", "none", "block");
    const int replicas = roll(dice, 2) ? 1 : roll_divisor(dice, attempt->data, attempt->data);
    const int micro_batch = roll(dice, 2) ? 1 : 1 + roll(dice, rows);
    return text_format(
        arena,
        "parallel={data: %s, replicas: %d, offload: %s, tp: %d, sequence: %s, pp: %d, virtual_stages: %d, "
        "pipeline: %s}|train={micro_batch: %d, recompute: %s}",
        data, replicas, offload, attempt->tp, sequence, attempt->pp, attempt->virtual_stages, pipeline, micro_batch,
        recompute);
}

static Attempt draw_attempt(Arena *arena, Dice *dice)
{
    static const int rank_counts[] = {2, 3, 4, 4, 4, 6, 8};
    const char *kind = ONE_OF(dice, "flow_dit", "flow_dit", "image_gpt", "image_gpt", "latent_dit", "latent_dit", "mlp",
                              "mlp", "logistic", "dit", "dit", "dit");
    const int most = text_equal(kind, "logistic") ? 1 : 4;
    Attempt attempt = {.ranks = rank_counts[roll(dice, COUNT_OF(rank_counts))]};
    /* Whichever is drawn first is the likelier to be large. */
    const bool tensor_first = roll(dice, 2);
    const int first = roll_divisor(dice, attempt.ranks, most),
              second = roll_divisor(dice, attempt.ranks / first, roll(dice, 2) ? most : 1);
    attempt.tp = tensor_first ? first : second;
    attempt.pp = tensor_first ? second : first;
    attempt.data = attempt.ranks / (first * second);
    attempt.virtual_stages = attempt.pp > 1 && roll(dice, 2) ? 2 + roll(dice, attempt.pp == 2 ? 2 : 1) : 1;
    const int rows = 1 + roll(dice, 7), seed = roll(dice, 1000);
    const char *model = draw_model(arena, dice, kind, &attempt), *optimizer = draw_optimizer(arena, dice, kind);
    attempt.run = text_format(arena, "%s.yaml|%s|%s|train.batch=%d|run.seed=%d|checkpoint.every=0", kind, model,
                              optimizer, rows * attempt.data, seed);
    attempt.layout = draw_layout(arena, dice, &attempt, rows);
    return attempt;
}

/* Returns how many disagree. */
static int run_attempts(Scratch *scratch, Dice *dice, int first, int count)
{
    Arena *arena = &scratch->arena;
    Script script = {0};
    Attempt attempts[LAYOUTS_AT_ONCE];
    for (int i = 0; i < count; i++) {
        attempts[i] = draw_attempt(arena, dice);
        script_add(scratch, &script, 1, "train|%s|run.dir=one%d", attempts[i].run, first + i);
        script_add(scratch, &script, attempts[i].ranks, "train|%s|%s|run.dir=many%d", attempts[i].run,
                   attempts[i].layout, first + i);
    }
    script_run(scratch, &script);
    int failures = 0;
    for (int i = 0; i < count; i++) {
        const char *disagreement =
            compare_runs(scratch, text_format(arena, "many%d", first + i), text_format(arena, "one%d", first + i));
        if (disagreement)
            print_error("%s, on %d ranks:\n%s|%s\n", disagreement, attempts[i].ranks, attempts[i].run,
                        attempts[i].layout);
        failures += disagreement != NULL;
    }
    return failures;
}

static void random_layouts_give_the_losses_weights_scores_and_previews_of_one_rank(void **state)
{
    const char *wanted = getenv("LAYOUTS");
    const int count = wanted ? (int)strtol(wanted, NULL, 10) : USUAL_LAYOUTS;
    assert_true(count > 0);
    write_small_configs(*state);
    Dice dice = {{1, 2, 3}};
    int failures = 0;
    for (int first = 0; first < count; first += LAYOUTS_AT_ONCE)
        failures += run_attempts(*state, &dice, first, (int)int_min(LAYOUTS_AT_ONCE, count - first));
    assert_int_equal(failures, 0);
    assert_int_equal(audit_read(*state, 0).count, 2 * count);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return ranks_serve(script_perform, argv[1]);
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(random_layouts_give_the_losses_weights_scores_and_previews_of_one_rank),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
