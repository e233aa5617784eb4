"""A stencil's coefficients, stored so that a sweep reads as few bytes as it can. Nothing here communicates.

All seven stand in one flat array, the ``pool``. They are numbered in the order center, z-, z+, y-, y+, x-, x+.
``offsets[k, j, odd, n]`` is where coefficient ``n`` starts for the even or the odd points of row ``(k, j)``.
That indirection saves in three ways:

- A coefficient that is constant along rows is one number for each row.
- A row or a plane that repeats the one before it is stored once.
- In a symmetric operator, a point's upper coefficient is the next point's lower one. One array of values on the faces
  then serves for both.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..boxes import ceil_divide, on_three_axes, span
from ..layout import arrays
from ..runtime.arguments import Cell
from ..runtime.work import Work
from .checkerboard import Checkerboard
from .kernels import CONSTANT, VARYING, VARYING_CENTER

_ALIGNMENT = 8  # entries: sections and their rows start at multiples of this
_PADDING = 72  # entries after a section of rows. On a grid of powers of two, all would otherwise share a cache set.
_SMALL = 5000  # points, which one gather or scatter copies sooner than eight strided views do


class _View(NamedTuple):
    """Where one of the seven coefficients is stored."""

    section: _Section
    face_axis: int | None = None
    """If the section holds values on faces, the axis along which it has one more than there are points."""
    shift: int = 0
    """0 for each point's lower face, and 1 for its upper face."""


