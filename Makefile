PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
WITH_EXTRAS := .venv/.with-extras
EXTRAS := stellarator,openenv,4bit,textarena,reasoning-gym,gymnasium,verifiers,tensorboard,wandb,trackio,dev
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

.PHONY: run test test-long check gpu install

run: $(INSTALLED)
	$(BIN)/python app.py

test: $(WITH_EXTRAS)
	$(BIN)/python scripts/ensure_programs.py
	$(PYTEST) -m 'not long'

test-long: $(WITH_EXTRAS)
	$(BIN)/python scripts/ensure_programs.py
	$(PYTEST) -m long

check: $(WITH_EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu: $(WITH_EXTRAS)
	$(BIN)/python -m pytest -m gpu
	$(BIN)/python -m benchmarks.training --device cuda
	$(BIN)/python -m benchmarks.presets gpu16 --without-graphs

install: $(INSTALLED)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Reward Lab needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

$(INSTALLED): requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --constraint requirements.txt --editable '.[stellarator]'
	touch $@

$(WITH_EXTRAS): requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --requirement requirements.txt --editable '.[$(EXTRAS)]'
	touch $@ $(INSTALLED)
