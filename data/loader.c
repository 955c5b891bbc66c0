/* A ring of batches. Workers claim them in order and fill them side by side; the reader takes them in order. */
#include "data/loader.h"

#include "core/base/integer.h"
#include "core/base/philox.h"

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

typedef struct {
    Batch batch;
    int64_t number; /* of the batch that is complete here, or -1 */
    bool good;
    Error error;
} Slot;

struct Loader {
    Arena arena; /* owns the loader itself */
    const Dataset *dataset;
    LoaderOptions options;
    Slot *slots; /* batch n goes in slot n % slot_count */
    int64_t slot_count;
    LIST(pthread_t) workers;
    atomic_bool closing;

    pthread_mutex_t lock; /* guards the slots' numbers and all below */
    pthread_cond_t changed;
    int64_t claimed; /* batches that workers have begun */
    int64_t current; /* the batch that the reader holds or waits for; the slots of earlier ones are free */
};

/* The swap-or-not shuffle of Hoang, Morris and Rogaway. Each round pairs the rows off around a random pivot and tosses
 * a coin for each pair, so it is a permutation of any number of rows, and one row's fate needs no table. */
int64_t shuffled_row(uint64_t seed, int64_t rows, int64_t sample_id)
{
    enum { ROUNDS = 64 };
    const uint64_t epoch = (uint64_t)(sample_id / rows);
    int64_t row = sample_id % rows;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        const Philox bits = philox_draw(seed, PURPOSE_SHUFFLE, epoch, round);
        const int64_t pivot = (int64_t)(((uint64_t)bits.word[0] << 32 | bits.word[1]) % (uint64_t)rows);
        const int64_t partner = pivot >= row ? pivot - row : pivot - row + rows;
        const uint64_t pair = (uint64_t)int_max(row, partner);
        if (philox_draw(seed, PURPOSE_SHUFFLE, epoch, (pair + 1) * ROUNDS + round).word[0] & 1)
            row = partner;
    }
    return row;
}

static int64_t shape_count_of(const Dataset *dataset, const LoaderOptions *options)
{
    return options->all_shapes ? dataset_shape_count(dataset) : 1;
}

static int64_t batches_of_shape(const Loader *loader, int64_t shape)
{
    return divide_up(dataset_visits(dataset_of_shape(loader->dataset, shape)), loader->options.stride);
}

/* Gives the batch its shape, and returns where in that shape's own stream it begins. */
static int64_t choose_shape(const Loader *loader, Batch *batch)
{
    const LoaderOptions *options = &loader->options;
    const int64_t shapes = shape_count_of(loader->dataset, options);
    if (shapes <= 1)
        return batch->first;
    int64_t batches = batches_of_shape(loader, 0);
    for (int64_t shape = 1; shape < shapes; shape++)
        batches += batches_of_shape(loader, shape);
    const int64_t step = (batch->first - options->within) / options->stride;
    const uint64_t seed = philox_draw(options->seed, PURPOSE_SHAPE, 0, 0).word[0];
    int64_t turn = options->shuffle ? shuffled_row(seed, batches, step) : step % batches;
    for (batch->shape = 0; turn >= batches_of_shape(loader, batch->shape); batch->shape++)
        turn -= batches_of_shape(loader, batch->shape);
    batch->schema = &options->schema[batch->shape];
    return (step / batches * batches_of_shape(loader, batch->shape) + turn) * options->stride + options->within;
}

static View draw_view(const LoaderOptions *options, uint64_t sample_id)
{
    const uint64_t seed = options->seed;
    const double along = philox_uniform(philox_draw(seed, PURPOSE_CROP, sample_id, 0).word[0]);
    return (View){
        options->flip && philox_draw(seed, PURPOSE_FLIP, sample_id, 0).word[0] & 1, options->slide ? 2 * along - 1 : 0,
        philox_uniform(philox_draw(seed, PURPOSE_CONDITION, sample_id, 0).word[0]) < options->caption_dropout};
}

static bool fill(Loader *loader, Batch *batch, int64_t number, Error *error)
{
    const LoaderOptions *options = &loader->options;
    batch->first = options->first + number * options->stride;
    const int64_t start = choose_shape(loader, batch);
    const Dataset *dataset = dataset_of_shape(loader->dataset, batch->shape);
    const int64_t visits = dataset_visits(dataset);
    for (int64_t i = 0; i < batch->count && !loader->closing; i++) {
        const int64_t visit = options->shuffle ? shuffled_row(options->seed, visits, start + i) : (start + i) % visits;
        const View view = draw_view(options, (uint64_t)(batch->first + i));
        if (!dataset_read(dataset, dataset_visited_row(dataset, visit), view, batch, i, error))
            return false;
    }
    return true;
}

