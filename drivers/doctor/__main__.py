"""``mpiexec -n 2 python -m drivers.doctor``."""

from __future__ import annotations

import argparse
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from mpi4py import MPI

import overlapsolvers as ovs

from ..common import job, load, options, report, simulated
from ..common.job import WORLD, say
from ..sor import paper
from ..sor.__main__ import SIZES
from ..sor.problem import ARRAYS_HELD, BYTES_PER_UPDATE
from . import checks, probes, trial

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DESCRIPTION = """\
Checks the set-up, measures memory and the network, and predicts whether a dedicated core pays for red-black SOR.

Start it as you start your jobs: with the same launcher, on the same hosts, with one rank for each core."""

EXAMPLES = """\
  mpiexec -n 2 python -m drivers.doctor
  mpiexec -n 2 python -m drivers.doctor --size small --measure
  python -m drivers.doctor --size large --nodes 4096 --cores-per-node 48 --node-bandwidth 200 --network infiniband"""


MODELS = ("original", "nonblocking", "manual", "dynamic")


def make_parser() -> argparse.ArgumentParser:
    parser = options.parser("doctor", DESCRIPTION, EXAMPLES)
    add = parser.add_argument
    add(
        "--size",
        type=options.grid(SIZES),
        default="256x128x128",
        help="XxYxZ, or small, medium or large (default: %(default)s)",
    )
    add("--measure", action="store_true", help="also time each split into ranks and threads that fits")
    add = parser.add_argument_group("a cluster to project to").add_argument
    add("--nodes", type=options.count(1, 10**6), metavar="N")
    add("--machine", metavar="NAME|FILE", help="a preset or a TOML file, in place of the next three")
    add("--cores-per-node", type=options.count(1, 1024), metavar="C", help="(default: 32)")
    add("--node-bandwidth", type=options.number(0, 1e6), metavar="GB/S", help="of a node's memory (default: 200)")
    add("--network", nargs="+", metavar="LINK", help="as for --link (default: infiniband)")
    return parser


def _checks(runtime: ovs.Runtime) -> list[checks.Check]:
    found = [
        job.on_root(checks.launcher),
        checks.binding(runtime),
        checks.equal_cores(),
        checks.thread_level(),
        job.on_root(checks.compile_cache),
    ]
    say("")
    for check in found:
        say(f"  {'FAULT' if check.remedy else 'ok':6}{check.name + ':':15}{check.found}")
        if check.remedy:
            say(f"{'':8}{'remedy:':15}{check.remedy}")
    return found


