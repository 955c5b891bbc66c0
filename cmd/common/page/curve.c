/* Adds values to a curve, and halves its points when it is full. */
#include "cmd/common/page/curve.h"

#include <math.h>

static CurvePoint merge(CurvePoint a, CurvePoint b)
{
    return (CurvePoint){a.first, b.last, a.count + b.count, a.sum + b.sum, fmin(a.low, b.low), fmax(a.high, b.high)};
}

void curve_add(Curve *curve, int64_t step, double value)
{
    if (!isfinite(value))
        return;
    curve->latest = value;
    CurvePoint *points = curve->points;
    const CurvePoint point = {step, step, 1, value, value, value};
    if (curve->count > 0 && points[curve->count - 1].count < (int64_t)1 << curve->merges) {
        points[curve->count - 1] = merge(points[curve->count - 1], point);
        return;
    }
    if (curve->count == CURVE_POINTS) {
        for (int i = 0; i < CURVE_POINTS; i += 2)
            points[i / 2] = merge(points[i], points[i + 1]);
        curve->count /= 2;
        curve->merges++;
    }
    points[curve->count++] = point;
}
