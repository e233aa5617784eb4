"""SOR on the seven-point Laplacian: ours, a C loop, and PETSc's."""

from __future__ import annotations

import ctypes
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

from .measure import peak_bytes

COMM = MPI.COMM_WORLD
OMEGA = 1.8


def _source(k: np.ndarray, j: np.ndarray, i: np.ndarray) -> np.ndarray:
    return np.sin(0.1 * k + 1) * np.cos(0.07 * j) + 0.001 * i


def _norm(x: np.ndarray) -> dict[str, float]:
    return {"check": math.sqrt(COMM.allreduce(float(np.einsum("ijk,ijk", x, x))))}


def ours(shape: list[int], iterations: int, coefficients: str = "constant") -> Callable[[], Any]:
    import overlapsolvers as ovs

    layout = ovs.Layout(shape)
    b = _source(*layout.indices())
    if coefficients == "symmetric":
        A = ovs.Diffusion(layout, k=2 + b).operator
    elif coefficients == "full":
        A = ovs.Stencil(layout, 20 + b, [-1 - b / n for n in (2, 3, 4)], [-1 - b / n for n in (5, 6, 7)])
    else:
        A = ovs.Stencil(layout, 6.0, -1.0, -1.0)
    solver = ovs.SOR(A, OMEGA)

    def run() -> Any:
        x = solver.solve(b, rtol=0, maxiter=iterations).x
        return lambda: _norm(x)

    return run


def c_loop(shape: list[int], iterations: int, library: str) -> Callable[[], Any]:
    sor = ctypes.CDLL(library).sor
    sor.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_int] * 3 + [ctypes.c_double, ctypes.c_int]
    b, x = _source(*np.ix_(*map(range, shape))), np.empty([n + 2 for n in shape])

    def run() -> Any:
        sor(x.ctypes.data, b.ctypes.data, *shape, OMEGA, iterations)
        return lambda: _norm(x)

    return run


def petsc(shape: list[int], iterations: int) -> Callable[[], Any]:
    """MatSOR's forward sweep, local to each rank, on compressed rows. It sums no residual."""
    from petsc4py import PETSc

    nz, ny, nx = shape
    planes = np.array_split(np.arange(nz), COMM.size)[COMM.rank]
    grid = np.ix_(planes, np.arange(ny), np.arange(nx))
    k, j, i = (index.ravel() for index in np.broadcast_arrays(*grid))
    present = np.stack([k > 0, j > 0, i > 0, i >= 0, i < nx - 1, j < ny - 1, k < nz - 1], axis=1)
    steps = np.array([-nx * ny, -nx, -1, 0, 1, nx, nx * ny], PETSc.IntType)
    columns = (((k * ny + j) * nx + i).astype(PETSc.IntType)[:, None] + steps)[present]
    values = np.broadcast_to(np.where(steps == 0, 6.0, -1.0), present.shape)[present]
    starts = np.append(0, present.sum(axis=1).cumsum()).astype(PETSc.IntType)
    A = PETSc.Mat().createAIJ(((k.size, None), (k.size, None)), csr=(starts, columns, values))
    x, b = A.createVecs()
    b.array[:] = _source(*grid).ravel()

    def run() -> Any:
        x.set(0)
        A.SOR(b, x, omega=OMEGA, sortype=PETSc.Mat.SORType.LOCAL_FORWARD_SWEEP, its=iterations)
        return lambda: {"residual": (b - A * x).norm() / b.norm()}

    return run


def footprint(shape: list[int]) -> dict[str, float]:
    """When the first sweep ends, and the peak memory of a solve that is given ``b`` and a first guess."""
    import overlapsolvers as ovs

    layout = ovs.Layout(shape)
    b, x0, swept = _source(*layout.indices()), np.ones(layout.local_shape), []
    ovs.SOR(ovs.Stencil(layout, 6.0, -1.0, -1.0)).solve(
        b, x0, rtol=0, maxiter=2, callback=lambda *_: swept.append(time.time())
    )
    return {"swept": swept[0], "peak": peak_bytes()}


def overhead() -> dict[str, float]:
    """Microseconds per half-sweep on a grid with next to no work, inline and with every hand-off forced."""
    import overlapsolvers as ovs

    times = {}
    with ovs.Runtime() as runtime:
        layout = ovs.Layout((8, 8, 8), periodic=(True, False, False), runtime=runtime)
        solver, b = ovs.SOR(ovs.Stencil(layout, 6.0, -1.0, -1.0), OMEGA), np.ones(layout.local_shape)
        for runtime.link in (None, ovs.Link(0, math.inf)):
            for runtime.overlap in ("original", "nonblocking", "schedule", "manual", "dynamic"):
                seconds = [solver.solve(b, rtol=0, maxiter=500).timings["total"] for _ in range(5)]
                times[f"{'forced ' if runtime.link else ''}{runtime.overlap}"] = 1e3 * float(np.median(seconds))
    return times


def hiding(shape: list[int], emulated: bool, rounds: int) -> dict[str, Any]:
    """The driver's comparison of the models, over one solve of 20 iterations."""
    from argparse import Namespace

    import overlapsolvers as ovs
    from drivers.sor import experiments, problem

    with ovs.Runtime() as runtime:
        solves = problem.Problem(runtime, tuple(shape), steps=1, sweeps=20)
        solves.check()
        link = experiments.paper_like_link(solves) if emulated else None
        return experiments.compare_models(solves, link, Namespace(overlap=None, repeat=rounds), {})
