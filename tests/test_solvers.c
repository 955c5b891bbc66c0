/* The solvers of the flow models: against PyTorch's numbers, against each other, in layouts, and in previews. */
#include "core/base/integer.h"
#include "tests/support/ranks.h"
#include "tests/support/runs.h"
#include "tests/support/tiny.h"

#include <math.h>
#include <string.h>

/* ---- What scripts/record.py took from PyTorch ---- */

static const char *recorded(Scratch *scratch, const char *folder, const char *name)
{
    return repository_path(scratch, text_format(&scratch->arena, "tests/recorded/%s/%s", folder, name));
}

static void train_recorded(Scratch *scratch, const char *model, const char *run, const char *setting)
{
    Arena *arena = &scratch->arena;
    remove_path(scratch, run);
    FTRAIN_OK(scratch, "train", recorded(scratch, model, "adamw.yaml"), setting,
              text_format(arena, "run={dir: %s, threads: 1, precision: fp32}", run),
              text_format(arena, "data.path=%s", recorded(scratch, model, "data.safetensors")),
              text_format(arena, "train.init=%s", recorded(scratch, model, "init.safetensors")));
}

static void assert_near(const char *what, Floats got, const float *wanted, double tolerance)
{
    const int64_t count = shape_count(got.shape);
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, fabsf(wanted[i]));
    if (farthest(got.values, wanted, count) > tolerance * largest)
        fail_msg("%s is off by %.1e of its largest element", what, farthest(got.values, wanted, count) / largest);
}

static void every_recorded_case_gives_pytorchs_samples(void **state)
{
    Scratch *scratch = *state;
    Arena *arena = &scratch->arena;
    copy_folder_in(scratch, "tests/recorded/solvers", "cases");
    SHELL_OK(scratch, "mv cases/* . && mkdir run weak");
    const char *model = "";
    int cases = 0;
    for (char *rest = text_of(scratch, "cases.yaml"), *line; (line = strsep(&rest, "\n"));) {
        if (!*line || *line == '#')
            continue;
        const char *name = strsep(&line, ":"), *folder = text_format(arena, "%.*s", (int)strcspn(name, "/"), name);
        if (!text_equal(folder, model)) {
            model = folder;
            train_recorded(scratch, model, "run", "run.seed=0");
            train_recorded(scratch, model, "weak", "train.steps=1"); /* which the warm-up gives a rate of 0 */
        }
        FTRAIN_OK(scratch, "sample", "run", text_format(arena, "sample=%s", line + 1), "--inputs",
                  recorded(scratch, model, "inputs.safetensors"), "--out", "got.safetensors");
        assert_near(name, read_floats(scratch, "got.safetensors", "samples"),
                    read_floats(scratch, "samples.safetensors", name).values, 1e-4);
        cases++;
    }
    assert_int_equal(cases, 10);
}

/* ---- Against each other ---- */

/* With even steps, the two slopes that Heun's first step averages are those of Euler's first two. */
static void check_heuns_first_step(Scratch *scratch, const char *source, const char *setting)
{
    static const char *const solvers[] = {"euler", "heun"};
    Floats paths[2];
    for (int i = 0; i < 2; i++) {
        FTRAIN_OK(scratch, "sample", source, setting, "run.precision=fp32", "--steps", "3", "--shift", "1", "--solver",
                  solvers[i], "--trajectory", "--out", "path.safetensors");
        paths[i] = read_floats(scratch, "path.safetensors", "trajectory");
        assert_int_equal(paths[i].shape.dim[0], 4);
    }
    const Shape frame = shape_tail(paths[0].shape);
    const int64_t size = shape_count(frame);
    float *halfway = ARENA_NEW(&scratch->arena, float, size);
    for (int64_t i = 0; i < size; i++)
        halfway[i] = (paths[0].values[i] + paths[0].values[2 * size + i]) / 2;
    assert_near(source, (Floats){frame, paths[1].values + size}, halfway, 1e-6);
    assert_true(farthest(paths[0].values + size, halfway, size) > 1e-3);
    assert_memory_equal(paths[1].values + 3 * size, read_floats(scratch, "path.safetensors", "samples").values,
                        (size_t)size * sizeof(float));
}

