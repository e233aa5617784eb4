"""``mpiexec -n 2 python -m drivers.fft``."""

from __future__ import annotations

import argparse
import math
import re
from pathlib import Path
from typing import Any

from ..common import job, options, report
from ..common.job import WORLD, say
from . import experiments, hpccinf, plots, tables

DESCRIPTION = """\
HPC Challenge's Global FFT by the six-step method, after Shimosaka, Murai and Sato (RIKEN, Tsukuba).

It prints the benchmark's rate and MPIFFT_* lines, the time in each step, the tuned code against the global-view
one, the peak memory, the effect of the tile, and what creating communicators in every call would cost."""

EXAMPLES = """\
  mpiexec -n 2 python -m drivers.fft --plot fft.png
  mpiexec -n 2 python -m drivers.fft --size 2^24 --experiment hpcc
  mpiexec -n 4 python -m drivers.fft --input hpccinf.txt
  mpiexec -n 2 python -m drivers.fft --link 10gigabit --overlap manual"""


def length(text: str) -> int:
    """A whole number, or a product of powers, such as ``2^10x3^5``."""
    powers = [
        re.fullmatch(r"(\d{1,15})(?:\^(\d\d?))?", part)
        for part in re.split(r"[x*]", text.lower().replace("**", "^").replace(" ", ""))
    ]
    n = math.prod(int(power[1]) ** int(power[2] or 1) if power else 0 for power in powers)
    if not 1 <= n <= 2**48:
        raise argparse.ArgumentTypeError(
            f"must be a length from 1 to 2^48, such as 1000003, 2^24 or 2^10x3^5, not {text!r}"
        )
    return n


def make_parser() -> argparse.ArgumentParser:
    parser = options.parser("fft", DESCRIPTION, EXAMPLES, repeat=7)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--size", type=length, default="2^22", help="the vector's length (default: %(default)s)")
    source.add_argument("--input", type=Path, metavar="FILE", help="take the length and threshold from an hpccinf.txt")
    add = parser.add_argument
    add(
        "--experiment", type=str.lower, choices=("all", "hpcc"), default="all", help="hpcc: only the rate and the steps"
    )
    add("--effort", type=str.lower, choices=("estimate", "measure", "patient"), default="measure", help="of planning")
    return parser


def main(args: argparse.Namespace) -> None:
    n, threshold = job.on_root(lambda: hpccinf.read(args.input, WORLD.size)) if args.input else (args.size, 16.0)
    everything = args.experiment == "all"
    job.require_memory(16 * n * (12 if everything else 9), f"a length of {n}")
    with options.runtime(args) as runtime:
        say(runtime.describe())
        problem = experiments.Problem(runtime, n, args.effort)
        fft = problem.fft
        if fft.method == "bluestein":
            job.require_memory(16 * n * (33 if everything else 7), f"Bluestein's method on a length of {n}")
        say(
            f"problem: {n}, {fft.method} on {fft.factors[0]} x {fft.factors[1]}, {problem.planning:.2f} s to plan",
            f"times:   the median of {args.repeat} run(s) taken in turn, and their range",
        )
        results: dict[str, Any] = {"machine": runtime.describe(), "n": n, "method": fft.method, "model": runtime.model}
        results |= options.link_setting(runtime.link)

        hpcc = results["hpcc"] = experiments.global_fft(problem, args.repeat, threshold)
        tables.global_fft(hpcc, n, runtime.size)
        if not hpcc["passed"]:
            raise RuntimeError("wrong answer: the round trip fails HPC Challenge's rule")
        results["steps"], timeline = experiments.steps(problem, args.repeat)
        tables.steps(results["steps"], runtime.link)
        if everything:
            results["global_view"] = experiments.global_view(problem, args.repeat)
            tables.global_view(results["global_view"])
            results["memory"] = experiments.memory(problem)
            tables.memory(results["memory"])
            results["tiles"] = experiments.tiles(problem, args.repeat)
            tables.tiles(results["tiles"])
            results["communicators"] = experiments.communicators(problem, args.repeat)
            tables.communicators(results["communicators"], hpcc["seconds"]["median"])

    report.write_json(args.json, results)
    report.write_plot(args.plot, lambda figure: plots.draw(figure, results, timeline))
    report.write_trace(args.trace, timeline, "one forward transform")


if __name__ == "__main__":
    job.run(make_parser(), main)
