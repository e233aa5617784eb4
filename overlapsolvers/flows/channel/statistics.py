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

_VELOCITIES = ("U", "V")
_STRESSES = ("uu", "vv", "ww", "uv", "uw", "vw")
_FILES = ("profiles.txt", "spectra_x.txt", "spectra_y.txt")
_TITLE = "Channel flow, in wall units. z is wall-normal, in half heights, and z+ is from the nearer wall."
"""The first line of each file, by which we know it for ours."""


class Sums:
    """A row of weighted sums for each of this rank's planes, as `kernels.add_sample` lays it out. Made collectively."""

    def __init__(self, grid: ChannelGrid) -> None:
        self._grid = grid
        self._engine = context_of(grid.layout.runtime).engine
        self._ky = grid.ky[grid.ky >= 0]  # the spectra add up ky and -ky
        row_length = kernels.MEANS + 3 * len(grid.kx) + 3 * len(self._ky)
        self.layout = Layout((len(grid.z), row_length), runtime=grid.layout.runtime)
        self.rows = np.zeros(self.layout.local_shape)

    def add(self, velocity: np.ndarray, weight: float) -> None:
        """Add a sample of the velocity, whose ghosts must be up to date, times ``weight``. Not collective."""
        arguments = velocity, self.rows, self._grid.ky_zero, weight
        cost = 8 * math.prod(self._grid.modes)
        work = OverRange("statistics", kernels.add_sample, arguments, len(self.rows) + 1, start=1, cost_each=cost)
        self._engine.compute(work)

    def averages(self, weight: float, viscosity: float) -> dict[str, Any]:
        """The profiles and spectra for all of z, in the flow's units. ``weight`` is the samples' total. Collective."""
        grid = self._grid
        means = np.zeros(self.layout.shape)
        means[grid.own] = self.rows / weight
        means = self._engine.reduce(means)  # the other ranks' rows are zero, so the sum gathers them

        u, v, uv, uw, vw = means[:, : kernels.MEANS].T
        averages: dict[str, Any] = {"z": grid.z.copy(), "U": u, "V": v, "uv": uv - u * v, "uw": uw, "vw": vw}
        in_kx, in_ky = np.split(means[:, kernels.MEANS :], [3 * len(grid.kx)], axis=1)
        for axis, k, columns in (("x", grid.kx, in_kx), ("y", self._ky, in_ky)):
            energy = columns.reshape(len(u), 3, len(k)).transpose(1, 0, 2).copy()  # by component, z and k
            energy[0, :, 0] -= u * u  # the mean flow is no fluctuation
            energy[1, :, 0] -= v * v
            averages[f"k{axis}"] = k.copy()
            averages[f"spectra_{axis}"] = np.maximum(energy, 0)
        averages["uu"], averages["vv"], averages["ww"] = averages["spectra_x"].sum(axis=2)
        averages["wall_shear"] = viscosity * u[[0, -1]] / grid.gaps[[0, -1]]
        averages["u_tau"] = math.sqrt(abs(averages["wall_shear"].mean()))
        averages["bulk_velocity"] = float(grid.heights @ u / 2)
        averages["centerline_velocity"] = float(np.interp(0, grid.z, u))
        return averages


def write(folder: Path, averages: dict[str, Any], viscosity: float, lengths: tuple[float, float]) -> None:
    """Write the averages as text files, in the wall units of the measured shear. Not collective."""
    u_tau = averages["u_tau"]
    if not u_tau:
        raise ValueError("there is no wall shear, so there are no wall units: use statistics() instead")
    re_tau = u_tau / viscosity
    z = averages["z"]
    z_plus = re_tau * (1 - np.abs(z))
    header = [
        _TITLE,
        f"Re_tau = {re_tau:.8g}",
        f"bulk_velocity = {averages['bulk_velocity'] / u_tau:.8g}",
        f"centerline_velocity = {averages['centerline_velocity'] / u_tau:.8g}",
        "wall_shear = {:.8g} {:.8g}".format(*averages["wall_shear"] / u_tau**2),
        f"{averages['samples']} samples, up to t = {averages['time']:.8g}",
    ]

    def table(name: str, columns: dict[str, np.ndarray], *notes: str) -> None:
        values = np.column_stack([column.ravel() for column in np.broadcast_arrays(*columns.values())])
        titles = " ".join(f"{title:>15}" for title in columns)[2:]  # savetxt puts "# " in front
        text = io.StringIO()
        np.savetxt(text, values, "%15.7e", header="\n".join([*header, *notes, titles]))
        write_text(folder / name, text.getvalue())

    folder.mkdir(parents=True, exist_ok=True)
    profiles = {"z": z, "z+": z_plus}
    for name in _VELOCITIES:
        profiles[f"{name}+"] = averages[name] / u_tau
    for name in _STRESSES:
        profiles[f"{name}+"] = averages[name] / u_tau**2
    table("profiles.txt", profiles)
    for axis, length in zip("xy", lengths, strict=True):
        inverse_spacing = length * re_tau / (2 * np.pi)  # of the wavenumbers, in wall units
        densities = averages[f"spectra_{axis}"] / u_tau**2 * inverse_spacing
        columns = {"z": z[:, None], "z+": z_plus[:, None], f"k{axis}+": averages[f"k{axis}"] / re_tau}
        columns |= dict(zip(("Euu+", "Evv+", "Eww+"), densities, strict=True))
        table(f"spectra_{axis}.txt", columns, f"The sum of E+ over k{axis}+, times its spacing, is the variance.")


def _is_ours(path: Path) -> bool:
    """Whether `write` wrote this file."""
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return _TITLE.encode() in file.readline(200)


def check_folder(folder: Path) -> None:
    """Raise if `write` would replace a file that holds no statistics of ours. Not collective."""
    for name in _FILES:
        path = folder / name
        if path.exists() and not _is_ours(path):
            raise FileExistsError(f"{path} is in the way of the statistics: move it, or choose another folder")


def remove(folder: Path) -> None:
    """Delete an earlier run's statistics, which would be taken for this one's. Not collective."""
    for name in _FILES:
        path = folder / name
        if _is_ours(path):
            path.unlink()
