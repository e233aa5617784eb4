"""The files that a job of MPICH leaves behind if it is aborted or killed.

Its ranks share megabytes in /dev/shm, where a container has room for only 64. Its launcher describes the processor in
a file in /tmp. Other jobs have files of like names, so a job's own are found by asking what its processes hold.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

_NAMES = re.compile(r"(?:^| )(/dev/shm/mpich_shm_\w+|/tmp/hydra_hwloc_xmlfile_\w+)$", re.MULTILINE)


def held_by(process: int) -> set[str]:
    """Those that a process has mapped or open. Only Linux tells."""
    lines = []
    with contextlib.suppress(OSError):
        lines.append(Path(f"/proc/{process}/maps").read_text(errors="replace"))
        for descriptor in Path(f"/proc/{process}/fd").iterdir():
            with contextlib.suppress(OSError):  # it may have been closed since
                lines.append(os.readlink(descriptor))
    return set(_NAMES.findall("\n".join(lines)))


def remove(files: Iterable[str]) -> None:
    for file in files:
        Path(file).unlink(missing_ok=True)


def remove_own() -> None:
    """Those of this rank and of its launcher. Once all ranks have started MPI, nobody needs their names."""
    remove(held_by(os.getpid()) | held_by(os.getppid()))
