"""The transfers that a rank has in flight, and the one place that advances them."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from .link import Wire
from .mpi import MPI

_abandoned: list[object] = []
"""Transfers that never finished. MPI may still write to their buffers, so they are never dropped."""


class Transfer:
    """Something that is posted, is in flight for a while, and is then done. It can be started again."""

    name = "transfer"
    nbytes = 0
    empty = False
    done = True
    requests: Sequence[MPI.Request] = ()
    stamps: Sequence[MPI.Request] = ()
    """The requests that bring `arrivals`. They are tested apart from the others: in a long list of both persistent and
    plain requests, MPICH 5.0's ``Testall`` leaves the persistent ones active."""
    held = 0
    """How many of its messages a polled link has yet to let go."""
    arrivals: np.ndarray | None = None
    """When an offloaded link lets its messages be seen."""

    def post(self, network: Network) -> None:
        """Pack, and hand the messages to MPI."""

    def complete(self) -> None:
        """Unpack."""


class Network:
    """Posts and tests transfers, for any thread, but for only one at a time."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self.comm = comm
        self.wire: Wire | None = None
        self.queued: deque[Transfer] = deque()
        self.flying: list[Transfer] = []
        self.dropped: list[int] = []
        """Keys of requests whose owner is gone. The garbage collector must not call MPI itself."""
        self.quiet_for = 0.0
        """Seconds for which the link will certainly let nothing finish, as of the last poll."""
        self._held: deque[tuple[float, Transfer, Callable[[], object]]] = deque()
        self._owned: dict[int, list[MPI.Prequest]] = {}
        self._inside_mpi = threading.Lock()

    @property
    def busy(self) -> bool:
        return bool(self.queued or self.flying)

    def poll(self) -> bool:
        """Post what is queued and test what is in flight. Return whether anything finished."""
        with self._inside_mpi:
            while self.queued:
                self.flying.append(self.queued[0])
                self.queued.popleft().post(self)
            waits = []
            while self._held and self.wire:
                if (wait := self._held[0][0] - self.wire.now()) > 0:
                    waits.append(wait)
                    break
                _, transfer, release = self._held.popleft()
                release()
                transfer.held -= 1
            finished = False
            for transfer in tuple(self.flying):
                if transfer.held:
                    continue
                if not MPI.Request.Testall(transfer.requests) or (
                    transfer.stamps and not MPI.Request.Testall(transfer.stamps)
                ):
                    waits.append(0.0)
                elif transfer.arrivals is not None and (wait := transfer.arrivals.max() - time.time()) > 0:
                    waits.append(wait)
                else:
                    transfer.complete()
                    self.flying.remove(transfer)
                    transfer.arrivals, transfer.stamps = None, ()
                    transfer.done = finished = True
            self.quiet_for = min(waits, default=0.0)
            return finished

    def hold(self, transfer: Transfer, until: float, release: Callable[[], object]) -> None:
        """Keep a message back until a polled link has carried it."""
        transfer.held += 1
        self._held.append((until, transfer, release))

    def adopt(self, requests: list[MPI.Prequest]) -> int:
        """Own these persistent requests until their key is put in `dropped`."""
        self._owned[id(requests)] = requests
        return id(requests)

    def free(self, *, everything: bool = False) -> None:
        """Free the requests that were dropped, or all of them."""
        if everything:
            self.dropped += self._owned
        while self.dropped:
            for request in self._owned.pop(self.dropped.pop(), ()):
                request.Free()

    def drain(self) -> bool:
        """Finish what a lone rank has in flight to itself, free of charge. Return whether that worked."""
        self.queued.clear()
        while self._held:
            self._held.popleft()[2]()
        requests = [request for transfer in self.flying for request in (*transfer.requests, *transfer.stamps)]
        if not _settled(requests):  # a transfer was half posted, so some receives have no message
            for request in requests:
                if not request.Test():
                    request.Cancel()
            if not _settled(requests):
                return False
        for transfer in self.flying:
            transfer.held, transfer.arrivals, transfer.stamps = 0, None, ()
        self.flying.clear()
        return True

    def abandon(self) -> None:
        """Give up on all that is in flight, without waiting for any peer."""
        _abandoned.extend([*self.flying, self._owned])
        self._owned = {}
        self.queued.clear()
        self.flying.clear()
        self._held.clear()


def _settled(requests: Sequence[MPI.Request]) -> bool:
    deadline = time.monotonic() + 0.5
    while not (done := all(request.Test() for request in requests)) and time.monotonic() < deadline:
        pass
    return done
