"""Several half-sweeps in one pass over memory.

Here is a pass of four, with a neighbour on the left and two threads::

    half-sweep 3    B......IIIIIIIIII......IIIIIIIIIIIII
               2    BB....IIIIIIIIIIII....IIIIIIIIIIIIII
               1    BBB..IIIIIIIIIIIIII..IIIIIIIIIIIIIII
               0    BBBBIIIIIIIIIIIIIIIIIIIIIIIIIIIIIIII    z ->

The boundary ``B`` goes a half-sweep at a time, with an exchange after each. A thread's trapezoid ``I`` needs
nothing from outside, and is swept once, all half-sweeps together: a quarter of it hides each exchange. The
seams ``.`` come last. Every point sees the same neighbours as in the plain order, so the bits are the same.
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
from .checkerboard import Checkerboard
from .coefficients import Coefficients

MOST_ITERATIONS = 4
_TILE_BYTES, _TILE_ROWS = 2**17, 32  # the most of a plane, so that the few planes in use stay in cache

Stack = dict[int, Box]
"""The box that each half-sweep of a pass relaxes."""


class Stage(NamedTuple):
    colour: int
    boundary: Work
    interior: Work


class Relax:
    """Makes work out of the relaxation kernel. Each part returns its sums of squares by half-sweep."""

    def __init__(self, x: np.ndarray, b: np.ndarray, coefficients: Coefficients) -> None:
        self._x, self._b, self._coefficients = x, b, coefficients
        self._tile = min(max(_TILE_BYTES // (2 * x.strides[2]), 2), _TILE_ROWS)
        self.omega, self.flip = 1.0, 0

    def run(self, table: np.ndarray) -> np.ndarray:
        sums = np.zeros(2 * MOST_ITERATIONS)
        kernels.relax(self._x, self._b, *self._coefficients.arguments, self.omega, self.flip, table, self._tile, sums)
        return sums

    def work(self, name: str, region: Sequence[Box], *levels: int) -> Work:
        """One half-sweep over some boxes; or, if omega is zero, several."""

        @functools.cache
        def table(part: int, parts: int) -> np.ndarray:
            return stack_table([dict.fromkeys(levels, boxes.cut(box, part, parts)) for box in region])

        return Work(name, lambda part, parts, _: self.run(table(part, parts)), boxes.volume(*region) * len(levels) / 2)

    def whole_iterations(self, box: Box, count: int) -> Work:
        """Several iterations over a small box with no neighbour, in one call of the kernel. It cannot be cut."""
        table = stack_table([dict.fromkeys(range(2 * count), box)])

        def run(part: int, parts: int, slot: int) -> None:
            if part == 0:
                self.run(table)

        return Work("smooth", run, cost=1)  # so little that the caller does it


def stack_table(stacks: Sequence[Stack]) -> np.ndarray:
    table = np.zeros((len(stacks), 1 + max((max(stack) for stack in stacks), default=0), 6), np.int64)
    for rows, stack in zip(table, stacks, strict=True):
        for level, box in stack.items():
            rows[level] = np.ravel(on_three_axes(box, (0, 1))) if boxes.volume(box) else 0
    return table


class Pass:
    """The work of one pass of ``depth`` half-sweeps."""

    def __init__(self, board: Checkerboard, relax: Relax, depth: int) -> None:
        self._block, self._relax, self._depth = board.box, relax, depth
        bands = [boxes.peel(board.box, open_sides(board.partition, depth - level)) for level in range(depth)]
        self._within = [inside for _, inside in bands]
        self._pieces, self._most_pieces = 1, 2 * board.engine.slots  # each cut costs a seam
        self._tables: dict[tuple[int, int, int, int], np.ndarray] = {}
        self._seams: dict[int, list[Work]] = {}
        self._boundaries = [relax.work("boundary", band, level) for level, (band, _) in enumerate(bands)]

    def stages(self) -> list[Stage]:
        cost = boxes.volume(self._within[0]) / 2
        return [
            Stage(level % 2, boundary, Work("interior", functools.partial(self._interior, level), cost))
            for level, boundary in enumerate(self._boundaries)
        ]

    def _trapezoid(self, piece: int, level: int) -> tuple[list[Box], Box]:
        """What a half-sweep leaves of a piece, and what it takes."""
        box = boxes.cut(self._within[0], piece, self._pieces)
        pairs = zip(box, self._block, strict=True)
        return boxes.peel(box, [(level * (a > first), level * (b < last)) for (a, b), (first, last) in pairs])

    def _interior(self, stage: int, part: int, parts: int, slot: int) -> np.ndarray:
        """Carry the sweep of some trapezoids one stage further along z or y, whichever is longer."""
        if stage == 0:
            self._pieces = min(parts, self._most_pieces)  # later stages keep to these, however they are shared out
        key = stage, self._pieces, part, parts
        if key not in self._tables:
            stacks = []
            for piece in range(*span(self._pieces, part, parts)):
                levels = {level: self._trapezoid(piece, level)[1] for level in range(self._depth)}
                axis = int(np.argmax(boxes.extents(levels[0])[:-1]))
                first, last = levels[0][axis]
                start, stop = (first + n for n in span(last - first + self._depth - 1, stage, self._depth))
                stacks.append(
                    {
                        level: boxes.intersect(box, boxes.with_range(box, axis, start - level, stop - level))
                        for level, box in levels.items()
                    }
                )
            self._tables[key] = stack_table(stacks)
        return self._relax.run(self._tables[key])

    def seams(self) -> list[Work]:
        """What the boundary and the trapezoids have left, half-sweep by half-sweep."""
        if self._pieces not in self._seams:
            works = []
            for level in range(1, self._depth):
                inside, core = self._within[level], self._within[0]
                region = [inside]
                if boxes.volume(core):
                    margins = [(a - p, q - b) for (p, q), (a, b) in zip(inside, core, strict=True)]
                    region = boxes.peel(inside, margins)[0]
                    region += [box for piece in range(self._pieces) for box in self._trapezoid(piece, level)[0]]
                works.append(self._relax.work("seams", region, level))
            self._seams[self._pieces] = works
        return self._seams[self._pieces]
