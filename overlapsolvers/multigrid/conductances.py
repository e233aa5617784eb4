"""An operator as conductances, which is the form in which ``coarsening.py`` makes coarse operators of it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..boxes import on_three_axes
from ..layout import arrays
from ..layout.neighbours import with_neighbours
from ..layout.partition import Partition
from ..runtime.engine import Engine
from ..stencil.operator import StencilOperator
from ..stencil.regions import without_walls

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
        lower = [-sign * conductance for conductance in self.lower]
        upper = [-sign * conductance for conductance in self.upper]
        for axis in range(self.partition.ndim):
            low = lower[axis].swapaxes(axis, 0)
            if len(low) > 1 and self.partition.at_wall(axis, 0):
                low[0] = low[1]
            high = upper[axis].swapaxes(axis, 0)
            if len(high) > 1 and self.partition.at_wall(axis, 1):
                high[-1] = high[-2]
        return lower, upper

    def dense(self, large: float) -> np.ndarray:
        """The dense matrix, with the diagonal of `center`, on a rank that holds it all. Not collective."""
        shape = self.partition.local_shape
        cell = np.arange(math.prod(shape)).reshape(shape)
        matrix = np.zeros((cell.size, cell.size))
        matrix[cell, cell] = self.center(large)
        for axis, length in enumerate(shape):
            matrix[cell, cell.take(np.arange(length) - 1, axis, mode="wrap")] -= self.lower[axis]
            matrix[cell, cell.take(np.arange(length) + 1, axis, mode="wrap")] -= self.upper[axis]
        return matrix

    def without_flow(self) -> Conductances:
        """Only the diffusion: on each face, the lesser of the conductances from its two sides. Collective."""
        if not all(self.partition.local_shape):
            return self
        lower, upper = [], []
        for axis, own in enumerate(zip(self.lower, self.upper, strict=True)):
            low, high = (with_neighbours(self.engine, self.partition, each, axis) for each in own)
            lower.append(np.minimum(own[0], arrays.window(high, axis, 0, -2)))
            upper.append(np.minimum(own[1], arrays.window(low, axis, 2, None)))
        return self._replace(lower=lower, upper=upper)

    def without_self_coupling(self) -> Conductances:
        """Zero, in place, the conductances along any axis of one cell, which has nothing to conduct to."""
        for axis, length in enumerate(self.partition.shape):
            if length == 1:
                self.lower[axis] = self.upper[axis] = np.zeros((1,) * self.partition.ndim)
        return self


def of_stencil(A: StencilOperator, sign: float) -> Conductances:
    """The conductances of ``sign A``, in double precision. Collective.

    The rows that are set aside get none, and no excess. A coupling to such a row counts as one to a wall.
    """
    partition, uncoupled = A.partition, A.connectivity.uncoupled
    lower, upper = [], []
    for axis in range(partition.ndim):
        low, high = (np.multiply(coupling, -sign, dtype=float) for coupling in A.couplings(axis))
        low = without_walls(partition, low, axis, end=0)
        high = without_walls(partition, high, axis, end=1)
        if uncoupled is not None and uncoupled.size:
            beside = with_neighbours(A.engine, partition, uncoupled, axis)
            low = np.where(arrays.window(beside, axis, 0, -2), 0.0, low)
            high = np.where(arrays.window(beside, axis, 2, None), 0.0, high)
        lower.append(low)
        upper.append(high)
    excess = np.zeros((1,) * partition.ndim)
    if all(partition.local_shape) and not A.is_one_sealed_region:
        excess = _excess(A, sign, lower, upper)
    if uncoupled is not None and uncoupled.size:
        excess = arrays.squeezed(np.where(uncoupled, 0.0, excess))
    return Conductances(A.engine, partition, excess, lower, upper).without_self_coupling()


def _excess(A: StencilOperator, sign: float, lower: list[np.ndarray], upper: list[np.ndarray]) -> np.ndarray:
    """``sign center - the sum of the conductances``, or zero where that is only round-off.

    This is a good part of the set-up. So it skips the planes that repeat, and works in place and in cache.
    """
    is_new = A.coefficients.new_planes() | (A.connectivity.uncoupled is not None)
    is_new[1:2] = is_new[-1] = True  # a wall sets the first and the last plane apart
    planes = np.flatnonzero(is_new)
    by_axis = [low + high for low, high in zip(lower, upper, strict=True)]
    by_axis = [both.reshape(on_three_axes(both.shape, 1)) for both in by_axis]
    excess = A.coefficients.center_in(planes).astype(float, copy=False)
    plane_shape = np.broadcast_shapes(*(each.shape[1:] for each in (excess, *by_axis)))
    if excess.shape[1:] != plane_shape:
        excess = np.broadcast_to(excess, (len(planes), *plane_shape)).copy()
    step = _SLAB // excess[0].size + 1
    for k in range(0, len(planes), step):
        slab = excess[k : k + step]
        conductance = sum(both.take(planes[k : k + step], 0, mode="clip") for both in by_axis)
        slab[...] = sign * slab - conductance
        round_off = 4 * np.finfo(A.space.dtype).eps * conductance
        np.copyto(slab, 0.0, where=np.abs(slab) <= round_off)
    excess = arrays.squeezed(excess)
    if 1 < len(excess) < len(is_new):
        excess = excess.take(is_new.cumsum() - 1, 0)
    return A.coefficients.on_own_axes(excess)
