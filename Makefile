# Each target sets up what it needs in .venv. Only Python 3.11+ and make have to be there.
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
BIN := .venv/bin
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-cluster test-workflows lint

demo: .venv/.ridge
	@$(BIN)/python examples/demo.py

test: .venv/.test
	$(BIN)/pytest -n 4 --dist loadfile -m "not cluster and not workflows"

# Needs root: it starts Kubernetes, Docker and a registry in namespaces of their own.
test-cluster: .venv/.test
	trap 'tests/tools/cluster.sh down' EXIT; \
	tests/tools/cluster.sh down && tests/tools/cluster.sh up && tests/tools/images.sh && \
	tests/tools/cluster.sh run $(BIN)/pytest -m cluster

test-workflows: .venv/.test .venv/clients/.installed
	RIDGE_SLURM_CLIENTS=$(CURDIR)/.venv/clients $(BIN)/pytest -n 3 -m workflows

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "error: Ridgeline needs Python 3.11 or later. Install it, or set PYTHON."; exit 1; }
	$(PYTHON) -m venv .venv

.venv/.ridge: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable .
	@touch $@

.venv/.test .venv/.lint: .venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable ".[$*]"
	@touch $@ .venv/.ridge

.venv/clients/.installed: .ci/requirements/slurm-clients.txt | $(BIN)/pip
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --requirement $<
	@touch $@
