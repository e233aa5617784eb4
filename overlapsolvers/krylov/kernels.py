"""CG's fused passes, for `vector_work`. A diagonal preconditioner M comes as the ``table`` and ``rows`` of `Scales`.

The passes are bound by memory, so each does all that can be done while its vectors are being read.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..jit.compiling import inline, kernel
from ..jit.intrinsics import row
from ..jit.simd import LANES, absolute, fma, load, narrow, store, total, where_greater, widen
from ..linalg.kernels import scaled

FIRST, SECOND, BOTH = 1, 2, 3
"""Which of a pass's two statements to run: both, unless the loop is split."""


@inline
def _axpy(target: np.ndarray, factor: Any, vector: Any, n: int) -> Any:
    """``target += factor vector``."""
    result = fma(factor, vector, load(row(target, 0), LANES * n))
    store(row(target, 0), LANES * n, result, LANES)
    return result


@inline
def _xpby(target: np.ndarray, factor: Any, vector: Any, n: int) -> Any:
    """``target = vector + factor target``."""
    result = fma(factor, load(row(target, 0), LANES * n), vector)
    store(row(target, 0), LANES * n, result, LANES)
    return result


@kernel
def update_x_and_p(
    x: np.ndarray,
    p: np.ndarray,
    z: np.ndarray,
    table: np.ndarray,
    rows: np.ndarray,
    alpha: float,
    beta: float,
    which: int,
    start: int,
    stop: int,
) -> None:
    """``x += alpha p``, which is left over from the last iteration; ``p = M z + beta p``. z may be in single."""
    a, b = load(x.dtype.type(alpha), 0), load(x.dtype.type(beta), 0)
    for n in range(start, stop):
        if which & FIRST and alpha:
            _axpy(x, a, load(row(p, 0), LANES * n), n)
        if which & SECOND:
            _xpby(p, b, scaled(narrow(widen(load(row(z, 0), LANES * n)), p), table, rows, n), n)


@kernel
def update_r(
    r: np.ndarray, q: np.ndarray, table: np.ndarray, rows: np.ndarray, alpha: float, which: int, start: int, stop: int
) -> tuple[float, float]:
    """``r -= alpha q``; the sums ``r . r`` and ``r . M r``."""
    a, r_r, r_z = load(r.dtype.type(-alpha), 0), load(0.0, 0), load(0.0, 0)
    for n in range(start, stop):
        new = _axpy(r, a, load(row(q, 0), LANES * n), n) if which & FIRST else load(row(r, 0), LANES * n)
        if which & SECOND:
            r_r = fma(widen(new), widen(new), r_r)
            r_z = fma(widen(new), widen(scaled(new, table, rows, n)), r_z)
    return total(r_r), total(r_z)


@kernel
def update_and_round_r(
    r: np.ndarray, q: np.ndarray, rounded: np.ndarray, alpha: float, scale: float, which: int, start: int, stop: int
) -> float:
    """``r -= alpha q``; the sum ``r . r``, and ``rounded = scale r`` in single precision.

    What is below 1e-20 is rounded to zero, as subnormal numbers are slow.
    """
    a, r_r, zero = load(-alpha, 0), load(0.0, 0), load(0.0, 0)
    for n in range(start, stop):
        new = _axpy(r, a, load(row(q, 0), LANES * n), n) if which & FIRST and alpha else load(row(r, 0), LANES * n)
        if which & SECOND:
            r_r = fma(new, new, r_r)
            new = load(scale, 0) * new
            new = where_greater(load(1e-20, 0), absolute(new), zero, new)
            store(row(rounded, 0), LANES * n, narrow(new, rounded), LANES)
    return total(r_r)


@kernel
def update_all(
    x: np.ndarray, others: tuple[np.ndarray, ...], alpha: float, beta: float, start: int, stop: int
) -> tuple[float, float, float, float]:
    """Step 4 of ``pipelined.py``: all eight recurrences; and the sums ``r . r``, ``r . u``, ``w . u`` and ``p . q``."""
    r, u, w, m, am, p, q, s, z = others  # am is n = A m
    a, minus, b = load(x.dtype.type(alpha), 0), load(x.dtype.type(-alpha), 0), load(x.dtype.type(beta), 0)
    rr = ru = wu = pq = load(0.0, 0)
    for n in range(start, stop):
        i = LANES * n
        new_p = _xpby(p, b, load(row(u, 0), i), n)
        new_q = _xpby(q, b, load(row(w, 0), i), n)
        _axpy(x, a, new_p, n)
        new_r = widen(_axpy(r, minus, new_q, n))
        new_u = widen(_axpy(u, minus, _xpby(s, b, load(row(m, 0), i), n), n))
        new_w = widen(_axpy(w, minus, _xpby(z, b, load(row(am, 0), i), n), n))
        rr, ru, wu = fma(new_r, new_r, rr), fma(new_r, new_u, ru), fma(new_w, new_u, wu)
        pq = fma(widen(new_p), widen(new_q), pq)
    return total(rr), total(ru), total(wu), total(pq)
