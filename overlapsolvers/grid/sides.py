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
    sides = {}
    for axis in range(ndim):
        letter = "xyz"[ndim - 1 - axis]
        sides[f"{letter}-"] = Side(axis, 0)
        sides[f"{letter}+"] = Side(axis, 1)
    return sides


def layer_at(axis: int, end: int) -> tuple[slice, ...]:
    """The index of an array's first (``end`` 0) or last (1) layer along an axis. It keeps that axis, at extent 1."""
    if end == 0:
        return arrays.along(axis, 0, 1)
    return arrays.along(axis, -1, None)


def by_side(bc: Mapping[Any, T], names: Sequence[str], *, what: str, which: str) -> dict[str, T]:
    """Expand a dictionary such as ``{"x": a, "X+": b}`` to one key for each side: ``{"x-": a, "x+": b}``.

    A key that stands for none of the ``names`` raises ValueError: "bc has no ``what`` ...: ``which`` are ...".
    """
    expanded = {}
    shortest_first = sorted(bc, key=lambda key: len(str(key)))  # so that "x+" overwrites "x"
    for key in shortest_first:
        matches = [name for name in names if str(key).lower() in (name, name[0])]
        if not matches:
            raise ValueError(f"bc has no {what} {key!r}: {which} are {', '.join(names) or 'none'}")
        for name in matches:
            expanded[name] = bc[key]
    return expanded
