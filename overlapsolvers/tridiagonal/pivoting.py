"""The systems that the Thomas algorithm cannot be trusted with: those that need pivoting, or may be singular.

Factoring names them (``factor_kernels.py``). Only these are moved, each to one rank of its chain, and solved whole
(``band.py``). The others stay with the method that was asked for, whose results for these few are overwritten.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..boxes import span
from ..errors import NonFiniteError, SingularError
from ..runtime.context import Context
from ..runtime.transport.transfers import Exchange
from .band import Band
from .lines import Lines


class Pivoting:
    """The flagged systems of a batch. Collective, as are its methods. The constructor raises for a singular one."""

    def __init__(
        self, context: Context, name: str, lines: Lines, flags: np.ndarray, coefficients: Sequence[np.ndarray]
    ):
        self._engine, self._lines = context.engine, lines
        systems, chain = np.flatnonzero(lines.on_any_rank(context.engine, flags)), lines.chain
        outer, inner = np.divmod(systems, max(lines.shape[2], 1))
        self._where = outer, slice(None), inner
        self._shares = {rank: slice(*span(len(systems), place, len(chain))) for place, rank in enumerate(chain)}
        self._mine = systems[self._shares[context.rank]] if chain else systems
        """The systems that this rank solves."""
        self._moves: dict[np.dtype, tuple[np.ndarray, np.ndarray, Exchange, Exchange]] = {}

        lower, diag, upper = (self._gathered(np.broadcast_to(c, lines.shape)).copy() for c in coefficients)
        with context.checking(name, agree=True):
            for label, coefficient in (("lower", lower), ("diag", diag), ("upper", upper)):
                for n, k in np.argwhere(~np.isfinite(coefficient))[:1]:
                    raise NonFiniteError(f"{label} is not finite in {lines.name(self._mine[n])}, row {k}")
        self._band = band = Band(context.engine, lower, diag, upper, lines.partition.periodic[lines.axis])
        with context.checking(name, agree=True):
            if band.singular.any():
                raise SingularError(self._why_singular(int(band.singular.argmax()), diag.dtype))
        left_out = lines.shape[0] * lines.shape[2] - len(systems) if chain else 0
        self.has_all = not context.engine.reduce([left_out])[0]
        """Whether no rank has any other system."""

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        """This rank's rows of these systems' solutions, for `put`."""
        whole = self._gathered(rhs)
        whole[...] = self._band.solve(whole)
        whole[~np.isfinite(whole).all(axis=1)] = np.nan  # the caller looks at one row only
        if len(self._lines.chain) < 2:
            return whole
        pieces, _, _, back = self._moves[rhs.dtype]
        self._engine.move(back)
        return pieces

    def put(self, x: np.ndarray, solutions: np.ndarray) -> None:
        """Write what `solve` returned among the other systems' solutions. Not collective."""
        if solutions.size:
            x[self._where] = solutions

    def _gathered(self, array: np.ndarray) -> np.ndarray:
        """All the rows of this rank's share of the systems, as (system, row). The next call may overwrite them."""
        partition, axis, chain = self._lines.partition, self._lines.axis, self._lines.chain
        if not chain:
            return np.zeros((0, partition.shape[axis]), array.dtype)
        if len(chain) == 1:
            return array[self._where]
        if array.dtype not in self._moves:
            pieces = np.empty((len(self._where[0]), array.shape[1]), array.dtype)
            whole = np.empty((len(self._mine), partition.shape[axis]), array.dtype)
            by_share = [(rank, pieces[share]) for rank, share in self._shares.items()]
            by_rows = [(rank, whole[:, slice(*partition.box_of(rank)[axis])]) for rank in chain]
            there = Exchange(by_share, by_rows)
            self._moves[array.dtype] = pieces, whole, there, Exchange(by_rows, by_share)
        pieces, whole, there, _ = self._moves[array.dtype]
        pieces[...] = array[self._where]
        self._engine.move(there)
        return whole

    def _why_singular(self, n: int, dtype: np.dtype) -> str:
        system, row, condition = self._lines.name(self._mine[n]), self._band.zero_pivot(n), self._band.condition[n]
        if row is not None:
            return f"zero pivot in {system}, row {row}, even with pivoting: the system is singular in {dtype}"
        size = f"about {condition:.0e}" if np.isfinite(condition) else "past all bounds"
        return f"{system} is singular in {dtype}: its condition number is {size}, so a solution would mean nothing"
