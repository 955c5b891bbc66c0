/* The ranks of a job, and messages between their hosts. MPI is started only under a launcher, and is called from the
 * main thread only. Without a launcher the team is this process alone.
 *
 * Nothing here returns a failure. Every wait listens for word that another rank has failed, and then ends the process
 * as team_fail does. So no rank hangs for one that has gone, and no caller has to agree on errors. */
#pragma once

#include "core/base/text.h"

#include <stdint.h>

typedef struct Team Team;

/* Where a rank sits: in the job, and among those on its machine. */
typedef struct {
    int rank, size, local_rank, local_size;
} Seat;

/* Mutes notes and warnings on every rank but the first. Refuses a launch that MPI sees only a part of. `*out` is set
 * even then, for team_fail. */
bool team_open(Team **out, Error *error);
/* This process by itself, whatever started it. It is not closed. */
Team *team_alone(Arena *arena);
/* Waits for all ranks. */
void team_close(Team *team);
/* Ends every rank with the error's status. Of those that failed, only the lowest prints its message. It returns only in
 * a team of one, which it has closed. */
void team_fail(Team *team, const Error *error);

/* The MPI library's name and version. It does not start MPI. */
Label team_library(void);

Seat team_seat(const Team *team);

/* The first rank alone prints, and writes the files that are not written in parallel. */
static inline bool team_leads(const Team *team)
{
    return team_seat(team).rank == 0;
}

/* From now on, a rank that has waited so many seconds with no message arriving ends the job, and says that it was
 * during `work`, such as "step 7". With 0, as at first, it waits for ever. */
void team_watch(Team *team, double seconds, Label work);

/* ---- Small messages. All ranks make these calls together, and they return when they are done. ---- */

void team_barrier(Team *team);
/* From the first rank to all. */
void team_broadcast(Team *team, void *bytes, int64_t size);
/* Every rank's `size` bytes, in the order of the ranks, into `all` on every rank. */
void team_gather(Team *team, const void *mine, int64_t size, void *all);
/* The same among the ranks of one machine. */
void team_gather_locally(Team *team, const void *mine, int64_t size, void *all);
/* The bits that any rank has set. */
unsigned team_any(Team *team, unsigned bits);
int64_t team_least(Team *team, int64_t number);
/* Whether all have the same. It is not INT64_MIN. */
bool team_agrees(Team *team, int64_t number);
/* Modulo 2^64. */
uint64_t team_sum(Team *team, uint64_t number);

/* ---- Messages of any size, between two ranks. They arrive in the order in which they are posted, and move only while
 * both ranks poll. An empty one is not sent. ---- */

void team_send(Team *team, int to, const void *bytes, int64_t size);
void team_receive(Team *team, int from, void *bytes, int64_t size);
/* Names what the messages now posted are for, should they stall. The text must last. */
void team_name_messages(Team *team, const char *name);
/* Whether all that were posted are done. It listens too, so it is worth calling even if none is. */
bool team_poll(Team *team);
void team_wait(Team *team);
