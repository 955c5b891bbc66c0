/* FLUX on the CUDA backend, against diffusers' recorded latents and pixels. It runs on the simulator, unless
 * FTRAIN_CUDA_LIB names another backend. */
#include "tests/cuda/environment.h"
#include "tests/support/flux.h"
#include "tests/support/runs.h"

static void draw(Scratch *scratch, const char *precision, const char *out)
{
    copy_flux(simulate_by_default(scratch));
    FTRAIN_OK(scratch, "sample", "flux", "run.device=cuda", "run.threads=1", precision, "--size", "80x48", "--steps",
              "4", "--inputs", "flux/drawn/noise.safetensors", "--prompt", RECORDED_PROMPT, "--out", out);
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(fp32_draws_what_diffusers_does),
        SCRATCH_TEST(bf16_stays_close_once_time_and_guidance_are_rounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
