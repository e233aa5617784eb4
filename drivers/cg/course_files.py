"""The course's ``INPUT.DAT`` and ``mesh.inp``. Text after a line's numbers, and later lines, are ignored."""

from __future__ import annotations

import math
import re
from pathlib import Path

from ..common import text
from .problem import Problem

MOST_BYTES = 2**20


def _is_a_count(value: float) -> bool:
    return 1 <= value < 2**31 and value % 1 == 0


def _read(path: Path, *wanted: tuple[str, bool]) -> list[tuple[float, ...]]:
    """Each line's numbers, in reverse, as z comes first here.

    ``wanted`` has each line's names, and whether they must be whole numbers.
    """
    lines = [(number, line) for number, line in text.lines(path, MOST_BYTES) if line[0] not in "#!"]
    if len(lines) < len(wanted):
        raise ValueError(f"{path} ends before its line of {wanted[len(lines)][0]}")
    found = []
    for (number, line), (names, whole) in zip(lines, wanted, strict=False):
        count, words = len(names.split()), text.words(re.split("[!#]", line)[0])
        values = []
        for word in words:
            try:
                values.append(text.number(word))
            except ValueError:
                break
        if "," in line and len(values) > count:
            raise ValueError(f"{path}, line {number}: {line[:60]!r} has more numbers than {names}: decimal commas?")
        values = values[:count]
        if len(values) < count or not all(map(_is_a_count if whole else math.isfinite, values)):
            kind = "whole numbers from 1 to 2**31" if whole else "finite"
            raise ValueError(f"{path}, line {number}: expected {names} ({kind}), but found {line[:60]!r}")
        found.append(tuple(reversed(values)))
    return found


def read_input(path: Path, shape: tuple[int, ...] | None = None) -> Problem:
    """``shape`` takes the place of the file's."""
    sizes, spacing, (tolerance,) = _read(path, ("NX NY NZ", True), ("DX DY DZ", False), ("EPS", False))
    if not 0 < tolerance < 1:
        raise ValueError(f"{path}: EPS must lie between 0 and 1, not at {tolerance:g}")
    if not all(h <= 0 or 1e-50 < h < 1e50 for h in spacing):
        raise ValueError(f"{path}: DX, DY and DZ must lie between 1e-50 and 1e50, or be zero for a unit box")
    shape = shape or tuple(map(int, sizes))
    return Problem(shape, tuple(h if h > 0 else 1 / n for h, n in zip(spacing, shape, strict=True)), tolerance)


def read_mesh(path: Path) -> list[tuple[int, ...]]:
    """The cells and the partitions along z, y and x."""
    return [tuple(map(int, line)) for line in _read(path, ("NX NY NZ", True), ("IPX IPY IPZ", True))]
