/* The backend's cuDNN path on the real library and frontend, with no device: cuDNN plans for a described one, and
 * compiles its kernels. execute.c stands in for running them. */
#include "cmd/train/preview.h"
#include "cmd/train/rates.h"
#include "core/cpu/cpu.h"
#include "core/cuda/attention/fused.h"
#include "core/cuda/attention/sizes.h"
#include "core/cuda/convolution/sizes.h"
#include "core/cuda/cudnn/library.h"
#include "core/opcheck/problem.h"
#include "tests/support/plans.h"
#include "tests/support/test.h"

#include <glob.h>
#include <math.h>
#include <string.h>

typedef struct {
    const char *name;
    int capability, multiprocessors, shared_bytes, threads;
} Device;

static const Device devices[] = {{"A100", 80, 108, 166912, 2048},
                                 {"H100", 90, 132, 232448, 2048},
                                 {"B200", 100, 148, 232448, 2048},
                                 {"RTX 5090", 120, 170, 101376, 1536}};

static Gpu described(const Device *device, Arena *arena)
{
    const char *json = text_format(
        arena,
        "{\"deviceName\":\"%s\",\"deviceVer\":%d,\"multiProcessorCount\":%d,\"maxSharedMemoryPerBlockOptin\":%d,"
        "\"maxThreadsPerSM\":%d,\"warpSize\":32,\"maxSharedMemoryPerBlock\":49152,\"maxRegistersPerSM\":65536,"
        "\"reservedSharedMemoryPerBlock\":1024,\"maxCtasPerSM\":32,\"maxThreadsPerBlock\":1024,\"regsPerBlock\":65536,"
        "\"totalGlobalMem\":85029158912,\"smClockRateKHz\":1980000,\"memClockRateKHz\":2619000,"
        "\"l2CacheSize\":52428800,\"maxBlockSize\":[1024,1024,64],\"maxGridSize\":[2147483647,65535,65535],"
        "\"memoryBusWidth\":5120,\"smCountOrigin\":0,\"oversizedSharedMemoryPerBlock\":0,"
        "\"supportCoopLaunch\":1,\"pciDeviceId\":0,\"isTccDriver\":0,\"cudaDeviceId\":0,\"driverVer\":13000}",
        device->name, 10 * device->capability, device->multiprocessors, device->shared_bytes, device->threads);
    return (Gpu){.arena = arena, .capability = device->capability, .cudnn_device = json};
}

/* ---- The shipped configs ---- */

static bool is_attention(const KernelSpec *spec)
{
    return spec->op == OP_ATTENTION || spec->op == OP_ATTENTION_GRADIENT;
}

static int64_t attention_only(const Backend *backend, const KernelSpec *spec)
{
    (void)backend;
    return is_attention(spec) ? attention_workspace_bytes(spec) : 0;
}

/* The override that gives synthetic data the shape of a config's own. NULL if it is synthetic already. */
static char *data_shape(const char *config)
{
    static const struct {
        const char *prefix;
        char *shape;
    } shapes[] = {{"configs/celeba_", "data.shape=[3,32,32]"},
                  {"configs/fashion_gpt", "data.shape=[14,14]"},
                  {"configs/fashion_", "data.shape=[1,28,28]"},
                  {"configs/imagenet_gpt", "data.shape=[32,32]"},
                  {"configs/imagenet_latent_", "data.shape=[16,32,32]"},
                  {"configs/imagenet_dit", "data.shape=[4,32,32]"},
                  {"configs/photos_latent", "data.shape=[4,32,32]"},
                  {"configs/photos_", "data.shape=[3,64,64]"},
                  {"configs/dit_", "data.shape=[4,32,32]"}};
    for (int i = 0; i < COUNT_OF(shapes); i++)
        if (text_starts_with(config, shapes[i].prefix))
            return shapes[i].shape;
    return NULL;
}

