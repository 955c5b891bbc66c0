/* Loads the backend's shared object. It stays loaded, since the CUDA runtime within it cannot safely be unloaded. */
#include "core/cuda/embedded.h"
#include "core/cuda/entry.h"
#include "core/cuda/self_check.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* What the driver's cuInit returns if it is only the toolkit's stub, and if it sees no GPU. */
enum { DRIVER_IS_STUB = 34, DRIVER_HAS_NO_DEVICE = 100 };

static const char *named_library(void)
{
    const char *path = getenv("FTRAIN_CUDA_LIB");
    return path && *path ? path : NULL;
}

static void *load_driver(void)
{
    return dlopen("libcuda.so.1", RTLD_NOW);
}

bool cuda_present(void)
{
    if (named_library())
        return true;
    void *driver = load_driver();
    int (*initialise)(unsigned flags) = driver ? dlsym(driver, "cuInit") : NULL;
    const int status = initialise ? initialise(0) : DRIVER_IS_STUB;
    return status != DRIVER_IS_STUB && status != DRIVER_HAS_NO_DEVICE;
}

static bool load_library(void **out, const char *path, Error *error)
{
    *out = dlopen(path, RTLD_NOW);
    return *out || error_input(error,
                               "cannot load the CUDA backend: %s; install NVIDIA's cuBLAS, or name its folder in "
                               "LD_LIBRARY_PATH",
                               dlerror());
}

/* By its full path, since dlopen would look for a bare name elsewhere. */
static bool load_named(void **out, Error *error)
{
    char path[PATH_MAX];
    if (!realpath(named_library(), path))
        return error_input(error, "FTRAIN_CUDA_LIB names %s: %s; correct it or unset it", named_library(),
                           strerror(errno));
    return load_library(out, path, error);
}

static bool write_embedded(int file, Error *error)
{
    for (const char *next = cuda_embedded_begin; next != cuda_embedded_end;) {
        const ssize_t written = write(file, next, (uintptr_t)cuda_embedded_end - (uintptr_t)next);
        if (written < 0 && errno != EINTR)
            return error_system(error, "cannot unpack the CUDA backend: %s", strerror(errno));
        next += written < 0 ? 0 : written;
    }
    return true;
}

/* Through a file that exists only in memory, so that no folder needs to be writable. */
static bool load_embedded(void **out, Error *error)
{
    if ((uintptr_t)cuda_embedded_begin == (uintptr_t)cuda_embedded_end)
        return error_input(error, "this ftrain was built without the CUDA backend; install the CUDA toolkit, and run "
                                  "make again");
    /* Without a driver, installing any library that is also missing would not help. */
    if (!load_driver())
        return error_input(error, CUDA_NO_DRIVER);
    *out = dlopen("libftrain-cuda.so", RTLD_NOW | RTLD_NOLOAD);
    if (*out)
        return true;
    const int file = memfd_create("ftrain-cuda", MFD_CLOEXEC);
    if (file < 0)
        return error_system(error, "cannot unpack the CUDA backend: %s; name libftrain-cuda.so in FTRAIN_CUDA_LIB",
                            strerror(errno));
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    /* Once loaded it stays open: dlopen knows it by its path, which another file would otherwise come to have. */
    if (write_embedded(file, error) && load_library(out, path, error))
        return true;
    close(file);
    return false;
}

static bool find_entry(const CudaEntry **out, Error *error)
{
    void *library = NULL;
    if (!(named_library() ? load_named(&library, error) : load_embedded(&library, error)))
        return false;
    *out = dlsym(library, "ftrain_cuda");
    return (*out && (*out)->interface == CUDA_INTERFACE) ||
           error_input(error, "FTRAIN_CUDA_LIB does not name the CUDA backend of this version of ftrain; build it "
                              "again, or unset it");
}

bool cuda_open(Backend **out, CudaOptions options, Error *error)
{
    const CudaEntry *entry = NULL;
    Backend *backend = NULL;
    if (!find_entry(&entry, error) || !entry->open(&backend, options, op_descriptor, error))
        return false;
    if (!options.unchecked && !self_check_matmuls(backend, error)) {
        backend->close(backend);
        return false;
    }
    *out = backend;
    return true;
}
