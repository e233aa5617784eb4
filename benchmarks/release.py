"""Large problems, and the time to start, against the baseline: the git ref in BASELINE, or the last release."""

from __future__ import annotations

import compileall
import math
import os
import tempfile
import time

from . import harness, krylov
from .growth import AGREEMENT, CALLS, SIZES, USUAL
from .harness import CORES, Contender, figure, launcher, once, report

_COLD_ROUNDS = min(harness.ROUNDS, 3)
_TUNED = {
    "SOR at 516x204x204, symmetric arrays": Contender("sor", "ours", [(204, 204, 516), 20, "symmetric"]),
    "the same, seven full arrays": Contender("sor", "ours", [(204, 204, 516), 20, "full"]),
    "FFT of 2^20 points": Contender("fft", "ours", [2**20]),
    "FFT of 2^24 points": Contender("fft", "ours", [2**24]),
    "a real FFT of 64^3, there and back": Contender("cube", "ours", [(64, 64, 64)]),
    "tridiagonal systems by shift": Contender("tdma", "ours", [(384, 96, 500), "shift"]),
    "CG with multigrid at 128^3, with set-up": Contender("multigrid", "ours", [128, 3]),
    "the same, periodic in x": Contender("multigrid", "ours", [128, 3, "x"]),
    "GMRES(30) at 128^3, to 1e-8": krylov.GMRES,
    "the channel flow at 128^3": Contender("release", "solver", ["channel", (128, 128, 128), 4, 2]),
}


def tuned() -> None:
    """The problems that the kernels are tuned on, on 2 ranks: how many times as fast as the baseline"""
    for name, contender in _TUNED.items():
        samples = harness.against_baseline(contender, 1e-6, twice=True)
        if "baseline" in samples:
            report(name, harness.speed_up(samples, "ours", "baseline"))


def large() -> None:
    """Each solver at its driver's usual size: how many times as fast as the baseline"""
    for name, shape in USUAL.items():
        for ranks in (CORES, 1):
            contender = Contender("release", "solver", [name, shape, CALLS[name], 5], ranks)
            samples = harness.against_baseline(contender, AGREEMENT[name], twice=True)
            if "baseline" in samples:
                report(f"{name}, {ranks} rank(s)", harness.speed_up(samples, "ours", "baseline"))


def memory() -> None:
    """The peak memory of a job on 2 ranks that sets a solver up and calls it once: MB, and over the baseline's"""
    baseline = harness.baseline()
    if not baseline:
        return
    for name, usual in USUAL.items():
        for env in ({}, baseline):
            _first_use(name, usual, env)  # so that neither has anything left to compile
        for shape in SIZES.get(name, [usual]):
            ours, theirs = (_first_use(name, shape, env)["peak"] for env in ({}, baseline))
            report(f"{name}, {math.prod(shape):,} points", f"{ours / 1e6:.0f}; {ours / theirs:.2f}")


def start() -> None:
    """A job that sets a solver up and calls it once, on 2 ranks: its seconds, and those over the baseline's"""
    baseline = harness.baseline()
    folder = harness.baseline_folder() if baseline else None
    if not (baseline and folder):
        return
    for root in (harness.ROOT, folder):
        for package in ("overlapsolvers", "drivers"):
            compileall.compile_dir(root / package, quiet=1)  # as pip does, even if Python is told to write no bytecode
    for name, shape in USUAL.items():
        cold, warm = [], []
        for _ in range(_COLD_ROUNDS):
            with tempfile.TemporaryDirectory() as cache:
                cold.append([_seconds(name, shape, env, cache) for env in ({}, baseline)])
                for _ in range(2):
                    warm.append([_seconds(name, shape, env, cache) for env in ({}, baseline)])
        for label, pairs in (("an empty cache", cold), ("a warm one", warm)):
            ratios = figure(ours / theirs for ours, theirs in pairs)
            report(f"{name}, {label}", f"{figure((ours for ours, _ in pairs), '.1f')}; {ratios}")


def _seconds(name: str, shape: tuple[int, ...], env: dict[str, str], cache: str) -> float:
    """The wall time of one job, which keeps its compiled kernels and FFTW's wisdom in a folder of ``cache``."""
    folder = os.path.join(cache, "baseline" if env else "ours")
    began = time.perf_counter()
    _first_use(name, shape, {**env, "NUMBA_CACHE_DIR": folder, "XDG_CACHE_HOME": folder})
    return time.perf_counter() - began


def _first_use(name: str, shape: tuple[int, ...], env: dict[str, str]) -> dict[str, float]:
    launch = ["env", *(f"{key}={value}" for key, value in env.items()), *launcher(CORES)]
    return once(launch, "release", "first_use", name, shape)


BENCHMARKS = [tuned, large, memory, start]
