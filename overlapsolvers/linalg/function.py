"""The user's function ``f(x, out)``, as an `Operator`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import NonFiniteError
from ..layout import arrays
from ..runtime.context import Context
from .connectivity import Connectivity, in_one_piece
from .space import Vector, VectorSpace, sum_of_squares

Function = Callable[[np.ndarray, np.ndarray], Any]
"""The user's ``f(x, out)``, on this rank's blocks."""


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
    if_not_symmetric = "use GMRES or BiCGStab"

    def __init__(self, context: Context, function: Function, space: VectorSpace) -> None:
        self._context = context
        self._function = function
        self.space = space
        self.version = 0
        self.connectivity = Connectivity()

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
        singular = bool(of_random and of_ones <= (16 * float(np.finfo(dtype).eps)) ** 2 * of_random)
        self.connectivity = in_one_piece(context.engine, self.space.partition, sealed=singular)
        if singular:  # the function may change unseen, and a wrong null space would spoil the answer
            self.version += 1

    def bind(self, source: Vector, target: Vector) -> Callable[[], float]:
        def product() -> float:
            call_function(self._context, self._function, source.stored, target.stored)
            return float(np.einsum("i,i", source.stored.ravel(), target.stored.ravel(), dtype=float))

        return product

    def diagonal(self) -> None:
        return None

    def row_sizes(self) -> None:
        return None

    def entries(self) -> None:
        return None

    def is_symmetric(self, rtol: float) -> None:
        return None

    def transposed(self, context: Context) -> None:
        return None
