/* Muon: which parameters it takes, its step, and how its matrices are dealt out in every layout. */
#include "tests/support/layouts.h"
#include "tests/support/ranks.h"
#include "tests/support/runs.h"
#include "tests/support/test.h"
#include "tests/support/tiny.h"

#include <math.h>
#include <string.h>

#define OPTIMIZER "run/checkpoints/latest/optimizer.safetensors"

static bool has_tensor(Scratch *scratch, const char *file, const char *name)
{
    Safetensors opened;
    Error error;
    assert_ok(safetensors_open(&opened, scratch_path(scratch, file), &error), error);
    const bool found = safetensors_find(&opened, name);
    safetensors_close(&opened);
    return found;
}

/* Muon keeps one moment, and AdamW two. */
static bool is_muons(Scratch *scratch, const char *parameter)
{
    const bool muon = has_tensor(scratch, OPTIMIZER, text_format(&scratch->arena, "%s.momentum_buffer", parameter));
    assert_int_not_equal(muon,
                         has_tensor(scratch, OPTIMIZER, text_format(&scratch->arena, "%s.exp_avg_sq", parameter)));
    return muon;
}

static void it_takes_the_layers_matrices_unless_a_group_says_otherwise(void **state)
{
    Scratch *scratch = *state;
    write_small_configs(scratch);
    FTRAIN_OK(scratch, "train", "dit.yaml", "run.dir=run", "optim.kind=muon",
              "optim.groups=[{match: 'blocks.1.*', optimizer: adamw}, {match: '*table*', optimizer: muon}]");
    assert_true(is_muons(scratch, "blocks.0.attn.qkv.weight"));
    assert_true(is_muons(scratch, "blocks.4.adaLN_modulation.1.weight"));
    assert_true(is_muons(scratch, "y_embedder.embedding_table.weight"));
    static const char *const others[] = {
        "blocks.1.attn.qkv.weight", "blocks.0.attn.qkv.bias",  "blocks.0.attn.q_norm.weight", "mask_token",
        "x_embedder.proj.weight",   "t_embedder.mlp.0.weight", "final_layer.linear.weight"};
    for (int i = 0; i < COUNT_OF(others); i++)
        assert_false(is_muons(scratch, others[i]));

    remove_path(scratch, "run");
    const Outcome outcome = FTRAIN_OK(scratch, "train", "dit.yaml", "run.dir=run",
                                      "optim.groups=[{match: '*.w3.weight', optimizer: muon}]");
    assert_null(strstr(outcome.err, "warning"));
    assert_true(is_muons(scratch, "blocks.2.mlp.w3.weight"));
    assert_false(is_muons(scratch, "blocks.2.mlp.w12.weight"));
    assert_non_null(strstr(text_of(scratch, "run/config.yaml"), "momentum: 0.95"));
}

static void what_it_cannot_take_is_refused_by_name(void **state)
{
    Scratch *scratch = *state;
    write_small_configs(scratch);
    assert_failed(FTRAIN(scratch, "train", "dit.yaml", "optim.groups=[{match: 'blocks.*', optimizer: muon}]"), 2,
                  "optim.groups[0]", "blocks.0.adaLN_modulation.1.bias", "only matrices", "[96]");
    assert_failed(FTRAIN(scratch, "plan", "dit.yaml", "optim.groups=[{match: mask_token, optimizer: muon}]"), 2,
                  "mask_token", "[1, 1, 16]");
    assert_failed(FTRAIN(scratch, "train", "dit.yaml", "optim.kind=sgd",
                         "optim.groups=[{match: '*.w3.weight', optimizer: muon}]"),
                  2, "optim.groups[0].optimizer", "not sgd");
    assert_failed(FTRAIN(scratch, "train", "dit.yaml", "optim={kind: muon, momentum: 1}"), 2, "optim.momentum=1");
    assert_false(scratch_has(scratch, "runs"));
    assert_failed(FTRAIN(scratch, "train", "dit.yaml", "optim={kind: muon, momentum: 0}"), 0, "without momentum");
    assert_failed(FTRAIN(scratch, "train", "logistic.yaml", "optim.kind=muon"), 0, "left with no matrix",
                  "adamw trains everything");
}

static void adamws_keys_are_kept_when_the_kind_changes_to_muon_but_not_to_sgd(void **state)
{
    Scratch *scratch = *state;
    write_small_configs(scratch);
    scratch_text(scratch, "a.yaml",
                 "base: mlp.yaml\noptim: {kind: adamw, betas: [0.5, 0.6], weight_decay: 0.25, momentum: 0}\n");
    FTRAIN_OK(scratch, "train", "a.yaml", "run.dir=muon", "optim.kind=muon");
    const char *config = text_of(scratch, "muon/config.yaml");
    assert_non_null(strstr(config, "betas: [0.5, 0.6]"));
    assert_non_null(strstr(config, "weight_decay: 0.25"));
    assert_non_null(strstr(config, "momentum: 0.95"));
    FTRAIN_OK(scratch, "train", "a.yaml", "run.dir=sgd", "optim.kind=sgd");
    assert_null(strstr(text_of(scratch, "sgd/config.yaml"), "weight_decay: 0.25"));
}

