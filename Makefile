PYTHON ?= python3
BIN := .venv/bin
CONDA := $(shell command -v micromamba || command -v conda)
TOOLS := kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -c constraints.txt
CONDA_CREATE := $(CONDA) create --quiet --yes --override-channels -c conda-forge -p

.PHONY: run test test-fast lint benchmark constraints

run: .venv/examples.installed
	$(BIN)/nbharness run --fail-on none $(ARGS)

test: .venv/dev.installed .tools/ray-oldest $(if $(CONDA),.tools/k8s)
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadgroup $(ARGS)

test-fast: .venv/dev.installed
	$(BIN)/pytest -q -m "not slow" $(ARGS)

lint: .venv/dev.installed $(if $(CONDA),.tools/actionlint)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(if $(CONDA),.tools/actionlint/bin/actionlint,@echo "actionlint is skipped: it needs micromamba or conda")

benchmark: .venv/benchmarks.installed
	$(BIN)/python -m benchmarks.speed $(ARGS)

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.10 --all-extras --upgrade \
		--no-header --no-annotate -o constraints.txt pyproject.toml

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt uv

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) -e ".[$*]"
	$(BIN)/python -m compileall -q harness
	touch $@

# Where these cannot be had, the tests that need them are skipped, and say so.
.tools/k8s:
	-$(CONDA_CREATE) $(CURDIR)/$@ $(TOOLS)

.tools/ray-oldest: | $(BIN)/uv
	-$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --no-deps --target $@ ray==2.52.0

.tools/actionlint:
	$(CONDA_CREATE) $(CURDIR)/$@ actionlint