static void heun_averages_two_slopes_in_flow_dit_and_in_flux(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    FTRAIN_OK(scratch, "train", "tiny.yaml");
    check_heuns_first_step(scratch, "run", "sample.cfg=2");
    const char *flux = repository_path(scratch, "tests/recorded/flux"),
               *prompt = "sample={prompt: a cat, size: 32, text_length: 8}";
    check_heuns_first_step(scratch, flux, prompt);
    assert_failed(FTRAIN(scratch, "sample", flux, prompt, "--guide", "run"), 2, "flux cannot use guide");
}

/* At cfg=0 only the weak branch is left. These differ in their size, their time's direction and what they predict. */
static void any_flow_model_can_guide_any_other(void **state)
{
    static const char *const models[] = {
        "model.kind=flow_dit", "model={kind: latent_dit, dim: 8, layers: 2, heads: 2}",
        "model={kind: dit, dim: 8, layers: 5, heads: 2, token_drop: 0.5, predict: data, cond_dropout: 0}"};
    Scratch *scratch = *state;
    Arena *arena = &scratch->arena;
    tiny_setup(scratch, "labels");
    for (int i = 0; i < COUNT_OF(models); i++)
        FTRAIN_OK(scratch, "train", "tiny.yaml", models[i], "optim.ema=0.5", text_format(arena, "run.dir=run%d", i));
    for (int i = 0; i < COUNT_OF(models); i++) {
        const char *guide = text_format(arena, "run%d/checkpoints/latest", (i + 1) % COUNT_OF(models));
        FTRAIN_OK(scratch, "sample", guide, "--out", "alone.safetensors");
        FTRAIN_OK(scratch, "sample", text_format(arena, "run%d", i), "--guide", guide, "--cfg", "0", "--out",
                  "guided.safetensors");
        assert_agree(compare_tensors(scratch, "guided.safetensors", "alone.safetensors", 1e-6));
    }
}

static void a_guide_needs_no_labels(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, NULL);
    FTRAIN_OK(scratch, "train", "tiny.yaml");
    FTRAIN_OK(scratch, "sample", "run", "--out", "plain.safetensors");
    FTRAIN_OK(scratch, "sample", "run", "--guide", "run", "--cfg", "2", "--out", "own.safetensors");
    assert_agree(compare_tensors(scratch, "own.safetensors", "plain.safetensors", 1e-6));
}

/* ---- Pictures ---- */

/* A picture whose bytes all differ, and a mask that is white on its left half, at `zoom` times the size. */
static Picture write_pictures(Scratch *scratch, int64_t channels, int64_t side, int64_t zoom)
{
    uint8_t *pixels = ARENA_NEW(&scratch->arena, uint8_t, channels * side * side),
            *mask = ARENA_NEW(&scratch->arena, uint8_t, side * side * zoom * zoom);
    for (int64_t i = 0; i < channels * side * side; i++)
        pixels[i] = (uint8_t)(i * 37);
    for (int64_t i = 0; i < side * side * zoom * zoom; i++)
        mask[i] = i % (side * zoom) < side * zoom / 2 ? 255 : 0;
    Error error;
    const Picture image = {channels, side, side, pixels};
    assert_ok(picture_write(image, scratch_path(scratch, "image.png"), &error), error);
    assert_ok(picture_write((Picture){1, side * zoom, side * zoom, mask}, scratch_path(scratch, "mask.png"), &error),
              error);
    return image;
}

