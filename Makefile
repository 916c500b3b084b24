PYTHON ?= python3
BIN := .venv/bin
FLOORS := .venv/floors
BACKENDS := .venv/backends
IN_PARALLEL := -n 2 --dist loadgroup
QUICK := -m "not slow and not notebook"

.PHONY: run test test-slow test-floors test-backends test-gpu notebooks lint

run: .venv/installed
	$(BIN)/nlrelu compare

test: .venv/installed-dev
	$(BIN)/pytest $(IN_PARALLEL) $(QUICK)

test-slow: .venv/installed-dev
	$(BIN)/pytest $(IN_PARALLEL) -m slow

# The oldest TensorFlow and Keras that setup.cfg allows.
test-floors: $(FLOORS)/installed
	$(FLOORS)/bin/pytest $(IN_PARALLEL) $(QUICK)

# tests/conftest.py imports TensorFlow, which that environment lacks on purpose.
test-backends: $(BACKENDS)/installed .venv/installed-dev
	KERAS_BACKEND=jax $(BACKENDS)/bin/pytest --confcutdir tests/backends tests/backends
	KERAS_BACKEND=torch $(BACKENDS)/bin/pytest --confcutdir tests/backends tests/backends
	NLRELU_BACKENDS_PYTHON="$(CURDIR)/$(BACKENDS)/bin/python" $(BIN)/pytest tests/backends/test_files.py

test-gpu: .venv/installed-gpu
	$(BIN)/pytest -m gpu -rs

notebooks: .venv/installed-dev
	$(BIN)/pytest -m notebook

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip $(FLOORS)/bin/pip $(BACKENDS)/bin/pip:
	$(PYTHON) -m venv $(@:/bin/pip=)

.venv/installed: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed

.venv/installed-gpu: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[test,gpu]"
	touch $@ .venv/installed

# Installs in two steps, as a user would, and fails if the second replaces what the first installed.
$(FLOORS)/installed: setup.cfg .ci/floors.txt | $(FLOORS)/bin/pip
	$(FLOORS)/bin/pip install --quiet --requirement .ci/floors.txt
	$(FLOORS)/bin/pip install --quiet --editable ".[test]"
	$(FLOORS)/bin/pip freeze | grep --line-regexp --fixed-strings --file .ci/floors.txt | diff .ci/floors.txt -
	touch $@

$(BACKENDS)/installed: setup.cfg .ci/backends.txt | $(BACKENDS)/bin/pip
	$(BACKENDS)/bin/pip install --quiet --requirement .ci/backends.txt
	$(BACKENDS)/bin/pip install --quiet --no-deps --editable .
	touch $@
