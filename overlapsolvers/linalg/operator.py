"""`Operator`: all that a solver may ask of a matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import numpy as np

from ..layout.partition import Partition
from ..runtime.context import Context
from .connectivity import Connectivity
from .scipy_forms import Entries
from .space import Vector, VectorSpace

UNEVEN = 10
"""Rows whose sizes are all within this factor of each other count as alike."""


class Operator(Protocol):
    """A square, real matrix. Its attributes are the same on every rank, and its methods are collective."""

    space: VectorSpace
    """Where its vectors live. A change of entries may bring a new one."""
    version: int
    """It changes whenever what a solver has worked out from the entries may be out of date."""
    connectivity: Connectivity
    """Its uncoupled rows and its sealed regions, of which each rank has its own part."""
    least_diagonal: float | None
    """The least entry on its diagonal outside the empty rows, or None if that is unknown."""
    calls_user_code: bool
    """If so, its product may call MPI, and nothing may be in flight beside it."""
    if_not_symmetric: str
    """What to tell a user who has given it to a solver for symmetric matrices."""

    def refresh(self, context: Context) -> None:
        """Find out whatever only a product can tell."""

    def bind(self, source: Vector, target: Vector) -> Callable[[], float]:
        """The function that sets ``target = A source``, and returns this rank's part of ``source . target``."""

    def diagonal(self) -> np.ndarray | None:
        """This rank's diagonal, as an array that broadcasts to its block, or None if it is unknown."""

    def row_sizes(self) -> np.ndarray | None:
        """Likewise the magnitude of each row, which is above zero; or None if they are alike, or unknown."""

    def entries(self) -> Entries | None:
        """Those of this rank's rows, or None if they are unknown. Not collective."""

    def is_symmetric(self, rtol: float) -> bool | None:
        """Whether it equals its transpose to this tolerance, or None if only a product can tell."""

    def transposed(self, context: Context) -> Operator | None:
        """Its transpose, in double precision, or None if that is unknown."""


def symmetry_tolerance(dtype: np.dtype) -> float:
    """The relative difference from its transpose within which an operator counts as symmetric."""
    return max(1e-7, 30 * float(np.finfo(dtype).eps))


def first_index(flags: np.ndarray, partition: Partition) -> tuple[int, ...] | int:
    """For a message: the global index of the first true flag, in an array that broadcasts to this rank's block."""
    local = np.unravel_index(np.argmax(flags), flags.shape)
    index = tuple(int(n) + start for n, (start, _) in zip(local, partition.box, strict=True))
    return index if partition.ndim > 1 else index[0]
