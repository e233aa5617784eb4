"""`FourierPoisson`: a direct solver, by FFTs across the planes and tridiagonal solves along z."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..layout import arrays
from ..layout.layout import Layout, checked_layout
from ..layout.precision import working_dtype
from ..layout.redistribute import Redistribute
from ..runtime.calls import Calls
from ..runtime.engine import Work, span
from ..runtime.files import PathLike
from ..runtime.mpi import MPI
from ..runtime.options import FixedOptions
from ..stencil.grid import Grid, lost_to_rounding
from ..stencil.walls import WallPart, walls
from ..tridiagonal.tridiagonal import Tridiagonal, checked_options
from .plans import Planner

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
        with runtime._calls as call:
            with call.checking("FourierPoisson") as same:
                if ndim == 1:
                    raise ValueError("layout must have two or three axes: for one, use Tridiagonal")
                view = layout._with_periodic((layout.periodic[0], *[True] * (ndim - 1)))
                self._grid = grid = Grid(view, faces, even=range(1, ndim))
                self._walls = walls(bc, view, grid)
                sink = arrays.squeezed(arrays.coefficient(s, "s", layout.local_shape))
                if sink.size > len(sink) or any(arrays.squeezed(wall.loss).size > 1 for wall in self._walls):
                    raise ValueError(_VARIES)
                planner = Planner(effort, wisdom)
                dtype = None if dtype is None else arrays.real_dtype(dtype)
                same.update(layout=layout._identity, faces=grid.ends, dtype=dtype, effort=effort)
                same.update(options := checked_options(method, incompatible, tuning))
                same["wavenumbers"] = arrays.one_of(wavenumbers, "wavenumbers", "spectral", "second-order")
            self.dtype = dtype or working_dtype(call.engine, s)
            lower, diag, upper, self._heights = self._along_z(call, sink)

            self._moves = None
            slabs = layout
            if (np.diff(layout._table)[:, 1:, 0] != layout.shape[1:]).any():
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
            with _reworded(call, self._why_not_factored):
                self._systems = Tridiagonal(waves, lower, diag, upper, dtype=self.dtype, **options)
            regular = call.engine.reduce([bool(sink.any()) or any(wall.loss.any() for wall in self._walls)])[0]
            if self._systems._singular and self._systems._singular.count > (0 if regular else 1):
                planner.warnings.append(f"FourierPoisson: {lost_to_rounding(self.dtype)}")
            self._own, self._scales = own, (heights / math.prod(plane)).astype(self.dtype)

            complex_dtype = np.result_type(self.dtype, np.complex64)
            self._spectrum = call.engine.zeros(waves.local_shape, complex_dtype)

            def planes() -> list[tuple[Any, ...]]:
                buffers = [
                    (call.engine.zeros(plane, self.dtype), call.engine.zeros(modes, complex_dtype))
                    for _ in range(call.engine.slots)
                ]
                return [(*pair, *planner.pair(*pair, axes=tuple(range(ndim - 1)))) for pair in buffers]

            self._planes = planner.plan(call, planes)
        planner.warn()

    def centers(self) -> tuple[np.ndarray, ...]:
        """The coordinates of this rank's cell centres, as an open grid. Not collective."""
        return tuple(center.copy() for center in self._grid.centers)

    def solve(self, f: ArrayLike, out: np.ndarray | None = None) -> np.ndarray:
        """This rank's block of u. ``f`` is a block, or is given like a coefficient, and ``out`` may be ``f``.

        If the problem is singular, u has zero arithmetic mean.
        """
        shape = self.layout.local_shape
        with self.layout.runtime._calls as call:
            with call.checking("FourierPoisson.solve"):
                source = np.broadcast_to(arrays.coefficient(f, "f", shape, self.dtype, finite=False), shape)
                arrays.check_out(out, shape, self.dtype)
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

            call.engine.compute(self._over_planes("fft", forward))
            with _reworded(call, self._why_not_solved):
                self._systems.solve(self._spectrum, self._spectrum)
            call.engine.compute(self._over_planes("inverse fft", backward))
            return self._moves[1](result, out) if self._moves else result

    def _why_not_factored(self, error: ValueError) -> str:
        return (
            "FourierPoisson: s or a Robin wall is so negative that it resonates, "
            f"or the grid is too fine or the numbers too large for {self.dtype} ({error})"
        )

    def _why_not_solved(self, error: ValueError) -> str:
        if self.layout.runtime._engine.reduce([not np.isfinite(self._spectrum).all()])[0]:
            return "FourierPoisson.solve: f holds a NaN, or is too large"
        return (
            "FourierPoisson.solve: the problem is singular, and f lies outside its range: f's integral must balance "
            "the flux through the walls, or else plan with incompatible='project'"
        )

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

    def _along_z(self, call: Calls, sink: np.ndarray) -> np.ndarray:
        """For all of z: the three diagonals of the mean mode, each row times its cell's height, and the heights."""
        layout, grid = self.layout, self._grid
        bounds = np.full((2, 4, layout.shape[0]), -np.inf)
        if all(layout.local_shape):
            lower, diag, upper, heights = mine = bounds[0, :, layout.slices[0]]
            padded = np.broadcast_to(grid.padded_widths[0].ravel(), len(heights) + 2)
            heights[:], conductance = padded[1:-1], 2 / (padded[1:] + padded[:-1])
            lower[:], upper[:] = -conductance[:-1], -conductance[1:]
            for wall in self._walls:
                conductance[-wall.side] = wall.loss.flat[0]
            diag[:] = conductance[:-1] + conductance[1:] + sink.ravel() * heights
            bounds[1, :, layout.slices[0]] = -mine
        high, low = call.engine.reduce(bounds, MPI.MAX)
        if not np.array_equal(high, -low):  # ranks that share a plane differ
            raise call.agreed(ValueError(f"FourierPoisson: {_VARIES}"))
        return high


@contextlib.contextmanager
def _reworded(call: Calls, message: Callable[[ValueError], str]) -> Iterator[None]:
    """Have `Tridiagonal` check its input, and put what all ranks then raise in the caller's terms."""
    try:
        with call.checked():
            yield
    except ValueError as error:
        if call.broken:
            raise
        raise call.agreed(ValueError(message(error))) from None


def _squares(plane: tuple[int, ...], spacings: list[float], wavenumbers: str) -> np.ndarray:
    """kx^2 + ky^2 for each mode of a real transform."""
    frequencies = [*map(np.fft.fftfreq, plane[:-1]), np.fft.rfftfreq(plane[-1])]
    turn = np.sin if wavenumbers == "second-order" else np.asarray
    return sum(
        np.ix_(*((2 * turn(np.pi * cycles) / h) ** 2 for cycles, h in zip(frequencies, spacings, strict=True))),
        np.zeros(()),
    )
