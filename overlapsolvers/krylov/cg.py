"""`CG`: conjugate gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..convergence import Monitor
from ..layout import arrays
from ..layout.layout import Layout, checked_layout
from ..layout.vectors import combine, dot
from ..runtime.calls import Calls
from ..solver import Solver
from ..sparse.matrix import SparseMatrix
from ..stencil.multigrid.hierarchy import Hierarchy
from ..stencil.stencil import Stencil
from .operators import Function, Operator, Scaling, UserOperator, UserPreconditioner, check_diagonal, probe
from .recurrences import Breakdown, Classic, Pipelined, Preconditioner

_MOST_PADDING = 2**20
_PRECONDITIONERS = ("jacobi", "multigrid", None)


class CG(Solver):
    """Preconditioned conjugate gradients, for a symmetric positive definite operator. Collective, as is `solve`.

    An operator that is not symmetric, or turns out not to be positive definite, raises ValueError.

    Parameters
    ----------
    A : Stencil, SparseMatrix or function
        A function is ``f(x, out)``, which fills ``out`` with this rank's block of ``A x``. It may call MPI and other
        solvers, and needs ``layout``.
    preconditioner : {"jacobi", "multigrid", None} or function
        ``"multigrid"`` is for a `Stencil`. A function is ``f(r, out)``, and must be symmetric and positive definite
        too. If ``A`` is a function its diagonal is unknown, so ``"jacobi"`` comes down to None.
    pipelined : bool
        Whether to take the form with one reduction, which the product hides. It moves twice the bytes, so it pays
        only where reductions are slow.
    layout : Layout, optional
    dtype : {float64, float32}, optional
        If ``A`` is a function; by default double.
    incompatible : {"raise", "project"}
        As for `SOR`.
    tuning : dict, optional
        ``"padding"``: the entries between one work vector and the next; by default enough to keep them out of each
        other's cache sets. ``"split_loops"``: true to run each of the classic form's fused passes as two.

    Attributes
    ----------
    A, layout

    References
    ----------
    Nakajima, Introduction to Parallel Programming for Multicore/Manycore Clusters, Part II-5, University of Tokyo.
    Ghysels and Vanroose, Parallel Computing 40, 224-238, 2014.

    Examples
    --------
    >>> A = Stencil(Layout(3), center=2.0, lower=-1.0, upper=-1.0)
    >>> CG(A).solve([1, 1, 1]).x.round(6)
    array([1.5, 2. , 1.5])
    """

    _NAME, _IF_DIVERGED = "CG", "scale A and b, whose products overflow"

    def __init__(
        self,
        A: Stencil | SparseMatrix | Function,
        preconditioner: str | Function | None = "jacobi",
        *,
        pipelined: bool = False,
        layout: Layout | None = None,
        dtype: DTypeLike | None = None,
        incompatible: str = "raise",
        tuning: Mapping[str, int] | None = None,
    ) -> None:
        known = A if isinstance(A, Stencil | SparseMatrix) else None
        if not known and not callable(A):
            hint = ": pass its .operator" if hasattr(A, "operator") else ": wrap it" * hasattr(A, "tocsr")
            raise TypeError(
                f"A must be a Stencil, a SparseMatrix or a function f(x, out), not {type(A).__name__}{hint}"
            )
        self.A, own = A, known.layout if known else checked_layout(layout, "as A is a function, layout")
        with own.runtime._calls as call:
            with call.checking("CG") as same:
                super().__init__(own, incompatible)
                precision = arrays.real_dtype(dtype if dtype is not None else known.dtype if known else float)
                if known and (precision != known.dtype or (layout and layout._identity != own._identity)):
                    raise ValueError("layout and dtype are for an A that is a function: this A has its own")
                kind = "function" if callable(preconditioner) else preconditioner
                if not (callable(preconditioner) or (isinstance(kind, str | None) and kind in _PRECONDITIONERS)):
                    raise ValueError(
                        f"preconditioner must be 'jacobi', 'multigrid', None or a function f(r, out), not {kind!r:.60}"
                    )
                if hasattr(A, "matvec") or hasattr(preconditioner, "matvec"):
                    raise TypeError("wrap a LinearOperator M as a function of blocks: lambda x, out: M @ x")
                if kind == "multigrid" and not isinstance(A, Stencil):
                    raise TypeError(f"preconditioner='multigrid' needs a Stencil, not a {type(A).__name__}")
                self._tuning = arrays.switches(tuning, "padding", "split_loops", least=0)
                if self._tuning.get("padding", 0) > _MOST_PADDING:
                    raise ValueError(f"tuning['padding'] must be at most {_MOST_PADDING}")
                same.update(layout=own._identity, preconditioner=kind, pipelined=bool(pipelined), dtype=precision)
                same.update(incompatible=incompatible, A=type(known))
            self._operator: Operator = known or UserOperator(A, own, precision)  # type: ignore[arg-type]
            self._preconditioner, self._pipelined = preconditioner, bool(pipelined)
            self._hierarchy: Hierarchy | None = None
            self._version: object = None
            self._allocate()
            self._refresh(call)

    def _allocate(self) -> None:
        A, padding = self._operator, self._tuning.get("padding")
        self._form: Classic | Pipelined
        if self._pipelined:
            hide = not (isinstance(A, UserOperator) or callable(self._preconditioner))
            self._form = Pipelined(A, padding=padding, hide=hide)
        else:
            diagonal, split = self._preconditioner in ("jacobi", None), bool(self._tuning.get("split_loops"))
            self._form = Classic(A, diagonal=diagonal, padding=padding, split=split)
        self._storage, self._x, self._b = A._storage, self._form.x.stored, self._form.b.stored

    def _refresh(self, call: Calls) -> None:
        A = self._operator
        if A._version is self._version and not (isinstance(A, UserOperator) and A.singular):  # that may have changed
            return
        if A._storage is not self._storage:
            self._allocate()
        form = self._form
        if (call.check and call.outermost) or isinstance(A, UserOperator):
            probe(call, A, form.p, form.s, form.r, form.a_p)
        check_diagonal(call, A)
        M: Preconditioner
        if callable(self._preconditioner):
            M = UserPreconditioner(self._storage, self._preconditioner)
        elif self._preconditioner == "multigrid" and isinstance(A, Stencil):
            M = self._hierarchy = self._hierarchy or Hierarchy(A)
            self._hierarchy.refresh()
        else:
            diagonal = None if isinstance(A, UserOperator) or not self._preconditioner else A._diagonal()
            M = Scaling(self._storage, diagonal)
        form.adopt(M)
        form.watch_null_space()
        count = math.prod(self.layout.shape)
        self._weights = np.full((1,) * self.layout.ndim, count**-0.5) if A.singular else None
        self._version = A._version

    def _restart(self, meanwhile: Callable[[], float] = float) -> tuple[float, float]:
        return meanwhile(), self._form.true_residual()

    def _solve(self, *arguments: Any) -> Any:
        sound = False
        try:
            result = super()._solve(*arguments)
            sound = math.isfinite(result.residual)
            return result
        finally:
            if not sound:
                self._form.wipe()

    def _iterate(self, monitor: Monitor, *, from_zero: bool) -> tuple[str, float]:
        """Run until the estimate meets the tolerance. If the true residual then does not, go on from that."""
        form, eps = self._form, float(np.finfo(self._x.dtype).eps)
        if from_zero:
            combine(self._engine, form.r, 1.0, form.b, 0.0, form.b)
        residual, goal = monitor.estimates[0], max(monitor.tolerance, eps * monitor.estimates[0])
        while True:
            reason = self._descend(monitor, goal) if residual else "exact"
            form.settle()
            before, residual = residual, self._relative(form.true_residual())
            if reason == "exact":
                monitor.estimates += [0.0] * (monitor.maxiter + 1 - len(monitor.estimates))
            if len(monitor.estimates) > monitor.maxiter or reason == "callback" or not math.isfinite(residual):
                return reason if reason == "callback" else "maxiter", residual
            if not monitor.fixed_count and (residual <= monitor.tolerance or residual > 0.7 * before):
                return "stagnated", residual
            goal = max(min(monitor.tolerance, residual / 2), residual / 100)

    def _exact(self) -> bool:
        """Whether nothing at all is left of the residual, once any constant part is out."""
        return not self._engine.reduce([dot(self._engine, self._form.r, self._form.r)])[0]

    def _descend(self, monitor: Monitor, goal: float) -> str:
        estimates = monitor.estimates
        try:
            for norm in self._form.steps():
                estimates.append(estimate := norm / self._norm)
                if monitor.any_callback and monitor.stop_asked(len(estimates) - 1, estimate):
                    return "callback"
                if not estimate > goal or len(estimates) > monitor.maxiter:
                    break
        except Breakdown as error:
            culprit, value = error.args
            if math.isfinite(value) and (estimates[-1] < 100 * np.finfo(self._x.dtype).eps or self._exact()):
                estimates.append(estimates[-1])  # at the floor of round-off, a sum's sign means nothing
                return "goal"
            if value == 0 and culprit != "A" and not callable(self._preconditioner):
                estimates.append(estimates[-1])  # ours are definite, so M r has underflowed, and x may have too
                return "goal"
            total = "v . A v, for a vector v," if culprit == "A" else "r . M r, for a residual r,"
            problem = "is not positive definite" if math.isfinite(value) else "gave a NaN, or numbers too large"
            message = f"CG.solve: {culprit} {problem}: {total} came to {value:.3g} in iteration {len(estimates)}"
            raise Calls.agreed(ValueError(message)) from None
        return "goal"
