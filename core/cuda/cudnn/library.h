/* cuDNN and NVRTC are loaded on demand, since the dynamic linker would refuse the whole backend for lack of either. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

#include "core/base/error.h"

/* It must have succeeded before any of their functions is called. The libraries stay loaded. */
bool cudnn_load(Error *error);

#ifdef __cplusplus
}
#endif
