/* Requests to stop. After stop_listen the signals that end a process, from a terminal or a scheduler, are only noted.
 * A second SIGINT or SIGTERM ends it all the same, but not SIGTERM under a launcher, which sends that by itself. */
#pragma once

#include <stdbool.h>

/* A file of this name in the run folder is a request too. It is removed once it has been granted. */
#define STOP_FILE "STOP"

void stop_listen(void);
bool stop_requested(void);
