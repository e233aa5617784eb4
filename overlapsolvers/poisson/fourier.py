"""`FourierPoisson`: a direct solver, by FFTs across the planes and tridiagonal solves along z."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import checks
from ..boxes import span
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
from ..runtime.work import Work
from ..tridiagonal.tridiagonal import Tridiagonal, checked_options, singular_systems

_VARIES = "s, and the a and b of a Robin wall, must not vary across a plane"


class FourierPoisson(FixedOptions):
    """``-laplacian(u) + s u = f`` on cell centres, periodic in x and y, with walls and any stretching in z.

    Collective, as is `solve`. A layout of two axes is (z, x).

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
        runtime, ndim = layout.runtime, layout.ndim
        with context_of(runtime) as context:
            with context.checking("FourierPoisson") as same:
                if ndim == 1:
                    raise ValueError("layout must have two or three axes: for one, use Tridiagonal")
                view = partition_of(layout).with_periodic((layout.periodic[0], *[True] * (ndim - 1)))
                self._grid = grid = Grid(view, faces, even=range(1, ndim))
                self._walls = walls(bc, view, grid)
                sink = arrays.squeezed(checks.coefficient(s, "s", layout.local_shape))
                if sink.size > len(sink) or any(arrays.squeezed(wall.loss).size > 1 for wall in self._walls):
                    raise ValueError(_VARIES)
                planner = Planner(effort, wisdom)
                dtype = None if dtype is None else checks.real_dtype(dtype)
                same.update(layout=partition_of(layout).fingerprint, faces=grid.ends, dtype=dtype, effort=effort)
                same.update(options := checked_options(method, incompatible, tuning))
                same["wavenumbers"] = checks.one_of(wavenumbers, "wavenumbers", "spectral", "second-order")
            self.dtype = dtype or working_dtype(context.engine, s)
            lower, diag, upper, self._heights = self._along_z(context, sink)

            self._moves = None
            slabs = layout
            if (partition_of(layout).lengths[:, 1:] != layout.shape[1:]).any():
                slabs = Layout(layout.shape, runtime=runtime)
                self._moves = (
                    Redistribute(layout, slabs, dtype=self.dtype),
                    Redistribute(slabs, layout, dtype=self.dtype),
                )
            own, plane = slabs.slices[0], layout.shape[1:]
            modes = (*plane[:-1], plane[-1] // 2 + 1)
            waves = Layout.from_local(
                (own.start, *[0] * (ndim - 1)), (own.stop - own.start, *modes), periodic=view.periodic, runtime=runtime
            )
            lower, diag, upper, heights = (
                c[own].reshape(-1, *[1] * (ndim - 1)) for c in (lower, diag, upper, self._heights)
            )
            diag = diag + heights * _squares(plane, [float(w.flat[0]) for w in grid.widths[1:]], wavenumbers)
            self._systems = self._factored(context, waves, (lower, diag, upper), options)
            regular = context.engine.reduce([bool(sink.any()) or any(wall.loss.any() for wall in self._walls)])[0]
            if singular_systems(self._systems) > (0 if regular else 1):
                planner.warnings.append(f"FourierPoisson: {lost_to_rounding(self.dtype)}")
            self._own, self._scales = own, (heights / math.prod(plane)).astype(self.dtype)

            complex_dtype = np.result_type(self.dtype, np.complex64)
            self._spectrum = context.engine.zeros(waves.local_shape, complex_dtype)

            def planes() -> list[tuple[Any, ...]]:
                buffers = [
                    (context.engine.zeros(plane, self.dtype), context.engine.zeros(modes, complex_dtype))
                    for _ in range(context.engine.slots)
                ]
                return [(*pair, *planner.pair(*pair, axes=tuple(range(ndim - 1)))) for pair in buffers]

            self._planes = planner.plan(context, planes)
        planner.warn()

    def centers(self) -> tuple[np.ndarray, ...]:
        """The coordinates of this rank's cell centres, as an open grid. Not collective."""
        return tuple(center.copy() for center in self._grid.centers)

    def solve(self, f: ArrayLike, out: np.ndarray | None = None) -> np.ndarray:
        """This rank's block of u. ``f`` is a block, or is given like a coefficient, and ``out`` may be ``f``.

        If the problem is singular, u has zero arithmetic mean.
        """
        shape = self.layout.local_shape
        with context_of(self.layout.runtime) as context:
            with context.checking("FourierPoisson.solve"):
                source = np.broadcast_to(checks.coefficient(f, "f", shape, self.dtype, finite=False), shape)
                checks.check_out(out, shape, self.dtype)
            inflows = [wall for wall in self._walls if wall.inflow.any()]
            if self._moves:
                source = self._moves[0](self._with_walls(source, 0, inflows) if inflows else source)
                inflows = []
            result = np.empty(source.shape, self.dtype) if out is None or self._moves else out

            def forward(k: int, space: np.ndarray, wave: np.ndarray, execute: Any, _: Any) -> None:
                plane = (
                    self._with_walls(source[k : k + 1], k, inflows) if k in (0, len(source) - 1) else source[k : k + 1]
                )
                with np.errstate(all="ignore"):
                    np.multiply(plane[0], self._scales[k], out=space)
                execute()
                self._spectrum[k] = wave

            def backward(k: int, space: np.ndarray, wave: np.ndarray, _: Any, execute: Any) -> None:
                wave[...] = self._spectrum[k]
                execute()
                result[k] = space

            context.engine.compute(self._over_planes("fft", forward))
            self._solve_along_z(context)
            context.engine.compute(self._over_planes("inverse fft", backward))
            return self._moves[1](result, out) if self._moves else result

    def _factored(self, context: Context, waves: Layout, diagonals: Sequence[np.ndarray], options: Any) -> Tridiagonal:
        try:
            with context.checked():
                return Tridiagonal(waves, *diagonals, dtype=self.dtype, **options)
        except SingularError as error:
            cause = f"s or a Robin wall is so negative that it resonates, or the grid is too fine for {self.dtype}"
            raise context.agreed(SingularError(f"FourierPoisson: {cause} ({error})")) from None
        except NonFiniteError as error:
            cause = f"the numbers are too large for {self.dtype}"
            raise context.agreed(NonFiniteError(f"FourierPoisson: {cause} ({error})")) from None

    def _solve_along_z(self, context: Context) -> None:
        try:
            with context.checked():
                self._systems.solve(self._spectrum, self._spectrum)
        except NonFiniteError:
            raise context.agreed(NonFiniteError("FourierPoisson.solve: f holds a NaN, or is too large")) from None
        except IncompatibleRHSError:
            raise context.agreed(
                IncompatibleRHSError(
                    "FourierPoisson.solve: the problem is singular, and f lies outside its range: f's integral must "
                    "balance the flux through the walls, or else plan with incompatible='project'"
                )
            ) from None

    def _with_walls(self, planes: np.ndarray, first: int, inflows: list[WallPart]) -> np.ndarray:
        """Planes of this rank's block from ``first`` on, with the walls' data as sources in the cells beside them."""
        planes = planes.copy()
        for wall in inflows:
            if 0 <= (k := wall.side * (self.layout.local_shape[0] - 1) - first) < len(planes):
                planes[k] += wall.inflow[0] / self._heights[-wall.side]
        return planes

    def _over_planes(self, name: str, each: Any) -> Work:
        def run(part: int, parts: int, slot: int) -> None:
            for k in range(*span(len(self._spectrum), part, parts)):
                each(k, *self._planes[slot])

        return Work(name, run, 8 * self._spectrum.size)

    def _along_z(self, context: Context, sink: np.ndarray) -> np.ndarray:
        """For all of z: the three diagonals of the mean mode, each row times its cell's height, and the heights."""
        layout, grid = self.layout, self._grid
        bounds = np.full((2, 4, layout.shape[0]), -np.inf)
        if all(layout.local_shape):
            cells, heights = layout.local_shape[0], grid.widths[0].ravel()
            to_walls = {wall.side: wall.loss.flat[0] for wall in self._walls}
            lower, diag, upper = second_difference(1 / grid.gaps(0).ravel(), 0, cells, to_walls)
            mine = bounds[0, :, layout.slices[0]]
            mine[0], mine[1], mine[2], mine[3] = lower, diag + sink.ravel() * heights, upper, heights
            bounds[1, :, layout.slices[0]] = -mine
        high, low = context.engine.reduce(bounds, MPI.MAX)
        if not np.array_equal(high, -low):  # ranks that share a plane differ
            raise context.agreed(ValueError(f"FourierPoisson: {_VARIES}"))
        return high


def _squares(plane: tuple[int, ...], spacings: list[float], wavenumbers: str) -> np.ndarray:
    """kx^2 + ky^2 for each mode of a real transform."""
    frequencies = [*map(np.fft.fftfreq, plane[:-1]), np.fft.rfftfreq(plane[-1])]
    turn = np.sin if wavenumbers == "second-order" else np.asarray
    return sum(
        np.ix_(*((2 * turn(np.pi * cycles) / h) ** 2 for cycles, h in zip(frequencies, spacings, strict=True))),
        np.zeros(()),
    )
