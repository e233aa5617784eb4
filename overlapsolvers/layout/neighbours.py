"""Extending a coefficient by one layer of the neighbours' values, while it stays broadcast where it is constant."""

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
    if not any(open_sides(partition, 1)[axis]):  # a wall at both ends
        length = coefficient.shape[axis]
        if length == 1:
            return coefficient
        return coefficient.take(np.arange(-1, length + 1), axis, mode="clip")

    # The two new layers start as copies of the block's own ends, and a neighbour's values overwrite them.
    whole = np.broadcast_to(coefficient, partition.local_shape)
    below = whole[arrays.along(axis, None, 1)].copy()
    above = whole[arrays.along(axis, -1, None)].copy()
    widths = tuple(1 if other == axis else 0 for other in range(partition.ndim))
    sends, receives = routes(partition, widths)
    outgoing = [(route.rank, whole[boxes.slices(route.box)].copy()) for route in sends]
    incoming = []
    for route in receives:
        layer = below if route.side[axis] < 0 else above
        box_in_layer = boxes.with_range(route.box, axis, 0, 1)
        incoming.append((route.rank, layer[boxes.slices(box_in_layer)]))
    engine.move(Exchange(outgoing, incoming))

    # Join the three, with extent 1 on every axis along which the result is constant.
    parts = [arrays.squeezed(part) for part in (below, coefficient, above)]
    own = parts[1]
    if own.shape[axis] == 1 and all((part == own).all() for part in parts):
        return own
    shape = list(np.broadcast_shapes(*(part.shape for part in parts)))
    for n, length in enumerate((1, whole.shape[axis], 1)):
        shape[axis] = length
        parts[n] = np.broadcast_to(parts[n], shape)
    return np.concatenate(parts, axis)
