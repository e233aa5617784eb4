"""A solver dropped into an existing mpi4py program.

The program keeps rank 0 for output, and has its own communicator and its own uneven blocks. Three lines adopt them.

    mpiexec -n 3 python -m mpi4py -m drivers.demos.drop_in        (3 seconds)
"""

import numpy as np
from mpi4py import MPI

import overlapsolvers as ovs

# What the program had already: -laplacian(u) = f in the unit square, whose exact solution is known.
world, n = MPI.COMM_WORLD, 200
computes = world.rank > 0 or world.size == 1
workers = world.Split(int(computes))
assert isinstance(workers, MPI.Intracomm)
report = None
if computes:
    first, last = (n * rank**2 // workers.size**2 for rank in (workers.rank, workers.rank + 1))
    y, x = np.ix_((np.arange(n) + 0.5) / n, (np.arange(first, last) + 0.5) / n)  # it splits the columns
    exact = np.sin(np.pi * y) * np.sin(2 * np.pi * x)
    f = 5 * np.pi**2 * exact

    # What is new.
    with ovs.Runtime(workers) as runtime:
        problem = ovs.Diffusion(ovs.Layout.from_local((0, first), f.shape, runtime=runtime))
        result = ovs.CG(problem.operator, "multigrid").solve(problem.rhs(f))

    report = f"{world.rank:4}{f'{first} to {last - 1}':>14}{result.iterations:12}{np.abs(result.x - exact).max():10.1e}"

if reports := world.gather(report):
    print(f"rank{'columns':>14}{'iterations':>12}{'error':>10}", *filter(None, reports), sep="\n")
