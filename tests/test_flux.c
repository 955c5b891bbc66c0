/* What `ftrain sample` draws with FLUX, against diffusers' recorded latents and pixels, and what its flags do. */
#include "core/base/integer.h"
#include "tests/support/flux.h"
#include "tests/support/mpirun.h"
#include "tests/support/ranks.h"
#include "tests/support/runs.h"
#include "tests/support/tiny.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define ON_CPU "run.device=cpu", "run.precision=fp32", "run.threads=1"
#define SMALL "sample", "flux", ON_CPU, "--size", "32x16", "--steps", "2", "sample.text_length=32"
/* The same two, for a script. */
#define SCRIPT_START "sample|flux|run.device=cpu|run.precision=fp32|run.threads=1"
#define SCRIPT_SMALL SCRIPT_START "|--size|32x16|--steps|2|sample.text_length=32"
#define SCRIPT_RECORDED SCRIPT_START "|--size|80x48|--inputs|flux/drawn/noise.safetensors|--prompt|" RECORDED_PROMPT

#define TOLERANCE 1e-4
enum { SMALL_LATENTS = 16 * 2 * 4 };

/* Whether a row of one file of small latents is a row of another, but for rounding. */
static bool same_sample(Scratch *scratch, const char *name, int64_t row, const char *other, int64_t other_row)
{
    float latents[2][SMALL_LATENTS];
    for (int i = 0; i < 2; i++) {
        Safetensors file;
        Error error;
        assert_ok(safetensors_open(&file, scratch_path(scratch, i ? other : name), &error), error);
        const StoredTensor *samples = safetensors_find(&file, "samples");
        assert_true(shape_equal(shape_tail(samples->shape), SHAPE(16, 2, 4)));
        assert_true((i ? other_row : row) < samples->shape.dim[0]);
        memcpy(latents[i], (const char *)samples->data + (size_t)(i ? other_row : row) * sizeof *latents,
               sizeof *latents);
        safetensors_close(&file);
    }
    bool same = true;
    for (int i = 0; i < SMALL_LATENTS; i++)
        same &= fabsf(latents[0][i] - latents[1][i]) < TOLERANCE;
    return same;
}

/* ---- Against diffusers ---- */

static void every_layout_draws_what_diffusers_does(void **state)
{
    static const struct {
        int ranks;
        const char *keys;
    } layouts[] = {{1, ""},
                   {1, "parallel.offload=true"},
                   {2, ""},
                   {2, "parallel.offload=true|--warmup|1"},
                   {2, "parallel.tp=1|parallel.data=fsdp"},
                   {2, "parallel.pp=2"}};
    Scratch *scratch = *state;
    copy_flux(scratch);
    Script script = {0};
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        const char *command =
            text_format(&scratch->arena, SCRIPT_RECORDED "|--steps|4|%s|--out|%d", layouts[i].keys, i);
        script_add(scratch, &script, layouts[i].ranks, "%s.safetensors", command);
        script_add(scratch, &script, layouts[i].ranks, "%s.png|%s", command, i % 2 ? "--tiled" : "");
    }
    script_run(scratch, &script);
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        assert_agree(compare_tensors(scratch, text_format(&scratch->arena, "%d.safetensors", i),
                                     "flux/drawn/dev.safetensors", TOLERANCE));
        assert_in_range(levels_apart(scratch, text_format(&scratch->arena, "%d.png", i),
                                     i % 2 ? "flux/drawn/tiled.png" : "flux/drawn/whole.png"),
                        0, 1);
    }
    assert_true(levels_apart(scratch, "flux/drawn/tiled.png", "flux/drawn/whole.png") > 20);
    assert_contains(scratch_read(scratch, scratch_path(scratch, "2_results.json"), NULL),
                    "\"config\": \"tp2_fp32\",\n  \"gpus\": 2,");
}