/* Training, with its previews, on a GPU of 80 GB. */
static Plan *plan_config(const char *config, Arena *arena)
{
    Error error;
    Invocation call;
    Settings settings;
    Dataset *dataset = NULL;
    Model *model = ARENA_NEW(arena, Model, 1);
    Previews previews;
    Samplings samplings = {0};
    char *arguments[] = {text_copy(arena, config),
                         "data.kind=synthetic",
                         "data.val_path=null",
                         "data.size=null",
                         "data.flip=false",
                         data_shape(config),
                         NULL};
    assert_ok(invocation_parse(&call, arena, &train_command, arguments, &error), error);
    assert_ok(settings_load(&settings, arena, config, &call, &error), error);
    assert_ok(dataset_open(&dataset, &settings.data, DATA_TRAIN, &error), error);
    assert_ok(settings_open_model(model, arena, &settings, dataset_schema(dataset), &error), error);
    assert_ok(previews_open(&previews, &samplings, arena, &settings, model, 0, INT32_MAX, &error), error);

    Training training = {.batch = settings.train.batch, .micro_batch = OPTION_AUTO, .recompute = RECOMPUTE_NONE};
    assert_ok(rates_rules(&training.rules, arena, &settings.optim, model, &error), error);
    Backend host = {.memory_bytes = 512e9, .ample_bytes = 512e9};
    const Backend backend = {
        .memory_bytes = 80e9, .ample_bytes = 80e9, .host = &host, .workspace_bytes = attention_only};
    const PlanRequest request = {.model = model,
                                 .precision = DTYPE_BF16,
                                 .training = &training,
                                 .samplings = samplings.items,
                                 .sampling_count = samplings.count};
    Plan *plan = NULL;
    assert_ok(plan_make(&plan, &backend, &request, &error), error);
    dataset_close(dataset);
    return plan;
}

static void plan_everywhere(const char *config, const KernelSpec *spec, Arena *arena)
{
    const char *what =
        text_format(arena, "%s: %s on %s", config, op_descriptor(spec->op)->name, shape_text(spec->in[0].shape).text);
    const char *pieces = "";
    for (int i = 0; i < COUNT_OF(devices); i++) {
        const Gpu gpu = described(&devices[i], arena);
        FusedAttention fused = {0};
        Error error;
        if (!fused_attention_suits(spec, &error) ||
            !fused_attention_prepare(&fused, &gpu, spec, attention_workspace_bytes(spec), &error))
            fail_msg("%s, for sm_%d: %s", what, gpu.capability, error.message);
        pieces = text_format(arena, "%s %d", pieces, (int)fused.problem.tensors[FUSED_Q].dim[0]);
        fused_attention_release(&fused);
    }
    print_message("%s, in pieces of%s\n", what, pieces);
}

/* The configs with text take their sizes from a model's folder. These are FLUX's real ones at 1024 by 1024. */
static void flux_has_plans_on_every_architecture(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        int64_t tokens, heads;
        Attention attention;
        bool trains;
    } uses[] = {{"FLUX on four ranks", 4352, 6, {128, false}, false},
                {"FLUX in training", 4608, 24, {128, false}, true},
                {"CLIP", 77, 12, {64, true}, false}};
    Arena arena = {0};
    for (int i = 0; i < COUNT_OF(uses); i++) {
        const int64_t tokens = uses[i].tokens, heads = uses[i].heads;
        const TensorSpec rows = tensor_dense(DTYPE_BF16, SHAPE(1, tokens, heads * uses[i].attention.head_width));
        const KernelSpec spec = {OP_ATTENTION, .attributes.attention = uses[i].attention, .in = {rows, rows, rows},
                                 .out = {rows, tensor_dense(DTYPE_F32, SHAPE(1, heads, tokens))}};
        plan_everywhere(uses[i].name, &spec, &arena);
        const KernelSpec gradient = {OP_ATTENTION_GRADIENT, .attributes = spec.attributes,
                                     .in = {rows, rows, rows, rows, spec.out[1], rows}, .out = {rows, rows, rows}};
        if (uses[i].trains)
            plan_everywhere(uses[i].name, &gradient, &arena);
    }
    arena_free(&arena);
}

static KernelSpec convolution_spec(Shape x, int64_t out, bool halves)
{
    return (KernelSpec){OP_CONVOLUTION, .attributes.convolution.halves = halves,
                        .in = {tensor_dense(DTYPE_BF16, x), tensor_dense(DTYPE_BF16, SHAPE(out, x.dim[2], 3, 3)),
                               tensor_dense(DTYPE_F32, SHAPE(out))},
                        .out = {tensor_dense(DTYPE_BF16, SHAPE(x.dim[0] >> halves, x.dim[1] >> halves, out))}};
}

static void a_vae_has_plans_on_every_architecture(void **state)
{
    (void)state;
    const KernelSpec specs[] = {convolution_spec(SHAPE(1024, 1024, 256), 128, false),
                                convolution_spec(SHAPE(256, 256, 128), 128, true),
                                convolution_spec(SHAPE(32, 32, 512), 8, false)};
    Arena arena = {0};
    for (const KernelSpec *spec = specs; spec < specs + COUNT_OF(specs); spec++) {
        for (int i = 0; i < COUNT_OF(devices); i++) {
            const Gpu gpu = described(&devices[i], &arena);
            CudnnPlan *plan = NULL;
            Error error;
            if (!cudnn_plan_convolution(&plan, &gpu, spec, convolution_sizes(spec).filters, &error))
                fail_msg("%s, for sm_%d: %s", shape_text(spec->in[0].shape).text, gpu.capability, error.message);
            assert_true(cudnn_plan_workspace_bytes(plan) <= convolution_sizes(spec).filters);
            cudnn_plan_release(plan);
        }
    }
    arena_free(&arena);
}

