"""A coefficient's values in the neighbours' first layers, without giving up its broadcast axes."""

from __future__ import annotations

import numpy as np

from .. import boxes
from ..runtime.engine import Engine
from ..runtime.transport.transfers import Exchange
from . import arrays
from .ghosts import open_sides, routes
from .partition import Partition


def with_neighbours(engine: Engine, partition: Partition, coefficient: np.ndarray, axis: int) -> np.ndarray:
    """A coefficient with the neighbours' values added at both ends of one axis. Collective.

    At a wall the block's own value is repeated. An extent of 1 still stands for any length.
    """
    if not all(partition.local_shape):
        return np.ones((1,) * partition.ndim, coefficient.dtype)
    if not any(open_sides(partition, 1)[axis]):
        repeated = np.arange(-1, coefficient.shape[axis] + 1)
        return coefficient if len(repeated) == 3 else coefficient.take(repeated, axis, mode="clip")
    whole = np.broadcast_to(coefficient, partition.local_shape)
    ends = {-1: whole[arrays.along(axis, None, 1)].copy(), 1: whole[arrays.along(axis, -1, None)].copy()}
    sends, receives = routes(partition, tuple(int(other == axis) for other in range(partition.ndim)))
    outgoing = [(route.rank, whole[boxes.slices(route.box)].copy()) for route in sends]
    incoming = [
        (route.rank, ends[route.side[axis]][boxes.slices(boxes.with_range(route.box, axis, 0, 1))])
        for route in receives
    ]
    engine.move(Exchange(outgoing, incoming))
    parts = [arrays.squeezed(part) for part in (ends[-1], coefficient, ends[1])]
    if parts[1].shape[axis] == 1 and all((part == parts[1]).all() for part in parts):
        return parts[1]
    shape = list(np.broadcast_shapes(*(part.shape for part in parts)))
    for n, length in enumerate((1, whole.shape[axis], 1)):
        shape[axis] = length
        parts[n] = np.broadcast_to(parts[n], shape)
    return np.concatenate(parts, axis)
