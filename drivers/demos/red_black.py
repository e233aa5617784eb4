"""Red-black ordering, and why omega matters.

A red point has only black neighbours, so all red points can be relaxed at once, in any order and on any ranks.
Over-relaxing them by the right omega cuts the iterations from the square of the grid's side to the side itself.

    python -m drivers.demos.red_black        (3 seconds; writes red_black.png)
"""

import numpy as np
from matplotlib.figure import Figure

import overlapsolvers as ovs
from drivers.common.files import save_picture

n = 32
layout = ovs.Layout((n, n))
A, b = ovs.Stencil(layout, center=4.0, lower=-1.0, upper=-1.0), np.ones(layout.local_shape)

# After one iteration from zero, red points have seen only zeros, and black ones have seen the new red values.
first = layout.gather(ovs.SOR(A, omega=1.0).solve(b, rtol=0, maxiter=1).x)

omegas = np.linspace(1.0, 1.96, 25)
iterations = [ovs.SOR(A, omega).solve(b).iterations for omega in omegas]
theory = 2 / (1 + np.sin(np.pi / (n + 1)))  # Young's optimum for this operator
automatic = ovs.SOR(A)
result = automatic.solve(b)

if first is not None:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    figure.colorbar(left.imshow(first[:10, :10], cmap="Reds_r", vmin=0.1, vmax=0.55), ax=left)
    left.set_title("One corner, after one iteration")
    right.semilogy(omegas, iterations, "o-")
    right.axvline(theory, color="k", linestyle=":", label=f"theory: {theory:.3f}")
    right.plot(automatic.omega, result.iterations, "r*", markersize=14, label=f"omega=None: {automatic.omega:.3f}")
    right.set(xlabel="omega", ylabel="iterations to 1e-8")
    right.legend()
    print(
        f"Gauss-Seidel takes {iterations[0]} iterations, and omega = {automatic.omega:.3f} takes {result.iterations}."
    )
    save_picture(figure, "red_black.png")
