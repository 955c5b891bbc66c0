/* The world, over MPI. Every call that could block is made in its non-blocking form and polled. */
#include "core/world/world.h"

#include "core/base/arena.h"
#include "core/base/host.h"
#include "core/base/integer.h"
#include "core/world/launcher.h"

#include <assert.h>
#include <limits.h>
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { LARGEST_MESSAGE = 1 << 30 }; /* MPI counts in ints */

/* In seconds: how long a rank that has failed waits for the others to fail too before it tells them, and then for
 * them to answer. */
static const double SILENCE = 0.3, PATIENCE = 5;

/* The most that counts as waiting between two polls. A longer gap was spent on work, or with the whole job suspended.
 */
static const double LONGEST_GAP = 1;

typedef struct {
    MPI_Request request;
    int peer;
} Message;

typedef struct {
    double limit, waited, polled_at;
    Label work;
} Watch;

struct World {
    Arena arena;
    RankInfo info;
    bool started;
    bool bystander; /* another task that MPI cannot reach reports the failure */
    MPI_Comm machine, alarms;
    LIST(Message) posted;
    const char *purpose; /* of those, or NULL */
    Watch watch;
};

/* Spinning answers soonest. But where ranks outnumber cores, the one that is waited for may need this core. */
static void pause_after(int64_t polls)
{
    if (polls > 300)
        usleep(20);
}

/* ---- Failure ---- */

static bool done_within(MPI_Request *request, double seconds)
{
    const double deadline = host_seconds() + seconds;
    int done = 0;
    while (MPI_Test(request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done && host_seconds() < deadline)
        usleep(1000);
    return done;
}

static void raise_alarm(const World *world)
{
    for (int rank = 0; rank < world->info.size; rank++) {
        MPI_Request request;
        if (rank != world->info.rank && MPI_Isend(NULL, 0, MPI_BYTE, rank, 0, world->alarms, &request) == MPI_SUCCESS)
            MPI_Request_free(&request);
    }
}

static bool lower_rank_failed(const World *world)
{
    int found = 0;
    for (int rank = 0; rank < world->info.rank && !found; rank++)
        MPI_Iprobe(rank, 0, world->alarms, &found, MPI_STATUS_IGNORE);
    return found;
}

static void print_failure(const World *world, const Error *error)
{
    Arena arena = {0};
    const char *rank = world->info.rank == 0 ? "" : text_format(&arena, "rank %d: ", world->info.rank);
    print_escaped(stderr, text_format(&arena, "ftrain: %s%s\n", rank, error->message));
    arena_free(&arena);
}

static _Noreturn void end_job(int status)
{
    fflush(NULL);
    MPI_Abort(MPI_COMM_WORLD, status);
    _exit(status);
}

/* All ranks meet here, with or without an error of their own. Messages may still be under way, so MPI is not finalised.
 */
static _Noreturn void leave(const World *world, const Error *error, double patience)
{
    struct {
        int rank, status;
    } lowest = {error ? world->info.rank : INT_MAX, error ? (int)error->fault : FAULT_SYSTEM};
    const int own_status = lowest.status;
    MPI_Request request;
    MPI_Iallreduce(MPI_IN_PLACE, &lowest, 1, MPI_2INT, MPI_MINLOC, world->alarms, &request);
    if (error && !done_within(&request, SILENCE))
        raise_alarm(world);
    /* Some rank is too busy to listen. The lowest that has failed ends the job, and the rest leave it the time to. */
    if (error && !done_within(&request, patience) && !lower_rank_failed(world)) {
        print_failure(world, error);
        end_job(own_status);
    }
    if (!done_within(&request, 3 * PATIENCE))
        end_job(own_status);
    if (lowest.rank == world->info.rank && error)
        print_failure(world, error);
    fflush(NULL);
    /* A launcher kills the rest as soon as one rank has left, so none leaves before the message is out. */
    MPI_Ibarrier(world->alarms, &request);
    done_within(&request, PATIENCE);
#ifdef MPICH
    /* Its launcher would report the signal by which it killed the slower ranks, unless an abort gives it a status. The
     * pause lets it pass the message on first. */
    usleep(world->info.rank == 0 ? 100000 : (useconds_t)(1e6 * PATIENCE));
    end_job(lowest.status);
#else
    _exit(lowest.status);
#endif
}

static void heed_alarms(const World *world)
{
    int raised = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, world->alarms, &raised, MPI_STATUS_IGNORE);
    if (raised)
        leave(world, NULL, PATIENCE);
}

