"""The paper's measurement (its Fig. 6, and Tables 2 and 3): each method, on each split into ranks and threads."""

from __future__ import annotations

import argparse
import functools
import math
import tracemalloc
from typing import Any, NamedTuple

from mpi4py import MPI

import overlapsolvers as ovs

from ..common import job, options, report, runs
from ..common.figures import overlapping, spread, spread_text
from ..common.job import WORLD, say
from ..common.timing import in_turn, timed
from . import plots, production, wave

METHODS = ("a2a", "shift", "reduced")


class PaperCase(NamedTuple):
    """Of Table 1."""

    size: str
    re_tau: float


PAPER = {
    "re500": PaperCase("500x384x384", 500),
    "re1000": PaperCase("1000x768x512", 1000),
    "re2000": PaperCase("2000x1536x1024", 2000),
    "re4000": PaperCase("4000x3072x2048", 4000),
    "re8000": PaperCase("6912x5760x4096", 8000),
}

FLOP_COUNT = "a plane counts 9 real FFTs of M = 9/4 nx ny points at 2.5 M log2(M), 12 M for products, and 50 nx ny"


def flops(shape: tuple[int, ...]) -> float:
    """Of a step done plainly, as `FLOP_COUNT` states it."""
    points = 2.25 * shape[1] * shape[2]
    return shape[0] * (22.5 * points * math.log2(points) + 12 * points + 50 * shape[1] * shape[2])


class Run(NamedTuple):
    seconds: float
    tridiagonal: float
    energy: float
    divergence: float


def _started(args: argparse.Namespace, runtime: ovs.Runtime, method: str) -> ovs.ChannelFlow:
    paper = [case for case in PAPER.values() if case.size == options.size_text(args.size)]
    setting: dict[str, Any] = {"re_tau": paper[0].re_tau, "lx": 16, "ly": 6.4} if paper else {"re_tau": 180}
    nz, ny, nx = args.size
    flow = ovs.ChannelFlow(nx=nx, ny=ny, nz=nz, **setting, method=method, runtime=runtime)
    flow.perturb()
    flow.step()
    return flow


