"""What contenders measure for themselves."""

from __future__ import annotations

import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from mpi4py import MPI

COMM = MPI.COMM_WORLD


def peak_bytes() -> int:
    """The sum over the ranks of their largest resident sizes so far."""
    return COMM.allreduce(
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    )


def self_timed(
    call: Callable[[], Any], repeat: int, refill: Callable[[], Any], check: Callable[[], float]
) -> Callable[[], Any]:
    """A contender whose round is the median of some calls. Its input is refilled before each, untimed."""

    def measure() -> dict[str, float]:
        seconds = []
        for _ in range(repeat):
            refill()
            COMM.Barrier()
            began = time.perf_counter()
            call()
            seconds.append(COMM.allreduce(time.perf_counter() - began, MPI.MAX))
        return {"seconds": statistics.median(seconds), "check": check()}

    return lambda: measure


def under_each_model(runtime: Any, call: Callable[[], Any], rounds: int) -> dict[str, list[list[float]]]:
    """For each model and round: the seconds in all, and in the communication that nothing hid."""
    samples: dict[str, list[list[float]]] = {"original": [], "manual": [], "nonblocking": []}
    for runtime.overlap in [*samples] * rounds:
        waited, began = runtime.totals["communication"], time.perf_counter()
        call()
        total, waited = time.perf_counter() - began, runtime.totals["communication"] - waited
        samples[runtime.overlap].append([COMM.allreduce(total, MPI.MAX), COMM.allreduce(waited, MPI.MIN)])
    return samples
