"""A stencil's mean coefficients, from a sample of its points. ``omega.py`` chooses the relaxation factor from them.

A *coupling* is a coefficient off the diagonal. A row's *excess* is ``|center|`` less the sum of its ``|couplings|``.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..layout.partition import Partition
from ..runtime.engine import Engine
from .coefficients import Coefficients

_SAMPLES = 8000  # points
_HELD = 1e-3
"""A row whose couplings are less than this share of its center is held at a value, as in a solid. It is left out."""

_Points = Sequence[np.ndarray]
"""A grid of points in this rank's block: for each axis, some global indexes."""


@dataclass(frozen=True)
class MeanCouplings:
    """Mean coefficients along one axis, as fractions of the mean diagonal."""

    length: int
    periodic: bool
    coupling: float
    """``(|lower| + |upper|) / 2``."""
    skew: float
    """``coupling - sqrt(|lower upper|)``: what a flow takes off it, once the operator is scaled to be symmetric."""
    imaginary: float
    """``sqrt(-lower upper)``, where a flow is so strong that their signs differ."""
    wall_excess: tuple[float, float]
    """How much more excess the rows at the low and at the high wall have than those inside."""


@dataclass(frozen=True)
class Means:
    """What `find_means` finds out about a whole operator. It is the same on every rank."""

    excess: float
    """The mean excess away from the walls, as a fraction of the mean diagonal."""
    axes: list[MeanCouplings]


class _AxisSums(NamedTuple):
    """Sums over the sample, for one axis."""

    coupling: float
    drift: float
    """Half the difference between the two couplings across a face, which are equal in a symmetric operator."""
    imaginary: float
    low_wall_points: float
    low_wall_excess: float
    high_wall_points: float
    high_wall_excess: float


class _Rows(NamedTuple):
    """The coefficients of some rows of the matrix. ``lower`` and ``upper`` have a leading index for the axis."""

    center: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def kept(self) -> int:
        return int(np.count_nonzero(self.center))

    def total_excess(self) -> float:
        return float(np.abs(self.center).sum() - np.abs(self.lower).sum() - np.abs(self.upper).sum())


def find_means(engine: Engine, partition: Partition, coefficients: Coefficients) -> Means:
    """Sample a stencil's coefficients. Collective."""
    sums = np.zeros(3 + len(_AxisSums._fields) * partition.ndim)
    if all(partition.local_shape):
        sums[:] = _sample(partition, coefficients)
    sums = engine.reduce(sums)
    count, diagonal, excess = sums[:3].tolist()
    scale = 1 / diagonal if diagonal else 0.0

    def wall_excess(wall_points: float, excess_on_wall: float) -> float:
        if not (wall_points and count):
            return 0.0
        return (excess_on_wall / wall_points * count - excess) * scale

    axes = []
    for axis, values in enumerate(sums[3:].reshape(partition.ndim, -1).tolist()):
        along = _AxisSums(*values)
        skew = along.coupling
        if abs(along.drift) < along.coupling:
            skew *= 1 - math.sqrt(1 - (along.drift / along.coupling) ** 2)
        axes.append(
            MeanCouplings(
                length=partition.shape[axis],
                periodic=partition.periodic[axis],
                coupling=along.coupling * scale,
                skew=skew * scale,
                imaginary=along.imaginary * scale,
                wall_excess=(
                    wall_excess(along.low_wall_points, along.low_wall_excess),
                    wall_excess(along.high_wall_points, along.high_wall_excess),
                ),
            )
        )
    return Means(excess * scale if count else 1.0, axes)


def _rows_at(partition: Partition, coefficients: Coefficients, points: _Points) -> _Rows:
    """The coefficients at some points, in double precision. Couplings through a wall are zero, as are held rows."""
    local = [indexes - start for indexes, (start, _) in zip(points, partition.box, strict=True)]
    values = coefficients.at(local).astype(float, copy=False)
    rows = _Rows(values[0], values[1::2], values[2::2])
    for axis, indexes in enumerate(points):
        if not partition.periodic[axis]:
            rows.lower[axis].swapaxes(axis, 0)[indexes == 0] = 0.0
            rows.upper[axis].swapaxes(axis, 0)[indexes == partition.shape[axis] - 1] = 0.0
    values *= np.abs(values[1:]).sum(axis=0) >= _HELD * np.abs(rows.center)
    return rows


def _sample_points(partition: Partition) -> _Points:
    """This rank's part of a grid of about `_SAMPLES` points, which keeps off the walls where it can."""
    per_axis = round(_SAMPLES ** (1 / partition.ndim))
    points = []
    for length, periodic, own in zip(partition.shape, partition.periodic, partition.slices, strict=True):
        margin = 1 if length > 2 and not periodic else 0
        indexes = np.arange(margin, length - margin, max(math.ceil(length / per_axis), 1))
        points.append(indexes[(indexes >= own.start) & (indexes < own.stop)])
    return points


def _sample(partition: Partition, coefficients: Coefficients) -> list[float]:
    """This rank's sums over the sample: of 1, of ``|center|`` and of the excess; and then each axis's `_AxisSums`."""
    inside = _sample_points(partition)

    def rows_with(axis: int, indexes: np.ndarray) -> _Rows:
        """The rows at the sample's points, but with other indexes on one axis."""
        return _rows_at(partition, coefficients, [*inside[:axis], indexes, *inside[axis + 1 :]])

    rows = _rows_at(partition, coefficients, inside)
    sums = [rows.kept(), np.abs(rows.center).sum(), rows.total_excess()]
    for axis, own in enumerate(partition.slices):
        low, high = rows.lower[axis], rows.upper[axis]
        coupling = (np.abs(low).sum() + np.abs(high).sum()) / 2
        geometric_mean = np.sqrt(np.abs(low)) * np.sqrt(np.abs(high))
        imaginary = geometric_mean[np.sign(low) != np.sign(high)].sum()

        # The points below and above some faces within this block.
        below = inside[axis] + 1 < own.stop
        upward = np.abs(high.compress(below, axis)).sum()
        downward = np.abs(rows_with(axis, inside[axis][below] + 1).lower[axis]).sum()
        drift = (downward - upward) / 2

        on_walls = [0.0] * 4
        for end, wall in enumerate((0, partition.shape[axis] - 1)):
            if own.start <= wall < own.stop:
                on_wall = rows_with(axis, np.array([wall]))
                on_walls[2 * end : 2 * end + 2] = on_wall.kept(), on_wall.total_excess()
        sums += _AxisSums(coupling, drift, imaginary, *on_walls)
    return sums
