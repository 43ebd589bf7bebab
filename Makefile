# Every target sets up what it needs in .venv. Delete that folder to start again.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LITE2C := $(BIN)/lite2c
PYTEST := $(BIN)/pytest -n auto --dist worksteal

# Python starts hundreds of times in the tests, and takes twice as long if it may keep no bytecode.
unexport PYTHONDONTWRITEBYTECODE

SHAPES := examples/shapes.tflite

.PHONY: demo lowest test test-slow test-all lint generated check-generated bench bench-memory vendor-libs

demo: $(VENV)/installed
	$(LITE2C) compile $(SHAPES) -o build/shapes
	$(LITE2C) verify $(SHAPES) examples/samples/*.npy
	$(CC) -std=c99 -O2 -Ibuild/shapes examples/classify.c build/shapes/*.c -o build/classify
	build/classify examples/samples/triangle.npy

test: $(VENV)/installed-dev
	$(PYTEST) -m 'not slow' $(PYTEST_FLAGS)

# What `make test` leaves out: the corpus, the long sweeps and the matrix of compiler flags.
test-slow: $(VENV)/installed-dev
	$(PYTEST) -m slow $(PYTEST_FLAGS)

test-all: test test-slow

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32 codegen/support/locks.py
	$(BIN)/lint-imports --no-cache --no-logo

generated: $(VENV)/installed
	$(LITE2C) build examples/lite2c.toml
	$(LITE2C) ops --markdown > docs/operators.md

check-generated: $(VENV)/installed
	$(LITE2C) build examples/lite2c.toml --check
	$(LITE2C) ops --markdown | diff docs/operators.md -

bench: $(VENV)/installed-dev
	$(BIN)/python benchmarks/speed.py $(BENCH_FLAGS)
	$(BIN)/python benchmarks/linux.py $(BENCH_FLAGS)

bench-memory: $(VENV)/installed
	$(BIN)/python benchmarks/memory.py $(BENCH_FLAGS)

# The oldest release of each dependency that pyproject.toml allows, in an environment of its own.
lowest:
	PYTHON=$(PYTHON) tools/check-lowest-versions.sh

vendor-libs:
	PYTHON=$(PYTHON) tools/install-vendor-libs.sh

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

# The oracle wheels exist for few platforms. Without them, the tests that need them skip.
# ai-edge-quantizer asks for an older LiteRT than the one whose bits the tests compare with.
$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	-$(BIN)/pip install --quiet --editable '.[oracles]'
	-$(BIN)/pip install --quiet --no-deps ai-edge-quantizer==0.10.0
	touch $@