void world_fail(World *world, const Error *error)
{
    if (world->info.size > 1)
        leave(world, error, PATIENCE);
    /* A launcher may kill the first task when another leaves, so the others give it time to speak. */
    if (world->bystander)
        sleep(1);
    else
        print_failure(world, error);
    world_close(world);
}

/* ---- Stalls ---- */

void world_watch(World *world, double seconds, Label work)
{
    world->watch = (Watch){.limit = seconds, .work = work};
}

static void end_wait(World *world)
{
    world->watch.waited = world->watch.polled_at = 0;
}

/* For each poll that finds `what` unfinished. `peer` is the rank whose message it lacks, or -1 if that is not known. */
static void keep_waiting(World *world, const char *what, int peer)
{
    if (world->info.size == 1)
        return;
    heed_alarms(world);
    Watch *watch = &world->watch;
    const double now = host_seconds();
    watch->waited += watch->polled_at > 0 ? fmin(now - watch->polled_at, LONGEST_GAP) : 0;
    watch->polled_at = now;
    if (watch->limit == 0 || watch->waited < watch->limit)
        return;
    Label whom = {"the other ranks"};
    if (peer >= 0)
        snprintf(whom.text, sizeof whom.text, "rank %d", peer);
    Error error;
    error_system(&error,
                 "the job has stalled at %s: this rank waited %g s for %s in %s; run the same command to resume, and "
                 "if it was only slow, raise run.stall_limit",
                 watch->work.text, watch->limit, whom.text, what);
    /* The rank that has stalled will not answer. */
    leave(world, &error, SILENCE);
}

/* ---- Opening and closing ---- */

static void start_mpi(World *world)
{
    int provided = 0;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    world->started = true;
    MPI_Comm_rank(MPI_COMM_WORLD, &world->info.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world->info.size);
    MPI_Comm_dup(MPI_COMM_WORLD, &world->alarms);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &world->machine);
    MPI_Comm_rank(world->machine, &world->info.local_rank);
    MPI_Comm_size(world->machine, &world->info.local_size);
}

World *world_alone(Arena *arena)
{
    return arena_copy(arena, &(World){.info = {.size = 1, .local_size = 1}}, sizeof(World));
}

bool world_open(World **out, Error *error)
{
    Arena arena = {0};
    World *world = *out = world_alone(&arena);
    world->arena = arena;
    const Launcher launcher = launcher_find();
    if (launcher.tasks == 1)
        return true;
    start_mpi(world);
    if (world->info.rank > 0)
        notes_mute();
    if (world->info.size > 1 || (launcher.tasks == 0 && launcher.task == 0))
        return true;
    world->bystander = launcher.task > 0 && launcher.tasks > 0;
    const char *count = launcher.tasks ? text_format(&world->arena, "%d", launcher.tasks) : "several";
    return error_input(error,
                       "%s started %s tasks, but MPI sees only one, so each would run alone; use the mpirun of the MPI "
                       "that ftrain was built with, or give srun --mpi=pmix or --mpi=pmi2",
                       launcher.name, count);
}

void world_close(World *world)
{
    world_barrier(world);
    if (world->started) {
        MPI_Comm_free(&world->machine);
        MPI_Comm_free(&world->alarms);
        MPI_Finalize();
    }
    arena_free(&world->arena);
}

