"""``mpiexec -n 2 python -m drivers.tdma``."""

from __future__ import annotations

import argparse
from typing import Any

from ..common import job, options, report
from ..common.job import say
from . import experiments, plots, systems, tables

SIZES = {"re500": "500x384x384", "re1000": "1000x768x512", "re2000": "2000x1536x1024", "re4000": "4000x3072x2048"}

DESCRIPTION = """\
Tridiagonal systems along a distributed axis, by all-to-all, by the shift pipeline and by a reduced system, after
Yamamoto, Takizawa, Kato and Isobe (2021). The systems are those of the pressure in a channel flow.

By default it runs on the native link, and on emulated ones that stand for the paper's kinds of communication."""

EXAMPLES = """\
  mpiexec -n 2 python -m drivers.tdma --plot tdma.png
  mpiexec -n 4 python -m drivers.tdma --size re500 --link 10gigabit --trace shift.json"""


def make_parser() -> argparse.ArgumentParser:
    parser = options.parser("tdma", DESCRIPTION, EXAMPLES)
    parser.add_argument(
        "--size",
        type=options.grid(SIZES),
        default="500x96x384",
        help=f"the flow's grid: XxYxZ, or the paper's {', '.join(SIZES)} (default: %(default)s, a quarter of re500)",
    )
    return parser


def main(args: argparse.Namespace) -> None:
    size, count = options.size_text(args.size), systems.count(args.size)
    job.require_memory(16 * count * args.size[0] * 14, f"--size {size}")
    with options.runtime(args) as runtime:
        first = runtime.link
        results: dict[str, Any] = {"machine": runtime.describe(), "size": size, "rows": args.size[0], "systems": count}
        say(
            results["machine"],
            f"problem: {size}: {count} complex systems of {args.size[0]} rows, factored once and solved in place",
            f"times:   the median of {args.repeat} run(s) taken in turn, and their range",
        )
        problem = experiments.Problem(runtime, args.size)
        solvers = {method: problem.plan(method) for method in experiments.METHODS}
        results["error"] = max(map(problem.check, solvers.values()))
        cases = [(None, first)] if args.links else experiments.stand_ins(problem)
        results["links"] = [experiments.compare(problem, solvers, link, paper, args.repeat) for paper, link in cases]
        tables.links(results["links"])

        runtime.link = first
        timelines = experiments.timelines(problem, solvers)
        results["chosen_batch"] = chosen = min(solvers["shift"].batch, count)
        solvers.clear()
        results["batches"] = experiments.sweep_batches(problem, chosen, args.repeat)
        tables.batches(results["batches"], chosen, results["links"][0]["link_name"])

    say("", f"Checked: every method's solution meets every equation to {results['error']:.1e}.")
    report.write_json(args.json, results)
    report.write_plot(args.plot, lambda figure: plots.draw(figure, results, timelines))
    report.write_trace(args.trace, timelines["shift"], "one solve by shift, in 12 batches")


if __name__ == "__main__":
    job.run(make_parser(), main)
