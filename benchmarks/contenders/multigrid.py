"""The course's problem to 1e-8, from an assembled operator. Setting the solver up is timed too."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from drivers.cg.problem import Problem

from .cg import checksum
from .measure import COMM


def ours(side: int, repeat: int = 1, periodic: str = "") -> Callable[[], Any]:
    """``periodic`` names the axes, of y and x, whose ends are joined."""
    import overlapsolvers as ovs
    from drivers.cg.assembly import operator

    problem, layout = Problem((side,) * 3), ovs.Layout((side,) * 3)
    A, b = operator(problem, layout, "stencil"), problem.rhs(layout.indices())
    if periodic:
        layout = ovs.Layout(problem.shape, periodic=[name in periodic for name in "zyx"])
        indexes = [np.ones_like(i) if name in periodic else i for name, i in zip("zyx", layout.indices(), strict=True)]
        A = ovs.Stencil(layout, problem.center(indexes), -1.0, -1.0)  # no cell is at a wall of those axes

    def run() -> Any:
        solving = 0.0
        for _ in range(repeat):
            result = ovs.CG(A, "multigrid").solve(b)
            solving += result.timings["total"]
        return lambda: checksum(result.x)() | {"iterations": result.iterations, "solving": solving}

    return run


def hypre(side: int, library: str, settings: list[int], repeat: int) -> Callable[[], Any]:
    problem, planes = Problem((side,) * 3), np.array_split(np.arange(side), COMM.size)[COMM.rank]
    indexes = np.ix_(planes, np.arange(side), np.arange(side))
    values = np.stack(np.broadcast_arrays(problem.center(indexes), *(-1.0 * (i > 0) for i in indexes[::-1])), axis=-1)
    b, functions = problem.rhs(indexes), ctypes.CDLL(library)
    functions.assemble(side, int(planes[0]), int(planes[-1]), values.ctypes, b.ctypes)

    def run() -> Any:
        for _ in range(repeat):
            iterations = functions.solve(*settings, (x := np.empty_like(b)).ctypes)
        return lambda: checksum(x)() | {"iterations": iterations}

    return run


def iterations(side: int) -> dict[str, float]:
    return ours(side)()()


def hard_problems() -> dict[str, int]:
    """The iterations of CG with multigrid at 64^3, with a uniform source."""
    import overlapsolvers as ovs

    layout, even = ovs.Layout((64,) * 3), np.linspace(0, 1, 65)
    k, j, i = layout.indices()
    in_ball = (k - 31) ** 2 + (j - 32) ** 2 + (i - 33) ** 2 < 16**2
    problems = {
        "67x53x61": ovs.Diffusion(ovs.Layout((61, 53, 67))),
        "cells 100 times as wide": ovs.Diffusion(layout, faces=(100 * even, None, None)),
        "cells 100 times as thin": ovs.Diffusion(layout, faces=(even / 100, None, None)),
        "stretched": ovs.Diffusion(layout, faces=(np.tanh(5 * even - 2.5),) * 3),
        "ball": ovs.Diffusion(layout, k=np.where(in_ball, 1e4, 1.0)),
        "chequerboard": ovs.Diffusion(layout, k=1e4 ** ((k // 9 + j // 9 + i // 9) % 2)),
        "random": ovs.Diffusion(layout, k=1e4 ** np.random.default_rng(0).random(layout.shape)[layout.slices]),
    }
    return {name: ovs.CG(p.operator, "multigrid").solve(p.rhs(1.0)).iterations for name, p in problems.items()}


def obstacles(side: int) -> dict[str, int]:
    """The same round insulated solids, in a box that is sealed, or open at the top."""
    import overlapsolvers as ovs

    layout = ovs.Layout((side,) * 3)
    z, y, x = ((i + 0.5) / side for i in layout.indices())
    r = np.hypot(y - 0.5, x - 0.5)
    solids = {"annulus": abs(r - 0.43) > 0.05, "cylinder": r < 0.2, "hill": z < 0.5 * np.exp(-(x * x + y * y) / 0.08)}
    counts = {}
    for name, solid in solids.items():
        for how, top in (("sealed", ovs.Neumann()), ("open", ovs.Dirichlet())):
            problem = ovs.Diffusion(layout, solid=solid, bc=dict.fromkeys("xyz", ovs.Neumann()) | {"z+": top})
            b = problem.rhs(np.cos(np.pi * z) + x, balance=True)
            counts[f"{name}, {how}"] = ovs.CG(problem.operator, "multigrid").solve(b).iterations
    return counts


def wind() -> dict[str, int]:
    """The iterations of `Multigrid` on the double-glazing problem's wind at 256^2, with upwind differences."""
    import overlapsolvers as ovs

    layout, h = ovs.Layout((256, 256)), 2 / 257
    y, x = ((i + 1) * h - 1 for i in layout.indices())
    flow = -2 * x * (1 - y * y), 2 * y * (1 - x * x)
    counts = {}
    for viscosity in (1e-2, 1e-3, 1e-4, 1e-5):
        lower = tuple(-viscosity / h**2 - np.maximum(v, 0) / h for v in flow)
        upper = tuple(-viscosity / h**2 + np.minimum(v, 0) / h for v in flow)
        A = ovs.Stencil(layout, -sum(lower) - sum(upper), lower, upper)
        counts[f"viscosity {viscosity:.0e}"] = ovs.Multigrid(A).solve(np.ones(layout.local_shape)).iterations
    return counts
