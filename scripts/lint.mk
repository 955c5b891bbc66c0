# `make lint` and `make format`. The Makefile includes this.

.PHONY: lint tidy format
C_FILES := $(filter-out tests/released/%,$(shell find $(wildcard cmd models parallel data core tests) \
	-name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' -o -name '*.cpp'))
# Not the backend's .cpp file: clang-tidy takes minutes over cudnn-frontend's headers.
TIDY_FILES := $(filter %.c %.cu data/%.cpp,$(C_FILES))
TIDY_GOALS := $(addprefix tidy/,$(filter-out $(if $(CUDA_HEADERS),,core/cuda/% tests/sim/%) \
	$(if $(NCCL_FOUND),,core/cuda/nccl/% tests/sim/nccl/%) \
	$(if $(NVRTC_FOUND),,core/cuda/cudnn/library.c tests/sim/cudnn/execute.c tests/sim/cudnn/test_%.c),$(TIDY_FILES)))
VENV := $(BUILD)/venv

$(VENV)/installed: scripts/requirements-lint.txt
	@scripts/packages.sh install lint
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check -r $<
	@touch $@

lint: $(VENV)/installed
	@scripts/packages.sh install build test lint
	scripts/check_includes.sh
	@clang-format --dry-run --Werror $(C_FILES)
	shellcheck .ci/run scripts/*.sbatch scripts/*.sh scripts/*/*.sh packaging/*.sh packaging/*.bash tests/*.sh \
		tests/*/*.sh tests/sim/*/*.sh
	$(VENV)/bin/ruff check scripts tests
	$(VENV)/bin/ruff format --check scripts tests
	$(VENV)/bin/mypy
	$(if $(CUDA_HEADERS),,@echo "SKIPPED: clang-tidy on the CUDA backend, since the CUDA toolkit was not found")
	@$(MAKE) $(PARALLEL) --keep-going --output-sync tidy

.PHONY: $(TIDY_GOALS)
tidy: $(TIDY_GOALS)
tidy/%.c: TIDY_FLAGS = $(CUDA_CPPFLAGS) $(ALL_CPPFLAGS) -DISA=portable $(LANGUAGE_FLAGS)
tidy/%.cpp: TIDY_FLAGS = $(ALL_CPPFLAGS) $(CXX_LANGUAGE_FLAGS)
tidy/%.cu: TIDY_FLAGS = $(SIM_TIDY_FLAGS)
# The analyzer gives up on a function after this many states. Its default takes nine times as long on the large ones.
TIDY_DEPTH := -Xclang -analyzer-config -Xclang max-nodes=25000
# Without carets clang-tidy does not count aloud the warnings that it hides in system headers.
$(TIDY_GOALS): tidy/%:
	$(call show,check)clang-tidy --quiet $* -- $(TIDY_FLAGS) $(TIDY_DEPTH) -fno-caret-diagnostics

format: $(VENV)/installed
	@clang-format -i $(C_FILES)
	@$(VENV)/bin/ruff check --quiet --select I --fix scripts
	@$(VENV)/bin/ruff format --quiet scripts
