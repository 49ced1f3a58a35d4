PYTHON ?= python3
EXTRAS ?= test
VENV ?= .venv
CUDA ?= cuda
BIN := $(VENV)/bin
comma := ,
INSTALLED := $(VENV)/.installed-$(subst $(comma),-,$(EXTRAS))
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PEERS := $(VENV)/peers/bin/python
PYTEST := $(BIN)/python -m pytest --quiet --maxprocesses 4 --dist worksteal

# The tests start hundreds of processes, and each would otherwise compile the package anew.
unexport PYTHONDONTWRITEBYTECODE
# What the tests compile is kept for the next time.
export OPTBENCH_TEST_COMPILED ?= $(abspath $(VENV))/compiled

.PHONY: install models baselines demo test test-slow lint notebooks reproduce tables soak simulations pytorch bench bench-gpu tpu tuning

install: $(INSTALLED)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[$(EXTRAS)]'
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(INSTALLED)
	$(PIP) --editable '.[dev]'
	@touch $@

$(VENV)/.bench: constraints.txt | $(INSTALLED)
	$(PIP) torch
	@touch $@

# PyTorch and JAX ask for different releases of NVIDIA's libraries, so each has an environment.
$(VENV)/.torch: constraints.txt | $(BIN)/python
	$(PYTHON) -m venv $(VENV)/torch
	$(VENV)/torch/bin/python -m pip install --quiet --constraint constraints.txt torch numpy
	@touch $@

$(VENV)/.$(CUDA): pyproject.toml constraints.txt | $(INSTALLED)
	$(PIP) --editable '.[$(CUDA)]'
	@touch $@

# The searches that ours is measured against. HEBO's own pins do not build on Python 3.11.
$(VENV)/.peers: | $(BIN)/python
	$(PYTHON) -m venv $(VENV)/peers
	$(PEERS) -m pip install --quiet torch==2.13.0 optuna==5.1.0 ax-platform==1.3.1 pymoo==0.6.2 disjoint-set
	$(PEERS) -m pip install --quiet --no-deps HEBO==0.3.6
	@touch $@

# The tests never download, so those of pretrained models skip until this has run.
models: install
	$(PIP) --editable '.[hf]'
	HF_HUB_DISABLE_TELEMETRY=1 $(BIN)/python tests/models/download.py

# AdamW is tuned first, since every other search starts from it. It resumes from results/baselines.
baselines: install
	$(BIN)/optbench run suite --set tuned_baselines=null --only adamw --results results/baselines/first
	$(BIN)/optbench run suite --set tuned_baselines=results/baselines/first/suite --results results/baselines
	cp $(addprefix results/baselines/suite/,study.json runs.parquet metrics.parquet) recipes/baselines/suite

demo: install
	$(BIN)/optbench run recipes/sophia_lm.yaml

test: install
	$(PYTEST) --numprocesses auto -m 'not slow'

# One worker more than there are cores, since many of these tests wait for other processes.
test-slow: install
	$(PYTEST) --numprocesses $$(($$(getconf _NPROCESSORS_ONLN) + 1)) -m slow

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

notebooks: $(VENV)/.dev
	$(BIN)/python notebooks/execute.py

reproduce: install
	$(BIN)/optbench reproduce $(FLAGS)

tables: install
	$(BIN)/python results/published/regenerate.py $(FLAGS)

soak: install
	OPTBENCH_TEST_KILLS=100 $(BIN)/python -m pytest tests/study/test_faults.py -k killed
	OPTBENCH_TEST_MINUTES=20 $(BIN)/python -m pytest -n 2 -rP tests/study/test_histories.py

simulations: install
	OPTBENCH_TEST_SIMULATIONS=10 $(BIN)/python -m pytest -n 2 -rP tests/analysis/test_across_simulated.py \
		tests/evidence/test_bad_news.py

pytorch:
	$(MAKE) install EXTRAS=test,torch-tests
	PYTHONPATH=tests XLA_FLAGS=--xla_backend_optimization_level=0 \
		$(BIN)/python tests/pytorch/census.py $(FLAGS)

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(FLAGS)

ifeq ($(filter --tiny,$(FLAGS)),)
bench-gpu: install $(VENV)/.torch $(VENV)/.$(CUDA)
	$(BIN)/python -m benchmarks.gpu --torch-python $(abspath $(VENV))/torch/bin/python $(FLAGS)
else
bench-gpu: $(VENV)/.bench
	$(BIN)/python -m benchmarks.gpu $(FLAGS)
endif

# In an environment of its own, since JAX asks a cloud's metadata server wherever it finds libtpu.
tpu: | $(BIN)/python
	$(MAKE) install VENV=$(VENV)/tpu EXTRAS=test,tpu
	$(VENV)/tpu/bin/python -m pytest -rP tests/tpu $(FLAGS)

tuning: install $(VENV)/.peers
	$(BIN)/python -m benchmarks.tuning $(foreach peer,optuna hebo ax,--peer $(peer)=$(PEERS)) $(FLAGS)
