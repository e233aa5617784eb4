"""The gas's equations on the grid: what follows from a state, and its rates of change.

With the reference state and the specific heat at constant pressure as 1, and P the uniform thermodynamic pressure::

    d rho / dt = -div(rho u)                                      T = P / rho
    d u / dt   = -u . grad u + (div stress - grad p) / rho + (1 - 1 / rho) g
    div u      = (div(k grad T) - dP/dt / gamma) / P              which is the energy equation

P is constant if a side is open. Otherwise it changes so that the last line can hold.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ... import boxes
from ...boxes import Box
from ...runtime.mpi import MPI
from ...runtime.transport.transfers import Exchange
from ...runtime.work import OverBoxes, together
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


class _Pass(NamedTuple):
    """A kernel over a box, which has been split into its interior and its boundary."""

    kernel: Callable[..., Any]
    arguments: tuple[Any, ...]
    region: tuple[list[Box], list[Box]]


_NOTHING = Exchange([], [])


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
        self._ghosts = {
            id(state): grid.field.exchange(state.fields[:DENSITY], first_axis=1) for state in (self.now, self.guess)
        }
        self._split_cells = grid.split(grid.cells)
        self._split_faces = [grid.split(box) for box in self.boundaries.unknowns]
        self._temperature_ghosts = grid.field.exchange(self.temperature)

    def _state(self) -> State:
        size = 4 * int(np.prod(self._grid.shape))
        flat = self._engine.zeros([size + -size % 8], float)
        return State(flat[:size].reshape(4, *self._grid.shape), flat, np.zeros(3))

    def _overlap(self, exchange: Exchange, *passes: _Pass) -> None:
        """Run some kernels on their interiors while an exchange is in flight, and then on their boundaries."""
        interior = [OverBoxes("", each.kernel, each.arguments, each.region[0], cost_each=10) for each in passes]
        boundary = [OverBoxes("", each.kernel, each.arguments, each.region[1], cost_each=10) for each in passes]
        name = passes[-1].kernel.__name__
        self._engine.overlap(exchange, together(name, interior), together(name, boundary))

    def _overlap_velocity(self, state: State, *passes: _Pass) -> None:
        """Fill the velocity's boundary layers and its ghosts, and run kernels that read them."""
        self.boundaries.fill_velocity(state.fields)
        self._grid.wrap_rows(state.fields[:DENSITY])
        self._overlap(self._ghosts[id(state)], *passes)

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

    def subtract_pressure_gradient(
        self, state: State, p: np.ndarray, specific_volume: np.ndarray, dt: float, ghosts: Exchange = _NOTHING
    ) -> None:
        """``u -= dt grad(p) / rho`` on the free faces, which hides the exchange of p's ``ghosts``, if one is given.

        The velocity's own ghosts are then out of date, until `find_imbalance` or `find_rates`. Collective.
        """
        grid, passes = self._grid, []
        if ghosts is not _NOTHING:
            grid.wrap_rows(p)
        for axis in grid.axes.tolist():
            all_at_once: tuple[list[Box], list[Box]] = [self.boundaries.unknowns[axis]], []
            region = all_at_once if ghosts is _NOTHING else self._split_faces[axis]
            arguments = state.fields, p, specific_volume, dt, axis, grid.metric
            passes.append(_Pass(kernels.subtract_gradient, arguments, region))
        self._overlap(ghosts, *passes)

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
        arguments = state.fields, *heating, self.expansion, self.imbalance, grid.metric, grid.axes
        self._overlap_velocity(state, _Pass(kernels.imbalance, arguments, self._split_cells))

    def find_rates(self, state: State, rates: State) -> None:
        """Fill ``rates`` with the state's rate of change, but for the pressure's gradient. Collective."""
        grid, pressure = self._grid, float(state.totals[0])
        density = pressure / self.temperature  # with its ghosts, and on the boundaries
        passes = [_Pass(kernels.mass, (state.fields, density, rates.fields, grid.metric, grid.axes), self._split_cells)]
        for axis in grid.axes.tolist():
            forces = self.temperature, self.viscosity, pressure, self._options["gravity"][2 - axis]
            arguments = state.fields, *forces, rates.fields, axis, grid.metric, grid.axes
            passes.append(_Pass(kernels.momentum, arguments, self._split_faces[axis]))
        self._overlap_velocity(state, *passes)
        if not self.boundaries.closed:
            self.find_inflows(state)
        volume, mass, heat = self.inflows.sum(axis=0)
        rates.totals[:] = self._pressure_rate, mass, heat + pressure * volume

    def extremes(self, least_density: float) -> Extremes | None:
        """Over all ranks; or None if the state is not that of a gas."""
        grid, fields = self._grid, (self.now.fields, self.temperature, self.viscosity, self.expansion)
        diffusivity = max(1 / self._options["prandtl"], 4 / 3) / float(self.now.totals[0])
        work = OverBoxes(
            "extremes", kernels.extremes, (*fields, diffusivity, grid.metric, grid.axes), [grid.owned], cost_each=10
        )
        mine = np.max([(0,) * 6, *self._engine.compute(work)], axis=0)
        *found, unsound = self._engine.reduce([*mine, not least_density > 0], MPI.MAX).tolist()
        return None if unsound else Extremes(*found)
