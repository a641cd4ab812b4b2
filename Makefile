# Each target builds the environment in .venv first, if it is missing or out of date.

PYTHON ?= python3
CORES ?= all
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint envs/constraints.txt

.PHONY: run test test-fast test-slow test-tutorial test-gpu test-slurm test-pretrained compile-kernels lint benchmark reference

run: .venv/installed
	$(BIN)/snakemake --cores $(CORES) all

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

test-fast: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal -m fast

test-slow: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal -m slow

test-tutorial: .venv/installed-dev
	$(BIN)/pytest -m tutorial tests/test_manual.py

# It installs nothing, so that it also runs on a GPU machine without a network.
test-gpu:
	$(if $(wildcard .venv/installed),$(BIN)/python,$(PYTHON)) -m tests.gpu

test-slurm: .venv/installed-dev
	$(BIN)/pytest -m slurm tests/slurm

test-pretrained: .venv/installed-dev
	$(BIN)/pytest -m pretrained tests/huggingface

compile-kernels: .venv/installed-dev
	$(BIN)/python -m tests.gpu.compile_kernels

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/lint-imports

benchmark: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ONLY)

reference: .venv/installed
	$(BIN)/python -m tools

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "seqmill needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

# Snakemake needs `immutables`, which has no wheel for Python 3.14. With `true` in place of a C
# compiler, the package is built without its extension and uses its own Python implementation.
.venv/installed-immutables: | $(BIN)/python
	CC=true LDSHARED=true $(INSTALL) --no-cache-dir immutables
	touch $@

.venv/installed: pyproject.toml envs/constraints.txt | .venv/installed-immutables
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: pyproject.toml envs/constraints.txt | .venv/installed-immutables
	$(INSTALL) --editable ".[dev]"
	touch $@ .venv/installed