/* Fresh moments make AdamW's first step as long as the rate. With the old count of updates it would be shorter at
 * first, and for long after several times as long. */
static void a_matrix_that_passes_to_adamw_restarts_the_optimizer(void **state)
{
    static const char *const kinds[] = {"optim.kind=muon", "optim={kind: sgd, momentum: 0.9}"}, *const next[] = {
                                                                                                    "optim.kind=adamw",
                                                                                                    "optim.kind=muon"};
    Scratch *scratch = *state;
    write_small_configs(scratch);
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        FTRAIN_OK(scratch, "train", "mlp.yaml", "run.dir=run", kinds[i]);
        const Floats before = read_floats(scratch, "run/checkpoints/latest/model.safetensors", "blocks.3.down.bias");
        assert_failed(FTRAIN(scratch, "train", "mlp.yaml", "run.dir=run", next[i],
                             "optim={eps: 1.0e-12, weight_decay: 0}", "train.steps=5", "--resume"),
                      0, "all moments start at zero");
        const Floats after = read_floats(scratch, "run/checkpoints/latest/model.safetensors", "blocks.3.down.bias");
        for (int64_t j = 0; j < shape_count(after.shape); j++)
            assert_float_equal(fabsf(after.values[j] - before.values[j]), 0.02, 1e-5);
        remove_path(scratch, "run");
    }
}

/* The first step of a matrix that is so many times as tall as wide, over the rate. Its gradient has full rank. */
static Floats first_direction(Scratch *scratch, const char *precision, int tallness)
{
    Floats weights[2];
    for (int rate = 0; rate < 2; rate++) {
        const char *run = text_format(&scratch->arena, "%s_%d_%d", precision, tallness, rate);
        FTRAIN_OK(scratch, "train", "mlp.yaml",
                  text_format(&scratch->arena, "model={layers: 1, expansion: %d}", tallness), "train.steps=1",
                  "optim={kind: muon, weight_decay: 0}", text_format(&scratch->arena, "optim.lr=%d", rate),
                  text_format(&scratch->arena, "run={dir: %s, precision: %s}", run, precision));
        weights[rate] = read_floats(scratch, path_join(&scratch->arena, run, "checkpoints/latest/model.safetensors"),
                                    "blocks.0.up.weight");
    }
    float *change = ARENA_NEW(&scratch->arena, float, shape_count(weights[0].shape));
    for (int64_t i = 0; i < shape_count(weights[0].shape); i++)
        change[i] = weights[1].values[i] - weights[0].values[i];
    return (Floats){weights[0].shape, change};
}

static void a_step_has_adamws_size_and_in_bf16_nearly_the_direction_of_fp32(void **state)
{

    write_small_configs(*state);
    for (int tallness = 1; tallness <= 4; tallness += 3) {
        const Floats exact = first_direction(*state, "fp32", tallness),
                     rounded = first_direction(*state, "bf16", tallness);
        double squares = 0, error = 0;
        for (int64_t i = 0; i < shape_count(exact.shape); i++) {
            squares += pow(exact.values[i], 2);
            error += pow(exact.values[i] - rounded.values[i], 2);
        }
        /* Five steps leave the singular values between about 0.7 and 1.2. */
        assert_float_equal(sqrt(squares / (double)shape_count(exact.shape)), 0.19, 0.05);
        assert_true(error > 0 && sqrt(error / squares) < 0.1);
    }
}

/* ---- Layouts ---- */

static const struct {
    int ranks;
    const char *keys;
} layouts[] = {
    {1, ""},
    {1, "offload: true"},
    {3, "data: ddp"},
    {3, "data: zero1"},
    {3, "offload: true"},
    {4, "data: zero2, replicas: 2"},
    {4, "data: fsdp"},
    {4, "tp: 4, sequence: true"},
    {4, "tp: 2, data: fsdp"},
    {4, "tp: 2, pp: 2"},
    {4, "pp: 2, virtual_stages: 2, offload: true"},
};

