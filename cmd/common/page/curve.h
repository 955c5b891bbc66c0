/* A series of any length in a fixed number of points. Each point sums up a stretch of values, and when there is no
 * room for another, neighbours merge. A point keeps its extremes, so that a spike stays in sight. */
#pragma once

#include <stdint.h>

enum { CURVE_POINTS = 512 };

typedef struct {
    int64_t first, last; /* steps */
    int64_t count;
    double sum, low, high;
} CurvePoint;

/* Zeroed, it is empty. */
typedef struct {
    CurvePoint points[CURVE_POINTS];
    int count;
    int merges; /* a full point has 2 to this power of values */
    double latest;
} Curve;

/* Leaves out a value that is not finite. */
void curve_add(Curve *curve, int64_t step, double value);
