"""The left null vector w of an operator with sealed regions: ``transpose(A) w = 0``.

Rows in mixed units would leave its small entries with no digits. So it is found for A's rows divided by their sizes,
and is then divided by them too.

1. Try what makes the result constant in the sealed regions. Stop if that will do, as A's columns sum to zero. If it is
   far off, start from ``w = 1`` instead.
2. Scale w to a mean square of 1 in each, and stop if ``transpose(A) w`` is round-off.
3. Solve ``transpose(A) y = transpose(A) w``, and take y from w. The solution ``y = w`` would leave nothing, and one
   near it little but round-off. So go back to step 2, which checks the result.
"""

from __future__ import annotations

import numpy as np

from .method import Method
from .null_space import GOOD_ENOUGH
from .operator import UNEVEN
from .product import BlockProduct
from .solve import Solve
from .space import largest, norm
from .stopping import Owner, Reason, Tolerance

_MOST_SOLVES = 4
_AIM = 10  # times round-off


def left_null_vector(owner: Owner, method: Method) -> np.ndarray | float | None:
    """This rank's block of w; 1.0 if it is constant; or None if it cannot be found. Collective."""
    A, engine = method.A, owner.context.engine
    regions = A.connectivity.sealed
    if regions is None or method.is_for_symmetric_operator():
        return 1.0
    known = A.row_sizes()
    row_sizes = np.ones((1,) * A.space.partition.ndim) if known is None else known.astype(float)
    transposed = A.transposed(owner.context, row_sizes)
    if transposed is None:
        return None
    multiply, shape = BlockProduct(transposed), A.space.partition.local_shape
    sizes, inside, diagonal = regions.sizes, np.broadcast_to(regions.inside(), shape), transposed.diagonal()
    # It goes on down to round-off. But a solver with a low limit, such as multigrid, has costly iterations.
    owner = owner._replace(limit=min(10_000 + 1000 * max(A.space.partition.shape), 10 * owner.limit))
    solve = Solve(owner, method.for_transpose(transposed))

    w = inside * row_sizes  # 1
    imbalance = largest(engine, multiply(w) / np.where(diagonal * w == 0, row_sizes, diagonal * w))
    if imbalance <= 3 * _AIM * A.space.eps:
        return 1.0
    if imbalance > UNEVEN:
        w = inside.astype(float)
    reason = Reason.CONVERGED
    for solves in range(_MOST_SOLVES + 1):
        mean_squares = regions.sums(w**2) / sizes  # 2
        if engine.sum(not (mean_squares > 0).all()):
            return None
        w *= regions.spread(mean_squares**-0.5)
        image, round_off = multiply(w), A.space.eps * norm(engine, diagonal * w)
        is_last = solves == _MOST_SOLVES or reason is not Reason.CONVERGED
        if norm(engine, image) <= (GOOD_ENOUGH if is_last else 3 * _AIM) * round_off:
            return w / row_sizes
        if is_last:
            break
        solve.method.refresh(owner)  # 3
        y, reason, *_ = solve.run(image, None, Tolerance(rtol=0.0, atol=_AIM * round_off))
        w -= y
    return None
