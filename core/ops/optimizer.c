/* The optimizer's ops. parallel/update.c adds their nodes. */
#include "core/ops/family.h"

const OpDescriptor square_sum_op = {"square_sum", .gradient = NULL};
const OpDescriptor control_op = {"control", .changes = SLOT(2)};
const OpDescriptor momentum_op = {"momentum", .changes = SLOT(0) | SLOT(1)};
const OpDescriptor update_op = {"update", .changes = SLOT(UPDATE_WEIGHT) | SLOT(UPDATE_FIRST) | SLOT(UPDATE_SECOND) |
                                                     SLOT(UPDATE_EMA) | SLOT(UPDATE_ROUNDED)};
