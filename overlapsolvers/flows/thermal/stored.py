"""What a thermal checkpoint holds, and how the rest follows from it. All of it is collective."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import boxes
from ...layout.layout import Layout
from ..io.checkpoint import Arrays
from .boundaries import of_kind
from .gas import Gas
from .grid import ThermalGrid
from .pressure import PressureEquation

_NAMES = ("w", "v", "u", "density")


def arrays(grid: ThermalGrid, gas: Gas, equation: PressureEquation, p: np.ndarray) -> Arrays:
    """The fields with their boundary layers, and the totals, which rank 0 holds."""
    now, history, runtime = gas.now, gas.rates[2], grid.layout.runtime
    fields = dict(zip(_NAMES, now.fields, strict=True))
    fields |= {f"{name}_history": rate for name, rate in zip(_NAMES, history.fields, strict=True)}
    fields |= {"temperature": gas.temperature, "pressure": p, "coefficient": equation.volume}
    found = {name: (grid.padded, field[boxes.slices(grid.owned)]) for name, field in fields.items()}
    root = Layout(3, blocks=[3] + [0] * (runtime.size - 1), runtime=runtime)
    return found | {"totals": (root, now.totals[root.slices]), "totals_history": (root, history.totals[root.slices])}


def with_boundaries(options: dict[str, Any]) -> dict[str, Any]:
    """A manifest's options, with a boundary of each named kind. Their values are in the arrays."""
    if not isinstance(sides := options.get("bc"), dict):
        raise ValueError("it has no bc")
    return options | {"bc": {name: of_kind(kind) for name, kind in sides.items()}}


def restore(grid: ThermalGrid, gas: Gas, equation: PressureEquation, p: np.ndarray) -> float:
    """Once `arrays` are filled. Returns this rank's least density."""
    for state in (gas.now, gas.rates[2]):
        grid.layout.runtime.comm.Bcast(state.totals)
    grid.engine.move(grid.field.exchange(p, equation.volume))
    least_density = gas.find_temperature(gas.now)
    equation.adopt(equation.volume)
    gas.find_imbalance(gas.now)
    gas.find_rates(gas.now, gas.rates[1])
    return least_density
