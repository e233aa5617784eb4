"""`SymmetricMethod`: what the Krylov methods for a symmetric A, and a positive definite M, have in common."""

from __future__ import annotations

import math

import numpy as np

from ..errors import NonFiniteError, NotPositiveDefiniteError
from ..linalg.diagnosis import has_found_null_vector
from ..linalg.operator import symmetry_tolerance
from ..linalg.product import BlockProduct
from ..linalg.space import Vector, sum_of_squares
from ..linalg.stopping import History, Owner, Reason
from .divided import Multiplied, is_identity
from .method import KrylovMethod

_NOISE = 100  # times eps: a relative residual below this is round-off


class _Breakdown(ArithmeticError):
    """A sum that must be positive is not. Its arguments are those of `positive`."""


def positive(culprit: str, value: float) -> float:
    """Return a sum over all ranks that should be positive: ``v . A v`` for ``"A"``, or ``v . M v`` for ``"M"``.

    If it is not, the steps of a `SymmetricMethod` end. Unless x is solved to round-off, the solve then raises.
    """
    if not 0 < value < math.inf:
        raise _Breakdown(culprit, value)
    return value


class SymmetricMethod(KrylovMethod):
    """It refuses an A that is not symmetric, and gets ``"jacobi"`` and ``"ilu"`` in a positive definite form."""

    _constant: Vector | None = None
    """If A is one sealed region, the constant of unit norm, once it has been needed."""

    def allocate(self, more: int, padding: int | None = None) -> list[Vector]:
        self._constant = None
        return super().allocate(more, padding)

    def check(self, owner: Owner) -> None:
        """Refuse an operator for which ``u . A v`` differs from ``v . A u`` on two random vectors."""
        A, space, rtol = self.A, self.A.space, symmetry_tolerance(self.A.space.dtype)
        if not (owner.context.check or A.calls_user_code) or A.is_symmetric(rtol):
            return
        multiply, random = BlockProduct(A), np.random.default_rng(self.engine.rank)
        u, v = (random.random(space.partition.local_shape, space.dtype) - 0.5 for _ in range(2))
        mine = [np.sum(u * multiply(v), dtype=float), np.sum(v * (a_u := multiply(u)), dtype=float)]
        one_way, other_way, squares = self.engine.reduce([*mine, sum_of_squares(a_u)])
        if abs(one_way - other_way) > rtol * max(math.sqrt(squares), abs(one_way)):
            raise owner.context.agreed(
                NotPositiveDefiniteError(
                    f"{owner.name} needs a symmetric A, but A is not symmetric: for random u and v, u . A v is "
                    f"{one_way:.8g} and v . A u is {other_way:.8g}. Correct A, or {A.if_not_symmetric}"
                )
            )

    def restart(self) -> float:
        squares = super().restart()
        self.center_residual()
        return squares

    def center_residual(self) -> None:
        """In a sealed region, round-off gives r a constant part, which no step can take away. This does."""
        space, sealed = self.space, self.A.connectivity.sealed
        if sealed and sealed.whole:
            if self._constant is None:
                (self._constant,) = space.vectors(1)
                unit = np.full(space.partition.local_shape, math.prod(space.partition.shape) ** -0.5, space.dtype)
                space.copy_in(unit, self._constant.stored)
            space.axpby(self.r, 1.0, self.r, -self.dot(self.r, self._constant), self._constant)
        elif sealed:
            sealed.center(r := space.copy_out(self.r.stored))
            space.copy_in(r, self.r.stored)

    def is_for_symmetric_operator(self) -> bool:
        return True

    def on_divided_rows(self, sizes: np.ndarray, *, pin: bool) -> None:
        return None  # they would not be symmetric

    def with_jacobi(self, sizes: np.ndarray) -> KrylovMethod | None:
        if not is_identity(self.A, self.M):
            return None
        return type(self)(self.A, Multiplied(self.A.space, self.M, 1 / sizes), **self._options)

    def _run(self, history: History, first: float, goal: float) -> Reason | None:
        try:
            return super()._run(history, first, goal)
        except _Breakdown as breakdown:
            culprit, value = breakdown.args
        name, who = history.owner.name, "A" if culprit == "A" else "the preconditioner"
        evidence = f"v . {culprit} v, for a vector v, came to {value:.3g} in iteration {history.iterations + 1}"
        if not math.isfinite(value):
            error: ValueError = NonFiniteError(f"{name}.solve: {who} gave a NaN, or numbers too large: {evidence}")
        elif history.estimates[-1] < _NOISE * self.space.eps or not self.dot(self.r, self.r):
            return None  # there is nothing left that this precision can resolve
        elif value == 0 and culprit != "A" and not self.M.calls_user_code:
            return None  # our own preconditioners are regular, so M r has underflowed
        elif culprit == "A" and has_found_null_vector(self):
            error = NotPositiveDefiniteError(
                f"{name}.solve: A is singular, or too ill-conditioned for {self.space.dtype}: it maps some vector to "
                "almost zero. Check that boundary conditions fix every unknown. If they are not meant to, as for a "
                "free body, balance b, and pass rtol to take any one of the solutions"
            )
        else:
            if culprit != "A" and not self.M.calls_user_code:
                who = "A, or the preconditioner that was made from it,"
            error = NotPositiveDefiniteError(
                f"{name}.solve: {who} is not positive definite: {evidence}. GMRES does not need it to be"
            )
        raise history.owner.context.agreed(error)
