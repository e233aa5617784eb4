"""The long-lived threads of a rank, and how work reaches them.

A *job* is a work that has been cut into parts. Handing one out costs Python the same for any number of threads, as the
loop over them is in ``team_kernels.py``. A thread waits by *spinning*, in a loop that keeps its core, or by sleeping.
"""

from __future__ import annotations

import ctypes
import functools
import threading
import time
import weakref
from array import array

from ...events import CALLER, WORKER
from ...jit.compiling import addresses_of
from .. import interrupts
from ..host.cores import Cores, affinity, pin, wait_for_turn, wake_promptly
from . import team_kernels as kernels
from .network import Network
from .network_kernels import DONE, FLYING, HAND_OUT, JOIN, poll, read_flag
from .parts import Parts
from .steps import Program, Step
from .team_kernels import NO_PART, TeamRecord, ThreadRecord


class Team:
    """The caller and its helper threads. Only the caller calls its methods."""

    def __init__(self, cores: Cores, network: Network) -> None:
        self.cores = cores
        self.size = cores.threads
        self.spins = self.size > 1 and not cores.oversubscribed
        """Whether each thread has a core to itself, and so can wait by spinning."""
        self._network = network
        self.forget_threads()
        self._start_threads()

    def forget_threads(self) -> None:
        """Reset the team to having no helpers, as in a forked child. The next job starts them."""
        count = max(self.size, 2)  # a lone thread can still be joined by a worker on its core
        self._records = (ThreadRecord * count)()
        for record in self._records:
            record.part = NO_PART
            record.lock = _new_lock(self)
        if self.cores.oversubscribed and self.cores.pinned and len(self.cores.own) > 1:
            for record in self._records[: len(self.cores.own)]:  # one on each core
                record.lingers = True
        self._shared = TeamRecord(
            threads=ctypes.addressof(self._records), network=self._network.address, spins=self.spins
        )
        self.address = self._shared.address
        self._parts_done = self.address + TeamRecord.parts_done.offset
        self._job: object = None
        """Keeps alive what the helpers may be using, as they hold only addresses."""
        self._failure: BaseException | None = None
        self._needed = threading.Event()
        """Until it is set the helpers wait in Python, so that a program that never needs them compiles nothing."""
        self._callers_mask: frozenset[int] | None = None  # the CPUs it had before `rouse`; None after `rest`
        self._threads: list[threading.Thread] = []

    # Work.

    def begin_job(self, job: Parts, threads: tuple[int, ...], *, from_queue: bool, times: array[float] | None) -> None:
        """Give a job to some threads, the caller first, and do the caller's parts. `end_job` must follow.

        ``times`` is filled with the thread, the start and the stop of each part.
        """
        self.rouse()
        self._job = job, times
        times_at = times.buffer_info()[0] if times else 0
        kernels.run_job(self.address, job.record.address, *_as_table(threads).buffer_info(), int(from_queue), times_at)

    def end_job(self, job: Parts) -> None:
        """Wait until all the parts are done."""
        self._wait(self._parts_done, job.record.count)
        self._job = None

    def steps_for(self, job: Parts, threads: tuple[int, ...]) -> list[Step]:
        """`begin_job` and `end_job` as steps of a program, which the caller may run after `rouse`.

        The caller holds the network's lock during these steps. So the worker must have no transfer: it would wait for
        the lock, and never come to its part.
        """
        run_job, wait = addresses_of(kernels.run_job, kernels.wait)
        return [
            Step((HAND_OUT, run_job, self.address, job.record.address, *_as_table(threads).buffer_info()), job),
            Step((JOIN, wait, self.address, self._parts_done, job.record.count)),
        ]

    @property
    def workers_parts(self) -> int:
        """How many parts the worker has done in all."""
        return self._records[WORKER].parts_done

    def await_workers_part(self, count: int) -> None:
        """Wait until `workers_parts` has reached this count."""
        self._await_worker(self._records[WORKER].address + ThreadRecord.parts_done.offset, count)

    # Transfers.

    def delegate(self, program: Program) -> None:
        """Have the worker move a transfer that has been begun."""
        self.rouse()
        program.record.delegated = True
        kernels.wake(self.address, WORKER, program.address)
        if not self.spins:  # the worker would otherwise wait for the end of our time slice to post
            self._wait(program.state_address, FLYING)

    def await_done(self, program: Program) -> None:
        """Wait until the worker has finished a transfer."""
        self._await_worker(program.state_address, DONE)

    # The ends of calls.

    def rouse(self) -> None:
        """Make the helpers ready for a public call, and pin the caller until `rest`."""
        if self._callers_mask is not None:
            return
        if not self._needed.is_set():
            if not self._threads:
                self._start_threads()
            # Compile here what other threads and the garbage collector will call.
            self._shared.poll, *_ = addresses_of(poll, kernels.serve, kernels.wake, read_flag, kernels.wait)
            self._needed.set()
        self._callers_mask = affinity()
        self._pin(CALLER)
        self._shared.in_a_call = True

    def fail(self, error: BaseException) -> None:
        """Have `check` raise this error until `give_up`, so that nobody waits for what it has left undone."""
        self._failure = self._failure or error

    def check(self) -> None:
        """Raise a thread's failure, if there is one."""
        if self._failure is not None:
            raise self._failure

    def unpin_caller(self) -> None:
        """Unpin the caller for the rest of this call, as any thread that the user starts would inherit its pinning."""
        if self._callers_mask is not None:
            pin(self._callers_mask)

    def rest(self) -> None:
        """End a public call: send the helpers to sleep, and unpin the caller."""
        if self._callers_mask is not None:
            self._shared.in_a_call = False
            pin(self._callers_mask)
            self._callers_mask = None

    def give_up(self) -> None:
        """After a failure, wait until the helpers have let go of the job and of the network."""
        if self._needed.is_set():
            self._shared.giving_up = True
            kernels.wake(self.address, WORKER, 0)
            while any(read_flag(record.address + ThreadRecord.busy.offset) for record in self._records):
                time.sleep(1e-4)
        for record in self._records:
            record.part = NO_PART
        self._shared.unclaimed = self._shared.caller_waits = 0
        self._job = self._failure = None

    def resume(self) -> None:
        """Let the helpers work again, after `give_up`, and once the network is empty."""
        self._shared.giving_up = False

    def stop(self, *, wait: bool = True) -> None:
        """Have each helper end. With ``wait``, return only when all have."""
        for thread in range(1, len(self._records)):
            self._records[thread].stop = True
            if self._needed.is_set():
                kernels.wake(self.address, thread, 0)
        self._needed.set()
        if wait:
            for helper in self._threads:
                helper.join()

    def _start_threads(self) -> None:
        for n in range(1, len(self._records)):
            thread = threading.Thread(target=self._serve, args=(n,), name=f"overlapsolvers-{n}", daemon=True)
            self._threads.append(thread)
            thread.start()

    def _wait(self, counter: int, least: int) -> None:
        """Hold the caller until the int64 at an address has reached a value. A helper's failure is raised here."""
        while not kernels.wait(self.address, counter, least):
            self.check()

    def _await_worker(self, counter: int, least: int) -> None:
        """`_wait` for the worker. The caller has nothing to do, so a worker that shares its core stops sleeping."""
        self._shared.caller_waits = True
        kernels.wake(self.address, WORKER, 0)
        since = time.monotonic()
        while not kernels.wait(self.address, counter, least):
            self.check()
            interrupts.waiting(since)  # the worker may be waiting for a peer
        self._shared.caller_waits = False

    def _pin(self, thread: int) -> None:
        cpus = self.cores.of_thread(thread)
        if cpus:
            pin(cpus)

    def _serve(self, thread: int) -> None:
        """A helper's life. It comes back to Python only to report a failure."""
        self._pin(thread)
        if thread == WORKER and not self.spins:
            wake_promptly()
        elif not self.spins:
            wait_for_turn()
        self._needed.wait()
        while not self._records[thread].stop:
            try:
                kernels.serve(self.address, thread)
            except BaseException as error:
                self.fail(error)
                self._shared.giving_up = True
                kernels.wake(self.address, CALLER, 0)


@functools.cache
def _as_table(threads: tuple[int, ...]) -> array[int]:
    return array("q", threads)


_allocate_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire_lock = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_free_lock = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_free_lock", ctypes.pythonapi))


def _new_lock(owner: object) -> int:
    """A lock of Python's C API, which lives as long as its owner. It is held, so that a thread can sleep on it."""
    lock = _allocate_lock()
    _acquire_lock(lock, 0)
    weakref.finalize(owner, _free_lock, lock).atexit = False
    return lock
