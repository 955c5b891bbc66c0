/* What a thread works with: a pack of numbers in registers, its way to and from memory, and reductions among threads.
 */
#pragma once

#include "core/cuda/kernels/launch.cuh"
#include "core/cuda/task.h"

#include "core/cuda/kernels/sizes.h"

#include <cuda_bf16.h>
#include <string.h>

#define DEVICE_INLINE static __device__ __forceinline__

/* Registers cannot be indexed, so a loop over an array of them must be unrolled. */
#ifdef __CUDACC__
#define UNROLLED _Pragma("unroll")
#else
#define UNROLLED
#endif
#define EACH_LANE(i)                                                                                                   \
    UNROLLED                                                                                                           \
    for (int i = 0; i < PACK; i++)

DEVICE_INLINE size_t thread_index()
{
    return (size_t)blockIdx.x * blockDim.x + threadIdx.x;
}

/* ---- Arithmetic on packs. A float stands for a pack that is full of it. ---- */

struct Real {
    float lane[PACK];

    Real() = default;
    __device__ __forceinline__ Real(float x)
    {
        EACH_LANE (i)
            lane[i] = x;
    }
};

#define LANEWISE(signature, expression)                                                                                \
    DEVICE_INLINE Real signature                                                                                       \
    {                                                                                                                  \
        Real result;                                                                                                   \
        EACH_LANE (i)                                                                                                  \
            result.lane[i] = (expression);                                                                             \
        return result;                                                                                                 \
    }
#define ARITHMETIC(symbol)                                                                                             \
    LANEWISE(operator symbol(const Real &a, const Real &b), a.lane[i] symbol b.lane[i])                                \
    DEVICE_INLINE void operator symbol##=(Real &a, const Real &b)                                                      \
    {                                                                                                                  \
        a = a symbol b;                                                                                                \
    }

ARITHMETIC(+)
ARITHMETIC(-)
ARITHMETIC(*)
ARITHMETIC(/)
LANEWISE(operator-(const Real &x), -x.lane[i])
LANEWISE(real_exp(const Real &x), __expf(x.lane[i]))
LANEWISE(real_sqrt(const Real &x), sqrtf(x.lane[i]))
LANEWISE(real_reciprocal(const Real &x), __fdividef(1.0F, x.lane[i]))
LANEWISE(real_if_positive(const Real &x, const Real &y), x.lane[i] <= 0 ? 0.0F : y.lane[i])

DEVICE_INLINE float lane_sum(const Real &x)
{
    const float *v = x.lane;
    return ((v[0] + v[1]) + (v[2] + v[3])) + ((v[4] + v[5]) + (v[6] + v[7]));
}

/* Passes over a NaN. */
DEVICE_INLINE float lane_max(const Real &x)
{
    float top = -INFINITY;
    EACH_LANE (i)
        top = fmaxf(top, x.lane[i]);
    return top;
}

/* ---- Memory ---- */

/* Of either real type. An I32 passes as the float that has its bits. */
struct Matrix {
    char *data; /* NULL for an absent operand, which loads as 0 and ignores stores */
    size_t stride;
    bool bf16;
};

/* A pack's place in a matrix: `count` elements from column `at`. The other lanes load as 0, and are not stored. A
 * thread with nothing to do has a count of 0, and so can stay to take its part in shuffles and barriers. */
struct Span {
    size_t row, at;
    int count;
    bool whole = false; /* a promise that the count is 0 or PACK, and the address aligned */
};

/* As much of a pack as lies before column `end`. */
DEVICE_INLINE Span span_of(size_t row, size_t at, size_t end)
{
    return {row, at, at >= end ? 0 : end - at < PACK ? (int)(end - at) : (int)PACK};
}

/* The same columns of another row, or nothing if that is not before row `end`. */
DEVICE_INLINE Span in_row(Span span, size_t row, size_t end = SIZE_MAX)
{
    return {row, span.at, row < end ? span.count : 0, span.whole};
}

LANEWISE(within(Span span, const Real &x, float outside), (span.whole ? 0 : i) < span.count ? x.lane[i] : outside)

DEVICE_INLINE char *address_of(Matrix matrix, size_t row, size_t at)
{
    return matrix.data + ((row * matrix.stride + at) << (matrix.bf16 ? 1 : 2));
}

/* Whether a pack can move 16 bytes at a time. The rest, ragged or unaligned, move an element at a time. */
DEVICE_INLINE bool is_whole(const char *address, Span span)
{
    return span.whole || (span.count == PACK && (uintptr_t)address % sizeof(uint4) == 0);
}

/* A load that has been asked for. A thread waits for memory only when it first uses what it asked for. `ask` has no
 * branch and uses nothing, so the trips of several loads overlap if all are asked for before any is received. */
struct Request {
    const char *address;
    bool bf16;
    int singles; /* elements that are left for `receive` to load, one by one */
    uint4 low, high;
};

DEVICE_INLINE Request ask(Matrix matrix, Span span)
{
    const int count = matrix.data ? span.count : 0;
    const char *address = count ? address_of(matrix, span.row, span.at) : matrix.data;
    const bool whole = count && is_whole(address, span);
    Request request = {address, matrix.bf16, whole || span.whole ? 0 : count, {}, {}};
    if (whole)
        request.low = *(const uint4 *)address;
    if (whole && !matrix.bf16)
        request.high = *((const uint4 *)address + 1);
    return request;
}

