"""One rank's rows of a batch of systems: their coefficients, their factors, and work on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..layout import arrays
from ..runtime.engine import Engine, Work, span
from . import kernels

Shape = tuple[int, int, int]

BATCH_BYTES = 2**21
"""Of the right-hand side, for each thread. A batch should still be in cache when its backward step comes."""


class Rows:
    """Arrays are (outer, row, inner), or (1, row, 1) where all systems share them.

    With a ``border``, the last row is not eliminated, but left for the caller to close. ``bordered`` says that the
    first row couples to such an unknown. ``kernels.py`` has the formulas.
    """

    def __init__(self, engine: Engine, shape: Shape, dtype: np.dtype, *, border: bool, bordered: bool) -> None:
        self._engine, self.shape, self.dtype = engine, shape, dtype
        self.systems = shape[0] * shape[2]
        self._count, self._bordered = shape[1] - border, bordered
        self._factors: tuple[np.ndarray, ...] = ()

    def adopt(self, coefficients: Sequence[np.ndarray], shared: bool) -> None:
        """Take lower, diag and upper, without a copy. ``shared``: on all ranks, all systems have the same ones."""
        self.lower, self.diag, self.upper = coefficients
        shape = (1, self.shape[1], 1) if shared else self.shape
        made = self._factors[2:]
        if not made or made[0].shape != shape:
            inverse = self._engine.zeros(shape, self.dtype)
            made = inverse, *(self._engine.zeros(shape, self.dtype) if self._bordered else inverse for _ in range(2))
        self._factors = self.lower, self.upper, *made
        self._compact = tuple(a.reshape(-1) if a.shape[0] * a.shape[2] == 1 else a for a in self._factors)

    def last(self, array: np.ndarray, systems: slice) -> np.ndarray:
        """A copy of an array's last row in some systems."""
        if array.shape[0] * array.shape[2] == 1:
            return np.full(systems.stop - systems.start, array[0, -1, 0])
        return array[:, -1].flat[systems] if array.shape[0] > 1 else array[0, -1, systems].copy()

    def set_last(self, x: np.ndarray, systems: slice, values: np.ndarray) -> None:
        (x[:, -1].flat if x.shape[0] > 1 else x[0, -1])[systems] = values

    def factor(self, carry: np.ndarray, systems: slice) -> int:
        """Returns how many rows came out not finite."""
        arguments = self.shape, self.diag, self._factors, self._count, self._bordered, carry
        return sum(self._compute("factor", systems, kernels.factor, *arguments))

    def forward(self, rhs: np.ndarray, x: np.ndarray, carry: np.ndarray, systems: slice) -> None:
        arguments = arrays.frozen(rhs), x, self._compact, self._count, self._bordered, carry
        self._compute("forward", systems, kernels.forward, *arguments)

    def backward(self, x: np.ndarray, carry: np.ndarray, systems: slice) -> None:
        self._compute("backward", systems, kernels.backward, x, self._compact, self._count, self._bordered, carry)

    def zero_pivot(self) -> tuple[int, int] | None:
        """The system and the row of the first pivot that `factor` found to be zero."""
        found = np.argwhere(np.isinf(self._factors[2][:, : self._count]))
        return (int(found[0, 0] * self.shape[2] + found[0, 2]), int(found[0, 1])) if len(found) else None

    def _compute(self, name: str, systems: slice, kernel: Callable[..., Any], *arguments: Any) -> list[Any]:
        def run(part: int, parts: int, slot: int) -> Any:
            start, stop = span(systems.stop - systems.start, part, parts)
            return kernel(*arguments, systems.start + start, systems.start + stop)

        return self._engine.compute(Work(name, run, 2 * (systems.stop - systems.start) * self._count))


def batches(systems: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, systems)) for start in range(0, systems, size)]


def first_carry(carry: np.ndarray, systems: slice) -> None:
    """What `factor` starts from: no row before, a coupling of -1 to z, and the first row's own weight."""
    carry[:, systems] = [[0], [-1], [1], [0]]


def is_zero(pivot: np.ndarray, diag: np.ndarray) -> np.ndarray:
    return np.abs(pivot) <= 4 * np.finfo(pivot.dtype).eps * np.abs(diag)
