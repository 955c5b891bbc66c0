# The CUDA backend: a shared object, which ftrain carries inside itself. The Makefile includes this.
#
# CUDA=0 leaves it out, and CUDA=1 insists on it. CUDA_ARCHS=90 builds for one architecture. NVCC names the compiler.
# CUDNN_ROOT and NCCL_ROOT name the folders that hold those libraries' include/ and lib/, if make should not search.

NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard $(CUDA_HOME)/bin/nvcc /usr/local/cuda/bin/nvcc))
NVCC_PATH := $(if $(NVCC),$(realpath $(shell command -v $(NVCC))))
# The folder that holds include/ and lib/. Some toolkits have them only under targets/.
CUDA_PREFIX := $(if $(NVCC_PATH),$(abspath $(dir $(NVCC_PATH))..),/usr)
CUDA_ROOT := $(patsubst %/include/cublasLt.h,%,$(firstword \
	$(wildcard $(CUDA_PREFIX)/include/cublasLt.h) $(wildcard $(CUDA_PREFIX)/targets/*/include/cublasLt.h) /usr))

CUDA_MAJOR := $(shell awk '$$2 == "CUDART_VERSION" { print int($$3 / 1000) }' $(CUDA_ROOT)/include/cuda_runtime_api.h 2>/dev/null)
# Whether there are headers that the backend can be compiled against, for a GPU or for the simulator.
CUDA_HEADERS := $(and $(filter-out 7 8 9 10 11,$(CUDA_MAJOR)),$(wildcard $(CUDA_ROOT)/include/cublasLt.h))
# $(call find_cuda,WHAT,ARGUMENTS). What it finds of headers is linked into one folder.
CUDA_FOUND := $(BUILD)/nvidia
find_cuda = $(shell CC='$(CC)' CXX='$(CXX)' CUDNN_ROOT='$(CUDNN_ROOT)' NCCL_ROOT='$(NCCL_ROOT)' \
	scripts/find_cuda.sh $(1) $(CUDA_FOUND) $(2))

ifeq ($(CUDA),0)
CUDA_LEFT_OUT := CUDA=0
else ifeq ($(NVCC_PATH),)
CUDA_LEFT_OUT := nvcc was not found; for a GPU, install the CUDA toolkit, or name its compiler with NVCC=
else ifeq ($(wildcard $(CUDA_ROOT)/include/cublasLt.h),)
CUDA_LEFT_OUT := the CUDA toolkit in $(CUDA_PREFIX) lacks cuBLAS; for a GPU, install its development package
else ifeq ($(CUDA_HEADERS),)
CUDA_LEFT_OUT := the CUDA toolkit in $(CUDA_PREFIX) is older than 12; for a GPU, name a newer one's compiler with NVCC=
else ifneq ($(if $(filter 1,$(CUDA)),,$(filter -fsanitize=%,$(CFLAGS))),)
# The sanitizers cannot see into the real backend.
CUDA_LEFT_OUT := a sanitized build has it only with CUDA=1
else ifneq ($(MAKECMDGOALS),clean)
NVCC_VERDICT := $(call find_cuda,compiler,$(NVCC_PATH))
CUDA_LEFT_OUT := $(if $(filter works,$(firstword $(NVCC_VERDICT))),,$(or $(NVCC_VERDICT),nvcc could not be tried))
endif
ifeq ($(CUDA)$(if $(CUDA_LEFT_OUT),!),1!)
$(error CUDA=1, but $(CUDA_LEFT_OUT))
endif

# These are part of ftrain itself, and include nothing of NVIDIA's.
CUDA_LOADER_SOURCES := $(addprefix core/cuda/,embedded.c load.c self_check.c)
# These make up the shared object.
CUDA_C_SOURCES := $(filter-out $(CUDA_LOADER_SOURCES),$(wildcard core/cuda/*.c core/cuda/*/*.c)) \
	$(addprefix core/base/,arena.c dtype.c error.c escape.c host.c shape.c text.c)
CUDA_KERNEL_SOURCES := $(wildcard core/cuda/*/*.cu)
# Wrappers of libraries, for which the simulator has stand-ins of its own.
CUDA_WRAPPER_SOURCES :=

CUDA_LIBRARY := $(BUILD)/libftrain-cuda.so
CUDA_LIBRARY_DIR := $(firstword $(wildcard $(CUDA_ROOT)/lib64 $(CUDA_ROOT)/lib))
TOOLKIT_CPPFLAGS := $(addprefix -isystem ,$(filter-out /usr/include,$(CUDA_ROOT)/include)) $(CPPFLAGS)
CUDA_CPPFLAGS := -I. -D_GNU_SOURCE -I$(CUDA_FOUND) $(TOOLKIT_CPPFLAGS)
# pip's toolkit has no libcublasLt.so.
CUDA_LDLIBS := -lcudart_static -l:libcublasLt.so.$(CUDA_MAJOR) $(filter -L%,$(LDFLAGS)) -lutf8proc -ldl -lrt -lm -pthread
# Files that every object waits for, such as headers that are fetched.
CUDA_PREREQUISITES := $(BUILD)/stamps/cuda
# A part of the backend that needs another library adds to the variables above.
-include $(wildcard core/cuda/*/build.mk)
CUDA_RUN_PATH := $(if $(CUDA_LEFT_OUT),,-Wl,--enable-new-dtags,-rpath,'$(call find_cuda,run_path,$(CUDA_LIBRARY_DIR))')

ifeq ($(CUDA_LEFT_OUT),)
ifndef CUDA_ARCHS
CUDA_ARCHS := $(filter $(patsubst sm_%,%,$(shell $(NVCC_PATH) --list-gpu-code)),70 75 80 90 100 120)
endif
CUDA_NEWS := with the CUDA backend, for $(addprefix sm_,$(CUDA_ARCHS)), $(NCCL_NEWS), $(CUDNN_NEWS)
CUDA_SUMMARY := $(addprefix sm_,$(CUDA_ARCHS)), $(if $(NCCL_FOUND),with,without) NCCL, $(if $(CUDNN_LEFT_OUT),without,with) cuDNN
CUDA_OBJECTS := $(patsubst %,$(BUILD)/obj/cuda/%.o,$(CUDA_C_SOURCES) $(CUDA_KERNEL_SOURCES) $(CUDA_WRAPPER_SOURCES))
CUDA_HOST_FLAGS := -O2 -fPIC -Wall -Wextra $(filter -Werror,$(CFLAGS))
# The kernels' only newer instructions are sm_80's for bf16. So one PTX serves before it and one from it on, and each is
# kept for later GPUs.
gencode = $(foreach code,$(if $(1),compute_$(firstword $(1))) $(1:%=sm_%),-gencode=arch=compute_$(firstword $(1)),code=$(code))
NVCC_FLAGS := $(wordlist 2,9,$(NVCC_VERDICT)) -std=c++20 -O2 $(addprefix -Xcompiler=,$(CUDA_HOST_FLAGS)) \
	$(call gencode,$(filter 7%,$(CUDA_ARCHS))) $(call gencode,$(filter-out 7%,$(CUDA_ARCHS))) \
	-Xfatbin=-compress-all -Wno-deprecated-gpu-targets \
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
		-Wl,--version-script=core/cuda/exports.map -L$(CUDA_LIBRARY_DIR) $(CUDA_RUN_PATH) $(CUDA_LDLIBS)

$(BUILD)/obj/core/cuda/embedded.o: $(CUDA_LIBRARY)
# A cache cannot see that the assembler reads the library.
$(BUILD)/obj/core/cuda/embedded.o: private export CCACHE_DISABLE = 1
$(BUILD)/obj/core/cuda/embedded.o: private ALL_CPPFLAGS += -DCUDA_LIBRARY='"$(CUDA_LIBRARY)"'
else
CUDA_NEWS := without the CUDA backend: $(CUDA_LEFT_OUT)
CUDA_SUMMARY := not built in
endif

$(BUILD)/stamps/cuda: export TEXT = $(CC) $(CXX) $(NVCC_PATH) $(CUDA_CPPFLAGS) $(NVCC_FLAGS) $(CUDNN_FOUND) $(NCCL_FOUND)
$(BUILD)/stamps/cuda_link: export TEXT = $(CUDA_OBJECTS) $(CUDA_RUN_PATH) $(CUDA_LDLIBS)
$(BUILD)/stamps/cuda $(BUILD)/stamps/cuda_link: FORCE
	$(write_stamp)

$(BUILD)/obj/core/cuda/embedded.o: $(BUILD)/stamps/cuda

# `make clean all` deletes the links after they are made. Any make makes them again, as it reads this.
$(BUILD)/stamps/cuda: | $(if $(CUDA_HEADERS),cuda-links)
.PHONY: cuda-links
cuda-links:
	@test -d $(CUDA_FOUND) || $(MAKE) --silent FORCE
