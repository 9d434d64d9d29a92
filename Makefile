PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: build ui test test-slow lint bench

build: .venv/installed
	$(BIN)/molecule-assets build

ui: .venv/installed
	$(BIN)/molecule-assets ui

test: .venv/installed-everything
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m 'not slow'

test-slow: .venv/installed-everything
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m slow

lint: .venv/installed-everything
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

BENCHMARKS ?= build awkward loader tokenizer dedup speech speech_scale speech_neural mimi select change report template cleaning remote ask logprobs
bench: .venv/installed-everything
	$(BIN)/python -m compileall -q molecule_assets
	set -e; for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$${name}_speed.py; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/installed-everything: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[torch,neural,audio,math,web,documents,cloud,dask,dev]'
	@touch $@ .venv/installed
