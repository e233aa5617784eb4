"""When an iterative solver stops: what it is asked for, how its iterations go, and what comes of them."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..runtime.context import Context

Callback = Callable[[int, float], Any]

DEFAULT_RTOL = {8: 1e-8, 4: 1e-4}  # by item size


class Reason(enum.Enum):
    """Why the iterations ended. The values are those of `Result.reason`."""

    CONVERGED = "converged"
    MAXITER = "maxiter"
    STAGNATED = "stagnated"
    DIVERGED = "diverged"
    CALLBACK = "callback"


class Owner(NamedTuple):
    """The solver for which iterations run."""

    context: Context
    name: str
    remedy: str
    """What it suggests if its method does not suit the operator."""
    limit: int
    """The most iterations, unless the caller gives a ``maxiter``."""
    if_zeros: str = ""
    """Any other remedy that it has for an operator with zeros on its diagonal."""


class Tolerance(NamedTuple):
    """What a solve is asked for. Only the callback may differ between ranks."""

    rtol: float
    atol: float = 0.0
    maxiter: int | None = None
    callback: Callback | None = None
    on_error: bool = False
    """Whether the caller has left the tolerance to us. ``rtol`` is then only a first goal: see ``accuracy.py``."""
    is_for_correction: bool = False

    @property
    def fixed_count(self) -> bool:
        """Whether exactly ``maxiter`` iterations are to run."""
        return not (self.rtol or self.atol)

    def caller_stopped(self, reason: Reason) -> bool:
        """Whether the iterations have ended at the caller's own wish."""
        return reason is Reason.CALLBACK or (reason is Reason.MAXITER and self.maxiter is not None)


class History(NamedTuple):
    """One solve's iterations. Nothing in it changes, but that ``estimates`` grows.

    Its residuals are relative to b as the method holds it, which may be scaled, and be only a part of the caller's.
    """

    owner: Owner
    tolerance: Tolerance
    estimates: list[float]
    """The residual after 0, 1, 2, ... iterations."""
    norm_of_b: float = 1.0
    goal: float = 0.0
    """The residual at which the tolerance is met."""
    share: float = 1.0
    """What turns a residual into one that is relative to all of the caller's b."""
    any_callback: bool = False
    """Whether any rank has one."""

    @property
    def iterations(self) -> int:
        """How many have been recorded."""
        return len(self.estimates) - 1

    @property
    def maxiter(self) -> int:
        """The most that may run."""
        return self.owner.limit if self.tolerance.maxiter is None else self.tolerance.maxiter

    def relative(self, squares: float) -> float:
        """The residual, from this rank's sum of its squares. Collective."""
        return math.sqrt(self.owner.context.engine.sum(squares)) / self.norm_of_b

    def record(self, estimate: float) -> Reason | None:
        """Count an iteration, and return a reason if there must be no more. Collective, with nothing in flight."""
        if not math.isfinite(estimate):
            return Reason.DIVERGED
        self.estimates.append(estimate)
        self.owner.context.safe_point()
        if self.any_callback and self.callback_stops(self.iterations, estimate):
            return Reason.CALLBACK
        return Reason.MAXITER if len(self.estimates) > self.maxiter else None

    def callback_stops(self, iteration: int, estimate: float) -> bool:
        """Call the callback, and tell whether any rank's returned true. Collective, with nothing in flight."""
        context, callback = self.owner.context, self.tolerance.callback
        with context.outside():
            asked = bool(callback and callback(iteration, self.share * estimate))
        return bool(context.engine.sum(asked))


class Outcome(NamedTuple):
    """What has come of a solve."""

    x: np.ndarray
    reason: Reason
    residual: float
    """The true one, measured as in the history."""
    advice: str
    """If it has failed: the cause, and what to try."""
    history: History
