"""Boundary conditions, and the ways in which callers can assign them to walls."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..layout import arrays
from ..layout.layout import Layout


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


def wall_name(axis: int, side: int, ndim: int) -> str:
    return "zyx"[axis - ndim] + "-+"[side]


def conditions(bc: Any, layout: Layout) -> dict[tuple[int, int], Robin]:
    """The condition on each wall, by (axis, side). Periodic axes have no walls."""
    ndim = layout.ndim
    walls = {(axis, side): wall_name(axis, side, ndim) for axis in range(ndim) for side in (0, 1)}
    given: dict[tuple[int, int], Any] = {}
    if isinstance(bc, Robin):
        given = {wall: bc for wall in walls if not layout.periodic[wall[0]]}
    elif isinstance(bc, Mapping):
        for key in sorted(bc, key=lambda key: len(str(key))):  # so that "x+" wins over "x"
            named = [wall for wall, name in walls.items() if str(key).lower() in (name, name[0])]
            if not named:
                raise ValueError(f"bc has no wall {key!r}: the walls are {', '.join(walls.values())}")
            given.update(dict.fromkeys(named, bc[key]))
    elif bc is not None:
        if ndim == 1 and isinstance(bc, tuple | list) and len(bc) == 2:
            bc = [bc]
        for axis, entry in enumerate(arrays.per_axis(bc, "bc", ndim)):
            pair = entry if isinstance(entry, tuple | list) and len(entry) == 2 else (entry, entry)
            given.update({(axis, 0): pair[0], (axis, 1): pair[1]})
    for wall, condition in given.items():
        if condition is not None and not isinstance(condition, Robin):
            raise TypeError(f"bc at {walls[wall]} must be a Dirichlet, Neumann or Robin, not {condition!r}")
        if condition is not None and layout.periodic[wall[0]]:
            raise ValueError(f"bc names the wall {walls[wall]}, but that axis is periodic: give it None")
    return {wall: given.get(wall) or Dirichlet() for wall in walls if not layout.periodic[wall[0]]}
