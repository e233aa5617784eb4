"""Preconditioned conjugate gradients (Hestenes and Stiefel 1952). Its plain twin is ``textbook/cg.py``.

From ``r = b - A x`` and ``beta = 0``, repeat:

1. ``z = M r``, and ``rho = r . z``
2. ``p = z + beta p``, where ``beta = rho / the last rho``
3. ``q = A p``
4. ``alpha = rho / (p . q)``
5. ``x = x + alpha p``
6. ``r = r - alpha q``

The speed is set by the bytes that move, so the steps are fused into three passes. Step 5 waits for the next step 2,
which reads p anyway. A diagonal M is applied on the fly in steps 2 and 6, so z is never stored. Any other
M puts z in the memory of q, which is free from step 6 to step 3.

=====  ==========  ======
Steps  Reads       Writes
=====  ==========  ======
5, 2   x, p, r, M  x, p
3, 4   p, A        q
6, 1   r, q, M     r
=====  ==========  ======

For a `Rounded` M, step 6 also stores r over the last r's norm, which single precision can hold in any units. The z that
comes of it is not scaled back: a factor in z comes into rho and p too, and cancels in ``alpha p``.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import NotPositiveDefiniteError
from ..linalg.kernels import dot
from ..linalg.operator import first_index
from ..linalg.space import vector_work
from ..linalg.stopping import History, Owner, Reason
from ..runtime.recorded import recorded
from ..runtime.verbs import Verbs
from . import kernels
from .symmetric import SymmetricMethod, positive


class ClassicCG(SymmetricMethod):
    """Two reductions a step, or three if M is not diagonal."""

    def prepare(self, padding: int | None = None, split: bool = False, more: int = 0) -> None:
        """``split`` runs each fused pass as two. A subclass may ask for ``more`` vectors."""
        self.p, self.q, *self.more = self.allocate(2 + more, padding)
        self.z = self.r if self.M.scales else self.q
        self.statements = (kernels.FIRST, kernels.SECOND) if split else (kernels.BOTH,)
        self.pending = 0.0
        """Step 5's alpha, until that step has been taken."""

    def _run(self, history: History, first: float, goal: float) -> Reason | None:
        self._norm = first * history.norm_of_b  # of the last r
        return super()._run(history, first, goal)

    def steps(self, history: History) -> Iterator[float]:
        self.record_ahead(self._passes())
        last_rho = math.inf  # so that the first beta is zero
        r_z = self.descend(0.0)[1] if self.M.scales or self.M.rounded else 0.0
        largest_r_r = 0.0
        while True:
            if self.M.rounded:
                r_z = self._unit * self.find_rounded_z()
            elif not self.M.scales:
                r_z = self.find_z()
            rho = positive("M", r_z)  # 1
            p_q = self.update_p_and_multiply(self.pending, rho / last_rho)  # 5 of the last iteration, 2 and 3
            self.pending = 0.0  # x is up to date, should step 4 break down
            alpha = rho / positive("A", p_q)  # 4
            self.pending = alpha  # 5, which is put off
            r_r, r_z = self.descend(alpha)  # 6
            last_rho = rho
            if self.A.connectivity.sealed:
                largest_r_r = max(largest_r_r, r_r)
                if r_r < 1e-3 * largest_r_r:  # what round-off has added to r is no longer small beside it
                    self.center_residual()
                    r_r, r_z = self.descend(0.0)
                    largest_r_r = 0.0
            yield math.sqrt(r_r)

    def _passes(self) -> Iterator[tuple[Any, ...]]:
        """The recorded calls of an iteration."""
        yield self.update_p_and_multiply, 0.0, 0.0
        if not self.M.scales:
            yield (self.find_rounded_z if self.M.rounded else self.find_z,)
        yield (self.update_and_round_r, 0.0, 0.0) if self.M.rounded else (self.update_r, 0.0)

    def descend(self, alpha: float) -> Sequence[float]:
        """Step 6. Returns ``r . r``, and ``r . z`` if M is diagonal."""
        if not self.M.rounded:
            return self.update_r(alpha)
        self._unit = self._norm or 1.0  # of the rounded r
        r_r = self.update_and_round_r(alpha, 1 / self._unit)
        self._norm = math.sqrt(r_r)
        return r_r, 0.0

    @recorded(sums=1)
    def find_z(self, verbs: Verbs) -> None:
        """``z = M r``. Returns ``r . z``."""
        verbs.call(self.precondition, self.r, self.z)
        verbs.compute(vector_work("dot", dot, self.r.flat, self.z.flat))

    @recorded(sums=1)
    def find_rounded_z(self, verbs: Verbs) -> None:
        """The same, on the vectors of a `Rounded` M."""
        assert self.M.rounded
        r, z = self.M.rounded
        verbs.call(self.M.bind(r, z), counts=False)
        verbs.compute(vector_work("dot", dot, r.flat, z.flat))

    @recorded(sums=1)
    def update_p_and_multiply(self, verbs: Verbs, alpha: float, beta: float) -> None:
        """``x += alpha p``; ``p = z + beta p``; ``q = A p``, with its exchange hidden. Returns ``p . q``."""
        z = self.M.rounded.z if self.M.rounded else self.z
        for statements in self.statements:
            args = self.x.flat, self.p.flat, z.flat, *self.scales, alpha, beta, statements
            verbs.compute(vector_work("turn", kernels.update_x_and_p, *args))
        verbs.call(self.multiply, self.p, self.q)

    @recorded(sums=2)
    def update_r(self, verbs: Verbs, alpha: float) -> None:
        """``r -= alpha q``. Returns ``r . r``, and ``r . z`` if M is diagonal."""
        for statements in self.statements:
            args = self.r.flat, self.q.flat, *self.scales, alpha, statements
            verbs.compute(vector_work("descend", kernels.update_r, *args))

    @recorded(sums=1)
    def update_and_round_r(self, verbs: Verbs, alpha: float, scale: float) -> None:
        """``r -= alpha q``, and the r of a `Rounded` M becomes ``scale r``. Returns ``r . r``."""
        assert self.M.rounded
        for statements in self.statements:
            args = self.r.flat, self.q.flat, self.M.rounded.r.flat, alpha, scale, statements
            verbs.compute(vector_work("descend", kernels.update_and_round_r, *args))

    def update_x(self) -> None:
        if self.pending:
            self.space.axpby(self.x, self.pending, self.p, 1.0, self.x)  # 5
        self.pending = 0.0

    def lowers_energy(self) -> bool:
        return True

    def check(self, owner: Owner) -> None:
        super().check(owner)
        least, partition, empty = self.A.least_diagonal, self.A.space.partition, self.A.connectivity.empty
        if least is None or least > 0:
            return
        wrong = np.logical_and(self.A.diagonal() == least, True if empty is None else ~empty)
        with owner.context.checking(owner.name, agree=True):
            if all(partition.local_shape) and wrong.any():
                hint = ". If it is negative definite, negate A and b" if least < 0 else ""
                raise NotPositiveDefiniteError(
                    f"A is not positive definite: its diagonal is {least:.3g} at index "
                    f"{first_index(wrong, partition)}, counted from 0{hint}. GMRES takes any regular A"
                )
