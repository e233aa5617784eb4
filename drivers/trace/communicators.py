"""Giving each communicator a key that is the same on all of its ranks, without a message between them."""

from __future__ import annotations

import weakref

from mpi4py import MPI

from .records import Communicator

in_use: weakref.WeakValueDictionary[int, Communicator] = weakref.WeakValueDictionary()
origins: dict[int, int] = {}
"""By handle, those of the communicators from ``Idup``, which may not be touched until their first use."""
_KEYVAL = MPI.Comm.Create_keyval()
"""Under this, MPI keeps our `Communicator` with each of its own, until that is freed."""
_HAS_MET = MPI.Comm.Create_keyval()
_meeting_place: MPI.Intracomm
_last: tuple[weakref.ref[MPI.Comm], Communicator] | None = None
"""What was found last, as asking MPI is slow beside a short call."""


def prepare() -> None:
    """Collective."""
    global _meeting_place
    _meeting_place = MPI.COMM_WORLD.Dup()


def meet_once(comm: MPI.Comm) -> None:
    """Wait until all of a communicator's ranks have come to their first reduction of objects on it.

    In that call mpi4py copies the communicator, and holds the GIL meanwhile. If only some ranks made it, their
    watchdogs could never run. A barrier on the communicator itself would not do, as the script's own might answer it.
    """
    record = known(comm)
    if MPI.Comm.Get_attr(comm, _HAS_MET) or min(record.members) < 0:  # a rank of another job cannot come
        return
    MPI.Comm.Set_attr(comm, _HAS_MET, True)
    world = _meeting_place.Get_group()
    members = world.Incl(record.members)
    _meeting_place.Create_group(members, tag=record.key % 2**15).Free()
    members.Free()
    world.Free()


def next_origin(parent: Communicator, members: tuple[int, ...], tag: int = 0) -> int:
    """What tells a new communicator from others of the same members: they all make those in the same order."""
    parent.children[members, tag] += 1
    return hash((parent.key, tag, parent.children[members, tag]))


def known(comm: MPI.Comm, parent: Communicator | None = None, tag: int = 0) -> Communicator:
    """Our record of a communicator. Those whose making was not seen count as one, if they have the same members."""
    global _last
    if (last := _last) and last[0]() is comm:
        return last[1]
    if not comm:
        raise ValueError("a null communicator must not reach MPI twice, as that may be fatal")
    found = MPI.Comm.Get_attr(comm, _KEYVAL)
    if isinstance(found, Communicator):
        _last = weakref.ref(comm), found
        return found
    members = peers = _world_ranks(comm.Get_group())
    rank = comm.Get_rank()
    if comm.Is_inter():
        peers, rank = _world_ranks(MPI.Intercomm(comm).Get_remote_group()), MPI.ROOT
        members = tuple(sorted(members + peers))
    origin = next_origin(parent, members, tag) if parent else origins.pop(comm.handle, int(comm == MPI.COMM_WORLD))
    key = hash((origin, members, rank == MPI.ROOT))
    new = in_use.setdefault(key, Communicator(key, members, peers, rank))
    MPI.Comm.Set_attr(comm, _KEYVAL, new)
    return new


def _world_ranks(group: MPI.Group) -> tuple[int, ...]:
    world = MPI.COMM_WORLD.Get_group()
    ranks = group.Translate_ranks(None, world)
    group.Free()
    world.Free()
    return tuple(ranks)
