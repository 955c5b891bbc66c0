/* Counter-based random numbers (Philox4x32-10), for the host and for every backend's kernels.
 * A draw is a pure function of seed, purpose, item and element. There is no generator to save, share or advance, so
 * any rank can make any part of a run's randomness, in any order. */
#pragma once

#include <math.h>
#include <stdint.h>

#ifdef __CUDACC__
#define SHARED_INLINE static __device__ __forceinline__
#else
#define SHARED_INLINE static inline __attribute__((always_inline))
#endif

/* Each use has its own stream of numbers. Saved runs depend on these values: add new ones at the end. */
typedef enum {
    PURPOSE_WEIGHT = 1,   /* item: a hash of the parameter's name */
    PURPOSE_SHUFFLE,      /* item: the epoch */
    PURPOSE_FLIP,         /* item, from here on: the sample's number in its stream */
    PURPOSE_NOISE,        /* what training mixes into the data */
    PURPOSE_TIME,         /* how much of it */
    PURPOSE_CONDITION,    /* whether the condition is dropped */
    PURPOSE_SAMPLE_NOISE, /* what a sampler starts from */
    PURPOSE_SAMPLE_ROW,   /* which kept training row lends a sample its attributes */
    PURPOSE_TOKEN_NOISE,  /* which input tokens are replaced */
    PURPOSE_SAMPLE_TOKEN, /* which token a sampler picks */
    PURPOSE_SYNTHETIC,    /* item: the row of a synthetic data set */
    PURPOSE_HOLD_OUT,     /* item: the row of a validation set that is taken from the training data */
    PURPOSE_SHAPE,        /* the order in which batches of several shapes come */
    PURPOSE_TOKEN_DROP,   /* which tokens a model's middle layers see */
    PURPOSE_POSTERIOR,    /* which of a picture's latents a visit takes */
    PURPOSE_CROP,         /* where it is cut */
    PURPOSE_SUBSET,       /* item: a member of the part of a set that is scored */
} Purpose;

typedef struct {
    uint32_t word[4];
} Philox;

SHARED_INLINE Philox philox_rounds(Philox counter, uint64_t key)
{
    uint32_t low = (uint32_t)key, high = (uint32_t)(key >> 32);
    for (int round = 0; round < 10; round++, low += 0x9E3779B9U, high += 0xBB67AE85U) {
        const uint64_t a = (uint64_t)counter.word[0] * 0xD2511F53U, b = (uint64_t)counter.word[2] * 0xCD9E8D57U;
        const Philox next = {{(uint32_t)(b >> 32) ^ counter.word[1] ^ low, (uint32_t)b,
                              (uint32_t)(a >> 32) ^ counter.word[3] ^ high, (uint32_t)a}};
        counter = next;
    }
    return counter;
}

/* The words for elements 4 * quad to 4 * quad + 3 of an item. `quad` is below 2^56. */
SHARED_INLINE Philox philox_draw(uint64_t seed, Purpose purpose, uint64_t item, uint64_t quad)
{
    const Philox counter = {
        {(uint32_t)quad, (uint32_t)(quad >> 32) | (uint32_t)purpose << 24, (uint32_t)item, (uint32_t)(item >> 32)}};
    return philox_rounds(counter, seed);
}

/* Strictly between 0 and 1. */
SHARED_INLINE float philox_uniform(uint32_t word)
{
    return ((float)(word >> 9) + 0.5F) / 8388608.0F;
}

/* Four standard normal numbers, by Box and Muller's method. */
SHARED_INLINE void philox_normals(Philox bits, float out[4])
{
    for (int i = 0; i < 4; i += 2) {
        const float radius = sqrtf(-2.0F * logf(philox_uniform(bits.word[i])));
        const float angle = 6.28318530718F * philox_uniform(bits.word[i + 1]);
        out[i] = radius * cosf(angle);
        out[i + 1] = radius * sinf(angle);
    }
}
