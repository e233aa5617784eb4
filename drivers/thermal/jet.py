"""The paper's measurement (its Figs. 10-13): some steps of a hot jet, under Original, Schedule and Manual."""

from __future__ import annotations

import argparse
import functools
import math
from typing import Any

import numpy as np
from mpi4py import MPI

import overlapsolvers as ovs

from ..common import figures, job, options, report, runs, timing
from ..common.job import WORLD, say
from ..sor.tables import PAPER_HIDES
from . import plots
from .nozzle import HOT, TOLERANCE, started

MODELS = ("schedule", "manual")


class _Runs:
    """Each run starts anew, and its end is checked."""

    def __init__(self, args: argparse.Namespace, runtime: ovs.Runtime) -> None:
        self._args, self._runtime = args, runtime
        self._first: np.ndarray | None = None
        self.errors = dict.fromkeys(("mass", "energy", "overshoot", "between runs"), 0.0)
        self.shares: list[float] = []

    def run(self, model: str, link: ovs.Link | None) -> timing.Cost:
        args, runtime = self._args, self._runtime
        runtime.overlap, runtime.link = "auto", None
        self.flow = flow = started(args.size, runtime, args.re or 200, solver=args.solver, tolerance=TOLERANCE)
        runtime.overlap, runtime.link = model, link
        flow.timings.clear()
        before = flow.diagnostics()["pressure_iterations"]
        cost = timing.costed(runtime, lambda: flow.run(steps=args.steps))
        now, fields = flow.diagnostics(), np.array([flow.temperature(), *flow.velocity()])
        self.iterations = now["pressure_iterations"] - before
        if model == "original":
            self.shares.append(WORLD.allreduce(flow.timings["pressure"]) / WORLD.size / cost.seconds)
        self._first = fields if self._first is None else self._first
        found = {name: abs(now[f"{name}_imbalance"]) / now[name] for name in ("mass", "energy")}
        found["overshoot"] = max(1 - now["min_temperature"], now["max_temperature"] / HOT - 1)
        found["between runs"] = WORLD.allreduce(np.abs(fields - self._first).max(initial=0), MPI.MAX)
        self.errors = {name: max(worst, found[name]) for name, worst in self.errors.items()}
        if not all(error < limit for error, limit in zip(found.values(), (1e-11, 1e-4, 1e-3, 1e-2), strict=True)):
            raise RuntimeError(f"wrong answer under {model}: the errors are {found}")
        return cost


def main(args: argparse.Namespace) -> None:
    runs.refuse(args, "ra", "epsilon", "sutherland", "reference", *runs.OPTIONS)
    args.size, args.steps, args.solver = args.size or (32, 32, 96), args.steps or 20, args.solver or "sor"
    size, models = (
        options.size_text(args.size),
        ["original", *dict.fromkeys([args.overlap] if args.overlap else MODELS)],
    )
    job.require_memory(1100 * math.prod(args.size), f"--size {size}")
    with options.runtime(args) as runtime:
        results: dict[str, Any] = {"machine": runtime.describe(), "size": size, "steps": args.steps, "links": []}
        say(
            results["machine"],
            f"problem: {args.steps} steps of a jet at {HOT:g} times the ambient T, on {size}, by {args.solver}",
            f"times:   the median of {args.repeat} run(s) taken in turn, and their range",
        )
        jets = _Runs(args, runtime)
        native = jets.run("original", None)
        for link in args.links or [None, *([timing.link_for_a_third(native)] if WORLD.size > 1 else [])]:
            jets.shares = []
            samples = timing.in_turn({m: functools.partial(jets.run, m, link) for m in models}, args.repeat, "models")
            case = timing.against_the_first(samples) | options.link_setting(link)
            results["links"].append(case | {"solver_share": figures.spread(jets.shares)})
            _show(results["links"][-1], args.solver, runtime)
        results |= {"iterations": jets.iterations, "errors": jets.errors}
        picture = plots.middle_plane(jets.flow) if args.plot else None
        timeline = runs.trace_a_step(jets.flow) if args.trace else None
    errors = jets.errors
    say(
        "",
        f"Checked: mass balances to {errors['mass']:.0e} and energy to {errors['energy']:.0e}; "
        f"the temperature leaves its bounds by {errors['overshoot']:.0e}; "
        f"the runs' fields differ by {errors['between runs']:.0e}.",
    )
    report.write_json(args.json, results)
    report.write_plot(args.plot, lambda figure: plots.jet(figure, results, picture))
    if timeline:
        report.write_trace(args.trace, timeline, "one step")


def _show(case: dict[str, Any], solver: str, runtime: ovs.Runtime) -> None:
    seconds = case["seconds"]
    say("", f"Link: {case['link_name']}")
    report.table(
        ["model", "seconds", "communication hidden", "in the paper"],
        [
            [
                name + " (shared core)" * (name == "manual" and runtime.threads == 1),
                figures.spread_text(figure, ".2f"),
                figures.hidden_text(case["hidden"][name])
                * (name == "manual" or (name != "original" and runtime.threads > 1)),
                PAPER_HIDES.get(name, ""),
            ]
            for name, figure in seconds.items()
        ],
    )
    say(
        f"  Of Original's time, {solver} takes {case['solver_share']['median']:.0%} (in the paper, most), and "
        f"communication {case['communication']:.0%}."
    )
    if runtime.threads == 1:
        say("  With one thread in a rank, Schedule is Original, and Manual's worker takes turns with it on one core.")
    if "manual" in seconds and seconds["manual"]["median"] > 0.9 * seconds["original"]["median"]:
        say("  Manual does not pay here: a half-sweep of so small a block is no longer than a hand-off. See --size.")
