"""Convection and viscosity: steps 1 and 2 of ``channel.py``.

Both are done in a sweep up a range of planes, so that a plane is transformed, multiplied and stepped while it is in
cache. Each thread takes sweeps of its own, and the planes next to another rank wait for the halo:

a. Start exchanging the velocity's ghost planes.
b. Sweep the interior planes, while the ghosts travel.
c. Wait for the ghosts, and sweep the boundary planes.
d. Copy in each sweep's first and last plane. They were held back, as the sweeps next to them read their old values.
"""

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

Planes = tuple[int, int]
"""The start and the stop of a range of planes."""
Weights = tuple[float, float]
"""The factors of the present and of the last rate of change, in an Adams-Bashforth step."""
Extremes = tuple[float, float]
"""The largest speed, and the largest convective rate."""


class Momentum:
    """The explicit part of a step, which changes ``velocity`` in place. Collective, as is `advance`."""

    def __init__(self, context: Context, grid: ChannelGrid, velocity: np.ndarray, viscosity: float, planner: Planner):
        self._engine = engine = context.engine
        self._grid = grid
        self._velocity = velocity
        self.history = engine.zeros((grid.plane_count, 3, *grid.modes), complex)
        """The last step's rate of change, without the pressure."""
        self.ghosts = grid.halo.exchange(velocity)
        """The exchange that fills the velocity's ghost planes."""
        self._depth = stack_depth(grid)

        # Each thread has buffers of its own.
        self._products = planner.plan(context, lambda: [Products(engine, grid, planner) for _ in range(engine.slots)])
        self._sweep_data = [
            kernels.SweepData(
                velocity=velocity,
                history=self.history,
                products=products.modes,
                ky_offset=products.ky_offset,
                ky_count=len(grid.ky),
                face=engine.zeros((3, *grid.modes), complex),
                metric=grid.metric,
                wavenumbers=grid.wavenumbers,
                viscosity=viscosity,
            )
            for products in self._products
        ]
        self._end_planes: dict[Planes, np.ndarray] = {}
        """For each sweep, the new values of its first and last plane."""

        has_neighbour = grid.has_rank_below or grid.has_rank_above
        if has_neighbour and grid.plane_count <= 2 * self._depth:
            # A stack of small planes takes no longer than a single one, so there is no point in splitting the slab.
            self._interior = (1, 1)
            self._boundary = [(1, grid.plane_count + 1)]
        else:
            self._interior = (grid.interior_start, grid.interior_stop)
            self._boundary = [(1, grid.interior_start), (grid.interior_stop, grid.plane_count + 1)]

    def advance(self, weights: Weights | None) -> np.ndarray:
        """Add the present and the last rate of change, times ``weights``, to the velocity. Collective.

        Returns this rank's `Extremes` from before the step. With None for ``weights``, it only measures those.
        """
        interior = self._work("interior", [self._interior], weights)
        boundary = self._work("boundary", self._boundary, weights)
        parts = self._engine.overlap(self.ghosts, [interior], [boundary])  # a, b, c
        all_extremes = [(0.0, 0.0)]
        for part in parts:
            for (start, stop), extremes in part:
                all_extremes.append(extremes)
                if weights is not None:  # d
                    self._velocity[start] = self._end_planes[start, stop][0]
                    if stop - start > 1:
                        self._velocity[stop - 1] = self._end_planes[start, stop][1]
        return np.max(all_extremes, axis=0)

    def _work(self, name: str, ranges: list[Planes], weights: Weights | None) -> Work:
        """The sweeps over these ranges. Each part returns a list of its sweeps, each with its extremes."""
        ranges = [(start, stop) for start, stop in ranges if start < stop]

        def run(part: int, parts: int, slot: int) -> list[tuple[Planes, Extremes]]:
            if len(ranges) == 1:  # one range is cut into a piece for each part
                start, stop = ranges[0]
                first, last = span(stop - start, part, parts)
                sweeps = [(start + first, start + last)] if first < last else []
            else:  # several are dealt out whole
                sweeps = ranges[part::parts]
            return [(sweep, self._sweep(slot, sweep, weights)) for sweep in sweeps]

        planes = sum(stop - start for start, stop in ranges)
        return Work(name, run, cost=30 * math.prod(self._grid.padded) * planes)

    def _sweep(self, slot: int, sweep: Planes, weights: Weights | None) -> Extremes:
        """Step a range of planes, a stack of them at a time, with the buffers of one thread.

        A cell's products need the plane above it, and its step needs the flux from the cell below. So one more plane is
        transformed at each end, and the stepping lags one plane behind the transforms.
        """
        start, stop = sweep
        products = self._products[slot]
        if weights is not None and sweep not in self._end_planes:
            self._end_planes[sweep] = np.empty((min(stop - start, 2), 3, *self._grid.modes), complex)
        products.extremes[:] = 0
        for plane in range(start - 1, stop + 1, self._depth):
            count = min(self._depth, stop + 1 - plane)
            first_cell = plane - 1  # the stack gives the products of the cells from this one on
            cell_start = max(first_cell, start - 1)
            cell_stop = first_cell + count
            stepping = weights is not None and cell_start < cell_stop
            products.compute(self._velocity, plane, count, transform_back=stepping)  # 1
            if weights is not None and stepping:
                data = self._sweep_data[slot]
                kernels.advance(data, self._end_planes[sweep], weights, first_cell, cell_start, cell_stop, sweep)  # 2
        return products.extremes[0], products.extremes[1]
