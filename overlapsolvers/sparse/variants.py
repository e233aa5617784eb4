"""The ways of taking a product: the lecture's four, on compressed rows, and slices.

Each returns the work that hides the exchange, if there is any, and the work that follows it.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..jit.simd import LANES
from ..linalg.space import distinct_vectors
from ..runtime.work import OverRange, Work
from . import kernels
from .rows import Rows

Works = tuple[Work | None, Work]


class AllAtOnce:
    """Original and contiguous: exchange, and then all rows. They differ in their `Numbering`."""

    def __init__(self, rows: Rows, boundary: np.ndarray) -> None:
        self._rows, self._boundary, self._count = rows, boundary, len(boundary)
        self._each = 1 + len(rows.values) / max(self._count, 1) / 2

    def works(self, x: np.ndarray, y: np.ndarray) -> Works:
        return None, OverRange(
            "all rows", kernels.multiply_rows, (x, y, *self._rows), self._count, cost_each=self._each
        )


class Branch(AllAtOnce):
    """Post; all rows, skipping those flagged as boundary; wait; all rows again, skipping the others."""

    def works(self, x: np.ndarray, y: np.ndarray) -> Works:
        arguments, kernel = (x, y, *self._rows, self._boundary), kernels.multiply_flagged
        return (
            OverRange("interior", kernel, (*arguments, False), self._count, cost_each=self._each),
            OverRange("boundary", kernel, (*arguments, True), self._count, cost_each=1),
        )


class Reordered(AllAtOnce):
    """The interior rows are numbered first: post; interior; wait; boundary."""

    def works(self, x: np.ndarray, y: np.ndarray) -> Works:
        inner = self._count - int(self._boundary.sum())
        arguments, kernel = (x, y, *self._rows), kernels.multiply_rows
        return (
            OverRange("interior", kernel, arguments, inner, cost_each=self._each),
            OverRange("boundary", kernel, arguments, self._count, start=inner, cost_each=self._each),
        )


class Sliced:
    """Eight rows at a time, for SIMD, in as few bytes as the matrix allows.

    A slice is a run of slots, and a slot holds one entry of each of its rows. Where the rows have few diagonals, a
    slot is a diagonal, and its source is the first of eight columns in a row (plus 8, to be positive). Otherwise its
    source is negative, and points to eight scattered columns. Slots with equal values share them.
    """

    def __init__(self, rows: Rows, boundary: np.ndarray) -> None:
        count = len(boundary)
        slots, offsets = np.empty(-(-count // LANES) + 1, np.uint32), np.empty(kernels.LONGEST_BAND + 2, np.int64)
        scattered = np.zeros((kernels.measure_slices(rows.starts, rows.columns, offsets, slots), LANES), np.uint32)
        sources, values = np.empty(slots[-1], np.int32), np.zeros((slots[-1], LANES), rows.values.dtype)
        kernels.fill_slices(*rows, offsets, slots, sources, scattered, values)
        self._arguments = count, slots, sources, scattered, *distinct_vectors(values)
        waits = np.pad(boundary, (0, -count % LANES)).reshape(-1, LANES).any(axis=1)
        self._chosen = [np.flatnonzero(waits == wanted).astype(np.uint32) for wanted in (False, True)]
        self._each = 2 * (1 + len(sources) / max(len(slots) - 1, 1))

    def works(self, x: np.ndarray, y: np.ndarray) -> Works:
        interior, boundary = (
            OverRange(
                name, kernels.multiply_slices, (x, y, *self._arguments, chosen), len(chosen), cost_each=self._each
            )
            for name, chosen in zip(("interior", "boundary"), self._chosen, strict=True)
        )
        return interior, boundary


VARIANTS: dict[str, Callable[[Rows, np.ndarray], AllAtOnce | Sliced]] = {
    "auto": Sliced,
    "original": AllAtOnce,
    "contiguous": AllAtOnce,
    "branch": Branch,
    "reordered": Reordered,
}
