/* ftrain plan: its figures against closed formulas, its table, and what it refuses. */
#include "core/base/integer.h"
#include "tests/support/plan_json.h"
#include "tests/support/tiny.h"

#include <math.h>
#include <string.h>

enum { WIDTH = 256, HIDDEN = 4 * WIDTH, DEPTH = 8, TOKENS = 16, SAMPLES = 64 };
enum { PARAMETERS = DEPTH * (2 * WIDTH * HIDDEN + HIDDEN + WIDTH) };

/* The FLOPs of one of the mlp's products, over the whole batch. */
static const double PRODUCT = 2.0 * SAMPLES * TOKENS * WIDTH * HIDDEN;

static Scratch *with_mlp(void **state)
{
    Scratch *scratch = *state;
    scratch_text(scratch, "mlp.yaml",
                 text_format(&scratch->arena,
                             "run: {precision: fp32, threads: 1}\n"
                             "model: {kind: mlp, layers: %d, expansion: 4}\n"
                             "data: {kind: synthetic, shape: [%d, %d]}\n"
                             "train: {batch: %d, steps: 1}\n",
                             DEPTH, TOKENS, WIDTH, SAMPLES));
    return scratch;
}

static void assert_near(double got, double wanted, double tolerance)
{
    if (!(fabs(got - wanted) <= tolerance * wanted))
        fail_msg("%g is not within %g of %g", got, tolerance, wanted);
}

/* Takes the plan. */
static double figure(json_t *plan, const char *path)
{
    const double number = real_at(plan, path);
    json_decref(plan);
    return number;
}

static void memory_is_sixteen_bytes_a_parameter_beside_the_activations(void **state)
{
    json_t *plan = PLAN(with_mlp(state), "mlp.yaml", "run.device=cpu");
    assert_int_equal(whole_at(plan, "parameters"), PARAMETERS);
    assert_near(real_at(plan, "memory.weights"), 4.0 * PARAMETERS, 0.01);
    assert_near(real_at(plan, "memory.gradients"), 4.0 * PARAMETERS, 0.01);
    assert_near(real_at(plan, "memory.optimizer"), 8.0 * PARAMETERS, 0.01);
    assert_true(whole_at(plan, "memory.activations") >= 4LL * DEPTH * SAMPLES * TOKENS * (HIDDEN + WIDTH));
    assert_int_equal(whole_at(plan, "memory.total"),
                     whole_at(plan, "memory.weights") + whole_at(plan, "memory.gradients") +
                         whole_at(plan, "memory.optimizer") + whole_at(plan, "memory.activations") +
                         whole_at(plan, "memory.buffers"));
    assert_near(real_at(plan, "host_bytes"), 2 * 4.0 * SAMPLES * TOKENS * WIDTH, 0.01);
    assert_int_equal(whole_at(plan, "traffic_bytes"), 0);
    /* AdamW alone reads four numbers for each parameter, and writes three. */
    assert_true(whole_at(plan, "elementwise_bytes") > 28LL * PARAMETERS);
    assert_true(json_is_null(value_at(plan, "estimated_step_ms")) && json_is_null(value_at(plan, "layouts")));
    json_decref(plan);
}

/* Each product has two more in the backward pass, but for the first, whose input needs no gradient. */
static void flops_are_those_of_the_products_in_any_layout(void **state)
{
    static const char *const layouts[] = {" --ranks 1", " train.micro_batch=5", " --ranks 4 parallel.data=fsdp",
                                          " --ranks 8 parallel.tp=2 parallel.pp=2 parallel.virtual_stages=2"};
    Scratch *scratch = with_mlp(state);
    for (int i = 0; i < COUNT_OF(layouts); i++)
        assert_near(figure(PLAN(scratch, "mlp.yaml", layouts[i]), "flops_per_step"), (6 * DEPTH - 1) * PRODUCT, 1e-12);
}

