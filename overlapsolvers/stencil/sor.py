"""`SOR`: red-black successive over-relaxation."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from ..convergence import Callback, Monitor, Result
from ..layout import arrays
from ..runtime.calls import Calls
from ..runtime.mpi import MPI
from ..runtime.transfers import Reduction
from .judge import Judge
from .omega import Tuner, first_omega
from .stencil import Stencil
from .survey import Survey
from .sweeps import Sweeps

_SAFE_SQUARES = {4: (1e-24, 1e48), 8: (1e-200, 1e200)}
"""By item size. If the sum of b's squares lies outside, b is scaled by a power of two, which is exact."""


class SOR:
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
    omega : float
        The factor that was given; or else the one that the last solve arrived at.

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
        if not isinstance(A, Stencil):
            hint = ": pass its .operator" if hasattr(A, "operator") else ""
            raise TypeError(f"A must be a Stencil, not {type(A).__name__}{hint}")
        self.A = A
        self._engine = A.layout.runtime._engine
        with A.layout.runtime._calls as call:
            with call.checking("SOR") as same:
                self._given = None if omega is None else arrays.real_number(omega, "omega")
                if self._given is not None and not 0 < self._given < 2:
                    raise ValueError(f"omega must lie between 0 and 2, or SOR diverges, but is {omega}")
                self._incompatible = arrays.one_of(incompatible, "incompatible", "raise", "project")
                same.update(omega=self._given, incompatible=incompatible, shape=A.layout.shape)
            self._survey: Survey | None = None
            self._refresh(call)
            self._sweeps = Sweeps(A._board, A._coefficients)

    @property
    def omega(self) -> float:
        return self._omega

    def solve(
        self,
        b: ArrayLike,
        x0: ArrayLike | None = None,
        *,
        out: np.ndarray | None = None,
        rtol: float | None = None,
        atol: float = 0.0,
        maxiter: int | None = None,
        callback: Callback | None = None,
    ) -> Result:
        """Solve ``A x = b``, until ``norm(b - A x) <= max(rtol norm(b), atol)``.

        Parameters
        ----------
        b, x0 : array_like
            This rank's blocks of the right-hand side and of a first guess, which is zero by default.
        out : ndarray, optional
            Where the solution goes. It may be ``b`` or ``x0``.
        rtol, atol : float
            ``rtol`` is 1e-8 by default, or 1e-4 in single precision. If both are zero, exactly
            ``maxiter`` iterations run.
        maxiter : int, optional
            By default, 10,000 plus 100 for each point of the longest axis.
        callback : callable, optional
            ``callback(iteration, residual)`` is called after each iteration with an estimate of the
            relative residual. True from any rank stops all. It makes each iteration wait for its sum.

        Returns
        -------
        Result
            If the tolerance was not met, there is also a `ConvergenceWarning`.
        """
        layout, dtype = self.A.layout, self.A.dtype
        with layout.runtime._calls as call:
            with call.checking("SOR.solve") as same:
                limit = 10_000 + 100 * max(layout.shape)
                monitor = Monitor(call, dtype, rtol, atol, maxiter, callback, limit=limit)
                b = arrays.clean(b, "b", layout.local_shape, dtype)
                x0 = None if x0 is None else arrays.clean(x0, "x0", layout.local_shape, dtype)
                arrays.check_out(out, layout.local_shape, dtype)
                same.update(monitor.options(), x0="none" if x0 is None else "a guess")
            self._refresh(call)
            result = self._solve(call, monitor, b, x0, out)
        monitor.warn_if_short("SOR", result, "lower omega, and check that A is definite or diagonally dominant")
        return result

    def _refresh(self, call: Calls) -> None:
        """Follow the operator's coefficients, if they have changed."""
        survey = self.A._survey
        if survey is self._survey:
            return
        if survey.zero_diagonal is not None and not (survey.singular and max(self.A.layout.shape) == 1):
            raise call.agreed(ValueError(f"SOR divides by center, which is zero at point {survey.zero_diagonal}"))
        self._omega = self._first_omega = self._given or first_omega(survey)
        self._weights = self._left_null_vector(call) if survey.singular else None
        self._survey = survey

    def _solve(
        self, call: Calls, monitor: Monitor, b: np.ndarray, x0: np.ndarray | None, out: np.ndarray | None
    ) -> Result:
        board, sweeps = self.A._board, self._sweeps
        exponent, residual, any_callback = self._load(call, b, x0, monitor.callback is not None)
        with np.errstate(over="ignore"):
            monitor.begin(float(np.ldexp(self._norm, exponent)), residual, any_callback=any_callback)
        reason = "maxiter"
        if self._norm and monitor.maxiter and (monitor.fixed_count or residual > monitor.tolerance):
            reason, residual = self._iterate(monitor)
        if self.A.singular and self._norm and math.isfinite(residual):
            x = board.merge(sweeps.x)
            x -= self._engine.reduce([x.sum(dtype=float)])[0] / math.prod(self.A.layout.shape)
            board.split(x, sweeps.x)
            del x
            residual = self._relative(sweeps.restart()[1])
        x = board.merge(sweeps.x, out)
        if exponent:
            with np.errstate(over="ignore"):
                np.ldexp(x.real, exponent, out=x.real)
            if self._engine.reduce([not np.isfinite(x).all()])[0] and math.isfinite(residual):
                raise call.agreed(ValueError(f"the solution is too large for {self.A.dtype}: scale b down"))
        return monitor.result(x, "stagnated" if reason == "converged" else reason, residual)

    def _load(self, call: Calls, b: np.ndarray, x0: np.ndarray | None, callback: bool) -> tuple[int, float, bool]:
        """Fill the fields, and take b's norm.

        Returns the power of two that they were divided by, the relative residual, and whether any rank has
        a callback.
        """
        board, sweeps = self.A._board, self._sweeps
        if x0 is None:
            board.clear(sweeps.x)
            local = [0.0, board.split(b, sweeps.b), 0.0]
        else:
            local = [board.split(x0, sweeps.x), *sweeps.restart(lambda: board.split(b, sweeps.b))]
        guess_squares, squares, residual_squares, any_callback = self._engine.reduce([*local, callback])
        low, high = _SAFE_SQUARES[b.itemsize]
        exponent = 0
        if not (low < squares < high and guess_squares < math.inf):
            with call.checking("SOR.solve", agree=True):
                for name, block in (("b", b), ("x0", x0)):
                    if block is not None and not np.isfinite(block).all():
                        raise ValueError(f"{name} holds a NaN, or a number too large for {b.dtype}")
            exponent = math.frexp(self._engine.reduce([np.abs(b).max(initial=0)], MPI.MAX)[0])[1]
            b = np.ldexp(b, -exponent)
            squares = self._engine.reduce([board.split(b, sweeps.b)])[0]
            if x0 is not None:
                with np.errstate(over="ignore"):
                    board.split(np.ldexp(x0, -exponent), sweeps.x)
        self._norm = math.sqrt(squares)
        if self._weights is not None and self._norm:
            self._project(call, b, self._weights)
        if not self._norm:
            board.clear(sweeps.x)
            residual = 0.0
        elif x0 is None:
            residual = 1.0
        elif exponent or self._weights is not None:
            residual = self._relative(sweeps.restart()[1])
        else:
            residual = math.sqrt(residual_squares) / self._norm
        return exponent, residual, bool(any_callback)

    def _iterate(self, monitor: Monitor) -> tuple[str, float]:
        """Run the iterations, and return why they ended and the true residual.

        The sums of one pass travel during the next, so every decision is one pass late.
        """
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

    def _relative(self, squares: float) -> float:
        return math.sqrt(self._engine.reduce([squares])[0]) / self._norm

    def _round_off(self) -> float:
        """The norm of the residual that rounding x and b accounts for."""
        x = self._sweeps.x.reshape(-1)
        norm = math.sqrt(self._engine.reduce([np.einsum("i,i", x, x, dtype=float)])[0])
        return float(np.finfo(x.dtype).eps) * (self.A._survey.largest_diagonal * norm + self._norm)

    def _left_null_vector(self, call: Calls) -> np.ndarray:
        """The unit vector that a singular operator's range is orthogonal to: constant, if it is symmetric."""
        layout = self.A.layout
        count = math.prod(layout.shape)
        transposed = self.A._transposed()
        if transposed is None or transposed.singular:
            return np.full((1,) * layout.ndim, 1 / math.sqrt(count))
        ones = np.ones(layout.local_shape)
        atol = 10 * np.finfo(self.A.dtype).eps * transposed._survey.largest_diagonal * math.sqrt(count)
        monitor = Monitor(call, ones.dtype, 0.0, atol, None, None, limit=10_000 + 1000 * max(layout.shape))
        weights = 1 - SOR(transposed)._solve(call, monitor, transposed @ ones, None, None).x
        return weights / math.sqrt(self._engine.reduce([np.vdot(weights, weights)])[0])

    def _project(self, call: Calls, b: np.ndarray, weights: np.ndarray) -> None:
        """Take out of b what lies outside a singular operator's range."""
        outside = self._engine.reduce([(weights * b).sum()])[0]
        eps = float(np.finfo(b.dtype).eps)
        if self._incompatible == "raise" and abs(outside) > math.sqrt(eps) * self._norm:
            raise call.agreed(
                ValueError(
                    f"A is singular, as all its rows sum to zero, and {abs(outside) / self._norm:.1e} of b's norm "
                    "lies outside its range: make b sum to zero, or use SOR(A, incompatible='project')"
                )
            )
        inside = (b - outside * weights).astype(b.dtype, copy=False)
        norm = math.sqrt(self._engine.reduce([self.A._board.split(inside, self._sweeps.b)])[0])
        self._norm = norm if norm > 16 * eps * self._norm else 0.0
