"""`Multigrid`: V-cycles as a solver of their own. An iteration is:

1. Apply one V-cycle to the residual, which gives a correction (`VCycle`, in ``hierarchy.py``).
2. Combine it with the last corrections, and update x and the residual (`FlexibleCG`, in ``krylov/flexible.py``).
"""

from __future__ import annotations

from ..krylov.flexible import FlexibleCG
from ..linalg.method import Method
from ..linalg.operator import operator_of
from ..linalg.solver import Solver
from ..runtime.context import Context
from ..runtime.runtime import context_of
from ..stencil.operator import StencilOperator
from ..stencil.stencil import Stencil, checked_stencil
from .hierarchy import VCycle


class Multigrid(Solver):
    """Multigrid for any `Stencil`, symmetric or not. Collective, as is `solve`.

    An iteration is one V-cycle, with two red-black sweeps on the way down and two on the way up. Its correction is
    combined with the last three, so that the residual is orthogonal to them all. For a symmetric operator that is
    what ``CG(A, "multigrid")`` does, in fewer passes.

    Parameters
    ----------
    A : Stencil
    incompatible : {"raise", "project"}
        As for `SOR`.

    Attributes
    ----------
    A, layout

    Examples
    --------
    >>> import numpy as np
    >>> from overlapsolvers import Layout
    >>> solver = Multigrid(Stencil(Layout((20, 9)), center=4.0, lower=-1.0, upper=-1.0))
    >>> solver.shapes, solver.solve(np.ones((20, 9))).converged
    ([(20, 9), (10, 5)], True)
    """

    _NAME = "Multigrid"
    _IF_DIVERGED = "check that A is definite or diagonally dominant"

    def __init__(self, A: Stencil, *, incompatible: str = "raise") -> None:
        self.A = checked_stencil(A)
        with context_of(A.layout.runtime) as context:
            with context.checking("Multigrid") as same:
                super().__init__(A.layout, incompatible)
                same.update(incompatible=incompatible, shape=A.layout.shape)
            self._cycles = _Cycles(operator_of(A))
            self._adopt(context, self._cycles)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shape of each level, from the finest down. Not collective."""
        return self._cycles.M.shapes

    def _default_maxiter(self) -> int:
        return 200


class _Cycles(FlexibleCG):
    """Flexible CG, with the V-cycle for its preconditioner."""

    A: StencilOperator
    M: VCycle

    def __init__(self, A: StencilOperator) -> None:
        super().__init__(A, VCycle(A))  # 2, around 1

    def refresh(self, context: Context) -> None:
        """Check the diagonal, and work out the coarse operators, for the present coefficients. Collective."""
        self.A.check_diagonal("Multigrid")
        super().refresh(context)

    def for_transpose(self) -> Method | None:
        """Multigrid on the transposed operator, or None if the operator is symmetric. Collective."""
        transposed = self.A.transposed()
        return None if transposed is None else _Cycles(transposed)
