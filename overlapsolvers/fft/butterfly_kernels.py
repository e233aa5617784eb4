"""The loops of ``butterflies.py``. Arrays are flat and real.

A SIMD vector holds one complex number of each of four lines, as (real, imaginary) pairs. So every operation is that of
the scalar algorithm, and nothing has to be moved between lanes but the two parts of a number.

``turn``
    The pair (1, -1) for the forward transform, or (-1, 1) for the inverse; and then its negative. The first times
    ``swap_pairs(z)`` is z turned by a quarter: ``-i z``, or ``i z``.
A *factor* c + i s
    is stored as the four numbers (c, c, -s, s).
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..jit.compiling import inline, kernel
from ..jit.intrinsics import row
from ..jit.pairs import gather_pairs, pair, scatter_pairs, swap_pairs
from ..jit.simd import LANES, fma, load, prefetch, store
from .line_kernels import corner_of

LINES = LANES // 2
_ROOT_HALF = math.sqrt(0.5)
_SIN_60 = math.sqrt(0.75)
_COS_72, _SIN_72 = math.cos(2 * math.pi / 5), math.sin(2 * math.pi / 5)
_COS_144, _SIN_144 = math.cos(4 * math.pi / 5), math.sin(4 * math.pi / 5)


class Window(NamedTuple):
    """Where the lines of a tile are: in an array that has all the tiles of a box, or in one that has just this one."""

    array: Any
    strides: Any
    """Seven numbers: the place of the box's first point, and the strides of the fields and of z, y and x, which are all
    zero in an array of one tile; and then the step from point to point of a line, and that from line to line."""


@inline
def _located(window: Window, tiling: np.ndarray, item: int) -> Any:
    """A pointer to a tile's first line; the step along a line, and that to the next; and the number of lines."""
    field, k, j, i = corner_of(tiling, item)
    starts, stops, extents, s = row(tiling, (0, 0)), row(tiling, (1, 0)), row(tiling, (2, 0)), row(window.strides, 0)
    first = s[0] + field * s[1] + (k - starts[0]) * s[2] + (j - starts[1]) * s[3] + (i - starts[2]) * s[4]
    lines = min(extents[0], stops[0] - k) * min(extents[1], stops[1] - j) * min(extents[2], stops[2] - i)
    return row(window.array, first), s[5], s[6], lines


@inline
def _times(z: Any, factors: Any, k: int) -> Any:
    """z times the k-th factor."""
    return fma(z, gather_pairs(factors, 4 * k, 0), swap_pairs(z) * gather_pairs(factors, 4 * k + 2, 0))


@inline
def _plus_and_minus_turned(a: Any, b: Any, turn: Any) -> Any:
    """``a + b`` and ``a - b``, with b first turned by a quarter. ``turn`` has that vector, and its negative."""
    swapped = swap_pairs(b)
    return fma(swapped, turn[0], a), fma(swapped, turn[1], a)


@inline
def _dft4(a0: Any, a1: Any, a2: Any, a3: Any, turn: Any) -> Any:
    even, odd = a0 + a2, a1 + a3
    y1, y3 = _plus_and_minus_turned(a0 - a2, a1 - a3, turn)
    return even + odd, y1, even - odd, y3


@inline
def _put(target: Any, k: int, y: Any, twiddles: Any) -> None:
    """Store output k of a butterfly: times its twiddle factor, or in the last sweep, which has none, times a scale."""
    pointer, step, scale = target
    if twiddles is None:
        y = y * load(scale, 0)
    elif k:  # the first factor is 1
        y = _times(y, twiddles, k)
    store(pointer, k * step, y, LANES)


