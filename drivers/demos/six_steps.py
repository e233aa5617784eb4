"""The six-step FFT, on 16 numbers.

A long transform is a matrix of short ones: transpose, transform the rows, twiddle, transpose, transform, transpose.
Rows are local, so the transposes are the only communication, and no line below knows its rank.

    mpiexec -n 2 python -m mpi4py -m drivers.demos.six_steps        (2 seconds)
"""

import numpy as np

import overlapsolvers as ovs

layout = ovs.Layout((4, 4))
transpose = ovs.Transpose(layout, dtype=complex)
row, column = layout.indices()


def show(title: str, block: np.ndarray) -> np.ndarray:
    if (whole := layout.gather(block)) is not None:
        print(title, *("".join(f"{z.real:8.1f}{z.imag:+6.1f}i" for z in line) for line in whole + 0), "", sep="\n")
    return block


a = show("The input, 0 to 15, in rows", 4 * row + column + 0j)
a = show("1. Transpose", transpose(a))
a = show("2. Transform each row", np.fft.fft(a))
a = show("3. Multiply by exp(-2 pi i row column / 16)", a * np.exp(-2j * np.pi * row * column / 16))
a = show("4. Transpose", transpose(a))
a = show("5. Transform each row", np.fft.fft(a))
a = show("6. Transpose: the spectrum, in its natural order", transpose(a))

if (spectrum := layout.gather(a)) is not None:
    print(f"It differs from numpy.fft.fft by {np.abs(spectrum.ravel() - np.fft.fft(np.arange(16))).max():.0e}")
