"""The hierarchy of the algebraic multigrid, as a preconditioner. It is built from the matrix alone:

1. Take the operator's entries and the near-null vectors as blocks (``finest.py``).

Then on each level, until one is small:

2. Scale it, and choose its sweeps (``levels.py``).
3. Group its nodes into aggregates, and find the prolongation P and the restriction R (``coarsening.py``).
4. Multiply out the next level's matrix, ``R A P`` (``matrix.py``).

And last:

5. Invert the coarsest level.

After an update of the entries, step 3 is skipped while the old P and R still suit them.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..linalg.cycle import Coarsest, pseudo_inverse, v_cycle
from ..linalg.operator import Operator
from ..linalg.preconditioner import Preconditioner
from ..linalg.space import Vector, largest
from ..runtime.context import Context
from ..runtime.recorded import Recorder, recorded
from ..runtime.verbs import Verbs
from ..runtime.work import Work
from . import kernels
from .coarsening import COARSEST, Coarsening, Equations, coarsen
from .finest import Finest, places_in
from .levels import SparseLevel, Sweeps, transposed
from .matrix import BlockMatrix
from .rounded import RoundedBlocks, vector

MOST_CHANGE = 0.2
"""P and R are kept until `Finest.response` has changed by this much in some row, as when a jump has moved."""


class LevelSize(NamedTuple):
    """Over all ranks."""

    unknowns: int
    entries: int
    ranks: int
    """Those that have any of its rows."""


class AlgebraicCycle(Recorder, Preconditioner):
    """One V-cycle, as a `Preconditioner`. It is symmetric and definite if the operator is.

    ``near_null`` has a row for each vector. If it is to be positive ``definite``, it is that of -A for a negative A.
    """

    def __init__(
        self,
        context: Context,
        A: Operator,
        near_null: np.ndarray | None = None,
        block_size: int = 1,
        *,
        definite: bool = False,
    ) -> None:
        if A.calls_user_code:
            raise TypeError(
                "preconditioner='amg' needs the entries of a SparseMatrix or a Stencil, and not a function. If you "
                "have a matrix S that is close to A, pass AMG(S)"
            )
        super().__init__(context.engine)
        self._context, self._A, self._near_null, self._block_size = context, A, near_null, block_size
        self._definite = definite
        self._version: int | None = None
        self._coarsenings: list[Coarsening] = []
        self._built_for = np.zeros(0)
        """The response of the operator from which P and R were made."""
        self._pattern: tuple[np.ndarray, ...] = ()
        self.sizes: list[LevelSize] = []

    def refresh(self) -> None:
        """Steps 1 to 5. Collective."""
        if self._version == self._A.version:  # several solvers may share this cycle
            return
        self._levels: list[SparseLevel] = []  # which frees them
        self.forget()

        finest = Finest(self._context, self._A, self._block_size)  # 1
        coarsenings = self._that_still_suit(finest)
        self._coarsenings = []  # so that a failure below leaves none that do not fit B
        if not coarsenings:
            self._B, self._built_for = finest.near_null(self._near_null), finest.response
        equations = finest.equations(self._B)

        all_sweeps, sizes = [], [_size(equations.A)]
        for level in itertools.count():
            sweeps = Sweeps(equations, finest)  # 2
            if level == len(coarsenings):
                coarsenings.append(coarsen(equations, sweeps.approximate_inverse(), finest.symmetric))  # 3
            equations = coarsenings[level].coarse(equations)  # 4
            all_sweeps.append(sweeps)
            sizes.append(_size(equations.A))
            if sizes[-1].unknowns <= COARSEST:
                break
        self._inverse, coarsest_G = _inverse(equations, finest.noise, finest.symmetric)  # 5

        self._levels = _levels(all_sweeps, coarsenings, coarsest_G)
        self._connect(finest, all_sweeps[0].G)
        self._coarsenings, self.sizes, self._version = coarsenings, sizes, self._A.version

    def _connect(self, finest: Finest, G: np.ndarray) -> None:
        """Find how A's stored vectors become those of the finest level, whose matrix is ``G signs A G``, and back."""
        self._rows, self._places = finest.rows, places_in(self._A.space)
        self._scales_out = G.diagonal(axis1=1, axis2=2).ravel()[finest.rows].copy()
        self._scales_in = self._scales_out * (1.0 if self._definite and finest.symmetric else finest.signs)

    def _that_still_suit(self, finest: Finest) -> list[Coarsening]:
        """The coarsenings, if they serve for these entries; or else none."""
        pattern, self._pattern = self._pattern, (*finest.matrix.pattern, finest.matrix.nodes.ghosts)
        if not self._coarsenings or largest(self.engine, finest.response - self._built_for) > MOST_CHANGE:
            return []
        if self.engine.sum(not all(map(np.array_equal, pattern, self._pattern))):
            return [each._replace(patterns={}) for each in self._coarsenings]
        return self._coarsenings

    def for_transpose(self, transposed: Operator) -> AlgebraicCycle:
        return AlgebraicCycle(self._context, transposed, None, self._block_size)

    def bind(self, source: Vector, target: Vector) -> Callable[[], None]:
        """A function that sets ``target`` to one V-cycle's solution of ``A x = source``. Both calls are collective."""
        return functools.partial(self._cycle, source.stored.reshape(-1), target.stored.reshape(-1))

    @recorded()
    def _cycle(self, verbs: Verbs, source: np.ndarray, target: np.ndarray) -> None:
        first, last, rows = self._levels[0], self._levels[-1], range(len(self._places))
        args = source, self._places, self._scales_in, first.b[self._rows]
        verbs.compute(Work("scale", kernels.take_scaled, args, over=rows))
        v_cycle(verbs, self._levels, Coarsest(self._inverse, last.coarse_b, last.coarse_x))
        args = target, self._places, self._scales_out, first.x[self._rows]
        verbs.compute(Work("scale", kernels.put_scaled, args, over=rows))


