/* The one file that uses cudnn-frontend, since cuDNN's C interface has no causal attention and no gradient of any.
 * No exception leaves it. */
#include "core/cuda/cudnn/frontend.h"

#include "core/cuda/cudnn/library.h"

#include <cudnn_frontend.h>

#include <cstdio>
#include <cstring>

namespace fe = cudnn_frontend;

struct CudnnPlan {
    fe::graph::Graph graph;
    cudnnHandle_t handle;
    int tensor_count;
    int64_t workspace_bytes;
};

namespace
{

using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

void check(fe::error_t status)
{
    if (status.is_bad())
        throw std::runtime_error(status.get_message());
}

void check(cudnnStatus_t status)
{
    if (status != CUDNN_STATUS_SUCCESS)
        throw std::runtime_error(cudnnGetErrorString(status));
}

template <typename Work> bool attempt(const char *failure, Error *error, Work work) noexcept
{
    try {
        work();
        return true;
    } catch (const std::exception &exception) {
        return error_system(error, "%s: %s", failure, exception.what());
    } catch (...) {
        return error_system(error, "%s", failure);
    }
}

int64_t uid(int role)
{
    return role + 1;
}

void describe(fe::graph::Tensor_attributes &tensor, const FusedTensor &own, int role)
{
    tensor.set_uid(uid(role))
        .set_data_type(own.dtype == DTYPE_F32 ? fe::DataType_t::FLOAT : fe::DataType_t::BFLOAT16)
        .set_dim({std::begin(own.dim), std::end(own.dim)})
        .set_stride({std::begin(own.stride), std::end(own.stride)});
}

template <typename Attributes> Attributes attributes_of(const FusedProblem &problem)
{
    Attributes attributes;
    attributes.set_name("attention").set_attn_scale(problem.scale).set_causal_mask(problem.causal);
    return attributes;
}

void add_attention(fe::graph::Graph &graph, const FusedProblem &problem)
{
    const auto input = [&](FusedRole role) {
        fe::graph::Tensor_attributes tensor;
        describe(tensor, problem.tensors[role], role);
        return graph.tensor(tensor);
    };
    const auto output = [&](const Tensor &tensor, FusedRole role) {
        describe(tensor->set_output(true), problem.tensors[role], role);
    };
    const Tensor q = input(FUSED_Q), k = input(FUSED_K), v = input(FUSED_V);
    if (problem.gradient) {
        const auto [dq, dk, dv] = graph.sdpa_backward(
            q, k, v, input(FUSED_Y), input(FUSED_DY), input(FUSED_LOG_SUMS),
            attributes_of<fe::graph::SDPA_backward_attributes>(problem).set_deterministic_algorithm(true));
        output(dq, FUSED_DQ);
        output(dk, FUSED_DK);
        output(dv, FUSED_DV);
    } else {
        const auto [y, log_sums] =
            graph.sdpa(q, k, v, attributes_of<fe::graph::SDPA_attributes>(problem).set_generate_stats(true));
        output(y, FUSED_Y);
        output(log_sums, FUSED_LOG_SUMS);
    }
}

/* cuDNN orders the axes as [count, channels, height, width], however they lie. */
FusedTensor channels_last(DType dtype, int64_t count, int64_t height, int64_t width, int64_t channels)
{
    return {dtype, {count, channels, height, width}, {height * width * channels, 1, width * channels, channels}};
}

void add_convolution(fe::graph::Graph &graph, const KernelSpec &spec)
{
    const int64_t *x = spec.in[0].shape.dim, *y = spec.out[0].shape.dim;
    const int64_t stride = spec.attributes.convolution.halves ? 2 : 1, before = 2 - stride;
    const auto input = [&](const FusedTensor &own, int role) {
        fe::graph::Tensor_attributes tensor;
        describe(tensor, own, role);
        return graph.tensor(tensor);
    };
    fe::graph::Conv_fprop_attributes how;
    how.set_pre_padding({before, before}).set_post_padding({1, 1}).set_stride({stride, stride}).set_dilation({1, 1});
    const Tensor sums = graph.conv_fprop(input(channels_last(DTYPE_BF16, 1, x[0], x[1], x[2]), CONVOLUTION_X),
                                         input(channels_last(DTYPE_BF16, y[2], 3, 3, x[2]), CONVOLUTION_FILTERS), how);
    const Tensor result = graph.pointwise(sums, input(channels_last(DTYPE_F32, 1, 1, 1, y[2]), CONVOLUTION_BIAS),
                                          fe::graph::Pointwise_attributes().set_mode(fe::PointwiseMode_t::ADD));
    describe(result->set_output(true), channels_last(spec.out[0].dtype, 1, y[0], y[1], y[2]), CONVOLUTION_Y);
}

/* `add` writes the graph. */
template <typename Add> void build(CudnnPlan &plan, const Gpu &gpu, int64_t room, Add add)
{
    fe::graph::Graph &graph = plan.graph;
    graph.set_io_data_type(fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT)
        .set_sm_version(gpu.capability);
    if (gpu.cudnn_device) {
        const auto device = std::make_shared<fe::DeviceProperties>();
        check(device->deserialize({gpu.cudnn_device, gpu.cudnn_device + std::strlen(gpu.cudnn_device)}));
        graph.set_device_properties(device);
    }
    add(graph);
    check(graph.validate());
    check(graph.build_operation_graph(gpu.cudnn));
    /* The heuristic's first choice that builds: to time the choices would make runs differ. */
    check(graph.create_execution_plans({fe::HeurMode_t::A}));
    graph.deselect_numeric_notes({fe::NumericalNote_t::NONDETERMINISTIC});
    graph.deselect_workspace_greater_than(room);
    check(graph.check_support());
    check(graph.build_plans());
    check(graph.get_workspace_size(plan.workspace_bytes));
}

template <typename Add>
bool make_plan(CudnnPlan **out, const Gpu *gpu, int tensors, int64_t room, Error *error, Add add)
{
    return attempt("cuDNN has no plan", error, [&] {
        auto plan = std::make_unique<CudnnPlan>();
        plan->handle = gpu->cudnn;
        plan->tensor_count = tensors;
        build(*plan, *gpu, room, add);
        *out = plan.release();
    });
}

} // namespace

