"""The benchmarks of transforms over three axes, and of the direct Poisson solver."""

from __future__ import annotations

import math

from . import fft, harness
from .harness import CORES, Contender, figure, launcher, once, report

LARGE = [256, 256, 256]


def speed() -> None:
    """A real array there and back, with a transposed spectrum, against FFTW-MPI and mpi4py-fft"""
    python, library = fft.fftw_mpi()
    for shape in (LARGE, [64, 64, 64], [192, 160, 250]):
        ours = {"ours": Contender("cube", "ours", [shape]), "ours on 2 threads": Contender("cube", "ours", [shape], 1)}
        fftw, others = {}, {}
        if python and library:
            for name, in_place in (("FFTW-MPI", False), ("FFTW-MPI in place", True)):
                fftw[name] = Contender("cube", "fftw_mpi", [shape, library, in_place], python=python)
            others["mpi4py-fft"] = Contender("cube", "mpi4py_fft", [shape], python=python)
        samples = harness.race(ours | fftw | others)
        harness.same_answers(samples, samples)
        for name, runs in samples.items():
            report(f"{tuple(shape)}: {name}, ms", figure((1e3 * run["seconds"] for run in runs), ".1f"))
        for peer in filter(None, (harness.fastest(samples, fftw), *others)):
            report(f"    times {peer}", harness.speed_up(samples, "ours", peer))


def memory() -> None:
    """The same at 256^3 with overwrite=True: peak memory above a tiny run's, over that of the input and the output"""
    tiny, large = (once(launcher(CORES), "cube", "footprint", shape)["peak"] for shape in ([8, 8, 8], LARGE))
    both = 8 * math.prod(LARGE) + 16 * math.prod(LARGE[:2]) * (LARGE[2] // 2 + 1)
    report("peak", f"{(large - tiny) / both:.2f}")


def hiding() -> None:
    """The same on the real rate-limited link: what a model hides of computation or communication"""
    fft.hiding_on_link("cube", LARGE, (2e9, 8e9))


def duct() -> None:
    """A duct's pressure at 128^3: DirectPoisson against our CG with multigrid to 1e-8, both without their set-up"""
    for case, options in {"duct": [True, False], "closed box": [False, False], "stretched duct": [True, True]}.items():
        solvers = {name: Contender("cube", "duct", [128, name, *options]) for name in ("direct", "multigrid")}
        samples = harness.race(solvers, twice=True)
        harness.same_answers(samples, samples, 1e-6)
        for name, runs in samples.items():
            report(f"{case}: {name}, ms", figure((1e3 * run["seconds"] for run in runs), ".1f"))
        report("    times multigrid", harness.speed_up(samples, "direct", "multigrid"))


BENCHMARKS = [speed, memory, hiding, duct]
