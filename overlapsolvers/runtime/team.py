"""The long-lived threads of a rank, and how jobs reach them."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable

import numpy as np

from .cores import Cores, affinity, pin, wake_promptly
from .kernels import spin

Job = Callable[[], None]

CALLER, WORKER = 0, 1
"""Thread numbers: the caller, the communication worker, and then the other helpers."""

_SPIN_TURNS = 20_000  # some milliseconds: a spinning caller still notices Ctrl-C


class Signal:
    """Wakes one thread. A signal is never lost, but may be old, so the thread checks why it woke.

    A sleeping thread waits for a lock, and a spinning one watches a counter, without the GIL. `send` does both: it
    releases the lock, and adds to the counter.
    """

    def __init__(self) -> None:
        self._counter = np.zeros(8, np.int64)  # a cache line of its own
        self._count = memoryview(self._counter)  # type: ignore[arg-type]
        self._unsent = threading.Lock()
        self._unsent.acquire()

    def send(self) -> None:
        """Wake the thread, or make its next wait return at once."""
        with contextlib.suppress(RuntimeError):  # it was sent already
            self._unsent.release()
        self._count[0] += 1

    def spin(self, turns: int = _SPIN_TURNS) -> None:
        """Wait for the signal without sleeping, but for at most ``turns`` tests of the counter."""
        seen = self._count[0]
        if not self._unsent.acquire(False):
            spin(self._counter, seen, turns)

    def sleep(self, seconds: float = -1) -> None:
        """Sleep until the signal comes, or ``seconds`` have passed. By default there is no limit."""
        self._unsent.acquire(timeout=seconds)


class Team:
    """The caller and its helper threads. Each helper runs the jobs given to it, in order."""

    def __init__(self, cores: Cores) -> None:
        self.cores = cores
        self.size = cores.threads
        self.spins = self.size > 1 and not cores.oversubscribed
        """Whether each thread has a core to itself, and so can wait by spinning."""
        self.forget_threads()
        self._start_threads()

    def forget_threads(self) -> None:
        """Reset the team to having no helpers, as in a forked child. The next job starts them."""
        count = max(self.size, 2)  # a lone thread can still be joined by a worker on its core
        self.signals = [Signal() for _ in range(count)]
        self.failure: BaseException | None = None
        self._jobs: list[deque[Job | None]] = [deque() for _ in range(count)]
        self._callers_mask: frozenset[int] | None = None  # set while the helpers are awake
        self._threads: list[threading.Thread] = []

    def _start_threads(self) -> None:
        for n in range(1, len(self.signals)):
            thread = threading.Thread(target=self._serve, args=(n,), name=f"overlapsolvers-{n}", daemon=True)
            self._threads.append(thread)
            thread.start()

    def submit(self, thread: int, job: Job) -> None:
        """Give a helper a job. The first job of a public call also pins the caller, until `rest`."""
        if not self._threads:
            self._start_threads()
        if self._callers_mask is None:
            self._callers_mask = affinity()
            self._pin(CALLER)
        self._jobs[thread].append(job)
        self.signals[thread].send()

    def wait(self, done: Callable[[], object]) -> None:
        """Hold the caller until ``done()``. A helper's failure is raised here."""
        signal = self.signals[CALLER]
        while self.failure is None and not done():
            if self.spins:
                signal.spin()
            else:
                signal.sleep()
        if self.failure is not None:
            raise self.failure

    def unpin_caller(self) -> None:
        """Give the caller its own mask back for the rest of this call, which the user's threads would inherit."""
        if self._callers_mask is not None:
            pin(self._callers_mask)

    def rest(self) -> None:
        """End a public call: let running jobs end, send the helpers to sleep, and unpin the caller."""
        if self._callers_mask is None:
            return
        try:
            while any(self._jobs):
                if self.spins:
                    self.signals[CALLER].spin()
                else:
                    self.signals[CALLER].sleep()
        finally:
            pin(self._callers_mask)
            self._callers_mask = None
            self.failure = None
            if self.spins:
                for signal in self.signals[1:]:
                    signal.send()

    def stop(self, *, wait: bool = True) -> None:
        """Have each helper end once its jobs are done. With ``wait``, return only when all have ended."""
        for jobs, signal in zip(self._jobs[1:], self.signals[1:], strict=True):
            jobs.append(None)
            signal.send()
        if wait:
            for thread in self._threads:
                thread.join()

    def _pin(self, thread: int) -> None:
        cpus = self.cores.of_thread(thread)
        if cpus:
            pin(cpus)

    def _serve(self, thread: int) -> None:
        """A helper's main loop: run its jobs in order, until it is given None."""
        self._pin(thread)
        if thread == WORKER and not self.spins:
            wake_promptly()
        jobs = self._jobs[thread]
        signal = self.signals[thread]
        while True:
            while not jobs:
                in_a_call = self._callers_mask is not None
                if self.spins and in_a_call:
                    signal.spin()
                else:
                    signal.sleep()
            job = jobs[0]  # it stays in the queue while it runs, so that `rest` waits for it
            if job is None:
                return
            try:
                job()
            except BaseException as error:
                self.failure = self.failure or error
            del job  # it holds the caller's arrays
            jobs.popleft()
            self.signals[CALLER].send()
