"""Systems whose rows all sum to zero, such as the mean mode between Neumann walls.

Such a system is made regular by doubling its last diagonal entry, which pins the last unknown at zero if the
right-hand side is in range. So every method solves it among the others, and only these few lines get more work.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..layout import arrays
from ..layout.ghosts import extended
from ..layout.layout import Layout
from ..runtime.calls import Calls
from ..runtime.transfers import Exchange, Reduction
from .lines import Lines


def _sum_to_zero(lines: Lines, coefficients: Sequence[np.ndarray], rows: slice, systems: Any) -> np.ndarray:
    layout, axis = lines.layout, lines.axis
    lower, diag, upper = (np.broadcast_to(c, lines.shape)[:, rows].transpose(0, 2, 1)[systems] for c in coefficients)
    k = np.arange(*layout._box[axis])[rows]
    if not layout.periodic[axis]:
        lower, upper = lower * (k > 0), upper * (k < layout.shape[axis] - 1)
    balanced = np.abs(lower + diag + upper) <= 4 * np.finfo(diag.dtype).eps * np.abs(diag)
    return balanced.all(axis=-1) & np.isfinite(diag[..., 0])


def _in_all_blocks(lines: Lines, systems: np.ndarray) -> np.ndarray:
    """Those of these systems that every rank of the chain names. Each rank compares a share of them."""
    engine, chain = lines.layout.runtime._engine, lines.chain
    flags = np.isin(np.arange(lines.shape[0] * lines.shape[2]), systems)
    shares = list(zip(chain, np.array_split(flags, len(chain)), strict=True))
    votes = np.zeros((len(chain), len(dict(shares)[engine.network.comm.rank])), bool)
    engine.move(Exchange(engine.network, shares, list(zip(chain, votes, strict=True))))
    unanimous = np.logical_and.reduce(votes)
    engine.move(Exchange(engine.network, [(rank, unanimous) for rank in chain], shares))
    return np.flatnonzero(flags)


def find(lines: Lines, coefficients: Sequence[np.ndarray]) -> tuple[np.ndarray, int, int]:
    """This rank's singular systems, the number of its first among all ranks', and how many there are. Collective."""
    runtime, mine = lines.layout.runtime, np.zeros(0, np.int64)
    if lines.chain:  # one row rules out nearly all
        mine = np.flatnonzero(_sum_to_zero(lines, coefficients, slice(-1, None), ...))
        pieces = np.array_split(mine, len(mine) * lines.shape[1] // 2**18 + 1)
        mine = np.concatenate(
            [p[_sum_to_zero(lines, coefficients, slice(None), np.divmod(p, lines.shape[2]))] for p in pieces]
        )
    if not runtime._engine.reduce([len(mine) and lines.chain[-1] == runtime.rank])[0]:
        return mine[:0], 0, 0
    mine = _in_all_blocks(lines, mine) if lines.chain else mine
    counts = runtime.comm.allgather(len(mine) if lines.chain[:1] == [runtime.rank] else 0)
    return mine, sum(counts[: min(lines.chain[:1], default=0)]), sum(counts)


class Singular:
    """The singular systems of a batch. All methods are collective."""

    def __init__(self, lines: Lines, systems: np.ndarray, first: int, count: int) -> None:
        self._lines, self._systems, self._first, self.count = lines, systems, first, count
        self._engine = lines.layout.runtime._engine
        outer, inner = np.divmod(systems, max(lines.shape[2], 1))
        self._where = outer, slice(None), inner
        self._pins = bool(len(systems)) and lines.chain[-1] == lines.layout.runtime.rank

    def pinned(self, diag: np.ndarray) -> np.ndarray:
        """The diagonal of the regular systems that stand for these."""
        if not self._pins:
            return diag
        shared = (
            diag.shape[0] * diag.shape[2] == 1 and len(self._systems) == self._lines.shape[0] * self._lines.shape[2]
        )
        diag = diag.copy() if shared else np.broadcast_to(diag, self._lines.shape).copy()
        last = (0, -1, 0) if shared else (self._where[0], -1, self._where[2])
        diag[last] = np.where(diag[last], 2 * diag[last], 1)
        return diag

    def find_range(self, coefficients: Sequence[np.ndarray], plan: Callable[..., Any]) -> None:
        """The range is orthogonal to the solution of the pinned transpose, with a source in the last row."""
        lines, layout = self._lines, self._lines.layout
        rows = layout.slices[lines.axis]
        small = Layout.from_local(
            (rows.start, self._first),
            (lines.shape[1], len(self._systems)),
            periodic=(layout.periodic[lines.axis], False),
            runtime=layout.runtime,
        )
        wide = np.result_type(coefficients[0], np.float64)
        lower, diag, upper = (np.broadcast_to(c, lines.shape)[self._where].T.astype(wide) for c in coefficients)
        lower, upper = (
            arrays.window(extended(small, c, 0), 0, start, start + lines.shape[1])
            for c, start in ((upper, 0), (lower, 2))
        )
        source = diag * (small.indices()[0] == small.shape[0] - 1)
        weights = plan(small, lower, diag, upper, dtype=wide).solve(source).T
        self._weights = weights / np.sqrt(self._sums(np.abs(weights) ** 2).real)

    def project(self, call: Calls, rhs: np.ndarray, refuse: bool) -> np.ndarray:
        """The part of these systems' right-hand sides that is in range, to be `put` in their place."""
        b = rhs[self._where]
        outside, squares = self._sums(self._weights * b), self._sums(np.abs(b).astype(float) ** 2).real
        limit = np.finfo(rhs.dtype).eps
        # A line may be all round-off, so what counts is the norm of the whole. It is taken only when in doubt.
        if refuse and self._engine.reduce([(np.abs(outside) ** 2 > limit * squares).any()])[0]:
            flat = rhs.reshape(-1).view(rhs.real.dtype)
            whole = self._engine.reduce([np.einsum("i,i", flat, flat, dtype=float)])[0]
            with call.checking("Tridiagonal.solve", agree=True):
                for n in np.flatnonzero(np.abs(outside) ** 2 > limit * whole)[:1]:
                    raise ValueError(
                        f"{self._lines.name(self._systems[n])} is singular, as all its rows sum to zero, and "
                        f"{abs(outside[n, 0]) / whole**0.5:.1e} of the right-hand side's norm lies outside its range: "
                        "correct it, or plan with incompatible='project'"
                    )
        return b - outside * self._weights.conj()

    def put(self, x: np.ndarray, values: np.ndarray) -> None:
        x[self._where] = values

    def center(self, x: np.ndarray) -> None:
        """Take the mean out of each solution."""
        values = x[self._where]
        x[self._where] = values - self._sums(values) / self._lines.layout.shape[self._lines.axis]

    def _sums(self, values: np.ndarray) -> np.ndarray:
        """Over all the rows of each of this rank's systems, as a column."""
        sums = np.zeros(self.count, np.result_type(values, np.float64))
        mine = sums[self._first :][: len(self._systems)]
        mine[:] = values.sum(axis=1, dtype=sums.dtype)
        self._engine.move(Reduction(sums))
        return mine[:, None]
