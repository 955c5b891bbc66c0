/* The helpers are the members of one OpenMP region, which lasts as long as the pool. So OMP_PROC_BIND places them, and
 * oneDNN starts no threads under them. */
#include "core/cpu/pool.h"

#include "core/base/arena.h"
#include "core/base/host.h"

#include <assert.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

/* How long a thread watches for something before it sleeps. A helper waits out the short kernels that have one part.
 * The caller soon gives up its core, since a helper that is late is likely to be in need of one. */
static const double HELPER_SECONDS = 500e-6, CALLER_SECONDS = 100e-6;

typedef struct {
    atomic_bool offered;
    char padding[127]; /* a cache line each, and its prefetched neighbour */
} Part;

/* A number that threads wait on. */
typedef struct {
    atomic_uint value, sleepers;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
} Counter;

struct Pool {
    Arena arena;
    int threads;
    pthread_t founder; /* of the region */
    PoolWork *work;
    const void *context;
    Part *parts;
    Counter rounds, finished;
    atomic_bool closing;
};

static void count_up(Counter *counter)
{
    counter->value++;
    if (counter->sleepers == 0)
        return;
    /* Once the mutex has been free, any thread that saw the old value is asleep. */
    pthread_mutex_lock(&counter->mutex);
    pthread_mutex_unlock(&counter->mutex);
    pthread_cond_broadcast(&counter->changed);
}

static unsigned await_change(Counter *counter, unsigned seen, double seconds, bool yields)
{
    for (const double end = host_seconds() + seconds; counter->value == seen && host_seconds() < end;)
        if (yields)
            sched_yield();
    if (counter->value != seen)
        return counter->value;
    pthread_mutex_lock(&counter->mutex);
    counter->sleepers++;
    while (counter->value == seen)
        pthread_cond_wait(&counter->changed, &counter->mutex);
    counter->sleepers--;
    pthread_mutex_unlock(&counter->mutex);
    return counter->value;
}

static bool try_part(Pool *pool, int part)
{
    if (!pool->parts[part].offered || !atomic_exchange(&pool->parts[part].offered, false))
        return false;
    pool->work(pool->context, part);
    count_up(&pool->finished);
    return true;
}

static void try_others(Pool *pool, int own)
{
    for (int step = 1; step < pool->threads; step++)
        try_part(pool, (own + step) % pool->threads);
}

/* By yielding, a helper that shares a core is set aside while it is idle, and seldom in the middle of a part. */
static void help(Pool *pool, int own)
{
    for (unsigned round = 0; !pool->closing;) {
        round = await_change(&pool->rounds, round, HELPER_SECONDS, true);
        if (try_part(pool, own))
            try_others(pool, own);
    }
}

static void *found_region(void *argument)
{
    Pool *pool = argument;
#pragma omp parallel num_threads(pool->threads)
    if (omp_get_thread_num() > 0)
        help(pool, omp_get_thread_num());
    return NULL;
}

void pool_run(Pool *pool, int parts, PoolWork *work, const void *context)
{
    assert(parts <= pool->threads);
    if (parts == 1) {
        work(context, 0);
        return;
    }
    pool->work = work;
    pool->context = context;
    const unsigned goal = pool->finished.value + (unsigned)parts - 1;
    for (int part = 1; part < parts; part++)
        pool->parts[part].offered = true;
    count_up(&pool->rounds);
    work(context, 0);
    try_others(pool, 0);
    for (unsigned finished = pool->finished.value; finished != goal;)
        finished = await_change(&pool->finished, finished, CALLER_SECONDS, false);
}

bool pool_open(Pool **out, int threads, Error *error)
{
    Arena arena = {0};
    Pool *pool = ARENA_NEW(&arena, Pool, 1);
    Part *parts = ARENA_NEW(&arena, Part, threads);
    *pool = (Pool){.arena = arena,
                   .threads = threads,
                   .parts = parts,
                   .rounds = {.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER},
                   .finished = {.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER}};
    const int failure = threads > 1 ? pthread_create(&pool->founder, NULL, found_region, pool) : 0;
    if (failure) {
        arena_free(&arena);
        return error_system(error, "cannot start a thread: %s", strerror(failure));
    }
    *out = pool;
    return true;
}

void pool_close(Pool *pool)
{
    if (!pool)
        return;
    pool->closing = true;
    count_up(&pool->rounds);
    if (pool->threads > 1)
        pthread_join(pool->founder, NULL);
    arena_free(&pool->arena);
}
