"""Temporal blocking: several half-sweeps in one pass over memory.

A half-sweep relaxes the points of one colour. It does little arithmetic for each byte, so on a block too large for the
cache it waits for memory. But a plane can take half-sweep ``h`` as soon as it and the two planes beside it have taken
half-sweep ``h - 1``. So `kernels.relax` advances a slanted *wavefront*, and visits the planes in this order::

    half-sweep 3    10  14  18
               2     6   9  13  17
               1     3   5   8  12  16
               0     1   2   4   7  11  15
                     ---------------------
           plane     0   1   2   3   4   5      z ->

Visit 13 reads what 5, 8 and 12 wrote, which is still in cache. Each plane comes from memory once for all four.

The wavefront cannot cross a cut between two ranks or two threads, as it would need values that the other side has yet
to compute. So it keeps one point further from every cut in each half-sweep, which makes a *trapezoid*. Here is a pass
of four half-sweeps, with another rank on the left, a wall on the right, and two threads::

                        |---- thread 0 ----||---- thread 1 ----|
    half-sweep 3    B......22222233333344......22222233333344444
               2    BB....1122222233333344....112222223333334444
               1    BBB..111122222233333344..1111222222333333444
               0    BBBB1111112222223333334411111122222233333344    z ->

1. For each half-sweep in turn, which makes one `Stage`:

   a. Relax its boundary ``B``, and start sending what the other rank needs. The boundary starts as deep as the pass,
      and loses one point each time, so that it needs nothing from the trapezoids.
   b. Carry each trapezoid's wavefront through its next slice (``1`` to ``4``), while the messages travel.

2. Relax the *seams* ``.`` that are left, half-sweep by half-sweep.

Every point sees the same values of its neighbours as in the plain order, so the bits are the same.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import boxes
from ..boxes import Box, on_three_axes, span
from ..layout.ghosts import open_sides
from ..runtime.work import Work
from . import kernels
from .checkerboard import RED, Checkerboard
from .coefficients import Coefficients

MOST_ITERATIONS = 4
"""The most iterations in one pass. Each is two half-sweeps."""

# The most of a plane that the wavefront takes at once, so that the few planes in use stay in cache.
_TILE_BYTES = 2**17
_TILE_ROWS = 32

Stack = dict[int, Box]
"""For some half-sweeps of a pass, by their numbers, the box that each relaxes."""


class Stage(NamedTuple):
    """The work around one exchange: the ``boundary`` goes before it, and the ``interior`` hides it."""

    colour: int
    boundary: Work
    interior: Work


class Relax:
    """Makes `Work` out of the relaxation kernel, for one ``A x = b``. Nothing here communicates.

    The work reads ``omega`` and ``first_colour`` when it runs, so it can be made once and kept.
    """

    def __init__(self, x: np.ndarray, b: np.ndarray, coefficients: Coefficients) -> None:
        self._x = x
        self._b = b
        self._coefficients = coefficients
        row_bytes = 2 * x.strides[2]  # both colours
        self._tile = min(max(_TILE_BYTES // row_bytes, 2), _TILE_ROWS)
        self.omega = 1.0
        self.first_colour = RED
        """The colour of half-sweeps 0, 2, 4, ..."""

    def run(self, table: np.ndarray) -> np.ndarray:
        """Relax the boxes of a `stack_table`. Return each half-sweep's sum of the squares of the residuals."""
        sums = np.zeros(2 * MOST_ITERATIONS)
        kernels.relax(
            self._x, self._b, *self._coefficients.arguments, self.omega, self.first_colour, table, self._tile, sums
        )
        return sums

    def work(self, name: str, region: Sequence[Box], *half_sweeps: int) -> Work:
        """The work of one half-sweep over some boxes. Several are right only if omega is zero, so that x stays."""

        @functools.cache
        def table(part: int, parts: int) -> np.ndarray:
            return stack_table([dict.fromkeys(half_sweeps, boxes.cut(box, part, parts)) for box in region])

        def run(part: int, parts: int, slot: int) -> np.ndarray:
            return self.run(table(part, parts))

        return Work(name, run, cost=boxes.volume(*region) * len(half_sweeps) / 2)

    def whole_iterations(self, box: Box, count: int) -> Work:
        """Several iterations over a small box with no neighbour, in one call of the kernel. It cannot be cut."""
        table = stack_table([dict.fromkeys(range(2 * count), box)])

        def run(part: int, parts: int, slot: int) -> None:
            if part == 0:
                self.run(table)

        return Work("smooth", run, cost=1)  # so little that the caller does it


