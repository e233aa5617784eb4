"""Method "shift": the pipelined Thomas algorithm (Yamamoto et al. 2021). Its plain twin is in ``textbook/tdma.py``.

Nothing is redistributed. On one rank this is the plain algorithm of ``thomas.py``. For each batch of systems, a rank:

1. Receives q of the row before its own from the previous rank. The first rank starts from zero.
2. Does the forward elimination (F) on its rows.
3. Sends its last q to the next rank.
4. Receives x of the row after its own from the next rank. The last rank starts from zero; or, if the systems are
   cyclic, solves for their last unknown z, which then travels with x.
5. Does the backward substitution (B) on its rows.
6. Sends its first x to the previous rank.

So that ranks do not wait for each other, each works on other batches between steps 3 and 4::

    stage     0   1   2   3   4      5      6      7      8
    rank 2                    F0 B0  F1 B1  F2 B2  F3 B3  F4 B4 ...
    rank 1            F0  F1  F2     F3     F4 B0  F5 B1  F6 B2 ...
    rank 0    F0  F1  F2  F3  F4     F5     F6     F7     F8 B0 ...

Factoring goes through the same pipeline, forward only.

In a cyclic system the rows are bordered (``thomas.py``), and the last row, m, is left out of the elimination. Putting
x[m-1] and x[0] into that row leaves an equation for z = x[m] alone::

    pivot = diag[m] - lower[m] (ratio[m-1] + spike[m-1]) + upper[m] (weight[m] - sum(weight spike))
    z     = (rhs[m] - lower[m] q[m-1] - upper[m] sum(weight q)) / pivot
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..runtime.engine import Engine
from ..runtime.transport.transfers import Exchange
from .factor_kernels import RATIO, RISK, SPIKE, WEIGHT, WEIGHTED_FROM_ABOVE, WEIGHTED_SPIKES
from .thomas import Diagonals, LocalThomas, Shape, batches, last_row_sensitivity

LAG = 2
"""Stages from one rank's work on a batch to the next one's. A message has the stage between them to travel in."""

_FORWARD, _BACKWARD = 1, -1
"""The directions along the chain."""


class _Plan(NamedTuple):
    """The carries of a solve, as (field, system), and the exchange that follows each stage."""

    forward_carry: np.ndarray
    backward_carry: np.ndarray
    exchanges: list[Exchange]


class Shift:
    """The shift method. Its methods are collective over the chain.

    ``chain`` lists the ranks that hold these systems, in the order of their rows. If it is empty, this rank holds all.
    """

    def __init__(
        self, engine: Engine, shape: Shape, dtype: np.dtype, cyclic: bool, batch: int, chain: Sequence[int] = ()
    ) -> None:
        self._engine = engine
        self._cyclic = cyclic
        self._chain = chain
        self._place = chain.index(engine.rank) if chain else 0
        self._ranks = max(len(chain), 1)
        self._is_last = self._place == self._ranks - 1
        self._finds_z = cyclic and self._is_last
        self.thomas = thomas = LocalThomas(engine, shape, dtype, leave_last=self._finds_z, bordered=cyclic)
        self._batches = batches(thomas.systems, batch)
        self._factor_exchanges = self._plan_exchanges({_FORWARD: thomas.factor_carry[: thomas.fields_in_use]})
        self._solve_plans: dict[np.dtype, _Plan] = {}
        self._inverse_pivot_of_z = np.zeros(thomas.systems if self._finds_z else 0, dtype)

    def solve(self, rhs: np.ndarray, x: np.ndarray, only: slice | None = None) -> None:
        """Put this rank's rows of the solution in ``x``, which may be ``rhs``. Collective over the chain.

        ``only`` picks some of the systems, and needs this rank to hold all their rows.
        """
        thomas = self.thomas
        if x.dtype not in self._solve_plans:
            self._solve_plans[x.dtype] = self._plan_solve(x.dtype)
        forward_carry, backward_carry, exchanges = self._solve_plans[x.dtype]

        def forward(systems: slice) -> None:
            if self._place == 0:  # 1
                forward_carry[:, systems] = 0
            thomas.forward(rhs, x, forward_carry, systems)  # 2

        def backward(systems: slice) -> None:
            if self._finds_z:  # 4
                q, weighted_q = forward_carry[:, systems]
                lower = thomas.last(thomas.lower, systems)
                upper = thomas.last(thomas.upper, systems)
                z = (thomas.last(rhs, systems) - lower * q - upper * weighted_q) * self._inverse_pivot_of_z[systems]
                backward_carry[:, systems] = z  # both fields, as z is also the unknown after the eliminated rows
                thomas.set_last(x, systems, z)
            elif self._is_last:
                backward_carry[0, systems] = 0
            thomas.backward(x, backward_carry, systems)  # 5

        if self._ranks == 1 and not self._cyclic:
            thomas.forward_and_backward(rhs, x, forward_carry, only or slice(0, thomas.systems))
        elif only is None:
            self._run_pipeline(exchanges, forward, backward)
        else:
            forward(only)
            backward(only)

    def factor(self, matrix: Diagonals, length: int) -> np.ndarray:
        """Factor systems of ``length`` rows in all, and return this rank's part of each one's risk.

        Collective over the chain.
        """
        thomas = self.thomas

        def forward(systems: slice) -> None:
            thomas.factor(systems, first=self._place == 0)
            if self._finds_z:
                carry = thomas.factor_carry[:, systems]
                lower, diag, upper = thomas.last_coefficients(systems)
                pivot = diag - lower * (carry[RATIO] + carry[SPIKE]) + upper * (carry[WEIGHT] - carry[WEIGHTED_SPIKES])
                inverse_pivot = 1 / pivot
                self._inverse_pivot_of_z[systems] = inverse_pivot
                # Round-off reaches this pivot through both x[m-1] and x[0].
                through_lower = last_row_sensitivity(carry, lower, diag) + abs(lower)
                through_upper = abs(upper) * np.sqrt(length * carry[WEIGHTED_FROM_ABOVE].real + 1)
                carry[RISK] += ((through_lower + through_upper) * abs(inverse_pivot)) ** 2

        thomas.begin_factoring(matrix)
        self._run_pipeline(self._factor_exchanges, forward, None)
        thomas.end_factoring()
        return thomas.factor_carry[RISK].real

    def _run_pipeline(
        self, exchanges: list[Exchange], forward: Callable[[slice], None], backward: Callable[[slice], None] | None
    ) -> None:
        """Go through the stages: this rank's row of the picture above."""
        engine = self._engine
        stage_cost = self.thomas.shape[1] * self._batches[0].stop if self._batches else 0
        for stage, exchange in enumerate(exchanges):
            if stage >= LAG:
                engine.finish(exchanges[stage - LAG])  # 1 and 4
            systems = self._batch_at(stage, self._place, _FORWARD)
            if systems is not None:
                forward(systems)  # 2
            systems = self._batch_at(stage, self._place, _BACKWARD)
            if systems is not None and backward is not None:
                backward(systems)  # 5
            engine.start(exchange, stage_cost)  # 3 and 6
        for exchange in exchanges[-LAG:]:
            engine.finish(exchange)

    def _batch_at(self, stage: int, place: int, direction: int) -> slice | None:
        """The batch, if any, that the rank at a place in the chain takes in this direction at this stage."""
        last_place = self._ranks - 1
        hops = place if direction == _FORWARD else last_place + (last_place - place)  # from the first rank
        number = stage - LAG * hops
        if 0 <= number < len(self._batches):
            return self._batches[number]
        return None

    def _plan_solve(self, dtype: np.dtype) -> _Plan:
        """Make the carries for right-hand sides of this dtype, and the exchanges that pass them on."""
        forward_carry, backward_carry = np.empty((2, 2, self.thomas.systems), dtype)
        fields = 2 if self._cyclic else 1  # only bordered rows use the second
        exchanges = self._plan_exchanges({_FORWARD: forward_carry[:fields], _BACKWARD: backward_carry[:fields]})
        return _Plan(forward_carry, backward_carry, exchanges)

    def _plan_exchanges(self, carries: dict[int, np.ndarray]) -> list[Exchange]:
        """An exchange for each stage, which passes on what that stage has put in each direction's carry."""
        hops = len(carries) * (self._ranks - 1)
        exchanges = []
        for stage in range(len(self._batches) + LAG * hops):
            sends, receives = [], []
            for direction, carry in carries.items():
                target = self._place + direction
                sent = self._batch_at(stage, self._place, direction)
                if 0 <= target < self._ranks and sent is not None:
                    sends.append((self._chain[target], carry[:, sent]))
                source = self._place - direction
                received = self._batch_at(stage, source, direction)
                if 0 <= source < self._ranks and received is not None:
                    receives.append((self._chain[source], carry[:, received]))
            exchanges.append(Exchange(sends, receives))
        return exchanges
