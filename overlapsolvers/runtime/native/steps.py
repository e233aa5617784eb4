"""The steps of which transfers and routines are made, and the `Program` that ``network_kernels.py`` runs.

A step is a row of integers: its kind, and then its operands, most of which are addresses. Each function here makes one,
and does not run it. None but `python` needs the GIL.
"""

from __future__ import annotations

import functools
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...jit.compiling import addresses_of
from ...jit.copy_kernels import copy_arrays
from ..arguments import Pairs, Task, assign, is_compiled
from . import network_kernels as kernels
from .calls import Call
from .parts import Parts
from .parts_kernels import run_alone


class Step(NamedTuple):
    """One row of a program's table."""

    words: tuple[int, ...]
    owner: object = None
    """Whatever owns the memory that the words point to."""


class Program:
    """Steps as a table, with the ``record`` of how far they have got. It can be run again when it is done.

    ``requests`` are the lists of mpi4py requests that its steps use, for tidying up after a failure.
    """

    def __init__(self, steps: Sequence[Step], requests: Sequence[Any]) -> None:
        _compile_kernels()
        self.requests = requests
        self._steps = steps
        table: list[int] = []
        for words, _ in steps:
            table += words + (0,) * (kernels.STEP_WORDS - len(words))
        self._table = array("q", table)
        self.record = kernels.ProgramRecord(steps=self._table.buffer_info()[0], length=len(steps))
        self.address = self.record.address
        self.state_address = self.address + kernels.ProgramRecord.state.offset

    def done(self) -> bool:
        """Whether it has ended. If so, all that its steps wrote can be read, whichever thread took them."""
        return kernels.read_flag(self.state_address) == kernels.DONE


def _compile_kernels() -> int:
    """Compile what runs any program, all at once so that ranks can share that. Return the address of `copy_arrays`."""
    return addresses_of(kernels.poll, copy_arrays, kernels.read_flag, run_alone)[1]


def copies(pairs: Pairs) -> Step:
    """`assign`. If any pair changes the dtype, as for the byte order, NumPy copies them all."""
    if any(source is not None and source.dtype != target.dtype for target, source in pairs):
        return python(functools.partial(assign, pairs))
    table = array("q")
    for target, source in pairs:
        table.extend((id(target), 0 if source is None else id(source), target.itemsize))
    return Step((kernels.COPY, _compile_kernels(), table.buffer_info()[0], len(pairs)), (table, pairs))


def packing(what: Task | Pairs) -> Step:
    """An entry of a transfer's ``pack`` or ``unpack``."""
    if not isinstance(what, Task):
        return copies(what)
    return call(what) if is_compiled(what.kernel) else python(functools.partial(what.kernel, *what.args))


def python(function: Callable[[], object]) -> Step:
    """Call a Python function. If it returns False, the program waits, and calls it again at the next poll."""
    return Step((kernels.PYTHON, id(function)), function)


def call(task: Task) -> Step:
    """Run a compiled kernel."""
    bound = Call(task)
    return Step((kernels.CALL, bound.address), bound)


def until(task: Task) -> Step:
    """Run a kernel that returns the seconds still to wait, at each poll, until there are none."""
    bound = Call(task)
    return Step((kernels.UNTIL, bound.address), bound)


def if_agreed(agreement: Program, values: np.ndarray) -> Step:
    """Wait for the program of an `Agreement`. If its values show that the ranks differ, skip all further steps."""
    return Step((kernels.IF_AGREED, agreement.address, values.ctypes.data), (agreement, values))


def compute(whole: Parts) -> Step:
    """Do a work that is in one part. `Team.steps_for` has the steps for a work in several."""
    return Step((kernels.COMPUTE, whole.record.address), whole)


def add(job: Parts, sums: int, count: int) -> Step:
    """Add the first ``count`` results of every part of a finished job to the doubles at the address ``sums``."""
    return Step((kernels.ADD, job.record.address, sums, count), job)


def book(address: int) -> Step:
    """Add the seconds since the last such step, or since the start, to the field of `Totals` at this address."""
    return Step((kernels.BOOK, address))


POSTED = Step((kernels.POSTED,))
"""Note the time at which a transfer has been packed, and is handed to the transport."""
