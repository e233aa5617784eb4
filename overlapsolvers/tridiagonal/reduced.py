"""The reduced system: each rank eliminates its block, and only what stands at its two ends travels.

A rank's last row is its interface. Its other rows are then a known vector plus multiples of two interfaces, the
previous rank's and its own. That leaves a tridiagonal system of one row for each rank, exactly: nothing is truncated.
The ranks share those small systems among them, and send the interfaces back.

A rank at a wall has one neighbour. It eliminates from the wall inwards, and so does no more work than the plain Thomas
algorithm; the last rank's interface is then its first row.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..runtime.engine import Chunk, Engine, span
from ..runtime.transfers import Exchange
from .rows import Matrix, Rows, Shape, batches, first_carry, is_zero
from .shift import Shift


class Reduced:
    """``chain`` lists the ranks that hold these systems, in the order of their rows."""

    def __init__(
        self, engine: Engine, shape: Shape, dtype: np.dtype, cyclic: bool, batch: int, chain: Sequence[int]
    ) -> None:
        self._engine, self._cyclic, self._chain = engine, cyclic, chain
        self._place = place = chain.index(engine.network.comm.rank)
        self._reverse = not cyclic and place == len(chain) - 1
        bordered = cyclic or 0 < place < len(chain) - 1
        self.rows = Rows(engine, shape, dtype, border=True, bordered=bordered, reverse=self._reverse)
        self._any_bordered = cyclic or len(chain) > 2
        self._batches = batches(self.rows.systems, batch)
        self._cover = shape[1] * batch * (len(self._batches) > 1)
        self._after, self._before = (np.roll(np.arange(len(chain)), step) for step in (-1, 1))
        # Of each batch, the systems that each rank solves; and where this rank keeps its own.
        self._shares = [
            [slice(*(b.start + n for n in span(b.stop - b.start, p, len(chain)))) for p in range(len(chain))]
            for b in self._batches
        ]
        counts = [shares[place].stop - shares[place].start for shares in self._shares]
        self._owned = [
            slice(stop - count, stop) for stop, count in zip(np.cumsum(counts).tolist(), counts, strict=True)
        ]
        self._small = Shift(engine, (1, len(chain), sum(counts)), dtype, cyclic, batch)
        self._factoring = self._plan(5, dtype)
        self._solving: dict[np.dtype, tuple[_Plan, _Plan]] = {}

    def factor(self, matrix: Matrix) -> int:
        """Returns how many rows came out not finite."""
        rows, (carry, gathered, exchanges) = self.rows, self._factoring
        rows.adopt(matrix)
        trouble = 0

        def chunk(n: int) -> Chunk:
            nonlocal trouble
            systems = self._batches[n]
            first_carry(carry[:4], systems)
            trouble += rows.factor(carry, systems)
            (p, f, *_), (lower, diag, upper) = carry[:, systems], rows.last_coefficients(systems)
            trouble += int(np.count_nonzero(~np.isfinite(lower + diag + upper)))
            diag = np.where(is_zero(diag - lower * p, diag), 0, diag - lower * p)
            carry[0, systems], carry[1, systems], carry[4, systems] = diag, -lower * f, upper
            if self._reverse:  # the rank before it sees the interface itself, and nothing follows
                carry[1, systems], carry[2:, systems] = upper, [[1], [0], [0]]
            yield self._sharing(exchanges[n])

        self._engine.pipeline(map(chunk, range(len(self._batches))), self._cover)
        rows.release()
        diag, lower, g, h, self._upper = gathered
        if not self._cyclic:
            lower[0] *= 0
        lost = self._upper * h[self._after]
        small = [
            c[None] for c in (lower, np.where(is_zero(diag - lost, diag), 0, diag - lost), self._upper * g[self._after])
        ]
        return trouble + self._small.factor(Matrix(small, small, False))

    def zero_pivot(self) -> tuple[int, int] | None:
        """A negative row -1 - p stands for the interface of the rank at place p."""
        if (found := self.rows.zero_pivot()) or not (small := self._small.zero_pivot()):
            return found
        mine = np.concatenate([np.r_[shares[self._place]] for shares in self._shares])
        return int(mine[small[0]]), -1 - small[1]

    def solve(self, rhs: np.ndarray, x: np.ndarray) -> None:
        rows = self.rows
        if x.dtype not in self._solving:
            fields = 1 + self._any_bordered
            self._solving[x.dtype] = self._plan(fields, x.dtype), self._plan(fields, x.dtype, back=True)
        (ends, gathered, out), (interfaces, solved, back) = self._solving[x.dtype]

        def chunk(n: int) -> Chunk:
            systems, owned = self._batches[n], self._owned[n]
            ends[: 1 + self._any_bordered, systems] = 0
            rows.forward(rhs, x, ends, systems)
            ends[0, systems] *= -rows.last(rows.lower, systems)
            ends[0, systems] += rows.last(rhs, systems)
            yield self._sharing(out[n])
            if self._any_bordered:
                gathered[0, :, owned] -= self._upper[:, owned] * gathered[1, self._after, owned]
            self._small.solve(gathered[:1], solved[:1], owned)
            if self._any_bordered:
                solved[1, :, owned] = solved[0, self._before, owned]
            yield self._sharing(back[n])
            rows.set_last(x, systems, interfaces[0, systems])
            rows.backward(x, interfaces, systems)

        self._engine.pipeline(map(chunk, range(len(self._batches))), self._cover)

    @staticmethod
    def _sharing(transfer: tuple[Exchange, np.ndarray, np.ndarray]) -> list[Exchange]:
        """Copy the share that stays on this rank, and return the exchange of the rest."""
        exchange, source, target = transfer
        target[...] = source
        return [exchange]

    def _plan(self, fields: int, dtype: np.dtype, *, back: bool = False) -> _Plan:
        """Exchanges between an array of all this rank's systems, and one of all ranks' rows of its share."""
        spread = np.zeros((max(fields, 2), self.rows.systems), dtype)
        gathered = np.zeros((fields, len(self._chain), self._small.rows.systems), dtype)
        transfers = []
        for shares, owned in zip(self._shares, self._owned, strict=True):
            sides = [spread[:fields, share] for share in shares], [gathered[:, p, owned] for p in range(len(shares))]
            sources, targets = sides[::-1] if back else sides
            messages = (
                [m for p, m in enumerate(zip(self._chain, side, strict=True)) if p != self._place]
                for side in (sources, targets)
            )
            transfers.append((Exchange(self._engine.network, *messages), sources[self._place], targets[self._place]))
        return spread, gathered, transfers


_Plan = tuple[np.ndarray, np.ndarray, list[tuple[Exchange, np.ndarray, np.ndarray]]]
