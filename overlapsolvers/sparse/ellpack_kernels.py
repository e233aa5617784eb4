"""The passes that build a matrix in sliced ELLPACK, and its product. ``ellpack.py`` explains the format.

``starts``, ``columns`` and ``values`` are those of `CsrRows`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit.compiling import inline, kernel
from ..jit.intrinsics import row
from ..jit.simd import LANES, fma, gather, head, load, narrow, prefetch, store, total, widen

MAX_DIAGONALS = 64
"""The most diagonals that a slice is searched for."""
_PREFETCH_DISTANCE = 1024
"""In entries of x. In any fair ordering the columns rise with the rows, but too unevenly for the CPU to foresee."""
_VALUES_AHEAD = 768
"""In entries. Values that do not repeat are one long stream, which the CPU alone fetches a fifth more slowly."""
_OTHERS_AHEAD = 256
"""Likewise for y, and for the two numbers that each slot has."""


class Slices(NamedTuple):
    """A matrix in sliced ELLPACK. `multiply_slices` takes the fields one by one, as its calls can be many and tiny."""

    row_count: int
    slot_starts: np.ndarray
    """Slice s has the slots from ``slot_starts[s]`` to ``slot_starts[s + 1]``."""
    slot_columns: np.ndarray
    """For each slot, a code for its columns.

    A diagonal slot has its first column plus `LANES`, which is positive even if the diagonal begins left of the matrix.
    A gathered slot has ``-1 - n``, where n is its row of ``gathered_columns``.
    """
    gathered_columns: np.ndarray
    values: np.ndarray
    """A row for each distinct set of a slot's values."""
    value_index: np.ndarray
    """For each slot, its row of ``values``."""


@inline
def _place_of(offset: int, offsets: np.ndarray, count: int, guess: int) -> int:
    """Where an offset is among the first ``count``; or ``count``, if it is new. Then it is written there.

    Rows mostly list their diagonals in the same order, so the place after the last entry's is a good ``guess``.
    """
    known = row(offsets, 0)
    if guess < count and known[guess] == offset:
        return guess
    known[count], place = offset, 0  # a sentinel, at which the search must end
    while known[place] != offset:
        place += 1
    return place


