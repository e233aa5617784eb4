"""Third-order Adams-Moulton with an Adams-Bashforth predictor, for unequal steps.

For ``dy/dt = f(y)``, a step of ``dt`` from y[n] is:

1. Predict: ``y* = y[n] +`` the integral over the step of the straight line through f[n-1] and f[n].
2. Correct: ``y[n+1] = y[n] +`` the integral over the step of the parabola through f[n-1], f[n] and f(y*).

Each integral is a weighted sum of the three rates of change.
"""

from __future__ import annotations

PREDICTED, PRESENT, PREVIOUS = range(3)
"""The order of the rates f(y*), f[n] and f[n-1], and of their weights."""

Weights = tuple[float, float, float]
"""What multiplies the predicted, the present and the previous rate. The three add up to the step."""


def weights(dt: float, previous_dt: float) -> tuple[Weights, Weights]:
    """The predictor's weights and the corrector's. With equal steps they are dt (0, 3, -1) / 2 and dt (5, 8, -1) / 12.

    If ``previous_dt`` is zero there is no f[n-1], and they are those of Heun's method. It is of second order, but a
    single such step leaves the whole run of third order.
    """
    if not previous_dt:
        return (0.0, dt, 0.0), (dt / 2, dt / 2, 0.0)
    r = dt / previous_dt
    predictor = (0.0, dt * (1 + r / 2), -dt * r / 2)  # 1
    corrector = (dt * (2 * r + 3) / (6 * r + 6), dt * (r + 3) / 6, -dt * r * r / (6 * r + 6))  # 2
    return predictor, corrector
