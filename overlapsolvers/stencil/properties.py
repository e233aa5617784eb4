"""What can be told about a stencil from its coefficients, before anything is solved."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..layout.partition import Partition
from ..runtime.engine import Engine
from ..runtime.mpi import MPI

_SAMPLES = 8000  # points at which the mean coefficients are taken
_SLAB = 2**18  # points whose row sums are held at once


@dataclass(frozen=True)
class MeanCouplings:
    """Mean coefficients along one axis, as fractions of the mean diagonal."""

    length: int
    periodic: bool
    coupling: float
    """``(|lower| + |upper|) / 2``."""
    skew: float
    """What a flow along the axis takes off that, once the operator is scaled to be symmetric."""
    imaginary: float
    """``sqrt(-lower upper)``, where a flow is so strong that their signs differ."""
    wall_excess: tuple[float, float]
    """By how much more than inside the diagonal exceeds the rest of the row, at each wall."""


@dataclass(frozen=True)
class Properties:
    """The same on every rank."""

    singular: bool
    zero_diagonal: tuple[int, ...] | None
    """The global index of a point whose ``center`` is zero."""
    largest_diagonal: float
    """In magnitude."""
    least_diagonal: float
    excess: float
    """By how much the diagonal exceeds the rest of the row away from the walls, as a fraction of it."""
    axes: list[MeanCouplings]


def find_properties(
    engine: Engine, partition: Partition, center: np.ndarray, lower: Sequence[np.ndarray], upper: Sequence[np.ndarray]
) -> Properties:
    """Examine a stencil's coefficients. Collective."""
    regular, zero_at, largest, minus_least = False, -1, 0.0, -math.inf
    sums = np.zeros(3 + 7 * partition.ndim)
    if all(partition.local_shape):
        regular = not _rows_sum_to_zero(partition, center, lower, upper)
        largest = max(float(center.max()), minus_least := -float(center.min()))
        if not center.all():
            where = np.unravel_index(np.argmin(center != 0), center.shape)
            zero_at = int(
                np.ravel_multi_index(tuple(np.add(where, [s.start for s in partition.slices])), partition.shape)
            )
        sums[:] = _sample(partition, center, lower, upper)
    regular, zero_at, largest, minus_least = engine.reduce([regular, zero_at, largest, minus_least], MPI.MAX)
    sums = engine.reduce(sums)

    count, diagonal, excess = sums[:3].tolist()
    scale = 1 / diagonal if diagonal else 0.0
    axes = []
    for axis, (coupling, drift, imaginary, *walls) in enumerate(sums[3:].reshape(-1, 7).tolist()):
        skew = coupling * (1 - math.sqrt(1 - (drift / coupling) ** 2) if abs(drift) < coupling else 1)
        low, high = (
            (leak / points * count - excess) * scale if points else 0.0 for points, leak in (walls[:2], walls[2:])
        )
        axes.append(
            MeanCouplings(
                partition.shape[axis],
                partition.periodic[axis],
                coupling * scale,
                skew * scale,
                imaginary * scale,
                (low, high),
            )
        )
    zero = None if zero_at < 0 else tuple(map(int, np.unravel_index(int(zero_at), partition.shape)))
    return Properties(
        not regular and all(partition.shape), zero, float(largest), float(-minus_least), excess * scale, axes
    )


def _at(partition: Partition, points: Sequence[np.ndarray], array: np.ndarray) -> np.ndarray:
    """A coefficient at evenly spaced global indexes of this block."""
    picks = []
    for index, own, length in zip(points, partition.slices, array.shape, strict=True):
        first, step = index[0] - own.start if len(index) else 0, index[1] - index[0] if len(index) > 1 else 1
        picks.append(slice(first, first + step * len(index), step) if length > 1 else slice(None))
    return array[tuple(picks)].astype(float, copy=False)


def _rows(
    partition: Partition, points: Sequence[np.ndarray], center: np.ndarray, *sides: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """The diagonal, then all lower and all upper coefficients, `_at` some points. Those beyond a wall are zero."""
    grid, rows = np.ix_(*points), [_at(partition, points, center)]
    for side, coefficients in enumerate(sides):
        for axis, array in enumerate(coefficients):
            wall, values = side * (partition.shape[axis] - 1), _at(partition, points, array)
            rows.append(
                values * (grid[axis] != wall) if not partition.periodic[axis] and wall in points[axis] else values
            )
    return rows


def _rows_sum_to_zero(partition: Partition, center: np.ndarray, *sides: Sequence[np.ndarray]) -> bool:
    first, *others = partition.slices
    step = max(_SLAB // math.prod(partition.local_shape[1:]), 1)
    eps = np.finfo(center.dtype).eps
    rest = [np.arange(own.start, own.stop) for own in others]
    # The last layer first: with a wall there, a regular operator is known for one at once.
    slabs = [
        (first.stop - 1, first.stop),
        *((k, min(k + step, first.stop)) for k in range(first.start, first.stop, step)),
    ]
    for slab in slabs:
        diagonal, *couplings = _rows(partition, [np.arange(*slab), *rest], center, *sides)
        if (np.abs(diagonal + sum(couplings)) > 4 * eps * np.abs(diagonal)).any():
            return False
    return True


def _sample(partition: Partition, center: np.ndarray, *sides: Sequence[np.ndarray]) -> list[float]:
    """This rank's sums over a coarse grid of points inside the walls, and on each wall."""
    ndim = partition.ndim
    inside = []
    for length, periodic, own in zip(partition.shape, partition.periodic, partition.slices, strict=True):
        margin = int(not periodic and length > 2)
        points = np.arange(margin, length - margin, max(-(-length // round(_SAMPLES ** (1 / ndim))), 1))
        inside.append(points[(points >= own.start) & (points < own.stop)])

    def total(points: Sequence[np.ndarray], values: np.ndarray) -> float:
        """Over all the points, of values that broadcast to them."""
        return float(values.sum()) * math.prod(map(len, points)) / max(values.size, 1)

    def count_and_excess(points: Sequence[np.ndarray], rows: list[np.ndarray]) -> list[float]:
        diagonal, *couplings = (total(points, np.abs(row)) for row in rows)
        return [math.prod(map(len, points)), diagonal - sum(couplings)]

    rows = _rows(partition, inside, center, *sides)
    count, excess = count_and_excess(inside, rows)
    sums = [count, total(inside, np.abs(rows[0])), excess]
    for axis, own in enumerate(partition.slices):
        low, high = rows[1 + axis], rows[1 + ndim + axis]
        # A flow shows in the two couplings across one face, which are equal in a symmetric operator.
        faces = inside[axis][inside[axis] + 1 < own.stop]
        below, above = ([*inside[:axis], faces + step, *inside[axis + 1 :]] for step in (0, 1))
        back, forth = (
            total(at, np.abs(_at(partition, at, side[axis]))) for at, side in zip((above, below), sides, strict=True)
        )
        sums += [
            total(inside, np.abs(low) + np.abs(high)) / 2,
            (back - forth) / 2,
            total(inside, np.sqrt(np.abs(low)) * np.sqrt(np.abs(high)) * (np.sign(low) != np.sign(high))),
        ]
        for wall in (0, partition.shape[axis] - 1):
            mine = np.arange(wall, wall + (own.start <= wall < own.stop))
            on_wall = [*inside[:axis], mine, *inside[axis + 1 :]]
            sums += count_and_excess(on_wall, _rows(partition, on_wall, center, *sides))
    return sums
