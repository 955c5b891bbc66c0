# Collectives are built where the header of NCCL 2.18 or later is found. The library is not linked: it is loaded when
# ranks connect, so that one GPU needs none. core/cuda/build.mk includes this.

NCCL_FOUND := $(if $(CUDA_HEADERS),$(call find_cuda,nccl,$(TOOLKIT_CPPFLAGS)))
ifneq ($(NCCL_FOUND),)
NCCL_NEWS := with NCCL
else ifneq ($(NCCL_ROOT),)
NCCL_NEWS := for one GPU only (NCCL_ROOT=$(NCCL_ROOT) holds no include/nccl.h of NCCL 2.18 or later)
else
NCCL_NEWS := for one GPU only (for several, install NCCL 2.18 or later, or name it in NCCL_ROOT)
endif
NCCL_SOURCES := $(addprefix core/cuda/nccl/,library.c network.c)
CUDA_C_SOURCES := $(filter-out $(if $(NCCL_FOUND),core/cuda/nccl/absent.c,$(NCCL_SOURCES)),$(CUDA_C_SOURCES))
