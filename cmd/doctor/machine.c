/* Describes the machine: what a reader of a bug report would otherwise have to ask for. */
#include "cmd/common/build.h"
#include "cmd/common/command.h"
#include "cmd/doctor/doctor.h"
#include "core/base/host.h"
#include "core/base/integer.h"

#include <glob.h>
#include <inttypes.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

/* By name, since a report is made public and other variables may hold secrets. */
static const char *const variables[] = {
    "CUDA_VISIBLE_DEVICES", "CUDA_LAUNCH_BLOCKING", "FTRAIN_CUDA_LIB",  "FTRAIN_CUDNN",
    "FTRAIN_CUDA_GRAPHS",   "NVIDIA_TF32_OVERRIDE", "NCCL_P2P_DISABLE", "NCCL_IB_DISABLE",
    "NCCL_SOCKET_IFNAME",   "NCCL_NVLS_ENABLE",     "NCCL_ALGO",        "DNNL_MAX_CPU_ISA",
    "OMP_PROC_BIND",
};

static const char *const libraries[] = {"libcuda.", "libcublasLt.", "libcudnn.", "libnvrtc.", "libdnnl.", "libmpi"};

/* What follows `key` on the first line that starts with it, without the punctuation around it. NULL if none does. */
static const char *file_field(Arena *arena, const char *path, const char *key)
{
    FILE *file = fopen(path, "re");
    char line[512], *found = NULL;
    while (file && !found && fgets(line, sizeof line, file))
        if (text_starts_with(line, key)) {
            found = text_copy(arena, line + strlen(key) + strspn(line + strlen(key), " \t:=\""));
            found[strcspn(found, "\"\n")] = '\0';
        }
    if (file)
        fclose(file);
    return found;
}

static void report_field(const Doctor *doctor, const char *label, const char *path, const char *key)
{
    Arena arena = {0};
    const char *value = file_field(&arena, path, key);
    if (value)
        report(doctor, "%-10s%s\n", label, value);
    arena_free(&arena);
}

/* The driver's own files list GPUs that ftrain cannot open, too. */
static void report_driver(const Doctor *doctor)
{
    report_field(doctor, "driver", "/proc/driver/nvidia/version", "NVRM version");
    glob_t found;
    if (glob("/proc/driver/nvidia/gpus/*/information", 0, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc; i++)
            report_field(doctor, "gpu", found.gl_pathv[i], "Model");
    globfree(&found);
}

void report_system(const Doctor *doctor)
{
    struct utsname system = {0};
    uname(&system);
    report(doctor, "ftrain %s, built by compiler version %s\n\n", build_version, __VERSION__);
    report_field(doctor, "system", "/etc/os-release", "PRETTY_NAME");
    report(doctor, "kernel    %s %s on %s\n", system.sysname, system.release, system.machine);
    report_field(doctor, "cpu", "/proc/cpuinfo", "model name");
    report(doctor, "allowed   %d cores, %s\n", host_cores(), text_bytes(host_memory()).text);
    report_driver(doctor);
    report(doctor, "mpi       %s\n", world_library().text);
    for (int i = 0; i < COUNT_OF(variables); i++)
        if (getenv(variables[i]))
            report(doctor, "variable  %s=%s\n", variables[i], getenv(variables[i]));
}

typedef struct {
    const Doctor *doctor;
    const char *prefix;
} Search;

/* The path shows which of several copies was found, and the file that a link leads to often has the full version. */
static int report_library(struct dl_phdr_info *library, size_t size, void *data)
{
    (void)size;
    const Search *search = data;
    if (text_starts_with(basename(library->dlpi_name), search->prefix)) {
        char *path = realpath(library->dlpi_name, NULL);
        report(search->doctor, "library   %s\n", path ? path : library->dlpi_name);
        free(path);
    }
    return 0;
}

void report_libraries(const Doctor *doctor, const char *prefix)
{
    dl_iterate_phdr(report_library, &(Search){doctor, prefix});
}

void report_devices(const Doctor *doctor)
{
    for (int i = 0; i < COUNT_OF(libraries); i++)
        report_libraries(doctor, libraries[i]);
    Arena arena = {0};
    const int size = world_rank_info(doctor->world).size;
    Label *all = ARENA_NEW(&arena, Label, size);
    world_all_gather(doctor->world, &doctor->backend->description, sizeof *all, all);
    for (int rank = 0; rank < size; rank++)
        if (rank == 0 || !text_equal(all[rank].text, all[rank - 1].text))
            report(doctor, "device    %s (%s)%s\n", doctor->backend->name, all[rank].text,
                   rank > 0 ? text_format(&arena, ", from rank %d on", rank) : "");
    report(doctor, "ranks     %d, with %" PRId64 " thread%s each\n", size, doctor->hardware.threads,
           doctor->hardware.threads == 1 ? "" : "s");
    arena_free(&arena);
}
