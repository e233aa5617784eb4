"""`SparseOperator`: a matrix in compressed rows, as the solvers see it."""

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
from .rows import Rows, cuthill_mckee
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

    def store(self, context: Context, call: str, given: Rows) -> None:
        """Replace all the entries. ``given`` has global columns, and ``call`` is the name for messages."""
        with context.checking(call):
            values = checks.coefficient(given.values, "rows.data", given.values.shape, self._dtype).copy()

        # 1. Number the columns: this rank's own first, and then its ghosts.
        space = Numbering(
            context.engine, self._partition, self._dtype, given.columns, by_neighbour=self._variant != "original"
        )
        rows = Rows(given.starts, space.columns, values)
        del space.columns

        # 2. Find the diagonal, and the boundary rows: those that need a ghost.
        diagonal, boundary = np.empty(space.count, self._dtype), np.empty(space.count, bool)
        rows_sum_to_zero = kernels.examine_rows(*rows, float(np.finfo(self._dtype).eps), diagonal, boundary)

        # 3. Renumber the rows, if the ordering or the variant asks for it.
        with context.checking(call):
            order = cuthill_mckee(rows) if self._ordering == "cuthill-mckee" else None
        if self._variant == "reordered":
            order = np.arange(space.count, dtype=np.uint32) if order is None else order
            order = order[np.argsort(boundary[order], kind="stable")]
        if order is not None:
            rows = rows.reordered(order, space.reorder(order))
            boundary = boundary[order]

        self.space = space
        self.rows = VARIANTS[self._variant](rows, boundary)
        self._diagonal = diagonal.reshape(self._partition.local_shape)
        all_sum_to_zero, least = context.engine.reduce([rows_sum_to_zero, diagonal.min(initial=np.inf)], MPI.MIN)
        self.singular = bool(all_sum_to_zero) and all(self._partition.shape)
        self.least_diagonal: float | None = float(least)
        self.version += 1

    def refresh(self, context: Context) -> None:
        """All was found out when the entries were stored."""

    def bind(self, source: Vector, target: Vector) -> Product:
        space, x = self.space, source.stored
        return Product(space.engine, space.exchange(x), space.ghosts(x), *self.rows.works(x, target.stored))

    def diagonal(self) -> np.ndarray:
        return self._diagonal

    def is_symmetric(self) -> None:
        return None
