"""Restriction and prolongation, between a checkerboard field and a plain block of the next coarser level::

    coarse[c] = the sum of (b - A x)[i] over the fine cells i of c          `restrict`
    x[i] += coarse[c] for the fine cells i of c                             `prolong`

The words, and the arguments for the coefficients, are those of ``stencil/kernels.py``. The others are:

``edges``
    For z, y and x: coarse cell ``n`` is made of the fine ones from ``edges[n]`` up to ``edges[n + 1]``.
``halves``
    Scratch for one fine row: point ``i`` is at ``halves[i % 2, i // 2]``, so that each half lines up with a run.
``rows``
    The ranges of coarse planes and of coarse rows to work on.

They are not grouped, as the calls on coarse levels are many and small.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..jit.compiling import inline, kernel
from ..jit.intrinsics import row
from ..jit.simd import LANES, absolute, load, prefetch, store, where_greater
from ..stencil.kernels import (
    AHEAD,
    CONSTANT,
    VARYING_CENTER,
    constant_couplings,
    flat_from,
    neighbours,
    offsets_of_row,
    place_of_row,
    points_before,
    product_at,
    varying_couplings,
    wrap_rows,
)


@inline
def _add_residuals(center: Any, couplings: Any, xs: Any, b: Any, sums: Any, count: int) -> None:
    """``sums += b - A x`` along a run. ``sums`` has room for a whole last vector."""
    for m in range(0, count, LANES):
        prefetch(xs[1], m + AHEAD)
        prefetch(xs[2], m + AHEAD)
        prefetch(b, m + AHEAD)
        store(sums, m, load(sums, m) + (load(b, m) - product_at(center, couplings, xs, m)), LANES)


@kernel
def restrict(
    x: np.ndarray,
    b: np.ndarray,
    pool: np.ndarray,
    offsets: np.ndarray,
    form: int,
    parity: int,
    period: int,
    coarse: np.ndarray,
    edges: tuple[np.ndarray, np.ndarray, np.ndarray],
    halves: np.ndarray,
    rows: tuple[tuple[int, int], tuple[int, int]],
) -> None:
    """``coarse[c] = the sum of b - A x over the fine cells of c``, in some coarse rows.

    The residual is summed as it is computed, so it never goes to memory as a field.
    """
    z_edges, y_edges, x_edges = row(edges[0], 0), row(edges[1], 0), row(edges[2], 0)
    coarse_nx = coarse.shape[2]
    nx = x_edges[coarse_nx]
    zero = load(x.dtype.type(0), 0)
    j_start, j_stop = y_edges[rows[1][0]], y_edges[rows[1][1]]
    for coarse_k in range(*rows[0]):
        for k in range(z_edges[coarse_k], z_edges[coarse_k + 1]):
            wrap_rows(x, parity, period, (k, j_start, j_stop, 0, nx), True)
        for coarse_j in range(*rows[1]):
            # Sum over z and y, into halves.
            for odd in range(2):
                sums = row(halves, (odd, 0))
                count = points_before(nx, odd)
                for m in range(0, count, LANES):
                    store(sums, m, zero, LANES)
                for k in range(z_edges[coarse_k], z_edges[coarse_k + 1]):
                    for j in range(y_edges[coarse_j], y_edges[coarse_j + 1]):
                        colour = (odd + parity + k + j) & 1
                        at = offsets_of_row(offsets, k, j, odd)
                        place = place_of_row(x, colour, k, j)
                        xs = neighbours(x, place, colour, odd)
                        rhs = flat_from(b, place)
                        if form == CONSTANT:
                            _add_residuals(row(pool, at[0])[0], constant_couplings(pool, at), xs, rhs, sums, count)
                        elif form == VARYING_CENTER:
                            _add_residuals(row(pool, at[0]), constant_couplings(pool, at), xs, rhs, sums, count)
                        else:
                            _add_residuals(row(pool, at[0]), varying_couplings(row(pool, 0), at), xs, rhs, sums, count)

            # Sum over x.
            out = row(coarse, (coarse_k, coarse_j, 0))
            evens = row(halves, (0, 0))
            odds = row(halves, (1, 0))
            if 2 * coarse_nx == nx:  # every coarse cell is a pair, and the loop vectorises
                for n in range(coarse_nx):
                    out[n] = evens[n] + odds[n]
            else:
                for n in range(coarse_nx):
                    out[n] = 0
                    for i in range(x_edges[n], x_edges[n + 1]):
                        out[n] += row(halves, (i & 1, i >> 1))[0]  # halves[i % 2, i // 2]
        for k in range(z_edges[coarse_k], z_edges[coarse_k + 1]):
            wrap_rows(x, parity, period, (k, j_start, j_stop, 0, nx), False)


@kernel
def prolong(
    x: np.ndarray,
    parity: int,
    coarse: np.ndarray,
    edges: tuple[np.ndarray, np.ndarray, np.ndarray],
    halves: np.ndarray,
    rows: tuple[tuple[int, int], tuple[int, int]],
) -> None:
    """``x[i] += coarse[c]`` for the fine cells ``i`` of ``c``, in some coarse rows."""
    z_edges, y_edges, x_edges = row(edges[0], 0), row(edges[1], 0), row(edges[2], 0)
    coarse_nx = coarse.shape[2]
    nx = x_edges[coarse_nx]
    for coarse_k in range(*rows[0]):
        for coarse_j in range(*rows[1]):
            # Spread over x. If every coarse cell is a pair, the coarse row lines up with both runs as it is.
            values = row(coarse, (coarse_k, coarse_j, 0))
            evens = values
            odds = values
            if 2 * coarse_nx != nx:
                evens = row(halves, (0, 0))
                odds = row(halves, (1, 0))
                for n in range(coarse_nx):
                    for i in range(x_edges[n], x_edges[n + 1]):
                        row(halves, (i & 1, i >> 1))[0] = values[n]  # halves[i % 2, i // 2]

            # Add that to each fine row.
            for k in range(z_edges[coarse_k], z_edges[coarse_k + 1]):
                for j in range(y_edges[coarse_j], y_edges[coarse_j + 1]):
                    for odd in range(2):
                        colour = (odd + parity + k + j) & 1
                        run = flat_from(x, place_of_row(x, colour, k, j))
                        count = points_before(nx, odd)
                        for m in range(0, count, LANES):
                            store(run, m, load(run, m) + load(odds if odd else evens, m), count - m)


@kernel
def solve_uncoupled(
    x: np.ndarray, b: np.ndarray, inverse: tuple[np.ndarray, np.ndarray], start: int, stop: int
) -> None:
    """``x = b / center`` in the uncoupled rows, on flat vectors. ``inverse`` is a `Scales`, and zero in other rows."""
    table, rows = inverse
    zero = load(x.dtype.type(0), 0)
    for n in range(start, stop):
        factor = load(row(table, (row(rows, n)[0], 0)), 0)
        old, solved = load(row(x, 0), LANES * n), factor * load(row(b, 0), LANES * n)
        store(row(x, 0), LANES * n, where_greater(absolute(factor), zero, solved, old), LANES)
