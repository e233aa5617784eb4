"""The caller's body force: an explicit term, which the integrator treats as it does the others."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ... import checks
from ...runtime.mpi import MPI
from ...runtime.transfers import Exchange
from . import fields as conversions
from .functions import Function, Prescribed, largest
from .grid import ChannelGrid


class Forcing(Prescribed):
    """Calls the force, and holds its modes. Its methods are collective, unless they say otherwise."""

    name, components = "force", "(fx, fy, fz)"

    def __init__(self, grid: ChannelGrid, force: Function) -> None:
        super().__init__(grid)
        self._force = force
        self._buffers: dict[tuple[int, bool], tuple[np.ndarray, Exchange]] = {}
        """By the component, and whether it varies within a plane: room for its modes, and their ghosts' exchange."""
        self.present: list[tuple[int, np.ndarray]] = []
        """Each component that is not zero, and its modes. A profile has just the mode kx = ky = 0."""

    def at(self, flow: Any, time: float) -> list[np.ndarray]:
        """The force on the present fields at this time, as three arrays that broadcast to the block."""

        def check(given: Any) -> list[np.ndarray]:
            shape = self._grid.layout.local_shape
            return [_checked(f, f"the force's f{axis}", shape) for f, axis in zip(given, "xyz", strict=True)]

        return self._result(self._force, flow, time, check)

    def signature(self, flow: Any, time: float) -> np.ndarray:
        return self.signature_of(self.at(flow, time))

    def signature_of(self, components: list[np.ndarray]) -> np.ndarray:
        """The `signature` of what `at` has given. Not collective."""
        signature = np.empty((self._grid.plane_count, 3))
        for c, f in enumerate(components):
            signature[:, c] = self._uneven_mean(f)
        return signature

    def set_present(self, components: list[np.ndarray]) -> float:
        """Set `present` from what `at` has given. Returns a bound on the force's size, over all ranks."""
        varying = [f.shape[1:] != (1, 1) for f in components]
        sizes, varying = self._grid.engine.reduce([*map(largest, components), *varying], MPI.MAX).reshape(2, 3)
        self.present = [(c, self._modes(c, components[c], bool(varying[c]))) for c in range(3) if sizes[c]]
        return float(sum(sizes))

    def add(self, fields: np.ndarray, history: np.ndarray, weight: float) -> None:
        """Make the force a part of the H that a sweep has just added with this weight. Not collective."""
        for c, modes in self.present:
            kx_count, ky_count = modes.shape[1:]
            first_ky = self._grid.ky_zero if ky_count == 1 else 0
            where = np.s_[:kx_count, first_ky : first_ky + ky_count]
            history[:, c, *where] += modes
            modes *= weight
            fields[c, 1:-1, *where] += modes

    def _modes(self, c: int, values: np.ndarray, varies: bool) -> np.ndarray:
        """A component's modes in this rank's planes, where the velocity's component lies."""
        grid = self._grid
        if (c, varies) not in self._buffers:
            buffer = np.zeros((grid.plane_count + 2, *(grid.modes if varies else (1, 1))), grid.dtype)
            self._buffers[c, varies] = buffer, grid.halo.exchange(buffer, sides=[-1])
        modes, from_below = self._buffers[c, varies]
        if varies:
            conversions.set_field(grid, modes, values)
        else:
            modes[1:-1] = values
        if c == 2:
            grid.engine.move(from_below)
            conversions.move_to_faces(grid, modes)
        return modes[1:-1]


def _checked(value: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """A component as an array that broadcasts to the block. One with a single axis is a profile along z."""
    if (isinstance(value, float) or type(value) is int) and math.isfinite(value):  # as most are, and it saves time
        return np.full((1, 1, 1), value, float)
    array = checks.numeric(value, name, real=True)
    return checks.coefficient(array[:, None, None] if array.ndim == 1 else array, name, shape)
