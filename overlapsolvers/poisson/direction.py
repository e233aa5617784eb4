"""Minus the second derivative along one axis, with its walls; and the transform that makes it diagonal.

On equal cells its eigenvectors are waves, which a fast transform finds. A wall is a mirror half a cell beyond the last
centre: an even one for Neumann, and an odd one for Dirichlet. That gives the table `_KINDS`. A wave of f cycles per
cell then has the eigenvalue ``(2 sin(pi f) / h)^2``.

On stretched cells, or with a Robin wall, the eigenvectors are computed once, and applied as a matrix.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..fft.kinds import Harmonic
from ..fft.lines import LineTransform, as_reals
from ..fft.plans import Planner
from ..grid.axis import Axis
from ..runtime.arguments import PerSlot, Task
from ..runtime.context import Context
from . import kernels

_KINDS = {
    ("periodic", "periodic"): "fft",
    ("neumann", "neumann"): "dct2",
    ("neumann", "dirichlet"): "dct4",
    ("dirichlet", "neumann"): "dst4",
    ("dirichlet", "dirichlet"): "dst2",
}
"""By the types of the low and the high wall."""

MAX_MATRIX = 4096
"""The most cells along an axis whose eigenvectors are computed. That takes some seconds, and 270 MB."""

_TRUSTED = 1e-6
"""The least eigenvalue that is taken from LAPACK, as a fraction of the largest."""


class Direction(NamedTuple):
    """An axis of the whole grid, and the ``loss`` of its two walls (``grid/walls.py``). Nothing here communicates."""

    axis: Axis
    losses: tuple[float, float]

    def widths(self, start: int, stop: int) -> np.ndarray:
        """Those of the cells in ``range(start, stop)``, which may reach beyond the ends."""
        if self.axis.spacing:
            return np.full(stop - start, self.axis.spacing)
        return self.axis.widths(start, stop, mirrored=True)

    @property
    def kind(self) -> str | None:
        """The fast transform that makes it diagonal, if there is one."""
        if not self.axis.spacing:
            return None
        low, high = map(self._wall_type, self.losses)
        return _KINDS.get((low, high))

    def _wall_type(self, loss: float) -> str:
        if self.axis.periodic:
            return "periodic"
        if loss == 0:
            return "neumann"
        return "dirichlet" if abs(loss * self.widths(0, 1)[0] - 2) < 1e-14 else "robin"

    def conductances(self, start: int, stop: int) -> np.ndarray:
        """Those of the faces of the cells in ``range(start, stop)``, for a unit area."""
        widths = self.widths(start - 1, stop + 1)
        conductances = 2 / (widths[:-1] + widths[1:])
        if not self.axis.periodic:
            if start == 0:
                conductances[0] = self.losses[0]
            if stop == self.axis.length:
                conductances[-1] = self.losses[1]
        return conductances


def waves(direction: Direction, axis: int, *, halves: bool, spectral: bool = False) -> tuple[Harmonic, np.ndarray]:
    """The fast transform of a direction that has one, and each mode's eigenvalue. Not collective.

    If ``spectral``, that is the eigenvalue of the exact derivative, ``(2 pi f / h)^2``.
    """
    assert direction.kind
    transform = Harmonic(axis, direction.axis.length, direction.kind, halves=halves)
    half_angles = np.pi * transform.frequencies()
    return transform, (2 * (half_angles if spectral else np.sin(half_angles)) / direction.widths(0, 1)[0]) ** 2


class Eigenvectors(LineTransform):
    """The transform into any direction's eigenvectors. The constructor is collective.

    With the widths H and the symmetric matrix T, the operator is ``H^-1 T``. Let ``H^-1/2 T H^-1/2`` have the
    orthonormal eigenvectors Q. Then ``transpose(Q) H^1/2`` takes points to modes, and ``H^-1/2 Q`` takes them back.
    """

    def __init__(self, context: Context, direction: Direction, axis: int) -> None:
        length = direction.axis.length
        super().__init__(axis, length, length, length)
        self._engine = context.engine
        self._widths = direction.widths(0, length)
        self._vectors = np.empty((length, length))
        """``H^-1/2 Q``, with an eigenvector in each column."""
        if context.rank == 0:  # for all, as LAPACK may choose other signs on another CPU
            self._vectors[...] = _eigenvectors(direction)
        context.comm.Bcast(self._vectors)
        conductances, jumps = _jumps(direction, self._vectors)
        self.eigenvalues = np.einsum("f,fm,fm->m", conductances, jumps, jumps)

    def plan(self, planner: Planner, tiles: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[Task, Task, object]:
        points, modes = ([as_reals(tile) for tile in side] for side in zip(*tiles, strict=True))
        forward, backward = self._vectors.T * self._widths, self._vectors
        return self._product(forward, points, modes), self._product(backward, modes, points), None

    def _product(self, matrix: np.ndarray, sources: list[np.ndarray], targets: list[np.ndarray]) -> Task:
        """The task that sets each line of a thread's target to the matrix times that line of its source."""
        stored = self._engine.zeros((1, *matrix.shape), sources[0].dtype)
        if sources[0].shape[2] > 1:  # the lines are columns
            stored[0] = matrix
            return Task(kernels.multiply, stored, PerSlot(sources), PerSlot(targets))
        stored[0] = matrix.T
        as_rows = [PerSlot([tile[None, :, :, 0] for tile in side]) for side in (sources, targets)]
        return Task(kernels.multiply, as_rows[0], stored, as_rows[1])


