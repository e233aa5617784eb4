"""`ChannelFlow`: direct simulation of the flow between two walls."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ... import checks
from ...errors import NonFiniteError
from ...fft.plans import Planner
from ...files import PathLike
from ...layout import arrays
from ...layout.layout import Layout
from ...runtime.mpi import MPI
from ...runtime.runtime import Runtime, context_of, runtime_or_default
from ..flow import Flow
from ..io import schema
from ..io.checkpoint import Arrays
from . import fields, statistics
from . import start as starts
from .grid import ChannelGrid
from .momentum import Momentum
from .options import checked_options
from .projection import Projection


class ChannelFlow(Flow):
    """Incompressible flow between no-slip walls at z = -1 and +1, periodic in x and y. Collective, as are its methods.

    Lengths are in half heights, and velocities in the nominal friction velocity, so the viscosity is ``1 / re_tau``.

    Parameters
    ----------
    nx, ny, nz : int
        Points along the stream, across it, and between the walls. z is split over the ranks.
    re_tau : float
        The friction Reynolds number; ``inf`` for no viscosity.
    lx, ly : float
    stretch : float
        The faces lie at ``tanh(s atanh(stretch)) / stretch``, for evenly spaced s. Zero gives even cells.
    pressure_gradient : float
        -dp/dx, which drives the flow.
    bulk_velocity : float, optional
        Holds the flow rate instead: the pressure gradient is then whatever gives this mean velocity.
    start : {"turbulent", "laminar", "rest"}
        The mean profile. `perturb` adds eddies to it, and `set_velocity` replaces it.
    dt : float, optional
        A fixed step. By default each step is `stable_dt`.
    cfl : float
        The most that the fastest mode may turn in a step, in radians.
    statistics_from, statistics_every
        The time from which samples are taken, and the steps between them; zero for no samples.
    method, tuning
        As for `Tridiagonal`, which solves for the pressure.
    effort : str
        As for `FFT`. ``"estimate"`` gives the same bits in every run.
    runtime : Runtime, optional

    Attributes
    ----------
    layout : Layout
        Of shape (nz, ny, nx).
    time, steps, last_dt
    faces : tuple of ndarray
        The edges of the cells along z, y and x. In y and x, each point lies in the middle of its cell.
    timings : dict
        This rank's seconds in each stage so far.

    References
    ----------
    Yamamoto, Takizawa, Kato and Isobe, Cyberscience Center, Tohoku University, 2021.

    Examples
    --------
    >>> flow = ChannelFlow(nx=8, ny=8, nz=16, re_tau=180, effort="estimate")
    >>> flow.perturb(seed=0)
    >>> flow.run(until=0.01)
    'until'
    >>> flow.divergence() < 1e-12
    True
    """

    _SCHEMA = schema.CHANNEL

    def __init__(
        self,
        *,
        nx: int,
        ny: int,
        nz: int,
        re_tau: float,
        lx: float = 2 * math.pi,
        ly: float = math.pi,
        stretch: float = 0.961,
        pressure_gradient: float = 1.0,
        bulk_velocity: float | None = None,
        start: str = "turbulent",
        dt: float | None = None,
        cfl: float = 0.5,
        statistics_from: float = 0.0,
        statistics_every: int = 10,
        method: str = "auto",
        tuning: Mapping[str, int] | None = None,
        effort: str = "measure",
        runtime: Runtime | None = None,
    ) -> None:
        given = {name: value for name, value in locals().items() if name not in ("self", "runtime", "__class__")}
        runtime = runtime_or_default(runtime)
        with context_of(runtime) as context:
            with context.checking("ChannelFlow") as same:
                same.update(options := checked_options(given, runtime))
                planner = Planner(effort, True)
            super().__init__(options)
            self.layout = Layout((nz, ny, nx), periodic=(False, True, True), runtime=runtime)
            self._engine = context.engine
            self._grid = grid = ChannelGrid(self.layout, options["lx"], options["ly"], options["stretch"])
            dy, dx = options["ly"] / ny, options["lx"] / nx
            self._points = grid.z, dy * np.arange(ny), dx * np.arange(nx)
            faces = grid.faces, dy * (np.arange(ny + 1) - 0.5), dx * (np.arange(nx + 1) - 0.5)
            self.faces = tuple(map(arrays.frozen, faces))
            self._viscosity, self._decay_rate = 1 / options["re_tau"], grid.decay_rate() / options["re_tau"]
            self._velocity = context.engine.zeros((grid.count + 2, 3, *grid.modes), complex)
            self._mean = self._velocity[1:-1, 0, 0, grid.top].real
            self._projection = Projection(context.engine, grid, self._velocity, method, tuning)
            self._momentum = Momentum(context, grid, self._velocity, self._viscosity, planner)
            self._sums, self._samples, self._weight = statistics.Sums(grid), 0, 0.0
            self._history_dt = self._rate = self._calm_rate = self._ceiling = 0.0
            self._gradient: float = options["pressure_gradient"]

            profile = starts.mean_profile(grid, start, options["re_tau"], self._gradient or 1.0)
            if bulk_velocity is not None and profile.any():
                profile *= 2 * bulk_velocity / (grid.heights @ profile)
            self._mean[:] = profile[grid.own]
            self._begin_anew()
        planner.warn()

    @property
    def method(self) -> str:
        """The tridiagonal method in use. Not collective."""
        return self._projection.systems.method

    # The method.

    def _advance(self, dt: float) -> None:
        self._convect_and_diffuse(dt)
        self._drive(dt)
        self._solve_for_pressure(dt)
        self._correct_velocity()

    def _convect_and_diffuse(self, dt: float) -> None:
        """Adams-Bashforth, for unequal steps. With no history it is Euler's step."""
        lean = dt / self._history_dt / 2 if self._history_dt else 0.0
        with self._timed("momentum"):
            self._watch(self._momentum.advance((dt * (1 + lean), -dt * lean)), dt)
        self._history_dt = dt

    def _drive(self, dt: float) -> None:
        if (wanted := self._options["bulk_velocity"]) is not None:
            self._gradient = (wanted - self._bulk()) / dt
        self._mean += self._gradient * dt

    def _solve_for_pressure(self, dt: float) -> None:
        with self._timed("projection"):
            self._projection.find_inflow(self._projection.potential)
        with self._timed("tridiagonal"):
            try:
                self._projection.solve()
            except NonFiniteError:
                raise self._blow_up("the velocity is not finite", dt, self._limits(self._calm_rate)) from None

    def _correct_velocity(self) -> None:
        with self._timed("projection"):
            self._projection.subtract_gradient()

    def _after_step(self) -> None:
        every, due = self._options["statistics_every"], self.time >= self._options["statistics_from"]
        if every and due and self.steps % every == 0:
            with self._timed("statistics"):
                self._engine.move(self._momentum.ghosts)
                self._sums.add(self._velocity, self.last_dt)
                self._samples, self._weight = self._samples + 1, self._weight + self.last_dt

    # Stability.

    def _limits(self, rate: float | None = None) -> dict[str, float]:
        rates = {"convective": (rate or self._rate) / self._options["cfl"], "viscous": self._decay_rate}
        return {name: 1 / value if value else math.inf for name, value in rates.items()}

    def _watch(self, extremes: np.ndarray, dt: float) -> None:
        speed, self._rate = self._engine.reduce(extremes, MPI.MAX).tolist()
        # The pressure gradient can add no more than this to the speed: by acceleration, or up to the laminar flow.
        gained = abs(self._options["pressure_gradient"]) * min(self.time, self._options["re_tau"] / 2)
        if not speed <= self._ceiling + 5 * gained:
            raise self._blow_up(f"the speed has reached {speed:.3g}", dt, self._limits(self._calm_rate))
        if self.steps % 100 == 0 and 2 * speed < self._ceiling + 5 * gained:
            self._calm_rate = self._rate

    def _check_health(self) -> None:
        kept = self._rate, self._calm_rate
        self._watch(self._momentum.advance(None), self.last_dt)
        self._rate, self._calm_rate = kept  # saving must not change the steps that follow

    def _begin_anew(self) -> None:
        """After the velocity was set."""
        self._history_dt = 0.0
        self._momentum.history[...] = self._projection.potential[...] = 0
        self._take_measure()

    def _take_measure(self) -> None:
        """The present speed becomes the measure of a sound one."""
        speed, self._rate = self._engine.reduce(self._momentum.advance(None), MPI.MAX).tolist()
        self._ceiling, self._calm_rate = 5 * (speed + abs(self._options["bulk_velocity"] or 0)), self._rate

    # Fields.

    def perturb(self, seed: int = 0, *, rms: float = 2.5) -> None:
        """Add large random eddies, which turn into turbulence. They do not depend on the number of ranks."""
        with self._perturbing(seed, rms):
            starts.add_noise(self._grid, self._velocity, int(seed), rms)
            self._begin_anew()

    def set_velocity(self, u: ArrayLike, v: ArrayLike = 0.0, w: ArrayLike = 0.0, *, staggered: bool = False) -> None:
        """Replace the velocity, and take its divergence away.

        Each component is a block of `layout`, or has extent 1 on some axes, and lies as in `velocity`.

        This is for initial fields. It restarts the time integrator, whose next step is Euler's, so a call after every
        step makes the scheme first order. Only the ``staggered`` form gives back from `velocity` what it was given:
        the other averages w to the faces and back, which damps it.
        """
        with self._call("set_velocity") as context:
            given = self._checked_velocity(context, (u, v, w), staggered)
            fields.put(self._grid, self._velocity, given, None if staggered else self._momentum.ghosts)
            self._solve_for_pressure(0.0)
            self._correct_velocity()
            self._begin_anew()

    def velocity(self, *, staggered: bool = False) -> tuple[np.ndarray, ...]:
        """u, v and w at the cells' centres, as blocks of `layout`. If ``staggered``, w is on their lower faces."""
        with self._call("velocity", staggered=lambda: bool(staggered)):
            self._engine.move(self._momentum.ghosts)
            return tuple(fields.component(self._grid, self._velocity, c, staggered=staggered) for c in range(3))

    def pressure(self) -> np.ndarray:
        """This rank's block of the pressure in the last step, with zero mean, and without the driving gradient."""
        with self._call("pressure"):
            if not self._history_dt:
                return np.zeros(self.layout.local_shape)
            self._engine.move(self._momentum.ghosts)
            p = fields.pressure(self._grid, self._velocity, self._projection.potential, self._history_dt)
            return p - self._bulk(p.mean(axis=(1, 2)))

    def divergence(self) -> float:
        """The largest divergence in any cell of any rank."""
        with self._call("divergence"):
            inflow, worst = np.empty_like(self._projection.potential), 0.0
            self._projection.find_inflow(inflow)
            for modes, height in zip(inflow[1:-1], self._grid.heights[self._grid.own], strict=True):
                worst = max(worst, np.abs(fields.to_points(self._grid, modes)).max() / height)
            return float(self._engine.reduce([worst], MPI.MAX)[0])

    def _bulk(self, profile: np.ndarray | None = None) -> float:
        mine = self._grid.heights[self._grid.own] @ (self._mean if profile is None else profile)
        return float(self._engine.reduce([mine / 2])[0])

    # Statistics.

    def diagnostics(self) -> dict[str, float]:
        """The present bulk velocity, wall shear, pressure gradient, kinetic energy and Courant number.

        ``kinetic_energy`` is the mean over the volume, and ``turbulent_energy`` its part outside the mean profile.
        """
        with self._call("diagnostics"):
            self._engine.move(self._momentum.ghosts)
            sums, grid = statistics.Sums(self._grid), self._grid
            sums.add(self._velocity, 1.0)
            now = sums.averages(1.0, self._viscosity)
        turbulent = float(grid.heights @ (now["uu"] + now["vv"] + now["ww"]) / 4)
        return {
            "bulk_velocity": now["bulk_velocity"],
            "wall_shear": float(now["wall_shear"].mean()),
            "pressure_gradient": self._gradient,
            "kinetic_energy": turbulent + float(grid.heights @ (now["U"] ** 2 + now["V"] ** 2) / 4),
            "turbulent_energy": turbulent,
            "cfl": self._rate * self.last_dt,
        }

    def statistics(self) -> dict[str, Any]:
        """The averages so far, for all of z, on every rank, in the flow's units. The manual lists the keys."""
        with self._call("statistics") as context:
            if not self._samples:
                first, every = self._options["statistics_from"], self._options["statistics_every"]
                raise context.agreed(
                    ValueError(f"there are no statistics yet: samples are taken every {every} steps from t = {first}")
                )
            return self._sums.averages(self._weight, self._viscosity) | {"samples": self._samples, "time": self.time}

    @property
    def samples(self) -> int:
        """How many the statistics hold. Not collective."""
        return self._samples

    def save_statistics(self, folder: PathLike) -> None:
        """Write ``profiles.txt``, ``spectra_x.txt`` and ``spectra_y.txt``, in wall units.

        They replace earlier statistics. Any other file of one of these names raises FileExistsError.
        """
        with self._call("save_statistics", folder=lambda: checks.file_name(folder)) as context:
            context.on_root("ChannelFlow.save_statistics", lambda: statistics.check_folder(Path(folder)))
            arguments = Path(folder), self.statistics(), self._viscosity, self._grid.lengths
            context.on_root("ChannelFlow.save_statistics", lambda: statistics.write(*arguments))

    def reset_statistics(self) -> None:
        """Forget the samples so far."""
        self._sums.rows[...], self._samples, self._weight = 0, 0, 0.0

    # Files.

    def _arrays(self) -> Arrays:
        blocks = {name: self._velocity[1:-1, c] for c, name in enumerate("uvw")}
        blocks |= {f"{name}_history": self._momentum.history[:, c] for c, name in enumerate("uvw")}
        blocks["potential"] = self._projection.potential[1:-1]
        layout = Layout((len(self._grid.z), len(self._grid.kx), len(self._grid.ky)), runtime=self.layout.runtime)
        stored = {name: (layout, block[..., : layout.shape[2]]) for name, block in blocks.items()}
        return stored | {"statistics": (self._sums.layout, self._sums.rows)}

    def _restored(self, saved: dict[str, Any]) -> None:
        options = self._options
        if options["bulk_velocity"] is None:
            self._gradient = options["pressure_gradient"]
        another_flow = any(saved.get(key) != options[key] for key in ("re_tau", "pressure_gradient", "bulk_velocity"))
        if another_flow:
            self._take_measure()
        if another_flow or options["statistics_from"] > saved.get("statistics_from", 0):
            self.reset_statistics()

    def _fields(self) -> Iterator[tuple[str, np.ndarray]]:
        yield "p", self.pressure()
        self._engine.move(self._momentum.ghosts)
        yield from ((name, fields.component(self._grid, self._velocity, c)) for c, name in enumerate("uvw"))

    def _check_results(self, folder: Path) -> None:
        if (self._options["statistics_every"] or self._samples) and self._viscosity:
            statistics.check_folder(folder)

    def _write_results(self, folder: Path) -> None:
        context = context_of(self.layout.runtime)
        if self._samples and self._viscosity:
            arguments = folder, self.statistics(), self._viscosity, self._grid.lengths
            context.on_root("ChannelFlow.run", lambda: statistics.write(*arguments))
        else:
            context.on_root("ChannelFlow.run", lambda: statistics.remove(folder))