def _network(args: argparse.Namespace, link: ovs.Link | None) -> probes.NetworkSpeed:
    """Probe the real network, and put an emulated link in series with it, if there is one."""
    _, ny, nx = paper.block(args.size, WORLD.size)
    found = probes.network(min(max(8 * ny * nx // 2, 2**18), 2**24))  # one colour of a face
    where = "between ranks" if WORLD.size > 1 else "from the one rank to itself (start two, to measure a network)"
    say(
        f"Network {where}: latency {1e6 * found.latency:.1f} us, {found.bandwidth / 1e6:,.0f} MB/s each way.",
        f"  {found.progress:.0%} of a transfer moves with no MPI call. It takes {found.cpu:.0%} of a core.",
    )
    if link is None:
        return found
    say(f"  To that, the predictions add the link: {link}.")
    bandwidth = 1 / (1 / found.bandwidth + 1 / link.bandwidth)
    progress, cpu = float(link.progress == "offloaded"), found.cpu * bandwidth / found.bandwidth
    return probes.NetworkSpeed(found.latency + link.latency, bandwidth, progress, cpu)


def _models_on(threads: int) -> list[str]:
    """The models that can run on so many threads, and that differ there."""
    models = ["original", "nonblocking"]
    if MPI.Query_thread() >= MPI.THREAD_SERIALIZED:  # which a worker needs
        models += ["manual", "dynamic"] if threads > 1 else ["manual"]
    return models


def _predictions(
    args: argparse.Namespace, runtime: ovs.Runtime, memory: dict[int, float], network: probes.NetworkSpeed
) -> dict[str, dict[str, float]]:
    """Simulate each split on a machine that is made of the measurements, with a node for each rank."""
    block = paper.block(args.size, WORLD.size)
    alone, together = (probes.kernel(comm, block, runtime.threads) for comm in (MPI.COMM_SELF, WORLD))
    say(
        f"SOR's kernel: {alone.rate / 1e6:,.0f} million updates a second in a rank with no neighbours, and "
        f"{together.rate / 1e6:,.0f} in this job's.",
        f"  {together.interior:.0%} of that computing is in the interior, where it can hide messages.",
    )

    def iteration(rank: Any) -> None:
        rest = (1 - together.interior) * BYTES_PER_UPDATE * math.prod(paper.block(args.size, rank.size))
        paper.program(args.size, together.interior * BYTES_PER_UPDATE, rank)
        rank.compute("the rest", nbytes=rest)

    hosts, found = len(set(WORLD.allgather(MPI.Get_processor_name()))), {}
    for ranks, threads in job.splits(runtime, fixed=bool(args.threads)):
        # SOR slows down as the host's memory does, when each of its ranks gives up a core.
        working, on_a_host = max(threads - 1, 1), max(ranks // hosts, 1)
        fewer, everyone = np.interp([on_a_host * working, on_a_host * threads], list(memory), list(memory.values()))
        bandwidth = BYTES_PER_UPDATE * (together if ranks > 1 else alone).rate * WORLD.size / ranks
        machine = ovs.Machine(
            cores=threads,
            core_bandwidth=bandwidth * max(fewer / everyone / working, 1 / threads),
            memory_bandwidth=bandwidth,
            latency=network.latency,
            link_bandwidth=network.bandwidth,
            progress="offloaded" if network.progress > 0.5 else "polled",
            copy_bandwidth=network.bandwidth / network.cpu if network.cpu else math.inf,
        )
        found[f"{ranks}x{threads}"] = {
            name: ovs.simulate(iteration, machine, ranks=ranks, overlap=name, typical=paper.typical(ranks)).seconds
            for name in _models_on(threads)
        }
    return found


def _recommend(predicted: dict[str, dict[str, float]], busy: bool) -> dict[str, str]:
    """The first, and so the simplest, that is within a few percent of the fastest."""
    seconds = {(split, name): time for split, models in predicted.items() for name, time in models.items()}
    split, name = next(setup for setup, time in seconds.items() if time <= 1.04 * min(seconds.values()))
    with_a_core_to_spare = [models for each, models in predicted.items() if not each.endswith("x1")]
    gains = [models["original"] / models["manual"] - 1 for models in with_a_core_to_spare if "manual" in models]
    if busy:
        return {"split": split, "overlap": name}
    say(f"  Recommended: {split.replace('x', ' rank(s) of ')} thread(s), with overlap={name!r}.")
    say("  That is the simplest set-up within 4% of the fastest.")
    if gains:
        say(
            f"  A dedicated core {'pays' if max(gains) > 0.04 else 'does not pay'}: "
            f"Manual runs at {1 + max(gains):.2f} times Original's speed."
        )
    return {"split": split, "overlap": name}


def _table(first: str, rows: dict[Any, dict[str, float]]) -> None:
    cells = [[key, *(f"{1e3 * row[name]:.3g}" if name in row else "-" for name in MODELS)] for key, row in rows.items()]
    report.table([first, *MODELS], cells)


def _project(args: argparse.Namespace, machine: ovs.Machine) -> dict[str, Any]:
    """On 1, 4, 16, ... nodes, with one rank on each."""
    rows, seconds = [], {}
    for nodes in sorted({*(4**n for n in range((args.nodes.bit_length() + 1) // 2)), args.nodes}):
        found = paper.rows_at(simulated.Case(machine, nodes, args.size, None), update=BYTES_PER_UPDATE, packed=0)
        seconds[nodes] = {row["model"]: row["seconds"] for row in found}
        rows += found
    say(
        "",
        f"Simulated: milliseconds an iteration, with one rank on each node of {machine.cores} cores and "
        f"{machine.memory_bandwidth / 1e9:g} GB/s,",
        f"and a network of {1e6 * machine.latency:g} us and {machine.link_bandwidth / 1e9:g} GB/s",
    )
    _table("nodes", seconds)
    return {"simulated": rows}


def _draw(figure: Figure, results: dict[str, Any]) -> None:
    rows = results.get("simulated", [])
    figure.set_size_inches(13 if rows else 9, 3.8)
    left, middle, *right = figure.subplots(1, 3 if rows else 2)
    left.plot(list(results["memory"]), [rate / 1e9 for rate in results["memory"].values()], "o-")
    left.set(xlabel="threads", xticks=list(results["memory"]), ylabel="GB/s", ylim=(0, None), title="Memory, measured")
    bars = {
        f"{split} {name}": 1e3 * seconds
        for split, models in results["predicted"].items()
        for name, seconds in models.items()
    }
    middle.barh(list(bars)[::-1], list(bars.values())[::-1])
    middle.set(xlabel="ms an iteration", title=f"Predicted, link: {'emulated' if results['link'] else 'native'}")
    for ax in right:
        for name in ("original", "manual"):
            of_model = [row for row in rows if row["model"] == name]
            ax.loglog([row["nodes"] for row in of_model], [1e3 * row["seconds"] for row in of_model], "o-", label=name)
        ax.set(xlabel="nodes", ylabel="ms an iteration", title="The cluster, simulated")
        ax.legend(frameon=False)


def main(args: argparse.Namespace) -> None:
    """Check the set-up, probe the machine, predict, and then measure or project if asked to."""
    described = args.cores_per_node or args.node_bandwidth or args.network
    if (described or args.machine) and not args.nodes:
        raise ValueError("a cluster needs --nodes")
    if described and args.machine:
        raise ValueError("--machine goes with none of --cores-per-node, --node-bandwidth and --network")
    machine = ovs.Machine.load(args.machine) if args.machine else None
    if args.trace and not args.measure:
        raise ValueError("--trace needs --measure")
    if not (cluster := options.parse_link(args.network or ["infiniband"])):
        raise ValueError("--network must be a preset, or a latency and a bandwidth")
    size = options.size_text(args.size)
    if args.measure:
        job.require_memory(8 * ARRAYS_HELD * WORLD.size.bit_length() * math.prod(args.size), f"--measure at {size}")
    with options.runtime(args) as runtime:
        results: dict[str, Any] = {"machine": runtime.describe(), "size": size} | options.link_setting(runtime.link)
        say(results["machine"])
        results["checks"] = [check._asdict() for check in _checks(runtime)]
        memory = results["memory"] = probes.memory(WORLD.bcast(runtime.cores_in_mask))
        say("", "Memory: " + ", ".join(f"{rate / 1e9:.1f} GB/s on {n} thread(s)" for n, rate in memory.items()) + ".")
        network = _network(args, runtime.link)
        results["network"] = network._asdict()
        results["predicted"] = _predictions(args, runtime, memory, network)
    say("", f"Predicted by simulation, in milliseconds an iteration of {size}")
    _table("ranks x threads", results["predicted"])
    results["busy"] = load.is_busy()
    results["recommended"] = _recommend(results["predicted"], results["busy"])
    if args.measure:
        results["measured"], timeline = trial.measure(args, results["predicted"])
        report.write_trace(args.trace, timeline, "one solve, as the job was started")
    if args.nodes:
        machine = machine or ovs.Machine(
            cores=args.cores_per_node or 32,
            core_bandwidth=memory[1],  # cores like this machine's
            memory_bandwidth=1e9 * (args.node_bandwidth or 200),
            latency=cluster.latency,
            link_bandwidth=cluster.bandwidth,
            progress=cluster.progress,
        )
        results |= _project(args, machine)
    report.write_json(args.json, results)
    report.write_plot(args.plot, lambda figure: _draw(figure, results))


if __name__ == "__main__":
    job.run(make_parser(), main)
