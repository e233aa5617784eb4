"""Moving a block into and out of checkerboard storage, which ``checkerboard.py`` describes.

Along each row, ``even[m] = points[2 m]`` and ``odd[m] = points[2 m + 1]``. The loops go by vectors of such pairs, so
that they need no test of a point's colour. Each row of ``boxes`` holds a start and a stop for z, for y and for x.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..jit.compiling import inline, kernel
from ..jit.intrinsics import row
from ..jit.simd import LANES, fma, head, interleave, load, load_first, narrow, prefetch, store, total, unzip, widen
from .kernels import AHEAD, ghost_layers


@inline
def _halves(field: np.ndarray, parity: int, k: int, j: int, start: int) -> Any:
    """The even and the odd points of a row, from point ``start`` on. ``start`` is even."""
    even_colour = (parity + k + j) & 1
    k += ghost_layers(field.shape[0])
    j += ghost_layers(field.shape[2])
    m = 1 + start // 2
    return row(field, (k, even_colour, j, m)), row(field, (k, 1 - even_colour, j, m))


@inline
def _whole_pairs(box: Any, length: int) -> tuple[int, int]:
    """A box's range along a row, with its ends moved up to even points so that no pair is cut."""
    start = box[4] + (box[4] & 1)
    stop = box[5] + (box[5] & 1)
    return min(start, length), min(stop, length)


@kernel
def copy_in(block: np.ndarray, field: np.ndarray, parity: int, boxes: np.ndarray) -> float:
    """Copy boxes of a block into a field. Return the sum of their squares."""
    squares = load(0.0, 0)
    for n in range(len(boxes)):
        box = row(boxes, (n, 0))
        start, stop = _whole_pairs(box, block.shape[2])
        for k in range(box[0], box[1]):
            for j in range(box[2], box[3]):
                points = row(block, (k, j, start))
                even, odd = _halves(field, parity, k, j, start)
                for i in range(0, stop - start, 2 * LANES):
                    prefetch(points, i + AHEAD)
                    prefetch(points, i + LANES + AHEAD)
                    prefetch(even, (i >> 1) + AHEAD)
                    prefetch(odd, (i >> 1) + AHEAD)
                    left = stop - start - i
                    low = widen(head(load_first(points, i, left), left))
                    high = widen(head(load_first(points, i + LANES, left - LANES), left - LANES))
                    evens, odds = unzip(narrow(low, field), narrow(high, field))
                    store(even, i >> 1, evens, (left + 1) >> 1)  # a row of odd length ends in half a pair
                    store(odd, i >> 1, odds, left >> 1)
                    squares = squares + fma(low, low, high * high)
    return total(squares)


@kernel
def copy_out(block: np.ndarray, field: np.ndarray, parity: int, boxes: np.ndarray) -> None:
    """Copy boxes of a field into a block."""
    for n in range(len(boxes)):
        box = row(boxes, (n, 0))
        start, stop = _whole_pairs(box, block.shape[2])
        for k in range(box[0], box[1]):
            for j in range(box[2], box[3]):
                points = row(block, (k, j, start))
                even, odd = _halves(field, parity, k, j, start)
                for i in range(0, stop - start, 2 * LANES):
                    low, high = interleave(load(even, i >> 1), load(odd, i >> 1))
                    store(points, i, low, stop - start - i)
                    store(points, i + LANES, high, stop - start - i - LANES)
