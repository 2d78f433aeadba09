# Each target sets up what it needs in .venv; only Python 3.11+, pip and make are required.
PYTHON ?= python3
BIN := .venv/bin
EXTRAS := datasets,geo,hdf,optuna,scale

.PHONY: demo test lint docs benchmark

demo: .venv/.demo
	MPLBACKEND=Agg $(BIN)/python examples/plot_demo.py

test: .venv/.test
	$(BIN)/pytest -q -n 2 --dist loadgroup

lint: .venv/.test .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.test .venv/.docs
	$(BIN)/sphinx-build -W --keep-going -q docs build/html

benchmark: .venv/.test
	$(BIN)/python -m benchmarks --large --save

.venv/.pip:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q "pip>=25.1"
	touch $@

.venv/.demo: pyproject.toml .venv/.pip
	$(BIN)/pip install -q -e ".[datasets]"
	touch $@

.venv/.test .venv/.lint .venv/.docs: .venv/.%: pyproject.toml .venv/.pip
	$(BIN)/pip install -q -e ".[$(EXTRAS)]" --group $*
	touch $@
