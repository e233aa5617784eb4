"""The loops of ``butterflies.py``. Arrays are flat and real.

A SIMD vector holds one complex number of each of four lines. ``dft_kernels.py`` has the short DFTs on such vectors, and
explains ``turn``. A *factor* c + i s is stored as the four numbers (c, c, -s, s).
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..jit.compiling import inline, kernel
from ..jit.intrinsics import row
from ..jit.pairs import gather_pairs, pair, scatter_pairs, swap_pairs
from ..jit.simd import LANES, fma, load, prefetch, store
from .dft_kernels import constant, dft3, dft4, dft5, plus_and_minus_turned
from .line_kernels import corner_of

LINES = LANES // 2
_ROOT_HALF = math.sqrt(0.5)


class Window(NamedTuple):
    """Where the lines of a tile are: in an array that has all the tiles of a box, or in one that has just this one."""

    array: Any
    strides: Any
    """Seven numbers: the place of the box's first point, and the strides of the fields and of z, y and x, which are all
    zero in an array of one tile; and then the step from point to point of a line, and that from line to line."""


class SweepTables(NamedTuple):
    """The tables for one length, in one direction. A sweep's points are listed butterfly by butterfly."""

    radices: np.ndarray
    twiddles: np.ndarray
    """For each sweep, the factors of one of the transforms that it cuts. Those of the first include the scale."""
    in_work: np.ndarray
    """For each sweep, the places of its points in the work array."""
    sign: float
    """1 for the transform, and -1 for its inverse."""


@inline
def _offset(strides: Any, tiling: np.ndarray, corner: Any) -> int:
    """The place of the first point of the tile at this corner, by the first five of a `Window`'s strides."""
    (field, k, j, i), starts, s = corner, row(tiling, (0, 0)), strides
    return s[0] + field * s[1] + (k - starts[0]) * s[2] + (j - starts[1]) * s[3] + (i - starts[2]) * s[4]


@inline
def _located(window: Window, tiling: np.ndarray, item: int) -> Any:
    """A pointer to a tile's first line; the step to the next; and the number of lines."""
    _, k, j, i = corner = corner_of(tiling, item)
    stops, extents, strides = row(tiling, (1, 0)), row(tiling, (2, 0)), row(window.strides, 0)
    lines = min(extents[0], stops[0] - k) * min(extents[1], stops[1] - j) * min(extents[2], stops[2] - i)
    return row(window.array, _offset(strides, tiling, corner)), strides[6], lines


@kernel
def find_places(
    block: np.ndarray,
    buffer: np.ndarray,
    pieces: np.ndarray,
    tiling: np.ndarray,
    turns: np.ndarray,
    places: np.ndarray,
    item: int,
) -> None:
    """Set ``places[turns[n]]`` to the place of point n of a tile's first line, counted from the start of ``block``.

    A row of ``pieces`` has a `Window`'s strides; the start and the stop of the points that it holds; and whether it is
    in ``buffer``. A later piece overrides an earlier one.
    """
    corner = corner_of(tiling, item)
    to_buffer = (np.int64(buffer.ctypes.data) - np.int64(block.ctypes.data)) // block.itemsize
    turn, place = row(turns, 0), row(places, 0)
    for m in range(len(pieces)):
        piece = row(pieces, (m, 0))
        first, step, start = _offset(piece, tiling, corner) + piece[9] * to_buffer, piece[5], piece[7]
        for n in range(start, piece[8]):
            place[turn[n]] = first + (n - start) * step


@inline
def _times(z: Any, factors: Any, k: int) -> Any:
    """z times the k-th factor."""
    return fma(z, gather_pairs(factors, 4 * k, 0), swap_pairs(z) * gather_pairs(factors, 4 * k + 2, 0))


@inline
def _get(source: Any, k: int) -> Any:
    """Input k of a butterfly."""
    pointer, places = source
    return load(pointer, places[k])


@inline
def _put(target: Any, k: int, y: Any, twiddles: Any) -> None:
    """Store output k of a butterfly, times its twiddle factor. The first of those is real. The last sweep has none."""
    pointer, places = target
    if twiddles is not None:
        y = _times(y, twiddles, k) if k else y * gather_pairs(twiddles, 0, 0)
    store(pointer, places[k], y, LANES)


