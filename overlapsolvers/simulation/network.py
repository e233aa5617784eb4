"""The links between nodes, and the matching of messages.

A message passes through several *queues*: its sender's link, its receiver's, and either their host's switch or both
hosts' links. Each serves one message at a time, at its own rate. The message has left when the slowest is through with
it, and arrives one latency later. A sender does not wait for its receiver. A collective begins when all have joined it.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import NamedTuple

import simpy

from .machine import Machine
from .program import SimulatedTransfer


class Placement(NamedTuple):
    """Ranks fill the nodes in order, and nodes the hosts."""

    ranks: int
    per_node: int
    per_host: int
    played: range
    """The ranks that are simulated: all, or those of one typical host."""

    def node(self, rank: int) -> int:
        """The node that a rank is on."""
        return rank // self.per_node

    def host(self, rank: int) -> int:
        """The host that a rank is on."""
        return rank // self.per_host

    def on_its_node(self, rank: int) -> int:
        """How many ranks share this one's node, itself included."""
        return min(self.per_node, self.ranks - self.node(rank) * self.per_node)

    def on_its_host(self, rank: int) -> int:
        """How many ranks share this one's host, itself included."""
        return min(self.per_host, self.ranks - self.host(rank) * self.per_host)


class SimulatedNetwork:
    """An event from `receive` or `join` happens when the other side has posted. Its value is the time of arrival."""

    def __init__(self, clock: simpy.Environment, machine: Machine, placement: Placement) -> None:
        self._clock = clock
        self._machine = machine
        self._placement = placement
        self._free_at: dict[tuple[str, int], float] = defaultdict(float)
        """For each queue, when it will have served all that it has been given."""
        self._messages: dict[tuple[int, int, int], simpy.Event] = defaultdict(clock.event)
        """The n-th message from one rank to another, by (sender, receiver, n)."""
        self._sent: Counter[tuple[int, int]] = Counter()
        self._received: Counter[tuple[int, int]] = Counter()
        self._collectives: dict[int, simpy.Event] = defaultdict(clock.event)
        self._members: dict[int, dict[int, SimulatedTransfer]] = defaultdict(dict)
        """For the n-th collective, the ranks that have joined it so far."""
        self._joined: Counter[int] = Counter()

    def is_a_copy(self, sender: int, receiver: int) -> bool:
        """Whether a message stays in a node's memory. One to the sender itself stands for one to a neighbour."""
        return sender != receiver and self._placement.node(sender) == self._placement.node(receiver)

    def send(self, sender: int, receiver: int, nbytes: float) -> float:
        """Post a message, and return when it will have left. If it `is_a_copy`, that must have been made."""
        place = self._placement
        same_host = place.host(sender) == place.host(receiver)
        is_copy = self.is_a_copy(sender, receiver)
        # If the receiver is not played, it is taken to send the like of this message back, at this same moment.
        source, target = (sender, receiver) if receiver in place.played else (receiver, sender)
        if is_copy:
            left = arrival = self._clock.now
        else:
            left = self._pass(sender, target, in_host=nbytes if same_host else 0, beyond=0 if same_host else nbytes)
            arrival = left + self._machine.latency
        self._messages[source, target, self._sent[source, target]].succeed(arrival)
        self._sent[source, target] += 1
        return left

    def receive(self, sender: int, receiver: int) -> simpy.Event:
        """The event of the next message between two ranks."""
        self._received[sender, receiver] += 1
        return self._messages[sender, receiver, self._received[sender, receiver] - 1]

    def join(self, rank: int, collective: SimulatedTransfer) -> simpy.Event:
        """The event of a rank's next collective."""
        n = self._joined[rank]
        self._joined[rank] += 1
        members = self._members[n]
        first_rank, first = next(iter(members.items()), (rank, collective))
        if first.name != collective.name:
            raise ValueError(f"rank {rank}'s {collective.name} meets rank {first_rank}'s {first.name}")
        members[rank] = collective
        if len(members) == len(self._placement.played):
            is_reduction = collective.name == "reduction"
            self._collectives[n].succeed(self._reduce(collective.nbytes) if is_reduction else self._all_to_all(members))
            del self._members[n]
        return self._collectives[n]

    def check_all_received(self) -> None:
        """Raise if a message was sent that nobody waited for."""
        for sender, receiver in self._sent - self._received:
            raise ValueError(f"rank {sender} sends a message to rank {receiver}, which never receives it")

    def _reduce(self, nbytes: float) -> float:
        """When a reduction ends. By recursive doubling, it takes log2(nodes) messages, one after another."""
        rounds = math.ceil(math.log2(self._nodes))
        return self._clock.now + rounds * (self._machine.latency + nbytes / self._machine.link_bandwidth)

    def _all_to_all(self, members: dict[int, SimulatedTransfer]) -> float:
        """When an all-to-all ends. Each rank receives as much as it sends."""
        place, machine = self._placement, self._machine
        if self._nodes == 1:
            return self._clock.now
        ends = []
        for rank, collective in members.items():
            in_host = collective.nbytes * (place.on_its_host(rank) - place.on_its_node(rank))
            beyond = collective.nbytes * (place.ranks - place.on_its_host(rank))
            ends.append(self._pass(rank, rank, in_host=in_host, beyond=beyond))
        # Every rank of the lower half of the hosts sends to every rank of the upper half.
        lower = (place.host(place.ranks - 1) + 1) // 2 * place.per_host
        crossing = lower * (place.ranks - lower) * collective.nbytes
        ends.append(self._serve(("above the hosts", 0), crossing, machine.bisection_bandwidth))
        if machine.torus:
            # A cut across the longest axis meets each ring twice. Half of the ranks send to the other half through it.
            shortest, middle, _ = sorted(machine.torus)
            links = 2 * shortest * middle * (self._nodes / math.prod(machine.torus)) ** (2 / 3)
            crossing = (place.ranks / 2) ** 2 * collective.nbytes
            ends.append(self._serve(("bisection", 0), crossing, links * machine.link_bandwidth))
        return max(ends) + machine.latency

    @property
    def _nodes(self) -> int:
        return self._placement.node(self._placement.ranks - 1) + 1

    def _pass(self, sender: int, receiver: int, *, in_host: float, beyond: float) -> float:
        """Queue bytes that stay in the sender's host, and bytes that go beyond it. Return when all have left."""
        place, machine = self._placement, self._machine
        return max(
            self._serve(("node out", place.node(sender)), in_host + beyond, machine.link_bandwidth),
            self._serve(("node in", place.node(receiver)), in_host + beyond, machine.link_bandwidth),
            self._serve(("switch", place.host(sender)), in_host, machine.switch_bandwidth),
            self._serve(("host out", place.host(sender)), beyond, machine.host_bandwidth),
            self._serve(("host in", place.host(receiver)), beyond, machine.host_bandwidth),
        )

    def _serve(self, queue: tuple[str, int], nbytes: float, rate: float) -> float:
        """Add some bytes to a queue, and return when it will be through with them."""
        if not nbytes:
            return self._clock.now
        self._free_at[queue] = max(self._free_at[queue], self._clock.now) + nbytes / rate
        return self._free_at[queue]
