"""The finest level: the user's operator and near-null vectors, as blocks. All that is here is collective."""

from __future__ import annotations

import math

import numpy as np

from ..linalg import scipy_forms
from ..linalg.operator import Operator, first_index, symmetry_tolerance, zeros_on_diagonal
from ..linalg.product import BlockProduct
from ..linalg.space import VectorSpace, largest, norm
from ..runtime.context import Context
from ..sparse.ellpack import SlicedEllpack
from ..sparse.operator import SparseOperator
from ..sparse.rows import checked_rows
from .coarsening import Equations
from .matrix import BlockMatrix, Nodes, starts_of
from .matrix_kernels import Pattern

NOISE = 16
"""Times the operator's round-off."""
DOMINANT = 0.01
"""A row whose couplings come to less than this share of its diagonal is held, as by a penalty."""


class Finest:
    """An operator's present entries, in nodes of ``size`` unknowns. A row whose diagonal is negative is negated.

    If a cut between ranks goes through a node, each part is filled up with empty rows, and is a node of its own.
    """

    def __init__(self, context: Context, A: Operator, size: int) -> None:
        self._engine = engine = context.engine
        partition, self._size = A.space.partition, size
        diagonal = np.broadcast_to(_checked_diagonal(context, A), partition.local_shape)
        self.signs = np.where(diagonal < 0, -1.0, 1.0).ravel()
        uncoupled = A.connectivity.uncoupled
        coupled = np.ones(diagonal.shape, bool) if uncoupled is None else ~uncoupled

        # Two things are learnt from products with random vectors. Those are the same after each update.
        multiply, random = BlockProduct(A), np.random.default_rng(engine.rank)
        u, v = (coupled * (2 * random.random(diagonal.shape) - 1) for _ in range(2))
        divisors = np.where(diagonal == 0, np.inf, diagonal).astype(float, copy=False)  # an empty row counts as zero
        self.symmetric = _is_symmetric(A, divisors, u, v, multiply)
        self.response = multiply(u) / divisors
        """``inverse(D) A u``, which changes with the ratios between a row's entries, as P does."""
        self.noise = NOISE * A.round_off
        """The share of its mass below which a coarse pivot or eigenvalue is zero."""

        first_rows = starts_of(partition.lengths.prod(axis=1))
        counts = np.where(np.diff(first_rows) > 0, -(-first_rows[1:] // size) - first_rows[:-1] // size, 0)
        edges, self._nodes = starts_of(counts), int(counts[engine.rank])
        before = int(first_rows[engine.rank] % size) if diagonal.size else 0
        self.rows = slice(before, before + diagonal.size)
        """Where the operator's rows are, among the unknowns of this rank's nodes."""
        self._diagonal = self._padded(np.abs(diagonal, dtype=float).ravel())
        self.coupled = self._padded(coupled.ravel()).ravel()
        """1 for each unknown, but 0 if its row has only a diagonal. Its column then changes no eigenvalue."""
        self.sparse = _as_sparse(context, A)
        self.matrix = self._as_blocks(self.sparse, edges)

    def _padded(self, own: np.ndarray) -> np.ndarray:
        """An array with an entry for each of the operator's rows, as (node, unknown, ...). Not collective."""
        padded = np.zeros((self._nodes * self._size, *own.shape[1:]))
        padded[self.rows] = own
        return padded.reshape(self._nodes, self._size, *own.shape[1:])

    def equations(self, B: np.ndarray) -> Equations:
        """With the B of `near_null`. Not collective."""
        mass = np.einsum("np,npm->nm", self._diagonal, B * B)
        return Equations(self.matrix, self._diagonal[:, :, None] * np.eye(self._size), B, mass.sum(axis=1), mass)

    def near_null(self, given: np.ndarray | None) -> np.ndarray:
        """B, as (node, unknown, vector): orthonormal vectors that span the given ones, and are zero in the held rows.

        By default there is a vector for each unknown of a node, which is constant in that one.
        """
        sizes, is_free = self.sparse.row_sizes(), self.coupled[self.rows] > 0
        if sizes is not None:
            is_free &= (2 * sizes > (1 + DOMINANT) * np.abs(self.sparse.diagonal())).ravel()
        if given is None:
            return np.eye(self._size) * self._padded(is_free)[:, :, None]
        basis, count = given.copy(), 0
        for vector in basis:
            vector /= largest(self._engine, vector) or 1  # so that its squares stay in range
            before, earlier = norm(self._engine, vector), basis[:count]
            for _ in range(2):  # Gram and Schmidt's step. The second takes out what rounding has left
                vector -= np.einsum("m,mi", self._engine.reduce(np.einsum("mi,i", earlier, vector)), earlier)
            if (after := norm(self._engine, vector)) > 1e-12 * before:
                basis[count] = vector / after
                count += 1
        if not count:
            raise Context.agreed(ValueError("AMG: near_null holds only zeros"))
        return self._padded((basis[:count] * is_free).T)

    def _as_blocks(self, A: SparseOperator, edges: np.ndarray) -> BlockMatrix:
        size, space, (starts, columns, values) = self._size, A.space, A.rows.compressed()
        columns, values = columns.view(np.int32), values.astype(float, copy=False)
        if (self.signs < 0).any():
            values *= np.repeat(self.signs, np.diff(starts))

        names = np.empty(space.shape, np.int64)  # each row's and each ghost's global index, with the filling counted
        names[: space.count] = size * edges[self._engine.rank] + np.arange(self.rows.start, self.rows.stop)
        self._engine.move(space.exchange(names))
        ghosts, outside = names[space.count :], np.flatnonzero(columns >= space.count)
        nodes = Nodes(self._engine, edges, ghosts // size)
        ghost_columns = (size * nodes.to_local(ghosts // size) + ghosts % size)[columns[outside] - space.count]
        columns += self.rows.start
        columns[outside] = ghost_columns
        starts = np.pad(starts.astype(np.int64), (self.rows.start, size * nodes.own - self.rows.stop), "edge")
        if size > 1 and len(values):
            from scipy.sparse import csr_array

            rows = csr_array((values, columns, starts), (size * nodes.own, size * nodes.known))
            blocks = rows.tobsr((size, size))
            starts, columns, values = blocks.indptr.astype(np.int64), blocks.indices.astype(np.int32), blocks.data
        return BlockMatrix(edges, nodes, Pattern(starts[: nodes.own + 1], columns), values.reshape(-1, size, size))


def places_in(space: VectorSpace) -> np.ndarray:
    """For each of this rank's rows, its place in a stored vector. Not collective."""
    (vector,) = space.vectors(1)
    places = np.arange(math.prod(space.shape)).reshape(space.shape)
    found = np.zeros(math.prod(space.partition.local_shape), np.uint32)
    for part in places & 0xFFFF, places & ~0xFFFF:  # each is exact in single precision
        vector.stored[...] = part
        found += space.copy_out(vector.stored).astype(np.uint32).ravel()
    return found


def _is_symmetric(A: Operator, diagonal: np.ndarray, u: np.ndarray, v: np.ndarray, multiply: BlockProduct) -> bool:
    """Whether ``u . S v = v . S u`` for random u and v, where S is A scaled on both sides to a diagonal of ones."""
    engine, roots = A.space.engine, np.sqrt(np.abs(diagonal))
    s_u, s_v = (np.sign(diagonal) * multiply(each / roots) / roots for each in (u, v))
    one_way, other_way = engine.reduce([np.sum(u * s_v), np.sum(v * s_u)])
    tolerance = 10 * symmetry_tolerance(A.space.dtype)
    return bool(abs(one_way - other_way) <= tolerance * max(norm(engine, s_u), abs(one_way)))


def _as_sparse(context: Context, A: Operator) -> SparseOperator:
    """A itself if it is one, in sliced ELLPACK and in the caller's order; or else a copy."""
    if isinstance(A, SparseOperator) and isinstance(A.rows, SlicedEllpack) and A.space.order is None:
        return A
    partition, entries = A.space.partition, A.entries()
    assert entries is not None
    copy = SparseOperator(partition, np.dtype(float), "auto", "natural")
    copy.store(context, "AMG", checked_rows(scipy_forms.own_rows(entries, partition), partition))
    return copy


def _checked_diagonal(context: Context, A: Operator) -> np.ndarray:
    diagonal, partition, zeros = A.diagonal(), A.space.partition, zeros_on_diagonal(A)
    assert diagonal is not None
    with context.checking("AMG", agree=True):
        if zeros.any():
            raise ValueError(
                f"A has a zero on its diagonal at index {first_index(zeros, partition)}, counted from 0, which the "
                "sweeps would divide by. For a saddle point, such as Stokes's equations, use MINRES or GMRES with a "
                "function that applies an AMG's cycle to the definite block; or else try GMRES(A, 'ilu')"
            )
    return diagonal