class Coefficients:
    """The packed coefficients of one rank's block."""

    def __init__(self, board: Checkerboard) -> None:
        self._board = board
        self.pool = np.empty(0, board.dtype)
        self.offsets = np.empty((1, 1, 2, 7), np.int64)
        self.form = CONSTANT
        self._views: list[_View] = []
        self._arrangement: object = None
        """All that the offsets depend on."""
        self._cells = Cell(self.pool), Cell(self.offsets), Cell(self.form)
        self.arguments = (*self._cells, board.parity, board.period)
        """The kernels' ``pool, offsets, form, parity, period``. A work that is bound to them follows `store`."""

    def store(self, center: np.ndarray, lower: Sequence[np.ndarray], upper: Sequence[np.ndarray]) -> None:
        """Pack arrays that broadcast to the block. The pool is reused if they fit in it."""
        self._views = self._choose_views(center, lower, upper)
        sections = list(dict.fromkeys(view.section for view in self._views))  # each once, in order
        size = sum(section.size for section in sections)
        engine = self._board.engine
        if size > self.pool.size:
            self.pool = engine.zeros([size], self._board.dtype)
        start = 0
        for section in sections:
            engine.compute(section.fill(self.pool, start))
            section.source = None
            start += section.size
        arrangement = [(view.section.arrangement, view.face_axis) for view in self._views]
        if arrangement != self._arrangement:
            offsets = [view.section.offsets(view.face_axis, view.shift) for view in self._views]
            planes, rows, _ = map(max, *(each.shape for each in offsets))
            self.offsets = np.empty((planes, rows, 2, len(offsets)), np.int64)
            for n, each in enumerate(offsets):
                self.offsets[..., n] = each
            self._arrangement = arrangement
        self._set_cells()

    def round_from(self, exact: Coefficients) -> None:
        """Take another's coefficients, rounded to this precision. They are for the kernels, and cannot be unpacked."""
        if self.pool.size != exact.pool.size:
            self.pool = self._board.engine.zeros([exact.pool.size], self._board.dtype)
        self.pool[...] = exact.pool
        self.offsets, self.form = exact.offsets, exact.form
        self._set_cells()

    def _set_cells(self) -> None:
        for variable, value in zip(self._cells, (self.pool, self.offsets, self.form), strict=True):
            variable.set(value)

    def load(self, *indexes: int) -> list[np.ndarray]:
        """Unpack the coefficients with these numbers, as new arrays that broadcast to the block. Two may overlap."""
        views = [self._views[index] for index in indexes]
        unpacked = {section: section.unpack() for section in {view.section for view in views}}
        loaded = []
        for section, face_axis, shift in views:
            array = unpacked[section]
            if face_axis is not None and array.shape[face_axis] > 1:
                points = array.shape[face_axis] - 1
                array = array[arrays.along(face_axis, shift, shift + points)]
            loaded.append(self.on_own_axes(array))
        return loaded

    def on_own_axes(self, array: np.ndarray) -> np.ndarray:
        """An array on the kernels' three axes, without those that the grid lacks."""
        return array.squeeze({1: (0, 1), 2: (1,), 3: ()}[self._board.partition.ndim])

    def new_planes(self) -> np.ndarray:
        """For each of the block's planes, whether its coefficients may differ from those of the plane before."""
        is_new = np.zeros(self._board.block_shape[0], bool)
        is_new[0] = True
        is_new[1 : len(self.offsets)] = (self.offsets[1:] != self.offsets[:-1]).any(axis=(1, 2, 3))
        return is_new

    def center_in(self, planes: np.ndarray) -> np.ndarray:
        """The center in some planes, as a new array on the kernels' three axes."""
        return self._views[0].section.unpack(planes)

    def at(self, points: Sequence[np.ndarray]) -> np.ndarray:
        """The coefficients on a grid of points, for which each axis has some indexes of the block.

        The result has a leading index: for the center, and then for the lower and the upper coupling of each axis.
        """
        ndim = len(points)
        k, j, i = on_three_axes(points, np.zeros(1, int))
        planes, rows, _, _ = self.offsets.shape
        starts = self.offsets[np.minimum(k, planes - 1)][:, np.minimum(j, rows - 1)].transpose(3, 0, 1, 2)
        present = {1: [0, 5, 6], 2: [0, 1, 2, 5, 6], 3: [0, 1, 2, 3, 4, 5, 6]}[ndim]
        varies = np.array([self.form == VARYING or (self.form == VARYING_CENTER and n == 0) for n in present])
        places = starts[present].take(i % 2, axis=3) + varies.reshape(-1, 1, 1, 1) * (i // 2)
        return self.pool.take(places).reshape(len(present), *map(len, points))

    def _choose_views(
        self, center: np.ndarray, lower: Sequence[np.ndarray], upper: Sequence[np.ndarray]
    ) -> list[_View]:
        """Set the form, and decide how each of the seven coefficients is stored."""
        zero = np.zeros((1, 1, 1))
        center = _as_3d(center)
        given = [(_as_3d(low), _as_3d(high)) for low, high in zip(lower, upper, strict=True)]
        pairs = on_three_axes(given, (zero, zero))
        if any(low.shape[2] > 1 or high.shape[2] > 1 for low, high in pairs):
            self.form = VARYING
        elif center.shape[2] > 1:
            self.form = VARYING_CENTER
        else:
            self.form = CONSTANT

        nx = self._board.block_shape[2]
        center_length = None if self.form == CONSTANT else nx
        coupling_length = nx if self.form == VARYING else None
        views = [_View(_Section(center, center_length))]
        for axis, (low, high) in enumerate(pairs):
            if self.form == VARYING and _share_faces(low, high, axis):
                last_face = high[arrays.along(axis, -1, None)]
                faces = _Section(np.concatenate([low, last_face], axis), nx + 1 if axis == 2 else nx)
                views += [_View(faces, axis, shift=0), _View(faces, axis, shift=1)]
            else:
                views += [_View(_Section(low, coupling_length)), _View(_Section(high, coupling_length))]
        return views


def _as_3d(array: np.ndarray) -> np.ndarray:
    """A coefficient on the kernels' three axes, with extent 1 on each along which it is constant."""
    if not array.size:
        return np.zeros((1, 1, 1))
    array = arrays.squeezed(array)
    return array.reshape(on_three_axes(array.shape, 1))


def _rounded_up(count: int, multiple: int) -> int:
    return ceil_divide(count, multiple) * multiple


def _share_faces(low: np.ndarray, high: np.ndarray, axis: int) -> bool:
    """Whether each point's upper coefficient is the next point's lower one."""
    if low.shape != high.shape or low.shape[axis] == 1:
        return False
    below, above = arrays.along(axis, 0, -1), arrays.along(axis, 1, None)
    # One face tells most arrays apart, at a small cost.
    return low[above].item(-1) == high[below].item(-1) and bool((low[above] == high[below]).all())


def _without_repeats(array: np.ndarray, axis: int) -> tuple[np.ndarray, list[int]]:
    """Drop each layer that equals the one before it. Also return where each layer now is."""
    layers = array.swapaxes(axis, 0)
    last_entries = layers[:, -1, -1].tolist()  # which tell most layers apart
    if all(a != b for a, b in itertools.pairwise(last_entries)):
        return array, list(range(len(layers)))
    differs = (layers[1:] != layers[:-1]).any(axis=(1, 2)).tolist()
    where = list(itertools.accumulate(differs, initial=0))
    return array if all(differs) else array.compress([True, *differs], axis), where


class _Section:
    """One array's stretch of the pool: rows of ``length`` points, or one number for each row if that is None."""

    def __init__(self, array: np.ndarray, length: int | None) -> None:
        # For each of the array's planes and rows, these are the number of the stored one.
        array, self._planes = _without_repeats(array, 0)
        array, self._rows = _without_repeats(array, 1)
        self._x_extent = array.shape[2]
        self._length = length
        self.source: np.ndarray | None = array
        """The values, until they are in the pool."""
        if length is None:
            self._shape = array.shape
        else:
            # The rows' halves of one colour come first and the other's second, so that each colour is one stream.
            half_row = _rounded_up((length + 1) // 2, _ALIGNMENT)
            self._shape = (2, *array.shape[:2], half_row)
        self.size = _rounded_up(math.prod(self._shape), _ALIGNMENT)
        if length:
            self.size += _PADDING
        self.arrangement = self._shape, self._planes, self._rows

    def fill(self, pool: np.ndarray, start: int) -> Work:
        """Take the pool from ``start`` on, and return the work that copies the values there."""
        self._start = start
        self._stored = pool[start : start + math.prod(self._shape)].reshape(self._shape)
        source = self.source
        assert source is not None
        if source.shape[2] < (self._length or 1):
            source = np.broadcast_to(source, (*source.shape[:2], self._length or 1))

        def run(part: int, parts: int) -> None:
            if parts == 1 and self._length and source.size <= _SMALL:
                self._stored.ravel()[_places(self._shape, self._length)] = source
                return
            for stored, natural in _matching_views(self._stored, source):
                planes = slice(*span(len(stored), part, parts))
                stored[planes] = natural[planes]

        return Work("coefficients", run, over=lambda part, parts: (part, parts), cost=source.size)

    def unpack(self, planes: np.ndarray | None = None) -> np.ndarray:
        """A new array of the values in natural order, with the repeats put back: in some ``planes``, or in all."""
        shape = self._planes[-1] + 1, self._rows[-1] + 1, self._x_extent
        if self._x_extent == self._length and math.prod(shape) <= _SMALL:
            array = self._stored.take(_places(self._shape, self._length))
        else:
            array = np.empty(shape, self._stored.dtype)
            for stored, natural in _matching_views(self._stored, array):
                natural[...] = stored
        wanted = self._planes if planes is None else np.take(self._planes, planes, mode="clip").tolist()
        for axis, where in enumerate((wanted, self._rows)):
            if where != list(range(array.shape[axis])):
                array = array.take(where, axis)
        return array

    def offsets(self, face_axis: int | None, shift: int) -> np.ndarray:
        """Where in the pool each run starts, indexed by ``(k, j, odd)``. The arguments are those of a `_View`."""
        k = self._planes
        j = self._rows
        i = [0, 1]  # the first even point, and the first odd one
        if face_axis == 0:
            k = k[1:] if shift else k[:-1]
        elif face_axis == 1:
            j = j[1:] if shift else j[:-1]
        elif face_axis == 2:
            i = [shift, shift + 1]
        plane, row, point = np.array(k).reshape(-1, 1, 1), np.array(j).reshape(-1, 1), np.array(i)
        planes, rows, row_length = self._shape[-3:]
        if self._length is None:
            return self._start + plane * rows + row
        half = (plane + row + point) % 2
        return self._start + ((half * planes + plane) * rows + row) * row_length + point // 2


def _matching_views(stored: np.ndarray, array: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs of views of the same points: in a section, and in an array in natural order."""
    if stored.ndim == array.ndim:  # one number for each row
        yield stored, array
        return
    for k, j, odd in itertools.product((0, 1), repeat=3):
        natural = array[k::2, j::2, odd::2]
        half = (k + j + odd) % 2
        yield stored[half, k::2, j::2, : natural.shape[2]], natural


@functools.lru_cache(maxsize=64)
def _places(shape: tuple[int, ...], length: int) -> np.ndarray:
    """For a small section of this shape, with rows of this length: the flat index at which each point is stored."""
    places = np.empty((*shape[1:3], length), np.intp)
    for stored, natural in _matching_views(np.arange(math.prod(shape)).reshape(shape), places):
        natural[...] = stored
    return places
