"""`Context`: what the library's own code holds of a `Runtime`, and the way to enter it.

Every public call has this form::

    with context_of(runtime) as context:              # one thread at a time, and Ctrl-C waits for the end
        with context.checking("Solver.solve") as same:
            ...                                       # check the arguments: if one rank raises, all do
            same["rtol"] = rtol                       # and these must be equal on all ranks
        ...                                           # the work, through context.engine

Whatever outlasts the call is changed inside that block.
"""

from __future__ import annotations

import builtins
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn, TypeVar

import numpy as np

from .. import errors
from . import interrupts
from .engine import Engine
from .mpi import MPI
from .native.transport.mpi import keep_for_ever
from .transfers import Agreement, Exchange, UserRequests

T = TypeVar("T")
Error = TypeVar("Error", bound=BaseException)

_INPUT_ERRORS = (ValueError, TypeError, OverflowError, OSError, MemoryError)
"""The errors that `Context.checking` passes on to the other ranks."""

_KEPT_AGREEMENTS = 64

PATIENCE = 3.0
"""The seconds for which a rank that has had Ctrl-C, or unchecked bad input, waits to hear the same of the others."""

FORKED = (
    "this process was forked from a rank of an MPI job, and so cannot use MPI: do the work on the ranks themselves, "
    "each with a Runtime(MPI.COMM_SELF), or start it without mpiexec"
)