static void check_inpainting(Scratch *scratch, int64_t channels, const char *keys)
{
    enum { SIDE = 16 };
    const Picture image = write_pictures(scratch, channels, SIDE, channels);
    const char *run = text_format(&scratch->arena, "run%d", (int)channels);
    FTRAIN_OK(scratch, "train", "flow_dit.yaml", "model.layers=1", "preview.every=0",
              text_format(&scratch->arena, "run.dir=%s", run),
              text_format(&scratch->arena, "data.shape=[%d, %d, %d]", (int)channels, SIDE, SIDE));
    FTRAIN_OK(scratch, "sample", run, "--count", "1", "--steps", "4", "--image", "image.png", "--mask", "mask.png",
              keys, "run.precision=bf16", "--out", "got.png");
    const Picture got = picture_at(scratch, "got.png");
    int64_t changed = 0;
    for (int64_t i = 0; i < channels * SIDE * SIDE; i++) {
        if (i % SIDE >= SIDE / 2)
            assert_int_equal(got.pixels[i], image.pixels[i]);
        changed += got.pixels[i] != image.pixels[i];
    }
    assert_true(changed > channels * SIDE * SIDE / 3);
}

static void inpainting_keeps_the_masked_out_pixels_exactly(void **state)
{
    write_small_configs(*state);
    check_inpainting(*state, 1, "sample.cfg=3");
    check_inpainting(*state, 3, "sample={solver: heun, shift: 3, strength: 0.9}");
}

static void a_picture_is_taken_up_at_the_first_step_within_its_strength(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    const Picture image = write_pictures(scratch, 3, TINY_SIDE, 1);
    FTRAIN_OK(scratch, "train", "tiny.yaml");
    FTRAIN_OK(scratch, "sample", "run", "--steps", "10", "--trajectory", "--out", "noise.safetensors");
    FTRAIN_OK(scratch, "sample", "run", "--steps", "10", "--trajectory", "--image", "image.png", "--strength", "0.3",
              "--out", "from.safetensors");
    const Floats noise = read_floats(scratch, "noise.safetensors", "trajectory"),
                 from = read_floats(scratch, "from.safetensors", "trajectory");
    assert_int_equal(from.shape.dim[0], 4);
    for (int i = 0; i < TINY_PIXELS; i++)
        assert_float_equal(from.values[i], 0.7 * image.pixels[i] + 0.3 * noise.values[i], 1e-3);
}

/* ---- Layouts and previews ---- */

#define EVERY_KEY                                                                                                      \
    "cfg: 2, steps: 5, solver: heun, shift: 2, cfg_interval: [0.5, 0.8], image: image.png, mask: mask.png, strength: " \
    "0.9"

static void train_two(Scratch *scratch)
{
    tiny_setup(scratch, "labels");
    write_pictures(scratch, 3, TINY_SIDE, 1);
    FTRAIN_OK(scratch, "train", "tiny.yaml", "run.dir=strong", "model={kind: dit, dim: 16, heads: 4, layers: 2}");
    FTRAIN_OK(scratch, "train", "tiny.yaml", "run.dir=weak");
}

static void several_ranks_draw_what_one_does_with_every_key(void **state)
{
    static const char *const layouts[] = {"", "tp: 2, sequence: true, data: fsdp", "tp: 2, pp: 2",
                                          "pp: 2, offload: true", "tp: 4"}; /* which cannot split the guide */
    static const char *const guides[] = {"null", "weak"};
    Scratch *scratch = *state;
    train_two(scratch);
    Script script = {0};
    for (int g = 0; g < COUNT_OF(guides); g++)
        for (int i = 0; i < COUNT_OF(layouts); i++)
            script_add(scratch, &script, i ? 4 : 1,
                       "sample|strong|sample={" EVERY_KEY
                       ", guide: %s, count: 5, batch: 2}|--trajectory|parallel={%s}|--out|%d_%d.safetensors",
                       guides[g], layouts[i], g, i);
    script_run(scratch, &script);
    for (int g = 0; g < COUNT_OF(guides); g++)
        for (int i = 1; i < COUNT_OF(layouts); i++)
            assert_agree(compare_tensors(scratch, text_format(&scratch->arena, "%d_%d.safetensors", g, i),
                                         text_format(&scratch->arena, "%d_0.safetensors", g), 1e-4));
}

