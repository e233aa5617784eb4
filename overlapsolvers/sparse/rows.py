"""One rank's compressed rows: checking the caller's, and putting them in another order. Nothing here communicates."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .. import checks
from ..layout import arrays
from ..layout.partition import Partition
from .rows_kernels import renumber

MAX_ENTRIES = 2**31 - 64
"""On one rank, as local indexes have 32 bits."""


class CsrRows(NamedTuple):
    """Compressed sparse rows: row i has ``values[n]`` in ``columns[n]``, for ``starts[i] <= n < starts[i + 1]``."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    """Read-only wherever a kernel gets them, so that each is compiled once."""

    def reordered(self, order: np.ndarray, new_index: np.ndarray) -> CsrRows:
        """A copy whose row i is row ``order[i]``, and in which column j has become ``new_index[j]``."""
        new = CsrRows(*(np.empty(array.shape, array.dtype) for array in self))
        renumber(*self, order, new_index, tuple(new))
        return new._replace(values=arrays.read_only(new.values))


def checked_rows(rows: Any, partition: Partition) -> CsrRows:
    """The caller's CSR matrix, checked, with 64-bit global columns. The arrays may be views of the caller's."""
    if getattr(rows, "format", "csr") != "csr" and hasattr(rows, "tocsr"):
        rows = rows.tocsr()  # SciPy's CSC has the same attributes, and means the transpose
    if all(hasattr(rows, name) for name in ("indptr", "indices", "data")):
        indptr, indices, data = rows.indptr, rows.indices, rows.data
    elif isinstance(rows, tuple | list) and len(rows) == 3:
        indptr, indices, data = rows
    else:
        raise TypeError(
            "rows must have indptr, indices and data, as SciPy's CSR does, or be a tuple of those three, but is a "
            + type(rows).__name__
        )
    count = math.prod(partition.local_shape)
    width = math.prod(partition.shape)
    starts = checks.numeric(indptr, "rows.indptr")
    columns = checks.numeric(indices, "rows.indices")
    values = checks.numeric(data, "rows.data")
    if any(array.ndim != 1 for array in (starts, columns, values)):
        raise ValueError("rows.indptr, rows.indices and rows.data must each have one axis")
    if any(array.dtype.kind not in "iu" and array.size for array in (starts, columns)):
        raise TypeError(
            "rows.indptr and rows.indices must hold integers. A tuple has the order (indptr, indices, data)"
        )
    if values.dtype.kind == "c":
        raise TypeError("rows.data is complex, but operators are real")
    if len(starts) != count + 1 or tuple(getattr(rows, "shape", (count, width))) != (count, width):
        raise ValueError(
            f"rows has shape {getattr(rows, 'shape', (len(starts) - 1, '?'))}, but must be this rank's {count} rows "
            f"of {width} columns: in one dimension, matrix[layout.slices[0]]"
        )
    if starts[0] != 0 or (starts[1:] < starts[:-1]).any() or starts[-1] > min(len(columns), len(values)):
        raise ValueError("rows.indptr must start at 0, never fall, and end within rows.indices and rows.data")
    if max(count, int(starts[-1])) > MAX_ENTRIES:
        raise ValueError(f"rows has more than {MAX_ENTRIES} entries on one rank: use more ranks")
    columns = columns[: starts[-1]]
    values = values[: starts[-1]]
    if columns.size and not 0 <= columns.min() <= columns.max() < width:
        raise ValueError(
            f"rows.indices runs from {columns.min()} to {columns.max()}, but columns are global, from 0 to {width - 1}"
        )
    return CsrRows(starts.astype(np.uint32), arrays.read_only(np.require(columns, np.int64, ["C", "A"])), values)


def cuthill_mckee(rows: CsrRows) -> np.ndarray:
    """The Cuthill-McKee order of the rows, which narrows the band: breadth first, from a row of least degree."""
    from scipy.sparse import csgraph, csr_array

    count = len(rows.starts) - 1
    if count == 0:
        return np.zeros(0, np.uint32)
    # Only this rank's own columns count. All ghosts go into one extra column, which is then cut off.
    columns = np.minimum(rows.columns, count).astype(np.int32)
    edges = np.ones(len(columns), bool)
    graph = csr_array((edges, columns, rows.starts.astype(np.int32)), (count, count + 1))[:, :count]
    reverse_order = csgraph.reverse_cuthill_mckee(graph)
    return reverse_order[::-1].astype(np.uint32)
