"""What the predictions rest on: memory, the network, and SOR's kernel. Each probe is collective."""

from __future__ import annotations

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numba
import numpy as np
from mpi4py import MPI

import overlapsolvers as ovs
from overlapsolvers.runtime.rounds import timed

from ..common.job import WORLD, first_ranks
from ..common.timing import doubling
from ..sor.problem import Problem, process_grid

_TRIAD_POINTS = 2**24  # beyond any cache
_MOST_POINTS = 2**24  # of the block that SOR is timed on
_NETWORK_SECONDS = 1.0  # that each probe of the network may take, or a few messages


class NetworkSpeed(NamedTuple):
    latency: float
    bandwidth: float
    """Bytes a second that a rank sends, while it receives as many."""
    progress: float
    """The share of a transfer that moves with no call to MPI."""
    cpu: float
    """The share of a transfer's time for which it holds a core."""


class Kernel(NamedTuple):
    rate: float
    """A rank's updates a second."""
    interior: float
    """The share of its computing that can hide messages. Boundaries, copies and residuals cannot."""


@numba.njit(nogil=True)
def _triad(a: np.ndarray, b: np.ndarray) -> None:
    for i in range(len(a)):
        a[i] += 0.5 * b[i]


def memory(cores: int) -> dict[int, float]:
    """Bytes a second against threads, on rank 0, while the others sleep."""
    counts, found = doubling(cores), {}
    with first_ranks(1) as comm:
        for threads in counts if comm else ():
            with ThreadPoolExecutor(threads) as pool:
                a, b = (list(pool.map(np.ones, [_TRIAD_POINTS // threads] * threads)) for _ in "ab")
                clock = []
                for _ in range(12):
                    list(pool.map(_triad, a, b))
                    clock.append(time.perf_counter())
            found[threads] = 24 * _TRIAD_POINTS / float(np.percentile(np.diff(clock), 25))
    return WORLD.bcast(found)


def network(nbytes: int) -> NetworkSpeed:
    """Between each rank and the one half the job away, all at once and both ways, as a halo exchange goes."""
    half = WORLD.size // 2
    peer = WORLD.rank if WORLD.rank >= 2 * half else (WORLD.rank + half) % (2 * half)

    def seconds(size: int, meanwhile: float = 0.0) -> float:
        outgoing, incoming = np.ones((2, size), np.uint8)

        def exchange() -> None:
            began, requests = time.perf_counter(), [WORLD.Irecv(incoming, peer), WORLD.Isend(outgoing, peer)]
            while time.perf_counter() < began + meanwhile:
                pass
            MPI.Request.Waitall(requests)

        count = int(np.clip(_NETWORK_SECONDS / min(timed(WORLD, exchange)[1] for _ in range(2)), 3, 50))
        return statistics.median(timed(WORLD, exchange)[1] for _ in range(count))

    def held(every: float) -> float:
        """The seconds that an exchange takes from a loop that watches the clock, and polls now and then."""
        outgoing, incoming = np.ones((2, nbytes), np.uint8)
        WORLD.Barrier()
        last = polled = time.perf_counter()
        requests, lost, done = [WORLD.Irecv(incoming, peer), WORLD.Isend(outgoing, peer)], 0.0, False
        while not done:
            if last > polled + every:
                done, polled = MPI.Request.Testall(requests), time.perf_counter()
            gap = (now := time.perf_counter()) - last
            last, lost = now, lost + gap * (gap > 3e-6)
        return WORLD.allreduce(lost, MPI.MAX)

    latency, whole = seconds(8), seconds(nbytes)
    cpu = min(statistics.median(held(whole / 8) for _ in range(7)) / whole, 1)
    # What is left to wait for after twice the time of a transfer, with no call to MPI, has made no progress.
    progress = float(np.clip(1 - (seconds(nbytes, 2 * whole) - 2 * whole) / whole, 0, 1))
    return NetworkSpeed(latency, nbytes / max(whole - latency, whole / 10), progress, cpu)


def kernel(comm: MPI.Intracomm, block: tuple[int, ...], threads: int) -> Kernel:
    """Real solves with this block on each rank of ``comm``, less their communication. All ranks of the job call it."""
    while np.prod(block) > _MOST_POINTS:
        block = tuple(n // 2 if n == max(block) else n for n in block)
    shape = tuple(n * parts for n, parts in zip(block, process_grid(comm.size), strict=True))
    with ovs.Runtime(comm, threads=threads, overlap="original") as runtime:
        problem = Problem(runtime, shape, 1, 20)
        problem.run()
        seconds = statistics.median(timed(WORLD, problem.run)[0].computation for _ in range(5))
        with runtime.record() as timeline:
            recorded = problem.run()
        own = [event for event in timeline.events if event.rank == comm.rank and event.thread == 0]
    interior = sum(event.stop - event.start for event in own if event.name == "interior")
    rate = problem.updates / comm.size / WORLD.allreduce(seconds, MPI.MAX)
    return Kernel(rate, min(WORLD.allreduce(interior / recorded.computation, MPI.MAX), 1.0))
