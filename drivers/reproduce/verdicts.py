"""How a verdict follows from samples."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..common.figures import spread, spread_text

REPRODUCED, NOT_SEEN, NOISE = "reproduced", "not seen on this machine", "within the noise"


class Claim(NamedTuple):
    statement: str
    theirs: str
    ours: str
    verdict: str
    why: str
    """What explains it, if it is not seen."""


def ratio(top: Mapping[str, Any], bottom: Mapping[str, Any]) -> dict[str, Any]:
    """Round by round."""
    return spread(np.divide(top["samples"], bottom["samples"]))


def within(figure: Mapping[str, Any], least: float = -np.inf, most: float = np.inf) -> str:
    """Whether the middle half of the samples lies between the bounds, beyond them, or across one."""
    low, high = np.percentile(figure["samples"], [25, 75] if len(figure["samples"]) > 3 else [0, 100])
    return REPRODUCED if least <= low and high <= most else NOT_SEEN if high < least or low > most else NOISE


def claim(
    statement: str,
    theirs: str,
    figure: Mapping[str, Any] | float,
    bounds: tuple[float, float],
    why: str,
    *,
    form: str = ".2f",
    note: str = "",
) -> Claim:
    """It is reproduced if our figure lies within the bounds."""
    found = figure if isinstance(figure, Mapping) else spread([figure])
    shown = spread_text(found, form) if len(found["samples"]) > 1 else format(found["median"], form)
    least, most = (format(bound, form) for bound in bounds)
    needed = (
        f"at least {least}"
        if np.isinf(bounds[1])
        else f"at most {most}"
        if np.isinf(bounds[0])
        else f"{least} to {most}"
    )
    verdict = within(found, *bounds)
    return Claim(
        statement, theirs, f"{shown}{note and ', '}{note}; needs {needed}", verdict, why * (verdict == NOT_SEEN)
    )
