"""The two things that can be in flight: a set of messages, and a reduction."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence

import numpy as np

from .mpi import MPI
from .network import Network, Transfer

MESSAGE_LIMIT = 2**30
"""Bytes. Longer messages are split, because MPI counts in 32 bits."""

_DATA, _STAMP = 0, 1  # tags. Ranks start their transfers in the same order, and MPI keeps that order

Message = tuple[int, np.ndarray]


def _pieces(buffer: np.ndarray) -> list[np.ndarray]:
    raw = buffer.reshape(-1).view(np.uint8)
    return [raw[start : start + MESSAGE_LIMIT] for start in range(0, raw.size, MESSAGE_LIMIT)]


class Exchange(Transfer):
    """Messages between fixed arrays, on persistent requests, so that it can be started many times.

    ``sends`` and ``receives`` list (rank, array). Two ranks must list their common messages in the same
    order. Contiguous arrays travel in place, and others through a buffer. ``pack`` and ``unpack`` hold
    what is run just before and just after the messages move, by the thread that moves them.
    """

    name = "exchange"

    def __init__(self, network: Network, sends: Sequence[Message], receives: Sequence[Message]) -> None:
        self.pack: list[Callable[[], object]] = []
        self.unpack: list[Callable[[], object]] = []
        self._outgoing = self._staged(sends, lambda view, buffer: self.pack.append(_copy(buffer, view)))
        self._incoming = self._staged(receives, lambda view, buffer: self.unpack.append(_copy(view, buffer)))
        self.nbytes = sum(piece.size for _, piece in self._outgoing)
        self.empty = not (self._outgoing or self._incoming)
        self._sends = [network.comm.Send_init(piece, rank, _DATA) for rank, piece in self._outgoing]
        self._receives = [network.comm.Recv_init(piece, rank, _DATA) for rank, piece in self._incoming]
        self._persistent = self._receives + self._sends
        weakref.finalize(self, network.dropped.append, network.adopt(self._persistent)).atexit = False

    @staticmethod
    def _staged(messages: Sequence[Message], on_copy: Callable[[np.ndarray, np.ndarray], None]) -> list[Message]:
        staged = []
        for rank, view in messages:
            buffer = view
            if not view.flags.c_contiguous:
                buffer = np.empty(view.shape, view.dtype)
                on_copy(view, buffer)
            staged += [(int(rank), piece) for piece in _pieces(buffer)]
        return staged

    def post(self, network: Network) -> None:
        for pack in self.pack:
            pack()
        self.requests = self._persistent
        wire = network.wire
        # One by one: Startall may start its requests in any order.
        for request in self._receives if wire and wire.polled else self._persistent:
            request.Start()
        if wire is None:
            return
        due = np.array([wire.charge(piece.size) for _, piece in self._outgoing])
        if wire.polled:
            for at, request in zip(due, self._sends, strict=True):
                network.hold(self, at, request.Start)
            return
        # The data leave at once, each piece followed by the time before which it must not be seen.
        self.arrivals = np.concatenate([due, np.zeros(len(self._incoming))])
        ends = [(network.comm.Isend, rank) for rank, _ in self._outgoing]
        ends += [(network.comm.Irecv, rank) for rank, _ in self._incoming]  # type: ignore[misc]
        self.stamps = [call(self.arrivals[n : n + 1], rank, _STAMP) for n, (call, rank) in enumerate(ends)]

    def complete(self) -> None:
        for unpack in self.unpack:
            unpack()


def _copy(target: np.ndarray, source: np.ndarray) -> Callable[[], None]:
    return functools.partial(np.copyto, target, source)


class Reduction(Transfer):
    """A sum (or another ``op``) over all ranks, in ``values`` once it is finished."""

    name = "reduction"

    def __init__(self, values: np.ndarray, op: MPI.Op | None = None) -> None:
        self.values = values
        self.nbytes = values.nbytes
        self._op = MPI.SUM if op is None else op

    def post(self, network: Network) -> None:
        def begin() -> None:
            self.requests = [network.comm.Iallreduce(MPI.IN_PLACE, self.values, self._op)]

        wire = network.wire
        if wire and wire.polled:
            network.hold(self, wire.charge(self.nbytes), begin)
            return
        begin()
        if wire:
            self.arrivals = np.array([wire.charge(self.nbytes)])
            self.stamps = [network.comm.Iallreduce(MPI.IN_PLACE, self.arrivals, MPI.MAX)]
