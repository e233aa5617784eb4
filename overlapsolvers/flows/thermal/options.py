"""Checking `ThermalFlow`'s arguments."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ... import checks
from ...grid.axis import checked_faces
from ...runtime.runtime import Runtime, context_of
from .boundaries import Boundary, assigned, kind_of


def checked_options(given: dict[str, Any], runtime: Runtime) -> tuple[dict[str, Any], dict[str, Boundary]]:
    """The arguments as plain numbers and strings, and the boundaries. Not collective."""
    options = dict(given)
    for name in ("nx", "ny", "nz"):
        options[name] = checks.whole_number(given[name], name, 1)
    context_of(runtime).cores.check_memory(
        400 * math.prod(options[n] for n in ("nx", "ny", "nz")) // runtime.size, "this grid"
    )
    for name in ("lx", "ly", "lz", "viscosity", "prandtl", "gamma", "cfl", "tolerance"):
        options[name] = checks.positive_number(given[name], name)
    for name in ("sutherland", "dt", "omega"):
        options[name] = None if given[name] is None else checks.positive_number(given[name], name)
    checks.one_of(given["solver"], "solver", "multigrid", "sor")
    gravity = (
        given["gravity"] if np.iterable(given["gravity"]) else (0, 0, -checks.real_number(given["gravity"], "gravity"))
    )
    options["gravity"] = [checks.finite_number(g, "gravity") for g in gravity]
    if len(options["gravity"]) != 3:
        raise ValueError(f"gravity must be a number, for a pull towards -z, or a vector (x, y, z), not {gravity!r}")
    if not isinstance(periodic := given["periodic"], str) or set(periodic.lower()) - set("xyz"):
        raise ValueError(f"periodic must name the periodic axes, such as 'xy', not {periodic!r}")
    options["periodic"] = "".join(a for a in "xyz" if a in periodic.lower() or (a == "y" and options["ny"] == 1))
    options["faces"] = [
        None if faces is None else checked_faces(faces, axis, options[f"n{'zyx'[axis]}"]).tolist()
        for axis, faces in enumerate(checks.per_axis(given["faces"], "faces", 3))
    ]
    if options["ny"] == 1 and options["gravity"][1]:
        raise ValueError("with ny=1 the flow is in x and z, so gravity cannot pull along y")
    sides = assigned(given["bc"], [axis for axis in range(3) if "zyx"[axis] not in options["periodic"]])
    options["bc"] = {name: kind_of(boundary) for name, boundary in sides.items()}
    return options, sides
