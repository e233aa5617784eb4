"""The TDMA pipeline.

The Thomas algorithm goes up a line and back down, so with the line split over ranks, only one could work at a time.
With many lines in batches, each rank starts on the next batch as soon as it has passed one on.

    mpiexec -n 2 python -m mpi4py -m drivers.demos.pipeline        (3 seconds; writes pipeline.png)
"""

import numpy as np
from matplotlib.figure import Figure

import overlapsolvers as ovs
from drivers.common.files import save_picture

rows, systems = 256, 24_000
figure = Figure(figsize=(9, 6), layout="constrained")

with ovs.Runtime(threads=1) as runtime:
    layout = ovs.Layout((rows, systems), runtime=runtime)  # each line is split over the ranks
    k, system = layout.indices()
    diag = 2.0 + system / systems + 0 * k
    rhs = diag - (k > 0) - (k < rows - 1)  # so that the solution is all ones
    x = np.empty(layout.local_shape)
    for ax, batches in zip(figure.subplots(3, sharex=True), (1, 4, 16), strict=True):
        solver = ovs.Tridiagonal(layout, -1.0, diag, -1.0, method="shift", tuning={"batch": systems // batches})
        solver.solve(rhs, x)
        runtime.comm.Barrier()
        with runtime.record() as timeline:
            solver.solve(rhs, x)
        timeline.plot(ax).set_title(f"{batches} batch(es)")
        if runtime.rank == 0:
            end = max(event.stop for event in timeline.events)
            print(f"{batches:3} batch(es): {1e3 * end:5.1f} ms, error {np.abs(x - 1).max():.0e}")

if runtime.rank == 0:
    save_picture(figure, "pipeline.png")
    if runtime.size == 1:
        print("One rank has no pipeline: start two.")
