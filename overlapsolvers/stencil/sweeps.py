"""Red-black iterations: which points are relaxed when, and what travels meanwhile.

A colour's boundary is relaxed first, and is sent while the interior is relaxed. A block that fits in cache
does just that, for red and then for black. A larger one would cross memory twice an iteration, so it takes
several half-sweeps in one pass. Here is a pass of four, with a neighbour on the left and two threads::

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
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..layout import boxes
from ..layout.boxes import Box
from ..layout.checkerboard import BLACK, RED, Checkerboard, lift
from ..layout.ghosts import open_sides
from ..runtime.engine import Work, span
from ..runtime.mpi import MPI
from ..runtime.network import Transfer
from . import kernels
from .coefficients import Coefficients

ONE_PASS_POINTS = 2**19
"""Blocks of at least this many points take several half-sweeps in one pass."""
PLANES_PER_ITERATION = 32
"""A pass takes one iteration for so many planes of a thread's piece, so that the seams stay small."""
MOST_ITERATIONS = 4

_TILE_BYTES = 2**16  # of a plane, so that the few planes in use stay in the last-level cache

Stack = dict[int, Box]
"""The box that each half-sweep of a pass relaxes."""


class _Stage(NamedTuple):
    colour: int
    boundary: Work
    interior: Work


