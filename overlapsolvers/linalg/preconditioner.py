"""`Preconditioner`: an approximate inverse M of an operator; and turning what the user passes into one."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..jit.simd import LANES
from ..runtime.context import Context
from . import kernels
from .operator import Function, Operator, call_function, checked_function
from .space import Vector, VectorSpace, distinct_vectors, flat_pass


class Scales(NamedTuple):
    """A diagonal matrix, for a space's flat vectors: SIMD vector n is multiplied by ``table[rows[n]]``."""

    table: np.ndarray
    rows: np.ndarray


class Preconditioner(Protocol):
    """Its methods are collective."""

    scales: Scales | None
    """M itself, if it is diagonal. A method can then apply it inside its own passes, which saves one."""
    calls_user_code: bool

    def refresh(self) -> None:
        """Follow the operator's entries. It is called before the first use, and whenever they have changed."""

    def bind(self, source: Vector, target: Vector) -> Callable[[], object]:
        """The function that sets ``target = M source``, and leaves the target's ghosts zero."""


def ones(space: VectorSpace) -> Scales:
    """The identity."""
    count = -(-math.prod(space.shape) // LANES)
    return Scales(np.ones((1, LANES), space.dtype), np.zeros(count, np.uint32))


class Identity:
    """No preconditioner: ``M = 1``."""

    calls_user_code = False
    scales: Scales | None

    def __init__(self, A: Operator) -> None:
        self._A = A
        self.scales = ones(A.space)

    def refresh(self) -> None:
        self.scales = ones(self._A.space)

    def bind(self, source: Vector, target: Vector) -> Callable[[], object]:
        def apply() -> None:
            assert self.scales is not None
            flat_pass(self._A.space.engine, "precondition", kernels.scale, target.flat, source.flat, *self.scales)

        return apply


class Jacobi(Identity):
    """``M = 1 / diagonal(A)``, or the identity if the diagonal is unknown."""

    def refresh(self) -> None:
        space, diagonal = self._A.space, self._A.diagonal()
        if diagonal is None:
            return
        inverse = np.empty(space.partition.local_shape, space.dtype)
        np.divide(1, np.where(diagonal > 0, diagonal, 1), out=inverse)
        (vector,) = space.vectors(1)
        space.copy_in(inverse, vector.stored)
        self.scales = Scales(*distinct_vectors(vector.flat))


class FunctionPreconditioner:
    """The user's function, as a `Preconditioner`."""

    calls_user_code = True
    scales: Scales | None = None

    def __init__(self, context: Context, A: Operator, function: Function) -> None:
        self._context = context
        self._A = A
        self._function = function
        self._x, self._out = (np.zeros(A.space.partition.local_shape, A.space.dtype) for _ in range(2))

    def refresh(self) -> None:
        """The function looks after that."""

    def bind(self, source: Vector, target: Vector) -> Callable[[], object]:
        def apply() -> None:
            self._A.space.copy_out(source.stored, self._x)
            call_function(self._context, self._function, self._x, self._out)
            self._A.space.copy_in(self._out, target.stored)

        return apply


BY_NAME: dict[str | None, Callable[[Any], Preconditioner]] = {"jacobi": Jacobi, None: Identity}
"""The preconditioners that the user can name. A package that has one adds it, as ``multigrid`` does."""


def as_preconditioner(context: Context, A: Operator, given: object) -> Preconditioner:
    """Check a solver's argument, and convert it. Not collective."""
    if callable(given):
        return FunctionPreconditioner(context, A, checked_function(given))
    if not isinstance(given, str | None) or given not in BY_NAME:
        names = ", ".join(repr(name) for name in BY_NAME if name)
        raise ValueError(f"preconditioner must be {names}, None or a function f(r, out), not {given!r:.60}")
    return BY_NAME[given](A)
