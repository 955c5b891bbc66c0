/* The team on MPI. Every call that could block is made in its non-blocking form and polled. */
#include "core/team/team.h"

#include "core/base/arena.h"
#include "core/base/host.h"
#include "core/base/integer.h"
#include "core/team/launcher.h"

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

struct Team {
    Arena arena;
    Seat seat;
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

static void raise_alarm(const Team *team)
{
    for (int rank = 0; rank < team->seat.size; rank++) {
        MPI_Request request;
        if (rank != team->seat.rank && MPI_Isend(NULL, 0, MPI_BYTE, rank, 0, team->alarms, &request) == MPI_SUCCESS)
            MPI_Request_free(&request);
    }
}

static bool lower_rank_failed(const Team *team)
{
    int found = 0;
    for (int rank = 0; rank < team->seat.rank && !found; rank++)
        MPI_Iprobe(rank, 0, team->alarms, &found, MPI_STATUS_IGNORE);
    return found;
}

static void print_failure(const Team *team, const Error *error)
{
    Arena arena = {0};
    const char *rank = team->seat.rank == 0 ? "" : text_format(&arena, "rank %d: ", team->seat.rank);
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
static _Noreturn void leave(const Team *team, const Error *error, double patience)
{
    struct {
        int rank, status;
    } lowest = {error ? team->seat.rank : INT_MAX, error ? (int)error->fault : FAULT_SYSTEM};
    const int own_status = lowest.status;
    MPI_Request request;
    MPI_Iallreduce(MPI_IN_PLACE, &lowest, 1, MPI_2INT, MPI_MINLOC, team->alarms, &request);
    if (error && !done_within(&request, SILENCE))
        raise_alarm(team);
    /* Some rank is too busy to listen. The lowest that has failed ends the job, and the rest leave it the time to. */
    if (error && !done_within(&request, patience) && !lower_rank_failed(team)) {
        print_failure(team, error);
        end_job(own_status);
    }
    if (!done_within(&request, 3 * PATIENCE))
        end_job(own_status);
    if (lowest.rank == team->seat.rank && error)
        print_failure(team, error);
    fflush(NULL);
    /* A launcher kills the rest as soon as one rank has left, so none leaves before the message is out. */
    MPI_Ibarrier(team->alarms, &request);
    done_within(&request, PATIENCE);
#ifdef MPICH
    /* Its launcher would report the signal by which it killed the slower ranks, unless an abort gives it a status. The
     * pause lets it pass the message on first. */
    usleep(team->seat.rank == 0 ? 100000 : (useconds_t)(1e6 * PATIENCE));
    end_job(lowest.status);
#else
    _exit(lowest.status);
#endif
}

static void heed_alarms(const Team *team)
{
    int raised = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, team->alarms, &raised, MPI_STATUS_IGNORE);
    if (raised)
        leave(team, NULL, PATIENCE);
}

void team_fail(Team *team, const Error *error)
{
    if (team->seat.size > 1)
        leave(team, error, PATIENCE);
    /* A launcher may kill the first task when another leaves, so the others give it time to speak. */
    if (team->bystander)
        sleep(1);
    else
        print_failure(team, error);
    team_close(team);
}

/* ---- Stalls ---- */

void team_watch(Team *team, double seconds, Label work)
{
    team->watch = (Watch){.limit = seconds, .work = work};
}

static void end_wait(Team *team)
{
    team->watch.waited = team->watch.polled_at = 0;
}

/* For each poll that finds `what` unfinished. `peer` is the rank whose message it lacks, or -1 if that is not known. */
static void keep_waiting(Team *team, const char *what, int peer)
{
    if (team->seat.size == 1)
        return;
    heed_alarms(team);
    Watch *watch = &team->watch;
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
    leave(team, &error, SILENCE);
}

/* ---- Opening and closing ---- */

static void start_mpi(Team *team)
{
    int provided = 0;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    team->started = true;
    MPI_Comm_rank(MPI_COMM_WORLD, &team->seat.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &team->seat.size);
    MPI_Comm_dup(MPI_COMM_WORLD, &team->alarms);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &team->machine);
    MPI_Comm_rank(team->machine, &team->seat.local_rank);
    MPI_Comm_size(team->machine, &team->seat.local_size);
}

Team *team_alone(Arena *arena)
{
    return arena_copy(arena, &(Team){.seat = {.size = 1, .local_size = 1}}, sizeof(Team));
}

bool team_open(Team **out, Error *error)
{
    Arena arena = {0};
    Team *team = *out = team_alone(&arena);
    team->arena = arena;
    const Launcher launcher = launcher_find();
    if (launcher.tasks == 1)
        return true;
    start_mpi(team);
    if (team->seat.rank > 0)
        notes_mute();
    if (team->seat.size > 1 || (launcher.tasks == 0 && launcher.task == 0))
        return true;
    team->bystander = launcher.task > 0 && launcher.tasks > 0;
    const char *count = launcher.tasks ? text_format(&team->arena, "%d", launcher.tasks) : "several";
    return error_input(error,
                       "%s started %s tasks, but MPI sees only one, so each would run alone; use the mpirun of the MPI "
                       "that ftrain was built with, or give srun --mpi=pmix or --mpi=pmi2",
                       launcher.name, count);
}

