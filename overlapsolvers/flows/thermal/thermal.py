"""`ThermalFlow`: a low-Mach ideal gas in a box, after Soga et al. (2020).

The reference state's density, temperature and pressure are 1, and so is the specific heat at constant pressure. At a
low Mach number the pressure has two parts: the thermodynamic pressure P, which is uniform and sets the density, and a
small part p, whose gradient moves the gas. With the viscosity mu, and the conductivity ``k = mu / Pr``::

    mass       d rho / dt = -div(rho u)
    momentum   d u / dt   = -u . grad u + (div stress - grad p) / rho + (1 - 1 / rho) g
    energy     div u      = (div(k grad T) - dP/dt / gamma) / P
    state      T          = P / rho

The stress is ``mu (grad u + its transpose)``, as p takes up its isotropic part. The energy equation is a constraint on
the velocity, which p enforces, and its right-hand side is called the *expansion*. P is constant if the box has an
outflow. Otherwise it changes so that the constraint can hold.

The pressure's solver leaves a small error in div u, which the mass equation would turn into heat. That would swamp a
small difference of temperature. So the least density in the box is split off as a uniform *base*, for which the
expansion stands in for div u. The error then only multiplies differences of density::

    mass       d rho / dt = -div((rho - base) u) - base expansion

A time step is a predictor and a corrector (``adams.py``), each followed by a projection onto that constraint. The
*rates* are d rho / dt, dP/dt, and d u / dt without grad p.

1. Predict rho, u and P at the end of the step from the present and the previous rates, and find T.
2. Average 1 / rho over the step. If the pressure equation's coefficient lags too far behind that, renew it.
3. Apply the pressure to the predicted velocity:

   a. ``u -= dt grad(p) / rho``, with the latest p.
   b. Find the imbalance, which is the expansion less div u.
   c. Solve ``-div(grad(correction) / rho) = imbalance`` (``pressure.py``).
   d. ``u -= grad(correction) / rho``, which removes the imbalance.
   e. ``p += correction / dt``.

4. Find the rates of the predicted state.
5. Correct: advance rho, u and P from the start of the step again, now with all three rates, and find T.
6. Apply the pressure to the corrected velocity, as in step 3.
7. Find the rates of the new state, for the next step.
8. Find the extremes that limit the next step, and raise if the flow has blown up.

Steps 3b, 4 and 7 hide the halo exchange of the velocity behind their interiors, and 3d that of the correction
(``gas.py``).
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ... import boxes, checks
from ...errors import NonFiniteError
from ...layout import arrays
from ...layout.layout import Layout
from ...runtime.mpi import MPI
from ...runtime.runtime import Runtime, context_of, runtime_or_default
from ...runtime.user_errors import raised_on_all_ranks
from ..flow import Flow
from ..io import checkpoint
from ..options import Change, takes
from . import adams, fields
from .adams import PREDICTED, PRESENT, PREVIOUS
from .boundaries import ROWS
from .gas import ENERGY_IN, MASS_IN, PRESSURE, Gas, GasState, Pressure
from .grid import ThermalGrid
from .kernels import DENSITY
from .options import ThermalOptions
from .pressure import PressureEquation
from .state import ThermalState

_BLOW_UP_COURANT = 10
"""The Courant number that counts as a blow-up."""

_LEAST_CONTRAST = 1e-6
"""Of temperature, in the pressure's tolerance for a gas at rest. With none, it would solve for round-off."""

_MOST_STEPS = 1e6
"""Of a long run, over which round-off adds up."""

_FIRST_STEP = 1 / 16
"""The share of the stable step that a flow starts with. New fields have sharp edges, which change fast."""

_RAMP = 0.2
"""The flow's own step exceeds its first by at most this share of the time since then, as those edges smooth out."""

_LARGEST_RATIO = 2
"""Of the flow's own step to the one before it, from which the Adams formulas extrapolate."""


