"""`AMG`: the public face of the algebraic multigrid, whose method is in ``amg/``."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import checks
from ..amg.hierarchy import AlgebraicCycle
from ..layout.layout import Layout
from ..linalg.matrix import Matrix
from ..linalg.operator import Operator
from ..runtime.context import Context
from .gmres import RestartedGMRES
from .solver import CycleSolver

MOST_VECTORS = 32


class AMG(CycleSolver):
    """Algebraic multigrid, which needs only a matrix's entries. Collective, as are `solve` and `cycle`.

    It is smoothed aggregation, across ranks and threads. `solve` combines the cycles by `GMRES`. For a symmetric
    positive definite A, ``CG(A, AMG(A, ...))`` is quicker, or with no options ``CG(A, "amg")``. The object is also a
    preconditioner for any operator on the same layout that is close to A. ``print(amg)`` shows its levels.

    Parameters
    ----------
    A : SparseMatrix, SciPy sparse matrix or Stencil
        No row that has any entry may have a zero on the diagonal.
    near_null : array_like, optional
        The vectors that A would map to zero if nothing held it, such as the six rigid motions of an elastic body. It
        has a row for each, of this rank's entries; at most 32. By default, a constant in each unknown of a node.
    block_size : int
        How many consecutive unknowns belong to one node, such as its three displacements; at most 32.
    layout : Layout, optional
    dtype : {float64, float32}, optional
        If ``A`` is SciPy's, as for `CG`.
    incompatible : {"raise", "project"}
        As for `SOR`.

    Attributes
    ----------
    A, layout, block_size

    References
    ----------
    Vanek, Mandel and Brezina, Computing 56, 179-196, 1996.

    Examples
    --------
    >>> from overlapsolvers import Layout, Stencil
    >>> amg = AMG(Stencil(Layout(900), center=2.0, lower=-1.0, upper=-1.0))
    >>> print(amg)
    level   unknowns     entries  ranks
        0        900       2,698      1
        1        225         673      1
        2         57         169      1
    Operator complexity 1.31
    >>> print(amg.solve(np.ones(900)).x.max().round())
    101475.0
    """

    method = RestartedGMRES
    remedy = (
        "Algebraic multigrid needs a definite operator, and its near-null vectors. For elasticity or another system of "
        "equations, give AMG block_size and near_null. For convection take upwind differences, at least in the "
        "preconditioner. If A is indefinite, try MINRES, or GMRES(A, 'ilu')"
    )
    _FIXED = ("block_size",)
    _limit = 1000
    _M: AlgebraicCycle

    def __init__(
        self,
        A: Matrix,
        *,
        near_null: ArrayLike | None = None,
        block_size: int = 1,
        layout: Layout | None = None,
        dtype: DTypeLike | None = None,
        incompatible: str = "raise",
    ) -> None:
        self._given = near_null, block_size
        super().__init__(A, "amg", layout=layout, dtype=dtype, incompatible=incompatible)

    def _as_preconditioner(self, context: Context, A: Operator, given: Any, same: dict[str, Any]) -> AlgebraicCycle:
        near_null, block_size = self._given
        del self._given
        self.block_size = size = checks.whole_number(block_size, "block_size")
        unknowns = math.prod(self.layout.shape)
        if not 1 <= size <= MOST_VECTORS or unknowns % size:
            raise ValueError(f"block_size must be from 1 to {MOST_VECTORS}, and divide A's {unknowns} rows: not {size}")
        vectors = None if near_null is None else _checked_vectors(near_null, self.layout.local_shape)
        same.update(preconditioner=given, block_size=size, near_null=0 if vectors is None else len(vectors))
        return AlgebraicCycle(context, A, vectors, size)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The count of unknowns on each level, from the finest down, each as a shape. Not collective."""
        return [(level.unknowns,) for level in self._M.sizes]

    @property
    def complexity(self) -> float:
        """The operator complexity: the entries of all levels, over those of the finest. Not collective."""
        return sum(level.entries for level in self._M.sizes) / max(self._M.sizes[0].entries, 1)

    def __str__(self) -> str:
        lines = [f"{n:5} {rows:10,} {entries:11,} {ranks:6}" for n, (rows, entries, ranks) in enumerate(self._M.sizes)]
        return "\n".join(["level   unknowns     entries  ranks", *lines, f"Operator complexity {self.complexity:.2f}"])


def _checked_vectors(given: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """A copy of the near-null vectors, with a flat row for each."""
    vectors, count = checks.numeric(given, "near_null"), math.prod(shape)
    if vectors.shape in (shape, (count,)):
        vectors = vectors[None]
    if vectors.shape[1:] not in (shape, (count,)) or not 1 <= len(vectors) <= MOST_VECTORS:
        hint = ". It seems to have a column for each: pass its transpose" if vectors.shape[:1] == (count,) else ""
        raise ValueError(
            f"near_null has shape {vectors.shape}, but must have a row of this rank's {count} entries for each of 1 to "
            f"{MOST_VECTORS} vectors{hint}"
        )
    finite = checks.coefficient(vectors, "near_null", vectors.shape, np.dtype(float))
    return np.array(finite).reshape(len(vectors), count)
