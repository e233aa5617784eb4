"""`GhostedField`: a rank's block with ghost cells round it, and the exchange that fills them."""

from __future__ import annotations

import functools
from collections.abc import Container, Sequence

import numpy as np

from .. import boxes
from ..runtime.transport.transfers import Exchange, Message
from .ghosts import Route, open_sides, routes
from .partition import Partition

_Piece = tuple[int, int, tuple[slice, ...]]
"""A part of a message: the other rank, which array, and where in that array."""


class GhostedField:
    """The shape of a block with ``widths[axis]`` ghosts on each side. Any number of arrays can have it.

    Edge and corner ghosts are filled only if ``corners`` is true, and those beyond a physical edge never.
    """

    def __init__(self, partition: Partition, widths: Sequence[int], *, corners: bool = False) -> None:
        self.widths = tuple(widths)
        self.shape = tuple(n + 2 * width for n, width in zip(partition.local_shape, widths, strict=True))
        self.owned = boxes.shifted(partition.local(partition.box), widths)
        """The block itself, in the array's indexes."""
        sides = zip(open_sides(partition, 1), widths, strict=True)
        self.boundary, self.interior = boxes.peel(self.owned, [(w * low, w * high) for (low, high), w in sides])
        """The boxes of owned points that are within reach of a ghost, and the one box of the others."""
        self._sends, self._receives = routes(partition, self.widths, corners=corners)

    def exchange(
        self, *arrays: np.ndarray, first_axis: int = 0, sides: Container[int] = (-1, 0, 1), fixed: bool = True
    ) -> GhostExchange:
        """What fills the ghosts of these arrays, in one message to each neighbour.

        The field's axes start at the arrays' ``first_axis``, and any others travel whole. ``sides`` picks the ghosts
        below (-1) or above (+1) along the field's first axis. Unless the exchange is ``fixed``, it can be given other
        arrays like these.
        """

        def pieces(ways: list[Route]) -> list[_Piece]:
            return [
                (route.rank, index, (slice(None),) * first_axis + boxes.slices(boxes.shifted(route.box, self.widths)))
                for index in range(len(arrays))
                for route in ways
                if route.side[0] in sides
            ]

        return GhostExchange(pieces(self._sends), pieces(self._receives), arrays, fixed=fixed)


class GhostExchange(Exchange):
    """An exchange of pieces of ``arrays``, which a table packs into one buffer for each rank."""

    def __init__(self, sends: list[_Piece], receives: list[_Piece], arrays: Sequence[np.ndarray], *, fixed: bool):
        self.arrays = list(arrays)
        """Unless the exchange is fixed, the items of this list may be replaced between two uses."""
        outgoing, to_pack = _messages(sends, arrays, in_place=fixed)
        incoming, to_unpack = _messages(receives, arrays, in_place=fixed)
        super().__init__(outgoing, incoming)
        if to_pack:
            self.pack.append(functools.partial(_pack, self.arrays, to_pack))
        if to_unpack:
            self.unpack.append(functools.partial(_unpack, self.arrays, to_unpack))


_Table = list[tuple[int, tuple[slice, ...], np.ndarray]]
"""For each piece that goes through a buffer: which array, where in it, and its part of the buffer."""


def _messages(pieces: list[_Piece], arrays: Sequence[np.ndarray], *, in_place: bool) -> tuple[list[Message], _Table]:
    messages: list[Message] = []
    table: _Table = []
    for rank in sorted({piece[0] for piece in pieces}):
        theirs = [(index, where, arrays[index][where]) for other, index, where in pieces if other == rank]
        if in_place and len(theirs) == 1:
            messages.append((rank, theirs[0][2]))
            continue
        buffer = np.empty(sum(view.nbytes for _, _, view in theirs), np.uint8)
        messages.append((rank, buffer))
        for index, where, view in theirs:
            part, buffer = buffer[: view.nbytes], buffer[view.nbytes :]
            table.append((index, where, part.view(view.dtype.newbyteorder("=")).reshape(view.shape)))
    return messages, table


def _pack(arrays: list[np.ndarray], table: _Table) -> None:
    for index, where, part in table:
        part[...] = arrays[index][where]


def _unpack(arrays: list[np.ndarray], table: _Table) -> None:
    for index, where, part in table:
        arrays[index][where] = part
