/* Ops that move values between ranks, or to and from the host. The passes in parallel/ add their nodes. */
#include "core/ops/family.h"

static void hand_over_gradient(Backward *backward)
{
    Node node = gradient_node(backward, OP_HAND_OVER);
    node.in[0] = backward->dout[0];
    graph_add_node(backward->graph, node);
}

const OpDescriptor hand_over_op = {"hand_over", .gradient = hand_over_gradient};
const OpDescriptor transfer_op = {"transfer", .gradient = NULL};

/* Each one's gradient is its dual. A value that all ranks have alike has its whole gradient on each of them. */
static void collective_gradient(Backward *backward)
{
    const OpKind op = backward->node.op;
    if (op == OP_ALL_REDUCE) {
        backward->din[0] = backward->dout[0];
        return;
    }
    const OpKind of_gather = backward->node.attributes.collective.fans_out ? OP_REDUCE_SCATTER : OP_OWN_ROWS;
    Node node = gradient_node(backward, op == OP_FAN_OUT      ? OP_ALL_REDUCE
                                        : op == OP_ALL_GATHER ? of_gather
                                                              : OP_ALL_GATHER);
    node.attributes.collective.inserted = false;
    node.in[0] = backward->dout[0];
    graph_add_node(backward->graph, node);
}

/* A sum sends each rank its part of x, and a gather sends every rank this one's part of y. */
static int64_t collective_traffic(const KernelSpec *spec)
{
    const Group *group = &spec->attributes.collective.group;
    const TensorSpec *whole = spec->op == OP_ALL_GATHER ? &spec->out[0] : &spec->in[0];
    const Range own = range_part(shape_count(whole->shape), 1, group->index, group->size);
    const int64_t scattered = spec->op == OP_ALL_GATHER ? 0 : shape_count(whole->shape) - (own.end - own.begin);
    const int64_t gathered = spec->op == OP_REDUCE_SCATTER ? 0 : (group->size - 1) * (own.end - own.begin);
    return (scattered + gathered) * dtype_bytes(whole->dtype);
}

const OpDescriptor fan_out_op = {"fan_out", .gradient = collective_gradient};
const OpDescriptor own_rows_op = {"own_rows", .gradient = collective_gradient};
const OpDescriptor all_reduce_op = {"all_reduce", .in_place = {SLOT(0)}, .gradient = collective_gradient,
                                    .traffic = collective_traffic};
const OpDescriptor reduce_scatter_op = {"reduce_scatter", .gradient = collective_gradient,
                                        .traffic = collective_traffic};
const OpDescriptor all_gather_op = {"all_gather", .gradient = collective_gradient, .traffic = collective_traffic};

static int64_t exchange_traffic(const KernelSpec *spec)
{
    int64_t bytes = 0;
    for (int slot = 0; slot < OP_MAX_INPUTS; slot++)
        bytes += spec->in[slot].dtype ? tensor_bytes(&spec->in[slot]) : 0;
    return bytes;
}

const OpDescriptor exchange_op = {"exchange", .traffic = exchange_traffic};
