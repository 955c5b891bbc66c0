/* Loads cuDNN and NVRTC, and passes on the calls that cudnn-frontend makes. The frontend's own way of loading is no use
 * here: it wants a shared CUDA runtime, and refuses a machine that has two. */
#include "core/cuda/cudnn/library.h"

#include <cudnn.h>
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <nvrtc.h>
#include <stdio.h>

/* The functions below have NVIDIA's signatures, and so cannot be handed these. */
static void *cudnn, *nvrtc;

/* `folder` is relative to that of a library which is loaded. */
static void *load_near(void *library, const char *folder, const char *name)
{
    char origin[PATH_MAX], path[2 * PATH_MAX];
    if (dlinfo(library, RTLD_DI_ORIGIN, origin) != 0)
        return NULL;
    snprintf(path, sizeof path, "%s/%s/%s", origin, folder, name);
    return dlopen(path, RTLD_NOW);
}

/* NVRTC and cuDNN each open other parts of themselves by name, and do not search our run path. They get those that are
 * loaded already. cuDNN would abort the process for lack of its part. */
static bool load_part(void *library, const char *name)
{
    return load_near(library, ".", name) || dlopen(name, RTLD_NOW);
}

/* The one for the CUDA that cuDNN was made for, which need not be ours. pip puts it in a folder beside cuDNN's. */
static bool load_nvrtc(Error *error)
{
    const int cuda = (int)(cudnnGetCudartVersion() / 1000);
    char name[64], packaged[32];
    snprintf(name, sizeof name, "libnvrtc.so.%d", cuda);
    snprintf(packaged, sizeof packaged, "../../cu%d/lib", cuda);
    nvrtc = load_near(cudnn, packaged, name);
    nvrtc = nvrtc ? nvrtc : load_near(cudnn, "../../cuda_nvrtc/lib", name);
    nvrtc = nvrtc ? nvrtc : dlopen(name, RTLD_NOW);
    int major = 0, minor = 0;
    if (nvrtc && nvrtcVersion(&major, &minor) == NVRTC_SUCCESS) {
        snprintf(name, sizeof name, "libnvrtc-builtins.so.%d.%d", major, minor);
        if (load_part(nvrtc, name))
            return true;
    }
    return error_input(error, "cuDNN needs the NVRTC of CUDA %d: %s; install it, or name its folder in LD_LIBRARY_PATH",
                       cuda, dlerror());
}

bool cudnn_load(Error *error)
{
    cudnn = dlopen("libcudnn.so.9", RTLD_NOW);
    if (!cudnn || !load_part(cudnn, "libcudnn_graph.so.9"))
        return error_input(error, "cannot load cuDNN: %s; install cuDNN 9, or name its folder in LD_LIBRARY_PATH",
                           dlerror());
    return load_nvrtc(error);
}

/* `absent` is the answer of a version that lacks the function. An address is kept, since each launch makes
 * several calls. */
#define FORWARD(library, Result, absent, name, parameters, ...)                                                        \
    Result name parameters                                                                                             \
    {                                                                                                                  \
        static __typeof__(name) *function;                                                                             \
        if (!function)                                                                                                 \
            function = dlsym(library, #name);                                                                          \
        return function ? function(__VA_ARGS__) : absent;                                                              \
    }
#define CUDNN(...) FORWARD(cudnn, cudnnStatus_t, CUDNN_STATUS_NOT_SUPPORTED, __VA_ARGS__)
#define NVRTC(...) FORWARD(nvrtc, nvrtcResult, NVRTC_ERROR_INTERNAL_ERROR, __VA_ARGS__)

typedef cudnnBackendDescriptor_t Descriptor;
typedef cudnnBackendAttributeName_t Name;
typedef cudnnBackendAttributeType_t Type;

/* The frontend names the filters' functions, which cuDNN has deprecated. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

// clang-format off
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
FORWARD(cudnn, size_t, 0, cudnnGetVersion, (void), )
FORWARD(cudnn, size_t, 0, cudnnGetCudartVersion, (void), )
FORWARD(cudnn, const char *, "", cudnnGetErrorString, (cudnnStatus_t a), a)
FORWARD(cudnn, void, (void)0, cudnnGetLastErrorString, (char *a, size_t b), a, b)
CUDNN(cudnnCreate, (cudnnHandle_t *a), a)
CUDNN(cudnnDestroy, (cudnnHandle_t a), a)
CUDNN(cudnnGetStream, (cudnnHandle_t a, cudaStream_t *b), a, b)
CUDNN(cudnnSetStream, (cudnnHandle_t a, cudaStream_t b), a, b)
CUDNN(cudnnBackendCreateDescriptor, (cudnnBackendDescriptorType_t a, Descriptor *b), a, b)
CUDNN(cudnnBackendDestroyDescriptor, (Descriptor a), a)
CUDNN(cudnnBackendFinalize, (Descriptor a), a)
CUDNN(cudnnBackendExecute, (cudnnHandle_t a, Descriptor b, Descriptor c), a, b, c)
CUDNN(cudnnBackendSetAttribute, (Descriptor a, Name b, Type c, int64_t d, const void *e), a, b, c, d, e)
CUDNN(cudnnBackendGetAttribute, (Descriptor a, Name b, Type c, int64_t d, int64_t *e, void *f), a, b, c, d, e, f)
CUDNN(cudnnCreateFilterDescriptor, (cudnnFilterDescriptor_t *a), a)
CUDNN(cudnnDestroyFilterDescriptor, (cudnnFilterDescriptor_t a), a)
CUDNN(cudnnSetFilterNdDescriptor,
      (cudnnFilterDescriptor_t a, cudnnDataType_t b, cudnnTensorFormat_t c, int d, const int *e), a, b, c, d, e)
CUDNN(cudnnReorderFilterAndBias, (cudnnHandle_t a, cudnnFilterDescriptor_t b, cudnnReorderType_t c, const void *d,
                                  void *e, int f, const void *g, void *h), a, b, c, d, e, f, g, h)
NVRTC(nvrtcVersion, (int *a, int *b), a, b)
NVRTC(nvrtcCreateProgram, (nvrtcProgram *a, const char *b, const char *c, int d, const char *const *e,
                           const char *const *f), a, b, c, d, e, f)
NVRTC(nvrtcDestroyProgram, (nvrtcProgram *a), a)
NVRTC(nvrtcCompileProgram, (nvrtcProgram a, int b, const char *const *c), a, b, c)
NVRTC(nvrtcGetProgramLogSize, (nvrtcProgram a, size_t *b), a, b)
NVRTC(nvrtcGetProgramLog, (nvrtcProgram a, char *b), a, b)
NVRTC(nvrtcGetCUBINSize, (nvrtcProgram a, size_t *b), a, b)
NVRTC(nvrtcGetCUBIN, (nvrtcProgram a, char *b), a, b)
NVRTC(nvrtcGetPTXSize, (nvrtcProgram a, size_t *b), a, b)
NVRTC(nvrtcGetPTX, (nvrtcProgram a, char *b), a, b)
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
// clang-format on
