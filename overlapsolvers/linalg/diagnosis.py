"""Why a solve has failed, and what to try. A cause is named only if there is evidence for it.

1. If the caller stopped it, say so. At ``maxiter``, the last iterations tell whether more of them would help.
2. If the residual is about what rounding leaves in ``b - A x``, it is round-off. But if that is itself a good part of
   b, then x is so large that A must be nearly singular.
3. Otherwise the method does not suit A. Report what is amiss with A's diagonal, and give the solver's own remedy.
   If nothing is, and the residual turned into a NaN from one step to the next, say that.
"""

from __future__ import annotations

import math

import numpy as np

from .method import Method
from .operator import zeros_on_diagonal
from .product import BlockProduct
from .space import VectorSpace, largest, sum_of_squares
from .stopping import History, Owner, Reason
from .transforms import System, too_small

_NEAR_ROUND_OFF = 300  # a residual within this factor of the attainable one is put down to it
_NEARLY_SINGULAR = 1e-2  # an attainable residual above this leaves hardly a digit
_GROWN = 1e3  # a residual that has grown less than this did not overflow by diverging
_LONG_RUN = 50  # iterations, from which a rate of convergence can be told
_HOPELESS = 20  # times the iterations so far


def diagnose(method: Method, history: History, reason: Reason, residual: float, *, knows_range: bool) -> str:
    """The cause and the remedy, for the method's present x. If that has underflowed, it raises. Collective.

    ``knows_range`` is false if A is singular, and b could not be checked against its range.
    """
    fixed_count = history.tolerance.fixed_count
    if math.isfinite(residual) and history.iterations and _has_underflowed(method):
        raise too_small(method.A.space.dtype)
    if reason is Reason.CALLBACK:  # 1
        return "the callback asked to stop"
    if method.A.round_off > _NEARLY_SINGULAR:
        return "the function is not linear: f(u + v) is far from f(u) + f(v). Move any constant term into b"
    if reason is Reason.MAXITER and _is_on_its_way(method, history):
        if history.tolerance.caller_stopped(reason):
            return "raise maxiter, or loosen rtol"
        return f"raise maxiter. {remedy_for(method, history.owner)}"

    dtype = method.A.space.dtype
    double = ", or use float64" if dtype == np.float32 else ""
    if reason is not Reason.DIVERGED:  # 2
        attainable = _attainable(method) / history.norm_of_b
        if residual <= _NEAR_ROUND_OFF * attainable and residual < _NEARLY_SINGULAR:
            if method.A.round_off > method.A.space.eps:
                return f"the function's products have a noise of {method.A.round_off:.0e}, so pass a larger rtol"
            return f"round-off in {dtype} allows no less, so loosen rtol{double}"
        if attainable >= _NEARLY_SINGULAR / _NEAR_ROUND_OFF and residual <= _NEAR_ROUND_OFF * attainable:
            return (
                f"A is singular, or too ill-conditioned for {dtype}: x has grown until the terms of A x are "
                f"{attainable / method.A.round_off:.0e} times b. Check that boundary conditions fix every "
                f"unknown{double}"
            )
    if not knows_range:
        return "A is singular, and b may lie outside its range, which could not be checked: balance b"

    about_the_diagonal = _about_the_diagonal(method)  # 3
    is_sudden = not math.isfinite(residual) and history.estimates[-1] < _GROWN * history.estimates[0]
    if is_sudden and not (about_the_diagonal or fixed_count):
        return "A or the preconditioner gave a NaN, or numbers too large: check your functions, and A's scale"
    trend = {
        Reason.DIVERGED: "the residual grows",
        Reason.STAGNATED: "the residual has stopped falling, and not for lack of digits",
        Reason.MAXITER: "the residual falls too slowly for more iterations to help",
    }[reason]
    return f"{trend}.{about_the_diagonal} {remedy_for(method, history.owner)}"


def remedy_for(method: Method, owner: Owner) -> str:
    """The owner's remedy for the operator's present entries. Collective."""
    has_zeros = owner.if_zeros and owner.context.engine.sum(bool(zeros_on_diagonal(method.A).any()))
    return owner.if_zeros if has_zeros else owner.remedy


