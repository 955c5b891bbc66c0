/* What any command needs of its process, however it was started. */
#pragma once

#include "core/base/error.h"

/* First of all. Makes closed streams, a reader that has gone, and a file that shrinks under a mapping harmless, or an
 * error with a name. */
void process_prepare(void);
/* Prints a path on stdout: exactly for a program, and safely for a terminal. */
void process_print_path(const char *path);
/* Flushes stdout. It is no failure that nobody reads it any more. */
bool process_flush(Error *error);
