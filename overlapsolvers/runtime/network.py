"""The transfers that a rank has in flight, and the one place that advances them."""

from __future__ import annotations

import threading
from collections import deque

from .link import Link
from .mpi import MPI
from .transport.emulated import with_link
from .transport.mpi import MpiTransport
from .transport.transfers import Transfer, Transport, UserRequests


class Network:
    """Packs, posts, tests and unpacks transfers, for any thread, but for only one at a time."""

    def __init__(self, comm: MPI.Intracomm, private: MPI.Intracomm) -> None:
        self.mpi = MpiTransport(comm, private)
        self.link: Link | None = None
        self.transport: Transport = self.mpi
        self.queued: deque[Transfer] = deque()
        """Started by the solver, and not yet posted."""
        self.flying: list[Transfer] = []
        """In flight: posted, and not yet done."""
        self.quiet_for = 0.0
        """Seconds for which nothing can finish, as of the last poll."""
        self._inside_mpi = threading.Lock()

    def use_link(self, link: Link | None) -> None:
        """Emulate this link from now on, with an empty queue. Nothing may be in flight."""
        self.link = link
        self.transport = with_link(self.mpi, link)

    @property
    def busy(self) -> bool:
        """Whether any transfer is queued or in flight."""
        return bool(self.queued or self.flying)

    def poll(self) -> bool:
        """Post what is queued and test what is in flight. Return whether anything finished."""
        transport = self.transport
        finished = False
        with self._inside_mpi:
            while self.queued:
                transfer = self.queued[0]
                self.flying.append(transfer)  # before it leaves the queue, so that `busy` never misses it
                self.queued.popleft()
                for copy in transfer.pack:
                    copy()
                if not isinstance(transfer, UserRequests):
                    transport.post(transfer)
            for transfer in tuple(self.flying):
                arrived = transfer.test() if isinstance(transfer, UserRequests) else transport.test(transfer)
                if arrived:
                    for copy in transfer.unpack:
                        copy()
                    self.flying.remove(transfer)
                    transfer.done = True
                    finished = True
            self.quiet_for = transport.quiet_for(self.flying)
        return finished

    def drain(self) -> bool:
        """After a failure on a lone rank, empty the network. Return whether that worked."""
        users = [transfer for transfer in (*self.flying, *self.queued) if isinstance(transfer, UserRequests)]
        self.queued.clear()
        if not self.transport.drain(self.flying):
            return False
        self.flying[:] = users  # they are not ours to cancel
        self.use_link(self.link)
        return True

    def abandon(self) -> None:
        """Give up on all that is in flight, without waiting for any peer."""
        self.mpi.abandon([*self.flying, self.transport])
        self.queued.clear()
        self.flying.clear()
