/* A model with a frozen component beside the trained ones, two losses, two shapes and a column of its own. */
#include "core/base/integer.h"
#include "tests/models/table.h"
#include "tests/support/distilled.h"
#include "tests/support/flux.h"
#include "tests/support/plan_json.h"
#include "tests/support/ranks.h"
#include "tests/support/runs.h"

#include <math.h>
#include <string.h>

#define TRAIN(scratch, ...) FTRAIN(scratch, "train", "distilled.yaml", __VA_ARGS__)
#define TRAIN_OK(scratch, ...) FTRAIN_OK(scratch, "train", "distilled.yaml", __VA_ARGS__)
#define SAVED "run/checkpoints/latest/"

static const struct {
    int ranks;
    const char *keys;
} layouts[] = {
    {1, "parallel.data=ddp"},
    {1, "parallel.offload=true"},
    {2, "parallel.data=fsdp"},
    {2, "parallel.tp=2"},
    {2, "parallel={tp: 2, sequence: true}"},
    {2, "parallel.pp=2"},
    {2, "parallel={data: zero1}|train.recompute=block|train.micro_batch=2"},
    {4, "parallel={tp: 4, sequence: true}|train.micro_batch=3"},
    {4, "parallel={pp: 2, virtual_stages: 2, offload: true}"},
    {4, "parallel={tp: 2, sequence: true, data: fsdp}|train.recompute=block"},
    {4, "parallel={tp: 2, pp: 2}|model.narrow_teacher=true"},
};

static const char *numbered(Scratch *scratch, const char *format, int number)
{
    return text_format(&scratch->arena, "%s%d", format, number);
}

/* ---- Layouts ---- */

static void every_layout_gives_the_run_of_one_rank(void **state)
{
    Scratch *scratch = *state;
    distilled_setup(scratch);
    Script script = {0};
    for (int i = 0; i < COUNT_OF(layouts); i++)
        script_add(scratch, &script, layouts[i].ranks, "train|distilled.yaml|%s|run.dir=run%d", layouts[i].keys, i);
    script_run(scratch, &script);
    assert_int_equal(read_metric(scratch, "run0", "align_loss").count, 8);
    assert_int_equal(read_metric(scratch, "run0", "val_samples").items[1], 2 * DISTILLED_ROWS);
    assert_true(scratch_has(scratch, "run0/previews/latest.png"));
    for (int i = 1; i < COUNT_OF(layouts); i++)
        assert_agree(compare_runs(scratch, numbered(scratch, "run", i), "run0"));
}

static void it_resumes_in_any_layout_and_bit_for_bit_in_its_own(void **state)
{
    enum { COUNT = 6 };
    Scratch *scratch = *state;
    distilled_setup(scratch);
    Script script = {0};
    for (int i = 0; i < COUNT; i++)
        script_add(scratch, &script, layouts[i].ranks, "train|distilled.yaml|%s|run.dir=whole%d", layouts[i].keys, i);
    script_run(scratch, &script);
    for (int i = 0; i < 2 * COUNT; i++)
        script_add(scratch, &script, layouts[i % COUNT].ranks,
                   "train|distilled.yaml|%s|--from|whole%d/checkpoints/step_000004|run.dir=later%d",
                   layouts[i % COUNT].keys, (i + i / COUNT) % COUNT, i);
    script_run(scratch, &script);
    for (int i = 0; i < COUNT; i++) {
        assert_same_files(scratch, text_format(&scratch->arena, "later%d/checkpoints/latest", i),
                          text_format(&scratch->arena, "whole%d/checkpoints/latest", i));
        assert_agree(compare_runs(scratch, numbered(scratch, "later", COUNT + i), "whole0"));
    }
}

