PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The version that the tests and figures were made with. The package itself takes any torch from 2.11.
TORCH ?= torch==2.13.0

.PHONY: install demo test benchmark results

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "$(TORCH)"
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/endo4d demo

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

benchmark: install
	$(BIN)/python benchmarks/speed.py

results: install
	$(BIN)/python benchmarks/results.py $(DATA)
