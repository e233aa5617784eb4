"""One red-black iteration: which points are relaxed when, and what travels meanwhile.

A colour's boundary is relaxed first, and is sent while the interior is relaxed. A block that fits in
cache does just that for red, and then for black. A larger one would then cross memory twice, so its core
takes both colours in one pass, half of it behind each exchange::

    red boundary and rim | send red   + first half of the core
    black boundary       | send black + second half of the core, the black rim, and the seams

The rim is the layer under the boundary, and the seams are the black points beside each cut through the
core. Every point sees the same neighbours as in the plain order, so the bits are the same.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..layout import boxes
from ..layout.boxes import Box
from ..layout.checkerboard import BLACK, RED, Checkerboard, box_table
from ..layout.ghosts import open_sides
from ..runtime.engine import Work
from ..runtime.network import Transfer
from ..runtime.transfers import Exchange
from . import kernels
from .coefficients import Coefficients

ONE_PASS_POINTS = 2**19
"""Blocks of at least this many points take both colours in one pass."""

_TILE_BYTES = 2**18  # of a plane, so that the few planes in use stay in the last-level cache


class _Part(NamedTuple):
    """What one part of a piece of work did."""

    red: float
    black: float
    seams: tuple[Box, ...]


class Sweeps:
    """Relaxes the field ``x`` towards the solution of ``A x = b``."""

    def __init__(self, board: Checkerboard, coefficients: Coefficients) -> None:
        self.x, self.b = board.allocate(), board.allocate()
        self._engine = board.engine
        self._relax = relax = _Relax(self.x, self.b, coefficients)
        self._exchanges = [board.exchange(self.x, colour) for colour in (RED, BLACK)]
        self._everything = relax.work("residual", [board.box], [board.box])
        layout = board.layout
        boundary, inside = boxes.peel(board.box, open_sides(layout, 1))
        self._measures = [relax.work("residual", region, region) for region in ([inside], boundary)]
        groups = _groups(board)
        self._stages: list[tuple[Work, Exchange, Work]] = []
        self._rim: tuple[Box, ...] = ()

        if len(groups) == 1 and layout.ndim > 1 and boxes.volume(inside) >= ONE_PASS_POINTS:
            rim, core = boxes.peel(inside, open_sides(layout, 1))
            self._rim = tuple(rim)
            firsts = relax.work("boundary", boundary + rim, []), relax.work("boundary", [], boundary)
            for colour, first in enumerate(firsts):
                self._stages.append(
                    (first, self._exchanges[colour], relax.both(core, boxes.cut(core, colour, 2)))
                )
            return
        for colour, group in itertools.product((RED, BLACK), groups):
            regions = (
                [boxes.intersect(a, b) for a in region for b in group] for region in (boundary, [inside])
            )
            first, second = (
                relax.work(name, *((region, []) if colour == RED else ([], region)))
                for name, region in zip(("boundary", "interior"), regions, strict=True)
            )
            self._stages.append((first, self._exchanges[colour], second))

    def iterate(self, omega: float, beside: Transfer | None = None) -> tuple[float, float]:
        """Relax every point once. ``beside`` is a transfer to carry out along with the first exchange.

        Returns this rank's sums of the squared residuals that red and black points had when relaxed.
        """
        engine = self._engine
        self._relax.omega = omega
        parts: list[_Part] = []
        for stage in self._stages:
            boundary, exchange, interior = stage
            parts += engine.compute(boundary)
            engine.start(exchange, interior.cost)
            if beside:
                engine.start(beside, interior.cost)
            parts += engine.compute(interior)
            if stage is self._stages[-1] and (rest := sum((part.seams for part in parts), self._rim)):
                parts += engine.compute(self._relax.seams(rest))
            engine.finish(exchange)
            if beside:
                engine.finish(beside)
                beside = None
        return sum(part.red for part in parts), sum(part.black for part in parts)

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
        return returned, sum(part.red + part.black for part in parts + engine.compute(boundary))

    def residual(self) -> float:
        """This rank's sum of the squares of ``b - A x``, from a pass with omega = 0, which changes nothing."""
        self._relax.omega = 0.0
        return sum(part.red + part.black for part in self._engine.compute(self._everything))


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
    """Makes work out of the relaxation kernel."""

    def __init__(self, x: np.ndarray, b: np.ndarray, coefficients: Coefficients) -> None:
        self._x, self._b, self._coefficients = x, b, coefficients
        self._tile = max(_TILE_BYTES // (2 * x.strides[2]), 8)
        self._seams: dict[tuple[Box, ...], Work] = {}
        self.omega = 1.0

    def _run(self, reds: np.ndarray, blacks: np.ndarray, seams: tuple[Box, ...] = ()) -> _Part:
        arguments = self._coefficients.arguments
        return _Part(
            *kernels.relax(self._x, self._b, *arguments, self.omega, reds, blacks, self._tile), seams
        )

    def work(self, name: str, red: Sequence[Box], black: Sequence[Box]) -> Work:
        """Work on the red points of some boxes, or the black ones; or on both, if omega is zero."""

        @functools.cache
        def tables(part: int, parts: int) -> tuple[np.ndarray, np.ndarray]:
            table = box_table(boxes.cut(box, part, parts) for box in red or black)
            none = table[:, [0, 0, 2, 2, 4, 4]].copy()
            return table if red else none, table if black else none

        cost = (boxes.volume(*red) + boxes.volume(*black)) / 2
        return Work(name, lambda part, parts, slot: self._run(*tables(part, parts)), cost)

    def both(self, core: Box, half: Box) -> Work:
        """Work on both colours of half of the core. It leaves the black points beside each cut."""

        @functools.cache
        def tables(part: int, parts: int) -> tuple[np.ndarray, np.ndarray, tuple[Box, ...]]:
            piece = boxes.cut(half, part, parts)
            cuts = [
                (start > first, stop < last) for (start, stop), (first, last) in zip(piece, core, strict=True)
            ]
            seams, black = boxes.peel(piece, cuts)
            reds = box_table([piece])
            blacks = box_table([black]) if boxes.volume(black) else reds[:, [0, 0, 2, 2, 4, 4]].copy()
            return reds, blacks, tuple(seams)

        return Work("interior", lambda part, parts, slot: self._run(*tables(part, parts)), boxes.volume(half))

    def seams(self, region: tuple[Box, ...]) -> Work:
        if region not in self._seams:
            self._seams[region] = self.work("interior", [], region)
        return self._seams[region]
