"""``mpi4py.MPI``, imported on first use, because importing it starts MPI."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any


class _LazyMPI:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        try:
            module = importlib.import_module("mpi4py.MPI")
        except (ImportError, RuntimeError) as error:
            raise RuntimeError(
                "mpi4py found no MPI library: load your cluster's MPI module, or `pip install mpich`"
            ) from error
        value = getattr(module, name)
        setattr(self, name, value)
        return value


if TYPE_CHECKING:
    from mpi4py import MPI
else:
    MPI = _LazyMPI()


def launcher_number(*names: str) -> int | None:
    """The value of the first of these environment variables that holds a number."""
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdigit()), None)


def check_launcher() -> None:
    """Refuse to run as one of N separate one-rank jobs, which is what another MPI's launcher starts."""
    launched = launcher_number("OMPI_COMM_WORLD_SIZE", "PMI_SIZE") or 1
    if launched > 1 and MPI.COMM_WORLD.size == 1:
        raise RuntimeError(
            f"the launcher started {launched} ranks, but {library()} sees only one: "
            "use the mpiexec that belongs to this MPI library"
        )


def library() -> str:
    """The MPI library's name and version."""
    name, version = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, version))}"
