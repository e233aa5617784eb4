"""Incomplete LU factors of this rank's diagonal block, by SciPy's SuperLU. Nothing here communicates."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from . import scipy_forms
from .operator import Operator

_NAME = "preconditioner='ilu'"


def factor(A: Operator, *, symmetric: bool, singular: bool) -> Callable[[np.ndarray], np.ndarray]:
    """The function that applies the factors' inverse to a flat block. CG needs it to be ``symmetric``.

    ``singular`` says that A is so, even if it has no sealed region, as when it is the transpose of one that has.
    """
    sparse = scipy_forms.scipy_module("sparse", _NAME)
    linalg = scipy_forms.scipy_module("sparse.linalg", _NAME)
    entries = A.entries()
    assert entries is not None
    block = scipy_forms.diagonal_block(entries, A.space.partition, _NAME).astype(float)
    if not block.shape[0]:
        return lambda r: r

    # A singular block would leave a pivot of zero. So the empty rows get a 1, and sealed regions a slight shift.
    _, empty, sealed = A.connectivity
    added = np.zeros(block.shape[0])
    if sealed or singular:
        added += math.sqrt(np.finfo(A.space.dtype).eps) * block.diagonal()
    if empty is not None:
        added[empty.ravel()] = 1.0
    block = (block + sparse.dia_array((added[None], [0]), block.shape)).tocsc()

    try:
        if not symmetric:
            return linalg.spilu(block).solve
        options = {"SymmetricMode": True}
        factors = linalg.spilu(block, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)
        lower = linalg.splu(factors.L, permc_spec="NATURAL", diag_pivot_thresh=0)  # only to solve with L
    except RuntimeError:
        raise ValueError(
            f"{_NAME} met a pivot of zero in this rank's diagonal block. That block may be singular even if A is not, "
            "above all if A has zeros on its diagonal: try one rank, or another preconditioner"
        ) from None

    # SuperLU drops different entries from L and from U. So in place of L U take L |D| transpose(L), where D is U's
    # diagonal, which is symmetric and positive definite whatever was dropped.
    pivots, order = np.abs(factors.U.diagonal()), factors.perm_c.copy()

    def solve(r: np.ndarray) -> np.ndarray:
        permuted = np.empty(len(r))
        permuted[order] = r
        return lower.solve(lower.solve(permuted) / pivots, trans="T")[order]

    return solve
