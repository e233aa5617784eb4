"""The pipelined Thomas algorithm (Yamamoto et al. 2021), which on one rank is the plain one.

Nothing is redistributed. A rank takes the forward step on its rows of a batch, passes the last row up, and starts on
the next batch. The backward step follows the other way, as soon as it can::

    rank 2          F0 B0 F1 B1 F2 B2 ...
    rank 1      F0 F1 F2 F3 B0 F4 B1 ...
    rank 0  F0 F1 F2 F3 F4 F5 F6 B0 ...          time ->

In a cyclic system the very last unknown is a border, found when the forward step ends.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..runtime.engine import Engine
from ..runtime.transport.transfers import Exchange
from .factor_kernels import RATIO, RISK, SPIKE, WEIGHT, WEIGHTED_FROM_ABOVE, WEIGHTED_SPIKES
from .rows import Diagonals, Rows, Shape, batches, border_sensitivity

LAG = 2
"""Steps from one rank's work on a batch to the next one's. A message has the step between them to travel in."""


class Shift:
    """``chain`` lists the ranks that hold these systems, in the order of their rows. Empty: this rank holds all."""

    def __init__(
        self, engine: Engine, shape: Shape, dtype: np.dtype, cyclic: bool, batch: int, chain: Sequence[int] = ()
    ) -> None:
        self._engine, self._cyclic, self._chain = engine, cyclic, chain
        self._place = chain.index(engine.rank) if chain else 0
        self._length = max(len(chain), 1)
        self._closes = self._place == self._length - 1
        self.rows = Rows(engine, shape, dtype, border=cyclic and self._closes, bordered=cyclic)
        self._batches = batches(self.rows.systems, batch)
        self._factoring = self._plan(self.rows.carry, None, fields=self.rows.handed_on)
        self._solving: dict[np.dtype, _Plan] = {}
        self._inverse = np.zeros(self.rows.systems * (cyclic and self._closes), dtype)

    def factor(self, matrix: Diagonals, length: int) -> np.ndarray:
        """Factor systems of ``length`` rows in all. Returns each one's risk, as far as this rank has seen it."""
        rows, carry = self.rows, self.rows.carry
        rows.adopt(matrix)

        def up(systems: slice) -> None:
            rows.factor(systems, first=self._place == 0)
            if self._cyclic and self._closes:
                last, (lower, diag, upper) = carry[:, systems], rows.last_coefficients(systems)
                pivot = diag - lower * (last[RATIO] + last[SPIKE]) + upper * (last[WEIGHT] - last[WEIGHTED_SPIKES])
                self._inverse[systems] = inverse = 1 / pivot
                from_below = abs(upper) * np.sqrt(length * last[WEIGHTED_FROM_ABOVE].real + 1)
                last[RISK] += ((border_sensitivity(last, lower, diag) + abs(lower) + from_below) * abs(inverse)) ** 2

        self._run(self._factoring, up, None)
        rows.release()
        return carry[RISK].real

    def solve(self, rhs: np.ndarray, x: np.ndarray, only: slice | None = None) -> None:
        """``only`` picks some systems, where this rank holds all their rows."""
        rows = self.rows
        if x.dtype not in self._solving:
            carries = np.empty((2, 2, rows.systems), x.dtype)
            self._solving[x.dtype] = self._plan(carries[0], carries[1], fields=2 if self._cyclic else 1)
        rising, falling, _ = plan = self._solving[x.dtype]
        assert falling is not None

        def up(systems: slice) -> None:
            if self._place == 0:
                rising[:, systems] = 0
            rows.forward(rhs, x, rising, systems)

        def down(systems: slice) -> None:
            if self._closes and self._cyclic:
                (q, total), lower, upper = (
                    rising[:, systems],
                    rows.last(rows.lower, systems),
                    rows.last(rows.upper, systems),
                )
                falling[:, systems] = z = (rows.last(rhs, systems) - lower * q - upper * total) * self._inverse[systems]
                rows.set_last(x, systems, z)
            elif self._closes:
                falling[0, systems] = 0
            rows.backward(x, falling, systems)

        if self._length == 1 and not self._cyclic:
            rows.both(rhs, x, rising, only or slice(0, rows.systems))
        elif only is None:
            self._run(plan, up, down)
        else:
            up(only)
            down(only)

    def _due(self, step: int, place: int, *, rising: bool) -> list[slice]:
        """The batch, if any, on which the rank at a place works in this step."""
        n = step - LAG * (place if rising else 2 * (self._length - 1) - place)
        return self._batches[n : n + 1] if n >= 0 and 0 <= place < self._length else []

    def _plan(self, rising: np.ndarray, falling: np.ndarray | None, *, fields: int) -> _Plan:
        """An exchange for each step, which passes on what that step has made: the first ``fields`` rows of a carry."""
        chain, me, exchanges = self._chain, self._place, []
        ways = [(rising, True, 1)] if falling is None else [(rising, True, 1), (falling, False, -1)]
        for step in range(len(self._batches) + LAG * len(ways) * (self._length - 1)):
            sends, receives = [], []
            for carry, up, way in ways:
                if 0 <= me + way < self._length:
                    sends += [(chain[me + way], carry[:fields, systems]) for systems in self._due(step, me, rising=up)]
                receives += [
                    (chain[me - way], carry[:fields, systems]) for systems in self._due(step, me - way, rising=up)
                ]
            exchanges.append(Exchange(sends, receives))
        return rising, falling, exchanges

    def _run(self, plan: _Plan, up: Callable[[slice], None], down: Callable[[slice], None] | None) -> None:
        engine, exchanges = self._engine, plan[2]
        step_cost = self.rows.shape[1] * self._batches[0].stop if self._batches else 0
        for step, exchange in enumerate(exchanges):
            if step >= LAG:
                engine.finish(exchanges[step - LAG])
            for systems in self._due(step, self._place, rising=True):
                up(systems)
            for systems in self._due(step, self._place, rising=False):
                if down:
                    down(systems)
            engine.start(exchange, step_cost)
        for exchange in exchanges[-LAG:]:
            engine.finish(exchange)


_Plan = tuple[np.ndarray, np.ndarray | None, list[Exchange]]
"""What is carried up, what is carried down, and the exchanges."""
