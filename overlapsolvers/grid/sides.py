"""The sides of a box, and their names: ``"x-"`` is the low end of the last axis, and ``"x"`` both its ends."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from ..layout import arrays

T = TypeVar("T")


class Side(NamedTuple):
    """One end of one axis."""

    axis: int
    end: int
    """0 for the low end, and 1 for the high one."""


def sides_of(ndim: int) -> dict[str, Side]:
    """The sides of an array of so many axes, by name. The last axis is x."""
    return {"zyx"[axis - ndim] + "-+"[end]: Side(axis, end) for axis in range(ndim) for end in (0, 1)}


def layer_at(axis: int, end: int) -> tuple[slice, ...]:
    """What picks an array's first or last layer, and keeps that axis."""
    return arrays.along(axis, -1, None) if end else arrays.along(axis, 0, 1)


def by_side(bc: Mapping[Any, T], names: Sequence[str], *, what: str, which: str) -> dict[str, T]:
    """A dictionary such as ``{"x": a, "X+": b}``, with one key for each of the ``names`` that it stands for.

    An unknown key raises "bc has no ``what``: ``which`` are ...".
    """
    found = {}
    for key in sorted(bc, key=lambda key: len(str(key))):  # so that "x+" wins over "x"
        named = [name for name in names if str(key).lower() in (name, name[0])]
        if not named:
            raise ValueError(f"bc has no {what} {key!r}: {which} are {', '.join(names) or 'none'}")
        found.update(dict.fromkeys(named, bc[key]))
    return found
