"""Factoring a rank's rows without pivoting, and noting where that is not safe. ``kernels.py`` has the solve.

For each row k, with l, d and u its lower, diag and upper::

    pivot[k] = d - l ratio[k-1]
    ratio[k] = u / pivot[k]

The matrix is then L U, where L holds the pivots and U the ratios. Two things can go wrong, and both show on the way.

*Growth.* A pivot that is far larger than d has swallowed it. In a dominant or definite system none is over twice d.

*Singularity.* This need not give a small pivot, as round-off can grow from row to row. So two more recurrences follow
how far an error is amplified, in squares, which need no absolute values::

    from_above[k] = |d / pivot[k]|^2 + |l / pivot[k]|^2 from_above[k-1]      row k of inverse(L) diag(d)
    upwards[k]    = max(1, |ratio[k-1]|^2 upwards[k-1])                      column k of inverse(U)

The sum of their products is a system's *risk*: about the square of its condition number. Growth makes it huge, and a
coefficient that is not finite makes it NaN. `pivoting` takes over the systems whose risk is too high.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from ..jit.compiling import INLINE, inline, kernel
from ..jit.intrinsics import row
from ..jit.simd import LANES, absolute, fma, load, load_first, maximum, prefetch, reals, store, where_greater
from .kernels import parts_of, tile_at

RATIO, FROM_ABOVE, UPWARDS, SPIKE, WEIGHT, WEIGHTED_SPIKES, WEIGHTED_FROM_ABOVE, RISK = range(8)
"""The rows of ``carry``, which hold for each system what one row hands to the next.

Bordered rows also have: the spike; the next weight; the sum of weight times spike; and the sum of ``|weight|^2`` times
from_above, which is to the first unknown what from_above is to the last.
"""

MOST_GROWTH = 4.0
"""Of a pivot over its diagonal entry."""
MOST_FILL = 8.0
"""Of a spike, a weight, or the sum of their products. In a system with dominant rows none is over 1."""

_AHEAD = 128  # systems


@inline
def _strided(array: np.ndarray, outer: int, k: int, inner: int, step: int) -> tuple[Any, int]:
    """Row k from some system on, and the step to the next system, which is 0 if they all share it."""
    if array.shape[0] * array.shape[2] == 1:
        return row(array, (0, k, 0)), 0
    return row(array, (outer, k, inner)), step


@inline
def _differ(given: np.ndarray, kept: np.ndarray) -> bool:
    return given.ctypes.data != kept.ctypes.data


@inline
def _keep(given: np.ndarray, kept: np.ndarray, outer: int, k: int, inner: int, count: int) -> None:
    """Copy a run of entries, unless the two arrays are one."""
    if _differ(given, kept):
        source, target = row(given, (outer, k, inner)), row(kept, (outer, k, inner))
        for n in range(count):
            target[n] = source[n]


@inline
def _square(x: Any) -> Any:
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
    shape: tuple[int, int, int],
    given: Any,
    diag: np.ndarray,
    factors: Any,
    rows: tuple[int, int, int],
    bordered: bool,
    carry: np.ndarray,
    s: int,
    stop: int,
) -> None:
    """Fill in the inverse pivots, spikes and weights of systems ``s`` to ``stop``. Here all arrays have three axes.

    The ``given`` lower, diag and upper are copied on the way, unless they are the arrays that are kept.
    """
    lower, upper, inverse, spike, weight = factors
    first, count, way = rows
    zero, one, least_own = diag.dtype.type(0).real, diag.dtype.type(1).real, diag.dtype.type(MOST_GROWTH**-2).real
    limits, parts = np.finfo(one), parts_of(row(carry, (0, 0)))  # of a complex carry, real numbers use one part
    huge, negligible = limits.max, limits.tiny / limits.eps
    while s < stop:
        o, i, width, step = tile_at(shape, s, stop)
        if step > 1:  # each system is contiguous, and so is the tile
            _keep(given[0], lower, o, 0, i, width * step)
            _keep(given[1], diag, o, 0, i, width * step)
            _keep(given[2], upper, o, 0, i, width * step)
        ratio, risk = row(carry, (RATIO, s)), reals(row(carry, (RISK, s)))
        from_above, upwards = reals(row(carry, (FROM_ABOVE, s))), reals(row(carry, (UPWARDS, s)))
        for k in range(first, first + way * count, way):
            if step == 1:
                _keep(given[0], lower, o, k, i, width)
                _keep(given[1], diag, o, k, i, width)
                _keep(given[2], upper, o, k, i, width)
            a, da = _strided(lower, o, k, i, step)
            b, db = _strided(diag, o, k, i, step)
            c, dc = _strided(upper, o, k, i, step)
            v, dv = _strided(inverse, o, k, i, step)
            for n in range(width):
                left, middle, right = a[n * da], b[n * db], c[n * dc]
                v[n * dv] = reciprocal = _reciprocal(middle - left * ratio[n])
                ratio[n] = right * reciprocal
                scale, m = _square(reciprocal), parts * n
                own, back, ahead = scale * _square(middle), scale * _square(left), scale * _square(right)
                above, up = own + back * from_above[m], upwards[m]
                from_above[m], upwards[m] = above, max(ahead * up, one)
                risk[m] += above * up + zero * ahead + (huge if own < least_own else zero)
            if bordered:
                spikes, weights = _strided(spike, o, k, i, step)[0], _strided(weight, o, k, i, step)[0]
                f, g = row(carry, (SPIKE, s)), row(carry, (WEIGHT, s))
                h, w = row(carry, (WEIGHTED_SPIKES, s)), row(carry, (WEIGHTED_FROM_ABOVE, s))
                for n in range(width):
                    # These decay along the rows, and numbers near underflow are slow.
                    fill = -a[n * da] * f[n] * v[n * dv]
                    spikes[n * dv] = f[n] = fill if not abs(fill.real) + abs(fill.imag) < negligible else 0
                    weights[n * dv] = g[n] = g[n] if not abs(g[n].real) + abs(g[n].imag) < negligible else 0
                    h[n] += g[n] * f[n]
                    w[n] += _square(g[n]) * from_above[parts * n]
                    g[n] *= -ratio[n]
                    if max(_square(f[n]), _square(g[n]), _square(h[n])) > MOST_FILL**2:
                        risk[parts * n] = huge
        s += width


@inline
def _lanes(coefficient: Any, n: int, live: int, plain: bool) -> Any:
    """Some systems' entries of a row, which are copied on the way to the array that is kept, if that is another."""
    given, kept, step, copy = coefficient
    if not (plain or step):
        return load(given[0], 0)
    prefetch(given, n + _AHEAD)
    values = load_first(given, n, live)
    if plain or copy:
        prefetch(kept, n + _AHEAD)
        store(kept, n, values, live)
    return values


