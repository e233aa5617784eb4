"""``--matrix``: solve a system from a file. Rank 0 reads it, and deals out the rows."""

from __future__ import annotations

import argparse
import importlib.util
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import overlapsolvers as ovs

from ..common import files, job, report
from ..common.job import WORLD, say
from ..common.timing import timed
from . import market
from .solving import make_solver, record

METHODS = ("cg", "gmres", "bicgstab")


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


class _Run(NamedTuple):
    method: str
    result: ovs.Result
    seconds: float
    timeline: ovs.Timeline
    warning: str


def _run(args: argparse.Namespace, A: ovs.SparseMatrix, b: np.ndarray, method: str, why: str) -> _Run:
    solver = make_solver(args, A, method)
    name = f"GMRES({solver.restart})" if isinstance(solver, ovs.GMRES) else type(solver).__name__
    say(f"method: {name}, {why}; preconditioner: {args.preconditioner}")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ovs.ConvergenceWarning)
        timeline = record(solver, b)
        result, seconds = timed(WORLD, lambda: solver.solve(b, rtol=args.rtol or 1e-8, maxiter=args.maxiter))
    return _Run(method, result, seconds, timeline, str(caught[-1].message) if caught else "")


def _by_a_method_that_suits(args: argparse.Namespace, A: ovs.SparseMatrix, b: np.ndarray, symmetric: bool) -> _Run:
    if args.method or args.pipelined or args.restart:
        return _run(args, A, b, args.method or ("cg" if args.pipelined else "gmres"), "as asked")
    if not symmetric:
        return _run(args, A, b, "gmres", "as A is not symmetric")
    try:
        return _run(args, A, b, "cg", "as A is symmetric")
    except ValueError as error:
        if "positive definite" not in str(error):
            raise
    return _run(args, A, b, "gmres", "as A is symmetric but not positive definite")


def solve(args: argparse.Namespace, runtime: ovs.Runtime) -> tuple[dict[str, Any], ovs.Timeline]:
    """Read the system, solve it, check the solution with SciPy, and write it."""
    if not importlib.util.find_spec("scipy"):
        raise ValueError("--matrix needs SciPy: pip install scipy")
    from scipy.linalg import norm  # which, unlike NumPy's, does not overflow

    whole: dict[str, Any] = {}  # A and b, on rank 0 only

    def read() -> tuple[int, int, bool]:
        A = whole["A"] = market.read_matrix(args.matrix, job.free_memory())
        whole["b"] = market.read_vector(args.rhs, A.shape[0]) if args.rhs else A @ np.linspace(1, 2, A.shape[0])
        return A.shape[0], A.nnz, bool(abs(A - A.T).max() <= 1e-9 * abs(A).max())

    rows, entries, symmetric = job.on_root(read)
    say(f"problem: {args.matrix}: {rows} rows, {entries} entries; b is {args.rhs or 'A x, for x from 1 to 2'}")
    layout = ovs.Layout(rows, runtime=runtime)
    blocks = WORLD.gather(layout.slices[0])
    mine = WORLD.scatter([whole["A"][block] for block in blocks] if blocks else None)
    b, rtol = layout.scatter(whole.get("b")), args.rtol or 1e-8
    try:
        A = ovs.SparseMatrix(layout, mine, variant=args.variant or "auto", ordering=args.ordering)
        method, result, seconds, timeline, warning = _by_a_method_that_suits(args, A, b, symmetric)
    except ValueError as error:
        raise ValueError(f"{args.matrix}: {error}") from None
    x = layout.gather(result.x)
    residual = job.on_root(lambda: norm(whole["b"] - whole["A"] @ x) / (norm(whole["b"]) or 1))
    say("", f"{result.iterations} iterations in {seconds:.3g} s; SciPy's product leaves a residual of {residual:.2e}.")
    if not result.converged or not residual < 1.5 * rtol + 1e-14:
        cause = f"{warning}.\n" if warning else ""
        flags = "--preconditioner, --method, --restart, --rtol and --maxiter"
        raise RuntimeError(f"no solution to {rtol:g} ({result.reason}), so none is written.\n{cause}See {flags}")
    if x is not None:
        report.write_whole(args.solution or _default_name(args, x), lambda scratch: market.write_vector(scratch, x))
    run = {"iterations": result.iterations, "residual": float(residual), "history": result.history[:, 1].tolist()}
    run |= {"seconds": seconds, "method": method}
    return {"rows": rows, "entries": entries, "solves": {args.matrix.name: run}}, timeline
