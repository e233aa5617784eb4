"""An error in a function of the user's, which may come on one rank alone, and must reach them all.

The ranks meet after the function. But it may itself call the library, and so the others may be waiting inside such a
call for the rank that has failed. That call starts with an `Agreement` too, which then fails. So:

1. After the function, each rank says whether it knows of trouble. If all say no, that is all.
2. Otherwise they repeat that until all say yes. In each round, a call inside the function raises on the ranks that are
   still in one, which brings them here.
3. The cause is the error of the rank that came first. Every rank raises it.

The others may also be inside an MPI call of the user's own, and never come. So a rank that has failed waits only so
long. It then raises alone, which breaks the runtime, and ends the job unless the program catches it.
"""

from __future__ import annotations

import pickle
import time
from typing import NamedTuple

from .context import Context
from .transfers import Agreement

PATIENCE = 30.0
"""The seconds for which a rank that has failed waits for the others to end their function."""


class _Report(NamedTuple):
    """A rank's error, as the others get it."""

    rounds: int
    """How many that rank has waited."""
    kind: str
    text: str
    pickled: bytes | None


class raised_on_all_ranks:
    """A block that calls the user's function ``name``. If any rank raises in it, all raise that error. Collective.

    It is not made of a generator, which would turn another rank's ``StopIteration`` into a ``RuntimeError``.
    """

    def __init__(self, context: Context, name: str) -> None:
        self._context, self._name = context, name

    def __enter__(self) -> None:
        self._checks = self._context._checks

    def __exit__(self, kind: object, failure: BaseException | None, traceback: object) -> None:
        context, name = self._context, self._name
        if failure is not None and (context.broken or not isinstance(failure, Exception | SystemExit)):
            return
        if context.size == 1:
            if failure is not None:
                context.agreed(failure)
            return
        with context:
            trouble, rounds = failure is not None, 0
            while not _is_reached(context, Agreement({"call": name, "trouble": trouble}), failure):  # 1, 2
                trouble, rounds = True, rounds + 1
            if trouble:
                context._checks = self._checks  # as the ranks have got unequally far
                _raise_the_first(context, name, failure, rounds)  # 3


def _is_reached(context: Context, agreement: Agreement, failure: BaseException | None) -> bool:
    """One round: whether all ranks are here, and say the same."""
    context.engine.start_along(agreement)
    deadline = time.monotonic() + PATIENCE
    while failure is not None and not agreement.program.done():
        if time.monotonic() > deadline:
            failure._agreed = False  # type: ignore[attr-defined]
            raise failure
        context.engine.post(agreement)
        time.sleep(1e-4)
    try:
        context.settle(agreement)
    except Exception as error:
        if not getattr(error, "_agreed", False):
            raise
        return False
    return True


def _raise_the_first(context: Context, name: str, failure: BaseException | None, rounds: int) -> None:
    """If any rank has a failure. The class is the same on all, so that all take the same ``except`` clause."""
    mine = None if failure is None else _Report(rounds, type(failure).__qualname__, repr(failure), _pickled(failure))
    reports: list[_Report | None] = context.comm.allgather(mine)
    if not any(reports):  # the functions have caught their errors
        return
    first = max(filter(None, reports), key=lambda report: report.rounds)
    rank = reports.index(first)
    is_alike = [bool(each and each.rounds == first.rounds and each.kind == first.kind) for each in reports]
    if failure is not None and is_alike[context.rank] and (first.pickled or all(is_alike)):
        raise context.agreed(failure)
    if not first.pickled:
        raise context.agreed(RuntimeError(f"{name} raised {first.text} on rank {rank}")) from failure
    copy = pickle.loads(first.pickled)
    copy.add_note(f"{name} raised this on rank {rank}")
    raise context.agreed(copy) from None


def _pickled(error: BaseException) -> bytes | None:
    """None for an error that cannot travel, such as one whose class is defined in a function."""
    try:
        pickle.loads(pickled := pickle.dumps(error))
    except Exception:
        return None
    return pickled