@inline
def _butterfly(radix: int, source: Any, target: Any, twiddles: Any, turn: Any, real: Any) -> None:
    """The DFT of ``radix`` vectors. ``source`` and ``target`` are each a pointer and a step, and may overlap."""
    x, step = source
    a0, a1 = load(x, 0), load(x, step)
    if radix == 8:  # as two of four
        e0, e1, e2, e3 = _dft4(a0, load(x, 2 * step), load(x, 4 * step), load(x, 6 * step), turn)
        o0, o1, o2, o3 = _dft4(a1, load(x, 3 * step), load(x, 5 * step), load(x, 7 * step), turn)
        plus, minus = load(real(_ROOT_HALF), 0), load(real(-_ROOT_HALF), 0)
        o1 = fma(swap_pairs(o1), turn[0], o1)  # turned by an eighth, but for the factor `plus`
        o3 = fma(swap_pairs(o3), turn[1], o3)  # and by three eighths, but for `minus`
        y2, y6 = _plus_and_minus_turned(e2, o2, turn)
        _put(target, 0, e0 + o0, twiddles)
        _put(target, 4, e0 - o0, twiddles)
        _put(target, 2, y2, twiddles)
        _put(target, 6, y6, twiddles)
        _put(target, 1, fma(o1, plus, e1), twiddles)
        _put(target, 5, fma(o1, minus, e1), twiddles)
        _put(target, 3, fma(o3, minus, e3), twiddles)
        _put(target, 7, fma(o3, plus, e3), twiddles)
    elif radix == 4:
        y0, y1, y2, y3 = _dft4(a0, a1, load(x, 2 * step), load(x, 3 * step), turn)
        _put(target, 0, y0, twiddles)
        _put(target, 1, y1, twiddles)
        _put(target, 2, y2, twiddles)
        _put(target, 3, y3, twiddles)
    elif radix == 5:
        a2, a3, a4 = load(x, 2 * step), load(x, 3 * step), load(x, 4 * step)
        sum1, sum2, difference1, difference2 = a1 + a4, a2 + a3, a1 - a4, a2 - a3
        c1, c2 = load(real(_COS_72), 0), load(real(_COS_144), 0)
        s1, s2 = load(real(_SIN_72), 0), load(real(_SIN_144), 0)
        y1, y4 = _plus_and_minus_turned(fma(c2, sum2, fma(c1, sum1, a0)), fma(s2, difference2, s1 * difference1), turn)
        y2, y3 = _plus_and_minus_turned(fma(c1, sum2, fma(c2, sum1, a0)), s2 * difference1 - s1 * difference2, turn)
        _put(target, 0, a0 + sum1 + sum2, twiddles)
        _put(target, 1, y1, twiddles)
        _put(target, 2, y2, twiddles)
        _put(target, 3, y3, twiddles)
        _put(target, 4, y4, twiddles)
    elif radix == 3:
        a2 = load(x, 2 * step)
        both = a1 + a2
        y1, y2 = _plus_and_minus_turned(fma(load(real(-0.5), 0), both, a0), load(real(_SIN_60), 0) * (a1 - a2), turn)
        _put(target, 0, a0 + both, twiddles)
        _put(target, 1, y1, twiddles)
        _put(target, 2, y2, twiddles)
    else:
        _put(target, 0, a0 + a1, twiddles)
        _put(target, 1, a0 - a1, twiddles)


@inline
def _sweep(radix: int, source: Any, target: Any, length: int, tables: Any) -> None:
    """All the butterflies that cut transforms of this ``length`` into ``radix`` shorter ones, across a tile's width.

    The last vector of a row ends where the width does, and so may overlap the one before it.
    """
    (read, read_step, width, ahead), (write, write_step, write_ahead) = source, target
    n, twiddles, order, turn, real, scale = tables
    part = length // radix
    if part == 1:  # the last sweep, which puts the modes in order
        blocks = n // radix
        for block in range(blocks):
            inputs, outputs = row(read, block * radix * read_step), row(write, order[block] * write_step)
            next_outputs = row(write, order[min(block + 1, blocks - 1)] * write_step)
            for column in range(0, width, LANES):
                i = min(column, width - LANES)
                if write_ahead:
                    for k in range(radix):
                        prefetch(next_outputs, i + k * blocks * write_step)
                to = row(outputs, i), blocks * write_step, real(scale)
                _butterfly(radix, (row(inputs, i), read_step), to, None, turn, real)
        return
    for first in range(0, n, length):
        for p in range(part):
            inputs, outputs = row(read, (first + p) * read_step), row(write, (first + p) * write_step)
            own_twiddles = row(twiddles, 4 * radix * p)
            for column in range(0, width, LANES):
                i = min(column, width - LANES)
                if ahead:  # the next butterfly's rows, which may be far apart
                    for k in range(radix):
                        prefetch(inputs, i + (k * part + 1) * read_step)
                to = row(outputs, i), part * write_step, real(1)
                _butterfly(radix, (row(inputs, i), part * read_step), to, own_twiddles, turn, real)


