"""The coarse operator that merging cells makes of an operator's conductances.

Summing the rows and columns of merged cells (Galerkin's rule, for constant interpolation) keeps seven points, and is
right for flow and for sinks. For diffusion it is too stiff, as the centres have moved apart. So each face's diffusion
is put in series with what lies between the old centres and the new::

    fine cells    |  first  |  last   |  first  |  last   |
    centres            o    O----o====|====o----O    o          o fine, O coarse
                           to_high         to_low

The fine face's conductance spans ``=``, and the resistances ``-`` are added to it.

A `Merge` does that along one axis:

1. Sum the excess, and the conductances along the other axes, over each pair of cells.
2. Find the resistances ``to_low`` and ``to_high``, from each coarse centre to its two fine centres.
3. Split the conductance of each face that stays into diffusion and flow. Put the diffusion in series with them.
4. Do the same to what the cells at a wall conduct into the wall.

The classes are plans, which are made once and serve for any values. Making them is not collective.
"""

from __future__ import annotations

import math

import numpy as np

from ..layout import arrays
from ..layout.all_to_all import between_blocks
from ..layout.ghosts import open_sides
from ..layout.neighbours import Neighbours
from ..layout.partition import Partition
from ..runtime.engine import Engine
from .coarsening_kernels import LEAST_DIFFUSION, coarse_faces
from .conductances import Conductances
from .plan import Layers, Step

_DEPTH = 2  # the fine layers that a neighbour's coarse cell can have


class Coarsener:
    """Makes the next level's operator: a `Merge` along each axis that is coarsened, and a `Move` if the level moves."""

    def __init__(self, engine: Engine, fine: Partition, step: Step) -> None:
        self._merges: list[Merge] = []
        for axis, edges in enumerate(step.edges):
            if len(edges) - 1 < fine.shape[axis]:
                self._merges.append(Merge(engine, fine, axis, edges))
                fine = self._merges[-1].partition
        self._move = None if step.coarse is step.merged else Move(engine, step.merged, step.coarse)

    def __call__(self, operator: Conductances, layers: list[Layers], *, walls: bool) -> Conductances:
        """The coarse operator. The ``layers`` become the coarse level's too. Collective."""
        for merge in self._merges:
            operator = merge(operator, layers[merge.axis].widths, walls=walls)
            layers[merge.axis] = layers[merge.axis].merged(merge.edges)
        return self._move(operator) if self._move else operator