static void bf16_rounds_time_and_guidance_as_diffusers_does(void **state)
{
    Scratch *scratch = *state;
    copy_flux(scratch);
    Script script = {0};
    script_add(scratch, &script, 1, SCRIPT_RECORDED "|--steps|4|run.precision=bf16|--out|a.safetensors");
    script_run(scratch, &script);
    assert_agree(compare_tensors(scratch, "a.safetensors", "flux/drawn/rounded.safetensors", 0.01));
    assert_non_null(compare_tensors(scratch, "a.safetensors", "flux/drawn/dev.safetensors", 0.03));
}

static void schnell_takes_four_steps_and_ignores_guidance(void **state)
{
    Scratch *scratch = *state;
    copy_flux(scratch);
    Error error;
    assert_ok(path_remove(scratch_path(scratch, TRANSFORMER_FILE(".safetensors.index.json")), &error), error);
    assert_ok(path_rename(scratch_path(scratch, TRANSFORMER_SHARD(1)),
                          scratch_path(scratch, TRANSFORMER_FILE(".safetensors")), &error),
              error);
    edit_json(scratch, "flux/transformer/config.json", "{\"guidance_embeds\": false}");
    edit_json(scratch, "flux/scheduler/scheduler_config.json", "{\"use_dynamic_shifting\": false, \"shift\": 1.0}");
    const Outcome outcome =
        FTRAIN_OK(scratch, "sample", "flux", ON_CPU, "--size", "80x48", "--inputs", "flux/drawn/noise.safetensors",
                  "--prompt", RECORDED_PROMPT, "--guidance", "7", "--out", "a.safetensors");
    assert_contains(outcome.err, "--guidance is ignored");
    assert_agree(compare_tensors(scratch, "a.safetensors", "flux/drawn/schnell.safetensors", TOLERANCE));
}

/* ---- Which samples ---- */

static void a_sample_depends_on_the_seed_and_its_number_alone(void **state)
{
    Scratch *scratch = *state;
    copy_flux(scratch);
    Script script = {0};
    script_add(scratch, &script, 1, SCRIPT_SMALL "|--prompt|a fox|--count|3|--out|all.safetensors");
    script_add(scratch, &script, 1, SCRIPT_SMALL "|--prompt|a fox|--first|2|--seed|42|--out|last.safetensors");
    script_add(scratch, &script, 1, SCRIPT_SMALL "|--prompt|a fox|--seed|43|--out|other.safetensors");
    script_add(scratch, &script, 1, SCRIPT_SMALL "|--prompt|a fox|--count|3|--warmup|9|--out|warm.safetensors");
    script_run(scratch, &script);
    assert_true(same_sample(scratch, "last.safetensors", 0, "all.safetensors", 2));
    assert_false(same_sample(scratch, "all.safetensors", 0, "all.safetensors", 1));
    assert_false(same_sample(scratch, "other.safetensors", 0, "all.safetensors", 0));
    assert_false(same_sample(scratch, "other.safetensors", 0, "all.safetensors", 1));
    assert_agree(compare_tensors(scratch, "warm.safetensors", "all.safetensors", 0));
}

