"""A program for a job of its own, and what it prints. The arguments of its runtime are left open."""

SOLVE = """
import numpy as np, overlapsolvers as ovs
runtime = ovs.Runtime({})
layout = ovs.Layout(3, runtime=runtime)
solver = ovs.SOR(ovs.Stencil(layout, 2.0, -1.0, -1.0))
x = layout.gather(solver.solve(np.ones(layout.local_shape)).x)
if x is not None:
    print(runtime.model, x.round(6).tolist())
"""


ANSWER = "[1.5, 2.0, 1.5]"
