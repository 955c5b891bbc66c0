/* One backend's results against another's. Neither is exact, so the limits are well above any rounding, and well below
 * what a misread operand would give. The op test holds each backend to tighter ones. */
#pragma once

#include "core/opcheck/variants.h"

typedef struct {
    Backend *subject, *reference;
    bool dense;     /* leaves out the arrangement with strides */
    int64_t checks; /* so far */
    double worst;   /* the largest difference so far, beyond a rounding, as a share of its limit */
} Comparison;

/* In each arrangement that the op allows. The error names the case. One that does not suit the subject passes untried.
 */
bool compare_variant(Comparison *comparison, const Variant *variant, Error *error);
