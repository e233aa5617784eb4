"""The levels, and the V-cycle over them."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from ...layout import boxes
from ...layout.checkerboard import Checkerboard, lift
from ...layout.redistribute import Redistribute
from ...layout.vectors import Vector
from ...runtime.engine import Work
from .. import kernels
from ..coefficients import Coefficients
from ..stencil import Stencil
from ..sweeps import Sweeps
from . import operator, plan

SWEEPS = 2
"""Before the coarse correction, and in the reverse order after it, which keeps the cycle symmetric."""
OMEGA = 1.15
"""For diffusion in two or three dimensions, a little over-relaxation smooths best (Yavneh 1996)."""


class _Level:
    """A level's fields, and the moves between it and the next coarser one."""

    def __init__(self, board: Checkerboard, coefficients: Coefficients, step: plan.Step) -> None:
        self.board, self.coefficients, self.step, layout = board, coefficients, step, board.layout
        mine = zip(step.edges, layout.slices, step.merged.slices, strict=True)
        self._edges = lift([e[own.start : own.stop + 1] - fine.start for e, fine, own in mine], np.arange(2))
        self._rows = tuple((0, len(edges) - 1) for edges in self._edges[:2])
        self._scratch = board.engine.zeros((board.engine.slots, 2, board.shape[3] + 16), board.dtype)
        self._merged = self.coarse = board.engine.zeros(step.merged.local_shape, board.dtype)
        self._moves = None
        if step.coarse is not step.merged:
            ends = step.merged, step.coarse
            self._moves = Redistribute(*ends, dtype=board.dtype), Redistribute(*ends[::-1], dtype=board.dtype)
            self.coarse = np.zeros(step.coarse.local_shape, board.dtype)

    def restrict(self, x: np.ndarray, b: np.ndarray) -> None:
        """Sum the residual over each coarse cell, into ``coarse``."""
        self._compute("restrict", kernels.restrict, x, b, *self.coefficients.arguments)
        if self._moves:
            self._moves[0](self._merged, self.coarse)

    def prolong(self, x: np.ndarray) -> None:
        """Add each value of ``coarse`` to its fine cells."""
        if self._moves:
            self._moves[1](self.coarse, self._merged)
        self._compute("prolong", kernels.prolong, x, self.board.parity)

    def _compute(self, name: str, kernel: Callable[..., None], *arguments: object) -> None:
        block = self._merged.reshape(lift(self._merged.shape, 1))

        def run(part: int, parts: int, slot: int) -> None:
            kernel(*arguments, block, self._edges, self._scratch[slot], boxes.cut(self._rows, part, parts))

        self.board.engine.compute(Work(name, run, boxes.volume(self.board.box)))


class Hierarchy:
    """An approximate inverse of a `Stencil`, which is symmetric and definite if that is. Collective."""

    def __init__(self, A: Stencil) -> None:
        self._A = A
        self._layers: list[plan.Layers] = []
        self._levels: list[_Level] = []
        self._smoothers: list[Sweeps] = []
        """Of the levels below the finest, whose fields are the caller's."""
        self._finest: dict[int, Sweeps] = {}

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [self._A.layout.shape, *(level.step.coarse.shape for level in self._levels)]

    def refresh(self) -> None:
        """Work out the coarse operators. The levels stay, unless the new couplings call for others."""
        A = self._A
        sign = -1.0 if A._survey.least_diagonal == -A._survey.largest_diagonal else 1.0
        current, large = operator.of_stencil(A, sign), A._survey.largest_diagonal or 1.0
        layers = plan.layers(current)
        if not self._levels or not all(map(plan.Layers.like, layers, self._layers)):
            self._build(layers)
        flow = max(axis.skew / axis.coupling if axis.coupling else 0 for axis in A._survey.axes)
        self._omega = OMEGA if flow < 1e-3 and A.layout.ndim > 1 else 1.0
        for level, below in zip(self._levels, [*self._levels[1:], None], strict=True):
            for axis, edges in enumerate(level.step.edges):
                if len(edges) <= len(layers[axis].widths):
                    current = operator.merged(current, axis, edges, layers[axis].widths)
                    layers[axis] = layers[axis].merged(edges)
            if level.step.coarse is not level.step.merged:
                current = current.moved(Redistribute(level.step.merged, level.step.coarse))
            if below:
                below.coefficients.store(sign * current.center(large), *current.couplings(sign))
        mine = all(current.layout.local_shape)
        self._inverse = sign * _inverse(current.dense(large), A.singular) if mine else np.zeros((0, 0))

    def _build(self, layers: list[plan.Layers]) -> None:
        A, self._layers, self._levels, self._smoothers = self._A, list(layers), [], []
        board, coefficients = A._storage, A._coefficients
        for step in plan.steps(A.layout, layers):
            if self._levels:
                board = Checkerboard(self._levels[-1].step.coarse, A.dtype)
                self._smoothers.append(Sweeps(board, coefficients := Coefficients(board)))
            self._levels.append(_Level(board, coefficients, step))

    def plan(self, source: Vector, target: Vector) -> Callable[[], None]:
        """What sets ``target`` to one cycle's answer for the right-hand side ``source``."""
        if (key := source.flat.ctypes.data) not in self._finest:
            self._finest[key] = Sweeps(self._A._storage, self._A._coefficients, (target.stored, source.stored))
        return functools.partial(self._cycle, 0, self._finest[key])

    def _cycle(self, depth: int, smoother: Sweeps) -> None:
        level = self._levels[depth]
        level.board.clear(smoother.x)
        smoother.smooth(self._omega, SWEEPS)
        level.restrict(smoother.x, smoother.b)
        if depth + 1 == len(self._levels):
            level.coarse.flat[:] = self._inverse @ level.coarse.ravel()
        else:
            below, board = self._smoothers[depth], self._levels[depth + 1].board
            board.split(level.coarse, below.b)
            self._cycle(depth + 1, below)
            board.merge(below.x, level.coarse)
        level.prolong(smoother.x)
        smoother.smooth(self._omega, SWEEPS, backward=True)


def _inverse(matrix: np.ndarray, singular: bool) -> np.ndarray:
    """Of the coarsest level. A singular one is made regular by a term that acts on constants alone."""
    roots = np.sqrt(np.abs(matrix.diagonal()))
    scales = np.outer(roots, roots)
    return np.linalg.inv(matrix / scales + singular * scales / (roots @ roots) + 1e-15 * np.eye(len(roots))) / scales
