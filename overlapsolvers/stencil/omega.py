"""Choosing SOR's relaxation factor. Nothing here communicates, except through a function that is passed in.

Young's theory gives the best omega from the largest eigenvalue ``mu`` of the Jacobi iteration. We call ``1 - mu``
the *gap*.

1. Take the ``mu`` of an operator with the same mean coefficients and walls (`first_omega`). Its eigenvectors are
   products of one wave along each axis, so it has a formula, which is exact if the coefficients are constant.
2. Correct omega from the rate of convergence that is then seen (`OmegaTuner`), after Hageman and Young, Applied
   Iterative Methods, 1981, chapter 9.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from .means import MeanCouplings, Means

_MOST_GROWTH = 100


def _optimal(mu: float, imaginary: float = 0.0) -> float:
    """Young's omega, for Jacobi eigenvalues within an ellipse whose real and imaginary half-axes are given."""
    return 2 / (1 + math.sqrt(1 - mu**2 + imaginary**2))


def _slowest_wave(axis: MeanCouplings) -> float:
    """The lowest wavenumber ``w`` that fits between the walls, in radians per point.

    A wall whose excess is ``e`` couplings (0 for Neumann, 1 or 2 for Dirichlet) shifts a cosine's phase by ``phi``,
    where ``tan(phi) = e / ((2 - e) tan(w / 2))``. Bisection solves ``length w = phi_low + phi_high``.
    """
    if axis.periodic or axis.length <= 2 or not axis.coupling:
        return 0.0
    excesses = [min(max(excess / axis.coupling, 0.0), 2.0) for excess in axis.wall_excess]
    low, high = 0.0, math.pi / axis.length
    for _ in range(30):
        wave = (low + high) / 2
        phase = sum(math.atan2(excess, (2 - excess) * math.tan(wave / 2)) for excess in excesses)
        if axis.length * wave < phase:
            low = wave
        else:
            high = wave
    return low


def _gap(axis: MeanCouplings, wave: float) -> float:
    """What a wave along one axis adds to the gap: ``2 coupling (1 - cos(wave))``."""
    return 4 * axis.coupling * math.sin(wave / 2) ** 2


def _gap_after_constant(means: Means) -> float:
    """The gap of the slowest wave that is not constant: half a period between walls, or a whole one without."""
    gaps = []
    for axis in means.axes:
        if axis.length > 1 and axis.coupling:
            angle = 2 * math.pi if axis.periodic else math.pi
            gaps.append(_gap(axis, angle / axis.length))
    return min(gaps, default=1.0)


def first_omega(means: Means, *, singular: bool) -> float:
    """Step 1: the best omega for constant coefficients that equal the operator's means."""
    next_gap = _gap_after_constant(means)
    if singular:
        gap = next_gap  # a constant is no error, so it does not count
    else:
        gap = means.excess
        for axis in means.axes:
            if axis.imaginary > axis.coupling / 2:  # its eigenvalues are imaginary, and add nothing to mu
                gap += 2 * axis.coupling
                continue
            wave = _slowest_wave(axis)
            from_flow = 2 * axis.skew * math.cos(wave) if wave * axis.length > 1 else 0.0
            gap += _gap(axis, wave) + from_flow
        if means.excess < -1e-3 and gap < 0 and not any(axis.imaginary for axis in means.axes):
            return 1.0  # not diagonally dominant, so the model says nothing
        gap = max(gap, next_gap / 8)
    mu = 1 - min(gap, 1.0)
    imaginary = 2 * sum(axis.imaginary for axis in means.axes)
    return _optimal(mu, imaginary)


def transient_length(omega: float) -> int:
    """The number of iterations after which the rate of convergence has settled."""
    return 8 + math.ceil(5 / (2 - omega))


def _lowered(omega: float) -> float:
    """The next omega to try: three times as far from 2, but at most halfway to 1; then 1; and then less."""
    if omega > 1.25:
        return max(2 - 3 * (2 - omega), 1 + (omega - 1) / 2)
    return 1.0 if omega > 1 else 0.85 * omega


class OmegaTuner:
    """Step 2: raises omega while convergence is slower than it should be, and lowers it if there is none.

    If ``fixed``, omega is the caller's, and is left alone. A ``symmetric`` definite operator converges with any omega.
    For another, only an omega of 1 or less is safe, even if it is diagonally dominant. The means can hide that, as a
    vortex has no mean flow. So omega is lowered as soon as the residual has grown much.
    """

    def __init__(self, omega: float, means: Means, *, fixed: bool, symmetric: bool) -> None:
        self.omega = omega
        self.fixed = fixed
        # A flow holds the residual up until it has swept the error out, which says nothing of omega.
        has_flow = any(axis.imaginary or axis.skew > 2 * _gap(axis, math.pi / axis.length) for axis in means.axes)
        self._may_rise = not has_flow
        self._norms: list[float] = []
        """One for each iteration since omega last changed."""
        self._growing_windows = 0
        self._symmetric = symmetric
        self._least_norm = math.inf
        """Since omega was last lowered."""

    def lower_to(self, omega: float) -> None:
        """Take a smaller omega, and never raise it again."""
        self.omega = omega
        self._may_rise = False
        self._least_norm = math.inf
        self._norms = []

    def observe(self, norm: float, is_round_off: Callable[[float], bool]) -> None:
        """Take the norm of one more iteration's residuals. Collective, as ``is_round_off(norm)`` may be called."""
        if self.fixed:
            return
        norms = self._norms
        omega = self.omega
        norms.append(norm)
        self._least_norm = min(self._least_norm, norm)
        if not self._symmetric and omega > 1 and norm > _MOST_GROWTH * self._least_norm and not is_round_off(norm):
            self.lower_to(_lowered(omega))
            return
        window = transient_length(omega) // 3
        if len(norms) < 3 * window or len(norms) % window:  # wait out the transient, then look once in each window
            return
        earlier = norms[-1 - window]
        if not (norm and earlier):
            return
        rate = (norm / earlier) ** (1 / window)  # for one iteration. At the best omega it is omega - 1.
        self._growing_windows = self._growing_windows + 1 if rate > 1 else 0
        if self._growing_windows >= 2 and omega > 0.3 and not is_round_off(norm):
            self.lower_to(_lowered(omega))  # complex eigenvalues, from a flow
            self._growing_windows = 0
        elif self._may_rise and omega >= 1 and (omega - 1) ** 0.7 < rate < 1 and not is_round_off(norm):
            mu = (rate + omega - 1) / (omega * math.sqrt(rate))  # from (rate + omega - 1)^2 = rate omega^2 mu^2
            highest = 2 - (2 - omega) / 4  # one correction goes at most three quarters of the way to 2
            self.omega = min(_optimal(min(mu, 1.0)), highest)
            self._norms = []
