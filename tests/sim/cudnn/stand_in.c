/* A stand-in for cuDNN, behind the backend's own wrapper. It holds a problem to the rules that cuDNN does
 * not check, and computes from the addresses and strides that it is given. test_planner.c puts the real wrapper to the
 * real library. */
#include "core/base/integer.h"
#include "core/cuda/cudnn/frontend.h"
#include "tests/sim/sim.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition, ...) ((condition) ? (void)0 : sim_fail("cuDNN: " __VA_ARGS__))

enum { SAMPLE, HEAD, TOKEN, ELEMENT };
enum { WIDEST_GRADIENT = 128, WIDEST_HEAD = 256 };

struct cudnnContext {
    int plans;
};

struct CudnnPlan {
    struct cudnnContext *handle;
    FusedProblem problem;
    KernelSpec convolution; /* if its op is that, in place of the problem */
    int64_t room;
};

Label cudnn_version(void)
{
    return (Label){"simulated cuDNN"};
}

bool cudnn_open(struct cudnnContext **out, Error *error)
{
    if (sim_setting("SIM_NO_CUDNN", 0))
        return error_input(error, "cannot load cuDNN: this machine is simulated without it");
    *out = sim_call_fails() ? NULL : calloc(1, sizeof **out);
    return *out || error_system(error, "cannot start cuDNN: CUDNN_STATUS_INTERNAL_ERROR");
}

void cudnn_close(struct cudnnContext *handle)
{
    REQUIRE(!handle || handle->plans == 0, "a handle is closed before its plans");
    free(handle);
}

static void check_tensor(const FusedProblem *problem, FusedRole role)
{
    const FusedTensor *tensor = &problem->tensors[role];
    const int64_t *dim = problem->tensors[FUSED_Q].dim;
    const bool sums = role == FUSED_LOG_SUMS;
    const int64_t extents[] = {dim[SAMPLE], dim[HEAD], dim[TOKEN], sums ? 1 : dim[ELEMENT]};
    const int64_t dense[] = {dim[HEAD] * dim[TOKEN], dim[TOKEN], 1, 1};
    REQUIRE(tensor->dtype == (sums ? DTYPE_F32 : DTYPE_BF16), "tensor %d is %s", role, dtype_name(tensor->dtype));
    REQUIRE(memcmp(tensor->dim, extents, sizeof extents) == 0, "tensor %d does not have the queries' shape", role);
    REQUIRE(!sums || memcmp(tensor->stride, dense, sizeof dense) == 0, "the log sums are not dense");
    REQUIRE(tensor->stride[ELEMENT] == 1, "tensor %d has gaps within a head", role);
    for (int axis = 0; axis < ELEMENT && !sums; axis++)
        REQUIRE(tensor->stride[axis] * 2 % FUSED_ALIGNMENT == 0, "stride %d of tensor %d is not aligned", axis, role);
}

static bool keep_plan(CudnnPlan **out, const CudnnPlan *plan)
{
    REQUIRE(plan->handle, "a plan needs a handle");
    *out = malloc(sizeof **out);
    REQUIRE(*out, "out of memory");
    **out = *plan;
    plan->handle->plans++;
    return true;
}

bool cudnn_plan(CudnnPlan **out, const Gpu *gpu, const FusedProblem *problem, Error *error)
{
    for (int role = 0; role < fused_tensor_count(problem); role++)
        check_tensor(problem, role);
    const int64_t *dim = problem->tensors[FUSED_Q].dim;
    if (dim[ELEMENT] % 8 != 0 || dim[ELEMENT] > (problem->gradient ? WIDEST_GRADIENT : WIDEST_HEAD))
        return error_system(error, "cuDNN has no plan: the head's width is not supported");
    if (problem->gradient && dim[TOKEN] == 1)
        return error_system(error, "cuDNN has no plan: a single token is not supported");
    return keep_plan(out, &(CudnnPlan){gpu->cudnn, .problem = *problem});
}

bool cudnn_plan_convolution(CudnnPlan **out, const Gpu *gpu, const KernelSpec *spec, int64_t room, Error *error)
{
    REQUIRE(spec->in[0].dtype == DTYPE_BF16, "a convolution in fp32 might use TF32");
    if (shape_width(spec->in[0].shape) % 8 != 0 || shape_width(spec->out[0].shape) % 8 != 0)
        return error_system(error, "cuDNN has no plan: the channels are not aligned");
    return keep_plan(out, &(CudnnPlan){gpu->cudnn, .convolution = *spec, .room = room});
}

void cudnn_plan_release(CudnnPlan *plan)
{
    if (plan)
        plan->handle->plans--;
    free(plan);
}