static void each_line_of_a_file_is_drawn_as_if_alone(void **state)
{
    Scratch *scratch = *state;
    copy_flux(scratch);
    scratch_text(scratch, "prompts.txt",
                 "\xef\xbb\xbf"
                 "a fox\r\n\n  \nthe café\nrain");
    const Outcome outcome = FTRAIN_OK(scratch, SMALL, "--prompts", "prompts.txt", "--count", "3", "--out", "one/");
    assert_int_equal(occurrences(outcome.err, " parameters"), 5);
    assert_string_equal(png_text(scratch, "one/000002.png", "prompt"), "a fox");
    assert_string_equal(png_text(scratch, "one/000003.png", "prompt"), "the café");
    assert_string_equal(png_text(scratch, "one/000008.png", "prompt"), "rain");
    assert_false(path_is_file(scratch_path(scratch, "one/000009.png")));
    assert_true(path_is_file(scratch_path(scratch, "one/flux_results.json")));

    Script script = {0};
    script_add(scratch, &script, 1, SCRIPT_SMALL "|--prompt|the café|--first|5|--out|same.png");
    script_add(scratch, &script, 1, SCRIPT_SMALL "|--prompt|a fox|--first|5|--out|other.png");
    script_add(scratch, &script, 2, SCRIPT_SMALL "|--prompts|prompts.txt|--count|3|--out|split/");
    script_add(scratch, &script, 2, SCRIPT_SMALL "|--prompts|prompts.txt|--count|3|parallel.tp=1|--out|shared/");
    script_run(scratch, &script);
    assert_in_range(levels_apart(scratch, "same.png", "one/000005.png"), 0, 1);
    assert_true(levels_apart(scratch, "other.png", "one/000005.png") > 2);
    for (int i = 0; i < 18; i++)
        assert_in_range(levels_apart(scratch,
                                     text_format(&scratch->arena, "%s/%06d.png", i < 9 ? "split" : "shared", i % 9),
                                     text_format(&scratch->arena, "one/%06d.png", i % 9)),
                        0, 1);
}

/* Each sample of a batch has its own prompt's modulation. */
static void a_batch_draws_what_single_samples_do(void **state)
{
    static const char *const layouts[] = {"", "parallel.sequence=true", "parallel.pp=2"};
    Scratch *scratch = *state;
    copy_flux(scratch);
    scratch_text(scratch, "prompts.txt", "a fox\nthe café\nrain\n");
    Script script = {0};
    script_add(scratch, &script, 1, SCRIPT_SMALL "|--prompts|prompts.txt|--out|single.safetensors");
    for (int i = 0; i < COUNT_OF(layouts); i++)
        script_add(scratch, &script, i ? 2 : 1, SCRIPT_SMALL "|--prompts|prompts.txt|--batch|2|%s|--out|%d.safetensors",
                   layouts[i], i);
    script_run(scratch, &script);
    for (int i = 0; i < COUNT_OF(layouts); i++)
        assert_agree(compare_tensors(scratch, text_format(&scratch->arena, "%d.safetensors", i), "single.safetensors",
                                     TOLERANCE));
}

static void a_trajectory_passes_through_the_sample_that_skips_its_last_step(void **state)
{
    Scratch *scratch = *state;
    copy_flux(scratch);
    assert_string_equal(FTRAIN_OK(scratch, SMALL, "--prompt", "a fox", "--trajectory", "--warmup", "1").out,
                        "flux.safetensors\n");
    FTRAIN_OK(scratch, SMALL, "--prompt", "a fox", "--skip-last", "1", "--out", "early.safetensors");
    const Floats points = read_floats(scratch, "flux.safetensors", "trajectory");
    assert_true(shape_equal(points.shape, SHAPE(3, 1, 16, 2, 4)));
    assert_true(farthest(points.values + SMALL_LATENTS, read_floats(scratch, "early.safetensors", "samples").values,
                         SMALL_LATENTS) == 0);
}

static void ranks_with_different_prompts_are_stopped(void **state)
{
    Scratch *scratch = *state;
    copy_flux(scratch);
    scratch_text(scratch, "a/prompts.txt", "a fox\n");
    scratch_text(scratch, "b/prompts.txt", "a fox\na cat\n");
    const char *binary = command_binary(scratch),
               *launch = "cd $1 && exec $0 sample ../flux run.device=cpu --size 16 --prompts prompts.txt";
    const pid_t mpirun = mpirun_start_any(scratch, ARGUMENTS("-n", "1", "sh", "-c", launch, binary, "a", ":", "-n", "1",
                                                             "sh", "-c", launch, binary, "b"));
    assert_said_once(command_wait(scratch, mpirun), 2, "disagree on the prompts", "count: 2 here, 1 on rank 0");
}

