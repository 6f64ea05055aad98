PYTHON ?= python3
BIN := .venv/bin
BENCHMARKS ?= speed costs growth starts leases ceiling soak idle memory snapshots submits scaling for_each pages

.PHONY: demo test test-programs lint bench drill

demo: .venv/installed
	$(BIN)/python examples/demo.py

# Compiled first: the tests start thousands of processes, and Python may have been told to keep no bytecode.
test:
	@$(MAKE) --no-print-directory --jobs 2 lint test-programs
	$(BIN)/python -m compileall -q farm drill
	$(BIN)/pytest --numprocesses 4 --dist loadgroup

test-programs: .venv/installed-dev
	$(BIN)/python -m tests.support.agent_clis
	$(BIN)/python -m tests.support.tools
	$(BIN)/python -m tests.support.github_specs

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict farm drill
	$(BIN)/lint-imports

# All of them take about 50 minutes. For fewer: make bench BENCHMARKS='speed starts'
bench: .venv/installed-bench
	$(BIN)/python -m compileall -q farm benchmarks
	@set -e; for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name; done

# For example: make drill ARGS='--seed 7 --runs 100 --faults 20'
drill: .venv/installed
	$(BIN)/python -m drill $(ARGS)

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed

.venv/installed-bench: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev,bench]'
	touch $@ .venv/installed .venv/installed-dev

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("farm needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv
