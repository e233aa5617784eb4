"""Which cells are merged on each level, and where the coarse levels live.

Relaxation smooths an error only along the strongest couplings, so only those may be coarsened (semi-coarsening).
A *layer* is all the cells with one index along an axis.

1. From the couplings, give each layer a width, as if they came from a stretched grid. Mark the planes across which
   the coefficients jump as *barriers*.

Then, for each level:

2. Merge pairs of layers that together fit within a limit. Layers are merged across a barrier only when those on both
   sides have been merged all the way to the next barriers.
3. Double the limit. So thin cells go first, and the grid tends to an even one.
4. If the blocks have become small, move the level to fewer ranks (agglomeration).
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..layout import arrays
from ..layout.partition import Partition, even_grid
from .conductances import Conductances

COARSEST = 64
"""A level with no more points than this is solved directly."""
POINTS_PER_RANK = 8192
"""A level with fewer points for each rank moves to fewer ranks."""

_SLACK = 1.6  # a layer this much wider than the thinnest still counts as thin
_SAMPLES = 16  # on each other axis, to find a layer's width from
_THINNEST_BLOCK = 4  # cells. A level whose blocks are all thinner along an axis gets new blocks.
_JUMP = 10  # the ratio between a cell's two couplings along an axis that counts as a jump
_SHARE_OF_PLANE = 0.2  # a plane is a barrier if more than this share of it has a jump


class Step(NamedTuple):
    """How one level is coarsened into the next."""

    edges: list[np.ndarray]
    """For each axis, the first fine cell of each coarse one, and the end."""
    merged: Partition
    """The coarse level, on the fine one's ranks."""
    coarse: Partition
    """The coarse level, on the ranks that solve it. If it does not move, this is the same object as ``merged``."""


class Layers(NamedTuple):
    """The layers of cells across one axis, of the whole grid. Nothing here communicates."""

    widths: np.ndarray
    barriers: np.ndarray
    """A flag for each face, and for both ends."""

    def mergeable(self, limit: float) -> np.ndarray:
        """For each face, and for both ends, whether the layers beside it may be merged."""
        between_barriers = self.barriers[1:] & self.barriers[:-1]  # for each layer
        may_cross = ~self.barriers[1:-1] | (between_barriers[1:] & between_barriers[:-1])
        fits = self.widths[1:] + self.widths[:-1] <= limit
        return np.concatenate(([False], may_cross & fits, [False]))

    def merged(self, edges: np.ndarray) -> Layers:
        """The layers that are left when only the faces in ``edges`` are kept."""
        return Layers(np.add.reduceat(self.widths, edges[:-1]), self.barriers[edges])

    def is_close_to(self, other: Layers) -> bool:
        """Whether the same levels serve both: the barriers are equal, and the widths within a factor of about 1.5."""
        widths_close = np.abs(np.log(self.widths / other.widths)).max() < 0.4
        return widths_close and np.array_equal(self.barriers, other.barriers)


def layers(operator: Conductances) -> list[Layers]:
    """Step 1: each axis's layers, scaled so that the thinnest pair has a mean width of 1. Collective.

    A coupling is ``k volume / width**2``, and only the width differs between a cell's ``d`` axes. So::

        log(coupling) - its mean over the axes = -2 (log(width) - its mean over the axes)

    From layer to layer only this axis's width changes, and the left side shows ``(d - 1) / d`` of that change.
    """
    partition = operator.partition
    long_axes = [axis for axis, length in enumerate(partition.shape) if length > 1] or [0]
    d = len(long_axes)
    sums = operator.engine.reduce(_sample_layers(operator, long_axes))
    means = sums[1:] / sums[0]
    found = []
    start = 0
    for length in partition.shape:
        logs, weak_below, weak_above = means[:, start : start + length]
        start += length
        mean_log = logs.sum() / length
        variation = (logs - mean_log) * (d / (d - 1)) if logs.max() - logs.min() > 1e-6 else np.zeros(length)
        widths = np.exp(-(mean_log + variation) / 2)
        share_with_jump = weak_below[1:] + weak_above[:-1]  # of each face, as the cells on its two sides see it
        found.append(Layers(widths, np.concatenate(([True], share_with_jump > _SHARE_OF_PLANE, [True]))))
    thinnest = min(((widths[1:] + widths[:-1]).min() / 2 for widths, _ in found if len(widths) > 1), default=1)
    return [Layers(widths / thinnest, barriers) for widths, barriers in found]


def _sample_layers(operator: Conductances, long_axes: list[int]) -> np.ndarray:
    """This rank's sums over a sample of each layer's cells. There is a column for each layer, axis after axis.

    The four rows sum: 1; the logarithm of the coupling across the layer, less its mean over the axes; whether the
    cell's lower face is far weaker than its upper one; and the reverse.
    """
    partition = operator.partition
    sums = np.zeros((4, sum(partition.shape)))
    if not all(partition.local_shape):
        return sums
    sparse = []
    for length, (start, stop) in zip(partition.shape, partition.box, strict=True):
        stride = (length // _SAMPLES) | 1  # made odd
        first = -start % stride  # the global indexes are multiples of the stride, whatever the blocks
        sparse.append(range(first, stop - start, stride))
    last_sample = None
    for axis, (start, stop) in enumerate(partition.box):
        sample = [*sparse[:axis], range(stop - start), *sparse[axis + 1 :]]
        if sample != last_sample:  # on a small grid, it is every cell for each axis
            lower, upper, logs = _couplings_at(operator, sample)
            mean_log = logs[long_axes].sum(axis=0) / len(long_axes)
            last_sample = sample
        terms = np.empty((4, *mean_log.shape))
        terms[0] = 1
        terms[1] = logs[axis] - mean_log
        terms[2] = _JUMP * lower[axis] < upper[axis]
        terms[3] = _JUMP * upper[axis] < lower[axis]
        within_layer = tuple(1 + other for other in range(partition.ndim) if other != axis)
        first_column = sum(partition.shape[:axis])
        sums[:, first_column + start : first_column + stop] = terms.sum(axis=within_layer)
    return sums


def _couplings_at(operator: Conductances, sample: list[range]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """On a grid of this rank's cells, and for each axis: ``|lower|``, ``|upper|``, and the logarithm of the larger."""
    slices = [slice(indexes.start, indexes.stop, indexes.step) for indexes in sample]
    both = np.empty((2, len(sample), *map(len, sample)))
    for axis in range(len(sample)):
        both[0, axis] = arrays.part(operator.lower[axis], slices)
        both[1, axis] = arrays.part(operator.upper[axis], slices)
    lower, upper = np.abs(both, out=both)
    strengths = np.maximum(lower, upper)
    floor = 1e-12 * strengths.max(axis=0) + 1e-300  # which keeps the logarithms finite
    return lower, upper, np.log(np.maximum(strengths, floor))


def steps(partition: Partition, axes: list[Layers]) -> Iterator[Step]:
    """Steps 2 to 4, from the finest level down to one that is small and on one rank. Not collective.

    There is at least one `Step`.
    """
    limit = 2 * _SLACK
    while True:
        mergeable = [along.mergeable(limit) for along in axes]
        if math.prod(partition.shape) > COARSEST and not any(faces.any() for faces in mergeable):
            limit *= 2
            continue
        edges = [_kept_faces(faces, partition.table[:, axis]) for axis, faces in enumerate(mergeable)]  # 2
        merged = partition.coarsened(dict(enumerate(edges)))
        axes = [along.merged(kept) for along, kept in zip(axes, edges, strict=True)]
        limit *= 2  # 3
        partition = _agglomerated(merged)  # 4
        yield Step(edges, merged, partition)
        if math.prod(partition.shape) <= COARSEST:
            return


def _kept_faces(mergeable: np.ndarray, between_ranks: np.ndarray) -> np.ndarray:
    """The faces that stay when layers are paired: of each stretch of mergeable faces, the first, third, ... go."""
    mergeable[between_ranks] = False
    faces = np.arange(len(mergeable))
    last_fixed_face = np.maximum.accumulate(np.where(mergeable, 0, faces))
    return faces[(faces - last_fixed_face) % 2 == 0]


def _agglomerated(partition: Partition) -> Partition:
    """The partition itself, if its blocks are large and thick enough; or else compact blocks on fewer ranks."""
    blocks = partition.lengths[partition.lengths.all(axis=1)]  # the shapes of those that are not empty
    most_ranks = min(max(math.prod(partition.shape) // POINTS_PER_RANK, 1), len(blocks))
    if len(blocks) == most_ranks and (blocks.max(axis=0) >= np.minimum(partition.shape, _THINNEST_BLOCK)).all():
        return partition
    procs = [1] * partition.ndim
    while 2 * math.prod(procs) <= most_ranks:
        longest_axis = int(np.divide(partition.shape, procs).argmax())
        procs[longest_axis] *= 2
    table = np.zeros_like(partition.table)  # the ranks that are left over get empty blocks
    table[: math.prod(procs)] = even_grid(partition.shape, procs)
    return partition.with_table(partition.shape, table)
