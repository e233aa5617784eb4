"""The real transport: persistent requests for an exchange, and ``Iallreduce`` for a reduction."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from ..mpi import MPI
from .transfers import Exchange, Reduction, Transfer

_abandoned: list[object] = []
"""Transfers that never finished. MPI may still write to their buffers, so they are never dropped."""


class MpiTransport:
    """A `Transport` whose reductions use ``comm``, and its messages ``private``, on which nobody else sends any."""

    adds_delay = False

    def __init__(self, comm: MPI.Intracomm, private: MPI.Intracomm) -> None:
        self._comm = comm
        self._private = private
        self.owned: dict[int, list[MPI.Prequest]] = {}
        """The persistent requests of each exchange that has been posted."""
        self._dropped: list[int] = []
        """Keys of `owned` whose exchange is gone. The garbage collector must not call MPI itself."""

    def post(self, transfer: Transfer) -> None:
        """Start a reduction, or the receives and then the sends of an exchange."""
        if isinstance(transfer, Reduction):
            transfer.requests = [self._comm.Iallreduce(MPI.IN_PLACE, transfer.values, transfer.op)]
            return
        for request in transfer.requests or self._prepare(transfer):
            request.Start()  # one by one, as Startall may start them in any order

    def test(self, transfer: Transfer) -> bool:
        """Let MPI make progress, and tell whether all of a transfer's requests are complete."""
        return MPI.Request.Testall(transfer.requests)

    def quiet_for(self, flying: Sequence[Transfer]) -> float:
        """Return 0, as a real message may arrive at any moment."""
        return 0.0

    def count_pollers(self, change: int) -> None:
        """Do nothing, as MPI need not know who polls."""

    def drain(self, flying: Sequence[Transfer]) -> bool:
        """Finish these transfers, or cancel what cannot finish. Return whether no request is left."""
        requests = [request for transfer in flying for request in transfer.requests]
        if _settle(requests):
            return True
        for request in requests:  # a transfer was half posted, so some receives have no message
            if not request.Test():
                request.Cancel()
        return _settle(requests)

    def post_receives(self, exchange: Exchange) -> list[Callable[[], None]]:
        """Post one half of an exchange. Return a function that posts each of its sends, for a wrapper to call later."""
        requests = exchange.requests or self._prepare(exchange)
        for request in requests[: len(exchange.receives)]:
            request.Start()
        return [request.Start for request in requests[len(exchange.receives) :]]

    def free(self, *, everything: bool = False) -> None:
        """Free the requests of the exchanges that were dropped, or of all."""
        if everything:
            self._dropped += self.owned
        while self._dropped:
            for request in self.owned.pop(self._dropped.pop(), ()):
                request.Free()

    def abandon(self, holders: object) -> None:
        """Give up on all requests, without waiting for any peer. ``holders`` keep their buffers alive."""
        _abandoned.append((holders, self.owned))
        self.owned = {}

    def _prepare(self, exchange: Any) -> list[MPI.Prequest]:
        """Make an exchange's persistent requests, receives first."""
        requests = [self._private.Recv_init(piece, rank, 0) for rank, piece in exchange.receives]
        requests += [self._private.Send_init(piece, rank, 0) for rank, piece in exchange.sends]
        exchange.requests = self.owned[id(requests)] = requests
        weakref.finalize(exchange, self._dropped.append, id(requests)).atexit = False
        return requests


def _settle(requests: Sequence[MPI.Request]) -> bool:
    """Wait for half a second at most. One by one: MPICH 5.0's ``Testall`` fails on a long list of mixed kinds."""
    deadline = time.monotonic() + 0.5
    while not all(request.Test() for request in requests):
        if time.monotonic() > deadline:
            return False
    return True
