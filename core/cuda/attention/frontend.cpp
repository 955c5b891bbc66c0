/* The one file that uses cudnn-frontend, since cuDNN's C interface has no causal attention and no gradient of any.
 * No exception leaves it. */
#include "core/cuda/attention/frontend.h"

#include "core/cuda/attention/library.h"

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

void describe(fe::graph::Tensor_attributes &tensor, const FusedProblem &problem, FusedRole role)
{
    const FusedTensor &own = problem.tensors[role];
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
        describe(tensor, problem, role);
        return graph.tensor(tensor);
    };
    const auto output = [&](const Tensor &tensor, FusedRole role) {
        describe(tensor->set_output(true), problem, role);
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

void build(CudnnPlan &plan, const Gpu &gpu, const FusedProblem &problem)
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
    add_attention(graph, problem);
    check(graph.validate());
    check(graph.build_operation_graph(gpu.cudnn));
    /* The heuristic's first choice that builds: to time the choices would make runs differ. */
    check(graph.create_execution_plans({fe::HeurMode_t::A}));
    graph.deselect_numeric_notes({fe::NumericalNote_t::NONDETERMINISTIC});
    check(graph.check_support());
    check(graph.build_plans());
    check(graph.get_workspace_size(plan.workspace_bytes));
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
    return attempt("cuDNN has no plan", error, [&] {
        auto plan = std::make_unique<CudnnPlan>();
        plan->handle = gpu->cudnn;
        plan->tensor_count = fused_tensor_count(problem);
        build(*plan, *gpu, *problem);
        *out = plan.release();
    });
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
    return attempt("cuDNN's attention failed", error, [&] {
        std::unordered_map<int64_t, void *> addresses;
        for (int role = 0; role < plan->tensor_count; role++)
            addresses[uid(role)] = operands->tensors[role];
        check(cudnnSetStream(plan->handle, stream));
        check(plan->graph.execute(plan->handle, addresses, operands->workspace));
    });
}
