"""The gas's equations on the grid: what follows from a state, and its rates of change.

With the reference state and the specific heat at constant pressure as 1, and P the uniform thermodynamic pressure::

    d rho / dt = -div(rho u)                                      T = P / rho
    d u / dt   = -u . grad u + (div stress - grad p) / rho + (1 - 1 / rho) g
    div u      = (div(k grad T) - dP/dt / gamma) / P              which is the energy equation

P is constant if a side is open. Otherwise it changes so that the last line can hold.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...layout import boxes
from ...layout.boxes import Box
from ...layout.checkerboard import over_boxes
from ...runtime.mpi import MPI
from . import kernels
from .boundaries import Boundaries, Boundary
from .grid import ThermalGrid
from .kernels import DENSITY


class State(NamedTuple):
    """Or its rate of change."""

    fields: np.ndarray
    """w, v, u and the density."""
    flat: np.ndarray
    """The same memory, in whole SIMD vectors."""
    totals: np.ndarray
    """P; and the mass and the energy that have come in through the boundaries."""


class Extremes(NamedTuple):
    convective_rate: float
    viscous_rate: float
    decay_rate: float
    speed: float
    hottest: float
    over_coldest: float


class Gas:
    def __init__(self, grid: ThermalGrid, options: Mapping[str, Any], sides: Mapping[str, Boundary]) -> None:
        """It checks the boundaries' values, and does not communicate."""
        self._grid, self._options, self._engine = grid, options, grid.engine
        self.now, self.guess, *self.rates = (self._state() for _ in range(5))
        self.temperature, self.viscosity = grid.zeros() + 1, grid.zeros() + options["viscosity"]
        self.expansion, self.imbalance = grid.zeros(), grid.zeros()
        self.now.fields[DENSITY] = self.now.totals[0] = 1
        self.boundaries = Boundaries(grid, sides, self.now.fields, self.temperature)
        self.inflows = np.zeros((6, 3))
        """Through each side: volume, mass and heat."""
        self._cells, self._pressure_rate = boxes.slices(grid.cells), 0.0
        self._ghosts = {id(state): grid.exchange(state.fields[:DENSITY]) for state in (self.now, self.guess)}
        self._temperature_ghosts = grid.exchange(self.temperature)

    def _state(self) -> State:
        size = 4 * int(np.prod(self._grid.shape))
        flat = self._engine.zeros([size + -size % 8], float)
        return State(flat[:size].reshape(4, *self._grid.shape), flat, np.zeros(3))

    def _run(self, kernel: Callable[..., Any], box: Box, *arguments: Any) -> list[Any]:
        return self._engine.compute(over_boxes(kernel.__name__, [box], functools.partial(kernel, *arguments), each=10))

    def find_temperature(self, state: State) -> float:
        """And with it the viscosity. Returns this rank's least density, or minus infinity if one is a NaN."""
        density = state.fields[DENSITY][self._cells]
        with np.errstate(all="ignore"):
            np.divide(state.totals[0], density, out=self.temperature[self._cells])
            self.boundaries.fill_temperature(self.temperature)
            self._engine.move(self._temperature_ghosts)
            if (s := self._options["sutherland"]) is not None:
                t = self.temperature
                np.divide(self._options["viscosity"] * (1 + s) * t * np.sqrt(t), t + s, out=self.viscosity)
        return least if (least := float(density.min(initial=1))) == least else -np.inf

    def share_velocity(self, state: State) -> None:
        self.boundaries.fill_velocity(state.fields)
        self._engine.move(self._ghosts[id(state)])

    def push(self, state: State, p: np.ndarray, volume: np.ndarray, dt: float) -> None:
        for axis in self._grid.axes.tolist():
            self._run(
                kernels.push, self.boundaries.unknowns[axis], state.fields, p, volume, dt, axis, self._grid.metric
            )
        self.share_velocity(state)

    def find_inflows(self, state: State) -> None:
        scales = 1, state.totals[0], 1 / self._options["prandtl"]
        self.inflows = (
            self._engine.reduce(self.boundaries.inflows(state.fields, self.temperature, self.viscosity)) * scales
        )

    def find_imbalance(self, state: State) -> None:
        """What the velocity's divergence lacks of the expansion that heating calls for."""
        grid, pressure, compression = self._grid, float(state.totals[0]), 0.0
        if self.boundaries.closed:
            self.find_inflows(state)
            volume, _, heat = self.inflows.sum(axis=0).tolist()
            compression = (heat / pressure + volume) / grid.volume
        self._pressure_rate = self._options["gamma"] * pressure * compression
        heating = self.temperature, self.viscosity, 1 / (self._options["prandtl"] * pressure), compression
        self._run(
            kernels.imbalance,
            grid.cells,
            state.fields,
            *heating,
            self.expansion,
            self.imbalance,
            grid.metric,
            grid.axes,
        )

    def find_rates(self, state: State, rates: State) -> None:
        grid, pressure = self._grid, float(state.totals[0])
        density = pressure / self.temperature  # with its ghosts, and on the boundaries
        self._run(kernels.mass, grid.cells, state.fields, density, rates.fields, grid.metric, grid.axes)
        for axis in grid.axes.tolist():
            forces = self.temperature, self.viscosity, pressure, self._options["gravity"][2 - axis]
            box = self.boundaries.unknowns[axis]
            self._run(kernels.momentum, box, state.fields, *forces, rates.fields, axis, grid.metric, grid.axes)
        if not self.boundaries.closed:
            self.find_inflows(state)
        volume, mass, heat = self.inflows.sum(axis=0)
        rates.totals[:] = self._pressure_rate, mass, heat + pressure * volume

    def extremes(self, least_density: float) -> Extremes | None:
        """Over all ranks; or None if the state is not that of a gas."""
        grid, fields = self._grid, (self.now.fields, self.temperature, self.viscosity, self.expansion)
        diffusivity = max(1 / self._options["prandtl"], 4 / 3) / float(self.now.totals[0])
        mine = np.max(
            [(0,) * 6, *self._run(kernels.extremes, grid.owned, *fields, diffusivity, grid.metric, grid.axes)], axis=0
        )
        *found, unsound = self._engine.reduce([*mine, not least_density > 0], MPI.MAX).tolist()
        return None if unsound else Extremes(*found)
