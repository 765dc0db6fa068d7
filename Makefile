PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
OLDEST := .venv-oldest
BENCHMARKS := rollouts speed_paths agents episodes groups table logs geometry geometry_parts geometry_scale \
	geometry_batched reading compare limits

.PHONY: demo test test-oldest lint docs bench wheel

demo: .venv/.package
	$(BIN)/python examples/next_best_view.py

test: .venv/.dev
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

test-oldest: $(OLDEST)/.test
	$(OLDEST)/bin/python -m pytest --numprocesses 2 --dist worksteal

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

$(OLDEST)/.test: pyproject.toml constraints-oldest.txt
	rm -rf $(OLDEST)
	micromamba create --yes --quiet --prefix $(abspath $(OLDEST)) --channel conda-forge \
		python=3.10 "pytorch=2.4.1=cpu_generic*" numpy=1.26 "pip>=25.1"
	$(OLDEST)/bin/python -m pip install --quiet --constraint constraints-oldest.txt \
		--editable ".[all]" --group test
	touch $@
