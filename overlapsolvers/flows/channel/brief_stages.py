"""The pressure of a stage that is too brief for the velocity's digits to give it.

The pressure is ``phi / dt``, and phi takes up the velocity's round-off however short the stage is. So where the steps
close in on a switch, or end on a given time, it would be noise. But steps 3 to 7 of ``stepping.py`` are linear, and the
old velocity has no divergence. So the same phi comes from the stage's *change* d alone, which has digits of its
own. With the weights a and b, and L for the implicit diffusion if there is any::

    (1 - dt / 2 L) d = a H + b H_last + dt L u,      -lap(phi) = -div(d)

On a moving wall, d is the change of its velocity. If the wall's function has only the digits of single precision, that
change would be noise too. It is then taken from the mean acceleration over a longer span of time, `WallsPast`.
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
SPAN = 1e-6
"""The time in which a wall's velocity changes by enough digits of single precision."""


class WallsPast:
    """The walls' velocity at two past moments. The older is `SPAN` ago or more, if it can be. Not collective."""

    def __init__(self, walls: MovingWalls) -> None:
        self._present = walls.present
        self.velocities = np.array([walls.present] * 2)
        self.ages = np.zeros(2)
        """The time since the older, and since the newer."""

    def note_stage(self, dt: float) -> None:
        """Call this when a stage has ended; or with zero when the walls have jumped, which starts their past anew."""
        self.ages += dt
        if not dt:
            self.velocities[...], self.ages[...] = self._present, 0.0
        elif self.ages[1] >= SPAN:
            self.velocities[...] = self.velocities[1].copy(), self._present
            self.ages[...] = self.ages[1], 0.0

    def change_in(self, dt: float) -> np.ndarray:
        """The change in a stage that is about to end, at the mean acceleration since the older moment."""
        return (self._present - self.velocities[0]) * (dt / (self.ages[0] + dt))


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
        self.walls_past = WallsPast(walls) if walls else None

    def is_too_brief_for_walls(self, dt: float) -> bool:
        """Whether the change of the walls' velocity in this time would be their round-off. Not collective."""
        return bool(self._walls and self._walls.wanted.is_rounded and dt < SPAN)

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
        if self.walls_past and self.is_too_brief_for_walls(stage.dt):
            put_on_walls(self._grid, fields, self.walls_past.change_in(stage.dt))
        elif self._walls:
            put_on_walls(self._grid, fields, self._walls.present - self._old_walls)
        if self._implicit:
            self._implicit.solve(stage.dt, projection.potential, last_dt)
        projection.find_inflow(projection.potential)
        projection.solve()
        phi = projection.potential.copy()
        fields[...], projection.potential[...] = kept
        return phi
