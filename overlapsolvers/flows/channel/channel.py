"""`ChannelFlow`: direct simulation of the flow between two walls, after Yamamoto et al. (2021).

The incompressible Navier-Stokes equations, with viscosity nu, and driven along x by a mean pressure gradient -G, are::

    du/dt = H(u) + G e_x - grad(p + q),      H(u) = -div(u u - q I) + nu lap(u),      div(u) = 0

Here q ~ w w is moved from the convective term to the pressure, which saves a transform (``transform_kernels.py``).
The velocity is held as Fourier modes in x and y, on staggered cells in z (``grid.py``). A time step, which is
`ChannelFlow._advance`, is a fractional step:

1. Form the products ``u u - q I`` at the points of a finer grid, and transform them back to modes.
2. Take an Adams-Bashforth step:  ``u += dt ((1 + r) H - r H_last)``,  where ``r = dt / (2 dt_last)``.
3. Drive the flow:  ``u += dt G e_x``.
4. Find ``-div(u)``.
5. Solve ``-lap(phi) = -div(u)`` for ``phi = dt (p + q)``: a tridiagonal system along z for each kx and ky.
6. Project:  ``u -= grad(phi)``,  which leaves ``div(u) = 0``.

Steps 1 and 2 are in ``momentum.py``, and steps 4 to 6 in ``projection.py``. Each rank holds whole planes, so the FFTs
need no messages. Steps 1, 4 and 6 exchange ghost planes, and the systems of step 5 run across all the ranks.
"""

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

