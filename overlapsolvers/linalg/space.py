"""`VectorSpace`: work vectors, in whatever order an operator multiplies fastest, and the passes over them.

A stored vector holds this rank's entries, and may also have ghosts and padding. A pass takes all of it as one flat run,
which rests on one rule: **between operations, ghosts and padding are zero**. Whatever fills a vector's ghosts, as a
product does, clears them before it returns. So no dot product can count a ghost.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..boxes import ceil_divide
from ..jit.simd import LANES
from ..layout import arrays
from ..layout.partition import Partition
from ..runtime.engine import Engine
from ..runtime.mpi import MPI
from ..runtime.recorded import Recorder, recorded
from ..runtime.verbs import Verbs
from ..runtime.work import Work
from . import kernels

_PAGE, _SHIFT = 4096, 576  # bytes. By default each vector starts nine cache lines further into a page than the last

Space = TypeVar("Space", bound="VectorSpace")


@dataclass(frozen=True, eq=False)
class Vector:
    """Two views of one work vector."""

    stored: np.ndarray
    """In the shape of its `VectorSpace`."""
    flat: np.ndarray
    """The same memory, from a cache line on, in a whole number of SIMD vectors."""


class Stack(NamedTuple):
    """Work vectors that one kernel can index."""

    vectors: list[Vector]
    rows: np.ndarray
    """Row n begins with ``vectors[n].flat``."""
    pool: np.ndarray
    """All their memory, with what a load may overhang."""


class VectorSpace(Recorder):
    """How the blocks of a partition are held during a solve. This class holds them as they are, with no ghosts.

    Its sums are this rank's parts, which the caller adds up with ``engine.reduce``. No method is collective.
    """

    unused_entries = 0
    """How many come first in a stored vector, before the one that should start a cache line."""

    def __init__(self, engine: Engine, partition: Partition, dtype: np.dtype) -> None:
        super().__init__(engine)
        self.partition = partition
        self.dtype = dtype
        self.eps = float(np.finfo(dtype).eps)
        self.shape: tuple[int, ...] = partition.local_shape

    def vectors(self, count: int, padding: int | None = None) -> list[Vector]:
        """Zeros, in one array, with ``padding`` entries between them. A SIMD load may overhang either end."""
        return self.stack(count, padding).vectors

    def stack(self, count: int, padding: int | None = None, *, untouched: bool = False) -> Stack:
        """The same, and the array too. If ``untouched``, a vector takes up no memory until it is first used."""
        length, itemsize = ceil_divide(math.prod(self.shape), LANES) * LANES, self.dtype.itemsize
        if padding is None:
            padding = (_SHIFT - length * itemsize) % _PAGE // itemsize
        stride = length + (padding or self.unused_entries)
        pool = self.engine.zeros([count * stride + 4 * LANES], self.dtype, untouched=untouched)
        return self._cut(pool, count, stride)

    def stack_inside(self, other: Stack) -> Stack:
        """As many vectors, in the memory of a stack of more precision. Clear them before and after their use."""
        return self._cut(other.pool.view(self.dtype), *other.rows.view(self.dtype).shape)

    def _cut(self, pool: np.ndarray, count: int, stride: int) -> Stack:
        size = math.prod(self.shape)
        length = ceil_divide(size, LANES) * LANES
        starts = [2 * LANES + n * stride for n in range(count)]
        vectors = [
            Vector(pool[at - self.unused_entries :][:size].reshape(self.shape), pool[at:][:length]) for at in starts
        ]
        return Stack(vectors, pool[2 * LANES :][: count * stride].reshape(count, stride), pool)

    def in_single_precision(self: Space) -> Space:
        """A space in single precision, in whose vectors each entry has the same index as in this one's."""
        new = copy.copy(self)
        VectorSpace.__init__(new, self.engine, self.partition, np.dtype(np.float32))
        new.shape = self.shape
        return new

    def ghosts(self, stored: np.ndarray) -> list[np.ndarray]:
        """Views of all the entries of a stored vector that an exchange can fill."""
        return []

    def copy_in(self, block: np.ndarray, stored: np.ndarray) -> float:
        """Copy a contiguous block into a stored vector. Return the sum of its squares."""
        self.engine.copy(block, stored)
        return sum_of_squares(block)

    def copy_out(self, stored: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Copy a stored vector into the block ``out``, or into a new one."""
        block = arrays.result_array(out, self.partition.local_shape, self.dtype)
        self.engine.copy(stored, block)
        return arrays.deliver(block, out)

    def dot(self, a: Vector, b: Vector) -> float:
        """``a . b``."""
        return self.over_vectors("dot", kernels.dot, a.flat, b.flat)

    def axpby(self, out: Vector, a: float, x: Vector, b: float, y: Vector) -> float:
        """``out = a x + b y``. Return ``out . out``."""
        return self.over_vectors("combine", kernels.axpby, out.flat, float(a), x.flat, float(b), y.flat)

    def copy(self, source: Vector, target: Vector) -> None:
        """``target = source``."""
        self.axpby(target, 1.0, source, 0.0, source)

    @recorded(sums=1, over_ranks=False)
    def over_vectors(self, verbs: Verbs, name: str, kernel: Callable[..., Any], *args: Any) -> None:
        """Do a `vector_work` now. Return the sum of what its parts do."""
        verbs.compute(vector_work(name, kernel, *args))


def vector_work(name: str, kernel: Callable[..., Any], *args: Any) -> Work:
    """``kernel(*args, first, last)``, over the SIMD vectors of its first argument, which is a `Vector.flat`."""
    return Work(name, kernel, args, over=range(len(args[0]) // LANES), cost_each=LANES)


def in_single(engine: Engine, values: np.ndarray) -> np.ndarray:
    """A copy in single precision, which a SIMD load may overhang. What is too large for that becomes infinite."""
    rounded = engine.zeros(values.shape, np.float32, untouched=True)
    with np.errstate(over="ignore"):
        rounded[...] = values
    return rounded


def sum_of_squares(array: np.ndarray) -> float:
    """The sum of the squares of a real array, in double precision."""
    return float(np.einsum("i,i", array.ravel(), array.ravel(), dtype=float))


def norm(engine: Engine, block: np.ndarray) -> float:
    """The 2-norm of the whole of which each rank has a block. Collective."""
    return math.sqrt(engine.sum(sum_of_squares(block)))


def largest(engine: Engine, block: np.ndarray) -> float:
    """The largest magnitude in it. Collective."""
    return engine.reduce([max(block.max(initial=0), -block.min(initial=0))], MPI.MAX).item()


def distinct_vectors(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A table of the distinct SIMD vectors among these, which it overwrites, and where in it each one is.

    On a regular grid there are few, and a pass then reads half a byte for each entry.
    """
    rows = values.reshape(-1, LANES)
    slots, index = np.zeros(2 ** min(2 * len(rows), 2**17).bit_length(), np.uint32), np.empty(len(rows), np.uint32)
    count = kernels.distinct_rows(rows.view(f"u{rows.itemsize}"), slots, index)
    return rows[:count].copy() if 2 * count < len(rows) else rows[:count], index
