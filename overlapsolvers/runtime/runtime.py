"""`Runtime`: what the user holds of the threads, the overlap model and the communicator."""

from __future__ import annotations

import numbers
import random
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from .. import checks
from ..models import MODELS, choose
from ..options import FixedOptions
from ..timeline import Timeline, complete
from . import interrupts, lifetime
from .comparison import Comparison
from .context import Context
from .engine import Engine
from .event_log import EventLog
from .host import launcher
from .host.cores import CAN_PIN, Cores, affinity, find_cores
from .link import Link
from .mpi import MPI, library
from .rounds import Cost, costed
from .transfers import UserRequests

MAX_THREADS = 1024


class Runtime(FixedOptions):
    """A communicator, a team of threads, and a way of overlapping communication with computation.

    Collective. Use it as a context manager, or call `close`; nothing built on it needs closing.

    Parameters
    ----------
    comm : mpi4py.MPI.Intracomm, optional
        By default ``COMM_WORLD``. The runtime works on a duplicate of it.
    threads : int, optional
        Threads in this rank, the caller and the communication worker included, up to 1024. By default,
        the physical cores in this rank's affinity mask, or its CPU quota, divided among the ranks that share them.
    overlap : {"auto", "original", "nonblocking", "schedule", "manual", "dynamic"}
        Who communicates, and who computes meanwhile. ``"auto"`` is ``"dynamic"`` where there are two or
        more threads, a core for each, and ``THREAD_SERIALIZED``; otherwise it is ``"nonblocking"``.
    link : Link, optional
        An emulated network, on top of the real one.
    check : bool
        Whether each outermost call spends one small reduction, so that bad input on one rank raises on all.

    Examples
    --------
    >>> with Runtime(threads=2, overlap="manual") as runtime:
    ...     runtime.threads, runtime.model
    (2, 'manual')
    """

    def __init__(
        self,
        comm: MPI.Intracomm | None = None,
        *,
        threads: int | None = None,
        overlap: str = "auto",
        link: Link | None = None,
        check: bool = True,
    ) -> None:
        lifetime.refuse_in_a_fork()
        if not (isinstance(comm, MPI.Intracomm) and comm == MPI.COMM_SELF):
            launcher.check_world()
        comm = MPI.COMM_WORLD if comm is None else comm
        if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
            raise TypeError(f"comm must be an mpi4py intracommunicator that this rank is in, not {comm!r}")
        # A bad count of threads is raised further down, once there is a context to raise it on all ranks.
        is_whole = isinstance(threads, numbers.Integral) and not isinstance(threads, bool)
        valid = threads is None or (is_whole and 1 <= threads <= MAX_THREADS)
        with interrupts.held():
            lifetime.prepare(comm)
            own = comm.Dup()
            self._cores: Cores = find_cores(own, int(threads) if valid and threads else None)
            self._engine = Engine(own, self._cores)
            self._context = Context(self._engine, bool(check))
            lifetime.watch(self, self._context)
        try:
            with self._context as context, context.checking("Runtime", agree=True) as same:
                if not valid:
                    kind = ValueError if is_whole else TypeError
                    raise kind(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
                self._set_overlap(overlap)
                _check_link(link)
                same.update(overlap=overlap, link=link, check=checks.flag(check, "check"))
            self._engine.network.use_link(link)
            if self.threads > self._cores.in_mask and launcher.has_bound(affinity()):
                warnings.warn(
                    f"rank {self.rank} has {self.threads} threads but is bound to {self._cores.in_mask} "
                    "core(s): start it with `mpiexec --bind-to none`, or give each rank more cores, as by "
                    "`srun --cpus-per-task` or Intel MPI's I_MPI_PIN_DOMAIN",
                    RuntimeWarning,
                    stacklevel=2,
                )
        except BaseException:
            self.close()
            raise

    @property
    def comm(self) -> MPI.Intracomm:
        """The runtime's own communicator. Between calls, it may be used for collectives and for messages."""
        return self._context.comm

    @property
    def rank(self) -> int:
        """This rank's number in `comm`."""
        return self._context.rank

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._context.size

    @property
    def threads(self) -> int:
        """The number of threads in this rank, the caller included."""
        return self._cores.threads

    @property
    def cores(self) -> int:
        """The physical cores that this rank has to itself, within any CPU quota. More threads are oversubscribed."""
        return self._cores.usable

    @property
    def cores_in_mask(self) -> int:
        """The physical cores that this rank may run on, though other ranks may too."""
        return self._cores.in_mask

    @property
    def model(self) -> str:
        """The overlap model in force, which `overlap` and the machine decide."""
        return self._model

    @property
    def overlap(self) -> str:
        """The overlap model that was asked for. Assigning to it is collective."""
        return self._overlap

    @overlap.setter
    def overlap(self, overlap: str) -> None:
        with self._context as context:
            with context.checking("Runtime.overlap") as same:
                self._choose(overlap)
                same["overlap"] = overlap
            self._set_overlap(overlap)

    @property
    def link(self) -> Link | None:
        """The emulated link, if any. Assigning to it is collective."""
        return self._engine.network.link

    @link.setter
    def link(self, link: Link | None) -> None:
        with self._context as context:
            with context.checking("Runtime.link") as same:
                _check_link(link)
                same["link"] = link
            self._engine.network.use_link(link)

    @property
    def totals(self) -> dict[str, float]:
        """This rank's running totals: the caller's seconds of ``computation`` and of ``communication``
        that nothing hid, the ``bytes`` sent, and the number of ``transfers``."""
        return self._engine.totals.as_dict()

    def describe(self) -> str:
        """The MPI library, the cores, and the model in force and why. Not collective."""
        if not CAN_PIN:
            placement = "unpinned, as this system has no affinity calls"
        else:
            placement = "pinned" if self._cores.pinned else "unpinned"
        if self._cores.usable < len(self._cores.own):
            placement += ", under a CPU quota"
        through = ", called through mpi4py, with the GIL" if self._engine.network.mpi.calls.needs_the_gil else ""
        return "\n".join(
            [
                f"MPI:     {library()}, {self.size} rank(s){through}",
                f"threads: {self.threads} in rank {self.rank}, which has {self.cores} of the "
                f"{self._cores.in_mask} core(s) in its mask to itself: "
                f"{'' if self._cores.oversubscribed else 'not '}oversubscribed, {placement}",
                f"overlap: {self._model} ({self._reason})",
                f"link:    {self.link or 'native'}",
            ]
        )

    def progress(self, requests: MPI.Request | Iterable[MPI.Request]) -> AbstractContextManager[None]:
        """Keep your own mpi4py requests moving while the block runs. They are complete after it. Not collective.

        The overlap model says who moves them. ``"original"`` waits for them before the block, for up to a second.

        They may be any requests that have been started. After the block, ``wait()`` on that of a lower-case ``irecv``
        gives its object at once. Leave them alone inside the block. If it raises, they are left to you as they are, and
        the runtime stays usable.
        """
        return interrupts.UsersCode(self._progress(requests))

    @contextmanager
    def _progress(self, requests: MPI.Request | Iterable[MPI.Request]) -> Iterator[None]:
        given = list(requests) if isinstance(requests, Iterable) else [requests]
        for request in given:
            if not isinstance(request, MPI.Request):
                raise TypeError(
                    f"requests must be mpi4py requests, as from Isend or Irecv, not {type(request).__name__}"
                )
        transfer = UserRequests(given)
        failure = None
        with self._context as context:
            context.engine.start_beside_user(transfer)
            try:
                with context.checking_inner_calls():
                    yield
            except BaseException as error:
                if context.broken:  # by a call inside the block
                    raise
                failure = error
                context.engine.set_aside(transfer)
            with self._context:  # which raises if the block has broken the runtime, and caught the error
                if failure is None and transfer not in context.engine.network.flying:
                    context.engine.start_along(transfer)  # again: a lone rank has recovered from a failure in the block
                context.engine.finish(transfer)
        if failure is not None:
            raise failure

    def record(self) -> AbstractContextManager[Timeline]:
        """Record what each thread does, in a `Timeline` that is complete when the block ends. Collective."""
        return interrupts.UsersCode(self._record())

    @contextmanager
    def _record(self) -> Iterator[Timeline]:
        engine = self._engine
        with interrupts.held():
            with self._context as context, context.checking("Runtime.record", agree=True):
                if isinstance(engine.log, EventLog):
                    raise ValueError("this runtime is already recording: leave the outer `record()` first")
            timeline = Timeline(self.rank)
            standing = engine.log
            log = engine.log = EventLog(self.comm, standing)
            try:
                yield timeline
            finally:
                engine.log = standing
                timeline.events = log.own_events()
            with self._context:
                complete(timeline, *log.gather())

    def compare(
        self,
        step: Callable[[], object],
        *,
        models: Iterable[str] | None = None,
        rounds: int = 11,
        before: Callable[[], object] | None = None,
        after: Callable[[], object] | None = None,
    ) -> Comparison:
        """Time ``step()`` under each overlap model, and say whether any of them pays. Collective.

        Each round runs the step once under each model, in a shuffled order, and an extra round comes first, to warm
        up. Every call should do the same work, as any difference is noise. `overlap` is left as it was.

        Parameters
        ----------
        step : function
            It takes no arguments, and works on this runtime.
        models : list of str, optional
            Those to compare with ``"original"``. By default, all that can run here and differ from it.
        rounds : int
            It takes six to tell a difference from noise. With 11, noise alone lets any of four models win less than
            once in 40 comparisons.
        before, after : function, optional
            They are called round each step, and are not timed: to reset its input, or to check its answer.
        """
        usable = self._models_of_use()
        with self._context as context, context.checking("Runtime.compare") as same:
            if not callable(step) or not all(hook is None or callable(hook) for hook in (before, after)):
                raise TypeError("step, before and after must be functions of no arguments, such as lambda: cg.solve(b)")
            if isinstance(models, str):
                raise TypeError(f"models must be a list of names, such as [{models!r}]")
            names = ["original", *(usable if models is None else models)]
            for name in names:
                self._choose(name)
            same.update(models=names, rounds=checks.whole_number(rounds, "rounds", least=1))

        # In a fixed order, a step that gets quicker, or does more in every third call, would favour the same model.
        order, shuffler = list(dict.fromkeys(names)), random.Random(0)
        samples: dict[str, list[Cost]] = {name: [] for name in order}
        asked = self.overlap
        try:
            for _ in range(1 + rounds):
                for name in order:
                    if before:
                        before()
                    self.overlap = name
                    samples[name].append(costed(self, step))
                    if after:
                        after()
                shuffler.shuffle(order)
        finally:
            self._set_overlap(asked)
        return Comparison({name: costs[1:] for name, costs in samples.items()}, self.link)

    def _models_of_use(self) -> list[str]:
        """The models that all ranks can run, and that differ from Original on some rank. Collective."""
        with self._context as context:
            lacks_worker = MPI.Query_thread() < MPI.THREAD_SERIALIZED
            any_lacks_worker, most_threads = context.engine.reduce([lacks_worker, self.threads], MPI.MAX)
        if any_lacks_worker:
            return ["nonblocking"]
        return list(MODELS) if most_threads > 1 else ["nonblocking", "manual"]

    def close(self) -> None:
        """Stop the threads and free the communicator. It never waits for another rank."""
        if self._context.depth:
            raise RuntimeError("a Runtime cannot be closed while one of its calls is running")
        lifetime.close(self._context)

    def __enter__(self) -> Runtime:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _choose(self, overlap: str) -> tuple[str, str]:
        serialized = MPI.Query_thread() >= MPI.THREAD_SERIALIZED
        return choose(overlap, threads=self.threads, oversubscribed=self._cores.oversubscribed, serialized=serialized)

    def _set_overlap(self, overlap: str) -> None:
        self._model, self._reason = self._choose(overlap)
        self._overlap = overlap
        self._engine.model = MODELS[self._model]


def context_of(runtime: Runtime) -> Context:
    """The `Context` behind a `Runtime`, which the library's own code works with. Not collective."""
    return runtime._context


def _check_link(link: object) -> None:
    if link is not None and not isinstance(link, Link):
        raise TypeError(f"link must be a Link(latency, bandwidth) or None, not {link!r}")


_default: list[Runtime] = []


def runtime_or_default(runtime: object) -> Runtime:
    """The given runtime; or for None, a shared one on ``COMM_WORLD``. Collective when it has to make that one."""
    if isinstance(runtime, Runtime):
        return runtime
    if runtime is not None:
        raise TypeError(f"runtime must be a Runtime, such as Runtime(comm), not {runtime!r}")
    context = _default[0]._context if _default else None
    if context is None or context.closed or (context.broken and context.size == 1):
        _default[:] = [Runtime()]
    return _default[0]
