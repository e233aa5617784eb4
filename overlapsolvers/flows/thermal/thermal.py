"""`ThermalFlow`: what users set and get of a low-Mach ideal gas in a box. ``stepping.py`` has the method."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ... import boxes, checks
from ...layout.layout import Layout
from ...runtime.mpi import MPI
from ..io import checkpoint
from ..options import Change
from . import fields
from .adams import PRESENT, PREVIOUS
from .boundaries import ROWS
from .gas import PRESSURE
from .kernels import DENSITY
from .options import ThermalOptions
from .stepping import ThermalStepper


class ThermalFlow(ThermalStepper):
    """Mass, momentum and energy of an ideal gas at low Mach number. Collective, as are its methods.

    Temperature, density and the thermodynamic pressure are relative to a reference state, in which the gas starts, at
    rest. Lengths and times are in any one set of units. There is no plasma chemistry, and no electromagnetics.

    Parameters
    ----------
    nx, ny, nz : int
        Cells. Y and Z are split over the ranks. With ``ny=1`` the flow is two-dimensional, and v is zero.
    viscosity : float
        Kinematic, in the reference state: one over the Reynolds number, for unit length and speed.
    lx, ly, lz : float
        The box, from zero.
    faces : (z, y, x), optional
        For each axis, all its face positions, or None for even cells.
    bc : dict, optional
        A `Wall`, `Inflow` or `Outflow` for each of ``"x-"``, ``"x+"``, or both as ``"x"``, and so on. By default a side
        is a fixed wall that lets no heat through.
    periodic : str
        The periodic axes, such as ``"xy"``.
    gravity : float or (x, y, z)
        A number pulls towards -z. It acts on the difference from the reference density, also along a periodic axis.
    prandtl, gamma : float
    sutherland : float, optional
        Sutherland's constant over the reference temperature. By default viscosity and conductivity are constant.
    solver : {"multigrid", "sor"}
        Of the pressure equation: CG with multigrid, or `SOR` with ``omega``.
    tolerance : float
        On the rms error in the divergence, over the largest speed divided by the box's longest side.
    dt : float, optional
        A fixed step. By default the steps start short, and rise to `stable_dt`.
    cfl : float
    runtime : Runtime, optional

    Attributes
    ----------
    layout : Layout
        Of shape (nz, ny, nx).
    faces : tuple of ndarray
    timings : dict
        This rank's seconds in each stage so far.

    References
    ----------
    Soga et al., Supercomputing Frontiers and Innovations 7(4), 4-15, 2020, doi:10.14529/jsfi200401.

    Examples
    --------
    >>> from overlapsolvers import Wall
    >>> sides = {"x-": Wall(temperature=1.5), "x+": Wall(temperature=0.5)}
    >>> flow = ThermalFlow(nx=8, ny=1, nz=2, viscosity=0.71, bc=sides)
    >>> flow.run(until=1.5)
    'until'
    >>> flow.temperature()[0, 0].round(4)  # on the straight line from 1.5 to 0.5
    array([1.4375, 1.3125, 1.1875, 1.0625, 0.9375, 0.8125, 0.6875, 0.5625])
    """

    # Fields.

    def set_velocity(self, u: ArrayLike, v: ArrayLike = 0.0, w: ArrayLike = 0.0, *, staggered: bool = False) -> None:
        """Replace the velocity inside the box, and give it the divergence that the heating calls for. Collective.

        Each component is a block of `layout`, or has extent 1 on some axes, and lies as in `velocity`.

        This is for initial fields. It restarts the time integrator, the pressure and the balances, so a call after
        every step makes the scheme second order, and keeps the flow's own steps as short as its first. Only the
        ``staggered`` form gives back from `velocity` what it was given: the other averages each component to the faces
        and back, which damps it.
        """
        with self._call("set_velocity") as context:
            given = self._checked_velocity(context, (u, v, w), staggered)
            with context.checking("ThermalFlow.set_velocity"):
                two_dimensional = self.layout.shape[1] == 1
                if two_dimensional and given[1].any():
                    raise ValueError("v must be zero, as this flow is two-dimensional, in x and z")
            fields.set_velocity(self._grid, self._gas, given, staggered=staggered)
            self._restart()

    def set_temperature(self, temperature: ArrayLike) -> None:
        """Replace the temperature, and so the density, at the present thermodynamic pressure. Collective.

        The velocity takes the expansion of the new temperature in place of the old one's. Like `set_velocity`, this
        restarts the time integrator, the pressure and the balances.
        """
        with self._call("set_temperature") as context:
            with context.checking("ThermalFlow.set_temperature"):
                given = checks.coefficient(temperature, "temperature", self.layout.local_shape)
                if given.min(initial=1) <= 0:
                    raise ValueError("temperature must be above zero: it is absolute, over the reference's")
            if not self.steps:  # later, a difference may well have died away
                known = [given, *self._gas.boundaries.given_temperatures]
                mine = np.max([(t.max(initial=0), (1 / t).max(initial=0)) for t in known], axis=0)
                hottest, inverse_coldest = self._engine.reduce(mine.tolist(), MPI.MAX).tolist()
                with context.checking("ThermalFlow.set_temperature"):
                    self._check_contrast(1 - 1 / (hottest * inverse_coldest))
            self._project(self._gas.now, 0.0, heated=False)  # takes the old temperature's expansion out of the velocity
            self._gas.now.fields[DENSITY][self._cells] = self._gas.now.totals[PRESSURE] / given
            self._restart()

    def perturb(self, seed: int = 0, *, rms: float = 0.01) -> None:
        """Add smooth random eddies of about this speed. They do not depend on the number of ranks. Collective."""
        with self._perturbing(seed, rms):
            fields.add_noise(self._grid, self._gas, int(seed), rms)
            self._restart()

    def velocity(self, *, staggered: bool = False) -> tuple[np.ndarray, ...]:
        """u, v and w at the cells' centres, or if ``staggered`` on their lower faces. Collective."""
        return fields.velocity(self._grid, self._gas, staggered=checks.flag(staggered, "staggered"))

    def temperature(self) -> np.ndarray:
        """This rank's block of the temperature, relative to the reference state's. Not collective."""
        return self._gas.temperature[self._cells].copy()

    def density(self) -> np.ndarray:
        """This rank's block of the density, relative to the reference state's. Not collective."""
        return self._gas.now.fields[DENSITY][self._cells].copy()

    def pressure(self) -> np.ndarray:
        """This rank's block of the last step's pressure, less the reference gas's hydrostatic one. Not collective."""
        gas = self._gas
        isotropic_stress = 2 / 3 * gas.viscosity[self._cells] * gas.expansion[self._cells]  # which p has taken up
        return self._p[self._cells] - isotropic_stress

    def divergence(self) -> float:
        """The largest difference, in any cell, between the divergence and what the heating calls for. Collective."""
        with self._call("divergence"):
            self._gas.find_imbalance(self._gas.now)
            mine = np.abs(self._gas.imbalance[self._cells]).max(initial=0)
            return float(self._engine.reduce([mine], MPI.MAX)[0])

    def diagnostics(self) -> dict[str, Any]:
        """The present totals, balances and extremes over the whole box. The manual lists the keys. Collective."""
        gas = self._gas
        extremes = self._extremes
        with self._call("diagnostics"):
            mass, energy = self._mass_and_energy()
        pressure, mass_in, energy_in = gas.now.totals.tolist()
        mass_flow = {}
        heat_flow = {}
        for name in self._options.bc:
            _, mass_flow[name], heat_flow[name] = gas.inflows[ROWS[name]].tolist()
        return {
            "pressure_ratio": pressure,
            "mass": mass,
            "energy": energy,
            "mass_imbalance": mass - self._state.initial_mass - mass_in,
            "energy_imbalance": energy - self._state.initial_energy - energy_in,
            "mass_flow": mass_flow,
            "heat_flow": heat_flow,
            "min_temperature": 1 / extremes.inverse_temperature,
            "max_temperature": extremes.temperature,
            "max_speed": extremes.speed,
            "cfl": extremes.convective_rate * self.last_dt,
            "pressure_iterations": self._equation.iterations,
        }

    # Files.

    def _checkpoint_arrays(self) -> checkpoint.Arrays:
        """The fields include their boundary layers. All ranks have the same totals, so only rank 0's are stored."""
        gas, grid, runtime = self._gas, self._grid, self.layout.runtime
        names, history = ("w", "v", "u", "density"), gas.rates[PREVIOUS]
        blocks = dict(zip(names, gas.now.fields, strict=True))
        blocks |= {f"{name}_history": rate for name, rate in zip(names, history.fields, strict=True)}
        blocks |= {"temperature": gas.temperature, "pressure": self._p, "coefficient": self._equation.coefficient}
        found = {name: (grid.padded, block[boxes.slices(grid.owned)]) for name, block in blocks.items()}
        on_root = Layout(3, blocks=[3] + [0] * (runtime.size - 1), runtime=runtime)
        found["totals"] = (on_root, gas.now.totals[on_root.slices])
        found["totals_history"] = (on_root, history.totals[on_root.slices])
        return found

    def _restore(self, stored: checkpoint.Reader, saved: ThermalOptions) -> bool:
        """The ghosts, the pressure's operator and the present rates follow from the arrays."""
        gas, equation = self._gas, self._equation
        stored.fill(self._checkpoint_arrays())
        for state in (gas.now, gas.rates[PREVIOUS]):
            self._engine.comm.Bcast(state.totals)
        self._engine.move(self._grid.field.exchange(self._p, equation.coefficient))
        bad_density = gas.find_temperature(gas.now)
        equation.set_coefficient(equation.coefficient)
        gas.find_imbalance(gas.now)
        gas.find_rates(gas.now, gas.rates[PRESENT])
        self._update_extremes(bad_density, 0.0)
        same_physics = self._options.change_from(saved) < Change.PHYSICS
        if not same_physics:
            self._restart()
        return same_physics

    def _snapshot_fields(self) -> Iterator[tuple[str, np.ndarray]]:
        yield from zip("uvw", self.velocity(), strict=True)
        yield "p", self.pressure()
        yield "temperature", self.temperature()
        yield "density", self.density()