/* What cuDNN 9.19 asks for on sm_90. */
static int64_t workspace_bytes(const FusedProblem *problem)
{
    const int64_t *dim = problem->tensors[FUSED_Q].dim, tokens = dim[TOKEN];
    const int64_t head_bytes = 2 * round_up(tokens, 64) * round_up(tokens, 128) + 4 * tokens;
    return 256 + (problem->gradient ? dim[SAMPLE] * dim[HEAD] * head_bytes : 0);
}

int64_t cudnn_plan_workspace_bytes(const CudnnPlan *plan)
{
    return workspace_bytes(&plan->problem);
}

/* ---- Attention, on one head at a time. It rounds to bf16 wherever tensor cores would. ---- */

typedef struct {
    FusedProblem problem;
    FusedOperands operands;
} Execution;

typedef struct {
    const FusedProblem *problem;
    int64_t tokens, width;
    float *of[FUSED_COUNT]; /* [tokens, width], or [tokens] */
    float *scores;          /* of one query */
} Head;

static bool is_output(const FusedProblem *problem, int role)
{
    return role >= (problem->gradient ? FUSED_DQ : FUSED_Y);
}

static void move_head(const Execution *execution, int role, int64_t index, float *values)
{
    const FusedTensor *tensor = &execution->problem.tensors[role];
    const int64_t *stride = tensor->stride, heads = tensor->dim[HEAD], width = tensor->dim[ELEMENT];
    const int64_t size = dtype_bytes(tensor->dtype);
    const bool writes = is_output(&execution->problem, role);
    for (int64_t token = 0; token < tensor->dim[TOKEN]; token++, values += width) {
        const int64_t start = index / heads * stride[SAMPLE] + index % heads * stride[HEAD] + token * stride[TOKEN];
        void *row = (char *)execution->operands.tensors[role] + start * size;
        sim_check(row, (size_t)(width * size), writes ? SIM_WRITE : SIM_READ, "cuDNN");
        if (!writes)
            dtype_to_floats(values, tensor->dtype, row, width);
        else if (tensor->dtype == DTYPE_F32)
            memcpy(row, values, (size_t)(width * size));
        else
            for (int64_t i = 0; i < width; i++)
                ((uint16_t *)row)[i] = bf16_from_float(values[i]);
    }
}

static float dot(const Head *head, FusedRole a, int64_t a_token, FusedRole b, int64_t b_token)
{
    float sum = 0;
    for (int64_t i = 0; i < head->width; i++)
        sum += head->of[a][a_token * head->width + i] * head->of[b][b_token * head->width + i];
    return sum;
}

static void add_row(const Head *head, FusedRole to, int64_t to_token, float weight, FusedRole from, int64_t from_token)
{
    weight = bf16_to_float(bf16_from_float(weight));
    for (int64_t i = 0; i < head->width; i++)
        head->of[to][to_token * head->width + i] += weight * head->of[from][from_token * head->width + i];
}

static void attend(const Head *head, int64_t query, int64_t keys)
{
    float top = -INFINITY;
    double sum = 0;
    for (int64_t key = 0; key < keys; key++)
        top = fmaxf(top, head->scores[key]);
    for (int64_t key = 0; key < keys; key++) {
        const float weight = expf(head->scores[key] - top);
        sum += weight;
        add_row(head, FUSED_Y, query, weight, FUSED_V, key);
    }
    for (int64_t i = 0; i < head->width; i++)
        head->of[FUSED_Y][query * head->width + i] /= (float)sum;
    head->of[FUSED_LOG_SUMS][query] = top + logf((float)sum);
}

static void attend_gradient(const Head *head, int64_t query, int64_t keys)
{
    const float mean = dot(head, FUSED_DY, query, FUSED_Y, query);
    for (int64_t key = 0; key < keys; key++) {
        const float weight = expf(head->scores[key] - head->of[FUSED_LOG_SUMS][query]);
        const float dscore = weight * (dot(head, FUSED_DY, query, FUSED_V, key) - mean) * head->problem->scale;
        add_row(head, FUSED_DV, key, weight, FUSED_DY, query);
        add_row(head, FUSED_DK, key, dscore, FUSED_Q, query);
        add_row(head, FUSED_DQ, query, dscore, FUSED_K, key);
    }
}

