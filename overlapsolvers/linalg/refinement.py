"""Solving where some rows of A are far larger than the rest, as when a huge diagonal holds a cell at a value.

Those rows make up all of ``norm(b)``. The usual test is then met as soon as they are solved, and says nothing of the
others. So the residual is also measured with each row divided by its size, which no scaling of the rows can change:

1. Solve as usual.
2. Stop if ``norm(r / size) / norm(b / size)`` has three quarters of the digits that ``rtol`` asks for.
3. Zero r wherever it is only its row's round-off, which in a huge row could still drown the others.
4. Solve ``A e = r``, add e to x, and go back to step 2. That is iterative refinement.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from ..layout import arrays
from ..runtime.context import Context
from ..runtime.mpi import MPI
from .method import Method
from .null_space import NullSpace
from .product import BlockProduct
from .solve import Solve
from .space import sum_of_squares
from .stopping import Reason, StoppingTest

_DIGITS = 0.75
_MOST_CORRECTIONS = 12


class RefinedSolve:
    """Like `Solve`, which it runs once or more. All methods are collective."""

    def __init__(self, context: Context, name: str, method: Method, test: StoppingTest, null_space: NullSpace | None):
        self._context = context
        self._name = name
        self._method = method
        self._test = test
        self._null_space = null_space

    def run(
        self, b: np.ndarray, x0: np.ndarray | None, out: np.ndarray | None, given_b: ArrayLike
    ) -> tuple[np.ndarray, Reason, float]:
        """As `Solve.run`."""
        test = self._test
        solve = Solve(self._context, self._name, self._method, test, self._null_space)
        sizes = self._method.A.row_sizes() if test.rtol else None
        if sizes is None or not self._could_mislead(b, sizes):
            return solve.run(b, x0, out, given_b)
        x, reason, residual = solve.run(b, x0, None, given_b)  # 1
        if reason is Reason.CONVERGED and test.norm_of_b:
            reason, residual = self._refine(solve.in_range(b), x, sizes, residual)
        return arrays.deliver(x, out), reason, residual

    def _could_mislead(self, b: np.ndarray, sizes: np.ndarray) -> bool:
        """Whether a residual that meets ``rtol`` could fail step 2, if it lay wholly in the smallest rows."""
        b = self._in_coupled_rows(b)
        smallest = self._context.engine.reduce([sizes.min(initial=np.inf)], MPI.MIN)[0]
        with np.errstate(all="ignore"):  # data that are not finite are for `Solve` to refuse
            whole, divided = self._context.engine.reduce([sum_of_squares(b), sum_of_squares(b * (smallest / sizes))])
            return not whole / divided <= self._test.rtol ** (2 * (_DIGITS - 1))

    def _refine(self, b: np.ndarray, x: np.ndarray, sizes: np.ndarray, residual: float) -> tuple[Reason, float]:
        """Steps 2 to 4, on x in place. Return why they ended, and the usual relative residual."""
        A, test = self._method.A, self._test
        multiply, eps = BlockProduct(A), float(np.finfo(x.dtype).eps)
        norm_of_b, norm_of_divided_b = self._norm(b), self._norm(self._in_coupled_rows(b) / sizes)
        reason, divided = Reason.CONVERGED, math.inf
        for corrections in range(_MOST_CORRECTIONS + 1):
            r = self._in_coupled_rows(b - multiply(x))
            norm_of_r = self._norm(r)
            if corrections:
                residual = norm_of_r / norm_of_b
            r[np.abs(r) / sizes <= 4 * eps * np.abs(x)] = 0  # 3
            before, divided = divided, self._norm(r / sizes) / norm_of_divided_b if norm_of_divided_b else 0.0
            if norm_of_r <= test.atol or (divided <= test.rtol**_DIGITS and residual <= test.tolerance):  # 2
                return Reason.CONVERGED, residual
            # A correction has its own round-off in the large rows, and may stagnate there after it has done much good.
            has_helped = reason is Reason.CONVERGED or (reason is Reason.STAGNATED and divided < before / 2)
            if not has_helped or corrections == _MOST_CORRECTIONS:
                break
            share = self._norm(r) / norm_of_b
            gain = min(test.rtol / max(divided, residual), 0.1)
            inner = test.for_correction(max(gain, test.rtol), share)  # 4
            null_space = self._null_space and self._null_space.projecting()
            correction, reason, _ = Solve(self._context, self._name, self._method, inner, null_space).run(r, None, None)
            test.estimates += [share * estimate for estimate in inner.estimates[1:]]
            test.advice = inner.advice
            x += correction
        if residual <= test.tolerance:
            remedy = "scale the rows to a like size, or use a stronger preconditioner"
            test.advice = (
                f"some rows of A are so much larger than the rest that they hide a residual of {divided:.2e} in those: "
                + (test.advice if reason in (Reason.MAXITER, Reason.CALLBACK) else remedy)
            )
        test.advice = test.advice or f"round-off in {x.dtype} allows no less, so loosen rtol"
        return Reason.STAGNATED if reason is Reason.CONVERGED else reason, residual

    def _in_coupled_rows(self, block: np.ndarray) -> np.ndarray:
        """A block with zeros in the rows that are set aside, as those are solved exactly."""
        uncoupled = self._method.A.connectivity.uncoupled
        return block if uncoupled is None else np.where(uncoupled, 0, block)

    def _norm(self, block: np.ndarray) -> float:
        """The 2-norm over all ranks, without overflow or underflow."""
        engine = self._context.engine
        largest = engine.reduce([np.abs(block).max(initial=0)], MPI.MAX)[0]
        return float(largest * math.sqrt(engine.sum(sum_of_squares(block / largest)))) if largest else 0.0
