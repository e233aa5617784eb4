"""The finite-volume second difference, which every Laplacian in the library is made of.

Through the face between two cells flows ``conductance (u[n] - u[n+1])``, where the conductance is the face's area,
times the conductivity, over the gap between their centres. What leaves cell n along one axis is then::

    lower[n] u[n-1] + diag[n] u[n] + upper[n] u[n+1]

with ``lower[n] = -conductance[n]``, ``upper[n] = -conductance[n+1]``, and ``diag[n]`` the sum of the two conductances.
That is minus the second derivative, times the cell's volume, and so it is symmetric on any stretching.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from ..layout import arrays
from .sides import layer_at


def both_sides(array: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """All layers but the last, and all but the first: for values on faces, those below and those above each cell."""
    length = array.shape[axis]
    return arrays.window(array, axis, 0, length - 1), arrays.window(array, axis, 1, length)


def second_difference(
    conductance: np.ndarray, axis: int, cells: int, walls: Mapping[int, ArrayLike]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lower, diag and upper for some ``cells``, from the conductance of their faces. An extent of 1 is a constant.

    If they touch a wall at their low end (0) or their high one (1), ``walls`` has the conductance to it. It counts in
    the diagonal, and the coefficient that points through the wall is left for the caller to ignore.
    """
    below, above = both_sides(conductance, axis)
    outflow = [below, above]
    for end, to_wall in walls.items():
        shape = list(np.broadcast_shapes(outflow[end].shape, np.shape(to_wall)))
        shape[axis] = cells
        outflow[end] = np.broadcast_to(outflow[end], shape).copy()
        outflow[end][layer_at(axis, end)] = to_wall
    lower, upper = both_sides(-conductance, axis)
    return lower, outflow[0] + outflow[1], upper
