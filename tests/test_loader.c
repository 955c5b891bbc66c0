/* The sample stream: its shuffle, its flips, and that batches, threads and starting places do not change it. */
#include "core/base/integer.h"
#include "data/loader.h"
#include "tests/support/data.h"

#include <string.h>

/* Row r is an image of two pixels, r and 255, so a sample shows both its row and whether it was mirrored. */
typedef struct {
    uint8_t left, right;
} Sample;

static Dataset *open_numbered(Scratch *scratch, int rows)
{
    Sample *samples = ARENA_NEW(&scratch->arena, Sample, rows);
    for (int row = 0; row < rows; row++)
        samples[row] = (Sample){(uint8_t)row, 255};
    const StoredTensor images = {"images", DTYPE_U8, SHAPE(rows, 1, 2), samples};
    return open_data(data_at("tensors", scratch_tensors(scratch, "data.safetensors", &images, 1)));
}

static const Sample *take(Scratch *scratch, const Dataset *dataset, LoaderOptions options, int64_t batches)
{
    Sample *samples = ARENA_NEW(&scratch->arena, Sample, batches * options.count);
    Loader *loader = NULL;
    Error error;
    assert_ok(loader_open(&loader, dataset, options, &error), error);
    for (int64_t i = 0; i < batches; i++) {
        Batch batch;
        assert_ok(loader_next(loader, &batch, &error), error);
        assert_int_equal(batch.first, options.first + i * (options.stride ? options.stride : options.count));
        assert_int_equal(batch.count, options.count);
        memcpy(samples + i * options.count, batch.columns[0], (size_t)options.count * sizeof *samples);
    }
    loader_close(loader);
    return samples;
}

/* Six rows of two pixels, numbered from 0, and three of four pixels, numbered from 100. */
static Dataset *open_two_shapes(Scratch *scratch)
{
    const StoredTensor images[] = {
        {"images", DTYPE_U8, SHAPE(6, 1, 2), (uint8_t[]){0, 0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0}},
        {"1/images", DTYPE_U8, SHAPE(3, 2, 2), (uint8_t[]){100, 0, 0, 0, 101, 0, 0, 0, 102, 0, 0, 0}}};
    return open_data(data_at("tensors", scratch_tensors(scratch, "data.safetensors", images, 2)));
}

/* The first pixel of each sample, of a rank that takes `count` of each batch of three, from place `within` on. */
static void take_shaped(uint8_t *out, const Dataset *dataset, int64_t step, int64_t steps, int64_t within,
                        int64_t count)
{
    const Schema schemas[] = {*dataset_schema(dataset), *dataset_schema(dataset_of_shape(dataset, 1))};
    const LoaderOptions options = {.schema = schemas,
                                   .all_shapes = true,
                                   .within = within,
                                   .seed = 7,
                                   .shuffle = true,
                                   .first = 3 * step + within,
                                   .count = count,
                                   .stride = 3,
                                   .threads = 2};
    Loader *loader = NULL;
    Error error;
    assert_ok(loader_open(&loader, dataset, options, &error), error);
    for (; step < steps; step++) {
        Batch batch;
        assert_ok(loader_next(loader, &batch, &error), error);
        for (int64_t i = 0; i < count; i++) {
            const uint8_t pixel = ((const uint8_t *)batch.columns[0])[i * column_bytes(&batch.schema->columns[0])];
            assert_int_equal(batch.shape, pixel >= 100);
            out[3 * step + within + i] = pixel;
        }
    }
    loader_close(loader);
}

static void a_batch_has_one_shape_and_an_epoch_every_row_on_any_ranks(void **state)
{
    enum { EPOCHS = 12, STEPS = 3 * EPOCHS };
    Dataset *dataset = open_two_shapes(*state);
    uint8_t whole[3 * STEPS], shared[3 * STEPS];
    take_shaped(whole, dataset, 0, STEPS, 0, 3);
    take_shaped(shared, dataset, 0, 4, 0, 3);
    take_shaped(shared, dataset, 4, STEPS, 0, 1);
    take_shaped(shared, dataset, 4, STEPS, 1, 2);
    assert_memory_equal(shared, whole, sizeof whole);
    int openings = 0; /* by the second shape */
    for (const uint8_t *epoch = whole; epoch < whole + sizeof whole; epoch += 9) {
        openings += epoch[0] >= 100;
        for (int row = 0; row < 9; row++)
            assert_non_null(memchr(epoch, row < 6 ? row : 94 + row, 9));
    }
    assert_in_range(openings, 1, EPOCHS - 1);
    dataset_close(dataset);
}

static void every_epoch_is_a_permutation(void **state)
{
    static const int64_t sizes[] = {1, 2, 3, 7, 64, 1001};
    for (int i = 0; i < COUNT_OF(sizes); i++)
        for (int64_t epoch = 0; epoch < 3; epoch++) {
            bool *seen = ARENA_NEW(&((Scratch *)*state)->arena, bool, sizes[i]);
            for (int64_t sample_id = epoch * sizes[i]; sample_id < (epoch + 1) * sizes[i]; sample_id++) {
                const int64_t row = shuffled_row(5, sizes[i], sample_id);
                assert_in_range(row, 0, sizes[i] - 1);
                assert_false(seen[row]);
                seen[row] = true;
            }
        }
}

