"""`Work`: a kernel with its arguments, which the engine can cut into any number of parts.

A solver says what is to be computed, and over which indexes. It never says which thread does it.

A `Work` itself is a Python function, which each thread must take the GIL to call. A `CompiledWork` is a list of `Call`
(``jit/calls.py``), which they run without it. `OverRange`, `OverTables` and `OverBoxes` are the usual kinds of that.
"""

from __future__ import annotations

import abc
import ctypes
import functools
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import boxes
from ..boxes import Box, on_three_axes, span
from ..jit.call_kernels import MOST_RESULTS
from ..jit.calls import LOOKED_UP, Call, PerItem
from .copy_kernels import fill_bytes
from .work_kernels import PartsRecord, run_alone

CACHE_LINE = 64  # bytes


class Work:
    """Work whose parts may run at once, on different threads.

    ``run(part, parts, slot)`` does one part. ``slot`` is below `Engine.slots`, and differs between parts that run at
    once, so it can pick a scratch array. ``cost`` estimates the whole work's time on one thread, in updates of a grid
    point, or roughly nanoseconds. ``name`` labels it in a timeline.
    """

    __slots__ = ("_function", "cost", "name")

    def __init__(self, name: str, run: Callable[..., Any], cost: float) -> None:
        self.name = name
        self.cost = cost
        self._function = run

    def run_whole(self) -> list[Any]:
        """Do it all as one part, on the calling thread and in slot 0. Return `Parts.results`."""
        return [self._function(0, 1, 0)]

    def cut(self, parts: int) -> Parts:
        """The work in this many parts, as the threads take it."""
        return _PythonParts(self._function, parts)


class Items(NamedTuple):
    """What a `CompiledWork` does: all the ``calls``, for each item.

    An item is a number, which picks the calls' `PerItem` arguments. Part ``p`` is the items from ``edges[p]`` up to
    ``edges[p + 1]``; without ``edges``, it is item ``p``. A part returns what its last call returned, not a sum.
    """

    calls: Sequence[Call]
    edges: array[int] | None = None


class CompiledWork(Work):
    """Work that needs no Python. ``items(parts)`` is asked once for each number of parts, so keep the work."""

    __slots__ = ("_cuts", "parts")

    parts: int
    """How many parts it was last cut into."""

    def __init__(self, name: str, items: Callable[[int], Items], cost: float) -> None:
        super().__init__(name, items, cost)
        self._cuts: dict[int, Parts] = {}

    def run_whole(self) -> list[Any]:
        whole = self.cut(1)
        run_alone(whole.address, 0, 0)
        return whole.results()

    def cut(self, parts: int) -> Parts:
        self.parts = parts
        if parts not in self._cuts:
            self._cuts[parts] = _CompiledParts(self._items(parts), parts)
        return self._cuts[parts]

    def _items(self, parts: int) -> Items:
        return self._function(parts)

    def _call_directly(self, *arguments: Any) -> list[Any]:
        """`run_whole` as a plain call of the kernel, which costs less for a work that is done only once."""
        self.parts = 1
        result = self._function(*arguments)
        return [] if result is None else [result]


class OverRange(CompiledWork):
    """``kernel(*arguments, first, last)``, where each part takes its share of ``range(start, stop)``.

    The shares are whole multiples of ``unit``, but for the last.
    """

    __slots__ = ("_arguments", "_range")

    def __init__(
        self,
        name: str,
        kernel: Callable[..., Any],
        arguments: Sequence[Any],
        stop: int,
        *,
        start: int = 0,
        unit: int = 1,
        cost_each: float = 1,
    ) -> None:
        self.name = name
        self.cost = (stop - start) * cost_each
        self._function = kernel
        self._arguments = arguments
        self._range = start, stop, unit
        self._cuts = {}

    def run_whole(self) -> list[Any]:
        if self._cuts or not _are_plain(self._arguments):
            return super().run_whole()
        start, stop, _ = self._range
        return self._call_directly(*self._arguments, start, stop)

    def _items(self, parts: int) -> Items:
        return Items([Call(self._function, *self._arguments, *_shares_of_range(*self._range, parts))])


class Filling(OverRange):
    """``target[...] = source`` for contiguous arrays of one size and dtype. A source of None stands for zeros.

    The C library does it, which needs no GIL, and writes zeros a third sooner than NumPy.
    """

    __slots__ = ("_arrays",)

    def __init__(self, name: str, target: np.ndarray, source: np.ndarray | None) -> None:
        assert target.flags.c_contiguous and (source is None or source.flags.c_contiguous)
        self._arrays = target, source  # of which the kernel gets only the addresses
        addresses = target.ctypes.data, 0 if source is None else source.ctypes.data
        super().__init__(name, fill_bytes, addresses, target.nbytes, unit=CACHE_LINE)
        self.cost = fill_cost(target, source)


def fill_cost(target: np.ndarray, source: np.ndarray | None) -> float:
    """The `Work.cost` of ``target[...] = source``. Zeros cost half as much, as nothing is read."""
    return target.nbytes / (16 if source is None else 8)


