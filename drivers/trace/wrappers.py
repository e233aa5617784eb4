"""Wrapping mpi4py's methods, so that each call is told to a `Recorder`.

The methods are replaced inside mpi4py's own classes. So the script's communicators and requests are the objects that
they would be anyway, whoever made them, and ``isinstance``, subclasses, pickling and C extensions see no difference.
"""

from __future__ import annotations

import ctypes
import functools
import gc
import inspect
import sys
import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any

from mpi4py import MPI

from .methods import TracedMethod, traced_methods
from .recorder import LIBRARY, TRACER, Recorder
from .sizes import measuring_pickles
from .synchronous import SYNCHRONOUS


def install(recorder: Recorder) -> None:
    """Wrap the methods, for the rest of the process. MPI must have started."""
    for method in traced_methods(recorder):
        original = vars(method.cls)[method.name]
        if isinstance(original, classmethod):
            _replace(method.cls, method.name, classmethod(_traced(method, original.__func__)))
        else:
            _replace(method.cls, method.name, _traced(method, original))
    _replace(MPI.Pickle, "__init__", measuring_pickles(recorder))
    MPI.pickle.__init__(None, None, MPI.pickle.PROTOCOL, MPI.pickle.THRESHOLD)  # type: ignore[misc]
    # Futures, events and queues all wait on a Condition. In _shutdown, Python waits for the threads that are left.
    for owner, name in ((threading.Condition, "wait"), (threading.Thread, "join"), (threading, "_shutdown")):
        setattr(owner, name, _noting_main_waits(recorder, getattr(owner, name)))


def _replace(cls: type, name: str, value: Any) -> None:
    """Set an attribute of a compiled class, which ``setattr`` refuses. Python must then be told to drop its caches."""
    (attributes,) = gc.get_referents(cls.__dict__)
    attributes[name] = value
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))


def _traced(method: TracedMethod, original: Callable[..., Any]) -> Callable[..., Any]:
    """The function that takes a method's place."""
    recorder, name, polls, before, after = method.recorder, method.name, method.polls, method.before, method.after
    stand_in = SYNCHRONOUS.get(name, original) if recorder.synchronous else original
    parameters = inspect.signature(original).parameters
    names = list(parameters)
    defaults = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
    status = names[-1] if names[-1] in ("status", "statuses") else None

    @functools.wraps(original)
    def traced(*args: Any, **kwargs: Any) -> Any:
        start, caller = perf_counter(), sys._getframe().f_back
        thread, sums, function = recorder.thread(), None, stand_in
        if recorder.on and caller and not thread.call:
            sums = thread.sums_by_instruction.get((id(caller.f_code), caller.f_lasti, name))
            if sums is None:
                file = caller.f_code.co_filename
                by_library = file.startswith(LIBRARY) and not recorder.is_scripts(file)
                # This library's requests are noted as its transfers, in library.py.
                if not file.startswith(TRACER) and (method.blocks or not by_library):
                    sums, function = recorder.sums_at(thread, caller, name), original if by_library else stand_in
        try:
            if sums is None:
                return original(*args, **kwargs)
            call = recorder.enter(thread, sums, start, polls)
            given = defaults.copy()
            given.update(zip(names, args), **kwargs)  # noqa: B905  # strict=False is slow
            try:
                if before:
                    before(method, call, given)
            except Exception:  # the arguments are bad, and mpi4py is left to say so in its own words
                given, function = {}, original
            if status and given.get(status) is not None:
                if len(args) == len(names):
                    args = (*args[:-1], given[status])
                else:
                    kwargs[status] = given[status]
            result = function(*args, **kwargs)
            if after and given:
                after(method, call, given, result)
            return result
        except BaseException as error:
            if sums and thread.call:
                thread.call.posts = thread.call.awaits = thread.call.missed = ()
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # leave this frame out
            raise
        finally:
            if sums and thread.call:
                recorder.leave(thread, sums, start, polls)

    return traced


def _noting_main_waits(recorder: Recorder, wait: Callable[..., Any]) -> Callable[..., Any]:
    """A way to wait for another thread, which tells the recorder while the main thread is in it."""

    @functools.wraps(wait)
    def noted(*args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != threading.main_thread().ident or recorder.thread().call:
            return wait(*args, **kwargs)
        recorder.main_waits_since = perf_counter()
        try:
            return wait(*args, **kwargs)
        finally:
            recorder.main_waits_since = None

    return noted
