"""Arnoldi's process: GMRES's orthonormal basis Q, and the columns of H in ``A Z = Q H``.

A new vector w is orthogonalised by classical Gram-Schmidt, in two passes over the basis, with one reduction each:

1. Find w's dot products with the basis.
2. Subtract those parts of it. While the basis is in cache, find the dot products of what is left.

Round-off leaves a little of the basis in w, and step 2 has measured how much. A third pass could take that out, and a
fourth scale w. Instead the stored vectors U stay as they are, and a small triangular matrix S says what would have
been done: ``Q = U S``. That is as accurate as Gram-Schmidt taken twice.

Reading the basis is most of an iteration's time. So where M is diagonal, three iterations share their two passes, as in
s-step GMRES: ``w1 = A M q``, ``w2 = A M w1`` and ``w3 = A M w2`` span the same space as three steps do. But the w are
not orthogonal, so round-off in them is amplified, and that can build up from group to group. A vector that would lose a
fifth of x's digits is dropped, and later groups are smaller.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from ..jit.simd import LANES
from ..linalg.operator import Operator
from ..linalg.preconditioner import Preconditioner, Scales
from ..linalg.space import Stack, Vector, vector_work
from ..runtime.arguments import PerItem
from ..runtime.work import Work
from . import arnoldi_kernels as kernels

_MOSTLY_OLD = 1e-2  # if less than this share of a stored vector's square is new, it is only round-off


class Arnoldi:
    """For cycles that fill the basis U, on a method's vectors r and x. Its methods are collective.

    A cycle uses r as scratch. If M is diagonal, then A and U may have less precision than M, r and x.
    """

    def __init__(self, A: Operator, U: Stack, M: Preconditioner, scales: Scales, r: Vector, x: Vector) -> None:
        space = A.space
        self._A, self._U, self._M, self._r, self._x = A, U, M, r, x
        self._engine, self.eps = space.engine, space.eps
        self._length = length = len(U.vectors) - 1
        self._Z = None if M.fixed else space.stack(length, untouched=True)
        """A fixed M needs no Z, as it can be applied once more at the end."""
        is_rounded = r.flat.dtype != space.dtype
        self._z = space.vectors(1)[0] if is_rounded or M.scales is None else r
        if M.scales is None:
            self._precondition = M.bind(r, self._z)
        self._product = functools.cache(A.bind)
        self._S = np.zeros((length + 1, length + 1))
        self._T = np.zeros((length + 1, length))
        """Column j says of which stored vectors ``z[j]`` was made: ``Z = M U T``."""
        self._to_q = np.zeros((length, length))
        """Column j says how to make ``M q[j]`` of the z, once those are scaled alike. Its norm amplifies round-off."""

        # These small arrays tell the passes what to do each time. A `recorded` method would be kept for each range.
        self._range = np.zeros(3, np.int64)
        self._factors = np.zeros((kernels.GROUP, length + 1))
        self._sums = self._engine.zeros((self._engine.most_parts, length + 1, kernels.GROUP, LANES), float)
        self._gram_schmidt = self._pass(
            "orthogonalise", kernels.subtract_and_dot, self._z, U, PerItem(list(self._sums))
        )
        scratch, own_scales = (self._z, scales.rounded(self._engine)) if is_rounded else (r, scales)
        self._combine_in_scratch = self._pass("combine", kernels.combine, scratch, U, tuple(own_scales), False)
        self._combine_in_x = self._pass("combine", kernels.combine, x, self._Z or U, tuple(scales), True)
        self.reset()

    def _pass(self, name: str, kernel: Callable[..., None], vector: Vector, stack: Stack, *more: object) -> Work:
        work = vector_work(name, kernel, vector.flat, stack.rows, self._range, self._factors, *more)
        work.cost *= 4  # a typical number of vectors, counted low
        return work

    def reset(self) -> None:
        """Begin a solve, so that its course does not depend on earlier ones. Not collective."""
        self._group = kernels.GROUP if self._M.scales and not self._A.calls_user_code else 1
        self._growth = 0.0
        """The norm of the last ``A M q``, by which each w is divided so that the next cannot overflow."""

    def clear(self) -> None:
        """Set the basis to zero. Not collective."""
        for vector in self._U.vectors:
            self._engine.clear(vector.flat)

    def columns(self, norm: float) -> Iterator[list[float]]:
        """Start from r, which has this norm. Yield the columns of H, until U is full or no new direction is left."""
        S, T, to_q = self._S, self._T, self._to_q
        self._A.space.axpby(self._U.vectors[0], 1 / norm, self._r, 0.0, self._r)
        S[0, 0] = 1
        most_loss = float(np.finfo(self._x.flat.dtype).eps) ** -0.2
        known = count = 1  # the vectors in the basis, and those of them that the last group brought
        while known <= self._length:
            # The newest q is made of the last group's vectors, but for round-off.
            newest = slice(known - count, known)
            T[:, known - 1 : known - 1 + kernels.GROUP] = to_q[:, known - 1] = 0
            to_q[known - 1, known - 1] = 1
            T[newest, known - 1] = S[newest, known - 1]
            self._multiply(newest.start, S[newest, known - 1], into=known)
            count = min(self._group if self._growth else 1, self._length + 1 - known)
            for n in range(known, known + count - 1):
                T[n, n] = 1 / self._growth
                self._multiply(n, T[n : n + 1, n], into=n + 1)

            coordinates = self._dot_products(known, count, None)[:, :known] @ S[:known, :known]  # 1
            parts = coordinates @ S[:known, :known].T
            left_over = self._dot_products(known, count, parts)  # 2
            for i, n in enumerate(range(known, known + count - 1)):  # z was made from w as it was before step 2
                T[:known, n] = T[n, n] * parts[i]

            column = self._add_to_basis(known, coordinates[0], left_over[0])
            self._growth = math.hypot(*column)
            yield column.copy()
            if not column[-1] > 0:
                return
            for i in range(1, count):
                amplification = self._amplification(column)
                column = self._add_to_basis(known + i, coordinates[i], left_over[i])
                if not (amplification < most_loss and most_loss * column[-1] > math.hypot(*column)):
                    self._group = count = i
                    break
                yield column.copy()
            known += count

    def add_to_x(self, y: np.ndarray) -> None:
        """``x += Z y``."""
        if self._Z:
            self._combine(self._combine_in_x, 0, y)
            return
        factors = self._T[: len(y), : len(y)] @ y
        if self._M.scales:
            self._combine(self._combine_in_x, 0, factors)
        else:
            self._combine(self._combine_in_scratch, 0, factors)
            self._precondition()
            self._A.space.axpby(self._x, 1.0, self._x, 1.0, self._z)

    def _amplification(self, w: list[float]) -> float:
        """Take a z that is made of the w with these coordinates. Fill in its column of `_to_q`, and return the norm."""
        j, to_q = len(w) - 1, self._to_q
        to_q[:j, j] = to_q[:j, :j] @ w[:j] / -w[j]
        to_q[j, j] = math.hypot(*w) / w[j]
        return float(np.linalg.norm(to_q[: j + 1, j]))

    def _multiply(self, first: int, factors: np.ndarray, *, into: int) -> None:
        """``z = M (the stored vectors from first on, times the factors)``, and ``U[into] = A z``."""
        self._combine(self._combine_in_scratch, first, factors)  # which applies a diagonal M too
        if self._M.scales is None:
            self._precondition()
        if self._Z:
            self._A.space.copy(self._z, self._Z.vectors[into - 1])
        self._product(self._z, self._U.vectors[into])()

    def _combine(self, work: Work, first: int, factors: np.ndarray) -> None:
        self._range[:2] = first, first + len(factors)
        self._factors[0, first : first + len(factors)] = factors
        self._engine.compute(work)

    def _dot_products(self, known: int, count: int, parts: np.ndarray | None) -> np.ndarray:
        """Subtract any ``parts`` from the ``count`` new vectors. Return a row of each one's dot products with all."""
        self._range[:] = known, known + count - 1, parts is not None
        if parts is not None:
            self._factors[:count, :known] = -parts
            self._factors[count:, :known] = -parts[-1]
        sums = self._sums[:, : known + count]
        sums[...] = 0
        self._engine.compute(self._gram_schmidt)
        return self._engine.reduce(sums.sum(axis=(0, 3)).T[:count])

    def _add_to_basis(self, n: int, coordinates: np.ndarray, dot_products: np.ndarray) -> list[float]:
        """Find column n of S, from ``U[n]``'s dot products. Return the column of H, given step 1's coordinates."""
        S = self._S
        with np.errstate(all="ignore"):  # what is not finite shows in the column
            along_q = dot_products[:n] @ S[:n, :n]
            square = dot_products[n] - along_q @ along_q  # of what is new, by Pythagoras
            is_round_off = n == len(coordinates) and square <= _MOSTLY_OLD * dot_products[n]
            length = 0.0 if is_round_off or square <= 0 else math.sqrt(square)
            if length:
                S[:n, n] = S[:n, :n] @ along_q / -length
                S[n, n] = 1 / length
            along_q[: len(coordinates)] += coordinates
        return [*along_q.tolist(), length]
