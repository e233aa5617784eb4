"""How ranks that share a cache share the compiling.

A rank holds a kernel's file lock while it compiles, and the others then load its code. As all ranks run the same
program, they would all wait at the same kernel. So where several kernels are known to be needed, `in_any_order` lets
each rank take the first that is free. And a rank that would still wait does what has been left for `meanwhile`.

The locks only save time: where they are missing, or local to a host, several ranks write the same file. No rank waits
for another's message while it holds one.
"""

from __future__ import annotations

import contextlib
import fcntl
import queue
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_may_wait = ContextVar("may_wait", default=True)
_chores: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()


class _TakenError(Exception):
    """Another rank is compiling this kernel."""


def in_any_order(prepare: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """``[prepare(item) for item in items]``, where ``prepare`` may compile, and can be broken off and called again.

    An item whose kernel another rank is compiling is put off until the others are done.
    """
    ready: dict[int, Result] = {}
    while True:
        for n, item in enumerate(items):
            if n not in ready:
                with _unless_taken():
                    ready[n] = prepare(item)
        if len(ready) == len(items) or not _did_a_chore():
            return [ready[n] if n in ready else prepare(item) for n, item in enumerate(items)]


def meanwhile(chore: Callable[[], object]) -> None:
    """Leave a function that compiles some small kernel, to be called if ever this rank would wait for another."""
    _chores.put(chore)


def _did_a_chore() -> bool:
    if not _may_wait.get():  # an outer `in_any_order` has more pressing things to do
        return False
    try:
        chore = _chores.get_nowait()
    except queue.Empty:
        return False
    with _unless_taken():
        chore()
    return True


@contextlib.contextmanager
def _unless_taken() -> Iterator[None]:
    """Leave the block where it would wait for another rank's compiling."""
    token = _may_wait.set(False)
    try:
        with contextlib.suppress(_TakenError):
            yield
    finally:
        _may_wait.reset(token)


@contextlib.contextmanager
def claimed(lock_file: Path) -> Iterator[None]:
    """Hold a kernel's lock, or go on without it if the file system has none."""
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(open(lock_file, "a+"))
            fcntl.flock(file, fcntl.LOCK_EX if _may_wait.get() else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _TakenError from None
        except OSError:
            pass
        stack.callback(_may_wait.reset, _may_wait.set(True))  # for any kernel that it calls: numba is never broken off
        yield
