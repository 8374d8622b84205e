PYTHON ?= python3
VENV := .venv/bin

# PyCUDA builds from source, so the GPU extra needs a toolkit as well as a card. `make GPU=` leaves it out.
CUDA_MAJOR := $(shell nvidia-smi -L >/dev/null 2>&1 && nvcc --version 2>/dev/null | sed -n 's/.*release \([0-9]*\).*/\1/p')
EXTRA_FOR_12 := gpu-cu12
EXTRA_FOR_13 := gpu
GPU ?= $(EXTRA_FOR_$(CUDA_MAJOR))

.PHONY: demo test lint bench docs

demo: .venv/with-plot $(GPU:%=.venv/with-%)
	egs/timit/run.sh --config egs/timit/conf/small.conf --exp egs/timit/exp/demo

# A file's tests stay in one process, so its fixtures are made once. Each process takes a context on the GPU.
test: .venv/with-dev $(GPU:%=.venv/with-%)
	$(VENV)/python -m pytest --numprocesses auto --maxprocesses 6 --dist loadfile

lint: .venv/with-dev
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy
	$(VENV)/lint-imports

bench: .venv/with-dev $(GPU:%=.venv/with-%)
	$(VENV)/python bench/report.py

docs: .venv/with-dev
	PYTHONPATH=. $(VENV)/python docs/make_tools.py >docs/tools.md
	$(VENV)/python docs/make_chart.py

$(VENV)/pip:
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("Python 3.14 or later is needed: make PYTHON=...")'
	$(PYTHON) -m venv .venv

# .venv/with-X records that the extra X is installed. The compat mode adds no import hook to every start-up.
.venv/with-%: setup.cfg | $(VENV)/pip
	$(VENV)/python -m pip install --quiet --config-settings editable_mode=compat -e '.[$*]'
	touch $@