/* A layer has 16 d^2 weights. Attention is two products forward, and five back, since the scores are not kept. */
static void celeba_needs_no_files_and_a_layer_has_a_transformers_flops(void **state)
{
    Scratch *scratch = *state;
    const char *config = repository_path(scratch, "configs/celeba_flow.yaml");
    json_t *plan = PLAN(scratch, config, "validate.every=100", "run.device=cuda");
    assert_int_equal(whole_at(plan, "parameters"), 113375282);
    const double dim = 768, tokens = 258,
                 layer = figure(plan, "flops_per_step") -
                         figure(PLAN(scratch, config, "model.layers=11", "run.device=cuda"), "flops_per_step");
    assert_near(layer, 256 * tokens * (6 * 16 * dim * dim + 7 * 2 * tokens * dim), 1e-12);
    assert_string_equal(listing(scratch, "."), ".stderr, .stdout");
}

static void a_layer_of_celeba_takes_few_launches_and_little_elementwise_traffic(void **state)
{
    json_t *plan = PLAN(*state, repository_path(*state, "configs/celeba_flow.yaml"), "run.device=cuda",
                        "run.precision=bf16", "train.recompute=none");
    assert_true(whole_at(plan, "launches") <= 30LL * 12);
    assert_true(whole_at(plan, "elementwise_bytes") <= 116000LL * 256 * 258 * 12);
    json_decref(plan);
}

static void traffic_is_the_textbooks(void **state)
{
    Scratch *scratch = with_mlp(state);
    const double weights = 4.0 * PARAMETERS, activations = 4.0 * SAMPLES * TOKENS * WIDTH;
    assert_near(figure(PLAN(scratch, "mlp.yaml", "--ranks", "4"), "traffic_bytes"), 2 * 0.75 * weights, 1e-4);
    /* A layer sums its output, and going back its input's gradient and that of its second bias. */
    assert_near(figure(PLAN(scratch, "mlp.yaml", " --ranks 4 parallel.tp=4"), "traffic_by_axis.tensor"),
                2 * 0.75 * ((2 * DEPTH - 1) * activations + 4 * DEPTH * WIDTH), 1e-4);
    assert_near(figure(PLAN(scratch, "mlp.yaml", " --ranks 4 parallel.pp=4"), "stages.1.traffic_by_axis.pipeline"),
                2 * activations, 1e-4);
}

/* With p ranks, v stages on each and m micro-batches, it is (p - 1) / (v m + p - 1). The first stage is one product
 * short of the others, which 80 layers make small. */
static void the_bubble_is_the_textbooks_for_even_stages(void **state)
{
    static const struct {
        const char *layout;
        double bubble;
    } cases[] = {{" parallel.pipeline=gpipe train.micro_batch=16", 3.0 / 7},
                 {" parallel.pipeline=1f1b train.micro_batch=8", 3.0 / 11},
                 {" parallel.virtual_stages=2 train.micro_batch=8", 3.0 / 19}};
    Scratch *scratch = with_mlp(state);
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_near(
            figure(PLAN(scratch, "mlp.yaml", " --ranks 4 parallel.pp=4 model.layers=80", cases[i].layout), "bubble"),
            cases[i].bubble, 0.02);
}

static const char *write_hardware(Scratch *scratch, const char *keys)
{
    return scratch_text(scratch, "hardware.yaml",
                        text_format(&scratch->arena,
                                    "{name: mine, memory_gib: 8, bf16_tflops: 1, efficiency: 0.5, launch_us: 0, "
                                    "latency_us: 0, host_link_gbs: 1.0e9, memory_gbs: 1.0e9, %s}\n",
                                    keys));
}

static double estimate_with(Scratch *scratch, const char *keys, const char *layout)
{
    return figure(PLAN(scratch, "mlp.yaml", "--hardware", write_hardware(scratch, keys), layout), "estimated_step_ms");
}