static void every_shipped_config_has_plans_on_every_architecture(void **state)
{
    (void)state;
    Arena arena = {0};
    glob_t configs;
    assert_int_equal(glob("configs/*.yaml", 0, NULL, &configs), 0);
    int gradients = 0;
    for (char **config = configs.gl_pathv; *config; config++) {
        if (text_starts_with(*config, "configs/flux_") || text_equal(*config, "configs/fashion_text.yaml"))
            continue;
        Plan *plan = plan_config(*config, &arena);
        for (const Executable **executable = plan->executables.items;
             executable < plan->executables.items + plan->executables.count; executable++)
            for (int64_t i = 0; i < (*executable)->programs.count; i++) {
                const Program *program = (*executable)->programs.items[i];
                for (int64_t k = 0; k < program->kernels.count; k++) {
                    if (is_attention(&program->kernels.items[k]))
                        plan_everywhere(*config, &program->kernels.items[k], &arena);
                    gradients += program->kernels.items[k].op == OP_ATTENTION_GRADIENT;
                }
            }
        plan_free(plan);
    }
    assert_true(gradients >= 3);
    globfree(&configs);
    arena_free(&arena);
}

/* ---- What the plans compute ---- */

/* A sample's log sums fill a multiple of 16 bytes only in pairs. The room is for five samples of the gradient. */
enum { SAMPLES = 10, HEADS = 2, TOKENS = 17, WIDTH = 8, ROOM = 5 * HEADS * (2 * 64 * 128 + 4 * TOKENS) + 256 };
enum { SLOT_BYTES = 64 << 10, SLOTS_BYTES = FUSED_COUNT * SLOT_BYTES, IMAGE_BYTES = SLOTS_BYTES + ROOM + 4096 };

/* Each operand that may be strided has a stride of its own. */
static TensorSpec tensor_for(int role, int64_t width)
{
    TensorSpec tensor = tensor_dense(DTYPE_BF16, SHAPE(SAMPLES, TOKENS, HEADS * width));
    if (role < FUSED_Y || role > FUSED_DY)
        tensor.stride += 8 * role;
    return role == FUSED_LOG_SUMS ? tensor_dense(DTYPE_F32, SHAPE(SAMPLES, HEADS, TOKENS)) : tensor;
}

static KernelSpec spec_for(OpKind op, Attention attention)
{
    KernelSpec spec = {.op = op, .attributes.attention = attention};
    const int inputs = op == OP_ATTENTION ? FUSED_Y : FUSED_DQ, count = op == OP_ATTENTION ? FUSED_DY : FUSED_COUNT;
    for (int role = 0; role < count; role++)
        *(role < inputs ? &spec.in[role] : &spec.out[role - inputs]) = tensor_for(role, attention.head_width);
    return spec;
}

static Operands operands_in(char *image, const KernelSpec *spec, void *workspace)
{
    Operands operands = {.workspace = workspace};
    for (int i = 0; spec->in[i].dtype; i++, image += SLOT_BYTES)
        operands.in[i] = image;
    for (int i = 0; spec->out[i].dtype; i++, image += SLOT_BYTES)
        operands.out[i] = image;
    return operands;
}

static void run_on_cpu(const KernelSpec *spec, char *image)
{
    Backend *cpu = NULL;
    Kernel *kernel = NULL;
    void *workspace = NULL;
    Error error;
    assert_ok(cpu_open(&cpu, (CpuOptions){.threads = 1}, &error), error);
    const int64_t bytes = cpu->workspace_bytes(cpu, spec);
    assert_ok(cpu->allocate(cpu, MEMORY_DEVICE, bytes, &workspace, &error), error);
    assert_ok(cpu->prepare(cpu, spec, &kernel, &error), error);
    const Operands operands = operands_in(image, spec, workspace);
    cpu->launch(cpu, STREAM_COMPUTE, kernel, &operands);
    assert_ok(cpu->finish(cpu, &error), error);
    cpu->release(cpu, MEMORY_DEVICE, workspace, bytes);
    cpu->close(cpu);
}

