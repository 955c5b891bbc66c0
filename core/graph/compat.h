/* The names that earlier releases gave to what a model can see. A model that uses them still compiles. */
#pragma once

#include "core/graph/graph.h"

typedef TensorSpec Layout;
typedef SplitRule Sharing;
typedef ParameterPlacement Spread;

#define layout_dense tensor_dense
#define layout_is_dense tensor_is_dense
#define layout_bytes tensor_bytes
#define SPREAD_WHOLE PARAMETER_REPLICATED
#define SPREAD_PARTIAL PARAMETER_PARTIAL
#define SPREAD_SPLIT PARAMETER_SPLIT
#define ROLE_WEIGHT ROLE_MASTER
#define ROLE_ROUNDED ROLE_LOW_PRECISION
#define PORT_PLACES PORT_SAMPLE_IDS
