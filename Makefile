PYTHON ?= python3
VENV ?= .venv
# Leave this empty to use the MPI library of your cluster: make demo MPI=
MPI ?= mpich

BIN := $(VENV)/bin
comma := ,
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: demo test test-gpu lint docs clean

demo: $(VENV)/.installed
	$(BIN)/mpips train jobs/adult.toml --out runs/demo-$$(date +%Y%m%d-%H%M%S)

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest --ignore tests/ranks
	$(BIN)/python -m tests.ranks

# Uses the packages that $(PYTHON) has, and so needs no network. Only if some are missing does it install them.
test-gpu:
	@if $(PYTHON) -m tests.gpu.needs; then $(PYTHON) -m tests.gpu $(BENCHMARK); \
	else $(MAKE) $(VENV)/.installed-test $(VENV)/.installed-gpu && $(BIN)/python -m tests.gpu $(BENCHMARK); fi

lint: $(VENV)/.installed-test $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed
	$(BIN)/python docs/job_reference.py > docs/job.md

clean:
	rm -rf $(VENV) build dist mpips.egg-info

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("mpips needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable '.$(if $(MPI),[$(MPI)])'
	@touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable '.[$*$(if $(MPI),$(comma)$(MPI))]'
	@touch $@
