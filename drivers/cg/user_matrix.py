"""``--matrix``: solve a system from a file. Rank 0 reads it, and deals out the rows."""

from __future__ import annotations

import argparse
import importlib.util
from pathlib import Path
from typing import Any

import numpy as np

import overlapsolvers as ovs

from ..common import job, report
from ..common.job import WORLD, say
from ..common.timing import timed
from . import market
from .solving import make_solver, record


def solve(args: argparse.Namespace, runtime: ovs.Runtime) -> tuple[dict[str, Any], ovs.Timeline]:
    if not importlib.util.find_spec("scipy"):
        raise ValueError("--matrix needs SciPy: pip install scipy")
    from scipy.linalg import norm  # which, unlike NumPy's, does not overflow

    target = args.solution or Path(args.matrix.name.split(".")[0] + "-solution.mtx")
    whole: dict[str, Any] = {}

    def read() -> tuple[int, int]:
        if target.resolve() in [path.resolve() for path in (args.matrix, args.rhs, args.json, args.plot) if path]:
            raise ValueError(f"the solution would overwrite {target}: name another file with --solution")
        A = whole["A"] = market.read_matrix(args.matrix, job.free_memory())
        whole["b"] = market.read_vector(args.rhs, A.shape[0]) if args.rhs else A @ np.linspace(1, 2, A.shape[0])
        return A.shape[0], A.nnz

    rows, entries = job.on_root(read)
    say(f"problem: {args.matrix}: {rows} rows, {entries} entries; b is {args.rhs or 'A x, for x from 1 to 2'}")
    layout = ovs.Layout(rows, runtime=runtime)
    blocks = WORLD.gather(layout.slices[0])
    mine = WORLD.scatter([whole["A"][block] for block in blocks] if blocks else None)
    b, rtol = layout.scatter(whole.get("b")), args.rtol or 1e-8
    try:
        solver = make_solver(
            args, ovs.SparseMatrix(layout, mine, variant=args.variant or "auto", ordering=args.ordering)
        )
        timeline = record(solver, b)
        result, seconds = timed(WORLD, lambda: solver.solve(b, rtol=rtol, maxiter=args.maxiter))
    except ValueError as error:
        raise ValueError(f"{args.matrix}: {error}") from None
    x = layout.gather(result.x)
    residual = job.on_root(lambda: norm(whole["b"] - whole["A"] @ x) / (norm(whole["b"]) or 1))
    say("", f"{result.iterations} iterations in {seconds:.3g} s; SciPy's product leaves a residual of {residual:.2e}.")
    if not result.converged or not residual < 1.5 * rtol + 1e-14:
        raise RuntimeError(f"no solution to {rtol:g} ({result.reason}), so none is written: see --rtol and --maxiter")
    if x is not None:
        report.write_whole(target, lambda scratch: market.write_vector(scratch, x))
    run = {"iterations": result.iterations, "residual": float(residual), "history": result.history[:, 1].tolist()}
    return {"rows": rows, "entries": entries, "solves": {args.matrix.name: run | {"seconds": seconds}}}, timeline