static void a_preview_takes_every_key_and_its_guide_leaves_no_trace_in_the_run(void **state)
{
    Scratch *scratch = *state;
    train_two(scratch);
    const Outcome outcome = FTRAIN_OK(
        scratch, "train", "tiny.yaml", "model={kind: dit, dim: 16, heads: 4, layers: 2}",
        ("preview={every: 3, count: 1, samplers: [{" EVERY_KEY ", guide: weak}, {cfg: 2, steps: 1, guide: strong}]}"));
    FTRAIN_OK(scratch, "sample", "run", ("sample={" EVERY_KEY ", guide: weak, count: 1}"), "--out", "one.png");
    const Picture preview = picture_at(scratch, "run/previews/latest.png"), one = picture_at(scratch, "one.png");
    for (int64_t row = 0; row < TINY_SIDE; row++)
        assert_memory_equal(preview.pixels + (GRID_BORDER + row) * preview.width + GRID_BORDER,
                            one.pixels + row * TINY_SIDE, TINY_SIDE);
    assert_true(
        same_bytes(scratch, "run/checkpoints/latest/model.safetensors", "strong/checkpoints/latest/model.safetensors"));
    assert_null(strstr(text_of(scratch, "run/checkpoints/latest/checkpoint.json"), "guide"));
    assert_null(strstr(outcome.err, "frozen"));
    remove_path(scratch, "weak");
    FTRAIN_OK(scratch, "sample", "run");
}

/* Previews have the first shape, and mini_dit can have only one. */
static void a_previews_guide_need_not_take_the_datas_later_shapes(void **state)
{
    Scratch *scratch = *state;
    tiny_setup(scratch, "labels");
    FTRAIN_OK(scratch, "train", "tiny.yaml", "run.dir=weak", "model={kind: mini_dit, dim: 8, layers: 1}");
    static const uint8_t pixels[2 * 3 * 6 * 6];
    static const int32_t labels[2] = {0, TINY_CLASSES - 1};
    const StoredTensor tensors[] = {{"images", DTYPE_U8, SHAPE(2, 3, TINY_SIDE, TINY_SIDE), pixels},
                                    {"labels", DTYPE_I32, SHAPE(2), labels},
                                    {"1/images", DTYPE_U8, SHAPE(2, 3, 6, 6), pixels},
                                    {"1/labels", DTYPE_I32, SHAPE(2), labels}};
    scratch_tensors(scratch, "shapes.safetensors", tensors, COUNT_OF(tensors));
    FTRAIN_OK(scratch, "train", "tiny.yaml", "data.path=shapes.safetensors", "train.batch=2",
              "preview={every: 6, count: 1, samplers: [{cfg: 2, steps: 1, guide: weak}]}");
    assert_true(scratch_has(scratch, "run/previews/latest.png"));
}

/* ---- Mistakes ---- */

