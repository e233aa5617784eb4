"""`Solver`: the public face of every iterative solver."""

from __future__ import annotations

import dataclasses
import math
import warnings
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from .. import checks
from ..layout import arrays
from ..layout.layout import Layout
from ..options import FixedOptions
from ..runtime.runtime import context_of
from .core import Core
from .operator import Operator
from .preconditioner import Preconditioner
from .result import ConvergenceWarning, Result
from .stopping import DEFAULT_RTOL, Callback, Tolerance


class Solver(FixedOptions):
    """The base of the iterative solvers. A subclass checks its arguments, and makes the `Core`."""

    _FIXED: ClassVar[tuple[str, ...]] = ("layout", "A")
    _NOT_KEPT = ("rtol", "atol", "maxiter")
    _REMEDY = "pass the stopping rule to solve(), and all else to a new solver"
    layout: Layout
    _core: Core
    _other_cycle: tuple[Operator, Preconditioner] | None = None
    """The operator and the cycle of a multigrid that preconditions this solver, if that is not the solver's own A."""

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
        """Solve ``A x = b``, to 1e-4 of x's largest entry or better; or to 1e-2 in single precision.

        Parameters
        ----------
        b, x0 : array_like
            This rank's blocks of the right-hand side and of a first guess, which is zero by default.
        out : ndarray, optional
            Where the solution goes. It may be ``b`` or ``x0``.
        rtol, atol : float
            To stop on the residual instead, once ``norm(b - A x) <= max(rtol norm(b), atol)``. If both are zero,
            exactly ``maxiter`` iterations run.
        maxiter : int, optional
            By default, 10,000 plus 100 for each point of the longest axis; for `Multigrid` 200, and for `AMG` 1,000.
        callback : callable, optional
            ``callback(iteration, residual)`` is called after each iteration with an estimate of the
            relative residual. True from any rank stops all. It makes each iteration wait for its sum.

        Returns
        -------
        Result
            If your ``maxiter`` or callback stopped it short, there is also a `ConvergenceWarning`, and x is no worse
            than the first guess.

        Raises
        ------
        ConvergenceError
            If it stopped short for any other reason. The message has the cause.
        """
        A, name = self._core.method.A, type(self).__name__
        shape, dtype = self.layout.local_shape, A.space.dtype
        with context_of(self.layout.runtime) as context:
            if self in context.in_use:  # it has one set of work vectors, which a second solve would overwrite
                raise context.agreed(
                    RuntimeError(
                        f"this {name} is in the middle of a solve, so neither its callback nor its preconditioner "
                        "can use it: make a second solver"
                    )
                )
            with context.checking(f"{name}.solve") as same:
                tolerance = _checked_tolerance(dtype, rtol, atol, maxiter, callback)
                block = checks.kernel_block(b, "b", shape, dtype)
                guess = None if x0 is None else checks.kernel_block(x0, "x0", shape, dtype)
                checks.check_out(out, shape, dtype)
                same["rtol"] = None if tolerance.on_error else tolerance.rtol
                same.update(atol=tolerance.atol, maxiter=tolerance.maxiter, x0="none" if x0 is None else "a guess")
            # out may be b, which is read again to check x, and which the caller will need if the solve fails.
            x = arrays.result_array(out, shape, dtype, *[block] * (not tolerance.fixed_count))
            before, operators = context.in_use, [A]
            if self._other_cycle:  # it may refuse an update, and an error inside an iteration would break the runtime
                other, cycle = self._other_cycle
                cycle.refresh()
                operators.append(other)
            context.in_use = [*before, self, *operators]
            try:
                result, shortfall = self._core.solve(block, guess, tolerance, x, b)
            finally:
                context.in_use = before
            if out is not None and result.x is not out:
                result = dataclasses.replace(result, x=arrays.deliver(result.x, out))
        if shortfall:  # this is outside the runtime's call, as a warning may be set to raise
            warnings.warn(shortfall, ConvergenceWarning, stacklevel=2)
        return result


def is_to_project(incompatible: Any) -> bool:
    """Check a solver's argument ``incompatible``."""
    return checks.one_of(incompatible, "incompatible", "raise", "project") == "project"


def _checked_tolerance(dtype: np.dtype, rtol: Any, atol: Any, maxiter: Any, callback: Any) -> Tolerance:
    relative = DEFAULT_RTOL[dtype.itemsize] if rtol is None else checks.real_number(rtol, "rtol")
    absolute = checks.real_number(atol, "atol")
    if not (0 <= relative < math.inf and 0 <= absolute < math.inf):
        raise ValueError(f"rtol and atol must be finite and not negative, but are {rtol} and {atol}")
    if maxiter is not None:
        maxiter = checks.whole_number(maxiter, "maxiter")
    elif not (relative or absolute):
        raise ValueError("with rtol and atol both zero, maxiter must say how many iterations to run")
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of (iteration, residual), not {callback!r}")
    return Tolerance(relative, absolute, maxiter, callback, on_error=rtol is None)
