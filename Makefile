PYTHON ?= python3
BIN := .venv/bin
PIP_INSTALL := $(BIN)/pip install --disable-pip-version-check

TORCH_VERSION := $(shell sed -n 's/^torch==//p' requirements.txt)
TORCH_INDEX_URL ?= https://download.pytorch.org/whl/cpu
# GPU=1 selects PyPI's CUDA build of torch. This file keeps the choice for later runs.
GPU_STAMP := $(if $(filter 1,$(GPU)),.venv/gpu,$(wildcard .venv/gpu))

.PHONY: install demo lint test soak benchmark

install: .venv/installed

.venv/gpu:
	@mkdir -p .venv && touch $@

.venv/installed: requirements.txt pyproject.toml $(GPU_STAMP)
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' \
		|| { echo "$(PYTHON) is not Python 3.11 to 3.14; name one, as in PYTHON=python3.12"; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
ifneq ($(GPU_STAMP),)
	$(PIP_INSTALL) --no-deps torch===$(TORCH_VERSION)
else ifeq ($(shell uname),Linux)
# pip's own sources, such as a mirror, may have the CPU build. If so, the next line does nothing.
	@$(PIP_INSTALL) --no-deps torch==$(TORCH_VERSION)+cpu 2>/dev/null || true
	@$(PIP_INSTALL) --no-deps --retries 1 --index-url $(TORCH_INDEX_URL) torch==$(TORCH_VERSION) \
		|| echo "No CPU build of torch at TORCH_INDEX_URL; taking PyPI's CUDA build, about 3 GB."
endif
	$(PIP_INSTALL) --only-binary :all: -r requirements.txt
	$(PIP_INSTALL) --no-deps --editable .
	touch $@

.venv/installed-dev: .venv/installed requirements-s3.txt requirements-dev.txt
	$(PIP_INSTALL) -r requirements-dev.txt
	touch $@

demo: install
	$(BIN)/newsstand demo

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

soak: .venv/installed-dev
	$(BIN)/pytest -m soak

benchmark: .venv/installed-dev
	$(BIN)/python -m benchmarks
