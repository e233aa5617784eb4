"""`ThermalFlow`: a low-Mach ideal gas in a box."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ... import boxes, checks
from ...errors import NonFiniteError
from ...layout import arrays
from ...linalg.space import flat_pass
from ...runtime.mpi import MPI
from ...runtime.runtime import Runtime, context_of, runtime_or_default
from ..flow import Flow
from ..io import schema
from ..io.checkpoint import Arrays
from . import adams, fields, kernels, stored
from .boundaries import SIDES, Boundary
from .gas import Gas, State
from .grid import ThermalGrid
from .kernels import DENSITY
from .options import checked_options
from .pressure import MOST_LAG, PressureEquation

_PHYSICS = ("viscosity", "prandtl", "gamma", "sutherland", "gravity")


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
        A fixed step. By default each step is `stable_dt`.
    cfl : float
    runtime : Runtime, optional

    Attributes
    ----------
    layout : Layout
        Of shape (nz, ny, nx).
    time, steps, last_dt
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

    _SCHEMA = schema.THERMAL

    def __init__(
        self,
        *,
        nx: int,
        ny: int,
        nz: int,
        viscosity: float,
        lx: float = 1.0,
        ly: float = 1.0,
        lz: float = 1.0,
        faces: Sequence[ArrayLike | None] | None = None,
        bc: Mapping[str, Boundary] | None = None,
        periodic: str = "",
        gravity: float | Sequence[float] = 0.0,
        prandtl: float = 0.71,
        gamma: float = 1.4,
        sutherland: float | None = None,
        solver: str = "multigrid",
        omega: float | None = None,
        tolerance: float = 1e-8,
        dt: float | None = None,
        cfl: float = 0.4,
        runtime: Runtime | None = None,
    ) -> None:
        given = {name: value for name, value in locals().items() if name not in ("self", "runtime", "__class__")}
        runtime = runtime_or_default(runtime)
        with context_of(runtime) as context:
            with context.checking("ThermalFlow") as same:
                options, sides = checked_options(given, runtime)
                same.update(options)
            super().__init__(options)
            self.faces = tuple(
                arrays.frozen(np.array(axis or np.linspace(0, options[f"l{a}"], options[f"n{a}"] + 1)))
                for a, axis in zip("zyx", options["faces"], strict=True)
            )
            self._grid = grid = ThermalGrid(self.faces, [a in options["periodic"] for a in "zyx"], runtime)
            self.layout, self._engine, self._cells = grid.layout, context.engine, boxes.slices(grid.cells)
            self._points = [(axis[1:] + axis[:-1]) / 2 for axis in self.faces]
            self._length = max(float(np.ptp(self.faces[axis])) for axis in grid.axes)
            self._finest = min(float(np.diff(self.faces[axis]).min()) for axis in grid.axes)
            with context.checking("ThermalFlow"):
                self._gas = Gas(grid, options, sides)
            with context.checked():
                self._equation = PressureEquation(grid, sides, solver, options["omega"])
            self._p, self._volume = grid.zeros(), grid.zeros()
            self._history_dt = self._initial_mass = self._initial_energy = 0.0
            self._begin_anew()

    # The method.

    def _advance(self, dt: float) -> None:
        gas, (predictor, corrector) = self._gas, adams.weights(dt, self._history_dt)
        self._volume[...] = gas.temperature / gas.now.totals[0]
        self._stage(gas.guess, predictor, dt)
        self._find_rates(gas.guess, gas.rates[0])
        least_density = self._stage(gas.now, corrector, dt)
        gas.rates[1:] = gas.rates[:0:-1]  # the present rate becomes the last
        self._find_rates(gas.now, gas.rates[1])
        self._history_dt = dt
        self._watch(least_density, dt)

    def _stage(self, new: State, weights: adams.Weights, dt: float) -> float:
        """Take the state a step on, into ``new``. Returns this rank's least density."""
        gas = self._gas
        with self._timed("transport"):
            rates = tuple(rate.flat for rate in gas.rates)
            flat_pass(self._engine, "advance", kernels.advance, new.flat, gas.now.flat, rates, weights)
            new.totals[:] = gas.now.totals + np.dot(weights, [rate.totals for rate in gas.rates])
            least_density = gas.find_temperature(new)
        if new is gas.guess:  # the pressure acts on the gas as it is in the middle of the step
            with np.errstate(all="ignore"):
                self._volume += gas.temperature / new.totals[0]
                self._volume /= 2
            self._follow_density(least_density, dt)
        with self._timed("transport"):
            gas.subtract_pressure_gradient(new, self._p, self._volume, dt)
        self._project(new, dt)
        self._p += self._equation.change / dt
        return least_density

    def _follow_density(self, least_density: float, dt: float) -> None:
        with self._timed("coefficients"):
            unsound, lag = self._engine.reduce([not least_density > 0, self._equation.lag(self._volume)], MPI.MAX)
            if unsound:
                raise self._blow_up("the density is no longer positive", dt, self._limits())
            if lag > MOST_LAG:
                self._equation.adopt(self._volume)

    def _project(self, state: State, dt: float) -> None:
        gas, speed = self._gas, max(self._extremes.speed, self._options["viscosity"] / self._length)
        with self._timed("transport"):
            gas.find_imbalance(state)
        with self._timed("pressure"), np.errstate(all="ignore"):
            try:
                self._equation.solve(gas.imbalance, self._options["tolerance"] * speed / self._length)
            except NonFiniteError:
                raise self._blow_up("the velocity is not finite", dt, self._limits()) from None
        with self._timed("transport"):
            equation = self._equation
            gas.subtract_pressure_gradient(state, equation.change, equation.volume, 1.0, equation.ghosts)

    def _find_rates(self, state: State, rates: State) -> None:
        with self._timed("transport"):
            self._gas.find_rates(state, rates)

    # Stability.

    def _limits(self) -> dict[str, float]:
        found, pressure = self._extremes, self._gas.now.totals[0]
        buoyancy = math.hypot(*self._options["gravity"]) * (found.hottest - 1 / found.over_coldest) / pressure
        rates = {"convective": found.convective_rate / self._options["cfl"], "viscous": found.viscous_rate / 2}
        # The predictor and corrector are stable for a decay of up to 2.4 in a step, and K-K damps at 4 u / h.
        rates |= {"convective and viscous": found.decay_rate / 2.2, "buoyant": math.sqrt(buoyancy / self._finest) * 2}
        return {name: 1 / rate if rate else math.inf for name, rate in rates.items()}

    def _watch(self, least_density: float, dt: float) -> None:
        found = self._gas.extremes(least_density)
        if found is None or not found.convective_rate * dt < 10:
            sign = f"the Courant number is {found.convective_rate * dt:.3g}" if found else "the density is not positive"
            raise self._blow_up(sign, dt, self._limits())
        self._extremes = found

    def _check_health(self) -> None:
        """Every step ends with that."""

    def _begin_anew(self) -> None:
        """After a field was set: make the velocity fit the heating, and forget the history."""
        gas, self._history_dt = self._gas, 0.0
        self._watch(least_density := gas.find_temperature(gas.now), 0.0)
        self._equation.adopt(gas.temperature / gas.now.totals[0])
        self._project(gas.now, 0.0)
        self._find_rates(gas.now, gas.rates[1])
        self._watch(least_density, 0.0)
        gas.now.totals[1:] = 0
        self._initial_mass, self._initial_energy = self._contents()

    # Fields.

    def set_velocity(self, u: ArrayLike, v: ArrayLike = 0.0, w: ArrayLike = 0.0, *, staggered: bool = False) -> None:
        """Replace the velocity inside the box, and give it the divergence that the heating calls for.

        Each component is a block of `layout`, or has extent 1 on some axes, and lies as in `velocity`.

        This is for initial fields. It restarts the time integrator and the balances, so a call after every step makes
        the scheme second order. Only the ``staggered`` form gives back from `velocity` what it was given: the other
        averages each component to the faces and back, which damps it.
        """
        with self._call("set_velocity") as context:
            given = self._checked_velocity(context, (u, v, w), staggered)
            with context.checking("ThermalFlow.set_velocity"):
                if self.layout.shape[1] == 1 and given[1].any():
                    raise ValueError("v must be zero, as this flow is two-dimensional, in x and z")
            fields.put(self._grid, self._gas, given, staggered=staggered)
            self._begin_anew()

    def set_temperature(self, temperature: ArrayLike) -> None:
        """Replace the temperature, and so the density, at the present thermodynamic pressure.

        Like `set_velocity`, it restarts the time integrator and the balances.
        """
        with self._call("set_temperature") as context:
            with context.checking("ThermalFlow.set_temperature"):
                given = checks.coefficient(temperature, "temperature", self.layout.local_shape)
                if given.min(initial=1) <= 0:
                    raise ValueError("temperature must be above zero: it is absolute, over the reference's")
            self._gas.now.fields[DENSITY][self._cells] = self._gas.now.totals[0] / given
            self._begin_anew()

    def perturb(self, seed: int = 0, *, rms: float = 0.01) -> None:
        """Add smooth random eddies of about this speed. They do not depend on the number of ranks."""
        with self._perturbing(seed, rms):
            fields.add_noise(self._grid, self._gas, int(seed), rms)
            self._begin_anew()

    def velocity(self, *, staggered: bool = False) -> tuple[np.ndarray, ...]:
        """u, v and w at the cells' centres, or if ``staggered`` on their lower faces. Not collective."""
        return fields.velocity(self._grid, self._gas, staggered=staggered)

    def temperature(self) -> np.ndarray:
        """This rank's block. Not collective."""
        return self._gas.temperature[self._cells].copy()

    def density(self) -> np.ndarray:
        """This rank's block. Not collective."""
        return self._gas.now.fields[DENSITY][self._cells].copy()

    def pressure(self) -> np.ndarray:
        """This rank's block, in the last step, less the reference gas's hydrostatic pressure. Not collective."""
        gas = self._gas  # the solved pressure has taken up the isotropic part of the stress
        return self._p[self._cells] - 2 / 3 * gas.viscosity[self._cells] * gas.expansion[self._cells]

    def divergence(self) -> float:
        """The largest difference, in any cell of any rank, between the divergence and what the heating calls for."""
        with self._call("divergence"):
            self._gas.find_imbalance(self._gas.now)
            return float(self._engine.reduce([np.abs(self._gas.imbalance[self._cells]).max(initial=0)], MPI.MAX)[0])

    def diagnostics(self) -> dict[str, Any]:
        """The present totals and extremes. The manual lists the keys."""
        gas, found = self._gas, self._extremes
        with self._call("diagnostics"):
            mass, energy = self._contents()
        pressure, mass_in, energy_in = gas.now.totals.tolist()
        sides = {
            name: gas.inflows[2 * axis + side] for name, (axis, side) in SIDES.items() if name in gas.boundaries.sides
        }
        return {
            "pressure_ratio": pressure,
            "mass": mass,
            "energy": energy,
            "mass_imbalance": mass - self._initial_mass - mass_in,
            "energy_imbalance": energy - self._initial_energy - energy_in,
            "mass_flow": {name: float(flows[1]) for name, flows in sides.items()},
            "heat_flow": {name: float(flows[2]) for name, flows in sides.items()},
            "min_temperature": 1 / found.over_coldest,
            "max_temperature": found.hottest,
            "max_speed": found.speed,
            "cfl": found.convective_rate * self.last_dt,
            "pressure_iterations": self._equation.iterations,
        }

    def _contents(self) -> tuple[float, float]:
        """The mass, and the internal energy."""
        mass = self._engine.reduce([(self.density() * self._grid.volumes).sum()])[0]
        return float(mass), float(self._gas.now.totals[0]) * self._grid.volume / self._options["gamma"]

    # Files.

    def _arrays(self) -> Arrays:
        return stored.arrays(self._grid, self._gas, self._equation, self._p)

    @classmethod
    def _rebuilt(cls, options: dict[str, Any], runtime: Runtime) -> Self:
        return super()._rebuilt(stored.with_boundaries(options), runtime)

    def _restored(self, saved: dict[str, Any]) -> None:
        self._watch(stored.restore(self._grid, self._gas, self._equation, self._p), 0.0)
        if any(saved.get(key) != self._options[key] for key in _PHYSICS):
            self._begin_anew()

    def _fields(self) -> Iterator[tuple[str, np.ndarray]]:
        yield from zip("uvw", self.velocity(), strict=True)
        yield from (("p", self.pressure()), ("temperature", self.temperature()), ("density", self.density()))
