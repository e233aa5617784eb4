"""What a channel's checkpoint holds, and how much of it `load` can keep after a change. ``savable.py`` has the rest."""

from __future__ import annotations

import functools

from ...layout.layout import Layout
from ..io import checkpoint
from ..options import Change
from . import regrid
from .fingerprint import Fingerprint
from .forcing import Forcing
from .options import ChannelOptions
from .stepping import ChannelStepper
from .walls import WallVelocity


class SavableChannel(ChannelStepper):
    """A base of `ChannelFlow`. Its methods are collective, unless they say otherwise."""

    @functools.cached_property
    def _fingerprints(self) -> dict[str, Fingerprint]:
        """Of the force and of the walls' functions, if there are any, by their keys in a checkpoint."""
        options, grid = self._options, self._grid
        found = {}
        if options.force:
            found["force"] = Fingerprint(grid, Forcing(grid, options.force))
        if options.has_wall_function():
            found["walls"] = Fingerprint(grid, WallVelocity(grid, options.walls))
        return found

    def _last_acted(self, key: str) -> float:
        """When one of the `_fingerprints` was last other than zero. Not collective."""
        return self._state.force_time if key == "force" else self._state.wall_time

    def _before_save(self) -> None:
        for key, fingerprint in self._fingerprints.items():
            fingerprint.take(self, self._last_acted(key))
        if self._walls:
            self._walls.store()

    def _checkpoint_arrays(self) -> checkpoint.Arrays:
        of_walls = {"wall_modes": self._walls.stored} if self._walls else {}
        return {**self._arrays_of_fields(), **of_walls, **self._other_arrays()}

    def _arrays_of_fields(self) -> checkpoint.Arrays:
        """The modes are stored without the ghost planes and the spare slots."""
        grid, runtime = self._grid, self.layout.runtime
        modes = {"potential": self._projection.potential[1:-1]}
        for c, key in enumerate(self._options.field_keys().values()):
            modes |= {key: self._fields[c, 1:-1], f"{key}_history": self._explicit.history[:, c]}
        layout = Layout((len(grid.z), len(grid.kx), len(grid.ky)), runtime=runtime)
        arrays = {key: (layout, block[..., : len(grid.ky)]) for key, block in modes.items()}
        if self._options.is_single():
            arrays["profiles"] = Layout((len(grid.z), len(self._fields)), runtime=runtime), self._profiles.own[1:-1]
        return arrays

    def _other_arrays(self) -> checkpoint.Arrays:
        """Those that are the same in either precision."""
        fingerprints = {key: (each.layout, each.values) for key, each in self._fingerprints.items()}
        return self._sums.arrays | self._sums.ends | fingerprints

    def _restore(self, stored: checkpoint.Reader, saved: ChannelOptions) -> bool:
        options, state = self._options, self._state

        # Read the fields with their history; or alone, if `load` has changed their grid, terms or precision.
        change = options.change_from(saved)
        converted = saved.dtype != options.dtype
        has_other_walls = saved.stored()["walls"] != options.stored()["walls"]
        if change is Change.ARRAYS or converted:
            regrid.read_fields(stored, saved, options, self._grid, self._fields, self._profiles)
        else:
            stored.fill(self._arrays_of_fields())
            self._profiles.share()

        # Give them the walls' velocity. That projection overwrites phi, so a converted history comes after it.
        if self._walls and not has_other_walls and (saved.nx, saved.ny) == (options.nx, options.ny):
            self._walls.restore(regrid.read_walls(stored, saved, self._grid))
            if past := self._change.walls_past:
                past.note_stage(0.0)
        if change is Change.ARRAYS or converted or has_other_walls:
            self._fit_to_walls()
        if converted and change < Change.PHYSICS and state.history_dt:
            self._convert_history(stored, saved)

        # Read the statistics, and see whether the functions are still the same.
        if change is not Change.ARRAYS and not has_other_walls:
            younger = {"statistics_origin", "force_work", "force", *self._sums.ends} - stored.manifest["arrays"].keys()
            absent = younger if saved.budget else younger | {"budget", "mean_flux"}
            stored.fill({key: array for key, array in self._other_arrays().items() if key not in absent})
        for key, fingerprint in self._fingerprints.items():
            if fingerprint.has_changed(self, self._last_acted(key), converted=converted):
                change = max(change, Change.PHYSICS)
        if self._walls and (change >= Change.PHYSICS or not self._wall_trials):
            self._follow_walls()

        # Drop what the checkpoint knew that no longer holds.
        if options.bulk_velocity is None:
            state.gradient = options.pressure_gradient
        if change >= Change.PHYSICS or saved.integrator != options.integrator:
            self._restart_integrator()
        elif not state.joint_rate or saved.cfl != options.cfl:  # an older checkpoint lacks that rate
            rate = state.rate
            self._limits.note(self._explicit.measure())
            state.rate = rate  # which `diagnostics` reports, for the last step
        wants_other_samples = options.statistics_from > saved.statistics_from or options.budget > saved.budget
        if change >= Change.PHYSICS or wants_other_samples:
            self._sums.clear()
            return False
        return saved.budget == options.budget and saved.is_single() >= options.is_single()  # or else digits are lost

    def _convert_history(self, stored: checkpoint.Reader, saved: ChannelOptions) -> None:
        """Read the last stage's H and phi from a checkpoint in the other precision, whose fields have been read.

        Their means differ (``profiles.py``). In single precision H has what the walls and the sources supply, if that
        is explicit. And neither H nor phi has the buoyancy of the scalars' levels.
        """
        options, grid, arrays = self._options, self._grid, self._arrays_of_fields()
        to_single = 1 if options.is_single() else -1
        levels = [grid.mean_over_z(mean) for mean in self._profiles.means()]
        buoyancy = options.buoyancy() @ levels
        of_rates = self._diffusion.supply[:, grid.own] * (options.viscous == "explicit")
        of_rates[2] = -buoyancy * grid.metric["not_wall"][1:-1]
        differences = {f"{key}_history": of_rates[c] for c, key in enumerate(options.field_keys().values())}
        phi = self._projection.potential_of(-buoyancy * grid.z, self._state.history_dt, options.implicit_viscosity())
        differences["potential"] = phi[grid.own]
        for key, difference in differences.items():
            layout, block = arrays[key]
            modes = stored.read(key, layout, saved.complex_dtype()).astype(complex)
            modes[:, 0, grid.ky_zero] += to_single * difference
            block[...] = modes
