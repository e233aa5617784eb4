"""Step 1 of the Thomas algorithm (``thomas.py``): factoring a rank's rows, and noting where that is not safe.

For each row k, with l, d and u its lower, diag and upper::

    pivot[k] = d - l ratio[k-1]
    ratio[k] = u / pivot[k]

The matrix is then L U, where L holds the pivots and U the ratios. Two things can go wrong, and both show on the way.

*Growth.* If a pivot is far larger than d, then d is lost in it. In a dominant or definite system none is over twice d.

*Singularity.* This need not give a small pivot, as round-off can grow from row to row. So two more recurrences follow
how far an error is amplified, in squares, which need no absolute values::

    from_above[k] = |d / pivot[k]|^2 + |l / pivot[k]|^2 from_above[k-1]      row k of inverse(L) diag(d)
    upwards[k]    = max(1, |ratio[k-1]|^2 upwards[k-1])                      column k of inverse(U)

The sum of their products is a system's *risk*: about the square of its condition number. Growth makes it huge, and a
coefficient that is not finite makes it NaN. ``pivoting.py`` takes over the systems whose risk is too high.

The kernels read the ``coefficients`` (lower, diag, upper), and write the ``factors`` (1 / pivot, spike, weight). Each
is (outer, row, inner), or (1, row, 1) if all systems share it. Tiles and the other arguments are as in ``kernels.py``.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from ..jit.compiling import INLINE, inline, kernel
from ..jit.intrinsics import row
from ..jit.pairs import reals
from ..jit.simd import LANES, absolute, fma, load, load_first, maximum, prefetch, store, where_greater
from .kernels import parts_of, tile_at

# The fields of ``carry``, which hold for each system what row k hands to the next.
RATIO = 0  # ratio[k]
FROM_ABOVE = 1  # from_above[k]
UPWARDS = 2  # upwards[k+1]
SPIKE = 3  # spike[k]; only bordered rows change this field and the next three
WEIGHT = 4  # weight[k+1]
WEIGHTED_SPIKES = 5  # sum(weight spike)
WEIGHTED_FROM_ABOVE = 6  # sum(|weight|^2 from_above), which is to the first unknown what from_above is to the last
RISK = 7  # sum(from_above upwards)
CARRY_FIELDS = 8

MOST_GROWTH = 4.0
"""The largest safe ratio of a pivot to its diagonal entry."""
MOST_FILL = 8.0
"""The largest safe spike, weight, or sum of their products. In a system with dominant rows none is over 1."""

_AHEAD = 128
"""How many systems ahead to prefetch."""


@inline
def _strided(array: np.ndarray, outer: int, k: int, inner: int, stride: int) -> tuple[Any, int]:
    """Row k from some system on, and the stride to the next system, which is 0 if they all share it."""
    if array.shape[0] * array.shape[2] == 1:
        return row(array, (0, k, 0)), 0
    return row(array, (outer, k, inner)), stride


@inline
def _differ(given: np.ndarray, kept: np.ndarray) -> bool:
    """Whether these are two arrays in memory, and not one."""
    return given.ctypes.data != kept.ctypes.data


@inline
def _square(x: Any) -> Any:
    """``|x|^2``, of a real or a complex number."""
    return (x * x.conjugate()).real


def _reciprocal(x: Any) -> Any:
    """``1 / x``. Where a complex number's square is out of range, the result is one that `factor` counts as a risk."""


@overload(_reciprocal, jit_options=INLINE)
def _compile_reciprocal(x):  # type: ignore[no-untyped-def]  # numba compares the annotations
    if not isinstance(x, types.Complex):
        one = x.cast_python_value(1)
        return lambda x: one / x
    one = x.underlying_float.cast_python_value(1)

    def in_one_division(x):  # type: ignore[no-untyped-def]
        scale = one / _square(x)
        return complex(x.real * scale, -x.imag * scale)

    return in_one_division