class Sweeps:
    """Relaxes the field ``x`` towards the solution of ``A x = b``. The constructor is collective."""

    def __init__(self, board: Checkerboard, coefficients: Coefficients, fields: Sequence[np.ndarray] = ()) -> None:
        self.x, self.b = fields or [vector.stored for vector in board.vectors(2)]
        self._engine = board.engine
        self._relax = relax = _Relax(self.x, self.b, coefficients)
        self._exchanges = [board.exchange(self.x, colour) for colour in (RED, BLACK)]
        boundary, inside = boxes.peel(board.box, open_sides(board.layout, 1))
        self._everything, *self._measures = (
            relax.work("residual", region, RED, BLACK) for region in ([board.box], [inside], boundary)
        )
        groups = _groups(board)
        large = boxes.volume(board.box) >= ONE_PASS_POINTS
        fused = large and len(groups) == 1 and board.layout.ndim > 1
        mine = min(max(_thickness(board) // PLANES_PER_ITERATION, 1), MOST_ITERATIONS) if fused else 1
        self.stride = int(self._engine.reduce([mine if boxes.volume(board.box) else MOST_ITERATIONS], MPI.MIN)[0])
        """The most iterations that `iterate` can take at once, on every rank."""
        self._passes = [_Pass(board, relax, 2 * n) for n in range(1, self.stride + 1)] if fused else []
        self._alone = not (large or len(groups) > 1 or any(map(any, open_sides(board.layout, 1))))
        self._stack = functools.cache(lambda count: _table([dict.fromkeys(range(2 * count), board.box)]))
        self._groups = len(groups)
        self._plain = [
            _Stage(
                colour,
                relax.work("boundary", [boxes.intersect(a, b) for a in boundary for b in group], colour),
                relax.work("interior", [boxes.intersect(inside, b) for b in group], colour),
            )
            for colour, group in itertools.product((RED, BLACK), groups)
        ]

    def iterate(
        self, omega: float, count: int = 1, beside: Transfer | None = None, *, backward: bool = False
    ) -> np.ndarray:
        """Take ``count`` iterations. ``beside`` is a transfer to carry out along with the first exchange.

        Returns, for each iteration and colour, this rank's sum of the squared residuals that the points had
        when they were relaxed.
        """
        engine = self._engine
        fused = self._passes[count - 1] if self._passes else None
        self._relax.omega, self._relax.flip = omega, int(backward and bool(fused))
        stages = fused.stages if fused else self._plain[:: -1 if backward else 1] * count
        sums = np.zeros(2 * MOST_ITERATIONS)
        for stage in stages:
            exchange, interior = self._exchanges[stage.colour ^ self._relax.flip], stage.interior
            parts = engine.compute(stage.boundary)
            engine.start(exchange, interior.cost)
            if beside:
                engine.start(beside, interior.cost)
            parts += engine.compute(interior)
            engine.finish(exchange)
            if beside:
                engine.finish(beside)
                beside = None
            for part in parts:
                sums += part
        for seam in fused.seams() if fused else ():
            sums += sum(engine.compute(seam))
        return sums.reshape(-1, 2)[:count]

    def smooth(self, omega: float, count: int, *, backward: bool = False) -> None:
        """Take iterations for multigrid. ``backward`` mirrors their order, and follows a change to all of x."""
        if self._alone:  # a small block with no neighbour takes them in one call
            self._relax.omega, self._relax.flip = omega, int(backward)
            table = self._stack(count)
            self._engine.compute(Work("smooth", lambda part, *_: part or self._relax.run(table), self.x.size > 0))
            return
        for exchange in self._exchanges[: self._groups] if backward else ():
            self._engine.move(exchange)
        for done in range(0, count, self.stride):
            self.iterate(omega, min(self.stride, count - done), backward=backward)

    def restart(self, meanwhile: Callable[[], float] = float) -> tuple[float, float]:
        """Fill the ghosts of a new ``x``, hidden behind ``meanwhile()``, which may fill ``b``.

        Returns what that returned, and this rank's sum of the squares of ``b - A x``.
        """
        engine = self._engine
        interior, boundary = self._measures
        self._relax.omega = 0.0
        for exchange in self._exchanges:
            engine.start(exchange, interior.cost)
        returned = meanwhile()
        parts = engine.compute(interior)
        for exchange in self._exchanges:
            engine.finish(exchange)
        return returned, float(np.sum(parts + engine.compute(boundary)))

    def residual(self) -> float:
        """This rank's sum of the squares of ``b - A x``, from a pass with omega = 0, which changes nothing."""
        self._relax.omega = 0.0
        return float(np.sum(self._engine.compute(self._everything)))


def _thickness(board: Checkerboard) -> int:
    """The points between one cut and the next, be it a thread's or a neighbour's."""
    lengths = board.layout.local_shape
    between = [n // sum(sides) for n, sides in zip(lengths, open_sides(board.layout, 1), strict=True) if any(sides)]
    return min([lengths[0] // board.engine.slots, *between])


def _groups(board: Checkerboard) -> list[list[Box]]:
    """Regions in which no two points of one colour are neighbours.

    That is the whole block, unless a periodic axis has an odd length: its last plane then touches its
    first, of the same colour, and is relaxed in a stage of its own. Where two such planes cross, the
    points touch the second group and not the first, so two groups are enough.
    """
    layout = board.layout
    groups: list[list[Box]] = [[board.box]]
    for axis, (length, periodic) in enumerate(zip(layout.shape, layout.periodic, strict=True)):
        if periodic and length % 2 and length > 1:
            stop = layout.local_shape[axis]
            last = stop - (layout.slices[axis].stop == length and stop > 0)
            same, other = groups[0], groups[1] if len(groups) > 1 else []
            groups = [
                [boxes.with_range(box, axis, 0, last) for box in stay]
                + [boxes.with_range(box, axis, last, stop) for box in move]
                for stay, move in ((same, other), (other, same))
            ]
    return groups


class _Relax:
    """Makes work out of the relaxation kernel. Each part returns its sums of squares by half-sweep."""

    def __init__(self, x: np.ndarray, b: np.ndarray, coefficients: Coefficients) -> None:
        self._x, self._b, self._coefficients = x, b, coefficients
        self._tile = max(_TILE_BYTES // (2 * x.strides[2]), 2)
        self.omega, self.flip = 1.0, 0

    def run(self, table: np.ndarray) -> np.ndarray:
        sums = np.zeros(2 * MOST_ITERATIONS)
        kernels.relax(self._x, self._b, *self._coefficients.arguments, self.omega, self.flip, table, self._tile, sums)
        return sums

    def work(self, name: str, region: Sequence[Box], *levels: int) -> Work:
        """One half-sweep over some boxes; or, if omega is zero, several."""

        @functools.cache
        def table(part: int, parts: int) -> np.ndarray:
            return _table([dict.fromkeys(levels, boxes.cut(box, part, parts)) for box in region])

        return Work(name, lambda part, parts, _: self.run(table(part, parts)), boxes.volume(*region) * len(levels) / 2)


def _table(stacks: Sequence[Stack]) -> np.ndarray:
    table = np.zeros((len(stacks), 1 + max((max(stack) for stack in stacks), default=0), 6), np.int64)
    for rows, stack in zip(table, stacks, strict=True):
        for level, box in stack.items():
            rows[level] = np.ravel(lift(box, (0, 1))) if boxes.volume(box) else 0
    return table


class _Pass:
    """The work of one pass of ``depth`` half-sweeps."""

    def __init__(self, board: Checkerboard, relax: _Relax, depth: int) -> None:
        self._block, self._relax, self._depth = board.box, relax, depth
        bands = [boxes.peel(board.box, open_sides(board.layout, depth - level)) for level in range(depth)]
        self._within = [inside for _, inside in bands]
        self._pieces = 1
        self._tables: dict[tuple[int, int, int, int], np.ndarray] = {}
        self._seams: dict[int, list[Work]] = {}
        self.stages = [
            _Stage(
                level % 2,
                relax.work("boundary", band, level),
                Work("interior", functools.partial(self._interior, level), boxes.volume(self._within[0]) / 2),
            )
            for level, (band, _) in enumerate(bands)
        ]

    def _trapezoid(self, piece: int, level: int) -> tuple[list[Box], Box]:
        """What a half-sweep leaves of a piece, and what it takes."""
        box = boxes.cut(self._within[0], piece, self._pieces)
        pairs = zip(box, self._block, strict=True)
        return boxes.peel(box, [(level * (a > first), level * (b < last)) for (a, b), (first, last) in pairs])

    def _interior(self, stage: int, part: int, parts: int, slot: int) -> np.ndarray:
        """Carry the sweep of some trapezoids one stage further along axis 0."""
        if stage == 0:
            self._pieces = parts  # later stages keep to these pieces, however they are shared out
        key = stage, self._pieces, part, parts
        if key not in self._tables:
            stacks = []
            for piece in range(*span(self._pieces, part, parts)):
                levels = {level: self._trapezoid(piece, level)[1] for level in range(self._depth)}
                first, last = levels[0][0]
                start, stop = (first + n for n in span(last - first + self._depth - 1, stage, self._depth))
                stacks.append(
                    {
                        level: boxes.intersect(box, boxes.with_range(box, 0, start - level, stop - level))
                        for level, box in levels.items()
                    }
                )
            self._tables[key] = _table(stacks)
        return self._relax.run(self._tables[key])

    def seams(self) -> list[Work]:
        """What the boundary and the trapezoids have left, half-sweep by half-sweep."""
        if self._pieces not in self._seams:
            works = []
            for level in range(1, self._depth):
                inside, core = self._within[level], self._within[0]
                region = [inside]
                if boxes.volume(core):
                    region = boxes.peel(inside, [(a - p, q - b) for (p, q), (a, b) in zip(inside, core, strict=True)])[
                        0
                    ]
                    region += [box for piece in range(self._pieces) for box in self._trapezoid(piece, level)[0]]
                works.append(self._relax.work("seams", region, level))
            self._seams[self._pieces] = works
        return self._seams[self._pieces]
