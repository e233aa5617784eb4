"""An operator as conductances, and the coarse operator that merging cells makes of it.

Summing the rows and columns of merged cells (Galerkin's rule, for constant interpolation) keeps seven points, and is
right for flow and for sinks. For diffusion it is too stiff, as the centres have moved apart. So each face's diffusion
is put in series with what lies between the old centres and the new::

    fine cells    |  first  |  last   |  first  |  last   |
    centres            o    O----o====|====o----O    o          o fine, O coarse
                           to_high         to_low

The fine face's conductance spans ``=``, and the resistances ``-`` are added to it.

`merged` does that along one axis:

1. Sum the excess, and the conductances along the other axes, over each pair of cells.
2. Find the resistances ``to_low`` and ``to_high``, from each coarse centre to its two fine centres.
3. Split the conductance of each face that stays into diffusion and flow. Put the diffusion in series with them.
4. Do the same to what the cells at a wall conduct into the wall.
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

_SLAB = 2**14  # points whose excess is computed at once


class Conductances(NamedTuple):
    """``(A x)[i] = excess[i] x[i] + the sum over its faces of lower or upper times (x[i] - x[beyond])``.

    Arrays broadcast to the block. ``lower`` and ``upper`` are zero at walls: what a wall conducts is part of the
    excess. An operator with a negative center is taken times ``sign = -1``.
    """

    engine: Engine
    partition: Partition
    excess: np.ndarray
    lower: list[np.ndarray]
    upper: list[np.ndarray]

    def center(self, large: float) -> np.ndarray:
        """The diagonal, with ``large`` in place of any zero. Not collective."""
        center = self.excess + sum(low + high for low, high in zip(self.lower, self.upper, strict=True))
        return np.where(center == 0, large, center)  # a cell that is cut off from all others needs no correction

    def couplings(self, sign: float) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Lower and upper, as a `Stencil` takes them. Not collective.

        A coupling through a wall multiplies zero, so any value will do. It is given that of the next cell, so that a
        coefficient that is otherwise constant can be stored as one number.
        """
        partition = self.partition
        lower = [-sign * conductance for conductance in self.lower]
        upper = [-sign * conductance for conductance in self.upper]
        for axis, own in enumerate(partition.slices):
            if partition.periodic[axis]:
                continue
            low = np.moveaxis(lower[axis], axis, 0)
            if own.start == 0 and len(low) > 1:
                low[0] = low[1]
            high = np.moveaxis(upper[axis], axis, 0)
            if own.stop == partition.shape[axis] and len(high) > 1:
                high[-1] = high[-2]
        return lower, upper

    def moved(self, target: Partition) -> Conductances:
        """The same operator on other blocks. Collective."""
        all_to_all = between_blocks(self.engine, self.partition, target, float)

        def move(array: np.ndarray) -> np.ndarray:
            block = np.empty(target.local_shape)
            all_to_all.run(np.ascontiguousarray(np.broadcast_to(array, self.partition.local_shape), float), block)
            return arrays.squeezed(block)

        excess = move(self.excess)
        lower = [move(array) for array in self.lower]
        upper = [move(array) for array in self.upper]
        return Conductances(self.engine, target, excess, lower, upper)

    def dense(self, large: float) -> np.ndarray:
        """The dense matrix, with the diagonal of `center`, on a rank that holds it all. Not collective."""
        shape = self.partition.local_shape
        cell = np.arange(np.prod(shape)).reshape(shape)
        matrix = np.diag(np.broadcast_to(self.center(large), shape).ravel())
        for axis in range(self.partition.ndim):
            matrix[cell, np.roll(cell, 1, axis)] -= self.lower[axis]
            matrix[cell, np.roll(cell, -1, axis)] -= self.upper[axis]
        return matrix