@kernel
def factor(
    shape: Any, coefficients: Any, factors: Any, rows: Any, bordered: bool, carry: np.ndarray, s: int, stop: int
) -> None:
    """Step 1 for systems ``s`` to ``stop``: fill in their inverse pivots, spikes and weights, and add to their risk."""
    lower, diag, upper = coefficients
    inverse_pivot, spike, weight = factors
    first, count, direction = rows
    # Constants in the coefficients' precision, so that single precision is not widened.
    zero = diag.dtype.type(0).real
    one = diag.dtype.type(1).real
    least_diag_term = diag.dtype.type(MOST_GROWTH**-2).real
    limits = np.finfo(one)
    huge = limits.max
    negligible = limits.tiny / limits.eps
    parts = parts_of(row(carry, (0, 0)))
    while s < stop:
        outer, inner, width, stride = tile_at(shape, s, stop)
        ratio = row(carry, (RATIO, s))
        # These three are real, so they use only the real parts of a complex carry.
        risk = reals(row(carry, (RISK, s)))
        from_above = reals(row(carry, (FROM_ABOVE, s)))
        upwards = reals(row(carry, (UPWARDS, s)))
        for k in range(first, first + direction * count, direction):
            lower_row, lower_stride = _strided(lower, outer, k, inner, stride)
            diag_row, diag_stride = _strided(diag, outer, k, inner, stride)
            upper_row, upper_stride = _strided(upper, outer, k, inner, stride)
            inverse_row, factor_stride = _strided(inverse_pivot, outer, k, inner, stride)
            for n in range(width):
                # pivot[k] = d - l ratio[k-1], and ratio[k] = u / pivot[k]
                lower_k = lower_row[n * lower_stride]
                diag_k = diag_row[n * diag_stride]
                upper_k = upper_row[n * upper_stride]
                inverse_k = _reciprocal(diag_k - lower_k * ratio[n])
                inverse_row[n * factor_stride] = inverse_k
                ratio[n] = upper_k * inverse_k

                # The risk. The three terms are |d / pivot|^2, |l / pivot|^2 and |u / pivot|^2.
                m = parts * n
                scale = _square(inverse_k)
                diag_term = scale * _square(diag_k)
                lower_term = scale * _square(lower_k)
                upper_term = scale * _square(upper_k)
                from_above_k = diag_term + lower_term * from_above[m]
                upwards_k = upwards[m]
                from_above[m] = from_above_k
                upwards[m] = max(upper_term * upwards_k, one)
                nan_unless_finite = zero * upper_term
                growth_penalty = huge if diag_term < least_diag_term else zero
                risk[m] += from_above_k * upwards_k + nan_unless_finite + growth_penalty
            if bordered:
                spike_row, _ = _strided(spike, outer, k, inner, stride)
                weight_row, _ = _strided(weight, outer, k, inner, stride)
                spikes = row(carry, (SPIKE, s))
                weights = row(carry, (WEIGHT, s))
                weighted_spikes = row(carry, (WEIGHTED_SPIKES, s))
                weighted_from_above = row(carry, (WEIGHTED_FROM_ABOVE, s))
                for n in range(width):
                    # spike[k] = -l spike[k-1] / pivot[k], and weight[k+1] = -ratio[k] weight[k]. Both decay along the
                    # rows, and are cut to zero before they underflow, where arithmetic is slow.
                    at = n * factor_stride
                    fill = -lower_row[n * lower_stride] * spikes[n] * inverse_row[at]
                    spike_k = 0 if abs(fill.real) + abs(fill.imag) < negligible else fill
                    spike_row[at] = spike_k
                    spikes[n] = spike_k
                    weight_k = 0 if abs(weights[n].real) + abs(weights[n].imag) < negligible else weights[n]
                    weight_row[at] = weight_k
                    weights[n] = weight_k
                    weighted_spikes[n] += weights[n] * spikes[n]
                    weighted_from_above[n] += _square(weights[n]) * from_above[parts * n]
                    weights[n] *= -ratio[n]
                    if max(_square(spikes[n]), _square(weights[n]), _square(weighted_spikes[n])) > MOST_FILL**2:
                        risk[parts * n] = huge
        s += width


