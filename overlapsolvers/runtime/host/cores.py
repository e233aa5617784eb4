"""Which cores, and how much memory, a rank may count as its own; and pinning to those cores."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import os
import platform
import struct
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from ..mpi import MPI
from . import cgroups, launcher

CAN_PIN = hasattr(os, "sched_setaffinity")

LARGE_CACHE = 2**21
"""From so many bytes on, a core's second-level cache is large, and the kernels cut their work differently."""


def affinity() -> frozenset[int]:
    """The logical CPUs that the calling thread may run on."""
    return frozenset(os.sched_getaffinity(0) if CAN_PIN else range(os.cpu_count() or 1))


def pin(cpus: Iterable[int]) -> None:
    """Keep the calling thread on these CPUs, where the system allows it."""
    if CAN_PIN:
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, cpus)


def wake_promptly() -> None:
    """Ask Linux (6.12 and later) for short time slices for the calling thread.

    A thread with a shorter slice takes the core when it wakes. Otherwise a worker on a shared core waits
    some milliseconds for the computing thread's slice to end, at every poll.
    """
    sched_setattr = {"x86_64": 314, "aarch64": 274}.get(platform.machine())
    if sys.platform == "linux" and sched_setattr and os.sched_getscheduler(0) == os.SCHED_OTHER:
        nice = os.getpriority(os.PRIO_PROCESS, 0)
        slice_nanoseconds = 100_000
        # Linux's struct sched_attr: size, policy, flags, nice, priority, runtime, deadline, period.
        attributes = struct.pack("IIQiIQQQ", 48, os.SCHED_OTHER, 0, nice, 0, slice_nanoseconds, 0, 0)
        ctypes.CDLL(None).syscall(ctypes.c_long(sched_setattr), ctypes.c_long(0), attributes, ctypes.c_long(0))


def wait_for_turn() -> None:
    """Tell Linux that the calling thread, when it wakes, need not take the core from one that is computing."""
    if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


@functools.cache
def own_cache_bytes() -> int:
    """The size of a core's second-level cache, or 0 where the system does not tell."""
    try:
        kibibytes = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
    except OSError:
        return 0
    return 1024 * int(kibibytes.strip().removesuffix("K"))


def _physical_cores(cpus: frozenset[int]) -> list[frozenset[int]]:
    """The CPUs, with the hardware threads of each core put together."""
    cores: dict[str, set[int]] = {}
    for cpu in sorted(cpus):
        try:
            siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
        except OSError:  # as on macOS, which tells only how many there are
            logical = psutil.cpu_count() or 1
            siblings = str(cpu * (psutil.cpu_count(logical=False) or logical) // logical)
        cores.setdefault(siblings, set()).add(cpu)
    return [frozenset(core) for core in cores.values()]


def _share(cores: list[frozenset[int]], index: int, among: int) -> list[frozenset[int]]:
    """One of ``among`` equal shares. It is empty where there are too few cores to go round."""
    each = len(cores) // among
    return cores[index * each : (index + 1) * each]


@dataclass(frozen=True)
class Cores:
    """A rank's threads, and the physical cores that no other rank is expected to use."""

    threads: int
    own: list[frozenset[int]]
    """The rank's own cores, each as the set of its logical CPUs."""
    in_mask: int
    """How many physical cores the rank may run on, its own or not."""
    usable: int
    """How many of its own cores the rank can keep busy: all, unless a CPU quota allows fewer."""
    on_host: int
    """The communicator's ranks on this host."""
    in_memory_group: int
    """Those of them that share this rank's memory limit."""

    @property
    def oversubscribed(self) -> bool:
        """Whether there are more threads than cores that they can keep busy."""
        return self.threads > self.usable

    def check_memory(self, nbytes: int, what: str) -> None:
        """Refuse ``nbytes`` on each rank if the host could never hold them, before the system ends the job for it."""
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        for ranks, memory, limit in (
            (self.on_host, physical, "it has"),
            (self.in_memory_group, cgroups.memory_limit().amount, "the job or container is limited to"),
        ):
            if ranks * nbytes > memory:
                raise ValueError(
                    f"{what} needs {min(ranks * nbytes, 10**99) / 1e9:.3g} GB for the {ranks} rank(s) on this host, "
                    f"and {limit} {memory / 1e9:.3g} GB: make it smaller, or use more hosts"
                )

    @property
    def pinned(self) -> bool:
        """Whether its threads are pinned. If they outnumber its cores, all of those must be there to use."""
        return not self.oversubscribed or 0 < self.usable == len(self.own)

    def of_thread(self, thread: int) -> frozenset[int]:
        """The CPUs that a thread is pinned to, if any. A lone caller's worker gets the caller's.

        Threads that outnumber the cores are dealt out among them in turn. Linux would often wake them all on the
        core of the thread that wakes them, and leave the others idle.
        """
        if not self.pinned:
            return frozenset()
        shares = min(self.threads, len(self.own))
        return frozenset().union(*_share(self.own, thread % shares, shares))


class _Whereabouts(NamedTuple):
    """What a rank tells the others, so that each can see which ranks it shares cores and limits with."""

    host: str
    mask: frozenset[int]
    cpu_group: str
    memory_group: str


def find_cores(comm: MPI.Intracomm, threads: int | None) -> Cores:
    """Divide this rank's affinity mask, and its CPU quota, among the ranks that share them. Collective."""
    quota = cgroups.cpu_limit()
    # By the host's name: ranks that are told to use the network between them still share its cores.
    me = _Whereabouts(MPI.Get_processor_name(), affinity(), quota.group, cgroups.memory_limit().group)
    here = {rank: other for rank, other in enumerate(comm.allgather(me)) if other.host == me.host}
    sharers = [rank for rank, other in here.items() if other.mask & me.mask]
    cores = _physical_cores(me.mask)
    own = _share(cores, sharers.index(comm.rank), len(sharers))
    in_cpu_group = len([other for other in here.values() if other.cpu_group == me.cpu_group])
    allowed = quota.amount / in_cpu_group

    # A sub-communicator does not see the job's other ranks, but the launcher has counted them. A caller
    # who asks for more threads than that leaves is taken to know that the others are idle.
    place, count = launcher.place_on_host()
    if count > len(here):
        fair = own if launcher.has_bound(me.mask) else _share(cores, place, count)
        if threads is None or threads <= min(len(fair), quota.amount / count):
            own = fair
            allowed = quota.amount / count

    usable = math.floor(min(len(own), allowed))
    in_memory_group = len([other for other in here.values() if other.memory_group == me.memory_group])
    return Cores(
        threads=threads or max(usable, 1),
        own=own,
        in_mask=len(cores),
        usable=usable,
        on_host=len(here),
        in_memory_group=in_memory_group,
    )
