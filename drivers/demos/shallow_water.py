"""A system of equations in your own kernel: a drop spreads over shallow water.

The unknowns are the depth h and the momenta hu and hv, on a periodic square. With gravity g = 1:

    d(h)/dt  + d(hu)/dx              + d(hv)/dy              = 0
    d(hu)/dt + d(hu u + h^2 / 2)/dx  + d(hu v)/dy            = 0
    d(hv)/dt + d(hv u)/dx            + d(hv v + h^2 / 2)/dy  = 0

They are the three components of one array, so each neighbour gets one message a step, which the interior hides. The
scheme is Rusanov's. The kernel also returns the fastest wave's speed, from which the next step's size follows.

    mpiexec -n 2 python -m mpi4py -m drivers.demos.shallow_water        (5 seconds; writes shallow_water.png)
"""

import numba
import numpy as np
from matplotlib.figure import Figure
from mpi4py import MPI

import overlapsolvers as ovs
from drivers.common.files import save_picture

State = tuple[float, float, float]


@numba.njit(nogil=True)
def flux(left: State, right: State) -> State:
    """Through a face, of (depth, momentum across it, momentum along it): the mean, less a share of the jump."""
    (h0, across0, along0), (h1, across1, along1) = left, right
    u0, u1 = across0 / h0, across1 / h1
    speed = max(abs(u0) + np.sqrt(h0), abs(u1) + np.sqrt(h1))
    return (
        (across0 + across1 - speed * (h1 - h0)) / 2,
        (across0 * u0 + h0**2 / 2 + across1 * u1 + h1**2 / 2 - speed * (across1 - across0)) / 2,
        (along0 * u0 + along1 * u1 - speed * (along1 - along0)) / 2,
    )


@numba.njit(nogil=True)
def step(q: np.ndarray, new: np.ndarray, lo: tuple[int, int], hi: tuple[int, int], dt_over_dx: float) -> float:
    h, hu, hv = q[0], q[1], q[2]
    fastest = 0.0
    for j in range(lo[0], hi[0]):
        for i in range(lo[1], hi[1]):
            west = flux((h[j, i - 1], hu[j, i - 1], hv[j, i - 1]), (h[j, i], hu[j, i], hv[j, i]))
            east = flux((h[j, i], hu[j, i], hv[j, i]), (h[j, i + 1], hu[j, i + 1], hv[j, i + 1]))
            south = flux((h[j - 1, i], hv[j - 1, i], hu[j - 1, i]), (h[j, i], hv[j, i], hu[j, i]))
            north = flux((h[j, i], hv[j, i], hu[j, i]), (h[j + 1, i], hv[j + 1, i], hu[j + 1, i]))
            new[0, j, i] = h[j, i] - dt_over_dx * (east[0] - west[0] + north[0] - south[0])
            new[1, j, i] = hu[j, i] - dt_over_dx * (east[1] - west[1] + north[2] - south[2])
            new[2, j, i] = hv[j, i] - dt_over_dx * (east[2] - west[2] + north[1] - south[1])
            velocity = max(abs(new[1, j, i]), abs(new[2, j, i])) / new[0, j, i]
            fastest = max(fastest, velocity + np.sqrt(new[0, j, i]))
    return fastest


n, end = 256, 0.3
layout = ovs.Layout((n, n), procs=(0, 0), periodic=True)  # MPI chooses the grid of ranks
comm, halo = layout.runtime.comm, ovs.Halo(layout)
y, x = ((index + 0.5) / n - 0.5 for index in layout.indices())
q, new = halo.allocate(components=3), halo.allocate(components=3)
q[0][halo.owned] = 1 + 0.5 * np.exp(-(x**2 + y**2) / 0.05**2)
before = layout.gather(q[0][halo.owned])

time, steps, fastest = 0.0, 0, np.sqrt(1.5)
while time < end:
    dt = min(0.4 / (n * fastest), end - time)
    fastest = comm.allreduce(halo.apply(step, q, new, dt * n, reduce="max"), MPI.MAX)
    q, new = new, q
    time, steps = time + dt, steps + 1

depth = layout.gather(q[0][halo.owned])
if depth is not None and before is not None:
    crest = (depth[n // 2, n // 2 :].argmax() + 0.5) / n
    print(f"After {steps} steps, at t = {end}, the crest is at r = {crest:.2f}. Small waves travel at sqrt(g h) = 1.")
    print(f"The volume of water has changed by {abs(depth.sum() / before.sum() - 1):.0e} of itself.")
    figure = Figure(figsize=(5.5, 4.5), layout="constrained")
    ax = figure.subplots()
    figure.colorbar(ax.imshow(depth, extent=(-0.5, 0.5, -0.5, 0.5), origin="lower"), label="depth")
    ax.set(title=f"Shallow water at t = {end}", xlabel="x", ylabel="y")
    save_picture(figure, "shallow_water.png")
