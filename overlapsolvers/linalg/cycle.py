"""The V-cycle, over levels of any kind. Going down, on each level but the coarsest:

1. Smooth, from x = 0, which leaves an error that varies slowly.
2. Restrict the residual, to get the next level's b.

Then:

3. Solve the coarsest level, by a dense inverse on the one rank that has it.

And going up:

4. Prolong the x of the level below, and add it to this one's.
5. Smooth again, in the reverse order, which keeps the cycle symmetric.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ..runtime.arguments import Cell
from ..runtime.verbs import Verbs
from ..runtime.work import Work
from .cycle_kernels import multiply_dense


class Level(Protocol):
    """A level, with its own x and b, and its way to those of the level below. Its methods are collective."""

    def smooth_from_zero(self, verbs: Verbs) -> None:
        """Step 1."""

    def restrict(self, verbs: Verbs) -> None:
        """Step 2."""

    def prolong(self, verbs: Verbs) -> None:
        """Step 4."""

    def smooth_backward(self, verbs: Verbs) -> None:
        """Step 5."""


class Coarsest(NamedTuple):
    """The last level, on which ``x = inverse b``. On the ranks that do not have it, the inverse is empty."""

    inverse: np.ndarray | Cell
    b: np.ndarray
    x: np.ndarray


def v_cycle(verbs: Verbs, levels: Sequence[Level], coarsest: Coarsest) -> None:
    """One cycle, which sets the first level's x from its b. Collective."""
    for level in levels:
        level.smooth_from_zero(verbs)  # 1
        level.restrict(verbs)  # 2
    size = len(coarsest.inverse)
    verbs.compute(Work("coarsest", multiply_dense, coarsest, over=range(size), cost_each=size))  # 3
    for level in reversed(levels):
        level.prolong(verbs)  # 4
        level.smooth_backward(verbs)  # 5


def pseudo_inverse(matrix: np.ndarray, noise: float, *, definite: bool = False) -> np.ndarray:
    """The inverse of a coarsest level that may be singular: singular values up to ``noise`` count as zero.

    If it is to be ``definite``, the matrix must be symmetric, and its eigenvalues are taken by their magnitudes.
    """
    if definite:
        values, vectors = np.linalg.eigh(matrix)
        return vectors / np.where(abs(values) > noise, abs(values), np.inf) @ vectors.T
    left, values, right = np.linalg.svd(matrix)
    return right.T / np.where(values > noise, values, np.inf) @ left.T
