"""`State`: the numbers that a flow needs besides its arrays, each declared once, as a field of a dataclass.

The fields are the keys of a checkpoint's ``state``, so none may ever be renamed or dropped, and a new one is `added`.
The parts of a flow share its one `State`. Nothing here is collective.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

CLOCK_ROUND_OFF = 1e-12
"""The share of the time below which a span of it has too few digits to count."""


def added(default: float) -> Any:
    """Declare a number that an older checkpoint lacks. It then takes its default."""
    return field(default=default, metadata={"older": default})


@dataclass
class State:
    """The clock. Each flow adds its own numbers."""

    time: float = 0.0
    steps: int = 0
    last_dt: float = 0.0
    history_dt: float = 0.0
    """The length of the step, or the stage, that the integrator's history is from; zero if there is none."""

    def history_for(self, dt: float, dtype: DTypeLike = float) -> float:
        """``history_dt``; or zero, if it is so far below this step that extrapolating would magnify round-off."""
        return self.history_dt if self.history_dt > dt * float(np.finfo(dtype).eps) ** 0.5 else 0.0

    def restore(self, stored: Mapping[str, Any]) -> None:
        """Take the numbers of a checkpoint. Raises ValueError if they make no sense."""
        for each in fields(self):
            kind: Any = type(each.default)
            value = stored.get(each.name, each.metadata.get("older"))
            if type(value) not in (int, kind) or not abs(value) <= (2**63 if kind is int else sys.float_info.max):
                raise ValueError(f'it has no number for "{each.name}", or one that is too large')
            setattr(self, each.name, kind(value))
