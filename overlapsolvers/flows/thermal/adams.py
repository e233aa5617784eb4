"""Third-order Adams-Moulton with an Adams-Bashforth predictor, for unequal steps."""

from __future__ import annotations

Weights = tuple[float, float, float]
"""Of the predicted, the present and the last rate of change, times the step."""


def weights(dt: float, last_dt: float) -> tuple[Weights, Weights]:
    """The predictor's and the corrector's. With equal steps they are (0, 3, -1) / 2 and (5, 8, -1) / 12.

    With no last step they are Heun's, and one step of second order leaves the whole of third.
    """
    if not last_dt:
        return (0.0, dt, 0.0), (dt / 2, dt / 2, 0.0)
    r = dt / last_dt
    corrector = dt * (2 * r + 3) / (6 * r + 6), dt * (r + 3) / 6, -dt * r * r / (6 * r + 6)
    return (0.0, dt * (1 + r / 2), -dt * r / 2), corrector
