"""Restarted GMRES (Saad and Schultz 1986), preconditioned on the right, in its flexible form (Saad 1993).

A cycle starts from ``q[0] = r / norm(r)``, and repeats:

1. ``z[j] = M q[j]``, and ``w = A z[j]``, with the product's exchange hidden.
2. Orthogonalise w against ``q[0], ..., q[j]``, which gives ``q[j + 1]``. Its coordinates in those vectors are column j
   of a matrix H, so that ``A Z = Q H``.
3. Find the y that minimises ``norm(r - A Z y)``. As Q is orthonormal, that is ``norm(norm(r) e[0] - H y)``, a small
   problem (``least_squares.py``). Its minimum is the residual's norm.

After ``restart`` iterations, or on convergence:

4. ``x = x + Z y``.

Steps 1, 2 and 4, which work on the long vectors, are in ``arnoldi.py``. In a long solve of a large system, they take
single precision where that is enough (``mixed.py``).
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from numpy.typing import DTypeLike

from .. import checks
from ..layout.layout import Layout
from ..linalg.function import Function
from ..linalg.matrix import Matrix
from ..linalg.stopping import History
from .least_squares import LeastSquares
from .method import KrylovMethod
from .mixed import MixedPrecision
from .solver import KrylovSolver

RESTART = 30
_MOST_RESTART = 2000
_LEAST_GAIN = 1e-6  # of the residual. A cycle that gains less leaves the next one the same r, and so no better chance.


class RestartedGMRES(KrylovMethod):
    """At most two reductions a step. It ends by itself when a whole cycle has gained nothing."""

    def prepare(self, restart: int = RESTART) -> None:
        self.allocate(0)
        self._precision = MixedPrecision(self.A, self.M, self.scales, restart, self.r, self.x)
        self._fit: LeastSquares | None = None
        """Step 3 of the present cycle, until step 4 has been taken."""

    def steps(self, history: History) -> Iterator[float]:
        self._precision.reset(history.goal * history.norm_of_b)
        norm = math.sqrt(self.dot(self.r, self.r))
        while norm > 0:
            arnoldi = self._precision.arnoldi
            self._fit = fit = LeastSquares(norm, arnoldi.eps)
            for column in arnoldi.columns(norm):  # 1 and 2
                has_grown = fit.add(column)  # 3
                yield fit.minimum
                if not has_grown:
                    break
            self.update_x()  # 4
            before, norm = norm, math.sqrt(self.engine.sum(self.restart()))
            if norm < (1 - _LEAST_GAIN) * before:
                self._precision.choose_after(fit, norm)
            elif self._precision.is_lowered:
                self._precision.give_up()
            else:
                return

    def update_x(self) -> None:
        fit, self._fit = self._fit, None
        if fit is not None and fit.columns:
            self._precision.arnoldi.add_to_x(fit.solution())


class GMRES(KrylovSolver):
    """Restarted GMRES, for any regular operator, symmetric or not. Collective, as is `solve`.

    Each iteration has one product, and minimises the true residual over all the directions since the last restart. So
    the residual never rises. The preconditioner is applied on the right, and may change from one call to the next.

    Parameters
    ----------
    A : Stencil, SparseMatrix, SciPy sparse matrix or function
        As for `CG`.
    preconditioner : {"jacobi", "multigrid", "amg", "ilu", None}, Multigrid, AMG, LinearOperator or function
        As for `CG`, but it need be neither symmetric nor linear.
    restart : int
        The iterations in a cycle, up to 2000. More converge more surely, and cost more each. The solver holds up to
        ``restart + 7`` vectors, and ``restart`` more with a function or a ``LinearOperator`` for a preconditioner.
        A large system with a diagonal preconditioner may also get a copy of A's values in single precision.
    layout, dtype, incompatible
        As for `CG`.

    Attributes
    ----------
    A, layout, restart

    References
    ----------
    Saad and Schultz, SIAM Journal on Scientific and Statistical Computing 7(3), 856-869, 1986.
    Saad, SIAM Journal on Scientific Computing 14(2), 461-469, 1993.

    Examples
    --------
    >>> from overlapsolvers import Stencil
    >>> A = Stencil(Layout(3), center=3.0, lower=-2.0, upper=-1.0)
    >>> GMRES(A).solve([1, 1, 5]).x.round(6)
    array([1., 2., 3.])
    """

    _FIXED = ("restart",)
    method = RestartedGMRES
    remedy = "Try a larger restart, or {stronger}. If neither helps, A may be singular"

    def __init__(
        self,
        A: Matrix | Function,
        preconditioner: Any = "jacobi",
        *,
        restart: int = RESTART,
        layout: Layout | None = None,
        dtype: DTypeLike | None = None,
        incompatible: str = "raise",
    ) -> None:
        self.restart = restart
        super().__init__(A, preconditioner, layout=layout, dtype=dtype, incompatible=incompatible)

    def checked_options(self) -> dict[str, Any]:
        restart = checks.whole_number(self.restart, "restart", least=1)
        length = min(restart, max(math.prod(self.layout.shape), 1))  # no more vectors can be independent
        if length > _MOST_RESTART:
            raise ValueError(f"restart must be at most {_MOST_RESTART}, not {restart}")
        return {"restart": length}
