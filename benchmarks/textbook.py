"""What tuning gains: each solver against its file in ``overlapsolvers/textbook``."""

from __future__ import annotations

from . import harness
from .harness import Contender, figure, report


def _compare(textbook: dict[str, Contender], tuned: dict[str, Contender]) -> None:
    """The fastest of the textbook's settings counts."""
    samples = harness.race(textbook | tuned, twice=True)
    harness.same_answers(samples, samples)
    best = str(harness.fastest(samples, textbook))
    for name in (best, *tuned):
        report(f"{name}, ms", figure((1e3 * run["seconds"] for run in samples[name]), ".1f"))
        if name != best:
            report("    times the textbook", harness.speed_up(samples, name, best))


def sor() -> None:
    """20 iterations at 516x204x204"""
    plain, tuned = (Contender("textbook", "sweeps", [tuned, (204, 204, 516), 20]) for tuned in (False, True))
    _compare({"textbook": plain}, {"SOR": tuned})


def tdma() -> None:
    """384 rows of 48,000 real systems"""
    for method, batches in (("a2a", [0]), ("shift", [128, 512, 2048])):

        def contender(tuned: bool, batch: int = 0, factor: bool = False, method: str = method) -> Contender:
            return Contender("textbook", "tridiagonal", [tuned, 384, 48_000, method, batch, factor])

        textbook = {f"textbook {method}" + (f", batches of {n}" if n else ""): contender(False, n) for n in batches}
        _compare(
            textbook, {f"{method}, update and solve": contender(True, factor=True), f"{method}, solve": contender(True)}
        )


def fft() -> None:
    """2^24 complex points"""
    plain, tuned = (Contender("textbook", "transform", [tuned, 4096]) for tuned in (False, True))
    _compare({"textbook": plain}, {"FFT": tuned})


def cg() -> None:
    """50 iterations of the course's problem at 128^3"""
    variants = {"CG on a SparseMatrix": "auto", "CG on a Stencil": "stencil"}
    tuned = {name: Contender("cg", "ours", [128, "course", variant, 50]) for name, variant in variants.items()}
    _compare({"textbook": Contender("textbook", "conjugate_gradients", [128, 50])}, tuned)


BENCHMARKS = [sor, tdma, fft, cg]
