"""Following this library's own runtimes, whose messages are sent from compiled code, past mpi4py."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from mpi4py import MPI

from overlapsolvers.events import WORKER, Flight

from .communicators import in_use, known
from .recorder import Recorder
from .records import MAIN, Call, Communicator, Operation, Place, Stretch


class LibraryFollower:
    """Notes a runtime's transfers as calls, and its kernels as stretches. It is an ``event_log.Follower``."""

    def __init__(self, recorder: Recorder, comm: MPI.Intracomm) -> None:
        self._recorder = recorder
        own = known(comm)
        self._comm = Communicator(hash((own.key, -1)), own.members, own.peers, own.rank)
        in_use[self._comm.key] = self._comm
        self._operations: dict[Flight, list[Operation]] = {}
        self._posted: set[Flight] = set()
        self._completed: set[Flight] = set()

    def _operations_of(self, flight: Flight) -> list[Operation]:
        if flight not in self._operations:
            comm = self._comm
            operations = [Operation("send", comm, comm.peers[peer], 0, nbytes) for peer, nbytes in flight.sends]
            operations += [Operation("receive", comm, comm.peers[peer], 0) for peer in flight.receives]
            if flight.reduced_bytes is not None:
                operations.append(Operation("allreduce", comm, None, comm.collectives, flight.reduced_bytes))
            self._operations[flight] = operations
        return self._operations[flight]

    def computed(self, thread: int, name: str, start: float, stop: float) -> None:
        if self._recorder.on:
            self._recorder.keep(self._recorder.trace.stretches, Stretch(name, thread, start, stop))

    def waits(self, flight: Flight) -> None:
        place = Place(*self._recorder.line_of(sys._getframe()), flight.name)
        awaits = self._operations_of(flight)
        posts = () if flight in self._posted else awaits
        self._recorder.thread().library_wait = Call(place, MAIN, 0.0, posts=posts, awaits=awaits)

    def attended(self, flight: Flight, start: float, *, done: bool, requests: Sequence[MPI.Request]) -> None:
        recorder, thread = self._recorder, self._recorder.thread()
        thread.library_wait = None
        if flight in self._completed or thread.call or not recorder.on:
            return
        sums = recorder.sums_at(thread, sys._getframe(), flight.name)
        call = recorder.enter(thread, sums, start)
        if flight in self._posted:
            sums.count -= 1  # a transfer counts once
        else:
            call.posts = self._operations_of(flight)
            self._posted.add(flight)
        if done:
            awaits = call.awaits = list(self._operations_of(flight))
            for request in requests:  # which are null by now, so `ticket_of` would not find them
                if (ticket := recorder.tickets.get(id(request))) and ticket.request() is request:
                    awaits += recorder.redeem(ticket)
            self._completed.add(flight)
        recorder.leave(thread, sums, start)

    def finished(self, flight: Flight) -> None:
        operations = self._operations.pop(flight, [])
        self._posted.discard(flight)
        self._completed.discard(flight)
        if flight.on_worker and self._recorder.on:
            moving = Stretch(flight.name, WORKER, flight.began, flight.ended, operations)
            self._recorder.keep(self._recorder.trace.stretches, moving)
