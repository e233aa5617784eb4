"""A dense matrix times the lines of a tile. NumPy's product would need the GIL, and may start threads of its own."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..jit.compiling import inline, kernel
from ..jit.intrinsics import row
from ..jit.simd import LANES, fma, load, store


@inline
def _rows_from(matrix: np.ndarray, i: int) -> Any:
    """Pointers to six rows from row i on. Beyond the end, the last is repeated."""
    last = len(matrix) - 1
    return (
        row(matrix, (i, 0)),
        row(matrix, (min(i + 1, last), 0)),
        row(matrix, (min(i + 2, last), 0)),
        row(matrix, (min(i + 3, last), 0)),
        row(matrix, (min(i + 4, last), 0)),
        row(matrix, (min(i + 5, last), 0)),
    )


@kernel
def multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """``out = left @ right``, for stacks of matrices whose rows are contiguous. A stack of one stands for any number.

    Six rows of ``out`` are summed at a time, in SIMD registers, so that each load from ``right`` serves six times.
    """
    for n in range(len(out)):
        A, B = left[min(n, len(left) - 1)], right[min(n, len(right) - 1)]
        columns = out.shape[2]
        for i in range(0, out.shape[1], 6):
            a, c = _rows_from(A, i), _rows_from(out[n], i)
            for j in range(0, columns, LANES):
                s0 = s1 = s2 = s3 = s4 = s5 = load(out.dtype.type(0), 0)
                for k in range(len(B)):
                    b = load(row(B, (k, 0)), j)
                    s0 = fma(load(a[0][k], 0), b, s0)
                    s1 = fma(load(a[1][k], 0), b, s1)
                    s2 = fma(load(a[2][k], 0), b, s2)
                    s3 = fma(load(a[3][k], 0), b, s3)
                    s4 = fma(load(a[4][k], 0), b, s4)
                    s5 = fma(load(a[5][k], 0), b, s5)
                store(c[0], j, s0, columns - j)
                store(c[1], j, s1, columns - j)
                store(c[2], j, s2, columns - j)
                store(c[3], j, s3, columns - j)
                store(c[4], j, s4, columns - j)
                store(c[5], j, s5, columns - j)
