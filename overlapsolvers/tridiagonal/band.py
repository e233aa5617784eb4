"""Whole tridiagonal systems on one rank, solved with pivoting, in double precision. Nothing here communicates.

Arrays are (system, row). A cyclic system is renumbered from both ends inwards, which puts its corners within two
diagonals of the main one: pivoting is safe on a band, as it is not on a matrix with a full last column.

1. Scale the rows, and perhaps the columns.
2. Factor, with partial pivoting (``band_kernels.py``).
3. Estimate each system's condition number, to tell whether it is singular.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..runtime.engine import Engine
from ..runtime.work import OverRange
from . import band_kernels as kernels


class Band:
    """The LU factors of some whole systems, each one's ``condition`` number, and whether it is ``singular``."""

    def __init__(self, engine: Engine, lower: np.ndarray, diag: np.ndarray, upper: np.ndarray, cyclic: bool) -> None:
        self._engine = engine
        self._cyclic = cyclic
        self._half_width = 2 if cyclic else 1
        """How many diagonals the band has on each side of the main one."""
        eps = np.finfo(diag.dtype).eps
        self._dtype = np.result_type(diag, np.float64)
        length = diag.shape[1]
        self._order = _cyclic_order(length) if cyclic else np.arange(length)
        """The row that stands at each place of the band."""
        self._place = np.argsort(self._order)
        """The place of each row."""

        lower, diag, upper = (c.astype(self._dtype) for c in (lower, diag, upper))
        if not cyclic:
            lower[:, 0] = 0
            upper[:, -1] = 0
        dominant = _has_dominant_rows(lower, diag, upper, float(eps))

        # 1. Scale each row by a power of two, so that its size does not count in the choice of pivots. Where it is the
        # columns that are dominant, scale those first.
        rest_of_column = abs(np.roll(lower, -1, 1)) + abs(np.roll(upper, 1, 1))  # lower[k+1] and upper[k-1]
        by_columns = ~dominant & (rest_of_column <= abs(diag)).all(axis=1)
        self._column_scales: Any = 1.0
        if by_columns.any():
            scales = np.where(by_columns[:, None], _inverse_power_of_two(abs(diag)), 1.0)
            lower = lower * np.roll(scales, 1, 1)
            diag = diag * scales
            upper = upper * np.roll(scales, -1, 1)
            self._column_scales = scales
        self._row_scales = _inverse_power_of_two(np.maximum(np.maximum(abs(lower), abs(upper)), abs(diag)))
        for coefficient in (lower, diag, upper):
            coefficient *= self._row_scales

        # 2. Factor.
        self._factor(lower, diag, upper)

        # 3. A system is singular if rounding its coefficients could make it so. One whose rows are dominant as they
        # stand is taken for exact, as -1, 2, -1 is in single precision at any length.
        self.condition = self._condition(lower, diag, upper)
        rounding = np.where(dominant, np.finfo(float).eps, eps)
        self.singular = ~(self.condition * rounding < 0.5)  # so that NaN counts as singular

    def solve(self, b: np.ndarray) -> np.ndarray:
        """The solution of each system, for right-hand sides that are (system, row)."""
        return self._solved(kernels.solve, b * self._row_scales) * self._column_scales

    def zero_pivot(self, system: int) -> int | None:
        """The row of a singular system's smallest pivot, if that is zero to round-off."""
        inverse_pivots = np.nan_to_num(abs(self._band[system, :, self._half_width]), nan=0.0)
        if inverse_pivots.max() > 1e6:
            return int(self._order[inverse_pivots.argmax()])
        return None

    def _factor(self, lower: np.ndarray, diag: np.ndarray, upper: np.ndarray) -> None:
        """Store the matrices as ``band_kernels.py`` takes them, and factor them there."""
        w, place = self._half_width, self._place
        self._band = np.zeros((*diag.shape, 3 * w + 1), self._dtype)
        if self._cyclic:
            for coefficient, column in ((lower, np.roll(place, 1)), (diag, place), (upper, np.roll(place, -1))):
                self._band[:, place, column - place + w] += coefficient  # with one or two rows, they add up
        else:
            self._band[..., 0] = lower
            self._band[..., 1] = diag
            self._band[..., 2] = upper
        self._exchanges = np.zeros(diag.shape, np.int8)
        self._compute(kernels.decompose)

    def _solved(self, kernel: Callable[..., None], b: np.ndarray) -> np.ndarray:
        """Solve the scaled systems, or their transposes, as the kernel says. It may overwrite b."""
        lines = np.ascontiguousarray(b[:, self._order] if self._cyclic else b, np.result_type(b, self._dtype))
        self._compute(kernel, lines)
        return lines[:, self._place] if self._cyclic else lines

    def _compute(self, kernel: Callable[..., None], *lines: np.ndarray) -> None:
        """Run a kernel over all the systems, which the threads share."""
        count, n, width = self._band.shape
        arguments = self._band, self._exchanges, *lines
        self._engine.compute(OverRange("pivoting", kernel, arguments, count, cost_each=2 * n * width))

    def _condition(self, lower: np.ndarray, diag: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """An estimate of the condition number in the maximum norm, with the columns scaled too (Hager 1984).

        One solve finds the signs of the right-hand side that the inverse amplifies most, and another by how much.
        """
        column_sizes = np.maximum(np.maximum(abs(np.roll(lower, -1, 1)), abs(np.roll(upper, 1, 1))), abs(diag))
        irregular = 1 + np.cos(np.arange(diag.shape[1]) ** 2.0 + 1) / 2  # so that no symmetry hides a singular vector
        direction = self._solved(kernels.solve_transposed, irregular * column_sizes)
        signs = np.where(direction == 0, 1, direction.conj() / abs(direction))
        norm_of_inverse = abs(self._solved(kernels.solve, signs) * column_sizes).max(axis=1)
        norm = (abs(lower) + abs(diag) + abs(upper)).max(axis=1)
        return norm_of_inverse * norm


def _cyclic_order(n: int) -> np.ndarray:
    """The rows in the order ..., 1, n - 2, 0, n - 1, in which neighbours on the cycle are at most two places apart."""
    rows = np.arange(n)
    from_both_ends = np.column_stack([rows[::-1], rows]).ravel()[:n]  # n - 1, 0, n - 2, 1, ...
    return from_both_ends[::-1]


def _has_dominant_rows(lower: np.ndarray, diag: np.ndarray, upper: np.ndarray, eps: float) -> np.ndarray:
    """Where ``|diag| >= |lower| + |upper|`` in all rows: exactly, or to round-off if one row has room to spare."""
    excess = abs(diag) - (abs(lower) + abs(upper))
    round_off = 4 * eps * abs(diag)
    exactly = (excess >= 0).all(axis=1)
    nearly = (excess >= -round_off).all(axis=1)
    one_row_strictly = (excess > round_off).any(axis=1)
    return exactly | (nearly & one_row_strictly)


def _inverse_power_of_two(sizes: np.ndarray) -> np.ndarray:
    """The power of two that brings each size to between 1/2 and 1, as far as double precision reaches."""
    _, exponents = np.frexp(sizes)
    return np.ldexp(1.0, np.minimum(-exponents, 1023))
