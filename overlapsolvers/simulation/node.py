"""Cores that share one memory.

A core that is left alone streams at most ``core_bandwidth``. When the busy cores together ask for more than
``memory_bandwidth``, all of them are slowed by the same factor. So once the memory is saturated, a core can be taken
away from the work at no cost. That is the first paper's idea.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import simpy

from .machine import Machine


@dataclass(eq=False)
class RunningWork:
    """Work that some of a rank's threads are doing, in equal parts."""

    rank: int
    threads: int
    left: float
    """The seconds that one core, left alone, would still need."""
    appetite: float
    """The bytes per second that such a core would stream."""
    done: simpy.Event
    speed: float = 0.0
    """How fast ``left`` is falling."""


class Node:
    """The tasks of the ranks on one node, each of which has ``cores_each`` cores."""

    def __init__(self, clock: simpy.Environment, machine: Machine, cores_each: int) -> None:
        self._clock = clock
        self._machine = machine
        self._cores_each = cores_each
        self._tasks: list[RunningWork] = []
        self._updated = 0.0
        self._alarm: simpy.Event | None = None
        """It goes off when the next task ends, at the present speeds."""

    def run(self, rank: int, threads: int, *, nbytes: float = 0, flops: float = 0, seconds: float = 0) -> RunningWork:
        """Begin a task. On one core it would take the longest of its times for memory, arithmetic and ``seconds``."""
        alone = max(nbytes / self._machine.core_bandwidth, flops / self._machine.core_flops, seconds)
        task = RunningWork(rank, threads, alone, nbytes / alone if alone else 0.0, self._clock.event())
        self._catch_up()
        self._tasks.append(task)
        self._share_out()
        return task

    def add_thread(self, task: RunningWork) -> None:
        """Let one more thread help with a task."""
        self._catch_up()
        task.threads += 1
        self._share_out()

    def _catch_up(self) -> None:
        """Count what the tasks have done since their speeds were set."""
        for task in self._tasks:
            task.left = max(task.left - task.speed * (self._clock.now - self._updated), 0.0)
        self._updated = self._clock.now

    def _share_out(self) -> None:
        """Set each task's speed from its share of the cores, and then of the memory. Set the alarm."""
        self._alarm = None
        if not self._tasks:
            return
        busy_threads: dict[int, int] = defaultdict(int)
        for task in self._tasks:
            busy_threads[task.rank] += task.threads
        for task in self._tasks:  # a worker may share a core with the caller
            task.speed = task.threads * min(self._cores_each / busy_threads[task.rank], 1.0)
        demand = sum(task.speed * task.appetite for task in self._tasks)
        if demand > self._machine.memory_bandwidth:
            for task in self._tasks:
                if task.appetite:
                    task.speed *= self._machine.memory_bandwidth / demand
        soonest = min(task.left / task.speed for task in self._tasks)
        ending = [task for task in self._tasks if task.left / task.speed == soonest]
        self._alarm = self._clock.timeout(soonest, ending)
        self._alarm.callbacks.append(self._end_tasks)

    def _end_tasks(self, alarm: simpy.Event) -> None:
        if alarm is not self._alarm:  # the speeds have changed since it was set
            return
        self._catch_up()
        for task in alarm.value or ():
            self._tasks.remove(task)
            task.done.succeed()
        self._share_out()
