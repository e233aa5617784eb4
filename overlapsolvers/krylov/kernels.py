"""CG's fused passes, as ``layout/vectors.py`` runs them. Jacobi's scales are a shared ``table`` and its ``index``."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..runtime.intrinsics import row
from ..runtime.jit import inline, kernel
from ..runtime.simd import LANES, fma, load, store, total, widen

FIRST, SECOND, BOTH = 1, 2, 3
"""Which of a pass's two statements to run: both, unless the loop is split."""


@inline
def _scaled(vector: Any, table: np.ndarray, index: np.ndarray, n: int) -> Any:
    return vector * load(row(table, (row(index, n)[0], 0)), 0)


@inline
def _add(target: np.ndarray, factor: Any, vector: Any, n: int) -> Any:
    """``target += factor vector``."""
    result = fma(factor, vector, load(row(target, 0), LANES * n))
    store(row(target, 0), LANES * n, result, LANES)
    return result


@inline
def _follow(target: np.ndarray, factor: Any, vector: Any, n: int) -> Any:
    """``target = vector + factor target``."""
    result = fma(factor, load(row(target, 0), LANES * n), vector)
    store(row(target, 0), LANES * n, result, LANES)
    return result


@kernel
def turn(
    x: np.ndarray,
    p: np.ndarray,
    z: np.ndarray,
    table: np.ndarray,
    index: np.ndarray,
    alpha: float,
    beta: float,
    which: int,
    start: int,
    stop: int,
) -> None:
    """``x += alpha p``, which is left over from the last iteration; ``p = scale z + beta p``."""
    a, b = load(x.dtype.type(alpha), 0), load(x.dtype.type(beta), 0)
    for n in range(start, stop):
        if which & FIRST:
            _add(x, a, load(row(p, 0), LANES * n), n)
        if which & SECOND:
            _follow(p, b, _scaled(load(row(z, 0), LANES * n), table, index, n), n)


@kernel
def descend(
    r: np.ndarray, q: np.ndarray, table: np.ndarray, index: np.ndarray, alpha: float, which: int, start: int, stop: int
) -> tuple[float, float]:
    """``r -= alpha q``; the sums ``r . r`` and ``r . scale r``."""
    a, plain, scaled = load(r.dtype.type(-alpha), 0), load(0.0, 0), load(0.0, 0)
    for n in range(start, stop):
        new = _add(r, a, load(row(q, 0), LANES * n), n) if which & FIRST else load(row(r, 0), LANES * n)
        if which & SECOND:
            plain = fma(widen(new), widen(new), plain)
            scaled = fma(widen(new), widen(_scaled(new, table, index, n)), scaled)
    return total(plain), total(scaled)


@kernel
def scale(z: np.ndarray, r: np.ndarray, table: np.ndarray, index: np.ndarray, start: int, stop: int) -> None:
    for n in range(start, stop):
        store(row(z, 0), LANES * n, _scaled(load(row(r, 0), LANES * n), table, index, n), LANES)


@kernel
def pipelined(
    x: np.ndarray, others: tuple[np.ndarray, ...], alpha: float, beta: float, start: int, stop: int
) -> tuple[float, float, float]:
    """All eight recurrences; the sums ``r . r``, ``r . u`` and ``w . u``."""
    r, u, w, m, am, p, s, q, z = others
    a, minus, b = load(x.dtype.type(alpha), 0), load(x.dtype.type(-alpha), 0), load(x.dtype.type(beta), 0)
    rr, ru, wu = load(0.0, 0), load(0.0, 0), load(0.0, 0)
    for n in range(start, stop):
        i = LANES * n
        _add(x, a, _follow(p, b, load(row(u, 0), i), n), n)
        new_r = widen(_add(r, minus, _follow(s, b, load(row(w, 0), i), n), n))
        new_u = widen(_add(u, minus, _follow(q, b, load(row(m, 0), i), n), n))
        new_w = widen(_add(w, minus, _follow(z, b, load(row(am, 0), i), n), n))
        rr, ru, wu = fma(new_r, new_r, rr), fma(new_r, new_u, ru), fma(new_w, new_u, wu)
    return total(rr), total(ru), total(wu)
