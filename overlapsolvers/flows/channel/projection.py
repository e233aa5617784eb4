"""The fractional step: a tridiagonal system for each pair of wavenumbers, whose gradient takes the divergence away."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from ...grid.differences import second_difference
from ...runtime.engine import Engine
from ...runtime.transport.transfers import Exchange
from ...runtime.work import OverRange
from ...tridiagonal.tridiagonal import Tridiagonal
from . import kernels
from .grid import ChannelGrid


class Projection:
    """``potential`` is the pressure, with what the convective term leaves to it, times the time step."""

    def __init__(
        self, engine: Engine, grid: ChannelGrid, velocity: np.ndarray, method: str, tuning: Mapping[str, int] | None
    ) -> None:
        self._engine, self._grid, self._velocity = engine, grid, velocity
        across = second_difference(1 / grid.gaps, 0, len(grid.z), walls={0: 0.0, 1: 0.0})  # no flux through a wall
        lower, diag, upper, heights = (c[grid.own, None, None] for c in (*across, grid.heights))
        diag = heights * (grid.kx[:, None] ** 2 + grid.wavenumbers[1].imag ** 2) + diag
        if grid.count and not grid.open_above:
            diag[-1, 0, grid.top] *= 2  # pins the mean mode, whose right-hand side always sums to zero
        self.systems = Tridiagonal(grid.spectral, lower, diag, upper, method=method, tuning=tuning)
        del diag
        self.potential = engine.zeros((grid.count + 2, *grid.modes), complex)
        self._w_from_above = grid.planes.exchange(velocity[:, 2], sides=[+1])
        self._potential_from_below = grid.planes.exchange(self.potential, sides=[-1])

    def find_inflow(self, out: np.ndarray) -> None:
        """Minus the divergence, times the cell's height."""
        top = self._grid.count + 1 - self._grid.open_above
        self._overlapped(self._w_from_above, kernels.inflow, out, (1, top), (top, self._grid.count + 1))

    def solve(self) -> None:
        self.systems.solve(self.potential[1:-1], self.potential[1:-1])

    def subtract_gradient(self) -> None:
        bottom, exchange = 1 + self._grid.open_below, self._potential_from_below
        self._overlapped(
            exchange, kernels.subtract_gradient, self.potential, (bottom, self._grid.count + 1), (1, bottom)
        )

    def _overlapped(
        self,
        exchange: Exchange,
        kernel: Callable[..., None],
        field: np.ndarray,
        interior: tuple[int, int],
        boundary: tuple[int, int],
    ) -> None:
        grid, name = self._grid, kernel.__name__.replace("_", " ")
        arguments, cost = (self._velocity, field, grid.metric, grid.wavenumbers), 4 * math.prod(grid.modes)
        works = (
            OverRange(name, kernel, arguments, stop, start=start, cost_each=cost)
            for start, stop in (interior, boundary)
        )
        self._engine.overlap(exchange, *works)
