"""Your own numba kernel, under each overlap model.

An explicit step of the heat equation needs its neighbours' edges. `Halo.apply` runs the kernel on the interior while
they travel, and one word decides which thread does what. The link is emulated, so that a laptop has something to hide.

    python -m drivers.demos.heat        (5 seconds; writes heat.png. It also runs under mpiexec)
"""

import time

import numba
import numpy as np
from matplotlib.figure import Figure

import overlapsolvers as ovs
from drivers.common.files import save_picture


@numba.njit(nogil=True)
def heat(u: np.ndarray, new: np.ndarray, lo: tuple[int, int], hi: tuple[int, int], rate: float) -> None:
    for j in range(lo[0], hi[0]):
        for i in range(lo[1], hi[1]):
            new[j, i] = u[j, i] + rate * (u[j - 1, i] + u[j + 1, i] + u[j, i - 1] + u[j, i + 1] - 4 * u[j, i])


figure = Figure(figsize=(9, 7), layout="constrained")
axes = figure.subplots(5, sharex=True)

with ovs.Runtime(threads=2, link=ovs.Link(latency=6e-3, bandwidth=1e9)) as runtime:
    layout = ovs.Layout((1500, 1500), periodic=(True, False), runtime=runtime)
    halo = ovs.Halo(layout)
    j, i = layout.indices()
    for ax, model in zip(axes, ("original", "nonblocking", "schedule", "manual", "dynamic"), strict=True):
        runtime.overlap = model  # the one word
        u, new = halo.allocate(), halo.allocate()
        u[halo.owned] = np.hypot(j - 750, i - 750) < 200
        steps = []
        for _ in range(21):
            began = time.perf_counter()
            with runtime.record() as timeline:
                halo.apply(heat, u, new, 0.2)
            u, new = new, u
            steps.append((time.perf_counter() - began, timeline))
        seconds, typical = sorted(steps, key=lambda step: step[0])[10]
        squares = runtime.comm.allreduce((u[halo.owned] ** 2).sum())
        typical.plot(ax).set(title=model, xlabel="ms, on an emulated link" * (ax is axes[-1]))
        if runtime.rank == 0:
            print(f"{model:12}{1e3 * seconds:6.2f} ms a step (emulated link)   sum of squares {squares:.6f}")

if runtime.rank == 0:
    save_picture(figure, "heat.png")
