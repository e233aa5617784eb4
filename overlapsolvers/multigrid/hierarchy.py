"""The levels, and the V-cycle over them. On each level, from x = 0:

1. Smooth: two red-black sweeps, which leave an error that varies slowly.
2. Restrict: sum the residual over the cells of each coarse cell, to get the next level's b.
3. Solve that level: by this same cycle, or on the coarsest by a dense inverse.
4. Prolong: add each coarse value to its fine cells.
5. Smooth again, in the reverse order, which keeps the cycle symmetric.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .. import boxes
from ..boxes import on_three_axes
from ..layout.all_to_all import between_blocks
from ..linalg import preconditioner
from ..linalg.preconditioner import Scales
from ..linalg.space import Vector
from ..runtime.work import Work
from ..stencil.checkerboard import Checkerboard
from ..stencil.coefficients import Coefficients
from ..stencil.operator import StencilOperator
from ..stencil.sweeps import Sweeps
from . import conductances, kernels, plan

SWEEPS = 2
"""Before the coarse correction, and in the reverse order after it, which keeps the cycle symmetric."""
OMEGA = 1.15
"""For diffusion in two or three dimensions, a little over-relaxation smooths best (Yavneh 1996)."""


class _Level:
    """A level's fields, and the moves between it and the next coarser one."""

    def __init__(self, board: Checkerboard, coefficients: Coefficients, step: plan.Step) -> None:
        self.board, self.coefficients, self.step, partition = board, coefficients, step, board.partition
        mine = zip(step.edges, partition.slices, step.merged.slices, strict=True)
        self._edges = on_three_axes([e[own.start : own.stop + 1] - fine.start for e, fine, own in mine], np.arange(2))
        self._rows = tuple((0, len(edges) - 1) for edges in self._edges[:2])
        self._scratch = board.engine.zeros((board.engine.slots, 2, board.shape[3] + 16), board.dtype)
        self._merged = self.coarse = board.engine.zeros(step.merged.local_shape, board.dtype)
        self._moves = None
        if step.coarse is not step.merged:
            ends = step.merged, step.coarse
            self._moves = (
                between_blocks(board.engine, *ends, board.dtype),
                between_blocks(board.engine, *ends[::-1], board.dtype),
            )
            self.coarse = np.zeros(step.coarse.local_shape, board.dtype)

    def restrict(self, x: np.ndarray, b: np.ndarray) -> None:
        """Sum the residual over each coarse cell, into ``coarse``."""
        self._compute("restrict", kernels.restrict, x, b, *self.coefficients.arguments)
        if self._moves:
            self._moves[0].run(self._merged, self.coarse)

    def prolong(self, x: np.ndarray) -> None:
        """Add each value of ``coarse`` to its fine cells."""
        if self._moves:
            self._moves[1].run(self.coarse, self._merged)
        self._compute("prolong", kernels.prolong, x, self.board.parity)

    def _compute(self, name: str, kernel: Callable[..., None], *arguments: object) -> None:
        block = self._merged.reshape(on_three_axes(self._merged.shape, 1))

        def run(part: int, parts: int, slot: int) -> None:
            kernel(*arguments, block, self._edges, self._scratch[slot], boxes.cut(self._rows, part, parts))

        self.board.engine.compute(Work(name, run, boxes.volume(self.board.box)))


class VCycle:
    """One V-cycle, as a `Preconditioner`. It is symmetric and definite if the operator is."""

    scales: Scales | None = None
    calls_user_code = False

    def __init__(self, A: StencilOperator) -> None:
        if not isinstance(A, StencilOperator):
            raise TypeError("preconditioner='multigrid' needs a Stencil, and not a SparseMatrix or a function")
        self._A = A
        self._layers: list[plan.Layers] = []
        self._levels: list[_Level] = []
        self._smoothers: list[Sweeps] = []
        """Of the levels below the finest, whose fields are the caller's."""

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [self._A.partition.shape, *(level.step.coarse.shape for level in self._levels)]

    def refresh(self) -> None:
        """Work out the coarse operators. The levels stay, unless the new couplings call for others."""
        A = self._A
        sign = -1.0 if A.properties.least_diagonal == -A.properties.largest_diagonal else 1.0
        current, large = conductances.of_stencil(A, sign), A.properties.largest_diagonal or 1.0
        layers = plan.layers(current)
        if not self._levels or not all(map(plan.Layers.like, layers, self._layers)):
            self._build(layers)
        flow = max(axis.skew / axis.coupling if axis.coupling else 0 for axis in A.properties.axes)
        self._omega = OMEGA if flow < 1e-3 and A.partition.ndim > 1 else 1.0
        for level, below in zip(self._levels, [*self._levels[1:], None], strict=True):
            for axis, edges in enumerate(level.step.edges):
                if len(edges) <= len(layers[axis].widths):
                    current = conductances.merged(current, axis, edges, layers[axis].widths)
                    layers[axis] = layers[axis].merged(edges)
            if level.step.coarse is not level.step.merged:
                current = current.moved(level.step.coarse)
            if below:
                below.coefficients.store(sign * current.center(large), *current.couplings(sign))
        mine = all(current.partition.local_shape)
        self._inverse = sign * _inverse(current.dense(large), A.singular) if mine else np.zeros((0, 0))

    def _build(self, layers: list[plan.Layers]) -> None:
        A, self._layers, self._levels, self._smoothers = self._A, list(layers), [], []
        board, coefficients = A.space, A.coefficients
        for step in plan.steps(A.partition, layers):
            if self._levels:
                board = Checkerboard(A.engine, self._levels[-1].step.coarse, A.space.dtype)
                coefficients = Coefficients(board)
                x, b = board.vectors(2)
                self._smoothers.append(Sweeps(board, coefficients, x.stored, b.stored))
            self._levels.append(_Level(board, coefficients, step))

    def bind(self, source: Vector, target: Vector) -> Callable[[], None]:
        finest = Sweeps(self._A.space, self._A.coefficients, target.stored, source.stored)
        filled = self._A.space.ghosts(target.stored)

        def apply() -> None:
            self._cycle(0, finest)
            for ghosts in filled:  # the rule of `VectorSpace`
                ghosts.fill(0)

        return apply

    def _cycle(self, depth: int, smoother: Sweeps) -> None:
        level = self._levels[depth]
        level.board.engine.clear(smoother.x)
        smoother.smooth(self._omega, SWEEPS)  # 1
        level.restrict(smoother.x, smoother.b)  # 2
        if depth + 1 == len(self._levels):  # 3
            level.coarse.flat[:] = self._inverse @ level.coarse.ravel()
        else:
            below, board = self._smoothers[depth], self._levels[depth + 1].board
            board.copy_in(level.coarse, below.b)
            self._cycle(depth + 1, below)
            board.copy_out(below.x, level.coarse)
        level.prolong(smoother.x)  # 4
        smoother.smooth(self._omega, SWEEPS, backward=True)  # 5


def _inverse(matrix: np.ndarray, singular: bool) -> np.ndarray:
    """Of the coarsest level. A singular one is made regular by a term that acts on constants alone."""
    roots = np.sqrt(np.abs(matrix.diagonal()))
    scales = np.outer(roots, roots)
    return np.linalg.inv(matrix / scales + singular * scales / (roots @ roots) + 1e-15 * np.eye(len(roots))) / scales


preconditioner.BY_NAME["multigrid"] = VCycle
