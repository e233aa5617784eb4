"""The folder that a run writes to."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from . import checkpoint, xdmf

CHECKPOINT, UNSTABLE, SNAPSHOTS = "checkpoint", "checkpoint-unstable", "snapshots"


def snapshot_name(folder: Path, steps: int) -> Path:
    return folder / SNAPSHOTS / f"step-{steps:09d}.xmf"


@contextlib.contextmanager
def claimed(folder: Path, *, ours: bool, overwrite: bool, snapshots: bool) -> Iterator[None]:
    """Hold a folder for one run. ``ours`` says that what it holds came from this same flow. Not collective."""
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
        if not (ours or overwrite) and any(not path.name.startswith(".") and _holds(path) for path in folder.iterdir()):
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


def _holds(path: Path) -> bool:
    return not path.is_dir() or bool(os.listdir(path))
