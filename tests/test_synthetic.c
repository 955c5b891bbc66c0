/* The `synthetic` reader, alone and under each model. */
#include "core/base/integer.h"
#include "tests/support/data.h"
#include "tests/support/tiny.h"

#include <math.h>

enum { ROWS = 500, WIDTH = 6, ELEMENTS = ROWS * WIDTH };

static DataOptions synthetic(const char *const *columns)
{
    DataOptions options = data_at("synthetic", NULL);
    options.shape = SHAPE(2, 3);
    options.count = ROWS;
    options.columns = columns;
    return options;
}

static void inputs_are_uniform_and_targets_zero(void **state)
{
    Dataset *dataset = open_data(synthetic(ARGUMENTS("inputs", "targets")));
    assert_int_equal(dataset_rows(dataset), ROWS);
    const float *inputs = read_column(*state, dataset, "inputs", DTYPE_F32, SHAPE(2, 3));
    int quarters[4] = {0};
    for (int i = 0; i < ELEMENTS; i++) {
        assert_true(inputs[i] > 0 && inputs[i] < 1);
        quarters[(int)(inputs[i] * 4)]++;
    }
    /* Four standard deviations. */
    for (int i = 0; i < 4; i++)
        assert_in_range(quarters[i], ELEMENTS / 4 - 95, ELEMENTS / 4 + 95);
    assert_memory_equal(read_column(*state, dataset, "targets", DTYPE_F32, SHAPE(2, 3)), (float[ELEMENTS]){0},
                        ELEMENTS * sizeof(float));
    dataset_close(dataset);
}

static void integers_fill_the_range_that_the_batch_allows(void **state)
{
    Dataset *dataset = open_data(synthetic(ARGUMENTS("indices", "labels")));
    Schema schema = *dataset_schema(dataset);
    assert_int_equal(schema.classes, 10);
    schema.columns[0].limit = 3;
    schema.columns[1].limit = 20;
    const Batch batch = batch_new(&((Scratch *)*state)->arena, &schema, ROWS);
    Error error;
    assert_ok(dataset_read_rows(dataset, &batch, &error), error);
    for (int column = 0; column < 2; column++) {
        uint64_t seen = 0;
        for (int64_t i = 0; i < ROWS * shape_count(schema.columns[column].shape); i++)
            seen |= UINT64_C(1) << ((const int32_t *)batch.columns[column])[i];
        assert_int_equal(seen, (UINT64_C(1) << schema.columns[column].limit) - 1);
    }
    dataset_close(dataset);
}

static void a_row_depends_only_on_its_number_and_split(void **state)
{
    DataOptions options = synthetic(ARGUMENTS("images"));
    Dataset *dataset = open_data(options);
    const float *all = read_column(*state, dataset, "images", DTYPE_F32, SHAPE(1, 2, 3));
    dataset_close(dataset);
    options.count = 8;
    for (DataSplit split = DATA_TRAIN; split <= DATA_VALIDATION; split++) {
        Error error;
        assert_ok(dataset_open(&dataset, &options, split, &error), error);
        const Batch batch = batch_new(&((Scratch *)*state)->arena, dataset_schema(dataset), 1);
        assert_ok(dataset_read(dataset, 1, (View){0}, &batch, 0, &error), error);
        assert_int_equal(farthest(batch.columns[0], all + WIDTH, WIDTH) == 0, split == DATA_TRAIN);
        assert_true(farthest(batch.columns[0], all, WIDTH) > 0);
        dataset_close(dataset);
    }
}

static void shapes_that_cannot_be_used_are_refused(void **state)
{
    (void)state;
    Error error;
    DataOptions options = synthetic(ARGUMENTS("images", "labels"));
    options.shape = (Shape){0};
    assert_refused(data_opens(options, &error), error, "needs data.shape");
    options.shape = SHAPE(784);
    assert_refused(data_opens(options, &error), error, "data.shape=[784]", "[N, C, H, W]");
    options.shape = SHAPE(1 << 20, 1 << 20, 1 << 20, 1 << 20);
    assert_refused(data_opens(options, &error), error, "data.shape", "at most");
    options = data_at("idx", "folder");
    options.shape = SHAPE(2, 2);
    assert_refused(data_opens(options, &error), error, "data.shape is for data.kind=synthetic");
}

static void every_model_trains_and_validates_on_it_and_generators_draw_previews(void **state)
{
    static const struct {
        const char *model;
        bool generates;
    } cases[] = {{"{kind: flow_dit, dim: 16, layers: 1, heads: 2}", true},
                 {"{kind: image_gpt, dim: 16, layers: 1, heads: 2, vocab: 7, classes: 3}", true},
                 {"{kind: latent_dit, dim: 16, layers: 1, heads: 2, classes: 1000}", true},
                 {"{kind: logistic}", false},
                 {"{kind: mlp, layers: 2}", false}};
    Scratch *scratch = *state;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        scratch_text(scratch, "a.yaml",
                     text_format(&scratch->arena,
                                 "run: {dir: run, threads: 1}\n"
                                 "model: %s\n"
                                 "data: {kind: synthetic, shape: [2, 4], count: 9}\n"
                                 "train: {batch: 4, steps: 2}\n"
                                 "validate: {every: 2}\n"
                                 "preview: {every: 2, count: 2}\n",
                                 cases[i].model));
        FTRAIN_OK(scratch, "train", "a.yaml");
        const Series losses = read_metric(scratch, "run", "val_loss");
        assert_true(losses.count == 1 && isfinite(losses.items[0]) && losses.items[0] > 0);
        assert_int_equal(scratch_has(scratch, "run/previews/step_000002.png"), cases[i].generates);
        if (!cases[i].generates)
            assert_failed(FTRAIN(scratch, "sample", "run"), 2, "generates nothing");
        remove_path(scratch, "run");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(inputs_are_uniform_and_targets_zero),
        SCRATCH_TEST(integers_fill_the_range_that_the_batch_allows),
        SCRATCH_TEST(a_row_depends_only_on_its_number_and_split),
        SCRATCH_TEST(shapes_that_cannot_be_used_are_refused),
        SCRATCH_TEST(every_model_trains_and_validates_on_it_and_generators_draw_previews),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
