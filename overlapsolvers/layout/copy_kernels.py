"""Copying boxes between arrays that store them in different orders."""

from __future__ import annotations

import numpy as np

from ..jit.compiling import kernel
from ..jit.intrinsics import row


@kernel
def copy_boxes(source: np.ndarray, target: np.ndarray, table: np.ndarray, tile: int) -> None:
    """Each row of the table has three extents, and then an offset and three strides for each array.

    The last axis is the target's fastest. If it is not the source's too, the middle one is, and the copy goes in
    square tiles, so that each cache line is used up on both sides before it is dropped.
    """
    for n in range(len(table)):
        box = row(table, (n, 0))
        s, t = row(box, 3), row(box, 7)
        for k in range(box[0]):
            here, there = row(source, s[0] + k * s[1]), row(target, t[0] + k * t[1])
            if s[3] == 1 and t[3] == 1:
                for j in range(box[1]):
                    read, write = row(here, j * s[2]), row(there, j * t[2])
                    for i in range(box[2]):
                        write[i] = read[i]
                continue
            step, stride = s[3], t[3]
            for j0 in range(0, box[1], tile):
                for i0 in range(0, box[2], tile):
                    for j in range(j0, min(j0 + tile, box[1])):
                        read, write = row(here, j * s[2]), row(there, j * t[2])
                        for i in range(i0, min(i0 + tile, box[2])):
                            write[i * stride] = read[i * step]
