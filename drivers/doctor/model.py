"""The time of a red-black iteration under each overlap model, from a few measured numbers.

With I the interior's computing on all T threads of a rank, and N its two exchanges, an iteration takes the rest of its
computing, and::

    original      I + N
    nonblocking   the same, less what MPI moves by itself meanwhile
    manual        max(I on T - 1 threads, N); on one thread the worker shares the core, and adds N's CPU time to I
    dynamic       as manual until the exchange is done, and then on all T threads
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..sor.problem import BYTES_PER_UPDATE, process_grid

HAND_OFF = 100e-6
"""Seconds in each half-sweep for giving the exchange to the worker."""
SWEEPING = 0.85
"""The share of a solve that is its sweeps. The rest is copies, and the first and the last residual."""
EDGE_PLANES, MOST_EDGE = 8, 0.2
"""The planes beside a neighbour that are relaxed apart, at half the speed; and the most of a block that they can be."""


class Network(NamedTuple):
    latency: float
    bandwidth: float
    """Bytes a second that a rank sends, while it receives as many."""
    progress: float
    """The share of a transfer that moves with no call to MPI."""
    cpu: float = 0.0
    """The share of a transfer's time for which it holds a core."""


def block(shape: tuple[int, ...], ranks: int) -> tuple[int, ...]:
    return tuple(-(-n // parts) for n, parts in zip(shape, process_grid(ranks), strict=True))


def halo_bytes(shape: tuple[int, ...], ranks: int) -> int:
    """What the busiest rank sends after a half-sweep."""
    own = block(shape, ranks)
    return sum(4 * math.prod(own) // n * min(parts - 1, 2) for n, parts in zip(own, process_grid(ranks), strict=True))


def edge_share(shape: tuple[int, ...], ranks: int) -> float:
    """The share of a block's points that are boundary or seam, and so hide nothing."""
    cuts = zip(block(shape, ranks), process_grid(ranks), strict=True)
    return 1 - math.prod(1 - min(EDGE_PLANES * min(parts - 1, 2) / n, MOST_EDGE) for n, parts in cuts)


def iteration(
    shape: tuple[int, ...], ranks: int, rate: float, slowdown: float | None, network: Network
) -> dict[str, float]:
    """``rate`` is a rank's updates a second. ``slowdown`` is what giving up a core does to that, if it can."""
    alone, edge = math.prod(block(shape, ranks)) / rate, edge_share(shape, ranks)
    computing, interior = alone * (1 + edge), alone * (1 - edge) * SWEEPING
    waiting = 2 * (network.latency + halo_bytes(shape, ranks) / network.bandwidth) * (ranks > 1)
    waiting += network.latency * math.log2(ranks)  # the residual's sum
    rest = computing - interior + 2 * HAND_OFF
    return {
        "original": computing + waiting,
        "nonblocking": computing + waiting - min(min(network.progress, 1 - network.cpu) * waiting, interior),
        "manual": rest + max(interior * slowdown if slowdown else interior + network.cpu * waiting, waiting),
        "dynamic": rest + waiting + max(interior - waiting / (slowdown or 1), 0),
    }


def slowdown(memory: Mapping[int, float], ranks: int, threads: int) -> float | None:
    """SOR is bound by memory, so it slows as the host's bandwidth does when each of its ranks gives up a core."""
    fewer, everyone = np.interp([ranks * (threads - 1), ranks * threads], list(memory), list(memory.values()))
    return max(float(everyone / fewer), 1) if threads > 1 else None


def projection(
    shape: tuple[int, ...], nodes: int, cores: int, per_core: float, per_node: float, network: Network
) -> list[dict[str, float]]:
    """On 1, 4, 16, ... nodes of one rank each, whose cores draw on memory until its bandwidth is used up."""
    fewer, everyone = (min(max(n, 1) * per_core, per_node) for n in (cores - 1, cores))
    counts = sorted({*(4**n for n in range((nodes.bit_length() + 1) // 2)), nodes})
    return [{"nodes": n} | iteration(shape, n, everyone / BYTES_PER_UPDATE, everyone / fewer, network) for n in counts]
