"""What the iterative solvers share: when to stop, and what they return."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .layout import arrays
from .runtime.calls import Calls

Callback = Callable[[int, float], Any]


class ConvergenceWarning(RuntimeWarning):
    """A solver stopped short of its tolerance."""


@dataclass(frozen=True, eq=False)
class Result:
    """What an iterative solver returns. All but ``x`` and ``timings`` is the same on every rank.

    Attributes
    ----------
    x : ndarray
        This rank's block of the solution.
    converged : bool
        Whether the true residual meets the tolerance.
    reason : {"converged", "maxiter", "stagnated", "diverged", "callback"}
    iterations : int
    residual : float
        ``norm(b - A x) / norm(b)``, computed from ``x``.
    history : ndarray
        Rows of (iteration, estimate of the relative residual), from iteration 0.
    timings : dict
        This rank's seconds: ``total``, ``computation``, and the ``communication`` that nothing hid.
    """

    x: np.ndarray = field(repr=False)
    converged: bool
    reason: str
    iterations: int
    residual: float
    history: np.ndarray = field(repr=False)
    timings: dict[str, float] = field(repr=False)


class Monitor:
    """One solve's stopping rule and record. The constructor checks the caller's options."""

    def __init__(
        self, call: Calls, dtype: np.dtype, rtol: Any, atol: Any, maxiter: Any, callback: Any, *, limit: int
    ) -> None:
        self._call, self._engine = call, call.engine
        self._began, self._totals = time.perf_counter(), dict(call.engine.totals)
        default = 1e-4 if dtype == np.float32 else 1e-8
        self.rtol = default if rtol is None else arrays.real_number(rtol, "rtol")
        self.atol = arrays.real_number(atol, "atol")
        if not (0 <= self.rtol < math.inf and 0 <= self.atol < math.inf):
            raise ValueError(f"rtol and atol must be finite and not negative, but are {rtol} and {atol}")
        self.fixed_count = not (self.rtol or self.atol)
        if self.fixed_count and maxiter is None:
            raise ValueError("with rtol and atol both zero, maxiter must say how many iterations to run")
        self.maxiter = limit if maxiter is None else arrays.whole_number(maxiter, "maxiter")
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of (iteration, residual), not {callback!r}")
        self.callback: Callback | None = callback
        self.tolerance = self.rtol
        """On the relative residual."""
        self.estimates: list[float] = []
        """The relative residual after 0, 1, 2, ... iterations."""

    def options(self) -> dict[str, Any]:
        """What must be equal on all ranks."""
        return {"rtol": self.rtol, "atol": self.atol, "maxiter": self.maxiter}

    def begin(self, norm_of_b: float, residual: float, *, any_callback: bool) -> None:
        self.tolerance = max(self.rtol, self.atol / norm_of_b) if norm_of_b else 0.0
        self.estimates = [residual]
        self.any_callback = any_callback

    def stop_asked(self, iteration: int, estimate: float) -> bool:
        """Call the callback, and tell whether any rank's returned true. Nothing may be in flight."""
        with self._call.outside():
            asked = bool(self.callback and self.callback(iteration, estimate))
        return bool(self._engine.reduce([asked])[0])

    def stalled(self, window: int) -> bool:
        """Whether a window of iterations has just ended that did no better than the one before it."""
        count = len(self.estimates)
        if count % window or count <= 2 * window:
            return False
        return min(self.estimates[-window:]) >= min(self.estimates[-2 * window : -window])

    def result(self, x: np.ndarray, reason: str, residual: float) -> Result:
        converged = residual <= self.tolerance
        if converged:
            reason = "converged"
        elif not math.isfinite(residual):
            reason, residual = "diverged", math.inf
        timings = {key: self._engine.totals[key] - self._totals[key] for key in ("computation", "communication")}
        timings["total"] = time.perf_counter() - self._began
        history = np.column_stack([np.arange(len(self.estimates)), self.estimates])
        return Result(x, converged, reason, len(history) - 1, residual, history, timings)

    def warn_if_short(self, name: str, result: Result, if_diverged: str) -> None:
        """Warn the solver's caller. Do it outside the runtime's call, as a warning may be set to raise."""
        if result.converged or (self.fixed_count and result.reason == "maxiter"):
            return
        remedy = {
            "maxiter": "raise maxiter, or loosen rtol",
            "stagnated": f"round-off in {result.x.dtype} allows no less, so loosen rtol",
            "diverged": if_diverged,
            "callback": "the callback asked to stop",
        }[result.reason]
        warnings.warn(
            f"{name} stopped ({result.reason}) after {result.iterations} iterations at a relative residual of "
            f"{result.residual:.2e}, above {self.tolerance:.2e}: {remedy}",
            ConvergenceWarning,
            stacklevel=3,
        )