@kernel
def factor_by_sums(
    shape: Any, coefficients: Any, factors: Any, rows: Any, bordered: bool, carry: np.ndarray, s: int, stop: int
) -> None:
    """Step 1 for rows that are given by l <= 0, u <= 0, and in place of d by their sum l + d + u >= 0.

    On a fine grid that sum is far smaller than d, and ``d - l ratio`` loses it. Here the sums are eliminated like a
    right-hand side, and each pivot is put together from its row's (Grassmann, Taksar and Heyman 1985)::

        total[k] = sum[k] - l share[k-1]                share[k] = total[k] / pivot[k]
        pivot[k] = total[k] - u + l spike[k-1]          the last term only if bordered

    No term is negative, so the pivots are right to round-off at any condition number, and there is no risk. The carry
    has share in place of ratio, and sum(weight share) in place of sum(weight spike).
    """
    lower, sums, upper = coefficients
    inverse_pivot, spike, weight = factors
    first, count, direction = rows
    zero, one = sums.dtype.type(0), sums.dtype.type(1)
    negligible = np.finfo(one).tiny / np.finfo(one).eps
    while s < stop:
        outer, inner, width, stride = tile_at(shape, s, stop)
        shares, weighted_shares = row(carry, (RATIO, s)), row(carry, (WEIGHTED_SPIKES, s))
        spikes, weights = row(carry, (SPIKE, s)), row(carry, (WEIGHT, s))
        for k in range(first, first + direction * count, direction):
            lower_row, lower_stride = _strided(lower, outer, k, inner, stride)
            sum_row, sum_stride = _strided(sums, outer, k, inner, stride)
            upper_row, upper_stride = _strided(upper, outer, k, inner, stride)
            inverse_row, factor_stride = _strided(inverse_pivot, outer, k, inner, stride)
            spike_row, _ = _strided(spike, outer, k, inner, stride)
            weight_row, _ = _strided(weight, outer, k, inner, stride)
            for n in range(width):
                at = n * factor_stride
                lower_k, upper_k = lower_row[n * lower_stride], upper_row[n * upper_stride]
                total = sum_row[n * sum_stride] - lower_k * shares[n]
                fill = lower_k * spikes[n] if bordered else zero
                inverse_k = one / (total - upper_k + fill)
                inverse_row[at] = inverse_k
                shares[n] = total * inverse_k
                if bordered:  # the spike and the weight are cut to zero as in `factor`
                    spikes[n] = -fill * inverse_k if fill * inverse_k > negligible else zero
                    spike_row[at] = spikes[n]
                    weight_row[at] = weights[n] if weights[n] > negligible else zero
                    weighted_shares[n] += weight_row[at] * shares[n]
                    weights[n] = -upper_k * inverse_k * weight_row[at]
        s += width


@inline
def _coefficient_row(given: np.ndarray, kept: np.ndarray, outer: int, k: int, inner: int) -> Any:
    """Row k of a coefficient, as (given, kept, the stride between systems, whether it must be copied)."""
    given_row, stride = _strided(given, outer, k, inner, 1)
    kept_row, _ = _strided(kept, outer, k, inner, 1)
    return given_row, kept_row, stride, _differ(given, kept)


@inline
def _load_and_keep(coefficient: Any, n: int, live: int, all_new: bool) -> Any:
    """A vector of ``live`` systems' entries of a `_coefficient_row`, which are copied on the way if they must be."""
    given, kept, stride, copy = coefficient
    if not (all_new or stride):  # all systems share one value
        return load(given[0], 0)
    prefetch(given, n + _AHEAD)
    values = load_first(given, n, live)
    if all_new or copy:
        prefetch(kept, n + _AHEAD)
        store(kept, n, values, live)
    return values


