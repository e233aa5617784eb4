# `make run` and `make test` build an environment in .venv, with the embedded MPI and its own mpiexec.
PYTHON ?= python3
BIN := .venv/bin
RANKS ?= 1 2 3 4
export MPIEXEC ?= $(CURDIR)/$(BIN)/mpiexec
# With more ranks than cores, a rank that waits must let the others run.
YIELD := MPIR_CVAR_ENABLE_HEAVY_YIELD=1 OMPI_MCA_mpi_yield_when_idle=1

.PHONY: run lessons test test-drivers test-jobs test-openmpi lint docs report peers benchmarks clean

run: .venv/.run
	@mkdir -p build
	$(MPIEXEC) -n 2 $(BIN)/python -m drivers.sor --plot build/sor.png $(ARGS)

# The notebooks are the student's own: one that exists is never written again.
NOTEBOOKS := $(patsubst docs/lessons/%.md,notebooks/%.ipynb,$(sort $(wildcard docs/lessons/*.md)))
lessons: $(NOTEBOOKS) | .venv/.lessons
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter lab --allow-root --KernelManager.transport=ipc --notebook-dir=notebooks \
	--LabApp.default_url=/lab/tree/1-progress.ipynb $(ARGS)

notebooks/%.ipynb: | .venv/.lessons
	@mkdir -p notebooks
	$(BIN)/jupytext --quiet --set-kernel python3 --output $@ docs/lessons/$*.md

report: .venv/.run
	$(BIN)/python -m drivers.reproduce $(ARGS)

# One rank leaves a core free, so the tests that start jobs of their own run beside it, and then the targets in ALSO.
test: .venv/.test
	$(MAKE) -j2 $(filter test-1,$(RANKS:%=test-%)) test-drivers test-jobs $(ALSO)
	for n in $(filter-out 1,$(RANKS)); do $(MAKE) test-$$n || exit 1; done

# `-m mpi4py` and `-x` end the whole job when one rank fails.
PYTEST = $(BIN)/python -m mpi4py -m pytest -q -x --only-mpi $(ARGS)
test-1: .venv/.test
	$(MPIEXEC) -n 1 $(PYTEST) -m mpi --doctest-modules --doctest-glob='*.rst' overlapsolvers README.rst docs tests
test-2: .venv/.test
	$(MPIEXEC) -n 2 $(PYTEST) -m mpi
test-%: .venv/.test
	$(YIELD) $(MPIEXEC) -n $* $(PYTEST) -m "mpi and not long"

test-drivers: .venv/.test
	$(YIELD) $(BIN)/python -m pytest -q $(ARGS) -m "not mpi" -k "test_driver_"
test-jobs: .venv/.test
	$(YIELD) $(BIN)/python -m pytest -q $(ARGS) -m "not mpi" -k "not test_driver_"

# `make test` again, or its TARGETS, on Debian's Open MPI (apt install openmpi-bin).
TARGETS ?= test
test-openmpi:
	MPI4PY_LIBMPI=libmpi.so.40 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
	$(MAKE) $(TARGETS) MPIEXEC="mpiexec.openmpi --oversubscribe --bind-to none"

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# This also runs the lessons' notebooks, and their commands.
docs: .venv/.test
	$(BIN)/sphinx-build -q -W docs build/docs
	@echo "Open build/docs/index.html in a browser."

# PETSc, hypre and FFTW-MPI, for the benchmarks.
peers:
	micromamba create -y -p ./.peers -c conda-forge python=3.12 mpich petsc4py mpi4py mpi4py-fft scipy

benchmarks: .venv/.test
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -c "import sys; sys.version_info >= (3, 11) or sys.exit('Python 3.11 or later is needed: make PYTHON=...')"
	$(PYTHON) -m venv .venv

.venv/.run: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[mpich,plot,sparse,netcdf]"
	touch $@

.venv/.lessons: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[mpich,lessons]"
	touch $@

.venv/.test: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[mpich,test]"
	touch $@ .venv/.run

clean:
	rm -rf .venv build dist docs/api *.egg-info
