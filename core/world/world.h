/* The world: the ranks of a job, and messages between their hosts. MPI is started only under a launcher, and is called
 * from the main thread only. Without a launcher the world is this process alone.
 *
 * Nothing here returns a failure. Every wait listens for word that another rank has failed, and then ends the process
 * as world_fail does. So no rank hangs for one that has gone, and no caller has to agree on errors. */
#pragma once

#include "core/base/text.h"

#include <stdint.h>

typedef struct World World;

/* A rank's number, and how many there are: in the job, and among those on its machine. */
typedef struct {
    int rank, size, local_rank, local_size;
} RankInfo;

/* Mutes notes and warnings on every rank but the first. Refuses a launch that MPI sees only a part of. `*out` is set
 * even then, for world_fail. */
bool world_open(World **out, Error *error);
/* This process by itself, whatever started it. It is not closed. */
World *world_alone(Arena *arena);
/* Waits for all ranks. */
void world_close(World *world);
/* Ends every rank with the error's status. Of those that failed, only the lowest prints its message. It returns only in
 * a world of one, which it has closed. */
void world_fail(World *world, const Error *error);

/* The MPI library's name and version. It does not start MPI. */
Label world_library(void);

RankInfo world_rank_info(const World *world);

/* The first rank alone prints, and writes the files that are not written in parallel. */
static inline bool world_is_root(const World *world)
{
    return world_rank_info(world).rank == 0;
}

/* From now on, a rank that has waited so many seconds with no message arriving ends the job, and says that it was
 * during `work`, such as "step 7". With 0, as at first, it waits for ever. */
void world_watch(World *world, double seconds, Label work);

/* ---- Small messages. All ranks make these calls together, and they return when they are done. ---- */

void world_barrier(World *world);
/* From the first rank to all. */
void world_broadcast(World *world, void *bytes, int64_t size);
/* Every rank's `size` bytes, in the order of the ranks, into `all` on every rank. */
void world_all_gather(World *world, const void *mine, int64_t size, void *all);
/* The same among the ranks of one machine. */
void world_all_gather_local(World *world, const void *mine, int64_t size, void *all);
/* The bits that any rank has set. */
unsigned world_any(World *world, unsigned bits);
int64_t world_min(World *world, int64_t number);
/* Whether all have the same. It is not INT64_MIN. */
bool world_agrees(World *world, int64_t number);
/* Modulo 2^64. */
uint64_t world_sum(World *world, uint64_t number);

/* ---- Messages of any size, between two ranks. They arrive in the order in which they are posted, and move only while
 * both ranks poll. An empty one is not sent. ---- */

void world_send(World *world, int to, const void *bytes, int64_t size);
void world_receive(World *world, int from, void *bytes, int64_t size);
/* Names what the messages now posted are for, should they stall. The text must last. */
void world_name_messages(World *world, const char *name);
/* Whether all that were posted are done. It listens too, so it is worth calling even if none is. */
bool world_poll(World *world);
void world_wait(World *world);
