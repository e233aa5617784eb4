"""Moving an array between two sets of boxes, in chunks: pack, exchange, and unpack with any transposition."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from .. import boxes
from ..boxes import Box
from ..runtime.engine import Chunk, Engine
from ..runtime.transport.transfers import Exchange, Message
from ..runtime.work import Work
from . import arrays
from .copy_kernels import copy_boxes
from .partition import Partition

CHUNK_BYTES = 2**21
"""Of each rank's block, so that a chunk's buffers stay in cache."""
MESSAGE_BYTES = 2**17
"""With many ranks, chunks grow until each message is this long."""
TILE = 16

_WORDS = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64, 16: np.complex128}


class Piece(NamedTuple):
    """A box, and where its points stand in a flat array."""

    box: Box
    offset: int
    strides: tuple[int, ...]

    @classmethod
    def packed(cls, box: Box, offset: int = 0) -> Piece:
        lengths = boxes.extents(box)
        return cls(box, offset, tuple(math.prod(lengths[axis + 1 :]) for axis in range(len(box))))

    def place(self, box: Box) -> int:
        return self.offset + sum(
            (a[0] - b[0]) * stride for a, b, stride in zip(box, self.box, self.strides, strict=True)
        )


Pieces = Callable[[int], Sequence[Piece]]
"""For a rank, the boxes that it holds."""


def blocks_of(partition: Partition) -> Pieces:
    """Each rank holds its own block, in C order."""
    return lambda rank: [Piece.packed(partition.box_of(rank))]


def between_blocks(engine: Engine, source: Partition, target: Partition, dtype: DTypeLike) -> AllToAll:
    """The move of an array between two partitions of one shape."""
    largest = max(source.largest_block, target.largest_block)
    return AllToAll(engine, blocks_of(source), blocks_of(target), largest, np.dtype(dtype).itemsize, {})


class _Copies:
    """Boxes to copy from one flat array to another."""

    def __init__(self, name: str, tile: int) -> None:
        self.name, self._tile = name, tile
        self._items: list[tuple[Box, Piece, Piece]] = []
        self._tables: dict[tuple[int, int], np.ndarray] = {}
        self.size = 0

    def add(self, box: Box, source: Piece, target: Piece) -> None:
        self._items.append((box, source, target))
        self.size += boxes.volume(box)

    def work(self, source: np.ndarray, target: np.ndarray) -> Work:
        def run(part: int, parts: int, slot: int) -> None:
            if (part, parts) not in self._tables:
                rows = [_table_row(boxes.cut(box, part, parts), *ends) for box, *ends in self._items]
                self._tables[part, parts] = np.array(rows, np.int64)
            copy_boxes(arrays.frozen(source), target, self._tables[part, parts], self._tile)

        return Work(self.name, run, 2 * self.size)


def _table_row(box: Box, source: Piece, target: Piece) -> list[int]:
    axes = [axis for axis in zip(boxes.extents(box), source.strides, target.strides, strict=True) if axis[0] != 1]
    axes.sort(key=lambda axis: -axis[2])
    axes[:-1] = sorted(axes[:-1], key=lambda axis: -axis[1])
    extents, reads, writes = zip(*[(1, 1, 1)] * (3 - len(axes)), *axes, strict=True)
    return [*extents, source.place(box), *reads, target.place(box), *writes]


class AllToAll:
    """Moves each point from the rank whose ``sources(rank)`` hold it, to the one whose ``targets(rank)`` do.

    ``largest`` is the most points that any rank holds. Only two chunks' buffers are kept.
    """

    def __init__(
        self,
        engine: Engine,
        sources: Pieces,
        targets: Pieces,
        largest: int,
        itemsize: int,
        tuning: dict[str, int],
    ) -> None:
        self._engine, self._word = engine, np.dtype(_WORDS[itemsize])
        me, size = engine.rank, engine.size
        chunk_bytes = tuning.get("chunk", max(CHUNK_BYTES, size * MESSAGE_BYTES))
        count = 1 if size == 1 else min(max(-(-largest * itemsize // chunk_bytes), 1), 4096)
        copies = functools.partial(_Copies, tile=tuning.get("tile", TILE))
        self._steps = [(copies("pack"), copies("transpose"), copies("transpose")) for _ in range(count)]
        ends: list[tuple[list[tuple[int, int]], ...]] = [([], []) for _ in range(count)]

        mine = sources(me), targets(me)
        for rank in (*range(me, size), *range(me)):
            outgoing = _common(mine[0], targets(rank))
            incoming = [] if rank == me else _common(sources(rank), mine[1])
            for n, (pack, keep, unpack) in enumerate(self._steps if outgoing or incoming else ()):
                for box, source, target in outgoing:
                    if not boxes.volume(part := boxes.cut(box, n, count)):
                        continue
                    if rank == me:
                        keep.add(part, source, target)
                    else:
                        pack.add(part, source, Piece.packed(part, pack.size))
                for box, _, target in incoming:
                    if boxes.volume(part := boxes.cut(box, n, count)):
                        unpack.add(part, Piece.packed(part, unpack.size), target)
                ends[n][0].append((rank, pack.size))
                ends[n][1].append((rank, unpack.size))

        longest = [max(step[side].size for step in self._steps) for side in (0, 2)]
        self._buffers = [[engine.zeros([length], self._word) for length in longest] for _ in range(min(count, 2))]
        self._exchanges = [Exchange(*map(_messages, self._buffers[n % 2], ends[n])) for n in range(count)]

    def run(self, source: np.ndarray, target: np.ndarray) -> None:
        """Both are contiguous, and do not overlap."""
        engine = self._engine
        source, target = (array.reshape(-1).view(self._word) for array in (source, target))

        def chunk(n: int) -> Chunk:
            (pack, keep, unpack), (outgoing, incoming) = self._steps[n], self._buffers[n % 2]
            engine.compute(pack.work(source, outgoing))
            yield [self._exchanges[n]]
            engine.compute(keep.work(source, target))
            engine.compute(unpack.work(incoming, target))

        count = len(self._steps)
        chunk_cost = 2 * sum(copies.size for copies in self._steps[0])
        engine.pipeline(map(chunk, range(count)), hidden_behind=chunk_cost if count > 1 else 0)


def _common(sources: Sequence[Piece], targets: Sequence[Piece]) -> list[tuple[Box, Piece, Piece]]:
    return [(box, a, b) for a in sources for b in targets if boxes.volume(box := boxes.intersect(a.box, b.box))]


def _messages(buffer: np.ndarray, ends: list[tuple[int, int]]) -> list[Message]:
    starts = [0, *(end for _, end in ends)]
    return [(rank, buffer[start:end]) for start, (rank, end) in zip(starts, ends, strict=False)]
