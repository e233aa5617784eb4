"""The tasks of ``textbook/ring.py``, and their checks."""

from __future__ import annotations

import numpy as np

from ..trace.records import Operation, is_poll
from .observer import may_wait
from .tasks import Assignment, Task
from .trial import MESSAGES, Trial

ONLY_THE_RING = "Every block must travel round the ring, in messages from each rank to the one on its right."


def check_neighbours(trial: Trial) -> None:
    ring = [trial.size - 1, *range(trial.size), 0]
    left, _, right = ring[trial.rank : trial.rank + 3]
    hint = "The ring closes: rank 0 has the last rank on its left, and is on that one's right. Think of % comm.size."
    swapped = {"The left one comes first, and that is the lower rank.": (right, left)}
    trial.expect("(left, right)", trial.call(trial.module.neighbours), (left, right), hint, swapped)


def expect_ring(trial: Trial, least: int, most: int) -> None:
    trial.allow(MESSAGES, ONLY_THE_RING)
    trial.expect_bytes({(trial.rank + 1) % trial.size: (least, most)}, ONLY_THE_RING)


def check_pass_right(trial: Trial) -> None:
    for shape, dtype in (((50, 3), float), ((131,), np.int32)):
        blocks = trial.random.uniform(1, 1000, (trial.size, *shape)).astype(dtype)
        mine = blocks[trial.rank].copy()
        arrived = trial.call(trial.module.pass_right, mine)
        expect_ring(trial, mine.nbytes, mine.nbytes)
        hint = "Receive from the left, into a new array of the block's shape and dtype, and return that."
        trial.expect("the result", arrived, blocks[trial.rank - 1], hint)


def check_ring_sum(trial: Trial) -> None:
    for shape in ((50, 3), (131,)):
        blocks = trial.random.standard_normal((trial.size, *shape))
        mine = blocks[trial.rank].copy()
        total = trial.call(trial.module.ring_sum, mine)
        expect_ring(trial, mine.nbytes, trial.size * mine.nbytes)
        hint = "Each block must be added once. Make comm.size - 1 passes, and each time pass on what has just arrived."
        trial.expect("the sum", total, blocks.sum(axis=0), hint)


def pull(targets: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Another law than the file's."""
    apart = sources[None, :, :] - targets[:, None, :]
    return np.sum(apart * np.exp(-np.sum(apart**2, axis=2, keepdims=True)), axis=1)


def hidden_pairs(trial: Trial) -> int:
    """How many pairs were computed while a send and a receive were both in flight. A poll before any work is a wait."""
    pairs, has_worked = 0, False
    in_flight: dict[str, Operation] = {}
    for step in trial.steps:
        if step.size is not None:
            pairs += step.size * (len(in_flight) == 2)
            has_worked = True
        elif is_poll(step.name):
            in_flight = in_flight if has_worked else {}
        else:
            in_flight |= {each.kind: each for each in step.posts if each.kind in ("send", "receive")}
            in_flight = {kind: each for kind, each in in_flight.items() if each not in step.awaits}
            has_worked = has_worked and not step.posts
    return pairs


def check_all_pairs(trial: Trial) -> None:
    noted_pull = trial.noting(pull, lambda targets, sources: ("pull", len(targets) * len(sources)), pace=3e-6)
    for stars in (37, 150):
        blocks = trial.random.standard_normal((trial.size, stars, 3))
        mine = blocks[trial.rank].copy()
        total = trial.call(trial.module.all_pairs, mine, noted_pull)
        expect_ring(trial, (trial.size - 1) * mine.nbytes, trial.size * mine.nbytes)
        pairs = sum(step.size or 0 for step in trial.steps)
        if pairs != trial.size * stars**2:
            hint = "Call the pull that you are given, once for each rank's block, your own and the last one included."
            trial.fail(f"It calls pull on {pairs} pairs of stars, and there are {trial.size * stars**2}.", hint)
        if hidden_pairs(trial) < (trial.size - 1) * stars**2:
            hint = "In each pass, post Irecv and Isend, then call pull on the block in hand, and only then wait."
            wait = next((step for step in trial.steps if may_wait(step.name)), None)
            trial.fail("It waits for a block without computing meanwhile.", hint, wait)
        hint = "Add up pull(mine, block) for each block in turn, and pass on the block that arrived last."
        trial.expect("the sum", total, pull(mine, blocks.reshape(-1, 3)), hint)


ASSIGNMENT = Assignment(
    "ring",
    "Blocks passed round a ring, with computing while they travel",
    45,
    [
        Task(
            "neighbours",
            check_neighbours,
            "Return (left, right). This rank's number is comm.rank, and there are comm.size ranks. A lone rank is its "
            "own neighbour on both sides.",
        ),
        Task(
            "pass_right",
            check_pass_right,
            "Every rank calls this at once. Receive into a new array, such as np.empty_like(block). Use no collective "
            "call. It must not deadlock, on any number of ranks. One way is:\n"
            "    comm.Sendrecv(array, dest=rank, recvbuf=another_array, source=rank)",
        ),
        Task(
            "ring_sum",
            check_ring_sum,
            "Do what comm.Allreduce does, but only by passes to the right. Return a new array.",
        ),
        Task(
            "all_pairs",
            check_all_pairs,
            "Every rank has as many stars. pull(mine, block) returns an array of the shape of mine; gravity, below, is "
            "one such function. Pass the blocks to the right, with no collective call, and hide every pass: post its "
            "receive and its send, call pull on the block in hand, and only then wait. You will need:\n"
            "    request = comm.Irecv(array, source=rank)\n"
            "    request = comm.Isend(array, dest=rank)\n"
            "    MPI.Request.Waitall(list_of_requests)",
        ),
    ],
)
