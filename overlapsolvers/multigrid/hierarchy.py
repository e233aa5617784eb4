"""The hierarchy of the geometric multigrid, as a preconditioner.

``plan.py`` chooses the coarse cells, and ``coarsening.py`` makes their operators. ``linalg/cycle.py`` has the cycle,
and ``levels.py`` its steps on a grid. The coarsest level is solved by a dense inverse.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from ..linalg import preconditioner
from ..linalg.cycle import Coarsest, pseudo_inverse, v_cycle
from ..linalg.operator import Operator, symmetry_tolerance
from ..linalg.preconditioner import Preconditioner, Scales
from ..linalg.space import Vector, vector_work
from ..runtime.arguments import Cell
from ..runtime.recorded import Recorder, recorded
from ..runtime.verbs import Verbs
from ..stencil.checkerboard import Checkerboard
from ..stencil.coefficients import Coefficients
from ..stencil.operator import StencilOperator
from ..stencil.sweeps import RedBlackSweeps
from . import conductances, downstream, kernels, plan
from .levels import FineGrid, GridLevel

OMEGA = 1.15
"""For diffusion in two or three dimensions, a little over-relaxation smooths best (Yavneh 1996)."""


class VCycle(Recorder, Preconditioner):
    """One V-cycle, as a `Preconditioner`. It is symmetric and definite if the operator is."""

    def __init__(self, A: Operator) -> None:
        if not isinstance(A, StencilOperator):
            raise TypeError(
                "preconditioner='multigrid' needs a Stencil, and not a SparseMatrix or a function. If you have a "
                "Stencil S that is close to A, pass Multigrid(S)"
            )
        super().__init__(A.engine)
        self._A = A
        self._layers: list[plan.Layers] = []
        self._levels: list[FineGrid] = []
        """From the finest down, without the coarsest, which is only a dense inverse."""
        self._smoothers: list[RedBlackSweeps] = []
        """For the levels from the second on. The finest level's is made by `bind`, on the caller's vectors."""
        self._omega = Cell(0.0)
        self._inverse = Cell(np.zeros((0, 0)))
        """The coarsest level's, on the one rank that has that level."""
        self._have_flow: list[bool] = []
        """For each level, whether a flow dominates it."""
        self._uncoupled: Scales | None = None
        """``1 / center`` in the rows that are set aside, and zero in the others."""
        self._version: int | None = None

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The global shape of each level, from the finest down. Not collective."""
        return [self._A.partition.shape, *(level.step.coarse.shape for level in self._levels)]

    def refresh(self) -> None:
        """Work out the coarse operators. The levels stay, unless the new couplings call for others. Collective."""
        A = self._A
        if self._version == A.version:  # several solvers may share this cycle
            return
        A.check_diagonal("multigrid")
        diagonal = A.diagonal_range
        sign = -1.0 if diagonal.least == -diagonal.largest else 1.0
        large = diagonal.largest or 1.0
        operator = conductances.of_stencil(A, sign)
        symmetric = A.is_symmetric(symmetry_tolerance(A.space.dtype))
        layers = plan.layers(operator if symmetric else operator.without_flow())
        if not self._levels or not all(new.is_close_to(old) for new, old in zip(layers, self._layers, strict=True)):
            self._build(layers)
        flow = 0.0
        if not symmetric:
            flow = max(axis.skew / axis.coupling if axis.coupling else 0 for axis in A.means().axes)
        self._omega.set(OMEGA if flow < 1e-3 and A.partition.ndim > 1 else 1.0)

        have_flow = []
        for depth, level in enumerate(self._levels):
            have_flow.append(not symmetric and downstream.flow_dominates(operator))
            operator = level.coarse_operator(operator, layers, walls=not A.columns_sum_to_zero)
            if depth + 1 < len(self._levels):
                center = sign * operator.center(large)
                lower, upper = operator.couplings(sign)
                self._levels[depth + 1].coefficients.store(center, lower, upper)
        if all(operator.partition.local_shape):  # one rank has all of the coarsest level
            self._inverse.set(np.ascontiguousarray(sign * _inverse(operator.dense(large), A)))

        uncoupled = None
        if A.connectivity.uncoupled is not None:
            center = A.diagonal()
            inverse = np.where(A.connectivity.uncoupled, 1 / np.where(center == 0, sign * large, center), 0)
            uncoupled = preconditioner.diagonal_scales(A.space, inverse.astype(A.space.dtype), elsewhere=0.0)
        if have_flow != self._have_flow or uncoupled is not self._uncoupled:
            self._have_flow, self._uncoupled = have_flow, uncoupled
            self.forget()
        self._version = A.version

    def for_transpose(self, transposed: Operator) -> VCycle:
        return VCycle(transposed)

    def _build(self, layers: list[plan.Layers]) -> None:
        """Make the levels and their fields, as yet without coarse operators. Collective."""
        A = self._A
        self._levels = []  # which frees them. It stays empty until the new ones are all there.
        self._smoothers = []
        self.forget()
        self._layers = list(layers)
        levels: list[FineGrid] = []
        board = A.space
        coefficients = A.coefficients
        for step in plan.steps(A.partition, layers):
            if levels:
                board = Checkerboard(A.engine, levels[-1].step.coarse, A.space.dtype)
                coefficients = Coefficients(board)
                x, b = board.vectors(2)
                self._smoothers.append(RedBlackSweeps(board, coefficients, x.stored, b.stored, self._omega))
            levels.append(FineGrid(board, coefficients, step))
        self._levels = levels

    def bind(self, source: Vector, target: Vector) -> Callable[[], None]:
        """A function that sets ``target`` to one V-cycle's solution of ``A x = source``. Both calls are collective."""
        finest = RedBlackSweeps(self._A.space, self._A.coefficients, target.stored, source.stored, self._omega)
        return functools.partial(self._cycle, finest, target.flat, source.flat)

    @recorded()
    def _cycle(self, verbs: Verbs, finest: RedBlackSweeps, x: np.ndarray, b: np.ndarray) -> None:
        solve_uncoupled = None
        if self._uncoupled:
            solve_uncoupled = vector_work("uncoupled", kernels.solve_uncoupled, x, b, tuple(self._uncoupled))
        last = self._levels[-1].coarse.reshape(-1)
        coarsest = Coarsest(self._inverse, b=np.zeros_like(last), x=last)
        own = [finest, *self._smoothers]
        below: list[RedBlackSweeps | Coarsest] = [*self._smoothers, coarsest]
        levels = [
            GridLevel(grid, own[n], below[n], self._have_flow[n], None if n else solve_uncoupled)
            for n, grid in enumerate(self._levels)
        ]
        v_cycle(verbs, levels, coarsest)
        verbs.assign([(ghosts, None) for ghosts in self._A.space.ghosts(finest.x)])  # the rule of `VectorSpace`


def _inverse(matrix: np.ndarray, A: StencilOperator) -> np.ndarray:
    """The inverse of the matrix of A's coarsest level, which is scaled to a unit diagonal for the inversion.

    If A is one sealed region, it is made regular by adding the projection onto ``roots``, which is what scaling makes
    of a constant. Other singular ones take the pseudo-inverse, which costs more: merging may have joined some of A's
    regions, so their null vectors are not known.
    """
    roots = np.sqrt(np.abs(matrix.diagonal()))
    scales = np.outer(roots, roots)
    scaled = matrix / scales
    if A.is_one_sealed_region:
        scaled += scales / (roots @ roots)
    elif A.connectivity.sealed or A.columns_sum_to_zero:
        return pseudo_inverse(scaled, noise=2e-12) / scales
    scaled += 1e-15 * np.eye(len(roots))  # against a pivot that is exactly zero
    return np.linalg.inv(scaled) / scales
