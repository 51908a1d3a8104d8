PYTHON ?= python3
VENV ?= .venv
# Leave this empty to use the MPI library of your cluster: make demo MPI=
MPI ?= mpich

BIN := $(VENV)/bin
comma := ,
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: bench demo test test-gpu lint docs clean

demo: $(VENV)/.installed
	$(BIN)/mpips train jobs/adult.toml --out runs/demo-$$(date +%Y%m%d-%H%M%S)

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest --ignore tests/ranks
	$(BIN)/python -m tests.ranks

# Uses the packages that $(PYTHON) has, and so needs no network. Only if some are missing does it install them.
test-gpu:
	@if $(PYTHON) -m tests.gpu.needs; then $(PYTHON) -m tests.gpu $(BENCHMARK); \
	else $(MAKE) $(VENV)/.installed-test $(VENV)/.installed-gpu && $(BIN)/python -m tests.gpu $(BENCHMARK); fi

PEERS ?= benchmarks/.work/peers

bench: $(VENV)/.installed $(PEERS)/.installed
	$(BIN)/python -m benchmarks.ctr_dnn --peers $(PEERS)/bin/python

$(PEERS)/.installed:
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet torch==2.13.0 numpy tensordict torchmetrics==1.0.3 tqdm pyre-extensions iopath
	$(PEERS)/bin/pip install --quiet --no-deps torchrec==1.8.0 fbgemm-gpu-cpu==1.8.0
	@touch $@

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
