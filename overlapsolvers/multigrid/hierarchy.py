"""The levels of multigrid, and the V-cycle over them. On each level, from x = 0:

1. Smooth: two red-black sweeps, which leave an error that varies slowly. Where a flow dominates, it takes the
   sweeps of ``downstream.py`` instead.
2. Restrict: sum the residual over the cells of each coarse cell, to get the next level's b.
3. Solve that level: by this same cycle, or on the coarsest by a dense inverse.
4. Prolong: add each coarse value to its fine cells.
5. Smooth again, in the reverse order, which keeps the cycle symmetric.

Rows that are coupled to nothing have no part in the coarse levels. They are solved exactly before steps 1 and 5.

``plan.py`` chooses the coarse cells, and ``coarsening.py`` makes their operators.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .. import boxes
from ..boxes import on_three_axes
from ..jit.calls import PerItem, PerSlot, Scalar, Variable
from ..layout.all_to_all import between_blocks
from ..linalg import preconditioner
from ..linalg.operator import Operator, symmetry_tolerance
from ..linalg.preconditioner import Scales
from ..linalg.space import Vector, flat_work
from ..runtime.routine import Routine
from ..runtime.work import Filling, OverRange, OverTables, Work
from ..stencil.checkerboard import Checkerboard
from ..stencil.coefficients import Coefficients
from ..stencil.operator import StencilOperator
from ..stencil.sweeps import Sweeps
from . import conductances, downstream, kernels, plan
from .coarsening import Merge, Move
from .conductances import Conductances

SWEEPS = 2
"""The red-black iterations in step 1, and again in step 5."""
OMEGA = 1.15
"""For diffusion in two or three dimensions, a little over-relaxation smooths best (Yavneh 1996)."""


class _Level:
    """A level's operator, and the restriction and prolongation between it and the next coarser level."""

    def __init__(self, board: Checkerboard, coefficients: Coefficients, step: plan.Step) -> None:
        self.board = board
        self.coefficients = coefficients
        self.step = step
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
            self._move = Move(engine, step.merged, step.coarse)
        self._merges: list[Merge] = []
        partition = board.partition
        for axis, edges in enumerate(step.edges):
            if len(edges) - 1 < partition.shape[axis]:
                self._merges.append(Merge(engine, partition, axis, edges))
                partition = self._merges[-1].partition

    def coarse_operator(self, operator: Conductances, layers: list[plan.Layers], *, walls: bool) -> Conductances:
        """The next level's operator, from this one's. The ``layers`` become the next level's too. Collective."""
        for merge in self._merges:
            operator = merge(operator, layers[merge.axis].widths, walls=walls)
            layers[merge.axis] = layers[merge.axis].merged(merge.edges)
        return self._move(operator) if self._agglomerates else operator

    def restrict(self, routine: Routine, x: np.ndarray, b: np.ndarray) -> None:
        """Write down summing the residual over each coarse cell, into ``coarse``."""
        routine.compute(self._work("restrict", kernels.restrict, x, b, *self.coefficients.arguments))
        if self._agglomerates:
            self._gather.run(self._merged, self.coarse, routine)

    def prolong(self, routine: Routine, x: np.ndarray) -> None:
        """Write down adding each value of ``coarse`` to its fine cells."""
        if self._agglomerates:
            self._scatter.run(self.coarse, self._merged, routine)
        routine.compute(self._work("prolong", kernels.prolong, x, self.board.parity))

    def _work(self, name: str, kernel: Callable[..., None], *first_arguments: object) -> Work:
        """A kernel, with the coarse rows shared among the threads."""
        block = self._merged.reshape(on_three_axes(self._merged.shape, 1))
        rows = self._rows

        def shares(parts: int) -> PerItem:
            return PerItem([boxes.cut(rows, part, parts) for part in range(parts)])

        arguments = *first_arguments, block, self._edges, self._scratch
        return OverTables(name, kernel, arguments, shares, cost=boxes.volume(self.board.box))


class _Course(NamedTuple):
    """What the steps of a cycle depend on. They are written down again whenever there is a new one."""

    levels: list[_Level]
    have_flow: list[bool]
    """For each level, whether a flow dominates it."""
    uncoupled: Scales | None
    """``1 / center`` in the rows that are set aside, and zero in the others."""


