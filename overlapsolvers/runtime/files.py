"""Writing a file whole, or not at all."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


def scratch_name(path: PathLike) -> Path:
    """An unused name, in the folder of the file that ``path`` names or links to."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: its folder does not exist")
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is not a regular file")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"cannot write {path}: its folder is not writable")
    return target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch name to write to, which takes the place of ``path`` if the block succeeds."""
    scratch = scratch_name(path)
    try:
        yield scratch
        os.replace(scratch, os.path.realpath(path))
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    """Replace a file with this text, once that is on the disk."""
    with replacing(path) as scratch, open(scratch, "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
