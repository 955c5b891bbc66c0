# The CUDA backend: a shared object, which ftrain carries inside itself. The Makefile includes this.
#
# CUDA=0 leaves it out, and CUDA=1 insists on it. CUDA_ARCHS=90 builds for one architecture. NVCC names the compiler.

NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard $(CUDA_HOME)/bin/nvcc /usr/local/cuda/bin/nvcc))
NVCC_PATH := $(if $(NVCC),$(realpath $(shell command -v $(NVCC))))
# The folder that holds include/ and lib/. Some toolkits have them only under targets/.
CUDA_PREFIX := $(if $(NVCC_PATH),$(abspath $(dir $(NVCC_PATH))..),/usr)
CUDA_ROOT := $(patsubst %/include/cublasLt.h,%,$(firstword \
	$(wildcard $(CUDA_PREFIX)/include/cublasLt.h) $(wildcard $(CUDA_PREFIX)/targets/*/include/cublasLt.h) /usr))

ifeq ($(CUDA),0)
CUDA_LEFT_OUT := CUDA=0
else ifeq ($(NVCC_PATH),)
CUDA_LEFT_OUT := nvcc was not found; for a GPU, install the CUDA toolkit, or name its compiler with NVCC=
else ifeq ($(wildcard $(CUDA_ROOT)/include/cublasLt.h),)
CUDA_LEFT_OUT := the CUDA toolkit in $(CUDA_PREFIX) lacks cuBLAS; for a GPU, install its development package
else ifneq ($(CUDA),1)
# The sanitizers cannot see into the real backend.
CUDA_LEFT_OUT := $(if $(filter -fsanitize=%,$(CFLAGS)),a sanitized build has it only with CUDA=1)
endif
ifeq ($(CUDA)$(if $(CUDA_LEFT_OUT),!),1!)
$(error CUDA=1, but $(CUDA_LEFT_OUT))
endif

# These are part of ftrain itself, and include nothing of NVIDIA's.
CUDA_LOADER_SOURCES := $(addprefix core/cuda/,embedded.c load.c self_check.c)
# These make up the shared object.
CUDA_C_SOURCES := $(filter-out $(CUDA_LOADER_SOURCES),$(wildcard core/cuda/*.c core/cuda/*/*.c)) \
	$(addprefix core/base/,arena.c dtype.c error.c host.c shape.c text.c)
CUDA_KERNEL_SOURCES := $(wildcard core/cuda/*/*.cu)
# Wrappers of libraries, for which the simulator has stand-ins of its own.
CUDA_WRAPPER_SOURCES :=

CUDA_LIBRARY := $(BUILD)/libftrain-cuda.so
CUDA_LIBRARY_DIR := $(firstword $(wildcard $(CUDA_ROOT)/lib64 $(CUDA_ROOT)/lib))
CUDA_CPPFLAGS := -I. -D_GNU_SOURCE $(addprefix -isystem ,$(filter-out /usr/include,$(CUDA_ROOT)/include)) $(CPPFLAGS)
CUDA_LDLIBS := -lcudart_static -lcublasLt -ldl -lrt -lm -pthread
# Files that every object waits for, such as headers that are fetched.
CUDA_PREREQUISITES := $(BUILD)/stamps/cuda
# A part of the backend that needs another library adds to the variables above.
-include $(wildcard core/cuda/*/build.mk)

ifeq ($(CUDA_LEFT_OUT),)
CUDA_ARCHS ?= $(filter $(patsubst sm_%,%,$(shell $(NVCC_PATH) --list-gpu-code)),80 90 100 120)
CUDA_NEWS := with the CUDA backend, for $(addprefix sm_,$(CUDA_ARCHS)), $(NCCL_NEWS), $(CUDNN_NEWS)
CUDA_SUMMARY := $(addprefix sm_,$(CUDA_ARCHS)), $(if $(NCCL_FOUND),with,without) NCCL, $(if $(CUDNN_LEFT_OUT),without,with) cuDNN
CUDA_OBJECTS := $(patsubst %,$(BUILD)/obj/cuda/%.o,$(CUDA_C_SOURCES) $(CUDA_KERNEL_SOURCES) $(CUDA_WRAPPER_SOURCES))
CUDA_HOST_FLAGS := -O2 -fPIC -Wall -Wextra $(filter -Werror,$(CFLAGS))
# The kernels use nothing that the oldest architecture lacks. So one PTX serves for all of them, and is kept for newer.
NVCC_FLAGS := -std=c++20 -O2 $(addprefix -Xcompiler=,$(CUDA_HOST_FLAGS)) -Xfatbin=-compress-all \
	-arch=compute_$(firstword $(CUDA_ARCHS)) -code=compute_$(firstword $(CUDA_ARCHS)) \
	$(addprefix -code=sm_,$(CUDA_ARCHS)) \
	-Xptxas=-warn-spills $(if $(filter -Werror,$(CFLAGS)),-Werror=all-warnings -Xptxas=-Werror)
# A compiler cache that is named in CC serves the other compilers too.
COMPILER_CACHE := $(filter %ccache,$(firstword $(CC)))

$(BUILD)/obj/cuda/%.c.o: %.c $(CUDA_PREREQUISITES)
	@mkdir -p $(@D)
	$(call show,compile)$(CC) $(CUDA_CPPFLAGS) -std=c11 -Wshadow $(CUDA_HOST_FLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/obj/cuda/%.cpp.o: %.cpp $(CUDA_PREREQUISITES)
	@mkdir -p $(@D)
	$(call show,compile)$(COMPILER_CACHE) $(CXX) $(CUDA_CPPFLAGS) -std=c++20 $(CUDA_HOST_FLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/obj/cuda/%.cu.o: %.cu $(CUDA_PREREQUISITES)
	@mkdir -p $(@D)
	$(call show,compile)$(COMPILER_CACHE) $(NVCC_PATH) -I. $(NVCC_FLAGS) -MMD -MP -MF $(@:.o=.d) -c -o $@ $<

# The run path is searched after LD_LIBRARY_PATH, and never holds the toolkit's stubs.
$(CUDA_LIBRARY): $(CUDA_OBJECTS) core/cuda/exports.map $(BUILD)/stamps/cuda_link
	$(call show,link)$(CXX) -shared -o $@ $(CUDA_OBJECTS) -Wl,-z,defs,-soname,$(@F) \
		-Wl,--version-script=core/cuda/exports.map -L$(CUDA_LIBRARY_DIR) \
		-Wl,--enable-new-dtags,-rpath,$(CUDA_LIBRARY_DIR) $(CUDA_LDLIBS)

$(BUILD)/obj/core/cuda/embedded.o: $(CUDA_LIBRARY)
# A cache cannot see that the assembler reads the library.
$(BUILD)/obj/core/cuda/embedded.o: private export CCACHE_DISABLE = 1
$(BUILD)/obj/core/cuda/embedded.o: private ALL_CPPFLAGS += -DCUDA_LIBRARY='"$(CUDA_LIBRARY)"'
else
CUDA_NEWS := without the CUDA backend: $(CUDA_LEFT_OUT)
CUDA_SUMMARY := not built in
endif

$(BUILD)/stamps/cuda: export TEXT = $(CC) $(CXX) $(NVCC_PATH) $(CUDA_CPPFLAGS) $(NVCC_FLAGS)
$(BUILD)/stamps/cuda_link: export TEXT = $(CUDA_OBJECTS) $(CUDA_LDLIBS)
$(BUILD)/stamps/cuda $(BUILD)/stamps/cuda_link: FORCE
	$(write_stamp)

$(BUILD)/obj/core/cuda/embedded.o: $(BUILD)/stamps/cuda
