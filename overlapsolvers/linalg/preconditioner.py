"""`Preconditioner`: an approximate inverse M of an operator; and those that need nothing but an `Operator`."""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..boxes import ceil_divide
from ..jit.simd import LANES
from ..runtime.arguments import Cell
from ..runtime.context import Context
from ..runtime.engine import Engine
from . import ilu, kernels
from .operator import Operator
from .space import Vector, VectorSpace, distinct_vectors, in_single


class Scales(NamedTuple):
    """A diagonal matrix, for a space's flat vectors: SIMD vector n is multiplied by ``table[rows[n]]``.

    The arrays are in cells, so that the works which take them follow a change of entries.
    """

    table: Cell
    rows: Cell

    def rounded(self, engine: Engine) -> Scales:
        """A copy in single precision, of the present entries."""
        return Scales(Cell(in_single(engine, self.table.value)), self.rows)


def diagonal_scales(space: VectorSpace, block: np.ndarray, elsewhere: float) -> Scales:
    """A diagonal matrix from a block of its entries. ``elsewhere`` is its value in the ghosts and the padding."""
    (vector,) = space.vectors(1)
    vector.flat[...] = elsewhere
    space.copy_in(block, vector.stored)
    return Scales(*map(Cell, distinct_vectors(vector.flat)))


def ones(space: VectorSpace) -> Scales:
    """The identity."""
    count = ceil_divide(math.prod(space.shape), LANES)
    return Scales(Cell(np.ones((1, LANES), space.dtype)), Cell(np.zeros(count, np.uint32)))


class Rounded(NamedTuple):
    """The vectors of a preconditioner that works in single precision. Their flat indexes are those of A's vectors."""

    r: Vector
    """Its norm should be near 1."""
    z: Vector


class Preconditioner(abc.ABC):
    """Its methods are collective."""

    scales: Scales | None = None
    """M itself, if it is diagonal. A method can then apply it inside its own passes, which saves one."""
    rounded: Rounded | None = None
    """If its maker has allowed it, `refresh` may set this. `bind` then takes only these vectors."""
    calls_user_code = False
    fixed = True
    """Whether M is known to be the same linear map in every call of a solve."""

    @abc.abstractmethod
    def bind(self, source: Vector, target: Vector) -> Callable[[], object]:
        """The function that sets ``target = M source``, and leaves the target's ghosts zero."""

    def refresh(self) -> None:  # noqa: B027
        """Follow the operator's entries. It is called before the first use, and whenever they have changed."""

    def for_transpose(self, transposed: Operator) -> Preconditioner:
        """One of this kind for the operator's transpose; or Jacobi, if it cannot be made. Not collective."""
        return DiagonalPreconditioner(transposed, jacobi=True)


class DiagonalPreconditioner(Preconditioner):
    """The identity; or Jacobi's ``M = 1 / diagonal(A)``, with 1 in place of an entry that is zero or unknown.

    If it is to be positive ``definite``, it takes the entries' magnitudes.
    """

    scales: Scales

    def __init__(self, A: Operator, *, jacobi: bool, definite: bool = False) -> None:
        self._A, self.jacobi, self._definite = A, jacobi, definite
        self.scales = ones(A.space)

    def refresh(self) -> None:
        space, diagonal = self._A.space, self._A.diagonal() if self.jacobi else None
        new = ones(space)
        if diagonal is not None:
            inverse = np.empty(space.partition.local_shape, space.dtype)
            np.divide(1, np.where(diagonal == 0, 1, abs(diagonal) if self._definite else diagonal), out=inverse)
            new = diagonal_scales(space, inverse, elsewhere=1.0)  # and not 0, as BiCGStab divides by M
        for cell, other in zip(self.scales, new, strict=True):
            cell.set(other.value)

    def bind(self, source: Vector, target: Vector) -> Callable[[], object]:
        arguments = target.flat, source.flat, *self.scales
        return functools.partial(self._A.space.over_vectors, "precondition", kernels.scale, *arguments)


class OnBlocks(Preconditioner):
    """``apply(r, out)``, which sets ``out = M r`` for plain blocks."""

    def __init__(self, A: Operator, apply: Callable[[np.ndarray, np.ndarray], None]) -> None:
        self._A, self._apply = A, apply
        self._r, self._out = (np.zeros(A.space.partition.local_shape, A.space.dtype) for _ in range(2))

    def bind(self, source: Vector, target: Vector) -> Callable[[], object]:
        def apply() -> None:
            self._apply(self._A.space.copy_out(source.stored, self._r), self._out)
            self._A.space.copy_in(self._out, target.stored)

        return apply


class IncompleteLU(OnBlocks):
    """Incomplete factors of each rank's diagonal block. The couplings between ranks are left out (block Jacobi)."""

    def __init__(self, context: Context, A: Operator, *, symmetric: bool, singular: bool = False) -> None:
        if A.calls_user_code:
            raise TypeError("preconditioner='ilu' needs the entries of a Stencil or a SparseMatrix, and not a function")
        self._context, self._symmetric, self._singular = context, symmetric, singular
        super().__init__(A, lambda r, out: None)  # until `refresh`

    def refresh(self) -> None:
        with self._context.checking("ilu", agree=True):
            solve = ilu.factor(self._A, symmetric=self._symmetric, singular=self._singular)
        self._apply = lambda r, out: np.copyto(out, solve(r.ravel()).reshape(out.shape))

    def for_transpose(self, transposed: Operator) -> Preconditioner:
        return IncompleteLU(self._context, transposed, symmetric=False, singular=True)
