"""Programs that rerun published experiments: ``mpiexec -n 2 python -m drivers.NAME --help``."""
