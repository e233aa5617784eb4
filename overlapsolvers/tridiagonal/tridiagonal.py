"""`Tridiagonal`: one system along an axis for each position on the others, factored once.

This file checks and converts the arguments. ``core.py`` does the work, and ``textbook/tdma.py`` is its plain twin.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import checks
from ..errors import SingularError
from ..layout import arrays
from ..layout.layout import Layout, checked_layout, partition_of
from ..options import FixedOptions
from ..runtime.context import Context
from ..runtime.runtime import context_of
from .core import TridiagonalCore
from .thomas import NAMES


def checked_options(method: Any, incompatible: Any, tuning: Any) -> dict[str, Any]:
    """Check these options of `Tridiagonal`, for it or for a class that passes them on. Not collective."""
    return {
        "method": checks.one_of(method, "method", "auto", "a2a", "shift", "reduced"),
        "incompatible": checks.one_of(incompatible, "incompatible", "raise", "project"),
        "tuning": checks.tuning(tuning, "batch"),
    }


def check_not_lost(context: Context, call: str, name: str, given: np.ndarray, dtype: np.dtype) -> None:
    """Raise if rounding a right-hand side to single precision would make all of it underflow. Collective."""
    if np.finfo(dtype).bits == 32:
        largest = 0 if checks.holds(dtype, given.dtype) else abs(given).max(initial=0)
        any_lost, any_left = context.engine.reduce([largest > 0, largest >= np.finfo(dtype).tiny])
        if any_lost and not any_left:
            raise context.agreed(ValueError(f"{call}: {name} is too small for {dtype}: scale it, or leave dtype out"))


class Tridiagonal(FixedOptions):
    """``lower[k] x[k-1] + diag[k] x[k] + upper[k] x[k+1] = rhs[k]`` along one axis. Collective, as are its methods.

    The systems are cyclic if that axis is periodic. Diagonally dominant and definite ones are solved by ``method``.
    Any that needs pivoting is found while factoring, and solved whole on one rank, which is slower. A system whose
    rows all sum to zero gets the solution with zero mean, and any other singular one raises ValueError. So does a
    solution that round-off could change by 1e-4 of its largest value, or by 1e-2 in single precision.

    Parameters
    ----------
    layout : Layout
    lower, diag, upper : coefficient
        Each a scalar, or an array with the layout's number of axes, each of extent 1 or the local length. They are
        copied. Real coefficients take a real or a complex right-hand side.
    axis : int
    method : {"auto", "a2a", "shift", "reduced"}
        ``"a2a"`` redistributes to whole lines and back. ``"shift"`` pipelines the Thomas algorithm over batches of
        systems. ``"reduced"`` eliminates each rank's block, and solves for the interfaces. ``"auto"`` is ``"shift"``
        on one rank along the axis, or on three or more with at least 1024 systems for each; and else ``"reduced"``.
        Blocks that do not line up along the axis are always solved by ``"a2a"``.
    dtype : {float64, float32, complex128, complex64}, optional
        By default double, and complex if any coefficient is.
    incompatible : {"raise", "project"}
        What to do if a singular system's right-hand side is outside its range by more than sqrt(eps) of its size.
    tuning : dict, optional
        ``"batch"``: the systems in a batch.

    Attributes
    ----------
    method : str
        The one in use.
    batch : int
        The systems in a batch.
    layout, axis, dtype

    References
    ----------
    Yamamoto, Takizawa, Kato and Isobe, Cyberscience Center, Tohoku University, 2021 (a2a and shift).

    Examples
    --------
    >>> Tridiagonal(Layout((3, 2)), -1.0, 2.0, -1.0).solve([[1, 4], [1, 0], [1, 0]]).round(12)
    array([[1.5, 3. ],
           [2. , 2. ],
           [1.5, 1. ]])
    """

    _FIXED = ("layout", "axis", "dtype", "method", "batch")
    _REMEDY = "call update(), or make a new one"

    def __init__(
        self,
        layout: Layout,
        lower: ArrayLike,
        diag: ArrayLike,
        upper: ArrayLike,
        *,
        axis: int = 0,
        method: str = "auto",
        dtype: DTypeLike | None = None,
        incompatible: str = "raise",
        tuning: Mapping[str, int] | None = None,
    ) -> None:
        self.layout = checked_layout(layout)
        with context_of(layout.runtime) as context:
            with context.checking("Tridiagonal") as same:
                if not -layout.ndim <= checks.whole_number(axis, "axis", -layout.ndim) < layout.ndim:
                    raise ValueError(f"axis must be below {layout.ndim}, not {axis}")
                self.axis = int(axis) % layout.ndim
                options = checked_options(method, incompatible, tuning)
                same.update(options)
                given = [checks.numeric(c, name) for c, name in zip((lower, diag, upper), NAMES, strict=True)]
                dtype = None if dtype is None else checks.float_dtype(dtype)
                same.update(layout=partition_of(layout).fingerprint, axis=self.axis, dtype=dtype)
            if dtype is None:
                any_complex = context.engine.reduce([any(c.dtype.kind == "c" for c in given)])[0]
                dtype = np.dtype(complex if any_complex else float)
            self.dtype = dtype
            arguments = partition_of(layout), self.axis, dtype, method, options["tuning"]
            self._core = TridiagonalCore(context, "Tridiagonal", *arguments, incompatible=incompatible)
            self.method, self.batch = self._core.method, self._core.batch
            self._rounded = [False] * 3
            """Whether lower, diag and upper have been rounded to single precision."""
            self._failure = ""
            """Why the last factoring failed, if it did."""
            self._factor(context, "Tridiagonal", given)

    def update(
        self, lower: ArrayLike | None = None, diag: ArrayLike | None = None, upper: ArrayLike | None = None
    ) -> None:
        """Replace the coefficients that are given, in the same storage, and factor again. Collective.

        After a singular system or a coefficient that is not finite, `solve` raises until an update succeeds.
        """
        with context_of(self.layout.runtime) as context:
            self._factor(context, "Tridiagonal.update", [lower, diag, upper])

    def solve(self, rhs: ArrayLike, *, out: np.ndarray | None = None) -> np.ndarray:
        """This rank's block of the solution. ``out`` may be ``rhs``. Collective."""
        shape = self.layout.local_shape
        with context_of(self.layout.runtime) as context:
            with context.checking("Tridiagonal.solve") as same, np.errstate(all="ignore"):
                if self._failure:
                    raise ValueError(f"the last update failed ({self._failure}): call update with good coefficients")
                given = checks.numeric(rhs, "rhs")
                dtype = np.result_type(self.dtype, np.complex64) if given.dtype.kind == "c" else self.dtype
                same["whether rhs is complex"] = dtype.kind == "c"
                data = checks.kernel_block(given, "rhs", shape, dtype)
                checks.check_out(out, shape, dtype)
            check_not_lost(context, "Tridiagonal.solve", "rhs", given, dtype)
            must_not_overlap = () if out is None or arrays.start_alike(out, data) else (data,)
            result = arrays.result_array(out, shape, dtype, *must_not_overlap)
            self._core.solve(data, result)
            return arrays.deliver(result, out)

    def _factor(self, context: Context, call: str, given: Sequence[Any]) -> None:
        """Check lower, diag and upper, where None keeps the old one, and factor. Collective."""
        with context.checking(call) as same:
            checked = self._checked(given, self.dtype)
            same["which coefficients are given"] = [c is not None for c in given]
        for n, array in enumerate(checked):
            if array is not None and np.finfo(self.dtype).bits == 32:
                original = np.asarray(given[n])
                self._rounded[n] = not (checks.holds(self.dtype, original.dtype) or (original == array).all())
        try:
            self._core.factor(checked, rounded=any(self._rounded))
            self._check_singular_as_given(context, call, given)
        except Exception as error:
            self._failure = str(error) or repr(error)
            raise
        self._failure = ""

    def _checked(self, given: Sequence[Any], dtype: np.dtype) -> list[np.ndarray | None]:
        """Those of lower, diag and upper that are given, in ``dtype``. Not collective."""
        shape = self.layout.local_shape
        return [
            None if c is None else checks.coefficient(c, name, shape, dtype, finite=False)
            for c, name in zip(given, NAMES, strict=True)
        ]

    def _check_singular_as_given(self, context: Context, call: str, given: Sequence[Any]) -> None:
        """Raise if some rows sum to zero only because we have rounded them to single precision. Collective."""
        pivoting = self._core.pivoting
        if not (pivoting and pivoting.pinned):
            return
        here = [rounded and c is not None for rounded, c in zip(self._rounded, given, strict=True)]
        any_new, any_kept = context.engine.reduce([any(here), here != self._rounded])
        if any_new and not any_kept:
            as_given = self._core.on_lines(self._checked(given, np.result_type(self.dtype, np.float64)))
            if pivoting.count_zero_sums(as_given) < pivoting.pinned:
                cause = f"rounding the coefficients to {self.dtype} makes a regular system singular: leave dtype out"
                raise context.agreed(SingularError(f"{call}: {cause}"))
