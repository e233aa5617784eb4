"""The copies, transposes and twiddle factors around the local FFTs. ``six_step.py`` numbers the steps.

A complex array comes as a real one, with each number's two parts side by side. The formulas in the docstrings count
complex numbers where the data are complex, so the code doubles their indexes; only `pack`, `copy_rows` and
`copy_block` are given indexes that count reals. Each copy has a flag that reverses its direction. None communicates.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..jit.compiling import inline, kernel
from ..jit.foreign import call_c, call_named, call_python
from ..jit.intrinsics import row
from ..jit.pairs import complex_product, gather_pairs, scatter_pairs
from ..jit.simd import LANES, load, prefetch, store

_ROWS_AHEAD = 2
_BUFFER_AHEAD = 256  # numbers. A message's buffer may be in the cache of the core that last read or wrote it.

TWIDDLE_SPLIT = 32
"""The twiddle factor of row p is a coarse one for p // TWIDDLE_SPLIT, times a fine one for p % TWIDDLE_SPLIT."""

# The values of the transposes' ``to_panel``.
TO_PANEL = True
TO_TILE = False


@inline
def _copy(in_memory: Any, in_cache: Any, count: int, to_memory: bool, ahead: int) -> None:
    """``in_cache[:count] = in_memory[:count]``, or the reverse. It prefetches ``in_memory[ahead:]`` meanwhile."""
    source = in_cache if to_memory else in_memory
    target = in_memory if to_memory else in_cache
    whole = count - count % LANES
    for m in range(0, whole, LANES):
        prefetch(in_memory, m + ahead)
        prefetch(in_cache, m + _BUFFER_AHEAD)
        store(target, m, load(source, m), LANES)
    for m in range(whole, count):
        target[m] = source[m]


@kernel
def pack(
    block: np.ndarray,
    start: int,
    width: int,
    table: np.ndarray,
    buffers: tuple[np.ndarray, np.ndarray],
    to_block: bool,
    first_row: int,
    stop_row: int,
) -> None:
    """Steps 1 and 6: copy ranges of columns from a rank's block into contiguous buffers, or back if ``to_block``.

    The block holds a matrix's flat entries from ``start`` on. For each ``(first, last, which, origin)`` in the table,
    each r in ``range(first_row, stop_row)`` and each c in ``range(first, last)`` that the block holds::

        buffers[which][origin + r (last - first) + c - first] = block[r width + c - start]

    The pieces are short and a whole row apart, so those of a later row are prefetched.
    """
    stop = start + len(block)
    for r in range(first_row, stop_row):
        for n in range(len(table)):
            first = table[n, 0]
            last = table[n, 1]
            which = table[n, 2]
            origin = table[n, 3]
            # The block may begin or end in the middle of a row.
            low = max(r * width + first, start)
            high = min(r * width + last, stop)
            if low < high:
                column = low - r * width
                packed = row(buffers[which], origin + r * (last - first) + column - first)
                _copy(row(block, low - start), packed, high - low, to_block, _ROWS_AHEAD * width)


@kernel
def copy_rows(
    buffers: tuple[np.ndarray, np.ndarray], table: np.ndarray, first: int, count: int, tile: np.ndarray, to_buffer: bool
) -> None:
    """The end of step 4: join blocks of columns into ``count`` whole rows of a tile, or split them if ``to_buffer``.

    For each block ``(column, width, which, offset)`` in the table, each t below ``count`` and each c below ``width``::

        tile[t, column + c] = buffers[which][offset + (first + t) width + c]

    The blocks lie far apart, so the next block's rows are prefetched while this one's are copied.
    """
    for n in range(len(table)):
        column = table[n, 0]
        width = table[n, 1]
        which = table[n, 2]
        start = table[n, 3] + first * width
        following = min(n + 1, len(table) - 1)
        following_start = table[following, 3] + first * table[following, 1]
        block = row(buffers[which], start)
        for t in range(count):
            _copy(row(block, t * width), row(tile, (t, column)), width, to_buffer, following_start - start)


