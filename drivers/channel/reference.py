"""Published profiles: the files of Moser, Kim and Mansour, those of Lee and Moser, and our own ``profiles.txt``."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..common import text

MOST_BYTES = 2**22

# Their y is our z, and their v our w.
_THEIRS = {"y+": "z+", "umean": "U", "u": "U", "uu": "uu", "vv": "ww", "ww": "vv", "uv": "uw"}
_OURS = {"z": "z", "z+": "z+", "u+": "U", "uu+": "uu", "vv+": "vv", "ww+": "ww", "uw+": "uw"}


class Reference(NamedTuple):
    name: str
    columns: dict[str, np.ndarray]
    """``z+``, and some of ``U``, ``uu``, ``vv``, ``ww`` and ``uw``, in our axes."""


def read(path: Path) -> Reference:
    """The columns are found by their names, in the last line above the numbers that has ``y+`` or ``z+``."""
    names: list[str] = []
    rows: list[list[float]] = []
    for number, line in text.lines(path, MOST_BYTES):
        words = text.words(line.lstrip('"#% \t'))
        if text.is_comment(line) or not (rows or re.match(r'"?([-+.\u2212]*\d|#)', line)):
            plain = [re.sub(r"^r_|['\u2019^]", "", word.lower()) for word in words]
            if not rows and {"y+", "z+"} & set(plain[:3]) and ":" not in plain:
                names = plain
            continue
        if not names:
            raise ValueError(f"{path}: no line above line {number} names the columns, such as '# y y+ Umean'")
        try:
            rows.append([text.number(word) for word in words])
        except ValueError:
            raise ValueError(f"{path}, line {number}: expected numbers, but found {line[:60]!r}") from None
        if len(words) != len(names) or not all(map(math.isfinite, rows[-1])):
            raise ValueError(
                f"{path}, line {number}: expected {len(names)} finite numbers, one for each column's name, but found "
                f"{len(words)} words. Is the file cut short, or does it have decimal commas?"
            )
    known = _THEIRS if "y+" in names else _OURS
    columns = {known[name]: values for name, values in zip(names, np.array(rows).T, strict=False) if name in known}
    lower_half = columns.pop("z", np.zeros(len(rows))) <= 0
    if len(columns) < 2:
        raise ValueError(f"{path} holds no rows of a mean velocity or of Reynolds stresses, against y+")
    return Reference(path.name, {name: values[lower_half] for name, values in columns.items()})