class ThermalFlow(Flow):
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

    _KIND, _OPTIONS, _STATE = "ThermalFlow", ThermalOptions, ThermalState
    _options: ThermalOptions
    _state: ThermalState

    @takes(ThermalOptions)
    def __init__(self, *, runtime: Runtime | None = None, **arguments: Any) -> None:
        runtime = runtime_or_default(runtime)
        with context_of(runtime) as context:
            super().__init__(context, arguments)
            options = self._options
            self.faces = tuple(map(arrays.read_only, options.all_faces()))
            self._grid = grid = ThermalGrid(self.faces, [letter in options.periodic for letter in "zyx"], runtime)
            self.layout = grid.layout
            self._cells = boxes.slices(grid.cells)
            self._points = [(positions[1:] + positions[:-1]) / 2 for positions in self.faces]
            self._longest_side = max(float(np.ptp(self.faces[axis])) for axis in grid.axes)
            self._least_width = min(float(np.diff(self.faces[axis]).min()) for axis in grid.axes)
            with raised_on_all_ranks(context, "ThermalFlow's bc"):
                self._gas = Gas(grid, options, self._state)
            self._p = grid.zeros()
            self._specific_volume = grid.zeros()
            """1 / rho in the middle of the step."""
            with context.as_outermost():
                self._equation = equation = PressureEquation(grid, options, self._gas.imbalance, self._specific_volume)
            self._pressure = Pressure(self._p, self._specific_volume)
            self._correction = Pressure(equation.correction, equation.coefficient, equation.exchange)
            self._restart()
            with context.checking("ThermalFlow"):
                self._check_contrast(self._extremes.contrast)

    # The time step. The numbers are those at the top of this file, and every method is collective.

    def _advance(self, dt: float, *, on_trial: bool) -> bool:
        gas = self._gas
        rates = gas.rates
        predictor, corrector = adams.weights(dt, self._state.history_dt)
        self._choose_base_density()
        self._mix_in_specific_volume(gas.now, 1.0)  # for step 2

        bad_density = self._integrate(gas.predicted, predictor)  # 1
        self._average_specific_volume(bad_density, dt)  # 2
        self._apply_pressure(gas.predicted, dt)  # 3
        with self._timed("transport"):
            gas.find_rates(gas.predicted, rates[PREDICTED])  # 4

        bad_density = self._integrate(gas.now, corrector)  # 5
        self._apply_pressure(gas.now, dt)  # 6
        rates[PREVIOUS], rates[PRESENT] = rates[PRESENT], rates[PREVIOUS]  # the oldest rates are to be overwritten
        with self._timed("transport"):
            gas.find_rates(gas.now, rates[PRESENT])  # 7
        self._state.ramp_dt = (self._state.ramp_dt if self._state.history_dt else dt) + _RAMP * dt
        self._state.history_dt = dt
        self._update_extremes(bad_density, dt)  # 8
        return True

    def _choose_base_density(self) -> None:
        """Take the least density in the box as the base. Not collective."""
        self._state.base_density = float(self._gas.now.totals[PRESSURE]) / self._extremes.temperature

    def _integrate(self, new: GasState, weights: adams.Weights) -> bool:
        """``new = the present state + the weighted rates``, and find its T. Returns whether a density here is bad."""
        with self._timed("transport"):
            self._gas.advance(new, weights)
            return self._gas.find_temperature(new)

    def _mix_in_specific_volume(self, state: GasState, share: float) -> None:
        """Let a state's ``1 / rho = T / P`` have this share in the average. Not collective."""
        pressure = float(state.totals[PRESSURE])
        weight = share / pressure if pressure else math.inf
        self._gas.mix(self._specific_volume.ravel(), weight, self._gas.temperature.ravel(), 1 - share)

    def _average_specific_volume(self, bad_density: bool, dt: float) -> None:
        """Average 1 / rho and its prediction, and renew the pressure equation's coefficient if it lags."""
        with self._timed("coefficients"):
            self._mix_in_specific_volume(self._gas.predicted, 0.5)
            any_bad_density, lags = self._engine.reduce([bad_density, self._equation.lags()]).tolist()
            if any_bad_density:
                raise self._blow_up("the density is no longer positive", dt)
            if lags:
                self._equation.set_coefficient(self._specific_volume)

    def _apply_pressure(self, state: GasState, dt: float) -> None:
        """Let the latest p act on a state's velocity for a step, and then correct both."""
        with self._timed("transport"):
            self._gas.subtract_pressure_gradient(state, self._pressure, dt)  # 3a
        if self._project(state, dt):  # 3b to 3d
            self._gas.mix(self._p.ravel(), 1 / dt, self._equation.correction.ravel(), 1.0)  # 3e

    def _project(self, state: GasState, dt: float, *, heated: bool = True) -> bool:
        """Give a state's velocity the divergence that the energy equation calls for. ``dt`` is for an error's text.

        Returns whether that needed a correction. ``heated`` is as for `Gas.find_imbalance`.
        """
        gas = self._gas
        # A gas at rest needs a scale too. Heat sets it moving in proportion to the contrast of temperature.
        contrast = max(self._extremes.contrast, _LEAST_CONTRAST)
        speed = max(self._extremes.speed, contrast * self._options.viscosity / self._longest_side)
        with self._timed("transport"):
            gas.find_imbalance(state, heated=heated)  # 3b
        with self._timed("pressure"):
            try:
                tolerance = self._options.tolerance * speed / self._longest_side
                corrected = self._equation.solve(tolerance)  # 3c
            except NonFiniteError:
                raise self._blow_up("the velocity is not finite", dt) from None
        if corrected:
            with self._timed("transport"):
                gas.subtract_pressure_gradient(state, self._correction, 1.0)  # 3d. The correction has dt in it.
        return corrected

    def _update_extremes(self, bad_density: bool, dt: float) -> None:
        """Find the present state's extremes, or raise `BlowUpError` if they show that the step ``dt`` has failed."""
        extremes = self._gas.extremes(bad_density)
        if extremes is None:
            raise self._blow_up("the density is not positive", dt)
        courant = extremes.convective_rate * dt
        if not courant < _BLOW_UP_COURANT:  # a NaN fails too
            raise self._blow_up(f"the Courant number is {courant:.3g}", dt)
        self._extremes = extremes

    def _restart(self) -> None:
        """Take the present fields as initial ones: project the velocity, and forget p, the rates and the balances."""
        gas = self._gas
        self._state.history_dt = 0.0
        self._p[...] = 0
        bad_density = gas.find_temperature(gas.now)
        self._update_extremes(bad_density, 0.0)  # for the base, and for the projection's tolerance
        self._choose_base_density()
        gas.find_temperature(gas.now)  # which takes up that base
        self._equation.set_coefficient(gas.temperature / gas.now.totals[PRESSURE])
        self._project(gas.now, 0.0)
        with self._timed("transport"):
            gas.find_rates(gas.now, gas.rates[PRESENT])
        self._update_extremes(bad_density, 0.0)
        gas.now.totals[MASS_IN] = 0
        gas.now.totals[ENERGY_IN] = 0
        self._state.initial_mass, self._state.initial_energy = self._mass_and_energy()

    # Stability.

    def _stability_limits(self) -> dict[str, float]:
        """By name, the largest step that each stability limit allows. Not collective."""
        extremes = self._extremes
        # The buoyant acceleration varies across the gas by |g| times the range of 1 / rho, which is T / P. In a gas
        # that is denser than the reference, the pressure that bears its weight raises that by the factor rho.
        coldest = 1 / extremes.inverse_temperature
        variation = (extremes.temperature - coldest) / min(float(self._gas.now.totals[PRESSURE]), coldest)
        buoyancy = math.hypot(*self._options.gravity) * max(variation, 0.0)
        inverse_steps = {
            "convective": extremes.convective_rate / self._options.cfl,
            "viscous": extremes.viscous_rate / 2,
            # The predictor and corrector are stable while the decay rate times the step is below 2.4.
            "convective and viscous": extremes.decay_rate / 2.2,
            "buoyant": math.sqrt(buoyancy / self._least_width) * 2,
        }
        return {name: 1 / inverse if inverse else math.inf for name, inverse in inverse_steps.items()}

    def _own_step(self, time_left: float) -> float:
        """The stable step, but short at first, and never much longer than the last. Not collective.

        So a gas that speeds up from rest meets the convective limit before it can outrun it.
        """
        stable = self._longest_step()
        if self._state.history_dt:
            return min(stable, self._state.ramp_dt, _LARGEST_RATIO * self._state.history_dt)
        # Nothing tells yet whether the pressure will bear the gas's weight, so allow for a free fall.
        pressure = float(self._gas.now.totals[PRESSURE])
        temperatures = self._extremes.temperature, 1 / self._extremes.inverse_temperature
        acceleration = math.hypot(*self._options.gravity) * max(abs(t / pressure - 1) for t in temperatures)
        fall = math.sqrt(self._least_width / acceleration) if acceleration else math.inf
        return _FIRST_STEP * min(stable, fall)

    def _last_step_was_unstable(self) -> bool:
        limits = self._stability_limits()
        return any(self.last_dt > (1.25 if "viscous" in name else 3) * limits[name] for name in limits)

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

    def _check_contrast(self, contrast: float) -> None:
        """Refuse a range of temperature, over its largest value, that round-off would spoil. Not collective.

        Each step rounds the density, and heat takes about ``n^2 / 2`` steps to cross n cells. Those errors must add up
        to less than a hundredth of the range. A range of a few roundings is taken for a uniform temperature.
        """
        rounding = math.ulp(1.0) / 2
        cells = max(float(np.ptp(self.faces[axis]) / np.diff(self.faces[axis]).min()) for axis in self._grid.axes)
        least = 100 * rounding * min(cells**2 / 2, _MOST_STEPS)
        if 8 * rounding < contrast < least:
            raise ValueError(
                f"the temperatures differ by {contrast:.1e} of their size, but on this grid double precision needs "
                f"{least:.1e}. Scale the differences up and gravity down, by one factor: the flow stays the same"
            )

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

    def _mass_and_energy(self) -> tuple[float, float]:
        """The mass in the box, and its internal energy, which is ``P / gamma`` in each unit of volume. Collective."""
        mass = self._engine.sum((self.density() * self._grid.cell_volumes).sum())
        energy = float(self._gas.now.totals[PRESSURE]) * self._grid.box_volume / self._options.gamma
        return mass, energy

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
