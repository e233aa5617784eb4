"""Systems whose rows all sum to zero, such as the mean mode between Neumann walls.

Such a system is made regular by doubling one diagonal entry, which *pins* that unknown at zero if the right-hand side
is in range. So every method solves it among the others, and only these few lines get more work.

The pinned row's equation then follows from the others, weighted by the left null vector. So that row must have one of
the largest weights: in an upwind scheme they fall exponentially along the flow.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..errors import IncompatibleRHSError
from ..layout import arrays
from ..layout.layout import Layout, partition_of
from ..layout.neighbours import with_neighbours
from ..runtime.context import Context
from ..runtime.engine import Engine
from ..runtime.mpi import MPI
from ..runtime.runtime import Runtime, context_of
from ..runtime.transport.transfers import Reduction
from .lines import Lines

_SHIFT = 2.0**-36
"""Added to a singular matrix's diagonal to find its left null vector: above round-off, and below other eigenvalues."""


def _are_zero(lower: np.ndarray, diag: np.ndarray, upper: Any, dtype: np.dtype) -> np.ndarray:
    """Whether the sums of some rows are zero, to round-off in ``dtype``."""
    round_off = 4 * np.finfo(dtype).eps * np.maximum(np.abs(diag), np.abs(lower))
    return np.abs(lower + diag + upper) - round_off <= 0  # which is false for an infinite diag