Label world_library(void)
{
    char version[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length = 0;
    MPI_Get_library_version(version, &length);
    Label label;
    snprintf(label.text, sizeof label.text, "%.*s", (int)int_min(80, (int64_t)strcspn(version, ",\n")), version);
    return label;
}

RankInfo world_rank_info(const World *world)
{
    return world->info;
}

/* ---- Messages. MPI's own errors are left fatal, which ends the whole job. ---- */

static bool is_done(MPI_Request *request)
{
    /* One that is done becomes null, and counts as done from then on. */
    int done = 0;
    MPI_Test(request, &done, MPI_STATUS_IGNORE);
    return done;
}

static void await(World *world, MPI_Request request, const char *what)
{
    for (int64_t polls = 0; !is_done(&request); polls++) {
        keep_waiting(world, what, -1);
        pause_after(polls);
    }
    heed_alarms(world);
    end_wait(world);
}

void world_barrier(World *world)
{
    world_any(world, 0);
}

void world_broadcast(World *world, void *bytes, int64_t size)
{
    for (int64_t at = 0; at < size && world->info.size > 1; at += LARGEST_MESSAGE) {
        MPI_Request request;
        MPI_Ibcast((char *)bytes + at, (int)int_min(size - at, LARGEST_MESSAGE), MPI_BYTE, 0, MPI_COMM_WORLD, &request);
        await(world, request, "a broadcast between the hosts");
    }
}

static void gather(World *world, MPI_Comm among, const void *mine, int64_t size, void *all)
{
    assert(size <= LARGEST_MESSAGE);
    if (world->info.size == 1) {
        memcpy(all, mine, (size_t)size);
        return;
    }
    MPI_Request request;
    MPI_Iallgather(mine, (int)size, MPI_BYTE, all, (int)size, MPI_BYTE, among, &request);
    await(world, request, "an all_gather between the hosts");
}

void world_all_gather(World *world, const void *mine, int64_t size, void *all)
{
    gather(world, MPI_COMM_WORLD, mine, size, all);
}

void world_all_gather_local(World *world, const void *mine, int64_t size, void *all)
{
    gather(world, world->machine, mine, size, all);
}

static void reduce(World *world, void *number, MPI_Datatype type, MPI_Op op)
{
    if (world->info.size == 1)
        return;
    MPI_Request request;
    MPI_Iallreduce(MPI_IN_PLACE, number, 1, type, op, MPI_COMM_WORLD, &request);
    await(world, request, "an all_reduce between the hosts");
}

unsigned world_any(World *world, unsigned bits)
{
    reduce(world, &bits, MPI_UNSIGNED, MPI_BOR);
    return bits;
}

int64_t world_min(World *world, int64_t number)
{
    reduce(world, &number, MPI_INT64_T, MPI_MIN);
    return number;
}

bool world_agrees(World *world, int64_t number)
{
    const int64_t least = world_min(world, number);
    return -world_min(world, -number) == least;
}

uint64_t world_sum(World *world, uint64_t number)
{
    reduce(world, &number, MPI_UINT64_T, MPI_SUM);
    return number;
}

static MPI_Request *next_request(World *world, int peer)
{
    LIST_PUSH(&world->arena, world->posted, (Message){MPI_REQUEST_NULL, peer});
    return &world->posted.items[world->posted.count - 1].request;
}

void world_name_messages(World *world, const char *name)
{
    world->purpose = name;
}

void world_send(World *world, int to, const void *bytes, int64_t size)
{
    for (int64_t at = 0; at < size; at += LARGEST_MESSAGE)
        MPI_Isend((const char *)bytes + at, (int)int_min(size - at, LARGEST_MESSAGE), MPI_BYTE, to, 0, MPI_COMM_WORLD,
                  next_request(world, to));
}

void world_receive(World *world, int from, void *bytes, int64_t size)
{
    for (int64_t at = 0; at < size; at += LARGEST_MESSAGE)
        MPI_Irecv((char *)bytes + at, (int)int_min(size - at, LARGEST_MESSAGE), MPI_BYTE, from, 0, MPI_COMM_WORLD,
                  next_request(world, from));
}

bool world_poll(World *world)
{
    for (int64_t i = 0; i < world->posted.count; i++) {
        Message *message = &world->posted.items[i];
        if (!is_done(&message->request)) {
            keep_waiting(world, world->purpose ? world->purpose : "the gathering of samples", message->peer);
            return false;
        }
    }
    if (world->posted.count > 0)
        end_wait(world);
    world->posted.count = 0;
    world->purpose = NULL;
    /* With nothing posted, the caller may be waiting for messages that do not pass through the host. */
    keep_waiting(world, "the device's work and collectives", -1);
    return true;
}

void world_wait(World *world)
{
    for (int64_t polls = 0; !world_poll(world); polls++)
        pause_after(polls);
}
