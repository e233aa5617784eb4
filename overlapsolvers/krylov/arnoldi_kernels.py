"""The passes over GMRES's basis, for `flat_pass`. Row j of ``basis`` is vector j, and sums are in double precision.

A pass reads up to thirty vectors at once, which is more streams than a CPU can follow by itself. So it goes by chunks
that fit in the first-level cache, and asks for each vector's next chunk while it works on this one.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..jit.compiling import inline, kernel
from ..jit.intrinsics import row
from ..jit.simd import LANES, fma, load, narrow, prefetch, store, total, widen
from ..linalg.kernels import scaled

_CHUNK = 16  # SIMD vectors
_AHEAD = _CHUNK * LANES  # entries


@inline
def _vector(basis: np.ndarray, j: int, n: int) -> Any:
    """SIMD vector n of the basis's vector j."""
    return widen(load(row(basis, (j, 0)), LANES * n))


@kernel
def subtract_and_dot(
    like: np.ndarray,
    basis: np.ndarray,
    which: np.ndarray,
    parts: np.ndarray,
    sums: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """A pass of Gram-Schmidt for the vectors ``w[0]`` and ``w[1]``, which may be one. In effect::

        first, second, subtract = which
        w = basis[first], basis[second]
        for i in 0, 1:
            if subtract:
                w[i] -= the sum of parts[i, j] basis[j], for j < first
        for i in 0, 1:
            sums[i, j] += w[i] . basis[j], for j <= second

    ``like`` is any vector of the same length and precision.
    """
    first, second, subtract = which[0], which[1], which[2]
    for chunk in range(start, stop, _CHUNK):
        end = min(chunk + _CHUNK, stop)
        if subtract:
            for n in range(chunk, end):
                w0, w1 = _vector(basis, first, n), _vector(basis, second, n)
                for j in range(first):
                    u = _vector(basis, j, n)
                    w0 = fma(load(-row(parts, (0, j))[0], 0), u, w0)
                    w1 = fma(load(-row(parts, (1, j))[0], 0), u, w1)
                store(row(basis, (first, 0)), LANES * n, narrow(w0, like), LANES)
                store(row(basis, (second, 0)), LANES * n, narrow(w1, like), LANES)
        for j in range(second + 1):
            dot0 = dot1 = load(0.0, 0)
            for n in range(chunk, end):
                prefetch(row(basis, (j, 0)), LANES * n + _AHEAD)
                u = _vector(basis, j, n)
                dot0 = fma(u, _vector(basis, first, n), dot0)
                dot1 = fma(u, _vector(basis, second, n), dot1)
            row(sums, (0, j))[0] += total(dot0)
            row(sums, (1, j))[0] += total(dot1)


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
