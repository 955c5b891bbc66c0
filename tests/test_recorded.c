/* Trains and samples each model with the binary, in every way that must not change the result, and compares with the
 * numbers that scripts/record.py took from PyTorch. */
#include "core/base/integer.h"
#include "core/graph/backend.h"
#include "tests/support/command.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Relative errors. `change` is that of how far training moved one tensor. */
typedef struct {
    const char *setting;
    double loss, grad_norm, change, samples;
    double tokens; /* the share that may differ: once rounding has tipped one choice, all after it can change */
} Precision;

static const Precision fp32 = {"run.precision=fp32", .loss = 1e-5, .grad_norm = 1e-4, .change = 1e-3, .samples = 1e-4};
static const Precision bf16 = {"run.precision=bf16", .loss = 1e-2,    .grad_norm = 5e-2,
                               .change = 0.2,        .samples = 5e-2, .tokens = 0.5};

typedef struct {
    const Precision *precision;
    const char *setting;
    const char *isa; /* the most that oneDNN and our own kernels may use; NULL for no limit */
    bool cuda;       /* tried in place of the others when FTRAIN_CUDA_LIB names a CUDA backend */
    bool reordered;  /* and again with each of the simulator's streams eager, for the same bits */
} Way;

/* A folder of tests/recorded, and a config in it. */
static const char *const runs[][2] = {{"flow_dit", "adamw"},   {"flow_dit", "sgd"},     {"image_gpt", "adamw"},
                                      {"image_gpt", "sgd"},    {"latent_dit", "adamw"}, {"latent_dit", "sgd"},
                                      {"logistic", "adamw"},   {"logistic", "sgd"},     {"mlp", "adamw"},
                                      {"mlp", "sgd"},          {"dit", "adamw"},        {"dit", "muon"},
                                      {"dit_recipes", "adamw"}};
static const Way ways[] = {
    {&fp32, .setting = "train.micro_batch=5"},      {&fp32, .setting = "train.micro_batch=1"},
    {&fp32, .setting = "train.micro_batch=2"},      {&fp32, .setting = "train.micro_batch=3"},
    {&fp32, .setting = "train.recompute=block"},    {&fp32, .setting = "run.threads=2"},
    {&fp32, "train.micro_batch=5", .isa = "AVX2"},  {&fp32, "train.micro_batch=5", .isa = "SSE41"},
    {&bf16, .setting = "train.micro_batch=5"},      {&bf16, .setting = "train.micro_batch=2"},
    {&bf16, .setting = "train.recompute=block"},    {&bf16, .setting = "run.threads=2"},
    {&bf16, "train.micro_batch=5", .isa = "AVX2"},  {&bf16, "train.micro_batch=5", .isa = "SSE41"},
    {&fp32, "train.micro_batch=2", .cuda = true},   {&bf16, "train.micro_batch=2", .cuda = true, .reordered = true},
    {&bf16, "train.recompute=block", .cuda = true},
};

typedef struct {
    const char *model, *optimizer;
    Way way;
    Scratch *scratch;
    Safetensors start, record, result;
} Case;

static const char *recorded_path(const Case *test, const char *stem, const char *extension)
{
    return repository_path(test->scratch,
                           text_format(&test->scratch->arena, "tests/recorded/%s/%s.%s", test->model, stem, extension));
}

static void open_file(Safetensors *file, const char *path)
{
    Error error;
    safetensors_close(file);
    assert_ok(safetensors_open(file, path, &error), error);
}

static const StoredTensor *tensor_of(const Safetensors *file, const char *name)
{
    const StoredTensor *tensor = safetensors_find(file, name);
    if (!tensor)
        fail_msg("%s has no tensor '%s'", file->path, name);
    return tensor;
}

/* From the origin if `b` is NULL. */
static double distance(const StoredTensor *a, const StoredTensor *b)
{
    assert_true(!b || shape_equal(a->shape, b->shape));
    double sum = 0;
    for (int64_t i = 0; i < shape_count(a->shape); i++)
        sum += pow(dtype_get(a->dtype, a->data, i) - (b ? dtype_get(b->dtype, b->data, i) : 0), 2);
    return sqrt(sum);
}

