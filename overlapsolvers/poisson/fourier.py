"""`FourierPoisson`: a direct solver, by FFTs across the planes and tridiagonal solves along z.

A Fourier transform in x and y turns ``-laplacian(u) + s u = f`` into one equation along z for each mode (kx, ky). Times
the height h[k] of the cells in plane k, it is tridiagonal::

    lower[k] U[k - 1] + (diag[k] + h[k] (s[k] + kx^2 + ky^2)) U[k] + upper[k] U[k + 1] = h[k] F[k]

Here lower, diag and upper are the second difference along z, with its walls. The constructor factors these systems.
Then a solve is:

1. Add the walls' data to f, as sources in the cells beside them.
2. If the blocks are not whole planes, move f to slabs, which are.
3. Multiply each plane by h[k] / (nx ny), and transform it. The divisor is that of the inverse transform.
4. Solve every mode's tridiagonal system, across the ranks.
5. Transform each plane back.
6. If f was moved, move u back to the caller's blocks.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import checks
from ..errors import IncompatibleRHSError, NonFiniteError, SingularError
from ..fft.plans import Planner
from ..files import PathLike
from ..grid.cells import Grid, lost_to_rounding
from ..grid.differences import second_difference
from ..grid.walls import WallPart, walls
from ..layout import arrays
from ..layout.layout import Layout, checked_layout, partition_of
from ..layout.precision import working_dtype
from ..layout.redistribute import Redistribute
from ..options import FixedOptions
from ..runtime.context import Context
from ..runtime.mpi import MPI
from ..runtime.runtime import context_of
from ..tridiagonal.tridiagonal import Tridiagonal, checked_options, singular_systems
from .planes import PlaneTransforms

_VARIES = "s, and the a and b of a Robin wall, must not vary across a plane"


class FourierPoisson(FixedOptions):
    """``-laplacian(u) + s u = f`` on cell centres, periodic in x and y, with walls and any stretching in z.

    Collective, as is `solve`. A layout of two axes is (z, x), but ``bc`` then calls its walls "y-" and "y+".

    Parameters
    ----------
    layout : Layout
        x and y are periodic whatever it says, and z is if it says so. Blocks that are not whole planes are moved to
        slabs and back.
    faces : tuple of arrays, optional
        As for `Diffusion`. x and y must be uniform.
    s : coefficient
        The Helmholtz term: a scalar, or one value for each plane.
    bc : optional
        As for `Diffusion`, for the two walls of z. A `Robin`'s ``a`` and ``b`` must be scalars.
    wavenumbers : {"spectral", "second-order"}
        With ``"second-order"`` this is the exact inverse of the seven-point Laplacian, which `Diffusion` builds.
    dtype : {float64, float32}, optional
    method, incompatible, tuning
        As for `Tridiagonal`.
    effort, wisdom
        As for `FFT`.

    Examples
    --------
    >>> from overlapsolvers import Dirichlet
    >>> poisson = FourierPoisson(Layout((4, 3, 5)), bc={"z+": Dirichlet(8.0)}, effort="estimate")
    >>> poisson.solve(np.zeros((4, 3, 5)))[:, 0, 0].round(12)
    array([1., 3., 5., 7.])
    """

    def __init__(
        self,
        layout: Layout,
        *,
        faces: Any = None,
        s: ArrayLike = 0.0,
        bc: Any = None,
        wavenumbers: str = "spectral",
        dtype: DTypeLike | None = None,
        method: str = "auto",
        incompatible: str = "raise",
        effort: str = "measure",
        wisdom: bool | PathLike | None = True,
        tuning: Mapping[str, int] | None = None,
    ) -> None:
        self.layout = checked_layout(layout)
        runtime = layout.runtime
        ndim = layout.ndim
        with context_of(runtime) as context:
            with context.checking("FourierPoisson") as same:
                if ndim == 1:
                    raise ValueError("layout must have two or three axes: for one, use Tridiagonal")
                periodic = (layout.periodic[0],) + (True,) * (ndim - 1)
                partition = partition_of(layout).with_periodic(periodic)
                self._grid = grid = Grid(partition, faces, even=range(1, ndim))
                self._walls = walls(bc, partition, grid)
                helmholtz = arrays.squeezed(checks.coefficient(s, "s", layout.local_shape))
                s_varies = helmholtz.size > len(helmholtz)
                if s_varies or any(arrays.squeezed(wall.loss).size > 1 for wall in self._walls):
                    raise ValueError(_VARIES)
                planner = Planner(effort, wisdom)
                dtype = None if dtype is None else checks.real_dtype(dtype)
                same.update(layout=partition_of(layout).fingerprint, faces=grid.ends, dtype=dtype, effort=effort)
                options = checked_options(method, incompatible, tuning)
                same.update(options)
                same["wavenumbers"] = checks.one_of(wavenumbers, "wavenumbers", "spectral", "second-order")
            self.dtype = dtype or working_dtype(context.engine, s)
            lower, diag, upper, self._heights = self._coefficients_along_z(context, helmholtz)

            # For steps 2 and 6.
            plane_shape = layout.shape[1:]
            slabs = layout
            self._to_slabs: Redistribute | None = None
            self._from_slabs: Redistribute | None = None
            if (partition_of(layout).lengths[:, 1:] != plane_shape).any():
                slabs = Layout(layout.shape, runtime=runtime)
                self._to_slabs = Redistribute(layout, slabs, dtype=self.dtype)
                self._from_slabs = Redistribute(slabs, layout, dtype=self.dtype)

            # For step 4. The transform of a real plane keeps only the modes with kx >= 0.
            own = slabs.slices[0]
            modes_shape = (*plane_shape[:-1], plane_shape[-1] // 2 + 1)
            start = (own.start,) + (0,) * (ndim - 1)
            local_shape = (own.stop - own.start, *modes_shape)
            modes = Layout.from_local(start, local_shape, periodic=partition.periodic, runtime=runtime)
            one_per_plane = (-1,) + (1,) * (ndim - 1)
            lower = lower[own].reshape(one_per_plane)
            diag = diag[own].reshape(one_per_plane)
            upper = upper[own].reshape(one_per_plane)
            heights = self._heights[own].reshape(one_per_plane)
            spacings = [float(widths.flat[0]) for widths in grid.widths[1:]]
            diag = diag + heights * _squared_wavenumbers(plane_shape, spacings, wavenumbers)
            self._systems = self._factored(context, modes, (lower, diag, upper), options)

            # Without s or a wall that ties u down, the mean mode is singular. Any other is so only by rounding.
            tied_down_here = bool(helmholtz.any()) or any(wall.loss.any() for wall in self._walls)
            tied_down = context.engine.reduce([tied_down_here])[0]
            expected_singular = 0 if tied_down else 1
            if singular_systems(self._systems) > expected_singular:
                planner.warnings.append(f"FourierPoisson: {lost_to_rounding(self.dtype)}")

            # For steps 3 and 5.
            scales = (heights.ravel() / math.prod(plane_shape)).astype(self.dtype)
            self._planes = PlaneTransforms(context, planner, plane_shape, scales)
        planner.warn()

    def centers(self) -> tuple[np.ndarray, ...]:
        """The coordinates of this rank's cell centres, as an open grid. Not collective."""
        return tuple(center.copy() for center in self._grid.centers)

    def solve(self, f: ArrayLike, out: np.ndarray | None = None) -> np.ndarray:
        """This rank's block of u. ``f`` is a block, or is given like a coefficient, and ``out`` may be ``f``.

        If the problem is singular, u has zero arithmetic mean. Collective.
        """
        shape = self.layout.local_shape
        with context_of(self.layout.runtime) as context:
            with context.checking("FourierPoisson.solve"):
                checks.numeric(f, "f", real=self.dtype.kind != "c")
                source = np.broadcast_to(checks.coefficient(f, "f", shape, self.dtype, finite=False), shape)
                checks.check_out(out, shape, self.dtype)
            walls_to_add = [wall for wall in self._walls if wall.inflow.any()]
            if self._to_slabs is not None:
                if walls_to_add:  # their data are in the caller's blocks, so they cannot wait until after the move
                    source = self._with_walls(source, 0, walls_to_add)  # 1
                    walls_to_add = []
                source = self._to_slabs(source)  # 2
            moved = self._to_slabs is not None
            result = np.empty(source.shape, self.dtype) if out is None or moved else out
            if source.size:
                self._planes.forward(source, self._end_planes(source, walls_to_add))  # 1 and 3
            self._solve_along_z(context)  # 4
            self._planes.backward(result)  # 5
            if self._from_slabs is not None:
                return self._from_slabs(result, out)  # 6
            return result

    def _factored(self, context: Context, modes: Layout, diagonals: Sequence[np.ndarray], options: Any) -> Tridiagonal:
        """The factored systems of all modes. Errors are reworded in terms of Poisson's equation. Collective."""
        try:
            with context.as_outermost():
                return Tridiagonal(modes, *diagonals, dtype=self.dtype, **options)
        except SingularError as error:
            cause = f"s or a Robin wall is so negative that it resonates, or the grid is too fine for {self.dtype}"
            raise context.agreed(SingularError(f"FourierPoisson: {cause} ({error})")) from None
        except NonFiniteError as error:
            cause = f"the numbers are too large for {self.dtype}"
            raise context.agreed(NonFiniteError(f"FourierPoisson: {cause} ({error})")) from None

    def _solve_along_z(self, context: Context) -> None:
        """Step 4, in place in the spectrum. Errors are reworded in terms of Poisson's equation. Collective."""
        try:
            with context.as_outermost():
                self._systems.solve(self._planes.spectrum, self._planes.spectrum)
        except NonFiniteError:
            raise context.agreed(NonFiniteError("FourierPoisson.solve: f holds a NaN, or is too large")) from None
        except IncompatibleRHSError:
            raise context.agreed(
                IncompatibleRHSError(
                    "FourierPoisson.solve: the problem is singular, and f lies outside its range: f's integral must "
                    "balance the flux through the walls, or else plan with incompatible='project'"
                )
            ) from None

    def _with_walls(self, planes: np.ndarray, first: int, walls_to_add: list[WallPart]) -> np.ndarray:
        """Step 1 on a copy of ``planes``, which are those of this rank's block from number ``first`` on."""
        planes = planes.copy()
        for wall in walls_to_add:
            if wall.side == 0:
                beside_wall = 0
                height = self._heights[0]
            else:
                beside_wall = self.layout.local_shape[0] - 1
                height = self._heights[-1]
            if first <= beside_wall < first + len(planes):
                planes[beside_wall - first] += wall.inflow[0] / height
        return planes

    def _end_planes(self, slab: np.ndarray, walls_to_add: list[WallPart]) -> np.ndarray:
        """Step 1 on a slab's first and last plane. Only these may lie beside a wall, so only these are copied."""
        ends = np.empty((2, *slab.shape[1:]), self.dtype)
        for end, k in enumerate((0, len(slab) - 1)):
            ends[end] = self._with_walls(slab[k : k + 1], k, walls_to_add)[0]
        return ends

    def _coefficients_along_z(self, context: Context, helmholtz: np.ndarray) -> np.ndarray:
        """Four rows over all of z: the mean mode's lower, diag + h s and upper, and the heights h. Collective."""
        layout = self.layout
        grid = self._grid
        # Each rank fills in its planes, and their negatives. One reduction then gives the largest and the least.
        both_signs = np.full((2, 4, layout.shape[0]), -np.inf)
        if all(layout.local_shape):
            heights = grid.widths[0].ravel()
            to_walls = {wall.side: wall.loss.flat[0] for wall in self._walls}
            conductances = 1 / grid.gaps(0).ravel()
            lower, diag, upper = second_difference(conductances, 0, layout.local_shape[0], to_walls)
            mine = both_signs[0, :, layout.slices[0]]
            mine[0] = lower
            mine[1] = diag + helmholtz.ravel() * heights
            mine[2] = upper
            mine[3] = heights
            both_signs[1, :, layout.slices[0]] = -mine
        largest, minus_least = context.engine.reduce(both_signs, MPI.MAX)
        if not np.array_equal(largest, -minus_least):  # ranks that share a plane differ
            raise context.agreed(ValueError(f"FourierPoisson: {_VARIES}"))
        return largest


def _squared_wavenumbers(plane_shape: tuple[int, ...], spacings: list[float], wavenumbers: str) -> np.ndarray:
    """kx^2 + ky^2 for each mode of a real plane's transform.

    A mode of c cycles per cell, on cells of width d, has k = 2 pi c / d. To second differences, k = 2 sin(pi c) / d.
    """
    frequencies = [np.fft.fftfreq(cells) for cells in plane_shape[:-1]]
    frequencies.append(np.fft.rfftfreq(plane_shape[-1]))
    total = np.zeros(())
    for cycles, spacing in zip(frequencies, spacings, strict=True):
        half_angle = np.pi * cycles
        k = 2 * (np.sin(half_angle) if wavenumbers == "second-order" else half_angle) / spacing
        total = np.add.outer(total, k**2)
    return total
