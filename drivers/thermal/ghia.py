"""The centreline profiles of Ghia, Ghia and Shin (J. Comput. Phys. 48, 387, 1982), from their table."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np

from ..common import text

MOST_BYTES = 2**20
REYNOLDS_NUMBERS = (100, 1000, 3200, 5000, 10000)


def read(path: Path, re: float) -> dict[str, list[float]]:
    """A row holds a height and u at each Reynolds number, and then an x and w at each."""
    if re not in REYNOLDS_NUMBERS:
        raise ValueError(f"--reference has no profiles at Re {re:g}, only at {', '.join(map(str, REYNOLDS_NUMBERS))}")
    half, rows = 1 + len(REYNOLDS_NUMBERS), []
    for number, line in text.lines(path, MOST_BYTES):
        if text.is_comment(line):
            continue
        try:
            rows.append([text.number(word) for word in text.words(line)])
        except ValueError:
            if not rows and not any(word.replace(".", "").isdecimal() and "." in word for word in text.words(line)):
                continue  # a row of names
            rows.append([])
        if len(rows[-1]) != 2 * half or not all(map(math.isfinite, rows[-1])):
            raise ValueError(
                f"{path}, line {number}: expected {2 * half} numbers with decimal points, not {line[:60]!r}"
            )
    if not rows:
        raise ValueError(f"{path} holds no rows of numbers")
    column = 1 + REYNOLDS_NUMBERS.index(int(re))
    return dict(zip("zuxw", np.array(rows).T[[0, column, half, half + column]].tolist(), strict=True))
