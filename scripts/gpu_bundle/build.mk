# `make gpu-bundle` packs ftrain and its checks for a GPU machine that has no compiler. The Makefile includes this.

BUNDLE_PROGRAMS := $(BUILD)/ftrain $(CUDA_LIBRARY) $(addprefix $(BUILD)/tests/test_,ops recorded cuda_flux cuda_networks)

.PHONY: gpu-bundle pack-gpu-bundle
gpu-bundle:
	@scripts/packages.sh install build test demo bundle
	+@$(FETCH)
	@$(MAKE) --no-print-directory pack-gpu-bundle

pack-gpu-bundle:
	$(if $(CUDA_LEFT_OUT),$(error The bundle needs the CUDA backend: $(CUDA_LEFT_OUT)))
	@$(MAKE) $(PARALLEL) $(BUNDLE_PROGRAMS)
	@scripts/gpu_bundle/pack.sh $(BUILD)/ftrain-gpu.tar.xz $(BUNDLE_PROGRAMS)
	@echo "Its ftrain is built $(CUDA_NEWS)"
