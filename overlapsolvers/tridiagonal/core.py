"""`TridiagonalCore`: the solver behind `Tridiagonal`, which the library's own code calls. It trusts its arguments.

The Thomas algorithm is in ``thomas.py``, and the methods that distribute it are in ``a2a.py``, ``shift.py`` and
``reduced.py``. This file chooses one, and sees to the systems that it cannot solve by itself. Factoring is:

1. Keep the coefficients.
2. Factor by the method, without pivoting.
3. Factor again, with pivoting, the systems for which that was not safe (``pivoting.py``). Singular ones are among them.

Solving is:

4. Solve: with pivoting where that is needed, and else by the method.
5. Check that the solutions are finite.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ..errors import NonFiniteError
from ..layout import arrays
from ..layout.partition import Partition
from ..runtime.context import Context
from ..runtime.mpi import MPI
from .a2a import A2A
from .lines import Lines
from .pivoting import Pivoting
from .reduced import Reduced
from .shift import Shift, fewest_batches
from .thomas import LocalSystems, is_shared, too_risky

_LEAST_BATCH = 64  # systems: fewer do not repay a stage of the pipeline
_FEW_POINTS = 2**16  # in a block, which is eliminated in about the time that Python spends on a second batch
_CACHED_POINTS = 3 * 2**14  # of a batch, for each thread
_NOT_FINITE = "the solution of {system} is not finite: the right-hand side holds a NaN, or is too large"


class TridiagonalCore:
    """The systems along one axis of a partition. Collective, as are its methods. Its errors begin with ``name``.

    ``method``, ``tuning`` and ``incompatible`` are as for `Tridiagonal`. Without the last, rows that sum to zero are an
    error, as any other singular system is.

    With ``by_sums`` it takes the rows' sums in place of diag, and is accurate at any condition number. No sum may be
    negative, nor lower or upper positive, and these must be zero where they point through a wall.
    """

    def __init__(
        self,
        context: Context,
        name: str,
        partition: Partition,
        axis: int,
        dtype: np.dtype,
        method: str,
        tuning: Mapping[str, int] | None,
        *,
        incompatible: str | None = None,
        by_sums: bool = False,
    ) -> None:
        self._context = context
        self._name = name
        self.dtype = dtype
        self._incompatible = incompatible
        self.by_sums = by_sums
        self._blocks = Lines(partition, axis)
        self.method = self._chosen_method(method)
        self.batch = (tuning or {}).get("batch") or self._chosen_batch()
        self._a2a = A2A(context.engine, self._blocks) if self.method == "a2a" and all(partition.shape) else None
        self._lines = self._a2a.lines if self._a2a else self._blocks
        """Where the rows are while they are solved."""
        self._systems = LocalSystems([np.empty(0)] * 3, self._lines.shape, self._lines.length, self._lines.cyclic)
        self._solver: Shift | Reduced | None = None
        """None on a rank that has no rows."""
        self.pivoting: Pivoting | None = None

    def factor(self, given: Sequence[np.ndarray | None], *, rounded: bool = False) -> None:
        """Steps 1 to 3, for lower, diag and upper: arrays of `dtype` that broadcast to the block.

        None keeps the old one. ``rounded`` says that this rank's are not exact.
        """
        engine, lines = self._context.engine, self._lines
        self.pivoting = None
        views = self.on_lines(given)

        # 1. Make room. The method's object works on fixed arrays, so new ones need a new object.
        shapes = [view.shape for view in views]
        if shapes[0] != shapes[2]:  # fewer kinds of kernel to compile
            shapes[0] = shapes[2] = lines.shape
        shared = not engine.reduce([not all(map(is_shared, shapes))])[0]
        if shapes != [kept.shape for kept in self._systems.coefficients] or shared != self._systems.shared:
            room = [engine.zeros(shape, self.dtype) for shape in shapes]
            self._systems = self._systems._replace(coefficients=room, shared=shared, by_sums=self.by_sums)
            kind = Reduced if self.method == "reduced" and len(lines.chain) > 1 else Shift
            self._solver = kind(engine, self._systems, self.batch, lines.chain) if lines.chain else None

        # One kernel can copy whole arrays while it factors them, which saves a pass over each. Copy the others now.
        solver = self._solver
        for n, (view, kept) in enumerate(zip(views, self._systems.coefficients, strict=True)):
            whole = view.shape == lines.shape and view.flags.c_contiguous and view.flags.aligned
            if view is not kept and not (whole and solver and solver.thomas.copies_while_factoring):
                engine.copy(np.broadcast_to(view, kept.shape), kept)
                views[n] = kept

        with np.errstate(all="ignore"):
            risky = np.zeros(0, bool)
            if solver:  # 2
                solver.factor(*map(arrays.read_only, views))
                risky = too_risky(solver.thomas.risk, lines.length) & (not self.by_sums)
            any_risky, any_rounded = engine.reduce([bool(risky.any()), rounded])
            if any_risky:  # 3
                arguments = lines, risky, self._systems.coefficients, bool(any_rounded), self._incompatible
                self.pivoting = Pivoting(self._context, self._name, *arguments)

    def solve(self, rhs: np.ndarray, x: np.ndarray, not_finite: str = _NOT_FINITE) -> None:
        """Fill the block ``x``, which may be ``rhs``. Both are contiguous, and of `dtype` or of its complex kind.

        They may also be in single precision, where `dtype` is double. ``not_finite`` is the message of step 5.
        """
        with np.errstate(all="ignore"):
            if self._a2a:
                self._a2a.solve(rhs, x, lambda lines: self._solve(lines, lines, not_finite))
            else:
                self._solve(rhs.reshape(self._lines.shape), x.reshape(self._lines.shape), not_finite)

    def _solve(self, rhs: np.ndarray, x: np.ndarray, not_finite: str) -> None:
        """Steps 4 and 5, on arrays that are (outer, row, inner)."""
        pivoting, context = self.pivoting, self._context
        if pivoting:  # 4: first, as x may be rhs
            solutions = pivoting.solve(rhs)
        if self._solver and not (pivoting and pivoting.has_all):
            self._solver.solve(arrays.read_only(rhs), x)
        if pivoting:
            pivoting.put(x, solutions)

        if context.check:  # 5; or else a NaN is passed on
            with context.checking(f"{self._name}.solve", agree=True):
                finite = np.isfinite(x[:, :1])  # elimination carries a NaN to all rows of its system, so one row tells
                if not finite.all():
                    raise NonFiniteError(not_finite.format(system=self._lines.name(int(finite.argmin()))))

    def on_lines(self, given: Sequence[np.ndarray | None]) -> list[np.ndarray]:
        """Lower, diag and upper as `Lines.view` gives them, where they are solved: the given ones, or else the kept."""
        views = list(self._systems.coefficients)
        for n, coefficient in enumerate(given):
            if coefficient is not None:
                view = self._blocks.view(coefficient)
                views[n] = self._a2a.moved(view, old=views[n]) if self._a2a else view
        return views

    def _chosen_method(self, method: str) -> str:
        if not self._blocks.aligned:  # the others need chains
            return "a2a"
        if method != "auto":
            return method
        ranks = self._blocks.longest_chain
        return "shift" if ranks == 1 or (ranks > 2 and self._blocks.most_systems >= 1024 * ranks) else "reduced"

    def _chosen_batch(self) -> int:
        """The default number of systems in a batch, which is a multiple of 16.

        Batches are few, as each costs a message. Reduced has two, so that one travels while the other is worked on, or
        on small blocks one. Shift's must be enough to fill its pipeline, and on two ranks they are also small enough to
        be still in cache when they come back. A longer chain keeps too many waiting.
        """
        engine, ranks = self._context.engine, self._blocks.longest_chain
        if self.method == "shift":
            count = fewest_batches(ranks)
        else:
            count = 2 if self._blocks.partition.largest_block > _FEW_POINTS else 1
        size = self._blocks.most_systems / count
        if self.method == "shift" and ranks == 2:
            threads = engine.reduce([engine.slots], MPI.MAX)[0]
            size = min(size, threads * max(_CACHED_POINTS * ranks / self._blocks.length, 4 * _LEAST_BATCH))
        return max(16 * math.ceil(size / 16), _LEAST_BATCH)