static void a_component_runs_twice_in_any_layout_but_a_pipeline(void **state)
{
    Scratch *scratch = *state;
    distilled_setup(scratch);
    Script script = {0};
    for (int i = 0; i < COUNT_OF(layouts); i++)
        if (!strstr(layouts[i].keys, "pp"))
            script_add(scratch, &script, layouts[i].ranks, "train|distilled.yaml|model.twice=true|%s|run.dir=run%d",
                       layouts[i].keys, i);
    script_run(scratch, &script);
    for (int i = 1; i < COUNT_OF(layouts); i++)
        if (!strstr(layouts[i].keys, "pp"))
            assert_agree(compare_runs(scratch, numbered(scratch, "run", i), "run0"));
    assert_failed(FTRAIN(scratch, "plan", "distilled.yaml", "model.twice=true", "--ranks", "2", "parallel.pp=2"), 2,
                  "goes back to its component 'dit'", "tp=1 pp=1 or tp=2 pp=1");
}

static void tensor_parallelism_must_divide_every_component(void **state)
{
    distilled_setup(*state);
    assert_failed(FTRAIN(*state, "plan", "distilled.yaml", "model.heads=8", "--ranks", "8", "parallel.tp=8"), 2,
                  "the 12 parts that the model's teacher splits into", "tp=4 pp=1");
}

static void the_cuda_backend_gives_the_run_of_the_cpu(void **state)
{
    Scratch *scratch = *state;
    const char *simulator =
        path_join(&scratch->arena, path_parent(&scratch->arena, command_binary(scratch)), "../libftrain-cuda-sim.so");
    if (!path_is_file(simulator))
        skip();
    distilled_setup(scratch);
    TRAIN_OK(scratch, "train.steps=4", "model.narrow_teacher=true", "run.dir=cpu");
    SHELL_OK(scratch, text_format(&scratch->arena,
                                  "FTRAIN_CUDA_LIB='%s' $ftrain train distilled.yaml train.steps=4 "
                                  "model.narrow_teacher=true run.device=cuda parallel.offload=true run.dir=cuda",
                                  simulator));
    assert_agree(compare_runs(scratch, "cuda", "cpu"));
}

/* ---- Frozen weights ---- */

static int64_t planned(Scratch *scratch, const char *field, const char *overrides)
{
    json_t *plan = PLAN(scratch, "distilled.yaml", overrides);
    const int64_t bytes = whole_at(plan, field);
    json_decref(plan);
    return bytes;
}

static void frozen_weights_have_one_copy_in_their_own_type(void **state)
{
    /* Its three blocks of matrices, each of which may be padded. */
    enum { TEACHER = 12 * 12 + 2 * 2 * 24 * 12, PADDING = 3 * 256 };
    Scratch *scratch = *state;
    distilled_setup(scratch);
    const int64_t saved = planned(scratch, "memory.weights", " model.narrow_teacher=false") -
                          planned(scratch, "memory.weights", " model.narrow_teacher=true");
    assert_in_range(saved, 2 * TEACHER - PADDING, 2 * TEACHER + PADDING);
    /* In bf16 there is no master to save. */
    assert_int_equal(planned(scratch, "memory.weights", " run.precision=bf16"),
                     planned(scratch, "memory.weights", " run.precision=bf16 model.narrow_teacher=true"));
    TRAIN_OK(scratch, "run.dir=wide");
    TRAIN_OK(scratch, "run.dir=run", "model.narrow_teacher=true");
    assert_true(same_bytes(scratch, SAVED "model.safetensors", "wide/checkpoints/latest/model.safetensors"));
}

static bool holds(Scratch *scratch, const char *name, const char *part)
{
    int64_t size = 0;
    const char *bytes = scratch_read(scratch, scratch_path(scratch, name), &size);
    return memmem(bytes, (size_t)size, part, strlen(part));
}

static void a_checkpoint_names_frozen_weights_and_leaves_them_out(void **state)
{
    Scratch *scratch = *state;
    distilled_setup(scratch);
    TRAIN_OK(scratch, "run.dir=run");
    static const char *const files[] = {SAVED "model.safetensors", SAVED "ema.safetensors",
                                        SAVED "optimizer.safetensors"};
    for (int i = 0; i < COUNT_OF(files); i++)
        assert_true(holds(scratch, files[i], "projector/out.weight") && !holds(scratch, files[i], "teacher/"));
    assert_contains(text_of(scratch, SAVED "checkpoint.json"), "\"format\": 2");
    assert_contains(text_of(scratch, SAVED "checkpoint.json"), "\"path\": \"teacher.safetensors\"");
    FTRAIN_OK(scratch, "export", "run", "dit.safetensors");
    assert_true(holds(scratch, "dit.safetensors", "\"head.weight\"") &&
                !holds(scratch, "dit.safetensors", "projector/"));
}

