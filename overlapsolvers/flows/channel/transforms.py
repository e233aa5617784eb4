"""One thread's buffers and plans for the dealiased products. ``transform_kernels.py`` has the method."""

from __future__ import annotations

import math

import numpy as np

from ...fft.plans import Planner
from ...layout.layout import partition_of
from ...runtime.engine import Engine
from . import transform_kernels as kernels
from .grid import ChannelGrid

_BLOCK_POINTS = 3200  # of a padded plane, whose eight fields then stay in the second-level cache with room to spare


def stack_depth(grid: ChannelGrid) -> int:
    """How many planes are transformed at a time: more than one if they are small."""
    planes = partition_of(grid.spectral).largest_block // math.prod(grid.spectral.shape[1:]) + 2
    return -(-planes // -(-planes // max(_BLOCK_POINTS // math.prod(grid.padded), 1)))


class Products:
    """Takes planes in rising order, and leaves in ``modes`` the five products of the cell below each."""

    def __init__(self, engine: Engine, grid: ChannelGrid, planner: Planner) -> None:
        (self._nx, ny), columns, depth = grid.padded, grid.modes[0], stack_depth(grid)
        self._metric, self._fastest = grid.metric, (float(grid.kx[-1]), float(grid.ky.max()))
        self._scale = 0.5 / (self._nx * ny)
        self.offset = ny // 2 - grid.top
        """Where the modes begin in a padded line."""
        self.extremes = np.zeros(2)

        def lines(*shape: int) -> np.ndarray:  # an odd number of cache lines apart, so that they share no set
            return engine.zeros((depth, *shape[:-1], -(-shape[-1] // 8) * 8 + 4), complex)

        self._padded, self._columns, self.modes = lines(3, columns, ny), lines(5, columns, ny), lines(5, columns, ny)
        self._inverse_y = planner.along_last(self._padded, self._columns[:, :3], ny, "backward")
        self._forward_y = planner.along_last(self._columns, self.modes, ny, "forward")

        most = max(_BLOCK_POINTS // (2 * self._nx), 2)
        pairs = max(n for n in range(1, most + 1) if ny // 2 % n == 0)
        self._lines_in, self._space = lines(3, pairs, self._nx), lines(3, pairs, self._nx)
        self._products, self._lines_out = lines(5, pairs, self._nx), lines(5, pairs, self._nx)
        self._inverse_x = planner.along_last(self._lines_in, self._space, self._nx, "backward")
        self._forward_x = planner.along_last(self._products, self._lines_out, self._nx, "forward")
        below = engine.zeros((ny // 2 // pairs, *self._space.shape[1:]), complex)
        self._blocks = list(zip(range(0, ny, 2 * pairs), below, strict=True))

    def take(self, velocity: np.ndarray, first: int, count: int, *, transform_back: bool) -> None:
        kernels.pad(velocity, first, count, self._padded, self.offset)
        self._inverse_y()
        cells = self._metric, first, count, self._scale, self._fastest, self.extremes
        for y, below in self._blocks:
            kernels.pair_up(self._columns, y, self._lines_in, self._nx)
            self._inverse_x()
            kernels.multiply(self._space, below, self._products, *cells)
            if transform_back:
                self._forward_x()
                kernels.part(self._lines_out, self._nx, self._columns, y)
        if transform_back:
            self._forward_y()
