"""Products with compressed rows and with slices, and the passes that build them. Each product returns its ``x . y``."""

from __future__ import annotations

import numpy as np

from ..jit.compiling import inline, kernel
from ..jit.intrinsics import row
from ..jit.simd import LANES, fma, gather, head, load, prefetch, store, total, widen

LONGEST_BAND = 64
"""The most diagonals that a slice is searched for."""
_AHEAD = 1024  # entries of x. In any fair ordering the columns rise with the rows, but too unevenly for the CPU to see


@kernel
def localise(columns: np.ndarray, shape: tuple[int, ...], box: np.ndarray, out: np.ndarray) -> None:
    """The places of global C-order indexes in a box of three starts and stops, or -1 outside it."""
    z0, z1, y0, y1, x0, x1 = box[0], box[1], box[2], box[3], box[4], box[5]
    plane = shape[1] * shape[2]
    for n in range(len(columns)):
        if (y1 - y0) * (x1 - x0) == plane:
            out[n] = columns[n] - z0 * plane if z0 * plane <= columns[n] < z1 * plane else -1
            continue
        k, rest = divmod(columns[n], plane)
        j, i = divmod(rest, shape[2])
        inside = z0 <= k < z1 and y0 <= j < y1 and x0 <= i < x1
        out[n] = ((k - z0) * (y1 - y0) + j - y0) * (x1 - x0) + i - x0 if inside else -1


@kernel
def examine_rows(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, eps: float, diagonal: np.ndarray, flags: np.ndarray
) -> bool:
    """Find each row's diagonal, and flag those that need a ghost. Returns whether all rows sum to zero."""
    balanced = True
    for i in range(len(diagonal)):
        own = whole = size = 0.0
        flags[i] = False
        for n in range(starts[i], starts[i + 1]):
            own += values[n] * (columns[n] == i)
            whole, size = whole + values[n], size + abs(values[n])
            flags[i] |= columns[n] >= len(diagonal)
        diagonal[i] = own
        balanced &= abs(whole) <= 4 * eps * size
    return balanced


@kernel
def renumber(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    order: np.ndarray,
    places: np.ndarray,
    new: tuple[np.ndarray, ...],
) -> None:
    """Row i of ``new`` is row ``order[i]``, and column j becomes ``places[j]``."""
    at = new[0][0] = 0
    for i in range(len(order)):
        for n in range(starts[order[i]], starts[order[i] + 1]):
            new[1][at], new[2][at] = places[columns[n]], values[n]
            at += 1
        new[0][i + 1] = at


@kernel
def take(source: np.ndarray, places: np.ndarray, target: np.ndarray, start: int, stop: int) -> None:
    for n in range(start, stop):
        target[n] = source[places[n]]


@kernel
def put(source: np.ndarray, places: np.ndarray, target: np.ndarray, start: int, stop: int) -> None:
    for n in range(start, stop):
        target[places[n]] = source[n]


@inline
def _row(x: np.ndarray, y: np.ndarray, starts: np.ndarray, columns: np.ndarray, values: np.ndarray, i: int) -> float:
    result, ends = y.dtype.type(0), row(starts, i)
    entry, column, source = row(values, ends[0]), row(columns, ends[0]), row(x, 0)
    for n in range(np.int64(ends[1]) - np.int64(ends[0])):
        result += entry[n] * source[column[n]]
    row(y, i)[0] = result
    return np.float64(result) * source[i]


@kernel
def multiply_rows(
    x: np.ndarray, y: np.ndarray, starts: np.ndarray, columns: np.ndarray, values: np.ndarray, start: int, stop: int
) -> float:
    dot = 0.0
    for i in range(start, stop):
        dot += _row(x, y, starts, columns, values, i)
    return dot


@kernel
def multiply_flagged(
    x: np.ndarray,
    y: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    flags: np.ndarray,
    wanted: bool,
    start: int,
    stop: int,
) -> float:
    dot = 0.0
    for i in range(start, stop):
        if flags[i] == wanted:
            dot += _row(x, y, starts, columns, values, i)
    return dot


@inline
def _bands(starts: np.ndarray, columns: np.ndarray, first: int, last: int, offsets: np.ndarray) -> tuple[int, int]:
    """The longest of some rows; and how many diagonals they have, or zero if that is too many to pay."""
    longest = count = 0
    for i in range(first, last):
        longest = max(longest, int(np.int64(starts[i + 1] - starts[i])))
    for i in range(first, last):
        for n in range(starts[i], starts[i + 1]):
            offsets[count], band = columns[n] - i, 0
            while offsets[band] != offsets[count]:
                band += 1
            count += band == count
            if count > min(longest + longest // 2, LONGEST_BAND):
                return longest, 0
    return longest, count


@kernel
def measure_slices(starts: np.ndarray, columns: np.ndarray, offsets: np.ndarray, slots: np.ndarray) -> int:
    """Fill in where each slice's slots start. Returns how many slots need a column for each row."""
    scattered = slots[0] = 0
    for s in range(len(slots) - 1):
        longest, bands = _bands(starts, columns, LANES * s, min(LANES * (s + 1), len(starts) - 1), offsets)
        slots[s + 1] = slots[s] + (bands or longest)
        scattered += 0 if bands else longest
    return scattered


@kernel
def fill_slices(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
    slots: np.ndarray,
    sources: np.ndarray,
    scattered: np.ndarray,
    table: np.ndarray,
) -> None:
    """``table`` and ``scattered`` start as zeros."""
    used = 0
    for s in range(len(slots) - 1):
        first, base = LANES * s, np.int64(slots[s])
        last = min(first + LANES, len(starts) - 1)
        longest, bands = _bands(starts, columns, first, last, offsets)
        for slot in range(bands or longest):
            sources[base + slot] = first + offsets[slot] + LANES if bands else -1 - used - slot
        for i in range(first, last):
            for n in range(starts[i], starts[i + 1]):
                slot = 0 if bands else int(np.int64(n - starts[i]))
                while bands and offsets[slot] != columns[n] - i:
                    slot += 1
                table[base + slot, i - first] += values[n]
                if not bands:
                    scattered[used + slot, i - first] = columns[n]
        used += 0 if bands else longest


@kernel
def multiply_slices(
    x: np.ndarray,
    y: np.ndarray,
    rows: int,
    slots: np.ndarray,
    sources: np.ndarray,
    scattered: np.ndarray,
    table: np.ndarray,
    index: np.ndarray,
    chosen: np.ndarray,
    start: int,
    stop: int,
) -> float:
    dot, zero, source = load(0.0, 0), load(y.dtype.type(0), 0), row(x, 0)
    for n in range(start, stop):
        s, result = np.int64(row(chosen, n)[0]), zero
        ends = row(slots, s)
        for slot in range(np.int64(ends[0]), np.int64(ends[1])):
            at = row(sources, slot)[0]
            if at >= 0:
                operand = load(source, at - LANES)
            else:
                columns = row(scattered, (-1 - at, 0))
                operand = gather(source, columns)
                for lane in range(0, LANES, 2):
                    prefetch(source, columns[lane] + _AHEAD)
            result = fma(load(row(table, (row(index, slot)[0], 0)), 0), operand, result)
        store(row(y, 0), LANES * s, result, rows - LANES * s)
        dot = dot + head(widen(result) * widen(load(source, LANES * s)), rows - LANES * s)
    return total(dot)
