"""Timing variants in turn, and saying no more than the noise allows."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
from mpi4py import MPI
from tqdm import tqdm

import overlapsolvers as ovs

from .job import WORLD

T = TypeVar("T")


class Cost(NamedTuple):
    seconds: float
    communication: float
    """The seconds in it of the rank that has fewest, as the others also wait for that rank's computing."""
    nbytes: float
    """The most that a rank sent."""


def in_turn(variants: Mapping[str, Callable[[], T]], repeat: int, label: str) -> dict[str, list[T]]:
    """What each variant returned in each round. Taking turns spreads the machine's moods over all of them."""
    samples: dict[str, list[T]] = {name: [] for name in variants}
    with tqdm(total=repeat * len(variants), desc=label, leave=False, disable=True if WORLD.rank else None) as bar:
        for _ in range(repeat):
            for name, variant in variants.items():
                samples[name].append(variant())
                bar.update()
    return samples


def progress(items: Iterable[T], label: str) -> Iterable[T]:
    return tqdm(items, desc=label, leave=False, disable=True if WORLD.rank else None)


def timed(comm: MPI.Intracomm, action: Callable[[], T]) -> tuple[T, float]:
    """What an action returned, and the slowest rank's seconds."""
    comm.Barrier()
    began = time.perf_counter()
    result = action()
    return result, comm.allreduce(time.perf_counter() - began, MPI.MAX)


def costed(runtime: ovs.Runtime, action: Callable[[], object]) -> Cost:
    before = runtime.totals
    seconds = timed(runtime.comm, action)[1]
    waited, sent = (runtime.totals[key] - before[key] for key in ("communication", "bytes"))
    return Cost(seconds, runtime.comm.allreduce(waited, MPI.MIN), runtime.comm.allreduce(sent, MPI.MAX))


def link_for_a_third(native: Cost) -> ovs.Link:
    """An emulated link on which communication is about a third of the time of what cost this much."""
    return ovs.Link(5e-6, float(f"{max(2 * native.nbytes / (native.seconds - native.communication), 1e5):.2g}"))


def against_the_first(samples: Mapping[str, list[Cost]], scale: float = 1.0) -> dict[str, Any]:
    """Each variant's seconds, the first one's share of communication, and how much of that each hides."""
    seconds = {name: spread(scale * run.seconds for run in runs) for name, runs in samples.items()}
    original, *_ = samples
    waited = scale * float(np.median([run.communication for run in samples[original]]))
    hidden = {name: hidden_share(seconds[original], waited, figure) for name, figure in seconds.items()}
    return {"seconds": seconds, "communication": waited / seconds[original]["median"], "hidden": hidden}


def hidden_text(hidden: Mapping[str, Any]) -> str:
    return f"{hidden['share']['median']:.0%}" if hidden["share"] else hidden["why"]


def spread(samples: Iterable[float]) -> dict[str, Any]:
    values = [float(value) for value in samples]
    return {"median": float(np.median(values)), "min": min(values), "max": max(values), "samples": values}


def spread_text(figure: Mapping[str, Any], form: str = ".3f", scale: float = 1.0) -> str:
    median, low, high = (format(scale * figure[key], form) for key in ("median", "min", "max"))
    return f"{median} ({low}{' to ' if figure['min'] < 0 else '-'}{high})"


def overlapping(a: Mapping[str, Any], b: Mapping[str, Any]) -> bool:
    """Whether the ranges of two figures meet, so that their difference is within the noise."""
    return a["min"] <= b["max"] and b["min"] <= a["max"]


def hidden_share(original: Mapping[str, Any], communication: float, model: Mapping[str, Any]) -> dict[str, Any]:
    """(Original's time - the model's) / Original's communication, round by round.

    ``share`` is None, and ``why`` says so, if that cannot be told from the noise.
    """
    saved = np.subtract(original["samples"], model["samples"])
    if len(saved) < 3:
        return {"share": None, "why": "needs --repeat 3"}
    noise = np.subtract(*np.percentile(saved, [75, 25]))
    if communication < max(2 * noise, 0.1 * original["median"]) or np.median(saved) > 1.25 * communication:
        return {"share": None, "why": "within the noise"}
    return {"share": spread(saved / communication), "why": None}
