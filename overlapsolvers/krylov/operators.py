"""What CG multiplies by: the operator and the preconditioner, whichever kind each is."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..layout import arrays
from ..layout.layout import Layout
from ..layout.vectors import Storage, Vector, dot, over, shared
from ..runtime.calls import Calls
from ..runtime.simd import LANES
from ..sparse.matrix import SparseMatrix
from ..stencil.stencil import Stencil
from . import kernels

Function = Callable[[np.ndarray, np.ndarray], Any]


def _call(layout: Layout, function: Function, x: np.ndarray, out: np.ndarray) -> None:
    """The user's ``function(x, out)``. If it returns a new block instead of filling ``out``, that is taken."""
    with layout.runtime._calls.outside():
        returned = function(arrays.frozen(x), out)
    if returned is not out and np.ndim(returned):
        if np.size(returned) != out.size:
            raise ValueError(f"f(x, out) returned shape {np.shape(returned)}, but a block has {out.shape}")
        out[...] = np.reshape(returned, out.shape)


class UserOperator:
    """The user's function, with the private face of a `Stencil`."""

    singular = False

    def __init__(self, function: Function, layout: Layout, dtype: np.dtype) -> None:
        self.layout, self.dtype, self._function = layout, dtype, function
        self._storage, self._version = Storage(layout, dtype), object()

    def _product(self, source: np.ndarray, target: np.ndarray) -> Callable[[], float]:
        def product() -> float:
            _call(self.layout, self._function, source, target)
            return float(np.einsum("i,i", source.ravel(), target.ravel(), dtype=float))

        return product


Operator = Stencil | SparseMatrix | UserOperator


def probe(
    call: Calls, A: Operator, source: Vector, target: Vector, spare: Vector, product: Callable[[], float]
) -> None:
    """Refuse an operator for which ``u . A v`` differs from ``v . A u`` on two random vectors."""
    eps = float(np.finfo(A.dtype).eps)
    if isinstance(A, Stencil) and not A._mirrored(max(1e-7, 30 * eps)):
        return  # its coefficients tell sooner
    storage, engine, random = A._storage, call.engine, np.random.default_rng(call.rank)
    u, v = (random.random(A.layout.local_shape, A.dtype) - 0.5 for _ in range(2))
    storage.clear(spare.stored)
    sums = []
    for one, other in ((u, v), (v, u)):
        storage.split(one, source.stored)
        storage.split(other, spare.stored)
        product()
        sums.append(dot(engine, spare, target))
    sums.append(dot(engine, target, target))
    if isinstance(A, UserOperator):
        source.stored[...] = 1
        product()
    one_way, other_way, size, of_ones = engine.reduce([*sums, dot(engine, target, target)])
    if isinstance(A, UserOperator):
        if not math.isfinite(size):
            raise call.agreed(ValueError("CG: A gave a NaN, or a number too large, for a vector of small numbers"))
        if not size and math.prod(A.layout.shape) > 1:
            raise call.agreed(
                ValueError("CG: A gave only zeros: it must fill out, as in out[...] = ..., or return a block")
            )
        A.singular = bool(size and of_ones <= (16 * eps) ** 2 * size)
    if abs(one_way - other_way) > max(1e-7, 30 * eps) * max(math.sqrt(size), abs(one_way)):
        remedy = "use Multigrid or SOR" if isinstance(A, Stencil) else "check that both triangles are there"
        raise call.agreed(
            ValueError(
                f"CG needs a symmetric positive definite A, but A is not symmetric: for random u and v, u . A v is "
                f"{one_way:.8g} and v . A u is {other_way:.8g}. Correct A, or {remedy}"
            )
        )


def check_diagonal(call: Calls, A: Operator) -> None:
    if isinstance(A, UserOperator) or (isinstance(A, Stencil) and A._survey.least_diagonal > 0):
        return
    diagonal, layout = A._diagonal(), A.layout
    with call.checking("CG", agree=True):
        if all(layout.local_shape) and diagonal.min() <= 0 and not (A.singular and max(layout.shape) == 1):
            local = np.unravel_index(diagonal.argmin(), diagonal.shape)
            where = tuple(int(n) + own.start for n, own in zip(local, layout.slices, strict=True))
            raise ValueError(
                f"A is not positive definite: its diagonal is {diagonal.min():.3g} at index "
                f"{where if layout.ndim > 1 else where[0]}, counted from 0"
                + ". If it is negative definite, negate A and b"
                * bool(diagonal.max() < 0)
            )


class Scaling:
    """Jacobi's preconditioner, or none. The classic passes apply it as they go."""

    def __init__(self, storage: Storage, diagonal: np.ndarray | None) -> None:
        self._engine = storage.engine
        if diagonal is None:
            count = -(-math.prod(storage.shape) // LANES)
            self.scales = np.ones((1, LANES), storage.dtype), np.zeros(count, np.uint32)
            return
        inverse, block = storage.vectors(1)[0], np.empty(storage.layout.local_shape, storage.dtype)
        storage.split(np.divide(1, np.where(diagonal > 0, diagonal, 1), out=block), inverse.stored)
        self.scales = shared(inverse.flat)

    def plan(self, source: Vector, target: Vector) -> Callable[[], object]:
        return functools.partial(
            over, self._engine, "precondition", kernels.scale, target.flat, source.flat, *self.scales
        )


class UserPreconditioner:
    def __init__(self, storage: Storage, function: Function) -> None:
        self._storage, self._function = storage, function
        self._blocks = [np.zeros(storage.layout.local_shape, storage.dtype) for _ in range(2)]

    def plan(self, source: Vector, target: Vector) -> Callable[[], object]:
        def apply() -> None:
            x, out = self._blocks
            _call(self._storage.layout, self._function, self._storage.merge(source.stored, x), out)
            self._storage.split(out, target.stored)

        return apply
