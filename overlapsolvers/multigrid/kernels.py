"""Restriction and prolongation, between a checkerboard field and a plain block of the next coarser level."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..jit.compiling import inline, kernel
from ..jit.intrinsics import row
from ..jit.simd import LANES, load, prefetch, store
from ..stencil.kernels import (
    AHEAD,
    CONSTANT,
    VARYING_CENTER,
    constant_couplings,
    flat_from,
    neighbours,
    offsets_of_row,
    place_of_row,
    product_at,
    varying_couplings,
)


@inline
def _add_residuals(center: Any, c: Any, v: Any, b: Any, sums: Any, count: int) -> None:
    for m in range(0, count, LANES):
        prefetch(v[1], m + AHEAD)
        prefetch(v[2], m + AHEAD)
        prefetch(b, m + AHEAD)
        store(sums, m, load(sums, m) + (load(b, m) - product_at(center, c, v, m)), LANES)


@kernel
def restrict(
    x: np.ndarray,
    b: np.ndarray,
    pool: np.ndarray,
    offsets: np.ndarray,
    form: int,
    parity: int,
    coarse: np.ndarray,
    edges: tuple[np.ndarray, np.ndarray, np.ndarray],
    halves: np.ndarray,
    rows: tuple[tuple[int, int], tuple[int, int]],
) -> None:
    """Sum ``b - A x`` over the cells of some rows of a plain coarse block. ``halves`` is for even and odd points."""
    along, nx, zero = row(edges[2], 0), edges[2][-1], load(x.dtype.type(0), 0)
    for plane in range(*rows[0]):
        for line in range(*rows[1]):
            for odd in range(2):
                sums, count = row(halves, (odd, 0)), (nx + 1 - odd) >> 1
                for m in range(0, count, LANES):
                    store(sums, m, zero, LANES)
                for k in range(edges[0][plane], edges[0][plane + 1]):
                    for j in range(edges[1][line], edges[1][line + 1]):
                        colour, at = (odd + parity + k + j) & 1, offsets_of_row(offsets, k, j, odd)
                        place = place_of_row(x, colour, k, j)
                        v, rhs = neighbours(x, place, colour, odd), flat_from(b, place)
                        if form == CONSTANT:
                            _add_residuals(pool[at[0]], constant_couplings(pool, at), v, rhs, sums, count)
                        elif form == VARYING_CENTER:
                            _add_residuals(row(pool, at[0]), constant_couplings(pool, at), v, rhs, sums, count)
                        else:
                            _add_residuals(row(pool, at[0]), varying_couplings(row(pool, 0), at), v, rhs, sums, count)
            out, even, odds = row(coarse, (plane, line, 0)), row(halves, (0, 0)), row(halves, (1, 0))
            if 2 * coarse.shape[2] == nx:
                for n in range(coarse.shape[2]):
                    out[n] = even[n] + odds[n]
                continue
            for n in range(coarse.shape[2]):
                out[n] = 0
                for i in range(along[n], along[n + 1]):
                    out[n] += row(halves, (i & 1, i >> 1))[0]


@kernel
def prolong(
    x: np.ndarray,
    parity: int,
    coarse: np.ndarray,
    edges: tuple[np.ndarray, np.ndarray, np.ndarray],
    halves: np.ndarray,
    rows: tuple[tuple[int, int], tuple[int, int]],
) -> None:
    """Add each value in some rows of a plain coarse block to its fine cells."""
    along, nx = row(edges[2], 0), edges[2][-1]
    for plane in range(*rows[0]):
        for line in range(*rows[1]):
            even = odds = values = row(coarse, (plane, line, 0))
            if 2 * coarse.shape[2] != nx:
                even, odds = row(halves, (0, 0)), row(halves, (1, 0))
                for n in range(coarse.shape[2]):
                    for i in range(along[n], along[n + 1]):
                        row(halves, (i & 1, i >> 1))[0] = values[n]
            for k in range(edges[0][plane], edges[0][plane + 1]):
                for j in range(edges[1][line], edges[1][line + 1]):
                    for odd in range(2):
                        own, count = (
                            flat_from(x, place_of_row(x, (odd + parity + k + j) & 1, k, j)),
                            (nx + 1 - odd) >> 1,
                        )
                        for m in range(0, count, LANES):
                            store(own, m, load(own, m) + load(odds if odd else even, m), count - m)
