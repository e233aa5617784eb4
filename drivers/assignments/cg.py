"""The tasks of ``textbook/cg.py``, and their checks."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ..trace.records import is_poll
from .observer import may_wait
from .tasks import Assignment, Task
from .trial import MESSAGES, SUMS, Trial

ROWS = (310, 170, 260, 90)
"""Of each rank."""
COUPLINGS = {(0, 1): 60, (0, 2): 45, (1, 2): 30, (2, 3): 20, (0, 3): 12}
"""How many entries couple two ranks. So the ranks do not stand in a line, and 1 and 3 exchange nothing."""
ONLY_EXPORTS = "Send each rank in self.exports one copy of the entries that are listed for it, and nothing else."


class Problem:
    """A random symmetric matrix, whole, and the student's ``Matrix`` of this rank's rows."""

    def __init__(self, trial: Trial) -> None:
        self._trial, random = trial, trial.random
        owners = random.permutation(np.repeat(range(trial.size), ROWS[: trial.size]))
        cells = [np.flatnonzero(owners == rank) for rank in range(trial.size)]
        whole = np.diag(random.uniform(1, 2, len(owners)))
        for (a, b), count in (COUPLINGS | {(rank, rank): 2 * ROWS[rank] for rank in range(trial.size)}).items():
            if b < trial.size:
                whole[random.choice(cells[a], count), random.choice(cells[b], count)] = random.uniform(-1, 1, count)
        self.whole, mine = whole + whole.T, cells[trial.rank]
        rows = {int(i): {int(j): self.whole[i, j] for j in np.flatnonzero(self.whole[i])} for i in mine}
        self.A = trial.call(trial.module.Matrix, rows)
        others = [rank for rank in range(trial.size) if rank != trial.rank]
        self._ghosts = [j for rank in others for j in cells[rank] if self.whole[mine, j].any()]
        self._exports = {rank: int(self.whole[np.ix_(mine, cells[rank])].any(axis=1).sum()) for rank in others}

    def vectors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A new p, with stale ghosts; the same with right ones; and this rank's part of A p."""
        x = self._trial.random.standard_normal(len(self.whole))
        renewed = x[self.A.cells + self._ghosts]
        p = renewed.copy()
        p[len(self.A.cells) :] = 0
        return p, renewed, (self.whole @ x)[self.A.cells]

    def expect_one_exchange(self) -> None:
        self._trial.allow(MESSAGES, ONLY_EXPORTS)
        self._trial.expect_bytes({rank: (8 * n, 8 * n) for rank, n in self._exports.items()}, ONLY_EXPORTS)
        self._trial.expect_named_sources()


def check_dot(trial: Trial) -> None:
    for _ in range(2):
        pairs = [trial.random.uniform(-1, 2, (2, rows)) for rows in ROWS[: trial.size]]
        found = trial.call(trial.module.dot, *pairs[trial.rank])
        hint = "Add up this rank's products first. Then one collective call adds up one number from each rank."
        trial.allow(SUMS, hint)
        trial.expect_small_sums(hint)
        parts = [a @ b for a, b in pairs]
        alone = {"That is this rank's part alone. Add up over all ranks.": parts[trial.rank]}
        trial.expect("the result", found, sum(parts), hint, alone)


def check_start_exchange(trial: Trial) -> None:
    problem, MPI = Problem(trial), sys.modules["mpi4py.MPI"]

    def start_and_wait(p: np.ndarray) -> None:
        requests = problem.A.start_exchange(p)
        for step in (step for step in trial.steps if may_wait(step.name)):
            trial.fail(f"It waits, in {step.name}.", "Only post, by Irecv and Isend. The caller will wait.", step)
        if not (isinstance(requests, list | tuple) and all(isinstance(each, MPI.Request) for each in requests)):
            trial.fail("It does not return a list of requests.", "Return one flat list, of the receives and the sends.")
        MPI.Request.Waitall(requests)

    for _ in range(2):
        p, renewed, _ = problem.vectors()
        trial.call(start_and_wait, p, changes=(p,))
        problem.expect_one_exchange()
        hint = "Send p[places] for each export, and receive into p[places] for each import."
        lost = {
            "The ghosts have not changed. Receive by Irecv into a slice of p itself, and not into a copy.": p.copy()
        }
        trial.expect("p", p, renewed, hint, lost if not p[len(problem.A.cells) :].any() else None)


