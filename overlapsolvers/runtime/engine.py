"""The seam between the solvers and the overlap models.

A solver is straight-line code in three verbs::

    engine.compute(boundary)                # work that produces what is sent
    engine.start(exchange, interior.cost)   # it is now in flight
    engine.compute(interior)                # independent work
    engine.finish(exchange)                 # what arrived can be consumed

Any number of transfers can be in flight, so the same verbs make a chunked all-to-all, a pipeline and a
late reduction. The one rule is that the code must also be right if `start` blocks until the transfer is
done, as it does under ``"original"``. The model (``models.py``) decides which thread does what.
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
_NAP = (50e-6, 2e-3)  # seconds between the polls of a worker on a shared core: the least and the most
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
        self.network = Network(comm)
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
        self._start(transfer, self.model.for_small_work if self._too_small(hidden_behind) else self.model)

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
        """Start and finish a transfer that has nothing to hide behind."""
        self._start(transfer, BLOCKING)
        self.finish(transfer)

    def overlap(self, transfer: Transfer, interior: Work, boundary: Work) -> list[Any]:
        """Hide a transfer behind the ``interior``, and then do the ``boundary``, which needs what it brings.

        Returns what the parts of both returned.
        """
        self.start(transfer, interior.cost)
        results = self.compute(interior)
        self.finish(transfer)
        return results + self.compute(boundary)

    def pipeline(self, chunks: Iterable[Chunk], hidden_behind: float) -> None:
        """Run chunks side by side, so that each one's transfers hide behind the others' work.

        A chunk is a generator: it computes, and yields the transfers that it must wait for. In each round a new
        chunk begins, and every older one takes its next step. Chunks that yield n times need n + 1 buffers.
        """
        not_begun = iter(chunks)
        active: list[tuple[Chunk, Sequence[Transfer]]] = []  # newest first, each with what it waits for
        while True:
            if (new := next(not_begun, None)) is not None:
                active.insert(0, (new, ()))
            if not active:
                return
            still_active = []
            for chunk, awaited in active:
                for transfer in awaited:
                    self.finish(transfer)
                if (started := next(chunk, None)) is not None:
                    for transfer in started:
                        self.start(transfer, hidden_behind)
                    still_active.append((chunk, started))
            active = still_active

    def reduce(self, values: ArrayLike, op: MPI.Op | None = None) -> np.ndarray:
        """Sum (or otherwise reduce) some numbers over the ranks, now."""
        reduction = Reduction(np.array(values, np.float64), op)
        self.move(reduction)
        return reduction.values

    def zeros(self, shape: Sequence[int], dtype: DTypeLike, aligned: int = 0) -> np.ndarray:
        """An array first touched by the threads that will work on it. Entry ``aligned`` starts a cache line."""
        itemsize = np.dtype(dtype).itemsize
        nbytes = math.prod(shape) * itemsize
        raw = np.empty(nbytes + 192, np.uint8)  # with room to load a whole vector at the last entry
        array = raw[-(raw.ctypes.data + aligned * itemsize) % 64 :][:nbytes].view(dtype).reshape(shape)
        self.compute(OverRange("first touch", _set_to_zero, [array], len(array), cost_each=math.prod(shape[1:])))
        return array

    def copy(self, source: np.ndarray, target: np.ndarray, name: str = "copy") -> None:
        """``target[...] = source``, shared among the threads."""
        axis = next((axis for axis, length in enumerate(target.shape) if length >= self.slots), 0)
        length = target.shape[axis]
        self.compute(
            OverRange(name, _copy, (source, target, axis), length, cost_each=target.nbytes / 8 / (length or 1))
        )

    def clear(self, array: np.ndarray) -> None:
        """``array[...] = 0``, shared among the threads."""
        self.compute(OverRange("clear", _set_to_zero, [array], len(array), cost_each=math.prod(array.shape[1:]) / 2))

    # What the models call.

    def drive(self, transfer: Transfer) -> None:
        """Advance the network on the calling thread until this transfer is done."""
        network, signal = self.network, self.team.signals[CALLER]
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
        """Give each of these threads one part."""
        results: dict[int, Any] = {}

        def run(part: int) -> None:
            results[part] = self._run_part(work, part, len(threads), threads[part])

        for part in range(1, len(threads)):
            self.team.submit(threads[part], functools.partial(run, part))
        run(0)
        if self._delegated and WORKER in threads:
            self._await_worker(lambda: threads.index(WORKER) in results)
        return self._collect(results, len(threads))

    def queue(self, work: Work) -> list[Any]:
        """Let every thread take parts, as it comes free, until none are left."""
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
            self._caller_waits = self._giving_up = False

    def _start(self, transfer: Transfer, model: Model) -> None:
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
        return cost < HAND_OFF_COST and not self.network.transport.adds_delay

    def _run_part(self, work: Work, part: int, parts: int, thread: int) -> Any:
        if self.events is None:
            return work.run(part, parts, thread)
        began = time.perf_counter()
        result = work.run(part, parts, thread)
        self.events.append(Event(thread, "compute", work.name, began, time.perf_counter()))
        return result

    def _await_worker(self, done: Callable[[], bool]) -> None:
        """The caller has nothing else to do, so a worker that shares its core stops napping."""
        self._caller_waits = True
        self.team.signals[WORKER].send()
        self.team.wait(done)
        self._caller_waits = False

    def _collect(self, results: dict[int, Any], parts: int) -> list[Any]:
        self.team.wait(lambda: len(results) == parts)
        return [results[part] for part in range(parts)]

    def _account(self, transfer: Transfer, began: float, kind: str = "communicate") -> None:
        now = time.perf_counter()
        self.totals["communication"] += now - began
        if self.events is not None:
            kind = "wait" if transfer in self._delegated else kind
            self.events.append(Event(CALLER, kind, transfer.name, began, now))

    def _communicate(self) -> None:
        """The worker's job. It spins on a core of its own, and otherwise sleeps between polls."""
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
            else:
                signal.sleep(min(max((time.perf_counter() - began) / 2, _NAP[0]), _NAP[1]))
        network.transport.count_pollers(-1)
        if self.events is not None:
            name = "exchange" if "exchange" in names or not names else "reduction"
            self.events.append(Event(WORKER, "communicate", name, began, time.perf_counter()))


def _set_to_zero(array: np.ndarray, first: int, last: int) -> None:
    array[first:last] = 0


def _copy(source: np.ndarray, target: np.ndarray, axis: int, first: int, last: int) -> None:
    share = (slice(None),) * axis + (slice(first, last),)
    target[share] = source[share]
