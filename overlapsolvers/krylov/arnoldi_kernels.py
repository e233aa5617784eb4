"""The passes over GMRES's basis, for `vector_work`. Row j of ``basis`` is vector j, and sums are in double precision.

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

GROUP = 3
"""The most new vectors that one pass takes."""
_AHEAD = 48  # entries
_FAR_AHEAD = 384  # for the streams of a pass that has only a few


@inline
def _vector(basis: np.ndarray, j: int, n: int) -> Any:
    """SIMD vector n of the basis's vector j."""
    return widen(load(row(basis, (j, 0)), LANES * n))


@inline
def _add_product(sums: Any, a: Any, b: Any) -> None:
    """``sums += a b``, lane by lane."""
    store(sums, 0, fma(a, b, load(sums, 0)), LANES)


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
    """A pass of Gram-Schmidt for up to three new vectors w, which follow the others in the basis. In effect::

        first, last, subtract = which
        w = basis[first : last + 1]
        if subtract:
            w[i] += the sum of minus_parts[i, j] basis[j], for j < first
        sums[j, i] += w[i] . basis[j], for j <= last

    If there are fewer than three, the last is repeated, and so must its ``minus_parts`` be. Each of the ``sums`` is a
    SIMD vector, whose lanes the caller adds up. ``like`` is any vector of the same precision.
    """
    first, last, subtract = which[0], which[1], which[2]
    second = min(first + 1, last)
    for n in range(start, stop):
        if subtract:
            w0, w1, w2 = _vector(basis, first, n), _vector(basis, second, n), _vector(basis, last, n)
            for j in range(first):
                u = _vector(basis, j, n)
                w0 = fma(load(row(minus_parts, (0, j))[0], 0), u, w0)
                w1 = fma(load(row(minus_parts, (1, j))[0], 0), u, w1)
                w2 = fma(load(row(minus_parts, (2, j))[0], 0), u, w2)
            store(row(basis, (first, 0)), LANES * n, narrow(w0, like), LANES)
            store(row(basis, (second, 0)), LANES * n, narrow(w1, like), LANES)
            store(row(basis, (last, 0)), LANES * n, narrow(w2, like), LANES)
        w0, w1, w2 = _vector(basis, first, n), _vector(basis, second, n), _vector(basis, last, n)
        for j in range(last + 1):
            prefetch(row(basis, (j, 0)), LANES * n + _AHEAD)
            u = _vector(basis, j, n)
            _add_product(row(sums, (j, 0, 0)), u, w0)
            _add_product(row(sums, (j, 1, 0)), u, w1)
            _add_product(row(sums, (j, 2, 0)), u, w2)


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
        prefetch(row(out, 0), LANES * n + _FAR_AHEAD)
        prefetch(row(table, (row(rows, n)[0], 0)), _FAR_AHEAD)
        prefetch(row(basis, (first, 0)), LANES * n + _FAR_AHEAD)
        combination = load(0.0, 0)
        for j in range(first, end):
            prefetch(row(basis, (j, 0)), LANES * n + _AHEAD)
            combination = fma(load(row(factors, (0, j))[0], 0), _vector(basis, j, n), combination)
        result = scaled(narrow(combination, out), table, rows, n)
        if add:
            result = result + load(row(out, 0), LANES * n)
        store(row(out, 0), LANES * n, result, LANES)
