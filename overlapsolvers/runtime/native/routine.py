"""`Routine`: the verbs of a `recorded` method, which are written down once and performed many times.

A routine keeps each verb as a *line*, and joins each *stretch* of lines that need no worker into one `Program`. The
caller runs that in compiled code, and from there shares any large work with the helpers.

The other lines are carried out one by one, from Python: a transfer that the worker is to move, with the work that hides
it; Python functions; large copies; large works while the worker has a transfer; and all lines while a timeline is
being kept or a link is emulated. The answer is the same either way, but for round-off in the sums.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...jit.sharing import in_any_order
from ...models import BLOCKING
from .. import engine as engine_module
from ..arguments import FLOATS, Cell, Pairs, assign, present_values
from ..engine import Engine, Totals
from ..transfers import Reduction, Transfer
from ..verbs import Verbs
from ..work import Work
from . import steps
from .steps import Program, Step


class _Line(NamedTuple):
    """One verb of a routine."""

    verb: str
    subject: Any
    cost: float = 0
    counted: int = 0
    """How many of its results go to the sums."""


class Routine(Verbs):
    """The verbs that ``body(owner, verbs, *args)`` uses, and the cells through which they get its arguments.

    Entry n of its ``sums`` adds up the n-th number that each work's parts return.
    """

    def __init__(self, owner: Any, body: Any, args: Sequence[Any], sums: int, over_ranks: bool) -> None:
        self._engine: Engine = owner.engine
        self._owner = weakref.ref(owner)  # which keeps the routine, and must be freed as soon as it is dropped
        self._zeros = array("d", [0.0] * sums)
        self._sums: Any = memoryview(array("d", self._zeros))  # which Python reaches sooner than an array of NumPy's
        self._counted = sums
        """That of the lines that are now being written."""
        self._lines: list[_Line] = []
        self._actions: list[Callable[[], object]] = []
        self._planned_for: object = None
        self._floats = [(n, Cell(float(each))) for n, each in enumerate(args) if isinstance(each, FLOATS)]
        self._arrays = [(n, Cell(each)) for n, each in enumerate(args) if isinstance(each, np.ndarray)]
        cells = dict(self._floats + self._arrays)
        body(owner, self, *[cells.get(n, each) for n, each in enumerate(args)])
        if sums and over_ranks:
            self.move(Reduction(np.asarray(self._sums)))
        self.works = [line.subject for line in self._lines if line.verb == "compute"]

    def compute(self, work: Work) -> None:
        if work.cost:
            self._lines.append(_Line("compute", work, work.cost, self._counted))

    def start(self, transfer: Transfer, hidden_behind: float = 0) -> None:
        self._lines.append(_Line("start", transfer, hidden_behind))

    def finish(self, transfer: Transfer) -> None:
        self._lines.append(_Line("finish", transfer))

    def move(self, transfer: Transfer) -> None:
        self._lines.append(_Line("move", transfer))

    def assign(self, pairs: Pairs) -> None:
        if pairs:
            self._lines.append(_Line("assign", pairs, sum([target.size for target, _ in pairs]) / 2))

    def call(self, function: Callable[..., Any], *args: Any, counts: bool = True) -> None:
        method: Any = function
        if isinstance(function, functools.partial) and not function.keywords:
            method, args = function.func, (*function.args, *args)
        counted = self._counted if counts else 0
        if getattr(method, "joins_its_caller", False):
            method.__self__._callers.add(self._owner())
            before, self._counted = self._counted, min(counted, method.sums)
            method.__wrapped__(method.__self__, self, *args)
            self._counted = before
            return
        if getattr(method, "__self__", None) is self._owner():
            method = _without_keeping_alive(method)
        self._lines.append(_Line("call", lambda: method(*present_values(args)), counted=counted))

    def perform(self, args: Sequence[Any]) -> list[float]:
        """Do it all with these arguments, and return the sums."""
        engine = self._engine
        state = (
            engine.model,
            engine.network.transport,
            engine.team.address,  # which changes in a forked child
            engine.log is None,
            not engine.delegated,
            engine_module.HAND_OFF_COST,
        )
        for n, cell in self._floats:
            cell.as_float[0] = cell.value = args[n]
        for n, cell in self._arrays:
            cell.value, cell.word[0] = args[n], id(args[n])
        if state != self._planned_for:
            self._actions = list(self._plan())
            self._planned_for = state
        self._sums[:] = self._zeros
        for action in self._actions:
            action()
        for _, cell in self._arrays:  # which lets go of the caller's memory. After an error, the routine is dropped.
            cell.value = None
        return self._sums.tolist()

    def _plan(self) -> Iterator[Callable[[], object]]:
        """What `perform` calls, in order. Each of the `_groups` joins a stretch whole, or else goes line by line."""
        engine = self._engine
        for joins, groups in itertools.groupby(_groups(self._lines), lambda group: all(map(self._can_join, group))):
            lines = [line for group in groups for line in group]
            if not joins:
                yield from (functools.partial(_through_engine, engine, line, self._sums) for line in lines)
            elif not (stretch := _Stretch(engine, lines, np.asarray(self._sums))).empty:
                yield stretch.run

    def _can_join(self, line: _Line) -> bool:
        """Whether a line can be part of a stretch."""
        engine = self._engine
        if engine.log or engine.network.transport.adds_delay or line.verb == "call":
            return False
        if line.verb == "compute":  # while the worker has a transfer, the model decides who computes
            return not line.subject.needs_python and (engine.too_small(line.cost) or not engine.delegated)
        needs_no_worker = engine.model.for_small_work is engine.model
        if line.verb == "start" and (needs_no_worker or engine.has_nothing_to_move(line.subject)):
            return True
        return engine.too_small(line.cost)


def compile_together(engine: Engine, routines: Sequence[Routine]) -> None:
    """Cut the works of some routines, which compiles their kernels. Ranks share that, as all are known."""
    works = [work for routine in routines for work in routine.works if not work.needs_python]
    in_any_order(lambda work: work.cut(len(engine.threads_for(work.cost))), works)


def _without_keeping_alive(method: Any) -> Callable[..., Any]:
    """A function that calls a bound method, and holds only a weak reference to its object."""
    reference: Any = weakref.WeakMethod(method)
    return lambda *args: reference()(*args)


def _groups(lines: list[_Line]) -> Iterator[list[_Line]]:
    """Cut the lines wherever nothing is in flight, so that a transfer's start and its finish are in one group."""
    group = []
    in_flight = 0
    for line in lines:
        group.append(line)
        in_flight += {"start": 1, "finish": -1}.get(line.verb, 0)
        if not in_flight:
            yield group
            group = []
    assert not group, "a routine must finish all that it starts"


