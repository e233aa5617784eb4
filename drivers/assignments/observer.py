"""The tracer's recorder, extended to tell a check of each call as it is made. This module starts a rank.

A receive's buffer may hold its message long before the wait, or may not. So a program that reads it too early can be
right by luck. Here the message lands in a copy, and the buffer holds NaN until the wait: such a program always fails.
"""

from __future__ import annotations

import json
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..trace import job
from ..trace.recorder import Recorder, Thread, Ticket
from ..trace.records import Call, Operation, Place, Sums, Trace, is_poll
from . import hints
from .tasks import Fault

TEXTBOOK = "<textbook>"
"""The file name under which the textbook's functions run, where they stand in for the student's."""


class Step(NamedTuple):
    """A call of MPI, or a piece of work, that a task has made."""

    name: str
    line: int | None
    """In the student's file."""
    thread: int
    start: float
    stop: float
    posts: Sequence[Operation] = ()
    awaits: Sequence[Operation] = ()
    from_any: bool = False
    """Whether it has left a receive open to any sender."""
    size: int | None = None
    """How many rows, systems or pairs a piece of work has. None for a call of MPI."""


def may_wait(name: str) -> bool:
    """Whether a method of mpi4py waits for a message, or polls for one. It goes by name, so luck has no part in it."""
    return is_poll(name) or bool(re.fullmatch(r"[sbr]?send|recv|sendrecv.*|wait.*|m?probe", name.lower()))


class Observer(Recorder):
    """Keeps the `Step` of each call that a task makes, and writes this rank's notes for the checker."""

    def __init__(self, folder: Path) -> None:
        super().__init__(str(Path(__file__).with_name("rank.py")), synchronous=True)
        self.folder = folder
        self.plan = json.loads((folder / "plan.json").read_text())
        self.rank = 0
        self.entry = 0
        """Which of the plan's tasks is being judged."""
        self.file = ""
        """The student's."""
        self.loading = False
        self.steps: list[Step] | None = None
        """None outside the student's code."""
        self.before_call: Callable[[str], None] = lambda name: None
        self.spun = 0.0
        """The CPU seconds spent inside calls, which depend on how late other ranks are."""
        self._entered: dict[Thread, float] = {}
        self._landing: dict[Thread, tuple[np.ndarray, np.ndarray]] = {}
        self._copies: dict[Ticket, tuple[np.ndarray, np.ndarray]] = {}
        self._requests: list[Any] = []
        self.is_scripts = lambda file: file == self.file  # type: ignore[assignment]

    def note(self, state: str, fault: Fault | None = None) -> None:
        """Tell the checker at once, as the job may be about to end."""
        with open(self.folder / f"notes-{self.rank}", "a") as notes:
            print(json.dumps([self.entry, state, fault, self.loading]), file=notes)

    def end_job(self, fault: Fault) -> NoReturn:
        """Note a fault after which this rank cannot go on. The launcher ends the others."""
        self.note("fault", fault)
        os._exit(1)

    def end_stuck_job(self, trace: Trace) -> NoReturn:
        self.end_job(hints.of_deadlock(trace.halts, self.file))

    def enter(self, thread: Thread, sums: Sums, start: float, polling: bool = False) -> Call:
        if self.steps is not None:
            self.before_call(sums.place.call)
        self._entered[thread] = time.thread_time()
        return super().enter(thread, sums, start, polling)

    def leave(self, thread: Thread, sums: Sums, start: float, polling: bool = False) -> None:
        call, (file, line, name) = thread.call, sums.place
        super().leave(thread, sums, start, polling)
        self._landing.pop(thread, None)
        self.spun += time.thread_time() - self._entered[thread]
        if call and self.steps is not None:
            own_line = line if file == self.file else None
            from_any = any(each.kind == "receive" and each.peer is None for each in call.posts)
            self.steps.append(Step(name, own_line, thread.number, start, call.stop, call.posts, call.awaits, from_any))

    def copy_of(self, message: Any) -> Any:
        """What the next request is to receive into, in place of a whole array of floats. Other messages stay."""
        array, *datatype = message if isinstance(message, list | tuple) and message else (message,)
        is_plain = isinstance(array, np.ndarray) and array.dtype.kind in "fc" and array.flags.carray
        if not is_plain or not all(getattr(each, "is_predefined", False) for each in datatype):
            return message
        copy = array.copy()
        self._landing[self.thread()] = array, copy
        return [copy, *datatype] if datatype else copy

    def issue(self, request: Any, place: Place) -> Ticket:
        self._requests.append(request)  # or MPI might go on to use the freed buffer of one that the student has dropped
        ticket = super().issue(request, place)
        if landing := self._landing.get(self.thread()):
            self._copies[ticket] = landing
        return ticket

    def launch(self, ticket: Ticket, operations: Sequence[Operation]) -> None:
        super().launch(ticket, operations)
        if operations and ticket in self._copies:
            array, _ = self._copies[ticket]
            array[...] = np.nan

    def redeem(self, ticket: Ticket) -> Sequence[Operation]:
        if ticket.operations and ticket in self._copies:
            array, copy = self._copies[ticket]
            array[...] = copy
        return super().redeem(ticket)


observer: Observer
"""This rank's, once `main` has made it."""


def main() -> None:
    """Run ``rank.py`` under the tracer. The one argument is the folder that has the plan, and takes the notes."""
    global observer
    observer = Observer(Path(sys.argv[1]))
    job.run(observer, [observer.script], observer.end_stuck_job, stuck=observer.plan["seconds"])