DEVICE_INLINE Real receive(const Request &request)
{
    const uint4 low = request.low, high = request.high;
    uint32_t word[PACK] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    if (request.singles && request.bf16) {
        EACH_LANE (i)
            word[i / 2] |= i < request.singles ? (uint32_t)((const uint16_t *)request.address)[i] << i % 2 * 16 : 0;
    } else if (request.singles) {
        EACH_LANE (i)
            word[i] = i < request.singles ? ((const uint32_t *)request.address)[i] : 0;
    }
    Real x;
    EACH_LANE (i)
        x.lane[i] = __uint_as_float(!request.bf16 ? word[i] : i % 2 ? word[i / 2] & 0xffff0000U : word[i / 2] << 16);
    return x;
}

DEVICE_INLINE Real load(Matrix matrix, Span span)
{
    return receive(ask(matrix, span));
}

template <int COUNT> struct Several {
    Real packs[COUNT];
};

template <typename... Requests> DEVICE_INLINE Several<sizeof...(Requests)> receive_all(const Requests &...requests)
{
    return {{receive(requests)...}};
}

/* The same pack of several matrices: `const auto [a, b] = load_each(span, first, second).packs`. */
template <typename... Matrices> DEVICE_INLINE auto load_each(Span span, Matrices... matrices)
{
    return receive_all(ask(matrices, span)...);
}

/* Several packs of one matrix. */
template <typename... Spans> DEVICE_INLINE auto load_each(Matrix matrix, Spans... spans)
{
    return receive_all(ask(matrix, spans)...);
}

DEVICE_INLINE uint32_t bf16_pair(float low, float high)
{
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    uint32_t bits;
    memcpy(&bits, (const void *)&pair, sizeof bits);
    return bits;
}

DEVICE_INLINE void store(Matrix matrix, Span span, const Real &x)
{
    if (!matrix.data || span.count == 0)
        return;
    char *address = address_of(matrix, span.row, span.at);
    const float *v = x.lane;
    if (matrix.bf16) {
        const uint32_t word[] = {bf16_pair(v[0], v[1]), bf16_pair(v[2], v[3]), bf16_pair(v[4], v[5]),
                                 bf16_pair(v[6], v[7])};
        if (is_whole(address, span)) {
            *(uint4 *)address = make_uint4(word[0], word[1], word[2], word[3]);
            return;
        }
        EACH_LANE (i)
            if (i < span.count)
                ((uint16_t *)address)[i] = (uint16_t)(word[i / 2] >> i % 2 * 16);
    } else if (is_whole(address, span)) {
        *(float4 *)address = make_float4(v[0], v[1], v[2], v[3]);
        *((float4 *)address + 1) = make_float4(v[4], v[5], v[6], v[7]);
    } else {
        EACH_LANE (i)
            if (i < span.count)
                ((float *)address)[i] = v[i];
    }
}

DEVICE_INLINE float get_element(Matrix matrix, size_t row, size_t at)
{
    return load(matrix, {row, at, 1}).lane[0];
}

DEVICE_INLINE void set_element(Matrix matrix, size_t row, size_t at, float x)
{
    store(matrix, {row, at, 1}, x);
}

/* ---- Reductions. Every thread of the block must make the call. One that shuffles needs whole warps. ---- */

/* What the thread whose number differs from this one's by the bits of `distance` holds. */
template <typename T> DEVICE_INLINE T exchange(T value, int distance)
{
    uint32_t word[sizeof(T) / 4];
    memcpy(word, &value, sizeof value);
    UNROLLED
    for (uint32_t &each : word)
        each = __shfl_xor_sync(~0U, each, distance);
    memcpy((void *)&value, word, sizeof value);
    return value;
}

/* Gives every thread the result for its team (see sizes.h), in an order that depends on the team's size alone. */
template <typename T, typename Combine> DEVICE_INLINE T team_reduce(T value, unsigned team, Combine combine)
{
    UNROLLED
    for (unsigned distance = 1; distance < WARP; distance *= 2)
        if (distance < team)
            value = combine(value, exchange(value, distance));
    if (team <= WARP)
        return value;
    __shared__ T of_warp[WARP];
    if (threadIdx.x % WARP == 0)
        of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    const T *own = of_warp + threadIdx.x / team * team / WARP;
    value = own[0];
    for (unsigned warp = 1; warp < team / WARP; warp++)
        value = combine(value, own[warp]);
    __syncthreads();
    return value;
}

template <typename T> DEVICE_INLINE T team_sum(T value, unsigned team)
{
    return team_reduce(value, team, [](T a, T b) { return a + b; });
}

/* Passes over a NaN. */
DEVICE_INLINE float team_max(float value, unsigned team)
{
    return team_reduce(value, team, [](float a, float b) { return fmaxf(a, b); });
}

/* Sees the block as rows of `across` threads, and gives the first row the columns' sums. Both sizes are powers of two,
 * up to BLOCK. */
DEVICE_INLINE Real sum_down(Real x, unsigned across)
{
    __shared__ float passed[PACK][BLOCK];
    for (unsigned upper = blockDim.x / 2; upper >= across; upper /= 2) {
        if (upper <= threadIdx.x && threadIdx.x < 2 * upper)
            EACH_LANE (i)
                passed[i][threadIdx.x] = x.lane[i];
        __syncthreads();
        if (threadIdx.x < upper)
            EACH_LANE (i)
                x.lane[i] += passed[i][threadIdx.x + upper];
    }
    __syncthreads();
    return x;
}
