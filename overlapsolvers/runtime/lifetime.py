"""How runtimes end: when they are closed or dropped, and when the process exits, fails or forks."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import weakref
from typing import Any

from . import interrupts
from .context import FORKED, Context
from .mpi import MPI

_open: dict[Context, weakref.finalize] = {}
"""The context of each open runtime, and what is called if that runtime is garbage-collected."""
_dropped: list[Context] = []
"""What is left of runtimes that were never closed. The garbage collector must not call MPI itself."""
_forked_from_a_job = False


def refuse_in_a_fork() -> None:
    """Raise in a process that was forked from one of several ranks."""
    if _forked_from_a_job:
        raise RuntimeError(FORKED)


def prepare(comm: MPI.Intracomm) -> None:
    """Make the process ready for a new runtime on ``comm``. Not collective."""
    _close_with_mpi()
    if comm.size > 1:
        _end_the_job_on_errors()
    _release_dropped()


def watch(runtime: object, context: Context) -> None:
    """See that a context's threads stop, and its MPI objects are freed, even if its runtime is never closed."""
    on_drop = _open[context] = weakref.finalize(runtime, _drop, context)
    on_drop.atexit = False


def close(context: Context) -> None:
    """Stop a context's threads and free its MPI objects, unless that has been done. Not collective."""
    with interrupts.held(context):
        if on_drop := _open.pop(context, None):
            on_drop.detach()
            context.engine.team.stop()
            _release(context)


def _drop(context: Context) -> None:
    """Stop the threads of a runtime that was garbage-collected, and leave its MPI objects for `_release`."""
    if _open.pop(context, None):
        context.engine.team.stop(wait=False)
        _dropped.append(context)


def _release_dropped() -> None:
    while _dropped:
        _release(_dropped.pop())


def _release(context: Context) -> None:
    """Mark a context as closed, and free its requests and its communicator if MPI still allows that."""
    context.closed = True
    if not context.broken and not MPI.Is_finalized():
        context.engine.network.mpi.free(everything=True)
        context.comm.Free()
        context.engine.private_comm.Free()


@functools.cache
def _close_with_mpi() -> None:
    """Close all runtimes at exit, or as ``MPI.Finalize`` begins, which deletes COMM_SELF's attributes."""

    def close_all(*_: Any) -> None:
        for context in _open.copy():
            if not context.depth:
                close(context)
        _release_dropped()

    atexit.register(close_all)
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=close_all), None)


@functools.cache
def _end_the_job_on_errors() -> None:
    """Have an error that the program does not catch end all ranks as this one exits, as ``python -m mpi4py`` does.

    They would otherwise wait for it for ever. After an error that all of them have raised, each ends by itself.
    """
    from mpi4py.run import set_abort_status

    report = sys.excepthook

    def report_and_abort(kind: Any, error: BaseException, traceback: Any) -> None:
        running = not (_forked_from_a_job or MPI.Is_finalized())
        if running and getattr(error, "_agreed", 0) != MPI.COMM_WORLD.size:
            set_abort_status(error)
        report(kind, error, traceback)

    sys.excepthook = report_and_abort


def _after_fork() -> None:
    """A forked child has none of the threads. Nor may it touch MPI, if its parent shares that with other ranks."""
    global _forked_from_a_job
    started = "mpi4py.MPI" in sys.modules and MPI.Is_initialized() and not MPI.Is_finalized()
    _forked_from_a_job = started and MPI.COMM_WORLD.size > 1
    for context in (*_open.copy(), *_dropped):
        context.engine.team.forget_threads()
        if _forked_from_a_job:
            context.broken = FORKED


os.register_at_fork(after_in_child=_after_fork)
