/* The part of the start-up check that needs the other ranks. */
#pragma once

#include "core/graph/backend.h"

/* Compares an all-reduce along each axis with its known result. All ranks call it together, once connected. */
bool collectives_check(Backend *backend, const Mesh *mesh, Error *error);
