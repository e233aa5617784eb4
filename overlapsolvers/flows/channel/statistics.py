"""Averages over planes and time, taken from the modes by Parseval's theorem, and their text files."""

from __future__ import annotations

import io
import math
from pathlib import Path
from typing import Any

import numpy as np

from ...files import write_text
from ...layout.layout import Layout
from ...runtime.runtime import context_of
from ...runtime.work import OverRange
from . import kernels
from .grid import ChannelGrid

_PROFILES = ("U", "V", "uu", "vv", "ww", "uv", "uw", "vw")
_FILES = ("profiles.txt", "spectra_x.txt", "spectra_y.txt")
_TITLE = "Channel flow, in wall units. z is wall-normal, in half heights, and z+ is from the nearer wall."
"""The first line of each file, by which we know it for ours."""


class Sums:
    """A row of weighted sums for each of this rank's planes, as `kernels.add_sample` lays it out."""

    def __init__(self, grid: ChannelGrid) -> None:
        self._grid, self._engine = grid, context_of(grid.layout.runtime).engine
        self._k = {"x": grid.kx, "y": grid.ky[grid.ky >= 0]}
        self.layout = Layout((len(grid.z), 5 + 3 * sum(map(len, self._k.values()))), runtime=grid.layout.runtime)
        self.rows = np.zeros(self.layout.local_shape)

    def add(self, velocity: np.ndarray, weight: float) -> None:
        """The velocity's ghosts must be up to date."""
        arguments = velocity, self.rows, self._grid.top, weight
        planes, cost = len(self.rows), 8 * math.prod(self._grid.modes)
        self._engine.compute(
            OverRange("statistics", kernels.add_sample, arguments, planes + 1, start=1, cost_each=cost)
        )

    def averages(self, weight: float, viscosity: float) -> dict[str, Any]:
        """In the flow's units, for all of z, on every rank."""
        grid, whole = self._grid, np.zeros(self.layout.shape)
        whole[grid.own] = self.rows / weight
        whole = self._engine.reduce(whole)
        u, v, uv, uw, vw = whole[:, :5].T
        found: dict[str, Any] = {"z": grid.z.copy(), "U": u, "V": v, "uv": uv - u * v, "uw": uw, "vw": vw}
        blocks = np.split(whole[:, 5:], [3 * len(grid.kx)], axis=1)
        for (axis, k), block in zip(self._k.items(), blocks, strict=True):
            energy = block.reshape(len(u), 3, len(k)).transpose(1, 0, 2).copy()
            energy[:2, :, 0] -= [u * u, v * v]
            found[f"k{axis}"], found[f"spectra_{axis}"] = k.copy(), np.maximum(energy, 0)
        found["uu"], found["vv"], found["ww"] = found["spectra_x"].sum(axis=2)
        found["wall_shear"] = viscosity * u[[0, -1]] / grid.gaps[[0, -1]]
        found["u_tau"] = math.sqrt(abs(found["wall_shear"].mean()))
        found["bulk_velocity"] = float(grid.heights @ u / 2)
        found["centerline_velocity"] = float(np.interp(0, grid.z, u))
        return found


def write(folder: Path, found: dict[str, Any], viscosity: float, lengths: tuple[float, float]) -> None:
    """The averages as text, in the wall units of the measured shear. Not collective."""
    u_tau, z = found["u_tau"], found["z"]
    if not u_tau:
        raise ValueError("there is no wall shear, so there are no wall units: use statistics() instead")
    re_tau = u_tau / viscosity
    plus = re_tau * (1 - np.abs(z))
    header = [
        _TITLE,
        f"Re_tau = {re_tau:.8g}",
        f"bulk_velocity = {found['bulk_velocity'] / u_tau:.8g}",
        f"centerline_velocity = {found['centerline_velocity'] / u_tau:.8g}",
        "wall_shear = {:.8g} {:.8g}".format(*found["wall_shear"] / u_tau**2),
        f"{found['samples']} samples, up to t = {found['time']:.8g}",
    ]

    def table(name: str, columns: dict[str, np.ndarray], *notes: str) -> None:
        text, values = io.StringIO(), np.column_stack([c.ravel() for c in np.broadcast_arrays(*columns.values())])
        np.savetxt(
            text, values, "%15.7e", header="\n".join([*header, *notes, " ".join(f"{c:>15}" for c in columns)[2:]])
        )
        write_text(folder / name, text.getvalue())

    folder.mkdir(parents=True, exist_ok=True)
    table("profiles.txt", {"z": z, "z+": plus} | {f"{name}+": found[name] / u_tau ** len(name) for name in _PROFILES})
    for axis, length in zip("xy", lengths, strict=True):
        densities = found[f"spectra_{axis}"] / u_tau**2 * (length * re_tau / (2 * np.pi))
        columns = {"z": z[:, None], "z+": plus[:, None], f"k{axis}+": found[f"k{axis}"] / re_tau}
        columns |= dict(zip(("Euu+", "Evv+", "Eww+"), densities, strict=True))
        table(f"spectra_{axis}.txt", columns, f"The sum of E+ over k{axis}+, times its spacing, is the variance.")


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return _TITLE.encode() in file.readline(200)


def check_folder(folder: Path) -> None:
    """Raise if `write` would replace a file that holds no statistics of ours. Not collective."""
    for path in (folder / name for name in _FILES):
        if path.exists() and not _is_ours(path):
            raise FileExistsError(f"{path} is in the way of the statistics: move it, or choose another folder")


def remove(folder: Path) -> None:
    """Delete an earlier run's statistics, which would be taken for this one's. Not collective."""
    for path in (folder / name for name in _FILES):
        if _is_ours(path):
            path.unlink()
