"""The paper's pressure equation: a system along z for each pair of wavenumbers. It needs only NumPy."""

from __future__ import annotations

import numpy as np

LX, LY = 16.0, 6.4
STRETCH = 0.961
"""Our fit to the paper's cell heights."""


def count(shape: tuple[int, ...]) -> int:
    """The systems of a grid (nz, ny, nx)."""
    return shape[1] * (shape[2] // 2 + 1)


def coefficients(shape: tuple[int, ...], k: np.ndarray, system: np.ndarray) -> tuple[np.ndarray, ...]:
    """Lower, diag and upper in some rows and systems. Each row is multiplied by its cell's height, for symmetry."""
    nz, ny, nx = shape
    faces = np.tanh(np.linspace(-1, 1, nz + 1) * np.arctanh(STRETCH)) / STRETCH
    coupling = np.pad(2 / (faces[2:] - faces[:-2]), 1)  # none through the walls
    j, i = np.divmod(system, nx // 2 + 1)
    squares = (2 * np.pi * i / LX) ** 2 + (2 * np.pi * np.minimum(j, ny - j) / LY) ** 2
    return -coupling[k], coupling[k] + coupling[k + 1] + np.diff(faces)[k] * squares, -coupling[k + 1]


def source(shape: tuple[int, ...], k: np.ndarray, system: np.ndarray) -> np.ndarray:
    """A right-hand side that is odd in z for the mean mode, which is singular, and so lies in its range."""
    z = (2 * k + 1) / shape[0] - 1
    return np.sin(3 * z) * (1 + 0.5j * np.cos(system)) + np.cos(40 * z) * np.sin(0.1 * system)
