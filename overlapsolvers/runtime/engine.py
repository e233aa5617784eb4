"""`Engine`: the interface between the solvers and the overlap models.

A solver is straight-line code in three verbs::

    engine.compute(boundary)                # work that produces what is sent
    engine.start(exchange, interior.cost)   # it is now in flight
    engine.compute(interior)                # independent work
    engine.finish(exchange)                 # what arrived can be consumed

Any number of transfers can be in flight, so the same verbs make a chunked all-to-all, a pipeline and a
late reduction. The one rule is that the code must also be right if `start` blocks until the transfer is
done, as it does under ``"original"``. The model (``models.py``) decides which thread does what.

All ranks must start their transfers in the same order, and a reduction is collective. Computing is local to a rank.
"""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .kernels import claim
from .models import BLOCKING, Model
from .mpi import MPI
from .network import Network
from .team import CALLER, WORKER, Team
from .timeline import Event
from .transport.transfers import Reduction, Transfer
from .work import OverRange, Work

HAND_OFF_COST = 100_000
"""Work below this cost, about 0.1 ms, is done sooner than another thread can be given it."""

_PIECES_PER_THREAD = 4
_POLL_TURNS = 8  # of spinning between polls, which leaves the GIL to the computing threads
_SHORTEST_SLEEP = 50e-6  # seconds between the polls of a worker on a shared core
_LONGEST_SLEEP = 2e-3
_CACHE_LINE = 64  # bytes
_WAKE_EARLY = 200e-6  # a sleep overruns, so the last of a link's delay is spent spinning


Chunk = Iterator[Sequence[Transfer]]
"""A piece of a `Engine.pipeline`: a generator that computes, and yields the transfers that it must wait for."""


