"""Whole tridiagonal systems on one rank, solved with pivoting, in double precision. Nothing here communicates.

Arrays are (system, row). A cyclic system is renumbered from both ends inwards, which puts its corners within two
diagonals of the main one: pivoting is safe on a band, as it is not on a matrix with a full last column.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..runtime.engine import Engine
from ..runtime.work import OverRange
from . import band_kernels as kernels


class Band:
    """The factors of some whole systems, and what was found out about them."""

    def __init__(self, engine: Engine, lower: np.ndarray, diag: np.ndarray, upper: np.ndarray, cyclic: bool) -> None:
        self._engine, self._cyclic = engine, cyclic
        eps, n = np.finfo(diag.dtype).eps, diag.shape[1]
        self._dtype = np.result_type(diag, np.float64)
        self._order = np.column_stack([np.arange(n)[::-1], np.arange(n)]).ravel()[:n][::-1] if cyclic else np.arange(n)
        """The row that stands at each place of the band."""
        self._place = np.argsort(self._order)

        lower, diag, upper = (c.astype(self._dtype) for c in (lower, diag, upper))
        if not cyclic:
            lower[:, 0] = upper[:, -1] = 0
        dominant = _has_dominant_rows(lower, diag, upper, float(eps))

        # 1. Scale each row by a power of two, so that its size does not count in the choice of pivots. Where it is the
        # columns that are dominant, scale those first.
        by_columns = ~dominant & (abs(np.roll(lower, -1, 1)) + abs(np.roll(upper, 1, 1)) <= abs(diag)).all(axis=1)
        self._column_scales: Any = 1.0
        if by_columns.any():
            self._column_scales = scales = np.where(by_columns[:, None], _inverse_power_of_two(abs(diag)), 1.0)
            lower, diag, upper = lower * np.roll(scales, 1, 1), diag * scales, upper * np.roll(scales, -1, 1)
        self._scales = _inverse_power_of_two(np.maximum(np.maximum(abs(lower), abs(upper)), abs(diag)))
        for coefficient in (lower, diag, upper):
            coefficient *= self._scales

        # 2. Factor.
        self._factor(lower, diag, upper)

        # 3. A system is singular if rounding its coefficients could make it so. One whose rows are dominant as they
        # stand is taken for exact, as -1, 2, -1 is in single precision at any length.
        self.condition = self._condition(lower, diag, upper)
        self.singular = ~(self.condition * np.where(dominant, np.finfo(float).eps, eps) < 0.5)

    def solve(self, b: np.ndarray) -> np.ndarray:
        """The solution of each system."""
        return self._solved(kernels.solve, b * self._scales) * self._column_scales

    def zero_pivot(self, system: int) -> int | None:
        """The row of a singular system's smallest pivot, if that is zero to round-off."""
        inverses = np.nan_to_num(abs(self._band[system, :, self._band.shape[2] // 3]), nan=0.0)
        return int(self._order[inverses.argmax()]) if inverses.max() > 1e6 else None

    def _factor(self, lower: np.ndarray, diag: np.ndarray, upper: np.ndarray) -> None:
        width, place = 2 if self._cyclic else 1, self._place
        self._band = np.zeros((*diag.shape, 3 * width + 1), self._dtype)
        if self._cyclic:
            for coefficient, column in ((lower, np.roll(place, 1)), (diag, place), (upper, np.roll(place, -1))):
                self._band[:, place, column - place + width] += coefficient  # with one or two rows, they add up
        else:
            self._band[..., 0], self._band[..., 1], self._band[..., 2] = lower, diag, upper
        self._exchanges = np.zeros(diag.shape, np.int8)
        self._compute(kernels.decompose)

    def _solved(self, kernel: Callable[..., None], b: np.ndarray) -> np.ndarray:
        """It may overwrite b."""
        lines = np.ascontiguousarray(b[:, self._order] if self._cyclic else b, np.result_type(b, self._dtype))
        self._compute(kernel, lines)
        return lines[:, self._place] if self._cyclic else lines

    def _compute(self, kernel: Callable[..., None], *lines: np.ndarray) -> None:
        count, n, width = self._band.shape
        arguments = self._band, self._exchanges, *lines
        self._engine.compute(OverRange("pivoting", kernel, arguments, count, cost_each=2 * n * width))

    def _condition(self, lower: np.ndarray, diag: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """An estimate of the condition number in the maximum norm, with the columns scaled too (Hager 1984).

        One solve finds the signs of the right-hand side that the inverse amplifies most, and another by how much.
        """
        columns = np.maximum(np.maximum(abs(np.roll(lower, -1, 1)), abs(np.roll(upper, 1, 1))), abs(diag))
        irregular = 1 + np.cos(np.arange(diag.shape[1]) ** 2.0 + 1) / 2  # so that no symmetry hides a singular vector
        direction = self._solved(kernels.solve_transposed, irregular * columns)
        signs = np.where(direction == 0, 1, direction.conj() / abs(direction))
        largest = abs(self._solved(kernels.solve, signs) * columns).max(axis=1)
        return largest * (abs(lower) + abs(diag) + abs(upper)).max(axis=1)


def _has_dominant_rows(lower: np.ndarray, diag: np.ndarray, upper: np.ndarray, eps: float) -> np.ndarray:
    """Where ``|diag| >= |lower| + |upper|`` in all rows: exactly, or to round-off if one row has room to spare."""
    excess, round_off = abs(diag) - (abs(lower) + abs(upper)), 4 * eps * abs(diag)
    return (excess >= 0).all(axis=1) | ((excess >= -round_off).all(axis=1) & (excess > round_off).any(axis=1))


def _inverse_power_of_two(sizes: np.ndarray) -> np.ndarray:
    """What brings each size to between 1/2 and 1, as far as double precision reaches."""
    return np.ldexp(1.0, np.minimum(-np.frexp(sizes)[1], 1023))
