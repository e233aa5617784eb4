"""Iterative refinement, until the residual is small in every row, each measured against its own size.

A method stops on ``norm(r)``, in which small rows do not count. But it can be given those rows alone:

1. ``r = b - A x``.
2. Stop if every row of r is small enough. Otherwise zero those that are, as in a huge row they could drown the others.
3. Solve ``A e = r``, and add e to x.
4. Take ``A e`` from the whole r, and go back to step 2. Step 1 would bring in new round-off, as large as eps times x.
   So it is repeated only if e was so large that its own round-off is no less.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..runtime.mpi import MPI
from .diagnosis import remedy_for
from .method import Method
from .null_space import NullSpace
from .operator import UNEVEN
from .product import BlockProduct
from .solve import Solve
from .space import largest, norm
from .stopping import DEFAULT_RTOL, History, Outcome, Owner, Reason, Tolerance

_MOST_CORRECTIONS = 12
_MOST_SETBACKS = 2


class Refinement:
    """For one version of a method's operator. The constructor and all methods are collective."""

    def __init__(self, owner: Owner, method: Method, null_space: NullSpace | None) -> None:
        A = method.A
        self._engine = A.space.engine
        self.pins = bool(A.calls_user_code and null_space and not null_space.knows_range)
        """Whether A is a singular function whose range is unknown. Corrections then take it as pinned, and regular."""
        self._null_space = None if self.pins else null_space
        self._uncoupled = A.connectivity.uncoupled
        self._multiply = BlockProduct(A)

        # A diagonal may be far smaller than the rest of its row. A product with random signs shows that.
        known, diagonal, shape = A.row_sizes(), A.diagonal(), A.space.partition.local_shape
        signs = np.random.default_rng(self._engine.rank).choice([-0.5, 0.5], shape)
        sizes = np.abs(self._multiply(self._coupled(signs)), dtype=float)
        sizes = self._coupled(sizes if diagonal is None else np.maximum(sizes, np.abs(diagonal)))
        self.sizes = np.maximum(sizes, (largest(self._engine, sizes) or 1) / UNEVEN if known is None else known)
        """Of each row: about half the sum of its magnitudes, which for diffusion is the diagonal."""
        self._smallest = self._engine.reduce([self.sizes.min(initial=np.inf)], MPI.MIN).item()

        on_divided_rows = method.on_divided_rows(self.sizes, pin=self.pins) if known is not None or self.pins else None
        self._divides_rows = on_divided_rows is not None
        other = on_divided_rows or (None if known is None else method.with_jacobi(self.sizes))
        self.has_other_method = other is not None
        """Whether the corrections come from a method that may succeed where the solver's own has failed."""
        if other:
            other.refresh(owner)
        self._method = other or method

    def divided(self, block: np.ndarray) -> np.ndarray:
        """The part of a right-hand side that iterations can solve for, with each row divided by its size."""
        block = self._coupled(block)
        return (self._null_space.balanced(block, self.sizes) if self._null_space else block) / self.sizes

    def residual(self, b: np.ndarray | float, x: np.ndarray) -> np.ndarray:
        """Step 1, `divided`."""
        r = self.divided(b - self._multiply(x))
        if self.pins:
            r -= self._engine.sum(x.sum(dtype=float)) / math.prod(self._method.A.space.partition.shape)
        return r

    def run(self, history: History, b: np.ndarray, x: np.ndarray, goal: Callable[[float], float]) -> tuple[Reason, str]:
        """Steps 1 to 4, on x in place, until no divided row of r is above ``goal(max|x|)``.

        The iterations are added to the history. Returns why they ended, and the advice if they have failed.
        """
        engine, advice = self._engine, ""
        r = self.residual(b, x)  # 1
        reason, left, size, setbacks = Reason.CONVERGED, math.inf, largest(engine, x), 0
        for corrections in range(_MOST_CORRECTIONS + 1):
            before, left, allowed = left, largest(engine, r), goal(size)
            if left <= allowed:  # 2
                return Reason.CONVERGED, ""
            # A correction has its own round-off, and may stagnate in that after it has done much good.
            setbacks += reason is Reason.STAGNATED and not left < before / 2
            may_go_on = reason in (Reason.CONVERGED, Reason.STAGNATED) and setbacks <= _MOST_SETBACKS
            if not may_go_on or corrections == _MOST_CORRECTIONS:
                break
            rest = self.divided(np.where(np.abs(r) > allowed / 4, r, 0) * self.sizes)
            e, reason, _, advice, _ = self._correction(history, rest / left, left, allowed)  # 3
            e *= left
            x += self._null_space.centered(e) if self._null_space else e
            size = largest(engine, x)
            is_large = largest(engine, e) > size / 2
            r = self.residual(b, x) if is_large else r + self.residual(0.0, e)  # 4
        if reason is Reason.CONVERGED:
            return Reason.STAGNATED, f"corrections to x do not settle. {remedy_for(self._method, history.owner)}"
        return reason, advice

    def _correction(self, history: History, r: np.ndarray, unit: float, allowed: float) -> Outcome:
        """Step 3, for a divided residual ``unit * r`` that should fall to ``allowed``. The count and callback go on."""
        dtype, done = self._method.A.space.dtype, history.iterations
        b, smallest = (r, 1.0) if self._divides_rows else (r * self.sizes, self._smallest)
        share = unit * norm(self._engine, r * self.sizes) / history.norm_of_b
        rtol = allowed / unit * smallest / (2 * (norm(self._engine, b) or math.inf))
        maxiter, callback = history.tolerance.maxiter, history.tolerance.callback
        tolerance = Tolerance(
            rtol=min(max(rtol, DEFAULT_RTOL[dtype.itemsize]), 0.1),
            maxiter=None if maxiter is None else maxiter - done,
            callback=callback and (lambda n, estimate: callback(done + n, history.share * share * estimate)),
            is_for_correction=True,
        )
        outcome = Solve(history.owner, self._method).run(b.astype(dtype), None, tolerance)
        history.estimates.extend(share * estimate for estimate in outcome.history.estimates[1:])
        return outcome

    def _coupled(self, block: np.ndarray) -> np.ndarray:
        """A block with zeros in the rows that are set aside, as those are solved exactly. Not collective."""
        return block if self._uncoupled is None else np.where(self._uncoupled, 0, block)
