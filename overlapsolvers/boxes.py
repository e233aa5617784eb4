"""Boxes of indexes: a (start, stop) pair for each axis."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

Box = tuple[tuple[int, int], ...]

T = TypeVar("T")


def span(length: int, part: int, parts: int) -> tuple[int, int]:
    """The start and stop of one of ``parts`` near-equal blocks. The longer ones come first."""
    each, extra = divmod(length, parts)
    start = part * each + min(part, extra)
    return start, start + each + (part < extra)


def on_three_axes(values: Sequence[T], filler: T) -> tuple[T, ...]:
    """Per-axis values as kernels see them: three axes, of which 1-D has only x, and 2-D lacks y."""
    *slow, x = values
    return (*slow, *[filler] * (2 - len(slow)), x)


def as_box(pairs: Iterable[Iterable[int]]) -> Box:
    return tuple((int(start), int(stop)) for start, stop in pairs)


def extents(box: Box) -> tuple[int, ...]:
    return tuple(max(stop - start, 0) for start, stop in box)


def volume(*boxes: Box) -> int:
    return sum(math.prod(extents(box)) for box in boxes)


def largest(table: np.ndarray) -> int:
    """The most points in any of an array of boxes."""
    return int(np.diff(table).prod(axis=1).max())


def slices(box: Box) -> tuple[slice, ...]:
    return tuple(slice(*pair) for pair in box)


def shifted(box: Box, offset: Iterable[int]) -> Box:
    return as_box((start + by, stop + by) for (start, stop), by in zip(box, offset, strict=True))


def with_range(box: Box, axis: int, start: int, stop: int) -> Box:
    return (*box[:axis], (start, stop), *box[axis + 1 :])


def intersect(a: Box, b: Box) -> Box:
    return tuple((max(p[0], q[0]), min(p[1], q[1])) for p, q in zip(a, b, strict=True))


def peel(box: Box, depths: Sequence[Sequence[int]]) -> tuple[list[Box], Box]:
    """Take layers of the given (low, high) depths off each axis. Return them, and what is left."""
    layers = []
    for axis, (low, high) in enumerate(depths):
        start, stop = box[axis]
        first = min(start + low, stop)
        last = max(stop - high, first)
        layers += [with_range(box, axis, start, first), with_range(box, axis, last, stop)]
        box = with_range(box, axis, first, last)
    return [layer for layer in layers if volume(layer)], box


def cut(box: Box, part: int, parts: int) -> Box:
    """One of ``parts`` near-equal pieces, cut across the slowest axis that is long enough to be fair."""
    lengths = extents(box)
    fair = (axis for axis, length in enumerate(lengths) if length >= 8 * parts or length % parts == 0)
    axis = next(fair, lengths.index(max(lengths)))
    start, stop = span(lengths[axis], part, parts)
    return with_range(box, axis, box[axis][0] + start, box[axis][0] + stop)


def of_run(shape: tuple[int, ...], start: int, stop: int) -> Iterator[Box]:
    """A run of the flat array, as a part of a layer, some whole layers, and a part of a layer."""
    if not shape:
        yield from [()] * (stop - start)
        return
    layer = math.prod(shape[1:])
    while start < stop:
        index, within = divmod(start, layer)
        if layers := (not within) * ((stop - start) // layer):
            yield ((index, index + layers), *((0, n) for n in shape[1:]))
            start += layers * layer
        else:
            count = min(stop - start, layer - within)
            yield from (((index, index + 1), *box) for box in of_run(shape[1:], within, within + count))
            start += count
