"""`Work`: a kernel with its arguments, which the engine can cut into any number of parts.

A solver says what is to be computed, and over which indexes. It never says which thread does it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import boxes
from ..boxes import Box, on_three_axes, span


class Work:
    """Work whose parts may run at once, on different threads.

    ``run(part, parts, slot)`` does one part. ``slot`` is below `Engine.slots`, and differs between parts that run at
    once, so it can pick a scratch array. ``cost`` is in points, or roughly nanoseconds.

    Where one kernel does all of it, use `OverRange` or `OverBoxes`, which hold the kernel and its arguments as data.
    """

    __slots__ = ("_function", "cost", "name")

    def __init__(self, name: str, run: Callable[[int, int, int], Any], cost: float) -> None:
        self.name = name
        self.cost = cost
        self._function = run

    def run(self, part: int, parts: int, slot: int) -> Any:
        """Do one of ``parts`` parts, and return what its kernel returned."""
        return self._function(part, parts, slot)


class OverRange(Work):
    """``kernel(*arguments, first, last)``, where each part takes its share of ``range(start, stop)``."""

    __slots__ = ("arguments", "kernel", "start", "stop")

    def __init__(
        self,
        name: str,
        kernel: Callable[..., Any],
        arguments: Sequence[Any],
        stop: int,
        *,
        start: int = 0,
        cost_each: float = 1,
    ) -> None:
        self.name = name
        self.cost = (stop - start) * cost_each
        self.kernel = kernel
        self.arguments = arguments
        self.start = start
        self.stop = stop

    def run(self, part: int, parts: int, slot: int) -> Any:
        """Call the kernel on one part's share of the range, and return what it returned."""
        if parts == 1:  # as for all small work, whose time is mostly Python's
            return self.kernel(*self.arguments, self.start, self.stop)
        first, last = span(self.stop - self.start, part, parts)
        return self.kernel(*self.arguments, self.start + first, self.start + last)


class OverBoxes(Work):
    """``kernel(*arguments, table)``, where each part takes its share of every box in ``region``.

    A row of the table is one box: its start and its stop along z, along y and along x.
    """

    __slots__ = ("arguments", "kernel", "region")

    def __init__(
        self,
        name: str,
        kernel: Callable[..., Any],
        arguments: Sequence[Any],
        region: Sequence[Box],
        *,
        cost_each: float = 1,
    ) -> None:
        self.name = name
        self.kernel = kernel
        self.arguments = arguments
        self.region = tuple(region)
        self.cost = cost_each * _points(self.region)

    def run(self, part: int, parts: int, slot: int) -> Any:
        """Call the kernel on one part's share of the boxes, and return what it returned."""
        return self.kernel(*self.arguments, _table(self.region, part, parts))


@functools.lru_cache(maxsize=4096)
def _points(region: tuple[Box, ...]) -> int:
    return boxes.volume(*region)


@functools.lru_cache(maxsize=4096)
def _table(region: tuple[Box, ...], part: int, parts: int) -> np.ndarray:
    """The table of `OverBoxes` for one part: its share of each box, where that is not empty."""
    shares = (boxes.cut(box, part, parts) for box in region)
    rows = [on_three_axes(box, (0, 1)) for box in shares if boxes.volume(box)]
    return np.array(rows, np.int64).reshape(-1, 6)