class VCycle:
    """One V-cycle, as a `Preconditioner`. It is symmetric and definite if the operator is."""

    scales: Scales | None = None
    calls_user_code = False
    fixed = True

    def __init__(self, A: Operator) -> None:
        if not isinstance(A, StencilOperator):
            raise TypeError(
                "preconditioner='multigrid' needs a Stencil, and not a SparseMatrix or a function. If you have a "
                "Stencil S that is close to A, pass Multigrid(S)"
            )
        self._A = A
        self._layers: list[plan.Layers] = []
        self._levels: list[_Level] = []
        """From the finest down, without the coarsest, which is only a dense inverse."""
        self._smoothers: list[Sweeps] = []
        """For the levels from the second on. The finest level's is made by `bind`, on the caller's vectors."""
        self._omega = Scalar()
        self._inverse = Variable(np.zeros((0, 0)))
        """The coarsest level's, on the one rank that has that level."""
        self._course = _Course([], [], None)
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
        diagonal = A.properties.diagonal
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
        self._omega.value[0] = OMEGA if flow < 1e-3 and A.partition.ndim > 1 else 1.0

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
        old = self._course
        if old.levels is not self._levels or old.have_flow != have_flow or old.uncoupled is not uncoupled:
            self._course = _Course(self._levels, have_flow, uncoupled)
        self._version = A.version

    def for_transpose(self, transposed: Operator) -> VCycle:
        return VCycle(transposed)

    def _build(self, layers: list[plan.Layers]) -> None:
        """Make the levels and their fields, as yet without coarse operators. Collective."""
        A = self._A
        self._levels = []  # which frees them. It stays empty until the new ones are all there.
        self._smoothers = []
        self._course = _Course([], [], None)
        self._layers = list(layers)
        levels: list[_Level] = []
        board = A.space
        coefficients = A.coefficients
        for step in plan.steps(A.partition, layers):
            if levels:
                board = Checkerboard(A.engine, levels[-1].step.coarse, A.space.dtype)
                coefficients = Coefficients(board)
                x, b = board.vectors(2)
                self._smoothers.append(Sweeps(board, coefficients, x.stored, b.stored, self._omega))
            levels.append(_Level(board, coefficients, step))
        self._levels = levels

    def bind(self, source: Vector, target: Vector) -> Callable[[], None]:
        """A function that sets ``target`` to one V-cycle's solution of ``A x = source``. Both calls are collective."""
        finest = Sweeps(self._A.space, self._A.coefficients, target.stored, source.stored, self._omega)
        routine = Routine(self._A.engine)
        written_for = None

        def apply() -> None:
            nonlocal routine, written_for
            if written_for is not self._course:
                routine = Routine(self._A.engine)
                set_aside = None
                if self._course.uncoupled:
                    arguments = target.flat, source.flat, tuple(self._course.uncoupled)
                    set_aside = flat_work("uncoupled", kernels.solve_uncoupled, *arguments)
                self._cycle(routine, 0, finest, set_aside)
                routine.clear(self._A.space.ghosts(target.stored))  # the sweeps fill them, and they must be zero
                written_for = self._course
            routine.run()

        return apply

    def _cycle(self, routine: Routine, depth: int, smoother: Sweeps, set_aside: Work | None = None) -> None:
        """Write down steps 1 to 5 on one level, whose x and b are the smoother's."""
        level = self._levels[depth]

        def smooth(*, backward: bool) -> None:
            if self._course.have_flow[depth]:
                downstream.smooth(routine, level.board, level.coefficients, smoother, backward=backward)
            else:
                smoother.smooth(routine, SWEEPS, backward=backward)

        routine.compute(Filling("clear", smoother.x, None))
        if set_aside:
            routine.compute(set_aside)
            smoother.fill_ghosts(routine)
        smooth(backward=False)  # 1
        level.restrict(routine, smoother.x, smoother.b)  # 2
        if depth + 1 == len(self._levels):  # 3
            arguments = self._inverse, level.coarse.reshape(-1), np.zeros(level.coarse.size)
            routine.compute(OverRange("coarsest", kernels.multiply_dense, arguments, min(level.coarse.size, 1)))
        else:
            below = self._smoothers[depth]
            board = self._levels[depth + 1].board
            routine.compute(board.copying_in(level.coarse, below.b))
            self._cycle(routine, depth + 1, below)
            routine.compute(board.copying_out(below.x, level.coarse))
        level.prolong(routine, smoother.x)  # 4
        if set_aside:
            routine.compute(set_aside)
        smooth(backward=True)  # 5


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
        return np.linalg.pinv(scaled, 1e-12) / scales
    scaled += 1e-15 * np.eye(len(roots))  # against a pivot that is exactly zero
    return np.linalg.inv(scaled) / scales


preconditioner.BY_NAME["multigrid"] = VCycle
