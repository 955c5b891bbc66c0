/* The Makefile supplies the facts, as macros. */
#include "cmd/common/build.h"

#include "core/base/file.h"
#include "core/base/integer.h"
#include "core/cpu/cpu.h"
#include "core/world/world.h"

#include <limits.h>
#include <stdlib.h>

const char build_version[] = BUILD_VERSION " (commit " BUILD_COMMIT ")";

void build_print(FILE *out)
{
    fprintf(out, "ftrain " BUILD_VERSION "\ncommit  " BUILD_COMMIT "\ncpu     %s\ncuda    " BUILD_CUDA "\nmpi     %s\n",
            cpu_build_text().text, world_library().text);
}

const char *build_configs(Arena *arena)
{
    static const char *const beside[] = {"../share/ftrain/configs", "../configs"};
    char path[PATH_MAX];
    if (!realpath("/proc/self/exe", path))
        return NULL;
    const char *folder = path_parent(arena, path);
    for (int i = 0; i < COUNT_OF(beside); i++)
        if (realpath(path_join(arena, folder, beside[i]), path) &&
            path_is_file(path_join(arena, path, "fashion_flow.yaml")))
            return text_copy(arena, path);
    return NULL;
}
