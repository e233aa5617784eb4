"""Whole lines by all-to-all: flatten the other axes, share the systems evenly, solve, and move back."""

from __future__ import annotations

import math

import numpy as np

from .. import boxes
from ..boxes import span
from ..layout.all_to_all import AllToAll, Piece, blocks_of
from ..layout.partition import Partition
from ..runtime.engine import Engine
from ..runtime.mpi import MPI
from .rows import Diagonals
from .shift import Shift


class WholeLines:
    """It holds a second copy of the right-hand side, as (row, system)."""

    def __init__(self, engine: Engine, partition: Partition, axis: int, dtype: np.dtype, batch: int) -> None:
        self._partition, self._axis, self._engine = partition, axis, engine
        self._cross = (*partition.shape[:axis], *partition.shape[axis + 1 :])
        first, last = span(math.prod(self._cross), partition.rank, partition.size)
        self._shape = 1, partition.shape[axis], last - first
        self._local = Shift(self._engine, self._shape, dtype, partition.periodic[axis], batch)
        self._moves: dict[int, tuple[AllToAll, AllToAll]] = {}
        self._lines: dict[np.dtype, np.ndarray] = {}
        self._coefficients: list[np.ndarray | None] = [None] * 3

    def factor(self, matrix: Diagonals, length: int) -> np.ndarray:
        """Returns the risk of each system in this rank's share of whole lines."""
        moved = [self._moved(n, c) for n, c in enumerate(matrix.kept)]
        return self._local.factor(Diagonals(moved, moved, all(c.shape[2] == 1 for c in moved)), length)

    def flags_of_block(self, flags: np.ndarray) -> np.ndarray:
        """From a flag for each system of this rank's share, one for each system of its block. Collective."""
        block = np.empty(self._partition.local_shape, bool)
        self._plans(1)[1].run(np.broadcast_to(flags, self._shape).copy(), block)
        return block.any(axis=self._axis).ravel()

    def solve(self, rhs: np.ndarray, x: np.ndarray) -> None:
        if x.dtype not in self._lines:
            self._lines[x.dtype] = self._engine.zeros(self._shape, x.dtype)
        (there, back), lines = self._plans(x.itemsize), self._lines[x.dtype]
        there.run(rhs, lines)
        self._local.solve(lines, lines)
        back.run(lines, x)

    def _moved(self, n: int, coefficient: np.ndarray) -> np.ndarray:
        """A coefficient on whole lines. One that is the same in all systems stays a single line."""
        partition, engine, axis = self._partition, self._engine, self._axis
        if not engine.reduce([coefficient.shape[0] * coefficient.shape[2] > 1])[0]:
            parts = 2 if coefficient.dtype.kind == "c" else 1
            bounds = np.full((2, partition.shape[axis], parts), -np.inf)
            if all(partition.local_shape):
                mine = coefficient.reshape(-1, 1).view(coefficient.real.dtype)
                bounds[:, partition.slices[axis]] = mine, -mine
            high, low = engine.reduce(bounds, MPI.MAX)
            if np.array_equal(high, -low):
                return high.astype(coefficient.real.dtype).view(coefficient.dtype).reshape(1, -1, 1)
        if (lines := self._coefficients[n]) is None:
            lines = self._coefficients[n] = engine.zeros(self._shape, coefficient.dtype)
        local = partition.local_shape
        shape = math.prod(local[:axis]), local[axis], math.prod(local[axis + 1 :])
        self._plans(lines.itemsize)[0].run(np.ascontiguousarray(np.broadcast_to(coefficient, shape)), lines)
        return lines

    def _plans(self, itemsize: int) -> tuple[AllToAll, AllToAll]:
        partition, axis, size = self._partition, self._axis, self._partition.size
        flat = Piece.packed(tuple((0, n) for n in self._cross))

        blocks = blocks_of(partition)

        def lines(rank: int) -> list[Piece]:
            start, stop = span(math.prod(self._cross), rank, size)
            strides = (*flat.strides[:axis], stop - start, *flat.strides[axis:])
            return [
                Piece((*box[:axis], (0, partition.shape[axis]), *box[axis:]), flat.place(box) - start, strides)
                for box in boxes.of_run(self._cross, start, stop)
            ]

        if itemsize not in self._moves:
            options: tuple[int, int, dict[str, int]] = partition.largest_block, itemsize, {}
            self._moves[itemsize] = (
                AllToAll(self._engine, blocks, lines, *options),
                AllToAll(self._engine, lines, blocks, *options),
            )
        return self._moves[itemsize]
