PYTHON ?= python3
BIN := .venv/bin
BENCHMARKS ?= speed costs readers growth starts leases ceiling idle memory snapshots submits scaling for_each landing pages environments sandbox gateway
# Tests spend about half of their time waiting, hence more processes than cores.
PYTEST = $(BIN)/pytest --numprocesses 4 --dist loadgroup $(ARGS)

# The tests start thousands of processes, which would each compile farm.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-programs lint bench drill image

demo: .venv/installed
	$(BIN)/python examples/demo.py

# See docs/testing.md. For example: make test ARGS='tests/tickets --exitfirst'
test: lint
	$(PYTEST) -m quick

test-all: test test-programs
	$(PYTEST) -m 'not quick'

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

# Builds the image and runs compose.yaml, with podman, as root. See docs/deploying.md.
image: .venv/installed-dev
	$(BIN)/python -m tests.deploy.image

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
