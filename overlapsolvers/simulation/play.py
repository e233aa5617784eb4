"""Running a program of costs on a `Machine`."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable

import simpy

from .. import checks
from ..events import Event
from ..models import MODELS, choose
from .engine import SimulatedEngine
from .machine import Machine
from .network import Placement, SimulatedNetwork
from .node import Node
from .program import Rank, lines_of

MOST_RANKS = 2**30
MOST_PLAYED = 4096


def play(program: Callable[[Rank], object], machine: Machine, placement: Placement, overlap: str) -> list[Event]:
    """What each thread does, when the ranks that are played run this program."""
    threads = machine.cores // placement.per_node
    model, _ = choose(overlap, threads=threads, oversubscribed=False, serialized=True)

    clock = simpy.Environment()
    network = SimulatedNetwork(clock, machine, placement)
    nodes = {placement.node(number): Node(clock, machine, threads) for number in placement.played}
    callers = {}
    for number in placement.played:
        rank = Rank(number, placement.ranks)
        if inspect.isgenerator(program(rank)):
            raise TypeError("program must be a plain function that calls the rank's verbs, with no yield")
        _check_answers(rank, placement)
        engine = SimulatedEngine(number, clock, machine, placement, nodes[placement.node(number)], network)
        callers[engine] = clock.process(engine.play(lines_of(rank), MODELS[model]))
    clock.run()

    for engine, caller in callers.items():
        if caller.is_alive and (transfer := engine.last_transfer):
            awaited = f"messages from rank(s) {transfer.receives}" if transfer.receives else "the other ranks"
            raise ValueError(
                f"deadlock under {model!r}: rank {engine.rank}'s {transfer.name} waits for ever for {awaited}"
            )
    network.check_all_received()
    return [event for engine in callers for event in engine.events]


def _check_answers(rank: Rank, placement: Placement) -> None:
    """A rank that is not played only answers, so as many messages must come from it as go to it."""
    transfers = [transfer for verb, transfer in lines_of(rank) if verb == "start"]
    sent = Counter(peer for transfer in transfers for peer, _ in transfer.sends)
    received = Counter(peer for transfer in transfers for peer in transfer.receives)
    for peer in sent | received:
        if peer not in placement.played and sent[peer] != received[peer]:
            raise ValueError(
                f"with `typical`, each message that leaves the host must be answered by one, but rank {rank.number} "
                f"sends {sent[peer]} to rank {peer} and receives {received[peer]} from it: leave `typical` out"
            )


def place(machine: Machine, ranks: int, ranks_per_node: int, typical: int | None = None) -> Placement:
    """Check these arguments of `simulate`, and put the ranks on the machine."""
    if not isinstance(machine, Machine):
        raise TypeError(f"machine must be a Machine, such as Machine.load('sx-ace'), not {machine!r}")
    ranks = checks.whole_number(ranks, "ranks", least=1)
    per_node = checks.whole_number(ranks_per_node, "ranks_per_node", least=1)
    if ranks > MOST_RANKS:
        raise ValueError(f"ranks must be at most 2**30, not {ranks}")
    if per_node > machine.cores:
        raise ValueError(f"ranks_per_node is {per_node}, but a node of {machine.name} has {machine.cores} core(s)")
    per_host = per_node * machine.nodes_per_host
    played = range(ranks)
    if typical is not None:
        if checks.whole_number(typical, "typical") >= ranks:
            raise ValueError(f"typical must be one of the {ranks} ranks, not {typical}")
        first = typical - typical % per_host
        played = played[first : first + per_host]
    if len(played) > MOST_PLAYED:
        raise ValueError(f"at most {MOST_PLAYED} ranks can be run, not {len(played)}: `typical` runs only one host's")
    return Placement(ranks, per_node, per_host, played)
