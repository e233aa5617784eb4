"""GMRES and BiCGStab with Jacobi, on a convection-diffusion matrix. With ``rtol=0`` they take a fixed count."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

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


def _checks(rows: Rows, b: np.ndarray, x: np.ndarray, iterations: int, rtol: float) -> Callable[[], dict[str, float]]:
    """What is not timed. It raises unless the true residual, by SciPy's product, meets a tolerance that is not zero."""

    def checks() -> dict[str, float]:
        whole = np.concatenate(cg.COMM.allgather(x.ravel()))
        r = b.ravel() - csr_array((rows.data, rows.indices, rows.indptr), (b.size, whole.size)) @ whole
        residual = math.sqrt(cg.COMM.allreduce(r @ r) / cg.COMM.allreduce(np.vdot(b, b)))
        if rtol and not residual <= rtol:
            raise RuntimeError(f"the true residual is {residual:.2e}, above {rtol:g}")
        return {"check": float(np.linalg.norm(whole)), "iterations": iterations}

    return checks


def ours(side: int, method: str, rtol: float, maxiter: int) -> Callable[[], Any]:
    import overlapsolvers as ovs

    rows, b = system(side)
    A, x = ovs.SparseMatrix(ovs.Layout((side,) * 3), rows), np.empty_like(b)
    solver = ovs.GMRES(A, restart=RESTART) if method == "gmres" else ovs.BiCGStab(A)
    return lambda: _checks(rows, b, x, solver.solve(b, out=x, rtol=rtol, maxiter=maxiter).iterations, rtol)


def petsc(side: int, method: str, rtol: float, maxiter: int, storage: str) -> Callable[[], Any]:
    from petsc4py import PETSc

    rows, b = system(side)
    ksp = cg.petsc_with_jacobi(rows, side, storage, method, maxiter)
    ksp.setTolerances(rtol=rtol)
    ksp.setPCSide(PETSc.PC.Side.RIGHT)  # as ours is, so that the iterates and the test are the same
    ksp.setGMRESRestart(RESTART)
    solve = cg.petsc_run(ksp, b)

    def run() -> Any:
        solve()
        return _checks(rows, b, ksp.getSolution().array_r, ksp.getIterationNumber(), rtol)

    return run
