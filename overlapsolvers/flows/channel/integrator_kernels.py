"""The time integrator's part of a sweep. It knows nothing of the terms that it is given.

With H for the explicit terms, and L for the implicit diffusion along z, if there is any, a sweep does::

    f += present H + last H_last + dt / 2 L f

``integrators.py`` has each stage's weights and its dt. `add_stage` is inlined where ``term_kernels.py`` finds H, so
that H never goes to memory and back. ``kernels.py`` says how a SIMD kernel sees the modes.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...jit.compiling import inline, kernel
from ...jit.intrinsics import row
from ...jit.pairs import reals
from ...jit.simd import fma, full, full_lanes, head, load_full, store


class SweepData(NamedTuple):
    """What all of a thread's sweeps work on."""

    fields: np.ndarray
    history: np.ndarray
    """H_last, indexed by plane and field. It has no ghost planes."""
    conductance: np.ndarray
    inverse_width: np.ndarray
    """These two are the tables of ``diffusion.py``."""


@inline
def destination(fields: np.ndarray, end_planes: np.ndarray, field: int, k: int, j: int, sweep: Any) -> Any:
    """Where a row's new values go: in place, but for the first and the last plane of a ``sweep``.

    Other sweeps read the old values of those two, so they wait in ``end_planes``.
    """
    if k == sweep[0]:
        return reals(row(end_planes, (0, field, j, 0)))
    if k == sweep[1] - 1:
        return reals(row(end_planes, (1, field, j, 0)))
    return reals(row(fields, (field, k, j, 0)))


@inline
def add_stage(old: Any, rate: Any, history: Any, target: Any, at: int, weights: Any, in_use: int) -> None:
    """``target = old + weights[0] rate + weights[1] history``, and then ``history = rate``.

    The rate is cut to the lanes that are ``in_use``, so that the slots past the last ky stay zero.
    """
    rate = head(rate, in_use)
    with_history = fma(full(weights[1], target), load_full(history, at), old)
    store(target, at, fma(full(weights[0], target), rate, with_history), full_lanes(target))
    store(history, at, rate, full_lanes(target))


@kernel
def add_half_of_diffusion(
    data: SweepData, face: np.ndarray, weights: tuple[float, float], start: int, stop: int, sweep: tuple[int, int]
) -> None:
    """The explicit half of Crank-Nicolson: ``history = weights[0] history + weights[1] L f``, on a range of planes.

    `add_stage` then adds that with a weight of one. Each plane leaves the flux through its upper side in
    ``face``, for the next. The plane below the ``sweep`` does only that.
    """
    fields = data.fields
    lanes = full_lanes(fields)
    count = 2 * fields.shape[2] * fields.shape[3]  # the real numbers of a plane
    history_weight = full(weights[0], fields)
    for k in range(start, stop):
        for field in range(len(fields)):
            here = reals(row(fields, (field, k, 0, 0)))
            above = reals(row(fields, (field, k + 1, 0, 0)))
            history = reals(row(data.history, (k - 1, field, 0, 0)))
            flux_below = reals(row(face, (field, 0, 0)))
            conductance = full(data.conductance[field, k + 1], fields)
            weight = full(weights[1] * data.inverse_width[field, k], fields)
            for i in range(0, count, lanes):
                flux = conductance * (load_full(above, i) - load_full(here, i))
                if k >= sweep[0]:
                    of_history = history_weight * load_full(history, i)
                    store(history, i, fma(weight, flux - load_full(flux_below, i), of_history), lanes)
                store(flux_below, i, flux, lanes)
