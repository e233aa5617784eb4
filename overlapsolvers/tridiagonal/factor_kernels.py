"""Factoring a rank's rows. ``kernels.py`` has the formulas and the layout of the arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..runtime.intrinsics import row
from ..runtime.jit import inline, kernel
from ..runtime.simd import LANES, fma, load, store, total
from .kernels import tile_at


@inline
def _strided(array: np.ndarray, outer: int, k: int, inner: int, step: int) -> tuple[Any, int]:
    """Row k from some system on, and the step to the next system, which is 0 if they all share it."""
    shared = array.shape[0] * array.shape[2] == 1
    return row(array, (outer * (not shared), k, inner * (not shared))), step * (not shared)


@inline
def _keep(given: np.ndarray, kept: np.ndarray, outer: int, k: int, inner: int, step: int, width: int) -> None:
    if given.ctypes.data != kept.ctypes.data:
        source, target = row(given, (outer, k, inner)), row(kept, (outer, k, inner))
        for n in range(width):
            target[n * step] = source[n * step]


@inline
def _size(x: Any) -> Any:
    return abs(x.real) + abs(x.imag)


@kernel
def factor(
    shape: tuple[int, int, int],
    given: Any,
    diag: np.ndarray,
    factors: Any,
    rows: tuple[int, int, int],
    bordered: bool,
    carry: np.ndarray,
    s: int,
    stop: int,
) -> int:
    """Fill in the inverse pivots, spikes and weights. Here even the shared arrays have three axes.

    The ``given`` lower, diag and upper are copied on the way, unless they are the arrays that are kept.
    ``carry`` has the last row's upper / pivot and its spike, the next weight, and the sum of weights times spikes.
    A pivot that is zero to round-off gets an infinite inverse. Returns how many rows were not finite.
    """
    lower, upper, inverse, spike, weight = factors
    first, count, way = rows
    one, infinity = diag.dtype.type(1), diag.dtype.type(np.inf)
    limits = np.finfo(one.real)
    close, tiny = 4 * limits.eps, limits.tiny / limits.eps
    trouble = 0
    while s < stop:
        o, i, width, step = tile_at(shape, s, stop)
        p, f, g, h = row(carry, (0, s)), row(carry, (1, s)), row(carry, (2, s)), row(carry, (3, s))
        for k in range(first, first + way * count, way):
            _keep(given[0], lower, o, k, i, step, width)
            _keep(given[1], diag, o, k, i, step, width)
            _keep(given[2], upper, o, k, i, step, width)
            (a, da), (b, db), (c, dc) = (
                _strided(lower, o, k, i, step),
                _strided(diag, o, k, i, step),
                _strided(upper, o, k, i, step),
            )
            v, dv = _strided(inverse, o, k, i, step)
            for n in range(width):
                pivot = b[n * db] - a[n * da] * p[n]
                v[n * dv] = reciprocal = infinity if _size(pivot) <= close * _size(b[n * db]) else one / pivot
                p[n] = ratio = c[n * dc] * reciprocal
                trouble += not _size(pivot) + _size(ratio) < infinity.real
            if bordered:
                spikes, weights = _strided(spike, o, k, i, step)[0], _strided(weight, o, k, i, step)[0]
                for n in range(width):
                    # These decay along the rows, and numbers near underflow are slow.
                    value = -a[n * da] * f[n] * v[n * dv]
                    spikes[n * dv] = f[n] = value if not _size(value) < tiny else 0
                    weights[n * dv] = g[n] = g[n] if not _size(g[n]) < tiny else 0
                    h[n] += g[n] * f[n]
                    g[n] *= -p[n]
        s += width
    return trouble


@kernel
def factor_quickly(
    given: Any, kept: Any, inverse: np.ndarray, rows: tuple[int, int, int], p: np.ndarray, s: int, stop: int
) -> bool:
    """`factor` for what changes at every step of an ADI method: real, whole arrays, not bordered, side by side.

    Returns whether all is well. If not, `factor` must go over these systems again, and find out what is wrong.
    """
    first, count, way = rows
    one, zero = inverse.dtype.type(1), inverse.dtype.type(0)
    ones, zeros = load(one, 0), load(zero, 0)
    growth, rest = zeros, zero  # the squares of diag / pivot, and NaN if anything is not finite
    while s < stop:
        o, i, width, _ = tile_at(inverse.shape, s, stop)
        whole, ratios = width - width % LANES, row(p, s)
        for k in range(first, first + way * count, way):
            at = o, k, i
            a, b, c, v = row(given[0], at), row(given[1], at), row(given[2], at), row(inverse, at)
            lower, diag, upper = row(kept[0], at), row(kept[1], at), row(kept[2], at)
            for n in range(0, whole, LANES):
                left, middle, right = load(a, n), load(b, n), load(c, n)
                pivot = middle - left * load(ratios, n)
                reciprocal = ones / pivot
                ratio, grown = right * reciprocal, middle * reciprocal
                growth = fma(pivot + ratio, zeros, fma(grown, grown, growth))
                store(ratios, n, ratio, LANES)
                store(v, n, reciprocal, LANES)
                store(lower, n, left, LANES)
                store(diag, n, middle, LANES)
                store(upper, n, right, LANES)
            for n in range(whole, width):
                lower[n], diag[n], upper[n] = a[n], b[n], c[n]
                single = b[n] - a[n] * ratios[n]
                v[n] = one / single
                ratios[n] = c[n] * v[n]
                rest += (b[n] * v[n]) * (b[n] * v[n]) + zero * (single + ratios[n])
        s += width
    return (total(growth) + rest) * (8 * np.finfo(one).eps) ** 2 < 1
