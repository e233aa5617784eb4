"""The ways in which callers assign boundary conditions to walls, and what each does to the cells beside it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import checks
from ..layout.partition import Partition
from .cells import Grid
from .conditions import Dirichlet, Robin
from .sides import Side, by_side, layer_at, sides_of


def _conditions(bc: Any, partition: Partition) -> dict[Side, Robin]:
    """The condition on each wall. Periodic axes have no walls."""
    ndim = partition.ndim
    names = {side: name for name, side in sides_of(ndim).items()}
    given: dict[Side, Any] = {}
    if isinstance(bc, Robin):
        given = {wall: bc for wall in names if not partition.periodic[wall[0]]}
    elif isinstance(bc, Mapping):
        named = by_side(bc, list(names.values()), what="wall", which="the walls")
        given = {wall: named[name] for wall, name in names.items() if name in named}
    elif bc is not None:
        only_first = not partition.periodic[0] and all(partition.periodic[1:])
        if only_first and isinstance(bc, tuple | list) and len(bc) == 2 and all(isinstance(c, Robin) for c in bc):
            bc = [bc, *[None] * (ndim - 1)]  # the two walls that there are
        for axis, entry in enumerate(checks.per_axis(bc, "bc", ndim)):
            pair = entry if isinstance(entry, tuple | list) and len(entry) == 2 else (entry, entry)
            given.update({Side(axis, 0): pair[0], Side(axis, 1): pair[1]})
    for wall, condition in given.items():
        if condition is not None and not isinstance(condition, Robin):
            raise TypeError(f"bc at {names[wall]} must be a Dirichlet, Neumann or Robin, not {condition!r}")
        if condition is not None and partition.periodic[wall[0]]:
            raise ValueError(f"bc names the wall {names[wall]}, but that axis is periodic: give it None")
    return {wall: given.get(wall) or Dirichlet() for wall in names if not partition.periodic[wall[0]]}


class WallPart(NamedTuple):
    """This rank's part of a wall, at which ``du/dn = inflow - loss u`` for the cell beside it."""

    axis: int
    side: int
    loss: np.ndarray
    inflow: np.ndarray

    @property
    def cells(self) -> tuple[slice, ...]:
        """What picks the cells beside the wall out of this rank's block."""
        return layer_at(self.axis, self.side)


def walls(bc: Any, partition: Partition, grid: Grid) -> list[WallPart]:
    """This rank's parts of the walls. It checks ``bc``."""
    found = []
    for (axis, side), condition in _conditions(bc, partition).items():
        own = partition.slices[axis]
        touches = own.stop == partition.shape[axis] if side else own.start == 0
        if not all(partition.local_shape) or not touches:
            continue
        name = f"bc at {list(sides_of(partition.ndim))[2 * axis + side]}"
        shape = (*partition.local_shape[:axis], 1, *partition.local_shape[axis + 1 :])
        points = [
            *grid.centers[:axis],
            np.full([1] * partition.ndim, grid.ends[axis][side]),
            *grid.centers[axis + 1 :],
        ]
        values = []
        for letter in "abg":
            value = getattr(condition, letter)
            value = checks.numeric(value(*points) if callable(value) else value, f"{letter} of {name}")
            value = np.expand_dims(value, axis) if value.ndim == partition.ndim - 1 else value
            values.append(checks.coefficient(value, f"{letter} of {name}", shape))
        a, b, g = values
        # With du/dn = (u on the wall - u in the cell) / half its width, the wall's own u drops out.
        denominator = a * grid.widths[axis].flat[-side] / 2 + b
        if not denominator.all():
            raise ValueError(f"{name} says nothing of the wall: a and b are both zero, or cancel")
        found.append(WallPart(axis, side, a / denominator, g / denominator))
    return found
