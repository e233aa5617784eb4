"""A stencil's coefficients, stored so that a sweep reads as few bytes as it can.

All seven stand in one ``pool``, in the order center, z-, z+, y-, y+, x-, x+. ``offsets[k, j, odd, n]``
is where coefficient ``n`` starts for the even or the odd points of row ``(k, j)``. That indirection
saves three ways: a coefficient that is constant along rows is one number a row, rows that repeat are
stored once, and a symmetric operator's upper coefficient is its lower one, read one point further on.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..boxes import on_three_axes, span
from ..layout import arrays
from ..runtime.work import Work
from .checkerboard import Checkerboard
from .kernels import CONSTANT, VARYING, VARYING_CENTER


class Coefficients:
    """The packed coefficients of one rank's block."""

    def __init__(self, board: Checkerboard) -> None:
        self._board = board
        self.pool = np.empty(0, board.dtype)
        self.offsets = np.empty((1, 1, 2, 7), np.int64)
        self.form = CONSTANT
        self._views: list[tuple[_Section, int | None, int]] = []

    @property
    def arguments(self) -> tuple[np.ndarray, np.ndarray, int, int]:
        """As the kernels take them."""
        return self.pool, self.offsets, self.form, self._board.parity

    def store(self, center: np.ndarray, lower: Sequence[np.ndarray], upper: Sequence[np.ndarray]) -> None:
        """Pack broadcastable arrays, in the pool that is there if they fit."""
        zero = np.zeros((1, 1, 1))
        center = _lifted(center)
        pairs = on_three_axes([(_lifted(a), _lifted(b)) for a, b in zip(lower, upper, strict=True)], (zero, zero))
        varying = any(c.shape[2] > 1 for pair in pairs for c in pair)
        self.form = VARYING if varying else VARYING_CENTER if center.shape[2] > 1 else CONSTANT
        nx = self._board.block_shape[2]

        self._views = [(_Section(center, nx if self.form != CONSTANT else None), None, 0)]
        for axis, (low, high) in enumerate(pairs):
            if varying and _mirrored(low, high, axis):
                faces = np.concatenate([low, high[arrays.along(axis, -1, None)]], axis)
                section = _Section(faces, nx + (axis == 2))
                self._views += [(section, axis, 0), (section, axis, 1)]
            else:
                self._views += [(_Section(c, nx if varying else None), None, 0) for c in (low, high)]

        sections = list(dict.fromkeys(section for section, _, _ in self._views))
        starts = list(itertools.accumulate((section.size for section in sections), initial=0))
        engine = self._board.engine
        if starts[-1] > self.pool.size:
            self.pool = engine.zeros([starts[-1]], self._board.dtype)
        for section, start in zip(sections, starts, strict=False):
            engine.compute(section.fill(self.pool, start))
            section.source = None
        offsets = [section.offsets(axis, shift) for section, axis, shift in self._views]
        self.offsets = np.ascontiguousarray(np.stack(np.broadcast_arrays(*offsets), axis=-1))

    def load(self, index: int) -> np.ndarray:
        """Coefficient ``index`` again, as an array that broadcasts to the layout's block."""
        section, axis, shift = self._views[index]
        array = section.unpack()
        if axis is not None and array.shape[axis] > 1:
            array = array[arrays.along(axis, shift, array.shape[axis] - 1 + shift)]
        return array.squeeze(((0, 1), (1,), ())[self._board.partition.ndim - 1])


def _lifted(array: np.ndarray) -> np.ndarray:
    if not array.size:
        return np.zeros((1, 1, 1))
    array = arrays.squeezed(array)
    return array.reshape(on_three_axes(array.shape, 1))


def _mirrored(low: np.ndarray, high: np.ndarray, axis: int) -> bool:
    """Whether each point's upper coefficient is the next point's lower one."""
    if low.shape != high.shape or low.shape[axis] == 1:
        return False
    return all(
        np.array_equal(low[arrays.along(axis, 1, stop)], high[arrays.along(axis, 0, stop - 1)])
        for stop in (2, low.shape[axis])
    )


def _without_repeats(array: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Drop each layer that equals the one before it. Also return where each layer now is."""
    layers = np.moveaxis(array, axis, 0)
    new = np.ones(len(layers), bool)
    new[1:] = (layers[1:, 0, :2] != layers[:-1, 0, :2]).any(axis=-1)
    for n in np.flatnonzero(~new):
        new[n] = not np.array_equal(layers[n], layers[n - 1])
    return array if new.all() else array.compress(new, axis), np.cumsum(new) - 1


class _Section:
    """One array's stretch of the pool: rows of ``length`` points, or one number a row if that is None."""

    def __init__(self, array: np.ndarray, length: int | None) -> None:
        array, self._planes = _without_repeats(array, 0)
        array, self._rows = _without_repeats(array, 1)
        self._extent, self._length = array.shape[2], length
        self.source: np.ndarray | None = array
        # Red halves of rows come first and black halves second, so that each colour is one stream.
        self._shape = array.shape if length is None else (2, *array.shape[:2], -(-length // 16) * 8)
        # Some spare cache lines, or on a grid of powers of two all streams would fall in one cache set.
        self.size = -(-math.prod(self._shape) // 8) * 8 + (72 if length else 0)

    def fill(self, pool: np.ndarray, start: int) -> Work:
        self._start, self._stored = start, pool[start:][: math.prod(self._shape)].reshape(self._shape)
        assert self.source is not None
        source = np.broadcast_to(self.source, (*self.source.shape[:2], self._length or 1))

        def run(part: int, parts: int, slot: int) -> None:
            for stored, natural in self._pairs(source):
                planes = slice(*span(len(stored), part, parts))
                stored[planes] = natural[planes]

        return Work("coefficients", run, source.size)

    def unpack(self) -> np.ndarray:
        array = np.empty((self._planes[-1] + 1, self._rows[-1] + 1, self._extent), self._stored.dtype)
        for stored, natural in self._pairs(array):
            natural[...] = stored
        for axis, where in enumerate((self._planes, self._rows)):
            if len(where) > array.shape[axis]:
                array = array.take(where, axis)
        return array

    def _pairs(self, array: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Matching views of the pool and of an array in natural order."""
        if self._length is None:
            yield self._stored, array
            return
        for k, j, odd in itertools.product((0, 1), repeat=3):
            natural = array[k::2, j::2, odd::2]
            yield self._stored[(k + j + odd) % 2, k::2, j::2, : natural.shape[2]], natural

    def offsets(self, axis: int | None, shift: int) -> np.ndarray:
        """Where rows start, as (k, j, odd). An array of faces along ``axis`` is read ``shift`` points on."""
        k, j, i = self._planes, self._rows, np.arange(2) + (shift if axis == 2 else 0)
        if axis == 0:
            k = k[shift : len(k) - 1 + shift]
        if axis == 1:
            j = j[shift : len(j) - 1 + shift]
        k, j, i = np.ix_(k, j, i)
        if self._length is None:
            return self._start + np.ravel_multi_index((k, j, 0 * i), self._shape)
        return self._start + np.ravel_multi_index(((k + j + i) % 2, k, j, 0), self._shape) + i // 2
