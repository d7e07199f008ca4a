# The front door: each target installs what it lacks (see scripts/setup), then calls CMake or a tool.

BUILD ?= build
VENV ?= .venv
KILN_MODELS_DIR ?= $(BUILD)/models
KILN_BENCH_PYTHON ?= $(VENV)/peers/bin/python
OPTIONS ?= --publish

BIN := $(VENV)/bin
C_FILES = $(shell find include python src tests examples bench -name '*.[ch]')
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

# Tells the tests and benchmarks which build to use.
export KILN_BUILD_DIR := $(abspath $(BUILD))
export KILN_MODELS_DIR KILN_BENCH_PYTHON

.PHONY: all demo mpi python test test-corpus test-models test-clients bench-mindspore check-gpu bench-serve soak lint format sanitize bench sweep peers models clean
.PHONY: decoders bench-generate
.NOTPARALLEL: # Ninja uses every core, and apt allows one caller.

all: $(BUILD)/build.ninja | packages-build
	cmake --build $(BUILD)

demo: all
	$(BUILD)/kiln explain examples/layer_norm.json
	$(BUILD)/kiln run examples/layer_norm.json --random
	$(BUILD)/kiln bench examples/layer_norm.json

mpi: $(BUILD)/mpi.configured all

python: $(BUILD)/python.configured all

test: packages-test $(BUILD)/mpi.configured python $(BUILD)/clients/futhark-server-1.0.0
	ctest --test-dir $(BUILD) --output-on-failure --no-tests=error -j 2
	$(BIN)/pytest -n 2

test-corpus: packages-test all $(VENV)/test.installed
	$(BIN)/pytest -n 2 tests/test_corpus.py tests/gpu/test_gpu_server.py --whole-corpus

test-models: python models decoders
	$(BIN)/pytest tests/test_onnx_real_models.py tests/test_generate_real_models.py --models $(KILN_MODELS_DIR)

# Each heavy client has a target, and an environment of its own from scripts/requirements-<client>.txt.
CLIENTS := mindspore triton tokenizers
.PHONY: $(CLIENTS:%=test-%)

test-clients: $(CLIENTS:%=test-%)

$(CLIENTS:%=test-%): test-%: python $(VENV)/%/installed
	$(BIN)/pytest tests/clients/test_$*.py --client-python $(VENV)/$*/bin/python

test-triton: packages-triton $(VENV)/triton/analyzer $(VENV)/triton/prometheus

lint: packages-lint $(BUILD)/python.configured $(VENV)/lint.installed
	@echo clang-format-19; clang-format-19 --dry-run --Werror $(C_FILES)
	shellcheck scripts/setup .ci/run src/serve/hetr/mpirun
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	cmake -B $(BUILD) --log-level=WARNING
	run-clang-tidy-19 -quiet -p $(BUILD)

format: packages-lint $(VENV)/lint.installed
	@echo clang-format-19; clang-format-19 -i $(C_FILES)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

sanitize: packages-build
	cmake -G Ninja -B $(BUILD)-sanitize -DCMAKE_C_FLAGS='$(SANITIZERS)'
	cmake --build $(BUILD)-sanitize
	UBSAN_OPTIONS=print_stacktrace=1 ctest --test-dir $(BUILD)-sanitize --output-on-failure --no-tests=error -j 2

bench: python peers models
	$(BIN)/python bench/run.py $(OPTIONS)

sweep: python peers
	$(BIN)/python bench/sweep.py $(OPTIONS)

bench-mindspore: python $(VENV)/mindspore/installed
	$(BIN)/python bench/build_server.py $(VENV)/mindspore/bin/python $(PARTS)

bench-serve: python $(VENV)/kserve/installed models
	$(BIN)/python bench/serve_models.py $(VENV)/kserve/bin/python $(KILN_MODELS_DIR)/minilm-published.onnx

soak: python
	$(BIN)/python bench/serve_soak.py

bench-generate: python decoders
	$(BIN)/python bench/generate.py $(KILN_MODELS_DIR)/*-optimum
	$(BUILD)/kiln-queue-bench

check-gpu: packages-peers python $(VENV)/gpu/installed
	KILN_BENCH_PYTHON=$(abspath $(VENV))/gpu/bin/python $(BIN)/python bench/gpu.py $(PARTS:%=--part %)

# Installs nothing if KILN_BENCH_PYTHON names another interpreter.
peers: $(if $(filter $(VENV)/peers/%,$(KILN_BENCH_PYTHON)),$(VENV)/peers/installed)

models: peers
	$(KILN_BENCH_PYTHON) scripts/fetch_models.py $(KILN_MODELS_DIR)

# Optimum needs an older Transformers than the peers have.
decoders: $(VENV)/optimum/installed
	$(VENV)/optimum/bin/python scripts/export_decoders.py $(KILN_MODELS_DIR)

clean:
	rm -rf $(BUILD) $(BUILD)-sanitize

$(BUILD)/build.ninja: | packages-build
	cmake -G Ninja -B $(BUILD)

# CMake remembers that it found no MPI.
$(BUILD)/mpi.configured: | $(BUILD)/build.ninja packages-mpi
	cmake -B $(BUILD) --log-level=WARNING -U 'MPI_*'
	touch $@

$(BUILD)/python.configured: $(VENV)/test.installed | $(BUILD)/build.ninja packages-python
	cmake -B $(BUILD) --log-level=WARNING -DKILN_PYTHON=ON -DPython_EXECUTABLE=$(abspath $(BIN))/python
	touch $@

$(BIN)/pip: | packages-python
	python3 -m venv $(VENV)

$(VENV)/%.installed: scripts/requirements-%.txt $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -r $<
	touch $@

# It speaks the old protocol, and has the same name as the version in requirements-test.txt.
$(BUILD)/clients/futhark-server-1.0.0: | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --target $@ futhark-server==1.0.0

# This tritonclient holds a perf_analyzer that runs on Debian 12. The package of that name needs a newer glibc.
$(VENV)/triton/analyzer: | $(VENV)/triton/installed
	$(@D)/bin/pip install --quiet --disable-pip-version-check --no-deps --target $@ tritonclient==2.51.0

# For promtool. Installing the package would start a server.
$(VENV)/triton/prometheus: | $(VENV)/triton/installed packages-triton
	cd $(@D) && apt-get download prometheus && dpkg --extract prometheus_*.deb prometheus

$(VENV)/lint.installed: $(VENV)/test.installed

$(VENV)/%/installed: scripts/requirements-%.txt | packages-python
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -r $<
	touch $@

$(VENV)/peers/installed: scripts/requirements-models.txt | packages-peers

packages-%:
	@scripts/setup $*
