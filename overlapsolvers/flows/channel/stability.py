"""How large a step may be, and how large the fields may grow before that counts as a blow-up. Nothing is collective."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from .diffusion import Diffusion
from .scalars import Scalar
from .sweeps import Extremes

_SPEED_FACTOR = 5  # a speed this many times what the start and the driving can account for counts as a blow-up
_SCALAR_FACTOR = 100  # likewise. Central differences overshoot at sharp fronts, so it is generous.
_GROWTH = 1.2  # the most that an implicit step of the flow's own choice grows over the last


class Stability:
    """A channel flow's limits, from its latest `Extremes`. A *rate* times dt is a Courant number, or a viscous one."""

    def __init__(
        self, options: Mapping[str, Any], scalars: Sequence[Scalar], diffusion: Diffusion, largest_kx: float
    ) -> None:
        self._options = options
        self._scalars = scalars
        self._viscosity = 1 / options["re_tau"]
        self._implicit = options["viscous"] == "implicit"
        self._viscous_rate = diffusion.fastest_decay(along_z=not self._implicit)
        self._explicit_viscous_rate = diffusion.fastest_decay(along_z=True)
        self._wall_speed = max(map(abs, options["wall_velocity"]))
        self._largest_kx = float(largest_kx)

        # A checkpoint holds these four.
        self.convective_rate = 0.0
        """As the last step found it."""
        self.calm_rate = 0.0
        """The same, when the flow was last seen far from blowing up."""
        self.speed_limit = 0.0
        """The speed that counts as a blow-up, but for what the pressure gradient and buoyancy add in time."""
        self.scalar_size = 0.0
        """The largest scalar when a field was last set."""

    # The size of a step.

    def limits(self, convective_rate: float | None = None) -> dict[str, float]:
        """The largest steps that convection, at this rate or else the latest, and viscosity allow."""
        convective_rate = convective_rate or self.convective_rate
        rates = {"convective": convective_rate / self._options["cfl"], "viscous": self._viscous_rate}
        return {name: 1 / rate if rate else math.inf for name, rate in rates.items()}

    def next_step(self, last_dt: float) -> float:
        """The stable step. With implicit viscosity, the steps start at the explicit limit, and grow gradually to it.

        Crank-Nicolson hardly damps a wave whose decay is much faster than the step. After a sudden start such waves
        would ring on, but growing steps pass each one's own time scale, and wipe it out. And a flow that starts from
        rest has no convective limit yet, so it must not leap to where it has one.
        """
        stable = min(self.limits().values())
        if not (self._implicit and self._viscosity) or math.isinf(stable):
            return stable
        return min(stable, max(1 / self._explicit_viscous_rate, _GROWTH * last_dt))

    def _convective_rate_of(self, extremes: Extremes) -> float:
        """The Courant number of a step of unit length. The walls' speed counts too, and buoyancy's waves."""
        of_walls = self._wall_speed * self._largest_kx
        return max(extremes.convective_rate, of_walls) + math.sqrt(extremes.stratification)

    # Blowing up.

    def start_from(self, extremes: Extremes) -> None:
        """Take fields with these extremes as the start, against which a blow-up is judged."""
        self.convective_rate = self.calm_rate = self._convective_rate_of(extremes)
        imposed = abs(self._options["bulk_velocity"] or 0) + self._wall_speed
        self.speed_limit = _SPEED_FACTOR * (extremes.speed + imposed)
        self.scalar_size = extremes.scalar

    def allow_for_force(self, largest_acceleration: float, dt: float) -> None:
        """Raise the speed limit by what the user's force can add in one step."""
        self.speed_limit += _SPEED_FACTOR * dt * largest_acceleration

    def note(self, extremes: Extremes, time: float, steps: int) -> None:
        """Take the rates from the extremes that a step has found."""
        self.convective_rate = self._convective_rate_of(extremes)
        if steps % 100 or self.symptom(extremes, time):
            return
        if 2 * extremes.speed < self._most_speed(extremes, time):
            self.calm_rate = self.convective_rate

    def symptom(self, extremes: Extremes, time: float) -> str:
        """What shows that fields with these extremes have blown up, or else nothing. The comparisons catch a NaN."""
        if not extremes.scalar <= self._most_scalar(time):
            return f"a scalar has reached {extremes.scalar:.3g}"
        if not extremes.speed <= self._most_speed(extremes, time):
            return f"the speed has reached {extremes.speed:.3g}"
        return ""

    def _most_speed(self, extremes: Extremes, time: float) -> float:
        """`speed_limit`, and what the pressure gradient and buoyancy can add to it."""
        # By acceleration, or up to the laminar flow.
        of_pressure = abs(self._options["pressure_gradient"]) * min(time, self._options["re_tau"] / 2)
        # By falling through the channel's height of 2, with a difference of 2 max(s), in each of three components.
        buoyancy = sum(abs(scalar.buoyancy) for scalar in self._scalars)
        return self.speed_limit + _SPEED_FACTOR * (of_pressure + 3 * math.sqrt(8 * buoyancy * extremes.scalar))

    def _most_scalar(self, time: float) -> float:
        """The size of a scalar that counts as a blow-up, from the largest at the start, the walls and the sources."""
        limit = self.scalar_size
        for scalar in self._scalars:
            of_walls = abs(scalar.lower.g) + abs(scalar.upper.g)
            limit += of_walls + (abs(scalar.source) + self._viscosity / scalar.prandtl * of_walls) * time
        return _SCALAR_FACTOR * limit
