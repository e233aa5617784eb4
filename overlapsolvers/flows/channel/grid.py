"""The channel's grid: Fourier modes in x and y, and this rank's slab of stretched cells in z.

A field is ``[plane, kx, ky]``, with a ghost plane at each end, which is zero beyond a wall. kx runs from zero up, and
ky from -top to top, and then through a few slots that stay zero, to a whole number of vectors. The Nyquist modes are
left out. u, v and the pressure lie at the centre of a cell, and w on its lower face.
"""

from __future__ import annotations

import math

import numpy as np

from ...grid.axis import Axis
from ...layout.ghosted import GhostedField
from ...layout.layout import Layout, partition_of
from .kernels import METRIC


class ChannelGrid:
    def __init__(self, layout: Layout, lx: float, ly: float, stretch: float) -> None:
        nz, ny, nx = layout.shape
        self.layout, self.own, self.count = layout, layout.slices[0], layout.local_shape[0]
        self.lengths = lx, ly
        uniform = np.linspace(-1, 1, nz + 1)
        self.faces = np.tanh(uniform * math.atanh(stretch)) / stretch if stretch else uniform
        self.faces[[0, -1]] = -1, 1
        across = Axis(nz, self.faces)
        self.z = across.centers(0, nz)
        self.heights = across.widths(0, nz)
        self.gaps = across.gaps(0, nz)
        """From centre to centre across each face, and at the ends from a centre to the wall."""

        self.top = top = (ny - 1) // 2
        self.modes = (nx + 1) // 2, top // 2 * 4 + 4
        self.spectral = Layout((nz, *self.modes), runtime=layout.runtime)
        self.wavenumbers = 2 * np.pi / lx * np.arange(self.modes[0]), 2j * np.pi / ly * (np.arange(self.modes[1]) - top)
        """For the kernels: kx, and i ky of every slot."""
        self.kx, self.ky = self.wavenumbers[0], self.wavenumbers[1].imag[: 2 * top + 1]
        self.padded = _fast_length(3 * len(self.kx) - 2), 2 * _fast_length(3 * top // 2 + 1)
        """The points in x and y on which a product has no alias among the modes: the 3/2 rule."""
        self.metric = self._metric()[self.own.start : self.own.stop + 2].copy()

        self.planes = GhostedField(partition_of(Layout(nz, runtime=layout.runtime)), [1])
        """The first axis of a field. Its exchanges fill the ghost planes."""
        self.open_below = int(self.count > 0 and self.own.start > 0)
        """1 if another rank has planes below this rank's, and else 0; and likewise ``open_above``."""
        self.open_above = int(self.count > 0 and self.own.stop < nz)

    def _metric(self) -> np.ndarray:
        metric = np.zeros(len(self.z) + 2, METRIC)
        metric["per_height"][1:-1], metric["height"][1:-1] = 1 / self.heights, self.heights
        metric["per_gap"][1:] = 1 / self.gaps
        metric["inner"][2:-1] = 1
        metric["low_weight"][1:-1] = 0.5 - self.gaps[:-1] / (4 * self.heights)
        metric["high_weight"][1:-1] = 0.5 - self.gaps[1:] / (4 * self.heights)
        return metric

    def decay_rate(self) -> float:
        """A bound on the Laplacian's eigenvalues, from the sums of its rows."""
        across = 2 * (1 / self.gaps[1:] + 1 / self.gaps[:-1])
        across[[0, -1]] -= 1 / self.gaps[[0, -1]]
        return float((across / self.heights).max() + self.kx[-1] ** 2 + self.ky.max() ** 2)


def _fast_length(least: int) -> int:
    """The next power of two times 1, 3, 5 or 9, which FFTW is fastest at."""
    return min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5, 9))
