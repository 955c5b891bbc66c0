# make                 builds build/ftrain. It installs nothing, and names any package that is missing.
# make stb             fetches stb's headers into deps/, where no package has them; under conda, make does so by itself
# make demo            installs what it needs, trains on Fashion-MNIST and draws samples
# make test            installs what it needs, builds the tests and runs them
# make install         puts ftrain under PREFIX, /usr/local by default; `make uninstall` takes it away
# make deb, dist       packs it for Debian or Ubuntu, or packs its source
# make bench           installs PyTorch under build/, and compares speed and memory with it
# make cudnn-frontend  fetches the headers that fast attention on a GPU needs, as the goals that install do
# make gpu-bundle      packs ftrain and its checks, for a GPU machine with nothing installed
# make fuzz            builds a libFuzzer program for each parser, with clang
# make lint            installs the linters and runs them
# make format          lays out the C and Python sources
# make docs            writes docs/keys.md from the option tables
#
# V=1 shows whole commands. BUILD, CC, CFLAGS, CPPFLAGS and LDFLAGS may be set; core/cuda/build.mk has more.

VERSION := 0.1.0
# conda's compilers export a BUILD of their own, which names the machine.
BUILD := $(or $(filter-out $(CONDA_TOOLCHAIN_BUILD),$(BUILD)),build)
CFLAGS ?= -O2 -g
export CC CPPFLAGS LDFLAGS

# Open MPI's wrapper and MPICH's both show their command. MPICC picks one where there are several.
MPICC ?= mpicc
MPI_FLAGS := $(shell $(MPICC) -show 2>/dev/null)
export MPICC

# Assertions stay, although conda and some distributions define NDEBUG for everything.
ALL_CPPFLAGS := -I. -idirafter deps/stb -D_GNU_SOURCE $(patsubst -I%,-isystem %,$(filter -I%,$(MPI_FLAGS))) $(CPPFLAGS) -UNDEBUG
LANGUAGE_FLAGS := -std=c11 -Wall -Wextra -Wshadow -fopenmp -pthread
# gcc 11 forgets that an initializer names its fields once it has met a compound literal within it.
OLD_GCC_FLAGS := $(if $(filter 11,$(shell $(CC) -dumpversion 2>/dev/null || true)),-Wno-missing-field-initializers)
ALL_CFLAGS := $(LANGUAGE_FLAGS) $(OLD_GCC_FLAGS) $(CFLAGS)
# Any BLAS and LAPACK will do, as in LAPACK_LIBS=-lopenblas.
LAPACK_LIBS ?= -llapack -lblas
export LAPACK_LIBS
LDLIBS += -ldnnl $(LAPACK_LIBS) -lyaml -ljansson -lpng -ljpeg -lwebp -ltiff -lz -lzip -larchive -lxxhash \
	-lutf8proc -lpcre2-8 -lsentencepiece -lstdc++ -lresolv $(filter -L% -l% -Wl%,$(MPI_FLAGS)) -ldl -lm

