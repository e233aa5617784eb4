"""Moving a checkpoint's fields to another grid. No rank ever holds more than its share of one field.

1. Read a field so that each rank has all of z, for some of the modes.
2. Interpolate it along z.
3. Redistribute it to slabs of planes.
4. Copy the modes that both grids have. A finer grid's other modes stay zero.

In step 2, w is interpolated from face to face. The other fields are first integrated from the lower wall to each face.
The integral is interpolated as w is, and then differenced. That keeps the flow rate, and each scalar's mean. And as w
is minus the integral of ``du/dx + dv/dy``, it keeps the divergence zero.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...layout.layout import Layout
from ...layout.redistribute import Redistribute
from .grid import ChannelGrid

_POINTS = 4  # through which a polynomial is laid


def interpolation(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The matrix that takes values at ``old`` to ``new``, by Lagrange's cubic through the nearest four."""
    count = min(_POINTS, len(old))
    matrix = np.zeros((len(new), len(old)))
    for weights, z in zip(matrix, new, strict=True):
        first = int(np.clip(np.searchsorted(old, z) - count // 2, 0, len(old) - count))
        nodes = old[first : first + count]
        for n, node in enumerate(nodes):
            others = np.delete(nodes, n)
            weights[first + n] = np.prod((z - others) / (node - others))
    return matrix


class Regrid:
    """From a grid with these faces and points in y and x, to ``grid``. Collective, as is its method."""

    def __init__(self, grid: ChannelGrid, old_faces: np.ndarray, old_ny: int, old_nx: int) -> None:
        self._grid = grid
        runtime = grid.layout.runtime
        self._old_ky_zero = (old_ny - 1) // 2
        old_modes = (old_nx + 1) // 2, 2 * self._old_ky_zero + 1
        procs = (1, runtime.size, 1) if old_modes[0] >= old_modes[1] else (1, 1, runtime.size)
        self._stored = Layout((len(old_faces) - 1, *old_modes), procs=procs, runtime=runtime)
        columns = Layout((len(grid.z), *old_modes), procs=procs, runtime=runtime)
        self._to_slabs = Redistribute(columns, Layout(columns.shape, runtime=runtime), dtype=complex)

        between_faces = interpolation(old_faces, grid.faces)
        self._for_faces = between_faces[:-1, :-1]  # the upper wall's w is zero, and is not stored
        integral = np.tri(len(old_faces), len(old_faces) - 1, -1) * np.diff(old_faces)
        self._for_cells = np.diff(between_faces @ integral, axis=0) / grid.heights[:, None]

    def fill(self, target: np.ndarray, read: Callable[[Layout], np.ndarray], *, on_faces: bool) -> None:
        """Set this rank's planes of a field, from the stored one, which ``read`` gives on any layout."""
        matrix = self._for_faces if on_faces else self._for_cells
        slab = self._to_slabs(np.tensordot(matrix, read(self._stored), 1))  # 1, 2, 3

        new_zero, old_zero = self._grid.ky_zero, self._old_ky_zero  # 4
        kx_count, reach = min(slab.shape[1], target.shape[1]), min(new_zero, old_zero)
        shared = slab[:, :kx_count, old_zero - reach : old_zero + reach + 1]
        target[...] = 0
        target[:, :kx_count, new_zero - reach : new_zero + reach + 1] = shared
