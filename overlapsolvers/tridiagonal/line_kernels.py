"""Steps 2 and 3 of the Thomas algorithm for systems along the last axis. The arguments are those of ``kernels.py``.

Each system is then contiguous, so SIMD cannot run across systems. A row takes several cycles before the next can start.
So four systems take turns, each with its carry in a register.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.extending import overload

from ..jit.compiling import INLINE, inline, kernel
from ..jit.intrinsics import row
from ..jit.simd import prefetch
from .kernels import across, times


def _entry(array: Any, start: int, k: int) -> Any:
    """Row k of the system that begins at ``start`` in the flat array; or of the one that all systems share."""


@overload(_entry, jit_options=INLINE)
def _compile_entry(array, start, k):  # type: ignore[no-untyped-def]  # numba compares the annotations
    if array.ndim == 1:
        return lambda array, start, k: row(array, k)[0]
    return lambda array, start, k: row(array, (0, 0, start + k))[0]


@inline
def _eliminate(arguments: Any, s: int, k: int, q: Any) -> Any:
    """``q[k] = (rhs[k] - lower[k] q[k-1]) / pivot[k]`` in system s, from ``q = q[k-1]``."""
    rhs, x, (lower, _, inverse_pivot, _, weight), bordered, carry = arguments
    start = s * x.shape[1]
    q = _entry(rhs, start, k) - times(_entry(lower, start, k), 0, q)
    q = times(_entry(inverse_pivot, start, k), 0, q)
    row(x, (0, 0, start + k))[0] = q
    if bordered:
        row(carry, (1, s))[0] += times(_entry(weight, start, k), 0, q)
    return q


@inline
def _substitute(arguments: Any, s: int, k: int, after: Any) -> Any:
    """``x[k] = q[k] - upper[k] x[k+1] / pivot[k] - spike[k] z`` in system s, from ``after = x[k+1]``."""
    x, (_, upper, inverse_pivot, spike, _), bordered, carry = arguments
    start = s * x.shape[1]
    coupling = times(_entry(upper, start, k), 0, after)
    value = _entry(x, start, k) - times(_entry(inverse_pivot, start, k), 0, coupling)
    if bordered:
        value -= times(_entry(spike, start, k), 0, row(carry, (1, s))[0])
    row(x, (0, 0, start + k))[0] = value
    return value


@inline
def _prefetch(rhs: np.ndarray, x: np.ndarray, factors: Any, at: int) -> None:
    """Ask for the next four systems. They are too short for the processor to notice them as streams by itself."""
    lower, _, inverse_pivot, _, _ = factors
    prefetch(row(rhs, (0, 0, 0)), at)
    prefetch(row(x, (0, 0, 0)), at)
    prefetch(across(lower, 0, 0, 0), at)
    prefetch(across(inverse_pivot, 0, 0, 0), at)


@kernel
def forward(
    rhs: np.ndarray, x: np.ndarray, factors: Any, rows: Any, bordered: bool, carry: np.ndarray, start: int, stop: int
) -> None:
    """Step 2, forward elimination, for systems ``start`` to ``stop``."""
    first, count, direction = rows
    arguments = rhs, x, factors, bordered, carry
    in_fours = stop - (stop - start) % 4
    for s in range(start, in_fours, 4):
        q = row(carry, (0, s))
        q0, q1, q2, q3 = q[0], q[1], q[2], q[3]
        for n in range(count):
            k = first + direction * n
            _prefetch(rhs, x, factors, (s + 4) * x.shape[1] + 4 * n)
            q0 = _eliminate(arguments, s, k, q0)
            q1 = _eliminate(arguments, s + 1, k, q1)
            q2 = _eliminate(arguments, s + 2, k, q2)
            q3 = _eliminate(arguments, s + 3, k, q3)
        q[0], q[1], q[2], q[3] = q0, q1, q2, q3
    for s in range(in_fours, stop):
        q0 = carry[0, s]
        for n in range(count):
            q0 = _eliminate(arguments, s, first + direction * n, q0)
        carry[0, s] = q0


@kernel
def backward(x: np.ndarray, factors: Any, rows: Any, bordered: bool, carry: np.ndarray, start: int, stop: int) -> None:
    """Step 3, backward substitution, for systems ``start`` to ``stop``."""
    first, count, direction = rows
    arguments = x, factors, bordered, carry
    in_fours = stop - (stop - start) % 4
    for s in range(start, in_fours, 4):
        after = row(carry, (0, s))
        x0, x1, x2, x3 = after[0], after[1], after[2], after[3]
        for n in range(count - 1, -1, -1):
            k = first + direction * n
            x0 = _substitute(arguments, s, k, x0)
            x1 = _substitute(arguments, s + 1, k, x1)
            x2 = _substitute(arguments, s + 2, k, x2)
            x3 = _substitute(arguments, s + 3, k, x3)
        after[0], after[1], after[2], after[3] = x0, x1, x2, x3
    for s in range(in_fours, stop):
        x0 = carry[0, s]
        for n in range(count - 1, -1, -1):
            x0 = _substitute(arguments, s, first + direction * n, x0)
        carry[0, s] = x0
