"""The hierarchy of the geometric multigrid, as a preconditioner.

``plan.py`` chooses the coarse cells, and ``coarsening.py`` makes their operators. ``linalg/cycle.py`` has the cycle,
and ``levels.py`` its steps on a grid. The coarsest level is solved by a dense inverse.

A cycle gains only a digit or two, so single precision would do for it, and moves half the bytes. But rounding makes it
slightly nonlinear. Classic CG does not mind, as it updates x and r by the same direction, whatever that is. Pipelined
CG and GMRES rely on ``M (u + v) = M u + M v``, as a caller's own method may. So only classic CG lets it round.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np

from ..linalg.cycle import Coarsest, pseudo_inverse, v_cycle
from ..linalg.operator import Operator, symmetry_tolerance
from ..linalg.preconditioner import Preconditioner, Rounded, Scales, diagonal_scales
from ..linalg.space import Vector, vector_work
from ..runtime.arguments import Cell
from ..runtime.mpi import MPI
from ..runtime.recorded import Recorder, recorded
from ..runtime.verbs import Verbs
from ..stencil.checkerboard import Checkerboard
from ..stencil.coefficients import Coefficients
from ..stencil.operator import StencilOperator
from ..stencil.sweeps import RedBlackSweeps
from . import conductances, downstream, kernels, plan
from .coarsening import Coarsener
from .levels import FineGrid, GridLevel

OMEGA = 1.15
"""For diffusion in two or three dimensions, a little over-relaxation smooths best (Yavneh 1996)."""

SWEEPS = 2, 2, 2
"""The red-black iterations in each smoothing: on the finest level, on the second, and on the others."""
SWEEPS_WHEN_ROUNDED = 3, 4, 6
"""They then cost so little, beside CG's passes in double precision, that more pay: they save a fifth of the cycles."""

SINGLE_POINTS = 2**16
"""Single precision pays on blocks of at least this many points."""
_SINGLE_RANGE = 1e15
_SINGLE_CONDITION = 1e6


