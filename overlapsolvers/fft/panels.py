"""The outer transposes of the six steps: between the caller's blocks and narrow panels of whole columns."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..boxes import span
from ..layout.partition import Partition
from ..runtime.transport.transfers import Exchange
from ..runtime.work import Work
from . import kernels

IN_FLIGHT = 3
_HUGE_PAGE = 2**21

Columns = Callable[[int], tuple[np.ndarray, np.ndarray]]
"""For a chunk, every rank's first and last column."""


class Ring:
    """Buffers for the chunks in flight. All steps share them, so that they are few and stay in cache.

    They are cut from large arrays, which get huge pages: a transpose steps to a new small page every few rows.
    """

    def __init__(self, dtype: np.dtype) -> None:
        self._buffers: dict[tuple[str, int], np.ndarray] = {}
        self._free = np.empty(0, dtype)

    def take(self, name: str, chunk: int, size: int) -> np.ndarray:
        key = name, chunk % IN_FLIGHT
        if key not in self._buffers or len(self._buffers[key]) < size:
            room = (size + size // 16 + 47) // 16 * 16  # a little spare, and a whole vector past the end
            if len(self._free) < room:
                self._free = self._fresh(room)
            self._buffers[key], self._free = self._free[:room], self._free[room:]
        return self._buffers[key][:size]

    def _fresh(self, room: int) -> np.ndarray:
        nbytes = room * self._free.itemsize
        if nbytes < _HUGE_PAGE // 16:
            return np.zeros(room, self._free.dtype)
        raw = np.zeros(nbytes + 3 * _HUGE_PAGE, np.uint8)
        return raw[-raw.ctypes.data % _HUGE_PAGE :][: (nbytes // _HUGE_PAGE + 2) * _HUGE_PAGE].view(self._free.dtype)


class _Chunk(NamedTuple):
    column: int
    panel: np.ndarray
    filled: int
    staging: np.ndarray
    table: np.ndarray
    inward: Exchange
    outward: Exchange


class Panels:
    """A vector in any blocks, seen as a matrix of ``shape``, which may be longer: the rest is zero.

    A panel is all rows of a few columns. What any block holds of it is one run of the panel, even if the block starts
    in mid-row, so messages arrive in place. ``parts`` is 2 for complex numbers, and 1 for real ones.
    """

    def __init__(
        self,
        partition: Partition,
        shape: tuple[int, int],
        parts: int,
        columns: Columns,
        chunks: int,
        ring: Ring,
        name: str,
    ) -> None:
        me = partition.rank
        self._width = parts * shape[1]
        starts, stops = parts * partition.table[:, 0].T
        self._start = int(starts[me])
        self._rows = self._start // self._width, -(-int(stops[me]) // self._width)
        self.chunks: list[_Chunk] = []
        for n in range(chunks):
            first, last = (parts * ends for ends in columns(n))
            panel = ring.take(name, n, shape[0] * (last[me] - first[me]))
            low, high = (self._position(at, first[me], last[me]) for at in (starts, stops))
            mine = [(rank, panel[low[rank] : high[rank]]) for rank in np.flatnonzero(high > low).tolist() if rank != me]

            low, high = (self._position(at[me], first, last) for at in (starts, stops))
            away = np.arange(len(first)) != me
            sizes = (high - low) * away
            offsets = np.cumsum(sizes) - sizes
            staging = ring.take(f"{name} staging", n, sizes.sum())
            theirs = [(rank, staging[offsets[rank] :][: sizes[rank]]) for rank in np.flatnonzero(sizes).tolist()]

            table = np.stack([first, last, away, (offsets - low) * away], axis=1)[high > low]
            filled = self._position(parts * partition.shape[0], first[me], last[me])
            exchanges = Exchange(theirs, mine), Exchange(mine, theirs)
            panel = panel.reshape(shape[0], last[me] - first[me])
            self.chunks.append(_Chunk(int(first[me]) // parts, panel, int(filled), staging, table, *exchanges))

    def _position(self, index: np.ndarray | int, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """How many entries of a panel come before this index of the vector."""
        return index // self._width * (last - first) + np.clip(index % self._width - first, 0, last - first)

    def pack(self, block: np.ndarray, n: int) -> Work:
        """What comes before the inward exchange."""
        chunk = self.chunks[n]
        chunk.panel.reshape(-1)[chunk.filled :] = 0
        return self._work("pack", block, chunk, False)

    def unpack(self, block: np.ndarray, n: int) -> Work:
        """What comes after the outward exchange."""
        return self._work("unpack", block, self.chunks[n], True)

    def _work(self, name: str, block: np.ndarray, chunk: _Chunk, backwards: bool) -> Work:
        (top, bottom), buffers = self._rows, (chunk.panel.reshape(-1), chunk.staging)

        def run(part: int, parts: int, slot: int) -> None:
            start, stop = span(bottom - top, part, parts)
            kernels.pack(block, self._start, self._width, (top + start, top + stop), chunk.table, buffers, backwards)

        return Work(name, run, len(chunk.table) and 2 * len(block) / len(self.chunks))