/* Each run starts again, halfway, in the next layout. */
static void compare_layouts(Scratch *scratch, const char *run, int first)
{
    Arena *arena = &scratch->arena;
    write_small_configs(scratch);
    Script script = {0};
    script_add(scratch, &script, 1, "train|%s|run.dir=one", run);
    for (int i = first; i < COUNT_OF(layouts); i++)
        script_add(scratch, &script, layouts[i].ranks, "train|%s|parallel={%s}|run.dir=whole%d", run, layouts[i].keys,
                   i);
    script_run(scratch, &script);
    for (int i = first; i < COUNT_OF(layouts); i++)
        script_add(scratch, &script, layouts[i].ranks,
                   "train|%s|parallel={%s}|--from|whole%d/checkpoints/step_000002|run.dir=resumed%d", run,
                   layouts[i].keys, i > first ? i - 1 : COUNT_OF(layouts) - 1, i);
    script_run(scratch, &script);
    for (int i = first; i < COUNT_OF(layouts); i++) {
        assert_agree(compare_runs(scratch, text_format(arena, "whole%d", i), "one"));
        assert_agree(compare_runs(scratch, text_format(arena, "resumed%d", i), "one"));
    }
}

static void a_dit_trains_and_resumes_in_every_layout_as_on_one_rank(void **state)
{
    compare_layouts(*state, "dit.yaml|optim.kind=muon|train.micro_batch=2", 0);
}

/* flow_dit multiplies by class_embed in fp32, so that lies in the bucket which no layout shards. */
static void so_does_a_model_whose_groups_mix_the_optimizers(void **state)
{
    compare_layouts(*state,
                    "flow_dit.yaml|optim.kind=muon|optim.groups=[{match: '*.1.glu.wi*', freeze: true}, {match: "
                    "'*.2.attn.*', optimizer: adamw}, "
                    "{match: class_embed.weight, optimizer: muon}]",
                    COUNT_OF(layouts) - 4);
}

/* Of the update, which begins at the control. */
static double update_flops(const Plan *plan)
{
    const Program *program = training_program(plan);
    double flops = 0;
    for (int64_t i = program->instructions.count - 1; kernel_at(program, i)->op != OP_CONTROL; i--) {
        const OpDescriptor *op = op_descriptor(kernel_at(program, i)->op);
        flops += op->flops ? op->flops(kernel_at(program, i)) : 0;
    }
    return flops;
}

static void no_rank_repeats_anothers_work_or_needs_more_memory_than_the_first(void **state)
{
    static const Arrangement arrangements[] = {{.data = 4},
                                               {{.data = SHARD_WEIGHTS}, .data = 3},
                                               {{.tp = 2, .offload = true}, .data = 2, .precision = DTYPE_BF16},
                                               {{.data = SHARD_WEIGHTS, .replicas = 2, .tp = 2, .pp = 2}, .data = 4}};
    const Model *model = rig_model(*state, "dit", "{dim: 64, heads: 4, layers: 4}", SHAPE(1, 2, 2));
    Plan *alone = plan_of_rank(*state, model, (Arrangement){.muon = true}, 0);
    const double all = update_flops(alone);
    /* 5 steps of 4 r r c + 2 r r r, for the 5 matrices of 4 layers, whose longer sides add up to 18 times the width. */
    assert_true(all == 5.0 * 4 * (4 * 18 + 2 * 5) * 64 * 64 * 64);
    plan_free(alone);
    for (int i = 0; i < COUNT_OF(arrangements); i++) {
        Arrangement arrangement = arrangements[i];
        arrangement.muon = true;
        const int ranks = arrangement_ranks(arrangement), stage = ranks / (int)int_max(1, arrangement.parallel.pp);
        double sum = 0;
        for (int64_t rank = 0, first = 0; rank < ranks; rank++) {
            Plan *plan = plan_of_rank(*state, model, arrangement, (int)rank);
            sum += update_flops(plan);
            assert_true(update_flops(plan) < 2 * all / ranks);
            first = rank % stage == 0 ? plan->memory.activations : first;
            assert_true(plan->memory.activations <= first);
            plan_free(plan);
        }
        assert_true(sum == all);
    }
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return ranks_serve(script_perform, argv[1]);
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(it_takes_the_layers_matrices_unless_a_group_says_otherwise),
        SCRATCH_TEST(what_it_cannot_take_is_refused_by_name),
        SCRATCH_TEST(adamws_keys_are_kept_when_the_kind_changes_to_muon_but_not_to_sgd),
        SCRATCH_TEST(a_matrix_that_passes_to_adamw_restarts_the_optimizer),
        SCRATCH_TEST(a_step_has_adamws_size_and_in_bf16_nearly_the_direction_of_fp32),
        SCRATCH_TEST(a_dit_trains_and_resumes_in_every_layout_as_on_one_rank),
        SCRATCH_TEST(so_does_a_model_whose_groups_mix_the_optimizers),
        RIG_TEST(no_rank_repeats_anothers_work_or_needs_more_memory_than_the_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
