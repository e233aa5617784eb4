"""One rank's rows of a batch of systems: their coefficients, their factors, and work on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..boxes import span
from ..jit.simd import LANES
from ..layout import arrays
from ..runtime.engine import Engine
from ..runtime.work import Work
from . import kernels
from .factor_kernels import FROM_ABOVE, MOST_GROWTH, RATIO, RISK, SPIKE, UPWARDS, factor, factor_side_by_side

Shape = tuple[int, int, int]

_CACHED_BYTES = 2**21
_FIRST_CARRY = [[0], [0], [1], [-1], [1], [0], [0], [0]]
"""What factoring starts from: no row before, a coupling of -1 to z, and the first row's own weight."""


class Diagonals(NamedTuple):
    """Lower, diag and upper. Factoring copies what is ``given`` into what is ``kept``, where those differ."""

    given: Sequence[np.ndarray]
    kept: Sequence[np.ndarray]
    shared: bool
    """Whether, on all ranks, all systems have the same coefficients."""


class Rows:
    """Arrays are (outer, row, inner), or (1, row, 1) where all systems share them.

    With a ``border``, the last row is not eliminated, but left for the caller to close. ``bordered`` says that the
    first row couples to such an unknown. ``kernels.py`` has the formulas. If the rows are taken in ``reverse``, first
    and last, and `lower` and `upper`, are meant in that order.
    """

    def __init__(
        self, engine: Engine, shape: Shape, dtype: np.dtype, *, border: bool, bordered: bool, reverse: bool = False
    ) -> None:
        self._engine, self.shape, self.dtype = engine, shape, dtype
        self.systems = shape[0] * shape[2]
        self._bordered, self._way = bordered, -1 if reverse else 1
        self._order = (shape[1] - 1) * reverse, shape[1] - border, self._way
        self.last_row = 0 if reverse else shape[1] - 1
        self._factors: tuple[np.ndarray, ...] = ()
        self._first_carry = np.array(_FIRST_CARRY, dtype)
        self.carry = engine.zeros((len(_FIRST_CARRY), self.systems), dtype)
        """What factoring hands from row to row."""
        self.carry[:] = self._first_carry
        self.handed_on = RISK if bordered else SPIKE
        """How many of its rows change, not counting the risk, which each rank sums for itself."""

    def adopt(self, matrix: Diagonals) -> None:
        self.lower, self.diag, self.upper = matrix.kept[:: self._way]
        self._given = tuple(map(arrays.frozen, matrix.given[:: self._way]))
        for given, kept in zip(matrix.given, matrix.kept, strict=True):
            kept[:, self.last_row] = given[:, self.last_row]
        self._shared = matrix.shared
        shape = (1, self.shape[1], 1) if matrix.shared else self.shape
        made = self._factors[2:]
        if not made or made[0].shape != shape:
            inverse = self._engine.zeros(shape, self.dtype)
            made = inverse, *(self._engine.zeros(shape, self.dtype) if self._bordered else inverse for _ in range(2))
        self._factors = self.lower, self.upper, *made
        self._compact = tuple(a.reshape(-1) if a.shape[0] * a.shape[2] == 1 else a for a in self._factors)

    def release(self) -> None:
        """Let go of what only factoring needs: the caller's arrays, and the diagonal."""
        del self._given, self.diag

    def last(self, array: np.ndarray, systems: slice) -> np.ndarray:
        """An array's last row in some systems."""
        row = array[:, self.last_row]
        return row[0] if row.size == 1 else row[0, systems] if len(row) == 1 else row.flat[systems]

    def last_coefficients(self, systems: slice) -> list[np.ndarray]:
        return [self.last(array, systems) for array in (self.lower, self.diag, self.upper)]

    def set_last(self, x: np.ndarray, systems: slice, values: np.ndarray) -> None:
        (x[:, self.last_row].flat if len(x) > 1 else x[0, self.last_row])[systems] = values

    def factor(self, systems: slice, *, first: bool) -> None:
        """Factor some systems, going on from `carry` unless these rows come ``first``. Their risk is left in it."""
        carry = self.carry
        if first:
            carry[: self.handed_on, systems] = self._first_carry[: self.handed_on]
        arguments = self.shape, self._given, self.diag, self._factors, self._order, self._bordered, carry
        carry[RISK, systems] = 0
        if self._shared:  # one system stands for all
            self._compute("factor", slice(systems.start, systems.start + 1), factor, *arguments)
            carry[:, systems] = carry[:, systems.start, None]
        elif self.shape[2] > 1 and self.dtype.kind == "f":
            self._compute("factor", systems, factor_side_by_side, *arguments)
        else:
            self._compute("factor", systems, factor, *arguments)

    def both(self, rhs: np.ndarray, x: np.ndarray, carry: np.ndarray, systems: slice) -> None:
        """Solve whole systems with no border. Each thread takes a few forward, and back while they are in cache."""
        common = self._compact, self._order, False, carry
        each = max(_CACHED_BYTES // (self.shape[1] * x.itemsize) // 16 * 16, 256)

        def solve(start: int, stop: int) -> None:
            for first in range(start, stop, each):
                last = min(first + each, stop)
                carry[0, first:last] = 0
                kernels.forward(arrays.frozen(rhs), x, *common, first, last)
                carry[0, first:last] = 0
                kernels.backward(x, *common, first, last)

        self._compute("solve", systems, solve)

    def forward(self, rhs: np.ndarray, x: np.ndarray, carry: np.ndarray, systems: slice) -> None:
        arguments = arrays.frozen(rhs), x, self._compact, self._order, self._bordered, carry
        self._compute("forward", systems, kernels.forward, *arguments)

    def backward(self, x: np.ndarray, carry: np.ndarray, systems: slice) -> None:
        self._compute("backward", systems, kernels.backward, x, self._compact, self._order, self._bordered, carry)

    def _compute(self, name: str, systems: slice, kernel: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Run ``kernel(*arguments, start, stop)`` over some systems, which are cut between SIMD vectors."""
        vectors = -(-(systems.stop - systems.start) // LANES)

        def run(part: int, parts: int, slot: int) -> Any:
            start, stop = (min(systems.start + LANES * n, systems.stop) for n in span(vectors, part, parts))
            return kernel(*arguments, start, stop)

        return self._engine.compute(Work(name, run, 2 * (systems.stop - systems.start) * self._order[1]))


def batches(systems: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, systems)) for start in range(0, systems, size)]


def border_sensitivity(carry: np.ndarray, lower: np.ndarray, diag: np.ndarray) -> np.ndarray:
    """The round-off, in units of eps, that the rows above put into a border row's ``diag - lower ratio``.

    It is infinite if that difference has swallowed ``diag``.
    """
    left, middle = abs(lower), abs(diag)
    sensitivity = middle + left * np.sqrt(carry[FROM_ABOVE].real * carry[UPWARDS].real)
    return np.where(left * abs(carry[RATIO]) <= MOST_GROWTH * middle, sensitivity, np.inf)


def too_risky(risk: np.ndarray, length: int) -> np.ndarray:
    """Which systems of so many rows must be solved with pivoting. NaN counts as too much.

    If round-off adds up over the rows, it is at most ``eps sqrt(length risk)`` of a pivot. The margin is for the
    several roundings in each row.
    """
    return ~(risk.real < 1 / (length * (16 * float(np.finfo(risk.dtype).eps)) ** 2))
