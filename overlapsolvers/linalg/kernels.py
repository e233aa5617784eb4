"""Passes over flat vectors. ``start`` and ``stop`` count SIMD vectors, and sums are in double precision."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..jit.compiling import inline, kernel
from ..jit.intrinsics import row
from ..jit.simd import LANES, fma, load, narrow, store, total, widen


@kernel
def dot(a: np.ndarray, b: np.ndarray, start: int, stop: int) -> float:
    """``a . b``, over the SIMD vectors from ``start`` to ``stop``."""
    sums = load(0.0, 0)
    for i in range(LANES * start, LANES * stop, LANES):
        sums = fma(widen(load(row(a, 0), i)), widen(load(row(b, 0), i)), sums)
    return total(sums)


@kernel
def axpby(out: np.ndarray, a: float, x: np.ndarray, b: float, y: np.ndarray, start: int, stop: int) -> float:
    """``out = a x + b y``, over the SIMD vectors from ``start`` to ``stop``. Return ``out . out`` over them."""
    sums = load(0.0, 0)
    for i in range(LANES * start, LANES * stop, LANES):
        values = fma(load(a, 0), widen(load(row(x, 0), i)), load(b, 0) * widen(load(row(y, 0), i)))
        store(row(out, 0), i, narrow(values, out), LANES)
        sums = fma(values, values, sums)
    return total(sums)


@kernel
def distinct_rows(rows: np.ndarray, slots: np.ndarray, index: np.ndarray) -> int:
    """Move the distinct rows to the front, and count them. A hash table remembers the recent ones, which is enough."""
    count = 0
    for n in range(len(rows)):
        key = np.uint64(0)
        for lane in range(LANES):
            key = (key ^ (key >> np.uint64(29)) ^ np.uint64(rows[n, lane])) * np.uint64(0x9E3779B97F4A7C15)
        slot = (key >> np.uint64(40)) & np.uint64(len(slots) - 1)
        known = slots[slot] < count
        for lane in range(LANES):
            known = known and rows[slots[slot], lane] == rows[n, lane]
        if not known:
            for lane in range(LANES):
                rows[count, lane] = rows[n, lane]
            slots[slot] = count
            count += 1
        index[n] = slots[slot]
    return count


@inline
def scaled(vector: Any, table: np.ndarray, rows: np.ndarray, n: int) -> Any:
    """SIMD vector n of some vector, times its part of a diagonal matrix that is stored as `Scales`."""
    return vector * load(row(table, (row(rows, n)[0], 0)), 0)


@kernel
def scale(z: np.ndarray, r: np.ndarray, table: np.ndarray, rows: np.ndarray, start: int, stop: int) -> None:
    """``z = M r``, for a diagonal M."""
    for n in range(start, stop):
        store(row(z, 0), LANES * n, scaled(load(row(r, 0), LANES * n), table, rows, n), LANES)
