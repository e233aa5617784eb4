"""Small problems, where a strong-scaled run lives, and where Python's cost shows."""

from __future__ import annotations

from . import harness
from .growth import AGREEMENT, CALLS
from .harness import CORES, Contender, figure, report
from .multigrid import against_hypre

SIDE = 16
ITERATIONS, SOLVES = 60, 200


def cg() -> None:
    """Jacobi CG on the course's problem at 16^3, 60 iterations a solve, against the fastest of PETSc's storages"""
    python = harness.peers_python("PETSc")
    peers = {
        f"PETSc {storage}": Contender("small", "repeated", ["petsc", SOLVES, SIDE, "course", storage, ITERATIONS])
        for storage in ("aij", "sbaij", "sell")
    }
    peers = {name: contender._replace(python=python) for name, contender in peers.items() if python}
    ours = {
        variant: Contender("small", "repeated", ["ours", SOLVES, SIDE, "course", variant, ITERATIONS])
        for variant in ("stencil", "auto")
    }
    samples = harness.race(peers | ours)
    harness.same_answers(samples, samples, 1e-6)
    best = harness.fastest(samples, peers)
    for name, runs in samples.items():
        report(f"{name}, us an iteration", figure((1e6 * run["seconds"] / SOLVES / ITERATIONS for run in runs), ".1f"))
        if name in ours and best:
            report(f"    times {best}", harness.speed_up(samples, name, best))


def multigrid() -> None:
    """CG with multigrid against hypre's CG with PFMG, on the course's 32^3 problem, set-up included"""
    against_hypre(32, repeat=20)


def solvers() -> None:
    """An iteration, a step or a call at 16^3, against the baseline. The thermal flow is the hot jet"""
    repeat = 30
    for name, calls in CALLS.items():
        for ranks in (CORES, 1):
            contender = Contender("release", "solver", [name, (SIDE,) * 3, calls, repeat], ranks)
            samples = harness.against_baseline(contender, AGREEMENT[name])
            line = figure((1e6 * run["seconds"] / repeat / calls for run in samples["ours"]), ".0f")
            if "baseline" in samples:
                line += f", {harness.speed_up(samples, 'ours', 'baseline')} times as fast"
            report(f"{name}, {ranks} rank(s), us", line)


def halo() -> None:
    """A Halo's call at 16^3 on two ranks, against the baseline, with the default settings of each"""
    count = 2000
    for name in ("apply", "exchange"):
        for periodic in (False, True):
            samples = harness.against_baseline(Contender("halo", "calls", [name, SIDE, periodic, count]), 1e-12)
            line = figure((1e6 * run["seconds"] / count for run in samples["ours"]), ".1f")
            if "baseline" in samples:
                line += f", {harness.speed_up(samples, 'baseline', 'ours')} times the baseline's"
            report(f"{name}, {'periodic' if periodic else 'between walls'}, us", line)


def lid() -> None:
    """The driver's lid cavity at Re 100 on one rank, from rest to a steady state, against the baseline"""
    samples = harness.against_baseline(Contender("release", "lid", [], 1), 1e-5)
    report("seconds", figure(run["seconds"] for run in samples["ours"]))
    if "baseline" in samples:
        report("times as fast", harness.speed_up(samples, "ours", "baseline"))


BENCHMARKS = [cg, multigrid, solvers, halo, lid]
