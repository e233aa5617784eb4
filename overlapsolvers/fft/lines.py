"""Transforming all the lines along one axis, a *tile* at a time. A tile is a few whole lines that fit in the cache.

For each tile:

1. Load it, from wherever its points are: this rank's block, or the buffer of a message that has come.
2. Transform its lines.
3. Store it, wherever its points are wanted: in this rank's block, or in the buffer of a message that will go.

So packing costs no pass of its own. Nor do scaling, truncation and padding, which are done by steps 1 and 3 too.
Boxes here have three axes, as `on_three_axes` gives them. Nothing here communicates.
"""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import boxes
from ..boxes import Box
from ..jit.copy_kernels import as_bytes, fill_bytes
from ..layout import arrays
from ..layout.all_to_all import Piece
from ..runtime.arguments import PerItem, PerSlot, Task
from ..runtime.engine import Engine
from ..runtime.work import Work
from . import line_kernels as kernels
from .plans import Planner
from .tiles import TILE_BYTES, pitch

_LEAST_LINES = 8  # in a tile, however long they are, so that a strided load uses whole cache lines
_COST_PER_POINT = 4


def as_reals(array: np.ndarray) -> np.ndarray:
    """A view in which each complex number along the last axis is its two parts."""
    return array.view(array.real.dtype)


class Run(NamedTuple):
    """Some consecutive entries of a line. Going forward they are multiplied by ``weight``, and going back divided."""

    in_tile: int
    """The index of the first one in the whole line."""
    in_array: int
    """Its index in the distributed array, which may lack some modes."""
    length: int
    weight: float = 1.0


