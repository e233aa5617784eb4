"""The pressure of a stage that is too brief for the velocity's digits to give it.

The pressure is ``phi / dt``, and phi takes up the velocity's round-off however short the stage is. So where the steps
close in on a switch, or end on a given time, it would be noise. But steps 3 to 7 of ``stepping.py`` are linear, and the
old velocity has no divergence. So the same phi comes from the stage's *change* d alone, which has digits of its
own. With the weights a and b, and L for the implicit diffusion if there is any::

    (1 - dt / 2 L) d = a H + b H_last + dt L u,      -lap(phi) = -div(d)

On a moving wall, d is the change of its velocity.
"""

from __future__ import annotations

import numpy as np

from .diffusion import DiffusionAlongZ
from .grid import ChannelGrid
from .implicit import Implicit
from .integrators import TimeStage
from .projection import Projection
from .sweeps import ExplicitTerms
from .walls import MovingWalls, put_on_walls

BRIEF = 3e-3
"""The Courant number below which round-off may be over a thousandth of a stage's phi, in single precision."""
BRIEF_IN_DOUBLE = 1e-8
"""The same for a millionth, in double precision."""


class StageChange:
    """Finds phi from d. Collective, as are its methods."""

    def __init__(
        self,
        grid: ChannelGrid,
        fields: np.ndarray,
        diffusion: DiffusionAlongZ,
        explicit: ExplicitTerms,
        implicit: Implicit | None,
        projection: Projection,
        walls: MovingWalls | None,
    ) -> None:
        self._grid = grid
        self._fields = fields
        self._diffusion = diffusion
        self._explicit = explicit
        self._terms = explicit.history[:, :3].swapaxes(0, 1)
        """A view of the velocity's latest H, by component and plane."""
        self._implicit = implicit
        self._projection = projection
        self._walls = walls

    def begin(self, stage: TimeStage) -> None:
        """Before step 1, keep what the stage overwrites: ``b H_last + dt L u``, and the walls' velocity."""
        self._of_old_fields = stage.last * self._terms
        if self._implicit:
            self._grid.engine.move(self._explicit.ghosts)
            self._of_old_fields += stage.dt * self._diffusion.of_velocity(self._fields[:3])
        if self._walls:
            self._old_walls = self._walls.present.copy()

    def potential(self, stage: TimeStage, last_dt: float) -> np.ndarray:
        """After step 2, and once the walls have moved: the stage's phi. The solvers work in place, so d stands in."""
        fields, projection = self._fields, self._projection
        kept = fields.copy(), projection.potential.copy()
        fields[...] = 0
        fields[:3, 1:-1] = stage.present * self._terms + self._of_old_fields
        if self._walls:
            put_on_walls(self._grid, fields, self._walls.present - self._old_walls)
        if self._implicit:
            self._implicit.solve(stage.dt, projection.potential, last_dt)
        projection.find_inflow(projection.potential)
        projection.solve()
        phi = projection.potential.copy()
        fields[...], projection.potential[...] = kept
        return phi
