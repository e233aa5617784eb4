"""`Multigrid`: the public face of the geometric multigrid, whose method is in ``multigrid/``."""

from __future__ import annotations

from ..multigrid.hierarchy import VCycle
from ..stencil.stencil import Stencil, checked_stencil
from .gmres import RestartedGMRES
from .solver import CycleSolver


class Multigrid(CycleSolver):
    """Multigrid for any `Stencil`, symmetric or not. Collective, as are `solve` and `cycle`.

    An iteration is one cycle, with two red-black sweeps on the way down and two on the way up, or with sweeps
    along the flow where convection dominates. `solve` combines the cycles by `GMRES`. For a symmetric operator,
    ``CG(A, "multigrid")`` is quicker. The object is also a preconditioner, for any operator on the
    same layout that is close to A.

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

    method = RestartedGMRES
    remedy = (
        "Multigrid's sweeps need an operator that is definite or diagonally dominant. For convection take upwind "
        "differences, at least in the preconditioner, as in GMRES(A, Multigrid(upwind)); or else try GMRES(A, 'ilu')"
    )
    _limit = 200
    _M: VCycle

    def __init__(self, A: Stencil, *, incompatible: str = "raise") -> None:
        super().__init__(checked_stencil(A), "multigrid", incompatible=incompatible)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shape of each level, from the finest down. Not collective."""
        return self._M.shapes