def check_original_product(trial: Trial) -> None:
    problem = Problem(trial)
    q, right = np.empty((2, len(problem.A.cells)))
    hint = "Wait for the ghosts, and then write all rows into the q that you are given."
    begun: list[bool] = []
    for _ in range(2):
        p, _, right[:] = problem.vectors()
        q[:] = np.inf
        begun.clear()
        trial.call(
            problem.A.original_product,
            p,
            q,
            changes=(p, q),
            before_call=lambda name: begun.append(bool(np.isclose(q, right).any())),
        )
        problem.expect_one_exchange()
        for call, has_begun in zip(trial.steps, begun, strict=False):
            if has_begun and any(each.kind == "receive" for each in call.awaits):
                trial.fail("It multiplies rows before the ghosts are there. Overlap is the next task.", hint, call)
        trial.expect("q", q, right, hint)


def check_reordered_product(trial: Trial) -> None:
    """The order is read from q itself, at each MPI call. So it does not matter what computes the rows."""
    problem = Problem(trial)
    interior = problem.A.interior_count
    q, right = np.empty((2, len(problem.A.cells)))
    rows_done: list[int] = []

    def count_rows(name: str) -> None:
        rows_done.append(int(np.isclose(q[:interior], right[:interior]).sum()))

    def describe(starts: Any, columns: Any, values: Any, p: Any, q: Any, first: int, stop: int) -> tuple[str, int]:
        return "interior" if first < interior else "boundary", stop - first

    for _ in range(2):
        p, _, right[:] = problem.vectors()
        q[:] = np.inf
        rows_done.clear()
        with trial.watching("multiply_rows", describe, pace=0.0003):
            trial.call(problem.A.reordered_product, p, q, changes=(p, q), before_call=count_rows)
        problem.expect_one_exchange()
        calls = [step for step in trial.steps if step.size is None] if trial.size > 1 else []
        hint = "Start the exchange, write the interior rows into q, and only then wait. The boundary rows come last."
        for call, done in zip(calls, rows_done, strict=False):
            if may_wait(call.name) and done < (1 if is_poll(call.name) else interior):
                trial.fail(f"It waits, in {call.name}, with {done} of {interior} interior rows done.", hint, call)
            if call.posts and done:
                trial.fail("It computes the interior before it has started the exchange.", hint, call)
        if (rows := sum(max(step.size or 0, 0) for step in trial.steps)) > len(q):
            hint = "Multiply each row once: the interior rows before the wait, and the boundary rows after it."
            trial.fail(f"It multiplies {rows} rows on rank {trial.rank}, which has {len(q)}.", hint)
        trial.expect("q", q, right, "The boundary rows, from self.interior_count up to len(q), come after the wait.")


ASSIGNMENT = Assignment(
    "cg",
    "Conjugate gradients, with the product's messages hidden",
    60,
    [
        Task(
            "dot",
            check_dot,
            "a and b are this rank's parts, whose length may differ from rank to rank. Every rank returns the same "
            "number. Send only one number from each rank, in a collective call: comm.allreduce(number) adds those up.",
        ),
        Task(
            "Matrix.start_exchange",
            check_start_exchange,
            "self.imports maps a rank to the slice of p that its message fills. self.exports maps a rank to the array "
            "of the places in p that it needs. Any rank may be a neighbour. Return one list of all the requests:\n"
            "    request = comm.Irecv(array, source=rank)\n"
            "    request = comm.Isend(array, dest=rank)",
        ),
        Task(
            "Matrix.original_product",
            check_original_product,
            "p has room for its ghosts, which are stale; q has none. Renew the ghosts, and then write all rows into q. "
            "MPI.Request.Waitall(requests) waits for a list of requests. This does the rows from first up to stop:\n"
            "    multiply_rows(*self.compressed, p, q, first, stop)",
        ),
        Task(
            "Matrix.reordered_product",
            check_reordered_product,
            "Give the same q, but hide the exchange. The first self.interior_count rows need no ghost. They must be "
            "written into q after the messages are posted, and before you wait for any. Multiply each row once.",
        ),
    ],
)
