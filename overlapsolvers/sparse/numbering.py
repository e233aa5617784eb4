"""Local numbering, and the tables of what each neighbour imports and exports.

A vector holds this rank's own entries, and then its ghosts: the other ranks' entries that its rows need. A local index
counts through both. `Numbering` builds the tables in four steps:

1. Find the ghosts: the distinct columns that lie outside this rank's block.
2. Find the rank that owns each. That is the import table.
3. Give each ghost its local index.
4. Tell each owner which of its entries this rank imports. What the others tell this rank is its export table.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from .. import boxes
from ..layout import arrays
from ..layout.partition import Partition
from ..linalg.scipy_forms import global_indexes
from ..linalg.space import VectorSpace, sum_of_squares
from ..runtime.arguments import Task
from ..runtime.engine import Engine
from ..runtime.recorded import recorded
from ..runtime.transfers import Exchange
from ..runtime.verbs import Verbs
from ..runtime.work import Work
from . import kernels
from .rows_kernels import global_to_local


def indexes_in_block(partition: Partition, rank: int, columns: np.ndarray) -> np.ndarray:
    """For each global index, its index in a rank's block, or -1 if it lies outside."""
    missing_axes = 3 - partition.ndim  # the kernel wants three, so add axes of length one
    shape = tuple(partition.shape) + (1,) * missing_axes
    box = np.ravel(list(partition.box_of(rank)) + [(0, 1)] * missing_axes)
    indexes = np.empty(len(columns), np.int32)
    global_to_local(arrays.read_only(columns), shape, box, indexes)
    return indexes


