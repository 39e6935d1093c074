PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

.PHONY: run test test-long check gpu install

run: $(INSTALLED)
	$(BIN)/python app.py

test: $(INSTALLED)
	$(BIN)/python scripts/ensure_programs.py
	$(PYTEST) -m 'not long'

test-long: $(INSTALLED)
	$(BIN)/python scripts/ensure_programs.py
	$(PYTEST) -m long

check: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu: $(INSTALLED)
	$(BIN)/python -m pytest -m gpu
	$(BIN)/python -m benchmarks.training --device cuda

install: $(INSTALLED)

$(INSTALLED): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Reward Lab needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --requirement requirements.txt --editable '.[stellarator,textarena,reasoning-gym,gymnasium,verifiers,wandb,trackio,dev]'
	touch $@
