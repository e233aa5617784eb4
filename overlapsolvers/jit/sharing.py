"""How ranks that share a cache share the compiling.

A rank holds a kernel's file lock while it compiles, and the others then load its code. As all ranks run the same
program, they would all wait at the same kernel. So where several kernels are known to be needed, `in_any_order` lets
each rank take the first that is free.

The locks only save time: where they are missing, or local to a host, several ranks write the same file. No rank waits
for another's message while it holds one.
"""

from __future__ import annotations

import contextlib
import fcntl
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_may_wait = ContextVar("may_wait", default=True)


class _TakenError(Exception):
    """Another rank is compiling this kernel."""


def in_any_order(prepare: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """``[prepare(item) for item in items]``, where ``prepare`` may compile, and can be broken off and called again.

    An item whose kernel another rank is compiling is put off until the others are done.
    """
    ready = {}
    token = _may_wait.set(False)
    try:
        for n, item in enumerate(items):
            with contextlib.suppress(_TakenError):
                ready[n] = prepare(item)
    finally:
        _may_wait.reset(token)
    return [ready[n] if n in ready else prepare(item) for n, item in enumerate(items)]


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
