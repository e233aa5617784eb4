"""`ChannelFlow`'s arguments, which its docstring explains. Nothing here is collective."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ... import checks
from ...checks import finite_number, positive_number
from ...fft.plans import Planner
from ...runtime.runtime import Runtime
from ...tridiagonal import tridiagonal
from ..options import DEFAULT, Change, Options, at_least, choice, option
from .functions import ROUND_OFF
from .grid import modes_of_plane
from .integrators import INTEGRATORS
from .scalars import Scalar, checked_scalars, records

Wall = str | Sequence[float] | Callable[[Any], Sequence[ArrayLike]]
"""A word, a constant (u, v, w), or a function of the flow that gives one."""
SIDES = ("lower", "upper")
"""The walls' names, by their numbers."""

_FUNCTION = "function"  # what a checkpoint holds in place of one


def _checked_walls(given: Any, name: str) -> list[Wall]:
    kinds = "'no-slip', 'free-slip', three numbers (u, v, w), or a function of the flow that returns those"
    if not isinstance(given, list | tuple) or len(given) != 2:
        raise TypeError(f"{name} must be (lower, upper), and each of them {kinds}: not {given!r:.60}")
    walls: list[Wall] = []
    for side, wall in zip(SIDES, given, strict=True):
        if callable(wall) or (isinstance(wall, str) and wall in ("no-slip", "free-slip")):
            walls.append(wall)
        elif isinstance(wall, list | tuple | np.ndarray) and np.iterable(wall) and len(wall) == 3:
            walls.append([finite_number(speed, f"each component of the {side} wall's velocity") for speed in wall])
        else:
            raise ValueError(f"the {side} wall must be {kinds}: not {wall!r:.60}")
    return walls


def _stored_walls(walls: Sequence[Wall]) -> list[Any]:
    return [_FUNCTION if callable(wall) else copy.copy(wall) for wall in walls]


def _restored_walls(stored: Any) -> list[Any]:
    """A function gets a stand-in, and `arguments_after` asks for it again."""
    return [(lambda flow: None) if wall == _FUNCTION else wall for wall in stored]


def check_balance(lower: float, upper: float, allowed: float, where: str = "") -> None:
    """Raise if the means of w on the two walls differ by more than is ``allowed``."""
    if abs(lower - upper) > allowed:
        raise ValueError(
            f"{where}what enters through the walls must equal what leaves, but the mean of w, along +z, is "
            f"{lower:.8g} on the lower wall and {upper:.8g} on the upper. Give both the same mean, or subtract "
            "each one's own"
        )


def _checked_wall_velocity(given: Any, name: str) -> list[float]:
    if checks.numeric(given, name, real=True).shape != (2,):
        raise ValueError(f"{name} must be two speeds along x, of the lower and the upper wall: not {given!r:.60}")
    return [finite_number(speed, name) for speed in given]


def _checked_z_faces(given: Any, nz: int) -> list[float]:
    """The argument ``z_faces``, with its ends exactly at the walls."""
    faces = checks.numeric(given, "z_faces", real=True).astype(float)
    if faces.shape != (nz + 1,):
        raise ValueError(f"z_faces has shape {faces.shape}, but must hold all nz + 1 = {nz + 1} faces")
    if not np.allclose(faces[[0, -1]], [-1, 1], rtol=0, atol=1e-6):
        raise ValueError(f"z_faces must run from the wall at -1 to that at +1, not from {faces[0]:g} to {faces[-1]:g}")
    faces[[0, -1]] = -1, 1
    if not (np.diff(faces) > 0).all():
        raise ValueError("z_faces must be finite, and increase")
    return faces.tolist()


