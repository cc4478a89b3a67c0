# Each target installs what it needs into .venv. The README has the plain pip commands.

PYTHON ?= python3
BIN := .venv/bin

# The tests already fill the cores, and BLAS threads that wait for one another would spin.
# Without bytecode, each process that a test starts would compile the package again.
PYTEST := PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q

.PHONY: run test test-long lint check-release

run: .venv/.product
	$(BIN)/panel serve app --address 127.0.0.1 --show

test: .venv/.development
	@$(BIN)/python tools/install_system.py adapter
	$(PYTEST) -n auto --maxprocesses 4

test-long: .venv/.development
	@$(BIN)/python tools/install_system.py adapter browsers compiler
	$(PYTEST) -m long -n 2 --dist loadfile

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# FORMS="wheel sdist git" tries all three ways to install.
FORMS ?= wheel
check-release: .venv/.development
	@$(BIN)/python tools/install_system.py browsers
	$(BIN)/python tools/check_release.py $(FORMS)

$(BIN)/pip:
	@$(PYTHON) tools/install_system.py venv
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/.development: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/python tools/install_oracle.py
	@touch $@ .venv/.product
