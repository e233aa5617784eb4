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
from ..grid.differences import second_difference
from ..jit.calls import Call, PerSlot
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


class Direction(NamedTuple):
    """An axis of the whole grid, and the ``loss`` of its two walls (``grid/walls.py``). Nothing here communicates."""

    axis: Axis
    losses: tuple[float, float]

    @property
    def widths(self) -> np.ndarray:
        """Those of all its cells."""
        length, spacing = self.axis.length, self.axis.spacing
        return np.full(length, spacing) if spacing else self.axis.widths(0, length)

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
        return "dirichlet" if abs(loss * self.widths[0] - 2) < 1e-14 else "robin"

    def conductances(self) -> np.ndarray:
        """Of all its faces, for a unit area. On a periodic axis the first and the last are the same face."""
        widths = np.pad(self.widths, 1, mode="wrap")
        conductances = 2 / (widths[:-1] + widths[1:])
        if not self.axis.periodic:
            conductances[[0, -1]] = self.losses
        return conductances

    def diagonals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Its tridiagonal matrix, with each row times its cell's width, which makes it symmetric."""
        return second_difference(self.conductances(), 0, self.axis.length, {})


def waves(direction: Direction, axis: int, *, halves: bool, spectral: bool = False) -> tuple[Harmonic, np.ndarray]:
    """The fast transform of a direction that has one, and each mode's eigenvalue. Not collective.

    If ``spectral``, that is the eigenvalue of the exact derivative, ``(2 pi f / h)^2``.
    """
    assert direction.kind
    transform = Harmonic(axis, direction.axis.length, direction.kind, halves=halves)
    half_angles = np.pi * transform.frequencies()
    return transform, (2 * (half_angles if spectral else np.sin(half_angles)) / direction.widths[0]) ** 2


class Eigenvectors(LineTransform):
    """The transform into any direction's eigenvectors. The constructor is collective.

    With the widths H and the symmetric matrix T, the operator is ``H^-1 T``. Let ``H^-1/2 T H^-1/2`` have the
    orthonormal eigenvectors Q. Then ``transpose(Q) H^1/2`` takes points to modes, and ``H^-1/2 Q`` takes them back.
    """

    def __init__(self, context: Context, direction: Direction, axis: int) -> None:
        length = direction.axis.length
        super().__init__(axis, length, length, length)
        self._engine = context.engine
        self._widths = direction.widths
        self._vectors = np.empty((length, length))
        """``H^-1/2 Q``, with an eigenvector in each column."""
        if context.rank == 0:  # for all, as LAPACK may choose other signs on another CPU
            self._vectors[...] = _eigenvectors(direction)
        context.comm.Bcast(self._vectors)

        # LAPACK's eigenvalues are all off by eps times the largest, which on a stretched grid spoils the least. The
        # Rayleigh quotient, as a sum of each face's conductance times its squared jump, does not.
        mode = "wrap" if direction.axis.periodic else "constant"
        jumps = np.diff(np.pad(self._vectors, ((1, 1), (0, 0)), mode), axis=0)  # type: ignore[call-overload]
        faces = slice(1 if direction.axis.periodic else 0, None)
        self.eigenvalues = np.einsum("f,fm,fm->m", direction.conductances()[faces], jumps[faces], jumps[faces])

    def plan(self, planner: Planner, tiles: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[Call, Call, object]:
        points, modes = ([as_reals(tile) for tile in side] for side in zip(*tiles, strict=True))
        forward, backward = self._vectors.T * self._widths, self._vectors
        return self._product(forward, points, modes), self._product(backward, modes, points), None

    def _product(self, matrix: np.ndarray, sources: list[np.ndarray], targets: list[np.ndarray]) -> Call:
        """The call that sets each line of a thread's target to the matrix times that line of its source."""
        stored = self._engine.zeros((1, *matrix.shape), sources[0].dtype)
        if sources[0].shape[2] > 1:  # the lines are columns
            stored[0] = matrix
            return Call(kernels.multiply, stored, PerSlot(sources), PerSlot(targets))
        stored[0] = matrix.T
        as_rows = [PerSlot([tile[None, :, :, 0] for tile in side]) for side in (sources, targets)]
        return Call(kernels.multiply, as_rows[0], stored, as_rows[1])


def _eigenvectors(direction: Direction) -> np.ndarray:
    """``H^-1/2 Q``, in the order of their eigenvalues."""
    lower, diag, upper = direction.diagonals()
    cells, roots = np.arange(len(diag)), np.sqrt(direction.widths)
    matrix = np.diag(diag)
    coupled = slice(None if direction.axis.periodic else 1, None)
    matrix[cells[coupled], cells[coupled] - 1] += lower[coupled]
    matrix[cells[coupled] - 1, cells[coupled]] += upper[cells[coupled] - 1]
    _, Q = np.linalg.eigh(matrix / np.outer(roots, roots))
    if not any(direction.losses):  # the first is the constant, and must be so exactly, for its eigenvalue to be zero
        constant = roots / np.linalg.norm(roots)
        Q -= np.outer(constant, constant @ Q)
        vectors = Q / roots[:, None]
        vectors[:, 0] = 1 / np.linalg.norm(roots)
        return vectors
    return Q / roots[:, None]