def _run(args: argparse.Namespace, ranks: int, threads: int, method: str) -> Run:
    """The flow is built anew, so that only one is in memory at a time."""
    run = None
    with job.first_ranks(ranks, WORLD.size // ranks) as comm:
        if comm:
            with options.runtime(args, comm, threads) as runtime:
                flow = _started(args, runtime, method)
                flow.timings.clear()
                seconds = timed(comm, lambda: flow.run(steps=args.steps))[1]
                tridiagonal = comm.allreduce(flow.timings["tridiagonal"], MPI.MIN)  # the others also wait for a peer
                run = Run(
                    seconds / args.steps, tridiagonal / seconds, flow.diagnostics()["kinetic_energy"], flow.divergence()
                )
    return WORLD.bcast(run)


def _peak_bytes(args: argparse.Namespace, runtime: ovs.Runtime, method: str) -> int:
    tracemalloc.start()
    _started(args, runtime, method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return WORLD.allreduce(peak)


def main(args: argparse.Namespace) -> None:
    runs.refuse(args, "re", *runs.OPTIONS, *production.OPTIONS)
    args.size, args.steps = args.size or production.SIZE, args.steps or 100
    size, methods = options.size_text(args.size), METHODS if args.method in (None, "auto") else (args.method,)
    job.require_memory(88 * math.prod(args.size), f"--size {size}")
    with options.runtime(args) as runtime:
        results: dict[str, Any] = {"machine": runtime.describe(), "size": size, "steps": args.steps}
        results |= options.link_setting(runtime.link) | {"flops_per_step": flops(args.size), "flop_count": FLOP_COUNT}
        say(
            results["machine"],
            f"problem: {size}, {args.steps} steps, with statistics in every tenth",
            f"times:   the median of {args.repeat} run(s) taken in turn, and their range",
        )
        results["wave_error"] = max(wave.quick_check(runtime, method) for method in methods)
        timeline = runs.trace_a_step(_started(args, runtime, methods[len(methods) // 2]))
        results["peak_bytes"] = {method: _peak_bytes(args, runtime, method) for method in methods}
        splits = job.splits(runtime, fixed=bool(args.threads))
    variants = {f"{r}x{t} {m}": functools.partial(_run, args, r, t, m) for r, t in splits for m in methods}
    samples = in_turn(variants, args.repeat, "steps")
    results["runs"] = [
        dict(zip(("split", "method"), name.split(), strict=True))
        | {"seconds_per_step": spread(r.seconds for r in found), "tdma_share": spread(r.tridiagonal for r in found)}
        | {"gflops": spread(flops(args.size) / r.seconds / 1e9 for r in found)}
        for name, found in samples.items()
    ]
    energies, divergences = zip(*(run[2:] for found in samples.values() for run in found), strict=True)
    differ = (max(energies) - min(energies)) / max(energies)
    if not (differ < (1e-9 if args.steps <= 1000 else 0.1) and max(divergences) < 1e-8):
        raise RuntimeError(
            f"wrong answer: the energies differ by {differ:.1e}, the divergence is {max(divergences):.1e}"
        )
    _tables(results)
    say(
        "",
        f"Checked: all runs end with the same energy, to {differ:.0e}, and a divergence under {max(divergences):.0e}; "
        f"a wave on a coarse grid has its Orr-Sommerfeld speed to {results['wave_error']:.1%}.",
    )
    report.write_json(args.json, results)
    report.write_plot(args.plot, lambda figure: plots.benchmark(figure, results, timeline))
    report.write_trace(args.trace, timeline, "one step")


def _tables(results: dict[str, Any]) -> None:
    rows = results["runs"]
    say("", f"A step, link: {results['link_name']}")
    report.table(
        ["ranks x threads", "method", "seconds", "Gflop/s", "TDMA's share, %", "peak memory, MB"],
        [
            [
                row["split"],
                row["method"],
                spread_text(row["seconds_per_step"], ".4f"),
                spread_text(row["gflops"], ".1f"),
                spread_text(row["tdma_share"], ".1f", 100),
                f"{results['peak_bytes'][row['method']] / 1e6:.0f}" * (row["split"] == rows[0]["split"]),
            ]
            for row in rows
        ],
    )
    say(
        f"  {results['flops_per_step'] / 1e9:.3g} Gflop a step: {FLOP_COUNT}.",
        "  That is the plain method's count; this code does fewer. Memory is that of all ranks' arrays.",
        "",
    )
    first = {row["method"]: row for row in rows if row["split"] == rows[0]["split"]}
    fastest = {
        split: min((row for row in rows if row["split"] == split), key=lambda row: row["seconds_per_step"]["median"])
        for split in dict.fromkeys(row["split"] for row in rows)
    }
    flat, *hybrids = fastest.values()
    claims = []
    if len(first) > 1:
        a2a, shift = first["a2a"], first["shift"]
        results["shift_against_a2a"] = _versus(shift, a2a)
        memory = results["peak_bytes"]["a2a"] / results["peak_bytes"]["shift"]
        claims += [
            ["shift against a2a", results["shift_against_a2a"], "1.89x as fast on 256 engines; alike within one"],
            ["a2a's TDMA share", f"{a2a['tdma_share']['median']:.1%}", "4.2% by memory copy; 17 to 47% over links"],
            ["a2a's memory", f"{memory:.2f}x shift's", "a2a once ran out of memory"],
        ]
    results["flat_against_threads"] = "not run: it needs two ranks that may share their cores, and no --threads"
    if hybrids:
        results["flat_against_threads"] = _versus(flat, min(hybrids, key=lambda r: r["seconds_per_step"]["median"]))
    claims.append(["flat MPI against threads", results["flat_against_threads"], "flat MPI wins within an engine"])
    report.table(["", "here", "the paper"], claims)
    say(
        "  The paper counts 82.36 Gflop a step at re500, where this count gives "
        + f"{flops((384, 384, 500)) / 1e9:.1f}."
    )
    if not results["link"]:
        say("  Within one host an all-to-all is a memory copy, and costs little. Try --link 10gigabit (emulated).")


def _versus(a: dict[str, Any], b: dict[str, Any]) -> str:
    ours, theirs = a["seconds_per_step"], b["seconds_per_step"]
    noise = len(ours["samples"]) < 2 or overlapping(ours, theirs)
    return f"{theirs['median'] / ours['median']:.2f}x as fast" + ", within the noise" * noise
