/* The standard DiT: how it starts, what it loads and exports, what it reads, and what it refuses. Its arithmetic is in
 * test_recorded.c. */
#include "core/base/integer.h"
#include "tests/support/plan_json.h"
#include "tests/support/tiny.h"

#include <math.h>
#include <string.h>

#define WEIGHTS "run/checkpoints/latest/model.safetensors"
#define TRAIN "train", "tiny.yaml", "model={kind: dit, dim: 16, layers: 2, heads: 2}"

static double deviation_of(Floats tensor)
{
    double squares = 0;
    for (int64_t i = 0; i < shape_count(tensor.shape); i++)
        squares += pow(tensor.values[i], 2);
    return sqrt(squares / (double)shape_count(tensor.shape));
}

static void it_starts_as_sit_does(void **state)
{
    enum { DIM = 128 };
    const struct {
        const char *name;
        double deviation;
    } starts[] = {{"x_embedder.proj.weight", sqrt(2.0 / (12 + DIM))},
                  {"x_embedder.proj.bias", 0},
                  {"t_embedder.mlp.0.weight", 0.02},
                  {"t_embedder.mlp.2.bias", 0},
                  {"y_embedder.embedding_table.weight", 0.02},
                  {"blocks.1.attn.qkv.weight", sqrt(2.0 / (4 * DIM))},
                  {"blocks.1.attn.qkv.bias", 0},
                  {"blocks.1.mlp.fc2.weight", sqrt(2.0 / (5 * DIM))},
                  {"blocks.1.adaLN_modulation.1.weight", 0},
                  {"blocks.1.adaLN_modulation.1.bias", 0},
                  {"final_layer.adaLN_modulation.1.weight", 0},
                  {"final_layer.linear.weight", 0},
                  {"final_layer.linear.bias", 0}};
    tiny_setup(*state, "labels");
    FTRAIN_OK(*state, TRAIN, "model.dim=128", "optim.lr=0", "train.steps=1");
    for (int i = 0; i < COUNT_OF(starts); i++) {
        const double deviation = deviation_of(read_floats(*state, WEIGHTS, starts[i].name));
        if (fabs(deviation - starts[i].deviation) > 0.1 * starts[i].deviation)
            fail_msg("%s starts with a deviation of %g, not %g", starts[i].name, deviation, starts[i].deviation);
    }
}

/* The counts of DiT's own classes, less their fixed positions. */
static void the_four_sizes_have_the_published_numbers_of_parameters(void **state)
{
    static const struct {
        const char *size;
        int64_t all, dim;
    } sizes[] = {{"s", 32963360, 384}, {"b", 130512416, 768}, {"l", 458102816, 1024}, {"xl", 675129632, 1152}};
    Scratch *scratch = *state;
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        const char *config =
            repository_path(scratch, text_format(&scratch->arena, "configs/dit_%s.yaml", sizes[i].size));
        const Outcome outcome =
            FTRAIN_OK(scratch, "plan", config, "--json", "--memory", "80GiB", "run.device=cuda",
                      "model={classes: 1000, learn_sigma: true}", "data={kind: synthetic, shape: [4, 32, 32]}",
                      "train={batch: 1}", "preview.every=0");
        json_t *plan = json_loads(outcome.out, 0, NULL);
        assert_int_equal(json_integer_value(json_object_get(plan, "parameters")), sizes[i].all - 256 * sizes[i].dim);
        json_decref(plan);
    }
}

static void an_export_has_the_fixed_positions_and_loading_passes_over_them(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    FTRAIN_OK(scratch, TRAIN);
    FTRAIN_OK(scratch, "export", "run", "sit.safetensors");
    const Floats positions = read_floats(scratch, "sit.safetensors", "pos_embed");
    assert_true(shape_equal(positions.shape, SHAPE(1, 4, 16)));
    /* The second token is in column 1 of row 0. */
    const float second[16] = {sinf(1), sinf(0.1F), sinf(0.01F), sinf(0.001F),
                              cosf(1), cosf(0.1F), cosf(0.01F), cosf(0.001F),
                              0,       0,          0,           0,
                              1,       1,          1,           1};
    assert_true(farthest(positions.values + 16, second, 16) < 1e-6);
    FTRAIN_OK(scratch, TRAIN, "run.dir=again", "train.init=sit.safetensors", "optim.lr=0");
    assert_true(same_bytes(scratch, "again/checkpoints/latest/model.safetensors", WEIGHTS));
}

static void it_reads_labels_attributes_or_neither(void **state)
{
    static const char *const conditions[] = {"labels", "cond", NULL}, *const flags[][2] = {{"--class", "1"},
                                                                                           {"--attrs", "1"}};
    Scratch *scratch = *state;
    for (int i = 0; i < COUNT_OF(conditions); i++) {
        tiny_setup(scratch, conditions[i]);
        FTRAIN_OK(scratch, TRAIN, "train.steps=40");
        const Series loss = read_metric(scratch, "run", "loss");
        assert_true(loss.items[38] + loss.items[39] < loss.items[0] + loss.items[1]);
        for (int flag = 0; flag < COUNT_OF(flags); flag++)
            assert_int_equal(FTRAIN(scratch, "sample", "run", "--cfg", "2", flags[flag][0], flags[flag][1]).status,
                             flag == i ? 0 : 2);
        remove_path(scratch, "run");
    }
    assert_failed(FTRAIN(scratch, TRAIN, "model.classes=3"), 2, "needs labels");
}

static void sizes_that_do_not_fit_are_refused_by_name(void **state)
{
    tiny_setup(*state, "labels");
    assert_failed(FTRAIN(*state, TRAIN, "model.dim=18"), 2, "model.dim=18", "multiple of 4");
    assert_failed(FTRAIN(*state, TRAIN, "model.heads=3"), 2, "model.heads=3", "1, 2, 4");
    assert_failed(FTRAIN(*state, TRAIN, "model.heads=8", "model.rope=true"), 2, "model.heads=8", "multiple of 4");
    assert_failed(FTRAIN(*state, TRAIN, "model.token_drop=0.75"), 2, "model.token_drop=0.75", "model.layers=2",
                  "5 or more");
    assert_failed(FTRAIN(*state, TRAIN, "model.classes=2"), 2, "label", "2");
    assert_failed(FTRAIN(*state, "plan", "tiny.yaml", "--ranks", "3", "parallel.tp=3",
                         "model={kind: dit, dim: 24, heads: 3, mlp: swiglu}"),
                  2, "parallel.tp=3", "SwiGLU");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(it_starts_as_sit_does),
        SCRATCH_TEST(the_four_sizes_have_the_published_numbers_of_parameters),
        SCRATCH_TEST(an_export_has_the_fixed_positions_and_loading_passes_over_them),
        SCRATCH_TEST(it_reads_labels_attributes_or_neither),
        SCRATCH_TEST(sizes_that_do_not_fit_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
