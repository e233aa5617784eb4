"""The tridiagonal systems that are left of ``-laplacian(u) + s u = f``, once all axes but one are transformed.

For a mode whose eigenvalues along the transformed axes add up to k2, the row of a cell of width h is::

    lower U[n - 1] + (diag + h (s + k2)) U[n] + upper U[n + 1] = h F[n]

Here lower, diag and upper are the second difference along the remaining axis, with its walls.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ..layout.partition import Partition
from .direction import Direction


def mode_systems(
    modes: Partition, axis: int, direction: Direction, eigenvalues: ArrayLike, s: ArrayLike = 0.0, *, divided: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """This rank's lower, diag and upper, for `Tridiagonal`. Not collective.

    ``eigenvalues`` has k2, and broadcasts to this rank's block. ``s`` is a number, or has one for each cell of the
    whole axis. If ``divided``, each row is divided by its h, so that the right-hand side is F itself.
    """
    widths = direction.widths
    lower, diag, upper = direction.diagonals()
    along = np.array([lower, diag + widths * s, upper, widths])
    if divided:
        along /= widths
    lower, diag, upper, widths = along.take(modes.indices()[axis], axis=1, mode="clip")
    return lower, diag + widths * eigenvalues, upper
