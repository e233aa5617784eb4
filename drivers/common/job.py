"""Running a driver as an MPI job: only rank 0 prints, and a failure on any rank ends them all."""

from __future__ import annotations

import argparse
import contextlib
import io
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

import psutil
from mpi4py import MPI

import overlapsolvers as ovs
from overlapsolvers.runtime.host.cgroups import memory_limit

from . import files, leftovers
from .options import parse_link

WORLD = MPI.COMM_WORLD

T = TypeVar("T")

_FAILURE_TAG = 7


def say(*lines: object) -> None:
    """Print from rank 0."""
    if WORLD.rank == 0:
        print(*lines, sep="\n", flush=True)


def run(parser: argparse.ArgumentParser, main: Callable[[argparse.Namespace], None]) -> None:
    """Parse the command line and call ``main``. Any failure gives one message, and ends the whole job."""
    failures = WORLD.Dup()
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
    try:
        with contextlib.redirect_stdout(sys.stdout if WORLD.rank == 0 else io.StringIO()):
            args = parser.parse_args()
        ovs.Runtime(threads=1).close()  # under another MPI's launcher this raises, before anything is written
        args.links = None if args.link is None else [parse_link(args.link)]
        on_root(lambda: files.check_outputs(args))
        main(args)
    except (Exception, KeyboardInterrupt) as error:
        _fail(error, failures)


def on_root(action: Callable[[], T]) -> T:
    """Do something on rank 0, such as reading a file. Every rank gets its result, or its error."""
    outcome: Any = None
    if WORLD.rank == 0:
        try:
            outcome = action()
        except (ValueError, OSError) as error:
            outcome = error
    if isinstance(outcome := WORLD.bcast(outcome), Exception):
        raise outcome
    return outcome


def _fail(error: BaseException, failures: MPI.Intracomm) -> NoReturn:
    """If all ranks fail, they leave together. Otherwise the lowest one that failed aborts the job."""
    interrupted = isinstance(error, KeyboardInterrupt)
    together = failures.Ibarrier()
    notes = [failures.Isend(b"", rank, _FAILURE_TAG) for rank in range(WORLD.rank + 1, WORLD.size)]
    deadline = time.monotonic() + 1.5
    while not (everyone := together.Test()) and time.monotonic() < deadline:
        time.sleep(0.005)
    if WORLD.rank == 0 or not (everyone or failures.Iprobe(tag=_FAILURE_TAG)):
        expected = isinstance(error, ValueError | OSError | RuntimeError | MemoryError)
        if not (expected or interrupted):
            traceback.print_exception(error)
        where = "" if everyone else f" on rank {WORLD.rank}"
        print("interrupted" if interrupted else f"error{where}: {error}", file=sys.stderr, flush=True)
    elif not everyone:
        time.sleep(3)
    status = 130 if interrupted else 1
    if not everyone:
        time.sleep(0.1)  # the launcher drops output that it has not passed on when the job is aborted
        leftovers.remove_own()
        WORLD.Abort(status)
    for rank in range(WORLD.rank):
        failures.Recv(bytearray(), rank, _FAILURE_TAG)
    MPI.Request.Waitall(notes)
    sys.exit(status)


def free_memory() -> float:
    """Bytes that this host can still give, within the job's control group."""
    return float(min(psutil.virtual_memory().available, memory_limit().amount))


def fits_on_one_rank(nbytes: int) -> bool:
    """Whether rank 0 alone could hold this much. Collective."""
    return WORLD.bcast(nbytes < free_memory())


def require_memory(nbytes: int, what: str, *, on_one_rank: bool = False) -> None:
    """Refuse a job whose ``nbytes``, spread over the ranks or all on one, do not fit. Collective."""
    hosts = WORLD.allgather((MPI.Get_processor_name(), free_memory()))
    for host, free in dict(hosts).items():
        ranks_here = sum(name == host for name, _ in hosts)
        share = 1.0 if on_one_rank else ranks_here / WORLD.size
        needed = share * min(nbytes, 10**30)  # more would not fit in a float
        if needed > free:
            raise MemoryError(
                f"{what} needs about {needed / 1e9:.3g} GB on a host that has {free / 1e9:.3g} GB free: "
                "choose a smaller --size, or more hosts"
            )


def splits(runtime: ovs.Runtime, *, fixed: bool = False) -> list[tuple[int, int]]:
    """Ranks and threads: as started, and then the same cores in fewer ranks, as far as their affinity allows."""
    room = 0 if fixed else WORLD.allreduce(runtime.cores_in_mask, MPI.MIN)  # the most threads that a rank can have
    threads = WORLD.bcast(runtime.threads)
    merged = [n for n in range(2, WORLD.size + 1) if WORLD.size % n == 0 and n * threads <= room]
    return [(WORLD.size // n, n * threads) for n in (1, *merged)]


@contextlib.contextmanager
def first_ranks(count: int, stride: int = 1) -> Iterator[MPI.Intracomm | None]:
    """A communicator of the first ranks, ``stride`` apart. The others get None, and sleep until those are done."""
    member = WORLD.rank in range(0, count * stride, stride)
    comm = WORLD.Split(int(not member))
    assert isinstance(comm, MPI.Intracomm)
    yield comm if member else None
    done = WORLD.Ibarrier()
    while not done.Test():
        time.sleep(0.05)
    comm.Free()
