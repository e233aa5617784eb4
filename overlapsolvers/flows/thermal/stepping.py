"""The time step of a low-Mach ideal gas in a box, after Soga et al. (2020).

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
from typing import Any, NamedTuple

import numpy as np

from ... import boxes
from ...errors import NonFiniteError
from ...layout import arrays
from ...runtime.runtime import Runtime, context_of, runtime_or_default
from ...runtime.user_errors import raised_on_all_ranks
from ..flow import Flow
from ..options import takes
from . import adams
from .adams import PREDICTED, PRESENT, PREVIOUS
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

_BRIEF, _INSTANT = 1e-3, 1e-9
"""Shares of the stable step. See `ThermalStepper._allow_for_brevity`."""


class _Brevity(NamedTuple):
    """How a brief step projects."""

    imbalance_left: np.ndarray
    share_of_tolerance: float


class ThermalStepper(Flow):
    """The base of `ThermalFlow`: its fields and its step. Collective, as are its methods."""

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
            with context.checking_inner_calls():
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
        predictor, corrector = adams.weights(dt, self._state.history_for(dt))
        brevity = self._allow_for_brevity(dt)
        self._choose_base_density()
        self._mix_in_specific_volume(gas.now, 1.0)  # for step 2

        bad_density = self._integrate(gas.predicted, predictor)  # 1
        self._average_specific_volume(bad_density, dt)  # 2
        self._apply_pressure(gas.predicted, dt, brevity)  # 3
        with self._timed("transport"):
            gas.find_rates(gas.predicted, rates[PREDICTED])  # 4

        bad_density = self._integrate(gas.now, corrector)  # 5
        self._apply_pressure(gas.now, dt, brevity)  # 6
        rates[PREVIOUS], rates[PRESENT] = rates[PRESENT], rates[PREVIOUS]  # the oldest rates are to be overwritten
        with self._timed("transport"):
            gas.find_rates(gas.now, rates[PRESENT])  # 7
        self._state.ramp_dt = (self._state.ramp_dt if self._state.history_dt else dt) + _RAMP * dt
        self._state.history_dt = dt
        self._update_extremes(bad_density, dt)  # 8
        return True

    def _allow_for_brevity(self, dt: float) -> _Brevity | None:
        """What a brief step needs, as p's error is that of the correction over dt. None for any other step.

        Its tolerance shrinks with dt, and so does the share of the old imbalance that it removes. In a mere instant the
        correction would be round-off. Then p stays as it is, so a step before must have found it.
        """
        share = dt / min(self._longest_step(), 1.0)
        if share < _INSTANT and not self._state.history_dt:
            message = f"a first step of {dt:.3g} is too short to give the pressure. Take a longer one"
            raise self._refused_step(message)
        if not _INSTANT <= share < _BRIEF:
            return None
        self._gas.find_imbalance(self._gas.now)
        return _Brevity((1 - share / _BRIEF) * self._gas.imbalance, share / _BRIEF)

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

    def _apply_pressure(self, state: GasState, dt: float, brevity: _Brevity | None) -> None:
        """Let the latest p act on a state's velocity for a step, and then correct both."""
        with self._timed("transport"):
            self._gas.subtract_pressure_gradient(state, self._pressure, dt)  # 3a
        if self._project(state, dt, brevity):  # 3b to 3d
            self._gas.mix(self._p.ravel(), 1 / dt, self._equation.correction.ravel(), 1.0)  # 3e

    def _project(self, state: GasState, dt: float, brevity: _Brevity | None = None, *, heated: bool = True) -> bool:
        """Give a state's velocity the divergence that the energy equation calls for. ``dt`` is for an error's text.

        Returns whether that needed a correction. ``heated`` is as for `Gas.find_imbalance`.
        """
        gas = self._gas
        # A gas at rest needs a scale too. Heat sets it moving in proportion to the contrast of temperature.
        contrast = max(self._extremes.contrast, _LEAST_CONTRAST)
        speed = max(self._extremes.speed, contrast * self._options.viscosity / self._longest_side)
        tolerance = self._options.tolerance * speed / self._longest_side
        with self._timed("transport"):
            gas.find_imbalance(state, heated=heated)  # 3b
        if brevity:
            gas.imbalance -= brevity.imbalance_left
            tolerance *= brevity.share_of_tolerance
        with self._timed("pressure"):
            try:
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

    def _mass_and_energy(self) -> tuple[float, float]:
        """The mass in the box, and its internal energy, which is ``P / gamma`` in each unit of volume. Collective."""
        mass = self._engine.sum((self._gas.now.fields[DENSITY][self._cells] * self._grid.cell_volumes).sum())
        energy = float(self._gas.now.totals[PRESSURE]) * self._grid.box_volume / self._options.gamma
        return mass, energy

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
