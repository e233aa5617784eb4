"""The folder that a run writes to."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from . import checkpoint, xdmf

# The folders inside it.
CHECKPOINT = "checkpoint"
UNSTABLE = "checkpoint-unstable"
SNAPSHOTS = "snapshots"


def snapshot_name(folder: Path, steps: int) -> Path:
    """The path of the snapshot that a run in ``folder`` writes after so many steps. Not collective."""
    return folder / SNAPSHOTS / f"step-{steps:09d}.xmf"


@contextlib.contextmanager
def locked(folder: Path, *, ours: bool, overwrite: bool, snapshots: bool) -> Iterator[None]:
    """Make and check a run's output folder, and lock it against other jobs. Not collective.

    ``ours`` says that what it holds came from this same flow. Otherwise it must be empty, unless ``overwrite``.
    """
    if folder.exists() and not folder.is_dir():
        raise FileExistsError(f"the output {folder} is a file, but must be a folder")
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / ".lock", "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FileExistsError(f"another job is writing to {folder}: wait for it, or use another folder") from None
        except OSError:  # some network file systems have no locks
            pass
        if not (ours or overwrite) and _is_in_use(folder):
            raise FileExistsError(
                f"the output folder {folder} is in use: restart from its checkpoint, choose another, or ask to "
                "overwrite it"
            )
        checkpoint.check_folder(folder / CHECKPOINT)  # now, and not when there are hours of work to save
        if not ours:  # an earlier run's snapshots would be taken for a part of this run's series
            for path in list((folder / SNAPSHOTS).glob("step-" + "[0-9]" * 9 + ".xmf")):
                xdmf.remove(path)
        if snapshots:
            (folder / SNAPSHOTS).mkdir(exist_ok=True)
        yield


def _is_in_use(folder: Path) -> bool:
    """Whether a folder holds anything but hidden entries and empty folders."""
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if not path.is_dir() or os.listdir(path):
            return True
    return False
