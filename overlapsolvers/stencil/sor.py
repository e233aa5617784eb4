"""Red-black successive over-relaxation, after Soga et al. (2020). Its plain twin is ``textbook/sor.py``.

Relaxing a point sets ``x += omega (b - A x) / center`` there. Points are coloured like a chessboard, so that all the
neighbours of a red point are black, and all red points can be relaxed at once. An iteration is, for red and then black:

1. Relax the colour's boundary: the points that other ranks need.
2. Start sending them.
3. Relax its interior, while they travel.
4. Wait for the neighbours' points.

Steps 1 to 4 are the loop of `RedBlackSweeps._half_sweeps`, and the overlap model says which thread takes step 2. Then:

5. Sum the squares of the residuals over the ranks. The sum travels during the next iteration.
6. So the stopping test, and the correction of omega, come one iteration late (``stopping.py``).
"""

from __future__ import annotations

import math

import numpy as np

from .. import checks
from ..linalg.core import Core
from ..linalg.matrix import operator_of
from ..linalg.method import Method
from ..linalg.operator import Operator, symmetry_tolerance
from ..linalg.solver import Solver, is_to_project
from ..linalg.space import sum_of_squares
from ..linalg.stopping import History, Owner, Reason
from ..runtime.arguments import Cell
from ..runtime.runtime import context_of
from ..runtime.transfers import Reduction
from .omega import OmegaTuner, first_omega
from .operator import StencilOperator
from .stencil import Stencil, checked_stencil
from .stopping import LateStoppingTest
from .sweeps import RedBlackSweeps

_REMEDY = "SOR needs an operator that is definite or diagonally dominant: lower omega, or use GMRES"


class SOR(Solver):
    """Red-black SOR, whose halo exchange and residual sum are hidden as the runtime's overlap model says.

    Red points, whose global indexes have an even sum, go first. With a given omega and a fixed count, the
    iterates of a regular operator are bit-identical under every model, thread count and decomposition.
    Collective, as is `solve`.

    Parameters
    ----------
    A : Stencil
    omega : float, optional
        Between 0 and 2. By default it is chosen from the coefficients, and corrected during each solve.
    incompatible : {"raise", "project"}
        What to do if ``A`` is singular and ``b`` lies outside its range by more than sqrt(eps) of its norm: raise
        `IncompatibleRHSError`, or solve for the part of b that lies inside.

    Attributes
    ----------
    A, layout

    References
    ----------
    Soga et al., Supercomputing Frontiers and Innovations 7(4), 4-15, 2020, doi:10.14529/jsfi200401.

    Examples
    --------
    >>> from overlapsolvers import Layout
    >>> A = Stencil(Layout(3), center=2.0, lower=-1.0, upper=-1.0)
    >>> SOR(A).solve([1, 1, 1]).x.round(6)
    array([1.5, 2. , 1.5])
    """

    def __init__(self, A: Stencil, omega: float | None = None, *, incompatible: str = "raise") -> None:
        self.A, self.layout = checked_stencil(A), A.layout
        with context_of(A.layout.runtime) as context:
            with context.checking("SOR") as same:
                given = checked_omega(omega)
                project = is_to_project(incompatible)
                same.update(omega=given, incompatible=incompatible, shape=A.layout.shape)
            self._sor = RedBlackSOR(operator_of(A), given)
            self._core = Core(context, "SOR", _REMEDY, self._sor, project=project)

    @property
    def omega(self) -> float:
        """The factor that was given; or else the one that the last solve arrived at. Not collective."""
        return self._sor.omega


def checked_omega(omega: object) -> float | None:
    """The caller's factor, or None if there is none. Not collective."""
    given = None if omega is None else checks.real_number(omega, "omega")
    if given is not None and not 0 < given < 2:
        raise ValueError(f"omega must lie between 0 and 2, or SOR diverges, but is {omega}")
    return given


