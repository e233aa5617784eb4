"""Loading and storing the tiles of ``lines.py``. Arrays are flat and real, and a point is ``reals`` numbers of them.

``tiling``
    Four rows, each with an entry for z, y and x: the start and the stop of the box that is cut into tiles, and a tile's
    extents and its strides. ``item`` is a tile's number, counted in C order through the fields and then that box.
``pieces``
    A row for each piece of the box: its three starts, its three stops and its three strides; the place of its first
    point; the stride from one field to the next; and whether it is in ``buffer``, and not in ``block``.
``factors``
    What each piece is multiplied by on the way.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..jit.compiling import inline, kernel
from ..jit.intrinsics import row
from ..jit.simd import LANES, load, prefetch, store

COLUMNS = 12
_ROWS_AHEAD = 4


@inline
def corner_of(tiling: np.ndarray, item: int) -> tuple[int, int, int, int]:
    """A tile's field, and the indexes of its first point."""
    starts, stops, extents = row(tiling, (0, 0)), row(tiling, (1, 0)), row(tiling, (2, 0))
    rest, i = divmod(item, (stops[2] - starts[2] + extents[2] - 1) // extents[2])
    rest, j = divmod(rest, (stops[1] - starts[1] + extents[1] - 1) // extents[1])
    field, k = divmod(rest, (stops[0] - starts[0] + extents[0] - 1) // extents[0])
    return field, starts[0] + k * extents[0], starts[1] + j * extents[1], starts[2] + i * extents[2]


@inline
def _common_part(tiling: np.ndarray, corner: Any, piece: Any, reals: int) -> Any:
    """What a tile and a piece have in common, counted in reals: its extents, and its offset and strides in each."""
    extents, strides = row(tiling, (2, 0)), row(tiling, (3, 0))
    field, k, j, i = corner
    first_k, first_j, first_i = max(k, piece[0]), max(j, piece[1]), max(i, piece[2])
    planes = min(k + extents[0], piece[3]) - first_k
    rows = min(j + extents[1], piece[4]) - first_j
    points = min(i + extents[2], piece[5]) - first_i
    in_tile = (first_k - k) * strides[0] + (first_j - j) * strides[1] + (first_i - i)
    in_piece = (first_k - piece[0]) * piece[6] + (first_j - piece[1]) * piece[7] + (first_i - piece[2])
    in_piece += piece[9] + field * piece[10]
    return (
        (planes if points > 0 else 0, rows, reals * points),
        (reals * in_tile, reals * strides[0], reals * strides[1]),
        (reals * in_piece, reals * piece[6], reals * piece[7]),
    )


@inline
def _copy(source: Any, reading: Any, target: Any, writing: Any, extents: Any, factor: Any) -> None:
    """``target = factor source`` on a box, whose offset and strides in each are ``reading`` and ``writing``."""
    planes, rows, count = extents
    whole = count - count % LANES
    next_row = 1 if rows == 1 else 2  # which of the strides leads from one row to the next
    for k in range(planes):
        for j in range(rows):
            read = row(source, reading[0] + k * reading[1] + j * reading[2])
            write = row(target, writing[0] + k * writing[1] + j * writing[2])
            for i in range(0, whole, LANES):
                # Rows far apart are short, and the CPU cannot foresee the next.
                prefetch(read, i + _ROWS_AHEAD * reading[next_row])
                prefetch(write, i + _ROWS_AHEAD * writing[next_row])
                store(write, i, load(factor, 0) * load(read, i), LANES)
            for i in range(whole, count):
                write[i] = factor * read[i]


@kernel
def copy_tile(
    tile: np.ndarray,
    tiling: np.ndarray,
    reals: int,
    block: np.ndarray,
    buffer: np.ndarray,
    pieces: np.ndarray,
    factors: np.ndarray,
    to_pieces: bool,
    item: int,
) -> None:
    """Step 1: fill a tile from the pieces. Or step 3, if ``to_pieces``: write it to them."""
    corner = corner_of(tiling, item)
    for n in range(len(pieces)):
        piece = row(pieces, (n, 0))
        extents, in_tile, in_piece = _common_part(tiling, corner, piece, reals)
        array = row(buffer, 0) if piece[11] else row(block, 0)
        factor = tile.dtype.type(factors[n])
        if to_pieces:
            _copy(row(tile, 0), in_tile, array, in_piece, extents, factor)
        else:
            _copy(array, in_piece, row(tile, 0), in_tile, extents, factor)
