/* Saves the environment before a test, and puts it back afterwards. */
#include "tests/cuda/environment.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static NameList saved;

int environment_setup(void **state)
{
    const int status = scratch_setup(state);
    Scratch *scratch = *state;
    saved = (NameList){0};
    for (char **entry = environ; *entry; entry++)
        LIST_PUSH(&scratch->arena, saved, text_copy(&scratch->arena, *entry));
    tiny_setup(scratch, "labels");
    return status;
}

int environment_teardown(void **state)
{
    Scratch *scratch = *state;
    clearenv();
    for (int64_t i = 0; i < saved.count; i++) {
        char *value = text_copy(&scratch->arena, saved.items[i]);
        const char *name = strsep(&value, "=");
        setenv(name, value, 1);
    }
    return scratch_teardown(state);
}

const char *built_path(Scratch *scratch, const char *name)
{
    char *program = text_copy(&scratch->arena, repository_path(scratch, "/proc/self/exe"));
    return repository_path(scratch, path_join(&scratch->arena, dirname(dirname(program)), name));
}

Scratch *simulate_by_default(Scratch *scratch)
{
    if (!getenv("FTRAIN_CUDA_LIB"))
        setenv("FTRAIN_CUDA_LIB", built_path(scratch, "libftrain-cuda-sim.so"), 1);
    return scratch;
}
