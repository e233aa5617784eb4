"""Whether a force, or the walls' functions, are those that a checkpoint was saved with.

A checkpoint cannot hold a function. It holds its `Prescribed.signature` on the saved fields at several times: the
present one, the last at which it acted, and three earlier ones that no period is likely to divide.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .functions import ROUND_OFF, Prescribed
from .grid import ChannelGrid

_EARLIER = (np.pi / 4, np.e / 3, np.sqrt(0.97))  # as shares of the present time


class Fingerprint:
    """Of the functions of ``prescribed``. Collective, as are its methods."""

    def __init__(self, grid: ChannelGrid, prescribed: Prescribed) -> None:
        self._context = grid.context
        self._prescribed = prescribed
        self.layout, self.values = grid.rows(len(_EARLIER) + 2, 3)
        """By plane, time and component. NaN stands for unknown."""
        self.values[...] = np.nan

    def take(self, flow: Any, last_acted: float) -> None:
        """Set `values`. A function that fails, or is random, must not keep the flow from being saved."""
        prescribed = self._prescribed
        times = [*(float(share * flow.time) for share in _EARLIER), last_acted, flow.time]
        self.values[...] = np.nan
        try:
            values = np.stack([prescribed.signature(flow, time) for time in times], axis=1)
            if not prescribed.differ(values[:, -1], prescribed.signature(flow, flow.time)):
                self.values[...] = values
        except Exception:  # which all ranks raise, unless the runtime has broken
            if self._context.broken:
                raise

    def has_changed(self, flow: Any, last_acted: float, *, converted: bool) -> bool:
        """Whether the function differs from the one whose `values` were read, if any were.

        If the fields have been ``converted`` to another precision, one that reads them has felt their round-off.
        """
        if self._is_unknown():
            return False
        saved = self.values.copy()
        self.take(flow, last_acted)
        share = 100 * ROUND_OFF if converted else ROUND_OFF
        return self._is_unknown() or self._prescribed.differ(saved.reshape(-1, 3), self.values.reshape(-1, 3), share)

    def _is_unknown(self) -> bool:
        return bool(self._context.engine.sum(np.isnan(self.values).sum()))
