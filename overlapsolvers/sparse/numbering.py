"""Local numbering, and the tables of what each neighbour imports and exports.

A vector holds this rank's own entries, and then a tail of ghosts: the other ranks' entries that its rows need.
"""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from .. import boxes
from ..layout import arrays
from ..layout.partition import Partition
from ..linalg.space import VectorSpace, sum_of_squares
from ..runtime.engine import Engine
from ..runtime.transport.transfers import Exchange
from ..runtime.work import OverRange
from . import kernels


def _places(partition: Partition, rank: int, columns: np.ndarray) -> np.ndarray:
    """Where global indexes are in a rank's block, or -1."""
    spare = 3 - partition.ndim
    box, places = np.ravel([*partition.box_of(rank), *[(0, 1)] * spare]), np.empty(len(columns), np.int32)
    kernels.localise(arrays.frozen(columns), (*partition.shape, *[1] * spare), box, places)
    return places


class Numbering(VectorSpace):
    """Collective. If the tail is ``by_neighbour``, messages land in it; otherwise it is in global order."""

    def __init__(
        self, engine: Engine, partition: Partition, dtype: np.dtype, columns: np.ndarray, *, by_neighbour: bool
    ) -> None:
        super().__init__(engine, partition, dtype)
        self.count = count = math.prod(partition.local_shape)
        self.order: np.ndarray | None = None
        """The caller's row at each place, if the rows are renumbered."""
        local = _places(partition, partition.rank, columns)
        foreign = np.flatnonzero(local < 0)
        ghosts, which = np.unique(columns[foreign], return_inverse=True)
        self.shape = (count + len(ghosts),)

        self._imports, wanted = self._find_owners(ghosts)
        arrivals = np.concatenate([np.zeros(0, int), *self._imports.values()])
        local[foreign] = count + (np.argsort(arrivals)[which] if by_neighbour else which)
        self.columns = local.view(np.uint32)
        self._scatter = None if by_neighbour else (count + arrivals).astype(np.uint32)

        counts = np.zeros((2, partition.size), np.int64)
        counts[0, list(wanted)] = [len(places) for places in wanted.values()]
        engine.comm.Alltoall(counts[0], counts[1])
        self._exports = {rank: int(counts[1, rank]) for rank in np.flatnonzero(counts[1]).tolist()}
        self._gather = np.empty(counts[1].sum(), np.uint32)
        self.engine.move(Exchange(list(wanted.items()), _parts(self._gather, self._exports)))

    def _find_owners(self, ghosts: np.ndarray) -> tuple[dict[int, np.ndarray], dict[int, np.ndarray]]:
        """For each neighbour: which ghosts it owns, and where they are in its block."""
        imports, wanted, left = {}, {}, np.arange(len(ghosts))
        if len(ghosts):
            around = boxes.as_box(
                (axis.min(), axis.max() + 1) for axis in np.unravel_index(ghosts, self.partition.shape)
            )
            for rank, _ in self.partition.owners(around):
                places = _places(self.partition, rank, ghosts[left])
                if (theirs := places >= 0).any():
                    imports[rank], wanted[rank], left = left[theirs], places[theirs], left[~theirs]
        return imports, wanted

    def reorder(self, order: np.ndarray) -> np.ndarray:
        """Put the caller's row ``order[i]`` at place i. Returns every entry's new place."""
        places = np.arange(self.shape[0], dtype=np.uint32)
        places[order] = places[: self.count].copy()
        self.order, self._gather = order, places[self._gather]
        return places

    def exchange(self, vector: np.ndarray) -> Exchange:
        """What fills a vector's tail."""
        outgoing = np.empty(len(self._gather), self.dtype)
        incoming = vector[self.count :] if self._scatter is None else np.empty(len(self._scatter), self.dtype)
        sizes = {rank: len(ghosts) for rank, ghosts in self._imports.items()}
        exchange = Exchange(_parts(outgoing, self._exports), _parts(incoming, sizes))
        exchange.pack.append(
            functools.partial(kernels.take, arrays.frozen(vector), self._gather, outgoing, 0, len(outgoing))
        )
        if self._scatter is not None:
            exchange.unpack.append(functools.partial(kernels.put, incoming, self._scatter, vector, 0, len(incoming)))
        return exchange

    def ghosts(self, stored: np.ndarray) -> list[np.ndarray]:
        return [stored[self.count :]] if len(stored) > self.count else []

    def copy_in(self, block: np.ndarray, stored: np.ndarray) -> float:
        flat = arrays.frozen(block).reshape(-1)
        if self.order is None:
            self.engine.copy(flat, stored[: self.count])
        else:
            self.engine.compute(OverRange("copy", kernels.take, (flat, self.order, stored), self.count))
        return sum_of_squares(flat)

    def copy_out(self, stored: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        block = arrays.direct(out, self.partition.local_shape, self.dtype)
        if self.order is None:
            self.engine.copy(stored[: self.count], block.reshape(-1))
        else:
            self.engine.compute(OverRange("copy", kernels.put, (stored, self.order, block.reshape(-1)), self.count))
        return arrays.deliver(block, out)


def _parts(buffer: np.ndarray, sizes: dict[int, int]) -> list[tuple[int, np.ndarray]]:
    ends = itertools.pairwise(itertools.accumulate(sizes.values(), initial=0))
    return [(rank, buffer[start:stop]) for rank, (start, stop) in zip(sizes, ends, strict=True)]
