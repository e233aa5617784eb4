"""How threads wait, wake each other and take their parts of a work, without the GIL. ``team.py`` is the Python side.

A team has one *job* at a time, which is a work that has been cut into parts. The caller publishes it in the
`TeamRecord`, does its own parts, and waits until all are done. A helper spends its life inside `serve`.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from ...events import CALLER, WORKER
from ...jit.compiling import inline, kernel
from ...jit.foreign import call_kernel, call_named, clock
from ...jit.records import Record, atomic_add, atomic_load, atomic_swap, counter_at, doubles_at, integers_at, viewer
from .network_kernels import CALLERS_PATIENCE, WAKE_EARLY, network_at, queue
from .parts_kernels import parts_at, run_part

NO_PART = -1

_FOR_EVER = -1.0
_SPIN_TURNS = 1000  # of under a microsecond each, after which a thread looks whether it should still spin
_SHORTEST_NAP = 50e-6  # seconds between the polls of a worker on a shared core
_LONGEST_NAP = 2e-3


class ThreadRecord(Record):
    """What the others tell one thread, and know of it."""

    _fields_ = (
        ("signals", ctypes.c_int64),  # how often it has been told to look for news. It spins on this.
        ("asleep", ctypes.c_int64),  # whether it waits for its lock, which a signal then releases
        ("lock", ctypes.c_int64),  # one of Python's C API, which needs no GIL
        ("part", ctypes.c_int64),  # the part of the job that it must do, or NO_PART
        ("parts_done", ctypes.c_int64),  # in all its life
        ("busy", ctypes.c_int64),  # whether it may be using the job or the network
        ("stop", ctypes.c_int64),
        ("lingers", ctypes.c_int64),  # whether it yields for a while before it sleeps, as an idle core wakes slowly
        ("padding", ctypes.c_int64 * 8),  # so that no two threads share a cache line
    )


class TeamRecord(Record):
    """What all threads share."""

    _fields_ = (
        ("threads", ctypes.c_int64),  # the address of their records
        ("network", ctypes.c_int64),  # the address of the `NetworkRecord`
        ("poll", ctypes.c_int64),  # and that of the kernel `poll`
        ("spins", ctypes.c_int64),  # whether each thread has a core to itself
        ("in_a_call", ctypes.c_int64),  # between public calls, helpers always sleep
        ("caller_waits", ctypes.c_int64),  # whether the caller has nothing to do but wait for the worker
        ("giving_up", ctypes.c_int64),  # whether a thread has failed, so that all must leave the job and the network
        ("job", ctypes.c_int64),  # the address of a `PartsRecord`
        ("times", ctypes.c_int64),  # that of each part's thread, start and stop, for a timeline; or 0
        ("unclaimed", ctypes.c_int64),  # how many parts are in the queue, if it is positive
        ("parts_done", ctypes.c_int64),  # of this job
    )


_team_at = viewer(TeamRecord)
_thread_at = viewer(ThreadRecord)
_THREAD_BYTES = ctypes.sizeof(ThreadRecord)


# Signals. One is never lost, but may be old, so a thread that wakes looks why.


@inline
def _thread(team: Any, number: int) -> Any:
    return _thread_at(team.threads + number * _THREAD_BYTES)


@inline
def _signal(thread: Any) -> None:
    """Wake a thread, or make its next wait return at once."""
    atomic_add(thread, "signals", 1)
    if atomic_swap(thread, "asleep", 0):
        call_named("PyThread_release_lock", (thread.lock,))


@inline
def _sleep(me: Any, seen: int, seconds: float) -> None:
    """Sleep until more signals have come than the ``seen`` ones, or the time is up.

    The thread's lock is held already, so acquiring it blocks until `_signal` releases it.
    """
    atomic_swap(me, "asleep", 1)
    no_news = atomic_load(me, "signals") == seen
    microseconds = -1 if seconds == _FOR_EVER else np.int64(1e6 * seconds)
    woken = no_news and call_named("PyThread_acquire_lock_timed", (me.lock, microseconds, 0)) == 1
    if not woken and not atomic_swap(me, "asleep", 0):  # a signal has just found us asleep, and releases the lock
        call_named("PyThread_acquire_lock_timed", (me.lock, -1, 0))


@inline
def _spin(me: Any, seen: int, turns: int) -> None:
    """Wait for the same without sleeping, but for at most so many turns."""
    for _ in range(turns):
        if atomic_load(me, "signals") != seen:
            return
        call_named("sched_yield", ())


# Parts.


@inline
def _claim(team: Any) -> int:
    """Take the next part from the queue, or get `NO_PART`. No two threads get the same."""
    left = atomic_add(team, "unclaimed", -1)
    return parts_at(team.job).count - left if left > 0 else NO_PART


@inline
def _do_part(team: Any, part: int, thread: int) -> None:
    """Do one part of the job, with the thread's number as its slot. Whoever finishes the last tells the caller."""
    count = parts_at(team.job).count
    began = clock()
    run_part(team.job, part, thread)
    if team.times:
        times = doubles_at(team.times)
        times[3 * part] = thread
        times[3 * part + 1] = began
        times[3 * part + 2] = clock()
    atomic_add(_thread(team, thread), "parts_done", 1)
    was_last = atomic_add(team, "parts_done", 1) == count - 1  # from now on, the job may be gone
    if was_last or (thread == WORKER and atomic_load(team, "caller_waits")):
        _signal(_thread(team, CALLER))


