/* The threads that run a kernel's parts. Each part has a thread of its own, but whoever is free takes a part that has
 * not been begun. So a thread that the system has set aside for another process holds nobody up, as it would at the
 * barrier of a parallel region. Results depend on the parts alone, never on who ran them. */
#pragma once

#include "core/base/error.h"

typedef struct Pool Pool;
typedef void PoolWork(const void *context, int part);

/* The caller is one of the threads. */
bool pool_open(Pool **out, int threads, Error *error);
/* Takes NULL too. */
void pool_close(Pool *pool);
/* Returns once every part is done. There are no more parts than threads. */
void pool_run(Pool *pool, int parts, PoolWork *work, const void *context);
