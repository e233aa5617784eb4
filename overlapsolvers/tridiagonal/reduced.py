"""Method "reduced": each rank eliminates its own rows, and only a few numbers for each system travel.

The unknown of rank p's last row is its *interface*, y[p]. Its other rows are bordered (``thomas.py``) with z = y[p-1],
so their unknowns are a known vector plus multiples of y[p-1] and y[p]. Putting those into the interfaces' rows leaves
the *reduced system*, with one row for each rank. It is tridiagonal, and exact: nothing is truncated. ::

    a[p] y[p-1] + b[p] y[p] + c[p] y[p+1] = d[p]

    a = -lower spike
    b = diag - lower ratio - upper sum(weight spike)'
    c = upper weight'
    d = rhs - lower q - upper sum(weight q)'

Here lower, diag, upper and rhs are those of the interface's row; spike, ratio and q those of the row before it; and a
prime marks what rank p + 1 has when it has eliminated its rows. For each batch of systems, a rank:

1. Does the forward elimination on its rows, at the same time as all the others.
2. Sends its terms of d to the ranks that solve the reduced systems. Each rank solves a share of the batch.
3. Completes d, and solves its share of the reduced systems by the Thomas algorithm.
4. Sends each rank p its y[p] and y[p-1].
5. Does the backward substitution on its rows.

One batch's messages travel during the others' work. Factoring is steps 1 to 3 for a, b and c in place of d.

If the systems are not cyclic, the first and the last rank have one neighbour each. They eliminate from the wall
inwards, and so need no spike, and do no more work than the plain Thomas algorithm. The last rank's interface is then
its first row.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..boxes import span
from ..layout import arrays
from ..runtime.engine import Engine
from ..runtime.recorded import Recorder, recorded
from ..runtime.transfers import Exchange
from ..runtime.verbs import Chunk, Verbs
from .factor_kernels import RATIO, SPIKE, WEIGHT, WEIGHTED_FROM_ABOVE
from .shift import Shift
from .thomas import LocalSystems, LocalThomas, batches, last_row_sensitivity, risk_of_pivot, too_risky


class Reduced(Recorder):
    """The reduced method, which is called like `Shift`. The ``chain`` must have two ranks or more."""

    def __init__(self, engine: Engine, systems: LocalSystems, batch: int, chain: Sequence[int]) -> None:
        super().__init__(engine)
        at_a_wall = not systems.cyclic and engine.rank in (chain[0], chain[-1])
        reverse = at_a_wall and engine.rank == chain[-1]
        self.thomas = thomas = LocalThomas(engine, systems, leave_last=True, bordered=not at_a_wall, reverse=reverse)
        self._batches = [_Interfaces(engine, thomas, each, chain, reverse) for each in batches(thomas.count, batch)]
        self._chunk_cost = systems.shape[1] * batch if len(self._batches) > 1 else 0

    @recorded()
    def solve(self, verbs: Verbs, rhs: np.ndarray, x: np.ndarray) -> None:
        """Steps 1 to 5."""
        thomas = self.thomas
        dtype = np.result_type(x.dtype, thomas.diag.dtype)
        forward_carry, backward_carry = np.zeros((2, 2, thomas.count), dtype)

        def solve_batch(interfaces: _Interfaces) -> Chunk:
            batch, fields = interfaces.batch, 2 if interfaces.any_bordered else 1
            d, y = np.zeros((2, fields, *interfaces.shape), dtype)
            verbs.assign([(forward_carry[:fields, batch], None)])
            verbs.compute(thomas.forward(rhs, x, forward_carry, batch))  # 1
            yield [interfaces.exchange(forward_carry[:fields, batch], d)]  # 2
            if interfaces.any_bordered:  # 3
                verbs.call(interfaces.solve_bordered, d, y)
            else:
                verbs.call(interfaces.solver.solve, arrays.read_only(d), y)
            yield [interfaces.exchange(backward_carry[:fields, batch], y, scatter=True)]  # 4
            verbs.call(thomas.set_last, x, batch, backward_carry[0, batch])
            verbs.compute(thomas.backward(x, backward_carry, batch))  # 5

        verbs.pipeline(map(solve_batch, self._batches), self._chunk_cost)

    @recorded()
    def factor(self, verbs: Verbs, *given: np.ndarray) -> None:
        """Steps 1 to 3, for a, b and c."""
        verbs.call(self.thomas.begin_factoring, *given)

        def factor_batch(interfaces: _Interfaces) -> Chunk:
            self.thomas.factor(verbs, given, interfaces.batch)  # 1
            verbs.call(interfaces.own_terms_of_matrix)
            yield [interfaces.exchange(interfaces.own_terms, interfaces.terms)]  # 2
            verbs.call(interfaces.factor)  # 3

        verbs.pipeline(map(factor_batch, self._batches), self._chunk_cost)


class _Interfaces:
    """The reduced systems of one batch, and the formulas above. Nothing here communicates."""

    def __init__(self, engine: Engine, thomas: LocalThomas, batch: slice, chain: Sequence[int], reverse: bool) -> None:
        self._thomas, self.batch, self._chain, self._reverse = thomas, batch, chain, reverse
        ranks, size, systems = len(chain), batch.stop - batch.start, thomas.systems
        self._place = chain.index(engine.rank)
        self._next, self._previous = (np.roll(np.arange(ranks), step) for step in (-1, 1))
        """For each place in the chain, the one after it, and the one before."""
        self._shares = [slice(*span(size, place, ranks)) for place in range(ranks)]
        """The part of the batch whose reduced systems each rank solves."""
        self.shape = ranks, len(range(size)[self._shares[self._place]])
        """This rank's reduced systems, as (row, system)."""
        self.any_bordered = systems.cyclic or ranks > 2
        """If no rank is bordered, the primed sums are zero, weight' is 1, and they need not be sent."""

        fields = 7 if self.any_bordered else 4
        self.own_terms = np.zeros((fields, size), thomas.diag.dtype)
        """This rank's a, b and c without the primed terms; the round-off in b; and the previous row's primed terms."""
        self.terms = engine.zeros((fields, *self.shape), thomas.diag.dtype)
        """The same from every rank, for this rank's share."""
        a_b_c = list(self.terms[:3, None])
        self.solver = Shift(
            engine, LocalSystems(a_b_c, (1, *self.shape), ranks, systems.cyclic, False, systems.by_sums), size
        )
        """With no chain of ranks, this is the plain Thomas algorithm."""

    def exchange(self, local: np.ndarray, gathered: np.ndarray, *, scatter: bool = False) -> Exchange:
        """The messages from each rank's (field, system) to a (field, rank, system) for each share; or the reverse."""
        sends = [(rank, local[:, share]) for rank, share in zip(self._chain, self._shares, strict=True)]
        receives = [(rank, gathered[:, place]) for place, rank in enumerate(self._chain)]
        if scatter:
            sends, receives = receives, sends
        (_, own_source), (_, own_target) = sends.pop(self._place), receives.pop(self._place)
        exchange = Exchange(sends, receives)
        exchange.pack.append([(own_target, own_source)])  # this share is only copied
        return exchange

    def solve_bordered(self, d: np.ndarray, y: np.ndarray) -> None:
        """Step 3. Field 1 of d is sum(weight q). Field 0 of y is y[p], and field 1 is y[p-1]."""
        d[0] -= self._upper * d[1, self._next]
        self.solver.solve(arrays.read_only(d[:1]), y[:1])
        y[1] = y[0, self._previous]

    def own_terms_of_matrix(self) -> None:
        carry, terms = self._thomas.factor_carry[:, self.batch], self.own_terms
        lower, diag, upper = self._thomas.last_coefficients(self.batch)
        terms[0] = upper if self._reverse else -lower * carry[SPIKE]  # in reverse, upper couples to y[p-1]
        terms[1] = diag - lower * carry[RATIO]
        terms[2] = 0 if self._reverse else upper
        terms[3] = last_row_sensitivity(carry, lower, diag)
        if self.any_bordered:
            terms[4:] = carry[WEIGHT : WEIGHTED_FROM_ABOVE + 1]

    def factor(self) -> None:
        """Complete a, b and c, factor the reduced systems, and add their risk to that of the rank's own rows.

        If the rows were given by their sums, the same formula makes b the sum of the reduced row.
        """
        systems = self._thomas.systems
        a, b, c, sensitivity = self.terms[:4]
        sensitivity = sensitivity.real
        if not systems.cyclic:
            a[0] *= 0  # no interface comes before the first
        if self.any_bordered:
            weight, weighted_spikes, weighted_from_above = self.terms[4:, self._next]
            self._upper = upper = c.copy()
            sensitivity += abs(upper) * np.sqrt(systems.length * weighted_from_above.real)
            b -= upper * weighted_spikes
            c *= weight
        self.solver.factor(*arrays.read_only(self.terms)[:3, None])
        exact_risk = self.solver.thomas.risk
        # Factoring takes b for exact, so the risk grows by the relative error that b has already.
        risk = exact_risk * risk_of_pivot((sensitivity / abs(b)).max(axis=0), systems.length)
        if not (systems.cyclic or systems.by_sums) and too_risky(risk, systems.length).any():
            # That has paired the worst error with the worst amplification, which may be in different rows.
            risk = exact_risk + risk_of_pivot(_amplified(sensitivity, a, b, c), systems.length)
        self._thomas.risk[self.batch][self._shares[self._place]] += risk


def _amplified(errors: np.ndarray, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """The most that errors in the rows of (row, system) arrays move a solution: the Thomas algorithm on their sizes."""
    effects, ratios = np.zeros_like(errors), np.zeros_like(b)
    for k in range(len(b)):  # the last row, which stands before the first, is still zero
        pivot = b[k] - a[k] * ratios[k - 1]
        ratios[k] = c[k] / pivot
        effects[k] = (errors[k] + abs(a[k]) * effects[k - 1]) / abs(pivot)
    for k in reversed(range(len(b) - 1)):
        effects[k] += abs(ratios[k]) * effects[k + 1]
    return effects.max(axis=0)
