"""Diffusion along z, of the velocity and the scalars, with what the walls and the sources supply.

For a field f, in the cell k, it is ``L f + supply``, where::

    (L f)[k] = inverse_width[k] (conductance[k + 1] (f[k + 1] - f[k]) - conductance[k] (f[k] - f[k - 1]))

A conductance is the diffusivity over the distance between two values, and f is zero beyond a wall. So L alone has walls
at which the field, or its slope, is zero. A scalar's true value or slope, and a ``wall_velocity``, are constant, and
the same all over a wall. They therefore act only on the mean profile, and are put into ``supply``. A moving wall's
velocity stands beyond the wall instead (``walls.py``). Free slip is a slope of zero for u and v.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy

from ...grid.conditions import Dirichlet, Neumann
from .grid import ChannelGrid
from .kernels import WALL
from .options import ChannelOptions

Walls = Sequence[Dirichlet | Neumann]


class DiffusionAlongZ:
    """The tables above, indexed by field (u, v, w, and then the scalars) and by z. Not collective.

    They cover all of z, but `own` picks out this rank's planes, as the kernels count them.
    """

    def __init__(self, grid: ChannelGrid, options: ChannelOptions) -> None:
        self._grid = grid
        viscosity, scalars = 1 / options.re_tau, options.scalars

        def along_walls(speeds: Sequence[float]) -> Walls:
            return [Dirichlet(speeds[side]) if side in options.gripping_sides() else Neumann() for side in (0, 1)]

        self.walls = [along_walls(options.wall_velocity), along_walls((0.0, 0.0)), (Dirichlet(), Dirichlet())]
        self.walls += [(scalar.lower, scalar.upper) for scalar in scalars]
        self.diffusivity = viscosity / np.array([1.0, 1.0, 1.0, *(scalar.prandtl for scalar in scalars)])
        self._sources = [0.0, 0.0, 0.0, *(scalar.source for scalar in scalars)]

        self.conductance = np.outer(self.diffusivity, 1 / grid.gaps)
        self.inverse_width = np.tile(1 / grid.heights, (len(self.walls), 1))
        # w lies on the faces, so its gaps are the cells' heights, and its widths are their gaps. On a wall it is fixed.
        self.conductance[2] = np.append(0, viscosity / grid.heights)
        self.inverse_width[2] = np.append(0, 1 / grid.gaps[1:-1])

        self.supply = np.outer(self._sources, np.ones(len(grid.z)))
        self.at_walls = np.zeros((2, len(self.walls)), WALL)
        """For the kernels, by side and field."""
        for field, walls in enumerate(self.walls):
            for end, wall in zip((0, -1), walls, strict=True):
                if isinstance(wall, Dirichlet):
                    inflow = self.conductance[field, end] * wall.g
                    self.at_walls[end, field] = wall.g, 0, self.conductance[field, end]
                else:
                    inflow = self.diffusivity[field] * wall.g
                    self.conductance[field, end] = 0
                    self.at_walls[end, field] = wall.g * grid.gaps[end], 1, np.inf
                self.supply[field, end] += inflow / grid.heights[end]

    def own(self, table: np.ndarray) -> np.ndarray:
        """The columns of a table for this rank's planes, with the ghost planes."""
        planes = self._grid.own
        return np.pad(table, ((0, 0), (1, 1)))[:, planes.start : planes.stop + 2].copy()

    def rates(self, profiles: np.ndarray) -> np.ndarray:
        """``L f + supply`` in this rank's planes, from each field's mean profile f in those and the ghost planes."""
        own = self._grid.own
        fluxes = self.conductance[:, own.start : own.stop + 1] * np.diff(profiles)
        return self.inverse_width[:, own] * np.diff(fluxes) + self.supply[:, own]

    def of_velocity(self, velocity: np.ndarray) -> np.ndarray:
        """``L u`` in this rank's planes, from the velocity's modes in those and the ghost planes."""
        own = self._grid.own
        fluxes = self.conductance[:3, own.start : own.stop + 1, None, None] * np.diff(velocity, axis=1)
        return self.inverse_width[:3, own, None, None] * np.diff(fluxes, axis=1)

    def diagonals(self, field: int) -> np.ndarray:
        """The lower, main and upper diagonal of a field's L, in this rank's rows."""
        below = self.inverse_width[field] * self.conductance[field, :-1]
        above = self.inverse_width[field] * self.conductance[field, 1:]
        return np.array([below, -below - above, above])[:, self._grid.own]

    def fastest_decay(self, *, along_z: bool) -> np.ndarray:
        """For all of z, the fastest rate of decay under the whole diffusion term, or under its part along x and y."""
        grid = self._grid
        of_z = grid.second_difference_bounds() if along_z else np.zeros_like(grid.z)
        return self.diffusivity.max() * (of_z + grid.k_squared[-1, 0])

    def slopes(self, field: int, profile: np.ndarray, beyond: Sequence[float] = (0.0, 0.0)) -> np.ndarray:
        """d/dz of a mean profile of u, v or a scalar, on every face. ``beyond`` has the moving walls' means."""
        lower, upper = self.walls[field]
        slopes = np.diff(profile, prepend=lower.g + beyond[0], append=upper.g + beyond[1]) / self._grid.gaps
        if isinstance(lower, Neumann):
            slopes[0] = -lower.g
        if isinstance(upper, Neumann):
            slopes[-1] = upper.g
        return slopes

    def steady_profile(self, field: int) -> np.ndarray:
        """The solution of ``L f + supply = 0`` for a scalar, or zero if there is none.

        Its slope on a face is ``slope - curvature (1 + z)``, and it is summed up from its ``value`` on the lower wall.
        """
        grid = self._grid
        source, diffusivity = self._sources[field], self.diffusivity[field]
        lower, upper = self.walls[field]
        if source and not diffusivity:
            return np.zeros_like(grid.z)
        curvature = source / diffusivity if source else 0.0

        # Across the channel the slope falls by 2 curvature, and the value rises by 2 (slope - curvature).
        if isinstance(lower, Neumann):
            slope = -lower.g
        elif isinstance(upper, Neumann):
            slope = upper.g + 2 * curvature
        else:
            slope = (upper.g - lower.g) / 2 + curvature
        rise = np.cumsum((slope - curvature * (1 + grid.faces[:-1])) * grid.gaps[:-1])
        if isinstance(lower, Dirichlet):
            return lower.g + rise
        if isinstance(upper, Dirichlet):
            return upper.g - 2 * (slope - curvature) + rise
        # With two fluxes, there is a steady state only if they carry off the source. We take the one with zero mean.
        is_balanced = np.isclose(slope - upper.g, 2 * curvature, rtol=1e-9, atol=0)
        return rise - grid.heights @ rise / 2 if is_balanced else np.zeros_like(grid.z)

    def carried_profile(self, field: int, w: float, source: float, values: Sequence[float]) -> np.ndarray:
        """The solution of ``d(w f)/dz = L f + source``, for a uniform w, as the scheme has it.

        ``values`` are the walls' values or slopes. A wall through which the fluid enters must have a value, and so
        must one of the two if w is zero.
        """
        grid = self._grid
        # The flux through each face, along +z, is  below f[k - 1] + above f[k] + known.
        conductance = self.conductance[field]
        below, above, known = w / 2 + conductance, w / 2 - conductance, np.zeros_like(conductance)
        for end, inwards, of_cell, value in zip((0, -1), (1, -1), (above, below), values, strict=True):
            if isinstance(self.walls[field][end], Neumann):
                of_cell[end] = w
                known[end] = (w * grid.gaps[end] + inwards * self.diffusivity[field]) * value
            else:  # see `transform_kernels.mirror_at_walls`
                exchange = inwards * max(conductance[end], -inwards * w)
                of_cell[end], known[end] = -exchange, (w + exchange) * value
        bands = np.array([above[:-1], below[1:] - above[:-1], -below[1:]])
        return scipy.linalg.solve_banded((1, 1), bands, source * grid.heights - np.diff(known))
