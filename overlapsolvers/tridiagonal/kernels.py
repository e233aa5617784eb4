"""Steps 2 and 3 of the Thomas algorithm (``thomas.py``), on a rank's rows of many systems at once.

::

    2. forward:   q[k] = (rhs[k] - lower[k] q[k-1]) / pivot[k]
    3. backward:  x[k] = q[k] - upper[k] x[k+1] / pivot[k] - spike[k] z        the last term only if bordered

Each row must wait for the one before it, so SIMD runs across systems. They are taken a *tile* at a time: some
consecutive systems, which go through all their rows together. Systems along the last axis are not side by side, and
have ``line_kernels.py``.

The kernels' arguments:

- ``rhs`` and ``x`` are (outer, row, inner), and system number s stands at ``divmod(s, inner)``.
- ``factors`` is (lower, upper, 1 / pivot, spike, weight). One that all systems share has one axis, the row.
- ``rows`` is (first, count, direction). With direction -1, the caller has swapped lower and upper.
- ``carry`` is (2, system): what one row hands to the next, and so what one rank hands to the next. It has the
  precision of the factors, in which the arithmetic is done. ``rhs`` and ``x`` may have less.

A function with an empty body is a stub. The ``@overload`` under it chooses its code from the arguments' types.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from ..jit.compiling import INLINE, inline, kernel
from ..jit.intrinsics import row
from ..jit.pairs import complex_product, load_doubled, pair, reals
from ..jit.simd import LANES, load, narrow, prefetch, store, widen

_WIDE_TILE = 8192
"""Systems in a tile, where they lie side by side in memory."""
_STRIDED_TILE = 8
"""Systems in a tile, where each is contiguous by itself."""
_ROWS = 4
"""Rows that are taken together, which keeps the carry in registers and gives the memory several streams to serve."""
_AHEAD = 32
"""How many systems ahead to prefetch."""


def across(array: Any, outer: int, k: int, inner: int) -> Any:
    """Row k across the systems from (outer, inner) on; or its one value, if they share it."""


@overload(across, jit_options=INLINE)
def _compile_across(array, outer, k, inner):  # type: ignore[no-untyped-def]  # numba compares the annotations
    if array.ndim == 1:
        return lambda array, outer, k, inner: row(array, k)[0]
    return lambda array, outer, k, inner: row(array, (outer, k, inner))


def times(values: Any, at: int, x: Any) -> Any:
    """``values[at] * x``, or ``values * x`` for one value. A real number stays real, which halves the work."""


@overload(times, jit_options=INLINE)
def _compile_times(values, at, x):  # type: ignore[no-untyped-def]
    if isinstance(values, types.CPointer):
        return lambda values, at, x: times(values[at], at, x)
    if isinstance(values, types.Float) and isinstance(x, types.Complex):
        return lambda values, at, x: complex(values * x.real, values * x.imag)
    return lambda values, at, x: values * x


@inline
def tile_at(shape: tuple[int, ...], s: int, stop: int) -> tuple[int, int, int, int]:
    """The tile that starts at system s, as (outer, inner, how many systems, the stride from one to the next)."""
    if shape[2] == 1:
        return s, 0, min(stop - s, _STRIDED_TILE), shape[1]
    outer, inner = divmod(s, shape[2])
    return outer, inner, min(stop - s, shape[2] - inner, _WIDE_TILE), 1


def parts_of(x: Any) -> Any:
    """How many real numbers make an entry of the row x: 2 if it is complex, and else 1."""


@overload(parts_of, jit_options=INLINE)
def _compile_parts(x):  # type: ignore[no-untyped-def]
    parts = 2 if isinstance(x.dtype, types.Complex) else 1
    return lambda x: parts


def _times_vector(values: Any, at: int, vector: Any, x: Any) -> Any:
    """``values[at:] * vector``, or ``values * vector`` for one value. The row x tells if the vector is complex."""


@overload(_times_vector, jit_options=INLINE)
def _compile_times_vector(values, at, vector, x):  # type: ignore[no-untyped-def]
    if isinstance(values, types.Complex):
        return lambda values, at, vector, x: complex_product(vector, pair(values.real, values.imag))
    if isinstance(values, types.CPointer) and isinstance(values.dtype, types.Complex):
        return lambda values, at, vector, x: complex_product(vector, load(reals(values), 2 * at))
    if isinstance(values, types.CPointer) and isinstance(x.dtype, types.Complex):
        return lambda values, at, vector, x: vector * load_doubled(values, at)
    return lambda values, at, vector, x: vector * load(values, at)


@inline
def _in_precision_of(like: Any, vector: Any) -> Any:
    """A vector in the precision of a row. Where it has that already, the compiler drops both conversions."""
    return narrow(widen(vector), reals(like))


@inline
def _in_vectors(width: int, parts: int) -> int:
    """How many of a tile's systems are taken a SIMD vector at a time. The rest go one by one."""
    return width - width % (LANES // parts)


@inline
def _forward_rows(fields: Any, factors: Any, tile: Any, top: int, direction: int, count: int, bordered: bool) -> None:
    """Step 2 on ``count`` rows of a tile, from ``top`` on. ``count`` is a constant, so the loop over rows unrolls."""
    rhs, x, q, weighted_q = fields
    lower, _, inverse_pivot, _, weight = factors
    outer, inner, width, _ = tile
    parts = parts_of(q)
    in_vectors = _in_vectors(width, parts)
    # q[k] = (rhs[k] - lower[k] q[k-1]) / pivot[k], and weighted_q += weight[k] q[k]: first in SIMD vectors,
    for n in range(0, in_vectors, LANES // parts):
        m = parts * n  # system n, counted in real numbers
        value = load(reals(q), m)
        for r in range(count):
            k = top + direction * r
            rhs_k = row(rhs, (outer, k, inner))
            inverse_pivot_k = across(inverse_pivot, outer, k, inner)
            prefetch(rhs_k, n + _AHEAD)
            prefetch(inverse_pivot_k, n + _AHEAD)
            value = _in_precision_of(q, load(reals(rhs_k), m)) - _times_vector(
                across(lower, outer, k, inner), n, value, q
            )
            value = _times_vector(inverse_pivot_k, n, value, q)
            store(reals(row(x, (outer, k, inner))), m, _in_precision_of(rhs_k, value), LANES)
            if bordered:
                total = load(reals(weighted_q), m) + _times_vector(across(weight, outer, k, inner), n, value, q)
                store(reals(weighted_q), m, total, LANES)
        store(reals(q), m, value, LANES)
    # and then one system at a time.
    for k in range(top, top + direction * count, direction):
        for n in range(in_vectors, width):
            q[n] = row(rhs, (outer, k, inner))[n] - times(across(lower, outer, k, inner), n, q[n])
            q_k = times(across(inverse_pivot, outer, k, inner), n, q[n])
            q[n] = q_k
            row(x, (outer, k, inner))[n] = q_k
            if bordered:
                weighted_q[n] += times(across(weight, outer, k, inner), n, q[n])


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
    """Step 2, forward elimination, for systems ``s`` to ``stop``. It puts q in ``x``, which may be ``rhs``.

    ``carry`` has q of the row before, and sum(weight q) so far. Both are brought up to date.
    """
    first, count, direction = rows
    in_groups = count - count % _ROWS
    while s < stop:
        tile = tile_at(x.shape, s, stop)
        _, _, width, _ = tile
        fields = rhs, x, row(carry, (0, s)), row(carry, (1, s))
        for done in range(0, in_groups, _ROWS):
            _forward_rows(fields, factors, tile, first + direction * done, direction, _ROWS, bordered)
        for done in range(in_groups, count):
            _forward_rows(fields, factors, tile, first + direction * done, direction, 1, bordered)
        s += width


@inline
def _backward_rows(
    fields: Any, factors: Any, tile: Any, bottom: int, direction: int, count: int, bordered: bool
) -> None:
    """Step 3 on ``count`` rows of a tile, from ``bottom`` back. ``count`` is a constant, as in `_forward_rows`."""
    x, x_after, z = fields
    _, upper, inverse_pivot, spike, _ = factors
    outer, inner, width, _ = tile
    parts = parts_of(z)
    in_vectors = _in_vectors(width, parts)
    # x[k] = q[k] - upper[k] x[k+1] / pivot[k] - spike[k] z, where x[k] holds q[k]: first in SIMD vectors,
    for n in range(0, in_vectors, LANES // parts):
        m = parts * n  # system n, counted in real numbers
        value = load(reals(x_after), m)
        for r in range(count):
            k = bottom - direction * r
            x_k = row(x, (outer, k, inner))
            inverse_pivot_k = across(inverse_pivot, outer, k, inner)
            prefetch(x_k, n + _AHEAD)
            prefetch(inverse_pivot_k, n + _AHEAD)
            value = _times_vector(across(upper, outer, k, inner), n, value, z)
            value = _times_vector(inverse_pivot_k, n, value, z)
            value = _in_precision_of(z, load(reals(x_k), m)) - value
            if bordered:
                value = value - _times_vector(across(spike, outer, k, inner), n, load(reals(z), m), z)
            store(reals(x_k), m, _in_precision_of(x_k, value), LANES)
        store(reals(x_after), m, value, LANES)
    # and then one system at a time.
    for k in range(bottom, bottom - direction * count, -direction):
        for n in range(in_vectors, width):
            coupling = times(across(upper, outer, k, inner), n, x_after[n])
            x_after[n] = times(across(inverse_pivot, outer, k, inner), n, coupling)
            x_after[n] = row(x, (outer, k, inner))[n] - x_after[n]
            if bordered:
                x_after[n] -= times(across(spike, outer, k, inner), n, z[n])
            row(x, (outer, k, inner))[n] = x_after[n]


@kernel
def backward(
    x: np.ndarray, factors: Any, rows: tuple[int, int, int], bordered: bool, carry: np.ndarray, s: int, stop: int
) -> None:
    """Step 3, backward substitution, for systems ``s`` to ``stop``. It turns the q in ``x`` into the solution.

    ``carry`` has the unknown after the last row, which is replaced by that of the first row; and z.
    """
    first, count, direction = rows
    while s < stop:
        tile = tile_at(x.shape, s, stop)
        _, _, width, _ = tile
        fields = x, row(carry, (0, s)), row(carry, (1, s))
        for remaining in range(count, count % _ROWS, -_ROWS):
            _backward_rows(fields, factors, tile, first + direction * (remaining - 1), direction, _ROWS, bordered)
        for remaining in range(count % _ROWS, 0, -1):
            _backward_rows(fields, factors, tile, first + direction * (remaining - 1), direction, 1, bordered)
        s += width


@kernel
def clear_carry(carry: np.ndarray, start: int, stop: int) -> None:
    """Give some systems the carry of a row that has none before it."""
    for s in range(start, stop):
        carry[0, s] = 0
