/* The configs that are shipped: each runs at a reduced size, and some are looked at more closely. */
#include "cmd/common/settings.h"
#include "core/base/integer.h"
#include "tests/support/celeba.h"
#include "tests/support/mpirun.h"
#include "tests/support/networks.h"

#include <math.h>
#include <string.h>

enum { DIM = 8 };

/* One step of a narrow model. With a warm-up its rates are 0, and so it saves the weights that it began with. */
static Safetensors first_step(Scratch *scratch, const char *config, const char *shape, bool warm_up)
{
    Arena *arena = &scratch->arena;
    const char *run = warm_up ? "before" : "after";
    FTRAIN_OK(scratch, "train", repository_path(scratch, config), text_format(arena, "run.dir=%s", run),
              "run.threads=1", "run.precision=fp32", text_format(arena, "model.dim=%d", DIM), "model.heads=2",
              "model.layers=1", "model.value_residual=true", "data.kind=synthetic", "data.val_path=null", shape,
              "train.batch=2", "train.steps=1", "schedule.warmdown=0", "preview.every=0", "validate.every=0",
              warm_up ? "schedule.warmup=1" : "schedule.warmup=0");
    Safetensors file;
    Error error;
    const char *path = scratch_path(scratch, text_format(arena, "%s/checkpoints/latest/model.safetensors", run));
    assert_ok(safetensors_open(&file, path, &error), error);
    return file;
}

static double largest(const StoredTensor *tensor)
{
    double most = 0;
    for (int64_t i = 0; i < shape_count(tensor->shape); i++)
        most = fmax(most, fabs(dtype_get(tensor->dtype, tensor->data, i)));
    return most;
}

/* The head starts at zero, and Adam's first step moves it by its rate. No gradient gets past it, so all else only
 * decays, by a tenth of its rate. */
static void check_rates(Scratch *scratch, const char *config, const char *shape, double rate, double embedding_rate)
{
    Safetensors before = first_step(scratch, config, shape, true), after = first_step(scratch, config, shape, false);
    const double hidden_rate = rate * 768 / DIM;
    for (int64_t i = 0; i < before.contents.count; i++) {
        const char *name = before.contents.tensors[i].name;
        const double old = largest(&before.contents.tensors[i]), new = largest(safetensors_find(&after, name));
        const double own_rate = text_starts_with(name, "transformer.wte.") ? embedding_rate : hidden_rate;
        const bool is_lambda = text_ends_with(name, ".lamb1") || text_ends_with(name, ".lamb2");
        const double change = text_equal(name, "lm_head.weight") ? 2 * hidden_rate
                              : is_lambda                        ? 0
                                                                 : -0.1 * own_rate * old;
        if (!text_equal(name, "lm_head.bias") && !(fabs(new - old - change) <= 0.01 * fabs(change)))
            fail_msg("%s grew by %g, not %g", name, new - old, change);
    }
    safetensors_close(&before);
    safetensors_close(&after);
}

static void the_latent_config_scales_its_rates_with_width(void **state)
{
    check_rates(*state, "configs/imagenet_latent_dit.yaml", "data.shape=[16,4,4]", 5e-4, 1e-3);
}

static void the_gpt_config_starts_uniform_and_scales_its_rates_with_width(void **state)
{
    check_rates(*state, "configs/imagenet_gpt.yaml", "data.shape=[2,2]", 1e-3, 1e-2);
    assert_float_equal(read_metric(*state, "after", "loss").items[0], log(67968), 1e-5);
}

static void check_learns(Scratch *scratch, const char *config, int ranks, int64_t steps)
{
    MPIRUN_OK(scratch, ranks, "train", repository_path(scratch, config), "run.dir=run", "run.threads=1");
    const Series loss = read_metric(scratch, "run", "loss");
    assert_int_equal(loss.count, steps);
    assert_true(loss.items[steps - 1] < loss.items[0]);
}

static void the_logistic_config_learns(void **state)
{
    check_learns(*state, "configs/logistic_fsdp.yaml", 2, 10);
}

static void the_mlp_config_learns(void **state)
{
    check_learns(*state, "configs/mlp_tp2_pp4.yaml", 8, 100);
}

static void the_offload_config_is_the_celeba_one_offloaded(void **state)
{
    Scratch *scratch = *state;
    Settings plain, offloaded;
    Error error;
    assert_ok(settings_load(&plain, &scratch->arena, "configs/celeba_flow.yaml", NULL, &error), error);
    assert_ok(settings_load(&offloaded, &scratch->arena, "configs/celeba_flow_offload.yaml", NULL, &error), error);
    assert_string_equal(
        settings_changes(&scratch->arena, &plain, &offloaded, ARGUMENTS("")),
        "\n    run.dir: runs/celeba_flow -> runs/celeba_flow_offload\n    parallel.offload: false -> true");
}

#define NARROW "model.dim=16|model.heads=2|model.layers=2|train.batch=4|preview.count=2|"
#define MADE_UP "data.kind=synthetic|data.val_path=null|data.shape="
#define TINY_NETWORKS                                                                                                  \
    NARROW "model.layers=4|data={path: real, size: 8, vae: sd_vae, cache: cache}|align.encoder=dinov2|"                \
           "score={encoder: dinov2, count: 6}|sample.steps=2"
