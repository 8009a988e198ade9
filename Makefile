PYTHON ?= python3
BIN := .venv/bin
# Where PyPI's torch is a CUDA build, TORCH_INDEX=https://download.pytorch.org/whl/cpu saves gigabytes.
TORCH_INDEX ?=
LOWEST := .venv-lowest
CORE_TESTS := tests/cells tests/cli tests/contract tests/core tests/features tests/loader tests/order \
	tests/sources tests/storage tests/test_fixes_work.py tests/test_stored.py

.PHONY: demo test test-lowest lint bench

demo: .venv/core
	$(BIN)/python examples/demo.py

test: lint
	$(BIN)/pytest -n 2 --dist loadfile

# The core tests on the lowest version of each dependency, and with no framework. It needs Python 3.11,
# for which those versions have wheels. ARGS=--last-failed runs only what failed the last time.
test-lowest: $(LOWEST)/ready
	NUMBA_CACHE_DIR=$(CURDIR)/$(LOWEST)/kernels $(LOWEST)/bin/pytest -n 2 --dist loadfile \
		-p without_frameworks -o cache_dir=$(LOWEST)/pytest $(CORE_TESTS) $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev
	$(BIN)/python -m benchmarks $(ARGS)

.venv/core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: .venv/core requirements-dev.txt
	$(BIN)/pip install --quiet $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX)) torch==2.13.0
	$(BIN)/pip install --quiet --editable ".[excel,http,parquet]" --requirement requirements-dev.txt
	touch $@

$(LOWEST)/ready: pyproject.toml requirements-lowest.txt tests/lowest_versions.py
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python tests/lowest_versions.py > $(LOWEST)/pins.txt
	$(LOWEST)/bin/pip install --quiet --editable . --requirement $(LOWEST)/pins.txt \
		--requirement requirements-lowest.txt
	touch $@
