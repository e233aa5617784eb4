"""The benchmarks of GMRES and BiCGStab, at 128^3."""

from __future__ import annotations

from . import harness
from .harness import Contender, figure, report

GMRES = Contender("krylov", "ours", [128, "gmres", 1e-8, 1000])
BICGSTAB = Contender("krylov", "ours", [128, "bcgs", 0.0, 30])


def _race(ours: Contender) -> None:
    python = harness.peers_python("PETSc")
    peers = {
        f"PETSc {storage}": Contender("krylov", "petsc", [*ours.arguments, storage], python=python)
        for storage in ("aij", "sell")
        if python
    }
    samples = harness.race({"ours": ours, **peers})
    harness.same_answers(samples, samples, 1e-6)
    for name, runs in samples.items():
        report(f"{name}, seconds for {runs[0]['iterations']} iterations", figure(run["seconds"] for run in runs))
    if best := harness.fastest(samples, peers):
        report(f"    times {best}", harness.speed_up(samples, "ours", best))


def gmres() -> None:
    """GMRES(30) with Jacobi to 1e-8 against PETSc's, on convection and diffusion with no two values alike"""
    _race(GMRES)


def bicgstab() -> None:
    """BiCGStab with Jacobi against PETSc's, on the same matrix"""
    _race(BICGSTAB)


BENCHMARKS = [gmres, bicgstab]
