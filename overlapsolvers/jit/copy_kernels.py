"""Copying and zeroing memory without the GIL, for arrays of any dtype, so that each is compiled only once."""

from __future__ import annotations

import numpy as np

from .compiling import by_address, inline, kernel
from .foreign import call_named
from .records import WORD, array_at, int32s_at, integers_at


def as_bytes(array: np.ndarray, *, read_only: bool = False) -> np.ndarray:
    """A contiguous array, as `fill_bytes` takes it."""
    view = array.reshape(-1).view(np.uint8)
    if read_only:
        view.flags.writeable = False
    return view


@kernel
def fill_bytes(target: np.ndarray, source: np.ndarray, zeros: bool, first: int, last: int) -> None:
    """``target[first:last] = source[first:last]``, or zeros. The source is read-only."""
    if zeros:
        call_named("memset", (np.int64(target.ctypes.data) + first, 0, last - first))
    else:
        call_named(
            "memmove", (np.int64(target.ctypes.data) + first, np.int64(source.ctypes.data) + first, last - first)
        )


@kernel
def copy_pieces(table: np.ndarray, array_ids: np.ndarray, unpack: bool) -> None:
    """Copy boxes of some arrays to buffers, or with ``unpack`` from them.

    A row of the table is the buffer's id, its itemsize, the array's number, and the box's first index on each axis.
    """
    for n in range(len(table)):
        buffer = array_at(table[n, 0])
        array = array_at(array_ids[table[n, 2]])
        corner = array.data
        for axis in range(array.ndim):
            corner += table[n, 3 + axis] * integers_at(array.strides)[axis]
        target, source = (buffer.data, buffer.strides), (corner, array.strides)
        if unpack:
            target, source = source, target
        _copy(table[n, 0], target, source, table[n, 1])


@by_address
def copy_arrays(table: int, count: int) -> int:
    """``target[...] = source``, for so many pairs of arrays of one shape and any strides. It returns 0.

    ``table`` is the address of a row for each: the target's id; the source's, or 0 to write zeros; and the itemsize.
    """
    for n in range(count):
        entries = integers_at(table + 3 * n * WORD)
        target_id, source_id, itemsize = entries[0], entries[1], entries[2]
        target = array_at(target_id)
        source = array_at(source_id if source_id else target_id)
        _copy(target_id, (target.data, target.strides), (source.data if source_id else 0, source.strides), itemsize)
    return 0


@inline
def _copy(like_id: int, target: tuple[int, int], source: tuple[int, int], itemsize: int) -> None:
    """Copy a box in the shape of an array, as a stack of planes. Each end is its address, and that of its strides."""
    shape = integers_at(array_at(like_id).shape)
    to_strides = integers_at(target[1])
    from_strides = integers_at(source[1])
    zeros = source[0] == 0
    x = array_at(like_id).ndim - 1
    y = max(x - 1, 0)
    rows = shape[y] if y < x else 1
    count, to_step, from_step = shape[x], to_strides[x], from_strides[x]
    planes = 1
    for axis in range(y):
        planes *= shape[axis]
    for plane in range(planes):
        write = target[0]
        read = source[0]
        rest = plane
        for axis in range(y - 1, -1, -1):  # the plane's index on each of the other axes
            index = rest % shape[axis]
            rest //= shape[axis]
            write += index * to_strides[axis]
            read += index * from_strides[axis]
        for _ in range(rows):
            if zeros and to_step == itemsize:
                call_named("memset", (write, 0, count * itemsize))
            elif zeros:
                for i in range(count):
                    call_named("memset", (write + i * to_step, 0, itemsize))
            elif count > 1 and to_step == itemsize and from_step == itemsize:
                call_named("memmove", (write, read, count * itemsize))
            elif itemsize == 8:
                for i in range(count):
                    integers_at(write + i * to_step)[0] = integers_at(read + i * from_step)[0]
            elif itemsize == 4:
                for i in range(count):
                    int32s_at(write + i * to_step)[0] = int32s_at(read + i * from_step)[0]
            else:
                for i in range(count):
                    call_named("memmove", (write + i * to_step, read + i * from_step, itemsize))
            write += to_strides[y]
            read += from_strides[y]
