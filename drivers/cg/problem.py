"""The course's problem, negated to be positive definite. Everything is for one block, given by its global indexes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Indexes = Sequence[np.ndarray]


class Rows(NamedTuple):
    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray


class Problem(NamedTuple):
    """Poisson's equation on cells, with phi = 0 on the top wall, no flux through the others, and a source i + j + k."""

    shape: tuple[int, ...]
    spacing: tuple[float, ...] = (1.0, 1.0, 1.0)
    """(dz, dy, dx)."""
    tolerance: float = 1e-8

    def couplings(self) -> list[float]:
        """For each axis, a face's area over the distance between the centres beside it."""
        return [math.prod(self.spacing) / h**2 for h in self.spacing]

    def center(self, indexes: Indexes) -> np.ndarray:
        """The diagonal: the sum of the couplings to all the neighbours, and to the top wall."""
        center = self._to_top_wall(indexes)
        for coupling, i, n in zip(self.couplings(), indexes, self.shape, strict=True):
            neighbours = np.add(i > 0, i < n - 1, dtype=float)
            center = center + coupling * neighbours
        return center

    def rhs(self, indexes: Indexes) -> np.ndarray:
        """The source, with indexes that count from 1, times a cell's volume."""
        return (indexes[0] + indexes[1] + indexes[2] + 3) * math.prod(self.spacing)

    def rows(self, indexes: Indexes) -> Rows:
        """The block's rows of the matrix, compressed."""
        center = self.center(indexes)
        own = np.ravel_multi_index(tuple(indexes), self.shape) if center.size else np.zeros(center.shape, int)
        # Seven slots for each cell, in the order of their columns: z-, y-, x-, the cell itself, x+, y+, z+.
        columns, values, present = (np.empty((*center.shape, 7), kind) for kind in (np.int64, float, bool))
        columns[..., 3] = own
        values[..., 3] = center
        present[..., 3] = True
        for axis, (i, coupling) in enumerate(zip(indexes, self.couplings(), strict=True)):
            for slot, step in ((axis, -1), (6 - axis, 1)):
                columns[..., slot] = own + step * math.prod(self.shape[axis + 1 :])
                values[..., slot] = -coupling
                present[..., slot] = (i + step >= 0) & (i + step < self.shape[axis])
        return Rows(np.r_[0, np.cumsum(present.sum(axis=-1))], columns[present], values[present])

    def residual(self, indexes: Indexes, padded: np.ndarray) -> np.ndarray:
        """From the fluxes, and so independently of the matrix. ``padded`` is phi with a layer of ghosts."""
        phi = padded[1:-1, 1:-1, 1:-1]
        found = self.rhs(indexes) - self._to_top_wall(indexes) * phi
        for axis, (i, coupling) in enumerate(zip(indexes, self.couplings(), strict=True)):
            for step in (-1, 1):
                beyond = np.roll(padded, -step, axis)[1:-1, 1:-1, 1:-1]
                has_neighbour = (i + step >= 0) & (i + step < self.shape[axis])
                found += np.where(has_neighbour, coupling * (beyond - phi), 0.0)
        return found

    def _to_top_wall(self, indexes: Indexes) -> np.ndarray:
        """Each cell's coupling to the top wall, which is half a cell from the top layer."""
        return np.where(indexes[0] == self.shape[0] - 1, 2 * self.couplings()[0], 0.0)