static void wrong_combinations_are_refused_by_name(void **state)
{
    Scratch *scratch = *state;
    train_two(scratch);
    assert_failed(FTRAIN(scratch, "sample", "strong", "--mask", "mask.png"), 2, "mask needs a picture", "give image");
    assert_failed(FTRAIN(scratch, "sample", "strong", "--strength", "0.5"), 2, "strength needs a picture");
    assert_failed(FTRAIN(scratch, "sample", "strong", "--image", "none.png"), 2, "image", "none.png");
    assert_failed(FTRAIN(scratch, "sample", "strong", "--image", "image.png", "--mask", "tiny.yaml"), 2,
                  "mask: tiny.yaml");
    assert_failed(FTRAIN(scratch, "sample", "strong", "--image", "image.png", "--strength", "0.2"), 2,
                  "none of the 3 steps", "at least 0.334");
    assert_failed(FTRAIN(scratch, "sample", "strong", "--cfg-interval", "0.7,0.1"), 2, "use [0.1, 0.7]");
    assert_failed(FTRAIN(scratch, "sample", "strong", "--cfg-interval", "0.7"), 2, "cfg_interval", "a list of 2");
    assert_failed(FTRAIN(scratch, "sample", "strong", "--solver", "huen"), 2, "heun");
    assert_failed(FTRAIN(scratch, "train", "tiny.yaml", "preview={every: 2, samplers: [{mask: mask.png}]}"), 2,
                  "preview.samplers[0]", "mask needs a picture");
    Error error;
    assert_ok(picture_write((Picture){1, 2, 8, (uint8_t[16]){0}}, scratch_path(scratch, "wide.png"), &error), error);
    assert_failed(FTRAIN(scratch, "sample", "strong", "--image", "image.png", "--mask", "wide.png"), 2, "8x2", "4x4",
                  "proportions");

    tiny_data(scratch, "larger.safetensors", "labels", TINY_ROWS, 2 * TINY_SIDE);
    tiny_data(scratch, "fewer.safetensors", "labels", 2, TINY_SIDE);
    tiny_data(scratch, "attributes.safetensors", "cond", TINY_ROWS, TINY_SIDE);
    static const char *const guides[][2] = {
        {"larger", "[3, 8, 8]"}, {"fewer", "has 2 classes"}, {"attributes", "needs 'cond'"}};
    for (int i = 0; i < COUNT_OF(guides); i++) {
        FTRAIN_OK(scratch, "train", "tiny.yaml", text_format(&scratch->arena, "run.dir=%s", guides[i][0]),
                  text_format(&scratch->arena, "data.path=%s.safetensors", guides[i][0]));
        assert_failed(FTRAIN(scratch, "sample", "strong", "--cfg", "2", "--guide", guides[i][0]), 2, "guide",
                      guides[i][0], guides[i][1]);
    }
    assert_failed(FTRAIN(scratch, "sample", "strong", "--cfg", "2", "--guide", "nowhere"), 2, "guide", "nowhere");
    write_small_configs(scratch);
    FTRAIN_OK(scratch, "train", "image_gpt.yaml", "run.dir=gpt");
    assert_failed(FTRAIN(scratch, "sample", "strong", "--cfg", "2", "--guide", "gpt"), 2, "image_gpt cannot guide");
    assert_failed(FTRAIN(scratch, "sample", "gpt", "--solver", "heun"), 2, "image_gpt cannot use solver");
}

static void a_key_that_would_do_nothing_gets_a_warning(void **state)
{
    Scratch *scratch = *state;
    train_two(scratch);
    assert_failed(FTRAIN(scratch, "sample", "strong", "--guide", "weak"), 0, "guide does nothing at cfg=1");
    assert_failed(FTRAIN(scratch, "sample", "strong", "--cfg-interval", "[0.1, 0.7]"), 0,
                  "cfg_interval does nothing at cfg=1");
    assert_failed(FTRAIN(scratch, "sample", "strong", "--cfg", "2", "--cfg-interval", "0.4,0.5", "--guide", "weak"), 0,
                  "no step lies within");
    assert_failed(FTRAIN(scratch, "sample", "strong", "--image", "image.png"), 0, "nothing is left of image");
    Error error;
    assert_ok(picture_write((Picture){1, 1, 1, (uint8_t[]){1}}, scratch_path(scratch, "ones.png"), &error), error);
    assert_failed(FTRAIN(scratch, "sample", "strong", "--image", "image.png", "--mask", "ones.png"), 0,
                  "ones.png is all black");
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return ranks_serve(script_perform, argv[1]);
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(every_recorded_case_gives_pytorchs_samples),
        SCRATCH_TEST(heun_averages_two_slopes_in_flow_dit_and_in_flux),
        SCRATCH_TEST(any_flow_model_can_guide_any_other),
        SCRATCH_TEST(a_guide_needs_no_labels),
        SCRATCH_TEST(inpainting_keeps_the_masked_out_pixels_exactly),
        SCRATCH_TEST(a_picture_is_taken_up_at_the_first_step_within_its_strength),
        SCRATCH_TEST(several_ranks_draw_what_one_does_with_every_key),
        SCRATCH_TEST(a_preview_takes_every_key_and_its_guide_leaves_no_trace_in_the_run),
        SCRATCH_TEST(a_previews_guide_need_not_take_the_datas_later_shapes),
        SCRATCH_TEST(wrong_combinations_are_refused_by_name),
        SCRATCH_TEST(a_key_that_would_do_nothing_gets_a_warning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
