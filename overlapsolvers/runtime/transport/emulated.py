"""Transports that wrap the real one in the delays of a `Link`.

A message is charged ``latency + bytes / bandwidth``, and waits behind the rank's earlier ones. A *polled* link holds it
back on the sender until then, by a clock that runs only while a thread polls. An *offloaded* link sends it at once,
with the time on the wall clock before which the receiver must not see it.
"""

from __future__ import annotations

import collections
import functools
import math
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from ..link import Link
from ..mpi import MPI
from .mpi import MpiTransport
from .transfers import Exchange, Reduction, Transfer, Transport


def with_link(inner: MpiTransport, link: Link | None) -> Transport:
    """The transport that has this link's delays, or none."""
    if link is None:
        return inner
    return PolledLink(inner, link) if link.progress == "polled" else OffloadedLink(inner, link)


class EmulatedLink:
    """One rank's outgoing queue on a link."""

    adds_delay = True

    def __init__(self, inner: MpiTransport, link: Link) -> None:
        self._inner = inner
        self._link = link
        self._free_at = 0.0

    def now(self) -> float:
        """The time on the link's clock."""
        return time.time()

    def charge(self, nbytes: int) -> float:
        """Queue a message, and return the time at which it arrives."""
        self._free_at = max(self._free_at, self.now()) + nbytes / self._link.bandwidth
        return self._free_at + self._link.latency


class PolledLink(EmulatedLink):
    """A `Transport` that advances only while a thread of the sender tests, as MPI over TCP does."""

    def __init__(self, inner: MpiTransport, link: Link) -> None:
        super().__init__(inner, link)
        self._held: deque[tuple[float, Transfer, Callable[[], None]]] = deque()
        """The messages that are held back: when each is due, its transfer, and what posts it."""
        self._counts: collections.Counter[Transfer] = collections.Counter()
        """How many of them each transfer has."""
        self._pollers = 0
        self._polled_for = 0.0
        self._since = 0.0
        self._clock_lock = threading.RLock()

    def now(self) -> float:
        """The seconds for which any thread has polled so far."""
        with self._clock_lock:
            running = time.perf_counter() - self._since if self._pollers else 0.0
            return self._polled_for + running

    def count_pollers(self, change: int) -> None:
        """Note that a thread has begun (+1) or ceased (-1) to poll. The clock runs while any does."""
        with self._clock_lock:
            self._polled_for = self.now()
            self._since = time.perf_counter()
            self._pollers += change

    def post(self, transfer: Transfer) -> None:
        """Post a transfer's receives, and hold back each send, or a reduction, until it is due."""
        if isinstance(transfer, Exchange):
            sizes = [piece.size for _, piece in transfer.sends]
            posts = self._inner.post_receives(transfer)
        else:
            sizes = [transfer.nbytes]
            posts = [functools.partial(self._inner.post, transfer)]
        for nbytes, post in zip(sizes, posts, strict=True):
            self._held.append((self.charge(nbytes), transfer, post))
            self._counts[transfer] += 1

    def test(self, transfer: Transfer) -> bool:
        """Post the messages that are due, and tell whether this transfer has arrived."""
        self._release(until=self.now())
        return transfer not in self._counts and self._inner.test(transfer)

    def quiet_for(self, flying: Sequence[Transfer]) -> float:
        """Seconds until the next message is due, if all of these transfers have one held back; and otherwise 0."""
        if self._held and all(transfer in self._counts for transfer in flying):
            return max(self._held[0][0] - self.now(), 0.0)
        return 0.0

    def drain(self, flying: Sequence[Transfer]) -> bool:
        """Post all that is held back, and drain the real transport. Return whether that worked."""
        self._release(until=math.inf)
        return self._inner.drain(flying)

    def _release(self, until: float) -> None:
        while self._held and self._held[0][0] <= until:
            _, transfer, post = self._held.popleft()
            post()
            self._counts[transfer] -= 1
            if not self._counts[transfer]:
                del self._counts[transfer]


class OffloadedLink(EmulatedLink):
    """A `Transport` that advances by itself, as a network card that needs no CPU does."""

    def __init__(self, inner: MpiTransport, link: Link) -> None:
        super().__init__(inner, link)
        self._stamps: weakref.WeakKeyDictionary[Transfer, tuple[Transfer, np.ndarray]] = weakref.WeakKeyDictionary()
        """For each transfer, a second one that follows it with its messages' times of arrival, and those times."""
        self._early: set[Transfer] = set()
        """The transfers that MPI has delivered before their time."""

    def post(self, transfer: Transfer) -> None:
        """Post a transfer at once, followed by the times at which its messages are to arrive."""
        if transfer not in self._stamps:
            self._stamps[transfer] = _stamps_for(transfer)
        stamps, times = self._stamps[transfer]
        sizes = [piece.size for _, piece in transfer.sends] if isinstance(transfer, Exchange) else [transfer.nbytes]
        times[: len(sizes), 0] = [self.charge(nbytes) for nbytes in sizes]
        self._inner.post(transfer)
        self._inner.post(stamps)

    def test(self, transfer: Transfer) -> bool:
        """Tell whether MPI has delivered a transfer, and the last of its times of arrival has passed."""
        stamps, times = self._stamps[transfer]
        if not (self._inner.test(transfer) and self._inner.test(stamps)):
            return False
        if self.now() < times.max():
            self._early.add(transfer)
            return False
        self._early.discard(transfer)
        return True

    def quiet_for(self, flying: Sequence[Transfer]) -> float:
        """Seconds until the first of these transfers is due, if MPI has delivered them all; and otherwise 0."""
        if not flying or not self._early.issuperset(flying):
            return 0.0
        return max(min(self._stamps[transfer][1].max() for transfer in flying) - self.now(), 0.0)

    def count_pollers(self, change: int) -> None:
        """Do nothing, as this link advances whether or not a thread polls."""

    def drain(self, flying: Sequence[Transfer]) -> bool:
        """Drain the real transport of these transfers and of their times. Return whether that worked."""
        return self._inner.drain([*flying, *(stamps for stamps, _ in self._stamps.values())])


def _stamps_for(transfer: Transfer) -> tuple[Transfer, np.ndarray]:
    """A time for each message, sends first. A reduction has one, which becomes the latest of all ranks'."""
    if not isinstance(transfer, Exchange):
        times = np.zeros((1, 1))
        return Reduction(times, MPI.MAX), times
    ranks = [rank for rank, _ in (*transfer.sends, *transfer.receives)]
    times = np.zeros((len(ranks), 1))
    messages = list(zip(ranks, times, strict=True))
    return Exchange(messages[: len(transfer.sends)], messages[len(transfer.sends) :]), times
