"""`ChannelFlow`: what users set and get of the flow between two walls. ``stepping.py`` has the method."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ... import checks
from ...files import PathLike
from ...runtime.context import Context
from ...runtime.mpi import MPI
from ...runtime.user_errors import raised_on_all_ranks
from ..probes import Place
from . import fields as conversions
from . import start as starts
from . import statistics_files
from .batches import Jackknife
from .checkpoints import SavableChannel
from .functions import largest
from .sampling import Sampler
from .state import ChannelState
from .statistics import Sums


class ChannelFlow(SavableChannel):
    """Incompressible flow between walls at z = -1 and +1, periodic in x and y. Collective, as are its methods.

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
    z_faces : array, optional
        All ``nz + 1`` faces, from -1 to 1, in place of those of ``stretch``.
    pressure_gradient : float
        -dp/dx, which drives the flow.
    bulk_velocity : float, optional
        Holds the flow rate instead: the pressure gradient is then whatever gives this mean velocity.
    wall_velocity : (float, float)
        The speeds along x of the lower and the upper wall, if they are ``"no-slip"``.
    walls : (lower, upper)
        Each is ``"no-slip"``, ``"free-slip"``, a velocity (u, v, w), or a function of the flow that returns one at
        ``flow.time``, as numbers or as planes of shape (ny, nx). w is along +z, and its mean must be the same on both
        walls. A function is called as ``force`` is, and `load` must be given it again.
    force : function of the flow, optional
        Returns the acceleration (fx, fy, fz) at ``flow.time``. Each is a number, a profile, or a block at
        ``flow.centers()``. It is called on every rank at each stage, and on trial to choose the step, so it must
        depend on the flow alone. `load` must be given it again.
    scalars : list of Scalar
    viscous : {"explicit", "implicit"}
        ``"implicit"`` takes the diffusion along z by Crank-Nicolson, so that thin cells do not limit the step.
    integrator : {"rk3", "adams-bashforth"}
        Runge-Kutta of third order; or the paper's scheme, of second order, whose steps are cheaper but shorter.
    dtype : {float64, float32}
        The precision of the step, its messages and the checkpoints. The mean profiles, the sums and the pressure's
        factors are always in double precision, as are the blocks that the flow returns.
    start : {"turbulent", "laminar", "rest"}
        The mean profile. `perturb` adds eddies to it, and `set_velocity` replaces it.
    dt : float, optional
        A fixed step. By default the steps start short, and grow to `stable_dt`.
    cfl : float, optional
        The largest Courant number, ``dt (|u| max(kx) + |v| max(ky) + |w| / dz + N)``, that `stable_dt` allows. N is the
        buoyancy frequency, ``sqrt(|buoyancy ds/dz|)``. By default 1.5, or 0.5 for Adams-Bashforth.
    statistics_from, statistics_every
        The time from which samples are taken, and the steps between them; zero for no samples.
    budget : bool
        Adds the pressure, and the budget of turbulent kinetic energy, to the statistics.
    method, tuning
        As for `Tridiagonal`, which solves for the pressure.
    effort : str
        As for `FFT`. ``"estimate"`` gives the same bits in every run.
    runtime : Runtime, optional

    Attributes
    ----------
    layout : Layout
        Of shape (nz, ny, nx).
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

    @property
    def method(self) -> str:
        """The tridiagonal method in use. Not collective."""
        return self._projection.systems.method

    # Fields.

    def perturb(self, seed: int = 0, *, rms: float = 2.5) -> None:
        """Add large random eddies, which turn into turbulence. They do not depend on the number of ranks."""
        with self._perturbing(seed, rms) as context:
            self._check_range(context, "perturb", "rms", np.array(rms))
            starts.add_noise(self._grid, self._velocity, int(seed), rms)
            self._restart_integrator()

    def set_velocity(self, u: ArrayLike, v: ArrayLike = 0.0, w: ArrayLike = 0.0, *, staggered: bool = False) -> None:
        """Replace the velocity, and take its divergence away.

        Each component is a block of `layout`, or has extent 1 on some axes, and lies as in `velocity`.

        This is for initial fields. It restarts the time integrator, and a change after every step is only of first
        order in time: use ``force`` for that. Only the ``staggered`` form gives back from `velocity` what it was given:
        the other averages w to the faces and back, which damps it.
        """
        with self._call("set_velocity") as context:
            given = self._checked_velocity(context, (u, v, w), staggered)
            self._check_range(context, "set_velocity", "the velocity", *given)
            for c, block in enumerate(given):
                self._set_field(c, block)
            if not staggered:
                self._engine.move(self._explicit.ghosts)
                conversions.move_to_faces(self._grid, self._velocity[2])
            self._fit_to_walls()
            self._restart_integrator()

    def velocity(self, *, staggered: bool = False) -> tuple[np.ndarray, ...]:
        """Blocks of u, v and w at the cells' centres. If ``staggered``, w is on their lower faces. Collective."""
        with self._call("velocity", staggered=lambda: checks.flag(staggered, "staggered")):
            self._engine.move(self._explicit.ghosts)
            return tuple(self._component(c, staggered=staggered) for c in range(3))

    def set_scalar(self, name: str, block: ArrayLike) -> None:
        """Replace a scalar by a block of `layout`, which may have extent 1 on some axes.

        As `set_velocity` does, this drops the Nyquist modes, and restarts the time integrator.
        """
        with self._call("set_scalar") as context:
            with context.checking("ChannelFlow.set_scalar") as same:
                same["name"] = c = self._field_of(name)
                given = self._checked_field(block, name)
            self._check_range(context, "set_scalar", name, given)
            self._set_field(c, given)
            self._restart_integrator()

    def scalar(self, name: str) -> np.ndarray:
        """This rank's block of a scalar, at the cells' centres."""
        with self._call("scalar", name=lambda: self._field_of(name)):
            return self._component(self._field_of(name))

    def _component(self, c: int, *, staggered: bool = False) -> np.ndarray:
        """This rank's block of a field. Not collective."""
        return conversions.component(self._grid, self._fields, self._profiles.own, c, staggered=staggered)

    def _set_field(self, c: int, block: np.ndarray) -> None:
        conversions.set_field(self._grid, self._fields[c], block)
        self._profiles.set_exactly(c, block)

    def _check_range(self, context: Context, method: str, name: str, *blocks: np.ndarray) -> None:
        """Raise if the flow's precision cannot step a field with these values."""
        size = self._engine.reduce([max(map(largest, blocks))], MPI.MAX)[0]
        with context.checking(self._name(method)):
            self._options.check_range(size, name)

    def _field_of(self, name: str) -> int:
        """A scalar's place among the fields. Not collective."""
        names = [scalar.name for scalar in self._options.scalars]
        if name not in names:
            raise ValueError(f"there is no scalar {name!r:.60}: this flow has {', '.join(names) or 'none'}")
        return 3 + names.index(name)

    def pressure(self) -> np.ndarray:
        """This rank's block of the pressure in the last stage, with zero mean, and without the driving gradient."""
        with self._call("pressure"):
            if not self._state.history_dt:
                return np.zeros(self.layout.local_shape)
            self._engine.move(self._explicit.ghosts)
            p = conversions.pressure(self._grid, self._velocity[2], self._modified_pressure())
            return p - self._grid.mean_over_z(p.mean(axis=(1, 2)))

    def divergence(self) -> float:
        """The largest divergence in any cell of any rank."""
        with self._call("divergence"):
            inflow = np.empty_like(self._projection.potential)
            self._projection.find_inflow(inflow)
            worst = 0.0
            for modes, height in zip(inflow[1:-1], self._grid.heights[self._grid.own], strict=True):
                worst = max(worst, np.abs(conversions.to_points(self._grid, modes)).max() / height)
            return float(self._engine.reduce([worst], MPI.MAX)[0])

    # Statistics.

    def diagnostics(self) -> dict[str, float]:
        """The present bulk velocity, wall shear, pressure gradient, kinetic energy and Courant number.

        ``kinetic_energy`` is the mean over the volume, and ``turbulent_energy`` its part outside the mean profile. A
        scalar called T adds ``T_mean``, over the volume, and ``T_wall_flux``, along +z at the lower wall.
        """
        with self._call("diagnostics"):
            self._engine.move(self._explicit.ghosts)
            self._one_sample.clear()
            self._one_sample.add(self._fields, 1.0)
            return self._one_sample.diagnostics(self._state.gradient, self._state.rate * self.last_dt)

    @functools.cached_property
    def _one_sample(self) -> Sums:
        options = dataclasses.replace(self._options, budget=False)
        return Sums(options, ChannelState(), self._grid, self._diffusion, self._profiles, batched=False)

    def statistics(self) -> dict[str, Any]:
        """The averages so far, for all of z, on every rank, in the flow's units. The manual lists the keys.

        ``U_error`` is the standard error of ``U``, and so on. It is NaN where the run is too short to give one.
        """
        with self._call("statistics"):
            return self._statistics()[0]

    def standard_errors(self, results: Callable[[Mapping[str, Any]], Mapping[str, ArrayLike]]) -> dict[str, Any]:
        """The standard errors of what you work out from the averages, such as a peak in wall units.

        ``results`` takes the profiles and the single numbers of `statistics`, and returns a dictionary of numbers and
        arrays. It is called up to 64 times. The errors come back under the same keys.
        """

        def check() -> bool:
            if not callable(results):
                raise TypeError(f"results must be a function of the statistics, not {results!r:.60}")
            return True

        with self._call("standard_errors", results=check) as context:
            self._require_samples()
            jackknife = self._sums.jackknife()
            with raised_on_all_ranks(context, "ChannelFlow.standard_errors"), context.outside():
                if not isinstance(found := results(jackknife.whole), Mapping):
                    raise TypeError(f"results must return a dictionary of numbers and arrays, not {found!r:.60}")
                return jackknife.errors(results)

    def _statistics(self) -> tuple[dict[str, Any], Jackknife]:
        self._require_samples()
        averages, jackknife = self._sums.averages()
        return averages | {"samples": self.samples, "time": self.time}, jackknife

    def _require_samples(self) -> None:
        if not self.samples:
            when = f"every {self._options.statistics_every} steps from t = {self._options.statistics_from}"
            raise self._grid.context.agreed(ValueError(f"there are no statistics yet: samples are taken {when}"))

    @property
    def samples(self) -> int:
        """How many samples the statistics hold. Not collective."""
        return self._state.samples

    def save_statistics(self, folder: PathLike) -> None:
        """Write the statistics as text, and with the ``netcdf`` extra as ``statistics.nc``. The manual lists the files.

        They replace earlier statistics. Any other file of one of their names raises FileExistsError.
        """
        name = "ChannelFlow.save_statistics"
        with self._call("save_statistics", folder=lambda: checks.file_name(folder)) as context:
            context.on_root(name, lambda: statistics_files.check_folder(Path(folder), self._options))
            found = self._statistics()
            with self._writing_beside(context, name, Path(folder)):
                context.on_root(name, lambda: statistics_files.write(Path(folder), *found, self._options))

    def reset_statistics(self) -> None:
        """Forget the samples so far. Call it on every rank."""
        with self._grid.context:
            self._sums.clear()

    # A run's output.

    def _snapshot_fields(self) -> Iterator[tuple[str, np.ndarray]]:
        yield "p", self.pressure()
        self._engine.move(self._explicit.ghosts)
        for c, name in enumerate(self._options.field_keys()):
            yield name, self._component(c)

    def _values_at(self, places: Sequence[Place]) -> dict[str, list[np.ndarray]]:
        self._engine.move(self._explicit.ghosts)
        modified_pressure = self._modified_pressure() if self._state.history_dt else None
        sampler = Sampler(self._grid, self._fields, self._profiles.own, self._diffusion.at_walls, modified_pressure)
        values = [sampler.at(place) for place in places]
        return {name: [each[c] for each in values] for c, name in enumerate([*self._options.field_keys(), "p"])}

    def _check_results(self, folder: Path) -> None:
        if self._options.statistics_every or self.samples:
            statistics_files.check_folder(folder, self._options)

    def _write_results(self, folder: Path) -> None:
        if self.samples:
            found = self._statistics()
            context = self._grid.context
            context.on_root("ChannelFlow.run", lambda: statistics_files.write(folder, *found, self._options))
