"""A level of the algebraic multigrid, for the cycle of ``linalg/cycle.py``.

Each level is scaled so that its blocks on the diagonal are identities. That makes a sweep a block Jacobi step, and
keeps all entries within single precision's range. With ``A[i, i] = L L^T`` and ``G = inverse(L)``, the cycle has::

    G A G^T  for A;     L^T P G_coarse^T  for P;     G_coarse R L  for R

A sweep is ``x += omega W (b - A x)``. The diagonal W divides by a row's ``sum(|a|)``, so no eigenvalue of ``W A`` is
above 1 (Gershgorin). Two sweeps multiply the error by a polynomial in ``W A`` whose roots are the two ``1 / omega``.
If A is symmetric, they are those of Chebyshev's polynomial, which is the smallest over the upper part of the spectrum.
Otherwise the eigenvalues fill a disc, on which it is best to take the same omega twice.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..runtime.verbs import Verbs
from ..runtime.work import Work
from . import kernels
from .coarsening import Equations
from .finest import Finest
from .kernels import ADD, RESIDUAL, SET, SWEEP, Operands
from .rounded import RoundedBlocks, RoundedMatrix, RoundedSlices, vector

LOWEST = 0.15
"""The sweeps damp the eigenvalues from this share of the largest on."""
LANCZOS_STEPS = 6
MARGIN = 1.15
"""On the largest eigenvalue, which Lanczos's method estimates from below."""
OMEGA_FOR_FLOW = 1.4


class Sweeps:
    """A level's scaled matrix, and its sweeps. Making them is collective."""

    def __init__(self, equations: Equations, finest: Finest) -> None:
        A, D, is_finest = equations.A, equations.D, equations.A is finest.matrix
        self._engine = engine = A.nodes.engine
        noise = np.zeros(D.shape[:2]) if is_finest else finest.noise * equations.mass
        self.L, self.G = np.zeros(D.shape), np.zeros(D.shape)
        A.over_rows("factor", kernels.factor_blocks, D, noise, self.L, self.G, passes=0.2)
        if is_finest and D.shape[1] == 1:
            self.A: RoundedMatrix = RoundedSlices(finest.sparse, finest.signs * self.G.ravel(), self.G)
        else:
            self.A = RoundedBlocks(A, self.G, transposed(self.G))

        # Gershgorin's bound holds in any units. If A is not symmetric each row may have its own, so undo the scaling.
        units = np.ones(noise.size) if finest.symmetric else self.L.diagonal(axis1=1, axis2=2).ravel()
        coupled = finest.coupled if is_finest else 1.0
        sums = self._product(self.A.magnitudes(), len(units))(coupled * units) / np.where(units > 0, units, 1)
        total, rows = engine.reduce([sums.sum(), len(sums)])
        least = max(total / max(rows, 1), 1) if finest.symmetric else 2  # a smaller sum gets a plain Jacobi step
        self.weights = 1 / np.maximum(sums, least)

        self.largest = self._estimate_largest(coupled) if finest.symmetric else 1.0
        """The largest eigenvalue of ``W A``, or a little more."""
        middle, offset = (1 + LOWEST) / 2, (1 - LOWEST) / 2 * math.cos(math.pi / 4)
        roots = self.largest * (middle + offset), self.largest * (middle - offset)
        self.omegas = [1 / root if finest.symmetric else OMEGA_FOR_FLOW for root in roots]

    def approximate_inverse(self) -> np.ndarray:
        """The blocks of ``G^T W G / largest``: a sweep's M on the level as it was before the scaling."""
        weights = self.weights.reshape(self.G.shape[:2]) / self.largest
        return np.einsum("nqp,nqr->npr", self.G, weights[:, :, None] * self.G, order="C")

    def _product(self, A: RoundedMatrix, rows: int) -> Callable[[np.ndarray], np.ndarray]:
        """The product with a vector's own entries. Each result overwrites the last."""
        x, y = vector(A.room), vector(rows)
        step = A.bind("product", Operands(SET, x, y, y, y, 0.0))

        def multiply(own: np.ndarray) -> np.ndarray:
            x[:rows] = own
            step(self._engine)
            return y

        return multiply

    def _estimate_largest(self, coupled: np.ndarray | float) -> float:
        """By Lanczos's method on ``sqrt(W) A sqrt(W)``: the largest eigenvalue of its small tridiagonal matrix."""
        engine, roots = self._engine, np.sqrt(self.weights)
        v, last = coupled * (np.random.default_rng(engine.rank).random(len(roots)) - 0.5), np.zeros(len(roots))
        multiply, largest = self._product(self.A, len(roots)), 0.0
        alphas: list[float] = []
        betas = [math.sqrt(engine.sum(np.einsum("i,i", v, v)))]
        while len(alphas) < LANCZOS_STEPS and betas[-1] > 1e-6 and largest < 1:
            v /= betas[-1]
            w = roots * multiply(roots * v)
            w -= betas[-1] * last
            alphas.append(engine.sum(np.einsum("i,i", v, w)))
            largest = MARGIN * np.linalg.eigvalsh(np.diag(alphas) + np.diag(betas[1:], -1))[-1]
            v, last = w - alphas[-1] * v, v
            betas.append(math.sqrt(engine.sum(np.einsum("i,i", v, v))))
        return float(largest) if 0 < largest < 1 else 1.0


class SparseLevel(NamedTuple):
    """A `Level`. A sweep reads one of x and ``other``, and writes the other one."""

    sweeps: Sweeps
    P: RoundedMatrix
    R: RoundedMatrix
    x: np.ndarray
    b: np.ndarray
    other: np.ndarray
    coarse_x: np.ndarray
    coarse_b: np.ndarray

    def smooth_from_zero(self, verbs: Verbs) -> None:
        first, second = self.sweeps.omegas
        args = self.other, self.b, self.sweeps.weights, first
        verbs.compute(Work("sweep", kernels.first_sweep, args, over=range(len(self.sweeps.weights))))
        self._multiply(verbs, "sweep", self.sweeps.A, SWEEP, self.other, self.x, second)

    def restrict(self, verbs: Verbs) -> None:
        self._multiply(verbs, "residual", self.sweeps.A, RESIDUAL, self.x, self.other)
        self._multiply(verbs, "restrict", self.R, SET, self.other, self.coarse_b)

    def prolong(self, verbs: Verbs) -> None:
        self._multiply(verbs, "prolong", self.P, ADD, self.coarse_x, self.x)

    def smooth_backward(self, verbs: Verbs) -> None:
        first, second = self.sweeps.omegas
        self._multiply(verbs, "sweep", self.sweeps.A, SWEEP, self.x, self.other, second)
        self._multiply(verbs, "sweep", self.sweeps.A, SWEEP, self.other, self.x, first)

    def _multiply(
        self,
        verbs: Verbs,
        name: str,
        matrix: RoundedMatrix,
        action: int,
        x: np.ndarray,
        y: np.ndarray,
        omega: float = 0.0,
    ) -> None:
        matrix.bind(name, Operands(action, x, y, self.b, self.sweeps.weights, omega))(verbs)


def transposed(blocks: np.ndarray) -> np.ndarray:
    """Each of some dense blocks, transposed."""
    return np.ascontiguousarray(blocks.transpose(0, 2, 1))