static void frozen_weights_may_move_but_not_change(void **state)
{
    Scratch *scratch = *state;
    distilled_setup(scratch);
    TRAIN_OK(scratch, "run.dir=whole");
    TRAIN_OK(scratch, "run.dir=run");
    remove_path(scratch, "run/checkpoints/step_000008");
    write_teacher(scratch, "moved.safetensors", 1);
    write_teacher(scratch, "teacher.safetensors", 2);
    const char *before = fingerprint(scratch, "run/checkpoints/step_000004");
    assert_failed(TRAIN(scratch, "run.dir=run"), 2, "teacher.safetensors does not hold the weights of the teacher");
    assert_failed(FTRAIN(scratch, "eval", "whole"), 2, "does not hold the weights of the teacher");
    assert_failed(TRAIN(scratch, "run.dir=run", "model.teacher=null"), 2, "model.teacher");
    remove_path(scratch, "teacher.safetensors");
    assert_failed(TRAIN(scratch, "run.dir=run"), 2, "distilled_dit's teacher", "teacher.safetensors", "No such file");
    assert_string_equal(fingerprint(scratch, "run/checkpoints/step_000004"), before);

    /* The sampler does not read it. */
    FTRAIN_OK(scratch, "sample", "whole", "--inputs", "styles.safetensors");
    assert_contains(FTRAIN_OK(scratch, "eval", "whole", "model.teacher=moved.safetensors").out, "val_align_loss");
    TRAIN_OK(scratch, "run.dir=run", "model.teacher=moved.safetensors");
    assert_true(same_bytes(scratch, SAVED "model.safetensors", "whole/checkpoints/latest/model.safetensors"));
}

static void a_frozen_file_is_read_and_must_fit(void **state)
{
    Scratch *scratch = *state;
    distilled_setup(scratch);
    write_teacher(scratch, "other.safetensors", 2);
    TRAIN_OK(scratch, "train.steps=1", "run.dir=a");
    TRAIN_OK(scratch, "train.steps=1", "run.dir=b", "model.teacher=other.safetensors");
    assert_true(fabs(read_metric(scratch, "a", "align_loss").items[0] -
                     read_metric(scratch, "b", "align_loss").items[0]) > 1e-3);
    assert_failed(TRAIN(scratch, "model.teacher=styles.safetensors"), 2, "teacher", "'patches.weight' is not there");
    assert_failed(TRAIN(scratch, "optim.groups=[{match: 'teacher/*', lr: 1}]"), 0, "'teacher/*' matches no parameter");
}

static void write_constant(Scratch *scratch, const char *file, const char *name, Shape shape, float number)
{
    float *values = ARENA_NEW(&scratch->arena, float, shape_count(shape));
    for (int64_t i = 0; i < shape_count(shape); i++)
        values[i] = number;
    scratch_tensors(scratch, file, &(StoredTensor){name, DTYPE_F32, shape, values}, 1);
}

static void frozen_weights_that_training_never_read_may_be_replaced(void **state)
{
    Scratch *scratch = *state;
    distilled_setup(scratch);
    TRAIN_OK(scratch, "run.dir=run", "model.decoder=true", "model.decoder_weights=absent.safetensors",
             "preview.every=0");
    write_constant(scratch, "grey.safetensors", "up.weight", SHAPE(12, 3), 0);
    FTRAIN_OK(scratch, "sample", "run", "--inputs", "styles.safetensors", "model.decoder_weights=grey.safetensors",
              "--out", "a/");
    assert_in_range(picture_at(scratch, "a/000000.png").pixels[0], 127, 128);
}

