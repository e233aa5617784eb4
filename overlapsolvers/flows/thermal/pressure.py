"""The pressure equation, whose coefficient is the specific volume.

It is solved for the change in pressure. Its coefficient may then lag a little behind the gas, which spares most of the
updates of the operator, and leaves a steady flow exact.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ... import boxes
from ...grid.conditions import Dirichlet, Neumann
from ...krylov.cg import CG
from ...layout.layout import Layout
from ...stencil.diffusion import Diffusion
from ...stencil.sor import SOR
from .boundaries import SIDES, Boundary, Outflow
from .grid import ThermalGrid

MOST_LAG = 0.01


class PressureEquation:
    """``-div(volume grad change) = imbalance``, with no flux through a boundary, or zero at an outflow."""

    def __init__(self, grid: ThermalGrid, sides: Mapping[str, Boundary], solver: str, omega: float | None) -> None:
        self._grid, axes, whole = grid, grid.axes.tolist(), grid.layout
        self._layout = layout = Layout.from_local(
            [whole.slices[a].start for a in axes],
            [whole.local_shape[a] for a in axes],
            periodic=[whole.periodic[a] for a in axes],
            runtime=whole.runtime,
        )
        bc: list[list[Any]] = [[None, None] for _ in axes]
        for name, boundary in sides.items():
            bc[axes.index(SIDES[name][0])][SIDES[name][1]] = Dirichlet() if isinstance(boundary, Outflow) else Neumann()
        self._problem = Diffusion(layout, faces=[grid.faces[a] for a in axes], bc=bc)
        A = self._problem.operator
        self._solver = (
            SOR(A, omega, incompatible="project") if solver == "sor" else CG(A, "multigrid", incompatible="project")
        )
        self.volume, self.change = grid.zeros() + 1, grid.zeros()
        """The coefficient in force, and the last solution."""
        self.ghosts = grid.field.exchange(self.change)
        """What fills the ghosts of ``change``, which `solve` leaves to the caller."""
        self._cells = boxes.slices(grid.cells)
        self._volumes = math.prod(grid.sizes[a] for a in axes)
        self._norm = math.sqrt(grid.engine.reduce([np.sum(self._volumes**2)])[0])
        self.iterations = 0

    def lag(self, volume: np.ndarray) -> float:
        """This rank's largest relative difference from the coefficient in force."""
        return float(np.abs(volume[self._cells] / self.volume[self._cells] - 1).max(initial=0))

    def adopt(self, volume: np.ndarray) -> None:
        self.volume[...] = volume
        on_faces = (self._grid.on_faces(volume, axis) for axis in self._grid.axes)
        self._problem.update(k=tuple(k if self._layout.ndim == 3 else k.sum(axis=1) for k in on_faces))

    def solve(self, imbalance: np.ndarray, tolerance: float) -> None:
        """Until the rms of what is left of the imbalance is within the tolerance."""
        b = (imbalance[self._cells] * self._volumes).reshape(self._layout.local_shape)
        result = self._solver.solve(b, out=b, rtol=1e-11, atol=tolerance * self._norm)
        self.iterations += result.iterations
        self.change[self._cells] = b.reshape(self._grid.layout.local_shape)
