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

from ..boxes import span
from ..runtime.engine import Chunk, Engine
from ..runtime.transport.transfers import Exchange
from .factor_kernels import RATIO, RISK, SPIKE, WEIGHT, WEIGHTED_FROM_ABOVE
from .rows import Diagonals, Rows, Shape, batches, border_sensitivity
from .shift import Shift


class Reduced:
    """``chain`` lists the ranks that hold these systems, in the order of their rows."""

    def __init__(
        self, engine: Engine, shape: Shape, dtype: np.dtype, cyclic: bool, batch: int, chain: Sequence[int]
    ) -> None:
        self._engine, self._cyclic, self._chain = engine, cyclic, chain
        self._place = place = chain.index(engine.rank)
        self._reverse = not cyclic and place == len(chain) - 1
        bordered = cyclic or 0 < place < len(chain) - 1
        self.rows = Rows(engine, shape, dtype, border=True, bordered=bordered, reverse=self._reverse)
        self._any_bordered = cyclic or len(chain) > 2
        self._batches = batches(self.rows.systems, batch)
        self._chunk_cost = shape[1] * batch * (len(self._batches) > 1)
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
        self._factoring = self._plan(7 if self._any_bordered else 4, dtype)
        self._solving: dict[np.dtype, tuple[_Plan, _Plan]] = {}

    def factor(self, matrix: Diagonals, length: int) -> np.ndarray:
        """Factor systems of ``length`` rows in all. Returns each one's risk, as far as this rank has seen it."""
        rows, carry, (interface, gathered, exchanges) = self.rows, self.rows.carry, self._factoring
        rows.adopt(matrix)

        def chunk(n: int) -> Chunk:
            systems = self._batches[n]
            rows.factor(systems, first=True)
            last, (lower, diag, upper) = carry[:, systems], rows.last_coefficients(systems)
            # The interface's row, with this rank's other rows eliminated. The rank after it has yet to do the same.
            sent = interface[:, systems]
            sent[0] = upper if self._reverse else -lower * last[SPIKE]
            sent[1] = diag - lower * last[RATIO]
            sent[2] = 0 if self._reverse else upper
            sent[3] = border_sensitivity(last, lower, diag)
            if self._any_bordered:  # how this rank's first unknown follows from its interface, and from the one before
                sent[4:] = last[WEIGHT : WEIGHTED_FROM_ABOVE + 1]
            yield self._sharing(exchanges[n])

        self._engine.pipeline(map(chunk, range(len(self._batches))), self._chunk_cost)
        rows.release()
        lower, diag, upper, sensitivity = gathered[:4]
        self._upper, sensitivity = upper, sensitivity.real
        if not self._cyclic:
            lower[0] *= 0
        if self._any_bordered:
            weight, weighted_spikes, weighted_from_above = gathered[4:, self._after]
            sensitivity = sensitivity + abs(upper) * np.sqrt(length * weighted_from_above.real)
            diag, upper = diag - upper * weighted_spikes, upper * weight
        small = [np.ascontiguousarray(c[None]) for c in (lower, diag, upper)]
        # The small systems take their diagonals for exact, so their risk grows by what those have lost.
        lost = (sensitivity / abs(diag)).max(axis=0)
        small_risk = self._small.factor(Diagonals(small, small, False), len(self._chain)) * lost**2
        risk = carry[RISK].real
        for shares, owned in zip(self._shares, self._owned, strict=True):
            risk[shares[self._place]] += small_risk[owned]
        return risk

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

        self._engine.pipeline(map(chunk, range(len(self._batches))), self._chunk_cost)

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
            transfers.append((Exchange(*messages), sources[self._place], targets[self._place]))
        return spread, gathered, transfers


_Plan = tuple[np.ndarray, np.ndarray, list[tuple[Exchange, np.ndarray, np.ndarray]]]
