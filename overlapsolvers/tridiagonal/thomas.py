"""The Thomas algorithm (TDMA), on one rank's rows of many systems. Its plain twin is ``textbook/tdma.py``.

It solves ``lower[k] x[k-1] + diag[k] x[k] + upper[k] x[k+1] = rhs[k]`` by Gaussian elimination without pivoting:

1. Factor, once for each matrix, from the first row to the last::

       pivot[k] = diag[k] - lower[k] ratio[k-1]
       ratio[k] = upper[k] / pivot[k]

2. Forward elimination, from the first row to the last::

       q[k] = (rhs[k] - lower[k] q[k-1]) / pivot[k]

3. Backward substitution, from the last row to the first::

       x[k] = q[k] - ratio[k] x[k+1]

These are `LocalThomas.factor`, `forward` and `backward`. The loops of step 1 are in ``factor_kernels.py``, and those of
steps 2 and 3 in ``kernels.py`` and ``line_kernels.py``. A row needs only a few numbers from the row before it, the
*carry*. So a step can stop at the end of one rank's rows, and go on in the next rank's. The twin writes P for -ratio
and Q for q.

**Bordered rows.** In a cyclic system, and in ``reduced.py``, row 0 couples to an unknown z that is not found until
after step 2. Elimination spreads that coupling down a column, the *spike*, and step 3 gains a term::

    spike[k] = -lower[k] spike[k-1] / pivot[k]          from spike[-1] = -1
    x[k]     = q[k] - ratio[k] x[k+1] - spike[k] z

Finding z takes x[0], which step 3 would give too late. But if rows 0 to m - 1 are eliminated, putting each x[k] into
the one before gives x[0] from sums that steps 1 and 2 can form on their way::

    weight[k+1] = -ratio[k] weight[k]                   from weight[0] = 1
    x[0]        = sum(weight q) - sum(weight spike) z + weight[m] x[m]

Steps 1 to 3 on a rank's own rows never communicate: the methods pass the carries on.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..jit.simd import LANES
from ..runtime.arguments import PerItem, Task
from ..runtime.engine import Engine
from ..runtime.verbs import Verbs
from ..runtime.work import Work, share_of_range
from . import factor_kernels, kernels, line_kernels
from .factor_kernels import CARRY_FIELDS, FROM_ABOVE, MOST_GROWTH, RATIO, RISK, SPIKE, UPWARDS, WEIGHT

Shape = tuple[int, int, int]
"""(outer, row, inner): the axes before the systems' axis flattened into one, that axis, and those after it."""

NAMES = ("lower", "diag", "upper")

_FIRST_CARRY = np.array([[{UPWARDS: 1, SPIKE: -1, WEIGHT: 1}.get(field, 0)] for field in range(CARRY_FIELDS)], float)
_CACHED_BYTES = 2**21
"""How much of x should stay in a thread's cache between steps 2 and 3."""


class LocalSystems(NamedTuple):
    """One rank's rows of some systems."""

    coefficients: Sequence[np.ndarray]
    """Lower, diag and upper. Each has the ``shape``, or is (1, row, 1) if all systems share it."""
    shape: Shape
    length: int
    """The rows of a system, on all ranks."""
    cyclic: bool
    shared: bool = False
    """Whether, on all ranks, all systems have the same coefficients."""
    by_sums: bool = False
    """Whether the rows' sums stand in place of diag: see `factor_kernels.factor_by_sums`."""


def is_shared(shape: tuple[int, ...]) -> bool:
    """Whether an array of this shape has one line, which stands for all systems."""
    return shape[0] * shape[2] <= 1


