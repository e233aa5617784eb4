"""Blocks stored with their red and black points apart, and their halos, one colour at a time."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ..runtime.engine import Work
from ..runtime.transfers import Exchange, Message
from . import arrays, boxes
from . import checkerboard_kernels as kernels
from .boxes import Box
from .ghosts import Route, routes
from .layout import Layout
from .vectors import Storage

RED, BLACK = 0, 1
"""A point is red if the sum of its global indexes is even."""

T = TypeVar("T")


def lift(values: Sequence[T], filler: T) -> tuple[T, ...]:
    """Per-axis values as kernels see them: three axes, of which 1-D has only x, and 2-D lacks y."""
    *slow, x = values
    return (*slow, *[filler] * (2 - len(slow)), x)


@functools.lru_cache(maxsize=4096)
def _table(region: tuple[Box, ...], part: int, parts: int) -> np.ndarray:
    """A part's share of each box, as kernels take it: a row of three starts and stops."""
    shares = (boxes.cut(box, part, parts) for box in region)
    return np.array([lift(box, (0, 1)) for box in shares if boxes.volume(box)], np.int64).reshape(-1, 6)


def over_boxes(name: str, region: Sequence[Box], run: Callable[[np.ndarray], Any], each: float = 1) -> Work:
    """Work that calls ``run`` with a table of boxes: each part takes its share of every box.

    ``each`` is the cost of a point.
    """
    key = tuple(region)
    return Work(name, lambda part, parts, slot: run(_table(key, part, parts)), each * boxes.volume(*region))


class Checkerboard(Storage):
    """The storage in which a sweep over one colour reads and writes with unit stride.

    Point ``(k, j, i)`` of a block stands at ``field[k + 1, colour, j + 1, i // 2 + 1]``, with one layer of
    ghosts all round. An axis that the layout lacks has length 1 and no ghosts.
    """

    lead = 1

    def __init__(self, layout: Layout, dtype: np.dtype) -> None:
        super().__init__(layout, dtype)
        self.box = layout._local(layout._box)
        self.block_shape = nz, ny, nx = lift(layout.local_shape, 1)
        self.parity = sum(start for start, _ in layout._box) % 2
        """The colour of this block's first point."""
        self._ghosts = gz, gy, _ = lift([1] * layout.ndim, 0)
        vector = 32 // dtype.itemsize
        self.shape = (nz + 2 * gz, 2, ny + 2 * gy, -(-((nx + 1) // 2 + 2) // vector) * vector)
        self._routes = routes(layout, 1)

    def split(self, block: np.ndarray, field: np.ndarray) -> float:
        """Copy a clean block into a field. Return this rank's sum of squares."""
        return sum(self._copy(kernels.split, arrays.frozen(block).reshape(self.block_shape), field))

    def merge(self, field: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Copy a field into ``out``, or into a new block."""
        block = arrays.direct(out, self.layout.local_shape, self.dtype)
        self._copy(kernels.merge, block.reshape(self.block_shape), field)
        return arrays.deliver(block, out)

    def _copy(self, kernel: Callable[..., Any], block: np.ndarray, field: np.ndarray) -> list[Any]:
        return self.engine.compute(
            over_boxes("copy", [self.box], functools.partial(kernel, block, field, self.parity), 2)
        )

    def exchange(self, field: np.ndarray, *colours: int) -> Exchange:
        """The exchange that sends a field's points of these colours to the neighbours' ghosts."""
        sends, receives = self._routes
        return Exchange(
            self.engine.network,
            [m for route in sends for c in colours for m in self._messages(field, route, c)],
            # Across a periodic edge of odd length, a point lands in a ghost of the other colour.
            [m for route in receives for c in colours for m in self._messages(field, route, (c + route.wrap) % 2)],
        )

    def _messages(self, field: np.ndarray, route: Route, colour: int) -> list[Message]:
        """Views that cover the points of one colour in a route's box."""
        (k0, k1), (j0, j1), (i0, i1) = lift(route.box, (0, 1))
        gz, gy, _ = self._ghosts
        if not route.side[-1] and self.layout._box_of(route.rank)[-1] == self.layout._box[-1]:
            # Whole stored rows: a face of z is then contiguous, and needs no packing.
            return [(route.rank, field[k0 + gz : k1 + gz, colour, j0 + gy : j1 + gy])]
        views = []
        for k, j in itertools.product((k0, k0 + 1), (j0, j0 + 1)):
            i = i0 + (colour + self.parity + k + j + i0) % 2
            slots = slice(i // 2 + 1, i // 2 + 1 + len(range(i, i1, 2)))
            views.append((route.rank, field[k + gz : k1 + gz : 2, colour, j + gy : j1 + gy : 2, slots]))
        return views