class Numbering(VectorSpace):
    """The vectors of a matrix whose rows have these global ``columns``. Making one is collective.

    If ``by_neighbour``, the ghosts are grouped by their owner, so a message lands straight in the vector. Otherwise
    they are in global order, and are unpacked from a buffer.
    """

    def __init__(
        self, engine: Engine, partition: Partition, dtype: np.dtype, columns: np.ndarray, *, by_neighbour: bool
    ) -> None:
        super().__init__(engine, partition, dtype)
        self.count = count = math.prod(partition.local_shape)
        """How many entries this rank owns."""
        self.order: np.ndarray | None = None
        """The caller's row at each local index, if the rows are renumbered."""

        # 1. Find the ghosts.
        local = indexes_in_block(partition, partition.rank, columns)
        outside = np.flatnonzero(local < 0)
        ghosts, ghost_of_entry = np.unique(columns[outside], return_inverse=True)
        self.shape = (count + len(ghosts),)

        # 2. Find their owners.
        imports, requests = self._find_owners(ghosts)
        self._import_counts = {rank: len(indexes) for rank, indexes in requests.items()}
        arrival_order = np.concatenate([np.zeros(0, int), *imports.values()])  # the ghosts, message by message

        # 3. Number them.
        self._unpack_indexes: np.ndarray | None = None
        if by_neighbour:
            position_of_ghost = np.argsort(arrival_order)
            local[outside] = count + position_of_ghost[ghost_of_entry]
            ghosts = ghosts[arrival_order]
        else:
            local[outside] = count + ghost_of_entry
            self._unpack_indexes = (count + arrival_order).astype(np.uint32)
        self._ghost_columns = ghosts
        self.columns = local.view(np.uint32)
        """The given columns, as local indexes."""

        # 4. Tell the owners how many entries to send, and then which.
        import_counts = np.array([self._import_counts.get(rank, 0) for rank in range(partition.size)], np.int64)
        export_counts = np.zeros(partition.size, np.int64)
        engine.comm.Alltoall(import_counts, export_counts)
        self._export_counts = {rank: int(export_counts[rank]) for rank in np.flatnonzero(export_counts).tolist()}
        self._export_indexes = np.empty(export_counts.sum(), np.uint32)
        self.engine.move(Exchange(list(requests.items()), _messages(self._export_indexes, self._export_counts)))

    def _find_owners(self, ghosts: np.ndarray) -> tuple[dict[int, np.ndarray], dict[int, np.ndarray]]:
        """For each neighbour: which of the ghosts it owns, and their indexes in its block."""
        imports: dict[int, np.ndarray] = {}
        requests: dict[int, np.ndarray] = {}
        if len(ghosts) == 0:
            return imports, requests
        coordinates = np.unravel_index(ghosts, self.partition.shape)
        bounding_box = boxes.as_box((axis.min(), axis.max() + 1) for axis in coordinates)
        remaining = np.arange(len(ghosts))
        for rank, _ in self.partition.owners(bounding_box):
            indexes = indexes_in_block(self.partition, rank, ghosts[remaining])
            owned = indexes >= 0
            if owned.any():
                imports[rank] = remaining[owned]
                requests[rank] = indexes[owned]
                remaining = remaining[~owned]
        return imports, requests

    def reorder(self, order: np.ndarray) -> np.ndarray:
        """Give the caller's row ``order[i]`` the local index i, and return every entry's new index. Not collective."""
        new_index = np.arange(self.shape[0], dtype=np.uint32)  # the ghosts keep theirs
        new_index[order] = np.arange(self.count, dtype=np.uint32)
        self.order = order
        self._export_indexes = new_index[self._export_indexes]
        return new_index

    def as_given(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn some entries' local indexes back into the caller's rows, and global columns. Not collective."""
        own = global_indexes(self.partition).ravel()
        if self.order is not None:
            rows, own = self.order[rows], own[self.order]
        return rows, np.concatenate([own, self._ghost_columns])[columns]

    def exchange(self, vector: np.ndarray) -> Exchange:
        """The halo exchange that fills a vector's ghosts. Making it is not collective."""
        outgoing = np.empty(len(self._export_indexes), vector.dtype)
        if self._unpack_indexes is None:
            incoming = vector[self.count :]
        else:
            incoming = np.empty(len(self._unpack_indexes), vector.dtype)
        exchange = Exchange(_messages(outgoing, self._export_counts), _messages(incoming, self._import_counts))
        take = Task(kernels.take, arrays.read_only(vector), self._export_indexes, outgoing, 0, len(outgoing))
        exchange.pack.append(take)
        if self._unpack_indexes is not None:
            put = Task(kernels.put, incoming, self._unpack_indexes, vector, 0, len(incoming))
            exchange.unpack.append(put)
        return exchange

    def ghosts(self, stored: np.ndarray) -> list[np.ndarray]:
        """The ghosts of a vector, as a list of one view, or of none. Not collective."""
        return [stored[self.count :]] if len(stored) > self.count else []

    def copy_in(self, block: np.ndarray, stored: np.ndarray) -> float:
        """Copy the caller's block into a vector, in local order, and return its sum of squares. Not collective."""
        flat = arrays.read_only(block).reshape(-1)
        if self.order is None:
            self.engine.copy(flat, stored[: self.count])
        else:
            self._permute(kernels.take, flat, stored)
        return sum_of_squares(flat)

    def copy_out(self, stored: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """A vector's own entries as a block in the caller's order, in ``out`` if given. Not collective."""
        block = arrays.result_array(out, self.partition.local_shape, self.dtype)
        if self.order is None:
            self.engine.copy(stored[: self.count], block.reshape(-1))
        else:
            self._permute(kernels.put, stored, block.reshape(-1))
        return arrays.deliver(block, out)

    @recorded()
    def _permute(self, verbs: Verbs, kernel: Callable[..., None], source: np.ndarray, target: np.ndarray) -> None:
        verbs.compute(Work("copy", kernel, (source, self.order, target), over=range(self.count)))


def _messages(buffer: np.ndarray, counts: dict[int, int]) -> list[tuple[int, np.ndarray]]:
    """Cut a buffer into consecutive pieces, one for each rank in ``counts``."""
    messages = []
    start = 0
    for rank, count in counts.items():
        messages.append((rank, buffer[start : start + count]))
        start += count
    return messages
