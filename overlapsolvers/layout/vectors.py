"""Work vectors, in whatever storage an operator multiplies fastest, and passes over them.

A pass takes a vector as one flat run, ghosts and padding included. Those are zero in a product's target, and so in
residuals; and every dot product has such a vector in it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..runtime.engine import Engine, Work, span
from ..runtime.simd import LANES
from ..runtime.transfers import Exchange
from . import arrays
from . import vector_kernels as kernels
from .layout import Layout

_PAGE, _SHIFT = 4096, 576  # bytes. By default each vector starts nine cache lines further into a page than the last


class Vector(NamedTuple):
    stored: np.ndarray
    """As its `Storage` shapes it."""
    flat: np.ndarray
    """The same memory, from a cache line on, in a whole number of SIMD vectors."""


class Storage:
    """How a block is held during a solve. This one holds it as it is."""

    lead = 0
    """The entry that should start a cache line. Those before it are never used."""

    def __init__(self, layout: Layout, dtype: np.dtype) -> None:
        self.layout, self.dtype, self.engine = layout, dtype, layout.runtime._engine
        self.shape: tuple[int, ...] = layout.local_shape

    def allocate(self) -> np.ndarray:
        return self.vectors(1)[0].stored

    def vectors(self, count: int, padding: int | None = None) -> list[Vector]:
        """Zeros, in one array, with ``padding`` entries between them. A SIMD load may overhang either end."""
        size, itemsize = math.prod(self.shape), self.dtype.itemsize
        length = -(-size // LANES) * LANES
        stride = length + ((_SHIFT - length * itemsize) % _PAGE // itemsize if padding is None else padding)
        stride += self.lead * (stride == length)
        pool = self.engine.zeros([count * stride + 4 * LANES], self.dtype)
        starts = [2 * LANES + n * stride for n in range(count)]
        return [Vector(pool[at - self.lead :][:size].reshape(self.shape), pool[at:][:length]) for at in starts]

    def clear(self, stored: np.ndarray) -> None:
        def run(part: int, parts: int, slot: int) -> None:
            stored[slice(*span(len(stored), part, parts))] = 0

        self.engine.compute(Work("clear", run, stored.size / 2))

    def split(self, block: np.ndarray, stored: np.ndarray) -> float:
        """Copy a clean block in. Return this rank's sum of squares."""
        self.engine.copy(block, stored)
        return squares(block)

    def merge(self, stored: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Copy a block out, into ``out`` or a new array."""
        block = arrays.direct(out, self.layout.local_shape, self.dtype)
        self.engine.copy(stored, block)
        return arrays.deliver(block, out)


def squares(block: np.ndarray) -> float:
    return float(np.einsum("i,i", block.ravel(), block.ravel(), dtype=float))


@dataclass(frozen=True)
class Product:
    """``target = A source``: the rows that need no ghost hide the exchange. Returns this rank's ``source . target``."""

    engine: Engine
    exchange: Exchange
    interior: Work | None
    boundary: Work

    def __call__(self) -> float:
        if self.interior is None:
            self.engine.move(self.exchange)
            return sum(self.engine.compute(self.boundary))
        self.engine.start(self.exchange, self.interior.cost)
        parts = self.engine.compute(self.interior)
        self.engine.finish(self.exchange)
        return sum(parts + self.engine.compute(self.boundary))


def multiplier(
    storage: Storage, plan: Callable[[np.ndarray, np.ndarray], Product]
) -> Callable[[np.ndarray], np.ndarray]:
    """A product as a function of clean blocks."""
    source, target = (vector.stored for vector in storage.vectors(2))
    product = plan(source, target)

    def multiply(block: np.ndarray) -> np.ndarray:
        storage.split(block, source)
        product()
        return storage.merge(target)

    return multiply


def over(engine: Engine, name: str, kernel: Callable[..., Any], first: np.ndarray, *others: Any) -> list[Any]:
    """What ``kernel(first, *others, start, stop)`` returns for each thread's range of SIMD vectors."""
    count = len(first) // LANES

    def run(part: int, parts: int, slot: int) -> Any:
        return kernel(first, *others, *span(count, part, parts))

    return engine.compute(Work(name, run, len(first)))


def dot(engine: Engine, a: Vector, b: Vector) -> float:
    """This rank's part."""
    return sum(over(engine, "dot", kernels.dot, a.flat, b.flat))


def combine(engine: Engine, out: Vector, a: float, x: Vector, b: float, y: Vector) -> float:
    """``out = a x + b y``. Returns this rank's sum of its squares."""
    return sum(over(engine, "combine", kernels.combine, out.flat, a, x.flat, b, y.flat))


def shared(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A table of the distinct SIMD vectors among these, which it overwrites, and where in it each one is.

    On a regular grid there are few, and a pass then reads half a byte for each entry.
    """
    rows = values.reshape(-1, LANES)
    slots, index = np.zeros(2 ** min(2 * len(rows), 2**17).bit_length(), np.uint32), np.empty(len(rows), np.uint32)
    count = kernels.share(rows.view(f"u{rows.itemsize}"), slots, index)
    return rows[:count].copy() if 2 * count < len(rows) else rows[:count], index
