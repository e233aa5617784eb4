"""Random delays on the runtime's threads: ``mpiexec -n 2 python -m mpi4py -m benchmarks.shake [EXCHANGES]``.

Under each model, the bits must stay the same, and nothing may pile up. By default SOR makes 100,000 exchanges under
one, and the other solvers are called once for each 2,500 of those.
"""

from __future__ import annotations

import gc
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

import overlapsolvers as ovs
from drivers.common.options import MODELS
from overlapsolvers.jit.compiling import kernel
from overlapsolvers.jit.foreign import call_named, clock
from overlapsolvers.runtime import engine, work
from overlapsolvers.runtime.arguments import Task
from overlapsolvers.runtime.native import network, steps, team
from overlapsolvers.runtime.runtime import context_of

from .contenders.measure import peak_bytes

ITERATIONS = 25  # in a solve, each with two exchanges
CHANCE = 0.02  # of a pause, at each place where there can be one


@kernel
def _pause(chance: float) -> None:
    """Now and then, give up the core, or sleep for a millisecond. The clock's last digits are the random number."""
    draw = clock() * 1e5 % 1.0
    if draw < chance / 200:
        call_named("usleep", (1000,))
    elif draw < chance:
        call_named("usleep", (1,))


def _shake_every_thread() -> None:
    """Pause round the caller's hand-offs, before each step of a transfer, and before each item of a work."""
    pause = Task(_pause, CHANCE)

    def with_pauses(method: Callable[..., Any]) -> Callable[..., Any]:
        def shaken(*arguments: Any, **options: Any) -> Any:
            _pause(CHANCE)
            result = method(*arguments, **options)
            _pause(CHANCE)
            return result

        return shaken

    def make_program(own_steps: list[steps.Step], requests: Any) -> steps.Program:
        return steps.Program([each for step in own_steps for each in (steps.call(pause), step)], requests)

    def cut_work(tasks: Any, items_by_part: Any, cut: Any = work.CompiledParts) -> Any:
        return cut([pause, *tasks], items_by_part)

    for name in ("begin_job", "end_job", "delegate", "await_done"):
        setattr(team.Team, name, with_pauses(getattr(team.Team, name)))
    network.Program = make_program  # type: ignore[assignment, misc]
    work.CompiledParts = cut_work  # type: ignore[assignment, misc]


def _held(runtime: ovs.Runtime) -> dict[str, int]:
    gc.collect()
    requests = sum(map(len, context_of(runtime).engine.network.mpi.owned.values())) + len(
        context_of(runtime).engine.network.flying
    )
    return {"threads": threading.active_count(), "requests": requests}


def _solvers(runtime: ovs.Runtime) -> dict[str, Callable[[], np.ndarray]]:
    """Small problems, each as a function that gives the same answer in every call."""
    layout = ovs.Layout((24, 12, 16), periodic=True, runtime=runtime)
    b = np.sin(sum(layout.indices()) ** 2)
    A, wind = ovs.Stencil(layout, 6.1, -1.0, -1.0), ovs.Stencil(layout, 7.6, -1.5, -1.0)
    multigrid, amg, gmres, minres = ovs.CG(A, "multigrid"), ovs.CG(A, "amg"), ovs.GMRES(wind), ovs.MINRES(A)
    fft, tridiagonal = ovs.FFT(layout, dtype=float), ovs.Tridiagonal(layout, -1, 3 + b, -0.5)

    def channel() -> np.ndarray:
        gc.collect()  # the last call's flow, whose parts refer to each other
        flow = ovs.ChannelFlow(nx=8, ny=8, nz=16, re_tau=180, dtype=np.float32, effort="estimate", runtime=runtime)
        flow.perturb()
        flow.run(steps=2)
        return flow.velocity()[0]

    return {
        "CG with multigrid": lambda: multigrid.solve(b).x,
        "CG with AMG": lambda: amg.solve(b).x,
        "GMRES": lambda: gmres.solve(b).x,
        "MINRES": lambda: minres.solve(b).x,
        "FFT": lambda: fft.forward(b),
        "Tridiagonal": lambda: tridiagonal.solve(b),
        "ChannelFlow": channel,
    }


def _repeat(name: str, solve: Callable[[], np.ndarray], calls: int, runtime: ovs.Runtime) -> None:
    """Call a solver so many times under each model, and end the job if a bit changes or anything piles up."""
    first, began = solve(), time.perf_counter()
    for model in MODELS:
        runtime.overlap = model
        expected = solve()  # a model decides how a sum is split among the threads, and so may change its round-off
        if np.abs(expected - first).max() > 1e5 * np.finfo(first.dtype).eps * np.abs(first).max():
            sys.exit(f"{name}, {model}: the answer depends on the model")
        before, memory = _held(runtime), peak_bytes()
        for _ in range(calls):
            if not np.array_equal(solve(), expected):
                sys.exit(f"{name}, {model}: a bit has changed")
        after, grown = _held(runtime), peak_bytes() - memory
        if after != before or grown > 2**21 * runtime.size:
            sys.exit(f"{name}, {model}: {before} has become {after}, and the memory has grown by {grown} bytes")
    if runtime.rank == 0:
        print(f"{name:20} the same bits in {calls} calls a model, in {time.perf_counter() - began:.0f} s", flush=True)


def main(exchanges: int) -> None:
    engine.HAND_OFF_COST = 0
    _shake_every_thread()
    with ovs.Runtime(threads=2) as runtime:
        layout = ovs.Layout((12, 6, 8), periodic=True, runtime=runtime)
        sor, b = ovs.SOR(ovs.Stencil(layout, 6.1, -1.0, -1.0), 1.5), np.sin(sum(layout.indices()) ** 2)
        _repeat("SOR", lambda: sor.solve(b, rtol=0, maxiter=ITERATIONS).x, exchanges // (2 * ITERATIONS), runtime)
        if calls := exchanges // 2500:
            for name, solve in _solvers(runtime).items():
                _repeat(name, solve, calls, runtime)
        # MPICH has room for 2048 communicators, so this fails if more than a few have been left behind.
        for spare in [MPI.COMM_SELF.Dup() for _ in range(2030)]:
            spare.Free()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
