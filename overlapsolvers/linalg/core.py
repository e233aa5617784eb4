"""`Core`: an iterative solver that checks no argument. `Solver` puts the checks in front, and the flows go without."""

from __future__ import annotations

import time

import numpy as np
from numpy.typing import ArrayLike

from ..errors import SingularError
from ..runtime.context import Context
from .accuracy import Accuracy
from .left_null_vector import left_null_vector
from .method import Method
from .null_space import NullSpace
from .result import ConvergenceError, Result
from .solve import Solve
from .stopping import Outcome, Owner, Reason, Tolerance


class Core:
    """Keeps a `Solve` in step with a method's operator. It is made and used inside a public call, by all ranks.

    ``name``, ``remedy``, ``limit`` and ``if_zeros`` are an `Owner`'s. To ``project`` is to drop what lies outside A's
    range.
    """

    def __init__(
        self,
        context: Context,
        name: str,
        remedy: str,
        method: Method,
        *,
        project: bool,
        limit: int | None = None,
        if_zeros: str = "",
    ) -> None:
        limit = limit or 10_000 + 100 * max(method.A.space.partition.shape)
        self._owner = Owner(context, name, remedy, limit, if_zeros)
        self.method = method
        self._project = project
        self._responses: dict[float, np.ndarray] = {}
        """`Accuracy`'s, which outlast it."""
        self._follow_operator()

    def _follow_operator(self) -> None:
        owner, method, A = self._owner, self.method, self.method.A
        self._version, version = -1, A.version  # which stays if this fails
        A.refresh(owner.context)
        method.refresh(owner)
        null_space = None
        if A.connectivity.singular:
            null_space = NullSpace(owner, A, left_null_vector(owner, method), refuse=not self._project)
        self._solve = Solve(owner, method, null_space, Accuracy(owner, method, null_space, self._responses).ensure)
        self._version = version

    def solve(
        self,
        b: np.ndarray,
        x0: np.ndarray | None,
        tolerance: Tolerance,
        x: np.ndarray,
        given_b: ArrayLike | None = None,
    ) -> tuple[Result, str]:
        """`Solve.run`, into x. A failure raises; but if the caller has stopped it short, the message is returned."""
        A, totals = self.method.A, self._owner.context.engine.totals
        began, computation, communication = time.perf_counter(), totals.computation, totals.communication
        if A.version != self._version or (tolerance.on_error and A.calls_user_code):  # a function may change unseen
            self._follow_operator()
        if A.rounded_to_singular:
            remedy = "use dtype=float64" if x.dtype == np.float32 else "use a coarser grid"
            raise Context.agreed(
                SingularError(
                    f"{self._owner.name}.solve: what fixes the level of x, such as a small s, is lost beside the "
                    f"couplings in {x.dtype}, which leaves A singular: {remedy}, or leave that term out and fix the "
                    "level yourself"
                )
            )
        outcome = self._solve.run(b, x0, tolerance, x, given_b)
        timings = {
            "computation": totals.computation - computation,
            "communication": totals.communication - communication,
            "total": time.perf_counter() - began,
        }
        x, reason, residual, _, history = outcome
        rows = np.arange(len(history.estimates), dtype=float).repeat(2).reshape(-1, 2)
        np.multiply(history.estimates, history.share, out=rows[:, 1])
        converged = reason is Reason.CONVERGED
        result = Result(x, converged, reason.value, history.iterations, history.share * residual, rows, timings)
        if converged or (tolerance.fixed_count and reason is Reason.MAXITER):
            return result, ""
        if tolerance.caller_stopped(reason):
            return result, _shortfall(outcome)
        raise Context.agreed(ConvergenceError(_shortfall(outcome), result))


def _shortfall(outcome: Outcome) -> str:
    """The message for a solve that has stopped short."""
    _, reason, residual, advice, history = outcome
    above = f", above {history.share * history.goal:.2e}" if residual > history.goal else ""
    if above and history.share < 1:
        above += ", which is the tolerance on the part of b that is not set aside"
    return (
        f"{history.owner.name} stopped ({reason.value}) after {history.iterations} iterations at a relative residual "
        f"of {history.share * residual:.2e}{above}: {advice}"
    )
