"""A long convolution: finding an echo in a million noisy samples.

Multiplying two spectra does not care in what order they lie, so ``order="transposed"`` saves an all-to-all in each of
the three transforms.

    mpiexec -n 2 python -m mpi4py -m drivers.demos.convolution        (4 seconds)
"""

import numpy as np

import overlapsolvers as ovs

n, delay = 2**20, 123_456
layout = ovs.Layout(n)
(t,) = layout.indices()


def chirp(t: np.ndarray) -> np.ndarray:
    return np.exp(1j * np.pi * (t % n) ** 2 / n)


heard = 0.05 * chirp(t - delay) + np.random.default_rng(layout.runtime.rank).standard_normal(t.size)

if layout.runtime.rank == 0:
    print(f"An echo of 0.05, {delay} samples late, in noise of 1\n{'order':12}{'delay':>8}{'echo':>8}{'MB sent':>10}")
for order in ("natural", "transposed"):
    fft = ovs.FFT(layout, order=order, effort="estimate")
    before = layout.runtime.totals["bytes"]
    match = np.abs(fft.inverse(fft.forward(heard) * fft.forward(chirp(t)).conj())) / n
    sent = layout.runtime.totals["bytes"] - before
    strength, when = max(layout.runtime.comm.allgather((match.max(), t[match.argmax()])))
    if layout.runtime.rank == 0:
        print(f"{order:12}{when:8}{strength:8.3f}{sent / 1e6:10.1f}")
