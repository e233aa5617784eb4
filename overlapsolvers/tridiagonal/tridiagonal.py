"""`Tridiagonal`: one system along an axis for each position on the others, factored once."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import checks
from ..errors import NonFiniteError
from ..layout import arrays
from ..layout.layout import Layout, checked_layout, partition_of
from ..layout.precision import working_dtype
from ..layout.redistribute import Redistribute
from ..options import FixedOptions
from ..runtime.context import Context
from ..runtime.runtime import context_of
from . import singular
from .a2a import WholeLines
from .lines import Lines
from .pivoting import Pivoting
from .reduced import Reduced
from .rows import Diagonals, too_risky
from .shift import LAG, Shift

_NAMES = ("lower", "diag", "upper")
_LEAST_BATCH = 64  # systems: fewer do not repay a step of the pipeline


def checked_options(method: Any, incompatible: Any, tuning: Any) -> dict[str, Any]:
    """For `Tridiagonal`, and for what passes these on to it."""
    return {
        "method": checks.one_of(method, "method", "auto", "a2a", "shift", "reduced"),
        "incompatible": checks.one_of(incompatible, "incompatible", "raise", "project"),
        "tuning": checks.tuning(tuning, "batch"),
    }


class Tridiagonal(FixedOptions):
    """``lower[k] x[k-1] + diag[k] x[k] + upper[k] x[k+1] = rhs[k]`` along one axis. Collective, as are its methods.

    The systems are cyclic if that axis is periodic. Diagonally dominant and definite ones are solved by ``method``.
    Any that needs pivoting is found while factoring, and solved whole on one rank, which is slower. A system whose
    rows all sum to zero gets the solution with zero mean, and any other singular one raises ValueError.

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
    dtype : {float64, float32, complex128, complex64}, optional
        By default that of the array coefficients, or else double.
    incompatible : {"raise", "project"}
        What to do if a singular system's right-hand side is outside its range by more than sqrt(eps) of the norm.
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

    _FIXED = ("batch",)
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
                same.update(options := checked_options(method, incompatible, tuning))
                self._refuse = incompatible == "raise"
                given = [checks.numeric(c, name) for c, name in zip((lower, diag, upper), _NAMES, strict=True)]
                dtype = None if dtype is None else checks.float_dtype(dtype)
                same.update(layout=partition_of(layout).fingerprint, axis=self.axis, dtype=dtype)
            self.dtype = dtype or working_dtype(context.engine, lower, diag, upper)
            self._lines = lines = Lines(partition_of(layout), self.axis)
            self._regrid: dict[np.dtype, tuple[Redistribute, Redistribute]] = {}
            self._slabs: Layout | None = None
            if not lines.aligned:  # blocks that do not line up are moved to slabs first
                self._slabs = Layout(layout.shape, periodic=layout.periodic, runtime=layout.runtime)
                self._lines = lines = Lines(partition_of(self._slabs), self.axis)
            ranks = lines.longest_chain
            pipelined = ranks == 1 or (ranks > 2 and lines.most_systems >= 1024 * ranks)
            self.method = method if method != "auto" else "shift" if pipelined else "reduced"
            self.batch = options["tuning"].get("batch") or self._chosen_batch()
            self._solver = self._make_solver(context)
            self._kept: list[np.ndarray] = [np.empty(0)] * 3
            self._singular: singular.Singular | None = None
            self._pivoting: Pivoting | None = None
            self._failure = ""
            self._factor(context, "Tridiagonal", given)

    def update(
        self, lower: ArrayLike | None = None, diag: ArrayLike | None = None, upper: ArrayLike | None = None
    ) -> None:
        """Replace the coefficients that are given, in the same storage, and factor again.

        After a singular system or a coefficient that is not finite, `solve` raises until an update succeeds.
        """
        with context_of(self.layout.runtime) as context:
            self._factor(context, "Tridiagonal.update", [lower, diag, upper])

    def solve(self, rhs: ArrayLike, out: np.ndarray | None = None) -> np.ndarray:
        """This rank's block of the solution. ``out`` may be ``rhs``."""
        shape = self.layout.local_shape
        with context_of(self.layout.runtime) as context, np.errstate(all="ignore"):
            with context.checking("Tridiagonal.solve") as same:
                if self._failure:
                    raise ValueError(f"the last update failed ({self._failure}): call update with good coefficients")
                data = checks.numeric(rhs, "rhs")
                dtype = same["rhs's dtype"] = (
                    np.result_type(self.dtype, np.complex64) if data.dtype.kind == "c" else self.dtype
                )
                data = checks.clean(data, "rhs", shape, dtype)
                checks.check_out(out, shape, dtype)
            in_place = out is not None and out.ctypes.data == data.ctypes.data
            result = arrays.direct(out, shape, dtype, *(() if in_place else (data,)))
            if self._slabs is None:
                self._solve(context, data, result)
            else:
                there, back = self._moves(dtype)
                self._solve(context, moved := there(data), moved)
                back(moved, result)
            return arrays.deliver(result, out)

    def _solve(self, context: Context, data: np.ndarray, result: np.ndarray) -> None:
        rhs, x = data.reshape(self._lines.shape), result.reshape(self._lines.shape)
        if self._singular:
            in_range = self._singular.project(context, rhs, self._refuse)
            if not np.may_share_memory(rhs, x):
                context.engine.copy(rhs, x)
            self._singular.put(rhs := x, in_range)
        pivoting = self._pivoting
        if pivoting:  # first, as x may be rhs
            solutions = pivoting.solve(rhs)
        if self._solver and not (pivoting and pivoting.has_all):
            self._solver.solve(rhs, x)
        if pivoting:
            pivoting.put(x, solutions)
        if self._singular:
            self._singular.center(x)
        # Elimination carries a NaN anywhere in a system to all its rows, so one row tells. Unchecked, it is passed on.
        with context.checking("Tridiagonal.solve", agree=context.check):
            if context.check and not (finite := np.isfinite(x[:, :1])).all():
                system = self._lines.name(int(finite.argmin()))
                raise NonFiniteError(f"the solution of {system} is not finite: rhs holds a NaN, or is too large")

    def _moves(self, dtype: np.dtype) -> tuple[Redistribute, Redistribute]:
        if dtype not in self._regrid:
            ends = self.layout, self._slabs or self.layout
            self._regrid[dtype] = Redistribute(*ends, dtype=dtype), Redistribute(*ends[::-1], dtype=dtype)
        return self._regrid[dtype]

    def _chosen_batch(self) -> int:
        """Few batches, as each costs a message; but enough that shift's pipeline fills in a small part of the time."""
        lines = self._lines
        count = 8 * LAG * (lines.longest_chain - 1) if self.method == "shift" else 2
        return max(-(-lines.most_systems // max(count, 1) // 16) * 16, _LEAST_BATCH)

    def _make_solver(self, context: Context) -> Shift | Reduced | WholeLines | None:
        lines = self._lines
        if self.method == "a2a" and all(self.layout.shape):
            return WholeLines(context.engine, lines.partition, self.axis, self.dtype, self.batch)
        if not lines.chain:
            return None
        kind = Reduced if self.method == "reduced" and len(lines.chain) > 1 else Shift
        return kind(context.engine, lines.shape, self.dtype, self.layout.periodic[self.axis], self.batch, lines.chain)

    def _factor(self, context: Context, name: str, given: Sequence[Any]) -> None:
        lines, engine = self._lines, context.engine
        with context.checking(name) as same:
            checked = {
                n: checks.coefficient(c, _NAMES[n], self.layout.local_shape, self.dtype, finite=False)
                for n, c in enumerate(given)
                if c is not None
            }
            same["which coefficients are given"] = list(checked)
        views = list(self._kept)
        for n, array in checked.items():
            if self._slabs is not None:
                array = self._moves(self.dtype)[0](np.broadcast_to(array, self.layout.local_shape))
            views[n] = lines.view(array)
            if self._kept[n].shape != views[n].shape:
                self._kept[n] = engine.zeros(views[n].shape, self.dtype)

        self._failure = "it was interrupted"
        try:
            with np.errstate(all="ignore"):
                self._factor_views(context, name, views, new=list(checked))
        except ValueError as error:
            self._failure = str(error)
            raise
        self._failure = ""

    def _factor_views(self, context: Context, name: str, views: list[np.ndarray], new: list[int]) -> None:
        """``views`` are lower, diag and upper. Those that are ``new`` are still the caller's arrays."""
        lines, engine, length = self._lines, context.engine, self.layout.shape[self.axis]
        self._singular = self._pivoting = None

        # 1. Find the systems whose rows sum to zero.
        if found := self._find_singular(views):
            self._singular = singular.Singular(
                self.layout.runtime, lines, found, views, functools.partial(_Regular, method="reduced")
            )

        # 2. Keep the coefficients. Whole arrays are copied while they are factored, which saves a pass over each.
        late = not found and self.method != "a2a" and views[0].shape == views[2].shape
        for n in new:
            flags = views[n].flags
            if not (late and views[n].shape == lines.shape and flags.c_contiguous and flags.aligned):
                engine.copy(views[n], self._kept[n])
                views[n] = self._kept[n]
        lower, diag, upper = self._kept
        if lower.shape != upper.shape:  # fewer kinds of kernel to compile
            lower, upper = (np.require(np.broadcast_to(c, lines.shape), None, ["C", "W"]) for c in (lower, upper))
        coefficients = [lower, self._singular.pinned(diag) if self._singular else diag, upper]

        # 3. Factor without pivoting.
        shared = not engine.reduce([any(c.shape[0] * c.shape[2] > 1 for c in coefficients)])[0]
        risky = np.zeros(0, bool)
        if self._solver:
            matrix = Diagonals(views if late else coefficients, coefficients, shared)
            risky = too_risky(self._solver.factor(matrix, length), length)

        # 4. Factor again, with pivoting, the systems for which that was not safe.
        if engine.reduce([risky.any()])[0]:
            if isinstance(self._solver, WholeLines):
                risky = self._solver.flags_of_block(risky)
            self._pivoting = Pivoting(context, name, lines, risky if lines.chain else risky[:0], coefficients)

        if self._singular:
            self._singular.find_range()

    def _find_singular(self, coefficients: Sequence[np.ndarray]) -> tuple[np.ndarray, int, int] | None:
        found = singular.find(context_of(self.layout.runtime).engine, self._lines, coefficients)
        return found if found[2] else None


def singular_systems(solver: Tridiagonal) -> int:
    """The door from a `Tridiagonal` to how many of its systems, on all ranks, have rows that sum to zero."""
    return solver._singular.count if solver._singular else 0


class _Regular(Tridiagonal):
    """For systems that are known not to be singular."""

    def _find_singular(self, coefficients: Sequence[np.ndarray]) -> None:
        return None