def _size(A: BlockMatrix) -> LevelSize:
    return LevelSize(*map(int, A.nodes.engine.reduce([A.rows * A.values.shape[1], A.values.size, A.rows > 0])))


def _levels(all_sweeps: list[Sweeps], coarsenings: list[Coarsening], coarsest_G: np.ndarray) -> list[SparseLevel]:
    """The levels with their vectors, each of which has room for the ghosts of any matrix that it is multiplied by."""
    coarse_Gs = [*(each.G for each in all_sweeps[1:]), coarsest_G]
    Ps, Rs = [], []
    for sweeps, coarsening, G in zip(all_sweeps, coarsenings, coarse_Gs, strict=True):
        Ps.append(RoundedBlocks(coarsening.P, transposed(sweeps.L), transposed(G)))
        Rs.append(RoundedBlocks(coarsening.R, G, sweeps.L))
    rooms = [max(sweeps.A.room, R.room) for sweeps, R in zip(all_sweeps, Rs, strict=True)] + [0]
    rooms[1:] = [max(room, P.room) for room, P in zip(rooms[1:], Ps, strict=True)]
    xs, bs, others = ([vector(room) for room in rooms] for _ in range(3))
    return list(map(SparseLevel, all_sweeps, Ps, Rs, xs, bs, others, xs[1:], bs[1:]))


def _inverse(equations: Equations, noise: float, symmetric: bool) -> tuple[np.ndarray, np.ndarray]:
    """The pseudo-inverse of ``G A G``, where ``G = 1 / sqrt(mass)``, and G's blocks. One rank has all of A."""
    A, mass, size = equations.A, equations.mass, equations.D.shape[1]
    blocks = np.zeros((A.rows, A.rows, size, size))
    np.add.at(blocks, (np.repeat(np.arange(A.rows), np.diff(A.pattern.starts)), A.pattern.columns), A.values)
    dense = blocks.transpose(0, 2, 1, 3).reshape(mass.size, mass.size)
    G = 1 / np.sqrt(np.where(mass > 0, mass, np.inf))
    g = G.ravel()
    if symmetric:  # the cycle is then definite, even if A is not
        inverse = pseudo_inverse(g[:, None] * dense * g, noise, definite=True)
    else:  # the rows may be in different units, so they alone are divided
        inverse = np.sqrt(mass).reshape(-1, 1) * pseudo_inverse(g[:, None] ** 2 * dense, noise) * g
    return np.ascontiguousarray(inverse), G[:, :, None] * np.eye(size)
