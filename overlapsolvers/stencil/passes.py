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

2. Relax the *seams* ``.`` that are left: half-sweep by half-sweep if threads share them, and else as wavefronts too.

Every point sees the same values of its neighbours as in the plain order, so the bits are the same.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .. import boxes
from ..boxes import Box, on_three_axes, span
from ..runtime.arguments import Cell
from ..runtime.host.cores import LARGE_CACHE, own_cache_bytes
from ..runtime.work import Work
from . import kernels
from .checkerboard import RED, Checkerboard
from .coefficients import Coefficients

MOST_ITERATIONS = 4
"""The most iterations in one pass. Each is two half-sweeps."""

# The most of a plane that the wavefront takes at once, so that the few planes in use stay in cache.
_TILE_BYTES = 2**17
_TILE_ROWS = 32

_THICK_PIECE = 8  # planes

Stack = dict[int, Box]
"""For some half-sweeps of a pass, by their numbers, the box that each relaxes."""


class Stage(NamedTuple):
    """The work around one exchange: the ``boundary`` goes before it, and the ``interior`` hides it."""

    colour: int
    boundary: Work
    interior: Work


def _tile_rows(row_bytes: int) -> np.ndarray:
    """The rows in a tile of the wavefront, for each form of the coefficients.

    A tile normally stays in the cache that the cores share. With varying coefficients a point has about eight numbers,
    and that cache is then the limit. So where a core's own cache is large, the tile is cut to fit there instead.
    """
    rows = np.full(3, min(max(_TILE_BYTES // row_bytes, 2), _TILE_ROWS))
    planes = 2 * MOST_ITERATIONS + 1
    fitting = own_cache_bytes() // (planes * 8 * row_bytes)
    if own_cache_bytes() >= LARGE_CACHE and fitting >= 4:  # thinner tiles would read too many rows twice
        rows[kernels.VARYING] = min(fitting, rows[kernels.VARYING])
    return rows


class Relax:
    """Makes `Work` out of the relaxation kernel, for one ``A x = b``. Nothing here communicates.

    The work reads ``omega`` when it runs, so it can be made once and kept.
    """

    def __init__(self, x: np.ndarray, b: np.ndarray, coefficients: Coefficients, omega: Cell, most_parts: int) -> None:
        self._omega = omega
        self._arguments = x, b, *coefficients.arguments, omega
        self._tiles = _tile_rows(row_bytes=2 * x.strides[2])  # both colours
        self._sums = np.zeros((most_parts, 2 * MOST_ITERATIONS))

    def begin(self, omega: float) -> None:
        """Set omega, and begin `sums` anew."""
        self._omega.set(omega)
        self._sums.fill(0.0)

    def sums(self) -> np.ndarray:
        """For each number of a half-sweep, the sum of the squares of the residuals that its works have met."""
        return self._sums.sum(axis=0)

    def of_stacks(self, name: str, stacks: Callable[[int, int], list[Stack]], first_colour: int, cost: float) -> Work:
        """Each part relaxes its ``stacks(part, parts)``. ``first_colour`` is that of half-sweeps 0, 2, 4, ..."""
        tiles, sums = self._tiles, self._sums

        def share(part: int, parts: int) -> tuple[np.ndarray, ...]:
            return stack_table(stacks(part, parts)), tiles, sums[part]

        return Work(name, kernels.relax, (*self._arguments, first_colour), over=share, cost=cost)

    def work(self, name: str, region: Sequence[Box], *half_sweeps: int, first_colour: int = RED) -> Work:
        """The work of one half-sweep over some boxes. Several are right only if omega is zero, so that x stays."""

        def stacks(part: int, parts: int) -> list[Stack]:
            return [dict.fromkeys(half_sweeps, boxes.cut(box, part, parts)) for box in region]

        return self.of_stacks(name, stacks, first_colour, cost=boxes.volume(*region) * len(half_sweeps) / 2)

    def whole_iterations(self, box: Box, count: int, first_colour: int) -> Work:
        """Several iterations over a small box with no neighbour, in one call of the kernel. One part does it all."""
        stack = dict.fromkeys(range(2 * count), box)
        return self.of_stacks("smooth", lambda part, _: [] if part else [stack], first_colour, cost=1)


def stack_table(stacks: Sequence[Stack]) -> np.ndarray:
    """Stacks as the kernel takes them: ``table[n, h]`` is the box of half-sweep ``h`` in stack ``n``, or zeros."""
    last_half_sweep = max(map(max, stacks), default=0)
    table = np.zeros((len(stacks), last_half_sweep + 1, 6), np.int64)
    for n, stack in enumerate(stacks):
        for half_sweep, box in stack.items():
            if boxes.volume(box):
                table[n, half_sweep] = sum(on_three_axes(box, (0, 1)), ())
    return table


class Pass:
    """The work of one pass of ``depth`` half-sweeps, which `RedBlackSweeps` runs. Nothing here communicates.

    What the first boundary leaves of the block is cut into *pieces* for the threads, with a trapezoid on each. The
    overlap model decides how many parts the first stage has. The later ones keep to its pieces, however shared.
    """

    def __init__(self, board: Checkerboard, relax: Relax, depth: int, first_colour: int) -> None:
        self._relax = relax
        self._first_colour = first_colour
        self._boundaries: list[Work] = []
        insides = []
        for half_sweep in range(depth):
            boundary, inside = boxes.peel(board.box, board.open_sides(depth - half_sweep))
            self._boundaries.append(relax.work("boundary", boundary, half_sweep, first_colour=first_colour))
            insides.append(inside)
        # Each cut costs a seam, so a thread gets two pieces only if they are thick.
        self._threads = threads = board.engine.slots
        pieces_each = 2 if board.block_shape[0] >= 2 * threads * _THICK_PIECE else 1
        self._shapes = _Trapezoids(board.box, tuple(insides), pieces_each * threads, rows_wrap=board.period > 0)
        self._first_interior = self._interior(0, None)
        self.first_stage = Stage(first_colour, self._boundaries[0], self._first_interior)
        """Step 1 for the first half-sweep: its boundary, and one slice of the trapezoids."""

    def pieces(self) -> int:
        """How many pieces the first stage has had, when it was last done."""
        return self._shapes.pieces_for(self._first_interior.parts) if self._first_interior.cost else 1

    def later_stages(self, pieces: int) -> list[Stage]:
        """Step 1 for the other half-sweeps."""
        return [
            Stage((self._first_colour + stage) % 2, self._boundaries[stage], self._interior(stage, pieces))
            for stage in range(1, len(self._boundaries))
        ]

    def seams(self, pieces: int) -> list[Work]:
        """Step 2: what the boundaries and the trapezoids have left, for each half-sweep but the first."""
        if self._threads == 1 and pieces == 1 and (stacks := self._shapes.seam_stacks()):
            cost = boxes.volume(*(box for stack in stacks for box in stack.values())) / 2
            return [self._relax.of_stacks("seams", lambda part, _: [] if part else stacks, self._first_colour, cost)]
        return [self._seam(pieces, half_sweep) for half_sweep in range(1, len(self._boundaries))]

    def _seam(self, pieces: int, half_sweep: int) -> Work:
        """One half-sweep's seams. They are thin, so those of a piece are cut only if there are threads to spare."""
        by_piece = [self._shapes.left_out(piece, pieces, half_sweep) for piece in range(pieces)]
        margins = self._shapes.margins(half_sweep)

        def stacks(part: int, parts: int) -> list[Stack]:
            cuts = max(parts // pieces, 1)
            own = [boxes.cut(box, part, parts) for box in margins]
            for n in range(*span(pieces * cuts, part, parts)):
                own += [boxes.cut(box, n % cuts, cuts) for box in by_piece[n // cuts]]
            return [{half_sweep: box} for box in own]

        cost = boxes.volume(*margins, *itertools.chain(*by_piece)) / 2
        return self._relax.of_stacks("seams", stacks, self._first_colour, cost)

    def _interior(self, stage: int, fixed_pieces: int | None) -> Work:
        """Step 1b: each part takes one slice of the trapezoids that fall to it."""
        shapes = self._shapes

        def stacks(part: int, parts: int) -> list[Stack]:
            pieces = fixed_pieces or shapes.pieces_for(parts)
            return [shapes.slice(n, pieces, stage) for n in range(*span(pieces, part, parts))]

        return self._relax.of_stacks("interior", stacks, self._first_colour, cost=boxes.volume(shapes.insides[0]) / 2)


class _Trapezoids(NamedTuple):
    """The geometry of the picture at the top of this file."""

    block: Box
    insides: tuple[Box, ...]
    """For each half-sweep, what its boundary leaves of the block."""
    most_pieces: int
    rows_wrap: bool

    def pieces_for(self, parts: int) -> int:
        return min(parts, self.most_pieces)

    def slice(self, piece: int, pieces: int, stage: int) -> Stack:
        """One stage's slice of a trapezoid. Slices follow each other along z or y, whichever is longer."""
        depth = len(self.insides)
        trapezoid = [self._layer(piece, pieces, half_sweep)[1] for half_sweep in range(depth)]
        base = trapezoid[0]
        axis = int(np.argmax(boxes.extents(base)[:-1]))
        base_start, base_stop = base[axis]
        wavefront_steps = base_stop - base_start + depth - 1  # the last half-sweep lags by depth - 1
        start, stop = span(wavefront_steps, stage, depth)
        stack = {}
        for half_sweep, box in enumerate(trapezoid):
            origin = base_start - half_sweep
            stack[half_sweep] = boxes.intersect(box, boxes.with_range(box, axis, origin + start, origin + stop))
        return stack

    def seam_stacks(self) -> list[Stack]:
        """The seams round a lone trapezoid, as one stack for each side; or none, if those of two sides meet.

        A side's seam has the corners that it shares with the later axes' seams, so it must come after those.
        """
        tops = [self._layer(0, 1, half_sweep)[1] for half_sweep in range(len(self.insides))]
        if not boxes.volume(tops[-1]):
            return []
        stacks: dict[tuple[int, int], Stack] = {}
        for half_sweep, (rest, top) in enumerate(zip(self.insides, tops, strict=True)):
            for axis, ((start, stop), (top_start, top_stop)) in enumerate(zip(rest, top, strict=True)):
                for side, ends in enumerate(((start, top_start), (top_stop, stop))):
                    if ends[0] < ends[1]:
                        stacks.setdefault((axis, side), {})[half_sweep] = boxes.with_range(rest, axis, *ends)
                rest = boxes.with_range(rest, axis, top_start, top_stop)
        return [stacks[side] for side in sorted(stacks, reverse=True)]

    def margins(self, half_sweep: int) -> list[Box]:
        """The seams that the boundary has given up since the first half-sweep."""
        inside = self.insides[half_sweep]
        all_pieces = self.insides[0]
        if not boxes.volume(all_pieces):
            return [inside]
        margins = [
            (inner_start - start, stop - inner_stop)
            for (start, stop), (inner_start, inner_stop) in zip(inside, all_pieces, strict=True)
        ]
        return boxes.peel(inside, margins)[0]

    def left_out(self, piece: int, pieces: int, half_sweep: int) -> list[Box]:
        """The seams that a trapezoid has given up."""
        return self._layer(piece, pieces, half_sweep)[0] if boxes.volume(self.insides[0]) else []

    @functools.lru_cache(maxsize=256)  # noqa: B019  # each stage asks again, and a key is a few numbers
    def _layer(self, piece: int, pieces: int, half_sweep: int) -> tuple[list[Box], Box]:
        """What a half-sweep leaves of a piece for the seams, and the box that it relaxes."""
        box = boxes.cut(self.insides[0], piece, pieces)
        margins = []
        for (start, stop), (block_start, block_stop) in zip(box, self.block, strict=True):
            low = half_sweep if start > block_start else 0  # a piece reaches the block's edge only at a wall
            high = half_sweep if stop < block_stop else 0
            margins.append((low, high))
        if self.rows_wrap and box[-1] != self.block[-1]:  # or where the rows join up, beside another piece
            margins[-1] = (half_sweep, half_sweep)
        return boxes.peel(box, margins)
