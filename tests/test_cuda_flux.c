/* FLUX on the CUDA backend, against diffusers' recorded latents, pixels and losses. It runs on the simulator, unless
 * FTRAIN_CUDA_LIB names another backend. */
#include "tests/cuda/environment.h"
#include "tests/support/flux.h"
#include "tests/support/runs.h"

static void draw(Scratch *scratch, const char *precision, const char *out)
{
    copy_flux(simulate_by_default(scratch));
    FTRAIN_OK(scratch, "sample", "flux", "run.device=cuda", "run.threads=1", precision, AS_RECORDED, "--out", out);
}

static void fp32_draws_what_diffusers_does(void **state)
{
    draw(*state, "run.precision=fp32", "a.safetensors");
    assert_agree(compare_tensors(*state, "a.safetensors", "flux/drawn/dev.safetensors", 1e-4));
    draw(*state, "run.precision=fp32", "a.png");
    assert_in_range(levels_apart(*state, "a.png", "flux/drawn/whole.png"), 0, 1);
}

static void bf16_stays_close_once_time_and_guidance_are_rounded(void **state)
{
    draw(*state, "run.precision=bf16", "a.safetensors");
    assert_agree(compare_tensors(*state, "a.safetensors", "flux/drawn/rounded.safetensors", 0.01));
}

static void a_lora_trains_as_under_peft(void **state)
{
    Scratch *scratch = simulate_by_default(*state);
    flux_training_setup(scratch);
    FTRAIN_OK(scratch, "train", "recorded.yaml", "run.device=cuda");
    check_recorded_training(scratch, "run", "lora", 1e-4);
    FTRAIN_OK(scratch, "train", "recorded.yaml", "run={device: cuda, precision: bf16, dir: narrow}");
    check_recorded_training(scratch, "narrow", "lora", 2e-2);
}

static void an_fp8_base_that_is_streamed_from_the_host_gives_the_cpus_losses(void **state)
{
    Scratch *scratch = simulate_by_default(*state);
    flux_training_setup(scratch);
    FTRAIN_OK(scratch, "train", "recorded.yaml", "model.storage=fp8");
    FTRAIN_OK(scratch, "train", "recorded.yaml", "model.storage=fp8", "run={device: cuda, dir: gpu}",
              "parallel.offload=true", "train.recompute=block");
    assert_agree(compare_metrics(scratch, "gpu", "run"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(fp32_draws_what_diffusers_does),
        SCRATCH_TEST(bf16_stays_close_once_time_and_guidance_are_rounded),
        SCRATCH_TEST(a_lora_trains_as_under_peft),
        SCRATCH_TEST(an_fp8_base_that_is_streamed_from_the_host_gives_the_cpus_losses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
