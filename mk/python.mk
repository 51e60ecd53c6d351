PYTHON ?= python3
VENV ?= .venv
PYTHON_MODULE := python/mortar/_native.abi3.so

.PHONY: python test-python test-large lint-python

$(VENV)/bin/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("mortar needs Python 3.11+")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || scripts/need-packages python3-venv
	$(PYTHON) -m venv $(VENV)

$(VENV)/ready: pyproject.toml | $(VENV)/bin/python
	@echo "Installing into $(VENV) whatever it lacks of pyproject.toml's extras and dev group:"
	@echo "PyTorch, Transformers, NumPy, pytest, the linters and others, about 6 GB in all."
	@test -x $(VENV)/bin/uv || $(VENV)/bin/python -m pip install --quiet uv
	$(VENV)/bin/uv pip install --python $(VENV)/bin/python -r pyproject.toml --all-extras --group dev
	@$(VENV)/bin/python -c 'import os, sys, sysconfig; \
	  sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' \
	  || scripts/need-packages python3-dev
	@touch $@

python: configure $(VENV)/ready ## Build the extension in place, for use with PYTHONPATH=python
	@grep -qx 'MORTAR_PYTHON:BOOL=ON' build/dev/CMakeCache.txt \
	  || cmake -B build/dev -DMORTAR_PYTHON=ON -DPython_EXECUTABLE=$(abspath $(VENV))/bin/python
	cmake --build build/dev --target mortar_python
	install -C build/dev/src/python/$(notdir $(PYTHON_MODULE)) $(PYTHON_MODULE)

# Many tests start an interpreter, and each would otherwise compile PyTorch again.
test-python: python ## Run the Python tests
	env -u PYTHONDONTWRITEBYTECODE $(VENV)/bin/python -m pytest

test-large: python ## Run the Python tests that download a large model (2.5 GB)
	$(VENV)/bin/python -m pytest -m large -rP

lint-python: $(VENV)/ready ## Check the Python code's style and types
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
