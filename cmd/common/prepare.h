/* Opening a data set from a command: all ranks decode any pictures, and progress is shown. */
#pragma once

#include "data/dataset.h"

/* As dataset_open. All ranks call it together. */
bool prepare_data(Dataset **out, DataOptions options, DataSplit split, World *world, Error *error);
