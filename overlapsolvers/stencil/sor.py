"""`SOR`: red-black successive over-relaxation."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..convergence import Monitor
from ..layout import arrays
from ..runtime.calls import Calls
from ..runtime.transfers import Reduction
from ..solver import Solver
from .judge import Judge
from .omega import Tuner, first_omega
from .stencil import Stencil, checked_stencil
from .survey import Survey
from .sweeps import Sweeps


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
        What to do if ``A`` is singular and ``b`` lies outside its range by more than sqrt(eps) of its norm.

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

    _NAME, _IF_DIVERGED = "SOR", "lower omega, and check that A is definite or diagonally dominant"

    def __init__(self, A: Stencil, omega: float | None = None, *, incompatible: str = "raise") -> None:
        self.A = checked_stencil(A)
        with A.layout.runtime._calls as call:
            with call.checking("SOR") as same:
                self._given = None if omega is None else arrays.real_number(omega, "omega")
                if self._given is not None and not 0 < self._given < 2:
                    raise ValueError(f"omega must lie between 0 and 2, or SOR diverges, but is {omega}")
                super().__init__(A.layout, incompatible)
                same.update(omega=self._given, incompatible=incompatible, shape=A.layout.shape)
            self._survey: Survey | None = None
            self._refresh(call)
            self._sweeps = Sweeps(A._storage, A._coefficients)
            self._storage, self._x, self._b = A._storage, self._sweeps.x, self._sweeps.b

    @property
    def omega(self) -> float:
        """The factor that was given; or else the one that the last solve arrived at."""
        return self._omega

    def _refresh(self, call: Calls) -> None:
        survey = self.A._survey
        if survey is self._survey:
            return
        self.A._check_center(call, "SOR")
        self._omega = self._first_omega = self._given or first_omega(survey)
        self._weights = left_null_vector(call, self.A, SOR) if survey.singular else None
        self._survey = survey

    def _restart(self, meanwhile: Callable[[], float] = float) -> tuple[float, float]:
        return self._sweeps.restart(meanwhile)

    def _iterate(self, monitor: Monitor, *, from_zero: bool) -> tuple[str, float]:
        """The sums of one pass travel during the next, so every decision is one pass late."""
        engine, sweeps = self._engine, self._sweeps
        tuner = Tuner(self._first_omega, self.A._survey, fixed=self._given is not None)
        judge = Judge(monitor, tuner, self._norm, self._residual, self._round_off)
        late: Reduction | None = None
        reason, done = None, 0
        while not reason and done < monitor.maxiter:
            omega = tuner.omega
            count = 1 if monitor.any_callback or judge.nearly_there else min(sweeps.stride, monitor.maxiter - done)
            red, black = sweeps.iterate(omega, count, None if monitor.any_callback else late).T
            done += count
            # Relaxing a black point leaves 1 - omega of its residual. Red's changes little in one iteration.
            arrived, late = late, Reduction(np.array([red + (1 - omega) ** 2 * black, red + black]))
            if monitor.any_callback:
                engine.move(late)
                if monitor.stop_asked(done, math.sqrt(late.values[0, 0]) / self._norm):
                    reason = "callback"
            if arrived:
                reason = judge.weigh(*np.sqrt(arrived.values)) or reason
        assert late is not None
        if not monitor.any_callback:
            engine.move(late)
        monitor.estimates += (np.sqrt(late.values[0]) / self._norm).tolist()
        self._omega = judge.omega
        return reason or "maxiter", judge.confirmed if reason == "converged" else self._residual()

    def _residual(self) -> float:
        return self._relative(self._sweeps.residual())

    def _round_off(self) -> float:
        """The norm of the residual that rounding x and b accounts for."""
        x = self._sweeps.x.reshape(-1)
        norm = math.sqrt(self._engine.reduce([np.einsum("i,i", x, x, dtype=float)])[0])
        return float(np.finfo(x.dtype).eps) * (self.A._survey.largest_diagonal * norm + self._norm)


def left_null_vector(call: Calls, A: Stencil, solver: Callable[[Stencil], Solver]) -> np.ndarray:
    """The unit vector that a singular operator's range is orthogonal to: constant, if it is symmetric."""
    layout = A.layout
    count = math.prod(layout.shape)
    transposed = A._transposed()
    if transposed is None or transposed.singular:
        return np.full((1,) * layout.ndim, 1 / math.sqrt(count))
    ones = np.ones(layout.local_shape)
    atol = 10 * np.finfo(A.dtype).eps * transposed._survey.largest_diagonal * math.sqrt(count)
    monitor = Monitor(call, ones.dtype, 0.0, atol, None, None, limit=10_000 + 1000 * max(layout.shape))
    weights = 1 - solver(transposed)._solve(call, monitor, transposed @ ones, None, None).x
    return weights / math.sqrt(call.engine.reduce([np.vdot(weights, weights)])[0])
