/* Finds NCCL as the dynamic linker would: in LD_LIBRARY_PATH, where the build found it, then in the system's. */
#include "core/cuda/nccl/library.h"

#include "core/base/integer.h"
#include "core/base/text.h"

#include <dlfcn.h>
#include <stdlib.h>

#define REMEDY "install NCCL 2.18 or later (libnccl2), or name its folder in LD_LIBRARY_PATH, or start one rank"

/* Sums that are taken inside a switch come in an order that varies between calls. NCCL uses NVSwitch's by default, and
 * InfiniBand's only on request. NCCL_ALGO=^NVLS would leave NVLSTree on, and older versions read it differently. */
static void keep_sums_in_order(void)
{
    static const char *const switches[] = {"NCCL_NVLS_ENABLE", "NCCL_COLLNET_ENABLE"};
    for (int i = 0; i < COUNT_OF(switches); i++) {
        const char *setting = getenv(switches[i]);
        if (!setting || !*setting)
            setenv(switches[i], "0", 1);
        else if (!text_equal(setting, "0"))
            warning("with %s=%s, this run may not repeat bit for bit", switches[i], setting);
    }
}

bool nccl_load(NcclLibrary *out, Error *error)
{
    keep_sums_in_order();
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
    if (!library)
        return error_input(error, "several GPUs need NCCL: %s; " REMEDY, dlerror());
#define FIND(name)                                                                                                     \
    out->name = dlsym(library, #name);                                                                                 \
    if (!out->name)                                                                                                    \
        return error_input(error, "this NCCL is too old, and lacks " #name "; " REMEDY);
    NCCL_FUNCTIONS(FIND)
#undef FIND
    return true;
}