def _size_of_rows(diag: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """For rows that sum to zero: the diagonal, unless it is small beside the rest of its row. It is never zero."""
    sizes = np.where(2 * np.abs(diag) >= np.abs(lower), diag, np.abs(lower))
    return np.where(sizes == 0, 1, sizes)


def _sum_to_zero(lines: Lines, coefficients: Sequence[np.ndarray], rows: slice, systems: Any) -> Any:
    partition, axis = lines.partition, lines.axis
    lower, diag, upper = (np.broadcast_to(c, lines.shape)[:, rows].transpose(0, 2, 1)[systems] for c in coefficients)
    k = np.arange(*partition.box[axis])[rows]
    if not partition.periodic[axis] and k[0] == 0:
        lower = np.where(k > 0, lower, 0)
    if not partition.periodic[axis] and k[-1] == partition.shape[axis] - 1:
        upper = np.where(k < k[-1], upper, 0) if len(k) > 1 else 0
    return _are_zero(lower, diag, upper, diag.dtype).all(axis=-1)


def find(engine: Engine, lines: Lines, coefficients: Sequence[np.ndarray]) -> tuple[np.ndarray, int, int]:
    """This rank's singular systems, the number of its first among all ranks', and how many there are. Collective."""
    mine = np.zeros(0, np.int64)
    if lines.chain:  # one row rules out nearly all
        mine = np.flatnonzero(_sum_to_zero(lines, coefficients, slice(-1, None), ...))
    if len(mine):
        pieces = np.array_split(mine, len(mine) * lines.shape[1] // 2**18 + 1)
        mine = np.concatenate(
            [p[_sum_to_zero(lines, coefficients, slice(None), np.divmod(p, lines.shape[2]))] for p in pieces]
        )
    if not engine.reduce([len(mine) and lines.chain[-1] == engine.rank])[0]:
        return mine[:0], 0, 0
    if lines.chain:
        ruled_out = np.ones(lines.shape[0] * lines.shape[2], bool)
        ruled_out[mine] = False
        mine = np.flatnonzero(~lines.on_any_rank(engine, ruled_out))
    counts = engine.comm.allgather(len(mine) if lines.chain[:1] == [engine.rank] else 0)
    return mine, sum(counts[: min(lines.chain[:1], default=0)]), sum(counts)


class Singular:
    """The singular systems of a batch. The constructor chooses the rows to pin. It and all methods are collective.

    ``plan`` is a class like `Tridiagonal`, for systems that are known to be regular.
    """

    def __init__(
        self,
        runtime: Runtime,
        lines: Lines,
        found: tuple[np.ndarray, int, int],
        coefficients: Sequence[np.ndarray],
        plan: Callable[..., Any],
    ) -> None:
        self._runtime = runtime
        self._engine = context_of(runtime).engine
        self._lines = lines
        self._systems, self._first, self.count = found
        outer, inner = np.divmod(self._systems, max(lines.shape[2], 1))
        self._where = outer, slice(None), inner
        self._rows = lines.partition.indices()[lines.axis].ravel()
        self._length = lines.partition.shape[lines.axis]

        self._pins = np.full((len(self._systems), 1), self._length - 1)
        """The global row that is pinned in each system."""
        self._transposed = None
        small, lower, self._diag, upper = self._transpose(coefficients)
        balanced = _are_zero(lower, self._diag, upper, coefficients[1].dtype)
        if self._engine.reduce([not balanced.all()])[0]:  # or else columns sum to zero too, and all weights are equal
            # One step of inverse iteration gives the weights well enough to find the large ones.
            sizes, irregular = self._sizes, 1 + np.cos(self._rows[:, None]) / 4  # so that no symmetry cancels them
            self._transposed = plan(
                small, lower, self._diag + _SHIFT * irregular * sizes, upper, dtype=self._diag.dtype
            )
            start = np.broadcast_to(irregular, small.local_shape)
            weights = np.abs(self._transposed.solve(start) * sizes).T
            largest = self._over_rows(weights.max(axis=1, initial=0), MPI.MAX)
            candidates = np.where(weights >= largest / 4, self._rows, 0)
            self._pins = self._over_rows(candidates.max(axis=1, initial=0), MPI.MAX).astype(int)

    def _transpose(self, coefficients: Sequence[np.ndarray]) -> tuple[Layout, np.ndarray, np.ndarray, np.ndarray]:
        """A layout of just these systems, as (row, system), and their transposes' lower, diag and upper on it."""
        lines, partition = self._lines, self._lines.partition
        periodic = partition.periodic[lines.axis]
        small = Layout.from_local(
            (partition.slices[lines.axis].start, self._first),
            (lines.shape[1], len(self._systems)),
            periodic=(periodic, False),
            runtime=self._runtime,
        )
        wide = np.result_type(coefficients[0], np.float64)
        lower, upper = (np.broadcast_to(c, lines.shape)[self._where].T.astype(wide) for c in coefficients[::2])
        first, last = (self._rows == 0, self._rows == self._length - 1) if not periodic else (slice(0), slice(0))
        lower[first] = upper[last] = 0
        diag = -(lower + upper)  # which makes the rows sum to zero in double precision, whatever the caller's was
        self._sizes = _size_of_rows(diag, lower)
        from_above, from_below = (
            with_neighbours(self._engine, partition_of(small), upper, 0),
            with_neighbours(self._engine, partition_of(small), lower, 0),
        )
        lower = np.broadcast_to(arrays.window(from_above, 0, 0, len(diag)), diag.shape).copy()
        upper = np.broadcast_to(arrays.window(from_below, 0, 2, len(diag) + 2), diag.shape).copy()
        lower[first] = upper[last] = 0
        return small, lower, diag, upper

    def pinned(self, diag: np.ndarray) -> np.ndarray:
        """The diagonal of the regular systems that stand for these."""
        system, row = np.nonzero(self._pins == self._rows)
        if not len(system):
            return diag
        shape = self._lines.shape
        added = self._sizes[row, system]
        at: tuple[Any, ...]
        alike = not np.ptp(row) and (added == added[0]).all()
        if diag.shape[0] * diag.shape[2] == 1 and len(system) == shape[0] * shape[2] and alike:
            diag, at = diag.copy(), ([0], row[:1], [0])  # all systems still share it
        else:
            diag, at = np.broadcast_to(diag, shape).copy(), (self._where[0][system], row, self._where[2][system])
        diag[at] += added[: len(at[0])]
        return diag

    def find_range(self) -> None:
        """The range is orthogonal to the solution of the pinned transpose, with a source in the pinned row."""
        self._weights = np.full((1, 1), self._length**-0.5)
        if self._transposed:
            source = self._sizes * (self._pins == self._rows).T
            self._transposed.update(diag=self._diag + source)
            weights = self._transposed.solve(source).T
            self._weights = weights / np.sqrt(self._sums(np.abs(weights) ** 2).real)
        del self._transposed, self._diag, self._sizes

    def project(self, context: Context, rhs: np.ndarray, refuse: bool) -> np.ndarray:
        """The part of these systems' right-hand sides that is in range, to be `put` in their place."""
        b = rhs[self._where]
        outside, squares = self._sums(self._weights * b), self._sums(np.abs(b).astype(float) ** 2).real
        limit = np.finfo(rhs.dtype).eps
        # A line may be all round-off, so what counts is the norm of the whole. It is taken only when in doubt.
        out_of_range = (outside != 0) & ~((squares > 1e-280) & (squares < np.inf))
        if refuse and self._engine.reduce([((np.abs(outside) ** 2 > limit * squares) | out_of_range).any()])[0]:
            share = np.abs(outside[:, 0]) / self._norm(rhs)
            with context.checking("Tridiagonal.solve", agree=True):
                for n in np.flatnonzero(share**2 > limit)[:1]:
                    raise IncompatibleRHSError(
                        f"{self._lines.name(self._systems[n])} is singular, as all its rows sum to zero, and "
                        f"{share[n]:.1e} of the right-hand side's norm lies outside its range: "
                        "correct it, or plan with incompatible='project'"
                    )
        return b - outside * self._weights.conj()

    def _norm(self, array: np.ndarray) -> float:
        """Of the whole array, even if its squares overflow or underflow."""
        flat = array.reshape(-1).view(array.real.dtype)
        squares = self._engine.reduce([np.einsum("i,i", flat, flat, dtype=float)])[0]
        if 1e-280 < squares < np.inf:
            return math.sqrt(squares)
        largest = self._engine.reduce([np.abs(flat).max(initial=0)], MPI.MAX)[0] or 1.0
        return float(largest * np.sqrt(self._engine.reduce([np.square(flat / largest).sum()])[0]))

    def put(self, x: np.ndarray, values: np.ndarray) -> None:
        """Write what `project` returned among the other systems' right-hand sides. Not collective."""
        x[self._where] = values

    def center(self, x: np.ndarray) -> None:
        """Take the mean out of each solution."""
        values = x[self._where]
        x[self._where] = values - self._sums(values) / self._length

    def _sums(self, values: np.ndarray) -> np.ndarray:
        """Over all the rows of each of this rank's systems, as a column."""
        return self._over_rows(values.sum(axis=1, dtype=np.result_type(values, np.float64)), MPI.SUM)

    def _over_rows(self, values: np.ndarray, op: MPI.Op) -> np.ndarray:
        """Combine one number for each system over the ranks that hold its rows. A rank without the system gives 0."""
        everyones = np.zeros(self.count, np.result_type(values, np.float64))
        mine = everyones[self._first :][: len(self._systems)]
        mine[:] = values
        self._engine.move(Reduction(everyones, op))
        return mine[:, None]
