"""Choosing SOR's relaxation factor.

Young's theory gives the best omega from the largest eigenvalue ``mu`` of the Jacobi iteration. We start
from the ``mu`` of an operator with the same mean coefficients and walls, which is exact if coefficients
are constant, and correct it from the rate of convergence that is then seen (Hageman and Young, Applied
Iterative Methods, 1981, chapter 9).
"""

from __future__ import annotations

import math
from collections.abc import Callable

from .properties import MeanCouplings, Properties


def _optimal(mu: float, imaginary: float = 0.0) -> float:
    return 2 / (1 + math.sqrt(1 - mu**2 + imaginary**2))


def _slowest_wave(axis: MeanCouplings) -> float:
    """The lowest wavenumber that fits between the walls, in radians per point."""
    if axis.periodic or axis.length <= 2 or not axis.coupling:
        return 0.0
    wall_excess = [min(max(leak / axis.coupling, 0.0), 2.0) for leak in axis.wall_excess]  # Neumann 0, Dirichlet 1 or 2
    low, high = 0.0, math.pi / axis.length
    for _ in range(30):
        wave = (low + high) / 2
        phase = sum(math.atan2(leak, (2 - leak) * math.tan(wave / 2)) for leak in wall_excess)
        low, high = (wave, high) if axis.length * wave < phase else (low, wave)
    return low


def _gap(axis: MeanCouplings, wave: float) -> float:
    return 4 * axis.coupling * math.sin(wave / 2) ** 2


def first_omega(properties: Properties) -> float:
    # gap = 1 - mu. A singular operator's constant does not count, and the next slowest wave takes its place.
    next_gap = min(
        (_gap(a, (1 + a.periodic) * math.pi / a.length) for a in properties.axes if a.length > 1 and a.coupling),
        default=1.0,
    )
    gap = next_gap
    if not properties.singular:
        gap = properties.excess
        for axis in properties.axes:
            if axis.imaginary > axis.coupling / 2:  # its eigenvalues are imaginary, and add nothing to mu
                gap += 2 * axis.coupling
                continue
            wave = _slowest_wave(axis)
            gap += _gap(axis, wave) + (2 * axis.skew * math.cos(wave) if wave * axis.length > 1 else 0.0)
        if properties.excess < -1e-3 and gap < 0 and not any(axis.imaginary for axis in properties.axes):
            return 1.0  # not diagonally dominant, so the model says nothing
        gap = max(gap, next_gap / 8)
    imaginary = 2 * sum(axis.imaginary for axis in properties.axes)
    return _optimal(1 - min(gap, 1.0), imaginary)


def transient(omega: float) -> int:
    """The iterations after which the rate of convergence has settled."""
    return 8 + math.ceil(5 / (2 - omega))


class Tuner:
    """Raises omega while convergence is slower than it should be, and lowers it if there is none."""

    def __init__(self, omega: float, properties: Properties, *, fixed: bool) -> None:
        self.omega, self.fixed = omega, fixed
        # A flow holds the residual up until it has swept the error out, which says nothing of omega.
        self.rising = not any(a.imaginary or a.skew > 2 * _gap(a, math.pi / a.length) for a in properties.axes)
        self._steps: list[float] = []
        self._growing = 0

    def settle(self, omega: float) -> None:
        self.omega, self.rising, self._steps = omega, False, []

    def observe(self, step: float, at_floor: Callable[[float], bool]) -> None:
        """Take the norm of one more iteration's residuals. ``at_floor`` tells if round-off explains it."""
        if self.fixed:
            return
        steps, omega = self._steps, self.omega
        steps.append(step)
        window = transient(omega) // 3
        if len(steps) < 3 * window or len(steps) % window or not (step and steps[-1 - window]):
            return
        ratio = (step / steps[-1 - window]) ** (1 / window)
        self._growing = self._growing + 1 if ratio > 1 else 0
        if self._growing >= 2 and omega > 0.3 and not at_floor(step):
            self.settle(min(0.85 * omega, 1 + 0.5 * abs(omega - 1)))  # complex eigenvalues, from a flow
            self._growing = 0
        elif self.rising and omega >= 1 and (omega - 1) ** 0.7 < ratio < 1 and not at_floor(step):
            mu = (ratio + omega - 1) / (omega * math.sqrt(ratio))
            self.omega, self._steps = min(_optimal(min(mu, 1.0)), 2 - (2 - omega) / 4), []
