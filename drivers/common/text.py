"""Reading small text files as people really save them, and writing files whole."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path


def lines(path: Path, most_bytes: int) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    if not path.is_file() or path.stat().st_size > most_bytes:
        raise ValueError(
            f"{path} must be a file of at most {most_bytes} bytes" if path.exists() else f"{path} does not exist"
        )
    raw = path.read_bytes()
    text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    return [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip(" \t,;\xa0\x1a")]


def is_comment(line: str) -> bool:
    """A spreadsheet's ``#DIV/0!`` is not one."""
    return bool(re.match(r'"?(%|#(?!N/A|[A-Z/0]+[!?]))', line))


def words(line: str) -> list[str]:
    return [word.strip('"') for word in re.split(r"[\s,;]+", line) if word]


def number(word: str) -> float:
    """Fortran's ``1.d0`` too."""
    return float(word.lower().replace("d", "e").replace("\u2212", "-"))


def write_whole(path: Path, write: Callable[[Path], object]) -> None:
    """``write`` is given a scratch name with the same ending."""
    target = path.resolve()
    scratch = target.with_name(f".{os.getpid()}.part{path.suffix}")
    try:
        write(scratch)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)
