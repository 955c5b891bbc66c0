/* A checkpoint of format 1 must keep its meaning. tests/format_1/ holds step 4 of a run of 8, with AdamW, an EMA, a
 * shuffle, flips and drawn noise; the numbers here are those of that run, unbroken. Never record either again: if this
 * fails, users' checkpoints have changed meaning too. A new format gets a folder and a test of its own. */
#include "core/base/integer.h"
#include "tests/support/tiny.h"

#include <math.h>
#include <string.h>

#define RECORDED "tests/format_1/step_000004"
#define SAVED "run/checkpoints/step_000004"

enum { PIXELS = 8 };

/* Sample 0, in grey levels. */
typedef struct {
    float averaged[PIXELS], plain[PIXELS];
} Samples;

static const Samples at_step_4 = {
    {78.1803F, 531.2664F, -86.5816F, 185.7718F, 121.6051F, 75.8591F, 62.5213F, 104.2334F},
    {81.5341F, 527.6957F, -83.9111F, 183.7456F, 128.0043F, 78.5008F, 67.9668F, 106.3880F},
};
static const Samples at_step_8 = {
    {124.9614F, 505.2239F, -49.1310F, 167.5428F, 160.3334F, 109.3059F, 94.7717F, 130.2435F},
    {129.9798F, 502.6373F, -45.0730F, 165.4525F, 163.7063F, 112.4419F, 97.6795F, 132.6503F},
};
static const double later_losses[] = {1.93677326, 1.92785589, 1.92514324, 1.10300535};

static void assert_sample(Scratch *scratch, const char *source, const char *weights, const float *expected)
{
    FTRAIN_OK(scratch, "sample", source, weights, "--out", "out.safetensors");
    const Floats sample = read_floats(scratch, "out.safetensors", "samples");
    assert_true(shape_equal(sample.shape, SHAPE(1, 1, 2, 4)));
    assert_true(farthest(sample.values, expected, PIXELS) < 0.01);
}

static void assert_samples(Scratch *scratch, const char *source, const Samples *expected)
{
    assert_sample(scratch, source, "sample.ema=true", expected->averaged);
    assert_sample(scratch, source, "sample.ema=false", expected->plain);
}

static void it_samples_as_it_did(void **state)
{
    copy_folder_in(*state, RECORDED, SAVED);
    assert_samples(*state, SAVED, &at_step_4);
}

static void it_resumes_to_the_end_of_the_unbroken_run(void **state)
{
    Scratch *scratch = *state;
    copy_folder_in(scratch, RECORDED, SAVED);
    copy_in(scratch, "tests/format_1/data.safetensors", "data.safetensors");
    const char *config = path_join(&scratch->arena, SAVED, "config.yaml");
    assert_failed(FTRAIN(scratch, "train", config, "run.dir=run"), 0, "resuming from step 4");

    const Series losses = read_metric(scratch, "run", "loss");
    assert_int_equal(losses.count, COUNT_OF(later_losses));
    for (int i = 0; i < COUNT_OF(later_losses); i++)
        assert_true(fabs(losses.items[i] - later_losses[i]) < 1e-5 * later_losses[i]);
    assert_samples(scratch, "run", &at_step_8);
}

/* pictures.tar.gz has a run at step 2 of 6, on a folder with what today's rules would take or leave out: a GIF and a
 * TIFF, a recycle bin, .cls files, a JPEG without its end marker and one with half of it lost. Its BMP has 16 bits a
 * pixel. */
static void a_run_on_pictures_keeps_the_labels_and_pixels_that_it_had(void **state)
{
    static const double losses_then[] = {1.61799759, 1.27196649, 1.17812839, 1.02368136, 0.88661401, 0.844567321};
    Scratch *scratch = *state;
    SHELL_OK(scratch,
             text_format(&scratch->arena, "tar -xf '%s'", repository_path(scratch, "tests/format_1/pictures.tar.gz")));
    assert_failed(FTRAIN(scratch, "train", "run/config.yaml", "--resume", "train.steps=4"), 0, "resuming from step 2",
                  "began before ftrain read the GIF format", "classes $RECYCLE.BIN, cat and dog");
    FTRAIN_OK(scratch, "train", "run/config.yaml", "--resume", "train.steps=6");
    const Series losses = read_metric(scratch, "run", "loss");
    assert_int_equal(losses.count, COUNT_OF(losses_then));
    for (int i = 0; i < COUNT_OF(losses_then); i++)
        assert_true(fabs(losses.items[i] - losses_then[i]) < 1e-5 * losses_then[i]);
}

static void what_the_first_release_wrote_is_replaced_by_the_same_commands(void **state)
{
    static const char *const commands[] = {
        "sample " SAVED " --count 4 --out grid.png", "sample " SAVED " --count 4 --out grid.jpg",
        "sample " SAVED " --count 1 --out one.png", "export " SAVED " export.safetensors"};
    Scratch *scratch = *state;
    copy_folder_in(scratch, RECORDED, SAVED);
    for (int i = 0; i < COUNT_OF(commands); i++) {
        const char *name = strrchr(commands[i], ' ') + 1;
        copy_in(scratch, path_join(&scratch->arena, "tests/format_1/outputs", name), name);
        const char *before = fingerprint(scratch, name);
        SHELL_OK(scratch, text_format(&scratch->arena, "$ftrain %s sample.seed=5", commands[i]));
        assert_string_not_equal(fingerprint(scratch, name), before);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(it_samples_as_it_did),
        SCRATCH_TEST(it_resumes_to_the_end_of_the_unbroken_run),
        SCRATCH_TEST(a_run_on_pictures_keeps_the_labels_and_pixels_that_it_had),
        SCRATCH_TEST(what_the_first_release_wrote_is_replaced_by_the_same_commands),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