static void assert_near(const char *what, double error, double size, double tolerance)
{
    if (!(error <= tolerance * size))
        fail_msg("%s is off by %.1e of its size, and the limit is %.0e", what, error / size, tolerance);
}

static void compare_metric(const Case *test, const char *key, double tolerance)
{
    const Series got = read_metric(test->scratch, "run", key);
    const StoredTensor *wanted = tensor_of(&test->record, key);
    assert_int_equal(got.count, shape_count(wanted->shape));
    for (int64_t i = 0; i < got.count; i++) {
        const double value = dtype_get(wanted->dtype, wanted->data, i);
        assert_near(text_format(&test->scratch->arena, "%s of step %d", key, (int)i + 1), fabs(got.items[i] - value),
                    value, tolerance);
    }
}

/* `stem` is "model" or "ema". Weights move little beside their size, so it is the movement that is compared. */
static void compare_weights(Case *test, const char *stem)
{
    Arena *arena = &test->scratch->arena;
    const char *path = scratch_path(test->scratch, text_format(arena, "run/checkpoints/latest/%s.safetensors", stem));
    const Contents start = test->start.contents;
    if (!safetensors_find(&test->record, text_format(arena, "%s.%s", stem, start.tensors[0].name))) {
        assert_false(path_is_file(path));
        return;
    }
    open_file(&test->result, path);
    assert_int_equal(test->result.contents.count, start.count);
    double *moved = ARENA_NEW(arena, double, start.count), mean = 0;
    for (int64_t i = 0; i < start.count; i++) {
        moved[i] = distance(tensor_of(&test->record, text_format(arena, "%s.%s", stem, start.tensors[i].name)),
                            &start.tensors[i]);
        mean += moved[i] / (double)start.count;
    }
    for (int64_t i = 0; i < start.count; i++) {
        const char *name = text_format(arena, "%s.%s", stem, start.tensors[i].name);
        const double error = distance(tensor_of(&test->result, start.tensors[i].name), tensor_of(&test->record, name));
        /* A gradient that nearly cancels is judged beside the others. A frozen tensor must not move at all. */
        assert_near(name, error, moved[i] > 0 ? fmax(moved[i], mean / 2) : 0, test->way.precision->change);
    }
}

static double count_different(const StoredTensor *a, const StoredTensor *b)
{
    assert_true(shape_equal(a->shape, b->shape));
    double count = 0;
    for (int64_t i = 0; i < shape_count(a->shape); i++)
        count += dtype_get(a->dtype, a->data, i) != dtype_get(b->dtype, b->data, i);
    return count;
}

static void compare_samples(Case *test)
{
    open_file(&test->result, scratch_path(test->scratch, "run/samples.safetensors"));
    const StoredTensor *wanted = tensor_of(&test->record, "samples");
    const StoredTensor *got = tensor_of(&test->result, "samples");
    if (wanted->dtype == DTYPE_I32)
        assert_near("tokens", count_different(got, wanted), (double)shape_count(wanted->shape),
                    test->way.precision->tokens);
    else
        assert_near("samples", distance(got, wanted), distance(wanted, NULL), test->way.precision->samples);
}

static void train_and_sample(const Case *test, const char *run)
{
    Arena *arena = &test->scratch->arena;
    const char *device = test->way.cuda ? "run.device=cuda" : "run.device=cpu";
    FTRAIN_OK(test->scratch, "train", recorded_path(test, test->optimizer, "yaml"),
              text_format(arena, "run.dir=%s", run), "run.threads=1", device,
              text_format(arena, "data.path=%s", recorded_path(test, "data", "safetensors")),
              text_format(arena, "train.init=%s", test->start.path), test->way.precision->setting, test->way.setting);
    if (safetensors_find(&test->record, "samples"))
        FTRAIN_OK(test->scratch, "sample", run, device, "--inputs", recorded_path(test, "inputs", "safetensors"),
                  "--out", path_join(arena, run, "samples.safetensors"));
}

