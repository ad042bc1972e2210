# Each target makes its own virtual environment, so Python 3.11 or later is all that they need.
PYTHON ?= python3
EXTRAS ?= dev
INSTALL = -m pip install --quiet --disable-pip-version-check --no-compile

.PHONY: demo test lint docs

demo: .venv-demo/installed
	.venv-demo/bin/sparclur-pyomo demo

# Two workers with one BLAS thread each: the matrices are small, and more threads only contend.
# Tests start many processes, and without cached bytecode each would compile every library again.
test: .venv/installed
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 .venv/bin/python -m pytest -n 2 --dist worksteal

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

docs: .venv/installed
	.venv/bin/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/site
	@echo "Open build/site/docs/index.html"

.venv-demo/installed: setup.cfg
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(INSTALL) --editable .
	touch $@

.venv/installed: setup.cfg
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(INSTALL) --editable ".[$(EXTRAS)]"
	touch $@
