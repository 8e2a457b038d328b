# The Python of .python-version if it is installed, and python3 otherwise. That one is looked up from another
# folder, since pyenv's python3 refuses to run in a folder whose .python-version it does not have.
EXECUTABLE := -c 'import sys; print(sys.executable)'
PYTHON ?= $(shell python$$(cat .python-version) $(EXECUTABLE) 2>/dev/null || (cd / && python3 $(EXECUTABLE)))
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test lint test-gpu

run: $(VENV)/installed
	$(BIN)/specrun

test: $(VENV)/installed-dev
	$(BIN)/pytest -n auto

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Runs in the active environment, the one with your CUDA build of torch, specrun and pytest.
test-gpu:
	python3 -m pytest tests/gpu --require-gpu

$(VENV)/installed: pyproject.toml
	test -x $(BIN)/python || "$(PYTHON)" -m venv $(VENV)
	$(BIN)/python -m pip install -q -e .
	$(BIN)/python -m compileall -q specrun
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/python -m pip install -q -e ".[dev]"
	$(BIN)/python -m pip install -q --upgrade --no-deps openvino openvino-telemetry
	touch $@
