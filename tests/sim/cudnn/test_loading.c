/* The real cuDNN and NVRTC are loaded from where the build found them, which the dynamic linker need not know of. */
#include "core/cuda/cudnn/library.h"
#include "tests/support/test.h"

#include <cudnn.h>
#include <nvrtc.h>

static void cudnn_answers_and_nvrtc_finds_its_builtins(void **state)
{
    (void)state;
    Error error;
    assert_true(cudnn_load(&error));
    assert_int_equal(cudnnGetVersion(), CUDNN_VERSION);
    nvrtcProgram program = NULL;
    const char *source = "__global__ void kernel(float *x) { *x = __expf(*x); }";
    assert_int_equal(nvrtcCreateProgram(&program, source, "kernel.cu", 0, NULL, NULL), NVRTC_SUCCESS);
    assert_int_equal(nvrtcCompileProgram(program, 0, NULL), NVRTC_SUCCESS);
    assert_int_equal(nvrtcDestroyProgram(&program), NVRTC_SUCCESS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(cudnn_answers_and_nvrtc_finds_its_builtins)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
