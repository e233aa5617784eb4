"""The two forms of the iteration. Each yields the norm of its residual after every step.

`CG` stops them, and restarts them from the true residual. The pipelined one also ends by itself when round-off has
taken over.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from ..layout.vectors import Vector, combine, dot, over
from ..runtime.transfers import Reduction
from . import kernels
from .operators import Operator, Scaling


class Preconditioner(Protocol):
    def plan(self, source: Vector, target: Vector) -> Callable[[], object]: ...


class Breakdown(ArithmeticError):
    """A sum that must be positive is not. The arguments are the operator at fault, and the sum."""


def _positive(culprit: str, value: float) -> float:
    if not 0 < value < math.inf:
        raise Breakdown(culprit, value)
    return value


class Recurrence:
    """Holds x, b, r, and the direction p with ``s = A p``."""

    def __init__(self, A: Operator, more: int, padding: int | None) -> None:
        self._A, self._engine = A, A._storage.engine
        self.vectors = self.x, self.r, self.p, self.s, *self._more, self.b = A._storage.vectors(5 + more, padding)
        self.a_p, self._a_x = self._product(self.p, self.s), self._product(self.x, self.r)
        self._constant: Vector | None = None

    def watch_null_space(self) -> None:
        """If A is singular, round-off gives r a constant part, which no step can take away, and so `_center` must."""
        storage = self._A._storage
        self._constant = (self._constant or storage.vectors(1)[0]) if self._A.singular else None
        if self._constant:
            unit = np.full(storage.layout.local_shape, math.prod(storage.layout.shape) ** -0.5, storage.dtype)
            storage.split(unit, self._constant.stored)

    def _center(self) -> None:
        if constant := self._constant:
            part = self._engine.reduce([dot(self._engine, self.r, constant)])[0]
            combine(self._engine, self.r, 1.0, self.r, -part, constant)

    def _product(self, source: Vector, target: Vector) -> Callable[[], float]:
        return self._A._product(source.stored, target.stored)

    def true_residual(self) -> float:
        """Set ``r = b - A x``, and return this rank's sum of its squares."""
        self._a_x()
        squares = combine(self._engine, self.r, 1.0, self.b, -1.0, self.r)
        self._center()
        return squares

    def wipe(self) -> None:
        """Take out whatever a failed solve has left that is not finite."""
        for vector in self.vectors:
            vector.flat[...] = 0


class Classic(Recurrence):
    """Two reductions, and three passes: turn, multiply, descend. A preconditioner other than Jacobi adds one each."""

    def __init__(self, A: Operator, *, diagonal: bool, padding: int | None, split: bool) -> None:
        super().__init__(A, 0 if diagonal else 1, padding)
        self._z = self.r if diagonal else self._more[0]
        self._parts = (kernels.FIRST, kernels.SECOND) if split else (kernels.BOTH,)
        self._owed = 0.0  # times p, to x

    def adopt(self, M: Preconditioner) -> None:
        self._scales = (M if isinstance(M, Scaling) else Scaling(self._A._storage, None)).scales
        self._precondition = None if isinstance(M, Scaling) else M.plan(self.r, self._z)

    def steps(self) -> Iterator[float]:
        engine, self._owed, beta, highest = self._engine, 0.0, 0.0, 0.0
        rho = self._preconditioned(0.0 if self._precondition else self._descend(0.0)[1])
        while True:
            for which in self._parts:
                self._turn(beta, which)
            self._owed = 0.0
            self._owed = alpha = rho / _positive("A", engine.reduce([self.a_p()])[0])
            squares, scaled = self._descend(alpha)
            if self._constant and squares < 1e-3 * (highest := max(highest, squares)):
                self._center()
                (squares, scaled), highest = self._descend(0.0), 0.0
            yield math.sqrt(squares)
            last, rho = rho, self._preconditioned(scaled)
            beta = rho / last

    def settle(self) -> None:
        """Bring x up to date."""
        if self._owed:
            self._turn(0.0, kernels.FIRST)
        self._owed = 0.0

    def _turn(self, beta: float, which: int) -> None:
        vectors = self.x.flat, self.p.flat, self._z.flat
        over(self._engine, "turn", kernels.turn, *vectors, *self._scales, self._owed, beta, which)

    def _descend(self, alpha: float) -> np.ndarray:
        for which in self._parts:
            sums = over(self._engine, "descend", kernels.descend, self.r.flat, self.s.flat, *self._scales, alpha, which)
        return self._engine.reduce(_summed(sums, 2))

    def _preconditioned(self, scaled: float) -> float:
        if self._precondition:
            self._precondition()
            scaled = self._engine.reduce([dot(self._engine, self.r, self._z)])[0]
        return _positive("the preconditioner", scaled)


