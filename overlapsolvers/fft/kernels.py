"""The copies and transposes around the row FFTs.

Complex arrays come as real ones, with each number's two parts side by side, and indexes count those reals unless
they say otherwise. Most kernels can run backwards, for the inverse transform.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..jit.compiling import inline, kernel
from ..jit.intrinsics import row
from ..jit.simd import LANES, complex_product, gather_pairs, load, prefetch, scatter_pairs, store

_ROWS_AHEAD = 4

STEP = 32
"""Twiddle factor k is the product of one for k // STEP and one for k % STEP."""


@inline
def _copy(a: Any, b: Any, count: int, backwards: bool, ahead: int) -> None:
    """Copy from a, which is out in memory, to b, or back. Meanwhile ask for what stands ``ahead`` of a."""
    source, target = (b, a) if backwards else (a, b)
    whole = count - count % LANES
    for m in range(0, whole, LANES):
        prefetch(a, m + ahead)
        store(target, m, load(source, m), LANES)
    for m in range(whole, count):
        target[m] = source[m]


@kernel
def pack(
    block: np.ndarray,
    start: int,
    width: int,
    rows: tuple[int, int],
    table: np.ndarray,
    buffers: tuple[np.ndarray, np.ndarray],
    backwards: bool,
) -> None:
    """Copy ranges of columns out of a block, which holds a matrix's flat entries from ``start`` on.

    A row of the table has the first and the last column, which buffer they go to, and where row 0 would begin in it.
    """
    stop = start + len(block)
    for r in range(rows[0], rows[1]):
        for n in range(len(table)):
            first, last, which, origin = table[n, 0], table[n, 1], table[n, 2], table[n, 3]
            a, b = max(r * width + first, start), min(r * width + last, stop)
            if a < b:
                packed = row(buffers[which], origin + r * (last - first) + a - r * width - first)
                _copy(row(block, a - start), packed, b - a, backwards, _ROWS_AHEAD * width)


@kernel
def take_rows(
    stores: tuple[np.ndarray, np.ndarray], table: np.ndarray, first: int, count: int, rows: np.ndarray, backwards: bool
) -> None:
    """Put rows together from blocks of columns. The table has each block's first column, width, store and offset."""
    for n in range(len(table)):
        column, width = table[n, 0], table[n, 1]
        block = row(stores[table[n, 2]], table[n, 3] + first * width)
        following = min(n + 1, len(table) - 1)
        ahead = table[following, 3] + first * table[following, 1] - table[n, 3] - first * width
        for t in range(count):
            _copy(row(block, t * width), row(rows, (t, column)), width, backwards, ahead)


@kernel
def turn_real(panel: np.ndarray, first: int, count: int, rows: np.ndarray, backwards: bool) -> None:
    """Transpose ``count`` real columns of a panel into rows."""
    pitch = rows.shape[1]
    for k in range(len(panel)):
        across, down = row(panel, (k, first)), row(rows, (0, k))
        prefetch(across, 8 * panel.shape[1])
        if backwards:
            for t in range(count):
                across[t] = down[t * pitch]
        else:
            for t in range(count):
                down[t * pitch] = across[t]


@inline
def _turn(
    panel: np.ndarray, first: int, count: int, rows: np.ndarray, factors: np.ndarray, backwards: bool, twiddled: bool
) -> None:
    pitch, width = rows.shape[1], panel.shape[1]
    for top in range(0, len(panel), STEP):
        for m in range(0, 2 * count, LANES):
            across, down = row(panel, (top, 2 * first + m)), row(rows, (m // 2, 2 * top))
            coarse = load(row(factors, (STEP + top // STEP, m)), 0) if twiddled else load(across, 0)
            for k in range(min(STEP, len(panel) - top)):
                prefetch(across, (k + STEP) * width)
                values = gather_pairs(down, 2 * k, pitch) if backwards else load(across, k * width)
                if twiddled:
                    values = complex_product(values, complex_product(load(row(factors, (k, m)), 0), coarse))
                if backwards:
                    store(across, k * width, values, 2 * count - m)
                else:
                    scatter_pairs(down, 2 * k, pitch, values)


@kernel
def turn(panel: np.ndarray, first: int, count: int, rows: np.ndarray, backwards: bool, factors: np.ndarray) -> None:
    """Transpose ``count`` complex columns of a panel into rows, times the factors from `twiddles`, if there are any."""
    # Four copies of the loop, so that none of them branches.
    if backwards and len(factors):
        _turn(panel, first, count, rows, factors, True, True)
    elif backwards:
        _turn(panel, first, count, rows, factors, True, False)
    elif len(factors):
        _turn(panel, first, count, rows, factors, False, True)
    else:
        _turn(panel, first, count, rows, factors, False, False)


@kernel
def twiddles(roots: np.ndarray, column: int, count: int, sign: int, scale: float, factors: np.ndarray) -> None:
    """The factors w^(k c) of ``count`` columns c from ``column`` on: for k below STEP, and then its multiples.

    ``roots[0, m]`` is w^m and ``roots[1, m]`` is w^(m size), where their size is a power of two.
    """
    size = roots.shape[1]
    bits = int(np.log2(size) + 0.5)
    for n in range(len(factors)):
        k, weight = (n, 1.0) if n < STEP else ((n - STEP) * STEP, scale)
        for t in range(count):
            power = k * (column + t)
            w = roots[0, power & (size - 1)] * roots[1, (power >> bits) & (size - 1)]
            factors[n, 2 * t], factors[n, 2 * t + 1] = weight * w.real, sign * weight * w.imag


@kernel
def mirror(
    panel: np.ndarray, column: int, first: int, count: int, rows: np.ndarray, shape: tuple[int, int], backwards: bool
) -> None:
    """Fill in the frequencies past n / 2 of a real transform, as conjugates of those before it.

    Row ``first + t`` holds frequencies k = first + t + m height, and n - k stands in column height - first - t of the
    panel, which starts at ``column``. Rows 0 and height / 2 are their own mirrors. Indexes count complex numbers.
    """
    height, length = shape
    half = height * length // 2
    for k in range(length - 1, max(length // 2 - 2, -1), -1):
        across = row(panel, (length - 1 - k, 2 * (height - first - column)))
        prefetch(across, 8 * panel.shape[1])
        for t in range(count):
            r = first + t
            if r + k * height <= half:
                continue
            own = r == 0 or 2 * r == height
            here = row(rows, (t, 2 * k))
            there = row(rows, (t, 2 * (length - k - (r > 0)))) if own else row(across, -2 * t)
            if not backwards:
                here[0], here[1] = there[0], -there[1]
            elif not own:
                there[0], there[1] = here[0], -here[1]