# The CPU kernels are compiled once for each instruction set, and one set is chosen at run time.
ISAS := portable $(if $(filter x86_64%,$(shell $(CC) -dumpmachine 2>/dev/null || true)),avx2 avx512)
ISA_FLAGS_avx2 := -mavx2 -mfma
ISA_FLAGS_avx512 := -mavx512f -mavx512bw -mavx512vl -mavx512dq -mfma
KERNEL_FLAGS := -ffp-contract=fast -fno-math-errno
KERNEL_SOURCES := $(wildcard core/cpu/kernels/*.c)

.DEFAULT_GOAL := all
include core/cuda/build.mk

SOURCES := $(filter-out cmd/main.c core/cuda/%,$(wildcard cmd/*.c cmd/*/*.c cmd/*/*/*.c models/*.c models/*/*.c parallel/*.c parallel/*/*.c data/*.c core/*/*.c)) \
	$(wildcard data/*/*.c) $(CUDA_LOADER_SOURCES) core/cuda/workspace.c
OBJECTS := $(SOURCES:%.c=$(BUILD)/obj/%.o) $(foreach isa,$(ISAS),$(KERNEL_SOURCES:%.c=$(BUILD)/obj/%.$(isa).o))
OBJECTS += $(BUILD)/obj/data/tokenizer/t5.o
TESTS := $(patsubst tests/%.c,$(BUILD)/tests/%,$(wildcard tests/test_*.c))
TEST_SUPPORT := $(patsubst %.c,$(BUILD)/obj/%.o,$(filter-out tests/sim/%,$(wildcard tests/*/*.c)))
include tests/sim/build.mk
# In an archive of the source, git has written the commit into packaging/commit.
COMMIT := $(or $(shell { test -e .git && git rev-parse --short HEAD || grep -x '[0-9a-f]*' packaging/commit; } 2>/dev/null),unknown)
BUILD_FACTS := -DBUILD_VERSION='"$(VERSION)"' -DBUILD_COMMIT='"$(COMMIT)"' -DBUILD_CUDA='"$(CUDA_SUMMARY)"'

# Goes before a command: $(call show,verb) prints the verb and the target in its place.
show = $(if $(filter 1,$(V)),,@printf '%-8s%s\n' $(1) $(@:$(BUILD)/obj/%=%) && )
# Goals that set the machine up go on in a second make, which sees the new compiler and uses every core.
PARALLEL = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
FETCH = $(MAKE) --silent cudnn-frontend QUIET=1

.PHONY: all demo test run-tests test-programs bench stb docs clean FORCE
.SECONDARY: $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/test_*.c))
.DELETE_ON_ERROR:

all: $(BUILD)/ftrain
	@echo "$< is built $(CUDA_NEWS)"

demo:
	@scripts/packages.sh install build demo
	+@$(FETCH)
	@$(MAKE) $(PARALLEL) all
	$(BUILD)/ftrain train configs/fashion_dit.yaml
	$(BUILD)/ftrain sample runs/fashion_dit --count 100 --out runs/fashion_dit/samples.png

test:
	@scripts/packages.sh install build test
	+@$(FETCH)
	@$(MAKE) --no-print-directory run-tests

run-tests:
	@$(MAKE) $(PARALLEL) all test-programs
	$(if $(CUDA_HEADERS),,@echo "SKIPPED: the CUDA backend's tests, since no toolkit of CUDA 12 or later was found")
	$(if $(NCCL_FOUND),,@echo "SKIPPED: the tests of several GPUs, since NCCL's header was not found")
	@FTRAIN='$(abspath $(BUILD)/ftrain)' scripts/run_tests.sh $(TESTS)

test-programs: $(BUILD)/ftrain $(TESTS)
	@:

# BENCH_PYTHON names a Python that has PyTorch already. BENCH holds arguments, as in BENCH='step --threads 1'.
BENCH_PYTHON ?= $(BUILD)/bench/bin/python
bench: $(filter $(BUILD)/bench/%,$(BENCH_PYTHON))
	@scripts/packages.sh install build bench
	+@$(FETCH)
	@$(MAKE) $(PARALLEL) all
	$(BENCH_PYTHON) scripts/bench_suite.py --ftrain $(BUILD)/ftrain $(BENCH)

$(BUILD)/bench/bin/python: scripts/requirements-bench.txt
	@scripts/packages.sh install bench
	python3 -m venv --clear --copies $(BUILD)/bench
	$(BUILD)/bench/bin/pip install --disable-pip-version-check -r $<

stb:
	@scripts/stb.sh

docs: $(BUILD)/ftrain
	scripts/keys_page.sh $< >$(BUILD)/keys.md
	mv $(BUILD)/keys.md docs/keys.md

clean:
	rm -rf $(BUILD)

# Compiling and linking

