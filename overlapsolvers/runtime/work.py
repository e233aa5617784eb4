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
from ..jit.copy_kernels import as_bytes, fill_bytes
from ..jit.sharing import meanwhile
from .arguments import PerItem, Task, is_compiled
from .native.calls import Call
from .native.parts import CompiledParts, Parts, PythonParts

CACHE_LINE = 64  # bytes


class Work:
    """Work whose parts may run at once, on different threads. ``name`` labels it in a timeline.

    Each part gets a share of what the work is ``over``, and calls the kernel once:

    ==============================  ==============================  ====================================================
    ``over``                        The call                        Where
    ==============================  ==============================  ====================================================
    A ``range``                     ``kernel(*args, first, last)``  Shares are whole multiples of ``unit``, but the last
    A list of boxes                 ``kernel(*args, table)``        A row is a start and a stop along z, y and x
    A function ``(part, parts)``    ``kernel(*args, *share)``       It returns that part's share, as a tuple
    ==============================  ==============================  ====================================================

    In place of one kernel there may be a list of `Task`. A part then does all the tasks for each *item* of its share,
    such as a tile of an FFT, while that is in cache. An item is a number in the range, or an entry of the share.
    With one kernel, it is the part's number.

    A numba kernel runs without the GIL, and a Python function with it. A part returns what its last call returned.

    ``cost`` estimates the whole work's time on one thread, in updates of a grid point, or roughly nanoseconds. By
    default it is ``cost_each`` for each number in the range, or each point in the boxes.

    Binding a numba kernel takes some 20 microseconds. So keep the work, or make it in a `recorded` method.
    """

    __slots__ = ("_args", "_cuts", "_kernel", "_over", "_unit", "cost", "name", "parts")

    parts: int
    """How many parts it was last cut into."""

    def __init__(
        self,
        name: str,
        kernel: Callable[..., Any] | Sequence[Task],
        args: Sequence[Any] = (),
        *,
        over: range | Sequence[Box] | Callable[[int, int], Sequence[Any]],
        unit: int = 1,
        cost_each: float = 1,
        cost: float | None = None,
    ) -> None:
        if isinstance(over, range) and over.step != 1:
            raise ValueError(f"a kernel gets only the ends of its share, so {over} must have a step of 1")
        if cost is None:
            assert not callable(over), "the cost of shares that a function makes must be given"
            cost = cost_each * (len(over) if isinstance(over, range) else boxes.volume(*over))
        self.name = name
        self.cost = cost
        self._kernel = kernel
        self._args = args
        self._over = over
        self._unit = unit
        self._cuts: dict[int, Parts] = {}

    @property
    def needs_python(self) -> bool:
        """Whether its kernel is a Python function."""
        return callable(self._kernel) and not is_compiled(self._kernel)

    def cut(self, parts: int) -> Parts:
        """The work in this many parts, as the threads take it. Only the engine asks."""
        self.parts = parts
        if parts not in self._cuts:
            self._cuts[parts] = self._bound([self._share(part, parts) for part in range(parts)])
        return self._cuts[parts]

    def _share(self, part: int, parts: int) -> Sequence[Any]:
        over = self._over
        if callable(over):
            return over(part, parts)
        if isinstance(over, range):
            return share_of_range(over, part, parts, self._unit)
        return (_share_of_boxes(tuple(over), part, parts),)

    def _bound(self, shares: list[Sequence[Any]]) -> Parts:
        kernel = self._kernel
        if not callable(kernel):
            return CompiledParts(kernel, [range(*each) for each in shares] if isinstance(self._over, range) else shares)
        if not is_compiled(kernel):
            return PythonParts(kernel, self._args, shares)
        task = Task(kernel, *self._args, *map(PerItem, zip(*shares, strict=True)))
        return CompiledParts([task], [[part] for part in range(len(shares))])


def expect(kernel: Callable[..., Any], *examples: Any) -> None:
    """Say that a work will call a small kernel with arguments like these, so that an idle rank can compile it early."""
    meanwhile(lambda: Call(Task(kernel, *examples)))


expect(fill_bytes, as_bytes(np.zeros(0)), as_bytes(np.zeros(0), read_only=True), True, 0, 0)  # for any large array


def share_of_range(whole: range, part: int, parts: int, unit: int = 1) -> tuple[int, int]:
    """Where a part's share starts and stops. Shares are as equal as whole units allow."""
    first, last = span(boxes.ceil_divide(len(whole), unit), part, parts)
    return min(whole.start + unit * first, whole.stop), min(whole.start + unit * last, whole.stop)


@functools.lru_cache(maxsize=4096)
def _share_of_boxes(region: tuple[Box, ...], part: int, parts: int) -> np.ndarray:
    """The table of a part's share of each box, where that is not empty."""
    shares = (boxes.cut(box, part, parts) for box in region)
    return np.array([on_three_axes(box, (0, 1)) for box in shares if boxes.volume(box)], np.int64).reshape(-1, 6)


def fill_cost(target: np.ndarray, source: np.ndarray | None) -> float:
    """The `Work.cost` of ``target[...] = source``. Zeros cost half as much, as nothing is read."""
    return target.nbytes / (16 if source is None else 8)


def filling(name: str, target: np.ndarray, source: np.ndarray | None) -> Work:
    """The work of `Verbs.copy`, or with no source of `Verbs.clear`.

    Where it can, the C library does it, which needs no GIL, and writes zeros a third sooner than NumPy.
    """
    cost = fill_cost(target, source)
    alike = source is None or (source.flags.c_contiguous and (source.size, source.dtype) == (target.size, target.dtype))
    if alike and target.flags.c_contiguous:
        args = as_bytes(target), as_bytes(target if source is None else source, read_only=True), source is None
        return Work(name, fill_bytes, args, over=range(target.nbytes), unit=CACHE_LINE, cost=cost)

    def fill(part: int, parts: int) -> None:
        axis = next((axis for axis, length in enumerate(target.shape) if length >= parts), 0)
        share = (slice(None),) * axis + (slice(*span(target.shape[axis], part, parts)),)
        target[share] = 0 if source is None else source[share]

    return Work(name, fill, over=lambda part, parts: (part, parts), cost=cost)
