"""`Wall`, `Inflow` and `Outflow`, and what they do to a rank's arrays."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import boxes, checks
from ...boxes import Box
from ...grid.sides import by_side, sides_of
from .grid import ThermalGrid

SIDES = sides_of(3)


@dataclass(frozen=True, kw_only=True)
class Wall:
    """A wall of a `ThermalFlow`. Each value is a number, or a function ``f(z, y, x)`` of arrays.

    Parameters
    ----------
    velocity : (u, v, w)
        With which it slides. The component through it must be zero.
    temperature : optional
        By default no heat passes.
    slip : bool
        Whether the gas slides along it freely.
    """

    velocity: Any = (0.0, 0.0, 0.0)
    temperature: Any = None
    slip: bool = False


@dataclass(frozen=True, kw_only=True)
class Inflow:
    """A side of a `ThermalFlow` with a given ``velocity``, (u, v, w), and ``temperature``, each as for `Wall`."""

    velocity: Any
    temperature: Any = 1.0


@dataclass(frozen=True)
class Outflow:
    """An open side of a `ThermalFlow`, at the ambient pressure. Nothing changes across it."""


Boundary = Wall | Inflow | Outflow


def assigned(bc: Any, closed_axes: Sequence[int]) -> dict[str, Boundary]:
    """The boundary on each side of these axes."""
    found: dict[str, Boundary] = {name: Wall() for name, (axis, _) in SIDES.items() if axis in closed_axes}
    if not isinstance(bc, Mapping | None):
        raise TypeError(f"bc must be a dictionary such as {{'x-': Wall(temperature=2)}}, not {bc!r}")
    named = by_side(bc or {}, list(found), what="side", which="those that are not periodic")
    for key, boundary in (bc or {}).items():
        if not isinstance(boundary, Wall | Inflow | Outflow):
            raise TypeError(f"bc[{key!r}] must be a Wall, an Inflow or an Outflow, not {boundary!r}")
    return found | named


def kind_of(boundary: Boundary) -> str:
    """What a manifest holds. The values are in the arrays."""
    if not isinstance(boundary, Wall):
        return type(boundary).__name__.lower()
    return "slip " * bool(boundary.slip) + ("adiabatic" if boundary.temperature is None else "isothermal") + " wall"


def of_kind(kind: Any) -> Boundary:
    walls = [Wall(slip=slip, temperature=t) for slip in (False, True) for t in (None, 1.0)]
    known: list[Boundary] = [*walls, Inflow(velocity=(0, 0, 0)), Outflow()]
    return {kind_of(boundary): boundary for boundary in known}.get(kind, kind)


class Boundaries:
    """This rank's parts of the boundaries. The constructor checks their values, and writes them. Not collective."""

    def __init__(self, grid: ThermalGrid, sides: Mapping[str, Boundary], state: np.ndarray, temperature: np.ndarray):
        self._grid, self.sides = grid, sides
        self.closed = not any(isinstance(boundary, Outflow) for boundary in sides.values())
        self.unknowns = [grid.cells] * 3
        """For each component, the faces on which it is not given."""
        self._free_velocities: list[tuple[tuple[Any, ...], tuple[Any, ...]]] = []
        self._free_temperatures: list[tuple[tuple[Any, ...], tuple[Any, ...]]] = []
        self._mine = {name: SIDES[name] for name in sides if grid.touches(*SIDES[name])}
        for name, (axis, side) in self._mine.items():
            self._set_up(name, axis, side, state, temperature)

    def _layers(self, axis: int, side: int, within: Box) -> list[Box]:
        """The boundary's own layer, the cells beside it, and the faces between them."""
        beside = self._grid.cells[axis][side] - side
        return [boxes.with_range(within, axis, n, n + 1) for n in (beside + 2 * side - 1, beside, beside + side)]

    def _set_up(self, name: str, axis: int, side: int, state: np.ndarray, temperature: np.ndarray) -> None:
        grid, boundary = self._grid, self.sides[name]
        outer, inner, through = self._layers(axis, side, grid.owned)
        start, stop = self.unknowns[axis][axis]
        is_open = isinstance(boundary, Outflow)
        self.unknowns[axis] = boxes.with_range(
            grid.cells, axis, start + (not side and not is_open), stop + (side and is_open)
        )

        def values(value: Any, what: str, box: Box, staggered: int | None = None) -> np.ndarray:
            given = (
                value(*grid.points(box, staggered))
                if callable(value)
                else checks.real_number(value, f"{what} at {name}")
            )
            return checks.coefficient(given, f"{what} at {name}", boxes.extents(box))

        if isinstance(boundary, Outflow) or (boundary.temperature is None and isinstance(boundary, Wall)):
            self._free_temperatures.append((boxes.slices(outer), boxes.slices(inner)))
        else:
            temperature[boxes.slices(outer)] = given = values(boundary.temperature, "the temperature", outer)
            if given.min() <= 0:
                raise ValueError(f"the temperature at {name} must be above zero: it is absolute, over the reference's")
        if not isinstance(boundary, Outflow) and (not np.iterable(boundary.velocity) or len([*boundary.velocity]) != 3):
            raise ValueError(f"the velocity at {name} must be (u, v, w), not {boundary.velocity!r}")
        if 1 not in grid.axes and not isinstance(boundary, Outflow) and values(boundary.velocity[1], "v", outer).any():
            raise ValueError(f"v at {name} must be zero: with ny=1 the flow is in x and z")
        for c in grid.axes.tolist():
            if isinstance(boundary, Outflow) or (c != axis and isinstance(boundary, Wall) and boundary.slip):
                self._free_velocities += [((c, *boxes.slices(outer)), (c, *boxes.slices(inner)))] * (c != axis)
                continue
            box = through if c == axis else outer
            state[c, *boxes.slices(box)] = given = values(boundary.velocity[2 - c], "wvu"[c], box, c)
            if c == axis and isinstance(boundary, Wall) and given.any():
                raise ValueError(f"the wall at {name} has a velocity through it: use Inflow. Velocities are (u, v, w)")

    def fill_velocity(self, state: np.ndarray) -> None:
        for outer, inner in self._free_velocities:
            state[outer] = state[inner]

    def fill_temperature(self, temperature: np.ndarray) -> None:
        for outer, inner in self._free_temperatures:
            temperature[outer] = temperature[inner]

    def inflows(self, state: np.ndarray, temperature: np.ndarray, viscosity: np.ndarray) -> np.ndarray:
        """For each side, this rank's integrals inwards of u, u / T, and the viscosity times minus T's gradient."""
        grid, found = self._grid, np.zeros((len(SIDES), 3))
        for name, (axis, side) in self._mine.items():
            if isinstance(boundary := self.sides[name], Wall) and boundary.temperature is None:
                continue
            layers = self._layers(axis, side, grid.cells)
            outer, inner, through = map(boxes.slices, layers)
            further_in = boxes.slices(boxes.shifted(layers[1], (np.arange(3) == axis) * (1 - 2 * side)))
            areas = math.prod(size for other, size in enumerate(grid.sizes) if other != axis)
            flow, wall = state[axis][through] * areas * (1 - 2 * side), temperature[outer]
            heat = (viscosity[outer] * (wall - temperature[inner]) * areas).sum() * 2 / grid.sizes[axis].flat[-side]
            density = 1 / wall
            if (flow < 0).any():
                density = np.where(
                    flow < 0, _leaving(density, 1 / temperature[inner], 1 / temperature[further_in]), density
                )
            found[2 * axis + side] = flow.sum(), (flow * density).sum(), heat
        return found


def _leaving(wall: np.ndarray, cell: np.ndarray, next_cell: np.ndarray) -> np.ndarray:
    """The density with which gas leaves through a boundary, as ``kernels.mass`` takes it.

    That is the cell's, moved towards the wall's by no more than the slope inside allows (the minmod limiter).
    """
    slope = cell - next_cell
    return cell + np.clip(wall - cell, np.minimum(slope, 0), np.maximum(slope, 0))
