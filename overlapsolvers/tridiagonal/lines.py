"""How a layout's blocks hold the lines along one axis."""

from __future__ import annotations

import math

import numpy as np

from .. import boxes
from ..layout.partition import Partition
from ..runtime.engine import Engine
from ..runtime.transport.transfers import Exchange


class Lines:
    """Ranks whose blocks lie one after another along the axis form a *chain*, and share their systems."""

    def __init__(self, partition: Partition, axis: int) -> None:
        self.partition, self.axis = partition, axis
        local, table, me = partition.local_shape, partition.table, partition.rank
        self.shape = math.prod(local[:axis]), local[axis], math.prod(local[axis + 1 :])
        """This rank's block, as (outer, row, inner)."""
        lengths = np.diff(table)[..., 0]
        ranks = np.flatnonzero(lengths.all(axis=1))
        ranks = ranks[np.argsort(table[ranks, axis, 0], kind="stable")]
        _, group = np.unique(
            np.delete(table[ranks], axis, 1).reshape(len(ranks), 2 * partition.ndim - 2), axis=0, return_inverse=True
        )
        group = group.reshape(-1)
        self.chain: list[int] = ranks[group == group[ranks == me][0]].tolist() if me in ranks else []
        self.aligned = bool((np.bincount(group, lengths[ranks, axis]) == partition.shape[axis]).all())
        """Whether every chain holds all the rows of its systems."""
        self.longest_chain = int(np.bincount(group).max(initial=1))
        self.most_systems = int(np.delete(lengths[ranks], axis, 1).prod(axis=1).max(initial=1))

    def view(self, array: np.ndarray) -> np.ndarray:
        """A coefficient as (outer, row, inner), or as (1, row, 1) if all systems share it."""
        if not all(self.shape):
            return np.zeros((1, self.shape[1], 1), array.dtype)
        if array.size == array.shape[self.axis]:
            return np.broadcast_to(array.reshape(1, -1, 1), (1, self.shape[1], 1))
        return np.broadcast_to(array, self.partition.local_shape).reshape(self.shape)

    def on_any_rank(self, engine: Engine, flags: np.ndarray) -> np.ndarray:
        """From a flag for each system, whether any rank of the chain has set it. Each rank combines a share of them."""
        if len(self.chain) < 2:
            return flags
        chain, flags = self.chain, flags.copy()
        shares = list(zip(chain, np.array_split(flags, len(chain)), strict=True))
        votes = np.zeros((len(chain), len(dict(shares)[engine.rank])), bool)
        engine.move(Exchange(shares, list(zip(chain, votes, strict=True))))
        outcome = np.logical_or.reduce(votes)
        engine.move(Exchange([(rank, outcome) for rank in chain], shares))
        return flags

    def name(self, system: int) -> str:
        """A system of this rank's, by its global indexes."""
        box = list(self.partition.box)
        del box[self.axis]
        index = [
            str(start + n)
            for (start, _), n in zip(
                box, np.unravel_index(system, boxes.extents(tuple(box))) if box else (), strict=True
            )
        ]
        index.insert(self.axis, ":")
        return f"system [{', '.join(index)}]"
