"""One simulated rank. It is the twin of ``runtime/engine.py``, and obeys the same ``models.py``.

A method that takes time is a SimPy *process*: a generator, which yields each event that it must wait for.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Generator
from typing import Any

import simpy

from ..events import CALLER, PEER, WORKER, Event
from ..models import Model
from .machine import Machine
from .network import Placement, SimulatedNetwork
from .node import Node
from .program import SimulatedTransfer, SimulatedWork

Process = Generator[simpy.Event, Any, None]


class SimulatedEngine:
    """Plays a rank's lines, and keeps its ``events``."""

    def __init__(
        self,
        rank: int,
        clock: simpy.Environment,
        machine: Machine,
        placement: Placement,
        node: Node,
        network: SimulatedNetwork,
    ) -> None:
        self.rank = rank
        self._clock = clock
        self._machine = machine
        self._placement = placement
        self._node = node
        self._network = network
        self.everyone = tuple(range(machine.cores // placement.per_node))
        self.all_but_worker = tuple(thread for thread in self.everyone if thread != WORKER)
        self.events: list[Event] = []
        self.last_transfer: SimulatedTransfer | None = None
        """The one that was started or awaited last, for the message if the rank never ends."""
        self._orders: deque[Process] = deque()
        """What the model has told the caller to do."""
        self._unsent: deque[SimulatedTransfer] = deque()
        """Transfers that have been posted, and wait for a thread to attend to them."""
        self._awaited: dict[SimulatedTransfer, tuple[list[simpy.Event], float]] = {}
        """For each that has been sent: the events of what it receives, and when its own messages will have left."""
        self._delegated: dict[SimulatedTransfer, simpy.Process] = {}
        self._workers_sending: simpy.Event = clock.timeout(0)
        self._booked_until = dict.fromkeys((CALLER, WORKER), 0.0)

    def play(self, lines: list[tuple[str, Any]], model: Model) -> Process:
        """The caller's life."""
        for verb, subject in lines:
            if verb == "compute":
                yield from self._compute_alone(subject)
                if self._delegated:
                    model.compute(self, subject)
                else:
                    self.share(subject, self.everyone)
            elif verb == "start":
                self.last_transfer = subject
                if self._delegated:  # the worker is polling already, so it gets this transfer too
                    self.delegate(subject)
                else:
                    model.start(self, subject)
            else:
                self.last_transfer = subject
                self._orders.append(self._finish(subject))
            while self._orders:
                yield from self._orders.popleft()

    # What the models call.

    def post(self, transfer: SimulatedTransfer) -> None:
        """Post a transfer from the caller. On a polled network, it does not leave yet."""
        self._unsent.append(transfer)
        if self._machine.progress == "offloaded":
            self._orders.append(self._send_up_to(transfer))

    def drive(self, transfer: SimulatedTransfer) -> None:
        """Have the caller move a transfer to its end."""
        self._unsent.append(transfer)
        self._orders.append(self._finish(transfer))

    def delegate(self, transfer: SimulatedTransfer) -> None:
        """Have the worker move a transfer to its end."""
        self._workers_sending = self._clock.process(self._send_on_worker(transfer, after=self._workers_sending))
        self._delegated[transfer] = self._clock.process(self._await_on_worker(transfer, after=self._workers_sending))

    def share(self, work: SimulatedWork, threads: tuple[int, ...]) -> list[Any]:
        """Do a work in equal parts on these threads. A worker that is busy comes to its part late."""
        if work.nbytes or work.flops:
            if WORKER in threads and self._worker_is_busy():
                self._orders.append(self._share_with_a_late_worker(work))
            else:
                self._orders.append(self._do_parts(work, threads, len(threads)))
        return []

    def queue(self, work: SimulatedWork) -> list[Any]:
        """Do a work in parts so small that all threads end together. The worker joins in when it is free."""
        if not self._worker_is_busy():
            return self.share(work, self.everyone)
        self._orders.append(self._take_from_queue(work))
        return []

    # Computing.

    def _compute_alone(self, work: SimulatedWork) -> Process:
        if work.seconds:
            began = self._clock.now
            yield self._node.run(self.rank, 1, seconds=work.seconds).done
            self._book(CALLER, "compute", work.name, began)

    def _do_parts(self, work: SimulatedWork, threads: tuple[int, ...], parts: int) -> Process:
        """Each of these threads does one of so many equal parts."""
        began = self._clock.now
        share = len(threads) / parts
        yield self._node.run(self.rank, len(threads), nbytes=share * work.nbytes, flops=share * work.flops).done
        for thread in threads:
            self._book(thread, "compute", work.name, began)

    def _share_with_a_late_worker(self, work: SimulatedWork) -> Process:
        parts = len(self.everyone)

        def workers_part() -> Process:
            yield self._clock.all_of(self._delegated.values())
            yield from self._do_parts(work, (WORKER,), parts)

        worker = self._clock.process(workers_part())
        yield from self._do_parts(work, self.all_but_worker, parts)
        began = self._clock.now
        yield worker
        self._book(CALLER, "wait", next(iter(self._delegated)).name, began)

    def _take_from_queue(self, work: SimulatedWork) -> Process:
        began = self._clock.now
        task = self._node.run(self.rank, len(self.all_but_worker), nbytes=work.nbytes, flops=work.flops)
        yield task.done | self._clock.all_of(self._delegated.values())
        if not task.done.triggered:
            joined = self._clock.now
            self._node.add_thread(task)
            yield task.done
            self._book(WORKER, "compute", work.name, joined)
        for thread in self.all_but_worker:
            self._book(thread, "compute", work.name, began)

    def _worker_is_busy(self) -> bool:
        return any(process.is_alive for process in self._delegated.values())

    # Communicating.

    def _finish(self, transfer: SimulatedTransfer) -> Process:
        if transfer in self._delegated:
            began = self._clock.now
            yield self._delegated[transfer]
            del self._delegated[transfer]
            self._book(CALLER, "wait", transfer.name, began)
            return
        yield from self._send_up_to(transfer)
        if transfer in self._awaited:
            yield from self._await(transfer, CALLER)

    def _send_up_to(self, transfer: SimulatedTransfer) -> Process:
        """Send what has been posted, in order, as far as this transfer."""
        while transfer in self._unsent:
            yield from self._send(self._unsent.popleft(), CALLER)

    def _send_on_worker(self, transfer: SimulatedTransfer, after: simpy.Event) -> Process:
        yield after
        yield from self._send(transfer, WORKER)

    def _await_on_worker(self, transfer: SimulatedTransfer, after: simpy.Event) -> Process:
        yield after
        yield from self._await(transfer, WORKER)

    def _send(self, transfer: SimulatedTransfer, thread: int) -> Process:
        """The part of a transfer that needs a core: packing, copying within the node, and feeding the network."""
        rank, network = self.rank, self._network
        began = self._clock.now
        copied, sent = self._bytes_copied_and_sent(transfer)
        if transfer.packing:
            yield self._node.run(rank, 1, seconds=transfer.packing).done
        if copied:
            yield self._node.run(rank, 1, nbytes=2 * copied).done  # each byte is read and written
        if transfer.name == "exchange":
            left = [network.send(rank, peer, nbytes) for peer, nbytes in transfer.sends]
            self._awaited[transfer] = [network.receive(peer, rank) for peer in transfer.receives], max(left, default=0)
        else:
            self._awaited[transfer] = [network.join(rank, transfer)], 0.0
        if seconds := sent / self._machine.copy_bandwidth:
            yield self._node.run(rank, 1, seconds=seconds).done
        self._book(thread, "communicate", transfer.name, began)

    def _bytes_copied_and_sent(self, transfer: SimulatedTransfer) -> tuple[float, float]:
        """What a transfer moves within the node, and what beyond it."""
        if transfer.name == "all-to-all":
            here = self._placement.on_its_node(self.rank)
            return (here - 1) * transfer.nbytes, (self._placement.ranks - here) * transfer.nbytes
        copied = sum(nbytes for peer, nbytes in transfer.sends if self._network.is_a_copy(self.rank, peer))
        sent = sum(nbytes for peer, nbytes in transfer.sends if not self._network.is_a_copy(self.rank, peer))
        return copied, sent

    def _await(self, transfer: SimulatedTransfer, thread: int) -> Process:
        """Wait for the peers to post their side of a transfer, and then for the bytes."""
        incoming, end = self._awaited.pop(transfer)
        began = self._clock.now
        for event in incoming:
            end = max(end, (yield event))
        self._book(thread, "wait", PEER, began)
        began = self._clock.now
        if end > began:
            yield self._clock.timeout(end - began)
        self._book(thread, "communicate", transfer.name, began)

    def _book(self, thread: int, kind: str, name: str, start: float) -> None:
        """Note an event that ends now. The worker may have several transfers at once, but is booked for one."""
        start = max(start, self._booked_until.get(thread, 0.0))
        if start < self._clock.now:
            self.events.append(Event(thread, kind, name, start, self._clock.now, self.rank))
            self._booked_until[thread] = self._clock.now