@dataclass(frozen=True, kw_only=True)
class ChannelOptions(Options):
    """The checked arguments."""

    nx: int = option(check=at_least(1), change=Change.ARRAYS)
    ny: int = option(check=at_least(1), change=Change.ARRAYS)
    nz: int = option(check=at_least(2), change=Change.ARRAYS)
    re_tau: float = option(check=checks.real_number, change=Change.PHYSICS)
    lx: float = option(2 * math.pi, check=positive_number, change=Change.REFUSED)
    ly: float = option(math.pi, check=positive_number, change=Change.REFUSED)
    stretch: float = option(0.961, check=finite_number, change=Change.ARRAYS)
    z_faces: ArrayLike | None = option(None, change=Change.ARRAYS, older=DEFAULT)
    pressure_gradient: float = option(1.0, check=finite_number, change=Change.PHYSICS)
    bulk_velocity: float | None = option(None, check=finite_number, change=Change.PHYSICS)
    wall_velocity: Sequence[float] = option(
        (0.0, 0.0), check=_checked_wall_velocity, change=Change.PHYSICS, older=DEFAULT
    )
    walls: Sequence[Wall] = option(
        ("no-slip", "no-slip"),
        check=_checked_walls,
        change=Change.PHYSICS,
        older=DEFAULT,
        store=_stored_walls,
        restore=_restored_walls,
    )
    force: Callable[[Any], Sequence[ArrayLike]] | None = option(
        None,
        change=Change.ARRAYS,  # as it is a part of the integrator's history
        older=DEFAULT,
        store=lambda force: callable(force) or None,  # a checkpoint cannot hold a function
        restore=lambda had_one: (lambda flow: None) if had_one else None,  # and `arguments_after` asks for it again
    )
    scalars: Sequence[Scalar] = option((), check=checked_scalars, change=Change.ARRAYS, older=DEFAULT, store=records)
    viscous: str = option("explicit", check=choice("explicit", "implicit"), change=Change.ARRAYS, older=DEFAULT)
    integrator: str = option("rk3", check=choice(*INTEGRATORS), older="adams-bashforth")
    dtype: DTypeLike = option("float64", check=lambda dtype, _: checks.real_dtype(dtype).name, older=DEFAULT)
    start: str = option("turbulent", check=choice("turbulent", "laminar", "rest"))
    dt: float | None = option(None, check=positive_number)
    cfl: float | None = option(None, check=positive_number)
    statistics_from: float = option(0.0, check=finite_number)
    statistics_every: int = option(10, check=at_least(0))
    budget: bool = option(False, check=checks.flag, older=DEFAULT)
    method: str = option("auto")
    tuning: Mapping[str, int] | None = option(None)
    effort: str = option("measure", check=lambda effort, _: Planner(effort, False).effort)
    runtime: Runtime | None = None

    def _checked_together(self) -> dict[str, Any]:
        if not 0 <= self.stretch < 1:
            raise ValueError(f"stretch must be at least 0 and below 1, not {self.stretch}")
        if not self.re_tau > 0:
            raise ValueError(f"re_tau must be above zero, not {self.re_tau}")
        if self.start == "laminar":
            finite_number(self.re_tau, "for a laminar start, re_tau")
        if self.force is not None and not callable(self.force):
            raise TypeError(f"force must be a function of the flow that returns (fx, fy, fz), not {self.force!r:.60}")
        for side, wall, speed in zip(SIDES, self.walls, self.wall_velocity, strict=True):
            if speed and wall != "no-slip":
                raise ValueError(f"wall_velocity slides only a 'no-slip' wall: give the {side} wall's speed in walls")
        constant = [0.0 if isinstance(wall, str) else wall[2] for wall in self.walls if not callable(wall)]
        if len(constant) == 2:
            check_balance(constant[0], constant[1], ROUND_OFF * abs(constant[0]))
        for scalar in self.scalars:
            imposed = scalar.lower.g, scalar.upper.g, scalar.source
            self.check_range(max(map(abs, imposed)), f"what the walls and the source give {scalar.name}")
        tuning = tridiagonal.checked_options(self.method, "raise", self.tuning)["tuning"] or None
        return {"tuning": tuning, "z_faces": None if self.z_faces is None else _checked_z_faces(self.z_faces, self.nz)}

    def bytes_needed(self, ranks: int, threads: int) -> int:
        """The numbers are fitted to measurements."""
        kx_count, ky_slots = modes_of_plane(self.ny, self.nx, self.complex_dtype())
        planes = -(-self.nz // ranks) + 1 + 5 * threads // 2  # with the ghosts, and each thread's buffers
        bytes_per_mode = 160 + 40 * len(self.scalars) + (200 if self.force else 0)
        if self.is_single():  # all is halved but the pressure's two factors, and a force's own arrays
            bytes_per_mode = bytes_per_mode // 2 + 8 + (60 if self.force else 0)
        if self.has_wall_function():  # a step keeps a copy of the fields, and so does a stage if a wall reads them
            bytes_per_mode += 2 * (4 + len(self.scalars)) * self.complex_dtype().itemsize
        # Every rank gets the spectra for all of z, and one writes them as text. In a flat grid that is a large share.
        wavenumbers = self.nz * (kx_count + ky_slots // 2)
        # It also gets each batch's sums for all of z, and the profiles that come of them.
        batches = self.nz * 2500 * (9 + 5 * len(self.scalars) + 15 * self.budget)
        return bytes_per_mode * planes * kx_count * ky_slots + (100 + 300 // ranks) * wavenumbers + batches

    def arguments_after(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Some changes imply another.

        If the checkpoint has its own z faces, a new ``stretch`` replaces them, and a new ``nz`` divides them anew. A
        new integrator gets the same share of its default Courant number as the checkpoint's had of its own.
        """
        if self.force and "force" not in changes:
            raise ValueError("the flow had a force, which a checkpoint cannot hold: pass force= again, or force=None")
        if self.has_wall_function() and "walls" not in changes:
            raise ValueError("a wall followed a function, which a checkpoint cannot hold: pass walls= again")
        implied: dict[str, Any] = {}
        if "stretch" in changes:
            implied["z_faces"] = None
        elif self.z_faces is not None and "nz" in changes:
            places = np.linspace(0, self.nz, checks.whole_number(changes["nz"], "nz", 2) + 1)
            implied["z_faces"] = np.interp(places, np.arange(self.nz + 1), self.faces())
        if self.cfl and "integrator" in changes:
            new = INTEGRATORS[checks.one_of(changes["integrator"], "integrator", *INTEGRATORS)]
            implied["cfl"] = self.cfl / INTEGRATORS[self.integrator].cfl * new.cfl
        return super().arguments_after({**implied, **changes})

    def has_moving_wall(self) -> bool:
        """Whether ``walls`` gives either a velocity of its own."""
        return not all(isinstance(wall, str) for wall in self.walls)

    def has_wall_function(self) -> bool:
        """Whether that is a function."""
        return any(map(callable, self.walls))

    def gripping_sides(self) -> list[int]:
        """The walls that exert a shear: all but those with free slip."""
        return [side for side, wall in enumerate(self.walls) if wall != "free-slip"]

    def distance_from_wall(self, z: np.ndarray) -> np.ndarray:
        """From the nearer wall that exerts a shear; or if none does, from the nearer of the two."""
        return np.min([1 - z if side else 1 + z for side in self.gripping_sides() or (0, 1)], axis=0)

    def spread_of_blowing(self) -> float:
        """About the most speed along the channel that a unit of w on a wall causes: that of the longest wave."""
        return 1 + max(self.lx, self.ly) / (2 * math.pi)

    def implicit_viscosity(self) -> float:
        """The viscosity if it is implicit, and else zero."""
        return 1 / self.re_tau if self.viscous == "implicit" else 0.0

    def is_single(self) -> bool:
        """Whether the fields are in single precision."""
        return self.dtype == "float32"

    def complex_dtype(self) -> np.dtype:
        """The type of the fields' modes."""
        return np.dtype(np.complex64 if self.is_single() else np.complex128)

    def check_range(self, size: float, name: str) -> None:
        """Raise if a field of this size would overflow in a product, or underflow in a step's change."""
        if self.is_single() and size and not 1e-20 <= size <= 1e15:
            raise ValueError(
                f"{name} has the size {size:.3g}, but single precision takes 1e-20 to 1e15: choose other units for it, "
                "or dtype=np.float64"
            )

    def faces(self) -> np.ndarray:
        """All the faces along z."""
        if self.z_faces is not None:
            return np.array(self.z_faces)
        uniform = np.linspace(-1, 1, self.nz + 1)
        faces = np.tanh(uniform * math.atanh(self.stretch)) / self.stretch if self.stretch else uniform
        faces[[0, -1]] = -1, 1
        return faces

    def buoyancy(self) -> np.ndarray:
        """A number for each field."""
        return np.array([0.0, 0.0, 0.0, *(scalar.buoyancy for scalar in self.scalars)])

    def field_keys(self) -> dict[str, str]:
        """By the name of each field, in their order: its key in a checkpoint."""
        return {"u": "u", "v": "v", "w": "w"} | {each.name: f"scalar_{n}" for n, each in enumerate(self.scalars)}
