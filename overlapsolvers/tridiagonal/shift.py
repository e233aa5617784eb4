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
from typing import Any

import numpy as np

from ..runtime.engine import Engine
from ..runtime.recorded import Recorder, recorded
from ..runtime.transfers import Exchange
from ..runtime.verbs import Verbs
from .factor_kernels import RATIO, RISK, SPIKE, WEIGHT, WEIGHTED_FROM_ABOVE, WEIGHTED_SPIKES
from .thomas import LocalSystems, LocalThomas, batches, last_row_sensitivity, risk_of_pivot

LAG = 2
"""Stages from one rank's work on a batch to the next one's. A message has the stage between them to travel in."""

_FORWARD, _BACKWARD = 1, -1
"""The directions along the chain."""


def fewest_batches(ranks: int) -> int:
    """With so many batches, the pipeline over a chain of these ranks fills in a small part of its time."""
    stages_to_fill = LAG * (ranks - 1)
    return max(8 * stages_to_fill, 1)


class Shift(Recorder):
    """The shift method. Its methods are collective over the chain.

    ``chain`` lists the ranks that hold these systems, in the order of their rows. If it is empty, this rank holds all.
    """

    def __init__(self, engine: Engine, systems: LocalSystems, batch: int, chain: Sequence[int] = ()) -> None:
        super().__init__(engine)
        self._cyclic = cyclic = systems.cyclic
        self._batch = batch
        self._chain = chain
        self._place = chain.index(engine.rank) if chain else 0
        self._ranks = max(len(chain), 1)
        self._is_last = self._place == self._ranks - 1
        self.thomas = LocalThomas(engine, systems, leave_last=cyclic and self._is_last, bordered=cyclic)
        self._last_row = _LastRow(self.thomas) if cyclic and self._is_last else None

    @recorded()
    def solve(self, verbs: Verbs, rhs: np.ndarray, x: np.ndarray) -> None:
        """Steps 1 to 6: fill ``x`` with this rank's rows of the solution. ``rhs`` is read-only, and may be its view."""
        thomas = self.thomas
        forward_carry, backward_carry = np.empty((2, 2, thomas.count), np.result_type(x.dtype, thomas.diag.dtype))
        if self._ranks == 1 and not self._cyclic:
            verbs.compute(thomas.forward_and_backward(rhs, x, forward_carry))
            return

        def forward(batch: slice) -> None:
            if self._place == 0:  # 1
                verbs.assign([(forward_carry[:, batch], None)])
            verbs.compute(thomas.forward(rhs, x, forward_carry, batch))  # 2

        def backward(batch: slice) -> None:
            if self._last_row:  # 4
                verbs.call(self._last_row.solve, x, forward_carry, backward_carry, batch)
            elif self._is_last:
                verbs.assign([(backward_carry[0, batch], None)])
            verbs.compute(thomas.backward(x, backward_carry, batch))  # 5

        fields = 2 if self._cyclic else 1  # only bordered rows use the second
        steps = {_FORWARD: (forward, forward_carry[:fields]), _BACKWARD: (backward, backward_carry[:fields])}
        self._pipeline(verbs, batches(thomas.count, self._batch), steps)

    @recorded()
    def factor(self, verbs: Verbs, *given: np.ndarray) -> None:
        """Factor, and find `LocalThomas.risk`. For ``given``, see `LocalThomas.factor`."""
        thomas = self.thomas
        verbs.call(thomas.begin_factoring, *given)

        def forward(batch: slice) -> None:
            thomas.factor(verbs, given, batch)
            if self._last_row:
                verbs.call(self._last_row.factor, batch)

        # Factoring goes one way, so it has nothing to keep in cache, and no use for many batches.
        cut = batches(thomas.count, max(self._batch, thomas.count // fewest_batches(self._ranks)))
        self._pipeline(verbs, cut, {_FORWARD: (forward, thomas.factor_carry[: thomas.fields_in_use])})

    def _pipeline(self, verbs: Verbs, cut: list[slice], steps: dict[int, tuple[Callable, Any]]) -> None:
        """Go through the stages for the batches in ``cut``: this rank's row of the picture above.

        For each direction, ``steps`` has what is done with a batch, and the carry in which that is passed on.
        """
        stage_cost = self.thomas.systems.shape[1] * cut[0].stop if cut else 0
        exchanges: list[Exchange] = []
        for stage in range(len(cut) + LAG * len(steps) * (self._ranks - 1)):
            if stage >= LAG:
                verbs.finish(exchanges[stage - LAG])  # 1 and 4
            sends, receives = [], []
            for direction, (work_on, carry) in steps.items():
                source, target = self._place - direction, self._place + direction
                if batch := self._batch_at(cut, stage, self._place, direction):
                    work_on(batch)  # 2 and 5
                    if 0 <= target < self._ranks:
                        sends.append((self._chain[target], carry[:, batch]))
                if 0 <= source < self._ranks and (batch := self._batch_at(cut, stage, source, direction)):
                    receives.append((self._chain[source], carry[:, batch]))
            exchanges.append(Exchange(sends, receives))
            verbs.start(exchanges[stage], stage_cost)  # 3 and 6
        for exchange in exchanges[-LAG:]:
            verbs.finish(exchange)

    def _batch_at(self, cut: list[slice], stage: int, place: int, direction: int) -> slice | None:
        """The batch, if any, that the rank at a place in the chain takes in this direction at this stage."""
        last_place = self._ranks - 1
        hops = place if direction == _FORWARD else last_place + (last_place - place)  # from the first rank
        number = stage - LAG * hops
        return cut[number] if 0 <= number < len(cut) else None


class _LastRow:
    """The equation for z, on the last rank of a cyclic system. Not collective."""

    def __init__(self, thomas: LocalThomas) -> None:
        self._thomas = thomas
        self._inverse_pivot = np.zeros(thomas.count, thomas.diag.dtype)

    def factor(self, batch: slice) -> None:
        carry, length = self._thomas.factor_carry[:, batch], self._thomas.systems.length
        lower, diag, upper = self._thomas.last_coefficients(batch)
        if self._thomas.systems.by_sums:  # the row has no other entry left, so its sum is its pivot
            self._inverse_pivot[batch] = 1 / (diag - lower * carry[RATIO] - upper * carry[WEIGHTED_SPIKES])
            return
        pivot = diag - lower * (carry[RATIO] + carry[SPIKE]) + upper * (carry[WEIGHT] - carry[WEIGHTED_SPIKES])
        self._inverse_pivot[batch] = 1 / pivot
        # Round-off reaches this pivot through both x[m-1] and x[0].
        through_lower = last_row_sensitivity(carry, lower, diag) + abs(lower)
        through_upper = abs(upper) * np.sqrt(length * carry[WEIGHTED_FROM_ABOVE].real + 1)
        carry[RISK] += risk_of_pivot((through_lower + through_upper) / abs(pivot), length)

    def solve(self, x: np.ndarray, forward: np.ndarray, backward: np.ndarray, batch: slice) -> None:
        """From the ``forward`` carry to the ``backward`` one."""
        rhs_less_lower_q, weighted_q = forward[:, batch]
        _, _, upper = self._thomas.last_coefficients(batch)
        z = (rhs_less_lower_q - upper * weighted_q) * self._inverse_pivot[batch]
        backward[:, batch] = z  # both fields, as z is also the unknown after the eliminated rows
        self._thomas.set_last(x, batch, z)
