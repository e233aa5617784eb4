"""The smoother for a level on which flow outweighs diffusion: Gauss-Seidel in the natural order, in several directions.

With upwind differences a point depends mostly on the points upstream. A red-black sweep carries a value two cells
downstream, so an error that varies across the streamlines is only moved along them, and in a vortex it comes back. A
sweep that runs with the flow carries it right through the block. No one direction follows a vortex, so the sweeps take
turns, and each quarter of it meets one that suits. Notay (2012) pairs such sweeps with aggregation too.

Each point waits for the one before it, so a sweep has neither SIMD nor threads. Ranks sweep their own blocks at once,
and exchange their ghosts between sweeps.
"""

from __future__ import annotations

import numpy as np

from .. import boxes
from ..boxes import on_three_axes
from ..layout import arrays
from ..runtime.verbs import Verbs
from ..runtime.work import Work
from ..stencil.coefficients import Coefficients
from ..stencil.sweeps import RedBlackSweeps
from .conductances import Conductances
from .downstream_kernels import sweep

_DIRECTIONS: dict[int, list[tuple[int, ...]]] = {
    1: [(1,), (-1,)],
    2: [(1, 1), (1, -1), (-1, -1), (-1, 1)],
    3: [(1, 1, 1), (1, -1, -1), (-1, -1, 1), (-1, 1, -1)],  # which have all four in each plane
}
"""By the number of axes: the sweeps before the coarse correction. Those after it are their opposites, in reverse."""

_LEAST_PECLET = 0.5


def flow_dominates(operator: Conductances) -> bool:
    """Whether the cell Peclet number, which is flow over diffusion, is high on the whole. Collective."""
    flow = diffusion = 0.0
    shape = operator.partition.local_shape
    for axis, length in enumerate(shape if all(shape) else ()):
        from_below = arrays.window(operator.upper[axis], axis, 0, length - 1)  # of the faces inside this block
        from_above = arrays.window(operator.lower[axis], axis, 1, length)
        if length > 1:
            faces = np.prod(shape) * (length - 1) / length
            flow += faces * np.abs(from_below - from_above).mean()
            diffusion += faces * np.abs(np.minimum(from_below, from_above)).mean()
    flow, diffusion = operator.engine.reduce([flow, diffusion])
    return bool(flow > _LEAST_PECLET * diffusion)


def smooth(verbs: Verbs, coefficients: Coefficients, on: RedBlackSweeps, *, backward: bool) -> None:
    """The sweeps, on the x and b of some red-black ones. As `RedBlackSweeps.smooth`, it leaves the ghosts filled."""
    board = on.board
    directions = _DIRECTIONS[board.partition.ndim]
    if backward:
        directions = [tuple(-step for step in direction) for direction in reversed(directions)]
        on.fill_ghosts(verbs)
    points = boxes.volume(board.box)
    for direction in directions:
        arguments = on.x, on.b, *coefficients.arguments, tuple(board.block_shape), tuple(on_three_axes(direction, 1))
        verbs.compute(Work("downstream", sweep, arguments, over=range(min(points, 1)), cost_each=4 * points))
        on.fill_ghosts(verbs)
