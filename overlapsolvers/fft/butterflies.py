"""The FFT of a tile's lines by our own butterflies, where the length is a product of twos, threes and fives.

FFTW works on one line at a time, and needs the tile copied in and out. Here four lines go side by side through each
SIMD instruction, and the first and the last sweep work on the array and on the messages' buffers where they can.
Together that nearly halves the time of a transform along an axis. Nothing here communicates.

The method is Cooley and Tukey's, by decimation in frequency. A *sweep* of radix r cuts each transform of length L into
r of length L / r. With ``w = exp(-2 pi i / L)``, its butterfly number p is::

    y[p + k L / r] = w^(p k)  sum over j of  x[p + j L / r] exp(-2 pi i j k / r)          for k = 0, ..., r - 1

After the last sweep the modes stand in digit-reversed order, which it undoes as it stores them.

Lines along x are contiguous, so they are first transposed to lie side by side. A real line of 2 m points is taken for m
complex ones. From their transform Z, its own is ``X[k] = (e + o) / 2`` and ``X[m - k] = conj(e - o) / 2``, where::

    e = Z[k] + conj(Z[m - k])          o = -i exp(-i pi k / m) (Z[k] - conj(Z[m - k]))
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .. import boxes
from ..boxes import Box
from ..layout import arrays
from ..runtime.arguments import PerItem, PerSlot, Task
from ..runtime.engine import Engine
from . import butterfly_kernels as kernels
from .butterfly_kernels import LINES, SweepTables, Window
from .lines import BoxTiles, LineTransform, Place, Run, TiledTransform
from .plans import Planner
from .tiles import pitch

_SHORTEST = 9  # complex points. A shorter line may have but one sweep,
_LONGEST = 4096  # and a longer one leaves the cache.
_ROWS = 16  # the lines along x in a tile


def _radices(length: int) -> list[int]:
    """The sweeps for a length, or none if it has a larger prime factor than five."""
    found = []
    for radix in (8, 4, 2, 5, 3):
        while length % radix == 0 and not (radix == 8 and length % 16 == 0 and length % 32):  # 4 times 4, not 8 times 2
            found.append(radix)
            length //= radix
    return found if length == 1 else []


def _as_factors(numbers: np.ndarray) -> np.ndarray:
    """Complex numbers as the kernels store them."""
    return np.stack([numbers.real, numbers.real, -numbers.imag, numbers.imag], axis=-1)


def _points_of_sweeps(length: int) -> np.ndarray:
    """For each sweep, the inputs of its butterflies in turn. A last row has the modes that the last sweep gives."""
    radices, points, left = _radices(length), np.arange(length), length
    rows = []
    for radix in radices:
        rows.append(points.reshape(-1, radix, left // radix).swapaxes(1, 2).ravel())
        left //= radix
    return np.array([*rows, points.reshape(radices[::-1]).T.ravel()])  # which reverses the digits


def _sweeps(in_work: np.ndarray, sign: float, scale: float, dtype: np.dtype) -> SweepTables:
    """The tables of a transform whose result is multiplied by ``scale``."""
    left = in_work.shape[1]
    radices = _radices(left)
    twiddles = np.zeros((len(radices), left, 4))
    for depth, radix in enumerate(radices):
        exponents = np.outer(np.arange(left // radix), np.arange(radix)).ravel()
        twiddles[depth, :left] = _as_factors(np.exp(-2j * np.pi * sign * exponents / left))
        left //= radix
    twiddles[0] *= scale
    return SweepTables(np.array(radices), twiddles.astype(dtype), in_work, sign)


class Butterflies(TiledTransform):
    """A `TiledTransform` for the Fourier transforms that `suit` it. Its tiles reach along one other axis only."""

    @staticmethod
    def suit(transform: LineTransform, axis: int, largest: Sequence[int]) -> bool:
        """Whether they can take a transform, and blocks of these extents have enough lines to fill a vector."""
        if transform.halves:
            length = transform.length // 2 if axis == 2 and transform.length % 2 == 0 else 0
        else:
            length = transform.length if transform.needs_complex else 0
        lines = max(largest[:2]) if axis == 2 else largest[2]
        return _SHORTEST <= length <= _LONGEST and bool(_radices(length)) and lines >= LINES

    def __init__(
        self,
        engine: Engine,
        planner: Planner,
        transform: LineTransform,
        axis: int,
        dtype: np.dtype,
        tile_shape: list[int],
    ) -> None:
        self._across = 2 if axis < 2 else int(tile_shape[1] >= min(tile_shape[0], _ROWS))
        """The axis along which a tile's lines follow each other."""
        shape = [1, 1, 1]
        shape[self._across] = _ROWS if axis == 2 else max(tile_shape[2], LINES)
        super().__init__(engine, planner, transform, axis, dtype, shape)

    def _plan(self, engine: Engine, planner: Planner) -> None:
        real = np.finfo(self.dtypes[0]).dtype
        length = self.transform.length // 2 if self.transform.halves else self.transform.length
        halves = -1j * np.exp(-1j * np.pi * np.arange(length // 2 + 1) / length)
        self._no_factors = np.zeros((0, 4), real)
        self._halving = [_as_factors(each).astype(real) for each in (halves, halves.conj())]
        """For the transform, and for its inverse; as are the sweeps."""
        if not self.transform.halves:
            self._halving = [self._no_factors] * 2

        width = 2 * LINES * math.ceil(self.tile_shape[self._across] / LINES)
        if self.axis < 2:
            self._work = PerSlot([engine.zeros((length, pitch(width, real)), real) for _ in range(engine.slots)])
        else:  # The first sweep works in place on the transposed lines. A lone line's vector overhangs its row.
            self._transposed = [engine.zeros((2, length + 1, width + 2 * LINES), real) for _ in range(engine.slots)]
            self._work = PerSlot([before[:length] for before, _ in self._transposed])

        points = _points_of_sweeps(length)
        self._inputs, self._outputs = points[0], points[-1]
        """The points in the order in which the first sweep reads them, and the modes as the last one writes them."""
        in_work = self._work.values[0].shape[1] * points[:-1]
        scale, inverse_scale = self.transform.scales
        if self.transform.halves:
            scale /= 2  # as in X[k] = (e + o) / 2
        self._sweeps = _sweeps(in_work, 1.0, scale, real), _sweeps(in_work, -1.0, inverse_scale, real)

    def _tasks(self, lines: Box, source: Place, target: Place, inverse: bool, item: PerItem) -> list[Task]:
        """Step 2, with steps 1 and 3 only where the lines cannot be read or written where they are."""
        loaded, stored = (self._modes, self._points) if inverse else (self._points, self._modes)
        tiling = np.array([*zip(*lines, strict=True), self.tile_shape], np.int64)
        before: list[Task]
        after: list[Task] = []
        if pieces := self._pieces(loaded, lines, source):
            reading, reads, before = self._in_pieces(source, pieces, tiling, self._inputs, item)
        else:
            reading, reads = self._in_tile(loaded, loaded.to_read, self._inputs)
            before = self._loading(lines, source, inverse, item)
        if pieces := self._pieces(stored, lines, target):
            writing, writes, finding = self._in_pieces(target, pieces, tiling, self._outputs, item)
            before += finding
        else:
            writing, writes = self._in_tile(stored, stored.to_write, self._outputs)
            after = [self._storing(lines, target, 1.0, inverse, item)]
        if self.axis == 2:
            return [*before, *self._along_x(reading, writing, tiling, inverse, item), *after]
        arguments = reading, reads, writing, writes, self._work, tiling, self._sweeps[inverse], item
        return [*before, Task(kernels.transform_columns, *arguments), *after]

    def _along_x(
        self, reading: Window, writing: Window, tiling: np.ndarray, inverse: bool, item: PerItem
    ) -> list[Task]:
        """Step 2 for contiguous lines, between two transposes."""
        before, after = (PerSlot([both[n] for both in self._transposed]) for n in (0, 1))
        step = self._transposed[0].shape[2]
        strides = np.array([0, 0, 0, 0, 0, step, 2])
        source = Window(PerSlot([arrays.read_only(array.reshape(-1)) for array in before.values]), strides)
        target = Window(PerSlot([array.reshape(-1) for array in after.values]), strides)
        ends = source, step * self._inputs, target, step * self._outputs
        one_full_tile = np.array([[0, 0, 0], self.tile_shape, self.tile_shape])
        first, last = (self._halving[1], self._no_factors) if inverse else (self._no_factors, self._halving[0])
        return [
            Task(kernels.rows_to_columns, reading, before, tiling, first, item),
            Task(kernels.transform_columns, *ends, self._work, one_full_tile, self._sweeps[inverse], 0),
            Task(kernels.columns_to_rows, after, writing, tiling, last, item),
        ]

    def _pieces(self, tiles: BoxTiles, lines: Box, place: Place) -> list[list[int]]:
        """The rows of `kernels.find_places`'s table; or none, if the lines must go through a tile.

        They need not if they are whole, are never too few to fill a vector, and each piece has the same points of all
        of them. Along x, that must be all the points.
        """
        axis, length = self.axis, tiles.extents[self.axis]
        box = boxes.with_range(lines, axis, 0, length)
        if tiles.runs != [Run(0, 0, length)] or 0 < boxes.extents(box)[2] % self.tile_shape[2] < LINES:
            return []
        rows = []
        for piece in (place.in_block, *place.in_buffer):
            part, in_buffer = boxes.intersect(piece.box, box), piece is not place.in_block
            if not boxes.volume(part):
                continue
            if part != boxes.with_range(box, axis, *part[axis]) or (axis == 2 and in_buffer):
                return []
            steps = piece.strides[axis], piece.strides[self._across]
            strides = piece.place(part), boxes.volume(piece.box), *piece.strides, *steps
            rows.append([*(tiles.reals * each for each in strides), *part[axis], in_buffer])
        return rows

    def _in_pieces(
        self, place: Place, pieces: list[list[int]], tiling: np.ndarray, points: np.ndarray, item: PerItem
    ) -> tuple[Window, np.ndarray | PerSlot, list[Task]]:
        """The window on the lines where they are; the places of these points in it; and any task that finds those."""
        table = np.array(pieces, np.int64)
        if not table[:, -1].any():  # all are in the block
            return Window(place.block, table[0, :7]), table[0, 5] * points, []
        places = PerSlot([np.empty_like(points) for _ in self._work.values])
        finding = Task(kernels.find_places, place.block, place.buffer, table, tiling, np.argsort(points), places, item)
        return Window(place.block, np.zeros(7, np.int64)), places, [finding]

    def _in_tile(self, tiles: BoxTiles, flat: PerSlot, points: np.ndarray) -> tuple[Window, np.ndarray]:
        """The window on a thread's tile, and the places of these points in it."""
        strides = tiles.reals * np.array([0, 0, 0, 0, 0, tiles.strides[self.axis], tiles.strides[self._across]])
        return Window(flat, strides), strides[5] * points
