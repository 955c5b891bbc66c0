/* Where the ranks of a job are: the table that a launch starts with. */
#pragma once

#include "core/base/text.h"
#include "core/world/world.h"

#include <sched.h>

enum { NO_GPU = -1 };

typedef struct {
    char host[72];
    int gpu;         /* counted among the host's ranks, or NO_GPU */
    cpu_set_t cores; /* that it may run on */
} RankLocation;

/* Where this rank is. */
RankLocation ranks_own_location(int gpu);

/* Lines of rank, host, device and cores, under a heading. Beyond 16 ranks a line stands for a host, and beyond 16 hosts
 * for all the hosts that are used alike. */
const char *ranks_table(Arena *arena, const RankLocation *locations, int count);

/* All ranks call it together. Prints the table, if there are several. */
void ranks_print(World *world, int gpu);
