"""The Thomas algorithm on a rank's rows, across many systems at once.

Arrays are (outer, row, inner), and system number s is ``divmod(s, inner)``. A coefficient or factor that is the same in
all systems has one axis, the row. With pivot[k] = diag[k] - lower[k] upper[k-1] / pivot[k-1]::

    forward:   q[k] = (rhs[k] - lower[k] q[k-1]) / pivot[k]
    backward:  x[k] = q[k] - upper[k] x[k+1] / pivot[k] - spike[k] z

``carry`` holds, for each system, what one row hands to the next, and so what one rank hands to the next.

If the first row couples to an unknown z that is found later, the rows are *bordered*. Then ``spike`` is what
elimination makes of that coupling, and ``weight`` gives the first row's answer without going back to it:
x[0] = sum of weight[k] q[k], plus multiples of z and of the unknown after the last row.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from ..runtime.intrinsics import row
from ..runtime.jit import INLINE, inline, kernel

_WIDE, _STRIDED = 1024, 8
"""Systems in a tile: where they lie side by side, and where each is contiguous by itself."""


def _across(array: Any, outer: int, k: int, inner: int) -> Any:
    """Row k from some system on, or its one value."""


@overload(_across, jit_options=INLINE)
def _compile_across(array, outer, k, inner):  # type: ignore[no-untyped-def]  # numba compares the annotations
    if array.ndim == 1:
        return lambda array, outer, k, inner: array[k]
    return lambda array, outer, k, inner: row(array, (outer, k, inner))


def _times(values: Any, at: int, x: Any) -> Any:
    """``values[at] * x``, or ``values * x`` for one value. A real number stays real, which halves the work."""


@overload(_times, jit_options=INLINE)
def _compile_times(values, at, x):  # type: ignore[no-untyped-def]
    if isinstance(values, types.CPointer):
        return lambda values, at, x: _times(values[at], at, x)
    if isinstance(values, types.Float) and isinstance(x, types.Complex):
        return lambda values, at, x: complex(values * x.real, values * x.imag)
    return lambda values, at, x: values * x


@inline
def _tile(shape: tuple[int, ...], s: int, stop: int) -> tuple[int, int, int, int]:
    """The tile that starts at system s: where it is, its width, and the distance between its systems."""
    if shape[2] == 1:
        return s, 0, min(stop - s, _STRIDED), shape[1]
    outer, inner = divmod(s, shape[2])
    return outer, inner, min(stop - s, shape[2] - inner, _WIDE), 1


@inline
def _forward_row(x: Any, lower: Any, inverse: Any, q: Any, width: int, step: int) -> None:
    for s in range(width):
        q[s] = x[s * step] = _times(inverse, s * step, x[s * step] - _times(lower, s * step, q[s]))


@inline
def _backward_row(x: Any, upper: Any, inverse: Any, after: Any, width: int, step: int) -> None:
    for s in range(width):
        after[s] = x[s * step] = x[s * step] - _times(inverse, s * step, _times(upper, s * step, after[s]))


@kernel
def forward(
    rhs: np.ndarray, x: np.ndarray, factors: Any, rows: int, bordered: bool, carry: np.ndarray, s: int, stop: int
) -> None:
    """Put q in ``x``, which may be ``rhs``. ``carry`` has q of the row before, and the weighted sum so far."""
    lower, _, inverse, _, weight = factors
    while s < stop:
        o, i, width, step = _tile(x.shape, s, stop)
        q, total = row(carry, (0, s)), row(carry, (1, s))
        for k in range(rows):
            here, given = row(x, (o, k, i)), row(rhs, (o, k, i))
            if x.ctypes.data != rhs.ctypes.data:
                for n in range(width):
                    here[n * step] = given[n * step]
            if step == 1:
                _forward_row(here, _across(lower, o, k, i), _across(inverse, o, k, i), q, width, 1)
            else:
                _forward_row(here, _across(lower, o, k, i), _across(inverse, o, k, i), q, width, step)
            if bordered:
                weights = _across(weight, o, k, i)
                for n in range(width):
                    total[n] += _times(weights, n * step, q[n])
        s += width


@kernel
def backward(x: np.ndarray, factors: Any, rows: int, bordered: bool, carry: np.ndarray, s: int, stop: int) -> None:
    """Turn q into the solution. ``carry`` has the unknown after the last row, and z."""
    _, upper, inverse, spike, _ = factors
    while s < stop:
        o, i, width, step = _tile(x.shape, s, stop)
        after, z = row(carry, (0, s)), row(carry, (1, s))
        for k in range(rows - 1, -1, -1):
            here = row(x, (o, k, i))
            if bordered:
                spikes = _across(spike, o, k, i)
                for n in range(width):
                    here[n * step] -= _times(spikes, n * step, z[n])
            if step == 1:
                _backward_row(here, _across(upper, o, k, i), _across(inverse, o, k, i), after, width, 1)
            else:
                _backward_row(here, _across(upper, o, k, i), _across(inverse, o, k, i), after, width, step)
        s += width


@inline
def _strided(array: np.ndarray, outer: int, k: int, inner: int, step: int) -> tuple[Any, int]:
    """Row k from some system on, and the step to the next system, which is 0 if they all share it."""
    shared = array.shape[0] * array.shape[2] == 1
    return row(array, (outer * (not shared), k, inner * (not shared))), step * (not shared)


@inline
def _size(x: Any) -> Any:
    return abs(x.real) + abs(x.imag)


@kernel
def factor(
    shape: tuple[int, int, int],
    diag: np.ndarray,
    factors: Any,
    rows: int,
    bordered: bool,
    carry: np.ndarray,
    s: int,
    stop: int,
) -> int:
    """Fill in the inverse pivots, spikes and weights. Here even the shared arrays have three axes.

    ``carry`` has the last row's upper / pivot and its spike, the next weight, and the sum of weights times spikes.
    A pivot that is zero to round-off gets an infinite inverse. Returns how many rows were not finite.
    """
    lower, upper, inverse, spike, weight = factors
    one, infinity = diag.dtype.type(1), diag.dtype.type(np.inf)
    limits = np.finfo(one.real)
    close, tiny = 4 * limits.eps, limits.tiny / limits.eps
    trouble = 0
    while s < stop:
        o, i, width, step = _tile(shape, s, stop)
        p, f, g, h = row(carry, (0, s)), row(carry, (1, s)), row(carry, (2, s)), row(carry, (3, s))
        for k in range(rows):
            (a, da), (b, db), (c, dc) = (
                _strided(lower, o, k, i, step),
                _strided(diag, o, k, i, step),
                _strided(upper, o, k, i, step),
            )
            v, dv = _strided(inverse, o, k, i, step)
            for n in range(width):
                pivot = b[n * db] - a[n * da] * p[n]
                v[n * dv] = reciprocal = infinity if _size(pivot) <= close * _size(b[n * db]) else one / pivot
                p[n] = ratio = c[n * dc] * reciprocal
                trouble += not _size(pivot) + _size(ratio) < infinity.real
            if bordered:
                spikes, weights = _strided(spike, o, k, i, step)[0], _strided(weight, o, k, i, step)[0]
                for n in range(width):
                    # These decay along the rows, and numbers near underflow are slow.
                    value = -a[n * da] * f[n] * v[n * dv]
                    spikes[n * dv] = f[n] = value if not _size(value) < tiny else 0
                    weights[n * dv] = g[n] = g[n] if not _size(g[n]) < tiny else 0
                    h[n] += g[n] * f[n]
                    g[n] *= -p[n]
        s += width
    return trouble
