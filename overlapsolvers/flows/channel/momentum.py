"""Convection and viscosity: one sweep up the slab, in which a plane is transformed, multiplied and stepped in cache."""

from __future__ import annotations

import math

import numpy as np

from ...boxes import span
from ...fft.plans import Planner
from ...runtime.context import Context
from ...runtime.work import Work
from . import kernels
from .grid import ChannelGrid
from .transforms import Products, stack_depth


class Momentum:
    """Holds the Adams-Bashforth ``history``: the last step's rate of change, without the pressure."""

    def __init__(self, context: Context, grid: ChannelGrid, velocity: np.ndarray, viscosity: float, planner: Planner):
        self._engine = engine = context.engine
        self._grid, self._velocity, self._viscosity = grid, velocity, viscosity
        self.history = engine.zeros((grid.count, 3, *grid.modes), complex)
        self.ghosts = grid.planes.exchange(velocity)
        self._depth = depth = stack_depth(grid)
        self._products = planner.plan(context, lambda: [Products(engine, grid, planner) for _ in range(engine.slots)])
        self._carries = [engine.zeros((3, *grid.modes), complex) for _ in range(engine.slots)]
        self._aside: dict[tuple[int, int], np.ndarray] = {}

        # A stack of small planes takes no longer than a single one, so then there is no point in splitting the slab.
        self._boundary, self._interior = [(1, grid.count + 1)], (1, 1)
        if grid.count > 2 * depth or not (grid.open_below or grid.open_above):
            self._interior = start, stop = 1 + grid.open_below, grid.count + 1 - grid.open_above
            self._boundary = [(1, start), (stop, grid.count + 1)]

    def advance(self, weights: tuple[float, float] | None) -> np.ndarray:
        """Add the present and the last rate of change, times ``weights``, to the velocity; or with None, only look.

        Returns this rank's largest speed, and the fastest turning of a mode, from before the step.
        """
        interior = self._work("interior", [self._interior], weights)
        boundary = self._work("boundary", self._boundary, weights)
        parts = self._engine.overlap(self.ghosts, interior, boundary)
        sweeps = [sweep for part in parts for sweep in part]
        for (start, stop), _ in sweeps if weights else ():
            self._velocity[start] = self._aside[start, stop][0]
            if stop - start > 1:
                self._velocity[stop - 1] = self._aside[start, stop][1]
        return np.max([(0.0, 0.0), *(extremes for _, extremes in sweeps)], axis=0)

    def _work(self, name: str, ranges: list[tuple[int, int]], weights: tuple[float, float] | None) -> Work:
        ranges = [(start, stop) for start, stop in ranges if start < stop]

        def run(part: int, parts: int, slot: int) -> list[tuple[tuple[int, int], tuple[float, float]]]:
            mine = ranges[part::parts]
            if len(ranges) == 1:
                start, (first, last) = ranges[0][0], span(ranges[0][1] - ranges[0][0], part, parts)
                mine = [(start + first, start + last)] * (first < last)
            return [(ends, self._sweep(slot, ends, weights)) for ends in mine]

        return Work(name, run, 30 * math.prod(self._grid.padded) * sum(stop - start for start, stop in ranges))

    def _sweep(self, slot: int, ends: tuple[int, int], weights: tuple[float, float] | None) -> tuple[float, float]:
        """A cell's products need the plane above it, and its step needs the flux from the cell below."""
        grid, products = self._grid, self._products[slot]
        if weights and ends not in self._aside:
            self._aside[ends] = np.empty((min(ends[1] - ends[0], 2), 3, *grid.modes), complex)
        products.extremes[:] = 0
        for plane in range(ends[0] - 1, ends[1] + 1, self._depth):
            count = min(self._depth, ends[1] + 1 - plane)
            cells = plane - 1, max(plane, ends[0]) - 1, plane + count - 1
            stepping = weights is not None and cells[1] < cells[2]
            products.take(self._velocity, plane, count, transform_back=stepping)
            if weights and stepping:
                fields = self._velocity, self.history, products.modes, (products.offset, len(grid.ky))
                scratch = self._carries[slot], self._aside[ends]
                kernels.advance(
                    *fields, *scratch, grid.metric, grid.wavenumbers, self._viscosity, weights, *cells, ends
                )
        return products.extremes[0], products.extremes[1]
