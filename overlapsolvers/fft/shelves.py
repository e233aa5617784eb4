"""The middle transpose of the six steps: from panels of whole columns to a rank's whole rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..runtime.engine import Engine
from ..runtime.transport.transfers import Exchange, Message
from . import kernels
from .panels import Columns


class Shelves:
    """This rank's rows, kept as they arrive: a block for each panel of each rank, so that nothing is unpacked.

    ``rows`` holds the ranks' first rows, and one more entry. The blocks stand in ``room`` as far as they fit, and the
    rest in an array of their own.
    """

    def __init__(
        self, engine: Engine, panels: Sequence[np.ndarray], columns: Columns, rows: np.ndarray, room: np.ndarray
    ) -> None:
        me = engine.rank
        self._engine, self._panels = engine, panels
        self._mine = slice(rows[me], rows[me + 1])
        height = int(rows[me + 1] - rows[me])

        first, last = 2 * np.array([columns(n) for n in range(len(panels))]).transpose(1, 0, 2)  # (chunk, rank)
        spilled = last * height > len(room)
        fitting = int((last * height)[~spilled].max(initial=0))
        offsets = first * height - spilled * fitting
        self._stores = room[:fitting], np.empty(int(last.max()) * height - fitting, room.dtype)
        table = np.stack([first, last - first, spilled, offsets], axis=-1)
        self._table = np.array(sorted(table[last > first].tolist()), np.int64)

        self._own, self.inward, self.outward = [], [], []
        for panel, blocks in zip(panels, table.tolist(), strict=True):
            views = [self._stores[store][offset : offset + width * height] for _, width, store, offset in blocks]
            mine: list[Message] = [(rank, view) for rank, view in enumerate(views) if rank != me]
            theirs = [(rank, panel[rows[rank] : rows[rank + 1]]) for rank, _ in mine]
            self._own.append(views[me])
            self.inward.append(Exchange(theirs, mine))
            self.outward.append(Exchange(mine, theirs))

    def keep(self, n: int, *, backwards: bool = False) -> None:
        """Copy the rows of a panel that stay on this rank."""
        panel, shelf = self._panels[n][self._mine].reshape(-1), self._own[n]
        self._engine.copy(shelf if backwards else panel, panel if backwards else shelf, "keep")

    def take(self, first: int, count: int, rows: np.ndarray, *, backwards: bool = False) -> None:
        kernels.take_rows(self._stores, self._table, first, count, rows, backwards)

    def take_over(self, other: Shelves) -> None:
        """Copy the blocks of shelves in an equally long room, if they are not these."""
        if other is not self:
            for source, target in zip(other._stores, self._stores, strict=True):
                self._engine.copy(source, target, "keep")
