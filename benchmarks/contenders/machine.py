"""The limit that the solvers are held against."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from mpi4py import MPI


def triad() -> Callable[[], Any]:
    """``a += 0.5 b`` on arrays far larger than any cache: two reads and a write for each point."""

    @numba.njit
    def update(a: np.ndarray, b: np.ndarray) -> None:
        for i in range(a.size):
            a[i] += 0.5 * b[i]

    a, b, passes = np.ones(2**25), np.ones(2**25), 10

    def run() -> Any:
        for _ in range(passes):
            update(a, b)
        return lambda: {"bytes": 3 * a.nbytes * passes * MPI.COMM_WORLD.size}

    return run