static void run_head(const Execution *execution, int64_t index)
{
    const FusedProblem *problem = &execution->problem;
    Head head = {problem, problem->tensors[FUSED_Q].dim[TOKEN], .width = problem->tensors[FUSED_Q].dim[ELEMENT]};
    const bool faulty = head.width == sim_setting(problem->causal ? "SIM_FAULTY_CAUSAL" : "SIM_FAULTY_UNMASKED", 0);
    const float scale = faulty ? -problem->scale : problem->scale;
    Arena arena = {0};
    head.scores = ARENA_NEW(&arena, float, head.tokens);
    for (int role = 0; role < FUSED_COUNT; role++)
        head.of[role] = ARENA_NEW(&arena, float, (head.tokens * head.width));
    for (int role = 0; !is_output(problem, role); role++)
        move_head(execution, role, index, head.of[role]);
    for (int64_t query = 0; query < head.tokens; query++) {
        const int64_t keys = problem->causal ? query + 1 : head.tokens;
        for (int64_t key = 0; key < keys; key++)
            head.scores[key] = dot(&head, FUSED_Q, query, FUSED_K, key) * scale;
        (problem->gradient ? attend_gradient : attend)(&head, query, keys);
    }
    for (int role = fused_tensor_count(problem) - 1; is_output(problem, role); role--)
        move_head(execution, role, index, head.of[role]);
    arena_free(&arena);
}

static void run(const void *data)
{
    const Execution *execution = data;
    const size_t scratch = (size_t)workspace_bytes(&execution->problem);
    sim_check(execution->operands.workspace, scratch, SIM_WRITE, "cuDNN, in its workspace,");
    memset(execution->operands.workspace, 0xff, scratch);
    const int64_t *dim = execution->problem.tensors[FUSED_Q].dim;
    for (int64_t index = 0; index < dim[SAMPLE] * dim[HEAD]; index++)
        run_head(execution, index);
}

/* ---- Convolution. It spoils all of the workspace that it was allowed. ---- */

typedef struct {
    CudnnPlan plan;
    FusedOperands operands;
} Convolving;

static float filter_pixel(const Convolving *job, int64_t row, int64_t column, int64_t filter)
{
    const KernelSpec *spec = &job->plan.convolution;
    const int64_t *dim = spec->in[0].shape.dim, stride = spec->attributes.convolution.halves ? 2 : 1;
    const uint16_t *x = job->operands.tensors[CONVOLUTION_X], *filters = job->operands.tensors[CONVOLUTION_FILTERS];
    float sum = 0;
    for (int tap = 0; tap < 9; tap++) {
        const int64_t down = row * stride + stride - 2 + tap / 3, across = column * stride + stride - 2 + tap % 3;
        for (int64_t i = 0; down >= 0 && down < dim[0] && across >= 0 && across < dim[1] && i < dim[2]; i++)
            sum += bf16_to_float(x[(down * dim[1] + across) * dim[2] + i]) *
                   bf16_to_float(filters[(filter * 9 + tap) * dim[2] + i]);
    }
    return sum + ((const float *)job->operands.tensors[CONVOLUTION_BIAS])[filter];
}

static void convolve(const void *data)
{
    const Convolving *job = data;
    const KernelSpec *spec = &job->plan.convolution;
    void *y = job->operands.tensors[CONVOLUTION_Y];
    sim_check(job->operands.workspace, (size_t)job->plan.room, SIM_WRITE, "cuDNN, in its workspace,");
    memset(job->operands.workspace, 0xff, (size_t)job->plan.room);
    for (int role = 0; role < CONVOLUTION_Y; role++)
        sim_check(job->operands.tensors[role], (size_t)tensor_bytes(&spec->in[role]), SIM_READ, "cuDNN");
    sim_check(y, (size_t)tensor_bytes(spec->out), SIM_WRITE, "cuDNN");
    const int64_t *dim = spec->out[0].shape.dim;
    for (int64_t i = 0; i < shape_count(spec->out[0].shape); i++) {
        const float sum = filter_pixel(job, i / dim[2] / dim[1], i / dim[2] % dim[1], i % dim[2]);
        if (spec->out[0].dtype == DTYPE_F32)
            ((float *)y)[i] = sum;
        else
            ((uint16_t *)y)[i] = bf16_from_float(sum);
    }
}

bool cudnn_plan_launch(const CudnnPlan *plan, const FusedOperands *operands, cudaStream_t stream, Error *error)
{
    const bool convolves = plan->convolution.op == OP_CONVOLUTION;
    for (int role = 0; role < (convolves ? CONVOLUTION_TENSORS : fused_tensor_count(&plan->problem)); role++)
        REQUIRE((uintptr_t)operands->tensors[role] % FUSED_ALIGNMENT == 0, "tensor %d is not aligned", role);
    REQUIRE((uintptr_t)operands->workspace % FUSED_ALIGNMENT == 0, "the workspace is not aligned");
    if (sim_call_fails())
        return error_system(error, "cuDNN failed: CUDNN_STATUS_EXECUTION_FAILED");
    if (convolves)
        sim_enqueue(stream, convolve, &(Convolving){*plan, *operands}, sizeof(Convolving));
    else
        sim_enqueue(stream, run, &(Execution){plan->problem, *operands}, sizeof(Execution));
    return true;
}
