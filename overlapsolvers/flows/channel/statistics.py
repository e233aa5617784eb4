"""Averages over planes and time, taken from the modes by Parseval's theorem."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...layout.layout import Layout
from ...runtime.runtime import context_of
from ...runtime.work import OverRange
from . import kernels
from .budget import Budget
from .diffusion import Diffusion
from .grid import ChannelGrid
from .scalars import Scalar

OF_SCALARS = ("mean", "variance", "flux_x", "flux_y", "flux_z", "diffusive_flux")
"""The profiles of each scalar, whose keys have its name in front."""
BUDGET = (
    *("production", "dissipation", "turbulent_transport", "pressure_transport", "viscous_transport"),
    *("buoyancy_production", "residual"),
)
"""The keys of the energy budget's terms, and last of their sum."""

_SUMS_OF_A_SCALAR = 5  # see `kernels.add_scalar_sample`


class Sums:
    """Rows of weighted sums for each of this rank's planes. Made collectively."""

    def __init__(self, grid: ChannelGrid, diffusion: Diffusion, scalars: Sequence[Scalar], *, budget: bool) -> None:
        self._grid = grid
        self._diffusion = diffusion
        self._scalars = scalars
        runtime = grid.layout.runtime
        self._engine = context_of(runtime).engine
        self._ky = grid.ky[grid.ky >= 0]  # the spectra add up ky and -ky

        layouts = {
            "statistics": Layout((len(grid.z), kernels.MEANS + 3 * len(grid.kx) + 3 * len(self._ky)), runtime=runtime)
        }
        if scalars:
            layouts["scalar_statistics"] = Layout((len(grid.z), len(scalars), _SUMS_OF_A_SCALAR), runtime=runtime)
        self.arrays = {key: (layout, np.zeros(layout.local_shape)) for key, layout in layouts.items()}
        """By its key in a checkpoint: the layout and this rank's block of each array of sums."""
        self._budget = Budget(grid, diffusion.diffusivity[0]) if budget else None
        if self._budget:
            self.arrays["budget"] = self._budget.layout, self._budget.rows
        self.samples = 0
        self.weight = 0.0
        """The sum of the samples' weights."""

    def add(
        self, fields: np.ndarray, weight: float, modified_pressure: Callable[[int], np.ndarray] | None = None
    ) -> None:
        """Add a sample of the fields, whose ghosts must be up to date, times ``weight``. Not collective.

        The budget needs ``modified_pressure``, as `Projection.modified_pressure` gives it.
        """
        grid = self._grid
        for key, kernel in (("statistics", kernels.add_sample), ("scalar_statistics", kernels.add_scalar_sample)):
            if key in self.arrays:
                _, rows = self.arrays[key]
                arguments = fields, rows, grid.ky_zero, weight
                cost = 8 * math.prod(grid.modes)
                self._engine.compute(OverRange(key, kernel, arguments, len(rows) + 1, start=1, cost_each=cost))
        if self._budget and modified_pressure:
            self._budget.add(fields[:3], modified_pressure, weight)
        self.samples += 1
        self.weight += weight

    def clear(self) -> None:
        """Forget the samples. Not collective."""
        for _, rows in self.arrays.values():
            rows[...] = 0
        self.samples = 0
        self.weight = 0.0

    def averages(self) -> dict[str, Any]:
        """The profiles and spectra for all of z, in the flow's units. Collective."""
        means = {}
        for key, (layout, rows) in self.arrays.items():
            whole = np.zeros(layout.shape)
            whole[self._grid.own] = rows / self.weight
            means[key] = self._engine.reduce(whole)  # the other ranks' rows are zero, so the sum gathers them

        averages = self._of_velocity(means["statistics"])
        for n in range(len(self._scalars)):
            averages |= self._of_scalar(n, means["scalar_statistics"][:, n], averages["U"], averages["V"])
        if self._budget:
            averages |= self._budget.terms(means["budget"])
            of_scalars = (scalar.buoyancy * averages[f"{scalar.name}_flux_z"] for scalar in self._scalars)
            averages["buoyancy_production"] = sum(of_scalars, np.zeros_like(self._grid.z))
            averages["residual"] = sum(averages[name] for name in BUDGET[:-1])
        return averages

    def diagnostics(self, pressure_gradient: float, cfl: float) -> dict[str, float]:
        """`ChannelFlow.diagnostics`, from the averages and these two numbers. Collective."""
        profiles = self.averages()

        def mean(profile: np.ndarray) -> float:
            return float(self._grid.heights @ profile / 2)  # the channel's height is 2

        turbulent_energy = mean(profiles["uu"] + profiles["vv"] + profiles["ww"]) / 2
        found = {
            "bulk_velocity": profiles["bulk_velocity"],
            "wall_shear": self._mean_shear(profiles["wall_shear"]),
            "pressure_gradient": pressure_gradient,
            "kinetic_energy": turbulent_energy + mean(profiles["U"] ** 2 + profiles["V"] ** 2) / 2,
            "turbulent_energy": turbulent_energy,
            "cfl": cfl,
        }
        for scalar in self._scalars:
            found[f"{scalar.name}_mean"] = mean(profiles[f"{scalar.name}_mean"])
            found[f"{scalar.name}_wall_flux"] = float(profiles[f"{scalar.name}_wall_flux"][0])
        return found

    def _of_velocity(self, means: np.ndarray) -> dict[str, Any]:
        grid = self._grid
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
        averages["wall_shear"] = self._diffusion.diffusivity[0] * self._diffusion.slopes(0, u)[[0, -1]] * [1, -1]
        averages["u_tau"] = math.sqrt(abs(self._mean_shear(averages["wall_shear"])))
        averages["bulk_velocity"] = float(grid.heights @ u / 2)
        averages["centerline_velocity"] = float(np.interp(0, grid.z, u))
        return averages

    def _mean_shear(self, wall_shear: np.ndarray) -> float:
        """The mean of both walls' shears, or if a wall slides, of their sizes, as they may then have opposite signs."""
        slides = any(wall.g for wall in self._diffusion.walls[0])
        return float(np.mean(np.abs(wall_shear) if slides else wall_shear))

    def _of_scalar(self, n: int, means: np.ndarray, u: np.ndarray, v: np.ndarray) -> dict[str, np.ndarray]:
        s, ss, us, vs, ws = means.T
        on_faces = -self._diffusion.diffusivity[3 + n] * self._diffusion.slopes(3 + n, s)
        profiles = s, np.maximum(ss - s * s, 0), us - u * s, vs - v * s, ws, (on_faces[1:] + on_faces[:-1]) / 2
        found = dict(zip(OF_SCALARS, profiles, strict=True)) | {"wall_flux": on_faces[[0, -1]]}
        return {f"{self._scalars[n].name}_{key}": value for key, value in found.items()}
