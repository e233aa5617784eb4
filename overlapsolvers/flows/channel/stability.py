"""How large a step may be, and how large the fields may grow before that counts as a blow-up. Nothing is collective."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from .scalars import Scalar
from .sweeps import Extremes

SPEED_FACTOR = 5
"""A speed this many times what the start and the driving can account for counts as a blow-up."""
_SCALAR_FACTOR = 100  # likewise. Central differences overshoot at sharp fronts, so it is generous.


def convective_rate(extremes: Extremes, options: Mapping[str, Any], largest_kx: float) -> float:
    """The Courant number of a step of unit length. The walls' speed counts too, and the rate of buoyancy's waves."""
    of_walls = max(map(abs, options["wall_velocity"])) * float(largest_kx)
    return max(extremes.convective_rate, of_walls) + math.sqrt(extremes.stratification)


def first_speed_limit(extremes: Extremes, options: Mapping[str, Any]) -> float:
    """The speed that counts as a blow-up, for a flow that starts with these extremes."""
    imposed = abs(options["bulk_velocity"] or 0) + max(map(abs, options["wall_velocity"]))
    return SPEED_FACTOR * (extremes.speed + imposed)


def gain_of_speed_limit(extremes: Extremes, options: Mapping[str, Any], time: float) -> float:
    """What the pressure gradient and buoyancy can add to that limit."""
    # By acceleration, or up to the laminar flow.
    of_pressure = abs(options["pressure_gradient"]) * min(time, options["re_tau"] / 2)
    # By falling through the channel's height of 2, with a difference of 2 max(s), in each of three components.
    buoyancy = sum(abs(scalar["buoyancy"]) for scalar in options["scalars"])
    return SPEED_FACTOR * (of_pressure + 3 * math.sqrt(8 * buoyancy * extremes.scalar))


def scalar_limit(at_start: float, scalars: Sequence[Scalar], viscosity: float, time: float) -> float:
    """The size of a scalar that counts as a blow-up, from the largest at the start, the walls and the sources."""
    limit = at_start
    for scalar in scalars:
        of_walls = abs(scalar.lower.g) + abs(scalar.upper.g)
        limit += of_walls + (abs(scalar.source) + viscosity / scalar.prandtl * of_walls) * time
    return _SCALAR_FACTOR * limit
