"""Which boxes travel between which ranks to fill ghost cells."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from ..runtime.transfers import Exchange
from . import arrays, boxes
from .boxes import Box
from .layout import Layout


class Route(NamedTuple):
    """A box that goes to, or comes from, another rank. Its indexes count from this rank's first point."""

    rank: int
    box: Box
    side: tuple[int, ...]
    """Where the ghosts lie from the block that receives them: -1, 0 or 1 for each axis."""
    wrap: int
    """The sum over the axes of how far the indexes jump at a periodic edge."""


def routes(
    layout: Layout, width: int, *, corners: bool = False, only: int | None = None
) -> tuple[list[Route], list[Route]]:
    """What this rank sends, and what it receives, each in an order that the other end shares.

    Ghosts are found by intersecting boxes, so any tiling works, with blocks that are empty or thinner
    than the halo. ``only`` picks one axis.
    """
    key = width, corners, only, layout.periodic
    if key not in layout._routes:
        layout._routes[key] = _find_routes(layout, width, corners, only)
    return layout._routes[key]


def _find_routes(layout: Layout, width: int, corners: bool, only: int | None) -> tuple[list[Route], list[Route]]:
    sends: list[Route] = []
    receives: list[Route] = []
    if not boxes.volume(layout._box):
        return sends, receives
    table = layout._table
    filled = (table[..., 1] > table[..., 0]).all(axis=1)
    mine = table[layout.runtime.rank]
    closed = (np.diff(table[filled])[..., 0] == layout.shape).all(axis=0) & ~np.array(layout.periodic)  # on every rank
    for side in itertools.product((-1, 0, 1), repeat=layout.ndim):
        if not any(side) or (not corners and np.count_nonzero(side) > 1):
            continue
        if (only is not None and not side[only]) or closed[np.flatnonzero(side)].any():
            continue
        ghosts = table.copy()  # every rank's ghost box on this side
        for axis, step in enumerate(side):
            if step:
                edge = table[:, axis, int(step > 0), None]
                ghosts[:, axis] = edge + np.array(sorted((0, step * width)))
        for wrap in itertools.product(*map(_wraps, side, layout.shape, layout.periodic, [width] * 3)):
            wanted = ghosts + np.array(wrap)[:, None]
            for rank, box in layout._owners(boxes.as_box(wanted[layout.runtime.rank])):
                receives.append(Route(rank, layout._local(boxes.shifted(box, np.negative(wrap))), side, sum(wrap)))
            meets = (np.maximum(wanted[..., 0], mine[:, 0]) < np.minimum(wanted[..., 1], mine[:, 1])).all(axis=1)
            for rank in np.flatnonzero(meets & filled).tolist():
                box = boxes.intersect(boxes.as_box(wanted[rank]), layout._box)
                sends.append(Route(rank, layout._local(box), side, sum(wrap)))
    return sends, receives


def _wraps(step: int, length: int, periodic: bool, width: int) -> list[int]:
    """The jumps that can bring a ghost on this side back into the array."""
    turns = -(-width // length) if periodic and step else 0
    return [-step * turn * length for turn in range(turns + 1)]


def open_sides(layout: Layout, depth: int) -> list[tuple[int, int]]:
    """For each axis, ``depth`` for a side of this rank's block that has ghosts to fill, and else 0."""
    return [
        (depth * (periodic or start > 0), depth * (periodic or stop < length))
        for (start, stop), length, periodic in zip(layout._box, layout.shape, layout.periodic, strict=True)
    ]


def extended(layout: Layout, coefficient: np.ndarray, axis: int) -> np.ndarray:
    """A coefficient with the neighbours' values added at both ends of one axis. Collective.

    At a wall the block's own value is repeated. An extent of 1 still stands for any length.
    """
    if not all(layout.local_shape):
        return np.ones((1,) * layout.ndim, coefficient.dtype)
    if not any(open_sides(layout, 1)[axis]):
        repeated = np.arange(-1, coefficient.shape[axis] + 1)
        return coefficient if len(repeated) == 3 else coefficient.take(repeated, axis, mode="clip")
    whole = np.broadcast_to(coefficient, layout.local_shape)
    ends = {-1: whole[arrays.along(axis, None, 1)].copy(), 1: whole[arrays.along(axis, -1, None)].copy()}
    (sends, receives), engine = routes(layout, 1, only=axis), layout.runtime._engine
    outgoing = [(route.rank, whole[boxes.slices(route.box)].copy()) for route in sends]
    incoming = [
        (route.rank, ends[route.side[axis]][boxes.slices(boxes.with_range(route.box, axis, 0, 1))])
        for route in receives
    ]
    engine.move(Exchange(engine.network, outgoing, incoming))
    parts = [arrays.squeezed(part) for part in (ends[-1], coefficient, ends[1])]
    if parts[1].shape[axis] == 1 and all((part == parts[1]).all() for part in parts):
        return parts[1]
    shape = list(np.broadcast_shapes(*(part.shape for part in parts)))
    for n, length in enumerate((1, whole.shape[axis], 1)):
        shape[axis] = length
        parts[n] = np.broadcast_to(parts[n], shape)
    return np.concatenate(parts, axis)
