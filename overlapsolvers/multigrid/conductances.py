"""An operator as conductances, and the coarse operator that merging cells makes of it. All of it is collective.

Summing the rows and columns of merged cells (Galerkin's rule, for constant interpolation) keeps seven points, and is
right for flow and for sinks. For diffusion it is too stiff, as the centres have moved apart. So each face's diffusion
is put in series with what lies between the old centres and the new.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..layout import arrays
from ..layout.all_to_all import between_blocks
from ..layout.neighbours import with_neighbours
from ..layout.partition import Partition
from ..runtime.engine import Engine
from ..stencil.operator import StencilOperator

_SLAB = 2**14  # points


class Conductances(NamedTuple):
    """``(A x)[i] = excess[i] x[i] + the sum over its faces of lower or upper times (x[i] - x[beyond])``.

    Arrays broadcast to the block, and are zero at walls. An operator with a negative center is taken times -1.
    """

    engine: Engine
    partition: Partition
    excess: np.ndarray
    lower: list[np.ndarray]
    upper: list[np.ndarray]

    def center(self, large: float) -> np.ndarray:
        center = self.excess + sum(a + b for a, b in zip(self.lower, self.upper, strict=True))
        return np.where(center == 0, large, center)  # a cell that is cut off from all others needs no correction

    def couplings(self, sign: float) -> list[list[np.ndarray]]:
        """Lower and upper, as a `Stencil` takes them. The walls' zeros would keep a constant from being one."""
        partition, found = self.partition, [[-sign * c for c in side] for side in (self.lower, self.upper)]
        for axis, own in enumerate(partition.slices):
            for side, at_wall in enumerate((own.start == 0, own.stop == partition.shape[axis])):
                layers = np.moveaxis(found[side][axis], axis, 0)
                if at_wall and not partition.periodic[axis] and len(layers) > 1:
                    layers[-side] = layers[1 - 3 * side]
        return found

    def moved(self, target: Partition) -> Conductances:
        """The same operator on other blocks."""
        move = between_blocks(self.engine, self.partition, target, float)

        def moved(array: np.ndarray) -> np.ndarray:
            block = np.empty(target.local_shape)
            move.run(np.ascontiguousarray(np.broadcast_to(array, self.partition.local_shape), float), block)
            return arrays.squeezed(block)

        return Conductances(
            self.engine, target, moved(self.excess), [*map(moved, self.lower)], [*map(moved, self.upper)]
        )

    def dense(self, large: float) -> np.ndarray:
        """The matrix, on a rank that holds all of it."""
        shape = self.partition.local_shape
        number = np.arange(np.prod(shape)).reshape(shape)
        matrix = np.diag(np.broadcast_to(self.center(large), shape).ravel())
        for axis, pair in enumerate(zip(self.lower, self.upper, strict=True)):
            for step, conductance in zip((1, -1), pair, strict=True):
                matrix[number, np.roll(number, step, axis)] -= conductance
        return matrix


def of_stencil(A: StencilOperator, sign: float) -> Conductances:
    partition, ndim = A.partition, A.partition.ndim
    lower = [-sign * A.lower(axis).astype(float) for axis in range(ndim)]
    upper = [-sign * A.upper(axis).astype(float) for axis in range(ndim)]
    for axis, index in enumerate(partition.indices()):
        if not partition.periodic[axis] and all(partition.local_shape):
            lower[axis], upper[axis] = lower[axis] * (index > 0), upper[axis] * (index < partition.shape[axis] - 1)
    excess = np.zeros((1,) * ndim)
    if not A.singular:
        sides = [a + b for a, b in zip(lower, upper, strict=True)]
        excess = A.diagonal().astype(float, copy=False)
        if excess.shape != (shape := np.broadcast_shapes(excess.shape, *(side.shape for side in sides))):
            excess = np.broadcast_to(excess, shape).copy()
        step = _SLAB // max(excess[:1].size, 1) + 1
        for k in range(0, len(excess), step):  # in place and in cache, as this is a good part of the set-up
            slab, whole = excess[k : k + step], sum(arrays.window(side, 0, k, k + step) for side in sides)
            slab[...] = sign * slab - whole
            slab *= np.abs(slab) > 4 * np.finfo(A.space.dtype).eps * whole
    return _without_loops(Conductances(A.engine, partition, arrays.squeezed(excess), lower, upper))


def _without_loops(operator: Conductances) -> Conductances:
    """On an axis of one cell there is nothing to conduct to."""
    for axis in np.flatnonzero(np.equal(operator.partition.shape, 1)):
        operator.lower[axis] = operator.upper[axis] = np.zeros((1,) * operator.partition.ndim)
    return operator


