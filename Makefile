PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: build ui test test-slow lint bench compiled

build: .venv/installed
	$(BIN)/molecule-assets build

ui: .venv/installed
	$(BIN)/molecule-assets ui

test: compiled
	$(BIN)/pytest --numprocesses 3 --dist worksteal --durations 10 -m 'not slow'

test-slow: compiled
	$(BIN)/pytest --numprocesses 3 --dist worksteal --durations 10 -m slow

lint: .venv/installed-everything
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

BENCHMARKS ?= build awkward loader tokenizer dedup speech speech_scale speech_neural mimi select change report template cleaning remote ask logprobs
bench: compiled
	set -e; for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$${name}_speed.py; done

# Where Python is told to write no bytecode, each of the many processes that these start would compile the package.
compiled: .venv/installed-everything
	$(BIN)/python -m compileall -q molecule_assets

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/installed-everything: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[torch,neural,audio,math,web,documents,cloud,dask,dev]'
	@touch $@ .venv/installed
