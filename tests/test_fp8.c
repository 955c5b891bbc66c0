/* fp8's values, and rounding to them. */
#include "core/base/fp8.h"
#include "tests/support/test.h"

#include <math.h>

static void each_byte_has_the_value_that_the_format_gives(void **state)
{
    (void)state;
    for (int byte = 0; byte < 256; byte++) {
        const uint8_t stored = (uint8_t)byte;
        const int exponent = byte >> 3 & 15, mantissa = byte & 7;
        const double size = exponent ? ldexp(8 + mantissa, exponent - 10) : ldexp(mantissa, -9);
        const double got = dtype_get(DTYPE_F8_E4M3, &stored, 0);
        assert_true((byte & FP8_NAN) == FP8_NAN ? isnan(got) : got == (byte < 128 ? size : -size));
        /* The other form is the top of an fp16. */
        const double half = dtype_get(DTYPE_F16, &(uint16_t){(uint16_t)(byte << 8)}, 0);
        assert_true(isnan(half) ? isnan(dtype_get(DTYPE_F8_E5M2, &stored, 0))
                                : dtype_get(DTYPE_F8_E5M2, &stored, 0) == half);
    }
}

static void rounding_is_to_the_nearest_and_ties_go_to_even(void **state)
{
    (void)state;
    for (int byte = 0; byte + 1 < FP8_NAN; byte++) {
        const float low = fp8_to_float((uint8_t)byte), middle = (low + fp8_to_float((uint8_t)(byte + 1))) / 2;
        assert_int_equal(fp8_from_float(low), byte);
        assert_int_equal(fp8_from_float(nextafterf(middle, 0)), byte);
        assert_int_equal(fp8_from_float(middle), byte + byte % 2);
        assert_int_equal(fp8_from_float(-nextafterf(middle, INFINITY)), 128 + byte + 1);
    }
    assert_true(fp8_to_float(fp8_from_float(1e9F)) == FP8_LARGEST);
    assert_true(fp8_to_float(fp8_from_float(-465)) == -FP8_LARGEST);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_byte_has_the_value_that_the_format_gives),
        cmocka_unit_test(rounding_is_to_the_nearest_and_ties_go_to_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
