"""`Stencil`: a three-, five- or seven-point operator."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..layout import arrays, boxes
from ..layout.checkerboard import BLACK, RED, Checkerboard, over_boxes
from ..layout.ghosts import extended, open_sides
from ..layout.layout import Layout, checked_layout
from ..layout.precision import working_dtype
from ..layout.vectors import Product, multiplier
from ..runtime.calls import Calls
from ..runtime.options import FixedOptions
from . import kernels
from .coefficients import Coefficients
from .survey import survey


class Stencil(FixedOptions):
    """``(A @ x)[i] = center[i] x[i] + sum over axes a of lower[a][i] x[i - e_a] + upper[a][i] x[i + e_a]``.

    Beyond an edge that is not periodic, x is zero. Collective, as are its methods.

    Parameters
    ----------
    layout : Layout
    center : coefficient
        A scalar, or an array with the layout's number of axes, each of extent 1 or the local length.
        Coefficients are copied, and one that is constant is not stored as an array.
    lower, upper : tuple of coefficients
        One for each axis. A single scalar stands for all axes.
    dtype : {float64, float32}, optional
        The working precision. By default that of the array coefficients, or else double.

    Attributes
    ----------
    layout : Layout
    dtype : numpy.dtype

    Examples
    --------
    >>> A = Stencil(Layout(4), center=2.0, lower=-1.0, upper=-1.0)
    >>> A @ [1, 4, 9, 16]
    array([-2., -2., -2., 23.])
    """

    _REMEDY = "call update(), or make a new one"

    def __init__(
        self, layout: Layout, center: ArrayLike, lower: Any, upper: Any, *, dtype: DTypeLike | None = None
    ) -> None:
        self.layout = checked_layout(layout)
        with layout.runtime._calls as call:
            with call.checking("Stencil") as same:
                given = self._listed(center, lower, upper)
                if any(value is None for value in given):
                    raise TypeError("center, lower and upper must be numbers or arrays, not None")
                same["dtype"] = None if dtype is None else arrays.real_dtype(dtype)
            self.dtype = (
                arrays.real_dtype(dtype) if dtype is not None else working_dtype(call.engine, *given, real=True)
            )
            self._storage = Checkerboard(layout, self.dtype)
            self._coefficients = Coefficients(self._storage)
            self._store(call, "Stencil", given)

    @property
    def singular(self) -> bool:
        """Whether all rows sum to zero, so that a solution is fixed only up to a constant. Not collective."""
        return self._survey.singular

    def update(self, center: ArrayLike | None = None, lower: Any = None, upper: Any = None) -> None:
        """Replace the coefficients that are given. Solvers built on this operator follow at their next call."""
        with self.layout.runtime._calls as call:
            with call.checking("Stencil.update"):
                given = self._listed(center, lower, upper)
            self._store(call, "Stencil.update", given)

    def __matmul__(self, x: ArrayLike) -> np.ndarray:
        with self.layout.runtime._calls as call:
            with call.checking("Stencil @ x"):
                block = arrays.clean(x, "x", self.layout.local_shape, self.dtype)
            return self._multiplier(block)

    @functools.cached_property
    def _multiplier(self) -> Callable[[np.ndarray], np.ndarray]:
        return multiplier(self._storage, self._product)

    def _product(self, source: np.ndarray, target: np.ndarray) -> Product:
        board, coefficients = self._storage, self._coefficients

        def run(table: np.ndarray) -> float:
            return kernels.multiply(source, target, *coefficients.arguments, table)

        boundary, interior = boxes.peel(board.box, open_sides(self.layout, 1))
        works = over_boxes("interior", [interior], run), over_boxes("boundary", boundary, run)
        return Product(board.engine, board.exchange(source, RED, BLACK), *works)

    def _diagonal(self) -> np.ndarray:
        return self._stored(0)

    def _check_center(self, call: Calls, solver: str) -> None:
        zero = self._survey.zero_diagonal
        if zero is not None and not (self.singular and max(self.layout.shape) == 1):
            raise call.agreed(ValueError(f"{solver} divides by center, which is zero at point {zero}"))

    def _listed(self, center: Any, lower: Any, upper: Any) -> list[Any]:
        ndim = self.layout.ndim
        return [center, *arrays.per_axis(lower, "lower", ndim), *arrays.per_axis(upper, "upper", ndim)]

    def _stored(self, position: int) -> np.ndarray:
        """The coefficient at a position of `_listed`."""
        ndim = self.layout.ndim
        side, axis = divmod(position - 1, ndim)
        return self._coefficients.load(position and 1 + side + 2 * (2 if axis == ndim - 1 else axis))

    def _store(self, call: Calls, name: str, given: Sequence[Any]) -> None:
        layout, ndim = self.layout, self.layout.ndim
        names = ["center", *(f"{side}[{axis}]" for side in ("lower", "upper") for axis in range(ndim))]
        with call.checking(name):
            values = [
                self._stored(n)
                if value is None
                else arrays.coefficient(value, names[n], layout.local_shape, self.dtype)
                for n, value in enumerate(given)
            ]
        center, lower, upper = values[0], values[1 : 1 + ndim], values[1 + ndim :]
        self._coefficients.store(center, lower, upper)
        self._survey = survey(layout, center, lower, upper)
        self._version = object()

    def _mirrored(self, rtol: float) -> tuple[list[np.ndarray], list[np.ndarray]] | None:
        """The transpose's lower and upper, or None if they are this operator's."""
        layout, ndim = self.layout, self.layout.ndim
        lower, upper, differs = [], [], False
        for axis, (length, sides) in enumerate(zip(layout.local_shape, open_sides(layout, 1), strict=True)):
            low, high = self._stored(1 + axis), self._stored(1 + ndim + axis)
            lower.append(arrays.window(extended(layout, high, axis), axis, 0, length))
            upper.append(arrays.window(extended(layout, low, axis), axis, 2, length + 2))
            if (coupled := length - 1 + sides[1]) > 0 and all(layout.local_shape):
                mine, theirs = (arrays.window(c, axis, 0, coupled) for c in (high, upper[-1]))
                differs |= not np.allclose(mine, theirs, rtol=rtol, atol=0)
        return (lower, upper) if layout.runtime._engine.reduce([differs])[0] else None

    def _transposed(self) -> Stencil | None:
        """The transpose, in double precision, or None if it is this operator."""
        sides = self._mirrored(4 * float(np.finfo(self.dtype).eps))
        return sides and Stencil(self.layout, self._stored(0), *sides, dtype=np.float64)


def checked_stencil(A: object) -> Stencil:
    if not isinstance(A, Stencil):
        hint = ": pass its .operator" if hasattr(A, "operator") else ""
        raise TypeError(f"A must be a Stencil, not {type(A).__name__}{hint}")
    return A
