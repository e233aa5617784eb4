"""Long runs of a flow: their options, their progress, and restarting them."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tqdm import tqdm

import overlapsolvers as ovs

from . import options
from .job import WORLD, say

OPTIONS = ("until", "wall_seconds", "dt", "output", "overwrite", "restart", "checkpoint_seconds", "snapshot_every")

_REPORT_EVERY = 50  # steps


def add_options(parser: argparse.ArgumentParser, title: str) -> Callable[..., Any]:
    """Returns the function that adds more options to their group."""
    add = parser.add_argument_group(title).add_argument
    add("--until", type=options.number(0), metavar="T", help="the flow's time to stop at")
    add("--wall-seconds", type=options.number(0), metavar="S", help="stop, with a checkpoint, after so long")
    add("--dt", type=options.number(0), help="a fixed step (default: from the convective and viscous limits)")
    add("--output", type=Path, metavar="FOLDER", help="for the checkpoint, the results and the snapshots")
    add("--overwrite", action="store_true", default=None, help="allow an output folder that is not empty")
    add("--restart", type=Path, nargs="?", const=True, metavar="FOLDER", help="go on from a run (default: --output's)")
    add("--checkpoint-seconds", type=options.number(0), metavar="S", help="between checkpoints (default: 120)")
    add("--snapshot-every", type=options.count(1, 10**9), metavar="STEPS", help="write fields for ParaView")
    return add


def refuse(args: argparse.Namespace, *names: str) -> None:
    """Options that the chosen case would ignore."""
    for name in names:
        if getattr(args, name) is not None:
            chosen = f"--case {args.case}" if args.case else "--input"
            raise ValueError(f"--{name.replace('_', '-')} does not apply to {chosen} (see --help)")


def checkpoint_to_load(args: argparse.Namespace, default: Path | None) -> Path | None:
    """What ``--restart`` names. This also settles ``args.output``."""
    named: Any = None if args.restart in (None, True) else args.restart
    bare = named and (named / "manifest.json").exists()
    home = named if not bare else named.parent if named.name.startswith("checkpoint") else None
    args.output = args.output or home or default
    if args.restart and not (named or args.output):
        raise ValueError("--restart needs a folder, or --output")
    return args.restart and (named if bare else (named or args.output) / "checkpoint")


def run(flow: Any, args: argparse.Namespace, until: float, watch: Callable[[], tuple[str, bool]]) -> str:
    """``watch`` is called now and then. It returns a line of progress, and whether the run has done its job."""
    form = "{percentage:3.0f}% t = {n:.3f} of {total:g} [{elapsed}<{remaining}]{postfix}"
    quiet = True if WORLD.rank else None
    with tqdm(total=max(until, flow.time), initial=flow.time, bar_format=form, leave=False, disable=quiet) as bar:
        logged = [flow.time]

        def callback(_: object) -> bool:
            if flow.steps % _REPORT_EVERY:
                return False
            line, done = watch()
            bar.set_postfix_str(line, refresh=False)
            bar.update(min(flow.time, until) - bar.n)
            if bar.disable and flow.time - logged[0] >= until / 32:  # a batch job's log gets whole lines
                logged[0] = flow.time
                say(f"  t = {flow.time:.3f}, step {flow.steps}, {line}")
            return done

        try:
            return flow.run(
                steps=args.steps,
                until=until,
                wall_seconds=args.wall_seconds,
                dt=args.dt,
                output=args.output,
                overwrite=bool(args.overwrite),
                checkpoint_seconds=args.checkpoint_seconds or 120,
                snapshot_every=args.snapshot_every,
                callback=callback,
            )
        except FileExistsError as error:
            raise FileExistsError(f"{error} (--restart, --output, --overwrite)") from None


def trace_a_step(flow: ovs.ChannelFlow | ovs.ThermalFlow, dt: float | None = None) -> ovs.Timeline:
    with flow.layout.runtime.record() as timeline:
        flow.step(dt)
    return timeline
