"""`SparseOperator`: a distributed sparse matrix, as the solvers see it. `SparseOperator.store` sets it up:

1. Number the columns locally, and find out what to exchange with whom (``numbering.py``).
2. Find the diagonal, and the boundary rows: those that need a ghost. The others are the interior rows. Find how the
   rows hang together.
3. Renumber the rows, if the ordering or the variant asks for it.
4. Store them as the variant wants them. ``variants.py`` has the steps of a product.
5. Agree with the other ranks on what the solvers ask about the whole matrix.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import checks
from ..layout import arrays
from ..layout.by_index import Delivery
from ..layout.partition import Partition
from ..linalg.connectivity import Connectivity, RowFlags, find_connectivity
from ..linalg.connectivity_kernels import join_rows
from ..linalg.operator import UNEVEN, ErrorBound, Operator, eps_of
from ..linalg.product import Product
from ..linalg.scipy_forms import Entries, global_indexes
from ..linalg.space import Vector
from ..runtime.context import Context
from ..runtime.mpi import MPI
from .numbering import Numbering
from .rows import CsrRows, cuthill_mckee
from .rows_kernels import RowFacts, examine_rows
from .variants import VARIANTS


class SparseOperator(Operator):
    """An `Operator` whose rows are held as its ``variant`` wants them. Its methods are collective."""

    if_not_symmetric = "use GMRES or BiCGStab. If it should be symmetric, check that both triangles are there"
    space: Any

    def __init__(self, partition: Partition, dtype: np.dtype, variant: str, ordering: str) -> None:
        self._partition = partition
        self._dtype = dtype
        self._variant = variant
        self._ordering = ordering
        self.round_off = float(np.finfo(dtype).eps)

    def store(self, context: Context, call: str, given: CsrRows) -> None:
        """Replace all the entries. ``given`` has global columns, and ``call`` is the name for messages."""
        with context.checking(call):
            values = checks.coefficient(given.values, "rows.data", given.values.shape, self._dtype)
        values = arrays.read_only(np.require(values, requirements=["C", "A"]))  # which may still be the caller's

        # 1. Number the columns: this rank's own first, and then its ghosts.
        space = Numbering(
            context.engine, self._partition, self._dtype, given.columns, by_neighbour=self._variant != "original"
        )
        rows = CsrRows(given.starts, space.columns, values)
        del space.columns  # so that their memory goes with these rows

        # 2. Find the diagonal, and the boundary rows: those that need a ghost.
        facts = RowFacts(
            np.empty(space.count, self._dtype), np.empty(space.count), *(np.empty(space.count, bool) for _ in range(3))
        )
        examine_rows(*rows, float(np.finfo(self._dtype).eps), facts)
        connectivity = _connectivity(space, rows, facts)
        boundary = facts.boundary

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
        self.rows = VARIANTS[self._variant](context.engine, rows, boundary)
        self.connectivity = connectivity
        shape = self._partition.local_shape
        self._diagonal = facts.diagonal.reshape(shape)

        # 5. Agree on the least diagonal, and on whether the rows that are not set aside differ much in size.
        uncoupled, empty, _ = connectivity
        sizes = facts.size.reshape(shape) / 2
        kept = True if uncoupled is None else ~uncoupled
        least_diagonal = self._diagonal.min(initial=np.inf, where=True if empty is None else ~empty)
        extremes = [least_diagonal, sizes.min(initial=np.inf, where=kept), -sizes.max(initial=0, where=kept)]
        extremes.append(np.count_nonzero(values > 0) == np.count_nonzero(self._diagonal > 0))
        least_diagonal, smallest, minus_largest, none_positive = context.engine.reduce(extremes, MPI.MIN).tolist()
        self._error_bound = ErrorBound(largest_diagonal=-minus_largest) if none_positive else ErrorBound()
        self.least_diagonal: float | None = least_diagonal
        self._row_sizes = np.where(kept, sizes, -minus_largest) if -minus_largest > UNEVEN * smallest else None
        self.rounded_to_singular = False
        if connectivity.sealed and self._dtype == np.float32:  # the rows as they were given may not sum to zero
            row_of = np.repeat(np.arange(space.count), np.diff(given.starts))
            sums = np.bincount(row_of, given.values, space.count).reshape(shape)
            self.rounded_to_singular = connectivity.sealed.any(np.abs(sums) > 8 * eps_of(given.values) * sizes)
        self.version += 1

    def bind(self, source: Vector, target: Vector) -> Callable[[], float]:
        """The product ``target = A source``, ready to be run many times."""
        x = source.stored
        exchange = self.space.exchange(x)
        interior, boundary = self.rows.works(x, target.stored)
        return Product(self.space.engine, exchange, self.space.ghosts(x), interior, boundary).multiply

    def diagonal(self) -> np.ndarray:
        """This rank's block of the diagonal, in the caller's order. Not collective."""
        return self._diagonal

    def row_sizes(self) -> np.ndarray | None:
        """Half of each row's ``sum(|a|)``, with the largest of those in the rows that are set aside. Not collective."""
        return self._row_sizes

    def error_bound(self) -> ErrorBound:
        """It has no condition, as the paths through the couplings may be of any length. Not collective."""
        return self._error_bound

    def entries(self) -> Entries:
        """Those of this rank's rows. Not collective."""
        starts, columns, values = self.rows.compressed()
        rows, present = np.repeat(np.arange(self.space.count), np.diff(starts)), values != 0
        rows, columns = self.space.as_given(rows[present], columns[present])
        return Entries(rows, columns, values[present])

    def rounded(self) -> SparseOperator:
        """A copy in single precision, for products alone. Not collective."""
        new = copy.copy(self)
        new.space, new.rows = self.space.in_single_precision(), self.rows.rounded(self.space.engine)
        return new

    def transposed(self, context: Context, sizes: np.ndarray) -> SparseOperator:
        """The transpose of the divided rows, in double precision. Each entry goes to its column's rank."""
        partition = self._partition
        rows, columns, values = self.entries()
        values = values / np.broadcast_to(sizes, partition.local_shape).ravel()[rows]
        global_rows = global_indexes(partition).ravel()[rows]
        delivery = Delivery(context.engine, partition, columns)
        rows, columns, values = delivery.places, delivery.to_owners(global_rows), delivery.to_owners(values)
        order = np.argsort(rows, kind="stable")
        starts = rows[order].searchsorted(np.arange(self.space.count + 1)).astype(np.uint32)
        transpose = SparseOperator(partition, np.dtype(float), "auto", "natural")
        transpose.store(context, "SparseMatrix", CsrRows(starts, columns[order], values[order]))
        return transpose


def _connectivity(space: Numbering, rows: CsrRows, facts: RowFacts) -> Connectivity:
    """How the rows hang together, before they are renumbered. Two are joined if either is coupled to the other."""
    parents = np.arange(space.count, dtype=np.int32)
    join_rows(parents, *rows)

    def links(own_names: np.ndarray) -> np.ndarray:
        names = np.empty(space.shape, np.int64)
        names[: space.count] = own_names
        space.engine.move(space.exchange(names))
        to_ghosts = np.flatnonzero(rows.columns >= space.count)
        to_ghosts = to_ghosts[rows.values[to_ghosts] != 0]
        their_rows = rows.starts.searchsorted(to_ghosts, side="right") - 1
        return np.stack([names[their_rows], names[rows.columns[to_ghosts]]])

    flags = (
        each.reshape(space.partition.local_shape) for each in (facts.coupled, facts.diagonal != 0, facts.sums_to_zero)
    )
    return find_connectivity(space.engine, space.partition, RowFlags(*flags), parents, links)
