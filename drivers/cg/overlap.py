"""The lecture's table: the four variants, at sizes around a power of two for each rank."""

from __future__ import annotations

import argparse
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from mpi4py import MPI

import overlapsolvers as ovs

from ..common import job, options, report
from ..common.job import WORLD, say
from ..common.timing import hidden_share, in_turn, overlapping, spread, spread_text, timed
from .problem import Problem
from .solving import BYTES_PER_CELL, LECTURE_VARIANTS, operator

LECTURE = {127: (33.0, 33.0, 38.7, 34.0), 128: (78.1, 78.0, 87.3, 36.3), 129: (35.7, 35.5, 41.7, 46.8)}
"""Seconds for a whole solve on 64 ranks, by the side of a rank's cube."""

ITERATIONS = 20
_LATENCY = 5e-6


Run = tuple[float, float, float]
"""For each iteration: the seconds, those of them in communication, and the most bytes that a rank sent."""


class Variants:
    """A solver of each variant, on a block of the given shape for each rank."""

    def __init__(self, runtime: ovs.Runtime, block: tuple[int, ...], names: tuple[str, ...]) -> None:
        procs = MPI.Compute_dims(runtime.size, 3)
        problem = Problem(tuple(n * p for n, p in zip(block, procs, strict=True)))
        layout = ovs.Layout(problem.shape, procs=procs, runtime=runtime)
        self.runtime, self._b, self._x = runtime, problem.rhs(layout.indices()), np.empty(layout.local_shape)
        self.solvers = {name: ovs.CG(operator(problem, layout, name), tuning={"padding": 0}) for name in names}
        residuals = [solver.solve(self._b, rtol=0, maxiter=5).residual for solver in self.solvers.values()]
        if max(residuals) - min(residuals) > 1e-9 * max(*residuals, 1):
            raise RuntimeError(f"wrong answer: the variants' residuals differ: {residuals}")

    def run(self, name: str, model: str) -> Run:
        runtime = self.runtime
        runtime.overlap, before = model, runtime.totals
        seconds = timed(WORLD, lambda: self.solvers[name].solve(self._b, out=self._x, rtol=0, maxiter=ITERATIONS))[1]
        waited, sent = (runtime.totals[key] - before[key] for key in ("communication", "bytes"))
        found = seconds, WORLD.allreduce(waited, MPI.MIN), WORLD.allreduce(sent, MPI.MAX)
        return found[0] / ITERATIONS, found[1] / ITERATIONS, found[2] / ITERATIONS


def compare(runs: Mapping[str, Callable[[], Run]], repeat: int) -> dict[str, Any]:
    """The first of the runs is the original."""
    return _summary(in_turn(runs, repeat, "variants"))


def _summary(samples: Mapping[str, list[Run]]) -> dict[str, Any]:
    seconds = {key: spread(run[0] for run in runs) for key, runs in samples.items()}
    original, *_ = samples
    waited = float(np.median([run[1] for run in samples[original]]))
    hidden = {key: hidden_share(seconds[original], waited, figure) for key, figure in seconds.items()}
    return {"seconds": seconds, "communication": waited / seconds[original]["median"], "hidden": hidden}


def _third(variants: Variants) -> ovs.Link:
    """A link on which the exchange is about a third of the original's time."""
    seconds, waited, sent = min(variants.run("original", "original") for _ in range(3))
    return ovs.Link(_LATENCY, float(f"{max(2 * sent / (seconds - waited), 1e5):.2g}"))


def measure(args: argparse.Namespace, runtime: ovs.Runtime, block: tuple[int, ...]) -> list[dict[str, Any]]:
    names, model, cases = (*LECTURE_VARIANTS, "auto"), args.overlap or "manual", []
    job.require_memory(6 * BYTES_PER_CELL * WORLD.size * math.prod(n + 1 for n in block), "this size for each rank")
    runtime.link = None
    shapes = {step: tuple(max(n + step, 1) for n in block) for step in (-1, 0, 1)}
    sizes = {step: Variants(runtime, shape, names) for step, shape in shapes.items()}
    runs = {f"{step} {name}": functools.partial(sizes[step].run, name, model) for step in sizes for name in names}
    for link in args.links or [None, *([_third(sizes[0])] if WORLD.size > 1 else [])]:
        runtime.link = link
        samples = in_turn(runs, args.repeat, "variants")
        for step, shape in shapes.items():
            found = _summary({name: samples[f"{step} {name}"] for name in names}) | options.link_setting(link)
            cases.append(found | {"block": options.size_text(shape), "step": step})
    runtime.link, runtime.overlap = args.links and args.links[0], args.overlap or "auto"
    _show(cases, model)
    return cases


def _show(cases: list[dict[str, Any]], model: str) -> None:
    for link in dict.fromkeys(case["link_name"] for case in cases):
        say("", f"Milliseconds an iteration, with no padding; overlap: {model}; link: {link}")
        rows = []
        for case in (case for case in cases if case["link_name"] == link):
            seconds, hidden = case["seconds"], case["hidden"]["reordered"]
            times = [
                spread_text(figure, ".2f", 1e3)
                + "*" * (name != "original" and overlapping(figure, seconds["original"]))
                for name, figure in seconds.items()
            ]
            share = f"{hidden['share']['median']:.0%}" if hidden["share"] else hidden["why"]
            rows.append([case["block"], *times, f"{case['communication']:.0%}", share])
        report.table(["each rank", *seconds, "communication", "reordered hides"], rows)
    say("  * within the noise of the original.", "", "Time over the original's, on the first link (the lecture's)")
    rows = []
    for case in (case for case in cases if case["link_name"] == cases[0]["link_name"]):
        ours, theirs = [case["seconds"][name]["median"] for name in LECTURE_VARIANTS], LECTURE[128 + case["step"]]
        ratios = [f"{a / ours[0]:.2f} ({b / theirs[0]:.2f})" for a, b in zip(ours[1:], theirs[1:], strict=True)]
        rows.append([f"{case['block']} ({128 + case['step']}^3)", *ratios])
    report.table(["each rank", *LECTURE_VARIANTS[1:]], rows)
    say("  In the lecture, reordering wins at 128^3 by avoiding bank conflicts, and overlap itself gains nothing.")
    if WORLD.size == 1:
        say("  On one rank nothing is exchanged: start this with mpiexec -n 2.")