def _jumps(direction: Direction, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each face's conductance, and the jump across it of each column of ``vectors``.

    ``u . T v`` is the sum of the conductances times the jumps of u and of v. Unlike T's rows, that does not cancel.
    """
    conductances = direction.conductances(0, len(vectors))
    if direction.axis.periodic:  # the first and the last are the same face
        return conductances[:-1], vectors - np.roll(vectors, 1, axis=0)
    return conductances, np.diff(vectors, axis=0, prepend=0, append=0)


def _eigenvectors(direction: Direction) -> np.ndarray:
    """``H^-1/2 Q``, in the order of their eigenvalues.

    LAPACK's errors are eps times the largest eigenvalue, which on a stretched grid can dwarf the least. So the modes
    whose eigenvalues are small are found again, by themselves, until none is left:

    1. Turn them away from the other modes, of which they hold a trace.
    2. Form T in their basis from their jumps, and find its eigenvectors.
    """
    length = direction.axis.length
    conductances, roots = direction.conductances(0, length), np.sqrt(direction.widths(0, length))
    matrix = np.diag(conductances[:-1] + conductances[1:])
    cells = np.arange(0 if direction.axis.periodic else 1, length)
    matrix[cells, cells - 1] -= conductances[cells]
    matrix[cells - 1, cells] -= conductances[cells]
    values, vectors = np.linalg.eigh(matrix / np.outer(roots, roots))
    vectors /= roots[:, None]

    low = np.ones(length, bool)
    while (low := low & (abs(values) < _TRUSTED * abs(values[low]).max())).any():
        conductances, jumps = _jumps(direction, vectors)  # 1
        traces = jumps[:, ~low].T @ (conductances[:, None] * jumps[:, low]) / values[~low, None]
        lows, others = vectors[:, low], vectors[:, ~low]
        vectors[:, ~low] += lows @ traces.T
        lows -= others @ traces
        _, jumps = _jumps(direction, lows)  # 2
        values[low], rotation = np.linalg.eigh(jumps.T @ (conductances[:, None] * jumps))
        vectors[:, low] = lows @ rotation

    if not any(direction.losses):  # the first is the constant, and must be so exactly, for its eigenvalue to be zero
        vectors[:, 0] = 1 / np.linalg.norm(roots)
    return vectors
