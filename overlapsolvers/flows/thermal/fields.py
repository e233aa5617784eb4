"""Conversions between the velocity that a step works on, on faces and with ghosts, and the blocks that callers see.

Callers order the components (u, v, w). A state orders them by axis, which is (w, v, u).
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ... import boxes
from ...layout import arrays
from .gas import Gas
from .grid import ThermalGrid

_WAVES = 12


def velocity(grid: ThermalGrid, gas: Gas, *, staggered: bool) -> tuple[np.ndarray, ...]:
    """This rank's u, v and w at the cells' centres, or if ``staggered`` on their lower faces. Not collective."""
    components = []
    for axis in (2, 1, 0):
        field = gas.now.fields[axis]
        on_lower_faces = field[boxes.slices(grid.cells)]
        if staggered or axis not in grid.axes:
            components.append(on_lower_faces.copy())
        else:
            start, stop = grid.cells[axis]
            on_upper_faces = field[boxes.slices(boxes.with_range(grid.cells, axis, start + 1, stop + 1))]
            components.append((on_lower_faces + on_upper_faces) / 2)
    return tuple(components)


def set_velocity(grid: ThermalGrid, gas: Gas, given: Sequence[np.ndarray], *, staggered: bool) -> None:
    """Copy the caller's u, v and w to the free faces, interpolating them unless they are ``staggered``. Collective."""
    cells = boxes.slices(grid.cells)
    components = given[::-1]
    for axis in grid.axes.tolist():
        field = grid.zeros()
        field[cells] = components[axis]
        if not staggered:
            grid.engine.move(grid.field.exchange(field))
            all_but_the_last = arrays.along(axis, 0, -1)
            field[cells] = grid.on_faces(field, axis)[all_but_the_last]
        free = boxes.slices(gas.boundaries.free_faces[axis])
        gas.now.fields[axis][free] = field[free]


def add_noise(grid: ThermalGrid, gas: Gas, seed: int, rms: float) -> None:
    """Add a dozen long random waves to each component of the velocity. Every rank draws the same. Not collective."""
    random = np.random.default_rng(seed)
    for axis in grid.axes.tolist():
        box = gas.boundaries.free_faces[axis]
        points = grid.points(box, staggered=axis)
        z, y, x = (2 * np.pi * points[n] / np.ptp(grid.faces[n]) for n in range(3))  # 2 pi across the box
        wavenumbers = random.integers(-3, 4, (_WAVES, 3))
        phases = 2 * np.pi * random.random(_WAVES)
        for (kz, ky, kx), phase in zip(wavenumbers, phases, strict=True):
            wave = np.sin(kz * z + ky * y + kx * x + phase)
            gas.now.fields[axis][boxes.slices(box)] += rms / 2 * wave
