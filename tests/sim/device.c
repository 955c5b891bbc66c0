/* The simulated machine as the runtime describes it, its settings, and the ways in which a call fails. */
#include "tests/sim/block.h"
#include "tests/sim/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* Few, so that small tests reach the loops that kernels use when there is more work than there are blocks. */
enum { MULTIPROCESSORS = 2 };

static cudaError_t last_error;
static int current_device;

void sim_fail(const char *format, ...)
{
    fputs("simulator: ", stderr);
    if (sim_scope.op)
        fprintf(stderr, "in %s: ", sim_scope.op);
    if (sim_clock.running) {
        const uint3 block = sim_block_index(), thread = sim_thread_index();
        fprintf(stderr, "block (%u, %u), thread (%u, %u): ", block.x, block.y, thread.x, thread.y);
    }
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    abort();
}

int64_t sim_setting(const char *name, int64_t fallback)
{
    const char *text = getenv(name);
    if (!text || !*text)
        return fallback;
    char *end = NULL;
    const int64_t value = strtoll(text, &end, 10);
    if (*end)
        sim_fail("%s must be a whole number, not '%s'", name, text);
    return value;
}

bool sim_call_fails(void)
{
    static int64_t calls, chosen;
    const int64_t setting = sim_setting("SIM_FAIL_CALL", 0);
    calls = setting == chosen ? calls + 1 : 1;
    chosen = setting;
    if (calls != chosen)
        return false;
    fprintf(stderr, "simulator: call %lld is made to fail\n", (long long)calls);
    return true;
}

cudaError_t sim_status(cudaError_t status)
{
    if (status != cudaSuccess)
        last_error = status;
    return status;
}

cudaError_t cudaPeekAtLastError(void)
{
    return last_error;
}

cudaError_t cudaGetLastError(void)
{
    const cudaError_t status = last_error;
    last_error = cudaSuccess;
    return status;
}

const char *cudaGetErrorName(cudaError_t status)
{
    switch (status) {
    case cudaSuccess: return "cudaSuccess";
    case cudaErrorMemoryAllocation: return "cudaErrorMemoryAllocation";
    case cudaErrorInsufficientDriver: return "cudaErrorInsufficientDriver";
    case cudaErrorNoDevice: return "cudaErrorNoDevice";
    case cudaErrorInvalidDevice: return "cudaErrorInvalidDevice";
    case cudaErrorInvalidResourceHandle: return "cudaErrorInvalidResourceHandle";
    case cudaErrorStreamCaptureInvalidated: return "cudaErrorStreamCaptureInvalidated";
    default: return "cudaErrorUnknown";
    }
}

const char *cudaGetErrorString(cudaError_t status)
{
    return cudaGetErrorName(status);
}

cudaError_t cudaDriverGetVersion(int *version)
{
    *version = (int)sim_setting("SIM_DRIVER", CUDART_VERSION);
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *version)
{
    *version = CUDART_VERSION;
    return cudaSuccess;
}

/* A driver serves every runtime of its own major version. Without one, the count is left unwritten. */
cudaError_t cudaGetDeviceCount(int *count)
{
    if (sim_setting("SIM_DRIVER", CUDART_VERSION) / 1000 < CUDART_VERSION / 1000)
        return sim_status(cudaErrorInsufficientDriver);
    *count = (int)sim_setting("SIM_DEVICES", 8);
    return sim_status(*count > 0 ? cudaSuccess : cudaErrorNoDevice);
}

static cudaError_t check_device(int device)
{
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status != cudaSuccess)
        return status;
    if (device < 0 || device >= count)
        return sim_status(cudaErrorInvalidDevice);
    return sim_call_fails() ? sim_status(cudaErrorUnknown) : cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
    const cudaError_t status = check_device(device);
    if (status == cudaSuccess)
        current_device = device;
    return status;
}

cudaError_t cudaGetDevice(int *device)
{
    *device = current_device;
    return check_device(current_device);
}

static struct cudaDeviceProp properties_of(int device)
{
    const int capability = (int)sim_setting("SIM_CAPABILITY", 90);
    return (struct cudaDeviceProp){.name = "Simulated GPU",
                                   .uuid = {{'s', 'i', 'm', (char)(sim_setting("SIM_FIRST_DEVICE", 0) + device)}},
                                   .major = capability / 10,
                                   .minor = capability % 10,
                                   .multiProcessorCount = (int)sim_setting("SIM_MULTIPROCESSORS", MULTIPROCESSORS),
                                   .totalGlobalMem = sim_memory_bytes(),
                                   .warpSize = SIM_WARP,
                                   .maxThreadsPerBlock = SIM_MAX_THREADS,
                                   .unifiedAddressing = 1,
                                   .pciBusID = device};
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *out, int device)
{
    const cudaError_t status = check_device(device);
    if (status == cudaSuccess)
        *out = properties_of(device);
    return status;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
{
    const struct cudaDeviceProp properties = properties_of(device);
    switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: *value = properties.major; break;
    case cudaDevAttrComputeCapabilityMinor: *value = properties.minor; break;
    case cudaDevAttrMultiProcessorCount: *value = properties.multiProcessorCount; break;
    default: sim_fail("device attribute %d is not simulated", attribute);
    }
    return check_device(device);
}
