"""The staggered grid, as one rank holds it.

Beyond each boundary lies a layer of cells with no width, which holds the values on the boundary itself. Those layers
belong to the ``padded`` layout, so a halo exchange and a checkpoint carry them like any other. An array is this rank's
block of that layout, with two ghosts on each side. A velocity lies on its cell's lower face.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...layout import boxes
from ...layout.boxes import Box
from ...layout.ghosts import routes
from ...layout.layout import Layout
from ...runtime.engine import span
from ...runtime.runtime import Runtime
from ...runtime.simd import LANES
from ...runtime.transfers import Exchange

WIDTH = 2


def _layout(shape: tuple[int, ...], periodic: Sequence[bool], runtime: Runtime) -> Layout:
    """Z and Y are split, into blocks as near to square as may be. Ranks beyond one for each row stay empty."""
    splits = [(min(runtime.size // py, shape[0]), py) for py in range(1, min(runtime.size, shape[1]) + 1)]
    pz, py = min(splits, key=lambda p: (-p[0] * p[1], shape[0] / p[0] + shape[1] / p[1], p[1]))
    table = np.zeros((runtime.size, 3, 2), np.int64)
    for rank, (k, j) in enumerate(np.ndindex(pz, py)):
        table[rank] = span(shape[0], k, pz), span(shape[1], j, py), (0, shape[2])
    return Layout(shape, periodic=periodic, runtime=runtime)._with_table(shape, table)


class ThermalGrid:
    """``faces`` holds all the positions along z, y and x. With one cell in y the flow is flat, and y is left out."""

    def __init__(self, faces: Sequence[np.ndarray], periodic: Sequence[bool], runtime: Runtime) -> None:
        shape = tuple(len(axis) - 1 for axis in faces)
        self.faces, self.engine = faces, runtime._engine
        self.axes = np.array([0, 2] if shape[1] == 1 else [0, 1, 2])
        self.layout = layout = _layout(shape, periodic, runtime)
        self.empty = not all(layout.local_shape)
        self._pads = pads = np.array([not periodic[axis] and axis in self.axes for axis in range(3)], int)
        table = layout._table + pads[:, None] * np.stack(
            [layout._table[..., 0] > 0, 1 + (layout._table[..., 1] == shape)], -1
        )
        table[~np.diff(layout._table).all(axis=(1, 2))] = 0
        wraps = [periodic[axis] and axis in self.axes for axis in range(3)]
        self.padded = layout._with_periodic(wraps)._with_table(tuple((shape + 2 * pads).tolist()), table)
        self._ghosts = [WIDTH * (axis in self.axes) for axis in range(3)]
        self.shape = tuple(n + 2 * ghosts for n, ghosts in zip(self.padded.local_shape, self._ghosts, strict=True))
        self.owned = boxes.shifted(self.padded._local(self.padded._box), self._ghosts)
        self.cells = boxes.shifted(self.padded._local(layout._box), self._ghosts + pads * (not self.empty))
        self._routes = routes(self.padded, WIDTH, corners=True)

        self.widths, self.lower_faces = zip(*map(self._axis, range(3)), strict=True)
        """For each axis, at every index of an array."""
        self.metric = np.zeros((3, 2, 7, LANES * (max(self.shape) + 2)))
        for axis in self.axes:
            rows = _metric(self.widths[axis]).repeat(1 if axis == 2 else LANES, axis=-1)
            self.metric[axis, ..., : rows.shape[-1]] = rows
        self.sizes = np.ix_(*(w[start:stop] for w, (start, stop) in zip(self.widths, self.cells, strict=True)))
        self.volumes = self.sizes[0] * self.sizes[1] * self.sizes[2]
        self.volume = math.prod(float(axis[-1] - axis[0]) for axis in faces)

    def _axis(self, axis: int) -> tuple[np.ndarray, np.ndarray]:
        faces = self.faces[axis]
        cells = self.padded.slices[axis].start - self._ghosts[axis] - self._pads[axis] + np.arange(self.shape[axis])
        if not self._pads[axis]:
            return np.diff(faces).take(cells, mode="wrap"), faces[:-1].take(cells, mode="wrap")
        return np.pad(np.diff(faces), 1).take(cells + 1, mode="clip"), faces.take(cells, mode="clip")

    def zeros(self, *count: int) -> np.ndarray:
        return self.engine.zeros((*count, *self.shape), float)

    def points(self, box: Box, staggered: int | None = None) -> tuple[np.ndarray, ...]:
        """z, y and x of a box's cell centres, or of their lower faces on one axis, as an open grid."""
        axes = (self.lower_faces[a] + (a != staggered) * self.widths[a] / 2 for a in range(3))
        return np.ix_(*(axis[start:stop] for axis, (start, stop) in zip(axes, box, strict=True)))

    def touches(self, axis: int, side: int) -> bool:
        """Whether this rank holds a part of that boundary."""
        return not self.empty and self.cells[axis][side] != self.owned[axis][side]

    def exchange(self, *fields: np.ndarray) -> Exchange:
        """What fills the ghosts of these arrays, or stacks of arrays."""

        def where(box: Box) -> Any:
            return ..., *boxes.slices(boxes.shifted(box, self._ghosts))

        sends, receives = ([(r.rank, field[where(r.box)]) for r in way for field in fields] for way in self._routes)
        return Exchange(self.engine.network, sends, receives)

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