@inline
def _factor_vector(
    coefficients: Any, factors: Any, carry: Any, n: int, live: int, bordered: bool, all_new: bool
) -> None:
    """Step 1 on one row of ``live`` systems from n on, in one SIMD vector.

    ``all_new`` promises that each coefficient has an entry for every system, and must be copied.
    """
    lower, diag, upper = coefficients
    inverse_pivot, spike, weight = factors
    given_lower, _, _, _ = lower
    real = type(given_lower[0])
    limits = np.finfo(real(1))
    one = load(real(1), 0)  # of a scalar, `load` fills every lane
    zero = load(real(0), 0)
    huge = load(limits.max, 0)

    # pivot[k] = d - l ratio[k-1], and ratio[k] = u / pivot[k]
    lower_k = _load_and_keep(lower, n, live, all_new)
    diag_k = _load_and_keep(diag, n, live, all_new)
    upper_k = _load_and_keep(upper, n, live, all_new)
    inverse_k = one / (diag_k - lower_k * load(carry[RATIO], n))
    ratio = upper_k * inverse_k

    # risk += from_above[k] upwards[k]; or it is huge, if the pivot has grown.
    scaled_diag = diag_k * inverse_k
    scaled_lower = lower_k * inverse_k
    from_above = fma(scaled_lower * scaled_lower, load(carry[FROM_ABOVE], n), scaled_diag * scaled_diag)
    upwards = load(carry[UPWARDS], n)
    risk = fma(ratio, zero, load(carry[RISK], n))  # which makes it NaN if the ratio is not finite
    risk = fma(from_above, upwards, risk)
    risk = where_greater(load(real(MOST_GROWTH**-2), 0), scaled_diag * scaled_diag, huge, risk)

    prefetch(inverse_pivot, n + _AHEAD)
    store(inverse_pivot, n, inverse_k, live)
    store(carry[RATIO], n, ratio, live)
    store(carry[FROM_ABOVE], n, from_above, live)
    store(carry[UPWARDS], n, maximum(ratio * ratio * upwards, one), live)
    if bordered:
        # spike[k] = -l spike[k-1] / pivot[k], and weight[k+1] = -ratio[k] weight[k], cut to zero as in `factor`.
        negligible = load(real(limits.tiny / limits.eps), 0)
        spike_k = (zero - lower_k) * load(carry[SPIKE], n) * inverse_k
        weight_k = load(carry[WEIGHT], n)
        spike_k = where_greater(negligible, absolute(spike_k), zero, spike_k)
        weight_k = where_greater(negligible, absolute(weight_k), zero, weight_k)
        weighted_spikes = load(carry[WEIGHTED_SPIKES], n) + weight_k * spike_k
        next_weight = zero - weight_k * ratio
        store(spike, n, spike_k, live)
        store(weight, n, weight_k, live)
        store(carry[SPIKE], n, spike_k, live)
        store(carry[WEIGHT], n, next_weight, live)
        store(carry[WEIGHTED_SPIKES], n, weighted_spikes, live)
        weighted_from_above = fma(weight_k * weight_k, from_above, load(carry[WEIGHTED_FROM_ABOVE], n))
        store(carry[WEIGHTED_FROM_ABOVE], n, weighted_from_above, live)
        fill = maximum(absolute(spike_k), maximum(absolute(next_weight), absolute(weighted_spikes)))
        risk = where_greater(fill, load(real(MOST_FILL), 0), huge, risk)
    store(carry[RISK], n, risk, live)


@kernel
def factor_side_by_side(
    shape: Any, coefficients: Any, factors: Any, rows: Any, bordered: bool, carry: np.ndarray, s: int, stop: int
) -> None:
    """Step 1 as in `factor`, but in SIMD vectors, for real systems that lie side by side in memory.

    Here the ``coefficients`` are six: the caller's three, and those that they are copied to unless they are the same.
    """
    given_lower, given_diag, given_upper, lower, diag, upper = coefficients
    inverse_pivot, spike, weight = factors
    first, count, direction = rows
    # An ADI method changes all three coefficients at every time step. That gets a copy of the loop with no branches.
    branchless = (
        not bordered and _differ(given_lower, lower) and _differ(given_diag, diag) and _differ(given_upper, upper)
    )
    while s < stop:
        outer, inner, width, _ = tile_at(shape, s, stop)
        tile_carry = (
            row(carry, (RATIO, s)),
            row(carry, (FROM_ABOVE, s)),
            row(carry, (UPWARDS, s)),
            row(carry, (SPIKE, s)),
            row(carry, (WEIGHT, s)),
            row(carry, (WEIGHTED_SPIKES, s)),
            row(carry, (WEIGHTED_FROM_ABOVE, s)),
            row(carry, (RISK, s)),
        )
        branchless_width = width - width % LANES if branchless else 0
        for k in range(first, first + direction * count, direction):
            row_k = (
                _coefficient_row(given_lower, lower, outer, k, inner),
                _coefficient_row(given_diag, diag, outer, k, inner),
                _coefficient_row(given_upper, upper, outer, k, inner),
            )
            index = outer, k, inner
            factors_k = row(inverse_pivot, index), row(spike, index), row(weight, index)
            for n in range(0, branchless_width, LANES):
                _factor_vector(row_k, factors_k, tile_carry, n, LANES, False, True)
            for n in range(branchless_width, width, LANES):
                _factor_vector(row_k, factors_k, tile_carry, n, width - n, bordered, False)
        s += width
