"""A paper's figure beside ours, and the verdict that follows. Nothing here starts MPI."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from .figures import LEAST_ROUNDS, spread_text

REPRODUCED, MISSED, FITTED = "reproduced", "not reproduced", "fitted"
NOT_MEASURED, WITHHELD = "not measured", "withheld"
VERDICTS = (REPRODUCED, MISSED, FITTED, NOT_MEASURED, WITHHELD)


class Claim(NamedTuple):
    """One row of a table of verdicts."""

    statement: str
    case: str
    kind: str
    """Measured, emulated or simulated."""
    timed: bool
    ours: float | None
    theirs: float | None
    ours_text: str
    theirs_text: str
    needed: str
    verdict: str
    """Empty where the paper has no figure."""


def judge(
    statement: str,
    case: str,
    kind: str,
    ours: Mapping[str, Any] | float | None,
    theirs: float | tuple[float, float] | None,
    form: str = ".2f",
    *,
    margin: float | None = None,
    fitted: bool = False,
) -> Claim:
    """A claim is reproduced if our figure is within ``margin`` of theirs, on either side; by default, within 25%.

    Where the paper only gives bounds, ``theirs`` is those. If ours was timed, its whole interval must be within them.
    """
    if isinstance(ours, Mapping):
        value, low, high, ours_text = ours["median"], ours["low"], ours["high"], spread_text(ours, form)
    else:
        value = low = high = ours
        ours_text = "-" if ours is None else format(ours, form)
    claim = Claim(statement, case, kind, isinstance(ours, Mapping), value, None, ours_text, "", "", "")
    if theirs is None:
        return claim

    if isinstance(theirs, tuple):
        least, most = theirs
        needed = f"over {least:{form}}" if most == math.inf else f"{least:{form}} to {most:{form}}"
        claim = claim._replace(theirs_text=needed, needed=needed)
    else:
        margin = 0.25 * abs(theirs) if margin is None else margin
        least, most = theirs - margin, theirs + margin
        needed = f"{least:{form}} to {most:{form}}"
        claim = claim._replace(theirs=theirs, theirs_text=format(theirs, form), needed=needed)

    if ours is None or (isinstance(ours, Mapping) and len(ours["samples"]) < LEAST_ROUNDS):
        return claim._replace(verdict=NOT_MEASURED)
    if not (least <= low and high <= most):
        return claim._replace(verdict=MISSED)
    return claim._replace(verdict=FITTED if fitted else REPRODUCED)


def kind_of(link: object) -> str:
    """The word for a figure that was timed on this link, which is None if it is the native one."""
    return "emulated" if link else "measured"
