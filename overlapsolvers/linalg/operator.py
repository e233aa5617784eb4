"""`Operator`: all that a solver may ask of a matrix; and turning what the user passes into one."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import checks
from ..errors import NonFiniteError
from ..layout import arrays
from ..layout.layout import Layout, checked_layout, partition_of
from ..options import FixedOptions
from ..runtime.context import Context
from ..runtime.runtime import context_of
from .space import Vector, VectorSpace, sum_of_squares

Function = Callable[[np.ndarray, np.ndarray], Any]
"""The user's ``f(x, out)``, on this rank's blocks."""


class Operator(Protocol):
    """A square, real matrix. Its attributes are the same on every rank, and its methods are collective."""

    space: VectorSpace
    """Where its vectors live. A change of entries may bring a new one."""
    version: int
    """It changes whenever what a solver has worked out from the entries may be out of date."""
    singular: bool
    """Whether all rows sum to zero, so that the constants are its null space."""
    least_diagonal: float | None
    """The least entry on its diagonal, or None if that is unknown."""
    calls_user_code: bool
    """If so, its product may call MPI, and nothing may be in flight beside it."""
    if_not_symmetric: str
    """What to tell a user who has given it to a solver for symmetric matrices."""

    def refresh(self, context: Context) -> None:
        """Find out whatever only a product can tell."""

    def bind(self, source: Vector, target: Vector) -> Callable[[], float]:
        """The function that sets ``target = A source``, and returns this rank's part of ``source . target``."""

    def diagonal(self) -> np.ndarray | None:
        """This rank's diagonal, as an array that broadcasts to its block, or None if it is unknown."""

    def is_symmetric(self) -> bool | None:
        """Whether it equals its transpose to round-off, or None if only a product can tell."""


def symmetry_tolerance(dtype: np.dtype) -> float:
    """The relative difference from its transpose within which an operator counts as symmetric."""
    return max(1e-7, 30 * float(np.finfo(dtype).eps))


class Matrix(FixedOptions):
    """The base of the public operators, `Stencil` and `SparseMatrix`."""

    _REMEDY = "call update(), or make a new one"
    layout: Layout
    dtype: np.dtype
    _operator: Any
    _multiply: tuple[VectorSpace, Vector, Vector, Callable[[], float]] | None = None

    @property
    def singular(self) -> bool:
        """Whether all rows sum to zero, so that a solution is fixed only up to a constant. Not collective."""
        return self._operator.singular

    def __matmul__(self, x: ArrayLike) -> np.ndarray:
        A: Operator = self._operator
        with context_of(self.layout.runtime) as context:
            with context.checking(f"{type(self).__name__} @ x"):
                block = checks.kernel_block(x, "x", self.layout.local_shape, self.dtype)
            if self._multiply is None or self._multiply[0] is not A.space:
                source, target = A.space.vectors(2)
                self._multiply = A.space, source, target, A.bind(source, target)
            space, source, target, product = self._multiply
            space.copy_in(block, source.stored)
            product()
            return space.copy_out(target.stored)


def operator_of(A: Matrix) -> Any:
    """The door from a `Stencil` or a `SparseMatrix` to its `Operator`."""
    return A._operator


def layout_for(A: object, layout: Layout | None) -> Layout:
    """The layout that a solver works on: the matrix's own, or the one that was given with a function."""
    if isinstance(A, Matrix):
        return A.layout
    if callable(A):
        return checked_layout(layout, "as A is a function, layout")
    hint = ""
    if hasattr(A, "operator"):
        hint = ": pass its .operator"
    elif hasattr(A, "tocsr"):
        hint = ": wrap it"
    raise TypeError(f"A must be a Stencil, a SparseMatrix or a function f(x, out), not {type(A).__name__}{hint}")


def as_operator(context: Context, A: Matrix | Function, layout: Layout | None, dtype: DTypeLike | None) -> Operator:
    """Check a solver's arguments, and convert them. Not collective."""
    partition = partition_of(layout_for(A, layout))
    if not isinstance(A, Matrix):
        space = VectorSpace(context.engine, partition, checks.real_dtype(float if dtype is None else dtype))
        return FunctionOperator(context, checked_function(A), space)
    other_dtype = dtype is not None and checks.real_dtype(dtype) != A.dtype
    other_layout = layout is not None and partition_of(checked_layout(layout)).fingerprint != partition.fingerprint
    if other_dtype or other_layout:
        raise ValueError("layout and dtype are for an A that is a function: this A has its own")
    return operator_of(A)


def checked_function(function: Function) -> Function:
    """An argument that must be a function ``f(x, out)``. SciPy's operators can be called too, but not so."""
    if hasattr(function, "matvec"):
        raise TypeError("wrap a LinearOperator M as a function of blocks: lambda x, out: M @ x")
    return function


def call_function(context: Context, function: Function, x: np.ndarray, out: np.ndarray) -> None:
    """Call the user's ``function(x, out)``. If it returns a new block instead of filling ``out``, that is taken."""
    with context.outside():
        returned = function(arrays.read_only(x), out)
    if returned is not out and np.ndim(returned):
        if np.size(returned) != out.size:
            raise ValueError(f"f(x, out) returned shape {np.shape(returned)}, but a block has {out.shape}")
        out[...] = np.reshape(returned, out.shape)


class FunctionOperator:
    """The user's function, as an `Operator`."""

    least_diagonal: float | None = None
    calls_user_code = True
    if_not_symmetric = "check that both triangles are there"

    def __init__(self, context: Context, function: Function, space: VectorSpace) -> None:
        self._context = context
        self._function = function
        self.space = space
        self.version = 0
        self.singular = False

    def refresh(self, context: Context) -> None:
        """Refuse a function that gives nothing of use, and see whether it sends the constants to zero."""
        shape, dtype = self.space.shape, self.space.dtype
        squares = []
        for x in (np.random.default_rng(context.rank).random(shape, dtype) - 0.5, np.ones(shape, dtype)):
            call_function(context, self._function, x, out := np.zeros(shape, dtype))
            squares.append(sum_of_squares(out))
        of_random, of_ones = context.engine.reduce(squares)
        if not math.isfinite(of_random):
            raise context.agreed(NonFiniteError("A gave a NaN, or a number too large, for a vector of small numbers"))
        if not of_random and math.prod(self.space.partition.shape) > 1:
            raise context.agreed(
                ValueError("A gave only zeros: it must fill out, as in out[...] = ..., or return a block")
            )
        self.singular = bool(of_random and of_ones <= (16 * float(np.finfo(dtype).eps)) ** 2 * of_random)
        if self.singular:  # the function may change unseen, and a wrong null space would spoil the answer
            self.version += 1

    def bind(self, source: Vector, target: Vector) -> Callable[[], float]:
        def product() -> float:
            call_function(self._context, self._function, source.stored, target.stored)
            return float(np.einsum("i,i", source.stored.ravel(), target.stored.ravel(), dtype=float))

        return product

    def diagonal(self) -> None:
        return None

    def is_symmetric(self) -> None:
        return None
