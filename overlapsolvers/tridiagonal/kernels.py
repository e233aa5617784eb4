"""The Thomas algorithm on a rank's rows, across many systems at once.

Arrays are (outer, row, inner), and system number s is ``divmod(s, inner)``. A coefficient or factor that is the same in
all systems has one axis, the row. With pivot[k] = diag[k] - lower[k] upper[k-1] / pivot[k-1]::

    forward:   q[k] = (rhs[k] - lower[k] q[k-1]) / pivot[k]
    backward:  x[k] = q[k] - upper[k] x[k+1] / pivot[k] - spike[k] z

``rows`` is (first, count, way): with way = -1 they are taken from the last one back, and the caller swaps lower and
upper. ``carry`` holds, for each system, what one row hands to the next, and so what one rank hands to the next.

If the first row couples to an unknown z that is found later, the rows are *bordered*. Then ``spike`` is what
elimination makes of that coupling, and ``weight`` gives the first row's answer without going back to it:
x[0] = sum of weight[k] q[k], plus multiples of z and of the unknown after the last row.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from ..jit.compiling import INLINE, inline, kernel
from ..jit.intrinsics import row
from ..jit.simd import LANES, complex_product, load, load_doubled, pair, prefetch, reals, store

_WIDE, _STRIDED = 8192, 8
"""Systems in a tile: where they lie side by side, and where each is contiguous by itself."""
_ROWS = 4
"""Taken together, which keeps the carry in registers and gives the memory several streams to serve."""
_AHEAD = 32


def _across(array: Any, outer: int, k: int, inner: int) -> Any:
    """Row k from some system on, or its one value."""


@overload(_across, jit_options=INLINE)
def _compile_across(array, outer, k, inner):  # type: ignore[no-untyped-def]  # numba compares the annotations
    if array.ndim == 1:
        return lambda array, outer, k, inner: row(array, k)[0]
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
def tile_at(shape: tuple[int, ...], s: int, stop: int) -> tuple[int, int, int, int]:
    """The tile that starts at system s: where it is, its width, and the distance between its systems."""
    if shape[2] == 1:
        return s, 0, min(stop - s, _STRIDED), shape[1]
    outer, inner = divmod(s, shape[2])
    return outer, inner, min(stop - s, shape[2] - inner, _WIDE), 1


def parts_of(x: Any) -> Any:
    """The real numbers in each entry of a row: 1 or 2."""


@overload(parts_of, jit_options=INLINE)
def _compile_parts(x):  # type: ignore[no-untyped-def]
    parts = 1 + isinstance(x.dtype, types.Complex)
    return lambda x: parts


def _lanes(values: Any, at: int, vector: Any, x: Any) -> Any:
    """`_times` for a vector of entries like those of the row x."""


@overload(_lanes, jit_options=INLINE)
def _compile_lanes(values, at, vector, x):  # type: ignore[no-untyped-def]
    if isinstance(values, types.Complex):
        return lambda values, at, vector, x: complex_product(vector, pair(values.real, values.imag))
    if isinstance(values, types.CPointer) and isinstance(values.dtype, types.Complex):
        return lambda values, at, vector, x: complex_product(vector, load(reals(values), 2 * at))
    if isinstance(values, types.CPointer) and isinstance(x.dtype, types.Complex):
        return lambda values, at, vector, x: vector * load_doubled(values, at)
    return lambda values, at, vector, x: vector * load(values, at)


@inline
def _in_vectors(width: int, step: int, parts: int) -> int:
    """How many of a tile's systems are taken a SIMD vector at a time. The rest go one by one."""
    return width - width % (LANES // parts) if step == 1 else 0


@inline
def _forward_rows(fields: Any, factors: Any, tile: Any, top: int, way: int, count: int, bordered: bool) -> None:
    """``count`` is a constant, so the loop over the rows unrolls."""
    (rhs, x, q, total), (lower, _, inverse, _, weight), (o, i, width, step) = fields, factors, tile
    parts = parts_of(q)
    whole = _in_vectors(width, step, parts)
    for n in range(0, whole, LANES // parts):
        m = parts * n
        value = load(reals(q), m)
        for r in range(count):
            k = top + way * r
            prefetch(row(rhs, (o, k, i)), n + _AHEAD)
            prefetch(_across(inverse, o, k, i), n + _AHEAD)
            value = load(reals(row(rhs, (o, k, i))), m) - _lanes(_across(lower, o, k, i), n, value, q)
            value = _lanes(_across(inverse, o, k, i), n, value, q)
            store(reals(row(x, (o, k, i))), m, value, LANES)
            if bordered:
                store(reals(total), m, load(reals(total), m) + _lanes(_across(weight, o, k, i), n, value, q), LANES)
        store(reals(q), m, value, LANES)
    for k in range(top, top + way * count, way):
        for n in range(whole, width):
            at = n * step
            q[n] = row(rhs, (o, k, i))[at] - _times(_across(lower, o, k, i), at, q[n])
            q[n] = row(x, (o, k, i))[at] = _times(_across(inverse, o, k, i), at, q[n])
            if bordered:
                total[n] += _times(_across(weight, o, k, i), at, q[n])


@kernel
def forward(
    rhs: np.ndarray,
    x: np.ndarray,
    factors: Any,
    rows: tuple[int, int, int],
    bordered: bool,
    carry: np.ndarray,
    s: int,
    stop: int,
) -> None:
    """Put q in ``x``, which may be ``rhs``. ``carry`` has q of the row before, and the weighted sum so far."""
    first, count, way = rows
    while s < stop:
        tile, fields = tile_at(x.shape, s, stop), (rhs, x, row(carry, (0, s)), row(carry, (1, s)))
        for done in range(0, count - count % _ROWS, _ROWS):
            _forward_rows(fields, factors, tile, first + way * done, way, _ROWS, bordered)
        for done in range(count - count % _ROWS, count):
            _forward_rows(fields, factors, tile, first + way * done, way, 1, bordered)
        s += tile[2]


@inline
def _backward_rows(fields: Any, factors: Any, tile: Any, bottom: int, way: int, count: int, bordered: bool) -> None:
    (x, after, z), (_, upper, inverse, spike, _), (o, i, width, step) = fields, factors, tile
    parts = parts_of(z)
    whole = _in_vectors(width, step, parts)
    for n in range(0, whole, LANES // parts):
        m = parts * n
        value = load(reals(after), m)
        for r in range(count):
            k = bottom - way * r
            here = reals(row(x, (o, k, i)))
            prefetch(row(x, (o, k, i)), n + _AHEAD)
            prefetch(_across(inverse, o, k, i), n + _AHEAD)
            value = _lanes(_across(inverse, o, k, i), n, _lanes(_across(upper, o, k, i), n, value, z), z)
            value = load(here, m) - value
            if bordered:
                value = value - _lanes(_across(spike, o, k, i), n, load(reals(z), m), z)
            store(here, m, value, LANES)
        store(reals(after), m, value, LANES)
    for k in range(bottom, bottom - way * count, -way):
        for n in range(whole, width):
            at = n * step
            after[n] = _times(_across(inverse, o, k, i), at, _times(_across(upper, o, k, i), at, after[n]))
            after[n] = row(x, (o, k, i))[at] - after[n]
            if bordered:
                after[n] -= _times(_across(spike, o, k, i), at, z[n])
            row(x, (o, k, i))[at] = after[n]


@kernel
def backward(
    x: np.ndarray, factors: Any, rows: tuple[int, int, int], bordered: bool, carry: np.ndarray, s: int, stop: int
) -> None:
    """Turn q into the solution. ``carry`` has the unknown after the last row, and z."""
    first, count, way = rows
    while s < stop:
        tile, fields = tile_at(x.shape, s, stop), (x, row(carry, (0, s)), row(carry, (1, s)))
        for left in range(count, count % _ROWS, -_ROWS):
            _backward_rows(fields, factors, tile, first + way * (left - 1), way, _ROWS, bordered)
        for left in range(count % _ROWS, 0, -1):
            _backward_rows(fields, factors, tile, first + way * (left - 1), way, 1, bordered)
        s += tile[2]
