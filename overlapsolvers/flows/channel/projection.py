"""The pressure projection, which takes the divergence out of the velocity: steps 5 to 7 of ``stepping.py``.

In Fourier modes, ``-lap(phi) = -div(u)`` falls apart into a tridiagonal system along z for each kx and ky. The row of
cell k, times its height dz, is::

    (phi[k] - phi[k - 1]) / gap[k] + (phi[k] - phi[k + 1]) / gap[k + 1] + dz (kx^2 + ky^2) phi[k] = inflow[k]

A term that would reach through a wall is left out. These are the systems of ``poisson/systems.py``. The flow is held as
Fourier modes already, so it needs no transforms round them. They are factored and solved in double precision,
whatever the fields' own.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import scipy

from ...layout.layout import partition_of
from ...poisson.direction import Direction
from ...poisson.systems import mode_systems
from ...runtime.recorded import Recorder, recorded
from ...runtime.verbs import Verbs
from ...runtime.work import Work
from ...tridiagonal.core import TridiagonalCore
from . import kernels
from .grid import ChannelGrid
from .options import ChannelOptions

_THIN = 0.03  # k dz, at which single precision leaves a divergence of 1e-4 of the gradient


class Projection(Recorder):
    """The pressure equation and the correction of ``velocity``, in place. Collective, as are its methods."""

    def __init__(self, options: ChannelOptions, grid: ChannelGrid, velocity: np.ndarray) -> None:
        super().__init__(grid.engine)
        self._grid = grid
        self._velocity = velocity
        self.systems = _pressure_systems(options, grid)
        self.potential = grid.engine.zeros((grid.plane_count + 2, *grid.modes), grid.dtype)
        """phi = dt (p + q), where p is the pressure, and q what the convective term leaves to it."""
        self._potential_ghosts = grid.halo.exchange(self.potential)
        largest_k = max(grid.largest_k)
        self.leaves_divergence = options.is_single() and 0 < largest_k * grid.heights.min() < _THIN
        """Whether a stage must project twice. The round-off of phi leaves a divergence of about ``eps / (k dz)^2``
        times the velocity's gradient, for the largest k. A second phi is so small that its own leaves none."""

    @recorded()
    def find_inflow(self, verbs: Verbs, out: np.ndarray) -> None:
        """Step 5: set ``out`` to minus the divergence, times the cell's height. The top plane waits for w above it."""
        grid = self._grid
        interior = self._work("inflow", kernels.inflow, out, 1, grid.interior_stop)
        boundary = self._work("inflow", kernels.inflow, out, grid.interior_stop, grid.plane_count + 1)
        verbs.overlap(grid.halo.exchange(self._velocity[2], sides=[+1]), [interior], [boundary])

    def solve(self) -> None:
        """Step 6: replace the inflow, which ``potential`` must hold, by phi."""
        self.systems.solve(self.potential[1:-1], self.potential[1:-1])

    @recorded()
    def subtract_gradient(self, verbs: Verbs) -> None:
        """Step 7: subtract the gradient of phi from the velocity. The bottom plane waits for phi below it."""
        grid = self._grid
        kernel = kernels.subtract_gradient
        interior = self._work("subtract gradient", kernel, self.potential, grid.interior_start, grid.plane_count + 1)
        boundary = self._work("subtract gradient", kernel, self.potential, 1, grid.interior_start)
        verbs.overlap(grid.halo.exchange(self.potential, sides=[-1]), [interior], [boundary])

    def modified_pressure(self, dt: float, implicit_viscosity: float) -> Callable[[int], np.ndarray]:
        """A function, not collective, that gives the modes of p + q in a plane, after a stage of this length.

        That is ``phi / dt``. If viscosity is implicit, it has also acted on grad(phi), which adds
        ``-nu / 2 d2(phi)/dz2``.
        """
        phi, metric = self.potential, self._grid.metric
        if not implicit_viscosity:
            return lambda k: phi[k] / dt
        self.engine.move(self._potential_ghosts)
        inverse_gap = metric["inverse_gap"] * metric["not_wall"]

        def in_plane(k: int) -> np.ndarray:
            change_of_slope = (phi[k + 1] - phi[k]) * inverse_gap[k + 1] - (phi[k] - phi[k - 1]) * inverse_gap[k]
            return phi[k] / dt - implicit_viscosity / 2 * change_of_slope * metric["inverse_height"][k]

        return in_plane

    def potential_of(self, profile: np.ndarray, dt: float, implicit_viscosity: float) -> np.ndarray:
        """The mean of phi whose `modified_pressure` is this profile. Both are for all of z. Not collective."""
        grid = self._grid
        conductance = np.pad(implicit_viscosity / 2 / grid.gaps[1:-1], 1)
        below, above = conductance[:-1], conductance[1:]
        bands = [-below, grid.heights / dt + below + above, -above]
        return scipy.linalg.solve_banded((1, 1), bands, grid.heights * profile)

    def _work(self, name: str, kernel: Callable[..., None], field: np.ndarray, start: int, stop: int) -> Work:
        """A kernel of the velocity and one more field, over a range of planes."""
        arguments = self._velocity, field, self._grid.metric, self._grid.wavenumbers
        return Work(name, kernel, arguments, over=range(start, stop), cost_each=4 * math.prod(self._grid.modes))


def _pressure_systems(options: ChannelOptions, grid: ChannelGrid) -> TridiagonalCore:
    """The solver of the systems above. Collective."""
    along_z = Direction(grid.z_axis, losses=(0.0, 0.0))  # no flux through a wall
    modes = partition_of(grid.spectral)
    lower, diag, upper = mode_systems(modes, 0, along_z, grid.k_squared, divided=False)
    if grid.plane_count and not grid.has_rank_above:
        # For kx = ky = 0 the system is singular: phi is known only up to a constant. Its right-hand side always sums
        # to zero, so a larger diagonal in the top cell just picks the solution that is zero there.
        diag[-1, 0, grid.ky_zero] *= 2
    systems = TridiagonalCore(grid.context, "ChannelFlow", modes, 0, diag.dtype, options.method, options.tuning)
    systems.factor([lower, diag, upper])
    return systems