def of_stencil(A: StencilOperator, sign: float) -> Conductances:
    """The conductances of ``sign A``, in double precision. Not collective."""
    partition = A.partition
    lower = [-sign * A.lower(axis).astype(float) for axis in range(partition.ndim)]
    upper = [-sign * A.upper(axis).astype(float) for axis in range(partition.ndim)]
    for axis, index in enumerate(partition.indices()):
        if not partition.periodic[axis] and all(partition.local_shape):
            lower[axis] = np.where(index > 0, lower[axis], 0.0)
            upper[axis] = np.where(index < partition.shape[axis] - 1, upper[axis], 0.0)
    excess = np.zeros((1,) * partition.ndim) if A.singular else _excess(A, sign, lower, upper)
    return _without_self_coupling(Conductances(A.engine, partition, arrays.squeezed(excess), lower, upper))


def _excess(A: StencilOperator, sign: float, lower: list[np.ndarray], upper: list[np.ndarray]) -> np.ndarray:
    """``sign center - the sum of the conductances``, or zero where that is only round-off."""
    by_axis = [low + high for low, high in zip(lower, upper, strict=True)]
    excess = A.diagonal().astype(float, copy=False)
    shape = np.broadcast_shapes(excess.shape, *(both.shape for both in by_axis))
    if excess.shape != shape:
        excess = np.broadcast_to(excess, shape).copy()
    step = _SLAB // max(excess[:1].size, 1) + 1
    for k in range(0, len(excess), step):  # in place and in cache, as this is a good part of the set-up
        slab = excess[k : k + step]
        conductance = sum(arrays.window(both, 0, k, k + step) for both in by_axis)
        slab[...] = sign * slab - conductance
        round_off = 4 * np.finfo(A.space.dtype).eps * conductance
        np.copyto(slab, 0.0, where=np.abs(slab) <= round_off)
    return excess


def _without_self_coupling(operator: Conductances) -> Conductances:
    """Zero, in place, the conductances along any axis of one cell, which has nothing to conduct to."""
    for axis, length in enumerate(operator.partition.shape):
        if length == 1:
            operator.lower[axis] = operator.upper[axis] = np.zeros((1,) * operator.partition.ndim)
    return operator


class _Member(NamedTuple):
    """For each of this rank's coarse cells along an axis, its first fine cell; or else its last."""

    cell: np.ndarray
    """Its index in this rank's fine block."""
    width: np.ndarray