class Context:
    """``with context:`` brackets a public call. Calls nest, and the outermost one puts the threads to rest.

    An error that leaves a call breaks a runtime of several ranks, as the others may be anywhere, unless
    it came from `checking` or `agreed`. Ctrl-C is held back meanwhile: see ``interrupts.py``.
    """

    def __init__(self, engine: Engine, check: bool) -> None:
        self.engine = engine
        self.cores = engine.team.cores
        self.check = check
        """Whether each outermost call spends a reduction on agreeing about its input."""
        self.comm = engine.comm
        self._checks = 0
        """How many blocks of checks the user's own calls have had."""
        self._agreements: dict[tuple[str, bool], Agreement] = {}
        """Recent ones, as making one takes several times as long as its reduction."""
        self.rank = self.comm.rank
        self.size = self.comm.size
        self.depth = 0
        """How many calls are under way, each inside the one before."""
        self._outermost = 1
        """The depth of a call that counts as the user's own."""
        self.closed = False
        self.broken = ""
        """Why the runtime can no longer be used; or empty if it can."""
        self.in_use: list[object] = []
        """The solvers that are in the middle of a solve, and their operators."""
        self._entered = threading.RLock()
        self._holds: list[interrupts.Hold | None] = []
        """For each call that is under way, the hold on Ctrl-C that it began, if it began one."""
        self._taken: list[Sequence[UserRequests]] = []
        """For each, the user's requests that it has taken from the worker, if it is inside `Runtime.progress`."""

    def __enter__(self) -> Context:
        hold = interrupts.begin(self)
        try:
            self._acquire()
        except BaseException:
            if hold:
                hold.end()
            raise
        self._holds.append(hold)
        self._taken.append(())
        self.depth += 1
        if self.engine.delegated:
            try:
                self._taken[-1] = self.engine.take_from_worker()
            except BaseException as error:
                self.__exit__(type(error), error, None)
                raise
        return self

    def _acquire(self) -> None:
        """Keep other threads out, or raise if the runtime cannot be used."""
        if not self._entered.acquire(blocking=False):
            raise RuntimeError("this Runtime is in use by another thread: give each thread its own")
        if self.closed or self.broken:
            self._entered.release()
            if self.closed:
                raise RuntimeError("this Runtime is closed")
            if self.broken == FORKED:
                raise RuntimeError(FORKED)
            raise RuntimeError(f"this Runtime is broken: a call failed part-way on rank {self.rank} ({self.broken})")

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            taken = self._taken.pop()
            if error is not None and not getattr(error, "_agreed", False):
                self._fail(error)
                return
            if error is not None:
                error._agreed = self.size  # type: ignore[attr-defined]  # how many ranks are raising it
            if self.outermost:
                self.engine.rest(failed=False)
                self.engine.network.mpi.free()  # requests that were dropped may hold the caller's arrays
            for requests in taken:
                self.engine.hand_back(requests)
        finally:
            self.depth -= 1
            hold = self._holds.pop()
            self._entered.release()
            try:
                if hold:
                    hold.end()
            except BaseException as interrupt:
                self._stop_together(interrupt)
                raise

    @property
    def outermost(self) -> bool:
        """Whether the user made the call that is under way."""
        return self.depth == self._outermost

    def _fail(self, error: BaseException) -> None:
        """Stop the threads after an error. A lone rank recovers if it can empty its network; any other stays broken."""
        network = self.engine.network
        self.broken = self.broken or repr(error)
        self.engine.rest(failed=True)
        if self.size == 1 and self.broken != interrupts.BROKEN_OFF and network.drain():
            self.engine.team.resume()
            self.broken = ""
        else:
            network.abandon()

    def _stop_together(self, interrupt: BaseException) -> None:
        """After Ctrl-C at the end of a call: break the runtime, unless all ranks have stopped there.

        The signal reaches them at different moments, and one that is in the next call would take our messages for its.
        """
        if self.size > 1 and not self.broken:
            self.broken = f"{interrupt!r} did not stop all ranks after the same call"
            if self._all_have_failed():
                self.broken = ""

    def safe_point(self) -> None:
        """Deliver a Ctrl-C that is being held, unless this call is part of another. Nothing may be in flight."""
        hold = self._holds[-1]
        if hold and hold.presses:
            with self.outside():
                pass

    @contextmanager
    def checking_inner_calls(self) -> Iterator[None]:
        """Have the calls that are made inside this one check and agree, as an outermost one does."""
        outermost = self._outermost
        self._outermost = self.depth + 1
        try:
            yield
        finally:
            self._outermost = outermost

    def outside(self) -> AbstractContextManager[None]:
        """Run the user's code in mid-call as if between calls: unpinned, open to Ctrl-C, and with its calls checked.

        A Ctrl-C that is being held is raised on entering.
        """
        return interrupts.UsersCode(self._at_rest())

    @contextmanager
    def _at_rest(self) -> Iterator[None]:
        self.engine.rest(failed=False)
        try:
            with self.checking_inner_calls():
                yield
        except BaseException as error:
            error._agreed = False  # type: ignore[attr-defined]  # the user's code may differ between ranks
            raise

    @staticmethod
    def agreed(error: Error) -> Error:
        """Mark an error that every rank is raising, with nothing in flight, so that it breaks nothing."""
        error._agreed = True  # type: ignore[attr-defined]
        return error

    @contextmanager
    def checking(self, name: str, *, agree: bool | None = None) -> Iterator[dict[str, Any]]:
        """A block that checks input, and must not communicate. If any rank raises in it, all raise the same error.

        Options put in the yielded dictionary must be equal on all ranks. The ranks agree on both at the end of the
        block, which is collective. By default only an outermost call pays for that, and only if the runtime checks;
        ``agree`` overrides both. ``name`` is the call's, for the error message.
        """
        same: dict[str, Any] = {"call": name}
        failure = None
        try:
            yield same
        except _INPUT_ERRORS as error:
            failure = error
        if self.outermost:
            self._checks += 1
        if agree is None:
            agree = self.check and self.outermost
        if agree and self.size > 1:
            agreement = self._agreement_on(same, failed=failure is not None)
            self.engine.move(agreement)
            self.settle(agreement, failure=failure)
        elif failure is not None:
            # The other ranks may not know, and have gone on. So this is not `agreed`, unless they fail too.
            local = _error(name, self.rank, _portable(failure))
            if self.size == 1 or (self.outermost and self._all_have_failed()):
                local = self.agreed(local)
            raise local from None

    def _agreement_on(self, same: dict[str, Any], *, failed: bool) -> Agreement:
        key = repr(same), failed
        if key not in self._agreements:
            if len(self._agreements) == _KEPT_AGREEMENTS:
                self._agreements.clear()
            self._agreements[key] = Agreement(same, failed=failed)
        return self._agreements[key]

    def propose(self, agreement: Agreement | None) -> None:
        """In place of `checking`, send off this rank's word that its input is good, and go on. `settle` must follow."""
        self._checks += self.outermost
        if agreement:
            self.engine.start_along(agreement)

    def refuse(self, name: str, error: Exception) -> NoReturn:
        """Raise bad input on every rank, in a call whose ranks otherwise `propose`."""
        with self.checking(name, agree=self.check):
            raise error
        raise AssertionError("`checking` has swallowed an error")

    def on_root(self, name: str, action: Callable[[], T]) -> T:
        """Do something on rank 0, such as reading a file. Every rank gets its result, or its error. Collective."""
        with self.checking(name, agree=True):
            outcome = action() if self.rank == 0 else None
        return self.comm.bcast(outcome)

    def _all_have_failed(self) -> bool:
        """After a failure that the ranks did not agree on: whether every rank soon reports one, after the same check.

        Only a rank that has failed gets here, so a call that succeeds pays nothing.
        """
        bounds = np.array([self._checks, -self._checks])
        request = self.engine.private_comm.Iallreduce(MPI.IN_PLACE, bounds, MPI.MAX)
        deadline = time.monotonic() + PATIENCE
        try:
            while not request.Test():
                if time.monotonic() > deadline:
                    return False
                time.sleep(1e-4)
        finally:
            if request:  # it is not complete
                keep_for_ever(request, bounds)
        return bool(bounds[0] == -bounds[1])

    def settle(self, agreement: Agreement, exchange: Exchange | None = None, failure: Exception | None = None) -> None:
        """Finish an agreement. Raise on every rank if any has a failure, or if their options differ. Collective.

        ``exchange`` has travelled beside it, and has been finished. The ranks gather details only for an error.
        """
        self.engine.finish(agreement)
        if agreement.reached():
            return
        self.engine.network.mpi.withdraw(exchange or Exchange([], []))
        name = agreement.call
        reports = self.comm.allgather((_portable(failure) if failure else None, agreement.options))
        for rank, (error, _) in enumerate(reports):
            if error:
                raise self.agreed(_error(name, rank, error)) from None
        options_by_rank = [theirs for _, theirs in reports]
        first = options_by_rank[0]
        rank, key = next(_differences(options_by_rank))
        value = options_by_rank[rank].get(key)
        raise self.agreed(
            ValueError(
                f"{name}: the ranks disagree on {key}: rank 0 has {first.get(key):.200} and rank {rank} has "
                f"{value!s:.200}. Make the same call on every rank"
            )
        )


def _differences(options_by_rank: list[dict[str, str]]) -> Iterator[tuple[int, str]]:
    """Each rank and key whose option differs from rank 0's."""
    first = options_by_rank[0]
    for rank, theirs in enumerate(options_by_rank):
        for key in {**first, **theirs}:
            if theirs.get(key) != first.get(key):
                yield rank, key


def _error(name: str, rank: int, error: tuple[str, str]) -> BaseException:
    """The exception for an error from `_portable`, with the call and the rank in its message."""
    kind, message = error
    error_class = errors.BY_NAME.get(kind) or getattr(builtins, kind)
    return error_class(f"{name}, on rank {rank}: {message}")


def _portable(error: BaseException) -> tuple[str, str]:
    """The name of an error's nearest class that every rank knows, and its message."""
    # Unicode's errors are passed over, as they cannot be made from a message alone.
    kinds = (kind for kind in type(error).__mro__ if not issubclass(kind, UnicodeError))
    kind = next(kind.__name__ for kind in kinds if kind.__module__ in ("builtins", errors.__name__))
    if kind == "OverflowError":
        kind = "ValueError"
    return kind, str(error)
