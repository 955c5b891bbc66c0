/* Checks the driver and the GPU, and says what to do about each way in which they fall short. */
#include "core/cuda/device.h"

#include "core/cuda/cuda.h"
#include "core/cuda/cudnn/choice.h"
#include "core/cuda/entry.h"
#include "core/cuda/gemm.h"

#include <cublasLt.h>
#include <stdio.h>
#include <stdlib.h>

/* The oldest that the kernels are compiled for: Volta, which CUDA 13 has dropped, or else Turing. */
enum { VOLTA = 70, TURING = 75, OLDEST_CAPABILITY = CUDART_VERSION < 13000 ? VOLTA : TURING };

static const char *remedy_for(cudaError_t status)
{
    switch (status) {
    case cudaErrorNoDevice: return "; check nvidia-smi and CUDA_VISIBLE_DEVICES";
    case cudaErrorStubLibrary: return "; take the toolkit's stubs folder out of LD_LIBRARY_PATH";
    case cudaErrorSystemDriverMismatch: return "; if the driver was just updated, restart the machine";
    case cudaErrorCompatNotSupportedOnDevice: return "; take the cuda/compat folder out of the library path";
    case cudaErrorSystemNotReady: return "; check that nvidia-fabricmanager is running";
    case cudaErrorDevicesUnavailable: return "; another process holds the GPU, so choose one with CUDA_VISIBLE_DEVICES";
    case cudaErrorMemoryAllocation: return "; see with nvidia-smi what else is using the GPU";
    case cudaErrorNoKernelImageForDevice: return "; build ftrain again without CUDA_ARCHS";
    case cudaErrorUnsupportedPtxVersion: return "; update the NVIDIA driver";
    default: return "";
    }
}

bool gpu_check(cudaError_t status, const char *call, Error *error)
{
    if (status == cudaSuccess)
        return true;
    /* The runtime remembers the status too, and would blame the next launch for it. */
    (void)cudaGetLastError();
    return error_system(error, "%s failed: %s%s", call, cudaGetErrorString(status), remedy_for(status));
}

bool gpu_read_switch(bool *on, const char *variable, const char *what, Error *error)
{
    const char *setting = getenv(variable);
    *on = !setting || text_equal(setting, "1");
    return *on || text_equal(setting, "0") ||
           error_input(error, "%s is \"%s\"; set it to 0 to do without %s, or to 1", variable, setting, what);
}

/* CUDA writes 13.1 as 13010. */
static Label version_text(int version)
{
    Label label;
    snprintf(label.text, sizeof label.text, "%d.%d", version / 1000, version % 1000 / 10);
    return label;
}

static bool find_device(CudaOptions options, int *device, int *driver, Error *error)
{
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (!GPU_CALL(error, cudaDriverGetVersion, driver))
        return false;
    /* The runtime gives one status both for an old driver and for none. */
    if (status == cudaErrorInsufficientDriver && *driver == 0)
        return error_input(error, CUDA_NO_DRIVER);
    if (status == cudaErrorInsufficientDriver)
        return error_input(error,
                           "the NVIDIA driver goes up to CUDA %s, and this ftrain was built with CUDA %s; update the "
                           "driver, or build with an older toolkit",
                           version_text(*driver).text, version_text(CUDART_VERSION).text);
    if (status == cudaErrorNoDevice)
        return error_input(error, "the NVIDIA driver shows no GPU%s", remedy_for(status));
    if (!gpu_check(status, "cudaGetDeviceCount", error))
        return false;
    *device = options.distributed ? options.device % count : options.device;
    return (*device >= 0 && *device < count) || error_input(error, "there is no GPU %d among the %d that are visible%s",
                                                            *device, count, remedy_for(cudaErrorNoDevice));
}

static bool check_capability(const Gpu *gpu, const char *name, CudaOptions options, Error *error)
{
    if (gpu->capability < OLDEST_CAPABILITY)
        return error_input(error, "the %s (sm_%d) is too old for a build with CUDA %s; %s", name, gpu->capability,
                           version_text(CUDART_VERSION).text,
                           gpu->capability >= VOLTA ? "build ftrain with CUDA 12"
                                                    : "choose a newer GPU with CUDA_VISIBLE_DEVICES");
    return !options.needs_bf16 || gpu_multiplies_bf16(gpu) ||
           error_input(error, "the %s (sm_%d) cannot multiply bf16; use run.precision=fp32, or a GPU of sm_%d or later",
                       name, gpu->capability, FIRST_BF16_CAPABILITY);
}

bool device_open(Gpu *gpu, DeviceFacts *facts, CudaOptions options, Error *error)
{
    int device = 0, driver = 0;
    struct cudaDeviceProp properties;
    if (!find_device(options, &device, &driver, error) ||
        !GPU_CALL(error, cudaGetDeviceProperties, &properties, device))
        return false;
    gpu->capability = 10 * properties.major + properties.minor;
    gpu->tf32 = options.tf32 && gpu_multiplies_bf16(gpu);
    gpu->multiprocessors = properties.multiProcessorCount;
    if (!check_capability(gpu, properties.name, options, error) || !GPU_CALL(error, cudaSetDevice, device) ||
        !gpu_gemm_open(gpu, error) || !gpu_cudnn_open(gpu, error))
        return false;

    const int64_t total = (int64_t)properties.totalGlobalMem;
    const size_t cublas = cublasLtGetVersion();
    facts->total_bytes = total;
    facts->memory_bytes = cuda_usable_bytes(total, options.distributed);
    snprintf(facts->description.text, sizeof facts->description.text,
             "%.48s, sm_%d, %.12s, driver for CUDA %.8s, cuBLASLt %d.%d.%d, %.16s", properties.name, gpu->capability,
             text_bytes(total).text, version_text(driver).text, (int)(cublas / 10000), (int)(cublas / 100 % 100),
             (int)(cublas % 100), gpu_cudnn_library(gpu).text);
    return true;
}

void device_close(Gpu *gpu)
{
    gpu_cudnn_close(gpu);
    gpu_gemm_close(gpu);
}