class VCycle(Recorder, Preconditioner):
    """One V-cycle, as a `Preconditioner`. It is symmetric and definite if the operator is.

    If it ``may_round``, it is `Rounded` wherever single precision is enough.
    """

    def __init__(self, A: Operator, *, may_round: bool = False) -> None:
        if not isinstance(A, StencilOperator):
            raise TypeError(
                "preconditioner='multigrid' needs a Stencil, and not a SparseMatrix or a function. If you have a "
                "Stencil S that is close to A, pass Multigrid(S)"
            )
        super().__init__(A.engine)
        self._A = A
        self._may_round = may_round and A.space.dtype == np.float64 and A.partition.largest_block >= SINGLE_POINTS
        self._layers: list[plan.Layers] = []
        self._steps: list[plan.Step] = []
        self._coarseners: list[Coarsener] = []
        self._levels: list[FineGrid] = []
        """From the finest down, without the coarsest, which is only a dense inverse."""
        self._smoothers: list[RedBlackSweeps] = []
        """For the levels from the second on. The finest level's is made by `bind`, on the caller's vectors."""
        self._rounded_sweeps: RedBlackSweeps | None = None
        """Or, if it has vectors of its own, this is the finest level's."""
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
        return [self._A.partition.shape, *(step.coarse.shape for step in self._steps)]

    def refresh(self) -> None:
        """Work out the coarse operators. The levels stay, unless the new couplings call for others. Collective."""
        A = self._A
        if self._version == A.version:  # several solvers may share this cycle
            return
        A.check_diagonal("multigrid")
        diagonal = A.diagonal_range
        sign = -1.0 if diagonal.least == -diagonal.largest else 1.0
        large = diagonal.largest or 1.0
        symmetric = A.is_symmetric(symmetry_tolerance(A.space.dtype))
        flow = 0.0
        if not symmetric:
            flow = max(axis.skew / axis.coupling if axis.coupling else 0 for axis in A.means().axes)
        self._omega.set(OMEGA if flow < 1e-3 and A.partition.ndim > 1 else 1.0)

        # The coarse operators, in double precision.
        operator = conductances.of_stencil(A, sign)
        layers = plan.layers(operator if symmetric else operator.without_flow())
        if not self._steps or not all(new.is_close_to(old) for new, old in zip(layers, self._layers, strict=True)):
            self._plan(layers)
        have_flow, operators = [], []
        for coarsen in self._coarseners:
            have_flow.append(not symmetric and downstream.flow_dominates(operator))
            operator = coarsen(operator, layers, walls=not A.columns_sum_to_zero)
            operators.append(operator)
        coarsest = operators.pop()
        centers = [operator.center(large) for operator in operators]
        if all(coarsest.partition.local_shape):  # one rank has all of it
            self._inverse.set(np.ascontiguousarray(sign * _inverse(coarsest.dense(large), A)))

        # What the cycle reads, in its own precision.
        single = self._may_round and self._single_is_enough(centers)
        if not self._levels or single != bool(self.rounded):
            self._allocate(single)
        finest, *coarse = self._levels
        if single:
            finest.coefficients.round_from(A.coefficients)
        for level, operator, center in zip(coarse, operators, centers, strict=True):
            level.coefficients.store(sign * center, *operator.couplings(sign))
        uncoupled = None
        if A.connectivity.uncoupled is not None:
            center = A.diagonal()
            inverse = np.where(A.connectivity.uncoupled, 1 / np.where(center == 0, sign * large, center), 0)
            uncoupled = diagonal_scales(finest.board, inverse.astype(finest.board.dtype), elsewhere=0.0)
        if have_flow != self._have_flow or uncoupled is not self._uncoupled:
            self._have_flow, self._uncoupled = have_flow, uncoupled
            self.forget()
        self._version = A.version

    def for_transpose(self, transposed: Operator) -> VCycle:
        return VCycle(transposed)

    def _single_is_enough(self, centers: list[np.ndarray]) -> bool:
        """Whether A's coefficients are well within float32's range, and its condition is modest. Collective.

        Rounding z adds ``eps condition`` of r to ``A z``, which must stay below what a cycle leaves of r. The condition
        is estimated as the largest center, times the largest z that any level makes of ``r = 1``. A coarse cell sums r
        over its fine cells, and divides that by its center; or on the coarsest level, multiplies it by the inverse.
        """
        A, pool = self._A, self._A.coefficients.pool
        if A.least_diagonal is None or A.least_diagonal < 1 / _SINGLE_RANGE:
            return False
        with np.errstate(divide="ignore"):
            inverses = [1 / np.abs(center).min(initial=np.inf) for center in centers]
        inverses = [1 / A.diagonal_range.least, *inverses, np.abs(self._inverse.value).sum(axis=1).max(initial=0)]
        cells = [math.prod(shape) for shape in self.shapes]
        response = max(inverse * cells[0] / count for inverse, count in zip(inverses, cells, strict=True))
        response, largest = self.engine.reduce([response, max(pool.max(), -pool.min())], MPI.MAX).tolist()
        return largest < _SINGLE_RANGE and A.diagonal_range.largest * response < _SINGLE_CONDITION

    def _plan(self, layers: list[plan.Layers]) -> None:
        """Choose the levels. Not collective."""
        self._free()
        steps = list(plan.steps(self._A.partition, layers))
        fine = [self._A.partition, *(step.coarse for step in steps[:-1])]
        self._coarseners = [Coarsener(self.engine, *each) for each in zip(fine, steps, strict=True)]
        self._layers, self._steps = list(layers), steps

    def _free(self) -> None:
        self._levels, self._smoothers = [], []
        self.rounded = self._rounded_sweeps = None
        self.forget()

    def _allocate(self, single: bool) -> None:
        """Make the levels' fields, as yet without their operators. Collective."""
        self._free()
        A, steps = self._A, self._steps
        finest = A.space.in_single_precision() if single else A.space
        levels = [FineGrid(finest, Coefficients(finest) if single else A.coefficients, steps[0])]
        for above, step in itertools.pairwise(steps):
            board = Checkerboard(A.engine, above.coarse, finest.dtype)
            levels.append(FineGrid(board, Coefficients(board), step))
            x, b = board.vectors(2)
            self._smoothers.append(RedBlackSweeps(board, levels[-1].coefficients, x.stored, b.stored, self._omega))
        if single:
            self.rounded = r, z = Rounded(*finest.vectors(2))
            self._rounded_sweeps = RedBlackSweeps(finest, levels[0].coefficients, z.stored, r.stored, self._omega)
        self._levels = levels  # only now, when they are all there

    def bind(self, source: Vector, target: Vector) -> Callable[[], None]:
        """A function that sets ``target`` to one V-cycle's solution of ``A x = source``. Both calls are collective."""
        A = self._A
        finest = self._rounded_sweeps or RedBlackSweeps(
            A.space, A.coefficients, target.stored, source.stored, self._omega
        )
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
        sweeps = SWEEPS_WHEN_ROUNDED if self.rounded else SWEEPS
        levels = [
            GridLevel(grid, own[n], below[n], sweeps[min(n, 2)], self._have_flow[n], None if n else solve_uncoupled)
            for n, grid in enumerate(self._levels)
        ]
        v_cycle(verbs, levels, coarsest)
        verbs.assign([(ghosts, None) for ghosts in finest.board.ghosts(finest.x)])  # the rule of `VectorSpace`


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
