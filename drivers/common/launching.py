"""Starting a job from a program that is not one itself. However the job ends, no process or file of it is left."""

from __future__ import annotations

import contextlib
import math
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Self

import psutil

from . import leftovers

TICK = 0.1
GRACE = 2.0
"""The seconds that a launcher gets to end its ranks, before all are killed."""

OVERSUBSCRIBE = {"OMPI_MCA_rmaps_base_oversubscribe": "1", "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}
"""Open MPI 4 and 5 start more ranks than there are cores only with these."""
CROWDED = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "OMPI_MCA_mpi_yield_when_idle": "1", "OPENBLAS_NUM_THREADS": "1"}
"""With these, a rank that waits lets the others run, and BLAS adds no threads."""


def launcher(given: str | None) -> list[str]:
    """The words of ``mpiexec``. The one beside this Python comes first, as an embedded MPI needs its own."""
    if any(name in os.environ for name in ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")):
        raise ValueError("start this with plain python, not with mpiexec: it launches its own jobs")
    words = shlex.split(given or "mpiexec")
    if not (found := shutil.which(words[0], path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")):
        raise ValueError(f"there is no {words[0]}: load your cluster's MPI module, pip install mpich, or set MPIEXEC")
    version = subprocess.run([found, "--version"], capture_output=True, text=True).stdout.lower()
    if not given and "open" in version.split("\n")[0]:
        return [found, "--bind-to", "none"]
    return [found, *words[1:]]


class Job:
    """A command that may run for so many ``seconds``. Leaving its ``with`` block ends whatever is left of it.

    Each of MPICH's ranks starts a process group of its own, so the processes are followed by their ids.
    """

    def __init__(
        self,
        command: Sequence[str],
        seconds: float,
        *,
        output: IO[bytes] | int,
        errors: IO[bytes] | int,
        environment: Mapping[str, str] = os.environ,
        folder: Path | None = None,
    ) -> None:
        if seconds < math.inf:  # with this, mpiexec ends its job even if we have been killed
            environment = {**environment, "MPIEXEC_TIMEOUT": str(math.ceil(seconds) + 10)}
        self.deadline = time.monotonic() + seconds
        self.status: int | None = None
        """None unless it has ended by itself."""
        self._others: set[psutil.Process] = set()
        self._files: set[str] = set()
        self._first = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=errors
        )

    def runs_on(self, tick: float = TICK) -> bool:
        """Wait for at most a ``tick``. Return whether the job has neither ended nor reached its deadline."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.status = self._first.wait(tick)
        self._look()
        return self.status is None and time.monotonic() < self.deadline

    def _look(self) -> None:
        """Note the processes and their files now, as nothing leads to them once the launcher has gone."""
        if self._first.poll() is None:
            with contextlib.suppress(psutil.Error):
                self._others.update(psutil.Process(self._first.pid).children(recursive=True))
            self._others = {process for process in self._others if process.is_running()}
            for process in (self._first, *self._others):
                self._files |= leftovers.held_by(process.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._look()
            self._first.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._first.wait(GRACE)
        finally:  # also at a second interrupt
            self._first.kill()
            for process in self._others:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            self._first.wait()
            leftovers.remove(self._files)
