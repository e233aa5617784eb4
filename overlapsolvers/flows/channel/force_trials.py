"""What a force asks of the flow's own steps. It is a function that we cannot look into, so we call it on trial.

1. Before a step, nudge the velocity. The force's response is the rate of a drag or a rotation.
2. Sample the force through the step, to find an oscillation, a switch or a pulse (`Prescribed.resolved`).
3. During the step, see how much the new fields change the force. That finds what the nudge cannot, such as a force
   that reads a scalar, or a controller that saturates. If it is too much, the step is taken again, shorter.

Steps 1 and 3 are left out for a force that never reads the flow.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...runtime.mpi import MPI
from .forcing import Forcing
from .functions import NEGLIGIBLE, largest
from .grid import ChannelGrid
from .integrators import TimeStage
from .profiles import Profiles
from .step_size import ForceScales

_NUDGE = 1e-2  # of the largest speed, or of that which the force gives over a half height
_DIRECTION = np.array([1.0, -0.6, 0.8])  # of the nudge: along no axis about which a user would rotate the flow
_ALMOST = 1 - 1e-9  # of a step. A jump at its very end is the next step's


class ForceTrials:
    """Calls a flow's force on trial, and leaves the flow as it was. Collective, as are its methods.

    ``turn`` is `StepSize.turn`. An oscillating force advances by up to about twice that angle in a step.
    """

    def __init__(
        self, grid: ChannelGrid, forcing: Forcing, velocity: np.ndarray, profiles: Profiles, turn: float
    ) -> None:
        self._grid = grid
        self._forcing = forcing
        self._velocity = velocity
        self._profiles = profiles
        self._turn = turn
        self._at_last_end: np.ndarray | None = None
        """The force's signature at the end of the last step, if the flow chose that."""
        self._on_old_fields: dict[float, list[np.ndarray]] = {}
        """For step 3, by time."""
        self._changes = np.zeros((2, grid.plane_count))
        """The largest mean squares of the change from those: of the force's mean in each plane, and of the rest."""
        self._old_means = np.zeros((3, grid.plane_count))

    def scales(self, flow: Any, speed: float) -> ForceScales:
        """The force's size, and its feedback on a velocity of this size."""
        forcing = self._forcing
        force = forcing.at(flow, flow.time)
        fz = force[2] - force[2][:, :1, :1]  # the pressure takes up what is the same all over a plane
        mine = largest(force[0]), largest(force[1]), largest(fz), max(map(largest, force))
        *sizes, strongest = self._grid.engine.reduce(mine, MPI.MAX).tolist()
        last = self._at_last_end
        has_jumped = last is not None and forcing.differ(forcing.signature_of(force), last, by=self._turn)
        nudge = _NUDGE * (max(speed, math.sqrt(strongest)) or 1.0)
        feedback = self._response(flow, [f.copy() for f in force], nudge) if forcing.reads_flow else 0.0
        return ForceScales(tuple(sizes), feedback, has_jumped)

    def _response(self, flow: Any, before: list[np.ndarray], size: float) -> float:
        """Step 1: the largest change in the force, over the size of the nudge.

        The nudge is a uniform shift, which a force on the mean flow feels, plus the grid's shortest wave, which a force
        like viscosity feels the most.
        """
        grid = self._grid
        nudge = size * _DIRECTION[:, None] * np.ones(grid.plane_count)
        mean = self._velocity[:, 1:-1, 0, grid.ky_zero]
        shortest = self._velocity[:, 1:-1, -1, len(grid.ky) - 1]
        kept = mean.copy(), shortest.copy()
        try:
            mean += nudge
            shortest += nudge / 2 * (-1) ** np.arange(grid.own.start, grid.own.stop)
            after = self._forcing.at(flow, flow.time)
        finally:
            mean[...], shortest[...] = kept
        change = max(largest(new - old) for new, old in zip(after, before, strict=True))
        return float(self._grid.engine.reduce([change], MPI.MAX)[0]) / size

    def resolved(self, flow: Any, dt: float, speed: float) -> float:
        """Step 2: ``dt``, or less."""
        return self._forcing.resolved(flow, dt, self._turn, NEGLIGIBLE * max(speed, 1e-3), up_to=_ALMOST)

    def begin_trial(self, flow: Any, stages: list[TimeStage], dt: float) -> None:
        """Step 3: keep the force on the old fields, at the times of the later stages and at the end of the step."""
        times = [*(flow.time + stage.start for stage in stages[1:]), flow.time + _ALMOST * dt]
        self._changes[...] = 0
        self._old_means[...] = self._profiles.means()[:3]
        self._on_old_fields.clear()
        for time in times if self._forcing.reads_flow else ():
            self._on_old_fields[time] = [f.copy() for f in self._forcing.at(flow, time)]

    def compare(self, time: float, force: list[np.ndarray]) -> None:
        """Note by how much the force at this time differs from the one that was kept, if one was. Not collective."""
        if time in self._on_old_fields:
            changes = [new - old for new, old in zip(force, self._on_old_fields.pop(time), strict=True)]
            of_mean = sum(change.mean(axis=(1, 2)) ** 2 for change in changes[:2])  # the pressure takes up fz's
            np.maximum(self._changes[0], of_mean, out=self._changes[0])
            np.maximum(self._changes[1], sum(change.var(axis=(1, 2)) for change in changes), out=self._changes[1])

    def end_trial(self, flow: Any, dt: float, old_velocity: np.ndarray) -> float:
        """By how much the step's new fields have changed the force, over what they may.

        With rms values, and for the mean flow and the disturbances apart, that is::

            dt change(force) / (turn change(u) + turn^4 u)

        For a drag or a rotation it is the rate times dt, over ``turn``. The second term lets a flow through whose
        change is passing through zero, and sets how far a force that switches on and off may overshoot.
        """
        time = flow.time + _ALMOST * dt
        force = self._forcing.at(flow, time)
        self.compare(time, force)
        self._at_last_end = self._forcing.signature_of(force)
        if not self._forcing.reads_flow:
            return 0.0
        means = self._profiles.means()[:3]
        change = self._mean_squares(self._velocity - old_velocity, means - self._old_means)
        squares = [self._changes, change, self._mean_squares(self._velocity, means)]
        of_force, of_change, speeds = np.sqrt(self._grid.engine.reduce(squares @ self._grid.shares))
        allowed = self._turn * of_change + self._turn**4 * speeds + NEGLIGIBLE * max(speeds.max(), 1e-3)
        return float((dt * of_force / allowed).max())

    def _mean_squares(self, velocity: np.ndarray, means: np.ndarray) -> np.ndarray:
        """Of the mean flow and of the disturbances, in each of this rank's planes."""
        squares = (np.abs(velocity[:, 1:-1]) ** 2).sum(axis=0)
        return np.array([(means**2).sum(axis=0), (self._grid.multiplicity * squares).sum(axis=(1, 2))])
