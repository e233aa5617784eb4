"""Checking `ThermalFlow`'s arguments."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import checks
from ...grid.axis import checked_faces
from ...runtime.runtime import Runtime, context_of
from .boundaries import Boundary, checked_sides, kind_of

_BYTES_PER_CELL = 400


def checked_options(given: dict[str, Any], runtime: Runtime) -> tuple[dict[str, Any], dict[str, Boundary]]:
    """Check the arguments. Return them as plain numbers and strings, and the boundary on each side. Not collective."""
    options = dict(given)
    for name in ("nx", "ny", "nz"):
        options[name] = checks.whole_number(given[name], name, 1)
    cells = options["nx"] * options["ny"] * options["nz"]
    context_of(runtime).cores.check_memory(_BYTES_PER_CELL * cells // runtime.size, "this grid")
    for name in ("lx", "ly", "lz", "viscosity", "prandtl", "gamma", "cfl", "tolerance"):
        options[name] = checks.positive_number(given[name], name)
    for name in ("sutherland", "dt", "omega"):
        if given[name] is not None:
            options[name] = checks.positive_number(given[name], name)
    checks.one_of(given["solver"], "solver", "multigrid", "sor")
    options["gravity"] = _checked_gravity(given["gravity"])
    two_dimensional = options["ny"] == 1
    options["periodic"] = _checked_periodic(given["periodic"], two_dimensional)

    shape = (options["nz"], options["ny"], options["nx"])
    options["faces"] = [None, None, None]
    for axis, faces in enumerate(checks.per_axis(given["faces"], "faces", 3)):
        if faces is not None:
            options["faces"][axis] = checked_faces(faces, axis, shape[axis]).tolist()
    if two_dimensional and options["gravity"][1] != 0:
        raise ValueError("with ny=1 the flow is in x and z, so gravity cannot pull along y")

    bounded_axes = [axis for axis, letter in enumerate("zyx") if letter not in options["periodic"]]
    sides = checked_sides(given["bc"], bounded_axes)
    options["bc"] = {name: kind_of(boundary) for name, boundary in sides.items()}
    return options, sides


def _checked_gravity(gravity: Any) -> list[float]:
    """Gravity as a vector (x, y, z)."""
    if not np.iterable(gravity):
        gravity = (0, 0, -checks.real_number(gravity, "gravity"))
    vector = [checks.finite_number(component, "gravity") for component in gravity]
    if len(vector) != 3:
        raise ValueError(f"gravity must be a number, for a pull towards -z, or a vector (x, y, z), not {gravity!r}")
    return vector


def _checked_periodic(periodic: Any, two_dimensional: bool) -> str:
    """The letters of the periodic axes, in order. A two-dimensional flow counts as periodic in y."""
    if not isinstance(periodic, str) or not set(periodic.lower()) <= set("xyz"):
        raise ValueError(f"periodic must name the periodic axes, such as 'xy', not {periodic!r}")
    letters = set(periodic.lower())
    if two_dimensional:
        letters.add("y")
    return "".join(sorted(letters))
