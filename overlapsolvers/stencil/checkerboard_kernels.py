"""Moving a block into and out of checkerboard storage, which `Checkerboard` describes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..jit.compiling import inline, kernel
from ..jit.intrinsics import accumulate, row


@inline
def _halves(field: np.ndarray, parity: int, k: int, j: int, start: int) -> Any:
    """The even and the odd points of a row, from point ``start`` on. ``start`` is even."""
    colour = (parity + k + j) & 1
    k += field.shape[0] > 1
    j += field.shape[2] > 1
    return row(field, (k, colour, j, 1 + start // 2)), row(field, (k, 1 - colour, j, 1 + start // 2))


@inline
def _whole_pairs(box: np.ndarray, length: int) -> tuple[int, int]:
    """A box's range along a row, with its ends moved up to even points so that no pair is cut."""
    return min(box[4] + (box[4] & 1), length), min(box[5] + (box[5] & 1), length)


@kernel
def copy_in(block: np.ndarray, field: np.ndarray, parity: int, boxes: np.ndarray) -> float:
    """Copy boxes of a block into a field. Return the sum of their squares."""
    total = 0.0
    for n in range(len(boxes)):
        box = boxes[n]
        start, stop = _whole_pairs(box, block.shape[2])
        pairs = (stop - start) // 2
        for k in range(box[0], box[1]):
            for j in range(box[2], box[3]):
                points = row(block, (k, j, start))
                even, odd = _halves(field, parity, k, j, start)
                for m in range(pairs):
                    even[m], odd[m] = points[2 * m], points[2 * m + 1]
                    a, b = np.float64(points[2 * m]), np.float64(points[2 * m + 1])
                    total = accumulate(total, a * a + b * b)
                if (stop - start) & 1:
                    even[pairs] = points[2 * pairs]
                    total += np.float64(points[2 * pairs]) ** 2
    return total


@kernel
def copy_out(block: np.ndarray, field: np.ndarray, parity: int, boxes: np.ndarray) -> None:
    """Copy boxes of a field into a block."""
    for n in range(len(boxes)):
        box = boxes[n]
        start, stop = _whole_pairs(box, block.shape[2])
        pairs = (stop - start) // 2
        for k in range(box[0], box[1]):
            for j in range(box[2], box[3]):
                points = row(block, (k, j, start))
                even, odd = _halves(field, parity, k, j, start)
                for m in range(pairs):
                    points[2 * m], points[2 * m + 1] = even[m], odd[m]
                if (stop - start) & 1:
                    points[2 * pairs] = even[pairs]
