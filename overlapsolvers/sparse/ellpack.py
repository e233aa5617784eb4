"""`SlicedEllpack`: a sliced ELLPACK format, which multiplies eight rows at a time with SIMD.

A slice is eight consecutive rows. It is stored as a run of slots, and a slot holds one entry of each of the eight,
or a zero where a row has none. A product is limited by the bytes that it reads, and two things save some:

- If a slice's entries lie on few diagonals, each slot is one diagonal. Its eight columns are then consecutive, so
  only the first is stored, and x is loaded as a whole vector. In other slices, slot n has the nth entry of each
  row, as in plain ELLPACK, and x is gathered from eight stored columns.
- Slots with the same eight values share one copy of them.

`kernels.Slices` has the arrays.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable

import numpy as np

from ..jit.simd import LANES
from ..linalg.space import distinct_vectors, in_single
from ..runtime.arguments import PerSlot
from ..runtime.engine import Engine
from ..runtime.work import Work
from . import ellpack_kernels as kernels
from .rows import CsrRows


class SlicedEllpack:
    """The variant "auto" of ``variants.py``. Nothing here is collective."""

    def __init__(self, engine: Engine, rows: CsrRows, boundary: np.ndarray) -> None:
        row_count = len(boundary)
        slice_count = math.ceil(row_count / LANES)

        # Count the slots, fill them, and drop the values that repeat.
        def over_slices(kernel: Callable[..., None], *args: object) -> None:
            engine.compute(Work("slices", kernel, args, over=range(slice_count), cost=row_count + len(rows.values)))

        offsets = PerSlot([np.empty(kernels.MAX_DIAGONALS + 2, np.int64) for _ in range(engine.slots)])  # scratch
        counts = np.zeros((slice_count + 1, 2), np.int64)
        over_slices(kernels.count_slots, rows.starts, rows.columns, offsets, counts)
        before = counts.cumsum(axis=0)
        slot_starts, (slot_count, gathered_count) = before[:, 0].astype(np.uint32), before[-1].tolist()
        slot_columns = np.empty(slot_count, np.int32)
        gathered_columns = np.zeros((gathered_count, LANES), np.uint32)
        values = engine.zeros((slot_count, LANES), rows.values.dtype, untouched=True)  # a slot to a cache line
        over_slices(kernels.fill_slots, *rows, offsets, before, slot_columns, gathered_columns, values)
        distinct_values, value_index = distinct_vectors(values)
        self._slices = kernels.Slices(
            row_count, slot_starts, slot_columns, gathered_columns, distinct_values, value_index
        )

        # A slice belongs to the boundary if any of its rows does.
        padded = np.pad(boundary, (0, slice_count * LANES - row_count))
        needs_ghost = padded.reshape(slice_count, LANES).any(axis=1)
        self._interior = np.flatnonzero(~needs_ghost).astype(np.uint32)
        self._boundary = np.flatnonzero(needs_ghost).astype(np.uint32)
        self._slice_cost = 2 * (1 + slot_count / max(slice_count, 1))

    def works(self, x: np.ndarray, y: np.ndarray) -> tuple[Work, Work]:
        """The work of ``y = A x``: the interior slices, and then the boundary slices."""

        def work(name: str, chosen: np.ndarray) -> Work:
            arguments = x, y, *self._slices, chosen
            return Work(name, kernels.multiply_slices, arguments, over=range(len(chosen)), cost_each=self._slice_cost)

        return work("interior", self._interior), work("boundary", self._boundary)

    def rounded(self, engine: Engine) -> SlicedEllpack:
        """A copy in single precision."""
        new = copy.copy(self)
        new._slices = self._slices._replace(values=in_single(engine, self._slices.values))
        return new

    def scaled(self, engine: Engine, left: np.ndarray, right: np.ndarray) -> SlicedEllpack:
        """A copy with ``left[i] a[i, j] right[j]`` in single precision. A SIMD load may overhang both vectors."""
        slices, new = self._slices, copy.copy(self)
        values = engine.zeros((len(slices.slot_columns), LANES), np.float32, untouched=True)
        args, all_slices = (slices, left, right, values), range(len(slices.slot_starts) - 1)
        engine.compute(Work("scale", kernels.scale_slices, args, over=all_slices, cost_each=self._slice_cost))
        new._slices = slices._replace(values=values, value_index=np.arange(len(values), dtype=np.uint32))
        return new

    def magnitudes(self) -> SlicedEllpack:
        """A copy with each entry's magnitude."""
        new = copy.copy(self)
        new._slices = self._slices._replace(values=np.abs(self._slices.values))
        return new

    def compressed(self) -> CsrRows:
        """The rows, with local indexes, in new arrays."""
        slices = self._slices
        starts, room = np.empty(slices.row_count + 1, np.uint32), LANES * len(slices.slot_columns) + 1
        columns, values = np.empty(room, np.uint32), np.empty(room, slices.values.dtype)
        kernels.compress_slices(slices, starts, columns, values)
        return CsrRows(starts, columns[: starts[-1]], values[: starts[-1]])
