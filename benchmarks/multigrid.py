"""Multigrid's benchmarks."""

from __future__ import annotations

from . import harness
from .harness import CORES, Contender, figure, launcher, once, report

SIDE = 128
SETTINGS = {"red-black, skipping": [2, 1, 1], "red-black": [2, 1, 0], "Jacobi, skipping": [1, 1, 1]}
"""PFMG's relaxation type, its non-Galerkin coarse operator, and whether it skips relaxation on some levels."""


def speed() -> None:
    """CG with multigrid against hypre's CG with PFMG, on the course's 128^3 problem, set-up included"""
    against_hypre(SIDE)


def against_hypre(side: int, repeat: int = 1) -> None:
    """A round is ``repeat`` set-ups and solves."""
    python = harness.peers_python("hypre")
    library = python and harness.compile_for_peers("hypre.c", "HYPRE", "mpi")
    peers = {
        f"hypre, {name}": Contender("multigrid", "hypre", [side, library, settings, repeat], python=python)
        for name, settings in SETTINGS.items()
        if python and library
    }
    ours = {f"ours, {ranks} rank(s)": Contender("multigrid", "ours", [side, repeat], ranks) for ranks in (CORES, 1)}
    samples = harness.race(peers | ours, twice=True)
    harness.same_answers(samples, samples, 1e-7)
    for name, runs in samples.items():
        milliseconds = figure((1e3 * run["seconds"] / repeat for run in runs), ".1f")
        report(f"{name}: {runs[0]['iterations']} iterations, ms", milliseconds)
        if name in ours:
            report("    of which set-up", figure((1 - run["solving"] / run["seconds"] for run in runs), ".0%"))
            if best := harness.fastest(samples, peers):
                report(f"    times {best}", harness.speed_up(samples, name, best))


def iterations() -> None:
    """Iterations against the size"""
    for side in (32, 64, 128, 256):
        report(f"{side}^3", str(once(launcher(CORES), "multigrid", "iterations", side)["iterations"]))


def hard() -> None:
    """Iterations on hard problems: jumps and stretching, obstacles, and a recirculating wind"""
    jobs: list[tuple[str, str, list[int]]] = [("64^3", "hard_problems", []), ("wind at 256^2", "wind", [])]
    jobs += [(f"obstacles at {side}^3", "obstacles", [side]) for side in (32, 64, 128)]
    for title, function, arguments in jobs:
        for name, count in once(launcher(CORES), "multigrid", function, *arguments).items():
            report(f"{title}: {name}", str(count))


BENCHMARKS = [speed, iterations, hard]