#define TINY_FLUX "model={path: flux, text_tokens: 16}|data={size: 32, cache: cache}|preview.samplers=[{steps: 2}]"

/* What stands in for each config's data, and shrinks its model. */
static const struct {
    const char *name;
    int ranks;
    const char *overrides;
} reduced[] = {
    {"celeba_flow.yaml", 1, NARROW "data.size=8"},
    {"celeba_flow_offload.yaml", 2, NARROW "data.size=8"},
    {"dit_b.yaml", 1, NARROW MADE_UP "[4,4,4]"},
    {"dit_l.yaml", 1, NARROW MADE_UP "[4,4,4]"},
    {"dit_s.yaml", 1, NARROW MADE_UP "[4,4,4]"},
    {"dit_xl.yaml", 1, NARROW MADE_UP "[4,4,4]"},
    {"fashion_dit.yaml", 1, NARROW MADE_UP "[1,8,8]|model.layers=5"},
    {"fashion_flow.yaml", 1, NARROW MADE_UP "[1,8,8]"},
    {"fashion_gpt.yaml", 1, NARROW MADE_UP "[3,3]"},
    {"fashion_latent_dit.yaml", 1, NARROW MADE_UP "[1,8,8]"},
    {"fashion_logistic.yaml", 1, MADE_UP "[1,8,8]"},
    {"fashion_mini_dit.yaml", 1, NARROW MADE_UP "[1,8,8]"},
    {"fashion_text.yaml", 1, NARROW "model={layers: 5, t5: t5}|data={path: photos, size: 8, cache: cache}"},
    {"flux_dev_tp4.yaml", 4, "parallel.tp=2|--model=flux|--size=32|--steps=2|--out=flux.png"},
    {"flux_full.yaml", 4, TINY_FLUX},
    {"flux_lora.yaml", 1, TINY_FLUX},
    {"imagenet_dit.yaml", 1, TINY_NETWORKS},
    {"imagenet_gpt.yaml", 1, NARROW MADE_UP "[2,2]|data.count=8"},
    {"imagenet_latent_dit.yaml", 1, NARROW MADE_UP "[16,4,4]|data.count=8"},
    {"logistic_fsdp.yaml", 2, "train.batch=4"},
    {"mlp_tp2_pp4.yaml", 8, "train.batch=4"},
    {"photos_flow.yaml", 1, NARROW "data.size=8|data.path=celeba|data.val_fraction=0.3"},
    {"photos_latent.yaml", 1, TINY_NETWORKS "|data.val_fraction=0.3"},
    {"photos_small.yaml", 1, NARROW "data.size=8|data.path=celeba|data.val_fraction=0.3"},
};

static void run_reduced(Scratch *scratch, const char *name, int ranks, const char *overrides)
{
    Arena *arena = &scratch->arena;
    const bool trains = !text_starts_with(name, "flux_dev");
    char *line = text_format(arena, "%s|run.threads=1|%s%s", trains ? "train" : "sample", overrides,
                             trains ? text_format(arena, "|train.steps=3|run.dir=%s", name) : "");
    NameList words = {0};
    while (line)
        LIST_PUSH(arena, words, strsep(&line, "|"));
    LIST_PUSH(arena, words, repository_path(scratch, path_join(arena, "configs", name)));
    LIST_PUSH(arena, words, NULL);
    const pid_t process = ranks > 1 ? mpirun_start(scratch, ranks, words.items) : command_start(scratch, words.items);
    check_outcome(command_wait(scratch, process), 0, ARGUMENTS(""), name, 1);
    if (!trains) {
        assert_int_equal(picture_at(scratch, "flux.png").width, 32);
        return;
    }
    const Series loss = read_metric(scratch, name, "loss");
    assert_true(loss.count == 3 && loss.items[2] > 0 && isfinite(loss.items[2]));
}

static void every_config_runs_for_a_few_steps(void **state)
{
    Scratch *scratch = *state;
    imitate_celeba(scratch, "celeba", 6);
    networks_setup(scratch);
    remove_path(scratch, "photos");
    flux_training_setup(scratch);
    copy_t5(scratch);
    write_scored_pictures(scratch);
    NameList names;
    Error error;
    assert_ok(folder_list(&names, &scratch->arena, "configs", &error), error);
    for (int64_t i = 0; i < names.count; i++) {
        if (i >= COUNT_OF(reduced) || !text_equal(names.items[i], reduced[i].name))
            fail_msg("configs/%s needs a row in this test, in the order of the names", names.items[i]);
        run_reduced(scratch, reduced[i].name, reduced[i].ranks, reduced[i].overrides);
    }
    assert_int_equal(names.count, COUNT_OF(reduced));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(every_config_runs_for_a_few_steps),
        SCRATCH_TEST(the_latent_config_scales_its_rates_with_width),
        SCRATCH_TEST(the_gpt_config_starts_uniform_and_scales_its_rates_with_width),
        SCRATCH_TEST(the_logistic_config_learns),
        SCRATCH_TEST(the_mlp_config_learns),
        SCRATCH_TEST(the_offload_config_is_the_celeba_one_offloaded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