/* Two unrelated permutations agree in one place on average, and in more than 8 about once in a million. */
static void epochs_and_seeds_give_unrelated_orders(void **state)
{
    (void)state;
    enum { ROWS = 1000 };
    int unmoved = 0, same_next_epoch = 0, same_next_seed = 0, neighbours = 0;
    for (int64_t sample_id = 0; sample_id < ROWS; sample_id++) {
        const int64_t row = shuffled_row(0, ROWS, sample_id);
        unmoved += row == sample_id;
        same_next_epoch += row == shuffled_row(0, ROWS, sample_id + ROWS);
        same_next_seed += row == shuffled_row(1, ROWS, sample_id);
        neighbours += row + 1 == shuffled_row(0, ROWS, sample_id + 1);
    }
    assert_true(unmoved <= 8 && same_next_epoch <= 8 && same_next_seed <= 8 && neighbours <= 8);
}

static void all_orders_of_four_rows_are_equally_likely(void **state)
{
    (void)state;
    enum { ROWS = 4, ORDERS = 24, EACH = 200 };
    int counts[256] = {0};
    for (int epoch = 0; epoch < ORDERS * EACH; epoch++) {
        int64_t order = 0;
        for (int i = 0; i < ROWS; i++)
            order = order * ROWS + shuffled_row(0, ROWS, epoch * ROWS + i);
        counts[order]++;
    }
    int seen = 0;
    double chi_squared = 0;
    for (int i = 0; i < COUNT_OF(counts); i++)
        if (counts[i]) {
            seen++;
            chi_squared += (double)(counts[i] - EACH) * (counts[i] - EACH) / EACH;
        }
    assert_int_equal(seen, ORDERS);
    assert_true(chi_squared < 49.7); /* the 99.9th percentile for 23 degrees of freedom */
}

static void batches_run_on_across_epochs(void **state)
{
    Dataset *dataset = open_numbered(*state, 3);
    const Sample *plain = take(*state, dataset, (LoaderOptions){.count = 8}, 5);
    const Sample *shuffled = take(*state, dataset, (LoaderOptions){.count = 8, .shuffle = true, .seed = 9}, 5);
    for (int sample_id = 0; sample_id < 40; sample_id++) {
        assert_int_equal(plain[sample_id].left, sample_id % 3);
        assert_int_equal(shuffled[sample_id].left, shuffled_row(9, 3, sample_id));
    }
    dataset_close(dataset);
}

static void a_place_holds_the_same_sample_however_it_is_reached(void **state)
{
    static const struct {
        int64_t first, count, stride;
        int threads;
    } ways[] = {{0, 1, 0, 4}, {0, 7, 0, 2}, {13, 5, 0, 1}, {4, 4, 12, 3}};
    enum { BATCHES = 30 };
    Dataset *dataset = open_numbered(*state, 11);
    LoaderOptions options = {.seed = 3, .shuffle = true, .flip = true, .count = 400};
    const Sample *stream = take(*state, dataset, options, 1);
    for (int i = 0; i < COUNT_OF(ways); i++) {
        options.first = ways[i].first, options.count = ways[i].count;
        options.stride = ways[i].stride, options.threads = ways[i].threads;
        const Sample *got = take(*state, dataset, options, BATCHES);
        for (int64_t batch = 0; batch < BATCHES; batch++)
            assert_memory_equal(got + batch * options.count,
                                stream + options.first + batch * int_max(options.stride, options.count),
                                options.count * sizeof *got);
    }
    dataset_close(dataset);
}

static void half_of_the_samples_are_mirrored(void **state)
{
    enum { COUNT = 4000 };
    Dataset *dataset = open_numbered(*state, 1);
    const Sample *samples = take(*state, dataset, (LoaderOptions){.count = COUNT, .flip = true}, 1);
    int mirrored = 0;
    for (int i = 0; i < COUNT; i++) {
        assert_int_equal(samples[i].left + samples[i].right, 255);
        mirrored += samples[i].left == 255;
    }
    assert_in_range(mirrored, COUNT / 2 - 127, COUNT / 2 + 127); /* four standard deviations */
    dataset_close(dataset);
}

static void a_bad_row_fails_its_own_batch(void **state)
{
    const StoredTensor tokens = {"indices", DTYPE_I32, SHAPE(6, 1, 1), (int32_t[]){0, 1, 2, 3, -4, 5}};
    const char *spoilt = scratch_tensors(*state, "tokens.safetensors", &tokens, 1);
    Dataset *dataset = open_data(data_at("tensors", spoilt));
    Loader *loader = NULL;
    Batch batch;
    Error error;
    assert_ok(loader_open(&loader, dataset, (LoaderOptions){.count = 2, .threads = 3}, &error), error);
    assert_ok(loader_next(loader, &batch, &error), error);
    assert_ok(loader_next(loader, &batch, &error), error);
    assert_refused(loader_next(loader, &batch, &error), error, spoilt);
    loader_close(loader);
    dataset_close(dataset);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_batch_has_one_shape_and_an_epoch_every_row_on_any_ranks),
        SCRATCH_TEST(every_epoch_is_a_permutation),
        SCRATCH_TEST(epochs_and_seeds_give_unrelated_orders),
        SCRATCH_TEST(all_orders_of_four_rows_are_equally_likely),
        SCRATCH_TEST(batches_run_on_across_epochs),
        SCRATCH_TEST(a_place_holds_the_same_sample_however_it_is_reached),
        SCRATCH_TEST(half_of_the_samples_are_mirrored),
        SCRATCH_TEST(a_bad_row_fails_its_own_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
