"""One contender as a job of its own, which sleeps until it is told to run.

``python -m benchmarks.serve MODULE FUNCTION ARGUMENTS``: the function sets up, and returns what to time.
That may return a function in turn, which is not timed and gives a dictionary of checks.
"""

from __future__ import annotations

import importlib
import json
import sys
import time

from mpi4py import MPI


def main() -> None:
    comm = MPI.COMM_WORLD
    module, function, arguments = sys.argv[1:]
    make = getattr(importlib.import_module(module), function)
    began = time.perf_counter()
    run = make(*json.loads(arguments))
    answer = {"setup": time.perf_counter() - began}
    while True:
        if comm.rank == 0:
            print("=" + json.dumps(answer), flush=True)
        again = comm.rank == 0 and sys.stdin.readline().strip() == "run"
        woken = comm.Ibarrier()
        while not woken.Test():
            time.sleep(0.1)
        if not comm.bcast(again):
            return
        comm.Barrier()
        began = time.perf_counter()
        checks = run()
        seconds = comm.allreduce(time.perf_counter() - began, MPI.MAX)
        answer = {"seconds": seconds, **(checks() if callable(checks) else {})}


if __name__ == "__main__":
    main()