_BLOW_UP_FACTOR = 5
"""A speed this many times what the start and the driving can account for counts as a blow-up."""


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
        The largest Courant number, ``dt (|u| max(kx) + |v| max(ky) + |w| / dz)``, that `stable_dt` allows.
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
                options = checked_options(given, runtime)
                same.update(options)
                planner = Planner(effort, True)
            super().__init__(options)
            self._engine = context.engine

            # The grid.
            self.layout = Layout((nz, ny, nx), periodic=(False, True, True), runtime=runtime)
            self._grid = grid = ChannelGrid(self.layout, options["lx"], options["ly"], options["stretch"])
            dy = options["ly"] / ny
            dx = options["lx"] / nx
            self._points = grid.z, dy * np.arange(ny), dx * np.arange(nx)
            faces = grid.faces, dy * (np.arange(ny + 1) - 0.5), dx * (np.arange(nx + 1) - 0.5)
            self.faces = tuple(map(arrays.read_only, faces))

            # The velocity, and what steps it.
            self._viscosity = 1 / options["re_tau"]
            self._velocity = context.engine.zeros((grid.plane_count + 2, 3, *grid.modes), complex)
            self._mean_u = self._velocity[1:-1, 0, 0, grid.ky_zero].real  # a view of u's mode kx = ky = 0
            self._projection = Projection(context.engine, grid, self._velocity, method, tuning)
            self._momentum = Momentum(context, grid, self._velocity, self._viscosity, planner)
            self._history_dt = 0.0  # dt_last; zero if there is no history
            self._pressure_gradient: float = options["pressure_gradient"]  # G

            # Stability. A rate times dt is a Courant number, or its viscous counterpart.
            self._viscous_rate = grid.laplacian_bound() / options["re_tau"]
            self._convective_rate = 0.0  # as the last step found it
            self._last_stable_rate = 0.0  # the same, when the flow was last seen far from blowing up
            self._blow_up_threshold = 0.0  # a speed

            # Statistics.
            self._sums = statistics.Sums(grid)
            self._samples = 0
            self._total_weight = 0.0  # each sample is weighted by its dt

            # The initial field.
            profile = starts.mean_profile(grid, start, options["re_tau"], self._pressure_gradient or 1.0)
            if bulk_velocity is not None and profile.any():
                profile *= 2 * bulk_velocity / (grid.heights @ profile)
            self._mean_u[:] = profile[grid.own]
            self._restart_integrator()
        planner.warn()

    @property
    def method(self) -> str:
        """The tridiagonal method in use. Not collective."""
        return self._projection.systems.method

    # The time step. All of it is collective.

    def _advance(self, dt: float) -> None:
        self._convect_and_diffuse(dt)  # 1, 2
        self._drive(dt)  # 3
        self._solve_for_pressure(dt)  # 4, 5
        self._correct_velocity()  # 6

    def _convect_and_diffuse(self, dt: float) -> None:
        """Steps 1 and 2: ``u += dt ((1 + r) H - r H_last)``. With no history, r is zero, which is Euler's step."""
        r = dt / self._history_dt / 2 if self._history_dt else 0.0
        weights = dt * (1 + r), -dt * r
        with self._timed("momentum"):
            extremes = self._momentum.advance(weights)
            self._check_for_blow_up(extremes, dt)
        self._history_dt = dt

    def _drive(self, dt: float) -> None:
        """Step 3: ``u += dt G``. If the flow rate is held, G is whatever restores the bulk velocity."""
        bulk_velocity = self._options["bulk_velocity"]
        if bulk_velocity is not None:
            self._pressure_gradient = (bulk_velocity - self._mean_over_z(self._mean_u)) / dt
        self._mean_u += self._pressure_gradient * dt

    def _solve_for_pressure(self, dt: float) -> None:
        """Steps 4 and 5: solve ``-lap(phi) = -div(u)``. ``dt`` is only for the message of a blow-up."""
        with self._timed("projection"):
            self._projection.find_inflow(self._projection.potential)  # 4
        with self._timed("tridiagonal"):
            try:
                self._projection.solve()  # 5
            except NonFiniteError:
                raise self._blow_up(
                    "the velocity is not finite", dt, self._stability_limits(self._last_stable_rate)
                ) from None

    def _correct_velocity(self) -> None:
        """Step 6: ``u -= grad(phi)``."""
        with self._timed("projection"):
            self._projection.subtract_gradient()

    def _after_step(self) -> None:
        """Add a sample to the statistics, if one is due."""
        every = self._options["statistics_every"]
        has_begun = self.time >= self._options["statistics_from"]
        if every and has_begun and self.steps % every == 0:
            with self._timed("statistics"):
                self._engine.move(self._momentum.ghosts)
                self._sums.add(self._velocity, self.last_dt)
                self._samples += 1
                self._total_weight += self.last_dt

    def _restart_integrator(self) -> None:
        """Forget the history and the pressure, after the velocity was set. The next step is then Euler's."""
        self._history_dt = 0.0
        self._momentum.history[...] = 0
        self._projection.potential[...] = 0
        self._reset_blow_up_threshold()

    # Stability.

    def _stability_limits(self, convective_rate: float | None = None) -> dict[str, float]:
        """The largest steps that convection, at this rate or else the latest, and viscosity allow. Not collective."""
        convective_rate = convective_rate or self._convective_rate
        rates = {"convective": convective_rate / self._options["cfl"], "viscous": self._viscous_rate}
        return {name: 1 / rate if rate else math.inf for name, rate in rates.items()}

    def _check_for_blow_up(self, extremes: np.ndarray, dt: float) -> None:
        """From each rank's largest speed and convective rate, note the rate, and raise if too fast. Collective."""
        speed, self._convective_rate = self._engine.reduce(extremes, MPI.MAX).tolist()
        # The pressure gradient can add no more than this to the speed: by acceleration, or up to the laminar flow.
        gained = abs(self._options["pressure_gradient"]) * min(self.time, self._options["re_tau"] / 2)
        threshold = self._blow_up_threshold + _BLOW_UP_FACTOR * gained
        if not speed <= threshold:  # which also catches a NaN
            raise self._blow_up(
                f"the speed has reached {speed:.3g}", dt, self._stability_limits(self._last_stable_rate)
            )
        # A blow-up inflates the rate, so its message compares dt with the limit from well before.
        if self.steps % 100 == 0 and 2 * speed < threshold:
            self._last_stable_rate = self._convective_rate

    def _check_health(self) -> None:
        """Check the present velocity, as a step checks only the one that it starts from. Collective."""
        rates = self._convective_rate, self._last_stable_rate
        extremes = self._momentum.advance(None)
        self._check_for_blow_up(extremes, self.last_dt)
        self._convective_rate, self._last_stable_rate = rates  # saving must not change the steps that follow

    def _reset_blow_up_threshold(self) -> None:
        """Set the speed that counts as a blow-up to 5 (present largest speed + |bulk velocity|). Collective."""
        extremes = self._momentum.advance(None)
        speed, self._convective_rate = self._engine.reduce(extremes, MPI.MAX).tolist()
        self._blow_up_threshold = _BLOW_UP_FACTOR * (speed + abs(self._options["bulk_velocity"] or 0))
        self._last_stable_rate = self._convective_rate

    # Fields.

    def perturb(self, seed: int = 0, *, rms: float = 2.5) -> None:
        """Add large random eddies, which turn into turbulence. They do not depend on the number of ranks."""
        with self._perturbing(seed, rms):
            starts.add_noise(self._grid, self._velocity, int(seed), rms)
            self._restart_integrator()

    def set_velocity(self, u: ArrayLike, v: ArrayLike = 0.0, w: ArrayLike = 0.0, *, staggered: bool = False) -> None:
        """Replace the velocity, and take its divergence away.

        Each component is a block of `layout`, or has extent 1 on some axes, and lies as in `velocity`.

        This is for initial fields. It restarts the time integrator, whose next step is Euler's, so a call after every
        step makes the scheme first order. Only the ``staggered`` form gives back from `velocity` what it was given:
        the other averages w to the faces and back, which damps it.
        """
        with self._call("set_velocity") as context:
            given = self._checked_velocity(context, (u, v, w), staggered)
            fields.set_velocity(self._grid, self._velocity, given, None if staggered else self._momentum.ghosts)
            self._solve_for_pressure(0.0)
            self._correct_velocity()
            self._restart_integrator()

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
            return p - self._mean_over_z(p.mean(axis=(1, 2)))

    def divergence(self) -> float:
        """The largest divergence in any cell of any rank."""
        with self._call("divergence"):
            inflow = np.empty_like(self._projection.potential)
            self._projection.find_inflow(inflow)
            worst = 0.0
            for modes, height in zip(inflow[1:-1], self._grid.heights[self._grid.own], strict=True):
                worst = max(worst, np.abs(fields.to_points(self._grid, modes)).max() / height)
            return float(self._engine.reduce([worst], MPI.MAX)[0])

    def _mean_over_z(self, profile: np.ndarray) -> float:
        """The mean from wall to wall of a profile, of which each rank gives its own planes. Collective."""
        integral = self._grid.heights[self._grid.own] @ profile
        return float(self._engine.reduce([integral / 2])[0])

    # Statistics.

    def diagnostics(self) -> dict[str, float]:
        """The present bulk velocity, wall shear, pressure gradient, kinetic energy and Courant number.

        ``kinetic_energy`` is the mean over the volume, and ``turbulent_energy`` its part outside the mean profile.
        """
        grid = self._grid
        with self._call("diagnostics"):
            self._engine.move(self._momentum.ghosts)
            sums = statistics.Sums(grid)
            sums.add(self._velocity, 1.0)
            now = sums.averages(1.0, self._viscosity)
        # Half the square of the velocity, integrated over z, and divided by the channel's height of 2.
        turbulent = float(grid.heights @ (now["uu"] + now["vv"] + now["ww"]) / 4)
        return {
            "bulk_velocity": now["bulk_velocity"],
            "wall_shear": float(now["wall_shear"].mean()),
            "pressure_gradient": self._pressure_gradient,
            "kinetic_energy": turbulent + float(grid.heights @ (now["U"] ** 2 + now["V"] ** 2) / 4),
            "turbulent_energy": turbulent,
            "cfl": self._convective_rate * self.last_dt,
        }

    def statistics(self) -> dict[str, Any]:
        """The averages so far, for all of z, on every rank, in the flow's units. The manual lists the keys."""
        with self._call("statistics") as context:
            if not self._samples:
                first = self._options["statistics_from"]
                every = self._options["statistics_every"]
                raise context.agreed(
                    ValueError(f"there are no statistics yet: samples are taken every {every} steps from t = {first}")
                )
            return self._sums.averages(self._total_weight, self._viscosity) | {
                "samples": self._samples,
                "time": self.time,
            }

    @property
    def samples(self) -> int:
        """How many samples the statistics hold. Not collective."""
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
        """Forget the samples so far. Call it on every rank."""
        self._sums.rows[...] = 0
        self._samples = 0
        self._total_weight = 0.0

    # Files.

    def _checkpoint_arrays(self) -> Arrays:
        """The modes, without ghost planes and spare slots, and the sums of the statistics."""
        blocks = {name: self._velocity[1:-1, c] for c, name in enumerate("uvw")}
        blocks |= {f"{name}_history": self._momentum.history[:, c] for c, name in enumerate("uvw")}
        blocks["potential"] = self._projection.potential[1:-1]
        grid = self._grid
        layout = Layout((len(grid.z), len(grid.kx), len(grid.ky)), runtime=self.layout.runtime)
        stored = {name: (layout, block[..., : len(grid.ky)]) for name, block in blocks.items()}
        return stored | {"statistics": (self._sums.layout, self._sums.rows)}

    def _after_load(self, saved: dict[str, Any]) -> None:
        """Drop what the checkpoint knew that no longer holds, if `load` has changed the physics or the sampling."""
        options = self._options
        if options["bulk_velocity"] is None:
            self._pressure_gradient = options["pressure_gradient"]
        physics = "re_tau", "pressure_gradient", "bulk_velocity"
        physics_changed = any(saved.get(key) != options[key] for key in physics)
        if physics_changed:
            self._reset_blow_up_threshold()
        if physics_changed or options["statistics_from"] > saved.get("statistics_from", 0):
            self.reset_statistics()

    def _snapshot_fields(self) -> Iterator[tuple[str, np.ndarray]]:
        yield "p", self.pressure()
        self._engine.move(self._momentum.ghosts)
        for c, name in enumerate("uvw"):
            yield name, fields.component(self._grid, self._velocity, c)

    def _check_results(self, folder: Path) -> None:
        if (self._options["statistics_every"] or self._samples) and self._viscosity:
            statistics.check_folder(folder)

    def _write_results(self, folder: Path) -> None:
        """Write the statistics. Without samples, or without viscosity and so wall units, remove earlier ones."""
        context = context_of(self.layout.runtime)
        if self._samples and self._viscosity:
            arguments = folder, self.statistics(), self._viscosity, self._grid.lengths
            context.on_root("ChannelFlow.run", lambda: statistics.write(*arguments))
        else:
            context.on_root("ChannelFlow.run", lambda: statistics.remove(folder))
