/* How far apart two sets of features lie, in fp64: docs/scoring.md has the formulas. Features come a few at a time, and
 * memory does not grow beyond MOST_COMPARED of them. */
#pragma once

#include "core/base/arena.h"
#include "core/base/error.h"

enum {
    MOST_COMPARED = 10000, /* points of a set whose pairs are taken; `fd` takes all */
    NEIGHBOURS = 5,        /* to the last of which a point's ball reaches */
};

/* What is known of one set. */
typedef struct Cloud Cloud;

/* For `offered` points, which are then added in order. The seed draws those that are compared. */
Cloud *cloud_new(Arena *arena, int64_t offered, int64_t width, uint64_t seed);
/* A point that begins with a NaN is passed over. */
void cloud_add(Cloud *cloud, const float *points, int64_t count);
/* Of those that were not. */
int64_t cloud_size(const Cloud *cloud);

typedef struct {
    double fd, kd, precision, recall, density, coverage;
    int64_t samples, reference_samples;
} Scores;

/* Each must have more than NEIGHBOURS points, and takes no more after this. What follows from one set alone is worked
 * out only the first time. */
bool clouds_compare(Scores *out, Cloud *made, Cloud *real, Error *error);

/* Member `index` of `count` that are drawn from `total`, one from each of so many equal stretches. */
int64_t draw_evenly(uint64_t seed, int64_t index, int64_t count, int64_t total);
