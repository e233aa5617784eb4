"""Which boxes travel between which ranks to fill ghost cells. Nothing here communicates."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from .. import boxes
from ..boxes import Box
from .partition import Partition


class Route(NamedTuple):
    """A box that goes to, or comes from, another rank. Its indexes count from this rank's first point."""

    rank: int
    box: Box
    side: tuple[int, ...]
    """Where the ghosts lie from the block that receives them: -1, 0 or 1 for each axis."""
    wrap: int
    """The sum over the axes of how far the indexes jump at a periodic edge."""


def routes(partition: Partition, widths: tuple[int, ...], *, corners: bool = False) -> tuple[list[Route], list[Route]]:
    """What this rank sends, and what it receives, each in an order that the other end shares.

    ``widths`` has the ghosts on each side of each axis. They are found by intersecting boxes, so any tiling works,
    with blocks that are empty or thinner than the halo.
    """
    if (widths, corners) not in partition.known_routes:
        partition.known_routes[widths, corners] = _find_routes(partition, widths, corners)
    return partition.known_routes[widths, corners]


def _find_routes(partition: Partition, widths: tuple[int, ...], corners: bool) -> tuple[list[Route], list[Route]]:
    sends: list[Route] = []
    receives: list[Route] = []
    if not boxes.volume(partition.box):
        return sends, receives
    table = partition.table
    filled = (table[..., 1] > table[..., 0]).all(axis=1)
    mine = table[partition.rank]
    on_one_rank = (partition.lengths[filled] == partition.shape).all(axis=0)
    no_ghosts = (on_one_rank & ~np.array(partition.periodic)) | np.equal(widths, 0)
    for side in itertools.product((-1, 0, 1), repeat=partition.ndim):
        if not any(side) or (not corners and np.count_nonzero(side) > 1):
            continue
        if no_ghosts[np.flatnonzero(side)].any():
            continue
        ghosts = table.copy()  # every rank's ghost box on this side
        for axis, step in enumerate(side):
            if step:
                edge = table[:, axis, int(step > 0), None]
                ghosts[:, axis] = edge + np.array(sorted((0, step * widths[axis])))
        for wrap in itertools.product(*map(_wraps, side, partition.shape, partition.periodic, widths)):
            wanted = ghosts + np.array(wrap)[:, None]
            for rank, box in partition.owners(boxes.as_box(wanted[partition.rank])):
                receives.append(Route(rank, partition.local(boxes.shifted(box, np.negative(wrap))), side, sum(wrap)))
            meets = (np.maximum(wanted[..., 0], mine[:, 0]) < np.minimum(wanted[..., 1], mine[:, 1])).all(axis=1)
            for rank in np.flatnonzero(meets & filled).tolist():
                box = boxes.intersect(boxes.as_box(wanted[rank]), partition.box)
                sends.append(Route(rank, partition.local(box), side, sum(wrap)))
    return sends, receives


def _wraps(step: int, length: int, periodic: bool, width: int) -> list[int]:
    """The jumps that can bring a ghost on this side back into the array."""
    turns = -(-width // length) if periodic and step else 0
    return [-step * turn * length for turn in range(turns + 1)]


def open_sides(partition: Partition, depth: int) -> list[tuple[int, int]]:
    """For each axis, ``depth`` for a side of this rank's block that has ghosts to fill, and else 0."""
    return [
        (depth * (periodic or start > 0), depth * (periodic or stop < length))
        for (start, stop), length, periodic in zip(partition.box, partition.shape, partition.periodic, strict=True)
    ]