def stack_table(stacks: Sequence[Stack]) -> np.ndarray:
    """Stacks as the kernel takes them: ``table[n, h]`` is the box of half-sweep ``h`` in stack ``n``, or zeros."""
    last_half_sweep = max((max(stack) for stack in stacks), default=0)
    table = np.zeros((len(stacks), last_half_sweep + 1, 6), np.int64)
    for n, stack in enumerate(stacks):
        for half_sweep, box in stack.items():
            if boxes.volume(box):
                table[n, half_sweep] = np.ravel(on_three_axes(box, (0, 1)))
    return table


class Pass:
    """The work of one pass of ``depth`` half-sweeps, which `Sweeps.iterate` runs. Nothing here communicates.

    What the first boundary leaves of the block is cut into *pieces* for the threads, with a trapezoid on each.
    """

    def __init__(self, board: Checkerboard, relax: Relax, depth: int) -> None:
        self._block = board.box
        self._relax = relax
        self._depth = depth
        self._boundaries: list[Work] = []
        self._insides: list[Box] = []
        """For each half-sweep, what its boundary leaves of the block."""
        for half_sweep in range(depth):
            boundary, inside = boxes.peel(board.box, open_sides(board.partition, depth - half_sweep))
            self._boundaries.append(relax.work("boundary", boundary, half_sweep))
            self._insides.append(inside)
        self._pieces = 1
        self._most_pieces = 2 * board.engine.slots  # each cut costs a seam
        self._tables: dict[tuple[int, int, int, int], np.ndarray] = {}
        self._seams: dict[int, list[Work]] = {}

    def stages(self) -> list[Stage]:
        """Step 1: for each half-sweep, its boundary and one slice of the trapezoids."""
        cost = boxes.volume(self._insides[0]) / 2
        return [
            Stage(stage % 2, boundary, Work("interior", functools.partial(self._interior, stage), cost))  # 1a, 1b
            for stage, boundary in enumerate(self._boundaries)
        ]

    def seams(self) -> list[Work]:
        """Step 2: what the boundaries and the trapezoids have left, for each half-sweep but the first."""
        if self._pieces not in self._seams:
            self._seams[self._pieces] = [
                self._relax.work("seams", self._seam_boxes(half_sweep), half_sweep)
                for half_sweep in range(1, self._depth)
            ]
        return self._seams[self._pieces]

    def _interior(self, stage: int, part: int, parts: int, slot: int) -> np.ndarray:
        """Step 1b, for the trapezoids that fall to one part of the work."""
        if stage == 0:
            self._pieces = min(parts, self._most_pieces)  # later stages keep to these, however they are shared out
        key = (stage, self._pieces, part, parts)
        if key not in self._tables:
            pieces = range(*span(self._pieces, part, parts))
            self._tables[key] = stack_table([self._slice(piece, stage) for piece in pieces])
        return self._relax.run(self._tables[key])

    def _trapezoid(self, piece: int, half_sweep: int) -> tuple[list[Box], Box]:
        """What a half-sweep leaves of a piece for the seams, and the box that it relaxes."""
        box = boxes.cut(self._insides[0], piece, self._pieces)
        margins = []
        for (start, stop), (block_start, block_stop) in zip(box, self._block, strict=True):
            low = half_sweep if start > block_start else 0  # a piece reaches the block's edge only at a wall
            high = half_sweep if stop < block_stop else 0
            margins.append((low, high))
        return boxes.peel(box, margins)

    def _slice(self, piece: int, stage: int) -> Stack:
        """One stage's slice of a trapezoid. Slices follow each other along z or y, whichever is longer."""
        trapezoid = [self._trapezoid(piece, half_sweep)[1] for half_sweep in range(self._depth)]
        base = trapezoid[0]
        axis = int(np.argmax(boxes.extents(base)[:-1]))
        base_start, base_stop = base[axis]
        wavefront_steps = base_stop - base_start + self._depth - 1  # the last half-sweep lags by depth - 1
        start, stop = span(wavefront_steps, stage, self._depth)
        stack = {}
        for half_sweep, box in enumerate(trapezoid):
            origin = base_start - half_sweep
            stack[half_sweep] = boxes.intersect(box, boxes.with_range(box, axis, origin + start, origin + stop))
        return stack

    def _seam_boxes(self, half_sweep: int) -> list[Box]:
        """One half-sweep's seams: what the boundary has given up since the first, and what the trapezoids have."""
        inside = self._insides[half_sweep]
        all_pieces = self._insides[0]
        if not boxes.volume(all_pieces):
            return [inside]
        margins = [
            (inner_start - start, stop - inner_stop)
            for (start, stop), (inner_start, inner_stop) in zip(inside, all_pieces, strict=True)
        ]
        seams, _ = boxes.peel(inside, margins)
        for piece in range(self._pieces):
            left_out, _ = self._trapezoid(piece, half_sweep)
            seams += left_out
        return seams
