PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
BENCHMARKS := rollouts agents episodes table logs geometry compare limits

.PHONY: demo test lint docs bench wheel

demo: .venv/.package
	$(BIN)/python examples/next_best_view.py

test: .venv/.dev
	$(BIN)/python -m pytest --numprocesses 2

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.dev
	$(BIN)/mkdocs build --strict

bench: .venv/.dev
	for name in $(BENCHMARKS); do OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.$$name || exit; done

wheel: .venv/.dev
	rm -rf dist
	$(BIN)/python -m build

.venv/.package: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) "pip>=25.1"
	$(INSTALL) --editable ".[all]"
	touch $@

.venv/.dev: .venv/.package
	$(INSTALL) --group dev
	touch $@
