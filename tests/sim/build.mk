# The simulator: the CUDA backend's own source, built for the CPU against stand-ins. The Makefile includes this.
# It needs the toolkit's headers, but not its compiler or libraries, and so does not depend on CUDA=0.

SIM_LIBRARY := $(BUILD)/libftrain-cuda-sim.so
SIM_STAND_INS := $(addprefix tests/sim/,access.c block.c cublaslt.c device.c fiber.c memory.c product.c stream.c)
SIM_SOURCES := $(CUDA_C_SOURCES) $(CUDA_KERNEL_SOURCES) $(SIM_STAND_INS) tests/sim/scope.c
SIM_LDLIBS := -lutf8proc -lm -pthread
# A stand-in that needs more adds to the variables above.
-include $(wildcard tests/sim/*/build.mk)

# The checks below rest on gcc's instrumentation, so its compiler stands in for clang's.
SIM_CXX := $(if $(findstring clang,$(CXX)),g++,$(CXX))
SIM_FLAGS := -Itests/sim/include $(CUDA_CPPFLAGS) -Dftrain_cuda=product_cuda \
	-Wall -Wextra -fPIC -fno-semantic-interposition $(CFLAGS)
# A misaligned load is a fault on a GPU, so those two checks are always on.
SIM_SANITIZERS := -fsanitize=alignment,bounds -fno-sanitize-recover=all
# access.c takes the calls that -fsanitize=thread plants. That flag excludes AddressSanitizer, which then has its turn.
SIM_WATCH := $(if $(findstring address,$(CFLAGS)),,-fsanitize=thread --param=tsan-instrument-func-entry-exit=0)
SIM_KERNEL_LANGUAGE := -x c++ -std=c++20 -Wno-unknown-pragmas -include tests/sim/include/intrinsics.h
SIM_KERNEL_FLAGS := $(SIM_KERNEL_LANGUAGE) -O1 -g1 -fno-strict-aliasing -fno-exceptions $(SIM_SANITIZERS)
SIM_LINK = $(SIM_CXX) $(CFLAGS) $(SIM_SANITIZERS) $(LDFLAGS) -o $@ $(filter %.o,$^)

sim_objects = $(1:%=$(BUILD)/obj/sim/%.o)

$(BUILD)/obj/sim/%.c.o: %.c $(CUDA_PREREQUISITES) $(BUILD)/stamps/sim
	@mkdir -p $(@D)
	$(call show,compile)$(CC) $(SIM_FLAGS) -std=c11 -Wshadow -MMD -MP -c -o $@ $<

$(BUILD)/obj/sim/%.cu.o: %.cu $(CUDA_PREREQUISITES) $(BUILD)/stamps/sim
	@mkdir -p $(@D)
	$(call show,compile)$(COMPILER_CACHE) $(SIM_CXX) $(SIM_FLAGS) $(SIM_KERNEL_FLAGS) $(SIM_WATCH) -MMD -MP -c -o $@ $<

# It is never unloaded, since it keeps a signal handler and its fibers.
$(SIM_LIBRARY): $(call sim_objects,$(SIM_SOURCES)) tests/sim/exports.map $(BUILD)/stamps/sim_link
	$(call show,link)$(SIM_LINK) -shared -Wl,-z,defs,-z,nodelete,--version-script=tests/sim/exports.map $(SIM_LDLIBS)

$(BUILD)/stamps/sim: export TEXT = $(SIM_CXX) $(SIM_FLAGS) $(SIM_KERNEL_FLAGS) $(SIM_WATCH)
$(BUILD)/stamps/sim_link: export TEXT = $(SIM_SOURCES) $(SIM_LDLIBS)
$(BUILD)/stamps/sim $(BUILD)/stamps/sim_link: FORCE
	$(write_stamp)

# Any program uses the simulator once choose.o is linked into it.
SIM_CHOICE := $(BUILD)/obj/tests/sim/choose.o
$(SIM_CHOICE): private ALL_CPPFLAGS += -DSIM_LIBRARY='"$(abspath $(SIM_LIBRARY))"'

$(BUILD)/ftrain-sim: $(BUILD)/obj/cmd/main.o $(SIM_CHOICE) $(BUILD)/libftrain.a | $(SIM_LIBRARY)
	$(call show,link)$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

$(BUILD)/tests/%-sim: $(BUILD)/obj/tests/%.o $(SIM_CHOICE) $(BUILD)/libtests.a $(BUILD)/libftrain.a | $(SIM_LIBRARY)
	@mkdir -p $(@D)
	$(call show,link)$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ -lcmocka $(LDLIBS)

$(BUILD)/tests/planted: $(call sim_objects,tests/sim/planted.cu $(SIM_STAND_INS))
	@mkdir -p $(@D)
	$(call show,link)$(SIM_LINK)

$(BUILD)/tests/planted_nccl: $(call sim_objects,tests/sim/nccl/planted.c $(SIM_NCCL) $(SIM_STAND_INS)) $(BUILD)/libftrain.a
	@mkdir -p $(@D)
	$(call show,link)$(SIM_LINK) $(BUILD)/libftrain.a $(SIM_MPI_LDLIBS)

$(BUILD)/tests/test_simulator: | $(BUILD)/tests/planted
$(BUILD)/tests/test_simulator_nccl: | $(BUILD)/tests/planted_nccl

# The tests that need the simulator. The longest come first, so that the others run beside them.
# The first two are nearly all kernels, which the simulator's own checks watch more closely than AddressSanitizer can.
SIM_TESTS := $(addprefix $(BUILD)/tests/test_,$(if $(SIM_WATCH),ops-sim recorded-sim) \
	cuda cuda_attention cuda_doctor cuda_flux cuda_networks simulator)
NCCL_TESTS := $(addprefix $(BUILD)/tests/test_,cuda_ranks simulator_nccl)
TESTS := $(if $(CUDA_HEADERS),$(if $(NCCL_FOUND),$(NCCL_TESTS)) $(SIM_TESTS)) \
	$(filter-out $(NCCL_TESTS) $(SIM_TESTS),$(TESTS))
test-programs: $(if $(CUDA_HEADERS),$(BUILD)/ftrain-sim)

# Kernels are linted as the simulator compiles them.
SIM_TIDY_FLAGS := -Itests/sim/include $(CUDA_CPPFLAGS) -Wall -Wextra $(SIM_KERNEL_LANGUAGE)
