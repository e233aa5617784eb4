"""The pressure equation: the Poisson equation of the projection, whose coefficient is the specific volume 1 / rho.

Its unknown is a correction, and not the whole pressure. The coefficient may then lag a little behind the gas, which
spares most of the updates of the operator. A steady flow is still exact, as its correction is zero.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ... import boxes
from ...grid.conditions import Dirichlet, Neumann
from ...krylov.classic import ClassicCG
from ...layout.layout import Layout
from ...linalg.core import Core
from ...linalg.matrix import operator_of
from ...linalg.stopping import Tolerance
from ...multigrid.hierarchy import VCycle
from ...runtime.runtime import context_of
from ...runtime.work import Work
from ...stencil.diffusion import Diffusion
from ...stencil.sor import RedBlackSOR
from . import cell_kernels
from .boundaries import SIDES, Outflow
from .grid import ThermalGrid
from .options import ThermalOptions

MAX_LAG = 0.01
"""The relative difference from the gas's specific volume, in any cell, above which the coefficient is renewed."""


class PressureEquation:
    """``-div(coefficient grad correction) = imbalance``. The constructor is collective.

    The correction is zero at an `Outflow`, and has no gradient through any other side. ``imbalance`` and
    ``specific_volume`` are the flow's fields, which `solve` and `lags` read.
    """

    def __init__(
        self, grid: ThermalGrid, options: ThermalOptions, imbalance: np.ndarray, specific_volume: np.ndarray
    ) -> None:
        self._grid = grid
        axes = grid.axes.tolist()
        self._layout = Layout.from_local(
            [grid.layout.slices[axis].start for axis in axes],
            [grid.layout.local_shape[axis] for axis in axes],
            periodic=[grid.layout.periodic[axis] for axis in axes],
            runtime=grid.layout.runtime,
        )
        """The grid's layout, without y if the flow is two-dimensional."""
        bc: list[list[Any]] = [[None, None] for _ in axes]
        for name, boundary in options.bc.items():
            axis, end = SIDES[name]
            bc[axes.index(axis)][end] = Dirichlet() if isinstance(boundary, Outflow) else Neumann()
        self._problem = Diffusion(self._layout, faces=[grid.faces[axis] for axis in axes], bc=bc)
        A, context = operator_of(self._problem.operator), context_of(grid.layout.runtime)
        method = RedBlackSOR(A, options.omega) if options.solver == "sor" else ClassicCG(A, VCycle(A, may_round=True))
        remedy = "Try the other solver, or a shorter step"
        self._solver = Core(context, "ThermalFlow's pressure solver", remedy, method, project=True)
        self.coefficient = grid.zeros() + 1
        """The specific volume that the operator was last made from."""
        self.correction = grid.zeros()
        """The last solution: the change in p, times the step."""
        self.exchange = grid.field.exchange(self.correction)
        """What fills the ghosts of ``correction``. `solve` leaves that to the caller, who can hide it."""
        self.iterations = 0
        self._cells = boxes.slices(grid.cells)
        widths = [grid.widths[axis] if axis in axes else np.ones(grid.shape[axis]) for axis in range(3)]
        cell_volumes = math.prod(grid.sizes[axis] for axis in axes)
        self._norm_of_volumes = math.sqrt(grid.engine.sum(np.sum(cell_volumes**2)))

        # Each row of the operator is an integral over a cell, so the right-hand side and the tolerance are too.
        self._block = np.zeros(grid.layout.local_shape)
        """The right-hand side."""
        self._solution = np.zeros(self._layout.local_shape)
        first_cell = tuple(start for start, _ in grid.cells)
        arguments: tuple[Any, ...] = imbalance, tuple(widths), first_cell, self._block
        self._right_hand_side = Work("integrate", cell_kernels.integrate, arguments, over=[grid.cells])
        arguments = specific_volume, self.coefficient, MAX_LAG
        self._lagging = Work("lag", cell_kernels.lagging, arguments, over=[grid.cells])

    def lags(self) -> bool:
        """Whether the coefficient is too far from the specific volume in any of this rank's cells. Not collective."""
        return any(self._grid.engine.compute(self._lagging))

    def set_coefficient(self, specific_volume: np.ndarray) -> None:
        """Make the operator again from a specific volume, whose ghosts must be filled. Collective."""
        self.coefficient[...] = specific_volume
        on_faces = [self._grid.on_faces(specific_volume, axis) for axis in self._grid.axes]
        if self._layout.ndim == 2:
            on_faces = [k.sum(axis=1) for k in on_faces]  # drops y, which has one cell, or none on an empty rank
        self._problem.update(k=tuple(on_faces))

    def solve(self, tolerance: float) -> bool:
        """Set ``correction``, so that the rms of the imbalance that it leaves is within the tolerance. Collective.

        If the imbalance is within it already, as near a steady state, this returns False and does nothing.
        """
        engine = self._grid.engine
        atol = tolerance * self._norm_of_volumes
        if 0 < math.sqrt(engine.sum(sum(engine.compute(self._right_hand_side)))) <= atol:
            return False
        b = self._block.reshape(self._layout.local_shape)
        # As a call inside another, this is not ended by Ctrl-C.
        with context_of(self._layout.runtime), np.errstate(all="ignore"):
            result, _ = self._solver.solve(b, None, Tolerance(rtol=1e-11, atol=atol), self._solution)
        self.iterations += result.iterations
        self.correction[self._cells] = result.x.reshape(self._block.shape)
        return True