class OverTables(CompiledWork):
    """``kernel(*arguments, table)``, where ``tables(parts)`` has the table that tells each part what to do."""

    __slots__ = ("_arguments", "_tables")

    def __init__(
        self,
        name: str,
        kernel: Callable[..., Any],
        arguments: Sequence[Any],
        tables: Callable[[int], PerItem],
        cost: float,
    ) -> None:
        self.name = name
        self.cost = cost
        self._function = kernel
        self._arguments = arguments
        self._tables = tables
        self._cuts = {}

    def run_whole(self) -> list[Any]:
        if self._cuts or not _are_plain(self._arguments):
            return super().run_whole()
        (table,) = self._tables(1).values
        return self._call_directly(*self._arguments, table)

    def _items(self, parts: int) -> Items:
        return Items([Call(self._function, *self._arguments, self._tables(parts))])


class OverBoxes(OverTables):
    """``kernel(*arguments, table)``, where each part takes its share of every box in ``region``.

    A box is a range of indexes along each axis. A row of the table is one: its start and its stop along z, y and x.
    """

    __slots__ = ()

    def __init__(
        self,
        name: str,
        kernel: Callable[..., Any],
        arguments: Sequence[Any],
        region: Sequence[Box],
        *,
        cost_each: float = 1,
    ) -> None:
        region = tuple(region)
        tables = functools.partial(shares_of_boxes, region)
        super().__init__(name, kernel, arguments, tables, cost_each * _points(region))


def over_range(name: str, function: Callable[[int, int], Any], stop: int, *, cost_each: float = 1) -> Work:
    """Like `OverRange`, for a Python ``function(first, last)``."""
    return Work(name, lambda part, parts, slot: function(*span(stop, part, parts)), stop * cost_each)


@functools.lru_cache(maxsize=4096)
def equal_edges(items: int, parts: int) -> array[int]:
    """The `Items.edges` that share so many items equally."""
    return array("q", [span(items, part, parts)[0] for part in range(parts + 1)])


def range_edges(start: int, stop: int, unit: int, parts: int) -> list[int]:
    """Where each part's share of a range starts, and where the last ends. Shares are as equal as whole units allow."""
    units = (stop - start + unit - 1) // unit
    return [int(min(start + unit * edge, stop)) for edge in equal_edges(units, parts)]


class Parts(abc.ABC):
    """A work that has been cut: the ``record`` that the threads read, and all that it points to."""

    record: PartsRecord
    address: int
    """The record's."""

    @abc.abstractmethod
    def results(self) -> list[Any]:
        """What the parts have returned, in their order."""


class _PythonParts(Parts):
    def __init__(self, function: Callable[[int, int, int], Any], parts: int) -> None:
        results = self._results = [None] * parts

        def run(part: int, slot: int) -> None:
            results[part] = function(part, parts, slot)

        self._run = run
        self.record = PartsRecord(count=parts, python=id(run))
        self.address = self.record.address

    def results(self) -> list[Any]:
        return self._results


class _CompiledParts(Parts):
    def __init__(self, items: Items, parts: int) -> None:
        self._calls = items.calls
        self._edges = items.edges or equal_edges(parts, parts)
        self._addresses = array("q", [call.address for call in items.calls])
        self._results = (ctypes.c_double * (parts * MOST_RESULTS))()
        self.record = PartsRecord(
            count=parts,
            edges=self._edges.buffer_info()[0],
            calls=self._addresses.buffer_info()[0],
            call_count=len(items.calls),
            results=ctypes.addressof(self._results),
            result_count=items.calls[-1].results if items.calls else 0,
        )
        self.address = self.record.address
        self._result_count = self.record.result_count

    def results(self) -> list[Any]:
        if self._result_count == 1:
            return self._results[::MOST_RESULTS]
        if not self._result_count:
            return []
        return list(zip(*[self._results[n::MOST_RESULTS] for n in range(self._result_count)], strict=True))


def _are_plain(arguments: Sequence[Any]) -> bool:
    """Whether Python can pass these to a kernel as they are: none is a `Variable` or the like, which needs a `Call`."""
    for argument in arguments:  # all() of a generator would add a tenth to a small solve
        if type(argument) in LOOKED_UP or (isinstance(argument, tuple) and not _are_plain(argument)):
            return False
    return True


@functools.lru_cache(maxsize=4096)
def _points(region: tuple[Box, ...]) -> int:
    return boxes.volume(*region)


@functools.lru_cache(maxsize=4096)
def _shares_of_range(start: int, stop: int, unit: int, parts: int) -> tuple[PerItem, PerItem]:
    """Each part's ``first`` and ``last``, for `OverRange`."""
    edges = range_edges(start, stop, unit, parts)
    return PerItem(edges[:-1]), PerItem(edges[1:])


@functools.lru_cache(maxsize=4096)
def shares_of_boxes(region: tuple[Box, ...], parts: int) -> PerItem:
    """Each part's table, for `OverBoxes`: its share of each box, where that is not empty."""
    tables = []
    for part in range(parts):
        shares = (boxes.cut(box, part, parts) for box in region)
        rows = [on_three_axes(box, (0, 1)) for box in shares if boxes.volume(box)]
        tables.append(np.array(rows, np.int64).reshape(-1, 6))
    return PerItem(tables)
