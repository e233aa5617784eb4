"""Mixed precision for GMRES: which of its cycles run in single precision, and so move half the bytes.

A restart finds ``r = b - A x`` in double precision, so the next cycle mends the last one's round-off, as iterative
refinement does. A cycle thus needs only as many digits as it gains, and with a weak preconditioner those are few. In
single precision it has rounded copies of A and M, and a rounded basis. Its sums, H and x stay in double. The rule is:

1. The system is large, M is diagonal, and A has entries to round. Otherwise there is little to gain.
2. The first cycle is in double. So a solve that needs no restart is never touched.
3. Rounding adds a noise of about ``eps norm(H) norm(y)`` to a cycle's residual. With single precision's eps, that must
   have been a small share of what the last cycle left. It is not if the residual falls fast, or if A is
   ill-conditioned, which makes y large.
4. The noise also reaches modes that b lacks, as by symmetry, and those may converge far more slowly. With n unknowns,
   each mode gets about ``1 / sqrt(n)`` of it. That must be below the tolerance, so a fixed count stays in double.
5. After a cycle in single, the true residual shows whether that was right. If it is not the one that the cycle
   expected, or if the cycle ended early, as on an overflow, all the others are in double.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ..linalg.operator import Operator
from ..linalg.preconditioner import Preconditioner, Scales
from ..linalg.space import Vector
from .arnoldi import Arnoldi
from .least_squares import LeastSquares

LEAST_UNKNOWNS = 100_000
_SMALL_SHARE = 0.2  # round-off has no direction in common with the residual, so this much adds 2% to its norm
_AGREEMENT = 1.02
_EPS = float(np.finfo(np.float32).eps)


class _RoundedArnoldi(Arnoldi):
    """One that ends its cycle at an overflow, which is no failure of the solve."""

    def columns(self, norm: float) -> Iterator[list[float]]:
        return itertools.takewhile(lambda column: math.isfinite(sum(column)), super().columns(norm))


class MixedPrecision:
    """Has the `Arnoldi` for the present cycle. All ranks choose alike, but nothing here communicates.

    The rounded basis lies in the other's memory, and the rounded copies are made only when a cycle needs them.
    """

    def __init__(self, A: Operator, M: Preconditioner, scales: Scales, length: int, r: Vector, x: Vector) -> None:
        self._A, self._length, self._shared = A, length, (M, scales, r, x)
        self._basis = A.space.stack(length + 1, untouched=True)
        self._as_given = self.arnoldi = Arnoldi(A, self._basis, *self._shared)
        self._rounded: Arnoldi | None = None
        self._version = A.version
        self._unknowns = math.prod(A.space.partition.shape)
        is_large = self._unknowns >= LEAST_UNKNOWNS
        self._is_worthwhile = is_large and A.space.dtype == np.float64 and M.scales is not None  # 1

    @property
    def is_lowered(self) -> bool:
        """Whether the present cycle has less precision than A."""
        return self.arnoldi is not self._as_given

    def reset(self, goal: float) -> None:
        """Begin a run of cycles down to a residual of this norm. Its course does not depend on earlier runs."""
        self._take(self._as_given)  # 2
        self._may_round, self._goal = self._is_worthwhile, goal
        if self._version != self._A.version:
            self._rounded, self._version = None, self._A.version
        self._as_given.reset()
        if self._rounded:
            self._rounded.reset()

    def choose_after(self, fit: LeastSquares, residual: float) -> None:
        """Choose for the next cycle, from the last one's small problem and the true residual that it left."""
        if self.is_lowered and (len(fit.columns) < self._length or residual > _AGREEMENT * fit.minimum):
            self.give_up()  # 5
        elif self._may_round and self._is_single_enough(fit, residual):
            if not self._rounded and (A := self._A.rounded()):
                self._rounded = _RoundedArnoldi(A, A.space.stack_inside(self._basis), *self._shared)
            self._take(self._rounded or self._as_given)
        else:
            self._take(self._as_given)

    def give_up(self) -> None:
        """Take A's own precision until the next `reset`."""
        self._may_round = False
        self._take(self._as_given)

    def _is_single_enough(self, fit: LeastSquares, residual: float) -> bool:
        noise = _EPS * fit.size_of_terms()
        next_noise = noise * (residual / fit.beta)  # as y shrinks with the residual
        return noise < _SMALL_SHARE * residual and next_noise < self._goal * math.sqrt(self._unknowns)  # 3 and 4

    def _take(self, arnoldi: Arnoldi) -> None:
        if self._rounded and arnoldi is not self.arnoldi:
            self._rounded.clear()  # as each basis has written over the other's ghosts
        self.arnoldi = arnoldi