class Engine:
    """Runs work and transfers on a team, under an overlap model."""

    def __init__(self, comm: MPI.Intracomm, team: Team) -> None:
        self.comm = comm
        """For the collectives of set-up and of files, which no model overlaps and no link charges."""
        self.rank = comm.rank
        self.size = comm.size
        self.private_comm = comm.Dup()
        """For what must never be matched with a call on ``comm``, which the user may have too."""
        self.network = Network(comm, self.private_comm)
        self.team = team
        self.everyone = list(range(team.size))
        """The numbers of all the threads."""
        self.slots = team.size
        """How many parts of a work can run at once."""
        self.model: Model = BLOCKING
        self.events: list[Event] | None = None
        self.totals = dict.fromkeys(("computation", "communication", "bytes", "transfers"), 0.0)
        """The caller's seconds inside `compute`, and inside `start` and `finish`; and what was sent."""
        self._delegated: set[Transfer] = set()
        """The transfers that the worker has been given, and that have not been finished."""
        self._caller_waits = False
        self._giving_up = False

    # What solvers call.

    def compute(self, work: Work) -> list[Any]:
        """Do the work, and return what its parts returned, in their order."""
        if not work.cost:
            return []
        began = time.perf_counter()
        if self.slots == 1 or self._too_small(work.cost):
            results = [self._run_part(work, 0, 1, CALLER)]
        elif self._delegated:
            results = self.model.compute(self, work)
        else:
            results = self.share(work, self.everyone)
        self.totals["computation"] += time.perf_counter() - began
        return results

    def start(self, transfer: Transfer, hidden_behind: float = 0) -> None:
        """Set a transfer going. ``hidden_behind`` is the cost of the work that will be done meanwhile."""
        model = self.model.for_small_work if self._too_small(hidden_behind) else self.model
        self._start(transfer, model)

    def finish(self, transfer: Transfer) -> None:
        """Return when a started transfer is done."""
        began = time.perf_counter()
        if transfer in self._delegated:
            if not transfer.done:
                self._await_worker(lambda: transfer.done)
                self._account(transfer, began, "wait")
            self._delegated.remove(transfer)
        elif not transfer.done:
            self.drive(transfer)
            self._account(transfer, began)

    def move(self, transfer: Transfer) -> None:
        """Start a transfer and wait for it, where there is no work to hide it behind."""
        self._start(transfer, BLOCKING)
        self.finish(transfer)

    def start_beside_user(self, transfer: Transfer) -> None:
        """Set a transfer going that the user's own code will hide. That code may call MPI while the worker does."""
        both_may_call = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        self._start(transfer, self.model if both_may_call else self.model.for_small_work)
        self.team.unpin_caller()

    def overlap(self, transfer: Transfer, interior: Sequence[Work], boundary: Sequence[Work]) -> list[Any]:
        """Hide a transfer behind the works on the ``interior``. Then do those on the ``boundary``, which need it.

        Returns what all their parts returned.
        """
        results = []
        self.start(transfer, sum([work.cost for work in interior]))
        for work in interior:
            results += self.compute(work)
        self.finish(transfer)
        for work in boundary:
            results += self.compute(work)
        return results

    def pipeline(self, chunks: Iterable[Chunk], hidden_behind: float) -> None:
        """Run chunks side by side, so that each one's transfers hide behind the others' work.

        A chunk is a generator: it computes, and yields the transfers that it must wait for. In each round a new
        chunk begins, and every older one takes its next step. Chunks that yield n times need n + 1 buffers.
        """
        not_begun = iter(chunks)
        active: list[tuple[Chunk, Sequence[Transfer]]] = []  # newest first, each with what it waits for
        while True:
            new = next(not_begun, None)
            if new is not None:
                active.insert(0, (new, ()))
            if not active:
                return
            still_active = []
            for chunk, awaited in active:
                for transfer in awaited:
                    self.finish(transfer)
                transfers = next(chunk, None)  # the chunk computes up to its next yield
                if transfers is not None:
                    for transfer in transfers:
                        self.start(transfer, hidden_behind)
                    still_active.append((chunk, transfers))
            active = still_active

    def reduce(self, values: ArrayLike, op: MPI.Op | None = None) -> np.ndarray:
        """Sum some numbers over the ranks, or reduce them by ``op``, in double precision. It blocks. Collective."""
        reduction = Reduction(np.array(values, np.float64), op)
        self.move(reduction)
        return reduction.values

    def zeros(self, shape: Sequence[int], dtype: DTypeLike, aligned: int = 0) -> np.ndarray:
        """A new array of zeros, whose flat entry ``aligned`` starts a cache line.

        The threads that will work on it write the zeros, so that each page lies in the memory nearest to its thread.
        """
        itemsize = np.dtype(dtype).itemsize
        nbytes = math.prod(shape) * itemsize
        raw = np.empty(nbytes + 3 * _CACHE_LINE, np.uint8)  # room to align, and to load a vector at the last entry
        address = raw.ctypes.data + aligned * itemsize
        skip = -address % _CACHE_LINE  # the bytes from there to the start of a line
        array = raw[skip : skip + nbytes].view(dtype).reshape(shape)
        self.compute(OverRange("first touch", _set_to_zero, [array], len(array), cost_each=math.prod(shape[1:])))
        return array

    def copy(self, source: np.ndarray, target: np.ndarray, name: str = "copy") -> None:
        """``target[...] = source``, shared among the threads."""
        axis = next((axis for axis, length in enumerate(target.shape) if length >= self.slots), 0)
        length = target.shape[axis]
        doubles_per_layer = target.nbytes / 8 / (length or 1)
        self.compute(OverRange(name, _copy, (source, target, axis), length, cost_each=doubles_per_layer))

    def clear(self, array: np.ndarray) -> None:
        """``array[...] = 0``, shared among the threads."""
        self.compute(OverRange("clear", _set_to_zero, [array], len(array), cost_each=math.prod(array.shape[1:]) / 2))

    # What the models call.

    def drive(self, transfer: Transfer) -> None:
        """Advance the network on the calling thread until this transfer is done."""
        network = self.network
        signal = self.team.signals[CALLER]
        network.transport.count_pollers(+1)
        network.poll()
        while not transfer.done:
            if self.team.failure:
                raise self.team.failure
            if network.quiet_for > 2 * _WAKE_EARLY:
                time.sleep(network.quiet_for - _WAKE_EARLY)
            else:
                signal.spin(1)
            network.poll()
        network.transport.count_pollers(-1)

    def delegate(self, transfer: Transfer) -> None:
        """Have the worker advance the network until nothing is in flight."""
        self._delegated.add(transfer)
        self.team.submit(WORKER, self._communicate)
        if not self.team.spins:  # the worker would otherwise wait for the end of our time slice to post
            self.team.wait(lambda: not self.network.queued)

    def share(self, work: Work, threads: Sequence[int]) -> list[Any]:
        """Do a work in one part for each of these threads, the caller first. Return what the parts returned."""
        results: dict[int, Any] = {}

        def run(part: int) -> None:
            results[part] = self._run_part(work, part, len(threads), threads[part])

        for part in range(1, len(threads)):
            self.team.submit(threads[part], functools.partial(run, part))
        run(0)
        if self._delegated and WORKER in threads:
            # The worker began its share late. So this wait is communication that nothing hid, and `compute` must not
            # count it.
            began = time.perf_counter()
            self._await_worker(lambda: threads.index(WORKER) in results)
            self.totals["computation"] -= time.perf_counter() - began
            self._account(next(iter(self._delegated)), began)
        return self._collect(results, len(threads))

    def queue(self, work: Work) -> list[Any]:
        """Do a work in small parts, which every thread takes as it comes free. Return what the parts returned."""
        parts = _PIECES_PER_THREAD * self.slots
        results: dict[int, Any] = {}
        taken = np.zeros(1, np.int64)

        def take(thread: int) -> None:
            while (part := claim(taken)) < parts:
                results[part] = self._run_part(work, part, parts, thread)

        for thread in self.everyone[1:]:
            self.team.submit(thread, functools.partial(take, thread))
        take(CALLER)
        return self._collect(results, parts)

    # What the runtime calls.

    def rest(self, *, failed: bool) -> None:
        """End a public call. After a failure, the worker stops waiting for its peers."""
        self._giving_up = failed
        if failed:
            self.team.signals[WORKER].send()
        try:
            self.team.rest()
        finally:
            self._delegated.clear()
            self._caller_waits = False
            self._giving_up = False

    def _start(self, transfer: Transfer, model: Model) -> None:
        """Queue a transfer on the network, and let ``model`` decide who moves it."""
        if transfer.empty:
            return
        if self.size == 1 and isinstance(transfer, Reduction) and not self.network.transport.adds_delay:
            return  # a sum over one rank is there already
        began = time.perf_counter()
        self.totals["bytes"] += transfer.nbytes
        self.totals["transfers"] += 1
        transfer.done = False
        self.network.queued.append(transfer)
        if self._delegated:  # the worker is at the network, so it gets this transfer too
            model = self.model
        model.start(self, transfer)
        self._account(transfer, began)

    def _too_small(self, cost: float) -> bool:
        """Whether work of this cost is not worth handing to another thread."""
        return cost < HAND_OFF_COST and not self.network.transport.adds_delay

    def _run_part(self, work: Work, part: int, parts: int, thread: int) -> Any:
        """Do one part of a work on this thread, and record it if a timeline is being kept."""
        if self.events is None:
            return work.run(part, parts, thread)
        began = time.perf_counter()
        result = work.run(part, parts, thread)
        self.events.append(Event(thread, "compute", work.name, began, time.perf_counter()))
        return result

    def _await_worker(self, done: Callable[[], bool]) -> None:
        """Wait until ``done()``. The caller has nothing else to do, so a worker that shares its core stops sleeping."""
        self._caller_waits = True
        self.team.signals[WORKER].send()
        self.team.wait(done)
        self._caller_waits = False

    def _collect(self, results: dict[int, Any], parts: int) -> list[Any]:
        """Wait for all the parts of a work, and return their results in order."""
        self.team.wait(lambda: len(results) == parts)
        return [results[part] for part in range(parts)]

    def _account(self, transfer: Transfer, began: float, kind: str = "communicate") -> None:
        """Count the caller's time since ``began`` as communication that nothing hid."""
        now = time.perf_counter()
        self.totals["communication"] += now - began
        if self.events is not None:
            if transfer in self._delegated:
                kind = "wait"
            self.events.append(Event(CALLER, kind, transfer.name, began, now))

    def _communicate(self) -> None:
        """The worker's job: poll until nothing is in flight.

        Between polls it spins if it has a core of its own, and otherwise sleeps, to leave the core to the caller.
        """
        network, team = self.network, self.team
        if not network.busy:
            return
        signal = team.signals[WORKER]
        began = time.perf_counter()
        names: set[str] = set()
        network.transport.count_pollers(+1)
        while network.busy and not self._giving_up:
            posting = tuple(network.queued)
            names.update(transfer.name for transfer in posting)
            if network.poll() or not team.spins:
                team.signals[CALLER].send()
            if not network.busy:
                break
            if team.spins:
                signal.spin(_POLL_TURNS)
            elif self._caller_waits and network.quiet_for < 2 * _WAKE_EARLY:
                signal.spin(1)  # the caller is asleep, so the core is free
            elif network.quiet_for:
                signal.sleep(network.quiet_for - (_WAKE_EARLY if self._caller_waits else 0))
            else:  # the longer it has waited, the less often it polls
                waited = time.perf_counter() - began
                signal.sleep(min(max(waited / 2, _SHORTEST_SLEEP), _LONGEST_SLEEP))
        network.transport.count_pollers(-1)
        if self.events is not None:
            name = min(names, default="exchange")  # an exchange, if there was one
            self.events.append(Event(WORKER, "communicate", name, began, time.perf_counter()))


def _set_to_zero(array: np.ndarray, first: int, last: int) -> None:
    array[first:last] = 0


def _copy(source: np.ndarray, target: np.ndarray, axis: int, first: int, last: int) -> None:
    share = (slice(None),) * axis + (slice(first, last),)
    target[share] = source[share]
