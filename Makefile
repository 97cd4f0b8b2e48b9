PYTHON ?= python3
BIN := .venv/bin

.PHONY: test demo lint format

test: lint
	$(BIN)/pytest

demo: .venv/installed
	@$(BIN)/hubq sandbox demo

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

.venv/installed: pyproject.toml constraints.txt
	@echo "Installing hubq and its dependencies into .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[sandbox,dev]'
	@touch $@
