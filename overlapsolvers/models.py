"""The overlap models: who moves a transfer, and who computes while it is in flight.

Each picture is SOR's update of one colour on three threads, with time running to the right. ``B`` is the boundary,
which is computed first and then sent, ``I`` the interior, and ``~`` communication.
"""

from __future__ import annotations

from typing import Any, Protocol

Transfer = Any
Work = Any
"""A model only passes these on, so they may be real or simulated."""


class AnyEngine(Protocol):
    """What carries out a model's decisions: ``runtime/engine.py`` on real threads, or ``simulation/engine.py``."""

    everyone: tuple[int, ...]
    """The numbers of all the threads."""
    all_but_worker: tuple[int, ...]

    def post(self, transfer: Transfer) -> None:
        """Post a transfer from the caller, and go on."""

    def drive(self, transfer: Transfer) -> None:
        """Have the caller move a transfer to its end."""

    def delegate(self, transfer: Transfer) -> None:
        """Have the worker move a transfer to its end."""

    def share(self, work: Work, threads: tuple[int, ...]) -> list[Any]:
        """Do a work in one part for each of these threads."""

    def queue(self, work: Work) -> list[Any]:
        """Do a work in small parts, which every thread takes as it comes free."""


class Model(Protocol):
    """Two decisions, which an `AnyEngine` carries out."""

    def start(self, engine: AnyEngine, transfer: Transfer) -> None:
        """Decide who moves a transfer, which `Network.begin` has made ready but nobody has posted."""

    def compute(self, engine: AnyEngine, work: Work) -> list[Any]:
        """Decide who does a work while the worker has a transfer. Return what its parts returned."""

    @property
    def for_small_work(self) -> Model:
        """The model that stands in where the work is done sooner than another thread could be woken."""


class Original:
    """All threads compute, and nothing runs beside an exchange.

    ::

        caller  B ~~~~~~ IIII
        worker  B        IIII
        helper  B        IIII
    """

    def start(self, engine: AnyEngine, transfer: Transfer) -> None:
        """Move the transfer to its end on the caller, before any more work is done."""
        engine.drive(transfer)

    def compute(self, engine: AnyEngine, work: Work) -> list[Any]:
        """Give every thread an equal part."""
        return engine.share(work, engine.everyone)

    @property
    def for_small_work(self) -> Model:
        """This same model, whose transfers need no other thread."""
        return self


class Nonblocking(Original):
    """Post, compute, wait: whatever moves in between is moved by the MPI library.

    ::

        caller  B ~ IIII ~~~~~
        worker  B   IIII
        helper  B   IIII
    """

    def start(self, engine: AnyEngine, transfer: Transfer) -> None:
        """Post the transfer from the caller, and return."""
        engine.post(transfer)


class Schedule(Original):
    """The worker communicates, and then computes its static share, like OpenMP's ``schedule(static)``.

    ::

        caller  B IIII
        worker  B ~~~~~~ IIII
        helper  B IIII
    """

    def start(self, engine: AnyEngine, transfer: Transfer) -> None:
        """Hand the transfer to the worker."""
        engine.delegate(transfer)

    @property
    def for_small_work(self) -> Model:
        """The nonblocking model, which leaves the worker alone."""
        return POSTING


class Manual(Schedule):
    """The worker only communicates, and the other threads share the interior equally.

    ::

        caller  B IIIIII
        worker  B ~~~~~~
        helper  B IIIIII
    """

    def compute(self, engine: AnyEngine, work: Work) -> list[Any]:
        """Give an equal part to every thread but the worker."""
        return engine.share(work, engine.all_but_worker)


class Dynamic(Schedule):
    """The worker communicates, and then joins the others in taking pieces from a queue.

    ::

        caller  B I I I I I
        worker  B ~~~~~~ I I
        helper  B I I I I I
    """

    def compute(self, engine: AnyEngine, work: Work) -> list[Any]:
        """Let the threads take small parts from a queue."""
        return engine.queue(work)


MODELS: dict[str, Model] = {
    model.__name__.lower(): model() for model in (Original, Nonblocking, Schedule, Manual, Dynamic)
}
BLOCKING = MODELS["original"]
"""The model for a transfer that has no work to hide behind."""
POSTING = MODELS["nonblocking"]
"""The model for one that is left to whichever thread polls next."""


def choose(overlap: object, *, threads: int, oversubscribed: bool, serialized: bool) -> tuple[str, str]:
    """The name of the model that is in force when ``overlap`` is asked for, and the reason for it.

    ``serialized`` says whether MPI may be called from any thread, one at a time, which a worker needs.
    """
    names = ", ".join(map(repr, ["auto", *MODELS]))
    if not isinstance(overlap, str):
        raise TypeError(f"overlap must be one of {names}, not {overlap!r}")
    if overlap == "auto":
        if not serialized:
            return "nonblocking", "auto: MPI's thread level allows no worker"
        if threads == 1 or oversubscribed:
            return "nonblocking", "auto: there is no core for a worker"
        return "dynamic", "auto: a worker has a core, and computes when it has nothing to move"
    if overlap not in MODELS:
        raise ValueError(f"overlap must be one of {names}, not {overlap!r}")
    if threads == 1 and overlap in ("schedule", "dynamic"):
        return "original", f"{overlap} on one thread"
    if isinstance(MODELS[overlap], Schedule) and not serialized:
        raise ValueError(
            f"overlap={overlap!r} needs MPI at THREAD_SERIALIZED or above: "
            "raise mpi4py's thread level (MPI4PY_RC_THREAD_LEVEL), or use overlap='auto'"
        )
    if overlap == "manual" and threads == 1:
        return overlap, "as asked; the worker shares a core"
    return overlap, "as asked"
