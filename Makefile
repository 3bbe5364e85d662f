PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: serve test test-extended loadtest benchmark images autoscaling lint lint-viewer install

serve: install
	$(BIN)/whyserve serve $(ARGS)

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -m "not extended" $(or $(ARGS),-n 2 --dist loadfile)

test-extended: install
	$(BIN)/pytest -m extended $(ARGS)

loadtest: install
	$(BIN)/python -m loadtest.run $(ARGS)

benchmark: install
	$(BIN)/python -m loadtest.benchmarks $(ARGS)

images: install
	k8s/build-images.sh
	$(BIN)/python -m loadtest.cluster.images

autoscaling: install
	$(BIN)/python -m loadtest.cluster.autoscaling $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-viewer:
	npx --yes --package typescript@7.1.2 tsc
	npx --yes @biomejs/biome@2.6.11 ci --error-on-warnings

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "whyserve needs Python 3.11 or later: run make with PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -c constraints.txt -e ".[dev]"
	touch $@
