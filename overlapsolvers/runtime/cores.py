"""Which cores a rank may count as its own, and pinning to them."""

from __future__ import annotations

import contextlib
import ctypes
import os
import platform
import struct
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .mpi import MPI, launcher_number

CAN_PIN = hasattr(os, "sched_setaffinity")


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
        attributes = struct.pack("IIQiIQQQ", 48, os.SCHED_OTHER, 0, nice, 0, 100_000, 0, 0)
        ctypes.CDLL(None).syscall(ctypes.c_long(sched_setattr), ctypes.c_long(0), attributes, ctypes.c_long(0))


def _physical_cores(cpus: frozenset[int]) -> list[frozenset[int]]:
    """The CPUs, with the hardware threads of each core put together."""
    cores: dict[str, set[int]] = {}
    for cpu in sorted(cpus):
        try:
            siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
        except OSError:
            siblings = str(cpu)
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
    in_mask: int

    @property
    def oversubscribed(self) -> bool:
        return self.threads > len(self.own)

    def of_thread(self, thread: int) -> frozenset[int]:
        """Where a thread is pinned: nowhere if oversubscribed, and an extra worker beside the caller."""
        if self.oversubscribed:
            return frozenset()
        return frozenset().union(*_share(self.own, thread % self.threads, self.threads))


def find_cores(comm: MPI.Intracomm, threads: int | None) -> Cores:
    """Divide this rank's affinity mask among the ranks that share it. Collective."""
    mask = affinity()
    # By the host's name: ranks that are told to use the network between them still share its cores.
    hosts = comm.allgather((MPI.Get_processor_name(), mask))
    sharers = [rank for rank, (host, other) in enumerate(hosts) if host == hosts[comm.rank][0] and other & mask]
    cores = _physical_cores(mask)
    own = _share(cores, sharers.index(comm.rank), len(sharers))

    # A sub-communicator does not see the job's other ranks, but the launcher has counted them. A caller
    # who asks for more threads than that leaves is taken to know that the others are idle.
    local_size = launcher_number("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE") or 0
    local_rank = launcher_number("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK")
    if local_size > len(sharers) and local_rank is not None and not bound_by_launcher(mask):
        fair = _share(cores, local_rank, local_size)
        if threads is None or threads <= len(fair):
            own = fair
    return Cores(threads or max(len(own), 1), own, len(cores))


def bound_by_launcher(mask: frozenset[int]) -> bool:
    """Whether this rank was given fewer CPUs than the process that started it has."""
    try:
        return CAN_PIN and len(mask) < len(os.sched_getaffinity(os.getppid()))
    except OSError:
        return False