def _through_engine(engine: Engine, line: _Line, sums: Any) -> None:
    """Carry out one line in Python."""
    verb, subject, cost, counted = line
    results: list[Any] = []
    if verb == "compute":
        results = engine.compute(subject)
    elif verb == "call":
        results = [subject()]
    elif verb == "start":
        engine.start(subject, cost)
    elif verb == "finish":
        engine.finish(subject)
    elif verb == "move":
        engine.move(subject)
    else:
        assign(subject)
    if counted and results and results[0] is not None:
        columns = zip(*results, strict=True) if isinstance(results[0], tuple | list) else [results]
        for n, column in zip(range(counted), columns, strict=False):
            sums[n] += sum(column)


class _Stretch(Transfer):
    """Lines as one program, which the caller drives through the network as it does a transfer.

    While it is being made, it stands in for the engine: a model calls its `post` and `drive`, which only add steps.
    """

    name = "routine"

    def __init__(self, engine: Engine, lines: list[_Line], sums: np.ndarray) -> None:
        self._engine = engine
        self._lines = lines  # which keep the transfers, and so their requests, alive
        self._steps: list[Step] = []
        self._requests: list[Sequence[Any]] = []
        self._known: dict[Transfer, tuple[list[Step], list[Step]]] = {}
        """The steps that start each transfer, and those that complete it."""
        self._finishing: dict[Transfer, list[Step]] = {}
        """The latter, for the transfers that are in flight at this line."""
        self._transfers = 0
        self._account = Totals.computation
        self._totals = engine.totals.address
        self._sums = sums
        self._needs_helpers = False
        for verb, subject, _, counted in lines:
            if verb == "compute":
                self._compute(subject, counted)
            elif verb == "assign":
                self._add(Totals.computation, [steps.copies(subject)])
            elif verb == "finish":
                self._complete(subject)
            elif not engine.has_nothing_to_move(subject):
                model = BLOCKING if verb == "move" else engine.model.for_small_work
                model.start(self, subject)  # type: ignore[arg-type]  # it calls `post` or `drive`, as on an engine
        self.empty = not self._steps
        self._book()
        self.program = Program(self._steps, self._requests)
        self.planned_for = engine.network.transport

    def run(self) -> None:
        """Do all its steps."""
        engine = self._engine
        network = engine.network
        if self._needs_helpers:
            engine.team.rouse()
        network.begin(self)
        try:
            network.drive(self, engine.team.check)
        except Exception as error:  # a kernel's, which has left the network locked until the public call ends
            engine.team.fail(error)
            raise
        network.flying.remove(self)
        if self._transfers:
            engine.totals.bytes += self.nbytes
            engine.totals.transfers += self._transfers

    def post(self, transfer: Transfer) -> None:
        """Add the steps that set a transfer going."""
        if transfer not in self._known:
            starting, finishing, plan = self._engine.network.steps_of(transfer)
            self._known[transfer] = starting, finishing
            self._requests += plan.requests
        starting, self._finishing[transfer] = self._known[transfer]
        self._add(Totals.communication, starting)
        self.nbytes += transfer.nbytes
        self._transfers += 1

    def drive(self, transfer: Transfer) -> None:
        """Add all the steps of a transfer."""
        self.post(transfer)
        self._complete(transfer)

    def _compute(self, work: Work, counted: int) -> None:
        threads = self._engine.threads_for(work.cost)
        job = work.cut(len(threads))
        if len(threads) == 1:
            self._add(Totals.computation, [steps.compute(job)])
        else:
            self._add(Totals.computation, self._engine.team.steps_for(job, threads))
            self._needs_helpers = True
        if count := min(job.record.result_count, counted):
            self._steps.append(steps.add(job, self._sums.ctypes.data, count))

    def _complete(self, transfer: Transfer) -> None:
        if transfer in self._finishing:
            self._add(Totals.communication, self._finishing.pop(transfer))

    def _add(self, account: Any, new: list[Step]) -> None:
        """Add steps whose time is to be booked to this field of the engine's totals."""
        if account is not self._account:
            self._book()
            self._account = account
        self._steps += new

    def _book(self) -> None:
        self._steps.append(steps.book(self._totals + self._account.offset))