@kernel
def transform_columns(
    source: Window, target: Window, work: np.ndarray, tiling: np.ndarray, plan: Any, scale: float, item: int
) -> None:
    """Transform a tile of complex lines that lie side by side, and scale them. ``work`` has a row for each point.

    There must be two sweeps or more, and room for four lines. ``target`` may be ``source``, or else ``source``
    may be ``work``.
    """
    radices, twiddles, order, sign = plan
    real, n = work.dtype.type, len(work)
    turn = pair(real(sign), real(-sign)), pair(real(-sign), real(sign))
    read, read_step, _, lines = _located(source, tiling, item)
    write, write_step, _, _ = _located(target, tiling, item)
    width = max(2 * lines, LANES)
    whole_vectors = (width + LANES - 1) // LANES * LANES  # in place, they must not overlap
    in_work, pitch = row(work, (0, 0)), work.shape[1]
    starts_in_work = source.array.ctypes.data == work.ctypes.data
    length = n
    for depth in range(len(radices)):
        radix = radices[depth]
        is_first, is_last = depth == 0 and not starts_in_work, length == radix
        reading = (
            (read, read_step, width, True) if is_first else (in_work, pitch, width if is_last else whole_vectors, False)
        )
        writing = (write, write_step, True) if is_last else (in_work, pitch, False)
        tables = n, row(twiddles, (depth, 0, 0)), row(order, 0), turn, real, scale
        if radix == 8:  # with a constant radix, each sweep is compiled without the others' branches
            _sweep(8, reading, writing, length, tables)
        elif radix == 4:
            _sweep(4, reading, writing, length, tables)
        elif radix == 5:
            _sweep(5, reading, writing, length, tables)
        elif radix == 3:
            _sweep(3, reading, writing, length, tables)
        else:
            _sweep(2, reading, writing, length, tables)
        length //= radix


@inline
def _mirrored(a: Any, b: Any, factors: Any, k: int, conjugate: Any) -> Any:
    """``e + o`` and ``conj(e - o)``, where ``e = a + conj(b)`` and ``o = factors[k] (a - conj(b))``."""
    mirror_image = b * conjugate
    even, odd = a + mirror_image, _times(a - mirror_image, factors, k)
    return even + odd, (even - odd) * conjugate


@inline
def _next_lines(first: int, lines: int, step: int) -> tuple[int, int]:
    """How many lines to take at once from ``first`` on, and the step between them. A lone one fills all the lanes."""
    return (LINES, step) if first + LINES <= lines else (1, 0)


@kernel
def rows_to_columns(source: Window, columns: np.ndarray, tiling: np.ndarray, factors: np.ndarray, item: int) -> None:
    """Transpose a tile of contiguous lines into m + 1 rows. With ``factors``, they are the modes of real lines."""
    rows, _, line_step, lines = _located(source, tiling, item)
    real, m = columns.dtype.type, len(columns) - 1
    conjugate = pair(real(1), real(-1))
    first = 0
    while first < lines:
        count, step = _next_lines(first, lines, line_step)
        read, write, pitch = row(rows, first * line_step), row(columns, (0, 2 * first)), columns.shape[1]
        if len(factors):
            for k in range(m // 2 + 1):
                prefetch(read, LINES * line_step + 2 * LANES * k)
                prefetch(read, LINES * line_step + 2 * LANES * k + LANES)
                a, b = gather_pairs(read, 2 * k, step), gather_pairs(read, 2 * (m - k), step)
                if k == 0:  # these two are real, whatever they hold
                    a, b = a * pair(real(1), real(0)), b * pair(real(1), real(0))
                a, b = _mirrored(a, b, row(factors, (0, 0)), k, conjugate)
                store(write, k * pitch, a, LANES)
                store(write, (m - k) * pitch, b, LANES)
        else:
            for k in range(m):
                prefetch(read, LINES * line_step + LANES * k)  # the next four lines, if they follow these
                store(write, k * pitch, gather_pairs(read, 2 * k, step), LANES)
        first += count


@kernel
def columns_to_rows(columns: np.ndarray, target: Window, tiling: np.ndarray, factors: np.ndarray, item: int) -> None:
    """The reverse of `rows_to_columns`."""
    rows, _, line_step, lines = _located(target, tiling, item)
    real, m = columns.dtype.type, len(columns) - 1
    conjugate = pair(real(1), real(-1))
    first = 0
    while first < lines:
        count, step = _next_lines(first, lines, line_step)
        write, pitch = row(rows, first * line_step), columns.shape[1]
        read, lane_step = row(columns, (0, 2 * first)), 2 if step else 0
        if len(factors):
            for k in range(m // 2 + 1):
                prefetch(write, LINES * line_step + 2 * LANES * k)
                prefetch(write, LINES * line_step + 2 * LANES * k + LANES)
                a, b = _lanes(read, k * pitch, lane_step), _lanes(read, (m - k if k else 0) * pitch, lane_step)
                a, b = _mirrored(a, b, row(factors, (0, 0)), k, conjugate)
                scatter_pairs(write, 2 * k, step, a)
                scatter_pairs(write, 2 * (m - k), step, b)
        else:
            for k in range(m):
                prefetch(write, LINES * line_step + LANES * k)
                scatter_pairs(write, 2 * k, step, _lanes(read, k * pitch, lane_step))
        first += count


@inline
def _lanes(pointer: Any, index: int, lane_step: int) -> Any:
    """Four complex numbers in a row; or with a step of zero, the first of them four times."""
    return load(pointer, index) if lane_step else gather_pairs(pointer, index, 0)