@inline
def _butterfly(radix: int, x: Any, target: Any, twiddles: Any, turn: Any) -> None:
    """The DFT of ``radix`` vectors. ``x`` and ``target`` each have a pointer and places, and may overlap."""
    a0, a1 = _get(x, 0), _get(x, 1)
    if radix == 8:  # as two of four
        e0, e1, e2, e3 = dft4(a0, _get(x, 2), _get(x, 4), _get(x, 6), turn)
        o0, o1, o2, o3 = dft4(a1, _get(x, 3), _get(x, 5), _get(x, 7), turn)
        plus, minus = constant(_ROOT_HALF, a0), constant(-_ROOT_HALF, a0)
        o1 = fma(swap_pairs(o1), turn[0], o1)  # turned by an eighth, but for the factor `plus`
        o3 = fma(swap_pairs(o3), turn[1], o3)  # and by three eighths, but for `minus`
        y2, y6 = plus_and_minus_turned(e2, o2, turn)
        _put(target, 0, e0 + o0, twiddles)
        _put(target, 4, e0 - o0, twiddles)
        _put(target, 2, y2, twiddles)
        _put(target, 6, y6, twiddles)
        _put(target, 1, fma(o1, plus, e1), twiddles)
        _put(target, 5, fma(o1, minus, e1), twiddles)
        _put(target, 3, fma(o3, minus, e3), twiddles)
        _put(target, 7, fma(o3, plus, e3), twiddles)
    elif radix == 4:
        y0, y1, y2, y3 = dft4(a0, a1, _get(x, 2), _get(x, 3), turn)
        _put(target, 0, y0, twiddles)
        _put(target, 1, y1, twiddles)
        _put(target, 2, y2, twiddles)
        _put(target, 3, y3, twiddles)
    elif radix == 5:
        y0, y1, y2, y3, y4 = dft5(a0, a1, _get(x, 2), _get(x, 3), _get(x, 4), turn)
        _put(target, 0, y0, twiddles)
        _put(target, 1, y1, twiddles)
        _put(target, 2, y2, twiddles)
        _put(target, 3, y3, twiddles)
        _put(target, 4, y4, twiddles)
    elif radix == 3:
        y0, y1, y2 = dft3(a0, a1, _get(x, 2), turn)
        _put(target, 0, y0, twiddles)
        _put(target, 1, y1, twiddles)
        _put(target, 2, y2, twiddles)
    else:
        _put(target, 0, a0 + a1, twiddles)
        _put(target, 1, a0 - a1, twiddles)


@inline
def _sweep(radix: int, source: Any, target: Any, ahead: Any, sizes: Any, twiddles: Any, turn: Any) -> None:
    """All the butterflies that cut transforms of one length into ``radix`` shorter ones, across a tile's width.

    The last vector of a row ends where the width does, and so may overlap the one before it.
    """
    (read, reads), (write, writes), (prefetches, (far, far_places)) = source, target, ahead
    n, length, width = sizes
    for first in range(0, n, length):
        for b in range(first, first + length, radix):
            next_places = row(far_places, min(b + radix, n - radix))
            for column in range(0, width, LANES):
                i = min(column, width - LANES)
                if prefetches:  # the next butterfly's rows, which may be far apart
                    for k in range(radix):
                        prefetch(far, i + next_places[k])
                inputs, outputs = (row(read, i), row(reads, b)), (row(write, i), row(writes, b))
                if length == radix:
                    _butterfly(radix, inputs, outputs, None, turn)
                else:
                    _butterfly(radix, inputs, outputs, row(twiddles, 4 * (b - first)), turn)


@kernel
def transform_columns(
    source: Window,
    reads: np.ndarray,
    target: Window,
    writes: np.ndarray,
    work: np.ndarray,
    tiling: np.ndarray,
    sweeps: SweepTables,
    item: int,
) -> None:
    """Transform a tile of complex lines that lie side by side. ``work`` has a row for each point.

    ``reads`` has the places in ``source`` of the first sweep's inputs, and ``writes`` those in ``target`` of the last
    one's outputs. There must be two sweeps or more, and room for four lines. ``target`` may be ``source``. Or else
    ``source`` may be ``work``, if the lines fill whole vectors.
    """
    real, sign, n = work.dtype.type, sweeps.sign, len(work)
    turn = pair(real(sign), real(-sign)), pair(real(-sign), real(sign))
    read, _, lines = _located(source, tiling, item)
    write, _, _ = _located(target, tiling, item)
    width = max(2 * lines, LANES)
    whole_vectors = (width + LANES - 1) // LANES * LANES  # in place, they must not overlap
    in_cache = source.array.ctypes.data == work.ctypes.data
    length = n
    for depth in range(len(sweeps.radices)):
        radix = sweeps.radices[depth]
        is_first, is_last = depth == 0, length == radix
        in_work = row(work, (0, 0)), row(sweeps.in_work, (depth, 0))
        reading = (read, row(reads, 0)) if is_first else in_work
        writing = (write, row(writes, 0)) if is_last else in_work
        ahead = (is_first or is_last) and not in_cache, reading if is_first else writing
        sizes = n, length, width if is_first or is_last else whole_vectors
        twiddles = row(sweeps.twiddles, (depth, 0, 0))
        if radix == 8:  # with a constant radix, each sweep is compiled without the others' branches
            _sweep(8, reading, writing, ahead, sizes, twiddles, turn)
        elif radix == 4:
            _sweep(4, reading, writing, ahead, sizes, twiddles, turn)
        elif radix == 5:
            _sweep(5, reading, writing, ahead, sizes, twiddles, turn)
        elif radix == 3:
            _sweep(3, reading, writing, ahead, sizes, twiddles, turn)
        else:
            _sweep(2, reading, writing, ahead, sizes, twiddles, turn)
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
    rows, line_step, lines = _located(source, tiling, item)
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
    rows, line_step, lines = _located(target, tiling, item)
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
