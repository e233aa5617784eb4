"""The cycle's matrices: scaled, rounded to single precision, and multiplied with their exchanges hidden."""

from __future__ import annotations

import copy
from collections.abc import Callable

import numpy as np

from ..jit.simd import LANES
from ..layout.partition import Partition
from ..runtime.verbs import Verbs
from ..runtime.work import Work
from ..sparse.ellpack import SlicedEllpack
from ..sparse.numbering import Numbering
from ..sparse.operator import SparseOperator
from . import kernels
from .kernels import SET, Operands
from .matrix import BlockMatrix

Step = Callable[[Verbs], None]
"""A product on fixed vectors. It is collective."""


def vector(length: int) -> np.ndarray:
    """Zeros, which a SIMD load may overhang at either end."""
    return np.zeros(length + 2 * LANES)[LANES:-LANES]


class RoundedBlocks:
    """``left A right``, where those two are block-diagonal, in compressed rows. Making it is collective."""

    def __init__(self, A: BlockMatrix, left: np.ndarray, right: np.ndarray) -> None:
        nodes, engine = A.nodes, A.nodes.engine
        count, height, width = A.values.shape
        self.room = width * nodes.known
        """What x needs, with its ghosts."""
        self._pattern, self._scratch = A.pattern, A.scratch([LANES])
        self._values = engine.zeros((count, width, height), np.float32, untouched=True)
        args = A.pattern, A.values, left, nodes.with_ghosts(right), A.scratch([2, height, width]), self._values
        A.over_rows("scale", kernels.scale, *args)
        self._row_cost = 2 + A.values.size / max(A.rows, 1) / 2

        needs_ghost = np.zeros(A.rows, bool)
        needs_ghost[A.pattern.starts.searchsorted(np.flatnonzero(A.pattern.columns >= nodes.own), "right") - 1] = True
        self._interior, self._boundary = (np.flatnonzero(each).astype(np.int32) for each in (~needs_ghost, needs_ghost))
        table = width * np.stack([nodes.edges[:-1], nodes.edges[1:]], axis=1)[:, None]
        partition = Partition((width * int(nodes.edges[-1]),), table, (False,), engine.rank)
        ghosts = (width * nodes.ghosts[:, None] + np.arange(width)).ravel()
        self._numbering = Numbering(engine, partition, np.dtype(float), ghosts, by_neighbour=True)

    def magnitudes(self) -> RoundedBlocks:
        """A copy with each entry's magnitude."""
        new = copy.copy(self)
        new._values = self._numbering.engine.zeros(self._values.shape, np.float32, untouched=True)
        np.abs(self._values, out=new._values)
        return new

    def bind(self, name: str, operands: Operands) -> Step:
        """`kernels.multiply`. The ghosts of x travel while it does the rows that need none."""
        args = self._pattern, self._values, operands, self._scratch
        interior, boundary = (
            Work(name, kernels.multiply, (*args, rows), over=range(len(rows)), cost_each=self._row_cost)
            for rows in (self._interior, self._boundary)
        )
        exchange = self._numbering.exchange(operands.x[: self.room])
        return lambda verbs: verbs.overlap(exchange, [interior], [boundary])


class RoundedSlices:
    """The same for a finest level of plain numbers, in its operator's own format, whose product is much faster."""

    def __init__(self, A: SparseOperator, left: np.ndarray, right: np.ndarray) -> None:
        assert isinstance(A.rows, SlicedEllpack)
        self._space, (self.room,) = A.space, A.space.shape
        of_rows, of_columns = vector(self.room), vector(self.room)
        of_rows[: len(left)], of_columns[: len(right)] = left.ravel(), right.ravel()
        A.space.engine.move(A.space.exchange(of_columns))
        self._slices = A.rows.scaled(A.space.engine, of_rows, of_columns)

    def magnitudes(self) -> RoundedSlices:
        """A copy with each entry's magnitude."""
        new = copy.copy(self)
        new._slices = self._slices.magnitudes()
        return new

    def bind(self, name: str, operands: Operands) -> Step:
        """As `RoundedBlocks.bind`, for any action but `ADD`."""
        x, rows = operands.x, self._space.count
        interior, boundary = self._slices.works(x, operands.y)
        exchange = self._space.exchange(x[: self.room])
        finish = Work(name, kernels.finish_rows, (operands,), over=range(rows * (operands.action != SET)))

        def step(verbs: Verbs) -> None:
            verbs.assign([(x[rows:], None)])  # a load may overhang into the ghosts, where an old NaN would count
            verbs.overlap(exchange, [interior], [boundary, finish])

        return step


RoundedMatrix = RoundedBlocks | RoundedSlices