# A stamp is rewritten only when its text changes, so that a target can depend on the value of a variable.
write_stamp = @mkdir -p $(@D) && [ -f $@ ] && [ "$$(cat $@)" = "$$TEXT" ] || printf '%s\n' "$$TEXT" >$@
$(BUILD)/stamps/flags: export TEXT = $(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) $(KERNEL_FLAGS) \
	$(foreach isa,$(ISAS),$(ISA_FLAGS_$(isa))) $(LDFLAGS) $(LDLIBS)
$(BUILD)/stamps/members: export TEXT = $(OBJECTS) $(TEST_SUPPORT)
$(BUILD)/stamps/facts: export TEXT = $(BUILD_FACTS)
$(addprefix $(BUILD)/stamps/,flags members facts): FORCE
	$(write_stamp)

$(BUILD)/stamps/packages: $(BUILD)/stamps/flags
	@scripts/packages.sh check build
	@touch $@

$(BUILD)/ftrain: $(BUILD)/obj/cmd/main.o $(BUILD)/libftrain.a
	$(call show,link)$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

$(BUILD)/tests/%: $(BUILD)/obj/tests/%.o $(BUILD)/libtests.a $(BUILD)/libftrain.a
	@mkdir -p $(@D)
	$(call show,link)$(CC) $(ALL_CFLAGS) $(LDFLAGS) $(AUDIT_FLAGS) -o $@ $^ -lcmocka $(LDLIBS)

# Programs that run ftrain's commands themselves have every run held to its plan: see tests/support/audit.h.
$(patsubst tests/%.c,$(BUILD)/tests/%,$(shell grep -l script_perform tests/test_*.c)): private AUDIT_FLAGS = \
	-Wl,--undefined=audit_read,--wrap=engine_allocate,--wrap=engine_queue_step,--wrap=engine_finish_step

$(BUILD)/libftrain.a: $(OBJECTS)
$(BUILD)/libtests.a: $(TEST_SUPPORT)
$(BUILD)/%.a: $(BUILD)/stamps/members
	@rm -f $@
	$(call show,archive)$(AR) qcs $@ $(filter %.o,$^)

$(BUILD)/obj/cmd/common/build.o tidy/cmd/common/build.c: private ALL_CPPFLAGS += $(BUILD_FACTS)
$(BUILD)/obj/cmd/common/build.o: $(BUILD)/stamps/facts
$(BUILD)/obj/cmd/common/embedded.o: $(wildcard cmd/*/*.html cmd/*/*/*.html) scripts/send_to_wandb.py

$(BUILD)/obj/%.o: %.c $(BUILD)/stamps/packages
	@mkdir -p $(@D)
	$(call show,compile)$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MMD -MP -c -o $@ $<

# CC compiles the C++ too, so that the two agree on CFLAGS and on the sanitizers' libraries.
CXX_LANGUAGE_FLAGS := -std=c++20 -Wall -Wextra -Wshadow
$(BUILD)/obj/%.o: %.cpp $(BUILD)/stamps/packages
	@mkdir -p $(@D)
	$(call show,compile)$(CC) $(ALL_CPPFLAGS) $(CXX_LANGUAGE_FLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

define kernel_rule
$(BUILD)/obj/%.$(1).o: %.c $(BUILD)/stamps/packages
	@mkdir -p $$(@D)
	$$(call show,compile)$$(CC) $$(ALL_CPPFLAGS) -DISA=$(1) $$(ALL_CFLAGS) $$(KERNEL_FLAGS) $$(ISA_FLAGS_$(1)) \
		-MMD -MP -c -o $$@ $$<
endef
$(foreach isa,$(ISAS),$(eval $(call kernel_rule,$(isa))))

include tests/cuda/build.mk
include tests/fuzz/build.mk
include tests/disk/build.mk
include tests/released/build.mk
include tests/models/build.mk
include scripts/gpu_bundle/build.mk
include scripts/lint.mk
include packaging/build.mk
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
