# Every target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
TORCH := torch==2.13.0

.PHONY: demo test lint benchmark cuda

demo: .venv/.installed
	$(BIN)/torch-neuron demo

test: .venv/.extra-test
	$(BIN)/python -m pytest -q -n 2

lint: .venv/.extra-test .venv/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/.extra-benchmark
	$(BIN)/python -m experiments.benchmarks

# Uses the machine's own Python and downloads nothing.
cuda:
	$(PYTHON) -m experiments.benchmarks.cuda

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q $(TORCH) -e .
	touch $@

.venv/.extra-%: .venv/.installed
	$(BIN)/python -m pip install -q $(TORCH) -e ".[$*]"
	touch $@