def merged(fine: Conductances, axis: int, edges: np.ndarray, widths: np.ndarray) -> Conductances:
    """Coarse cell n of one axis is the one or two cells from ``edges[n]`` on. ``widths`` are those of all the cells."""
    partition = fine.partition.coarsened(axis, edges)
    own, length = partition.slices[axis], partition.shape[axis]
    if not all(partition.local_shape):
        return Conductances(fine.engine, partition, *_nothing(partition.ndim))

    def along(values: np.ndarray) -> np.ndarray:
        return arrays.squeezed(values.reshape([-1 if other == axis else 1 for other in range(partition.ndim)]))

    first, last = (ends[own] - fine.partition.slices[axis].start for ends in (edges[:-1], edges[1:] - 1))
    paired = along(1.0 * (last > first))

    def pick(array: np.ndarray, index: np.ndarray) -> np.ndarray:
        return array if array.shape[axis] == 1 else array.take(index, axis)

    def summed(array: np.ndarray) -> np.ndarray:
        return pick(array, first) + pick(array, last) * paired

    # The resistances from the centre of a coarse cell to that of its first fine cell, and of its last.
    whole, low, high = np.add.reduceat(widths, edges[:-1]), widths[edges[:-1]], widths[edges[1:] - 1]
    inside = paired / np.maximum(np.minimum(pick(fine.upper[axis], first), pick(fine.lower[axis], last)), 1e-150)
    to_low, to_high = (arrays.squeezed(inside * along((share / whole)[own])) for share in (high, low))
    above, below = (with_neighbours(fine.engine, partition, resistance, axis) for resistance in (to_low, to_high))
    count = own.stop - own.start
    least = (high + np.roll(low, -1)) / (whole + np.roll(whole, -1))  # at each upper face: the old gap over the new

    def in_series(conductance: np.ndarray, resistance: np.ndarray, least: np.ndarray) -> np.ndarray:
        """No softer than distance alone makes it: constant interpolation would overshoot."""
        return conductance * np.maximum(1 / (1 + conductance * resistance), least)

    lower, upper = [*map(summed, fine.lower)], [*map(summed, fine.upper)]
    lower[axis], upper[axis] = pick(fine.lower[axis], first), pick(fine.upper[axis], last)
    # What both cells of a face have is diffusion. The rest is flow.
    opposite = _opposite(fine.engine, partition, lower[axis], upper[axis], axis)
    resistances = to_low + arrays.window(below, axis, 0, count), to_high + arrays.window(above, axis, 2, count + 2)
    for side, theirs, resistance, limit in zip(
        (lower, upper), opposite, resistances, (np.roll(least, 1), least), strict=True
    ):
        diffusion = np.maximum(np.minimum(side[axis], theirs), 0)
        side[axis] = (side[axis] - diffusion) + in_series(diffusion, resistance, along(limit[own]))

    # What a cell at a wall has in excess of its neighbour wall_excess through the wall, which is now further away.
    excess = summed(fine.excess)
    for n, at_wall, near, far, resistance in (
        (0, own.start == 0, (first, low), (last, high), to_low),
        (-1, own.stop == length, (last, high), (first, low), to_high),
    ):
        if at_wall and length > 1 and not partition.periodic[axis] and fine.excess.shape[axis] > 1:
            sink = pick(fine.excess, far[0][[n]]) * (near[1][n] / far[1][n])
            leak = np.maximum(pick(fine.excess, near[0][[n]]) - sink, 0)
            change = in_series(leak, pick(resistance, np.array([n])), near[1][n] / whole[n]) - leak
            if change.any():
                excess = np.broadcast_to(excess, np.broadcast_shapes(excess.shape, change.shape)).copy()
                excess[arrays.along(axis, n, n + 1 or None)] += change
    return _without_loops(Conductances(fine.engine, partition, excess, lower, upper))


def _opposite(
    engine: Engine, partition: Partition, lower: np.ndarray, upper: np.ndarray, axis: int
) -> list[np.ndarray]:
    """What the cell beyond each lower face, and each upper face, has for that face."""
    count = partition.local_shape[axis]
    return [
        arrays.window(with_neighbours(engine, partition, c, axis), axis, at, at + count)
        for c, at in ((upper, 0), (lower, 2))
    ]


def _nothing(ndim: int) -> tuple[np.ndarray, list[np.ndarray], list[np.ndarray]]:
    zero = np.zeros((1,) * ndim)
    return zero, [zero] * ndim, [zero] * ndim
