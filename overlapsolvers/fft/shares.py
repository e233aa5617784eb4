"""How the columns, or the rows, of ``six_step.py``'s matrix are shared among ranks, panels and tiles."""

from __future__ import annotations

import itertools

import numpy as np

from ..boxes import ceil_divide, span
from . import strips
from .tiles import TILE_BYTES

_MAX_TILE_LINES = 256


class Shares:
    """The shares of ``count`` lines. They are the same on every rank, and nothing communicates.

    Rank i has the lines from ``edges[i]`` up to ``edges[i + 1]``. A tile has a multiple of ``lanes`` lines, which is
    how many numbers a kernel's vector holds. ``tuning["tile"]`` takes the place of `TILE_BYTES`. Without it, the lines
    go ``in_strips`` instead of tiles, if they ``may_use_strips`` and every rank has enough for one.
    """

    def __init__(
        self,
        count: int,
        *,
        line_bytes: int,
        lanes: int,
        may_use_strips: bool,
        ranks: int,
        panel_bytes: int,
        tuning: dict[str, int],
    ) -> None:
        self.edges = np.array([span(count, rank, ranks)[0] for rank in range(ranks + 1)])
        largest_share = int(self.edges[1])  # rank 0's

        wanted = tuning.get("tile", max(TILE_BYTES // line_bytes, 1))
        self.per_tile = lanes * ceil_divide(min(wanted, largest_share, _MAX_TILE_LINES), lanes)
        self.in_strips = may_use_strips and count >= ranks * strips.STRIP_LINES and "tile" not in tuning

        # A panel is whole tiles. With strips it is whole SIMD vectors, and has one to spare for `strips.cut`.
        unit, fewest_units = (lanes, 2) if self.in_strips else (self.per_tile, 1)
        units = max(panel_bytes // (line_bytes * unit), fewest_units)
        if units % 2 == 0:
            units += 1  # an odd number, for the same reason as a tile's lines are padded
        self.per_panel = min(units, largest_share) * unit
        self.chunks = ceil_divide(largest_share, self.per_panel)

        self._panel_starts = np.tile(self.edges[1:], (self.chunks + 1, 1))
        """By chunk and rank. A rank that has run out of lines stays at its stop."""
        cut = strips.cut if self.in_strips else range
        for rank, (start, stop) in enumerate(itertools.pairwise(self.edges.tolist())):
            starts = cut(start, stop, self.per_panel)
            self._panel_starts[: len(starts), rank] = starts

    def of_chunk(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """For every rank, the start and the stop of its lines in chunk ``n``. They are equal once it has run out."""
        return self._panel_starts[n], self._panel_starts[n + 1]