class Merge:
    """Merges cells along one axis. Coarse cell n is the one or two fine cells from ``edges[n]`` on."""

    def __init__(self, engine: Engine, fine: Partition, axis: int, edges: np.ndarray) -> None:
        self.axis = axis
        self.edges = edges
        self.partition = fine.coarsened({axis: edges})
        """Of the coarse cells."""
        self._empty = not all(fine.local_shape)
        if self._empty:
            return
        start, stop = self.partition.box[axis]
        self._count = stop - start

        # The first and the last fine cell, which may be one, of this rank's coarse cells and of one more at each end.
        own = edges[start : stop + 1].tolist()
        length = fine.shape[axis]
        before = edges.item(start - 1) if start else edges.item(-2) - length  # across a periodic edge, or else unused
        after = edges.item(stop + 1) if own[-1] < length else edges.item(1) + length
        cells = np.array([[before, *own], [*own, after]])
        cells[1] -= 1
        self._in_grid = cells % length
        self._in_block = cells - own[0]
        self._paired = np.subtract(cells[1], cells[0], dtype=float)
        """1 if those are two cells, and else 0."""
        shape = [-1 if other == axis else 1 for other in range(fine.ndim)]
        self._all_are_pairs = 2 * self._count == fine.local_shape[axis]
        self._own_paired = self._paired[1 : 2 if self._all_are_pairs else -1].reshape(shape)
        self._cells_in_each = 1 + self._own_paired

        low_is_open, high_is_open = open_sides(fine, 1)[axis]
        self._neighbours = None
        if low_is_open or high_is_open:
            self._neighbours = Neighbours(engine, fine, axis, depth=_DEPTH, count=2)

        # Step 4 is for the coarse cells that lie at a wall, and whose centres have moved.
        ends = [(0, low_is_open), (self._count - 1, high_is_open)] if self.partition.shape[axis] > 1 else []
        walls = [(n, end) for end, (n, is_open) in enumerate(ends) if not is_open and self._paired[n + 1]]
        self._at_walls = [n for n, _ in walls]
        self._near_and_far = [[end for _, end in walls], [1 - end for _, end in walls]]
        """For each, the rows of the tables above that hold its fine cell at the wall, and its other one."""
        self._shape_along = shape

    def __call__(self, fine: Conductances, widths: np.ndarray, *, walls: bool) -> Conductances:
        """The coarse operator, with step 4 if ``walls``. Collective.

        ``widths`` are those of all the fine cells along the axis.
        """
        axis, axes = self.axis, range(self.partition.ndim)
        if self._empty:
            zero = np.zeros((1,) * len(axes))
            return Conductances(fine.engine, self.partition, zero, [zero] * len(axes), [zero] * len(axes))
        cell_widths = widths[self._in_grid]
        low, high = self._faces(fine.lower[axis], fine.upper[axis], cell_widths)  # 2, 3
        lower = [low if other == axis else self._summed(fine.lower[other]) for other in axes]  # 1
        upper = [high if other == axis else self._summed(fine.upper[other]) for other in axes]
        excess = self._summed(fine.excess)
        if walls and self._at_walls and fine.excess.shape[axis] > 1:
            excess = self._with_walls(excess, fine, cell_widths)  # 4
        return Conductances(fine.engine, self.partition, excess, lower, upper).without_self_coupling()

    def _summed(self, array: np.ndarray) -> np.ndarray:
        """Step 1 for one array. The last cell counts only if it is not the first."""
        axis = self.axis
        if array.shape[axis] == 1:
            return array * self._cells_in_each
        if self._all_are_pairs:
            before = (slice(None),) * axis
            return array[*before, 0::2] + array[*before, 1::2]
        first, last = self._in_block[:, 1:-1]
        return array.take(first, axis) + array.take(last, axis) * self._own_paired

    def _faces(self, lower: np.ndarray, upper: np.ndarray, cell_widths: np.ndarray) -> np.ndarray:
        """Steps 2 and 3: the coarse lower and upper along the axis, stacked."""
        axis = self.axis
        cells = self._in_block
        if self._neighbours:
            lower, upper = self._neighbours.extended(lower, upper)
            cells = cells + _DEPTH
        elif lower.shape != upper.shape:
            lower, upper = np.array(np.broadcast_arrays(lower, upper))
        before, (length, *after) = lower.shape[:axis], lower.shape[axis:]
        cells = np.minimum(np.maximum(cells, 0), length - 1)  # beyond a wall, any cell will do

        first_width, last_width = cell_widths
        width = first_width + last_width * self._paired
        shares = cell_widths * (self._paired / width)
        gap_ratios = (last_width[:-1] + first_width[1:]) / (width[:-1] + width[1:])

        coarse = np.empty((2, math.prod(before), self._count, math.prod(after)))
        as_lines = math.prod(before), length, math.prod(after)
        lower = np.ascontiguousarray(lower).reshape(as_lines)
        upper = np.ascontiguousarray(upper).reshape(as_lines)
        coarse_faces(lower, upper, cells, shares, gap_ratios, coarse)
        return coarse.reshape(2, *before, self._count, *after)

    def _with_walls(self, excess: np.ndarray, fine: Conductances, cell_widths: np.ndarray) -> np.ndarray:
        """Step 4: the coarse excess, which is changed in place if its shape allows."""
        axis = self.axis
        columns = np.add(self._at_walls, 1)
        first, last = self._in_block[:, columns]
        near, far = self._in_block[self._near_and_far, columns]
        near_width, far_width = cell_widths[self._near_and_far, columns].reshape(2, *self._shape_along)

        def layers(array: np.ndarray, indexes: np.ndarray) -> np.ndarray:
            return array.take(indexes, axis, mode="clip")  # an extent of 1 stands for any length

        # The far cell's excess is taken for a sink, in proportion to the width. The rest of the near one's is the wall.
        sink = layers(fine.excess, far) * (near_width / far_width)
        to_wall = np.maximum(layers(fine.excess, near) - sink, 0.0)
        if not to_wall.any():
            return excess
        inner_diffusion = np.minimum(layers(fine.upper[axis], first), layers(fine.lower[axis], last))
        width = near_width + far_width
        resistance = far_width / width / np.maximum(inner_diffusion, LEAST_DIFFUSION)
        in_series = to_wall * np.maximum(1 / (1 + to_wall * resistance), near_width / width)  # as for a face
        shape = [*map(max, excess.shape, in_series.shape)]
        shape[axis] = self._count
        if tuple(shape) != excess.shape:
            excess = np.broadcast_to(excess, shape).copy()
        excess.swapaxes(axis, 0)[self._at_walls] += (in_series - to_wall).swapaxes(axis, 0)
        return excess


class Move:
    """Moves an operator to other blocks. Its arrays are interleaved plane by plane, and travel as one."""

    def __init__(self, engine: Engine, source: Partition, target: Partition) -> None:
        self._source = source
        self._target = target
        self._count = 1 + 2 * source.ndim
        self._all_to_all = between_blocks(engine, self._interleaved(source), self._interleaved(target), float)

    def __call__(self, operator: Conductances) -> Conductances:
        """The same operator on the target's blocks. Collective."""
        sent, received = (
            np.empty((planes, self._count, *rest))
            for planes, *rest in (self._source.local_shape, self._target.local_shape)
        )
        for n, array in enumerate((operator.excess, *operator.lower, *operator.upper)):
            sent[:, n] = array
        self._all_to_all.run(sent, received)
        excess, *others = map(arrays.squeezed, np.ascontiguousarray(received.swapaxes(0, 1)))
        ndim = self._target.ndim
        return Conductances(operator.engine, self._target, excess, others[:ndim], others[ndim:])

    def _interleaved(self, partition: Partition) -> Partition:
        table = partition.table.copy()
        table[:, 0] *= self._count
        return partition.with_table((self._count * partition.shape[0], *partition.shape[1:]), table)
