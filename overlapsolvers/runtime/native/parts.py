"""`Parts`: a work that has been cut, as the threads take it. ``parts_kernels.py`` runs one part."""

from __future__ import annotations

import ctypes
import itertools
from array import array
from collections.abc import Callable, Sequence
from typing import Any

from ...jit.sharing import in_any_order
from ..arguments import Task, present_values
from .call_kernels import MOST_RESULTS
from .calls import Call
from .parts_kernels import PartsRecord, run_alone


class PythonParts:
    """Part ``p`` calls ``function(*args, *shares[p])``."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any], shares: Sequence[Sequence[Any]]) -> None:
        results = self._results = [None] * len(shares)

        def run(part: int, slot: int) -> None:
            results[part] = function(*(args and present_values(args, slot)), *shares[part])

        self._run = run
        self.record = PartsRecord(count=len(shares), python=id(run))

    def results(self) -> list[Any]:
        """What the parts have returned, in their order."""
        return self._results.copy()

    def run_alone(self) -> list[Any]:
        """Do the only part on the calling thread, in slot 0. Return the `results`."""
        self._run(0, 0)
        return self.results()


class CompiledParts:
    """Part ``p`` does all the tasks for each item in ``items_by_part[p]``."""

    def __init__(self, tasks: Sequence[Task], items_by_part: Sequence[Sequence[Any]]) -> None:
        items = [item for own in items_by_part for item in own]
        self._calls = in_any_order(lambda task: Call(task, items), tasks) if items else []
        self._edges = array("q", [0, *itertools.accumulate(map(len, items_by_part))])
        self._addresses = array("q", [call.address for call in self._calls])
        self._results = (ctypes.c_double * (len(items_by_part) * MOST_RESULTS))()
        self._result_count = self._calls[-1].results if self._calls else 0
        self.record = PartsRecord(
            count=len(items_by_part),
            edges=self._edges.buffer_info()[0],
            calls=self._addresses.buffer_info()[0],
            call_count=len(self._calls),
            results=ctypes.addressof(self._results),
            result_count=self._result_count,
        )
        self._address = self.record.address

    def results(self) -> list[Any]:
        """What the parts have returned, in their order."""
        if self._result_count == 1:
            return self._results[::MOST_RESULTS]
        return list(zip(*[self._results[n::MOST_RESULTS] for n in range(self._result_count)], strict=True))

    def run_alone(self) -> list[Any]:
        """Do the only part on the calling thread, in slot 0. Return the `results`."""
        run_alone(self._address, 0, 0)
        return self.results() if self._result_count else []


Parts = PythonParts | CompiledParts
"""Each has the ``record`` that the threads read, and keeps all that it points to."""
