PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
INSTALLED := .venv/installed

.PHONY: install run test lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml envs/constraints.txt
	$(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install --quiet --constraint envs/constraints.txt --editable ".[dev]"
	touch $@

run: install
	PATH="$(BIN):$$PATH" snakemake --cores all

test: install
	PATH="$(BIN):$$PATH" pytest --numprocesses auto --dist loadgroup

lint: install
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	PATH="$(BIN):$$PATH" snakefmt --check Snakefile rules
