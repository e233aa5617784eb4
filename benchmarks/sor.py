"""SOR's benchmarks, at the paper's small size."""

from __future__ import annotations

import math
import time
from typing import Any

from . import harness
from .harness import CORES, TRIAD, Contender, figure, launcher, once, report

SHAPE = (204, 204, 516)
POINTS = math.prod(SHAPE)
ITERATIONS = 50
PETSC_ITERATIONS = 10
HIDING_ROUNDS = 9
LINK_RATE = 1e9  # bits a second, for both directions together


def constant() -> None:
    """SOR, 516x204x204, constant coefficients, 50 iterations through `solve`"""
    ours = {
        f"{ranks} rank(s) x {CORES // ranks} thread(s)": Contender("sor", "ours", [SHAPE, ITERATIONS], ranks)
        for ranks in (CORES, 1)
    }
    peers = {}
    for name, pragma in {"C": "", "C with omp simd": '_Pragma("omp simd reduction(+:squares)")'}.items():
        if library := harness.compile_c("sor.c", name.replace(" ", "_"), "-ffast-math", "-fopenmp", f"-DSIMD={pragma}"):
            env = {"OMP_NUM_THREADS": str(CORES), "OMP_PROC_BIND": "true"}
            peers[name] = Contender("sor", "c_loop", [SHAPE, ITERATIONS, library], 1, env=env)
    if python := harness.peers_python("PETSc"):
        peers["PETSc"] = Contender("sor", "petsc", [SHAPE, PETSC_ITERATIONS], python=python)
    samples = harness.race({**ours, **peers, "triad": TRIAD}, twice=True)

    harness.same_answers(samples, [name for name in (*ours, *peers) if name != "PETSc"])
    report("triad, GB/s", figure((run["bytes"] / run["seconds"] / 1e9 for run in samples["triad"]), ".0f"))
    counts = {name: PETSC_ITERATIONS if name == "PETSc" else ITERATIONS for name in (*ours, *peers)}
    for name, count in counts.items():
        rate = figure((POINTS * count / run["seconds"] / 1e6 for run in samples[name]), ".0f")
        report(f"{name}, million updates/s", f"{rate}; set-up {samples[name][0]['setup']:.1f} s")
    for name in ours:
        for peer in peers:
            report(f"{name}, times {peer}", harness.speed_up(samples, name, peer, ITERATIONS / counts[peer]))
        report(
            f"{name}, share of the triad at 24 bytes", harness.share_of_triad(samples, name, 24 * POINTS * ITERATIONS)
        )


def varying() -> None:
    """SOR, 516x204x204, full-array coefficients, 50 iterations through `solve`"""
    nbytes = {"full": 80, "symmetric": 56}
    contenders = {kind: Contender("sor", "ours", [SHAPE, ITERATIONS, kind]) for kind in nbytes}
    if python := harness.peers_python("PETSc"):  # which reads every entry, so its time does not depend on their values
        contenders["PETSc"] = Contender("sor", "petsc", [SHAPE, PETSC_ITERATIONS], python=python)
    samples = harness.race({**contenders, "triad": TRIAD})
    for kind, each in nbytes.items():
        report(
            f"{kind}, million updates/s",
            figure((POINTS * ITERATIONS / run["seconds"] / 1e6 for run in samples[kind]), ".0f"),
        )
        report(
            f"{kind}, share of the triad at {each} bytes",
            harness.share_of_triad(samples, kind, each * POINTS * ITERATIONS),
        )
        if "PETSc" in samples:
            report(f"{kind}, times PETSc", harness.speed_up(samples, kind, "PETSc", ITERATIONS / PETSC_ITERATIONS))


def hiding() -> None:
    """SOR, 516x204x204, the driver's problem: the share of Original's communication that a model hides, emulated"""
    case = once(launcher(CORES), "sor", "hiding", SHAPE, True, HIDING_ROUNDS)
    _show_hiding(case["link_name"], case)


def real_link() -> None:
    """The same on the real link at 1 Gbit/s, beside the limit that TCP's own use of the cores sets"""
    if launch := harness.slow_link(LINK_RATE):
        _show_hiding("real TCP", once(launch, "sor", "hiding", SHAPE, False, HIDING_ROUNDS))
        one_colour_of_a_face = 8 * SHAPE[1] * SHAPE[2] // 2
        busy = once(launch, "machine", "tcp", one_colour_of_a_face, 2, LINK_RATE, harness.ROUNDS)["busy"]
        report("TCP's share of the cores' time, while the link is full", figure(busy, ".1%"))
        report("so a shared core can hide at most", figure((1 - share for share in busy), ".0%"))


def _show_hiding(link_name: str, case: dict[str, Any]) -> None:
    original = case["models"].pop("original")
    total, communication = original["total"], original["communication"]["median"]
    report(f"{link_name}: communication's share of Original", f"{communication / total['median']:.0%}")
    for model, row in case["models"].items():
        if row:
            report(f"    {model} hides", harness.hidden(total, communication, row["total"]))


def costs() -> None:
    """SOR: the runtime's own cost, the time to start, and the peak memory"""
    for ranks in (CORES, 1):
        times = once(launcher(ranks), "sor", "overhead")
        for forced in (False, True):
            label = f"us per half-sweep, 8x8x8, {ranks} rank(s), {'hand-offs forced' if forced else 'native'}"
            report(label, figure((us for name, us in times.items() if name.startswith("forced") == forced), ".0f"))
    starts = []
    for _ in range(harness.ROUNDS):
        began = time.time()
        tiny = once(launcher(CORES), "sor", "footprint", (8, 8, 8))
        starts.append(tiny["swept"] - began)
    report("seconds from mpiexec to the first sweep, with a warm cache", figure(starts))
    peak = once(launcher(CORES), "sor", "footprint", SHAPE)["peak"] - tiny["peak"]
    report("peak memory above a tiny run, in arrays (b, x0, x included)", f"{peak / (8 * POINTS):.2f}")


BENCHMARKS = [constant, varying, hiding, real_link, costs]