@inline
def _find_diagonals(
    starts: np.ndarray, columns: np.ndarray, first: int, last: int, offsets: np.ndarray
) -> tuple[int, int]:
    """For rows ``first`` to ``last``: the length of the longest, and the number of diagonals that they touch.

    ``offsets`` gets each diagonal's column minus row. The number is zero if storing by diagonals would not pay, as it
    would take over half as many slots again as the longest row does.
    """
    longest = 0
    for i in range(first, last):
        longest = max(longest, int(np.int64(starts[i + 1] - starts[i])))
    count = 0
    for i in range(first, last):
        found = -1
        for n in range(starts[i], starts[i + 1]):
            found = _place_of(columns[n] - i, offsets, count, found + 1)
            if found == count:  # it is a new one
                count += 1
            if count > min(longest + longest // 2, MAX_DIAGONALS):
                return longest, 0
    return longest, count


@kernel
def count_slots(
    starts: np.ndarray, columns: np.ndarray, offsets: np.ndarray, counts: np.ndarray, start: int, stop: int
) -> None:
    """Set ``counts[s + 1]`` to slice s's slots, and to those of them that are gathered. ``offsets`` is scratch."""
    for s in range(start, stop):
        first = LANES * s
        longest, diagonals = _find_diagonals(starts, columns, first, min(first + LANES, len(starts) - 1), offsets)
        counts[s + 1, 0] = diagonals if diagonals else longest
        counts[s + 1, 1] = 0 if diagonals else longest


@kernel
def fill_slots(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
    before: np.ndarray,
    slot_columns: np.ndarray,
    gathered_columns: np.ndarray,
    slot_values: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Fill in the columns of `Slices`, and a row of ``slot_values`` for every slot. ``offsets`` is scratch.

    ``before`` has the running sums of `count_slots`. ``gathered_columns`` and ``slot_values`` must start as zeros,
    which stay where a row has no entry.
    """
    for s in range(start, stop):
        first = LANES * s
        last = min(first + LANES, len(starts) - 1)
        base, gathered = before[s, 0], before[s, 1]
        longest, diagonals = _find_diagonals(starts, columns, first, last, offsets)
        if diagonals:  # an entry goes to the slot of its diagonal
            for slot in range(diagonals):
                slot_columns[base + slot] = first + offsets[slot] + LANES
            for i in range(first, last):
                slot = -1
                for n in range(starts[i], starts[i + 1]):
                    slot = _place_of(columns[n] - i, offsets, diagonals, slot + 1)
                    row(slot_values, (base + slot, i - first))[0] += values[n]
        else:  # a row's entries go to the slots in their order
            for slot in range(longest):
                slot_columns[base + slot] = -1 - (gathered + slot)
            for i in range(first, last):
                for n in range(starts[i], starts[i + 1]):
                    slot = int(np.int64(n - starts[i]))
                    slot_values[base + slot, i - first] += values[n]
                    gathered_columns[gathered + slot, i - first] = columns[n]


@kernel
def compress_slices(slices: Slices, starts: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    """Fill in the CSR arrays, with the entries that are not zero. They need room for every slot's, and one more."""
    count = starts[0] = 0
    for i in range(slices.row_count):
        s, lane = i // LANES, i % LANES
        for slot in range(np.int64(slices.slot_starts[s]), np.int64(slices.slot_starts[s + 1])):
            code = row(slices.slot_columns, slot)[0]
            column = code - LANES + lane if code >= 0 else np.int64(row(slices.gathered_columns, (-1 - code, lane))[0])
            value = row(slices.values, (row(slices.value_index, slot)[0], lane))[0]
            row(columns, count)[0], row(values, count)[0] = column, value
            count += value != 0
        starts[i + 1] = count


@inline
def _operand(source: Any, code: int, gathered_columns: np.ndarray) -> Any:
    """The entries of a vector in a slot's columns."""
    if code >= 0:  # a diagonal
        return load(source, code - LANES)
    columns = row(gathered_columns, (-1 - code, 0))
    for lane in range(0, LANES, 2):
        prefetch(source, columns[lane] + _PREFETCH_DISTANCE)
    return gather(source, columns)


@kernel
def scale_slices(slices: Slices, left: np.ndarray, right: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    """Give ``out`` a row for each slot of these slices, with its ``left[i] a[i, j] right[j]`` in out's precision."""
    for s in range(start, stop):
        for slot in range(np.int64(slices.slot_starts[s]), np.int64(slices.slot_starts[s + 1])):
            of_columns = _operand(row(right, 0), slices.slot_columns[slot], slices.gathered_columns)
            entries = widen(load(row(slices.values, (slices.value_index[slot], 0)), 0))
            store(row(out, (slot, 0)), 0, narrow(entries * (load(row(left, 0), LANES * s) * of_columns), out), LANES)


@kernel
def multiply_slices(
    x: np.ndarray,
    y: np.ndarray,
    row_count: int,
    slot_starts: np.ndarray,
    slot_columns: np.ndarray,
    gathered_columns: np.ndarray,
    values: np.ndarray,
    value_index: np.ndarray,
    chosen: np.ndarray,
    start: int,
    stop: int,
) -> float:
    """``y = A x`` on the slices ``chosen[start:stop]`` of a matrix in `Slices`. Returns their part of ``x . y``.

    Each lane of a vector is one row:  ``y[the slice's rows] = sum over its slots of (values) x[the slot's columns]``.
    ``row(a, i)[0]`` is ``a[i]``, without the test for a negative index.
    """
    dot = load(0.0, 0)
    zero = load(y.dtype.type(0), 0)
    source = row(x, 0)
    for n in range(start, stop):
        s = np.int64(row(chosen, n)[0])
        bounds = row(slot_starts, s)
        result = zero
        for slot in range(np.int64(bounds[0]), np.int64(bounds[1])):
            operand = _operand(source, row(slot_columns, slot)[0], gathered_columns)
            entries = row(values, (row(value_index, slot)[0], 0))
            prefetch(entries, _VALUES_AHEAD)
            result = fma(narrow(widen(load(entries, 0)), x), operand, result)  # the entries may have fewer digits
        first_row = LANES * s
        prefetch(row(y, 0), first_row + _OTHERS_AHEAD)
        prefetch(row(slot_columns, 0), np.int64(bounds[0]) + _OTHERS_AHEAD)
        prefetch(row(value_index, 0), np.int64(bounds[0]) + _OTHERS_AHEAD)
        rows_left = row_count - first_row  # the last slice may not be full
        store(row(y, 0), first_row, result, rows_left)
        dot = dot + head(widen(result) * widen(load(source, first_row)), rows_left)
    return total(dot)