Label cudnn_version(void)
{
    const size_t version = cudnnGetVersion();
    Label label;
    std::snprintf(label.text, sizeof label.text, "cuDNN %zu.%zu.%zu", version / 10000, version / 100 % 100,
                  version % 100);
    return label;
}

bool cudnn_open(cudnnHandle_t *out, Error *error)
{
    return cudnn_load(error) && attempt("cannot start cuDNN", error, [&] { check(cudnnCreate(out)); });
}

void cudnn_close(cudnnHandle_t handle)
{
    Error error;
    if (handle && !attempt("cannot close cuDNN", &error, [&] { check(cudnnDestroy(handle)); }))
        warning("%s", error.message);
}

bool cudnn_plan(CudnnPlan **out, const Gpu *gpu, const FusedProblem *problem, Error *error)
{
    return make_plan(out, gpu, fused_tensor_count(problem), INT64_MAX, error,
                     [&](fe::graph::Graph &graph) { add_attention(graph, *problem); });
}

bool cudnn_plan_convolution(CudnnPlan **out, const Gpu *gpu, const KernelSpec *spec, int64_t room, Error *error)
{
    return make_plan(out, gpu, CONVOLUTION_TENSORS, room, error,
                     [&](fe::graph::Graph &graph) { add_convolution(graph, *spec); });
}

void cudnn_plan_release(CudnnPlan *plan)
{
    delete plan;
}

int64_t cudnn_plan_workspace_bytes(const CudnnPlan *plan)
{
    return plan->workspace_bytes;
}

bool cudnn_plan_launch(const CudnnPlan *plan, const FusedOperands *operands, cudaStream_t stream, Error *error)
{
    return attempt("cuDNN failed", error, [&] {
        std::unordered_map<int64_t, void *> addresses;
        for (int role = 0; role < plan->tensor_count; role++)
            addresses[uid(role)] = operands->tensors[role];
        check(cudnnSetStream(plan->handle, stream));
        check(plan->graph.execute(plan->handle, addresses, operands->workspace));
    });
}
