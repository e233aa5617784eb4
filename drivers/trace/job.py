"""`run`: a script under the tracer, on one rank. This is the way in for any program that wants a `Trace`."""

from __future__ import annotations

import atexit
import builtins
import functools
import importlib
import os
import sys
import threading
import traceback
import types
from collections.abc import Callable, Sequence
from importlib.machinery import PathFinder, SourceFileLoader
from time import perf_counter
from typing import Any, NoReturn

from ..common import leftovers
from . import clocks, imports
from .recorder import MOST_CALLS, MOST_CALLS_IN_ALL, Recorder
from .records import Trace

STUCK_SECONDS = 10.0
GRACE = 0.5
"""The seconds for which a rank with an uncaught error waits for the others to end, before it aborts them."""


def run(
    recorder: Recorder,
    arguments: Sequence[str],
    deliver: Callable[[Trace], object],
    *,
    stuck: float = STUCK_SECONDS,
    may_start: Callable[[], bool] = lambda: True,
) -> NoReturn:
    """Run the recorder's script as ``__main__``, with ``sys.argv = arguments``, and exit as it does.

    Rank 0 calls ``deliver(trace)`` as Python exits, unless a rank has had an uncaught error. If the job is ``stuck``
    for so many seconds, it calls that from another thread, and aborts the job. Rank 0 asks ``may_start()`` once MPI
    has started.
    """
    job = _Job(recorder, deliver, stuck, may_start)
    atexit.register(job.at_exit)  # so it comes after the script's threads, and after its own handlers
    hooks = {
        "mpi4py.MPI": imports.importing_mpi(job.start),
        "overlapsolvers.runtime.event_log": imports.importing_library(job.follower),
    }
    if imported := set(hooks) & set(sys.modules):
        raise RuntimeError(f"the tracer must start before {min(imported)} is imported")
    sys.meta_path.insert(0, imports.Hooks(hooks))

    script = recorder.script
    main = types.ModuleType("__main__")
    loader = SourceFileLoader("__main__", script)
    vars(main).update(__file__=script, __loader__=loader, __builtins__=builtins, __cached__=None)
    sys.modules["__main__"], sys.argv[:] = main, arguments
    folder = os.path.dirname(os.path.realpath(script))
    if not sys.flags.safe_path:
        sys.path[0] = folder
    elif PathFinder.find_spec("drivers", [folder]):  # then -P was only the way to reach ours
        sys.path.insert(0, folder)
    try:
        exec(compile(loader.get_data(script), script, "exec", dont_inherit=True), vars(main))
    except SystemExit as stop:
        job.status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        lines = [line for frame, line in traceback.walk_tb(stop.__traceback__) if frame.f_code.co_filename == script]
        job.left_at = f"{os.path.basename(script)}:{lines[-1]}"
        raise
    except BaseException as error:
        job.status = 130 if isinstance(error, KeyboardInterrupt) else 1
        job.failed, job.agreed = True, getattr(error, "_agreed", 0)  # the error would keep the script's objects alive
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # without this frame
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        job.start_if_never_started()
    sys.exit(job.status)


