"""The staggered grid, as one rank holds it.

Beyond each boundary lies a layer of cells with no width, which holds the values on the boundary itself. Those layers
belong to the ``padded`` layout, so a halo exchange and a checkpoint carry them like any other. An array is this rank's
block of that layout, with two ghosts on each side. A velocity lies on its cell's lower face.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ... import boxes
from ...boxes import Box, span
from ...grid.axis import Axis
from ...jit.simd import LANES
from ...layout.ghosted import GhostedField
from ...layout.layout import Layout, layout_of, partition_of
from ...layout.partition import Partition
from ...runtime.runtime import Runtime, context_of

WIDTH = 2


def _layout(shape: tuple[int, ...], periodic: Sequence[bool], runtime: Runtime) -> Layout:
    """Z and Y are split, into blocks as near to square as may be. Ranks beyond one for each row stay empty."""
    splits = [(min(runtime.size // py, shape[0]), py) for py in range(1, min(runtime.size, shape[1]) + 1)]
    pz, py = min(splits, key=lambda p: (-p[0] * p[1], shape[0] / p[0] + shape[1] / p[1], p[1]))
    table = np.zeros((runtime.size, 3, 2), np.int64)
    for rank, (k, j) in enumerate(np.ndindex(pz, py)):
        table[rank] = span(shape[0], k, pz), span(shape[1], j, py), (0, shape[2])
    return layout_of(runtime, Partition(shape, table, tuple(periodic), runtime.rank))


class ThermalGrid:
    """``faces`` holds all the positions along z, y and x. With one cell in y the flow is flat, and y is left out."""

    def __init__(self, faces: Sequence[np.ndarray], periodic: Sequence[bool], runtime: Runtime) -> None:
        shape = tuple(len(axis) - 1 for axis in faces)
        self.faces, self.engine = faces, context_of(runtime).engine
        self.axes = np.array([0, 2] if shape[1] == 1 else [0, 1, 2])
        self.layout = layout = _layout(shape, periodic, runtime)
        self.empty = not all(layout.local_shape)
        self._pads = pads = np.array([not periodic[axis] and axis in self.axes for axis in range(3)], int)
        """For each axis, 1 if it has boundary layers."""
        blocks = partition_of(layout)
        after_the_first = blocks.table[..., 0] > 0
        is_the_last = blocks.table[..., 1] == shape
        table = blocks.table + pads[:, None] * np.stack([after_the_first, 1 + is_the_last], -1)
        table[~blocks.lengths.all(axis=1)] = 0
        wraps = tuple(periodic[axis] and axis in self.axes for axis in range(3))
        padded = Partition(tuple((shape + 2 * pads).tolist()), table, wraps, runtime.rank)
        self.padded = layout_of(runtime, padded)
        self.field = GhostedField(padded, [WIDTH if axis in self.axes else 0 for axis in range(3)], corners=True)
        self.shape = self.field.shape
        self.owned = self.field.owned
        """This rank's cells and boundary layers, in an array's indexes."""
        self.cells = boxes.shifted(padded.local(blocks.box), self.field.widths + pads * (not self.empty))
        """Its cells alone."""

        self.widths: list[np.ndarray] = []
        """For each axis, at every index of an array; and likewise ``lower_faces``."""
        self.lower_faces: list[np.ndarray] = []
        for n in range(3):
            axis = Axis(shape[n], faces[n], periodic=not pads[n])
            first = padded.box[n][0] - self.field.widths[n] - pads[n]
            self.widths.append(axis.widths(first, first + self.shape[n]))
            self.lower_faces.append(axis.lower_faces(first, first + self.shape[n]))
        self.metric = np.zeros((3, 2, 7, LANES * (max(self.shape) + 2)))
        for n in self.axes:
            rows = _metric(self.widths[n]).repeat(1 if n == 2 else LANES, axis=-1)
            self.metric[n, ..., : rows.shape[-1]] = rows
        self.sizes = np.ix_(*(w[start:stop] for w, (start, stop) in zip(self.widths, self.cells, strict=True)))
        self.volumes = self.sizes[0] * self.sizes[1] * self.sizes[2]
        self.volume = math.prod(float(axis[-1] - axis[0]) for axis in faces)

    def zeros(self, *count: int) -> np.ndarray:
        return self.engine.zeros((*count, *self.shape), float)

    def points(self, box: Box, staggered: int | None = None) -> tuple[np.ndarray, ...]:
        """z, y and x of a box's cell centres, or of their lower faces on one axis, as an open grid."""
        axes = (self.lower_faces[a] + (a != staggered) * self.widths[a] / 2 for a in range(3))
        return np.ix_(*(axis[start:stop] for axis, (start, stop) in zip(axes, box, strict=True)))

    def touches(self, axis: int, side: int) -> bool:
        """Whether this rank holds a part of that boundary."""
        return not self.empty and self.cells[axis][side] != self.owned[axis][side]

    def split(self, box: Box) -> tuple[list[Box], list[Box]]:
        """The interior of a box, whose stencils reach no ghost from another rank, and the boxes of its boundary.

        Rows are never cut, as that would waste SIMD lanes: `wrap_rows` fills the ghosts along a periodic x.
        """
        reach = (*self.field.interior[:2], (0, self.shape[2]))
        depths = [
            (max(low - start, 0), max(stop - high, 0)) for (start, stop), (low, high) in zip(box, reach, strict=True)
        ]
        boundary, interior = boxes.peel(box, depths)
        return [interior], boundary

    def wrap_rows(self, array: np.ndarray) -> None:
        """If x is periodic, fill the ghosts at the ends of each row, which this rank holds whole."""
        if self.layout.periodic[2] and not self.empty:
            length = self.layout.shape[2]
            for ghost in (*range(-WIDTH, 0), *range(length, length + WIDTH)):
                array[..., WIDTH + ghost] = array[..., WIDTH + ghost % length]

    def on_faces(self, field: np.ndarray, axis: int) -> np.ndarray:
        """The linear values on all the faces of this rank's cells across one axis."""
        start, stop = self.cells[axis]
        low, high = (field[boxes.slices(boxes.with_range(self.cells, axis, start + n, stop + 1 + n))] for n in (-1, 0))
        share = _metric(self.widths[axis])[0, 0, start : stop + 1]
        return low + share.reshape([-1 if other == axis else 1 for other in range(3)]) * (high - low)


def _metric(widths: np.ndarray) -> np.ndarray:
    """As ``kernels.py`` names it, for centred points and for staggered ones."""

    def over(top: np.ndarray | float, bottom: np.ndarray) -> np.ndarray:
        return np.divide(top, bottom, out=np.zeros(len(bottom)), where=bottom > 0)

    def rows(share: np.ndarray, gaps: np.ndarray, inner: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
        low, high = (inner * over(gaps, np.roll(gaps, step)) for step in (1, -1))
        return [share, low, low == 0, high, high == 0, over(1, gaps), over(1, sizes)]

    below = np.roll(widths, 1)
    gaps = (below + widths) / 2
    centered = rows(over(below / 2, gaps), gaps, (below > 0) & (widths > 0), widths)
    return np.array([centered, rows(np.where(below > 0, 0.5, widths > 0), below, below > 0, gaps)])