static void the_estimate_follows_whatever_is_slowest(void **state)
{
    Scratch *scratch = with_mlp(state);
    const double sent = 2 * 0.5 * 4 * PARAMETERS;
    assert_near(
        figure(PLAN(scratch, "mlp.yaml", "--hardware", write_hardware(scratch, "fp32_tflops: 2")), "peak_flops_per_s"),
        2e12, 1e-9);
    assert_near(estimate_with(scratch, "fp32_tflops: 2", " --ranks 1"), (6 * DEPTH - 1) * PRODUCT / 1e9, 1e-4);
    assert_near(estimate_with(scratch, "fp32_tflops: 1.0e9, link_gbs: 2", " --ranks 2"), sent / 1e6, 1e-3);
    assert_near(estimate_with(scratch, "fp32_tflops: 1.0e9, per_machine: 1, network_gbs: 0.2", " --ranks 2"),
                sent / 1e5, 1e-3);
    /* Reductions overlap the backward pass, so only the first layer's is left over. */
    const double computing = (6 * DEPTH - 1) * PRODUCT / 2e9,
                 both = estimate_with(scratch, "fp32_tflops: 2, link_gbs: 8", " --ranks 2");
    assert_near(both - computing, sent / 4e6 / DEPTH, 0.2);
}

static void the_tables_overrides_give_the_layouts_of_its_rows(void **state)
{
    static const char *const launches[] = {
        " run.device=cuda --ranks 4 --memory 80MiB parallel.tp=2 train.micro_batch=64 train.recompute=block",
        " run.device=cuda --ranks 2 --memory 90MiB parallel.auto=true",
        " run.device=cpu --memory 82MiB data.shape=[256,256] train.batch=2"};
    static const char *const same[] = {"parallel", "memory",        "micro_batch",      "recomputed_blocks",
                                       "bubble",   "traffic_bytes", "estimated_step_ms"};
    Scratch *scratch = with_mlp(state);
    for (int i = 0; i < COUNT_OF(launches); i++) {
        json_t *plan = PLAN(scratch, "mlp.yaml", launches[i]), *rows = value_at(plan, "layouts");
        assert_true(json_array_size(rows) > 0);
        for (size_t r = 0; r < json_array_size(rows); r++) {
            json_t *row = json_array_get(rows, r);
            const char *overrides = text_format(&scratch->arena, " %s", json_string_value(value_at(row, "overrides")));
            json_t *pasted = PLAN(scratch, "mlp.yaml", launches[i], overrides);
            assert_true(json_is_true(value_at(pasted, "fits")));
            for (int key = 0; key < COUNT_OF(same); key++)
                if (!json_equal(value_at(pasted, same[key]), value_at(row, same[key])))
                    fail_msg("%s differs with%s", same[key], overrides);
            assert_true(r == 0 ||
                        real_at(json_array_get(rows, r - 1), "estimated_step_ms") <= real_at(row, "estimated_step_ms"));
            json_decref(pasted);
        }
        json_decref(plan);
    }
}

static void what_does_not_fit_is_told_settings_that_do(void **state)
{
    static const struct {
        const char *launch, *remedy;
    } cases[] = {
        {" run.device=cpu --memory 90MiB train.micro_batch=64", "train.recompute=none"},
        {" run.device=cpu --memory 82MiB data.shape=[256,256] train.batch=1 train.recompute=none", "recompute=block"},
        {" run.device=cpu --memory 48MiB --ranks 4", "parallel.data=fsdp"},
        {" run.device=cuda --memory 100MiB", "parallel.offload=true"},
    };
    Scratch *scratch = with_mlp(state);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        json_t *plan = PLAN(scratch, "mlp.yaml", cases[i].launch);
        assert_true(json_is_false(value_at(plan, "fits")));
        char *problem = text_copy(&scratch->arena, json_string_value(value_at(plan, "problem")));
        assert_contains(problem, cases[i].remedy);
        assert_contains(problem, " would fit");
        *strstr(problem, " would fit") = 0;
        json_t *again = PLAN(scratch, "mlp.yaml", cases[i].launch, strrchr(problem, ';') + 1);
        assert_true(json_is_true(value_at(again, "fits")));
        json_decref(again);
        json_decref(plan);
    }
    const char *text = FTRAIN_OK(scratch, "plan", "mlp.yaml", "--memory", "1MB", "run.device=cpu").out;
    assert_contains(text, "use a smaller model");
    assert_contains(text, "No layout fits");
}

