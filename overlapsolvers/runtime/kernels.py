"""Spinning and claiming work, without the GIL."""

from __future__ import annotations

import numpy as np

from ..jit.compiling import kernel
from ..jit.intrinsics import atomic_add, atomic_load, yield_core


@kernel
def spin(counter: np.ndarray, seen: int, turns: int) -> None:
    """Return when the counter leaves ``seen``, or after ``turns`` turns of under a microsecond."""
    for _ in range(turns):
        if atomic_load(counter) != seen:
            return
        yield_core()


@kernel
def claim(counter: np.ndarray) -> int:
    """The next number of a queue that several threads take from."""
    return atomic_add(counter, 1)
