"""Timing variants in turn."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
from mpi4py import MPI
from tqdm import tqdm

import overlapsolvers as ovs

from .figures import hidden_share, spread
from .job import WORLD

T = TypeVar("T")
LATENCY = 5e-6
"""Of the emulated links that the drivers choose."""
NO_BAR = True if WORLD.rank else None
"""For tqdm's ``disable``: only rank 0 shows progress, and only on a terminal."""


class Cost(NamedTuple):
    """What one run took, over all the ranks."""

    seconds: float
    communication: float
    """The seconds in it of the rank that has fewest, as the others also wait for that rank's computing."""
    nbytes: float
    """The most that a rank sent."""
    all_bytes: float

    @property
    def computation(self) -> float:
        return self.seconds - self.communication


def in_turn(variants: Mapping[str, Callable[[], T]], repeat: int, label: str) -> dict[str, list[T]]:
    """What each variant returned in each round. Taking turns spreads a slow spell over all of them."""
    samples: dict[str, list[T]] = {name: [] for name in variants}
    with tqdm(total=repeat * len(variants), desc=label, leave=False, disable=NO_BAR) as bar:
        for _ in range(repeat):
            for name, variant in variants.items():
                samples[name].append(variant())
                bar.update()
    return samples


def progress(items: Iterable[T], label: str) -> Iterable[T]:
    """The items, with a progress bar."""
    return tqdm(items, desc=label, leave=False, disable=NO_BAR)


def timed(comm: MPI.Intracomm, action: Callable[[], T]) -> tuple[T, float]:
    """What an action returned, and the slowest rank's seconds."""
    comm.Barrier()
    began = time.perf_counter()
    result = action()
    return result, comm.allreduce(time.perf_counter() - began, MPI.MAX)


def costed(runtime: ovs.Runtime, action: Callable[[], object]) -> Cost:
    """Do an action, and return its time and its traffic. Collective."""
    before = runtime.totals
    seconds = timed(runtime.comm, action)[1]
    waited, sent = (runtime.totals[key] - before[key] for key in ("communication", "bytes"))
    combined = runtime.comm.allreduce
    return Cost(seconds, combined(waited, MPI.MIN), combined(sent, MPI.MAX), combined(sent))


def typical_timelines(
    runtime: ovs.Runtime, variants: Mapping[str, Callable[[], object]], repeat: int
) -> dict[str, ovs.Timeline]:
    """Each variant's recording of median length. A single recording may show a hiccup, and not the method."""

    def record(action: Callable[[], object]) -> ovs.Timeline:
        with runtime.record() as timeline:
            action()
        return timeline

    found = in_turn({name: functools.partial(record, run) for name, run in variants.items()}, repeat, "timelines")
    return {name: sorted(runs, key=lambda run: run.seconds)[repeat // 2] for name, runs in found.items()}


def link_for_a_third(native: Cost) -> ovs.Link:
    """An emulated link on which communication is about a third of the time of what cost this much."""
    added = max(native.computation / 2 - native.communication, native.computation / 4)
    return ovs.Link(LATENCY, float(f"{max(native.nbytes / added, 1e5):.2g}"))


def links_to_time(given: list[ovs.Link | None] | None, native: Cost) -> list[ovs.Link | None]:
    """The link that was given; or else the native one and, between ranks, `link_for_a_third`."""
    if given:
        return given
    return [None, link_for_a_third(native)] if WORLD.size > 1 else [None]


def doubling(most: int) -> list[int]:
    """1, 2, 4, ... and the two largest: the counts of threads that are worth timing."""
    return sorted({*(2**n for n in range(most.bit_length())), max(most - 1, 1), most})


def against_the_first(samples: Mapping[str, list[Cost]], scale: float = 1.0) -> dict[str, Any]:
    """Each variant's seconds, the first one's share of communication, and how much of that each hides."""
    seconds = {name: spread(scale * run.seconds for run in runs) for name, runs in samples.items()}
    original, *_ = samples
    waited = scale * float(np.median([run.communication for run in samples[original]]))
    hidden = {name: hidden_share(seconds[original], waited, figure) for name, figure in seconds.items()}
    return {"seconds": seconds, "communication": waited / seconds[original]["median"], "hidden": hidden}