static void assert_same_file(const Case *test, const char *run, const char *name)
{
    const char *both[] = {"run", run}, *bytes[2];
    int64_t sizes[2];
    for (int i = 0; i < 2; i++)
        bytes[i] = scratch_read(
            test->scratch, scratch_path(test->scratch, path_join(&test->scratch->arena, both[i], name)), &sizes[i]);
    if (sizes[0] != sizes[1] || memcmp(bytes[0], bytes[1], (size_t)sizes[0]) != 0)
        fail_msg("%s differs in %s", name, run);
}

static void assert_same_metric(const Case *test, const char *run, const char *key)
{
    const Series first = read_metric(test->scratch, "run", key), second = read_metric(test->scratch, run, key);
    assert_int_equal(first.count, second.count);
    assert_memory_equal(first.items, second.items, (size_t)first.count * sizeof *first.items);
}

static void compare_stream_orders(const Case *test)
{
    Arena *arena = &test->scratch->arena;
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        const char *run = text_format(arena, "eager_%d", stream);
        setenv("SIM_EAGER", text_format(arena, "%d", stream), 1);
        train_and_sample(test, run);
        assert_same_metric(test, run, "loss");
        assert_same_metric(test, run, "grad_norm");
        assert_same_file(test, run, "checkpoints/latest/model.safetensors");
        if (safetensors_find(&test->record, "samples"))
            assert_same_file(test, run, "samples.safetensors");
    }
}

static void matches_pytorch(void **state)
{
    Case *test = *state;
    open_file(&test->start, recorded_path(test, "init", "safetensors"));
    open_file(&test->record, recorded_path(test, test->optimizer, "safetensors"));
    train_and_sample(test, "run");
    compare_metric(test, "loss", test->way.precision->loss);
    compare_metric(test, "grad_norm", test->way.precision->grad_norm);
    compare_weights(test, "model");
    compare_weights(test, "ema");
    if (safetensors_find(&test->record, "samples"))
        compare_samples(test);
    if (test->way.reordered)
        compare_stream_orders(test);
}

static int begin_case(void **state)
{
    Case *test = *state;
    void *scratch = NULL;
    const int status = scratch_setup(&scratch);
    test->scratch = scratch;
    return status || unsetenv("SIM_EAGER") || setenv("DNNL_MAX_CPU_ISA", test->way.isa ? test->way.isa : "ALL", 1);
}

static int end_case(void **state)
{
    Case *test = *state;
    safetensors_close(&test->start);
    safetensors_close(&test->record);
    safetensors_close(&test->result);
    return scratch_teardown(&(void *){test->scratch});
}

/* An argument such as "mlp*" picks some of the tests. */
int main(int count, char **arguments)
{
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    Arena arena = {0};
    struct CMUnitTest tests[COUNT_OF(runs) * COUNT_OF(ways)], *next = tests;
    for (int run = 0; run < COUNT_OF(runs); run++)
        for (const Way *way = ways; way < ways + COUNT_OF(ways); way++) {
            /* In bf16, Muon turns the rounding of a gradient of low rank into signal. test_muon.c tries that. */
            if (way->cuda != (getenv("FTRAIN_CUDA_LIB") != NULL) ||
                (text_equal(runs[run][1], "muon") && way->precision == &bf16))
                continue;
            Case test = {.model = runs[run][0], .optimizer = runs[run][1], .way = *way};
            const char *name = text_format(&arena, "%s matches PyTorch with %s %s %s %s", test.model, test.optimizer,
                                           way->precision->setting, way->setting, way->isa ? way->isa : "");
            *next++ = (struct CMUnitTest){name, matches_pytorch, begin_case, end_case,
                                          arena_copy(&arena, &test, sizeof test)};
        }
    const int failures = _cmocka_run_group_tests("recorded", tests, (size_t)(next - tests), NULL, NULL);
    arena_free(&arena);
    return failures;
}
