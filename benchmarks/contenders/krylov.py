"""GMRES and BiCGStab with Jacobi, on a convection-diffusion matrix, for a fixed count of iterations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from drivers.cg.problem import Rows

from . import cg

RESTART = 30


def system(side: int) -> tuple[Rows, np.ndarray]:
    """This rank's slab of the course's matrix with no two values alike, plus upwind convection by a varying wind."""
    _, (indptr, indices, data), b = cg.system(side, "varying")
    first = cg.COMM.exscan(b.size) or 0
    own = np.repeat(first + np.arange(b.size), np.diff(indptr))
    from_upwind = np.where(indices < own, 1 + np.cos(own + 0.5 * indices), 0.0)
    data = data - from_upwind
    data[indices == own] += np.add.reduceat(from_upwind, indptr[:-1])
    return Rows(indptr, indices, data), b


def ours(side: int, method: str, iterations: int) -> Callable[[], Any]:
    import overlapsolvers as ovs

    rows, b = system(side)
    A, x = ovs.SparseMatrix(ovs.Layout((side,) * 3), rows), np.empty_like(b)
    solver = ovs.GMRES(A, restart=RESTART) if method == "gmres" else ovs.BiCGStab(A)
    return lambda: cg.checksum(solver.solve(b, out=x, rtol=0, maxiter=iterations).x)


def petsc(side: int, method: str, storage: str, iterations: int) -> Callable[[], Any]:
    from petsc4py import PETSc

    rows, b = system(side)
    ksp = cg.petsc_with_jacobi(rows, side, storage, method, iterations)
    ksp.setPCSide(PETSc.PC.Side.RIGHT)  # as ours is, so that the iterates are the same
    ksp.setGMRESRestart(RESTART)
    return cg.petsc_run(ksp, b)