static void every_built_in_description_gives_an_estimate_that_is_called_one(void **state)
{
    static const char *const names[] = {"a100", "H100", "h200", "b200", "l40s", "rtx4090", "rtx4060", "cpu"};
    Scratch *scratch = with_mlp(state);
    for (int i = 0; i < COUNT_OF(names); i++) {
        const char *text = FTRAIN_OK(scratch, "plan", "mlp.yaml", "--hardware", names[i]).out;
        assert_contains(text, text_equal(names[i], "cpu") ? "device    cpu" : "device    cuda");
        assert_contains(text, "\nestimate  ");
        assert_contains(text, "Layouts that fit");
    }
}

static void bad_flags_configs_and_descriptions_are_refused(void **state)
{
    static const struct {
        const char *first, *second, *said;
    } cases[] = {
        {"--ranks", "0", "--ranks 0 is not"},
        {"--ranks", "two", "--ranks two is not"},
        {"--ranks", "3", "train.batch=64 does not divide"},
        {"--memory", "80", "as in 80GiB"},
        {"--memory", "-1GB", "as in 80GiB"},
        {"--memory", "nanGB", "as in 80GiB"},
        {"--hardware", "h10", "'h100'"},
        {"--hardware", "list.yaml", "list.yaml"},
        {"--hardware", "empty.yaml", "empty.yaml"},
        {"--hardware", "misspelt.yaml", "misspelt.yaml:2"},
        {"--hardware", "short.yaml", "memory_gib is missing"},
        {"--hardware", "zero.yaml", "memory_gib"},
        {"parallel.hardware=h100", "run.device=cpu", "change one of them"},
        {"parallel.hardware=h100", "parallel.pp=2", "parallel.auto=true"},
        {"parallel.auto=true", "parallel.pp=2", "found no layout"},
        {"train.batch=1000000", "train.micro_batch=2", "500000 micro-batches of 2"},
        {"optim.rl=1", "--json", "did you mean 'lr'"},
    };
    Scratch *scratch = with_mlp(state);
    scratch_text(scratch, "list.yaml", "[1, 2]\n");
    scratch_text(scratch, "empty.yaml", "");
    scratch_text(scratch, "misspelt.yaml", "name: a\nmemory_gb: 3\n");
    scratch_text(scratch, "short.yaml", "name: a\n");
    scratch_text(scratch, "zero.yaml", "{name: a, memory_gib: 0}\n");
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(
            assert_failed(FTRAIN(scratch, "plan", "mlp.yaml", cases[i].first, cases[i].second), 2, cases[i].said).out,
            "");
    tiny_setup(scratch, "labels");
    assert_failed(FTRAIN(scratch, "plan", "tiny.yaml", "validate.every=2"), 2, "cannot validate", "val_path");
}

static const char small_on_gpus[] =
    "model: {kind: dit, dim: 512, layers: 2, heads: 2}\n"
    "data: {kind: synthetic, shape: [4, 8, 8]}\n"
    "train: {batch: 16, steps: 50}\npreview: {every: 0}\nparallel: {hardware: rtx4090}\n";

