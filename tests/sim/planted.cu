/* Small CUDA programs, each with a fault that can be switched on, for test_simulator.c.
 *
 *     planted NAME [faulty]
 *
 * It exits 0 if the numbers are right and 1 if they are not, unless the simulator stops it first. */
#include "core/cuda/kernels/launch.cuh"

#include <cublasLt.h>
#include <stdio.h>
#include <string.h>

extern "C" {
#include "tests/sim/memory.h"
}

namespace
{

constexpr int COUNT = 64, BYTES = COUNT * sizeof(float);

/* `in` and `out` lie side by side in one allocation, as in an arena. `in` and `host` hold 0, 1, 2 and so on. */
struct Bench {
    bool faulty;
    cudaStream_t first, second;
    cudaEvent_t event;
    float *in, *out, *host;
};

/* Queues a kernel as an op that reads `in` and writes `out`. */
void launch_op(const Bench &bench, void (*kernel)(float *, float *, bool), int blocks, int threads)
{
    sim_scope = {"the op", 2, {{(uintptr_t)bench.out, BYTES, BYTES, BYTES, SIM_WRITE}}};
    sim_scope.regions[1] = {(uintptr_t)bench.in, BYTES, BYTES, BYTES, SIM_READ};
    launch(kernel, blocks, threads, bench.first, bench.out, bench.in, bench.faulty);
    sim_scope = {};
}

template <typename Expected> bool out_is(const Bench &bench, Expected expected)
{
    float got[COUNT];
    cudaMemcpyAsync(got, bench.out, BYTES, cudaMemcpyDeviceToHost, bench.first);
    cudaDeviceSynchronize();
    for (int i = 0; i < COUNT; i++)
        if (got[i] != (float)expected(i))
            return false;
    return true;
}

bool out_is_in(const Bench &bench)
{
    return out_is(bench, [](int i) { return i; });
}

template <void (*kernel)(float *, float *, bool), int blocks = 1> bool copies(const Bench &bench)
{
    launch_op(bench, kernel, blocks, COUNT / blocks);
    return out_is_in(bench);
}

__global__ void plain(float *out, float *in, bool /*faulty*/)
{
    out[threadIdx.x] = in[threadIdx.x];
}

/* Each thread takes what an earlier one wrote, which happens to work when they run in order. */
__global__ void barrier(float *out, float *in, bool faulty)
{
    __shared__ float staged[COUNT];
    staged[threadIdx.x] = in[threadIdx.x];
    if (!faulty)
        __syncthreads();
    out[threadIdx.x] = staged[threadIdx.x / 2] + staged[(threadIdx.x + 1) / 2];
}

__global__ void divergence(float *out, float *in, bool faulty)
{
    if (!faulty || threadIdx.x < 40)
        __syncthreads();
    plain(out, in, faulty);
}

__global__ void stale_shared(float *out, float *in, bool faulty)
{
    __shared__ float one;
    if (threadIdx.x == 0 && (!faulty || blockIdx.x == 0))
        one = 1;
    __syncthreads();
    const size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = in[i] * one;
}

__global__ void shared_overrun(float *out, float *in, bool faulty)
{
    __shared__ float staged[COUNT];
    staged[threadIdx.x + faulty] = in[threadIdx.x];
    out[threadIdx.x] = staged[threadIdx.x + faulty];
}

__global__ void block_race(float *out, float *in, bool faulty)
{
    const size_t i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = in[i];
    if (faulty && i == COUNT - 1)
        out[0] = 0;
}

/* What it reads too far is never used. */
__global__ void overrun(float *out, float *in, bool faulty)
{
    const float next = ((volatile float *)in)[faulty ? (int)threadIdx.x - 1 : 0];
    out[threadIdx.x] = next == -1 ? next : in[threadIdx.x];
}

__global__ void input_write(float *out, float *in, bool faulty)
{
    plain(out, in, faulty);
    if (faulty)
        in[threadIdx.x] = 0;
}

__global__ void misalignment(float *out, float *in, bool faulty)
{
    const float4 four = *(float4 *)(in + faulty);
    out[threadIdx.x] = in[threadIdx.x] * (four.w - four.z);
}

__global__ void mask(float *out, float *in, bool faulty)
{
    float value = in[threadIdx.x ^ (threadIdx.x < 16)];
    if (threadIdx.x < 16)
        value = __shfl_xor_sync(faulty ? ~0U : 0xffff, value, 1);
    __syncthreads();
    out[threadIdx.x] = value;
}

/* Every exchange, against what CUDA defines for it. The fault is a value from a lane outside the mask. */
__global__ void exchanges(float *out, float *in, bool faulty)
{
    const int lane = threadIdx.x % warpSize, half = lane & 16;
    bool right = __shfl_sync(~0U, lane, 11, 8) == (lane & ~7) + 3;
    right &= __shfl_down_sync(~0U, lane, 5, 16) == (lane % 16 < 11 ? lane + 5 : lane);
    right &= __shfl_up_sync(~0U, (double)lane, 2) == (lane < 2 ? lane : lane - 2);
    right &= __ballot_sync(0xffffU << half, lane % 4 == 1) == 0x2222U << half;
    right &= __shfl_xor_sync(0xffffU << half, lane, faulty ? 16 : 8) == (lane ^ (faulty ? 16 : 8));
    out[threadIdx.x] = right ? in[threadIdx.x] : -1;
}

bool launch_size(const Bench &bench)
{
    launch_op(bench, plain, bench.faulty ? 0 : 1, COUNT);
    return out_is_in(bench);
}

bool unwritten(const Bench &bench)
{
    if (!bench.faulty)
        cudaMemsetAsync(bench.out, 0, BYTES, bench.first);
    return out_is(bench, [](int) { return 0; });
}

void order(const Bench &bench, cudaStream_t earlier, cudaStream_t later)
{
    cudaEventRecord(bench.event, earlier);
    if (!bench.faulty)
        cudaStreamWaitEvent(later, bench.event, 0);
}

/* The reader does not wait for the writer. */
bool early_read(const Bench &bench)
{
    cudaMemcpyAsync(bench.out, bench.host, BYTES, cudaMemcpyHostToDevice, bench.second);
    order(bench, bench.second, bench.first);
    return out_is_in(bench);
}

/* The next writer does not wait for the reader. */
bool early_write(const Bench &bench)
{
    launch_op(bench, plain, 1, COUNT);
    order(bench, bench.first, bench.second);
    cudaMemsetAsync(bench.in, 0, BYTES, bench.second);
    return out_is_in(bench);
}

bool pinned_reuse(const Bench &bench)
{
    cudaMemcpyAsync(bench.out, bench.host, BYTES, cudaMemcpyHostToDevice, bench.first);
    cudaEventRecord(bench.event, bench.first);
    if (!bench.faulty)
        cudaEventSynchronize(bench.event);
    memset(bench.host, 0, BYTES);
    return out_is_in(bench);
}

bool host_read(const Bench &bench)
{
    return copies<plain>(bench) && (bench.faulty ? bench.out : bench.host)[1] == 1;
}

/* out [8, 8] = a^T b. The columns of `a` are the first 3 of every 8 elements of `in`, and `b` lies one further on. */
bool product(const Bench &bench, int64_t leading, uint32_t promised)
{
    cublasLtHandle_t handle = nullptr;
    cublasLtMatmulDesc_t operation = nullptr;
    cublasLtMatrixLayout_t a = nullptr, d = nullptr;
    cublasLtMatmulPreference_t preference = nullptr;
    cublasLtMatmulHeuristicResult_t choice;
    const int32_t turn = CUBLAS_OP_T;
    const uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    const float one = 1, zero = 0;
    int found = 0;
    cublasLtCreate(&handle);
    cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &turn, sizeof turn);
    cublasLtMatrixLayoutCreate(&a, CUDA_R_32F, 3, 8, leading);
    cublasLtMatrixLayoutCreate(&d, CUDA_R_32F, 8, 8, 8);
    cublasLtMatmulPreferenceCreate(&preference);
    cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &reductions, 4);
    cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, &promised, 4);
    cublasLtMatmulAlgoGetHeuristic(handle, operation, a, a, d, d, preference, 1, &choice, &found);
    cublasLtMatmul(handle, operation, &one, bench.in, a, bench.in + 1, a, &zero, bench.out, d, bench.out, d,
                   &choice.algo, nullptr, 0, bench.first);
    cublasLtMatmulPreferenceDestroy(preference);
    cublasLtMatrixLayoutDestroy(a);
    cublasLtMatrixLayoutDestroy(d);
    cublasLtMatmulDescDestroy(operation);
    cublasLtDestroy(handle);
    return out_is(bench, [](int i) {
        const int row = i % 8 * 8, column = i / 8 * 8 + 1;
        return row * column + (row + 1) * (column + 1) + (row + 2) * (column + 2);
    });
}

