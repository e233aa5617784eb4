"""The one line that the library prints: it tells a user at a terminal why the first run is slow."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import os
import sys

import psutil

NOTICE = "overlapsolvers: compiling kernels for their first use, which takes some seconds\n"

_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_LAUNCHERS = ("mpiexec", "mpirun", "prterun", "orterun")


@functools.cache
def announce_compiling() -> None:
    """Write `NOTICE` to the job's stderr, if that is a terminal. Only the first call of the job's first rank does."""
    rank = next((os.environ[name] for name in _RANK_VARIABLES if name in os.environ), "0")
    captured = sys.stderr is not sys.__stderr__  # as by a notebook or a test
    if rank != "0" or captured or multiprocessing.parent_process():
        return
    with contextlib.suppress(OSError, psutil.Error):
        if os.isatty(2):
            os.write(2, NOTICE.encode())
        elif terminal := _terminal_of_mpiexec():
            descriptor = os.open(terminal, os.O_WRONLY | os.O_NOCTTY)
            with open(descriptor, "w") as stream:
                stream.write(NOTICE)


def _terminal_of_mpiexec() -> str | None:
    """The path of mpiexec's stderr, if it runs on this host and that is a terminal.

    A rank's own stderr is a pipe, which mpiexec may pass on to a terminal or to a log. So it tells nothing, and is not
    written to.
    """
    for process in psutil.Process().parents():
        if process.name().startswith(_LAUNCHERS):
            path = f"/proc/{process.pid}/fd/2"
            return path if os.readlink(path).startswith(("/dev/pts/", "/dev/tty")) else None
    return None
