PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test bench

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt torch==2.13.0 --editable '.[dev,export]'
	touch $@

demo: setup
	$(BIN)/voxwise demo --overwrite

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses 2 --dist worksteal

bench: setup
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[bench]'
	for name in steps catalogue augmentation crops scaling memory report; do $(BIN)/python benchmarks/$$name.py || exit; done
ifdef LESIONS
	$(BIN)/python benchmarks/training.py $(LESIONS)
	$(BIN)/python benchmarks/prediction.py $(LESIONS)
endif
