"""A thread on each rank that finds when the job has ended, or is stuck.

A rank is *quiet* if it has ended, or if each of its threads waits, in MPI or for another thread. Only then does its
watchdog call MPI, which would otherwise move the script's messages while it computes. It sends a snapshot to rank 0,
which answers when it has one from every rank. So a rank that computes, for however long, holds up any verdict.
"""

from __future__ import annotations

import _thread
import contextlib
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from types import FrameType, FunctionType
from typing import Any

from mpi4py import MPI

from . import communicators, sizes, stuck
from .polls import idle_loops
from .recorder import LIBRARY, TRACER, Recorder, Thread
from .records import MAIN, Call, Trace
from .stuck import Snapshot

TICK = 0.05
"""The seconds between two looks at a rank that waits. One that computes is disturbed less often."""
STUCK_STATUS = 1

_DRIVERS = Path(TRACER).parent
_AGAIN, _ENDED, _STUCK = b"a", b"e", b"s"
_WAITS_FOR_A_THREAD = {
    "threading": ("wait", "join", "_wait_for_tstate_lock", "_shutdown"),
    "concurrent.futures.thread": ("_worker",),
}


def flush() -> None:
    """Pass on what the script has printed."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):  # the script may have closed or replaced it
            stream.flush()


def _is_idle(frame: FrameType, thread: threading.Thread | None) -> bool:
    """Whether a thread that is not in MPI will do nothing until another wakes it."""
    if thread and (thread.name.startswith("overlapsolvers-") or type(thread).__module__.startswith("tqdm")):
        return True  # this library's helpers only serve their caller, and tqdm's thread only draws
    waits = frame.f_code.co_name in _WAITS_FOR_A_THREAD.get(frame.f_globals.get("__name__", ""), ())
    return waits and frame.f_locals.get("timeout") in (None, -1)


def _handles_signals() -> bool:
    """Whether the script does. A driver that stands on the tracer may have handlers too, but those wake nothing."""
    for handler in map(signal.getsignal, signal.valid_signals()):
        is_ours = isinstance(handler, FunctionType) and Path(handler.__code__.co_filename).is_relative_to(_DRIVERS)
        if callable(handler) and handler is not signal.default_int_handler and not is_ours:
            return True
    return False


def _waits_in(thread: Thread, frame: FrameType, seconds: float) -> Call | None:
    """The call, idle loop or transfer in which a thread waits for other ranks, given its innermost frame.

    A loop may be asleep with its message there. So it counts only if it polls three times in so many ``seconds``.
    """
    innermost, call, loop, poll = frame, thread.call, thread.idle_loop, thread.fruitless
    while (file := frame.f_code.co_filename).startswith((TRACER, "<")) and frame.f_back:
        if file == sizes.__file__:  # it is pickling
            return None
        frame = frame.f_back
    if loop and poll and file == loop.place.file and frame.f_lineno in idle_loops(file)[loop.place].lines:
        return loop if time.perf_counter() - poll.stop < seconds / 3 else None
    if call and innermost.f_code.co_filename.startswith(TRACER):  # and not in the script's own reduction
        return call
    return thread.library_wait if innermost.f_code.co_filename.startswith(LIBRARY) else None


class Watchdog:
    """Calls ``deliver`` on rank 0 and aborts the job, if that is stuck for ``seconds``."""

    def __init__(
        self, recorder: Recorder, comm: MPI.Intracomm, seconds: float, deliver: Callable[[Trace], object]
    ) -> None:
        self._recorder, self._comm, self._seconds, self._deliver = recorder, comm, seconds, deliver
        self._status: int | None = None
        self._error = ""
        self._ended, self.all_ended = threading.Event(), threading.Event()
        self._changes, self._was_quiet = 0, False
        self._waits: list[Call] = []
        _thread.start_new_thread(self._watch, ())  # which `threading` does not list, so the script cannot join it

    def end(self, status: int, error: str) -> None:
        """Say that this rank has ended. ``all_ended`` is set once the others have too."""
        self._error, self._status = error, status
        self._ended.set()

    def _is_quiet(self) -> bool:
        """Look at the rank's threads. It is quiet if they all wait just as they did at the last look."""
        recorder = self._recorder
        threads = {thread.ident: thread for thread in threading.enumerate()}
        waits, computing = [], False
        frames = {} if self._ended.is_set() else sys._current_frames()
        frames.pop(threading.get_ident(), None)
        for ident, frame in frames.items():
            thread = recorder.threads.get(ident)
            call = _waits_in(thread, frame, self._seconds) if thread else None
            if thread and thread.number == MAIN and call in (None, thread.idle_loop) and _handles_signals():
                computing = True  # it is in no blocking call of MPI, so a signal's handler may yet wake it
            # A call may also wait for a process of another job, of which nothing is known.
            if call and call.awaits and all(min(each.comm.members) >= 0 for each in call.awaits):
                waits.append(call)
            elif not _is_idle(frame, threads.get(ident)):
                computing = True
                recorder.trace.threaded |= ident != threading.main_thread().ident
        unchanged = waits == self._waits and not computing and bool(waits or not frames)
        if not unchanged:
            self._changes += 1
        self._waits, self._was_quiet = waits, unchanged
        return unchanged

    def _await(self, ready: Callable[[], Any]) -> Any:
        """Poll while the rank is quiet, until there is an answer. MPI may need several polls to take one in."""
        while True:
            if self._ended.is_set():
                time.sleep(TICK / 10)
            else:
                self._ended.wait(TICK if self._was_quiet else 5 * TICK)
            if self._is_quiet() and (answer := ready() or ready() or ready()):
                return answer

    def _snapshot(self) -> Snapshot:
        recorder = self._recorder
        in_flight = [operation for ticket in recorder.all_tickets() for operation in ticket.operations]
        in_flight += [operation for call in self._waits for operation in call.awaits]
        comms = {comm.key: comm for ref in communicators.in_use.valuerefs() if (comm := ref())}
        nbytes = [sums.most_bytes for sums in recorder.all_sums()] + [operation.nbytes for operation in in_flight]
        return Snapshot(self._changes, self._status, self._error, self._waits, in_flight, comms, max(nbytes, default=0))

    def _watch(self) -> None:
        self._recorder.threads[threading.get_ident()] = Thread(-1)  # which takes no row of the timeline
        verdict = self._follow() if self._comm.rank else self._lead()
        if verdict == _ENDED:
            self.all_ended.set()

    def _follow(self) -> bytearray:
        verdict = bytearray(_AGAIN)
        while verdict == _AGAIN:
            requests = [self._comm.Isend(pickle.dumps(self._await(self._snapshot)), 0), self._comm.Irecv(verdict, 0)]
            self._await(lambda: MPI.Request.Testall(requests))  # noqa: B023
        if verdict == _STUCK:
            flush()
        return verdict

    def _lead(self) -> bytes:
        last, waited, then = None, 0.0, time.monotonic()
        while True:
            job = self._collect()
            now, state = time.monotonic(), [(rank.changes, rank.status) for rank in job]
            waited = waited + min(now - then, 10 * TICK) if state == last else 0.0  # a suspended job is not waiting
            last, then = state, now
            if all(rank.status is not None for rank in job):
                self._tell(_ENDED)
                return _ENDED
            if waited > 0 and waited >= stuck.patience(job, self._seconds):
                self._tell(_STUCK)
                flush()
                try:
                    self._deliver(Trace([], stuck.halts(job)))
                    time.sleep(4 * TICK)  # the launcher drops any output that it has not passed on
                finally:
                    # On any other communicator, MPICH's ranks exit one by one, and race the launcher for the status.
                    MPI.COMM_WORLD.Abort(next((rank.status for rank in job if rank.status), STUCK_STATUS))
            self._tell(_AGAIN)

    def _collect(self) -> list[Snapshot]:
        """A snapshot from every rank."""
        others: dict[int, Snapshot] = {}
        status = MPI.Status()

        def all_have_come() -> bool:
            while self._comm.Iprobe(tag=0, status=status):
                self._comm.Recv(data := bytearray(status.count), status.source, 0)
                others[status.source] = pickle.loads(data)
            return len(others) == self._comm.size - 1

        self._await(all_have_come)
        return [self._snapshot(), *(others[rank] for rank in sorted(others))]

    def _tell(self, verdict: bytes) -> None:
        for rank in range(1, self._comm.size):
            self._comm.Send(verdict, rank)
