"""Gauss-Seidel in the natural order, on a checkerboard field. The words are those of ``stencil/kernels.py``."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..jit.compiling import inline, kernel
from ..jit.intrinsics import row
from ..stencil.kernels import (
    CONSTANT,
    VARYING,
    flat_from,
    neighbours,
    offsets_of_row,
    place_of_row,
    varying_couplings,
    wrap_rows,
)


@inline
def _run(x: np.ndarray, b: np.ndarray, matrix: Any, k: int, j: int, odd: int) -> Any:
    """The pointers for a row's even or odd points: to their centers, their couplings, x and its neighbours, and b."""
    pool, offsets, parity = matrix
    colour = (odd + parity + k + j) & 1
    place = place_of_row(x, colour, k, j)
    at = offsets_of_row(offsets, k, j, odd)
    return row(pool, at[0]), varying_couplings(row(pool, 0), at), neighbours(x, place, colour, odd), flat_from(b, place)


@inline
def _relax_point(run: Any, m: int, form: int) -> None:
    """``x = (b - the sum of coupling times neighbour) / center`` at point ``m`` of a run, unless its row is empty."""
    centers, c, xs, b = run
    center = centers[0 if form == CONSTANT else m]
    n = m if form == VARYING else 0
    if center != 0:
        # One neighbour along x has only just been relaxed. All else is done first, so that little waits for it.
        inverse = 1 / center
        rest = b[m] - (c[0][n] * xs[1][m] + c[1][n] * xs[2][m] + c[2][n] * xs[3][m] + c[3][n] * xs[4][m])
        xs[0][m] = rest * inverse - (c[4][n] * inverse * xs[5][m] + c[5][n] * inverse * xs[6][m])


@kernel
def sweep(
    x: np.ndarray,
    b: np.ndarray,
    pool: np.ndarray,
    offsets: np.ndarray,
    form: int,
    parity: int,
    period: int,
    shape: tuple[int, int, int],
    direction: tuple[int, int, int],
    start: int,
    stop: int,
) -> None:
    """Relax all the points of a block, upwards along each axis whose ``direction`` is 1, and downwards if it is -1.

    It cannot be shared, so the part whose range is not empty does it all.
    """
    if start == stop:
        return
    matrix = pool, offsets, parity
    for k in range(shape[0]):
        plane = k if direction[0] > 0 else shape[0] - 1 - k
        for j in range(shape[1]):
            line = j if direction[1] > 0 else shape[1] - 1 - j
            evens, odds = _run(x, b, matrix, plane, line, 0), _run(x, b, matrix, plane, line, 1)
            whole_row = (plane, line, line + 1, 0, shape[2])
            wrap_rows(x, parity, period, whole_row, True)
            for i in range(shape[2]):
                point = i if direction[2] > 0 else shape[2] - 1 - i
                if point & 1:
                    _relax_point(odds, point >> 1, form)
                else:
                    _relax_point(evens, point >> 1, form)
            wrap_rows(x, parity, period, whole_row, False)