@kernel
def copy_block(buffer: np.ndarray, offset: int, block: np.ndarray, to_buffer: bool, first: int, last: int) -> None:
    """``block[first:last] = buffer[offset + first : offset + last]``, or the reverse if ``to_buffer``."""
    in_buffer = np.int64(buffer.ctypes.data) + (offset + first) * block.itemsize
    in_block = np.int64(block.ctypes.data) + first * block.itemsize
    target, source = (in_buffer, in_block) if to_buffer else (in_block, in_buffer)
    call_named("memmove", (target, source, (last - first) * block.itemsize))


@kernel
def transpose_real(panel: np.ndarray, first: int, count: int, tile: np.ndarray, to_panel: bool) -> None:
    """``tile[t, r] = panel[r, first + t]`` for real numbers and t below ``count``, or the reverse if ``to_panel``."""
    pitch = tile.shape[1]
    for r in range(len(panel)):
        panel_row = row(panel, (r, first))
        tile_column = row(tile, (0, r))
        prefetch(panel_row, 8 * panel.shape[1])
        if to_panel:
            for t in range(count):
                panel_row[t] = tile_column[t * pitch]
        else:
            for t in range(count):
                tile_column[t * pitch] = panel_row[t]


@inline
def _transpose(
    panel: np.ndarray, first: int, count: int, tile: np.ndarray, twiddles: np.ndarray, to_panel: bool, twiddled: bool
) -> None:
    """The loops of `transpose`: over bands of rows that share a coarse twiddle factor, LANES / 2 columns at a time.

    Only stores to the panel are cut to ``count`` columns: a tile has whole vectors of lines, and a panel is padded.
    """
    pitch = tile.shape[1]
    width = panel.shape[1]
    for top in range(0, len(panel), TWIDDLE_SPLIT):
        for m in range(0, 2 * count, LANES):
            in_panel = row(panel, (top, 2 * first + m))
            in_tile = row(tile, (m // 2, 2 * top))
            coarse_row = TWIDDLE_SPLIT + top // TWIDDLE_SPLIT
            # Without twiddle factors ``coarse`` is not used, but numba needs a vector in both cases.
            coarse = load(row(twiddles, (coarse_row, m)), 0) if twiddled else load(in_panel, 0)
            for p in range(min(TWIDDLE_SPLIT, len(panel) - top)):
                prefetch(in_panel, (p + TWIDDLE_SPLIT) * width)
                values = gather_pairs(in_tile, 2 * p, pitch) if to_panel else load(in_panel, p * width)
                if twiddled:
                    fine = load(row(twiddles, (p, m)), 0)
                    values = complex_product(values, complex_product(fine, coarse))
                if to_panel:
                    store(in_panel, p * width, values, 2 * count - m)
                else:
                    scatter_pairs(in_tile, 2 * p, pitch, values)


@kernel
def transpose(
    panel: np.ndarray, first: int, count: int, tile: np.ndarray, to_panel: bool, twiddles: np.ndarray
) -> None:
    """Transpose ``count`` complex columns of a panel into a tile's rows, or back, and twiddle them on the way::

        tile[t, p] = panel[p, first + t] twiddle(p, t)      or, if to_panel,
        panel[p, first + t] = tile[t, p] twiddle(p, t)

    ``twiddles`` comes from `compute_twiddles`, or is empty for a plain transpose. Multiplying here saves step 3 a pass
    of its own over the data.
    """
    twiddled = len(twiddles) > 0
    # Four inlined copies of the loops, each with constant flags, so that none of them branches.
    if to_panel and twiddled:
        _transpose(panel, first, count, tile, twiddles, True, True)
    elif to_panel:
        _transpose(panel, first, count, tile, twiddles, True, False)
    elif twiddled:
        _transpose(panel, first, count, tile, twiddles, False, True)
    else:
        _transpose(panel, first, count, tile, twiddles, False, False)


@kernel
def compute_twiddles(roots: np.ndarray, column: int, count: int, sign: int, scale: float, twiddles: np.ndarray) -> None:
    """Tabulate step 3's factors ``scale w^(p c)``, with w = exp(-2 pi i sign / n), for the columns c = column + t.

    With S = TWIDDLE_SPLIT, the factor of row p = a S + b is the product of two entries, so the table stays small::

        twiddles[b, t] = w^(b c)                    fine
        twiddles[S + a, t] = scale w^(a S c)        coarse

    Each power of w is in turn the product of two roots, which saves a sine and a cosine. For sign = 1, ``roots[0, m]``
    is w^m and ``roots[1, m]`` is w^(m size), where their size is a power of two, and at least sqrt(n).
    """
    size = roots.shape[1]
    bits = int(np.log2(size) + 0.5)
    for n in range(len(twiddles)):
        if n < TWIDDLE_SPLIT:
            p = n
            weight = 1.0
        else:
            p = (n - TWIDDLE_SPLIT) * TWIDDLE_SPLIT
            weight = scale
        for t in range(count):
            power = p * (column + t)
            remainder = power & (size - 1)
            quotient = (power >> bits) & (size - 1)
            w = roots[0, remainder] * roots[1, quotient]
            twiddles[n, 2 * t] = weight * w.real
            twiddles[n, 2 * t + 1] = sign * weight * w.imag


@kernel
def mirror(
    panel: np.ndarray, column: int, first: int, count: int, tile: np.ndarray, shape: tuple[int, int], to_panel: bool
) -> None:
    """Step 6 for the frequencies k > n / 2 of a real transform, which are stored as ``X[n - k] = conj(X[k])``.

    ``tile[t, q]`` is X[k] for k = p + q height, with p = first + t. Then n - k = (height - p) + (width - 1 - q) height.
    So for those k, in a panel whose first column is ``column``::

        tile[t, q] = conj(panel[width - 1 - q, height - p - column])        or the reverse, if to_panel

    Rows p = 0 and p = height / 2 are their own mirror images. They give the panel nothing, and are completed from their
    own first halves, which the tile must hold already.
    """
    height, width = shape
    half = height * width // 2
    lowest_q = max(width // 2 - 1, 0)  # below it, every k is at most n / 2
    for q in range(width - 1, lowest_q - 1, -1):
        image_of_first = row(panel, (width - 1 - q, 2 * (height - first - column)))
        prefetch(image_of_first, 8 * panel.shape[1])
        for t in range(count):
            p = first + t
            if p + q * height <= half:
                continue
            entry = row(tile, (t, 2 * q))
            own_image = p == 0 or 2 * p == height
            if own_image:
                image_q = width - q if p == 0 else width - 1 - q
                image = row(tile, (t, 2 * image_q))
            else:
                image = row(image_of_first, -2 * t)
            if not to_panel:
                entry[0] = image[0]
                entry[1] = -image[1]
            elif not own_image:
                image[0] = entry[0]
                image[1] = -entry[1]


STORE, LOAD, TIMES, TIMES_CONJUGATE = range(4)
"""What `visit_rows` does."""


@kernel
def visit_rows(tile: np.ndarray, action: int, rows: np.ndarray, first: int, count: int) -> None:
    """Store a tile's complex numbers in ``rows[first : first + count]``, load them from there, or multiply by those."""
    for t in range(count):
        in_tile = row(tile, (t, 0))
        in_rows = row(rows, (first + t, 0))
        if action == STORE:
            for q in range(rows.shape[1]):
                in_rows[q] = in_tile[q]
        elif action == LOAD:
            for q in range(rows.shape[1]):
                in_tile[q] = in_rows[q]
        elif action == TIMES:
            for q in range(rows.shape[1]):
                in_tile[q] *= in_rows[q]
        else:
            for q in range(rows.shape[1]):
                in_tile[q] *= in_rows[q].conjugate()


@kernel
def execute_plan(function: int, plan: int) -> None:
    """Run one of FFTW's plans: by a C function of its ``id``, or if there is none, by calling it in Python."""
    if function:
        call_c(function, (plan,))
    else:
        call_python(plan, ())
