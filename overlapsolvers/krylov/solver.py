"""`KrylovSolver`: the one constructor of the public Krylov solvers, which checks and converts what the user passes."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import checks
from ..amg.hierarchy import AlgebraicCycle
from ..layout.layout import Layout
from ..linalg.core import Core
from ..linalg.function import Function, call_function
from ..linalg.matrix import Matrix, as_operator, layout_for
from ..linalg.operator import Operator
from ..linalg.preconditioner import DiagonalPreconditioner, IncompleteLU, OnBlocks, Preconditioner
from ..linalg.product import BlockProduct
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
                self._M = self._as_preconditioner(context, operator, preconditioner, same)
                same.update(options, method=self.method.__name__, incompatible=incompatible)
                same.update(A=type(operator).__name__, dtype=operator.space.dtype)
                same["layout"] = operator.space.partition.fingerprint
            method = self.method(operator, self._M, **options)
            remedy, if_zeros = (
                self.remedy.replace("{stronger}", _stronger(A, _kind_of(preconditioner).lower(), has_zeros))
                for has_zeros in (False, True)
            )
            self._core = Core(context, name, remedy, method, project=project, limit=self._limit, if_zeros=if_zeros)

    def checked_options(self) -> dict[str, Any]:
        """Check the subclass's own options, and return them for the method's ``prepare``. It must not communicate.

        A ValueError or a TypeError on one rank is raised on all, and so is one if the ranks' options differ.
        """
        return {}

    def _as_preconditioner(self, context: Context, A: Operator, given: Any, same: dict[str, Any]) -> Preconditioner:
        """Check the argument, and convert it. What the ranks must agree on goes into ``same``."""
        same["preconditioner"] = _kind_of(given)
        definite = issubclass(self.method, SymmetricMethod)
        if isinstance(given, CycleSolver):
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
                return DiagonalPreconditioner(A, jacobi=given is not None, definite=definite)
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


class CycleSolver(KrylovSolver):
    """The base of `Multigrid` and `AMG`, whose preconditioner is a cycle. Their method is GMRES, so an iteration is:

    1. Apply one cycle to the newest direction, which gives a correction.
    2. Combine it with the earlier corrections, so that the residual is least.
    """

    _on_blocks: BlockProduct | None = None

    def cycle(self, r: ArrayLike, *, out: np.ndarray | None = None) -> np.ndarray:
        """One cycle from zero on ``A z = r``, which gives a rough z. It is linear in r, and symmetric if A is.

        Parameters
        ----------
        r : array_like
            This rank's block. In any row of A that is empty, it should be zero.
        out : ndarray, optional
            Where this rank's block of z goes. It may be ``r``.
        """
        A = self._core.method.A
        shape, dtype = self.layout.local_shape, A.space.dtype
        with context_of(self.layout.runtime) as context:
            with context.checking(f"{type(self).__name__}.cycle"):
                block = checks.kernel_block(r, "r", shape, dtype)
                checks.check_out(out, shape, dtype)
            self._M.refresh()
            if self._on_blocks is None or self._on_blocks.space is not A.space:
                self._on_blocks = BlockProduct(A, self._M.bind)
            return self._on_blocks(block, out)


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


def _stronger(A: object, in_use: str, has_zeros: bool) -> str:
    """For a message: the preconditioners that this A can have, and has not. A cycle refuses zeros on the diagonal."""
    names = []
    if isinstance(A, Matrix):
        names = ["ilu"] if has_zeros else ["multigrid" if isinstance(A, Stencil) else "amg", "ilu"]
    others = " or ".join(repr(name) for name in names if name != in_use)
    return f"the preconditioner {others}" if others else "a preconditioner that is closer to A's inverse"
