# `make run` and `make test` build an environment in .venv, with the embedded MPI and its own mpiexec.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export MPIEXEC ?= $(abspath $(BIN))/mpiexec
# The tests start many jobs. Without bytecode, each takes half a second longer to import the package.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run lessons notebooks test test-all test-jobs test-openmpi test-oldest test-newest lint docs report results peers benchmarks clean

run: $(VENV)/.run
	@mkdir -p build
	$(MPIEXEC) -n 2 $(BIN)/python -m drivers.sor --plot build/sor.png $(ARGS)

lessons: notebooks
	PATH="$(abspath $(BIN)):$$PATH" jupyter lab --allow-root --KernelManager.transport=ipc --notebook-dir=notebooks \
	--LabApp.default_url=/lab/tree/0-mpi.ipynb $(ARGS)

# The notebooks are the student's own: one that exists is never written again.
notebooks: $(VENV)/.lessons
	$(BIN)/python -m drivers.lessons

report: $(VENV)/.run
	$(BIN)/python -m drivers.reproduce $(ARGS)

# The manual's page of results is made from the simulations' claims.
results: $(VENV)/.run
	$(BIN)/python -m drivers.reproduce.results docs/results.rst

# Each case runs once, on the 1 to 4 ranks that it is dealt to. The deal changes with the commit, and draws a sample
# from each long sweep of seeds and from each costly test.
DEAL := $(shell git rev-parse --short=7 HEAD 2>/dev/null || echo 0)
# Two targets run at a time. Those that need one core come first, and compile most kernels for the rest.
JOBS ?= 2
test: $(VENV)/.test
	$(MAKE) -j$(JOBS) DEAL=$(DEAL) DRAW=--deal=$(DEAL) share-1 test-jobs $(ALSO) share-2 share-3 share-4

# Every case on every number of ranks.
test-all: $(VENV)/.test
	$(MAKE) -j$(JOBS) test-1 test-jobs
	$(MAKE) -j1 test-2 test-3 test-4

# With more ranks than cores, a rank that waits must let the others run, and BLAS must not add threads.
CROWDED := MPIR_CVAR_ENABLE_HEAVY_YIELD=1 OMPI_MCA_mpi_yield_when_idle=1 OPENBLAS_NUM_THREADS=1
# Debian's Open MPI (apt install openmpi-bin) serves the numbers of ranks in ON_OPENMPI.
OPENMPI_ENV := MPI4PY_LIBMPI=libmpi.so.40 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
OPENMPI := mpiexec.openmpi --oversubscribe --bind-to none
LAUNCH = $(CROWDED) $(if $(filter $*,$(ON_OPENMPI)),$(OPENMPI_ENV) $(OPENMPI),$(MPIEXEC)) -n $*
# The examples in docstrings and in the manual are written for one rank.
EXAMPLES = $(if $(filter 1,$*),--doctest-modules --doctest-glob='*.rst' overlapsolvers README.rst docs/*.rst docs/lessons tests)
# `-m mpi4py` and `-x` end the whole job when one rank fails.
ON_RANKS = $(LAUNCH) $(BIN)/python -m mpi4py -m pytest -q -x --only-mpi -m mpi $(EXAMPLES) $(ARGS)

share-%: $(VENV)/.test
	$(ON_RANKS) --share=$* --deal=$(DEAL)
test-%: $(VENV)/.test
	$(ON_RANKS)
test-jobs: $(VENV)/.test
	$(CROWDED) $(BIN)/python -m pytest -q -m "not mpi" $(DRAW) $(ARGS)

# `make test`, or other TARGETS, all on Open MPI.
TARGETS ?= test
test-openmpi:
	$(OPENMPI_ENV) $(MAKE) $(TARGETS) MPIEXEC="$(OPENMPI)"

# `make test` in environments of their own: with the oldest versions that setup.cfg allows, and with the newest.
OLDEST_PYTHON ?= python3.11
NEWEST_PYTHON ?= python3.14
test-oldest: build/oldest.txt
	env -u MPIEXEC $(MAKE) $(TARGETS) VENV=build/oldest PYTHON=$(OLDEST_PYTHON) PINS="-c $<"
test-newest:
	env -u MPIEXEC $(MAKE) $(TARGETS) VENV=build/newest PYTHON=$(NEWEST_PYTHON)

build/oldest.txt: setup.cfg
	@mkdir -p build
	sed -nE 's/^ +([a-z0-9-]+)>=([0-9.]+).*/\1==\2/p' $< | sort -u > $@

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# This also runs the lessons' notebooks, with their commands, solutions and sliders.
docs: $(VENV)/.test
	$(BIN)/sphinx-build -q -W docs build/docs
	@echo "Open build/docs/index.html in a browser."

# PETSc, hypre and FFTW-MPI, for the benchmarks.
peers:
	micromamba create -y -p ./.peers -c conda-forge python=3.12 mpich petsc4py mpi4py mpi4py-fft scipy

benchmarks: $(VENV)/.test
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -c "import sys; sys.version_info >= (3, 11) or sys.exit('Python 3.11 or later is needed: make PYTHON=...')"
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[mpich,plot,netcdf,metis]"
	touch $@

$(VENV)/.lessons: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[mpich,lessons]"
	touch $@

$(VENV)/.test: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q --no-compile $(PINS) -e ".[mpich,test]"
	touch $@ $(VENV)/.run

clean:
	rm -rf .venv build dist docs/api *.egg-info