static void a_trained_component_starts_from_its_file_where_init_does_not_supply_it(void **state)
{
    Scratch *scratch = *state;
    distilled_setup(scratch);
    TRAIN_OK(scratch, "run.dir=first");
    write_constant(scratch, "sevens.safetensors", "out.weight", SHAPE(12, 16), 7);
    static const struct {
        const char *keys;
        bool sevens;
    } starts[] = {{"train.init=null", true},
                  {"train.init=first", false},
                  {"train={init: first, init_skip: [projector/*]}", true},
                  {"train={init: first, init_skip: [head.*]}", false}};
    for (int i = 0; i < COUNT_OF(starts); i++) {
        TRAIN_OK(scratch, "run.dir=run", "model.projector=sevens.safetensors", "optim.lr=0", starts[i].keys);
        assert_int_equal(read_floats(scratch, SAVED "model.safetensors", "projector/out.weight").values[5] == 7,
                         starts[i].sevens);
        remove_path(scratch, "run");
    }
}

/* ---- Losses ---- */

static void a_term_is_added_by_its_weight_and_logged_without_it(void **state)
{
    Scratch *scratch = *state;
    distilled_setup(scratch);
    TRAIN_OK(scratch, "train.steps=30", "model.align=0", "run.dir=without");
    TRAIN_OK(scratch, "train.steps=30", "model.align=3", "run.dir=with");
    const Series term = read_metric(scratch, "with", "align_loss"),
                 logged = read_metric(scratch, "without", "align_loss");
    assert_true(term.items[0] > 0 && term.items[0] == logged.items[0]);
    const double added =
        read_metric(scratch, "with", "loss").items[0] - read_metric(scratch, "without", "loss").items[0];
    assert_true(fabs(added - 3 * term.items[0]) < 1e-5 * added);
    /* Only a term with a weight is learned. */
    assert_true(term.items[29] < 0.8 * logged.items[29]);
}

/* ---- Columns and shapes ---- */

static void its_own_column_steers_samples_and_must_be_given(void **state)
{
    Scratch *scratch = *state;
    distilled_setup(scratch);
    TRAIN_OK(scratch, "run.dir=run");
    assert_failed(FTRAIN(scratch, "sample", "run"), 2, "needs 'style'", "--inputs", "[5]");
    const float zeros[5 * DISTILLED_STYLE] = {0};
    scratch_tensors(scratch, "plain.safetensors", &(StoredTensor){"style", DTYPE_F32, SHAPE(5, DISTILLED_STYLE), zeros},
                    1);
    FTRAIN_OK(scratch, "sample", "run", "--inputs", "plain.safetensors", "--size", "4x8", "--out", "a.safetensors");
    FTRAIN_OK(scratch, "sample", "run", "--inputs", "styles.safetensors", "--size", "4x8", "--out", "b.safetensors");
    assert_true(shape_equal(read_floats(scratch, "a.safetensors", "samples").shape, SHAPE(5, 3, 8, 4)));
    assert_non_null(compare_tensors(scratch, "a.safetensors", "b.safetensors", 1e-3));

    tiny_data(scratch, "styleless.safetensors", "labels", TINY_ROWS, TINY_SIDE);
    assert_failed(TRAIN(scratch, "data.path=styleless.safetensors"), 2, "needs style", "a vector for each picture");
    TRAIN_OK(scratch, "data={kind: synthetic, shape: [3, 4, 4]}", "run.dir=drawn");
}

/* Each shape's nine rows are three batches of four. */
static void an_epoch_has_whole_batches_of_every_shape(void **state)
{
    distilled_setup(*state);
    TRAIN_OK(*state, "run.dir=run", "train={batch: 4, epochs: 1}");
    const Series epochs = read_metric(*state, "run", "epoch");
    assert_true(epochs.count == 6 && epochs.items[5] == 1);
}

static void a_resume_notices_that_a_later_shape_has_changed(void **state)
{
    Scratch *scratch = *state;
    distilled_setup(scratch);
    TRAIN_OK(scratch, "run.dir=run");
    remove_path(scratch, "run/checkpoints/step_000008");
    SHELL_OK(scratch, "LC_ALL=C sed -i 's/9,3,10,2/9,3,2,10/' data.safetensors");
    assert_failed(TRAIN(scratch, "run.dir=run"), 2, "has 9 rows of images [3, 2, 10]",
                  "had 9 rows of images [3, 10, 2]", "--resume");
    TRAIN_OK(scratch, "run.dir=run", "--resume");
}