class _Job:
    """Starts the tracer when MPI starts, and stops it before MPI ends."""

    def __init__(
        self, recorder: Recorder, deliver: Callable[[Trace], object], stuck: float, may_start: Callable[[], bool]
    ) -> None:
        self._recorder, self._deliver, self._stuck, self._may_start = recorder, deliver, stuck, may_start
        self._process = os.getpid()
        self._began = perf_counter()
        self._comm: Any = None
        self._trace: Trace | None = None
        self._must_finalize = False
        self.status = 0
        self.left_at = ""
        """The script's line, if this rank has called ``sys.exit``."""
        self.failed = False
        self.agreed = 0
        """On how many ranks this library has raised the uncaught error."""

    def follower(self, comm: Any) -> Any:
        from .library import LibraryFollower

        return LibraryFollower(self._recorder, comm)

    def start(self, watched: bool) -> None:
        from mpi4py import MPI

        from . import communicators, watchdog, wrappers

        recorder = self._recorder
        comm = self._comm = MPI.COMM_WORLD.Dup()
        if not comm.bcast(comm.rank == 0 and self._may_start()):
            sys.exit(2)
        recorder.trace.watched = all(comm.allgather(watched))
        recorder.room = min(MOST_CALLS, MOST_CALLS_IN_ALL // comm.size)
        leftovers.remove_own()  # now, as the job may yet be aborted
        communicators.prepare()
        wrappers.install(recorder)
        # Finalize begins by deleting the attributes of COMM_SELF, whoever calls it.
        MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: self._stop()), None)
        os.register_at_fork(after_in_child=functools.partial(setattr, recorder, "on", False))
        self._first_moment = clocks.common_moment(comm, MPI.Get_processor_name())
        self._watchdog = None
        if recorder.trace.watched:
            self._watchdog = watchdog.Watchdog(recorder, comm, self._stuck, self._deliver)
        recorder.trace.start, recorder.on = perf_counter(), True

    def _stop(self) -> None:
        """Wait for all ranks to end, and gather their notes. After an error, end them."""
        if not self._recorder.on:
            return
        self._recorder.close()
        from mpi4py import MPI
        from mpi4py.run import set_abort_status

        from . import watchdog

        watchdog.flush()
        # An error that this library has raised on all ranks leaves each of them to end by itself.
        alone = self.failed and self.agreed != self._comm.size
        if not self._await_the_others(alone):
            self._must_finalize = False
            set_abort_status(self.status)  # which aborts once Python has closed its files
            return
        MPI.pickle.__init__()  # type: ignore[misc]  # the script may have changed how mpi4py pickles
        # Not allreduce: a rank that is in Finalize has lost mpi4py's copy of the communicator, and the others have not.
        if any(self._comm.allgather(self.failed)):
            return
        moments = self._comm.gather((self._first_moment, clocks.common_moment(self._comm, MPI.Get_processor_name())))
        ranks = self._comm.gather(self._recorder.trace)
        if ranks and moments:
            clocks.set_clocks(ranks, moments)
            self._trace = Trace(ranks, [])

    def _await_the_others(self, alone: bool) -> bool:
        """Return whether they have all ended. A rank that has failed ``alone`` waits only for a moment."""
        if not self._watchdog:
            return not alone
        self._watchdog.end(self.status, traceback.format_exc() if sys.exception() else "")
        if alone and self._comm.size > 1:
            return self._watchdog.all_ended.wait(GRACE)
        # The others may be stuck where no watchdog can see it. But they may as well be saving results, so they go on.
        seconds = min(2 * self._stuck, threading.TIMEOUT_MAX)
        if self.left_at and not self._watchdog.all_ended.wait(seconds):
            print(
                f"Rank {self._comm.rank} exited with status {self.status} at {self.left_at}, {seconds:g} s ago. Others "
                "still run: if they wait for it in a loop or in a call that is not traced, the job will never end.",
                file=sys.__stderr__,
                flush=True,
            )
        return self._watchdog.all_ended.wait()

    def start_if_never_started(self) -> None:
        """A script that has not started MPI has only computed, or has left early. Other ranks may be waiting for it."""
        if self._comm is None and os.getpid() == self._process:
            seconds = perf_counter() - self._began
            MPI = importlib.import_module("mpi4py.MPI")
            if not MPI.Is_initialized():  # the script has asked to start it itself
                self._must_finalize = True
                MPI.Init()
            self._recorder.trace.start -= seconds

    def at_exit(self) -> None:
        self._stop()
        if self._must_finalize:
            sys.modules["mpi4py.MPI"].Finalize()
        if self._trace and os.getpid() == self._process:
            self._deliver(self._trace)
