/* Environment variables that last for one test, for it and for the ftrain that it starts. */
#pragma once

#include "tests/support/tiny.h"

/* A scratch test with the tiny run set up. */
#define ENVIRONMENT_TEST(function) cmocka_unit_test_setup_teardown(function, environment_setup, environment_teardown)
int environment_setup(void **state);
int environment_teardown(void **state);

/* The full path of something that was built, given from the build folder. */
const char *built_path(Scratch *scratch, const char *name);
/* Makes the simulator the CUDA backend, unless FTRAIN_CUDA_LIB names another. Returns the scratch. */
Scratch *simulate_by_default(Scratch *scratch);
