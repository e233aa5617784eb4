"""The loops of the cycle, and those that scale its matrices.

The cycle is limited by the bytes that it reads, so its matrices are in single precision. Its vectors and its arithmetic
are in double, so it is still a linear map, whatever A's condition. Each block is stored column by column.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..jit.compiling import inline, kernel
from ..jit.intrinsics import row
from ..jit.simd import LANES, fma, gather, head, load, load_first, prefetch, store, total, widen
from .matrix_kernels import Pattern, block, set_product

SET, ADD, RESIDUAL, SWEEP = range(4)
"""What `multiply` does: ``y = A x``; ``y += A x``; ``y = b - A x``; or ``y = x + omega weights (b - A x)``."""
_AHEAD = 512
"""In entries. The values and the columns are long streams, which the CPU alone fetches more slowly."""


class Operands(NamedTuple):
    """Those of `multiply`."""

    action: int
    x: np.ndarray
    y: np.ndarray
    b: np.ndarray
    weights: np.ndarray
    omega: float


@inline
def _finish_row(operands: Operands, i: int, product: float) -> None:
    action, x, y, b, weights, omega = operands
    if action == SWEEP:
        row(y, i)[0] = row(x, i)[0] + omega * row(weights, i)[0] * (row(b, i)[0] - product)
    elif action == RESIDUAL:
        row(y, i)[0] = row(b, i)[0] - product
    elif action == ADD:
        row(y, i)[0] += product
    else:
        row(y, i)[0] = product


@kernel
def multiply(
    A: Pattern, a: np.ndarray, operands: Operands, scratch: np.ndarray, chosen: np.ndarray, first: int, last: int
) -> None:
    """Multiply the rows ``chosen[first:last]`` by x, and do the operands' action with that.

    For plain numbers, a SIMD vector holds eight entries of a row; for blocks, it holds a column of one block.
    """
    width, height = a.shape[1], a.shape[2]
    x, values, columns = row(operands.x, 0), block(a, 0), row(A.columns, 0)
    for place in range(first, last):
        i = row(chosen, place)[0]
        start, stop = row(A.starts, i)[0], row(A.starts, i)[1]
        if width * height == 1:
            result = load(0.0, 0)
            for n in range(start, stop, LANES):
                prefetch(values, n + _AHEAD)
                prefetch(columns, n + _AHEAD)
                result = result + head(widen(load(values, n)) * gather(x, row(columns, n)), stop - n)
            _finish_row(operands, i, total(result))
            continue
        for lane in range(0, height, LANES):
            result = load(0.0, 0)
            for n in range(start, stop):
                entries, source = row(values, n * width * height + lane), row(x, columns[n] * width)
                prefetch(entries, _AHEAD)
                term = widen(load(entries, 0)) * load(source[0], 0)
                for q in range(1, width):
                    term = fma(widen(load(entries, q * height)), load(source[q], 0), term)
                result = result + term
            store(row(scratch, 0), 0, result, LANES)
            for p in range(min(LANES, height - lane)):
                _finish_row(operands, i * height + lane + p, scratch[p])


@kernel
def finish_rows(operands: Operands, first: int, last: int) -> None:
    """Finish a sweep or a residual, once y holds ``A x``."""
    action, x, y, b, weights, omega = operands
    for i in range(first, last, LANES):
        result = load(row(b, 0), i) - load(row(y, 0), i)
        if action == SWEEP:
            result = fma(load(omega, 0) * load_first(row(weights, 0), i, last - i), result, load(row(x, 0), i))
        store(row(y, 0), i, result, last - i)


@kernel
def first_sweep(x: np.ndarray, b: np.ndarray, weights: np.ndarray, omega: float, first: int, last: int) -> None:
    """A sweep from ``x = 0``, which needs no product."""
    for i in range(first, last):
        row(x, i)[0] = omega * row(weights, i)[0] * row(b, i)[0]


@kernel
def take_scaled(
    source: np.ndarray, places: np.ndarray, scales: np.ndarray, b: np.ndarray, first: int, last: int
) -> None:
    """``b = scales source[places]``."""
    for i in range(first, last):
        row(b, i)[0] = row(scales, i)[0] * row(source, row(places, i)[0])[0]


@kernel
def put_scaled(
    target: np.ndarray, places: np.ndarray, scales: np.ndarray, x: np.ndarray, first: int, last: int
) -> None:
    """``target[places] = scales x``."""
    for i in range(first, last):
        row(target, row(places, i)[0])[0] = row(scales, i)[0] * row(x, i)[0]


@kernel
def scale(
    A: Pattern,
    a: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
    first: int,
    last: int,
) -> None:
    """``out[n] = (left[i] A[i, j] right[j])^T``, rounded to single precision. ``scratch`` has two blocks."""
    height, width = a.shape[1], a.shape[2]
    for i in range(first, last):
        for n in range(A.starts[i], A.starts[i + 1]):
            j = row(A.columns, n)[0]
            if height * width == 1:
                block(out, 0)[n] = block(a, 0)[n] * (block(left, 0)[i] * block(right, 0)[j])
                continue
            set_product(block(scratch, 0), block(a, n), block(right, j), height, width, width)
            set_product(block(scratch, 1), block(left, i), block(scratch, 0), height, height, width)
            for p in range(height):
                for q in range(width):
                    block(out, n)[q * height + p] = block(scratch, 1)[p * width + q]


@kernel
def factor_blocks(D: np.ndarray, noise: np.ndarray, L: np.ndarray, G: np.ndarray, first: int, last: int) -> None:
    """Cholesky's ``L L^T`` of each block's symmetric part, and ``G = inverse(L)``. Both must start as zeros.

    A pivot that is not above its ``noise`` is dropped, with that column of L and that row of G. It belongs to a
    combination of unknowns that does nothing, such as the rotation of two nodes about the line through them.
    """
    size = D.shape[1]
    for i in range(first, last):
        for q in range(size):
            for p in range(q, size):
                rest = (D[i, p, q] + D[i, q, p]) / 2
                for m in range(q):
                    rest -= L[i, p, m] * L[i, q, m]
                if p == q:
                    if not rest > noise[i, q]:
                        break
                    G[i, q, q] = 1 / math.sqrt(rest)
                L[i, p, q] = rest * G[i, q, q]
            for column in range(q):  # row q of L G = I
                for m in range(column, q):
                    G[i, q, column] -= G[i, q, q] * L[i, q, m] * G[i, m, column]
