"""Random delays on the runtime's threads: ``mpiexec -n 2 python -m mpi4py -m benchmarks.shake [EXCHANGES]``.

Under every model, the bits must stay the same, and nothing may pile up. The default is 100,000 exchanges for each.
"""

from __future__ import annotations

import functools
import gc
import random
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

import overlapsolvers as ovs
from drivers.common.options import MODELS
from overlapsolvers.runtime import engine, network, team
from overlapsolvers.runtime.runtime import context_of

from .contenders.measure import peak_bytes

ITERATIONS = 25  # in a solve, each with two exchanges


def _delayed(function: Callable[..., Any]) -> Callable[..., Any]:
    def pause() -> None:
        if (draw := random.random()) < 0.02:
            time.sleep(1e-3 if draw < 1e-4 else 0)  # zero still lets another thread take the GIL

    @functools.wraps(function)
    def shaken(*arguments: Any) -> Any:
        pause()
        result = function(*arguments)
        pause()
        return result

    return shaken


def _held(runtime: ovs.Runtime) -> dict[str, int]:
    gc.collect()
    requests = sum(map(len, context_of(runtime).engine.network.mpi.owned.values())) + len(
        context_of(runtime).engine.network.flying
    )
    return {"threads": threading.active_count(), "requests": requests}


def main(exchanges: int) -> None:
    random.seed(MPI.COMM_WORLD.rank)
    engine.HAND_OFF_COST = 0
    for owner, name in (
        (team.Signal, "send"),
        (team.Team, "submit"),
        (network.Network, "poll"),
        (engine.Engine, "_run_part"),
    ):
        setattr(owner, name, _delayed(getattr(owner, name)))
    with ovs.Runtime(threads=2) as runtime:
        layout = ovs.Layout((12, 6, 8), periodic=True, runtime=runtime)
        solver, b = ovs.SOR(ovs.Stencil(layout, 6.1, -1.0, -1.0), 1.5), np.sin(sum(layout.indices()) ** 2)
        expected = solver.solve(b, rtol=0, maxiter=ITERATIONS).x
        for model in MODELS:
            runtime.overlap = model
            solver.solve(b, rtol=0, maxiter=ITERATIONS)
            before, memory, began = _held(runtime), peak_bytes(), time.perf_counter()
            for _ in range(exchanges // (2 * ITERATIONS)):
                if not np.array_equal(solver.solve(b, rtol=0, maxiter=ITERATIONS).x, expected):
                    sys.exit(f"{model}: a bit has changed")
            after, grown = _held(runtime), peak_bytes() - memory
            if after != before or grown > 2**21 * runtime.size:
                sys.exit(f"{model}: {before} has become {after}, and the memory has grown by {grown} bytes")
            if runtime.rank == 0:
                seconds = time.perf_counter() - began
                print(f"{model:12} {exchanges} exchanges in {seconds:.0f} s: the same bits, and {grown} more bytes")
        # MPICH has room for 2048 communicators, so this fails if more than a few have been left behind.
        for spare in [MPI.COMM_SELF.Dup() for _ in range(2030)]:
            spare.Free()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
