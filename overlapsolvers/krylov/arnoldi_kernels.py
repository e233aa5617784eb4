"""The passes over GMRES's basis, for `flat_pass`. Row j of ``basis`` is vector j, and sums are in double precision.

A pass reads up to thirty vectors at once, which is more streams than a CPU can follow by itself. So it prefetches them,
and only a little way ahead, as all that is on its way must fit in the first-level cache.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..jit.compiling import inline, kernel
from ..jit.intrinsics import row
from ..jit.simd import LANES, fma, load, narrow, prefetch, store, widen
from ..linalg.kernels import scaled

_AHEAD = 48  # entries


@inline
def _vector(basis: np.ndarray, j: int, n: int) -> Any:
    """SIMD vector n of the basis's vector j."""
    return widen(load(row(basis, (j, 0)), LANES * n))


@kernel
def subtract_and_dot(
    like: np.ndarray,
    basis: np.ndarray,
    which: np.ndarray,
    minus_parts: np.ndarray,
    sums: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """A pass of Gram-Schmidt for the vectors ``w[0]`` and ``w[1]``, which may be one. In effect::

        first, second, subtract = which
        w = basis[first], basis[second]
        for i in 0, 1:
            if subtract:
                w[i] += the sum of minus_parts[i, j] basis[j], for j < first
        for i in 0, 1:
            sums[j, i] += w[i] . basis[j], for j <= second

    Each of the ``sums`` is a SIMD vector, whose lanes the caller adds up. ``like`` is any vector of the same precision.
    """
    first, second, subtract = which[0], which[1], which[2]
    for n in range(start, stop):
        w0, w1 = _vector(basis, first, n), _vector(basis, second, n)
        if subtract:
            for j in range(first):
                u = _vector(basis, j, n)
                w0 = fma(load(row(minus_parts, (0, j))[0], 0), u, w0)
                w1 = fma(load(row(minus_parts, (1, j))[0], 0), u, w1)
            store(row(basis, (first, 0)), LANES * n, narrow(w0, like), LANES)
            store(row(basis, (second, 0)), LANES * n, narrow(w1, like), LANES)
            w0, w1 = _vector(basis, first, n), _vector(basis, second, n)  # as they have been rounded
        for j in range(second + 1):
            prefetch(row(basis, (j, 0)), LANES * n + _AHEAD)
            u = _vector(basis, j, n)
            sum0, sum1 = row(sums, (j, 0, 0)), row(sums, (j, 1, 0))
            store(sum0, 0, fma(u, w0, load(sum0, 0)), LANES)
            store(sum1, 0, fma(u, w1, load(sum1, 0)), LANES)


@kernel
def combine(
    out: np.ndarray,
    basis: np.ndarray,
    which: np.ndarray,
    factors: np.ndarray,
    scales: tuple[np.ndarray, np.ndarray],
    add: bool,
    start: int,
    stop: int,
) -> None:
    """``out = M (the sum of factors[0, j] basis[j], for which[0] <= j < which[1])``; or with ``add``, ``out +=`` that.

    M is diagonal, and is given by its `Scales`.
    """
    table, rows = scales
    first, end = which[0], which[1]
    for n in range(start, stop):
        combination = load(0.0, 0)
        for j in range(first, end):
            prefetch(row(basis, (j, 0)), LANES * n + _AHEAD)
            combination = fma(load(row(factors, (0, j))[0], 0), _vector(basis, j, n), combination)
        result = scaled(narrow(combination, out), table, rows, n)
        if add:
            result = result + load(row(out, 0), LANES * n)
        store(row(out, 0), LANES * n, result, LANES)
