/* The VAE and DINOv2 on the CUDA backend, against what was recorded. They run on the simulator, unless FTRAIN_CUDA_LIB
 * names another backend. */
#include "tests/cuda/environment.h"
#include "tests/support/networks.h"

static void a_vae_matches_diffusers_in_fp32(void **state)
{
    check_vae(simulate_by_default(*state), "sd_vae", "run.device=cuda", false);
}

static void a_vae_stays_close_in_bf16(void **state)
{
    check_vae(simulate_by_default(*state), "flux_vae", "run.device=cuda", true);
}

static void scores_match_transformers(void **state)
{
    Scratch *scratch = simulate_by_default(*state);
    write_scored_pictures(scratch);
    check_scores(scratch, FTRAIN_OK(scratch, "score", "made", "real", SCORE_KEYS, "run.device=cuda").out, 1e-4);
}

static void alignment_matches_pytorch(void **state)
{
    check_alignment(simulate_by_default(*state), 3, "run.device=cuda");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        NETWORKS_TEST(a_vae_matches_diffusers_in_fp32),
        NETWORKS_TEST(a_vae_stays_close_in_bf16),
        NETWORKS_TEST(scores_match_transformers),
        NETWORKS_TEST(alignment_matches_pytorch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
