"""The passes that examine and renumber compressed rows. ``starts``, ``columns`` and ``values`` are a `CsrRows`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..jit.compiling import kernel


@kernel
def global_to_local(columns: np.ndarray, shape: tuple[int, ...], box: np.ndarray, out: np.ndarray) -> None:
    """Turn C-order indexes into ``shape`` into C-order indexes into a box of it, or -1 if they lie outside.

    ``box`` has the start and the stop along z, along y and along x.
    """
    z0, z1 = box[0], box[1]
    y0, y1 = box[2], box[3]
    x0, x1 = box[4], box[5]
    plane = shape[1] * shape[2]
    for n in range(len(columns)):
        if (y1 - y0) * (x1 - x0) == plane:  # a box of whole planes is one range of indexes, and needs no division
            out[n] = columns[n] - z0 * plane if z0 * plane <= columns[n] < z1 * plane else -1
            continue
        k, rest = divmod(columns[n], plane)
        j, i = divmod(rest, shape[2])
        inside = z0 <= k < z1 and y0 <= j < y1 and x0 <= i < x1
        out[n] = ((k - z0) * (y1 - y0) + j - y0) * (x1 - x0) + i - x0 if inside else -1


class RowFacts(NamedTuple):
    """An entry for each row."""

    diagonal: np.ndarray
    size: np.ndarray
    """``sum(|a|)``."""
    boundary: np.ndarray
    """Whether it needs a ghost."""
    coupled: np.ndarray
    """Whether it has an entry off the diagonal that is not zero."""
    sums_to_zero: np.ndarray
    """Whether it does so up to rounding: ``|sum(a)| <= 4 eps sum(|a|)``."""


@kernel
def examine_rows(starts: np.ndarray, columns: np.ndarray, values: np.ndarray, eps: float, facts: RowFacts) -> None:
    """Fill in the facts."""
    count = len(facts.diagonal)
    for i in range(count):
        on_diagonal = row_sum = absolute_sum = 0.0
        needs_ghost = coupled = False
        for n in range(starts[i], starts[i + 1]):
            if columns[n] == i:
                on_diagonal += values[n]
            elif values[n] != 0:
                coupled = True
            if columns[n] >= count:
                needs_ghost = True
            row_sum += values[n]
            absolute_sum += abs(values[n])
        facts.diagonal[i] = on_diagonal
        facts.size[i] = absolute_sum
        facts.boundary[i] = needs_ghost
        facts.coupled[i] = coupled
        facts.sums_to_zero[i] = abs(row_sum) <= 4 * eps * absolute_sum


@kernel
def renumber(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    order: np.ndarray,
    new_index: np.ndarray,
    new: tuple[np.ndarray, ...],
) -> None:
    """Fill the CSR arrays ``new``: their row i is row ``order[i]``, and column j becomes ``new_index[j]``."""
    new_starts, new_columns, new_values = new
    new_starts[0] = 0
    filled = 0
    for i in range(len(order)):
        for n in range(starts[order[i]], starts[order[i] + 1]):
            new_columns[filled] = new_index[columns[n]]
            new_values[filled] = values[n]
            filled += 1
        new_starts[i + 1] = filled
