"""An operator's rows as SciPy's sparse arrays. SciPy is imported only when it is needed. Nothing here communicates."""

from __future__ import annotations

import importlib
import math
from typing import Any, NamedTuple

import numpy as np

from ..layout.partition import Partition


class Entries(NamedTuple):
    """The entries of this rank's rows that are not zero, in any order. Duplicates add up."""

    rows: np.ndarray
    """Counted within this rank's block, in C order."""
    columns: np.ndarray
    """Counted through the whole grid, in C order."""
    values: np.ndarray


def scipy_module(name: str, needed_by: str) -> Any:
    """A module such as ``sparse.linalg``, or a ValueError that says what needs it."""
    try:
        return importlib.import_module(f"scipy.{name}")
    except ImportError:
        raise ValueError(f"{needed_by} needs SciPy: pip install scipy") from None


def global_indexes(partition: Partition) -> np.ndarray:
    """The block that holds each point's index in the whole grid, in C order."""
    flat = np.zeros(partition.local_shape, np.int64)
    for axis, indexes in enumerate(partition.indices()):
        flat += indexes * math.prod(partition.shape[axis + 1 :])
    return flat


def own_rows(entries: Entries, partition: Partition, needed_by: str) -> Any:
    """This rank's rows, with all the columns."""
    return _csr(entries, (math.prod(partition.local_shape), math.prod(partition.shape)), needed_by)


def diagonal_block(entries: Entries, partition: Partition, needed_by: str) -> Any:
    """This rank's rows, with only the columns of its own points, which are numbered as the rows are."""
    own = global_indexes(partition).ravel()  # which rise
    places = own.searchsorted(entries.columns)
    kept = np.append(own, -1)[places] == entries.columns
    return _csr(Entries(entries.rows[kept], places[kept], entries.values[kept]), (len(own), len(own)), needed_by)


def _csr(entries: Entries, shape: tuple[int, int], needed_by: str) -> Any:
    """SciPy's ``csr_array``, with 32-bit indexes if they suffice, as PyAMG and SuperLU take no others."""
    index = np.int32 if max(*shape, len(entries.values)) < 2**31 else np.int64
    places = entries.rows.astype(index), entries.columns.astype(index)
    return scipy_module("sparse", needed_by).csr_array((entries.values, places), shape)
