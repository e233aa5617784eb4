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
        return [math.prod(self.spacing) / h**2 for h in self.spacing]

    def center(self, indexes: Indexes) -> np.ndarray:
        axes = zip(self.couplings(), indexes, self.shape, strict=True)
        top = 2 * self.couplings()[0] * (indexes[0] == self.shape[0] - 1)
        return sum((c * (1.0 * (i > 0) + (i < n - 1)) for c, i, n in axes), top)

    def rhs(self, indexes: Indexes) -> np.ndarray:
        return (indexes[0] + indexes[1] + indexes[2] + 3) * math.prod(self.spacing)

    def rows(self, indexes: Indexes) -> Rows:
        center = self.center(indexes)
        own = np.ravel_multi_index(tuple(indexes), self.shape) if center.size else np.zeros(center.shape, int)
        columns, values, present = (np.empty((*center.shape, 7), kind) for kind in (np.int64, float, bool))
        columns[..., 3], values[..., 3], present[..., 3] = own, center, True
        for axis, (i, coupling) in enumerate(zip(indexes, self.couplings(), strict=True)):
            for slot, step in ((axis, -1), (6 - axis, 1)):
                columns[..., slot], values[..., slot] = own + step * math.prod(self.shape[axis + 1 :]), -coupling
                present[..., slot] = (i + step >= 0) & (i + step < self.shape[axis])
        return Rows(np.r_[0, np.cumsum(present.sum(axis=-1))], columns[present], values[present])

    def residual(self, indexes: Indexes, padded: np.ndarray) -> np.ndarray:
        """From the fluxes, and so independently of the matrix. ``padded`` is phi with a layer of ghosts."""
        phi = padded[1:-1, 1:-1, 1:-1]
        found = self.rhs(indexes) - 2 * self.couplings()[0] * (indexes[0] == self.shape[0] - 1) * phi
        for axis, (i, coupling) in enumerate(zip(indexes, self.couplings(), strict=True)):
            for step in (-1, 1):
                beyond = np.roll(padded, -step, axis)[1:-1, 1:-1, 1:-1]
                found += coupling * (beyond - phi) * ((i + step >= 0) & (i + step < self.shape[axis]))
        return found
