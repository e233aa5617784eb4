"""Preconditioned conjugate gradients (Hestenes and Stiefel 1952). Its plain twin is ``textbook/cg.py``.

From ``r = b - A x`` and ``beta = 0``, repeat:

1. ``z = M r``, and ``rho = r . z``
2. ``p = z + beta p``, where ``beta = rho / the last rho``
3. ``q = A p``
4. ``alpha = rho / (p . q)``
5. ``x = x + alpha p``
6. ``r = r - alpha q``

The speed is set by the bytes that move, so the steps are fused into three passes. Step 5 waits for the next step 2,
which reads p anyway. A diagonal M is applied on the fly in steps 2 and 6, so z is never stored.

=====  ==========  ======
Steps  Reads       Writes
=====  ==========  ======
5, 2   x, p, r, M  x, p
3, 4   p, A        q
6, 1   r, q, M     r
=====  ==========  ======
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ..linalg.operator import Operator
from ..linalg.preconditioner import Preconditioner, ones
from ..linalg.space import flat_pass
from . import kernels
from .definite import DefiniteMethod, positive, summed


class ClassicCG(DefiniteMethod):
    """Two reductions a step, or three if M is not diagonal. ``split`` runs each fused vector pass as two."""

    def __init__(self, A: Operator, M: Preconditioner, *, padding: int | None, split: bool) -> None:
        super().__init__(A, M, padding)
        self._statements = (kernels.FIRST, kernels.SECOND) if split else (kernels.BOTH,)
        self._pending_alpha = 0.0
        """Step 5's factor, until that step has been taken."""

    def _make_vectors(self) -> None:
        self._precondition = None
        if self.M.scales is None:
            self.p, self.q, self._z = self._allocate(3, self._padding)
            self._precondition = self.M.bind(self.r, self._z)
            self._ones = ones(self.A.space)
        else:
            self.p, self.q = self._allocate(2, self._padding)
            self._z = self.r
        self._multiply_p = self.A.bind(self.p, self.q)

    def _recurrence(self) -> Iterator[float]:
        beta = largest_r_r = 0.0
        r_z = 0.0 if self._precondition else self._update_r(0.0)[1]
        rho = self._rho(r_z)  # 1
        while True:
            for statements in self._statements:
                self._update_x_and_p(beta, statements)  # 5 of the last iteration, and 2
            self._pending_alpha = 0.0  # x is up to date, should step 4 break down
            p_q = self._sum(self._multiply_p())  # 3, with the halo exchange hidden
            alpha = rho / positive("A", p_q)  # 4
            self._pending_alpha = alpha  # 5 is put off
            r_r, r_z = self._update_r(alpha)  # 6
            if self._constant is not None:
                largest_r_r = max(largest_r_r, r_r)
                if r_r < 1e-3 * largest_r_r:  # what round-off has added to r is no longer small beside it
                    self._center_residual()
                    r_r, r_z = self._update_r(0.0)
                    largest_r_r = 0.0
            yield math.sqrt(r_r)
            last_rho = rho
            rho = self._rho(r_z)  # 1
            beta = rho / last_rho

    def update_x(self) -> None:
        if self._pending_alpha:
            self._update_x_and_p(0.0, kernels.FIRST)
        self._pending_alpha = 0.0

    def wipe(self) -> None:
        super().wipe()
        self._pending_alpha = 0.0

    def _update_x_and_p(self, beta: float, statements: int) -> None:
        """``x += alpha p``; ``p = M r + beta p``."""
        vectors, scales = (self.x.flat, self.p.flat, self._z.flat), self.M.scales or self._ones
        flat_pass(
            self._engine, "turn", kernels.update_x_and_p, *vectors, *scales, self._pending_alpha, beta, statements
        )

    def _update_r(self, alpha: float) -> np.ndarray:
        """``r -= alpha q``. Returns ``r . r``, and ``r . M r`` if M is diagonal, over all ranks."""
        vectors, scales = (self.r.flat, self.q.flat), self.M.scales or self._ones
        for statements in self._statements:
            parts = flat_pass(self._engine, "descend", kernels.update_r, *vectors, *scales, alpha, statements)
        return self._engine.reduce(summed(parts, 2))

    def _rho(self, r_z: float) -> float:
        """``r . M r``. If M is diagonal, that is the ``r_z`` which the pass over r has found."""
        if self._precondition:
            self._precondition()  # z = M r
            r_z = self._sum(self.A.space.dot(self.r, self._z))
        return positive("the preconditioner", r_z)
