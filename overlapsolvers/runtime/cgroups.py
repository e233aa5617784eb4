"""The limits that a container or a batch system puts on CPU time and memory, through Linux's control groups."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

MEMBERSHIP, ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class Limit(NamedTuple):
    """An amount that all the processes in a group share. It is infinite if no group has a limit."""

    amount: float
    group: str


def cpu_limit() -> Limit:
    """The cores' worth of CPU time that this process's groups allow."""

    def in_version_1(group: Path) -> float:
        return int((group / "cpu.cfs_quota_us").read_text()) / int((group / "cpu.cfs_period_us").read_text())

    def in_version_2(group: Path) -> float:
        quota, period = (group / "cpu.max").read_text().split()
        return int(quota) / int(period)

    return _tightest("cpu", in_version_1, in_version_2)


def memory_limit() -> Limit:
    """The bytes that this process's groups allow."""
    return _tightest(
        "memory",
        lambda group: int((group / "memory.limit_in_bytes").read_text()),
        lambda group: int((group / "memory.max").read_text()),
    )


def _tightest(controller: str, *readers: Callable[[Path], float]) -> Limit:
    limits = [Limit(math.inf, "")]
    for version, group in _groups(controller):
        with contextlib.suppress(OSError, ValueError):  # a group with no limit has no file, or says "max" or -1
            if (amount := readers[version - 1](group)) > 0:
                limits.append(Limit(amount, str(group)))
    return min(limits)


def _groups(controller: str) -> Iterator[tuple[int, Path]]:
    """The version and the folder of this process's group, and of each one above it.

    In a container the lower folders may not exist, as its own group is then mounted at the top.
    """
    try:
        lines = MEMBERSHIP.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        version, top = (1, ROOT / controller) if controllers else (2, ROOT)
        path = Path(name.lstrip("/"))
        yield from ((version, top / part) for part in (path, *path.parents))
