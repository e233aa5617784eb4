"""Reading small text files as people really save them."""

from __future__ import annotations

import io
import json
import re
from pathlib import Path
from typing import Any


def decoded(raw: Any) -> io.TextIOWrapper:
    """A buffered binary file as text: UTF-8, or the UTF-16 that Windows writes. Its byte-order mark is dropped."""
    return io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4]), "replace")


def lines(path: Path, most_bytes: int) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    if not path.is_file() or path.stat().st_size > most_bytes:
        raise ValueError(
            f"{path} must be a file of at most {most_bytes} bytes" if path.exists() else f"{path} does not exist"
        )
    with open(path, "rb") as raw, decoded(raw) as file:
        numbered = enumerate(file.read().splitlines(), 1)
    return [(number, line.strip()) for number, line in numbered if line.strip(" \t,;\xa0\x1a")]


def is_comment(line: str) -> bool:
    """A spreadsheet's ``#DIV/0!`` is not one."""
    return bool(re.match(r'"?(%|#(?!N/A|[A-Z/0]+[!?]))', line))


def words(line: str) -> list[str]:
    return [word.strip('"') for word in re.split(r"[\s,;]+", line) if word]


def number(word: str) -> float:
    """Fortran's ``1.d0`` too."""
    return float(word.lower().replace("d", "e").replace("\u2212", "-"))
