"""``mpiexec -n 2 python -m drivers.sor``."""

from __future__ import annotations

import argparse
import math
from typing import Any

import overlapsolvers as ovs

from ..common import job, options, report
from ..common.job import WORLD, say
from . import experiments, plots, tables
from .problem import ARRAYS_HELD, Problem, process_grid

SIZES = {"small": "516x204x204", "medium": "1280x512x512", "large": "2560x1024x1024"}

DESCRIPTION = """\
Red-black SOR with a thread that only communicates, after Soga et al. (2020), doi:10.14529/jsfi200401.

By default it compares the overlap models on the native link, and on an emulated one chosen so that
communication is about a third of Original's time. With --overlap, only that model and Original run."""

EXAMPLES = """\
  mpiexec -n 2 python -m drivers.sor --plot sor.png
  mpiexec -n 2 python -m drivers.sor --size small --link gigabit --overlap manual --repeat 3
  mpiexec -n 4 python -m drivers.sor --experiment ranks
  python -m drivers.sor --experiment threads"""


def make_parser() -> argparse.ArgumentParser:
    parser = options.parser("sor", DESCRIPTION, EXAMPLES)
    add = parser.add_argument
    add(
        "--size",
        type=options.grid(SIZES),
        default="192x128x64",
        help="XxYxZ, or the paper's small (516x204x204), medium or large (default: %(default)s)",
    )
    add(
        "--experiment",
        type=str.lower,
        choices=("models", "ranks", "threads", "all"),
        default="models",
        help="the overlap models (default), time against ranks, or time against threads",
    )
    add("--steps", type=options.count(1, 10**4), default=20, metavar="N", help="time steps (default: 20)")
    add(
        "--sweeps",
        type=options.count(1, 10**4),
        default=8,
        metavar="N",
        help="SOR iterations in each step (default: 8)",
    )
    return parser


def main(args: argparse.Namespace) -> None:
    size = options.size_text(args.size)
    results: dict[str, Any] = {"size": size, "steps": args.steps, "sweeps": args.sweeps}
    timelines: dict[str, ovs.Timeline] = {}
    wanted = ("ranks", "threads", "models") if args.experiment == "all" else (args.experiment,)
    with options.runtime(args) as runtime:
        # The sweeps keep a problem for each of their variants, so that they can take turns.
        kept = {"ranks": WORLD.size.bit_length(), "threads": (args.threads or runtime.cores_in_mask).bit_length() + 1}
        points = math.prod(args.size)
        nbytes = 8 * points * (ARRAYS_HELD + 10 * max(kept.get(name, 0) for name in wanted))
        job.require_memory(nbytes, f"--size {size}", on_one_rank=wanted != ("models",))
        results["machine"] = runtime.describe()
        grid = options.size_text(process_grid(runtime.size))
        say(
            results["machine"],
            f"problem: {size} on {grid} ranks, variable coefficients, {args.steps} steps of {args.sweeps} iterations",
            f"times:   the median of {args.repeat} run(s) taken in turn, and their range",
        )
        shared_core = runtime.threads == 1

    about = ""
    if "ranks" in wanted:
        results["ranks"] = experiments.sweep_ranks(args, timelines)
        if WORLD.rank == 0:
            tables.ranks(results["ranks"])
        about = f"{WORLD.size} rank(s), link: {results['ranks'][0]['link_name']}"
    if "threads" in wanted:
        results["threads"] = experiments.sweep_threads(args, timelines)
        if WORLD.rank == 0:
            tables.threads(results["threads"])
            about = f"one rank, link: {results['threads'][0]['link_name']}"
    if "models" in wanted:
        cases = results["models"] = _models(args, timelines, results)
        if shared_core and job.fits_on_one_rank(8 * points * (ARRAYS_HELD + 10)):
            cases += _dedicated(args, timelines)
        about = tables.title(cases[-1])

    say("", "Checked: SOR agrees with a NumPy red-black loop, and every run of a problem gave the same bits.")
    report.write_json(args.json, results)
    report.write_plot(args.plot, lambda figure: plots.draw(figure, results, timelines, about))
    if WORLD.rank == 0:
        traced = args.overlap or ("manual" if "manual" in timelines else "original")
        traced = traced if traced in timelines else next(iter(timelines))
        report.write_trace(args.trace, timelines[traced], f"one time step of {traced.capitalize()}, {about}")


def _models(
    args: argparse.Namespace, timelines: dict[str, ovs.Timeline], results: dict[str, Any]
) -> list[dict[str, Any]]:
    cases = []
    with ovs.Runtime(threads=args.threads) as runtime:
        problem = Problem(runtime, args.size, args.steps, args.sweeps, ring=WORLD.size == 1)
        results["error"] = problem.check()
        for link in args.links or [None, experiments.paper_like_link(problem)]:
            cases.append(experiments.compare_models(problem, link, args, timelines))
            tables.models(cases[-1])
    if WORLD.size == 1 and cases[-1]["dedicated_core"]:
        _bound_gain(args, cases[-1])
    return cases


def _dedicated(args: argparse.Namespace, timelines: dict[str, ovs.Timeline]) -> list[dict[str, Any]]:
    """With no core to spare in any rank, one rank takes them all."""
    say("", "No rank has a core to dedicate. Next, one rank holds all its cores and exchanges with itself.")
    case = experiments.dedicated_core(args, timelines)
    if not WORLD.bcast(case is not None):
        say("  It cannot: rank 0 may use only one core (Open MPI needs --bind-to none).")
        return []
    case = WORLD.bcast(case)
    tables.models(case)
    _bound_gain(args, case)
    return [case]


def _bound_gain(args: argparse.Namespace, case: dict[str, Any]) -> None:
    if args.repeat < 3:
        say("  The most that Manual could gain here needs --repeat 3.")
        return
    native = argparse.Namespace(**{**vars(args), "overlap": None, "links": None})
    sweep = experiments.sweep_threads(native, {}, [case["threads"] - 1, case["threads"]])
    if WORLD.rank == 0:
        case["thread_sweep"], case["best_gain"] = sweep, experiments.best_gain(case, sweep)
        tables.gain(case["best_gain"], case["threads"])


if __name__ == "__main__":
    job.run(make_parser(), main)
