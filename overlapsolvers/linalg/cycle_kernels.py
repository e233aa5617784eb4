"""The product that solves the coarsest level of ``cycle.py``."""

from __future__ import annotations

import numpy as np

from ..jit.compiling import kernel
from ..jit.intrinsics import accumulate, row


@kernel
def multiply_dense(matrix: np.ndarray, b: np.ndarray, x: np.ndarray, first: int, last: int) -> None:
    """``x = matrix b``, in the rows from ``first`` to ``last``."""
    for i in range(first, last):
        total = 0.0
        for j in range(matrix.shape[1]):
            total = accumulate(total, row(matrix, (i, j))[0] * row(b, j)[0])
        x[i] = total
