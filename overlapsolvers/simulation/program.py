"""`Rank`: what a simulated program is written in. Its verbs are the runtime's, with costs in place of data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from .. import checks


@dataclass(frozen=True)
class SimulatedWork:
    """The simulation's `Work`. `Rank.compute` explains the numbers."""

    name: str
    nbytes: float
    flops: float
    seconds: float


@dataclass(eq=False)
class SimulatedTransfer:
    """The simulation's `Transfer`. `Rank.start` explains the numbers."""

    name: str
    """``"exchange"``, or a collective's: ``"reduction"`` or ``"all-to-all"``."""
    sends: list[tuple[int, float]]
    receives: list[int]
    nbytes: float
    """Of a collective."""
    packing: float


class Rank:
    """One rank of a simulated job. Its verbs only write down what the rank does, to be played afterwards.

    Attributes
    ----------
    number : int
        This rank's, from 0.
    size : int
        How many ranks there are.
    """

    def __init__(self, number: int, size: int) -> None:
        self.number = number
        self.size = size
        self._lines: list[tuple[str, Any]] = []
        self._in_flight: set[SimulatedTransfer] = set()

    def compute(self, name: str, *, nbytes: float = 0, flops: float = 0, seconds: float = 0) -> None:
        """Do work that moves ``nbytes`` to or from memory, and takes ``flops``. The slower of those sets its time.

        The threads share it as the overlap model says. ``seconds`` is further work that only the caller can do.
        """
        if not isinstance(name, str):
            raise TypeError(f"a work's name must be a string, such as 'interior', not {name!r}")
        cost = SimulatedWork(name, _amount(nbytes, "nbytes"), _amount(flops, "flops"), _amount(seconds, "seconds"))
        self._lines.append(("compute", cost))

    def start(
        self,
        sends: Mapping[int, float] | Iterable[tuple[int, float]] = (),
        receives: Iterable[int] | None = None,
        *,
        reduce: float | None = None,
        all_to_all: float | None = None,
        packing: float = 0,
    ) -> SimulatedTransfer:
        """Set a transfer going, and return it for `finish`. It is one of three kinds:

        - An exchange. ``sends`` has each message's receiver and bytes, as a dictionary or as pairs. ``receives`` has
          the sender of each message that it waits for; by default, every receiver sends one back.
        - A reduction of ``reduce`` bytes over all ranks.
        - An all-to-all, which sends ``all_to_all`` bytes to each other rank.

        ``packing`` is the seconds that the thread which moves it must work first.
        """
        pairs = list(sends.items() if isinstance(sends, Mapping) else sends) if isinstance(sends, Iterable) else [sends]
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise TypeError(f"sends must give each message's receiver and bytes, as in {{1: 8000}}, not {sends!r}")
        messages = [(self._peer(peer), _amount(nbytes, "a message's bytes")) for peer, nbytes in pairs]
        if receives is None:
            receives = [peer for peer, _ in messages]
        senders = [self._peer(peer) for peer in checks.whole_numbers(receives, "receives")]
        if [bool(messages or senders), reduce is not None, all_to_all is not None].count(True) > 1:
            raise ValueError("a transfer is an exchange, a reduction or an all-to-all: start each by itself")
        if reduce is not None:
            name, nbytes = "reduction", _amount(reduce, "reduce")
        elif all_to_all is not None:
            name, nbytes = "all-to-all", _amount(all_to_all, "all_to_all")
        else:
            name, nbytes = "exchange", 0.0
        transfer = SimulatedTransfer(name, messages, senders, nbytes, _amount(packing, "packing"))
        self._in_flight.add(transfer)
        self._lines.append(("start", transfer))
        return transfer

    def finish(self, transfer: SimulatedTransfer) -> None:
        """Wait until a transfer is done."""
        if not isinstance(transfer, SimulatedTransfer) or transfer not in self._in_flight:
            raise ValueError("finish takes what this rank's start has returned, and takes it once")
        self._in_flight.remove(transfer)
        self._lines.append(("finish", transfer))

    def _peer(self, peer: Any) -> int:
        if checks.whole_number(peer, "a peer's rank") >= self.size:
            raise ValueError(f"rank {self.number} names rank {peer}, but the job has only {self.size}")
        return int(peer)


def lines_of(rank: Rank) -> list[tuple[str, Any]]:
    """What a program has written: each verb, with its `SimulatedWork` or `SimulatedTransfer`."""
    if rank._in_flight:
        raise ValueError(f"rank {rank.number} starts {len(rank._in_flight)} transfer(s) that it never finishes")
    return rank._lines


def _amount(value: Any, name: str) -> float:
    amount = checks.finite_number(value, name)
    if amount < 0:
        raise ValueError(f"{name} must be zero or more, not {value}")
    return amount