static void nodes_share_the_ranks_and_a_network_between_them_is_slower(void **state)
{
    scratch_text(*state, "a.yaml", small_on_gpus);
    json_t *two = PLAN(*state, "a.yaml", "--nodes", "2"), *one = PLAN(*state, "a.yaml", "--nodes", "1", "--ranks", "4");
    assert_true(whole_at(two, "ranks") == 4 && whole_at(two, "nodes") == 2 && whole_at(one, "nodes") == 1);
    assert_true(real_at(two, "estimated_step_ms") > 2 * real_at(one, "estimated_step_ms"));
    json_decref(two);
    json_decref(one);
    assert_failed(FTRAIN(*state, "plan", "a.yaml", "--nodes", "3", "--ranks", "8"), 2,
                  "does not divide among --nodes 3");
    assert_failed(FTRAIN(*state, "plan", "a.yaml", "--nodes", "0"), 2, "not a number of nodes");
}

static void mfu_counts_no_work_that_is_recomputed_or_the_optimizers(void **state)
{
    scratch_text(*state, "a.yaml", small_on_gpus);
    json_t *plain = PLAN(*state, "a.yaml"), *more = PLAN(*state, "a.yaml", "train.recompute=block", "optim.kind=muon");
    assert_true(real_at(more, "flops_per_step") > 1.2 * real_at(plain, "flops_per_step"));
    json_t *plans[] = {plain, more};
    for (int i = 0; i < 2; i++) {
        const double seconds = real_at(plans[i], "estimated_step_ms") / 1000;
        assert_true(fabs(real_at(plans[i], "total_seconds") / (50 * seconds) - 1) < 1e-9);
        assert_true(fabs(real_at(plans[i], "mfu") * seconds * 165e12 / real_at(plain, "flops_per_step") - 1) < 1e-9);
    }
    json_decref(plain);
    json_decref(more);
}

static void auto_names_the_keys_that_hold_it_back(void **state)
{
    scratch_text(*state, "a.yaml", small_on_gpus);
    json_t *unbound = PLAN(*state, "a.yaml", "parallel.auto=true"),
           *held = PLAN(*state, "a.yaml", "parallel={auto: true, offload: true, tp: 1}", "train.micro_batch=1");
    assert_int_equal(json_array_size(value_at(unbound, "held_back_by")), 0);
    assert_int_equal(json_array_size(value_at(held, "held_back_by")), 2);
    assert_string_equal(json_string_value(value_at(held, "held_back_by.0")), "parallel.offload");
    json_decref(unbound);
    json_decref(held);
    assert_failed(FTRAIN(*state, "train", "a.yaml", "run.device=cpu", "model.dim=8", "train={steps: 1, micro_batch: 1}",
                         "parallel={auto: true, hardware: cpu}"),
                  0, "train.micro_batch holds it back", "give train.micro_batch=auto");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(memory_is_sixteen_bytes_a_parameter_beside_the_activations),
        SCRATCH_TEST(flops_are_those_of_the_products_in_any_layout),
        SCRATCH_TEST(celeba_needs_no_files_and_a_layer_has_a_transformers_flops),
        SCRATCH_TEST(a_layer_of_celeba_takes_few_launches_and_little_elementwise_traffic),
        SCRATCH_TEST(traffic_is_the_textbooks),
        SCRATCH_TEST(the_bubble_is_the_textbooks_for_even_stages),
        SCRATCH_TEST(the_estimate_follows_whatever_is_slowest),
        SCRATCH_TEST(the_tables_overrides_give_the_layouts_of_its_rows),
        SCRATCH_TEST(what_does_not_fit_is_told_settings_that_do),
        SCRATCH_TEST(every_built_in_description_gives_an_estimate_that_is_called_one),
        SCRATCH_TEST(bad_flags_configs_and_descriptions_are_refused),
        SCRATCH_TEST(nodes_share_the_ranks_and_a_network_between_them_is_slower),
        SCRATCH_TEST(mfu_counts_no_work_that_is_recomputed_or_the_optimizers),
        SCRATCH_TEST(auto_names_the_keys_that_hold_it_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
