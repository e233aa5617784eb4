"""The course's problem, solved to the end by every variant."""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from mpi4py import MPI

import overlapsolvers as ovs

from ..common import job, options, report
from ..common.claims import Claim, judge
from ..common.job import WORLD, say
from ..common.timing import progress, timed
from .assembly import operator
from .problem import Problem

Solver = ovs.CG | ovs.GMRES | ovs.BiCGStab

LECTURE_VARIANTS = ("original", "contiguous", "branch", "reordered")
VARIANTS = (*LECTURE_VARIANTS, "auto", "stencil")
BYTES_PER_CELL = 450

PUBLISHED = {
    Problem((128, 128, 128)): {
        "iterations": "826",
        "residual at 1": "8.958216e+00",
        "residual at 101": "8.313496e+00",
        "last cell": "1.459831e+04",
    }
}
"""The course's own output."""


def make_solver(args: argparse.Namespace, A: Any, method: str = "cg") -> Solver:
    preconditioner = None if args.preconditioner == "none" else args.preconditioner
    if method == "gmres":
        return ovs.GMRES(A, preconditioner, restart=args.restart or 30)
    if method == "bicgstab":
        return ovs.BiCGStab(A, preconditioner)
    return ovs.CG(A, preconditioner, pipelined=args.pipelined)


def _published(args: argparse.Namespace, problem: Problem) -> dict[str, str]:
    return PUBLISHED.get(problem, {}) if args.preconditioner == "jacobi" and not args.pipelined else {}


def claims(args: argparse.Namespace, problem: Problem, solves: dict[str, Any]) -> Iterator[Claim]:
    if theirs := _published(args, problem):
        ours, *_ = solves.values()
        yield judge("Iterations", "128^3", "measured", ours["iterations"], int(theirs["iterations"]), "d", margin=0)
        yield judge("The last cell", "128^3", "measured", ours["last_cell"], float(theirs["last cell"]), margin=0.005)


def record(solver: Solver, b: np.ndarray) -> ovs.Timeline:
    """Three iterations, after a warm-up."""
    solver.solve(b, rtol=0, maxiter=1)
    with solver.layout.runtime.record() as timeline:
        solver.solve(b, rtol=0, maxiter=3)
    return timeline


def _checked(problem: Problem, layout: ovs.Layout, x: np.ndarray, name: str) -> float:
    halo = ovs.Halo(layout)
    padded = halo.allocate()
    padded[halo.owned] = x
    halo.exchange(padded)
    parts = problem.residual(layout.indices(), padded), problem.rhs(layout.indices())
    top, bottom = (WORLD.allreduce((part**2).sum()) for part in parts)
    if not (residual := math.sqrt(top / bottom)) < 1.5 * problem.tolerance:
        raise RuntimeError(f"wrong answer: {name} leaves a residual of {residual:.2e}, above {problem.tolerance:g}")
    return residual


def solve(
    args: argparse.Namespace, runtime: ovs.Runtime, problem: Problem, procs: tuple[int, ...] | None, *, show: bool
) -> tuple[dict[str, Any], ovs.Timeline]:
    size = options.size_text(problem.shape)
    job.require_memory(BYTES_PER_CELL * math.prod(problem.shape), f"a grid of {size}")
    layout = ovs.Layout(problem.shape, procs=procs, runtime=runtime)
    b, solves, shown = problem.rhs(layout.indices()), {}, {}
    cells = " x ".join(f"{h:g}" for h in reversed(problem.spacing))
    chosen = ["stencil"] if args.preconditioner == "multigrid" else [args.variant] if args.variant else VARIANTS
    for variant in progress(chosen, "variants"):
        solver = make_solver(args, operator(problem, layout, variant, args.ordering))
        if variant in ("reordered", chosen[0]):
            timeline = record(solver, b)
        solver.solve(b, rtol=0, maxiter=1)
        result, seconds = timed(WORLD, lambda: solver.solve(b, rtol=problem.tolerance, maxiter=args.maxiter))  # noqa: B023
        if not result.converged:
            raise RuntimeError(f"{variant} found no solution to {problem.tolerance:g} ({result.reason})")
        holds_last = all(own.stop == n > own.start for own, n in zip(layout.slices, problem.shape, strict=True))
        last, history = WORLD.allreduce(result.x.flat[-1] if holds_last else -math.inf, MPI.MAX), result.history[:, 1]
        solves[variant] = {"iterations": result.iterations, "last_cell": float(last), "seconds": seconds}
        solves[variant] |= {"residual": _checked(problem, layout, result.x, variant), "history": history.tolist()}
        shown[variant] = {"iterations": str(result.iterations)}
        shown[variant] |= {f"residual at {n}": f"{history[n]:.6e}" if n < len(history) else "" for n in (1, 101)}
        shown[variant] |= {"last cell": f"{last:.6e}", "seconds": f"{seconds:.3f}"}
    published = _published(args, problem)
    rows = [[name, *row.values()] for name, row in shown.items()]
    if published:
        rows.append(["the course", *published.values(), ""])
    if show:
        say(f"The course's problem on {size} cells of {cells}, to {problem.tolerance:g}, solved once")
        report.table(["variant", *shown[chosen[0]]], rows)
    for name, row in shown.items():
        if any(row[key] != value for key, value in published.items()):
            raise RuntimeError(f"wrong answer: {name} differs from the course's output")
    say(f"  Checked: on {size} cells, the fluxes of every solution balance its source to the tolerance.")
    return {"size": size, "solves": solves}, timeline
