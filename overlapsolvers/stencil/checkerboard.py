"""Blocks stored with their red and black points apart, and their halos, one colour at a time.

A half-sweep takes every other point of a row. In the natural order it would waste half of each cache line and of each
SIMD vector. So each plane is stored as two half planes, one of each colour::

    natural order                red half        black half
    r0 b1 r2 b3 r4 b5            r0 r2 r4        b1 b3 b5
    b0 r1 b2 r3 b4 r5     ->     r1 r3 r5        b0 b2 b4

A *block* is a rank's array in the natural order, and a *field* is the same in this storage.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..boxes import on_three_axes
from ..layout import arrays
from ..layout.ghosts import Route, open_sides, routes
from ..layout.partition import Partition
from ..linalg.space import VectorSpace
from ..runtime.engine import Engine
from ..runtime.recorded import recorded
from ..runtime.transfers import Exchange, Message
from ..runtime.verbs import Verbs
from ..runtime.work import Work, expect
from . import checkerboard_kernels as kernels

RED, BLACK = 0, 1
"""A point is red if the sum of its global indexes is even."""


@functools.cache
def _expect_copies(dtype: np.dtype) -> None:
    """Every solve copies b in and x out, so a rank that is idle during the set-up may compile that."""
    block, field, boxes = np.zeros((0, 0, 0), dtype), np.zeros((0, 0, 0, 0), dtype), np.zeros((0, 6), np.int64)
    expect(kernels.copy_in, arrays.read_only(block), field, 0, boxes)
    expect(kernels.copy_out, block, field, 0, boxes)


class Checkerboard(VectorSpace):
    """The storage in which a sweep over one colour reads and writes with unit stride.

    Point ``(k, j, i)`` of a block stands at ``field[k + 1, colour, j + 1, i // 2 + 1]``, with one layer of
    ghosts all round. An axis that the partition lacks has length 1 and no ghosts.
    The constructor is not collective.
    """

    unused_entries = 1

    def __init__(self, engine: Engine, partition: Partition, dtype: np.dtype) -> None:
        super().__init__(engine, partition, dtype)
        self.box = partition.local(partition.box)
        self.block_shape = on_three_axes(partition.local_shape, 1)
        self.parity = sum(start for start, _ in partition.box) % 2
        """The colour of this block's first point."""
        self._ghost_layers = on_three_axes([1] * partition.ndim, 0)
        nz, ny, nx = self.block_shape
        gz, gy, _ = self._ghost_layers
        half_row = (nx + 1) // 2 + 2  # one colour's points, and a ghost at each end
        alignment = 32 // dtype.itemsize  # rows are padded to a multiple of 32 bytes
        self.shape = (nz + 2 * gz, 2, ny + 2 * gy, math.ceil(half_row / alignment) * alignment)
        self.period = nx if partition.periodic[-1] and nx == partition.shape[-1] else 0
        """The length of the rows, if each joins up with itself. The kernels fill those ghosts, and no exchange does."""
        self._routes = routes(partition, (1,) * partition.ndim)
        if self.period:
            sends, receives = ([route for route in each if not route.side[-1]] for each in self._routes)
            self._routes = sends, receives
        _expect_copies(dtype)

    def open_sides(self, depth: int) -> list[tuple[int, int]]:
        """A (low, high) pair for each axis: ``depth`` where an exchange fills ghosts, and else 0. Not collective."""
        *across, along = open_sides(self.partition, depth)
        return [*across, (0, 0) if self.period else along]

    def copy_in(self, block: np.ndarray, field: np.ndarray) -> float:
        """Copy a contiguous block of this dtype into a field. Return this rank's sum of squares. Not collective."""
        return self.copy_block(kernels.copy_in, arrays.read_only(block).reshape(self.block_shape), field)

    def copy_out(self, field: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Copy a field into ``out``, or into a new block. Not collective."""
        block = arrays.result_array(out, self.partition.local_shape, self.dtype)
        self.copy_block(kernels.copy_out, block.reshape(self.block_shape), field)
        return arrays.deliver(block, out)

    @recorded(sums=1, over_ranks=False)
    def copy_block(self, verbs: Verbs, kernel: Callable[..., Any], block: np.ndarray, field: np.ndarray) -> None:
        """`kernels.copy_in` or `kernels.copy_out`, for a contiguous block of this dtype and of ``block_shape``."""
        verbs.compute(Work("copy", kernel, (block, field, self.parity), over=[self.box], cost_each=2))

    def exchange(self, field: np.ndarray, *colours: int) -> Exchange:
        """The exchange that sends a field's points of these colours to the neighbours' ghosts. It is not started."""
        send_routes, receive_routes = self._routes
        sends: list[Message] = []
        for route in send_routes:
            for colour in colours:
                sends += self._messages(field, route, colour)
        receives: list[Message] = []
        for route in receive_routes:
            for colour in colours:
                # Across a periodic edge of odd length, a point lands in a ghost of the other colour.
                ghost_colour = (colour + route.wrap) % 2
                receives += self._messages(field, route, ghost_colour)
        return Exchange(sends, receives)

    def ghosts(self, stored: np.ndarray) -> list[np.ndarray]:
        """Views of all the ghosts of a field that an exchange fills. Not collective."""
        _, receive_routes = self._routes
        views = []
        for route in receive_routes:
            for colour in (RED, BLACK):
                views += [view for _, view in self._messages(stored, route, colour) if view.size]
        return views

    def _messages(self, field: np.ndarray, route: Route, colour: int) -> list[Message]:
        """Views that cover the points of one colour in a route's box."""
        (k0, k1), (j0, j1), (i0, i1) = on_three_axes(route.box, (0, 1))
        gz, gy, _ = self._ghost_layers
        face_of_x = route.side[-1] != 0
        if not face_of_x and self.partition.box_of(route.rank)[-1] == self.partition.box[-1]:
            # Both ranks store these rows alike, so they go whole. A face of z is then contiguous, and needs no packing.
            return [(route.rank, field[k0 + gz : k1 + gz, colour, j0 + gy : j1 + gy])]
        # A colour starts at the same i in every second row of every second plane, so four strided views cover it.
        views = []
        for k, j in itertools.product((k0, k0 + 1), (j0, j0 + 1)):
            first_i = i0 + (colour + self.parity + k + j + i0) % 2
            start = first_i // 2 + 1
            count = len(range(first_i, i1, 2))
            view = field[k + gz : k1 + gz : 2, colour, j + gy : j1 + gy : 2, start : start + count]
            views.append((route.rank, view))
        return views