class LineTransform(abc.ABC):
    """A linear map from the ``length`` points along an axis to as many ``modes``, of which some are ``kept``."""

    halves = False
    """Whether it takes real points to complex modes, of which it gives only half."""
    needs_complex = False
    """Whether its points must be complex already."""
    scales = (1.0, 1.0)
    """What the results of the transform and of its inverse are multiplied by."""

    def __init__(self, axis: int, length: int, modes: int, kept: int) -> None:
        self.axis = axis
        self.length = length
        self.modes = modes
        self.kept = kept
        self.point_runs = [Run(0, 0, length)]
        self.mode_runs = [Run(0, 0, kept)]

    @abc.abstractmethod
    def plan(self, planner: Planner, tiles: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[Task, Task, object]:
        """The tasks that transform a thread's tile forward and back, and whatever must be kept alive for them.

        Each thread has an array for the points and one for the modes, and the lines run along the middle of three axes.
        """


class Place(NamedTuple):
    """Where the points of a box are: in pieces of two flat arrays of real numbers, a block and a message's buffer.

    Of a point that both have, the buffer's counts.
    """

    block: np.ndarray
    in_block: Piece
    buffer: np.ndarray
    in_buffer: list[Piece]


class BoxTiles:
    """The threads' tiles of points, or of modes. ``extents`` is a tile's shape."""

    def __init__(self, engine: Engine, extents: list[int], axis: int, dtype: np.dtype, runs: list[Run]) -> None:
        self.extents = extents
        self.axis = axis
        self.runs = runs
        self.reals = 2 if dtype.kind == "c" else 1
        outer, length, inner = math.prod(extents[:axis]), extents[axis], math.prod(extents[axis + 1 :])
        padded = (outer, length, pitch(inner, dtype)) if inner > 1 else (outer, pitch(length, dtype), 1)
        whole = [engine.zeros(padded, dtype) for _ in range(engine.slots)]
        self.arrays = [array[:, :length, :inner] for array in whole]
        flat = [as_reals(array.reshape(-1)) for array in whole]
        self.to_write, self.to_read = PerSlot(flat), PerSlot(list(map(arrays.read_only, flat)))
        unread = as_bytes(whole[0], read_only=True)
        self.clear = Task(fill_bytes, PerSlot(list(map(as_bytes, whole))), unread, True, 0, len(unread))
        self.strides = [
            math.prod(extents[n + 1 : axis]) * padded[1] * padded[2] if n < axis else math.prod(extents[n + 1 :])
            for n in range(3)
        ]
        self.strides[axis] = padded[2]

    def copying(self, box: Box, place: Place, scale: float, inverse: bool, item: PerItem, *, stores: bool) -> Task:
        """The task that loads or stores a tile. Its table has each part of a piece that lies in one run."""
        axis = self.axis
        starts, stops = zip(*boxes.with_range(box, axis, 0, self.extents[axis]), strict=True)
        tiling = np.array([starts, stops, self.extents, self.strides], np.int64)
        rows, factors = [], []
        for piece in (place.in_block, *place.in_buffer):
            field_stride, in_buffer = boxes.volume(piece.box), piece is not place.in_block
            for run in self.runs:
                part = boxes.intersect(piece.box, boxes.with_range(box, axis, run.in_array, run.in_array + run.length))
                if boxes.volume(part):
                    first, last = (index + run.in_tile - run.in_array for index in part[axis])
                    starts, stops = zip(*boxes.with_range(part, axis, first, last), strict=True)
                    rows.append([*starts, *stops, *piece.strides, piece.place(part), field_stride, in_buffer])
                    factors.append(scale / run.weight if inverse else scale * run.weight)
        table = np.array(rows, np.int64).reshape(-1, kernels.COLUMNS)
        arguments = tiling, self.reals, place.block, place.buffer, table, np.array(factors, float), stores, item
        return Task(kernels.copy_tile, self.to_write, *arguments)


class TiledTransform:
    """A `LineTransform` on the kernels' ``axis``, for points of ``dtype``. Make it inside `Planner.plan`.

    ``tile_shape`` has 1 along that axis, for one whole line.
    """

    def __init__(
        self,
        engine: Engine,
        planner: Planner,
        transform: LineTransform,
        axis: int,
        dtype: np.dtype,
        tile_shape: list[int],
    ) -> None:
        self.transform = transform
        self.axis = axis
        self.dtypes = dtype, (np.result_type(dtype, np.complex64) if transform.halves else dtype)
        """Of its points, and of its modes."""
        self.tile_shape = tile_shape
        points, modes = list(tile_shape), list(tile_shape)
        points[axis], modes[axis] = transform.length, transform.modes
        self._points = BoxTiles(engine, points, axis, self.dtypes[0], transform.point_runs)
        self._modes = BoxTiles(engine, modes, axis, self.dtypes[1], transform.mode_runs)
        self._plan(engine, planner)

    def _plan(self, engine: Engine, planner: Planner) -> None:
        tiles = list(zip(self._points.arrays, self._modes.arrays, strict=True))
        self._forward, self._backward, self._plans = self.transform.plan(planner, tiles)

    def work(self, box: Box, fields: int, source: Place, target: Place, *, inverse: bool) -> Work:
        """The work of transforming the lines that cross a box, in so many fields."""
        lines = boxes.with_range(box, self.axis, 0, 1)
        count = fields * math.prod(map(boxes.ceil_divide, boxes.extents(lines), self.tile_shape))
        tasks = self._tasks(lines, source, target, inverse, PerItem(range(count))) if count else []
        cost = _COST_PER_POINT * fields * boxes.volume(lines) * self.transform.length * self._points.reals
        name = f"{'inverse' if inverse else 'transform'} along {'zyx'[self.axis]}"
        return Work(name, tasks, over=range(count), cost=cost)

    def _tasks(self, lines: Box, source: Place, target: Place, inverse: bool, item: PerItem) -> list[Task]:
        """Steps 1 to 3."""
        return [
            *self._loading(lines, source, inverse, item),
            self._backward if inverse else self._forward,
            self._storing(lines, target, self.transform.scales[inverse], inverse, item),
        ]

    def _loading(self, lines: Box, source: Place, inverse: bool, item: PerItem) -> list[Task]:
        tiles = self._modes if inverse else self._points
        load = tiles.copying(lines, source, 1.0, inverse, item, stores=False)
        return [tiles.clear, load] if inverse and self.transform.kept < self.transform.modes else [load]

    def _storing(self, lines: Box, target: Place, scale: float, inverse: bool, item: PerItem) -> Task:
        tiles = self._points if inverse else self._modes
        return tiles.copying(lines, target, scale, inverse, item, stores=True)


def tile_shape(largest: Sequence[int], axis: int, line_bytes: int, lines: int | None) -> list[int]:
    """A tile for blocks of up to the ``largest`` extents, with about so many ``lines``, or else of `TILE_BYTES`.

    It grows along the fastest axes first. One that overhangs the block costs as much as a full one, so along each axis
    the tiles are made about equal.
    """
    lines = lines or max(TILE_BYTES // line_bytes, _LEAST_LINES)
    shape = [1, 1, 1]
    for other in (2, 1, 0):
        if other != axis:
            length = max(largest[other], 1)
            count = max(round(length / max(lines // math.prod(shape), 1)), 1)
            shape[other] = boxes.ceil_divide(length, count)
            if other == 2 and shape[other] > 1:
                shape[other] += shape[other] % 2  # as FFTW's SIMD code takes lines in pairs
            if count > 1:
                break
    return shape
