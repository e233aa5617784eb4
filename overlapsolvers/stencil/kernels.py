"""The seven-point loops, on checkerboard fields (``layout/checkerboard.py``).

Coefficients come as ``pool, offsets, form`` (``coefficients.py``). ``parity`` is the colour of the
block's first point, and each row of ``boxes`` holds a start and a stop for z, y and x.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..jit.compiling import inline, kernel
from ..jit.intrinsics import fixed, row
from ..jit.simd import LANES, fma, head, load, prefetch, store, total, widen

CONSTANT, VARYING_CENTER, VARYING = range(3)
"""The forms: which coefficients change along a row. The others stay in registers."""
AHEAD = 256  # points


@inline
def place_of_row(field: np.ndarray, colour: int, k: int, j: int) -> int:
    """Where a row's points of one colour start, in the flat field."""
    planes, _, rows, pitch = field.shape
    return ((2 * (k + (planes > 1)) + colour) * rows + j + (rows > 1)) * pitch + 1


@inline
def flat_from(field: np.ndarray, at: int) -> Any:
    return fixed(row(field, (0, 0, 0, at)))


@inline
def neighbours(x: np.ndarray, at: int, colour: int, odd: int) -> Any:
    """A run of points of one colour, and their six neighbours, as rows that line up."""
    planes, _, rows, pitch = x.shape
    half = rows * pitch
    own, dz, dy = flat_from(x, at), 2 * half * (planes > 1), pitch * (rows > 1)
    other = fixed(row(own, -half if colour else half))
    return own, row(other, -dz), row(other, dz), row(other, -dy), row(other, dy), row(other, odd - 1), row(other, odd)


@inline
def offsets_of_row(offsets: np.ndarray, k: int, j: int, odd: int) -> Any:
    return row(offsets, (min(k, offsets.shape[0] - 1), min(j, offsets.shape[1] - 1), odd, 0))


@inline
def constant_couplings(pool: Any, at: Any) -> Any:
    c = varying_couplings(pool, at)
    return c[0][0], c[1][0], c[2][0], c[3][0], c[4][0], c[5][0]


@inline
def varying_couplings(pool: Any, at: Any) -> Any:
    return (row(pool, at[1]), row(pool, at[2]), row(pool, at[3]), row(pool, at[4]), row(pool, at[5]), row(pool, at[6]))


@inline
def product_at(center: Any, c: Any, v: Any, m: int) -> Any:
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
    r = load(b, m) - product_at(center, c, v, m)
    store(v[0], m, fma(r, load(omega, m) / load(center, m), load(v[0], m)), count)
    return widen(r)


@inline
def _relax_run(center: Any, c: Any, run: Any, omega: Any, squares: Any) -> Any:
    v, b, ahead, count = run
    whole = count - count % LANES
    for m in range(0, whole, LANES):
        prefetch(ahead, m)
        r = _relax_points(center, c, v, b, omega, m, LANES)
        squares = fma(r, r, squares)
    if whole < count:
        r = head(_relax_points(center, c, v, b, omega, whole, count - whole), count - whole)
        squares = fma(r, r, squares)
    return squares


@inline
def _multiply_run(center: Any, c: Any, v: Any, y: Any, count: int, dot: Any) -> Any:
    for m in range(0, count, LANES):
        prefetch(v[2], m + AHEAD)
        prefetch(y, m + AHEAD)
        product = product_at(center, c, v, m)
        store(y, m, product, count - m)
        dot = dot + head(widen(product) * widen(load(v[0], m)), count - m)
    return dot


@inline
def _relax_rows(fields: Any, matrix: Any, omega: Any, colour: int, rows: Any) -> float:
    """``rows`` is a plane, and ranges of its rows and of their points. ``ahead`` is prefetched in step with x."""
    (x, b, ahead), (pool, offsets, form, parity), (k, j0, j1, start, stop) = fields, matrix, rows
    squares, place = load(0.0, 0), place_of_row(x, colour, k, j0)
    for j in range(j0, j1):
        odd = (colour + parity + k + j) & 1
        first = (start + 1 - odd) >> 1
        count, at, here = ((stop + 1 - odd) >> 1) - first, offsets_of_row(offsets, k, j, odd), place + first
        run = neighbours(x, here, colour, odd), flat_from(b, here), fixed(row(ahead, here)), count
        if form == CONSTANT:
            squares = _relax_run(row(pool, at[0])[0], constant_couplings(pool, at), run, omega, squares)
        elif form == VARYING_CENTER:
            squares = _relax_run(row(pool, at[0] + first), constant_couplings(pool, at), run, omega, squares)
        else:
            squares = _relax_run(row(pool, at[0] + first), varying_couplings(row(pool, first), at), run, omega, squares)
        place += x.shape[3]
    return total(squares)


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
    still in cache. They take turns by ``tile`` rows, and the first four prefetch the next plane's x and b, a colour
    each, so that memory is at work while they compute.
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
        each = max(-((j0 - j1) // max((j1 - j0 + tile // 2) // tile, 1)), 1)  # equal tiles of about that size
        for top in range(j0, j1, each):
            for k in range(k0, k1):
                for h in range(stacks.shape[1]):
                    box = row(stacks, (n, h, 0))
                    if box[0] <= k - h < box[1]:
                        rows = k - h, max(top - h, box[2]), min(top + each - h, box[3]), box[4], box[5]
                        ahead = (
                            row(x, (h + 2, 0, h, 0))
                            if h < 2
                            else row(b, (h + 1, 0, h, 0))
                            if h < 4
                            else flat_from(x, 0)
                        )
                        sums[h] += _relax_rows((x, b, ahead), matrix, weight, (h + flip) & 1, rows)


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
                    place = place_of_row(x, colour, k, j) + first
                    v, out = neighbours(x, place, colour, odd), flat_from(y, place)
                    at = offsets_of_row(offsets, k, j, odd)
                    if form == CONSTANT:
                        dot = _multiply_run(pool[at[0]], constant_couplings(pool, at), v, out, count, dot)
                    elif form == VARYING_CENTER:
                        dot = _multiply_run(row(pool, at[0] + first), constant_couplings(pool, at), v, out, count, dot)
                    else:
                        dot = _multiply_run(
                            row(pool, at[0] + first), varying_couplings(row(pool, first), at), v, out, count, dot
                        )
    return total(dot)