class LocalThomas:
    """The three steps on this rank's rows, and their factors. A ``carry`` is (field, system). Not collective.

    With ``leave_last``, the last row is not eliminated, and the caller solves for its unknown. Step 2 takes that row
    with a pivot of 1 and no weight, and so ends with its ``rhs - lower q``. ``bordered`` says that the first row
    couples to such an unknown, z. In ``reverse`` the rows are taken from the end, and then first and last, and `lower`
    and `upper`, are meant in that order.
    """

    def __init__(
        self, engine: Engine, systems: LocalSystems, *, leave_last: bool, bordered: bool, reverse: bool = False
    ) -> None:
        self.systems = systems
        outer, rows, inner = systems.shape
        self.count = outer * inner
        """How many systems there are."""
        self._bordered = bordered
        self._kernels = line_kernels if inner == 1 else kernels
        self._direction = -1 if reverse else 1
        first_row, self._last_row = (rows - 1, 0) if reverse else (0, rows - 1)
        self._eliminated = rows - 1 if leave_last else rows
        self._rows = first_row, self._eliminated, self._direction
        self.lower, self.diag, self.upper = systems.coefficients[:: self._direction]
        dtype = self.diag.dtype
        self.copies_while_factoring = inner > 1 and dtype.kind == "f" and not (systems.shared or systems.by_sums)

        shape = (1, rows, 1) if systems.shared else systems.shape
        inverse_pivot = spike = weight = engine.zeros(shape, dtype)  # the kernels need all three, even if unused
        if bordered:
            spike, weight = engine.zeros(shape, dtype), engine.zeros(shape, dtype)
        if leave_last:
            inverse_pivot[:, self._last_row] = 1
        self._factors = inverse_pivot, spike, weight
        # The kernels of steps 2 and 3 tell an array that all systems share by its having one axis.
        needed = self.lower, self.upper, *self._factors
        self._for_solving = tuple(a.reshape(-1) if is_shared(a.shape) else a for a in needed)

        self.factor_carry = engine.zeros((CARRY_FIELDS, self.count), dtype)
        """What step 1 hands from row to row. ``factor_kernels.py`` names its fields."""
        self.factor_carry[:] = _FIRST_CARRY
        self.risk = self.factor_carry[RISK].real
        """This rank's part of each system's risk, once it has been factored."""
        self.fields_in_use = RISK if bordered else SPIKE
        """How many of its leading fields change. That leaves out the risk, which each rank sums for itself."""

    def begin_factoring(self, *given: np.ndarray) -> None:
        """Give every system the carry of a row that has none before it. For ``given``, see `factor`."""
        self.factor_carry[: self.fields_in_use] = _FIRST_CARRY[: self.fields_in_use]
        self.risk[:] = 0
        if self.copies_while_factoring and self._eliminated < self.systems.shape[1]:  # the kernel leaves that row out
            for new, kept in zip(given, self.systems.coefficients, strict=True):
                kept[:, self._last_row] = new[:, self._last_row]

    def factor(self, verbs: Verbs, given: Sequence[np.ndarray], batch: slice) -> None:
        """Step 1 for a batch, going on from `factor_carry`, which is left as it is after the last eliminated row.

        ``given`` is read-only: the systems' coefficients, or if it `copies_while_factoring`, their new values.
        """
        carry, coefficients = self.factor_carry, (self.lower, self.diag, self.upper)
        kernel = factor_kernels.factor_by_sums if self.systems.by_sums else factor_kernels.factor
        if self.copies_while_factoring:
            kernel = factor_kernels.factor_side_by_side
        sources = tuple(given[:: self._direction]) if self.copies_while_factoring else ()
        arguments = self.systems.shape, sources + coefficients, self._factors, self._rows, self._bordered, carry
        if self.systems.shared:  # one system stands for all
            first = slice(batch.start, batch.start + 1)
            verbs.compute(self._work("factor", first, kernel, *arguments))
            verbs.call(np.copyto, carry[:, batch], carry[:, first])
        else:
            verbs.compute(self._work("factor", batch, kernel, *arguments))

    def forward(self, rhs: np.ndarray, x: np.ndarray, carry: np.ndarray, batch: slice) -> Work:
        """The work of step 2 for a batch, which puts q in ``x``. ``rhs`` is `arrays.read_only`.

        ``carry`` has the latest q, and sum(weight q) so far.
        """
        all_rows = self._rows[0], self.systems.shape[1], self._direction
        arguments = rhs, x, self._for_solving, all_rows, self._bordered, carry
        return self._work("forward", batch, self._kernels.forward, *arguments)

    def backward(self, x: np.ndarray, carry: np.ndarray, batch: slice) -> Work:
        """The work of step 3 for a batch, in place. ``carry`` has the unknown after the last row, and z."""
        arguments = x, self._for_solving, self._rows, self._bordered, carry
        return self._work("backward", batch, self._kernels.backward, *arguments)

    def forward_and_backward(self, rhs: np.ndarray, x: np.ndarray, carry: np.ndarray) -> Work:
        """Steps 2 and 3 for whole systems that are not cyclic, a few at a time, so that step 3 finds q in cache."""
        fit_in_cache = _CACHED_BYTES // (self._eliminated * x.dtype.itemsize)
        at_a_time = max(fit_in_cache // 16 * 16, 256)

        def own_batches(part: int, parts: int) -> list[tuple[int, int]]:
            start, stop = share_of_range(range(self.count), part, parts, LANES)
            return [(first, min(first + at_a_time, stop)) for first in range(start, stop, at_a_time)]

        batch = PerItem(operator.itemgetter(0)), PerItem(operator.itemgetter(1))
        common = self._for_solving, self._rows, False, carry, *batch
        no_carry = Task(kernels.clear_carry, carry, *batch)  # there is no row before the first, nor after the last
        forward = Task(self._kernels.forward, rhs, x, *common)  # 2
        backward = Task(self._kernels.backward, x, *common)  # 3
        cost = 2 * self.count * self._eliminated
        return Work("solve", [no_carry, forward, no_carry, backward], over=own_batches, cost=cost)

    def _last(self, values: np.ndarray, batch: slice) -> np.ndarray:
        """An array's last row in a batch, or its one value if they share it."""
        row = values[:, self._last_row]
        if row.size == 1:
            return row[0]
        if len(row) == 1:  # a view, where `flat` would copy
            return row[0, batch]
        return row.flat[batch]

    def last_coefficients(self, batch: slice) -> list[np.ndarray]:
        """Lower, diag and upper in the last row of a batch."""
        return [self._last(values, batch) for values in (self.lower, self.diag, self.upper)]

    def set_last(self, x: np.ndarray, batch: slice, values: np.ndarray) -> None:
        """Write the last row of ``x`` in a batch."""
        if len(x) > 1:
            x[:, self._last_row].flat[batch] = values
        else:
            x[0, self._last_row, batch] = values

    def _work(self, name: str, batch: slice, kernel: Callable[..., Any], *arguments: Any) -> Work:
        """``kernel(*arguments, start, stop)`` over a batch, which threads share in whole SIMD vectors."""
        cost = 2 * self.systems.shape[1]
        return Work(name, kernel, arguments, over=range(batch.start, batch.stop), unit=LANES, cost_each=cost)


def batches(systems: int, size: int) -> list[slice]:
    """Cut ``range(systems)`` into slices of this size, of which the last may be shorter."""
    return [slice(start, min(start + size, systems)) for start in range(0, systems, size)]


def last_row_sensitivity(carry: np.ndarray, lower: np.ndarray, diag: np.ndarray) -> np.ndarray:
    """The round-off, in units of eps, that the eliminated rows put into ``diag - lower ratio`` of the row left over.

    It is infinite if ``lower ratio`` is so large that ``diag`` is lost in that difference.
    """
    size_of_lower = abs(lower)
    size_of_diag = abs(diag)
    sensitivity = size_of_diag + size_of_lower * np.sqrt(carry[FROM_ABOVE].real * carry[UPWARDS].real)
    little_growth = size_of_lower * abs(carry[RATIO]) <= MOST_GROWTH * size_of_diag
    return np.where(little_growth, sensitivity, np.inf)


def tolerance(dtype: np.dtype) -> float:
    """The error that a direct solver's answer may have, as a fraction of its largest value."""
    return 1e-2 if np.finfo(dtype).bits == 32 else 1e-4


def _most_amplification(dtype: np.dtype) -> float:
    return tolerance(dtype) / float(np.finfo(dtype).eps)


def risk_of_pivot(error: np.ndarray, length: int) -> np.ndarray:
    """The risk that stands for a pivot's relative ``error``, in units of eps, in a system of ``length`` rows.

    Only one row has that pivot. So it is `too_risky` if ``eps sqrt(length) error`` is over the tolerance.
    """
    return error**2 * max(1 / length, length / _most_amplification(error.dtype))


def too_risky(risk: np.ndarray, length: int) -> np.ndarray:
    """Which systems of ``length`` rows must be solved with pivoting. ``factor_kernels.py`` defines their risk.

    If round-off adds up over the rows, the solution's error is about ``eps length sqrt(risk)`` at most. In a long
    system whose rows feel only their neighbours that is far too much, and ``eps risk`` is the better bound.
    """
    limit = _most_amplification(risk.dtype)
    return ~(risk.real < max(limit, (limit / max(length, 1)) ** 2))  # so that NaN counts as too much