class Pipelined(Recurrence):
    """One reduction, in flight during the preconditioner and the product (Ghysels and Vanroose 2014).

    It carries ``u = M r``, ``w = A u``, ``q = M s`` and ``z = A q`` by recurrence, and round-off in those makes r drift
    from the true residual. So they are computed afresh whenever the residual has fallen a good way.
    """

    _INTERVALS = 100, 6  # the most steps between two such replacements: at first, and at the least

    def __init__(self, A: Operator, *, padding: int | None, hide: bool) -> None:
        super().__init__(A, 6, padding)
        self._hide, (u, w, m, am, q, z) = hide, self._more
        self._a_u, self._a_m, self._a_q = self._product(u, w), self._product(m, am), self._product(q, z)
        self._others = tuple(vector.flat for vector in (self.r, u, w, m, am, self.p, self.s, q, z))
        self._fall = float(np.finfo(A.dtype).eps) ** 0.2

    def adopt(self, M: Preconditioner) -> None:
        u, w, m, _, q, _ = self._more
        self._m_r, self._m_w, self._m_s = M.plan(self.r, u), M.plan(w, m), M.plan(self.s, q)

    def steps(self) -> Iterator[float]:
        squares, rho, delta = self._during_product(self._fresh_sums())
        curvature, beta, highest, age, interval = delta, 0.0, squares, 0, self._INTERVALS[0]
        while True:
            alpha = _positive("the preconditioner", rho) / _positive("A", curvature)
            sums = _summed(over(self._engine, "update", kernels.pipelined, self.x.flat, self._others, alpha, beta), 3)
            highest, age = max(highest, squares), age + 1
            if age == interval or squares < self._fall**2 * highest:
                sums, highest, age = [*self._replaced(), sums[0]], 0.0, 0
            last, (squares, rho, delta, *carried) = rho, self._during_product(sums)
            yield math.sqrt(squares)
            beta = rho / last
            curvature = delta - beta * rho / alpha
            drifted = bool(carried) and abs(carried[0] - squares) > 0.1 * squares
            if drifted or not (curvature > 0 and rho > 0):  # start again, and replace more often
                if not self._check_direction(last) or interval <= self._INTERVALS[1]:
                    return
                squares, rho, curvature = self._during_product(self._fresh_sums())
                beta, age, interval = 0.0, 0, interval // 4

    def settle(self) -> None:
        """x is always up to date."""

    def _check_direction(self, last: float) -> bool:
        """Raise if a sum is not positive even when it is taken afresh. Returns whether any residual is left."""
        self.true_residual()
        squares, rho, _ = self._engine.reduce(self._fresh_sums())
        if squares:
            combine(self._engine, self.p, 1.0, self._more[0], _positive("the preconditioner", rho) / last, self.p)
            _positive("A", self._engine.reduce([self.a_p()])[0])
        return bool(squares)

    def _fresh_sums(self) -> list[float]:
        self._m_r()
        return [dot(self._engine, self.r, self.r), dot(self._engine, self.r, self._more[0]), self._a_u()]

    def _replaced(self) -> list[float]:
        self.true_residual()
        self.a_p()
        self._m_s()
        self._a_q()
        return self._fresh_sums()

    def _during_product(self, sums: list[float]) -> list[float]:
        """The user's functions may call MPI, so nothing is in flight beside them."""
        engine, reduction = self._engine, Reduction(np.array(sums, float))
        if self._hide:
            engine.start(reduction, 3 * len(self.x.flat))
        else:
            engine.move(reduction)
        self._m_w()
        self._a_m()
        engine.finish(reduction)
        return reduction.values.tolist()


def _summed(parts: list[Any], count: int) -> list[float]:
    return [sum((part[n] for part in parts), 0.0) for n in range(count)]
