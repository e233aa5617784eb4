"""Initial fields. Every rank works out the same few profiles, so nothing depends on how z is split."""

from __future__ import annotations

import numpy as np

from .grid import ChannelGrid

_WAVENUMBERS = 4.0, 8.0  # the largest kx and ky of the noise, in half heights
_SHAPES = 4  # across the channel


def mean_profile(grid: ChannelGrid, start: str, re_tau: float, pressure_gradient: float) -> np.ndarray:
    """U in every cell: at rest, the steady laminar solution on this grid, or Reichardt's law of the wall."""
    if start == "rest":
        return np.zeros_like(grid.z)
    if start == "laminar":
        return re_tau * pressure_gradient * np.cumsum(-grid.faces[:-1] * grid.gaps[:-1])
    plus = min(re_tau, 1e5) * (1 - np.abs(grid.z))
    return np.log1p(0.41 * plus) / 0.41 + 7.8 * (1 - np.exp(-plus / 11) - plus / 11 * np.exp(-plus / 3))


def add_noise(grid: ChannelGrid, velocity: np.ndarray, seed: int, rms: float) -> None:
    """Add large eddies with no divergence, which vanish at the walls. ``rms`` is that of a component, on average."""
    columns, top = (
        max(int(((k > 0) & (k <= most)).sum()), min(int((k > 0).sum()), 2))
        for k, most in zip((grid.kx, grid.ky), _WAVENUMBERS, strict=True)
    )
    kx, rows = grid.kx[: columns + 1, None], slice(grid.top - top, grid.top + top + 1)
    ky = grid.ky[rows]
    random = np.random.default_rng(seed).standard_normal((2, _SHAPES, len(kx), len(ky), 2)) @ [1, 1j]
    random[:, :, 0] = (random[:, :, 0] + random[:, :, 0, ::-1].conj()) / np.sqrt(2)  # so that the field is real
    squares = kx**2 + ky**2
    random[..., squares == 0], squares = 0, np.where(squares, squares, 1)

    def shapes(z: np.ndarray) -> np.ndarray:
        return np.sin(np.pi / 2 * np.outer(1 + z, np.arange(1, _SHAPES + 1)))

    w = np.tensordot(shapes(grid.faces) * (1 - grid.faces[:, None] ** 2), random[0], 1)
    spreading = np.diff(w, axis=0) / grid.heights[:, None, None] / squares
    swirl = np.tensordot(shapes(grid.z), random[1], 1) / np.sqrt(squares)
    noise = np.stack([1j * (kx * spreading + ky * swirl), 1j * (ky * spreading - kx * swirl), w[:-1]], axis=1)
    energy = grid.heights @ (np.abs(noise) ** 2 * np.where(kx, 2, 1)).sum(axis=(1, 2, 3)) / 2
    if energy:
        velocity[1:-1, :, : len(kx), rows] += rms * np.sqrt(3 / energy) * noise[grid.own]
