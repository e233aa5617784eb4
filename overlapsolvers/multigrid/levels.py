"""A level of the geometric multigrid, for the cycle of ``linalg/cycle.py``.

It smooths by red-black sweeps, or where a flow dominates by those of ``downstream.py``. It restricts by summing the
residual over the cells of each coarse cell, and prolongs by adding each coarse value to its fine cells.

Rows that are coupled to nothing have no part in the coarse levels. They are solved exactly before each smoothing.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .. import boxes
from ..boxes import on_three_axes
from ..layout import arrays
from ..layout.all_to_all import between_blocks
from ..linalg.cycle import Coarsest
from ..runtime.arguments import PerSlot
from ..runtime.verbs import Verbs
from ..runtime.work import Work
from ..stencil.checkerboard import Checkerboard
from ..stencil.checkerboard_kernels import copy_in, copy_out
from ..stencil.coefficients import Coefficients
from ..stencil.sweeps import RedBlackSweeps
from . import downstream, kernels, plan


class FineGrid:
    """A level's operator, and the restriction and prolongation between it and the next coarser level."""

    def __init__(self, board: Checkerboard, coefficients: Coefficients, step: plan.Step) -> None:
        self.board = board
        self.coefficients = coefficients
        engine = board.engine
        own_edges = [
            edges[coarse.start : coarse.stop + 1] - fine.start
            for edges, fine, coarse in zip(step.edges, board.partition.slices, step.merged.slices, strict=True)
        ]
        self._edges = on_three_axes(own_edges, np.arange(2))  # an axis that the grid lacks has one cell
        self._rows = tuple((0, len(edges) - 1) for edges in self._edges[:2])  # all the coarse planes and rows
        self._scratch = PerSlot(list(engine.zeros((engine.slots, 2, board.shape[3] + 16), board.dtype)))
        self._merged = engine.zeros(step.merged.local_shape, board.dtype)
        """The coarse cells over this rank's fine ones."""
        self.coarse = self._merged
        """This rank's block of the coarse level: its b after `restrict`, and its x before `prolong`."""
        self._agglomerates = step.coarse is not step.merged
        if self._agglomerates:
            self._gather = between_blocks(engine, step.merged, step.coarse, board.dtype)
            self._scatter = between_blocks(engine, step.coarse, step.merged, board.dtype)
            self.coarse = np.zeros(step.coarse.local_shape, board.dtype)

    def restrict(self, verbs: Verbs, x: np.ndarray, b: np.ndarray) -> None:
        """Sum the residual over each coarse cell, into ``coarse``."""
        verbs.compute(self._work("restrict", kernels.restrict, x, b, *self.coefficients.arguments))
        if self._agglomerates:
            self._gather.run(self._merged, self.coarse, verbs)

    def prolong(self, verbs: Verbs, x: np.ndarray) -> None:
        """Add each value of ``coarse`` to its fine cells."""
        if self._agglomerates:
            self._scatter.run(self.coarse, self._merged, verbs)
        verbs.compute(self._work("prolong", kernels.prolong, x, self.board.parity))

    def _work(self, name: str, kernel: Callable[..., None], *first_args: object) -> Work:
        """A kernel, with the coarse rows shared among the threads."""
        args = *first_args, self._merged.reshape(on_three_axes(self._merged.shape, 1)), self._edges, self._scratch
        rows, cost = self._rows, boxes.volume(self.board.box)
        return Work(name, kernel, args, over=lambda part, parts: (boxes.cut(rows, part, parts),), cost=cost)


class GridLevel(NamedTuple):
    """A `Level`: a grid, with the x and b of some sweeps."""

    grid: FineGrid
    sweeps: RedBlackSweeps
    below: RedBlackSweeps | Coarsest
    """The next level's. The x of the coarsest is the grid's ``coarse`` itself."""
    iterations: int
    """The red-black ones in each smoothing."""
    flow_dominates: bool
    solve_uncoupled: Work | None

    def smooth_from_zero(self, verbs: Verbs) -> None:
        verbs.clear(self.sweeps.x)
        if self.solve_uncoupled:
            verbs.compute(self.solve_uncoupled)
            self.sweeps.fill_ghosts(verbs)
        self._smooth(verbs, backward=False)

    def restrict(self, verbs: Verbs) -> None:
        self.grid.restrict(verbs, self.sweeps.x, self.sweeps.b)
        if isinstance(self.below, RedBlackSweeps):
            board = self.below.board
            block = arrays.read_only(self.grid.coarse).reshape(board.block_shape)
            verbs.call(board.copy_block, copy_in, block, self.below.b)
        else:
            verbs.assign([(self.below.b, self.below.x)])

    def prolong(self, verbs: Verbs) -> None:
        if isinstance(self.below, RedBlackSweeps):
            board = self.below.board
            verbs.call(board.copy_block, copy_out, self.grid.coarse.reshape(board.block_shape), self.below.x)
        self.grid.prolong(verbs, self.sweeps.x)

    def smooth_backward(self, verbs: Verbs) -> None:
        if self.solve_uncoupled:
            verbs.compute(self.solve_uncoupled)
        self._smooth(verbs, backward=True)

    def _smooth(self, verbs: Verbs, *, backward: bool) -> None:
        if self.flow_dominates:
            downstream.smooth(verbs, self.grid.coefficients, self.sweeps, backward=backward)
        else:
            self.sweeps.smooth(verbs, self.iterations, backward=backward)
