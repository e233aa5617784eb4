"""Does MPI move a message while you compute?

Two ranks post a large exchange, compute for twice as long as it takes, and then wait. If MPI made progress on its own,
nothing would be left to wait for. Then a second thread does the waiting, which is the idea of a communication worker.

    mpiexec -n 2 python -m mpi4py -m drivers.demos.progress        (2 seconds)
"""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD
outgoing, incoming = np.ones((2, 2**22))  # 32 MB each


def left_to_wait(seconds: float, worker: ThreadPoolExecutor | None = None) -> float:
    comm.Barrier()
    requests = [comm.Irecv(incoming, (comm.rank - 1) % comm.size), comm.Isend(outgoing, (comm.rank + 1) % comm.size)]
    waiting = worker and worker.submit(MPI.Request.Waitall, requests)
    time.sleep(seconds)  # stands for computing: like a numba kernel, it calls no MPI and does not hold the GIL
    began = time.perf_counter()
    waiting.result() if waiting else MPI.Request.Waitall(requests)
    return comm.allreduce(time.perf_counter() - began, MPI.MAX)


whole = statistics.median(left_to_wait(0) for _ in range(7))
with ThreadPoolExecutor(1) as thread:
    alone, helped = (statistics.median(left_to_wait(2 * whole, who) for _ in range(7)) for who in (None, thread))

if comm.rank == 0:
    print(f"{'':32}ms left to wait   moved meanwhile")
    for name, seconds in (
        ("wait at once", whole),
        ("compute, then wait", alone),
        ("compute, while a thread waits", helped),
    ):
        print(f"{name:32}{1e3 * seconds:15.2f}{max(1 - seconds / whole, 0):18.0%}")
    if comm.size == 1:
        print("One rank only copies to itself: start two.")
