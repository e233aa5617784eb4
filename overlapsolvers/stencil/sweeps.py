"""Red-black iterations: which points are relaxed when, and what travels meanwhile.

A colour's boundary is relaxed first, and is sent while the interior is relaxed. A block that fits in cache
does just that, for red and then for black. A larger one would cross memory twice an iteration, so it takes
several half-sweeps in one pass (``passes.py``).
"""

from __future__ import annotations

import functools
import itertools

import numpy as np

from .. import boxes
from ..boxes import Box
from ..layout.ghosts import open_sides
from ..runtime.engine import HAND_OFF_COST
from ..runtime.mpi import MPI
from ..runtime.transport.transfers import Transfer
from .checkerboard import BLACK, RED, Checkerboard
from .coefficients import Coefficients
from .passes import MOST_ITERATIONS, Pass, Relax, Stage

ONE_PASS_POINTS = 2**19
"""Blocks of at least this many points take several half-sweeps in one pass."""
PLANES_PER_ITERATION = 10
"""A pass takes one iteration for so many planes of a thread's piece, so that the seams stay small."""


class Sweeps:
    """Relaxes the field ``x`` towards the solution of ``A x = b``. The constructor is collective."""

    def __init__(self, board: Checkerboard, coefficients: Coefficients, x: np.ndarray, b: np.ndarray) -> None:
        self.x = x
        self.b = b
        self._engine = board.engine
        self._relax = relax = Relax(self.x, self.b, coefficients)
        self._exchanges = [board.exchange(self.x, colour) for colour in (RED, BLACK)]
        boundary, inside = boxes.peel(board.box, open_sides(board.partition, 1))
        self._everything, *self._measures = (
            relax.work("residual", region, RED, BLACK) for region in ([board.box], [inside], boundary)
        )
        groups = _groups(board)
        large = boxes.volume(board.box) >= ONE_PASS_POINTS
        fused = large and len(groups) == 1 and board.partition.ndim > 1
        mine = min(max(_thickness(board) // PLANES_PER_ITERATION, 1), MOST_ITERATIONS) if fused else 1
        self.most_iterations = int(
            self._engine.reduce([mine if boxes.volume(board.box) else MOST_ITERATIONS], MPI.MIN)[0]
        )
        """The most iterations that `iterate` can take at once, on every rank."""
        self._passes = [Pass(board, relax, 2 * n) for n in range(1, self.most_iterations + 1)] if fused else []
        shared = self._engine.slots > 1 and boxes.volume(board.box) >= 2 * HAND_OFF_COST
        self._alone = not (large or shared or len(groups) > 1 or any(map(any, open_sides(board.partition, 1))))
        self._all_at_once = functools.cache(functools.partial(relax.whole_iterations, board.box))
        self._groups = len(groups)
        self._plain = [
            Stage(
                colour,
                relax.work("boundary", [boxes.intersect(a, b) for a in boundary for b in group], colour),
                relax.work("interior", [boxes.intersect(inside, b) for b in group], colour),
            )
            for colour, group in itertools.product((RED, BLACK), groups)
        ]

    def iterate(
        self, omega: float, count: int = 1, reduction: Transfer | None = None, *, backward: bool = False
    ) -> np.ndarray:
        """Take ``count`` iterations. The steps are those of ``sor.py``. A ``reduction`` joins the first exchange.

        Returns, for each iteration and colour, this rank's sum of the squared residuals that the points had
        when they were relaxed.
        """
        engine = self._engine
        fused = self._passes[count - 1] if self._passes else None
        self._relax.omega, self._relax.flip = omega, int(backward and bool(fused))
        stages = fused.stages() if fused else self._plain[:: -1 if backward else 1] * count
        sums = np.zeros(2 * MOST_ITERATIONS)
        for stage in stages:
            exchange, interior = self._exchanges[stage.colour ^ self._relax.flip], stage.interior
            parts = engine.compute(stage.boundary)  # 1
            engine.start(exchange, interior.cost)  # 2
            if reduction:
                engine.start(reduction, interior.cost)  # 5, of the iteration before
            parts += engine.compute(interior)  # 3
            engine.finish(exchange)  # 4
            if reduction:
                engine.finish(reduction)
                reduction = None
            for part in parts:
                sums += part
        for seam in fused.seams() if fused else ():
            sums += sum(engine.compute(seam))
        return sums.reshape(-1, 2)[:count]

    def smooth(self, omega: float, count: int, *, backward: bool = False) -> None:
        """Take iterations for multigrid. ``backward`` mirrors their order, and follows a change to all of x."""
        if self._alone:  # a small block with no neighbour takes them in one call
            self._relax.omega, self._relax.flip = omega, int(backward)
            self._engine.compute(self._all_at_once(count))
            return
        for exchange in self._exchanges[: self._groups] if backward else ():
            self._engine.move(exchange)
        for done in range(0, count, self.most_iterations):
            self.iterate(omega, min(self.most_iterations, count - done), backward=backward)

    def start_ghosts(self) -> None:
        """Start filling the ghosts of an x that has been set from outside."""
        for exchange in self._exchanges:
            self._engine.start(exchange, self._measures[0].cost)

    def finish_ghosts(self) -> float:
        """Finish filling them, and return this rank's sum of the squares of ``b - A x``, whose interior hides that."""
        interior, boundary = self._measures
        self._relax.omega = 0.0  # which finds the residuals, and changes nothing
        parts = self._engine.compute(interior)
        for exchange in self._exchanges:
            self._engine.finish(exchange)
        return float(np.sum(parts + self._engine.compute(boundary)))

    def residual(self) -> float:
        """This rank's sum of the squares of ``b - A x``, from a pass with omega = 0, which changes nothing."""
        self._relax.omega = 0.0
        return float(np.sum(self._engine.compute(self._everything)))


def _thickness(board: Checkerboard) -> int:
    """The points between one cut and the next, be it a thread's or a neighbour's."""
    lengths = board.partition.local_shape
    between = [n // sum(sides) for n, sides in zip(lengths, open_sides(board.partition, 1), strict=True) if any(sides)]
    return min([lengths[0] // board.engine.slots, *between])


def _groups(board: Checkerboard) -> list[list[Box]]:
    """Regions in which no two points of one colour are neighbours.

    That is the whole block, unless a periodic axis has an odd length: its last plane then touches its
    first, of the same colour, and is relaxed in a stage of its own. Where two such planes cross, the
    points touch the second group and not the first, so two groups are enough.
    """
    partition = board.partition
    groups: list[list[Box]] = [[board.box]]
    for axis, (length, periodic) in enumerate(zip(partition.shape, partition.periodic, strict=True)):
        if periodic and length % 2 and length > 1:
            stop = partition.local_shape[axis]
            last = stop - (partition.slices[axis].stop == length and stop > 0)
            same, other = groups[0], groups[1] if len(groups) > 1 else []
            groups = [
                [boxes.with_range(box, axis, 0, last) for box in stay]
                + [boxes.with_range(box, axis, last, stop) for box in move]
                for stay, move in ((same, other), (other, same))
            ]
    return groups
