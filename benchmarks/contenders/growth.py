"""Each solver at any size: a fixed amount of work for each point, and the memory that its plan and a call add."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import overlapsolvers as ovs
from drivers.cg.problem import Problem
from drivers.common.timing import timed
from drivers.thermal import nozzle

from .measure import peak_bytes


def _work(name: str, shape: tuple[int, ...], calls: int, runtime: ovs.Runtime) -> Callable[[], Any]:
    if name == "channel":
        flow = ovs.ChannelFlow(nz=shape[0], ny=shape[1], nx=shape[2], re_tau=180, runtime=runtime)
        flow.perturb()
        return lambda: flow.run(steps=calls)
    if name == "thermal":
        return nozzle.started(shape, runtime, tolerance=nozzle.TOLERANCE).step
    layout = ovs.Layout(math.prod(shape) if name == "FFT" else shape, runtime=runtime)
    b = np.sin(sum(layout.indices(), np.zeros(layout.local_shape))).astype(
        complex if name in ("FFT", "tridiagonal") else float
    )
    x = np.empty_like(b)
    if name in ("FFT", "tridiagonal"):
        plan = ovs.FFT(layout).forward if name == "FFT" else ovs.Tridiagonal(layout, -1, 3 + b.real, -1).solve
        return lambda: plan(b, x)
    solver: ovs.SOR | ovs.CG
    if name == "CG":
        solver = ovs.CG(ovs.SparseMatrix(layout, Problem(shape).rows(layout.indices())))
    else:
        A = ovs.Diffusion(layout, k=2 + b / 2).operator
        solver = ovs.SOR(A, 1.5) if name == "SOR" else ovs.CG(A, "multigrid")
    return lambda: solver.solve(b, out=x, rtol=0, maxiter=calls)


def solver(name: str, shape: list[int], calls: int) -> Callable[[], Any]:
    runtime = ovs.Runtime()
    _work(name, (8, 8, 8), calls, runtime)()  # loads the kernels
    before = peak_bytes()
    work = _work(name, tuple(shape), calls, runtime)

    def run() -> Any:
        work()
        return lambda: {"bytes": peak_bytes() - before}

    return run


def repeated(name: str, shape: list[int], calls: int) -> dict[str, list[float]]:
    """The seconds of 30 rounds in a row, as a program would make them, after one that loads the kernels."""
    runtime = ovs.Runtime()
    work = _work(name, tuple(shape), calls, runtime)
    return {"seconds": [timed(runtime.comm, work)[1] for _ in range(31)][1:]}