static void memory_is_planned_for_the_largest_shape(void **state)
{
    Scratch *scratch = *state;
    distilled_setup(scratch);
    TRAIN_OK(scratch, "run.dir=run");
    assert_int_equal(read_metric(scratch, "run", "device_bytes").items[7],
                     planned(scratch, "memory.total", " run.dir=run"));
    assert_contains(FTRAIN_OK(scratch, "plan", "distilled.yaml").out, "shapes    2");
}

static void several_shapes_are_refused_where_the_parameters_depend_on_them(void **state)
{
    distilled_setup(*state);
    assert_failed(TRAIN(*state, "model={kind: mistaken, mistake: places}"), 2, "several shapes",
                  "'places' would be [12, 3] for one and [20, 3] for another");
}

/* ---- Segments ---- */

static void a_trained_models_decoder_runs_in_any_layout_and_in_tiles(void **state)
{
    static const char sample[] = "sample|run|--inputs|styles.safetensors|--size|20x12|--cfg|2|--batch|2";
    enum { COUNT = 6 };
    Scratch *scratch = *state;
    distilled_setup(scratch);
    Script script = {0};
    script_add(scratch, &script, 1, "train|distilled.yaml|model.decoder=true|run.dir=run");
    for (int i = 0; i < COUNT; i++)
        script_add(scratch, &script, layouts[i].ranks, "%s|%s|%s|--out|out%d/", sample, layouts[i].keys,
                   i % 2 ? "--tiled" : "", i);
    script_run(scratch, &script);
    const Picture picture = picture_at(scratch, "out0/000004.png");
    assert_true(picture.width == 20 && picture.height == 12);
    assert_contains(text_of(scratch, "out3/labels.csv"), "000004.png,1,");
    assert_true(levels_apart(scratch, "out0/000003.png", "out0/000004.png") > 20);
    /* This decoder looks at one cell at a time, so tiles change nothing. */
    for (int i = 1; i < COUNT; i++)
        assert_in_range(levels_apart(scratch, text_format(&scratch->arena, "out%d/000004.png", i), "out0/000004.png"),
                        0, 1);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return ranks_serve(script_perform, argv[1]);
    use_test_models();
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(every_layout_gives_the_run_of_one_rank),
        SCRATCH_TEST(it_resumes_in_any_layout_and_bit_for_bit_in_its_own),
        SCRATCH_TEST(a_component_runs_twice_in_any_layout_but_a_pipeline),
        SCRATCH_TEST(tensor_parallelism_must_divide_every_component),
        SCRATCH_TEST(the_cuda_backend_gives_the_run_of_the_cpu),
        SCRATCH_TEST(frozen_weights_have_one_copy_in_their_own_type),
        SCRATCH_TEST(a_checkpoint_names_frozen_weights_and_leaves_them_out),
        SCRATCH_TEST(frozen_weights_may_move_but_not_change),
        SCRATCH_TEST(a_frozen_file_is_read_and_must_fit),
        SCRATCH_TEST(frozen_weights_that_training_never_read_may_be_replaced),
        SCRATCH_TEST(a_trained_component_starts_from_its_file_where_init_does_not_supply_it),
        SCRATCH_TEST(a_term_is_added_by_its_weight_and_logged_without_it),
        SCRATCH_TEST(its_own_column_steers_samples_and_must_be_given),
        SCRATCH_TEST(an_epoch_has_whole_batches_of_every_shape),
        SCRATCH_TEST(a_resume_notices_that_a_later_shape_has_changed),
        SCRATCH_TEST(memory_is_planned_for_the_largest_shape),
        SCRATCH_TEST(several_shapes_are_refused_where_the_parameters_depend_on_them),
        SCRATCH_TEST(a_trained_models_decoder_runs_in_any_layout_and_in_tiles),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
