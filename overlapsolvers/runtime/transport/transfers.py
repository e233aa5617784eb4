"""The two things that can be in flight, a set of messages and a reduction, and the interface that moves them.

A transfer is only a description. Ranks start their transfers in the same order, so messages need no tags.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from ..mpi import MPI

MESSAGE_LIMIT = 2**30
"""Bytes. Longer messages are split, because MPI counts in 32 bits."""

Message = tuple[int, np.ndarray]
"""The other rank, and the array that is sent to it or filled by it."""


class Transfer:
    """Something that is posted, is in flight for a while, and is then done. It can be started again."""

    name = "transfer"
    nbytes = 0
    """What this rank sends."""
    empty = False
    done = True
    pack: Sequence[Callable[[], object]] = ()
    """The copies that fill its buffers just before it is posted, on the thread that posts it."""
    unpack: Sequence[Callable[[], object]] = ()
    """The copies that empty its buffers when it has arrived."""
    requests: Sequence[Any] = ()
    """The transport's handles on it."""


class Exchange(Transfer):
    """Messages between fixed arrays.

    Two ranks must list their common messages in the same order. A contiguous array travels in place, and any other
    through a buffer.
    """

    name = "exchange"
    pack: list[Callable[[], object]]
    unpack: list[Callable[[], object]]

    def __init__(self, sends: Sequence[Message], receives: Sequence[Message]) -> None:
        self.pack = []
        self.unpack = []
        self.sends: list[Message] = []
        """As bytes, in pieces of at most `MESSAGE_LIMIT`; and likewise ``receives``."""
        self.receives: list[Message] = []
        for rank, array in sends:
            buffer = _buffer_for(array)
            if buffer is not array:
                self.pack.append(functools.partial(np.copyto, buffer, array))
            self.sends += _pieces(rank, buffer)
        for rank, array in receives:
            buffer = _buffer_for(array)
            if buffer is not array:
                self.unpack.append(functools.partial(np.copyto, array, buffer))
            self.receives += _pieces(rank, buffer)
        self.nbytes = sum(piece.size for _, piece in self.sends)
        self.empty = not (self.sends or self.receives)


class Reduction(Transfer):
    """A sum (or another ``op``) over all ranks, which is in ``values`` once it is finished."""

    name = "reduction"

    def __init__(self, values: np.ndarray, op: MPI.Op | None = None) -> None:
        self.values = values
        self.nbytes = values.nbytes
        self.op = MPI.SUM if op is None else op


class UserRequests(Transfer):
    """Requests that the user has posted. They only need testing, and no transport knows of them."""

    name = "requests"

    def __init__(self, requests: Sequence[MPI.Request]) -> None:
        self._pending = list(requests)
        self.given_up = False
        """Once it is set, the requests are left as they are, and count as done."""

    def test(self) -> bool:
        """Let MPI make progress, and tell whether all are complete. One by one, as they may be of mixed kinds."""
        while self._pending and not self.given_up and self._pending[-1].Test():
            self._pending.pop()
        return self.given_up or not self._pending


class Transport(Protocol):
    """Moves transfers. One thread at a time calls it, and no method but `drain` ever waits."""

    adds_delay: bool
    """Whether even the smallest message, and one to this rank itself, takes a time that is worth hiding."""

    def post(self, transfer: Transfer) -> None:
        """Set a packed transfer going."""

    def test(self, transfer: Transfer) -> bool:
        """Make what progress can be made now, and tell whether a posted transfer has arrived."""

    def quiet_for(self, flying: Sequence[Transfer]) -> float:
        """Seconds for which none of these, just tested, can arrive. A thread may sleep that long."""

    def count_pollers(self, change: int) -> None:
        """Note that a thread has begun (+1) or ceased (-1) to test in a loop."""

    def drain(self, flying: Sequence[Transfer]) -> bool:
        """After a failure on a lone rank, finish or cancel its messages to itself. Return whether that worked."""


def _buffer_for(array: np.ndarray) -> np.ndarray:
    return array if array.flags.c_contiguous else np.empty(array.shape, array.dtype)


def _pieces(rank: int, buffer: np.ndarray) -> list[Message]:
    raw = buffer.reshape(-1).view(np.uint8)
    return [(int(rank), raw[start : start + MESSAGE_LIMIT]) for start in range(0, raw.size, MESSAGE_LIMIT)]
