"""Spinning and claiming work, without the GIL."""

from __future__ import annotations

import numpy as np

from ..jit.compiling import kernel
from ..jit.intrinsics import atomic_add, atomic_load, yield_core


@kernel
def spin(counter: np.ndarray, seen: int, turns: int) -> None:
    """Wait until ``counter[0]`` differs from ``seen``, but for at most ``turns`` tests, of under a microsecond each."""
    for _ in range(turns):
        if atomic_load(counter) != seen:
            return
        yield_core()


@kernel
def claim(counter: np.ndarray) -> int:
    """Take the next number from a counter that several threads share. No two get the same."""
    return atomic_add(counter, 1)
