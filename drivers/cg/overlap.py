"""The lecture's table: the four variants, at sizes around a power of two for each rank."""

from __future__ import annotations

import argparse
import functools
import math
from typing import Any

import numpy as np
from mpi4py import MPI

import overlapsolvers as ovs

from ..common import job, options, report
from ..common.figures import hidden_text, overlapping, spread_text
from ..common.job import WORLD, say
from ..common.timing import Cost, against_the_first, costed, in_turn, link_for_a_third
from .assembly import operator
from .problem import Problem
from .solving import BYTES_PER_CELL, LECTURE_VARIANTS

LECTURE = {127: (33.0, 33.0, 38.7, 34.0), 128: (78.1, 78.0, 87.3, 36.3), 129: (35.7, 35.5, 41.7, 46.8)}
"""Seconds for a whole solve on 64 ranks, by the side of a rank's cube."""

ITERATIONS = 20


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

    def run(self, name: str, model: str) -> Cost:
        self.runtime.overlap = model
        return costed(self.runtime, lambda: self.solvers[name].solve(self._b, out=self._x, rtol=0, maxiter=ITERATIONS))


def measure(args: argparse.Namespace, runtime: ovs.Runtime, block: tuple[int, ...]) -> list[dict[str, Any]]:
    names, model, cases = (*LECTURE_VARIANTS, "auto"), args.overlap or "manual", []
    job.require_memory(6 * BYTES_PER_CELL * WORLD.size * math.prod(n + 1 for n in block), "this size for each rank")
    runtime.link = None
    shapes = {step: tuple(max(n + step, 1) for n in block) for step in (-1, 0, 1)}
    sizes = {step: Variants(runtime, shape, names) for step, shape in shapes.items()}
    runs = {f"{step} {name}": functools.partial(sizes[step].run, name, model) for step in sizes for name in names}
    native = min(sizes[0].run("original", "original") for _ in range(3))
    for link in args.links or [None, *([link_for_a_third(native)] if WORLD.size > 1 else [])]:
        runtime.link = link
        samples = in_turn(runs, args.repeat, "variants")
        for step, shape in shapes.items():
            found = against_the_first({name: samples[f"{step} {name}"] for name in names}, 1 / ITERATIONS)
            cases.append(found | options.link_setting(link) | {"block": options.size_text(shape), "step": step})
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
            rows.append([case["block"], *times, f"{case['communication']:.0%}", hidden_text(hidden)])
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