def merged(fine: Conductances, axis: int, edges: np.ndarray, widths: np.ndarray) -> Conductances:
    """The operator after cells are merged along one axis. Collective.

    Coarse cell n is the one or two fine cells from ``edges[n]`` on. ``widths`` are those of all the fine cells.
    """
    engine = fine.engine
    partition = fine.partition.coarsened(axis, edges)
    if not all(partition.local_shape):
        zero = np.zeros((1,) * partition.ndim)
        return Conductances(engine, partition, zero, [zero] * partition.ndim, [zero] * partition.ndim)
    own = partition.slices[axis]
    count = own.stop - own.start

    # For every coarse cell of the axis: its width, and those of its first and last fine cells, which may be one cell.
    coarse_width = np.add.reduceat(widths, edges[:-1])
    first_width = widths[edges[:-1]]
    last_width = widths[edges[1:] - 1]
    fine_start = fine.partition.slices[axis].start
    first = _Member(edges[:-1][own] - fine_start, first_width[own])
    last = _Member(edges[1:][own] - 1 - fine_start, last_width[own])

    def along(values: np.ndarray) -> np.ndarray:
        """One value for each of this rank's coarse cells, as an array that broadcasts to the block."""
        return arrays.squeezed(values.reshape([-1 if other == axis else 1 for other in range(partition.ndim)]))

    def pick(array: np.ndarray, index: np.ndarray | list[int]) -> np.ndarray:
        """Some layers of an array. An extent of 1 stands for any length."""
        return array if array.shape[axis] == 1 else array.take(index, axis)

    # 1. The last cell counts only if it is not the first.
    paired = along(np.where(last.cell > first.cell, 1.0, 0.0))

    def summed(array: np.ndarray) -> np.ndarray:
        return pick(array, first.cell) + pick(array, last.cell) * paired

    excess = summed(fine.excess)
    lower = [summed(array) for array in fine.lower]
    upper = [summed(array) for array in fine.upper]

    # 2. The coarse centre divides the resistance of the face that goes, as it divides the gap between the fine centres.
    inner_diffusion = np.minimum(pick(fine.upper[axis], first.cell), pick(fine.lower[axis], last.cell))
    inner_resistance = paired / np.maximum(inner_diffusion, 1e-150)
    to_low = arrays.squeezed(inner_resistance * along(last.width / coarse_width[own]))
    to_high = arrays.squeezed(inner_resistance * along(first.width / coarse_width[own]))

    # 3
    def of_cell_below(array: np.ndarray) -> np.ndarray:
        return arrays.window(with_neighbours(engine, partition, array, axis), axis, 0, count)

    def of_cell_above(array: np.ndarray) -> np.ndarray:
        return arrays.window(with_neighbours(engine, partition, array, axis), axis, 2, count + 2)

    upper_resistance = to_high + of_cell_above(to_low)
    lower_resistance = to_low + of_cell_below(to_high)
    # At each face, the gap between the fine centres over that between the coarse ones.
    upper_ratio = (last_width + np.roll(first_width, -1)) / (coarse_width + np.roll(coarse_width, -1))
    lower_ratio = np.roll(upper_ratio, 1)
    lower_face = pick(fine.lower[axis], first.cell)
    upper_face = pick(fine.upper[axis], last.cell)
    lower[axis] = _coarse_face(lower_face, of_cell_below(upper_face), lower_resistance, along(lower_ratio[own]))
    upper[axis] = _coarse_face(upper_face, of_cell_above(lower_face), upper_resistance, along(upper_ratio[own]))

    # 4. Each wall has its coarse cell, the fine cells near to it and far from it, and the resistance to the near one.
    walls = []
    if partition.shape[axis] > 1 and not partition.periodic[axis] and fine.excess.shape[axis] > 1:
        if own.start == 0:
            walls.append((0, first, last, to_low))
        if own.stop == partition.shape[axis]:
            walls.append((count - 1, last, first, to_high))
    for n, near, far, resistance in walls:
        # The far cell's excess is taken for a sink, in proportion to the width. The rest of the near one's is the wall.
        sink = pick(fine.excess, [far.cell[n]]) * (near.width[n] / far.width[n])
        to_wall = np.maximum(pick(fine.excess, [near.cell[n]]) - sink, 0)
        change = _in_series(to_wall, pick(resistance, [n]), near.width[n] / coarse_width[own][n]) - to_wall
        if change.any():
            excess = np.broadcast_to(excess, np.broadcast_shapes(excess.shape, change.shape)).copy()
            excess[arrays.along(axis, n, n + 1)] += change
    return _without_self_coupling(Conductances(engine, partition, excess, lower, upper))


def _coarse_face(own: np.ndarray, opposite: np.ndarray, resistance: np.ndarray, gap_ratio: np.ndarray) -> np.ndarray:
    """A face's conductance on the coarse level. What the cells on both its sides have is diffusion, the rest flow."""
    diffusion = np.maximum(np.minimum(own, opposite), 0)
    flow = own - diffusion
    return flow + _in_series(diffusion, resistance, gap_ratio)


def _in_series(conductance: np.ndarray, resistance: np.ndarray, gap_ratio: np.ndarray) -> np.ndarray:
    """``1 / (1 / conductance + resistance)``, but at least ``gap_ratio conductance``.

    That bound is what the longer distance alone would give. With less, constant interpolation would overshoot.
    """
    return conductance * np.maximum(1 / (1 + conductance * resistance), gap_ratio)
