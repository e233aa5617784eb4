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
from collections.abc import Iterable

import numpy as np

from .. import boxes
from ..boxes import Box
from ..runtime import engine as runtime_engine
from ..runtime.arguments import Cell
from ..runtime.mpi import MPI
from ..runtime.recorded import Recorder, recorded
from ..runtime.transfers import Transfer
from ..runtime.verbs import Verbs
from ..runtime.work import Work
from .checkerboard import BLACK, RED, Checkerboard
from .coefficients import Coefficients
from .passes import MOST_ITERATIONS, Pass, Relax, Stage

ONE_PASS_POINTS = 2**19
"""Blocks of at least this many points take several half-sweeps in one pass."""
PLANES_PER_ITERATION = 10
"""A pass takes one iteration for so many planes of a thread's piece, so that the seams stay small."""


class RedBlackSweeps(Recorder):
    """Relaxes the field ``x`` towards the solution of ``A x = b``. The constructor is collective.

    ``omega`` may be shared with other sweeps. Only `iterate` and `residual` set it.
    """

    def __init__(
        self, board: Checkerboard, coefficients: Coefficients, x: np.ndarray, b: np.ndarray, omega: Cell
    ) -> None:
        super().__init__(board.engine)
        self.x = x
        self.b = b
        self.board = board
        self._relax = Relax(x, b, coefficients, omega, self.engine.most_parts)
        self._exchanges = [board.exchange(x, colour) for colour in (RED, BLACK)]
        self._groups = _independent_groups(board)
        points = boxes.volume(board.box)
        sides = board.open_sides(1)
        self._boundary, self._interior = boxes.peel(board.box, sides)

        # Temporal blocking.
        large = points >= ONE_PASS_POINTS
        self._in_passes = large and len(self._groups) == 1 and board.partition.ndim > 1
        if not points:
            own_limit = MOST_ITERATIONS  # an empty block holds no other back
        elif self._in_passes:
            own_limit = min(max(_thickness(board) // PLANES_PER_ITERATION, 1), MOST_ITERATIONS)
        else:
            own_limit = 1
        self.most_iterations = 1
        """The most iterations that `iterate` can take at once, on every rank."""
        if board.partition.largest_block >= ONE_PASS_POINTS:
            self.most_iterations = int(self.engine.reduce([own_limit], MPI.MIN)[0])
        self._passes: dict[tuple[int, int], Pass] = {}

        # A small block with no neighbour, on one thread, is smoothed in one call of the kernel.
        threaded = self.engine.slots > 1 and points >= 2 * runtime_engine.HAND_OFF_COST
        has_neighbours = any(low or high for low, high in sides)
        self._smooths_in_one_call = not (large or threaded or has_neighbours or len(self._groups) > 1)

    def iterate(self, omega: float, count: int = 1, reduction: Transfer | None = None) -> np.ndarray:
        """Take ``count`` iterations, which is at most `most_iterations`. Collective.

        A ``reduction`` travels with the first exchange. Returns, for each iteration and colour, this rank's sum of the
        squared residuals that the points had when they were relaxed.
        """
        self._relax.begin(float(omega))
        if self._in_passes:
            self._take_pass(count, RED, reduction)
        else:
            for _ in range(count):  # which is more than 1 only on an empty block
                self._plain_iteration(reduction)
                reduction = None
        return self._relax.sums().reshape(-1, 2)[:count]

    def _half_sweeps(self, verbs: Verbs, stages: Iterable[Stage], reduction: Transfer | None = None) -> None:
        """Steps 1 to 4 for each stage."""
        for stage in stages:
            exchange = self._exchanges[stage.colour]
            verbs.compute(stage.boundary)  # 1
            verbs.start(exchange, stage.interior.cost)  # 2
            if reduction:
                verbs.start(reduction, stage.interior.cost)  # step 5 of sor.py, for the iteration before
            verbs.compute(stage.interior)  # 3
            verbs.finish(exchange)  # 4
            if reduction:
                verbs.finish(reduction)
                reduction = None

    def smooth(self, verbs: Verbs, count: int, *, backward: bool = False) -> None:
        """Any number of iterations, as multigrid's smoother.

        ``backward`` takes black before red. It follows a coarse correction to all of x, so it first refills the ghosts.
        """
        first_colour = BLACK if backward else RED
        if self._smooths_in_one_call:
            for done in range(0, count, MOST_ITERATIONS):
                some = min(MOST_ITERATIONS, count - done)
                verbs.compute(self._relax.whole_iterations(self.board.box, some, first_colour))
            return
        if backward:  # black reads only red ghosts, unless an odd ring, even of one point, joins black to black
            partition = self.board.partition
            has_odd_ring = any(n % 2 for n, ring in zip(partition.shape, partition.periodic, strict=True) if ring)
            for exchange in self._exchanges[: 2 if has_odd_ring else 1]:
                verbs.move(exchange)
        if self._in_passes:
            for done in range(0, count, self.most_iterations):
                verbs.call(self._take_pass, min(self.most_iterations, count - done), first_colour)
        else:
            stages = self._plain_stages[::-1] if backward else self._plain_stages
            self._half_sweeps(verbs, stages * count)

    def fill_ghosts(self, verbs: Verbs) -> None:
        """Fill the ghosts of an x that has been set from outside."""
        for exchange in self._exchanges:
            verbs.move(exchange)

    def start_ghosts(self) -> None:
        """Start filling the ghosts of an x that has been set from outside. Collective."""
        interior, _ = self._residuals
        for exchange in self._exchanges:
            self.engine.start(exchange, interior.cost)

    def residual(self, *, finish_ghosts: bool = False) -> float:
        """This rank's sum of the squares of ``b - A x``.

        The ghosts of x must be filled, unless it is to end the exchange of `start_ghosts`. Only that is collective.
        """
        interior, boundary = self._residuals
        self._relax.begin(omega=0.0)
        self.engine.compute(interior)  # which hides the exchange
        if finish_ghosts:
            for exchange in self._exchanges:
                self.engine.finish(exchange)
        self.engine.compute(boundary)
        return float(self._relax.sums().sum())

    @functools.cached_property
    def _residuals(self) -> list[Work]:
        """For the interior and for the boundary. With omega = 0, they find the residual and change nothing."""
        return [self._relax.work("residual", region, RED, BLACK) for region in ([self._interior], self._boundary)]

    @functools.cached_property
    def _plain_stages(self) -> list[Stage]:
        """An iteration in the plain order: one half-sweep at a time."""
        stages = []
        for colour in (RED, BLACK):
            for group in self._groups:
                boundary = [boxes.intersect(layer, box) for layer in self._boundary for box in group]
                interior = [boxes.intersect(self._interior, box) for box in group]
                works = self._relax.work("boundary", boundary, colour), self._relax.work("interior", interior, colour)
                stages.append(Stage(colour, *works))
        return stages

    @recorded()
    def _plain_iteration(self, verbs: Verbs, reduction: Transfer | None) -> None:
        self._half_sweeps(verbs, self._plain_stages, reduction)

    def _take_pass(self, count: int, first_colour: int, reduction: Transfer | None = None) -> None:
        """Take ``count`` iterations in one pass over memory."""
        if (count, first_colour) not in self._passes:
            self._passes[count, first_colour] = Pass(self.board, self._relax, 2 * count, first_colour)
        one_pass = self._passes[count, first_colour]
        self._half_sweeps(self.engine, [one_pass.first_stage], reduction)
        self._rest_of_pass(one_pass, one_pass.pieces())  # which the overlap model has just decided

    @recorded()
    def _rest_of_pass(self, verbs: Verbs, one_pass: Pass, pieces: int) -> None:
        self._half_sweeps(verbs, one_pass.later_stages(pieces))
        for seam in one_pass.seams(pieces):
            verbs.compute(seam)


def _thickness(board: Checkerboard) -> int:
    """The fewest points that the block has for each cut, be the cut between threads or between ranks."""
    lengths = board.partition.local_shape
    thickness = lengths[0] // board.engine.slots
    for length, sides in zip(lengths, board.open_sides(1), strict=True):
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
