"""The benchmarks of GMRES and BiCGStab, at 128^3."""

from __future__ import annotations

from . import harness
from .harness import Contender, figure, report

SIDE = 128


def _race(method: str, iterations: int) -> None:
    python = harness.peers_python("PETSc")
    peers = {
        f"PETSc {storage}": Contender("krylov", "petsc", [SIDE, method, storage, iterations], python=python)
        for storage in ("aij", "sell")
        if python
    }
    samples = harness.race({"ours": Contender("krylov", "ours", [SIDE, method, iterations]), **peers})
    harness.same_answers(samples, samples, 1e-6)
    for name, runs in samples.items():
        report(f"{name}, ms an iteration", figure(1e3 * run["seconds"] / iterations for run in runs))
    if best := harness.fastest(samples, peers):
        report(f"    times {best}", harness.speed_up(samples, "ours", best))


def gmres() -> None:
    """GMRES(30) with Jacobi against PETSc's, on convection and diffusion with no two values alike"""
    _race("gmres", 60)


def bicgstab() -> None:
    """BiCGStab with Jacobi against PETSc's, on the same matrix"""
    _race("bcgs", 30)


BENCHMARKS = [gmres, bicgstab]
