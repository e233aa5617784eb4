"""`KrylovSolver`: the one constructor of the public Krylov solvers, which checks and converts what the user passes."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..amg.hierarchy import AlgebraicCycle
from ..layout.layout import Layout
from ..linalg.core import Core
from ..linalg.function import Function, call_function
from ..linalg.matrix import Matrix, as_operator, layout_for
from ..linalg.operator import Operator
from ..linalg.preconditioner import Diagonal, IncompleteLU, OnBlocks, Preconditioner
from ..linalg.solver import Solver, is_to_project
from ..multigrid.hierarchy import VCycle
from ..runtime.context import Context
from ..runtime.runtime import context_of
from ..sparse.matrix import from_scipy
from ..stencil.stencil import Stencil
from .classic import ClassicCG
from .method import KrylovMethod
from .symmetric import SymmetricMethod


class KrylovSolver(Solver):
    """The base of the public Krylov solvers. A subclass names its ``method``."""

    method: type[KrylovMethod]
    remedy = "Try GMRES, or {stronger}"
    """What a failure suggests if the method does not suit A. ``{stronger}`` names the preconditioners left to try."""
    _limit: int | None = None

    def __init__(
        self,
        A: Matrix | Function,
        preconditioner: Any = "jacobi",
        *,
        layout: Layout | None = None,
        dtype: DTypeLike | None = None,
        incompatible: str = "raise",
    ) -> None:
        name = type(self).__name__
        self.A = A = from_scipy(A, layout, dtype, name)
        self.layout = layout_for(A, layout)
        with context_of(self.layout.runtime) as context:
            with context.checking(name) as same:
                project, operator = is_to_project(incompatible), as_operator(context, A, layout, dtype)
                options = self.checked_options()
                self._M = self._as_preconditioner(context, operator, preconditioner)
                kind = _kind_of(preconditioner)
                same.update(
                    options | self._cycle_options(),
                    method=self.method.__name__,
                    preconditioner=kind,
                    incompatible=incompatible,
                )
                same.update(A=type(operator).__name__, dtype=operator.space.dtype)
                same["layout"] = operator.space.partition.fingerprint
            method = self.method(operator, self._M, **options)
            remedy = self.remedy.replace("{stronger}", _stronger(A, kind.lower()))
            self._core = Core(context, name, remedy, method, project=project, limit=self._limit)

    def checked_options(self) -> dict[str, Any]:
        """Check the subclass's own options, and return them for the method's ``prepare``. It must not communicate.

        A ValueError or a TypeError on one rank is raised on all, and so is one if the ranks' options differ.
        """
        return {}

    def _cycle_options(self) -> dict[str, Any]:
        """Those of a solver that has made its own preconditioner, which the ranks must agree on too."""
        return {}

    def _as_preconditioner(self, context: Context, A: Operator, given: Any) -> Preconditioner:
        definite = issubclass(self.method, SymmetricMethod)
        if isinstance(given, KrylovSolver) and hasattr(given, "cycle"):  # a `Multigrid` or an `AMG`
            own = given._core.method.A
            if own is A:
                return given._M
            if own.space.partition.fingerprint != A.space.partition.fingerprint:
                raise ValueError(f"a {type(given).__name__} that is to precondition A must be on the same layout")
            self._other_cycle = own, given._M  # it stores its vectors differently, so the cycle goes by blocks
            return _of_function(context, A, lambda r, out: given.cycle(r, out=out), fixed=True)
        if callable(given):
            return _of_function(context, A, _on_blocks(given, A) if hasattr(given, "matvec") else given, fixed=False)
        match given if isinstance(given, str | None) else "":
            case "jacobi" | None:
                return Diagonal(A, jacobi=given is not None, definite=definite)
            case "multigrid":
                return VCycle(A, may_round=self.method is ClassicCG)
            case "amg":
                return AlgebraicCycle(context, A, definite=definite)
            case "ilu":
                return IncompleteLU(context, A, symmetric=definite)
        raise ValueError(
            "preconditioner must be 'jacobi', 'multigrid', 'amg', 'ilu', None, a Multigrid, an AMG, a SciPy "
            f"LinearOperator or a function f(r, out), not {given!r:.60}"
        )


def _of_function(context: Context, A: Operator, function: Function, *, fixed: bool) -> Preconditioner:
    M = OnBlocks(A, functools.partial(call_function, context, function))
    M.calls_user_code, M.fixed = True, fixed
    return M


def _on_blocks(operator: Any, A: Operator) -> Function:
    """A SciPy ``LinearOperator`` on this rank's flat block, as a function ``f(r, out)``."""
    size = math.prod(A.space.partition.local_shape)
    if tuple(operator.shape) != (size, size):
        raise ValueError(
            f"the preconditioner has shape {tuple(operator.shape)}, but must act on this rank's {size} entries alone: "
            "make it from A.diagonal_block()"
        )
    if np.dtype(operator.dtype).kind == "c":
        raise TypeError("the preconditioner is complex, but operators are real")
    return lambda r, out: operator.matvec(r.flatten()) if size else None


def _kind_of(preconditioner: object) -> str:
    if isinstance(preconditioner, str | None):
        return str(preconditioner)
    return "function" if callable(preconditioner) else type(preconditioner).__name__


def _stronger(A: object, in_use: str) -> str:
    """For a message: the preconditioners that this A can have, and has not."""
    names = ["multigrid" if isinstance(A, Stencil) else "amg", "ilu"] * isinstance(A, Matrix)
    others = " or ".join(repr(name) for name in names if name != in_use)
    return f"the preconditioner {others}" if others else "a preconditioner that is closer to A's inverse"
