"""Anderson's method for ``x = f(x)`` (J. ACM 12, 547, 1965), where each rank holds a part of x.

With the residual ``r = f(x) - x`` of each guess so far:

1. Find the weights, which sum to one, that make the mean of the residuals least.
2. The next guess is the mean of ``x + damping r``, with those weights.

The damping is one, unless f has a high *gain*. A wall that answers the pressure has one of about ``1 / dt``, so that
``x + r`` would overshoot far into where f is not linear. The second guess shows such a gain, and is then dropped.
"""

from __future__ import annotations

import numpy as np

from ...runtime.engine import Engine

_HIGH_GAIN = 10


class Anderson:
    """One search for a complex x. Its method is collective."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._guesses: list[np.ndarray] = []
        self._residuals: list[np.ndarray] = []
        self._damping = 1.0

    def next_guess(self, guess: np.ndarray, result: np.ndarray) -> np.ndarray:
        """Take in that ``f(guess) = result``, and return the x to try next."""
        self._guesses.append(guess.ravel().view(float))
        self._residuals.append((result - guess).ravel().view(float))
        if len(self._guesses) == 2:
            first, second = np.sqrt(self._engine.reduce([r @ r for r in self._residuals]))
            if second > _HIGH_GAIN * first:
                self._damping *= first / second / 2  # one over twice the gain
                del self._guesses[1], self._residuals[1]
        residuals = np.array(self._residuals)
        targets = np.array(self._guesses) + self._damping * residuals

        # 1, by the normal equations of the residuals' differences, which are scaled to a length of one.
        differences = np.diff(residuals, axis=0)
        products = self._engine.reduce(differences @ np.vstack([differences, residuals[-1]]).T)
        lengths = np.sqrt(products.diagonal() + 1e-300)
        cosines = products[:, :-1] / np.outer(lengths, lengths)
        weights = np.linalg.lstsq(cosines, products[:, -1] / lengths, rcond=1e-12)[0] / lengths

        return (targets[-1] - weights @ np.diff(targets, axis=0)).view(complex).reshape(guess.shape)  # 2
