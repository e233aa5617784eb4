"""What a trace holds. It is plain data, which can be read without MPI.

Ranks are numbered as in ``COMM_WORLD``. Times are seconds on rank 0's clock, from the start of MPI.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

MAIN = 0
"""The number of the main thread."""
POINT_TO_POINT = ("send", "receive", "probe")


class Place(NamedTuple):
    """A line of the script, and the method of mpi4py that it calls."""

    file: str
    line: int
    call: str

    def __str__(self) -> str:
        return f"{self.call} at {Path(self.file).name}:{self.line}"


@dataclass(eq=False)
class Communicator:
    """One rank's view of a communicator."""

    key: int
    """It is the same on all of its ranks."""
    members: tuple[int, ...]
    peers: tuple[int, ...]
    """The ranks that ``dest`` and ``source`` count through: the members, except in an intercommunicator."""
    rank: int
    """The ``root`` that means this rank."""
    neighbours: tuple[int, ...] = ()
    """Those that a neighbourhood collective sends to. A missing one is negative, as is a rank of another job."""
    collectives: int = 0
    """How many this rank has posted."""
    children: Counter[tuple[tuple[int, ...], int]] = field(default_factory=Counter)
    """How many communicators this rank has made from it, by their members and tag."""
    messages: dict[tuple[str, int | None, int | None], int] = field(default_factory=lambda: defaultdict(int))
    """How many sends this rank has posted, and how many receives it has completed, by kind, peer and `tag_class`."""


def is_poll(name: str) -> bool:
    """Whether a method of mpi4py asks if a message has come, without waiting for it."""
    return name.lower().startswith(("test", "get_status", "iprobe", "improbe"))


def tag_class(tag: int | None) -> int | None:
    """A script may use a new tag for each message. So that counts stay few, tags 1000 apart are counted together."""
    return None if tag is None else tag % 1000


@dataclass(eq=False, slots=True)
class Operation:
    """One end of a message, or one rank's part in a collective."""

    kind: str
    """One of `POINT_TO_POINT`, ``"cancelled"``, or a collective's plain name, such as ``"alltoall"`` for Ialltoallv."""
    comm: Communicator
    peer: int | None
    """The other end, or the root. It is None for ``ANY_SOURCE``, until the message has come."""
    tag: int | None
    """It may stay None for ``ANY_TAG``. For a collective, how many came before it on its communicator."""
    nbytes: int = 0
    """The size of what this rank hands over to be sent."""
    blocks: Sequence[int] = ()
    """The same for each receiver, in a scatter or an all-to-all."""


@dataclass(eq=False, slots=True)
class Call:
    """One call of mpi4py; or a run of polls with no work between them, under the place of the last."""

    place: Place
    thread: int
    start: float
    stop: float = 0.0
    posts: Sequence[Operation] = ()
    awaits: Sequence[Operation] = ()
    """Those that it has completed. A blocking call awaits what it posts."""
    missed: Sequence[Operation] = ()
    """What a poll has looked for, if it found nothing."""


@dataclass(slots=True)
class Stretch:
    """A named piece of work, such as a kernel of this library. With ``awaits``, its worker is moving those."""

    name: str
    thread: int
    start: float
    stop: float
    awaits: Sequence[Operation] = ()


@dataclass(slots=True)
class Sums:
    """Of all the calls at one place, whether or not they were kept."""

    place: Place
    count: int = 0
    nbytes: int = 0
    seconds: float = 0.0
    most_bytes: int = 0
    """Of one operation."""


@dataclass
class RankTrace:
    """What one rank did."""

    calls: list[Call] = field(default_factory=list)
    """In the order of their starts."""
    stretches: list[Stretch] = field(default_factory=list)
    sums: list[Sums] = field(default_factory=list)
    """Each thread has its own."""
    in_mpi: float = 0.0
    """The main thread's seconds inside all its calls, and waiting for those of other threads."""
    between_polls: float = 0.0
    """Its seconds from a poll that found nothing to the next, outside idle loops. They may be work, or waiting."""
    start: float = 0.0
    stop: float = 0.0
    full_at: float | None = None
    """When the limit on calls was reached. After that, only the sums were kept."""
    never_awaited: Counter[Place] = field(default_factory=Counter)
    changed_buffers: Counter[Place] = field(default_factory=Counter)
    """The sends whose buffer was written to before their wait. This is looked for only with synchronous sends."""
    threaded: bool = False
    """Whether a second thread of the script's was seen at work."""
    watched: bool = True
    """Whether a stuck job would have been noticed."""


class Halt(NamedTuple):
    """Where one thread of a stuck job stands."""

    rank: int
    place: Place | None
    """None if the rank has ended."""
    peers: list[int]
    """The ranks that it waits for."""
    why: str


class Trace(NamedTuple):
    """A whole job: either what its ``ranks`` did, or else the ``halts`` at which it is stuck."""

    ranks: list[RankTrace]
    halts: list[Halt]
