# Every target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
TORCH := torch==2.13.0
OLDEST ?= .venv-oldest

.PHONY: demo test simulated oldest lint benchmark cuda

demo: .venv/.installed
	$(BIN)/torch-neuron demo

test: .venv/.extra-test
	$(BIN)/python -m pytest -q -n 2

# The device tests on a simulated CUDA device and on a simulated MPS device, which has no float64.
simulated: .venv/.extra-test
	$(BIN)/python -m pytest -q -n 2 --simulate cuda
	$(BIN)/python -m pytest -q -n 2 --simulate mps

# The tests on the lowest versions that pyproject.toml admits, in an environment of their own.
# TESTS chooses some, as in `make oldest TESTS=tests/storage`.
oldest: $(OLDEST)/.installed
	$(OLDEST)/bin/python -m pytest -q $(or $(TESTS),-n 2)

lint: .venv/.extra-test .venv/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/.extra-benchmark
	$(BIN)/python -m experiments.benchmarks
	OMP_NUM_THREADS=1 $(BIN)/python -m experiments.benchmarks.defaults linear
	$(BIN)/python -m experiments.benchmarks.defaults network

# The tests and timings on a real GPU. It uses the machine's own Python and downloads nothing.
# That Python needs the dependencies in pyproject.toml, its `test` extra and JAX; any missing are named.
cuda:
	$(PYTHON) -m experiments.benchmarks.cuda

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q $(TORCH) -e .
	touch $@

$(OLDEST)/.installed: pyproject.toml
	$(PYTHON) -m venv $(OLDEST)
	$(PYTHON) .ci/oldest.py > $(OLDEST)/requirements.txt
	$(OLDEST)/bin/python -m pip install -q -r $(OLDEST)/requirements.txt
	touch $@

.venv/.extra-%: .venv/.installed
	$(BIN)/python -m pip install -q $(TORCH) -e ".[$*]"
	touch $@