constexpr struct {
    const char *name;
    bool (*run)(const Bench &bench);
} programs[] = {
    {"barrier", copies<barrier>},
    {"divergence", copies<divergence>},
    {"stale_shared", copies<stale_shared, 2>},
    {"shared_overrun", copies<shared_overrun>},
    {"block_race", copies<block_race, 2>},
    {"overrun", copies<overrun>},
    {"input_write", copies<input_write>},
    {"misalignment", copies<misalignment>},
    {"mask", copies<mask>},
    {"exchanges", copies<exchanges>},
    {"launch_size", launch_size},
    {"unwritten", unwritten},
    {"early_read", early_read},
    {"early_write", early_write},
    {"pinned_reuse", pinned_reuse},
    {"host_read", host_read},
    {"short_leading", [](const Bench &bench) { return product(bench, bench.faulty ? 2 : 8, 4); }},
    {"wrong_leading", [](const Bench &bench) { return product(bench, bench.faulty ? 7 : 8, 4); }},
    {"false_promise", [](const Bench &bench) { return product(bench, 8, bench.faulty ? 16 : 4); }},
};

} // namespace

int main(int count, char **arguments)
{
    Bench bench = {};
    bench.faulty = count > 2;
    cudaStreamCreateWithFlags(&bench.first, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&bench.second, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&bench.event, cudaEventDisableTiming);
    cudaMallocHost(&bench.host, BYTES);
    cudaMalloc(&bench.in, 3 * BYTES);
    bench.in += COUNT;
    bench.out = bench.in + COUNT;
    for (int i = 0; i < COUNT; i++)
        bench.host[i] = (float)i;
    cudaMemcpyAsync(bench.in, bench.host, BYTES, cudaMemcpyHostToDevice, bench.first);
    cudaDeviceSynchronize();
    int status = 2;
    for (const auto &program : programs)
        if (count > 1 && strcmp(program.name, arguments[1]) == 0)
            status = program.run(bench) ? 0 : 1;
    cudaEventDestroy(bench.event);
    if (status != 0)
        fputs(status == 1 ? "wrong numbers\n" : "usage: planted NAME [faulty]\n", stderr);
    return status;
}
