# cuDNN's wrapper is built where cuDNN 9, NVRTC and the headers of cudnn-frontend are found. Neither library is linked.
# core/cuda/build.mk includes this. CUDNN_FRONTEND names the folder of those headers, which `make cudnn-frontend` fetches.

FETCHED_FRONTEND := deps/cudnn-frontend/include
CUDNN_FRONTEND ?= $(FETCHED_FRONTEND)
CUDNN_FOUND := $(if $(CUDA_LEFT_OUT),,$(call find_cuda,cudnn,$(TOOLKIT_CPPFLAGS)))
NVRTC_FOUND := $(if $(CUDNN_FOUND),$(call find_cuda,nvrtc,$(TOOLKIT_CPPFLAGS)))
ifneq ($(if $(CUDNN_FOUND),,$(CUDNN_ROOT)),)
CUDNN_LEFT_OUT := CUDNN_ROOT=$(CUDNN_ROOT) holds no include/cudnn_version.h of cuDNN 9
else ifeq ($(CUDNN_FOUND),)
CUDNN_LEFT_OUT := install cuDNN 9 with apt, conda or pip, or name it in CUDNN_ROOT; then run 'make cudnn-frontend'
else ifeq ($(NVRTC_FOUND),)
CUDNN_LEFT_OUT := the toolkit lacks NVRTC; install its development package
else ifeq ($(wildcard $(CUDNN_FRONTEND)/cudnn_frontend.h),)
CUDNN_LEFT_OUT := run 'make cudnn-frontend' to fetch its headers, and then make again
endif

# Goals that set the machine up pass through this one, and carry on without the headers.
.PHONY: cudnn-frontend
cudnn-frontend:
ifeq ($(NVRTC_FOUND),)
	$(if $(QUIET),,@echo "cudnn-frontend was not fetched, since it would not be used: $(or $(CUDA_LEFT_OUT),$(CUDNN_LEFT_OUT))")
else ifeq ($(CUDNN_FRONTEND),$(FETCHED_FRONTEND))
	@scripts/cudnn_frontend.sh || \
		echo "warning: cudnn-frontend could not be fetched, so bf16 attention on a GPU will be slower" >&2
endif

CUDA_C_SOURCES := $(filter-out $(addprefix core/cuda/cudnn/,absent.c library.c),$(CUDA_C_SOURCES))
ifeq ($(CUDNN_LEFT_OUT),)
CUDNN_NEWS := with cuDNN
CUDA_WRAPPER_SOURCES += $(addprefix core/cuda/cudnn/,frontend.cpp library.c)

CUDNN_OBJECT := $(BUILD)/obj/cuda/core/cuda/cudnn/frontend.cpp.o
$(CUDNN_OBJECT): private CUDA_CPPFLAGS += -isystem $(CUDNN_FRONTEND) -DCUDNN_FRONTEND_SKIP_JSON_LIB
# It only describes work to cuDNN, and is by far the slowest file to compile even so.
$(CUDNN_OBJECT): private CUDA_HOST_FLAGS += -O0
$(CUDNN_OBJECT): $(CUDNN_FRONTEND)/cudnn_frontend.h
else
CUDNN_NEWS := without cuDNN's faster attention and convolutions: $(CUDNN_LEFT_OUT)
CUDA_WRAPPER_SOURCES += core/cuda/cudnn/absent.c
endif
