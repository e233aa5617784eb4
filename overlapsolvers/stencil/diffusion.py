"""`Diffusion`: a finite-volume discretisation that builds a `Stencil`."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import checks
from ..grid.cells import Grid, lost_to_rounding
from ..grid.differences import both_sides, second_difference
from ..grid.walls import WallPart, walls
from ..layout import arrays
from ..layout.layout import Layout, checked_layout, partition_of
from ..layout.neighbours import with_neighbours
from ..layout.precision import working_dtype
from ..options import FixedOptions
from ..runtime.context import Context
from ..runtime.runtime import context_of
from .stencil import Stencil


class Diffusion(FixedOptions):
    """``-div(k grad u) + s u = f`` on the centres of Cartesian cells, to second order. Collective.

    Parameters
    ----------
    layout : Layout
        One point for each cell.
    faces : tuple of arrays, optional
        For each axis, all its face positions, or None for equal cells in [0, 1].
    k : coefficient, or tuple of coefficients
        The conductivity in each cell, of which faces take the harmonic mean. Or a tuple with, for each axis,
        its value on the faces of this rank's cells: one more than the cells along that axis.
    s : coefficient
    bc : optional
        `Dirichlet`, `Neumann` or `Robin` conditions: one for all walls; a dictionary such as
        ``{"x-": ..., "z": ...}``; or for each axis one, or a (low, high) pair. By default zero Dirichlet.
    dtype : {float64, float32}, optional
        By default that of the arrays in ``k`` and ``s``, or else double.

    Attributes
    ----------
    operator : Stencil
        It is symmetric, because each row is multiplied by its cell's volume.

    Examples
    --------
    >>> from overlapsolvers import SOR, Dirichlet
    >>> problem = Diffusion(Layout(4), bc={"x+": Dirichlet(8.0)})
    >>> SOR(problem.operator).solve(problem.rhs(0.0)).x.round(6)
    array([1., 3., 5., 7.])
    """

    _FIXED = ("operator",)
    _REMEDY = "call update(), or make a new one"

    def __init__(
        self,
        layout: Layout,
        *,
        faces: Any = None,
        k: Any = 1.0,
        s: Any = 0.0,
        bc: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.layout = checked_layout(layout)
        with context_of(layout.runtime) as context:
            with context.checking("Diffusion") as same:
                self._grid = Grid(partition_of(layout), faces)
                conductivity, self._s, self._walls = (
                    self._checked_k(k),
                    self._checked_s(s),
                    walls(bc, partition_of(self.layout), self._grid),
                )
                same.update(
                    faces=self._grid.ends,
                    k="per face" if isinstance(conductivity, list) else "per cell",
                    dtype=None if dtype is None else checks.real_dtype(dtype),
                )
            self.dtype = same["dtype"] or working_dtype(
                context.engine, s, *(k if isinstance(conductivity, list) else [k])
            )
            self._k = self._on_faces(conductivity)
            self.operator = Stencil(
                layout, *self._coefficients(context, "Diffusion", self._k, self._s, self._walls), dtype=self.dtype
            )
        self._warn_if_lost(stacklevel=4)  # past the wrapper of FixedOptions

    def centers(self) -> tuple[np.ndarray, ...]:
        """The coordinates of this rank's cell centres, as an open grid. Not collective."""
        return tuple(center.copy() for center in self._grid.centers)

    def rhs(self, f: Any) -> np.ndarray:
        """The right-hand side for a source ``f``, given like a coefficient, with the walls' data. Collective."""
        with context_of(self.layout.runtime) as context, context.checking("Diffusion.rhs"):
            source = checks.coefficient(f, "f", self.layout.local_shape)
        b = np.empty(self.layout.local_shape, self.dtype)
        np.multiply(source, self._grid.volume(), out=b)
        for wall in self._walls:
            b[wall.cells] += self._through(wall, self._k) * wall.inflow
        return b

    def update(self, *, k: Any = None, s: Any = None, bc: Any = None) -> None:
        """Replace what is given, in `operator` too. A new ``bc`` replaces every wall's condition. Collective."""
        with context_of(self.layout.runtime) as context:
            with context.checking("Diffusion.update") as same:
                conductivity = None if k is None else self._checked_k(k)
                sink = self._s if s is None else self._checked_s(s)
                sides = self._walls if bc is None else walls(bc, partition_of(self.layout), self._grid)
                same["k"] = k if k is None else "per face" if isinstance(conductivity, list) else "per cell"
            on_faces = self._k if conductivity is None else self._on_faces(conductivity)
            self.operator.update(*self._coefficients(context, "Diffusion.update", on_faces, sink, sides))
            self._k, self._s, self._walls = on_faces, sink, sides
        self._warn_if_lost(stacklevel=3)

    def _warn_if_lost(self, stacklevel: int) -> None:
        """Outside the runtime's call, as a warning may be set to raise."""
        if not self.operator.singular:
            return
        leaks = any((self._through(wall, self._k) * wall.loss).any() for wall in self._walls)
        with context_of(self.layout.runtime) as context:
            lost = context.engine.reduce([all(self.layout.local_shape) and bool(leaks or self._s.any())])[0]
        if lost:
            warnings.warn(f"Diffusion: {lost_to_rounding(self.dtype)}", RuntimeWarning, stacklevel=stacklevel)

    def _checked_k(self, k: Any) -> np.ndarray | list[np.ndarray]:
        shape = self.layout.local_shape
        checked: np.ndarray | list[np.ndarray]
        if isinstance(k, tuple) or (
            isinstance(k, list) and len(k) == len(shape) and any(isinstance(c, np.ndarray) for c in k)
        ):
            checked = [
                arrays.squeezed(
                    checks.coefficient(value, f"k[{axis}]", (*shape[:axis], shape[axis] + 1, *shape[axis + 1 :]))
                ).copy()
                for axis, value in enumerate(checks.per_axis(k, "k", len(shape)))
            ]
        else:
            checked = checks.coefficient(k, "k", shape)
        if any((part < 0).any() for part in (checked if isinstance(checked, list) else [checked])):
            raise ValueError("k must not be negative")
        return checked

    def _checked_s(self, s: Any) -> np.ndarray:
        return arrays.squeezed(checks.coefficient(s, "s", self.layout.local_shape)).copy()

    def _on_faces(self, k: np.ndarray | list[np.ndarray]) -> list[np.ndarray]:
        if isinstance(k, list):
            return k
        on_faces = []
        for axis, widths in enumerate(self._grid.padded_widths):
            cells = with_neighbours(context_of(self.layout.runtime).engine, partition_of(self.layout), k, axis)
            (k0, k1), (h0, h1) = (both_sides(array, axis) for array in (cells, widths))
            if cells.shape[axis] == 1:
                on_faces.append(cells.copy())
                continue
            with np.errstate(divide="ignore"):
                # Equal neighbours keep their value exactly, as they do on a rank where k is constant.
                on_faces.append(np.where(k0 == k1, k0, (h0 + h1) / (h0 / k0 + h1 / k1)))
        return on_faces

    def _through(self, wall: WallPart, k: list[np.ndarray]) -> np.ndarray:
        """What turns du/dn at a wall into a flux."""
        return k[wall.axis][wall.cells] * self._grid.area(wall.axis)

    def _coefficients(
        self, context: Context, name: str, k: list[np.ndarray], s: np.ndarray, own_walls: list[WallPart]
    ) -> tuple[Any, list[Any], list[Any]]:
        layout, grid = self.layout, self._grid
        center: Any = 1.0
        lower: list[Any] = [0.0] * layout.ndim
        upper: list[Any] = [0.0] * layout.ndim
        with context.checking(name, agree=True), np.errstate(over="ignore", invalid="ignore"):
            if all(layout.local_shape):
                center = s * grid.volume()
                for axis, length in enumerate(layout.local_shape):
                    if layout.periodic[axis] and layout.shape[axis] == 1:
                        continue  # a cell exchanges nothing with itself
                    conductance = k[axis] * (grid.area(axis) / grid.gaps(axis))
                    to_walls = {
                        wall.side: self._through(wall, k) * wall.loss for wall in own_walls if wall.axis == axis
                    }
                    lower[axis], diag, upper[axis] = second_difference(conductance, axis, length, to_walls)
                    center = center + diag
                checks.coefficient(center, "the operator", layout.local_shape, self.dtype)
        return center, lower, upper