void team_close(Team *team)
{
    team_barrier(team);
    if (team->started) {
        MPI_Comm_free(&team->machine);
        MPI_Comm_free(&team->alarms);
        MPI_Finalize();
    }
    arena_free(&team->arena);
}

Label team_library(void)
{
    char version[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length = 0;
    MPI_Get_library_version(version, &length);
    Label label;
    snprintf(label.text, sizeof label.text, "%.*s", (int)int_min(80, (int64_t)strcspn(version, ",\n")), version);
    return label;
}

Seat team_seat(const Team *team)
{
    return team->seat;
}

/* ---- Messages. MPI's own errors are left fatal, which ends the whole job. ---- */

static bool is_done(MPI_Request *request)
{
    /* One that is done becomes null, and counts as done from then on. */
    int done = 0;
    MPI_Test(request, &done, MPI_STATUS_IGNORE);
    return done;
}

static void await(Team *team, MPI_Request request, const char *what)
{
    for (int64_t polls = 0; !is_done(&request); polls++) {
        keep_waiting(team, what, -1);
        pause_after(polls);
    }
    heed_alarms(team);
    end_wait(team);
}

void team_barrier(Team *team)
{
    team_any(team, 0);
}

void team_broadcast(Team *team, void *bytes, int64_t size)
{
    for (int64_t at = 0; at < size && team->seat.size > 1; at += LARGEST_MESSAGE) {
        MPI_Request request;
        MPI_Ibcast((char *)bytes + at, (int)int_min(size - at, LARGEST_MESSAGE), MPI_BYTE, 0, MPI_COMM_WORLD, &request);
        await(team, request, "a broadcast between the hosts");
    }
}

static void gather(Team *team, MPI_Comm among, const void *mine, int64_t size, void *all)
{
    assert(size <= LARGEST_MESSAGE);
    if (team->seat.size == 1) {
        memcpy(all, mine, (size_t)size);
        return;
    }
    MPI_Request request;
    MPI_Iallgather(mine, (int)size, MPI_BYTE, all, (int)size, MPI_BYTE, among, &request);
    await(team, request, "an all_gather between the hosts");
}

void team_gather(Team *team, const void *mine, int64_t size, void *all)
{
    gather(team, MPI_COMM_WORLD, mine, size, all);
}

void team_gather_locally(Team *team, const void *mine, int64_t size, void *all)
{
    gather(team, team->machine, mine, size, all);
}

static void reduce(Team *team, void *number, MPI_Datatype type, MPI_Op op)
{
    if (team->seat.size == 1)
        return;
    MPI_Request request;
    MPI_Iallreduce(MPI_IN_PLACE, number, 1, type, op, MPI_COMM_WORLD, &request);
    await(team, request, "an all_reduce between the hosts");
}

unsigned team_any(Team *team, unsigned bits)
{
    reduce(team, &bits, MPI_UNSIGNED, MPI_BOR);
    return bits;
}

int64_t team_least(Team *team, int64_t number)
{
    reduce(team, &number, MPI_INT64_T, MPI_MIN);
    return number;
}

bool team_agrees(Team *team, int64_t number)
{
    const int64_t least = team_least(team, number);
    return -team_least(team, -number) == least;
}

uint64_t team_sum(Team *team, uint64_t number)
{
    reduce(team, &number, MPI_UINT64_T, MPI_SUM);
    return number;
}

static MPI_Request *next_request(Team *team, int peer)
{
    LIST_PUSH(&team->arena, team->posted, (Message){MPI_REQUEST_NULL, peer});
    return &team->posted.items[team->posted.count - 1].request;
}

void team_name_messages(Team *team, const char *name)
{
    team->purpose = name;
}

void team_send(Team *team, int to, const void *bytes, int64_t size)
{
    for (int64_t at = 0; at < size; at += LARGEST_MESSAGE)
        MPI_Isend((const char *)bytes + at, (int)int_min(size - at, LARGEST_MESSAGE), MPI_BYTE, to, 0, MPI_COMM_WORLD,
                  next_request(team, to));
}

void team_receive(Team *team, int from, void *bytes, int64_t size)
{
    for (int64_t at = 0; at < size; at += LARGEST_MESSAGE)
        MPI_Irecv((char *)bytes + at, (int)int_min(size - at, LARGEST_MESSAGE), MPI_BYTE, from, 0, MPI_COMM_WORLD,
                  next_request(team, from));
}

bool team_poll(Team *team)
{
    for (int64_t i = 0; i < team->posted.count; i++) {
        Message *message = &team->posted.items[i];
        if (!is_done(&message->request)) {
            keep_waiting(team, team->purpose ? team->purpose : "the gathering of samples", message->peer);
            return false;
        }
    }
    if (team->posted.count > 0)
        end_wait(team);
    team->posted.count = 0;
    team->purpose = NULL;
    /* With nothing posted, the caller may be waiting for messages that do not pass through the host. */
    keep_waiting(team, "the device's work and collectives", -1);
    return true;
}

void team_wait(Team *team)
{
    for (int64_t polls = 0; !team_poll(team); polls++)
        pause_after(polls);
}
