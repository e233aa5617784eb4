"""Red-black iterations: which points are relaxed when, and what travels meanwhile.

An iteration is a half-sweep over the red points and one over the black. For each (the steps are those of ``sor.py``):

1. Relax the colour's boundary.
2. Start sending it.
3. Relax its interior.
4. Wait for the neighbours' points.

A block that fits in cache does just that. A larger one would cross memory twice an iteration, so it takes the same
steps on the boundaries and interiors of ``passes.py``, which fit several half-sweeps into one pass.
"""

from __future__ import annotations

import functools

import numpy as np

from .. import boxes
from ..boxes import Box
from ..layout.ghosts import open_sides
from ..runtime import engine as runtime_engine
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
        self._relax = relax = Relax(x, b, coefficients)
        self._exchanges = [board.exchange(x, colour) for colour in (RED, BLACK)]
        points = boxes.volume(board.box)
        sides = open_sides(board.partition, 1)
        boundary, interior = boxes.peel(board.box, sides)

        # With omega = 0, these find the residual of both colours and change nothing.
        self._whole_residual = relax.work("residual", [board.box], RED, BLACK)
        self._interior_residual = relax.work("residual", [interior], RED, BLACK)
        self._boundary_residual = relax.work("residual", boundary, RED, BLACK)

        # The plain order: one half-sweep at a time.
        groups = _independent_groups(board)
        self._plain_stages = []
        for colour in (RED, BLACK):
            for group in groups:
                its_boundary = [boxes.intersect(layer, box) for layer in boundary for box in group]
                its_interior = [boxes.intersect(interior, box) for box in group]
                self._plain_stages.append(
                    Stage(
                        colour,
                        relax.work("boundary", its_boundary, colour),
                        relax.work("interior", its_interior, colour),
                    )
                )
        # A backward iteration starts with black, which reads only red ghosts, unless black points touch each other.
        self._exchanges_before_backward = [self._exchanges[RED]] if len(groups) == 1 else self._exchanges

        # Temporal blocking: a pass for each number of iterations.
        large = points >= ONE_PASS_POINTS
        in_passes = large and len(groups) == 1 and board.partition.ndim > 1
        if not points:
            own_limit = MOST_ITERATIONS  # an empty block holds no other back
        elif in_passes:
            own_limit = min(max(_thickness(board) // PLANES_PER_ITERATION, 1), MOST_ITERATIONS)
        else:
            own_limit = 1
        self.most_iterations = int(self._engine.reduce([own_limit], MPI.MIN)[0])
        """The most iterations that `iterate` can take at once, on every rank."""
        self._passes: list[Pass] = []
        if in_passes:
            self._passes = [Pass(board, relax, 2 * count) for count in range(1, self.most_iterations + 1)]

        # A small block with no neighbour, on one thread, is smoothed in one call of the kernel.
        threaded = self._engine.slots > 1 and points >= 2 * runtime_engine.HAND_OFF_COST
        has_neighbours = any(low or high for low, high in sides)
        self._smooths_in_one_call = not (large or threaded or has_neighbours or len(groups) > 1)
        self._whole_iterations = functools.cache(functools.partial(relax.whole_iterations, board.box))

    def iterate(
        self, omega: float, count: int = 1, reduction: Transfer | None = None, *, backward: bool = False
    ) -> np.ndarray:
        """Take ``count`` iterations, which is at most `most_iterations`. Collective.

        A ``reduction`` travels with the first exchange. ``backward`` takes black before red. Returns, for each
        iteration and colour, this rank's sum of the squared residuals that the points had when they were relaxed.
        """
        engine = self._engine
        relax = self._relax
        relax.omega = omega
        if self._passes:
            one_pass = self._passes[count - 1]
            relax.first_colour = BLACK if backward else RED
            stages = one_pass.stages()
        else:
            one_pass = None
            relax.first_colour = RED
            stages = (self._plain_stages[::-1] if backward else self._plain_stages) * count

        sums = np.zeros(2 * MOST_ITERATIONS)
        for stage in stages:
            colour = (stage.colour + relax.first_colour) % 2  # a backward pass swaps the colours
            exchange = self._exchanges[colour]
            parts = engine.compute(stage.boundary)  # 1
            engine.start(exchange, stage.interior.cost)  # 2
            if reduction:
                engine.start(reduction, stage.interior.cost)  # step 5 of sor.py, for the iteration before
            parts += engine.compute(stage.interior)  # 3
            engine.finish(exchange)  # 4
            if reduction:
                engine.finish(reduction)
                reduction = None
            for part in parts:
                sums += part
        if one_pass:
            for seam in one_pass.seams():
                sums += sum(engine.compute(seam))
        return sums.reshape(-1, 2)[:count]

    def smooth(self, omega: float, count: int, *, backward: bool = False) -> None:
        """Take any number of iterations, as multigrid's smoother. Collective.

        ``backward`` reverses their order. It follows a coarse correction to all of x, so it first refills the ghosts.
        """
        if self._smooths_in_one_call:
            self._relax.omega = omega
            self._relax.first_colour = BLACK if backward else RED
            self._engine.compute(self._whole_iterations(count))
            return
        if backward:
            for exchange in self._exchanges_before_backward:
                self._engine.move(exchange)
        for done in range(0, count, self.most_iterations):
            self.iterate(omega, min(self.most_iterations, count - done), backward=backward)

    def start_ghosts(self) -> None:
        """Start filling the ghosts of an x that has been set from outside. Collective."""
        for exchange in self._exchanges:
            self._engine.start(exchange, self._interior_residual.cost)

    def finish_ghosts(self) -> float:
        """End the exchange of `start_ghosts`, and return this rank's sum of the squares of ``b - A x``. Collective."""
        self._relax.omega = 0.0
        parts = self._engine.compute(self._interior_residual)  # which hides the exchange
        for exchange in self._exchanges:
            self._engine.finish(exchange)
        parts += self._engine.compute(self._boundary_residual)
        return float(np.sum(parts))

    def residual(self) -> float:
        """This rank's sum of the squares of ``b - A x``, for an x whose ghosts are filled. Not collective."""
        self._relax.omega = 0.0
        return float(np.sum(self._engine.compute(self._whole_residual)))


def _thickness(board: Checkerboard) -> int:
    """The fewest points that the block has for each cut, be the cut between threads or between ranks."""
    lengths = board.partition.local_shape
    thickness = lengths[0] // board.engine.slots
    for length, sides in zip(lengths, open_sides(board.partition, 1), strict=True):
        cuts = sum(sides)
        if cuts:
            thickness = min(thickness, length // cuts)
    return thickness


def _independent_groups(board: Checkerboard) -> list[list[Box]]:
    """Regions in which no two points of one colour are neighbours.

    That is the whole block, unless a periodic axis has an odd length: its last plane then touches its
    first, of the same colour, and is relaxed in a stage of its own. Where two such planes cross, the
    points touch the second group and not the first, so two groups are enough.
    """
    partition = board.partition
    first: list[Box] = [board.box]
    second: list[Box] = []
    for axis, (length, periodic) in enumerate(zip(partition.shape, partition.periodic, strict=True)):
        if periodic and length % 2 == 1 and length > 1:
            stop = partition.local_shape[axis]
            has_last_plane = stop > 0 and partition.slices[axis].stop == length
            cut = stop - 1 if has_last_plane else stop
            # Each group hands its part of the last plane to the other.
            first_keeps = [boxes.with_range(box, axis, 0, cut) for box in first]
            first_gives = [boxes.with_range(box, axis, cut, stop) for box in first]
            second_keeps = [boxes.with_range(box, axis, 0, cut) for box in second]
            second_gives = [boxes.with_range(box, axis, cut, stop) for box in second]
            first = first_keeps + second_gives
            second = second_keeps + first_gives
    return [first, second] if second else [first]
