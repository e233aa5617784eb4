"""Between the modes that a step works on, and the blocks of points that callers give and get.

The velocity's ghosts must be up to date wherever a plane's neighbour is needed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ...runtime.runtime import context_of
from ...runtime.transport.transfers import Exchange
from ...runtime.work import OverRange
from .grid import ChannelGrid


def _to_modes(grid: ChannelGrid, plane: np.ndarray) -> np.ndarray:
    modes = np.zeros(grid.modes, complex)
    modes[:, : len(grid.ky)] = np.fft.rfft2(plane, norm="forward")[np.r_[-grid.top : grid.top + 1], : len(modes)].T
    return modes


def to_points(grid: ChannelGrid, modes: np.ndarray) -> np.ndarray:
    ny, nx = grid.layout.shape[1:]
    whole = np.zeros((ny, nx // 2 + 1), complex)
    whole[np.r_[-grid.top : grid.top + 1], : len(modes)] = modes[:, : len(grid.ky)].T
    return np.fft.irfft2(whole, (ny, nx), norm="forward")


def _block(grid: ChannelGrid, plane: Callable[[int], np.ndarray]) -> np.ndarray:
    block = np.empty(grid.layout.local_shape)

    def fill(first: int, last: int) -> None:
        for k in range(first, last):
            block[k] = plane(k + 1)

    work = OverRange("inverse fft", fill, (), len(block), cost_each=10 * math.prod(block.shape[1:]))
    context_of(grid.layout.runtime).engine.compute(work)
    return block


def component(grid: ChannelGrid, velocity: np.ndarray, c: int, *, staggered: bool = False) -> np.ndarray:
    field = velocity[:, c]
    return _block(grid, lambda k: to_points(grid, field[k] if c < 2 or staggered else (field[k] + field[k + 1]) / 2))


def pressure(grid: ChannelGrid, velocity: np.ndarray, potential: np.ndarray, dt: float) -> np.ndarray:
    """Without the product that the convective term leaves to it."""

    def plane(k: int) -> np.ndarray:
        cell, (low, high) = grid.metric[k], (to_points(grid, w) for w in velocity[k : k + 2, 2])
        q = low * high / 2 + cell["low_weight"] * low**2 + cell["high_weight"] * high**2
        return to_points(grid, potential[k]) / dt - q

    return _block(grid, plane)


def put(grid: ChannelGrid, velocity: np.ndarray, given: Sequence[np.ndarray], ghosts: Exchange | None) -> None:
    """Take the caller's u, v and w. With an exchange of ``ghosts``, w is moved from the centres to the faces."""
    for c, field in enumerate(given):
        for k, plane in enumerate(np.broadcast_to(field, grid.layout.local_shape), 1):
            velocity[k, c] = _to_modes(grid, plane)
    if ghosts:
        context_of(grid.layout.runtime).engine.move(ghosts)
        for k in range(grid.count, 0, -1):
            share = grid.metric["height"][k] * grid.metric["per_gap"][k] / 2
            velocity[k, 2] += share * (velocity[k - 1, 2] - velocity[k, 2])
    velocity[1:-1, 2][grid.metric["inner"][1:-1] == 0] = 0
