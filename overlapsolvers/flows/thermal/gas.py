"""The gas's fields, and the terms of the equations in ``thermal.py``, evaluated on the grid.

A term whose stencil reads the ghosts of the velocity, or of the pressure correction, hides their halo exchange:

1. Start the exchange.
2. Run the kernels on the interior, which reads none of those ghosts.
3. Wait for the exchange to finish.
4. Run the kernels on the rest, at the edges of this rank's block.

`Gas._overlap` hands these four steps to the engine, and the overlap model says which thread takes each.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ... import boxes
from ...jit.simd import LANES
from ...runtime.mpi import MPI
from ...runtime.transport.transfers import Exchange
from ...runtime.work import OverBoxes
from . import kernels
from .boundaries import SIDES, Boundaries, Boundary
from .grid import Region, ThermalGrid
from .kernels import DENSITY

PRESSURE, MASS_IN, ENERGY_IN = range(3)
"""The entries of `State.totals`."""

_NO_EXCHANGE = Exchange([], [])


class State(NamedTuple):
    """Everything that is integrated in time. The rates of change of a state are held in a `State` too."""

    fields: np.ndarray
    """w, v, u and the density."""
    flat: np.ndarray
    """The same memory, as one row of whole SIMD vectors."""
    totals: np.ndarray
    """The thermodynamic pressure P; and the mass and the energy that have come in through the sides of the box."""


class Extremes(NamedTuple):
    """The largest values on any rank, which limit the step. `kernels.extremes` has their formulas."""

    convective_rate: float
    viscous_rate: float
    decay_rate: float
    speed: float
    temperature: float
    inverse_temperature: float


class _KernelCall(NamedTuple):
    """A kernel, its arguments but for the boxes, and the points that it is to compute."""

    kernel: Callable[..., Any]
    arguments: tuple[Any, ...]
    region: Region


class Gas:
    """This rank's part of the gas, at first at rest in the reference state.

    The constructor checks the boundaries' values, and is not collective.
    """

    def __init__(self, grid: ThermalGrid, options: Mapping[str, Any], sides: Mapping[str, Boundary]) -> None:
        self._grid = grid
        self._options = options
        self._engine = grid.engine
        self.now = self._new_state()
        self.now.fields[DENSITY] = 1
        self.now.totals[PRESSURE] = 1
        self.predicted = self._new_state()
        self.rates = [self._new_state() for _ in range(3)]
        """The predicted, the present and the previous rates of change, as ``adams.py`` orders them."""

        # These follow from a state, and belong to the one for which they were last found.
        self.temperature = grid.zeros() + 1
        self.viscosity = grid.zeros() + options["viscosity"]
        self.expansion = grid.zeros()
        """The divergence that the energy equation calls for."""
        self.imbalance = grid.zeros()
        """The expansion, less the velocity's divergence."""
        self.inflows = np.zeros((len(SIDES), 3))
        """A row for each of the `SIDES`: the volume, the mass and the heat that come in, in a unit of time."""
        self._pressure_rate = 0.0
        """dP/dt."""

        self.boundaries = Boundaries(grid, sides, self.now.fields, self.temperature)
        self._properties = kernels.Properties(self.temperature, self.viscosity)
        self._cells = boxes.slices(grid.cells)
        self._cell_region = grid.region(grid.cells)
        self._face_regions = [grid.region(box) for box in self.boundaries.free_faces]
        self._velocity_exchanges = {
            id(state): grid.field.exchange(state.fields[:DENSITY], first_axis=1) for state in (self.now, self.predicted)
        }
        self._temperature_exchange = grid.field.exchange(self.temperature)

    def find_temperature(self, state: State) -> float:
        """Set the temperature to ``P / rho``, and the viscosity to match, with their ghosts. Collective.

        Returns this rank's least density, or minus infinity if any is a NaN.
        """
        density = state.fields[DENSITY][self._cells]
        with np.errstate(all="ignore"):
            np.divide(state.totals[PRESSURE], density, out=self.temperature[self._cells])
            self.boundaries.fill_temperature(self.temperature)
            self._engine.move(self._temperature_exchange)
            s = self._options["sutherland"]
            if s is not None:  # Sutherland's law: mu = mu_0 (1 + s) T^(3/2) / (T + s)
                t = self.temperature
                np.divide(self._options["viscosity"] * (1 + s) * t * np.sqrt(t), t + s, out=self.viscosity)
        least_density = float(density.min(initial=1))
        return -math.inf if math.isnan(least_density) else least_density

    def subtract_pressure_gradient(
        self, state: State, p: np.ndarray, specific_volume: np.ndarray, dt: float, exchange: Exchange = _NO_EXCHANGE
    ) -> None:
        """``u -= dt grad(p) / rho`` on the free faces. Collective.

        If p's ghosts are out of date, pass the ``exchange`` that fills them, and it is hidden behind the interior.
        The velocity's own ghosts are out of date afterwards, until `find_imbalance` or `find_rates`.
        """
        grid = self._grid
        if exchange is not _NO_EXCHANGE:
            grid.wrap_rows(p)
        calls = []
        for axis in grid.axes.tolist():
            if exchange is _NO_EXCHANGE:
                region = Region(interior=[self.boundaries.free_faces[axis]], boundary=[])
            else:
                region = self._face_regions[axis]
            arguments = (state.fields, p, specific_volume, dt, axis, grid.geometry.metric)
            calls.append(_KernelCall(kernels.subtract_gradient, arguments, region))
        self._overlap(exchange, *calls)

    def find_imbalance(self, state: State) -> None:
        """Set ``expansion``, ``imbalance`` and dP/dt, and fill the velocity's ghosts. Collective.

        The temperature must be this state's. In a closed box, the energy equation's integral over the box gives::

            dP/dt / (gamma P) = (the heat that comes in / P + the volume that comes in) / the box's volume
        """
        grid = self._grid
        pressure = float(state.totals[PRESSURE])
        compression = 0.0
        if self.boundaries.closed:
            self._find_inflows(state)
            volume, _, heat = self.inflows.sum(axis=0).tolist()
            compression = (heat / pressure + volume) / grid.box_volume
        self._pressure_rate = self._options["gamma"] * pressure * compression
        conduction = 1 / (self._options["prandtl"] * pressure)
        arguments = (
            state.fields,
            self._properties,
            conduction,
            compression,
            self.expansion,
            self.imbalance,
            grid.geometry,
        )
        self._overlap_velocity(state, _KernelCall(kernels.imbalance, arguments, self._cell_region))

    def find_rates(self, state: State, rates: State) -> None:
        """Fill ``rates`` with the state's rates of change, but for the gradient of p. Collective.

        It must follow `find_imbalance` for the same state. It fills the velocity's ghosts again.
        """
        grid = self._grid
        pressure = float(state.totals[PRESSURE])
        density = pressure / self.temperature  # unlike the state's own, this has ghosts and boundary layers
        calls = [_KernelCall(kernels.mass, (state.fields, density, rates.fields, grid.geometry), self._cell_region)]
        for axis in grid.axes.tolist():
            gravity = self._options["gravity"][2 - axis]  # a vector is (x, y, z), and the axes are (z, y, x)
            arguments = (state.fields, self._properties, pressure, gravity, rates.fields, axis, grid.geometry)
            calls.append(_KernelCall(kernels.momentum, arguments, self._face_regions[axis]))
        self._overlap_velocity(state, *calls)
        if not self.boundaries.closed:  # in a closed box, find_imbalance has found them
            self._find_inflows(state)
        volume, mass, heat = self.inflows.sum(axis=0)
        rates.totals[PRESSURE] = self._pressure_rate
        rates.totals[MASS_IN] = mass
        rates.totals[ENERGY_IN] = heat + pressure * volume  # a unit volume carries the enthalpy rho T, which is P

    def extremes(self, least_density: float) -> Extremes | None:
        """The present state's extremes, or None if any rank's ``least_density`` is not positive. Collective."""
        grid = self._grid
        # Heat diffuses at mu / (Pr rho), and a compression at 4/3 mu / rho. The kernel multiplies by mu T.
        diffusivity = max(1 / self._options["prandtl"], 4 / 3) / float(self.now.totals[PRESSURE])
        arguments = (self.now.fields, self._properties, self.expansion, diffusivity, grid.geometry)
        work = OverBoxes("extremes", kernels.extremes, arguments, [grid.owned], cost_each=10)
        of_each_thread = self._engine.compute(work)
        of_no_cells = (0,) * len(Extremes._fields)
        mine = np.max([of_no_cells, *of_each_thread], axis=0)
        bad_density = not least_density > 0
        *largest, any_bad_density = self._engine.reduce([*mine, bad_density], MPI.MAX).tolist()
        return None if any_bad_density else Extremes(*largest)

    def _new_state(self) -> State:
        size = 4 * math.prod(self._grid.shape)
        vectors = math.ceil(size / LANES)
        flat = self._engine.zeros([vectors * LANES], float)
        return State(flat[:size].reshape(4, *self._grid.shape), flat, np.zeros(3))

    def _find_inflows(self, state: State) -> None:
        """Set ``inflows`` from the sides' integrals, with ``rho = P / T`` and ``k = mu / Pr``. Collective."""
        mine = self.boundaries.integrals(state.fields, self.temperature, self.viscosity)
        factors = (1, state.totals[PRESSURE], 1 / self._options["prandtl"])
        self.inflows = self._engine.reduce(mine) * factors

    def _overlap_velocity(self, state: State, *calls: _KernelCall) -> None:
        """Fill the velocity's boundary layers and its ghosts, and run kernels that read them. Collective."""
        self.boundaries.fill_velocity(state.fields)
        self._grid.wrap_rows(state.fields[:DENSITY])
        self._overlap(self._velocity_exchanges[id(state)], *calls)

    def _overlap(self, exchange: Exchange, *calls: _KernelCall) -> None:
        """Run some kernels on their interiors while an exchange is in flight, and then on the rest. Collective."""
        interior, boundary = [], []
        for kernel, arguments, region in calls:
            interior.append(OverBoxes(kernel.__name__, kernel, arguments, region.interior, cost_each=10))
            boundary.append(OverBoxes(kernel.__name__, kernel, arguments, region.boundary, cost_each=10))
        self._engine.overlap(exchange, interior, boundary)  # 1 to 4
