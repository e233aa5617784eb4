"""A system with each row divided by its size, for the methods whose course depends on the rows' units.

SOR, and CG with a preconditioner, do not mind how the rows are scaled. GMRES and BiCGStab lower ``norm(r)``, and so
neglect the small rows. With S for the diagonal matrix of the sizes, they are given ``inverse(S) A``, preconditioned by
``M S``.

To *pin* a singular A is to add the mean of x to each divided row. That makes it regular, and keeps the solution whose
mean is zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..linalg import kernels
from ..linalg.operator import Operator
from ..linalg.preconditioner import DiagonalPreconditioner, Preconditioner, diagonal_scales
from ..linalg.space import Vector, VectorSpace


def divided_rows(A: Operator, M: Preconditioner, sizes: np.ndarray, pin: bool) -> tuple[Operator, Preconditioner]:
    """That operator and its preconditioner, for the present entries of A. Not collective."""
    divided = _Divided(A, sizes, pin)
    return divided, DiagonalPreconditioner(divided, jacobi=False) if is_identity(A, M) else Multiplied(
        A.space, M, sizes
    )


def is_identity(A: Operator, M: Preconditioner) -> bool:
    """Whether M does nothing, as Jacobi's does where the diagonal is unknown."""
    return isinstance(M, DiagonalPreconditioner) and (not M.jacobi or A.diagonal() is None)


def _scaling(space: VectorSpace, factors: np.ndarray) -> Callable[[Vector, Vector], object]:
    """The function of a source and a target that sets ``target = factors * source``."""
    table, rows = (cell.value for cell in diagonal_scales(space, factors.astype(space.dtype), elsewhere=1.0))
    return lambda source, target: space.over_vectors("scale", kernels.scale, target.flat, source.flat, table, rows)


class _Divided(Operator):
    def __init__(self, A: Operator, sizes: np.ndarray, pin: bool) -> None:
        self.space, self.calls_user_code, self.round_off = A.space, A.calls_user_code, A.round_off
        self._A, self._divide = A, _scaling(A.space, 1 / sizes)
        self._ones = A.space.vectors(1)[0] if pin else None
        if self._ones:
            A.space.copy_in(np.ones(sizes.shape, A.space.dtype), self._ones.stored)

    def bind(self, source: Vector, target: Vector) -> Callable[[], float]:
        multiply, space = self._A.bind(source, target), self.space

        def product() -> float:
            multiply()
            self._divide(target, target)
            if self._ones:
                mean = space.engine.sum(space.dot(source, self._ones)) / math.prod(space.partition.shape)
                space.axpby(target, 1.0, target, mean, self._ones)
            return space.dot(source, target)

        return product


class Multiplied(Preconditioner):
    """``M S``."""

    def __init__(self, space: VectorSpace, M: Preconditioner, sizes: np.ndarray) -> None:
        self.calls_user_code, self.fixed = M.calls_user_code, M.fixed
        self._M, self._multiply = M, _scaling(space, sizes)
        (self._r,) = space.vectors(1)

    def bind(self, source: Vector, target: Vector) -> Callable[[], object]:
        precondition = self._M.bind(self._r, target)

        def apply() -> None:
            self._multiply(source, self._r)
            precondition()

        return apply