/* ---- What is written ---- */

static void a_picture_records_its_prompt_and_settings(void **state)
{
    Scratch *scratch = *state;
    copy_flux(scratch);
    const Outcome outcome = FTRAIN_OK(scratch, SMALL, "--prompt", "\"café\": #1, [x]", "--seed", "7", "--first", "3",
                                      "--guidance", "2.5", "--tiled");
    assert_string_equal(outcome.out, "flux.png\n");
    assert_contains(outcome.err, "step 2/2");
    assert_string_equal(png_text(scratch, "flux.png", "prompt"), "\"café\": #1, [x]");
    assert_string_equal(
        png_text(scratch, "flux.png", "settings"),
        "{\"seed\": 7, \"cfg\": 1.0, \"width\": 32, \"height\": 16, \"precision\": \"fp32\", \"solver\": \"euler\", "
        "\"steps\": 2, \"guidance\": 2.5, \"text_length\": 32, \"tiled\": true, \"first\": 3, \"count\": 1}");
    scratch_text(scratch, "prompts.txt", "a cat\na dog, \"running\"\n");
    FTRAIN_OK(scratch, SMALL, "--prompts", "prompts.txt", "--out", "out/");
    assert_string_equal(text_of(scratch, "out/labels.csv"),
                        "file" SETTINGS_HEADER "000000.png,42,euler,2,1,3.5,,,a cat\n"
                        "000001.png,42,euler,2,1,3.5,,,\"a dog, \"\"running\"\"\"\n");
    assert_string_equal(FTRAIN_OK(scratch, SMALL, "--prompt", " ").out, "flux_2.png\n");
}

static void the_results_have_the_originals_keys(void **state)
{
    Scratch *scratch = *state;
    copy_flux(scratch);
    FTRAIN_OK(scratch, "sample", "flux", ON_CPU, "--prompt", "a fox", "--size", "16", "--count", "2", "--out",
              "a.b/fox.png");
    json_t *results = json_load_file(scratch_path(scratch, "a.b/fox_results.json"), 0, NULL);
    const char *config = NULL;
    int gpus = 0, steps = 0, size = 0;
    double total = 0, step = 0, peak = 0, most = -1, sum = -1;
    assert_int_equal(json_unpack(results, "{s:s, s:i, s:i, s:i, s:f, s:f, s:[f!], s:f, s:f!}", "config", &config,
                                 "gpus", &gpus, "steps", &steps, "size", &size, "total_s", &total, "step_s", &step,
                                 "peak_vram_per_gpu_gb", &peak, "peak_max_gpu_gb", &most, "total_vram_gb", &sum),
                     0);
    assert_string_equal(config, "tp1_fp32");
    assert_true(gpus == 1 && steps == 28 && size == 16);
    assert_true(total > 0 && fabs(step - total / (2 * 28)) < 1e-3);
    assert_true(peak > 0 && peak == most && peak == sum);
    json_decref(results);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return ranks_serve(script_perform, argv[1]);
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(every_layout_draws_what_diffusers_does),
        SCRATCH_TEST(bf16_rounds_time_and_guidance_as_diffusers_does),
        SCRATCH_TEST(schnell_takes_four_steps_and_ignores_guidance),
        SCRATCH_TEST(a_sample_depends_on_the_seed_and_its_number_alone),
        SCRATCH_TEST(each_line_of_a_file_is_drawn_as_if_alone),
        SCRATCH_TEST(a_batch_draws_what_single_samples_do),
        SCRATCH_TEST(a_trajectory_passes_through_the_sample_that_skips_its_last_step),
        SCRATCH_TEST(ranks_with_different_prompts_are_stopped),
        SCRATCH_TEST(a_picture_records_its_prompt_and_settings),
        SCRATCH_TEST(the_results_have_the_originals_keys),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
