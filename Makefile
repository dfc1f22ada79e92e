PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
OLDEST := $(shell sed -n 's/.*"scikit-learn>=\(.*\)",/\1/p' setup.py)
# One test process per core, each on one thread.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-oldest lint doc dist benchmark

demo: $(VENV)/.core
	$(BIN)/python -m skecog demo

test: $(VENV)/.dev
	$(PYTEST)

# That release imports its estimator checks only with SCIPY_ARRAY_API set.
test-oldest: $(VENV)/.dev
	$(INSTALL) --no-deps --upgrade --target build/oldest "scikit-learn==$(OLDEST)"
	SCIPY_ARRAY_API=1 PYTHONPATH=$(CURDIR)/build/oldest $(PYTEST)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

doc: $(VENV)/.dev
	$(BIN)/sphinx-build --fail-on-warning --quiet doc doc/_build/html

dist: $(VENV)/.dev
	$(BIN)/python -m build

benchmark: $(VENV)/.dev
	$(BIN)/python -m benchmarks --quick

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: setup.py constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: setup.py constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[dev]"
	touch $@ $(VENV)/.core
