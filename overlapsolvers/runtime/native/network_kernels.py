"""Moving transfers without the GIL. ``network.py`` is the Python side.

To the network, a transfer is a *program*: a table of steps, such as "copy this array", "start this request" or "test
it". A routine's programs have steps that compute too. A step that has to wait is tried again at the next *poll*:

1. Take the lock, so that one thread at a time is inside MPI.
2. Append the programs that have been queued to those in flight.
3. Advance each, the oldest first, until it has to wait or is done.
"""

from __future__ import annotations

import ctypes
import math
from typing import Any

from ...jit.compiling import inline, kernel
from ...jit.foreign import call_c, call_kernel, call_named, call_python, clock
from ...jit.records import (
    WORD,
    Record,
    atomic_add,
    atomic_load,
    atomic_swap,
    counter_at,
    doubles_at,
    int32s_at,
    integers_at,
    viewer,
)
from .call_kernels import MOST_RESULTS, run_call
from .parts_kernels import parts_at, run_part

COPY, START, REDUCE, TEST, POSTED, CALL, UNTIL, PYTHON, COMPUTE, HAND_OUT, JOIN, ADD, BOOK, IF_AGREED = range(14)
"""The kinds of step. What makes a step shows its operands: ``transport/library.py`` for START, REDUCE and TEST,
`Team.steps_for` for HAND_OUT and JOIN, and ``steps.py`` for the others."""
STEP_WORDS = 9
"""The length of a row of the table: the kind, and then the operands."""

NEW, QUEUED, FLYING, DONE = range(4)
"""The states of a program: made ready by `Network.begin`, waiting for its first poll, part-way, and finished."""

WAKE_EARLY = 200e-6
"""Seconds. A sleep overruns, so a thread wakes this long before a link's delay ends, and spins for the rest."""

CALLERS_PATIENCE = 0.05
"""Seconds, after which the caller returns to Python, to notice Ctrl-C."""
_FINISHED = -1.0  # in place of the seconds that a program must wait
ALL_DONE = 2  # a result of `poll`
_TURNS_BEFORE_YIELDING = 16  # a neighbour on the same host has usually answered by then


class ProgramRecord(Record):
    """A table of steps, and how far it has got."""

    _fields_ = (
        ("steps", ctypes.c_int64),  # the table's address
        ("length", ctypes.c_int64),
        ("position", ctypes.c_int64),  # the next step
        ("state", ctypes.c_int64),
        ("next", ctypes.c_int64),  # the address of the next program in its list, or 0
        ("delegated", ctypes.c_int64),  # whether the worker must see it through
        ("given_up", ctypes.c_int64),  # whether to skip its remaining steps, as when `Runtime.progress` raises
        ("began", ctypes.c_double),  # the times at which it was first polled, was posted, and was done
        ("posted", ctypes.c_double),
        ("ended", ctypes.c_double),
        ("booked", ctypes.c_double),  # the time of the last BOOK step
    )


class NetworkRecord(Record):
    """A rank's programs, in two linked lists."""

    _fields_ = (
        ("locked", ctypes.c_int64),
        ("queued", ctypes.c_int64),  # the newest that no poll has seen. Only the caller adds to these.
        ("flying", ctypes.c_int64),  # the oldest in flight. Only the holder of the lock uses these.
        ("delegated", ctypes.c_int64),  # how many the worker must still see through
        ("quiet_for", ctypes.c_double),  # the seconds for which a link holds all of them back, as of the last poll
        ("attended", ctypes.c_int64),  # whether a thread is polling in a loop
        ("attended_for", ctypes.c_double),  # the seconds for which one has been: the clock of a polled link
        ("ticked", ctypes.c_double),  # when that was brought up to date
        ("on_error", ctypes.c_int64),  # the id of a Python function that raises the error for a code of MPI's
        ("scratch", ctypes.c_int64),  # the address of room for a result, or for MPI_Test's flag and status
    )


program_at = viewer(ProgramRecord)
network_at = viewer(NetworkRecord)


@kernel
def poll(address: int, program: int, until_done: int, turns: int) -> int:
    """Poll the network at ``address`` once; or with ``until_done``, until ``program`` is done.

    ``program`` is an address, or 0, and is queued first if it is NEW. There are at most ``turns`` tries, and one that
    finds the lock taken counts. It returns early if nothing can happen for a while, so that Python can sleep, and
    after `CALLERS_PATIENCE`. The result is `ALL_DONE` if the awaited program is; or else 1 if any has changed its
    state, and otherwise 0.
    """
    network = network_at(address)
    if program and program_at(program).state == NEW:
        queue(network, program)
    changed = 0
    deadline = clock() + CALLERS_PATIENCE
    for turn in range(turns):
        if not atomic_swap(network, "locked", 1):  # 1
            _tick(network)
            _take_queued(network)  # 2
            changed |= _advance_all(network, deadline)  # 3
            still_awaited = until_done != 0 and program_at(program).state != DONE
            network.attended = still_awaited or atomic_load(network, "delegated") > 0
            atomic_swap(network, "locked", 0)
            if until_done and not still_awaited:
                return ALL_DONE
            if not still_awaited or network.quiet_for > 2 * WAKE_EARLY or clock() > deadline:
                break
        if turn >= _TURNS_BEFORE_YIELDING:
            call_named("sched_yield", ())
    return changed


