"""The six steps in global view: declare the distribution, call a transpose, and do no arithmetic on ranks."""

from collections.abc import Callable

import numpy as np

import overlapsolvers as ovs


def six_step(layout: ovs.Layout) -> Callable[[np.ndarray], np.ndarray]:
    """The FFT of a vector that is held as a matrix in C order, with its rows spread over the ranks.

    The spectrum comes in natural order too, as a matrix of the transposed shape.
    """
    there = ovs.Transpose(layout, dtype=complex)
    back = ovs.Transpose(there.target, dtype=complex)
    column, row = there.target.indices()
    twiddles = np.exp(-2j * np.pi / np.prod(layout.shape) * (column * row))
    a, b = np.empty(there.target.local_shape, complex), np.empty(layout.local_shape, complex)

    def transform(x: np.ndarray) -> np.ndarray:
        there(x, out=a)  # 1. transpose
        np.fft.fft(a, out=a)  # 2. transform the rows
        np.multiply(a, twiddles, out=a)  # 3. twiddle
        back(a, out=b)  # 4. transpose
        np.fft.fft(b, out=b)  # 5. transform the rows
        return there(b)  # 6. transpose

    return transform