static void *work(void *argument)
{
    Loader *loader = argument;
    pthread_mutex_lock(&loader->lock);
    while (!loader->closing) {
        if (loader->claimed >= loader->current + loader->slot_count) {
            pthread_cond_wait(&loader->changed, &loader->lock);
            continue;
        }
        const int64_t number = loader->claimed++;
        Slot *slot = &loader->slots[number % loader->slot_count];
        pthread_mutex_unlock(&loader->lock);
        slot->good = fill(loader, &slot->batch, number, &slot->error);
        pthread_mutex_lock(&loader->lock);
        slot->number = number;
        pthread_cond_broadcast(&loader->changed);
    }
    pthread_mutex_unlock(&loader->lock);
    return NULL;
}

/* With room in each column for the largest shape. */
static Batch largest_batch(Arena *arena, const Dataset *dataset, const LoaderOptions *options)
{
    Batch batch = {.schema = options->schema, .count = options->count};
    for (int column = 0; column < SCHEMA_MAX_COLUMNS; column++) {
        int64_t bytes = 0;
        for (const Schema *schema = options->schema; schema < options->schema + shape_count_of(dataset, options);
             schema++)
            bytes = int_max(bytes, column < schema->column_count ? column_bytes(&schema->columns[column]) : 0);
        batch.columns[column] = bytes ? arena_alloc(arena, (size_t)batch.count, (size_t)bytes) : NULL;
    }
    return batch;
}

static Loader *loader_new(const Dataset *dataset, LoaderOptions options)
{
    Arena arena = {0};
    Loader *loader = ARENA_NEW(&arena, Loader, 1);
    /* One for each worker, one that the reader holds, and one ready. */
    loader->slot_count = options.threads + 2;
    loader->slots = ARENA_NEW(&arena, Slot, loader->slot_count);
    for (int64_t i = 0; i < loader->slot_count; i++)
        loader->slots[i] = (Slot){largest_batch(&arena, dataset, &options), .number = -1};
    loader->arena = arena;
    loader->dataset = dataset;
    loader->options = options;
    loader->current = -1;
    pthread_mutex_init(&loader->lock, NULL);
    pthread_cond_init(&loader->changed, NULL);
    return loader;
}

bool loader_open(Loader **out, const Dataset *dataset, LoaderOptions options, Error *error)
{
    assert(options.first >= 0 && options.count > 0 && options.stride >= 0 && options.threads >= 0);
    options.schema = options.schema ? options.schema : dataset_schema(dataset);
    options.stride = options.stride ? options.stride : options.count;
    options.threads = options.threads ? options.threads : 1;
    *out = NULL;
    Loader *loader = loader_new(dataset, options);
    for (int i = 0; i < options.threads; i++) {
        pthread_t worker = 0;
        const int failure = pthread_create(&worker, NULL, work, loader);
        if (failure) {
            loader_close(loader);
            return error_system(error, "cannot start a thread to read data: %s", strerror(failure));
        }
        LIST_PUSH(&loader->arena, loader->workers, worker);
    }
    *out = loader;
    return true;
}

bool loader_next(Loader *loader, Batch *out, Error *error)
{
    pthread_mutex_lock(&loader->lock);
    loader->current++;
    pthread_cond_broadcast(&loader->changed);
    const Slot *slot = &loader->slots[loader->current % loader->slot_count];
    while (slot->number != loader->current)
        pthread_cond_wait(&loader->changed, &loader->lock);
    pthread_mutex_unlock(&loader->lock);
    if (slot->good)
        *out = slot->batch;
    else
        *error = slot->error;
    return slot->good;
}

void loader_close(Loader *loader)
{
    if (!loader)
        return;
    pthread_mutex_lock(&loader->lock);
    loader->closing = true;
    pthread_cond_broadcast(&loader->changed);
    pthread_mutex_unlock(&loader->lock);
    for (int64_t i = 0; i < loader->workers.count; i++)
        pthread_join(loader->workers.items[i], NULL);
    pthread_cond_destroy(&loader->changed);
    pthread_mutex_destroy(&loader->lock);
    arena_free(&loader->arena);
}