@kernel
def read_flag(address: int) -> int:
    """An int64 that another thread sets. After a plain read, ARM might not yet show what that thread wrote before."""
    return atomic_load(counter_at(address), "value")


@inline
def queue(network: Any, address: int) -> None:
    """Have the next poll begin this program. It needs no lock, so the caller never waits for the worker's poll."""
    program = program_at(address)
    program.position = 0
    program.state = QUEUED
    program.next = atomic_swap(network, "queued", 0)
    atomic_swap(network, "queued", address)
    atomic_add(network, "delegated", program.delegated)


@inline
def _tick(network: Any) -> float:
    """Bring the clock of a polled link up to date. Return the time."""
    now = clock()
    if network.attended:
        network.attended_for += now - network.ticked
    network.ticked = now
    return now


@inline
def _take_queued(network: Any) -> None:
    """Step 2. The queued programs are listed newest first, so their list is reversed on the way."""
    newest = atomic_swap(network, "queued", 0)
    oldest = 0
    while newest:
        program = program_at(newest)
        earlier = program.next
        program.next = oldest
        oldest = newest
        newest = earlier
    if not network.flying:
        network.flying = oldest
    elif oldest:
        last = program_at(network.flying)
        while last.next:
            last = program_at(last.next)
        last.next = oldest


@inline
def _advance_all(network: Any, deadline: float) -> int:
    """Step 3. Return 1 if any program has changed its state."""
    changed = 0
    quiet_for = math.inf
    previous = 0
    address = network.flying
    while address:
        program = program_at(address)
        following = program.next
        if program.state == QUEUED:
            program.began = program.booked = network.ticked
            changed = 1
        wait = _advance(network, program, deadline)
        if wait == _FINISHED:
            if previous:
                program_at(previous).next = following
            else:
                network.flying = following
            program.ended = clock()  # no tick, after which a newer message might be due and an older one not sent
            atomic_add(network, "delegated", -program.delegated)
            atomic_swap(program, "state", DONE)  # from now on, the caller may drop it
            changed = 1
        else:
            program.state = FLYING
            quiet_for = min(quiet_for, wait)
            previous = address
        address = following
    network.quiet_for = quiet_for if network.flying else 0.0
    return changed


@inline
def _advance(network: Any, program: Any, deadline: float) -> float:
    """Take a program's steps until one has to wait. Return for how many seconds (0 if unknown), or `_FINISHED`.

    After the ``deadline``, a work waits for the next poll.
    """
    scratch = network.scratch
    while program.position < program.length and not program.given_up:
        step = integers_at(program.steps + program.position * STEP_WORDS * WORD)
        kind = step[0]
        error = 0
        if kind == COPY:
            call_kernel(step[1], (step[2], step[3]))
        elif kind == START:
            error = call_c(step[1], (step[2],))
        elif kind == REDUCE:
            error = call_c(step[1], (step[2], step[3], step[4], step[5], step[6], step[7], step[8]))
        elif kind == TEST:
            error = call_c(step[1], (step[2], scratch, scratch + WORD))
            if not error and not int32s_at(scratch)[0]:
                return 0.0
        elif kind == POSTED:
            program.posted = _tick(network)
        elif kind == PYTHON:
            if call_python(step[1], ()):
                return 0.0
        elif kind == COMPUTE:
            if clock() > deadline:
                return 0.0
            run_part(step[1], 0, 0)
        elif kind == HAND_OUT:
            if clock() > deadline:
                return 0.0
            call_kernel(step[1], (step[2], step[3], step[4], step[5], 0, 0))
        elif kind == JOIN:
            if not call_kernel(step[1], (step[2], step[3], step[4])):
                return 0.0
        elif kind == ADD:
            parts = parts_at(step[1])
            for n in range(step[3]):
                total = doubles_at(step[2])[n]
                for part in range(parts.count):
                    total += doubles_at(parts.results)[part * MOST_RESULTS + n]
                doubles_at(step[2])[n] = total
        elif kind == BOOK:
            now = clock()
            doubles_at(step[1])[0] += now - program.booked
            program.booked = now
        elif kind == IF_AGREED:
            if program_at(step[1]).state != DONE:
                return math.inf  # that program says how long it has to wait
            values = doubles_at(step[2])
            if values[0] or values[1] != -values[2]:
                break
        else:  # CALL or UNTIL
            run_call(step[1], 0, 0, scratch)
            if kind == UNTIL and doubles_at(scratch)[0] > 0:
                return doubles_at(scratch)[0]
        if error:
            call_python(network.on_error, (error,))
        program.position += 1
    return _FINISHED
