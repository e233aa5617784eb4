"""`Multigrid`: V-cycles as a solver of their own."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable

import numpy as np

from ...convergence import Monitor
from ...layout.vectors import Vector, combine, dot
from ...runtime.calls import Calls
from ...solver import Solver
from ..sor import left_null_vector
from ..stencil import Stencil, checked_stencil
from .hierarchy import Hierarchy

_KEPT = 3  # corrections
_PATIENCE = 25  # iterations


class Multigrid(Solver):
    """Multigrid for any `Stencil`, symmetric or not. Collective, as is `solve`.

    An iteration is one V-cycle, with two red-black sweeps on the way down and two on the way up. Its correction is
    combined with the last three, so that the residual is orthogonal to them all. For a symmetric operator that is
    what ``CG(A, "multigrid")`` does, in fewer passes.

    Parameters
    ----------
    A : Stencil
    incompatible : {"raise", "project"}
        As for `SOR`.

    Attributes
    ----------
    A, layout

    Examples
    --------
    >>> from overlapsolvers import Layout
    >>> solver = Multigrid(Stencil(Layout((20, 9)), center=4.0, lower=-1.0, upper=-1.0))
    >>> solver.shapes, solver.solve(np.ones((20, 9))).converged
    ([(20, 9), (10, 5)], True)
    """

    _NAME, _IF_DIVERGED = "Multigrid", "check that A is definite or diagonally dominant"

    def __init__(self, A: Stencil, *, incompatible: str = "raise") -> None:
        self.A = checked_stencil(A)
        with A.layout.runtime._calls as call:
            with call.checking("Multigrid") as same:
                super().__init__(A.layout, incompatible)
                same.update(incompatible=incompatible, shape=A.layout.shape)
            self._storage = A._storage
            self._vectors = x, b, r, z, s, *kept = A._storage.vectors(5 + 2 * _KEPT)
            self._x, self._b, self._kept = x.stored, b.stored, list(zip(kept[::2], kept[1::2], strict=True))
            self._a_x, self._a_z = A._product(x.stored, r.stored), A._product(z.stored, s.stored)
            self._hierarchy, self._version = Hierarchy(A), object()
            self._refresh(call)
            self._cycle = self._hierarchy.plan(r, z)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of the levels, from the finest down."""
        return self._hierarchy.shapes

    def _default_maxiter(self) -> int:
        return 200

    def _refresh(self, call: Calls) -> None:
        if self._version is not self.A._version:
            self.A._check_center(call, "Multigrid")
            self._hierarchy.refresh()
            self._weights = left_null_vector(call, self.A, Multigrid) if self.A.singular else None
            self._version = self.A._version

    def _restart(self, meanwhile: Callable[[], float] = float) -> tuple[float, float]:
        returned, (_, b, r, *_) = meanwhile(), self._vectors
        self._a_x()
        return returned, combine(self._engine, r, 1.0, b, -1.0, r)

    def _iterate(self, monitor: Monitor, *, from_zero: bool) -> tuple[str, float]:
        engine, estimates, (x, b, r, z, s, *_) = self._engine, monitor.estimates, self._vectors
        if from_zero:
            combine(engine, r, 1.0, b, 0.0, b)
        eps, confirmed, count = float(np.finfo(x.flat.dtype).eps), estimates[0], 0
        earlier: collections.deque[tuple[Vector, Vector, float]] = collections.deque(maxlen=_KEPT)
        while True:
            self._cycle()
            self._a_z()
            for correction, image, size in earlier:
                share = engine.reduce([dot(engine, s, correction)])[0] / size
                combine(engine, z, 1.0, z, -share, correction)
                combine(engine, s, 1.0, s, -share, image)
            size, along = engine.reduce([dot(engine, s, z), dot(engine, r, z)])
            if not math.isfinite(size):
                for vector in self._vectors[2:]:
                    vector.flat[...] = 0
                return "diverged", math.inf
            correction, image = self._kept[count % _KEPT]
            combine(engine, correction, 1.0, z, 0.0, z)
            combine(engine, image, 1.0, s, 0.0, s)
            earlier.append((correction, image, size or 1.0))
            length = along / size if size else 0.0
            combine(engine, x, 1.0, x, length, z)
            estimates.append(estimate := self._relative(combine(engine, r, 1.0, r, -length, s)))
            count += 1

            stopped = monitor.any_callback and monitor.stop_asked(len(estimates) - 1, estimate)
            stuck = count > _PATIENCE and monitor.stalled(_PATIENCE)
            ended = stopped or len(estimates) > monitor.maxiter
            if ended or stuck or estimate <= max(monitor.tolerance, eps * confirmed):
                before, confirmed, count = confirmed, self._relative(self._restart()[1]), 0
                earlier.clear()
                if ended:
                    return "callback" if stopped else "maxiter", confirmed
                if not monitor.fixed_count and (confirmed <= monitor.tolerance or confirmed > 0.7 * before):
                    return "stagnated", confirmed
