"""`SparseOperator`: a distributed sparse matrix, as the solvers see it. `SparseOperator.store` sets it up:

1. Number the columns locally, and find out what to exchange with whom (``numbering.py``).
2. Find the diagonal, and the boundary rows: those that need a ghost. The others are the interior rows.
3. Renumber the rows, if the ordering or the variant asks for it.
4. Store them as the variant wants them. ``variants.py`` has the steps of a product.
5. Agree with the other ranks on what the solvers ask about the whole matrix.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import checks
from ..layout.partition import Partition
from ..linalg.product import Product
from ..linalg.space import Vector
from ..runtime.context import Context
from ..runtime.mpi import MPI
from . import kernels
from .numbering import Numbering
from .rows import CsrRows, cuthill_mckee
from .variants import VARIANTS


class SparseOperator:
    """An `Operator` whose rows are held as its ``variant`` wants them. Its methods are collective."""

    calls_user_code = False
    if_not_symmetric = "check that both triangles are there"
    space: Any

    def __init__(self, partition: Partition, dtype: np.dtype, variant: str, ordering: str) -> None:
        self._partition = partition
        self._dtype = dtype
        self._variant = variant
        self._ordering = ordering
        self.version = 0

    def store(self, context: Context, call: str, given: CsrRows) -> None:
        """Replace all the entries. ``given`` has global columns, and ``call`` is the name for messages."""
        with context.checking(call):
            values = checks.coefficient(given.values, "rows.data", given.values.shape, self._dtype).copy()

        # 1. Number the columns: this rank's own first, and then its ghosts.
        space = Numbering(
            context.engine, self._partition, self._dtype, given.columns, by_neighbour=self._variant != "original"
        )
        rows = CsrRows(given.starts, space.columns, values)
        del space.columns  # so that their memory goes with these rows

        # 2. Find the diagonal, and the boundary rows: those that need a ghost.
        diagonal = np.empty(space.count, self._dtype)
        boundary = np.empty(space.count, bool)
        rows_sum_to_zero = kernels.examine_rows(*rows, float(np.finfo(self._dtype).eps), diagonal, boundary)

        # 3. Renumber the rows, if the ordering or the variant asks for it.
        with context.checking(call):
            order = cuthill_mckee(rows) if self._ordering == "cuthill-mckee" else None
        if self._variant == "reordered":
            if order is None:
                order = np.arange(space.count, dtype=np.uint32)
            order = order[np.argsort(boundary[order], kind="stable")]  # the interior rows first
        if order is not None:
            new_index = space.reorder(order)
            rows = rows.reordered(order, new_index)
            boundary = boundary[order]

        # 4. Store them.
        self.space = space
        self.rows = VARIANTS[self._variant](rows, boundary)
        self._diagonal = diagonal.reshape(self._partition.local_shape)

        # 5. If all rows sum to zero, a constant vector is in the null space.
        all_sum_to_zero, least = context.engine.reduce([rows_sum_to_zero, diagonal.min(initial=np.inf)], MPI.MIN)
        self.singular = bool(all_sum_to_zero) and all(self._partition.shape)
        self.least_diagonal: float | None = float(least)
        self.version += 1

    def refresh(self, context: Context) -> None:
        """Do nothing, as the entries change only in `store`, which works out all that follows from them."""

    def bind(self, source: Vector, target: Vector) -> Product:
        """The product ``target = A source``, ready to be run many times."""
        x = source.stored
        exchange = self.space.exchange(x)
        interior, boundary = self.rows.works(x, target.stored)
        return Product(self.space.engine, exchange, self.space.ghosts(x), interior, boundary)

    def diagonal(self) -> np.ndarray:
        """This rank's block of the diagonal, in the caller's order. Not collective."""
        return self._diagonal

    def is_symmetric(self) -> None:
        """None, for unknown: the entries of the transpose may lie on other ranks. Not collective."""
        return None