# The helpers.


@kernel
def serve(address: int, thread: int) -> None:
    """A helper's main loop. The worker moves what it has been given before it computes."""
    team = _team_at(address)
    me = _thread(team, thread)
    while True:
        seen = atomic_load(me, "signals")
        if atomic_load(me, "stop"):
            return
        atomic_swap(me, "busy", 1)
        # Look for work first: a transfer that was started before that work is then sure to be seen too.
        has_part = atomic_load(me, "part") != NO_PART
        queue_has_parts = atomic_load(team, "unclaimed") > 0
        if thread == WORKER:
            _communicate(team, me)
        part = NO_PART
        if not atomic_load(team, "giving_up"):
            if has_part:
                part = atomic_swap(me, "part", NO_PART)
            elif queue_has_parts:
                part = _claim(team)
        if part != NO_PART:
            _do_part(team, part, thread)
            continue
        atomic_swap(me, "busy", 0)
        in_a_call = atomic_load(team, "in_a_call")
        if in_a_call and (team.spins or me.lingers):
            _spin(me, seen, _SPIN_TURNS)
        if not (in_a_call and team.spins):
            _sleep(me, seen, _FOR_EVER)


@inline
def _communicate(team: Any, me: Any) -> None:
    """On the worker: poll until all the transfers that it has been given are done.

    Between polls it spins if it has a core of its own, and otherwise sleeps, to leave the core to the caller.
    """
    network = network_at(team.network)
    began = clock()
    while atomic_load(network, "delegated") > 0 and not atomic_load(team, "giving_up"):
        seen = atomic_load(me, "signals")
        if call_kernel(team.poll, (team.network, 0, 0, 1)):
            _signal(_thread(team, CALLER))
        if atomic_load(network, "delegated") <= 0:
            return
        quiet_for = network.quiet_for
        caller_waits = atomic_load(team, "caller_waits")
        if team.spins or (caller_waits and quiet_for < 2 * WAKE_EARLY):  # a caller that waits leaves the core free
            _spin(me, seen, 1)
            continue
        if quiet_for:
            nap = quiet_for - WAKE_EARLY if caller_waits else quiet_for
        else:  # the longer it has waited, the less often it polls
            nap = min(max((clock() - began) / 2, _SHORTEST_NAP), _LONGEST_NAP)
        _sleep(me, seen, nap)


# The caller.


@kernel
def run_job(address: int, job: int, threads: int, thread_count: int, from_queue: int, times: int) -> int:
    """Publish a job to some threads, of which the caller is the first, and do the caller's parts.

    ``threads`` is the address of their numbers. The n-th in that list does part n, unless all take parts
    ``from_queue``. It returns 0, as a kernel that is called by its address must return an integer.
    """
    team = _team_at(address)
    team.job = job
    team.times = times
    team.parts_done = 0
    if from_queue:
        atomic_swap(team, "unclaimed", parts_at(job).count)
    for place in range(1, thread_count):
        helper = _thread(team, integers_at(threads)[place])
        if not from_queue:
            atomic_swap(helper, "part", place)
        _signal(helper)
    part = _claim(team) if from_queue else 0
    while part != NO_PART and not atomic_load(team, "giving_up"):
        _do_part(team, part, CALLER)
        part = _claim(team)
    return 0


@kernel
def wake(address: int, thread: int, program: int) -> None:
    """Signal a thread. If ``program`` is not 0, queue that on the network first."""
    team = _team_at(address)
    if program:
        queue(network_at(team.network), program)
    _signal(_thread(team, thread))


@kernel
def wait(address: int, counter: int, least: int) -> int:
    """Hold the caller until the int64 at the address ``counter`` is at least ``least``, and return 1.

    It returns 0 instead if a thread fails, or some time has passed.
    """
    team = _team_at(address)
    me = _thread(team, CALLER)
    deadline = clock() + CALLERS_PATIENCE
    while True:
        seen = atomic_load(me, "signals")
        if atomic_load(team, "giving_up"):
            return 0
        if atomic_load(counter_at(counter), "value") >= least:
            return 1
        if clock() > deadline:
            return 0
        if team.spins or me.lingers:
            _spin(me, seen, _SPIN_TURNS)
        if not team.spins:
            _sleep(me, seen, CALLERS_PATIENCE)
