"""`Operator`: all that a solver may ask of a matrix."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..layout.partition import Partition
from ..runtime.context import Context
from .connectivity import Connectivity
from .scipy_forms import Entries
from .space import Vector, VectorSpace

UNEVEN = 10
"""Rows whose sizes are all within this factor of each other count as alike."""


class ErrorBound(NamedTuple):
    """What an operator knows, without a solve, of how large an error can be. By default that is nothing."""

    condition: float = math.inf
    """As ``accuracy.py`` defines it."""
    per_residual: float = math.inf
    """The error's largest entry, over the residual's norm."""
    largest_diagonal: float = math.inf
    """It is given only if no entry off the diagonal is positive, as in diffusion and in upwind convection."""


class Operator(abc.ABC):
    """A square, real matrix. Its attributes are the same on every rank, and its methods are collective.

    It must have a product. By default nothing else is known of it, which a method says by returning None.
    """

    space: VectorSpace
    """Where its vectors live. A change of entries may bring a new one."""
    version = 0
    """It changes whenever what a solver has worked out from the entries may be out of date."""
    connectivity = Connectivity()
    """Its uncoupled rows and its sealed regions, of which each rank has its own part."""
    least_diagonal: float | None = None
    """The least entry on its diagonal outside the empty rows."""
    round_off: float
    """The relative error of its products: eps, unless it is a function with more noise than that."""
    rounded_to_singular = False
    """Whether a region is sealed only because rounding has lost what held it, such as a small sink."""
    calls_user_code = False
    """If so, its product may call MPI, and nothing may be in flight beside it."""
    if_not_symmetric = "use GMRES or BiCGStab"
    """What to tell a user who has given it to a solver for symmetric matrices."""

    @abc.abstractmethod
    def bind(self, source: Vector, target: Vector) -> Callable[[], float]:
        """The function that sets ``target = A source``, and returns this rank's part of ``source . target``."""

    def refresh(self, context: Context) -> None:  # noqa: B027
        """Find out whatever only a product can tell."""

    def diagonal(self) -> np.ndarray | None:
        """This rank's diagonal, as an array that broadcasts to its block."""
        return None

    def row_sizes(self) -> np.ndarray | None:
        """Likewise the magnitude of each row, which is above zero. It is None too if they are alike."""
        return None

    def error_bound(self) -> ErrorBound:
        """It must cost little beside a solve."""
        return ErrorBound()

    def entries(self) -> Entries | None:
        """Those of this rank's rows. Not collective."""
        return None

    def is_symmetric(self, rtol: float) -> bool | None:
        """Whether it equals its transpose to this tolerance."""
        return None

    def rounded(self) -> Operator | None:
        """A copy in single precision, whose vectors are stored alike, for products alone. Not collective."""
        return None

    def transposed(self, context: Context, sizes: np.ndarray) -> Operator | None:
        """Its transpose in double precision, once its rows have been divided by sizes that broadcast to them."""
        return None


def zeros_on_diagonal(A: Operator) -> np.ndarray:
    """A block of flags: the rows that are known to have a zero there, but for the empty ones. Not collective."""
    diagonal, empty = A.diagonal(), A.connectivity.empty
    zeros = False if diagonal is None else (diagonal == 0) & (True if empty is None else ~empty)
    return np.broadcast_to(zeros, A.space.partition.local_shape)


def eps_of(*given: object) -> float:
    """The precision of the caller's coefficients: single if any array has no more than that."""
    is_single = any(isinstance(each, np.ndarray) and each.dtype.kind == "f" and each.itemsize < 8 for each in given)
    return float(np.finfo(np.float32 if is_single else float).eps)


def symmetry_tolerance(dtype: np.dtype) -> float:
    """The relative difference from its transpose within which an operator counts as symmetric."""
    return max(1e-7, 30 * float(np.finfo(dtype).eps))


def first_index(flags: np.ndarray, partition: Partition) -> tuple[int, ...] | int:
    """For a message: the global index of the first true flag, in an array that broadcasts to this rank's block."""
    local = np.unravel_index(np.argmax(flags), flags.shape)
    index = tuple(int(n) + start for n, (start, _) in zip(local, partition.box, strict=True))
    return index if partition.ndim > 1 else index[0]
