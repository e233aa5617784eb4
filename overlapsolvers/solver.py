"""`Solver`: what every iterative solver does before and after its iterations."""

from __future__ import annotations

import abc
import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .convergence import Callback, Monitor, Result
from .layout import arrays
from .layout.layout import Layout
from .layout.vectors import Storage
from .runtime.calls import Calls
from .runtime.mpi import MPI
from .runtime.options import FixedOptions

_SAFE_SQUARES = {4: (1e-24, 1e48), 8: (1e-200, 1e200)}
"""By item size. If the sum of b's squares lies outside, b is scaled by a power of two, which is exact."""


class Solver(FixedOptions, abc.ABC):
    """The base of `SOR`, `Multigrid` and `CG`. It checks, scales and projects b, and centres a singular solution."""

    _FIXED = ("layout", "rtol", "atol", "maxiter")
    _REMEDY = "pass the stopping rule to solve(), and all else to a new solver"

    _storage: Storage
    _x: np.ndarray
    _b: np.ndarray
    _weights: np.ndarray | None = None
    """For a singular operator, the unit vector that its range is orthogonal to."""
    _solving = False
    _NAME: str
    _IF_DIVERGED: str

    def __init__(self, layout: Layout, incompatible: Any) -> None:
        self.layout, self._engine = layout, layout.runtime._engine
        self._incompatible = arrays.one_of(incompatible, "incompatible", "raise", "project")

    @abc.abstractmethod
    def _refresh(self, call: Calls) -> None:
        """Follow the operator's coefficients, if they have changed."""

    @abc.abstractmethod
    def _restart(self, meanwhile: Callable[[], float] = float) -> tuple[float, float]:
        """Take up a new x. Returns ``meanwhile()``, which may fill b, and this rank's squares of ``b - A x``."""

    @abc.abstractmethod
    def _iterate(self, monitor: Monitor, *, from_zero: bool) -> tuple[str, float]:
        """Run the iterations, and return why they ended and the true residual."""

    def _default_maxiter(self) -> int:
        return 10_000 + 100 * max(self.layout.shape)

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
            By default, 10,000 plus 100 for each point of the longest axis; for `Multigrid`, 200.
        callback : callable, optional
            ``callback(iteration, residual)`` is called after each iteration with an estimate of the
            relative residual. True from any rank stops all. It makes each iteration wait for its sum.

        Returns
        -------
        Result
            If the tolerance was not met, there is also a `ConvergenceWarning`.
        """
        layout, dtype, given = self.layout, self._x.dtype, b
        with self._occupied(), layout.runtime._calls as call:
            with call.checking(f"{self._NAME}.solve") as same:
                monitor = Monitor(call, dtype, rtol, atol, maxiter, callback, limit=self._default_maxiter())
                b = arrays.clean(b, "b", layout.local_shape, dtype)
                x0 = None if x0 is None else arrays.clean(x0, "x0", layout.local_shape, dtype)
                arrays.check_out(out, layout.local_shape, dtype)
                same.update(monitor.options(), x0="none" if x0 is None else "a guess")
            self._refresh(call)
            result = self._solve(call, monitor, b, x0, out, given)
        monitor.warn_if_short(self._NAME, result, self._IF_DIVERGED)
        return result

    @contextlib.contextmanager
    def _occupied(self) -> Iterator[None]:
        """A solver has one set of work vectors, so a solve inside its own solve would overwrite the outer one's."""
        if self._solving:
            raise RuntimeError(
                f"this {self._NAME} is in the middle of a solve, so neither its callback, its preconditioner nor "
                "another thread can use it: make a second solver"
            )
        self._solving = True
        try:
            yield
        finally:
            self._solving = False

    def _solve(
        self,
        call: Calls,
        monitor: Monitor,
        b: np.ndarray,
        x0: np.ndarray | None,
        out: np.ndarray | None,
        given: ArrayLike | None = None,
    ) -> Result:
        """``given`` is b as the caller had it, before it was cast to the working precision."""
        storage = self._storage
        exponent, residual, any_callback = self._load(call, b, x0, monitor.callback is not None, given)
        with np.errstate(over="ignore"):
            monitor.begin(float(np.ldexp(self._norm, exponent)), residual, any_callback=any_callback)
        reason = "maxiter"
        if self._norm and monitor.maxiter and (monitor.fixed_count or residual > monitor.tolerance):
            reason, residual = self._iterate(monitor, from_zero=x0 is None)
        if self._weights is not None and self._norm and math.isfinite(residual):
            x = storage.merge(self._x)
            x -= self._engine.reduce([x.sum(dtype=float)])[0] / math.prod(self.layout.shape)
            storage.split(x, self._x)
            del x
            residual = self._relative(self._restart()[1])
        fell_short = residual > monitor.tolerance and not monitor.fixed_count
        if math.isfinite(residual) and (exponent or fell_short):
            residual = self._check_range(call, monitor, exponent, residual)
        x = storage.merge(self._x, out)
        if exponent:
            with np.errstate(over="ignore"):
                np.ldexp(x.real, exponent, out=x.real)
            if self._engine.reduce([not np.isfinite(x).all()])[0] and math.isfinite(residual):
                raise call.agreed(ValueError(f"the solution is too large for {b.dtype}: scale b down"))
        return monitor.result(x, "stagnated" if reason == "converged" else reason, residual)

    def _check_range(self, call: Calls, monitor: Monitor, exponent: int, residual: float) -> float:
        """Raise if ``x 2^exponent`` is too small for its dtype to hold it to the tolerance. Return its residual."""
        x = self._storage.merge(self._x)
        limits = np.finfo(x.dtype)
        largest = self._engine.reduce([np.abs(x).max(initial=0)], MPI.MAX)[0]
        size = math.log2(largest) + exponent if largest else -math.inf
        if size >= math.log2(limits.tiny / limits.eps) or not (largest or len(monitor.estimates) > 1):
            return residual
        if exponent < 0:  # round x as scaling it back will
            self._storage.split(np.ldexp(np.ldexp(x, exponent), -exponent), self._x)
            residual = self._relative(self._restart()[1])
        if residual > monitor.tolerance and size < math.log2(limits.tiny):
            raise call.agreed(ValueError(f"the solution is too small for {x.dtype}: scale b up"))
        return residual

    def _load(
        self, call: Calls, b: np.ndarray, x0: np.ndarray | None, callback: bool, given: ArrayLike | None
    ) -> tuple[int, float, bool]:
        """Fill the fields, and take b's norm.

        Returns the power of two that they were divided by, the relative residual, and whether any rank has
        a callback.
        """
        storage = self._storage
        if x0 is None:
            storage.clear(self._x)
            local = [0.0, storage.split(b, self._b), 0.0]
        else:
            local = [storage.split(x0, self._x), *self._restart(lambda: storage.split(b, self._b))]
        guess_squares, squares, residual_squares, any_callback = self._engine.reduce([*local, callback])
        low, high = _SAFE_SQUARES[b.itemsize]
        exponent = 0
        if not (low < squares < high and guess_squares < math.inf):
            with call.checking(f"{self._NAME}.solve", agree=True):
                for name, block in (("b", b), ("x0", x0)):
                    if block is not None and not np.isfinite(block).all():
                        raise ValueError(f"{name} holds a NaN, or a number too large for {b.dtype}")
            cast = given is not None and not np.array_equal(b, given)
            largest, was_rounded = self._engine.reduce([np.abs(b).max(initial=0), cast], MPI.MAX)
            if was_rounded and largest < np.finfo(b.dtype).tiny:
                raise call.agreed(ValueError(f"b is too small for {b.dtype}: scale it up"))
            exponent = math.frexp(largest)[1]
            b = np.ldexp(b, -exponent)
            squares = self._engine.reduce([storage.split(b, self._b)])[0]
            if x0 is not None:
                with np.errstate(over="ignore"):
                    storage.split(np.ldexp(x0, -exponent), self._x)
        self._norm = math.sqrt(squares)
        if self._weights is not None and self._norm:
            self._project(call, b, self._weights)
        if not self._norm:
            storage.clear(self._x)
            residual = 0.0
        elif x0 is None:
            residual = 1.0
        elif exponent or self._weights is not None:
            residual = self._relative(self._restart()[1])
        else:
            residual = math.sqrt(residual_squares) / self._norm
        return exponent, residual, bool(any_callback)

    def _relative(self, squares: float) -> float:
        return math.sqrt(self._engine.reduce([squares])[0]) / self._norm

    def _project(self, call: Calls, b: np.ndarray, weights: np.ndarray) -> None:
        """Take out of b what lies outside a singular operator's range."""
        outside = self._engine.reduce([(weights * b).sum()])[0]
        eps = float(np.finfo(b.dtype).eps)
        if self._incompatible == "raise" and abs(outside) > math.sqrt(eps) * self._norm:
            raise call.agreed(
                ValueError(
                    f"A is singular, as all its rows sum to zero, and {abs(outside) / self._norm:.1e} of b's norm "
                    f"lies outside its range: make b sum to zero, or use {self._NAME}(A, incompatible='project')"
                )
            )
        inside = (b - outside * weights).astype(b.dtype, copy=False)
        norm = math.sqrt(self._engine.reduce([self._storage.split(inside, self._b)])[0])
        self._norm = norm if norm > 16 * eps * self._norm else 0.0
