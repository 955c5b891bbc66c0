# cuDNN in the simulator. tests/sim/build.mk includes this.

SIM_SOURCES += tests/sim/cudnn/stand_in.c
# So little that the tests' longer sequences and larger pictures are cut into pieces, on both paths.
$(BUILD)/obj/sim/%.o: private SIM_FLAGS += -DATTENTION_BUDGET_BYTES=400000 -DCONVOLUTION_BUDGET_BYTES=400000

# `make test-cudnn` puts the backend's own objects to the real library, which needs the toolkit but no GPU.
.PHONY: test-cudnn
ifeq ($(CUDA_LEFT_OUT)$(CUDNN_LEFT_OUT),)
PLANNER_TEST := $(BUILD)/tests/test_cudnn_planner
PLANNER_DRIVER := $(BUILD)/tests/planner_driver/libcuda.so.1
PLANNER_OBJECTS := $(addprefix $(BUILD)/obj/cuda/,core/cuda/attention/fused.c.o core/cuda/cudnn/library.c.o \
	tests/sim/cudnn/execute.c.o tests/sim/cudnn/test_planner.c.o) $(CUDNN_OBJECT)

$(PLANNER_DRIVER): tests/sim/cudnn/driver.sh
	@mkdir -p $(@D) && $< $(CUDA_LIBRARY_DIR)/stubs/libcuda.so >$(@D)/driver.c
	$(call show,link)$(CC) -shared -fPIC -Wl,-soname,$(@F) -o $@ $(@D)/driver.c

# cuDNN opens the driver by its name, and so gets the one that is loaded already, even on a machine with a real one.
$(PLANNER_TEST): $(PLANNER_OBJECTS) $(BUILD)/libtests.a $(BUILD)/libftrain.a | $(PLANNER_DRIVER)
	$(call show,link)$(CXX) -fopenmp $(CFLAGS) $(LDFLAGS) -o $@ $^ -Wl,--no-as-needed $(PLANNER_DRIVER) \
		-Wl,--wrap=cudnnBackendExecute,--wrap=cudnnBackendSetAttribute,--wrap=cudnnGetStream,--wrap=cudnnSetStream \
		-Wl,-rpath,$(abspath $(dir $(PLANNER_DRIVER))) $(CUDA_RUN_PATH) \
		-L$(CUDA_LIBRARY_DIR) $(CUDA_LDLIBS) -lcmocka $(LDLIBS)

$(BUILD)/tests/test_cudnn_loading: $(patsubst %,$(BUILD)/obj/cuda/%.c.o,tests/sim/cudnn/test_loading \
		core/cuda/cudnn/library $(addprefix core/base/,arena error escape text))
	@mkdir -p $(@D)
	$(call show,link)$(CC) $(LDFLAGS) -o $@ $^ $(CUDA_RUN_PATH) -lcmocka -lutf8proc -ldl -lm

test-cudnn: $(PLANNER_TEST) $(BUILD)/tests/test_cudnn_loading
	@scripts/run_tests.sh $^
else
test-cudnn:
	@echo "SKIPPED: cuDNN's planner: $(or $(CUDA_LEFT_OUT),$(CUDNN_LEFT_OUT))"
endif
