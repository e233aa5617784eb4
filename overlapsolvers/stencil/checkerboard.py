"""Blocks stored with their red and black points apart, and their halos, one colour at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..boxes import on_three_axes
from ..layout import arrays
from ..layout.ghosts import Route, routes
from ..layout.partition import Partition
from ..linalg.space import VectorSpace
from ..runtime.engine import Engine
from ..runtime.transport.transfers import Exchange, Message
from ..runtime.work import OverBoxes
from . import checkerboard_kernels as kernels

RED, BLACK = 0, 1
"""A point is red if the sum of its global indexes is even."""


class Checkerboard(VectorSpace):
    """The storage in which a sweep over one colour reads and writes with unit stride.

    Point ``(k, j, i)`` of a block stands at ``field[k + 1, colour, j + 1, i // 2 + 1]``, with one layer of
    ghosts all round. An axis that the partition lacks has length 1 and no ghosts.
    """

    unused_entries = 1

    def __init__(self, engine: Engine, partition: Partition, dtype: np.dtype) -> None:
        super().__init__(engine, partition, dtype)
        self.box = partition.local(partition.box)
        self.block_shape = nz, ny, nx = on_three_axes(partition.local_shape, 1)
        self.parity = sum(start for start, _ in partition.box) % 2
        """The colour of this block's first point."""
        self._ghosts = gz, gy, _ = on_three_axes([1] * partition.ndim, 0)
        vector = 32 // dtype.itemsize
        self.shape = (nz + 2 * gz, 2, ny + 2 * gy, -(-((nx + 1) // 2 + 2) // vector) * vector)
        self._routes = routes(partition, (1,) * partition.ndim)

    def copy_in(self, block: np.ndarray, field: np.ndarray) -> float:
        """Copy a clean block into a field. Return this rank's sum of squares."""
        return sum(self._copy(kernels.copy_in, arrays.frozen(block).reshape(self.block_shape), field))

    def copy_out(self, field: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Copy a field into ``out``, or into a new block."""
        block = arrays.direct(out, self.partition.local_shape, self.dtype)
        self._copy(kernels.copy_out, block.reshape(self.block_shape), field)
        return arrays.deliver(block, out)

    def _copy(self, kernel: Callable[..., Any], block: np.ndarray, field: np.ndarray) -> list[Any]:
        return self.engine.compute(OverBoxes("copy", kernel, (block, field, self.parity), [self.box], cost_each=2))

    def exchange(self, field: np.ndarray, *colours: int) -> Exchange:
        """The exchange that sends a field's points of these colours to the neighbours' ghosts."""
        sends, receives = self._routes
        return Exchange(
            [m for route in sends for c in colours for m in self._messages(field, route, c)],
            # Across a periodic edge of odd length, a point lands in a ghost of the other colour.
            [m for route in receives for c in colours for m in self._messages(field, route, (c + route.wrap) % 2)],
        )

    def ghosts(self, stored: np.ndarray) -> list[np.ndarray]:
        _, receives = self._routes
        messages = (self._messages(stored, route, colour) for route in receives for colour in (RED, BLACK))
        return [view for message in messages for _, view in message if view.size]

    def _messages(self, field: np.ndarray, route: Route, colour: int) -> list[Message]:
        """Views that cover the points of one colour in a route's box."""
        (k0, k1), (j0, j1), (i0, i1) = on_three_axes(route.box, (0, 1))
        gz, gy, _ = self._ghosts
        if not route.side[-1] and self.partition.box_of(route.rank)[-1] == self.partition.box[-1]:
            # Whole stored rows: a face of z is then contiguous, and needs no packing.
            return [(route.rank, field[k0 + gz : k1 + gz, colour, j0 + gy : j1 + gy])]
        views = []
        for k, j in itertools.product((k0, k0 + 1), (j0, j0 + 1)):
            i = i0 + (colour + self.parity + k + j + i0) % 2
            slots = slice(i // 2 + 1, i // 2 + 1 + len(range(i, i1, 2)))
            views.append((route.rank, field[k + gz : k1 + gz : 2, colour, j + gy : j1 + gy : 2, slots]))
        return views