@inline
def _row_of(given: np.ndarray, kept: np.ndarray, outer: int, k: int, inner: int) -> Any:
    """A coefficient, as `_lanes` takes it."""
    entries, step = _strided(given, outer, k, inner, 1)
    return entries, _strided(kept, outer, k, inner, 1)[0], step, _differ(given, kept)


@inline
def _eliminate(coefficients: Any, factors: Any, carry: Any, n: int, live: int, bordered: bool, plain: bool) -> None:
    """One row of ``live`` systems from n on. ``plain`` promises that all three coefficients are whole, and new."""
    real, (inverse, spike, weight) = type(coefficients[0][0][0]), factors
    limits = np.finfo(real(1))
    one, zero, huge = load(real(1), 0), load(real(0), 0), load(limits.max, 0)
    left = _lanes(coefficients[0], n, live, plain)
    middle = _lanes(coefficients[1], n, live, plain)
    right = _lanes(coefficients[2], n, live, plain)
    reciprocal = one / (middle - left * load(carry[RATIO], n))
    ratio, own, back = right * reciprocal, middle * reciprocal, left * reciprocal
    above, up = fma(back * back, load(carry[FROM_ABOVE], n), own * own), load(carry[UPWARDS], n)
    risk = fma(above, up, fma(ratio, zero, load(carry[RISK], n)))
    risk = where_greater(load(real(MOST_GROWTH**-2), 0), own * own, huge, risk)
    prefetch(inverse, n + _AHEAD)
    store(inverse, n, reciprocal, live)
    store(carry[RATIO], n, ratio, live)
    store(carry[FROM_ABOVE], n, above, live)
    store(carry[UPWARDS], n, maximum(ratio * ratio * up, one), live)
    if bordered:
        negligible = load(real(limits.tiny / limits.eps), 0)
        f, g = (zero - left) * load(carry[SPIKE], n) * reciprocal, load(carry[WEIGHT], n)
        f, g = where_greater(negligible, absolute(f), zero, f), where_greater(negligible, absolute(g), zero, g)
        h, next_g = load(carry[WEIGHTED_SPIKES], n) + g * f, zero - g * ratio
        store(spike, n, f, live)
        store(weight, n, g, live)
        store(carry[SPIKE], n, f, live)
        store(carry[WEIGHT], n, next_g, live)
        store(carry[WEIGHTED_SPIKES], n, h, live)
        store(carry[WEIGHTED_FROM_ABOVE], n, fma(g * g, above, load(carry[WEIGHTED_FROM_ABOVE], n)), live)
        fill = maximum(absolute(f), maximum(absolute(next_g), absolute(h)))
        risk = where_greater(fill, load(real(MOST_FILL), 0), huge, risk)
    store(carry[RISK], n, risk, live)


@kernel
def factor_side_by_side(
    shape: tuple[int, int, int],
    given: Any,
    diag: np.ndarray,
    factors: Any,
    rows: tuple[int, int, int],
    bordered: bool,
    carry: np.ndarray,
    s: int,
    stop: int,
) -> None:
    """`factor` in SIMD, for real systems that lie side by side."""
    lower, upper, inverse, spike, weight = factors
    first, count, way = rows
    plain = not bordered and _differ(given[0], lower) and _differ(given[1], diag) and _differ(given[2], upper)
    while s < stop:
        o, i, width, _ = tile_at(shape, s, stop)
        carried = (
            row(carry, (RATIO, s)),
            row(carry, (FROM_ABOVE, s)),
            row(carry, (UPWARDS, s)),
            row(carry, (SPIKE, s)),
            row(carry, (WEIGHT, s)),
            row(carry, (WEIGHTED_SPIKES, s)),
            row(carry, (WEIGHTED_FROM_ABOVE, s)),
            row(carry, (RISK, s)),
        )
        # What an ADI method changes at every step gets a copy of the loop that has no branches.
        whole = width - width % LANES if plain else 0
        for k in range(first, first + way * count, way):
            new = _row_of(given[0], lower, o, k, i), _row_of(given[1], diag, o, k, i), _row_of(given[2], upper, o, k, i)
            made = row(inverse, (o, k, i)), row(spike, (o, k, i)), row(weight, (o, k, i))
            for n in range(0, whole, LANES):
                _eliminate(new, made, carried, n, LANES, False, True)
            for n in range(whole, width, LANES):
                _eliminate(new, made, carried, n, width - n, bordered, False)
        s += width
