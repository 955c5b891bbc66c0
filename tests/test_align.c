/* REPA against its PyTorch twin; and a run with every frozen network, in each layout. */
#include "core/base/integer.h"
#include "tests/support/networks.h"
#include "tests/support/ranks.h"
#include "tests/support/runs.h"

#include <math.h>
#include <string.h>

static void the_loss_and_its_gradients_match_pytorch(void **state)
{
    /* The second sees only the tokens that are not dropped. */
    for (int layer = 1; layer <= 5; layer += 2)
        check_alignment(*state, layer, "run.device=cpu");
}

#define EVERYTHING                                                                                                     \
    "train|latent.yaml|model={layers: 5, token_drop: 0.5}|align={encoder: dinov2, layer: 3}|"                          \
    "optim={kind: sgd, lr: 0.3}|data={path: real, size: [8, 16], flip: true, crop: random, val_fraction: 0.3}|"        \
    "validate.every=4|score={every: 4, count: 6}|preview={every: 4, count: 3, samplers: [{steps: 2}]}|"                \
    "checkpoint.every=0"

static void every_layout_trains_previews_and_scores_as_one_rank_does(void **state)
{
    static const struct {
        int ranks;
        const char *keys;
    } layouts[] = {{1, "parallel.offload=true|train={micro_batch: 1, recompute: block}"},
                   {4, "parallel={data: fsdp}"},
                   {4, "parallel={tp: 2, sequence: true, data: zero1}"},
                   {4, "parallel={tp: 2, pp: 2}|train.micro_batch=2"},
                   {4, "parallel={pp: 4}|train.micro_batch=1"}};
    Scratch *scratch = *state;
    write_scored_pictures(scratch);
    Script script = {0};
    script_add(scratch, &script, 1, EVERYTHING "|run.dir=one");
    /* The last carries on from one rank's second step. */
    script_add(scratch, &script, 1, EVERYTHING "|run.dir=many%d|train.steps=2|score.every=0", COUNT_OF(layouts) - 1);
    for (int i = 0; i < COUNT_OF(layouts); i++)
        script_add(scratch, &script, layouts[i].ranks, EVERYTHING "|%s|run.dir=many%d|%s", layouts[i].keys, i,
                   i == COUNT_OF(layouts) - 1 ? "--resume" : "");
    script_run(scratch, &script);
    const double wanted = read_metric(scratch, "one", "fd").items[0];
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        const char *run = text_format(&scratch->arena, "many%d", i);
        assert_agree(i == COUNT_OF(layouts) - 1 ? compare_checkpoints(scratch, run, "one")
                                                : compare_runs(scratch, run, "one"));
        assert_float_equal(read_metric(scratch, run, "fd").items[0], wanted, 1e-3 * wanted);
    }
}

static void sampling_and_exports_need_neither_the_encoder_nor_the_projector(void **state)
{
    Scratch *scratch = *state;
    FTRAIN_OK(scratch, "train", "latent.yaml", "align={encoder: dinov2, layer: 1}", "optim={kind: sgd, ema: 0}");
    const Series loss = read_metric(scratch, "run", "align_loss");
    assert_true(loss.count == 4 && loss.items[3] < loss.items[0]);
    assert_failed(FTRAIN(scratch, "train", "run/config.yaml", "align.encoder=null", "train.steps=5", "--resume"), 2,
                  "align.encoder: ");
    SHELL_OK(scratch, "mv dinov2 moved");
    FTRAIN_OK(scratch, "sample", "run", "--count", "1", "--out", "a.png");
    FTRAIN_OK(scratch, "export", "run", "out.safetensors");
    assert_failed(FTRAIN(scratch, "train", "run/config.yaml", "run.dir=next", "align.encoder=moved",
                         "train={init: out.safetensors, steps: 1}"),
                  0, "has no projector");
    assert_null(strstr(text_of(scratch, "out.safetensors") + 8, "projectors"));
}

static void what_cannot_be_aligned_is_refused(void **state)
{
    static const char *const refusals[][2] = {
        {"align.layer=3", "the model has 2 layers; use from 1 to 2"},
        {"model={kind: flow_dit}", "model.kind=flow_dit cannot use align"},
        {"data={kind: tensors, path: sd_vae/encoded.safetensors, size: null}", "align needs the pictures"},
    };
    for (int i = 0; i < COUNT_OF(refusals); i++)
        assert_failed(FTRAIN(*state, "train", "latent.yaml", "align={encoder: dinov2, layer: 1}", refusals[i][0]), 2,
                      refusals[i][1]);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return ranks_serve(script_perform, argv[1]);
    const struct CMUnitTest tests[] = {
        NETWORKS_TEST(the_loss_and_its_gradients_match_pytorch),
        NETWORKS_TEST(every_layout_trains_previews_and_scores_as_one_rank_does),
        NETWORKS_TEST(sampling_and_exports_need_neither_the_encoder_nor_the_projector),
        NETWORKS_TEST(what_cannot_be_aligned_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
