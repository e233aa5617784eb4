"""``--matrix``: solve a system from a file. Rank 0 reads it, and deals out the rows."""

from __future__ import annotations

import argparse
import importlib.util
import re
from pathlib import Path
from typing import Any

import numpy as np

import overlapsolvers as ovs

from ..common import files, job, report
from ..common.job import WORLD, say
from ..common.timing import timed
from . import market
from .solving import make_solver, record


def _default_name(args: argparse.Namespace, x: np.ndarray) -> Path:
    """``NAME-solution.mtx``, or the next free name unless we wrote this same solution to that file."""
    taken = [path for _, path in files.named_files(args)]

    def is_this_solution(path: Path) -> bool:
        try:
            earlier = market.read_vector(path, len(x))
        except (ValueError, OSError):
            return False
        return files.starts_with_mark(path, market.MARK) and bool(np.abs(earlier - x).max() <= 1e-6 * np.abs(x).max())

    name = re.sub(r"(\.[a-z]\w{0,3}){1,2}$", "", args.matrix.name, flags=re.IGNORECASE)  # such as .mtx.gz
    wanted = Path(f"{name}-solution.mtx")
    path = files.free_name(wanted, is_this_solution, avoid=taken)
    if path != wanted:
        say(f"warning: {wanted} is taken, and is left as it is. To replace a file, name it with --solution")
    return path


def solve(args: argparse.Namespace, runtime: ovs.Runtime) -> tuple[dict[str, Any], ovs.Timeline]:
    if not importlib.util.find_spec("scipy"):
        raise ValueError("--matrix needs SciPy: pip install scipy")
    from scipy.linalg import norm  # which, unlike NumPy's, does not overflow

    whole: dict[str, Any] = {}

    def read() -> tuple[int, int]:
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
        report.write_whole(args.solution or _default_name(args, x), lambda scratch: market.write_vector(scratch, x))
    run = {"iterations": result.iterations, "residual": float(residual), "history": result.history[:, 1].tolist()}
    return {"rows": rows, "entries": entries, "solves": {args.matrix.name: run | {"seconds": seconds}}}, timeline