class RedBlackSOR(Method):
    """SOR's iterations, as a `Method`. ``omega`` is the caller's factor, or None to choose and correct it.

    The constructor is collective.
    """

    A: StencilOperator
    _symmetric: bool

    def __init__(self, A: StencilOperator, omega: float | None = None) -> None:
        self.A = A
        self._given_omega = omega
        self.x, self.b = A.space.vectors(2)
        self.sweeps = RedBlackSweeps(A.space, A.coefficients, self.x.stored, self.b.stored, Cell(0.0))
        self._sums = {count: Reduction(np.zeros((2, count))) for count in range(1, self.sweeps.most_iterations + 1)}
        """Step 5, for each number of iterations that are taken at once."""

    def iterate(self, history: History, *, from_zero: bool) -> tuple[Reason, float]:
        """Steps 1 to 6."""
        engine, sweeps, maxiter = self.A.engine, self.sweeps, history.maxiter
        tuner = OmegaTuner(
            self._first_omega, self.A.means(), fixed=self._given_omega is not None, symmetric=self._symmetric
        )
        late_test = LateStoppingTest(history, tuner, sweeps.residual, self._round_off)
        sums: Reduction | None = None
        reason = None
        done = 0
        while reason is None and done < maxiter:
            history.owner.context.safe_point()
            omega = tuner.omega
            one_at_a_time = history.any_callback or late_test.nearly_there
            count = 1 if one_at_a_time else min(sweeps.most_iterations, maxiter - done)
            still_to_sum = None if history.any_callback else sums
            squares = sweeps.iterate(omega, count, still_to_sum).tolist()  # 1 to 5
            done += count
            last_norms = None if sums is None else np.sqrt(sums.values).tolist()
            # Relaxing a black point leaves 1 - omega of its residual. Red's changes little in one iteration.
            sums = self._sums[count]
            for n, (red, black) in enumerate(squares):
                sums.values[0, n] = red + (1 - omega) ** 2 * black  # after the iteration
                sums.values[1, n] = red + black  # during it
            if history.any_callback:  # it must be told this iteration's residual, so the sum cannot wait
                engine.move(sums)
                if history.callback_stops(done, math.sqrt(sums.values[0, 0]) / history.norm_of_b):
                    reason = Reason.CALLBACK
            if last_norms is not None:
                norms_after, norms_during = last_norms
                reason = late_test.update(norms_after, norms_during) or reason  # 6
        assert sums is not None
        if not history.any_callback:
            engine.move(sums)
        history.estimates.extend((np.sqrt(sums.values[0]) / history.norm_of_b).tolist())
        self.omega = late_test.omega
        if reason is Reason.CONVERGED:
            return reason, late_test.confirmed
        return reason or Reason.MAXITER, history.relative(sweeps.residual())

    def refresh(self, owner: Owner) -> None:
        self.A.check_diagonal("SOR")
        self._first_omega = self._given_omega or first_omega(
            self.A.means(), singular=self.A.connectivity.sealed is not None
        )
        self.omega = self._first_omega
        self._symmetric = self._given_omega is None and self.A.is_symmetric(symmetry_tolerance(self.A.space.dtype))

    def load(self, b: np.ndarray, x0: np.ndarray | None) -> tuple[float, float, float]:
        space = self.A.space
        if x0 is None:
            space.engine.clear(self.x.stored)
            b_b = space.copy_in(b, self.b.stored)
            return b_b, b_b, 0.0
        x_x = space.copy_in(x0, self.x.stored)
        self.sweeps.start_ghosts()
        b_b = space.copy_in(b, self.b.stored)  # which hides their exchange
        return b_b, self.sweeps.residual(finish_ghosts=True), x_x

    def restart(self) -> float:
        self.sweeps.start_ghosts()
        return self.sweeps.residual(finish_ghosts=True)

    def wipe(self) -> None:
        self.x.flat[...] = 0

    def for_transpose(self, transposed: Operator) -> Method:
        assert isinstance(transposed, StencilOperator)
        return RedBlackSOR(transposed)

    def lowers_energy(self) -> bool:
        return self.is_for_symmetric_operator()  # with any omega between 0 and 2

    def _round_off(self, norm_of_b: float) -> float:
        """The norm of the residual that rounding x and b accounts for. Collective."""
        A = self.A
        sizes = A.row_sizes()
        if sizes is None:
            # The sweeps keep x's ghosts filled, so this sum must leave them out itself.
            squares = sum_of_squares(self.x.flat) - sum(map(sum_of_squares, A.space.ghosts(self.x.stored)))
            terms = A.diagonal_range.largest * math.sqrt(abs(A.engine.sum(squares)))
        else:
            terms = math.sqrt(A.engine.sum(sum_of_squares(sizes * A.space.copy_out(self.x.stored))))
        return A.space.eps * (terms + norm_of_b)
