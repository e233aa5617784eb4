"""GMRES's small problem: the y that minimises ``norm(beta e[0] - H y)``, where H is upper Hessenberg.

A Givens rotation of two rows changes no norm. One for each column makes H triangular, with a last row of zeros. The
rotated right-hand side's entry in that row is then the minimum, and back substitution gives y.
"""

from __future__ import annotations

import math

import numpy as np


class LeastSquares:
    """The problem, while H grows by a column at a time. Nothing communicates."""

    def __init__(self, beta: float, eps: float) -> None:
        self.beta, self._eps = beta, eps
        self._rotations: list[tuple[float, float]] = []
        self._right_side = [beta]
        self.columns: list[list[float]] = []
        """Those of the triangular matrix that the rotations have made of H."""
        self.minimum = beta

    def add(self, column: list[float]) -> bool:
        """Take one more column of H. Return false, and leave it out, if all that is new in it is round-off."""
        size = math.hypot(*column)
        if not math.isfinite(size):
            self.minimum = math.inf
            return False
        for i, (cosine, sine) in enumerate(self._rotations):
            upper, lower = column[i : i + 2]
            column[i : i + 2] = cosine * upper + sine * lower, cosine * lower - sine * upper
        *above, on_diagonal, below = column
        pivot = math.hypot(on_diagonal, below)
        if pivot <= 4 * self._eps * size:
            return False
        cosine, sine = on_diagonal / pivot, below / pivot  # the rotation that zeroes the entry below the diagonal
        self._rotations.append((cosine, sine))
        self.columns.append([*above, pivot])
        last = self._right_side.pop()
        self._right_side += [cosine * last, -sine * last]
        self.minimum = abs(sine * last)
        return True

    def solution(self) -> np.ndarray:
        """The y that attains the minimum, by back substitution."""
        y = np.array(self._right_side[:-1])
        for j, column in reversed(list(enumerate(self.columns))):
            y[j] /= column[j]
            y[:j] -= np.multiply(y[j], column[:j])
        return y

    def size_of_terms(self) -> float:
        """About ``norm(H) norm(y)``. Round-off in the columns changes ``H y`` by eps times that."""
        return max((math.hypot(*column) for column in self.columns), default=0.0) * math.hypot(*self.solution())
