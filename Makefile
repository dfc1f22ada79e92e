PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# One test process per core, each on one thread.
PYTEST := -m pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-oldest lint doc dist benchmark

demo: $(VENV)/.core
	$(BIN)/python -m skecog demo

test: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST)

# Every dependency at its lower bound. That scikit-learn imports its estimator checks only with
# SCIPY_ARRAY_API set.
test-oldest:
	$(PYTHON) -m venv build/oldest
	grep -oE '"[a-z][^" ]*>=[0-9.]+"' setup.py | sed 's/"//g; s/>=/==/' > build/oldest/bounds.txt
	build/oldest/bin/pip install --quiet --requirement build/oldest/bounds.txt --editable ".[test]"
	SCIPY_ARRAY_API=1 OMP_NUM_THREADS=1 build/oldest/bin/python $(PYTEST)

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
