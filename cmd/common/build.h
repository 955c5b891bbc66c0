/* What this binary was built from and with, and what was installed beside it. */
#pragma once

#include "core/base/arena.h"

#include <stdio.h>

/* With the commit. */
extern const char build_version[];

/* For --version: the version, then a line each for the commit, the backends and MPI. */
void build_print(FILE *out);
/* The folder of example configs, whether the binary is installed or lies in a checkout. NULL if there is none. */
const char *build_configs(Arena *arena);
