"""A pseudo-spectral flow solver on pencils: the Taylor-Green vortex breaks up into smaller eddies, and decays.

The box is periodic, of side 2 pi. At first u = sin x cos y cos z, v = -cos x sin y cos z, and w = 0. For each Fourier
mode k, with the vorticity omega = i k x u, the Navier-Stokes equations are:

    du/dt = P (u x omega) - nu k^2 u,        P a = a - k (k . a) / k^2

P takes away what the pressure would. The product is formed at the points, and everything else on the modes. A product
of two waves has the sum of their wavenumbers, so only two thirds of the modes are kept, and none is aliased.

    mpiexec -n 4 python -m mpi4py -m drivers.demos.taylor_green        (10 seconds; writes taylor_green.png)
"""

import numpy as np
from matplotlib.figure import Figure

import overlapsolvers as ovs
from drivers.common.files import save_picture

n, viscosity, dt, steps = 32, 0.01, 0.05, 160
highest = (n - 1) // 3  # wavenumber that is kept

layout = ovs.Layout((n, n, n), procs=(0, 0, 1), periodic=True)  # pencils along x
comm = layout.runtime.comm
modes = 2 * highest + 1, 2 * highest + 1, highest + 1  # a real field has no negative kx
fft = ovs.FFT(layout, dtype=float, modes=modes, order="transposed", norm="forward")

# This rank's wavenumbers, as a vector (kx, ky, kz) for each mode. Samples 1 / n apart give whole numbers.
kz, ky, kx = fft.frequencies(1 / n)
k = np.array(np.broadcast_arrays(kx, ky, kz))
k_squared = (k**2).sum(axis=0)
k_over_k_squared = k / np.where(k_squared == 0, 1, k_squared)


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


def rate(u: np.ndarray) -> np.ndarray:
    """du/dt. The six fields are one batch, so they travel in the same messages."""
    at_points = fft.inverse(np.concatenate([u, 1j * cross(k, u)]), overwrite=True)
    force = fft.forward(cross(at_points[:3], at_points[3:]), overwrite=True)
    return force - k_over_k_squared * (k * force).sum(axis=0) - viscosity * k_squared * u


def runge_kutta(u: np.ndarray) -> np.ndarray:
    """One step of the classical method, of fourth order."""
    first = rate(u)
    second = rate(u + dt / 2 * first)
    third = rate(u + dt / 2 * second)
    fourth = rate(u + dt * third)
    return u + dt / 6 * (first + 2 * second + 2 * third + fourth)


def mean_square(field: np.ndarray) -> float:
    """Over the box, by Parseval's theorem. A mode with kx > 0 stands for its mirror image too."""
    return comm.allreduce(float((np.where(kx > 0, 2, 1) * abs(field) ** 2).sum()))


def by_series(t: float) -> float:
    """The dissipation at early times, from the series of Taylor and Green (1937)."""
    nu = viscosity
    terms = 1, -6 * nu, 5 / 48 + 18 * nu**2, -(5 / 3 + 36 * nu**2) * nu, 25 / 3168  # the last without its part in nu
    return 0.75 * nu * sum(term * t**power for power, term in enumerate(terms))


z, y, x = (2 * np.pi * index / n for index in layout.indices())
start = np.sin(x) * np.cos(y) * np.cos(z), -np.cos(x) * np.sin(y) * np.cos(z), np.zeros(layout.local_shape)
u = fft.forward(np.array(start))

times = dt * np.arange(steps + 1)
energy, dissipation = np.empty((2, steps + 1))
for step in range(steps + 1):
    energy[step] = mean_square(u) / 2
    dissipation[step] = viscosity * mean_square(cross(k, u))
    u = runge_kutta(u)

if comm.rank == 0:
    early, peak = round(0.5 / dt), dissipation.argmax()
    dissipated = dt * (dissipation[1:] + dissipation[:-1]).sum() / 2
    print(f"At t = 0.5 the dissipation is {dissipation[early]:.6f}, and by the series {by_series(0.5):.6f}.")
    print(f"It peaks at {dissipation[peak]:.4f}, at t = {times[peak]:.1f}, when the eddies are smallest.")
    print(f"By t = {times[-1]:g} the energy has fallen by {energy[0] - energy[-1]:.5f}.", end=" ")
    print(f"The dissipation adds up to {dissipated:.5f}.")
    figure = Figure(figsize=(6, 4), layout="constrained")
    ax = figure.subplots()
    ax.plot(times, dissipation, label=f"{n}$^3$ points")
    ax.plot(times[times <= 2.5], [by_series(t) for t in times[times <= 2.5]], "--", label="Taylor and Green's series")
    ax.set(title=f"The Taylor-Green vortex at Re = {1 / viscosity:g}", xlabel="time", ylabel="dissipation")
    ax.legend(frameon=False)
    save_picture(figure, "taylor_green.png")
