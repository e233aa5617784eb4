"""Between the velocities on faces that a step works on, and the blocks that callers give and get."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ... import boxes
from ...layout import arrays
from .gas import Gas
from .grid import ThermalGrid


def velocity(grid: ThermalGrid, gas: Gas, *, staggered: bool) -> tuple[np.ndarray, ...]:
    found = []
    for axis in (2, 1, 0):
        upper = boxes.shifted(grid.cells, (np.arange(3) == axis) * (axis in grid.axes and not staggered))
        found.append((gas.now.fields[axis][boxes.slices(grid.cells)] + gas.now.fields[axis][boxes.slices(upper)]) / 2)
    return tuple(found)


def put(grid: ThermalGrid, gas: Gas, given: Sequence[np.ndarray], *, staggered: bool) -> None:
    """Take the caller's u, v and w, but for what the boundaries prescribe. Collective."""
    cells = boxes.slices(grid.cells)
    for axis in grid.axes.tolist():
        field, free = grid.zeros(), boxes.slices(gas.boundaries.unknowns[axis])
        field[cells] = given[2 - axis]
        if not staggered:
            grid.engine.move(grid.field.exchange(field))
            field[cells] = grid.on_faces(field, axis)[arrays.along(axis, 0, -1)]
        gas.now.fields[axis][free] = field[free]


def add_noise(grid: ThermalGrid, gas: Gas, seed: int, rms: float) -> None:
    """A dozen long waves in each component, which every rank draws alike."""
    random = np.random.default_rng(seed)
    for axis in grid.axes.tolist():
        box = gas.boundaries.unknowns[axis]
        turns = [2 * np.pi * x / np.ptp(faces) for x, faces in zip(grid.points(box, axis), grid.faces, strict=True)]
        for numbers, phase in zip(random.integers(-3, 4, (12, 3)), 2 * np.pi * random.random(12), strict=True):
            wave = np.sin(sum(n * turn for n, turn in zip(numbers, turns, strict=True)) + phase)
            gas.now.fields[axis][boxes.slices(box)] += rms / 2 * wave
