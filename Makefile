PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test notebooks lint

run: .venv/installed
	$(BIN)/nlrelu compare --dataset digits --activations relu,nlrelu,elu,selu --seeds 5 --epochs 30

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadgroup -m "not notebook"

notebooks: .venv/installed-dev
	$(BIN)/pytest -m notebook

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed
