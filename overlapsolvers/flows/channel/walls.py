"""Walls with a velocity of their own: (u, v, w), which may vary along the wall and in time.

It is kept in the fields, as modes: u and v in the ghost plane beyond the wall, and w on the wall's own face. The
differences along z then see it as they see a neighbour. The projection leaves w on a wall as it is, and so makes the
flow take in what the wall blows. ``transform_kernels.py`` says what that fluid carries.

A stage's explicit terms see the walls as they are at its start. Then the walls take their velocity at its *end*, for
the implicit terms and the projection. That keeps the integrator's order.

A wall that reads the flow, as a controller does, must agree with the fields at the end of the stage. But those depend
on it, and through the pressure they do so at once. So the rest of the stage is repeated, to solve
``wall = function(fields(wall))``, by Anderson's method (``anderson.py``).
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import checks
from ...layout.layout import Layout
from . import fields as conversions
from .anderson import Anderson
from .functions import ROUND_OFF, Prescribed, largest
from .grid import ChannelGrid
from .options import SIDES, Wall, check_balance
from .profiles import Profiles

TOLERANCE = 1e-3
"""How much of its change in a stage, and of its size, a wall that reads the flow may lag by."""
_MOST_GUESSES = 100


class WallVelocity(Prescribed):
    """The velocity that ``walls`` ask for. Of a function's results, that of the rank which holds its wall counts."""

    name, components = "wall", "(u, v, w)"

    def __init__(self, grid: ChannelGrid, walls: Sequence[Wall]) -> None:
        super().__init__(grid)
        self._walls = walls
        self.sizes = np.zeros(3)
        """The largest u, v and w on either wall, as `modes` last found them."""
        self._gave_single = self._any_gave_single = False
        """Whether a function has returned single precision: on this rank, and on any."""

    @property
    def is_rounded(self) -> bool:
        """Whether the functions' results have only the digits of single precision. Not collective."""
        return self._any_gave_single or (self.reads_flow and self._grid.dtype == np.complex64)

    def at(self, flow: Any, time: float) -> dict[int, list[np.ndarray]]:
        """For each moving wall of this rank, by its side: three arrays that broadcast to a plane."""
        found = {}
        for side, wall in enumerate(self._walls):
            check = functools.partial(self._checked, side)
            if callable(wall):
                found[side] = self._result(wall, flow, time, check)
            elif not isinstance(wall, str):
                found[side] = check(wall)
        return {side: planes for side, planes in found.items() if planes}

    def signature(self, flow: Any, time: float) -> np.ndarray:
        """Each wall's is in the row of the plane beside it."""
        signature = np.zeros((self._grid.plane_count, 3))
        for side, planes in self.at(flow, time).items():
            signature[-side] = [self._uneven_mean(plane) for plane in planes]
        return signature

    def modes(self, flow: Any, time: float) -> np.ndarray:
        """By side, component, kx and ky; and zero for another rank's wall. Raises if the fluxes do not balance."""
        grid = self._grid
        modes = np.zeros((2, 3, *grid.modes), complex)
        means, sizes = modes[:, :, 0, grid.ky_zero].real, np.zeros((2, 3))
        found = self.at(flow, time)
        for side, planes in found.items():
            for c, plane in enumerate(planes):
                sizes[side, c] = largest(plane)
                if plane.size == 1:
                    means[side, c] = plane.item()
                else:
                    modes[side, c] = conversions.to_modes(grid, np.broadcast_to(plane, (1, *grid.layout.shape[1:])))[0]
        all_means, sizes, gave_single = grid.engine.reduce([means, sizes, np.full((2, 3), self._gave_single)])
        self._any_gave_single = bool(gave_single.any())
        self.sizes = sizes.max(axis=0)
        lower, upper = all_means[:, 2]
        try:
            allowed = ROUND_OFF * self.sizes[2] + 1e-12 * max(self.sizes.max(), flow._state.speed)
            check_balance(lower, upper, allowed, f"ChannelFlow at t = {time:.6g}: ")
        except ValueError as error:
            raise grid.context.agreed(error) from None
        can_both_pass = not any(isinstance(wall, str) for wall in self._walls)
        means[list(found), 2] = (lower + upper) / 2 if can_both_pass else 0.0  # so that they balance exactly
        return modes

    def _checked(self, side: int, given: Any) -> list[np.ndarray]:
        """A wall's three components, if it is this rank's. A block of one plane, as ``centers`` gives, will do."""
        planes = []
        for component, value in zip("uvw", given, strict=True) if side in self._grid.sides else ():
            name = f"the {SIDES[side]} wall's {component}"
            array = checks.numeric(value, name, real=True)
            self._gave_single |= callable(self._walls[side]) and np.asarray(value).dtype == np.float32
            array = array[0] if array.ndim == 3 and len(array) == 1 else array
            planes.append(checks.coefficient(array, name, self._grid.layout.shape[1:]).copy())
        return planes


def put_on_walls(grid: ChannelGrid, velocity: np.ndarray, modes: np.ndarray) -> None:
    """Write `WallVelocity.modes` where the fields hold them. Not collective."""
    for side in grid.sides:
        ghost, face = (-1, -1) if side else (0, 1)
        velocity[:2, ghost] = modes[side, :2]
        velocity[2, face] = modes[side, 2]


class MovingWalls:
    """Keeps the walls' velocity in ``velocity``. Its methods are collective, unless they say otherwise."""

    def __init__(self, grid: ChannelGrid, walls: Sequence[Wall], velocity: np.ndarray, profiles: Profiles) -> None:
        self._grid = grid
        self._velocity = velocity
        self._profiles = profiles
        self.wanted = WallVelocity(grid, walls)
        self.present = np.zeros((2, 3, *grid.modes), complex)
        """The `WallVelocity.modes` that the fields have now."""
        layout = Layout((6, 2 * len(grid.kx) * len(grid.ky)), runtime=grid.layout.runtime)
        self.stored = layout, np.zeros(layout.local_shape)
        """For a checkpoint: a row for each side and component, with the real and imaginary parts of its modes."""

    def means_of(self, modes: np.ndarray) -> np.ndarray:
        """By side and component, on every rank."""
        return self._grid.engine.reduce(modes[:, :, 0, self._grid.ky_zero].real)

    def impose(self, modes: np.ndarray) -> None:
        """Put these modes into the fields, which must then be projected."""
        grid, profiles = self._grid, self._profiles
        self.present[...] = modes
        profiles.on_walls[...] = self.means_of(modes)
        put_on_walls(grid, self._velocity, modes)
        for side in grid.sides:
            self._velocity[:2, -side, 0, grid.ky_zero] = profiles.on_walls[side, :2] - profiles.apart[-side, :2]

    def lag(self, flow: Any) -> float:
        """How far the walls are from the velocity that they ask for now, as a share of the larger of the two."""
        wanted = self.wanted.modes(flow, flow.time)
        difference, *sizes = self._norms(wanted - self.present, wanted, self.present)
        return difference / max(sizes) if difference else 0.0

    def move(self, flow: Any, time: float, finish: Callable[[], None], changed: Sequence[np.ndarray]) -> None:
        """Give the walls their velocity at this time, and ``finish`` the fields, which changes the arrays ``changed``.

        If a wall's function fails, nothing has changed.
        """
        if not self.wanted.reads_flow:
            self.impose(self.wanted.modes(flow, time))
            finish()
            return

        arrays = [*changed, self.present, self._profiles.on_walls]
        copies = [array.copy() for array in arrays]
        guess, anderson, misfits = self.present.copy(), Anderson(self._grid.engine), []
        for _ in range(_MOST_GUESSES):
            agrees = False
            try:
                self.impose(guess)
                finish()
                result = self.wanted.modes(flow, time)
                misfit, size = self._norms(result - guess, result)
                misfits.append(misfit)
                has_stalled = len(misfits) > 3 and misfit > misfits[-4] / 2
                is_round_off = misfit <= (ROUND_OFF * (size + flow._state.speed) if has_stalled else 1e-14 * size)
                agrees = misfit <= TOLERANCE * min(misfits[0], size) or is_round_off
            finally:
                if not agrees:
                    for array, values in zip(arrays, copies, strict=True):
                        array[...] = values
            if agrees:
                return
            guess = anderson.next_guess(guess, result)
        message = (
            f"ChannelFlow at t = {time:.6g}: no velocity of the walls was found that agrees with the flow that it "
            "makes. Make their function smooth, or lower its gain; or let it return what run's callback has worked out"
        )
        raise self._grid.context.agreed(ValueError(message))

    def _norms(self, *arrays: np.ndarray) -> list[float]:
        return np.sqrt(self._grid.engine.reduce([np.vdot(array, array).real for array in arrays])).tolist()

    def store(self) -> None:
        """Bring `stored` up to date."""
        layout, block = self.stored
        mine = np.ascontiguousarray(self.present[..., : len(self._grid.ky)]).view(float)
        block[...] = self._grid.engine.reduce(mine.reshape(layout.shape))[layout.slices]

    def restore(self, modes: np.ndarray) -> None:
        """Impose both walls' modes as a checkpoint had them, on the fields that it had."""
        mine = np.zeros_like(self.present)
        for side in self._grid.sides:
            mine[side, ..., : len(self._grid.ky)] = modes[side]
        self.impose(mine)
        self._profiles.collect()
