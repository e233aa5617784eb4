"""Boundary conditions, and the ways in which callers can assign them to walls."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..layout import arrays
from ..layout.layout import Layout
from .grid import Grid


@dataclass(frozen=True, eq=False)
class Robin:
    """``a u + b du/dn = g`` on a wall, where n is the outward normal.

    Each of ``a``, ``b`` and ``g`` is a scalar; an array over this rank's part of the wall, with or without
    the wall's own axis at extent 1; or a function of the coordinates, such as ``g(z, y, x)``.
    """

    a: Any
    b: Any
    g: Any = 0.0


class Dirichlet(Robin):
    """``u = g`` on a wall. ``g`` is given as for `Robin`."""

    def __init__(self, g: Any = 0.0) -> None:
        super().__init__(1.0, 0.0, g)


class Neumann(Robin):
    """``du/dn = g`` on a wall, where n is the outward normal. ``g`` is given as for `Robin`."""

    def __init__(self, g: Any = 0.0) -> None:
        super().__init__(0.0, 1.0, g)


def _wall_name(axis: int, side: int, ndim: int) -> str:
    return "zyx"[axis - ndim] + "-+"[side]


def _conditions(bc: Any, layout: Layout) -> dict[tuple[int, int], Robin]:
    """The condition on each wall, by (axis, side). Periodic axes have no walls."""
    ndim = layout.ndim
    names = {(axis, side): _wall_name(axis, side, ndim) for axis in range(ndim) for side in (0, 1)}
    given: dict[tuple[int, int], Any] = {}
    if isinstance(bc, Robin):
        given = {wall: bc for wall in names if not layout.periodic[wall[0]]}
    elif isinstance(bc, Mapping):
        for key in sorted(bc, key=lambda key: len(str(key))):  # so that "x+" wins over "x"
            named = [wall for wall, name in names.items() if str(key).lower() in (name, name[0])]
            if not named:
                raise ValueError(f"bc has no wall {key!r}: the walls are {', '.join(names.values())}")
            given.update(dict.fromkeys(named, bc[key]))
    elif bc is not None:
        only_first = not layout.periodic[0] and all(layout.periodic[1:])
        if only_first and isinstance(bc, tuple | list) and len(bc) == 2 and all(isinstance(c, Robin) for c in bc):
            bc = [bc, *[None] * (ndim - 1)]  # the two walls that there are
        for axis, entry in enumerate(arrays.per_axis(bc, "bc", ndim)):
            pair = entry if isinstance(entry, tuple | list) and len(entry) == 2 else (entry, entry)
            given.update({(axis, 0): pair[0], (axis, 1): pair[1]})
    for wall, condition in given.items():
        if condition is not None and not isinstance(condition, Robin):
            raise TypeError(f"bc at {names[wall]} must be a Dirichlet, Neumann or Robin, not {condition!r}")
        if condition is not None and layout.periodic[wall[0]]:
            raise ValueError(f"bc names the wall {names[wall]}, but that axis is periodic: give it None")
    return {wall: given.get(wall) or Dirichlet() for wall in names if not layout.periodic[wall[0]]}


class WallPart(NamedTuple):
    """This rank's part of a wall, at which ``du/dn = inflow - loss u`` for the cell beside it."""

    axis: int
    side: int
    loss: np.ndarray
    inflow: np.ndarray

    @property
    def cells(self) -> tuple[slice, ...]:
        return arrays.along(self.axis, *((-1, None) if self.side else (0, 1)))


def walls(bc: Any, layout: Layout, grid: Grid) -> list[WallPart]:
    """This rank's parts of the walls. It checks ``bc``."""
    found = []
    for (axis, side), condition in _conditions(bc, layout).items():
        own = layout.slices[axis]
        if not all(layout.local_shape) or (own.start, own.stop - layout.shape[axis])[side]:
            continue
        name = f"bc at {_wall_name(axis, side, layout.ndim)}"
        shape = (*layout.local_shape[:axis], 1, *layout.local_shape[axis + 1 :])
        points = [
            *grid.centers[:axis],
            np.full([1] * layout.ndim, grid.ends[axis][side]),
            *grid.centers[axis + 1 :],
        ]
        values = []
        for letter in "abg":
            value = getattr(condition, letter)
            value = arrays.numeric(value(*points) if callable(value) else value, f"{letter} of {name}")
            value = np.expand_dims(value, axis) if value.ndim == layout.ndim - 1 else value
            values.append(arrays.coefficient(value, f"{letter} of {name}", shape))
        a, b, g = values
        # With du/dn = (u on the wall - u in the cell) / half its width, the wall's own u drops out.
        denominator = a * grid.widths[axis].flat[-side] / 2 + b
        if not denominator.all():
            raise ValueError(f"{name} says nothing of the wall: a and b are both zero, or cancel")
        found.append(WallPart(axis, side, a / denominator, g / denominator))
    return found