def has_lowered_energy(method: Method, system: System) -> bool:
    """Whether the method is one that lowers ``x . A x / 2 - b . x``, and has done so. Collective.

    The step e from the first guess has changed that by ``e . A e / 2 - e . r``. As a ratio, the test holds for a
    negative definite A too.
    """
    if not method.lowers_energy():
        return False
    space, multiply = method.A.space, BlockProduct(method.A)
    start = np.zeros_like(system.b) if system.x0 is None else system.x0
    e, r = space.copy_out(method.x.stored) - start, system.b - multiply(start)
    e_a_e, e_r = space.engine.reduce([np.sum(e * other, dtype=float) for other in (multiply(e), r)]).tolist()
    return bool(e_a_e) and e_r / e_a_e > 0.5


def has_found_null_vector(method: Method) -> bool:
    """Whether ``x . A x`` is lost in the rounding of its terms, as when x has grown along a null vector. Collective."""
    space, multiply = method.A.space, BlockProduct(method.A)
    x = space.copy_out(method.x.stored)
    size = largest(space.engine, x)
    if not 0 < size < math.inf:
        return False
    x /= size
    energy, terms = space.engine.reduce(
        [np.sum(v * multiply(v), dtype=float) for v in (x, _with_random_signs(space, x))]
    )
    return bool(abs(energy) < _NEAR_ROUND_OFF * method.A.round_off * terms)


def has_outgrown_b(method: Method, history: History) -> bool:
    """Whether x is so large that rounding in ``A x`` leaves hardly a digit of b. Collective."""
    return _attainable(method) > _NEARLY_SINGULAR * history.norm_of_b


def _has_underflowed(method: Method) -> bool:
    """Whether x is below the range of its dtype. If it is zero, ``|b| / |A|`` tells whether it should be."""
    space, engine = method.A.space, method.A.space.engine
    size, tiny = largest(engine, space.copy_out(method.x.stored)), float(np.finfo(space.dtype).tiny)
    if size:
        return size < tiny
    signs = np.random.default_rng(engine.rank).choice([-1.0, 1.0], space.partition.local_shape)
    return largest(engine, space.copy_out(method.b.stored)) < tiny * largest(engine, BlockProduct(method.A)(signs))


def _is_on_its_way(method: Method, history: History) -> bool:
    """Whether the rate of the run's second half would reach the tolerance in a fair time, or it is too soon to say."""
    if history.iterations < _LONG_RUN:
        return True
    half = len(history.estimates) // 2
    has_hardly_fallen = history.estimates[-1] > 0.1 * history.estimates[0]
    if has_hardly_fallen and method.lowers_energy():  # its residual rises before it falls
        return history.iterations < 100 * max(method.A.space.partition.shape)
    earlier, later = min(history.estimates[:half]), min(history.estimates[half:])
    return later * min(later / earlier, 1.0) ** (2 * _HOPELESS) <= history.goal if earlier else False


def _attainable(method: Method) -> float:
    """The norm of what rounding leaves in ``b - A x``: eps times the size of its terms."""
    space = method.A.space
    x = _with_random_signs(space, space.copy_out(method.x.stored))
    squares = sum_of_squares(BlockProduct(method.A)(x)) + sum_of_squares(space.copy_out(method.b.stored))
    return method.A.round_off * math.sqrt(space.engine.sum(squares))


def _with_random_signs(space: VectorSpace, x: np.ndarray) -> np.ndarray:
    """A copy of x for which the terms of ``A x`` do not cancel, so that one product gives their size, whatever A is."""
    return np.where(np.random.default_rng(space.partition.rank).random(x.shape) < 0.5, -x, x)


def _about_the_diagonal(method: Method) -> str:
    """A sentence on the rows that relaxation and Jacobi cannot cope with, if there are any."""
    A, partition = method.A, method.A.space.partition
    entries, diagonal = A.entries(), A.diagonal()
    if entries is None or diagonal is None:
        return ""
    on_diagonal = np.abs(np.broadcast_to(diagonal, partition.local_shape)).ravel()
    off_diagonal = np.bincount(entries.rows, np.abs(entries.values), len(on_diagonal)) - on_diagonal
    counts = [np.count_nonzero(off_diagonal[on_diagonal == 0]), np.count_nonzero(off_diagonal > 1.001 * on_diagonal)]
    zeros, weak = A.space.engine.reduce(counts).astype(int).tolist()
    rows = math.prod(partition.shape)
    if zeros:
        return f" A has a zero on its diagonal in {zeros} of its {rows} rows."
    if weak and not method.is_for_symmetric_operator():
        return f" A is not diagonally dominant in {weak} of its {rows} rows."
    return ""
