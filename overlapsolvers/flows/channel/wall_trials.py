"""What walls that follow a function ask of the flow's own steps. Their present speed is among the sweep's extremes.

1. The step resolves the function, as it does a force (`Prescribed.resolved`).
2. What the walls gain in the step raises the Courant number by at most ``turn``.
3. If the function reads the flow, the step is judged afterwards, and may be taken again, shorter. The walls may change
   by about twice ``turn`` times their size. And under explicit viscosity, a wall that answers a change of the cell
   beside it with g times that change adds g times its coupling to the fastest rate of decay.

A wall's *coupling* is the rate at which viscosity drags that cell along.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...runtime.mpi import MPI
from .diffusion import DiffusionAlongZ
from .functions import NEGLIGIBLE, largest
from .grid import ChannelGrid
from .integrators import INTEGRATORS
from .options import ChannelOptions
from .profiles import Profiles
from .walls import MovingWalls


class WallTrials:
    """Calls the walls' functions on trial. ``turn`` is `StepSize.turn`. Collective, as are its methods."""

    def __init__(
        self,
        options: ChannelOptions,
        grid: ChannelGrid,
        walls: MovingWalls,
        velocity: np.ndarray,
        profiles: Profiles,
        diffusion: DiffusionAlongZ,
        turn: float,
    ) -> None:
        self._options = options
        self._grid = grid
        self._walls = walls
        self._velocity = velocity
        self._profiles = profiles
        self._turn = turn
        ends = [-side for side, wall in enumerate(options.walls) if callable(wall)]
        self._height = float(grid.heights[ends].min())
        self._coupling = float((diffusion.conductance[0, ends] / grid.heights[ends]).max())
        kx, ky = grid.largest_k
        self._rates = np.array([kx, ky, 1 / grid.heights.min() + options.spread_of_blowing() * max(kx, ky)])
        """The convective rate that a unit of each component on a wall can cause."""
        self._old: tuple[np.ndarray, ...] = ()

    def resolved(self, flow: Any, dt: float, speed: float) -> float:
        """Limits 1 and 2: ``dt``, or less."""
        wanted, speed = self._walls.wanted, max(speed, 1e-3)
        now = wanted.at(flow, flow.time)
        while True:
            dt = wanted.resolved(flow, dt, self._turn, NEGLIGIBLE * speed / self._response(speed))
            gains = np.zeros(3)
            for side, planes in wanted.at(flow, flow.time + dt).items():
                gains = np.maximum(gains, [largest(new - old) for new, old in zip(planes, now[side], strict=True)])
            courant = dt * float(self._rates @ self._grid.engine.reduce(gains, MPI.MAX))
            if courant <= self._turn:
                return dt
            dt *= max(0.9 * math.sqrt(self._turn / courant), 0.1)

    def begin_trial(self) -> None:
        """Keep what `end_trial` compares with. Not collective."""
        self._old = self._walls.present.copy(), self._beside_walls()

    def end_trial(self, dt: float, speed: float) -> float:
        """Limit 3: the step, over what it may be. The means and the rest are judged apart."""
        if not self._walls.wanted.reads_flow:
            return 0.0
        old_walls, old_cells = self._old
        walls, speed = self._walls.present, max(speed, 1e-3)
        parts = walls, walls - old_walls, (walls - old_walls)[:, :2], self._beside_walls() - old_cells
        size, change, along_walls, of_cells = np.sqrt(self._grid.engine.reduce([*map(self._mean_squares, parts)]))

        # A wall that switches changes as much in any step. But the fluid feels little of that in a very short one.
        felt = min(dt * self._response(speed), 1.0)
        ratios = felt * change / (2 * self._turn * size + NEGLIGIBLE * speed)
        if self._options.viscous == "explicit":
            gain = along_walls / (of_cells + self._turn**4 * size + NEGLIGIBLE * speed)
            ratios = np.maximum(ratios, dt * self._coupling * (2 + gain) / INTEGRATORS[self._options.integrator].decay)
        return float(ratios.max())

    def _response(self, speed: float) -> float:
        """The rate at which the cell beside a wall feels it, by viscosity and by convection."""
        return self._coupling + speed / self._height

    def _beside_walls(self) -> np.ndarray:
        """The whole modes of u and v in the cells beside this rank's walls. Not collective."""
        grid = self._grid
        modes = np.zeros((2, 2, *grid.modes), complex)
        for side in grid.sides:
            if callable(self._options.walls[side]):
                plane = grid.plane_count if side else 1
                modes[side] = self._velocity[:2, plane]
                modes[side, :, 0, grid.ky_zero] += self._profiles.own[plane, :2]
        return modes

    def _mean_squares(self, modes: np.ndarray) -> list[float]:
        """Of the mean and of the rest, summed over the sides and the components. Not collective."""
        squares = (np.abs(modes) ** 2).sum(axis=(0, 1))
        return [squares[0, self._grid.ky_zero], (self._grid.multiplicity * squares).sum()]
