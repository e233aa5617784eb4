"""A product's loops on compressed rows, and those that pack and unpack its messages.

``starts``, ``columns`` and ``values`` are those of `CsrRows`. Each product ``y = A x`` also returns ``x . y`` over its
rows, which CG needs next, and which costs no further pass here.
"""

from __future__ import annotations

import numpy as np

from ..jit.compiling import inline, kernel
from ..jit.intrinsics import row


@kernel
def take(source: np.ndarray, indexes: np.ndarray, target: np.ndarray, start: int, stop: int) -> None:
    """Gather: ``target[n] = source[indexes[n]]``, for n from ``start`` to ``stop``."""
    for n in range(start, stop):
        target[n] = source[indexes[n]]


@kernel
def put(source: np.ndarray, indexes: np.ndarray, target: np.ndarray, start: int, stop: int) -> None:
    """Scatter: ``target[indexes[n]] = source[n]``, for n from ``start`` to ``stop``."""
    for n in range(start, stop):
        target[indexes[n]] = source[n]


@inline
def _multiply_row(
    x: np.ndarray, y: np.ndarray, starts: np.ndarray, columns: np.ndarray, values: np.ndarray, i: int
) -> float:
    """``y[i] = sum(values[n] x[columns[n]])`` over row i. Returns ``x[i] y[i]``.

    The arrays are read through bare pointers (`row`), which spares each access the test for a negative index.
    """
    result = y.dtype.type(0)
    bounds = row(starts, i)
    row_values = row(values, bounds[0])
    row_columns = row(columns, bounds[0])
    source = row(x, 0)
    for n in range(np.int64(bounds[1]) - np.int64(bounds[0])):
        result += row_values[n] * source[row_columns[n]]
    row(y, i)[0] = result
    return np.float64(result) * source[i]


@kernel
def multiply_rows(
    x: np.ndarray, y: np.ndarray, starts: np.ndarray, columns: np.ndarray, values: np.ndarray, start: int, stop: int
) -> float:
    """``y = A x`` on rows ``start`` to ``stop``. Returns their part of ``x . y``."""
    dot = 0.0
    for i in range(start, stop):
        dot += _multiply_row(x, y, starts, columns, values, i)
    return dot


@kernel
def multiply_flagged(
    x: np.ndarray,
    y: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    flags: np.ndarray,
    wanted: bool,
    start: int,
    stop: int,
) -> float:
    """``y = A x`` on those of rows ``start`` to ``stop`` whose flag is ``wanted``. Returns their part of ``x . y``."""
    dot = 0.0
    for i in range(start, stop):
        if flags[i] == wanted:
            dot += _multiply_row(x, y, starts, columns, values, i)
    return dot
