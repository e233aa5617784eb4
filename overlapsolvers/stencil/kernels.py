"""The seven-point loops, on checkerboard fields (``layout/checkerboard.py``).

Coefficients come as ``pool, offsets, form`` (``coefficients.py``). ``parity`` is the colour of the
block's first point, and each row of ``boxes`` holds a start and a stop for z, y and x.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..runtime.intrinsics import row
from ..runtime.jit import inline, kernel
from ..runtime.simd import LANES, fma, head, load, store, total, widen

CONSTANT, VARYING_CENTER, VARYING = range(3)
"""The forms: which coefficients change along a row. The others stay in registers."""


@inline
def _neighbours(x: np.ndarray, colour: int, k: int, j: int, first: int, odd: int) -> Any:
    """A run of points of one colour, and their six neighbours, as rows that line up."""
    dz, dy = int(x.shape[0] > 1), int(x.shape[2] > 1)
    k, j, other, slot = k + dz, j + dy, 1 - colour, first + 1
    return (
        row(x, (k, colour, j, slot)),
        row(x, (k - dz, other, j, slot)),
        row(x, (k + dz, other, j, slot)),
        row(x, (k, other, j - dy, slot)),
        row(x, (k, other, j + dy, slot)),
        row(x, (k, other, j, slot + odd - 1)),
        row(x, (k, other, j, slot + odd)),
    )


@inline
def _own(field: np.ndarray, colour: int, k: int, j: int, first: int) -> Any:
    return row(field, (k + (field.shape[0] > 1), colour, j + (field.shape[2] > 1), first + 1))


@inline
def _offsets(offsets: np.ndarray, k: int, j: int, odd: int) -> Any:
    return row(offsets, (min(k, offsets.shape[0] - 1), min(j, offsets.shape[1] - 1), odd, 0))


@inline
def _scalars(pool: Any, at: Any) -> Any:
    c = _rows(pool, at)
    return c[0][0], c[1][0], c[2][0], c[3][0], c[4][0], c[5][0]


@inline
def _rows(pool: Any, at: Any) -> Any:
    return (row(pool, at[1]), row(pool, at[2]), row(pool, at[3]), row(pool, at[4]), row(pool, at[5]), row(pool, at[6]))


@inline
def _product(center: Any, c: Any, v: Any, m: int) -> Any:
    """(A x) at some points. The order of the operations is fixed, so the bits are the same on any ranks."""
    across = load(c[0], m) * load(v[1], m)
    across = fma(load(c[1], m), load(v[2], m), across)
    across = fma(load(c[2], m), load(v[3], m), across)
    across = fma(load(c[3], m), load(v[4], m), across)
    along = load(center, m) * load(v[0], m)
    along = fma(load(c[4], m), load(v[5], m), along)
    along = fma(load(c[5], m), load(v[6], m), along)
    return across + along


@inline
def _relax_points(center: Any, c: Any, v: Any, b: Any, omega: Any, m: int, count: int) -> Any:
    r = load(b, m) - _product(center, c, v, m)
    store(v[0], m, fma(r, load(omega, m) / load(center, m), load(v[0], m)), count)
    return widen(r)


@inline
def _relax_run(center: Any, c: Any, v: Any, b: Any, omega: Any, count: int) -> float:
    squares = load(0.0, 0)
    whole = count - count % LANES
    for m in range(0, whole, LANES):
        r = _relax_points(center, c, v, b, omega, m, LANES)
        squares = fma(r, r, squares)
    if whole < count:
        r = head(_relax_points(center, c, v, b, omega, whole, count - whole), count - whole)
        squares = fma(r, r, squares)
    return total(squares)


@inline
def _multiply_run(center: Any, c: Any, v: Any, y: Any, count: int, dot: Any) -> Any:
    for m in range(0, count, LANES):
        product = _product(center, c, v, m)
        store(y, m, product, count - m)
        dot = dot + head(widen(product) * widen(load(v[0], m)), count - m)
    return dot


@inline
def _relax_row(
    x: np.ndarray, b: np.ndarray, matrix: Any, omega: Any, colour: int, k: int, j: int, start: int, stop: int
) -> float:
    pool, offsets, form, parity = matrix
    odd = (colour + parity + k + j) & 1
    first = (start + 1 - odd) >> 1
    count = ((stop + 1 - odd) >> 1) - first
    v, rhs, at = (_neighbours(x, colour, k, j, first, odd), _own(b, colour, k, j, first), _offsets(offsets, k, j, odd))
    if form == CONSTANT:
        return _relax_run(pool[at[0]], _scalars(pool, at), v, rhs, omega, count)
    if form == VARYING_CENTER:
        return _relax_run(row(pool, at[0] + first), _scalars(pool, at), v, rhs, omega, count)
    return _relax_run(row(pool, at[0] + first), _rows(row(pool, first), at), v, rhs, omega, count)


@kernel
def relax(
    x: np.ndarray,
    b: np.ndarray,
    pool: np.ndarray,
    offsets: np.ndarray,
    form: int,
    parity: int,
    omega: float,
    flip: int,
    stacks: np.ndarray,
    tile: int,
    sums: np.ndarray,
) -> None:
    """Take several half-sweeps in one pass: half-sweep ``h`` over the box ``stacks[n, h]``, red if h + flip is even.

    Each follows one plane and one row behind the one before it, and so finds its neighbours both new and
    still in cache. They take turns by ``tile`` rows: single rows are too short for the CPU's prefetcher.
    ``sums[h]`` gains the squares of the residuals that the points had just before their update.
    """
    matrix, weight = (pool, offsets, form, parity), x.dtype.type(omega)
    for n in range(len(stacks)):
        k0, k1, j0, j1 = x.shape[0] + stacks.shape[1], 0, x.shape[2] + stacks.shape[1], 0
        for h in range(stacks.shape[1]):
            box = row(stacks, (n, h, 0))
            if box[0] < box[1]:
                k0, k1 = min(k0, box[0] + h), max(k1, box[1] + h)
                j0, j1 = min(j0, box[2] + h), max(j1, box[3] + h)
        for top in range(j0, j1, tile):
            for k in range(k0, k1):
                for h in range(stacks.shape[1]):
                    box = row(stacks, (n, h, 0))
                    if box[0] <= k - h < box[1]:
                        for j in range(max(top - h, box[2]), min(top + tile - h, box[3])):
                            sums[h] += _relax_row(x, b, matrix, weight, (h + flip) & 1, k - h, j, box[4], box[5])


@kernel
def multiply(
    x: np.ndarray, y: np.ndarray, pool: np.ndarray, offsets: np.ndarray, form: int, parity: int, boxes: np.ndarray
) -> float:
    """``y = A x`` in the boxes. Returns their part of ``x . y``."""
    dot = load(0.0, 0)
    for n in range(len(boxes)):
        box = boxes[n]
        for k in range(box[0], box[1]):
            for j in range(box[2], box[3]):
                for odd in range(2):
                    colour = (odd + parity + k + j) & 1
                    first = (box[4] + 1 - odd) >> 1
                    count = ((box[5] + 1 - odd) >> 1) - first
                    v, out = _neighbours(x, colour, k, j, first, odd), _own(y, colour, k, j, first)
                    at = _offsets(offsets, k, j, odd)
                    if form == CONSTANT:
                        dot = _multiply_run(pool[at[0]], _scalars(pool, at), v, out, count, dot)
                    elif form == VARYING_CENTER:
                        dot = _multiply_run(row(pool, at[0] + first), _scalars(pool, at), v, out, count, dot)
                    else:
                        dot = _multiply_run(row(pool, at[0] + first), _rows(row(pool, first), at), v, out, count, dot)
    return total(dot)


@inline
def _add_residuals(center: Any, c: Any, v: Any, b: Any, sums: Any, count: int) -> None:
    for m in range(0, count, LANES):
        store(sums, m, load(sums, m) + (load(b, m) - _product(center, c, v, m)), LANES)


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
                        colour, at = (odd + parity + k + j) & 1, _offsets(offsets, k, j, odd)
                        v, rhs = _neighbours(x, colour, k, j, 0, odd), _own(b, colour, k, j, 0)
                        if form == CONSTANT:
                            _add_residuals(pool[at[0]], _scalars(pool, at), v, rhs, sums, count)
                        elif form == VARYING_CENTER:
                            _add_residuals(row(pool, at[0]), _scalars(pool, at), v, rhs, sums, count)
                        else:
                            _add_residuals(row(pool, at[0]), _rows(row(pool, 0), at), v, rhs, sums, count)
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
                        own, count = _own(x, (odd + parity + k + j) & 1, k, j, 0), (nx + 1 - odd) >> 1
                        for m in range(0, count, LANES):
                            store(own, m, load(own, m) + load(odds if odd else even, m), count - m)
