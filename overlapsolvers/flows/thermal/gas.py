"""The gas's fields, and the terms of the equations in ``stepping.py``, evaluated on the grid.

A term whose stencil reads the ghosts of the velocity, or of the pressure correction, hides their halo exchange:

1. Start the exchange.
2. Run the kernels on the interior, which reads none of those ghosts.
3. Wait for the exchange to finish.
4. Run the kernels on the rest, at the edges of this rank's block.

These four steps are `Verbs.overlap`, and the overlap model says which thread takes each.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ... import boxes
from ...jit.simd import LANES
from ...linalg.space import vector_work
from ...runtime.arguments import Cell
from ...runtime.mpi import MPI
from ...runtime.recorded import Recorder, recorded
from ...runtime.transfers import Exchange, Reduction
from ...runtime.verbs import Verbs
from ...runtime.work import Work
from . import cell_kernels, kernels, side_kernels
from .adams import Weights
from .boundaries import SIDES, Boundaries
from .grid import Region, ThermalGrid
from .kernels import DENSITY
from .options import ThermalOptions
from .state import ThermalState

PRESSURE, MASS_IN, ENERGY_IN = range(3)
"""The entries of `GasState.totals`."""

_COST = 10  # of a kernel, for each point


@dataclass(frozen=True, eq=False)
class GasState:
    """Everything that is integrated in time. The rates of change of a state are held in a `GasState` too."""

    fields: np.ndarray
    """w, v, u and the density."""
    flat: np.ndarray
    """The same memory, as one row of whole SIMD vectors."""
    totals: np.ndarray
    """The thermodynamic pressure P; and the mass and the energy that have come in through the sides of the box."""


@dataclass(frozen=True, eq=False)
class Pressure:
    """A pressure ``p``, and the ``specific_volume`` 1 / rho with which its gradient acts on the velocity."""

    p: np.ndarray
    specific_volume: np.ndarray
    exchange: Exchange | None = None
    """What fills p's ghosts, if they are out of date. It is hidden behind the interior."""


class GasExtremes(NamedTuple):
    """The largest values on any rank, which limit the step. `kernels.extremes` has their formulas."""

    convective_rate: float
    viscous_rate: float
    decay_rate: float
    speed: float
    temperature: float
    inverse_temperature: float

    @property
    def contrast(self) -> float:
        """The range of the temperature, over its largest value."""
        return 1 - 1 / (self.temperature * self.inverse_temperature)


_KernelCall = tuple[Callable[..., Any], tuple[Any, ...], Region]
"""A kernel, its arguments but for the boxes, and the points that it is to compute."""