/* Returns the samples in a piece. */
static int64_t run_on_cudnn(const Gpu *gpu, const KernelSpec *spec, char *image)
{
    FusedAttention fused;
    Error error;
    const Operands operands = operands_in(image, spec, image + SLOTS_BYTES);
    const GpuTask task = {.gpu = gpu, .spec = spec, .operands = &operands};
    assert_ok(fused_attention_suits(spec, &error), error);
    assert_ok(fused_attention_prepare(&fused, gpu, spec, ROOM, &error), error);
    assert_true(fused_attention_reaches(&fused, &task));
    assert_ok(fused_attention_launch(&fused, &task, &error), error);
    fused_attention_release(&fused);
    return fused.problem.tensors[FUSED_Q].dim[0];
}

/* Whole slots are compared, so that a stray write shows too. A bf16 of this size is rounded by up to 2^-8. */
static void check_images(const char *got, const char *expected)
{
    for (int role = 0; role < FUSED_COUNT; role++) {
        const DType dtype = tensor_for(role, WIDTH).dtype;
        for (int64_t i = 0; i < SLOT_BYTES / dtype_bytes(dtype); i++) {
            const double a = dtype_get(dtype, got + role * SLOT_BYTES, i);
            const double b = dtype_get(dtype, expected + role * SLOT_BYTES, i);
            if (!(fabs(a - b) <= (dtype == DTYPE_F32 ? 1e-5 : 0x1p-7 * fmax(1, fabs(b)))))
                fail_msg("element %d of tensor %d is %g, not %g", (int)i, role, a, b);
        }
    }
    assert_memory_equal(got + SLOTS_BYTES + ROOM, expected + SLOTS_BYTES + ROOM, IMAGE_BYTES - SLOTS_BYTES - ROOM);
}

static void check_numbers(const Device *device, bool causal, int64_t gradient_piece)
{
    Arena arena = {0};
    const Gpu gpu = described(device, &arena);
    char *expected = ARENA_NEW(&arena, char, IMAGE_BYTES);
    for (int64_t i = 0; i < IMAGE_BYTES / 2; i++)
        element_store(DTYPE_BF16, expected, i, sin((double)(i * i)));
    for (OpKind op = OP_ATTENTION; op <= OP_ATTENTION_GRADIENT; op++) {
        const KernelSpec spec = spec_for(op, (Attention){WIDTH, causal});
        char *got = arena_copy(&arena, expected, IMAGE_BYTES);
        run_on_cpu(&spec, expected);
        assert_int_equal(run_on_cudnn(&gpu, &spec, got), op == OP_ATTENTION ? SAMPLES : gradient_piece);
        check_images(got, expected);
    }
    arena_free(&arena);
}

static void the_planned_graphs_compute_what_the_cpu_does(void **state)
{
    (void)state;
    check_numbers(&devices[1], false, 4);
    check_numbers(&devices[1], true, 4);
    /* Here the frontend names the engine itself, and that needs little room. */
    check_numbers(&devices[2], true, SAMPLES);
}

static void a_refusal_comes_with_its_reason(void **state)
{
    (void)state;
    Arena arena = {0};
    const Gpu gpu = described(&devices[0], &arena);
    FusedAttention fused;
    Error error;
    const KernelSpec odd = spec_for(OP_ATTENTION, (Attention){.head_width = 12});
    assert_refused(fused_attention_suits(&odd, &error), error, "a multiple of 8, not 12");
    const KernelSpec wide = spec_for(OP_ATTENTION_GRADIENT, (Attention){.head_width = 256});
    assert_false(fused_attention_prepare(&fused, &gpu, &wide, ROOM, &error));
    assert_contains(error.message, "less than or equal to 128");
    const KernelSpec fitting = spec_for(OP_ATTENTION_GRADIENT, (Attention){.head_width = WIDTH});
    assert_false(fused_attention_prepare(&fused, &gpu, &fitting, 1024, &error));
    assert_contains(error.message, "cannot be cut");
    assert_null(fused.plan);
    arena_free(&arena);
}

static int load(void **state)
{
    (void)state;
    Error error;
    assert_ok(cudnn_load(&error), error);
    return 0;
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_planned_graphs_compute_what_the_cpu_does),
        cmocka_unit_test(a_refusal_comes_with_its_reason),
        cmocka_unit_test(flux_has_plans_on_every_architecture),
        cmocka_unit_test(a_vae_has_plans_on_every_architecture),
        cmocka_unit_test(every_shipped_config_has_plans_on_every_architecture),
    };
    if (count > 1)
        cmocka_set_test_filter(arguments[1]);
    return cmocka_run_group_tests(tests, load, NULL);
}
