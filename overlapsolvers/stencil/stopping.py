"""When SOR stops, from the residual sums that its sweeps deliver."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..linalg.stopping import Reason, StoppingTest, has_stalled
from .omega import Tuner, transient

_DIVERGED = 1e30


class LateStoppingTest:
    """Follows one solve. ``true_residual`` (relative) and ``round_off`` (absolute) each cost a pass."""

    def __init__(
        self,
        test: StoppingTest,
        tuner: Tuner,
        true_residual: Callable[[], float],
        round_off: Callable[[], float],
    ) -> None:
        self._test, self._tuner, self._norm = test, tuner, test.norm_of_b
        self._true_residual, self._round_off = true_residual, round_off
        self._threshold = test.tolerance
        self._polishing = False
        self.omega = tuner.omega
        """The last factor that was meant for speed."""
        self.confirmed = 1.0
        """The true residual, when it was last taken."""
        self.nearly_there = False
        """Whether the tolerance is so near that a pass of several iterations would overshoot."""

    def update(self, residuals: np.ndarray, steps: np.ndarray) -> Reason | None:
        """Take the norms from some more iterations, and return a reason to stop, if there is one."""
        test, tuner, estimates = self._test, self._tuner, self._test.estimates
        stalled = False
        for residual, step in zip(residuals.tolist(), steps.tolist(), strict=True):
            estimates.append(residual / self._norm)
            tuner.observe(step, self._at_floor)
            stalled |= has_stalled(estimates, transient(tuner.omega))
        self.omega = self.omega if self._polishing else tuner.omega
        if test.fixed_count:
            return None
        estimate = estimates[-1]
        if not estimate < _DIVERGED * max(estimates[0], 1):
            return Reason.DIVERGED
        if estimate <= self._threshold:
            self.confirmed = self._true_residual()
            if self.confirmed <= test.tolerance:
                return Reason.CONVERGED
            self._threshold = estimate * test.tolerance / self.confirmed
        earlier = estimates[max(len(estimates) - 6, 0)]
        self.nearly_there = estimate * estimate <= self._threshold * earlier
        if stalled and self._at_floor(estimate * self._norm):
            if tuner.fixed or tuner.omega <= 1:
                return Reason.STAGNATED
            tuner.settle(1.0)  # over-relaxation amplifies round-off, and Gauss-Seidel smooths it away
            self._polishing = True
        return None

    def _at_floor(self, residual: float) -> bool:
        return residual < 10 * self._round_off() / (2 - self.omega)