class Gas(Recorder):
    """This rank's part of the gas, at first at rest in the reference state.

    The constructor checks the boundaries' values, and is not collective. Of the flow's ``numbers`` it reads the base
    density, which `find_temperature` takes up.
    """

    def __init__(self, grid: ThermalGrid, options: ThermalOptions, numbers: ThermalState) -> None:
        self._grid = grid
        self._options = options
        self._numbers = numbers
        super().__init__(grid.engine)
        self.now = self._new_state()
        self.now.fields[DENSITY] = 1
        self.now.totals[PRESSURE] = 1
        self.predicted = self._new_state()
        self.rates = [self._new_state() for _ in range(3)]
        """The predicted, the present and the previous rates of change, as ``adams.py`` orders them."""

        # These follow from a state, and belong to the one for which they were last found.
        self.temperature = grid.zeros() + 1
        self.viscosity = grid.zeros() + options.viscosity
        self.expansion = grid.zeros()
        """The divergence that the energy equation calls for."""
        self.imbalance = grid.zeros()
        """The expansion, less the velocity's divergence."""
        self.inflows = np.zeros((len(SIDES), 3))
        """A row for each of the `SIDES`: the volume, the mass and the heat that come in, in a unit of time."""
        self._pressure_rate = 0.0
        """dP/dt."""

        self.boundaries = Boundaries(grid, options.bc, self.now.fields, self.temperature)
        self._properties = kernels.GasProperties(self.temperature, self.viscosity)
        self._cell_region = grid.region(grid.cells)
        self._face_regions = [grid.region(box) for box in self.boundaries.free_faces]
        self._velocity_exchanges = {
            state: grid.field.exchange(state.fields[:DENSITY], first_axis=1) for state in (self.now, self.predicted)
        }
        self._excess = grid.zeros()
        """``P / T`` less the base density. Unlike a state's own density, it has ghosts and boundary layers."""
        self._side_integrals = np.zeros((len(SIDES), 3))

        self._diffusivity = Cell(0.0)
        arguments = (self.now.fields, self._properties, self.expansion, self._diffusivity, grid.geometry)
        self._extremes = Work("extremes", kernels.extremes, arguments, over=[grid.owned], cost_each=_COST)

    def advance(self, new: GasState, weights: Weights) -> None:
        """``new = the present state + the weighted rates``. Not collective."""
        self._advance(new, tuple(self.rates), *weights)
        totals = self.now.totals.tolist()
        changes = zip(*(rate.totals.tolist() for rate in self.rates), strict=True)
        for n, (predicted, present, previous) in enumerate(changes):
            new.totals[n] = totals[n] + (weights[0] * predicted + weights[1] * present + weights[2] * previous)

    def find_temperature(self, state: GasState) -> bool:
        """Set the temperature to ``P / rho``, and the viscosity to match, with their ghosts. Collective.

        Returns whether this rank has a bad density, which is one that is not positive, or is a NaN.
        """
        return self._temperature(state, float(state.totals[PRESSURE]), self._numbers.base_density) > 0

    @recorded()
    def subtract_pressure_gradient(self, verbs: Verbs, state: GasState, pressure: Pressure, dt: float) -> None:
        """``u -= dt grad(p) / rho`` on the free faces. Collective.

        The velocity's own ghosts are out of date afterwards, until `find_imbalance` or `find_rates`.
        """
        grid = self._grid
        calls: list[_KernelCall] = []
        for axis in grid.axes.tolist():
            region = self._face_regions[axis]
            if pressure.exchange is None:
                region = Region(interior=[self.boundaries.free_faces[axis]], boundary=[])
            arguments = (state.fields, pressure.p, pressure.specific_volume, dt, axis, grid.geometry.metric)
            calls.append((kernels.subtract_gradient, arguments, region))
        if pressure.exchange is not None:
            verbs.assign(grid.wrapping_rows(pressure.p))
        self._overlap(verbs, pressure.exchange or Exchange([], []), calls)

    @recorded()
    def mix(self, verbs: Verbs, out: np.ndarray, a: float, x: np.ndarray, b: float) -> None:
        """``out = a x + b out``, for two flattened fields. Not collective."""
        verbs.compute(Work("combine", cell_kernels.combine, (out, a, x, b), over=range(self.temperature.size)))

    def find_imbalance(self, state: GasState, *, heated: bool = True) -> None:
        """Set ``expansion``, ``imbalance`` and dP/dt, and fill the velocity's ghosts. Collective.

        The temperature must be this state's. In a closed box, the energy equation's integral over the box gives::

            dP/dt / (gamma P) = (the heat that comes in / P + the volume that comes in) / the box's volume

        Unless ``heated``, the expansion is that of a gas which conducts no heat.
        """
        pressure = float(state.totals[PRESSURE])
        compression = 0.0
        if self.boundaries.closed:
            self._find_inflows(state)
            volume, _, heat = self.inflows.sum(axis=0).tolist()
            compression = (heated * heat / pressure + volume) / self._grid.box_volume
        self._pressure_rate = self._options.gamma * pressure * compression
        self._imbalance(state, heated / (self._options.prandtl * pressure), compression)

    def find_rates(self, state: GasState, rates: GasState) -> None:
        """Fill ``rates`` with the state's rates of change, but for the gradient of p. Collective.

        It must follow `find_imbalance` for the same state. It fills the velocity's ghosts again.
        """
        pressure = float(state.totals[PRESSURE])
        self._rates(state, rates, pressure, self._numbers.base_density)
        if not self.boundaries.closed:  # in a closed box, find_imbalance has found them
            self._find_inflows(state)
        volume, mass, heat = self.inflows.sum(axis=0).tolist()
        if not self.boundaries.closed:
            # The base density leaves with the whole expansion, which the velocity carries but for the solver's error.
            mass -= self._numbers.base_density * (volume + heat / pressure)
        rates.totals[PRESSURE] = self._pressure_rate
        rates.totals[MASS_IN] = mass
        rates.totals[ENERGY_IN] = heat + pressure * volume  # a unit volume carries the enthalpy rho T, which is P

    def extremes(self, bad_density: bool) -> GasExtremes | None:
        """The present state's extremes, or None if any rank has a ``bad_density``. Collective."""
        # Heat diffuses at mu / (Pr rho), and a compression at 4/3 mu / rho. The kernel multiplies by mu T.
        self._diffusivity.set(max(1 / self._options.prandtl, 4 / 3) / float(self.now.totals[PRESSURE]))
        of_each_thread = self.engine.compute(self._extremes) or [(0.0,) * len(GasExtremes._fields)]
        mine = of_each_thread[0] if len(of_each_thread) == 1 else np.max(of_each_thread, axis=0)
        *largest, any_bad_density = self.engine.reduce([*mine, bad_density], MPI.MAX).tolist()
        return None if any_bad_density else GasExtremes(*largest)

    def _new_state(self) -> GasState:
        size = 4 * math.prod(self._grid.shape)
        vectors = math.ceil(size / LANES)
        flat = self.engine.zeros([vectors * LANES], float)
        return GasState(flat[:size].reshape(4, *self._grid.shape), flat, np.zeros(3))

    def _find_inflows(self, state: GasState) -> None:
        """Set ``inflows`` from the sides' integrals, with ``rho = P / T`` and ``k = mu / Pr``. Collective."""
        if not self.boundaries.insulated:
            self._integrate_sides(state)
            self.inflows = self._side_integrals * (1, state.totals[PRESSURE], 1 / self._options.prandtl)

    @recorded(sums=1, over_ranks=False)
    def _temperature(self, verbs: Verbs, state: GasState, pressure: float, base: float) -> None:
        grid = self._grid
        arguments: tuple[Any, ...] = state.fields[DENSITY], pressure, self.temperature
        verbs.compute(Work("temperature", cell_kernels.temperature, arguments, over=[grid.cells], cost_each=2))
        verbs.assign(self.boundaries.temperature_copies)
        verbs.move(grid.field.exchange(self.temperature))
        law = self._options.viscosity, self._options.sutherland or -1.0
        arguments = self.temperature.ravel(), pressure, base, *law, self._excess.ravel(), self.viscosity.ravel()
        everywhere = range(self.temperature.size)
        verbs.compute(Work("properties", cell_kernels.properties, arguments, over=everywhere, cost_each=3))

    @recorded()
    def _advance(self, verbs: Verbs, new: GasState, rates: tuple[GasState, ...], *weights: float) -> None:
        flat_rates = tuple(rate.flat for rate in rates)
        verbs.compute(vector_work("advance", kernels.advance, new.flat, self.now.flat, flat_rates, weights))

    @recorded()
    def _imbalance(self, verbs: Verbs, state: GasState, conduction: float, compression: float) -> None:
        heating = self._properties, conduction, compression
        arguments = (state.fields, *heating, self.expansion, self.imbalance, self._grid.geometry)
        self._overlap_velocity(verbs, state, [(kernels.imbalance, arguments, self._cell_region)])

    @recorded()
    def _rates(self, verbs: Verbs, state: GasState, rates: GasState, pressure: float, base: float) -> None:
        geometry = self._grid.geometry
        arguments: tuple[Any, ...] = state.fields, self._excess, base, self.expansion, rates.fields, geometry
        calls: list[_KernelCall] = [(kernels.mass, arguments, self._cell_region)]
        for axis in geometry.axes.tolist():
            gravity = self._options.gravity[2 - axis]  # a vector is (x, y, z), and the axes are (z, y, x)
            arguments = (state.fields, self._properties, pressure, gravity, rates.fields, axis, geometry)
            calls.append((kernels.momentum, arguments, self._face_regions[axis]))
        self._overlap_velocity(verbs, state, calls)

    @recorded()
    def _integrate_sides(self, verbs: Verbs, state: GasState) -> None:
        sides = self.boundaries.passable()
        table = self._side_integrals
        arguments = state.fields, self.temperature, self.viscosity, tuple(self._grid.widths), sides, table
        points_each = boxes.volume(self._grid.cells) ** (2 / 3)
        verbs.assign([(table, None)])
        verbs.compute(Work("sides", side_kernels.inflows, arguments, over=range(len(sides)), cost_each=5 * points_each))
        verbs.move(Reduction(table))

    def _overlap_velocity(self, verbs: Verbs, state: GasState, calls: list[_KernelCall]) -> None:
        """Fill the velocity's boundary layers and its ghosts, and run kernels that read them."""
        verbs.assign(self.boundaries.velocity_copies(state.fields) + self._grid.wrapping_rows(state.fields[:DENSITY]))
        self._overlap(verbs, self._velocity_exchanges[state], calls)

    @staticmethod
    def _overlap(verbs: Verbs, exchange: Exchange, calls: list[_KernelCall]) -> None:
        """Run some kernels on their interiors while an exchange is in flight, and then on the rest."""
        interior, boundary = [], []
        for kernel, arguments, region in calls:
            interior.append(Work(kernel.__name__, kernel, arguments, over=region.interior, cost_each=_COST))
            boundary.append(Work(kernel.__name__, kernel, arguments, over=region.boundary, cost_each=_COST))
        verbs.overlap(exchange, interior, boundary)  # 1 to 4
