"""Which cells are merged on each level, and where the coarse levels live.

Relaxation smooths an error only along the strongest couplings, so only those may be coarsened. The couplings give each
layer of cells a width, as if they came from a stretched grid. Each level merges the pairs of layers that fit within a
limit, and the limit then doubles. So thin cells go first, and the grid tends to an even one.

A plane across which the coefficients jump is a barrier. Cells are merged across it only when those on both sides have
been merged all the way to the next barriers.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..boxes import span
from ..layout.partition import Partition
from .conductances import Conductances

COARSEST = 64
"""Points. The level with no more than these is solved directly."""
POINTS_PER_RANK = 8192
"""A level with fewer for each rank moves to fewer ranks."""

_SLACK = 1.6  # a layer this much wider than the thinnest still counts as thin
_SAMPLES = 16  # on each other axis, to find a layer's width from
_THINNEST_BLOCK = 4
_JUMP, _SHARE_OF_PLANE = 10, 0.2


class Step(NamedTuple):
    edges: list[np.ndarray]
    """For each axis, the first fine cell of each coarse one, and the end."""
    merged: Partition
    """The coarse level, on the fine one's ranks."""
    coarse: Partition


class Layers(NamedTuple):
    """The layers of cells across one axis."""

    widths: np.ndarray
    barriers: np.ndarray
    """A flag for each face, and for both ends."""

    def fitting(self, limit: float) -> np.ndarray:
        """For each face, whether the layers beside it may be merged."""
        lone = self.barriers[1:] & self.barriers[:-1]
        free = ~self.barriers[1:-1] | (lone[1:] & lone[:-1])
        return np.r_[False, free & (self.widths[1:] + self.widths[:-1] <= limit), False]

    def merged(self, edges: np.ndarray) -> Layers:
        return Layers(np.add.reduceat(self.widths, edges[:-1]), self.barriers[edges])

    def like(self, other: Layers) -> bool:
        return np.abs(np.log(self.widths / other.widths)).max() < 0.4 and np.array_equal(self.barriers, other.barriers)


def layers(operator: Conductances) -> list[Layers]:
    """For each axis, with the thinnest layer near 1. Collective.

    A coupling is k times the volume over the square of the width. Only the last differs between a cell's axes.
    """
    partition, found = operator.partition, []
    axes = [axis for axis, length in enumerate(partition.shape) if length > 1] or [0]
    mine = np.concatenate([_sampled(operator, axis, axes) for axis in range(partition.ndim)], axis=1)
    sums = operator.engine.reduce(mine)
    for logs, weak_below, weak_above in np.split(sums[1:] / sums[0], np.cumsum(partition.shape)[:-1], axis=1):
        varying = (logs - logs.mean()) * len(axes) / (len(axes) - 1) if np.ptp(logs) > 1e-6 else 0 * logs
        barriers = np.r_[True, weak_below[1:] + weak_above[:-1] > _SHARE_OF_PLANE, True]
        found.append(Layers(np.exp(-(logs.mean() + varying) / 2), barriers))
    thinnest = min(((w[1:] + w[:-1]).min() / 2 for w, _ in found if len(w) > 1), default=1)
    return [Layers(widths / thinnest, barriers) for widths, barriers in found]


def _sampled(operator: Conductances, axis: int, axes: list[int]) -> np.ndarray:
    """For each layer, this rank's sums over some of its cells.

    They are of: one; the logarithm of the axis's coupling over the mean of all axes'; and whether the cell's lower
    face, or its upper one, is far weaker than the other.
    """
    partition, sums = operator.partition, np.zeros((4, operator.partition.shape[axis]))
    if not all(partition.local_shape):
        return sums
    steps = [1 if other == axis else n // _SAMPLES | 1 for other, n in enumerate(partition.shape)]
    points = tuple(slice(-own.start % step, None, step) for own, step in zip(partition.slices, steps, strict=True))
    lower, upper = (
        np.abs([np.broadcast_to(c, partition.local_shape)[points] for c in side])
        for side in (operator.lower, operator.upper)
    )
    strengths = np.maximum(lower, upper)
    logs = np.log(np.maximum(strengths, 1e-12 * strengths.max(axis=0) + 1e-300))
    low, high = lower[axis], upper[axis]
    terms = np.array([np.ones(low.shape), logs[axis] - logs[axes].mean(axis=0), _JUMP * low < high, _JUMP * high < low])
    sums[:, partition.slices[axis]] = terms.sum(
        axis=tuple(1 + other for other in range(partition.ndim) if other != axis)
    )
    return sums


def steps(partition: Partition, axes: list[Layers]) -> Iterator[Step]:
    """From the finest level down to one that is small, and on one rank. There is at least one step."""
    limit = 2 * _SLACK
    while True:
        while math.prod(partition.shape) > COARSEST and not any(along.fitting(limit).any() for along in axes):
            limit *= 2
        merged, edges = partition, [_pairs(along.fitting(limit), partition.table[:, n]) for n, along in enumerate(axes)]
        for n, kept in enumerate(edges):
            merged = merged.coarsened(n, kept)
        axes, limit = [along.merged(kept) for along, kept in zip(axes, edges, strict=True)], 2 * limit
        partition = _gathered(merged)
        yield Step(edges, merged, partition)
        if math.prod(partition.shape) <= COARSEST:
            return


def _pairs(fits: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Pair neighbours that fit, from the low end of each run of them, and never across ranks."""
    fits[cuts] = False
    place = np.arange(len(fits))
    since = place - np.maximum.accumulate(np.where(fits, 0, place))
    return place[since % 2 == 0]


def _gathered(partition: Partition) -> Partition:
    """The partition itself, if its blocks are large and thick enough; or else compact blocks on fewer ranks."""
    lengths, total = partition.lengths, math.prod(partition.shape)
    lengths = lengths[lengths.all(axis=1)]
    most = min(max(total // POINTS_PER_RANK, 1), len(lengths))
    if len(lengths) == most and (lengths.max(axis=0) >= np.minimum(partition.shape, _THINNEST_BLOCK)).all():
        return partition
    procs = [1] * partition.ndim
    while 2 * math.prod(procs) <= most:
        procs[int(np.divide(partition.shape, procs).argmax())] *= 2
    table = np.zeros_like(partition.table)
    for rank, place in enumerate(np.ndindex(*procs)):
        table[rank] = [span(*cut) for cut in zip(partition.shape, place, procs, strict=True)]
    return partition.with_table(partition.shape, table)
