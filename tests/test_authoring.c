/* What a model's author is given: the first release's headers, a printed graph, and messages for mistakes. */
#include "core/base/integer.h"
#include "tests/support/distilled.h"
#include "tests/support/plan_json.h"

#include <string.h>

static const char *ftrain_itself;

static void models_written_for_the_first_release_train_and_sample_as_todays_do(void **state)
{
    static const char *const keys[] = {
        "model='{kind: mini_dit, dim: 16, layers: 2}' data.shape=[3,8,8]",
        "model='{kind: image_gpt, dim: 16, layers: 2, heads: 2, vocab: 23}' data.shape=[2,3]"};
    Scratch *scratch = *state;
    scratch_text(scratch, "a.yaml", "run: {device: cpu}\ndata: {kind: synthetic}\ntrain: {batch: 4, steps: 3}\n");
    for (int i = 0; i < COUNT_OF(keys); i++) {
        SHELL_OK(scratch, text_format(&scratch->arena,
                                      "set -ef; rm -rf old new; go() { $1 train a.yaml %s run.dir=$2; $1 sample $2 "
                                      "--count 2 --cfg 2 --out $2/a.safetensors; }; go $ftrain old; go '%s' new",
                                      keys[i], ftrain_itself));
        assert_same_files(scratch, "old/checkpoints/latest", "new/checkpoints/latest");
        assert_true(same_bytes(scratch, "old/a.safetensors", "new/a.safetensors"));
    }
}

static void the_graph_has_names_shapes_types_and_splits(void **state)
{
    distilled_setup(*state);
    const char *graph =
        FTRAIN_OK(*state, "plan", "distilled.yaml", "--graph", "--ranks", "2", "parallel.tp=2", "run.precision=bf16")
            .out;
    static const char *const parts[] = {"rank 0: training step 2\n",
                                        "rank 0: validation 1\n",
                                        "rank 0: sampler, phase 2 of 3, run 2 times\n",
                                        "blocks.1, forward\n",
                                        "blocks.1, backward\n",
                                        "teacher/blocks.0.up.weight (split out) BF16 [12, 12]",
                                        " blocks.3.out.weight (split in) BF16 [16, 8]",
                                        "style BF16 [6, 5]",
                                        "among 2 tensor ranks"};
    for (int i = 0; i < COUNT_OF(parts); i++)
        assert_contains(graph, parts[i]);
    assert_failed(FTRAIN(*state, "plan", "distilled.yaml", "--graph", "--json"), 2, "leave one out");
}

static int64_t inserted_gathers(Scratch *scratch, const char *config, const char *layout)
{
    json_t *plan = PLAN(scratch, config, "--ranks", "2", layout);
    const int64_t count = whole_at(plan, "inserted_gathers");
    json_decref(plan);
    return count;
}

static void write_mistaken(Scratch *scratch)
{
    scratch_text(scratch, "a.yaml",
                 "model: {kind: mistaken}\ndata: {kind: synthetic, shape: [3, 2, 2]}\ntrain: {batch: 2, steps: 1}\n");
}

static void a_gather_that_had_to_be_inserted_is_counted_and_shown(void **state)
{
    write_mistaken(*state);
    assert_int_equal(inserted_gathers(*state, "a.yaml", " parallel.tp=1"), 0);
    assert_int_equal(inserted_gathers(*state, "a.yaml", " parallel.tp=2"), 1);
    const char *out = FTRAIN_OK(*state, "plan", "a.yaml", "--graph", "--ranks", "2", "parallel.tp=2").out;
    assert_contains(out, "1 gather inserted");
    assert_contains(out, "<- inserted gather: norm cannot take its operand as it is split");
}

static void graphs_may_differ_with_guidance_and_in_validation(void **state)
{
    Scratch *scratch = *state;
    write_mistaken(scratch);
    FTRAIN_OK(scratch, "train", "a.yaml", "validate.every=1", "optim.weight_decay=0", "run.dir=run");
    assert_true(read_metric(scratch, "run", "trained_loss").items[0] == 2);
    assert_true(read_metric(scratch, "run", "val_validated_loss").items[0] == 2);
    assert_null(strstr(text_of(scratch, "run/metrics.jsonl"), "val_trained_loss"));
    FTRAIN_OK(scratch, "sample", "run", "--cfg", "2", "--out", "a.safetensors");
    assert_true(read_floats(scratch, "a.safetensors", "samples").values[0] == 0.5F);
}

static void modulation_and_weighted_norms_need_no_gather(void **state)
{
    distilled_setup(*state);
    assert_int_equal(inserted_gathers(*state, "distilled.yaml", " parallel.tp=2"), 0);
}

static void a_mistake_names_the_op_the_layer_and_the_shapes(void **state)
{
    Scratch *scratch = *state;
    write_mistaken(scratch);
    assert_failed(FTRAIN(scratch, "plan", "a.yaml", "model.mistake=shape"), 1, "add", "blocks.0", "[1, 4, 3]",
                  "[1, 4, 4]");
    assert_failed(FTRAIN(scratch, "plan", "a.yaml", "model.mistake=name"), 1,
                  "blocks.0.up/wide.weight is declared as [8, 3] and as [3, 8]");
    assert_failed(FTRAIN(scratch, "plan", "a.yaml", "model.mistake=loss"), 1, "[1, 4, 3]", "a loss for each sample");
    assert_failed(FTRAIN(scratch, "plan", "a.yaml", "model.mistake=column"), 1, "no column 'masks'", "require_column");
    assert_failed(FTRAIN(scratch, "plan", "a.yaml", "model.mistake=absent"), 1, "squared_error", "operand is absent");
    assert_failed(FTRAIN(scratch, "plan", "a.yaml", "model.mistake=enter"), 1,
                  "reads no parameter of the main component", "enter(graph, model->main)");
}

int main(void)
{
    ftrain_itself = use_test_models();
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(models_written_for_the_first_release_train_and_sample_as_todays_do),
        SCRATCH_TEST(the_graph_has_names_shapes_types_and_splits),
        SCRATCH_TEST(a_gather_that_had_to_be_inserted_is_counted_and_shown),
        SCRATCH_TEST(graphs_may_differ_with_guidance_and_in_validation),
        SCRATCH_TEST(modulation_and_weighted_norms_need_no_gather),
        SCRATCH_TEST(a_mistake_names_the_op_the_layer_and_the_shapes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
