"""`Redistribute` and `Transpose`: plans that move an array from one layout to another."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import boxes, checks
from ..options import FixedOptions
from ..runtime.runtime import context_of
from . import arrays
from .all_to_all import AllToAll, Piece, Pieces, blocks_of
from .layout import Layout, checked_layout, partition_of


class Redistribute(FixedOptions):
    """A plan that moves an array between any two layouts of one size. Collective, as is calling it.

    Different shapes are reshaped in C order. The array moves in chunks, so that one travels while the next is
    packed, and the plan's buffers are a few megabytes. Only a reshape in which neither layout is made of slabs
    needs a temporary block.

    Parameters
    ----------
    source, target : Layout
        On the same runtime.
    dtype : dtype
        Any kind of number of up to 16 bytes. Input is cast to it.
    tuning : dict, optional
        ``"chunk"``: the bytes of a block that move at a time. ``"tile"``: the side of a transposed tile.

    Attributes
    ----------
    source, target : Layout

    Examples
    --------
    >>> Redistribute(Layout(6), Layout((2, 3)))(range(6))
    array([[0., 1., 2.],
           [3., 4., 5.]])
    """

    def __init__(
        self, source: Layout, target: Layout, *, dtype: DTypeLike = float, tuning: Mapping[str, int] | None = None
    ) -> None:
        with context_of(checked_layout(source, "source").runtime) as context:
            with context.checking("Redistribute") as same:
                same.update(self._adopt(source, target, dtype, tuning))
                if math.prod(source.shape) != math.prod(target.shape):
                    raise ValueError(f"source {source.shape} and target {target.shape} must hold equally many points")
            if source.shape == target.shape:
                self._moves = [self._plan(blocks_of(partition_of(source)), blocks_of(partition_of(target)))]
            elif _in_runs(source) or _in_runs(target):
                self._moves = [self._reshape(source, target)]
            else:
                flat = self._flat = Layout(math.prod(source.shape), runtime=source.runtime)
                self._moves = [self._reshape(source, flat), self._reshape(flat, target)]

    def __call__(self, block: ArrayLike, out: np.ndarray | None = None, overwrite: bool = False) -> np.ndarray:
        """This rank's block of the target, from its block of the source.

        ``overwrite=True`` allows ``block`` to be destroyed. Moving in chunks keeps the work to the two arrays
        either way; only an ``out`` that is the input itself, or has to be converted, takes a third.
        """
        with context_of(self.source.runtime) as context:
            with context.checking(type(self).__name__):
                data = checks.clean(block, "block", self.source.local_shape, self.dtype)
                checks.check_out(out, self.target.local_shape, self.dtype)
            if len(self._moves) == 2:
                self._moves[0].run(data, data := np.empty(self._flat.local_shape, self.dtype))
            result = arrays.direct(out, self.target.local_shape, self.dtype, data)
            self._moves[-1].run(data, result)
            return arrays.deliver(result, out)

    def _adopt(self, source: Layout, target: Layout, dtype: DTypeLike, tuning: object) -> dict[str, object]:
        """Check what both kinds of plan take, and return what the ranks must agree on."""
        self.source, self.target = source, checked_layout(target, "target")
        if target.runtime is not source.runtime:
            raise ValueError("source and target must be layouts on the same runtime")
        self.dtype = checks.number_dtype(dtype).newbyteorder("=")
        self._tuning = checks.tuning(tuning, "chunk", "tile")
        return {
            "source": partition_of(source).fingerprint,
            "target": partition_of(target).fingerprint,
            "dtype": self.dtype,
            "tuning": self._tuning,
        }

    def _plan(self, sources: Pieces, targets: Pieces) -> AllToAll:
        largest = max(partition_of(self.source).largest_block, partition_of(self.target).largest_block)
        return AllToAll(
            context_of(self.source.runtime).engine, sources, targets, largest, self.dtype.itemsize, self._tuning
        )

    def _reshape(self, source: Layout, target: Layout) -> AllToAll:
        """A block that is one run of the flat array is a few boxes of any other shape."""
        if not _in_runs(target):
            return self._plan(_runs(source, target.shape), blocks_of(partition_of(target)))
        if not _in_runs(source):
            return self._plan(blocks_of(partition_of(source)), _runs(target, source.shape))
        flat = (math.prod(source.shape),)
        return self._plan(_runs(source, flat), _runs(target, flat))


class Transpose(Redistribute):
    """A plan for ``numpy.transpose`` of a distributed array. Collective, and called like `Redistribute`.

    Parameters
    ----------
    layout : Layout
    axes : tuple of int, optional
        By default the axes are reversed.
    target : Layout, optional
        Of the result. By default its axis 0 is split evenly.
    dtype, tuning
        As for `Redistribute`.

    Examples
    --------
    >>> Transpose(Layout((2, 3)), dtype=int)([[0, 1, 2], [3, 4, 5]])
    array([[0, 3],
           [1, 4],
           [2, 5]])
    """

    def __init__(
        self,
        layout: Layout,
        axes: Sequence[int] | None = None,
        *,
        target: Layout | None = None,
        dtype: DTypeLike = float,
        tuning: Mapping[str, int] | None = None,
    ) -> None:
        with context_of(checked_layout(layout).runtime) as context:
            with context.checking("Transpose") as same:
                ndim = layout.ndim
                given = range(ndim)[::-1] if axes is None else checks.whole_numbers(axes, "axes", -ndim)
                order = same["axes"] = [axis + ndim * (axis < 0) for axis in given]
                if sorted(order) != list(range(ndim)):
                    raise ValueError(f"axes must name each of the {ndim} axes once, not {axes!r}")
                shape, periodic = ([values[axis] for axis in order] for values in (layout.shape, layout.periodic))
                if target is None:
                    target = Layout(shape, periodic=list(map(bool, periodic)), runtime=layout.runtime)
                same.update(self._adopt(layout, target, dtype, tuning))
                if target.shape != tuple(shape):
                    raise ValueError(f"target has shape {target.shape}, but the transpose has {tuple(shape)}")
            back = np.argsort(order).tolist()

            def turned(rank: int) -> list[Piece]:
                box, _, strides = Piece.packed(partition_of(self.target).box_of(rank))
                return [Piece(tuple(box[axis] for axis in back), 0, tuple(strides[axis] for axis in back))]

            self._moves = [self._plan(blocks_of(partition_of(layout)), turned)]


def _in_runs(layout: Layout) -> bool:
    """Whether every block is one run of the flat array, as slabs are."""
    lengths = partition_of(layout).lengths
    after_first_long_axis = np.cumsum(lengths > 1, axis=1) - (lengths > 1) > 0
    return bool(((lengths == layout.shape) | ~after_first_long_axis)[lengths.all(axis=1)].all())


def _runs(layout: Layout, shape: tuple[int, ...]) -> Pieces:
    whole, reshaped = (Piece.packed(tuple((0, n) for n in lengths)) for lengths in (layout.shape, shape))

    @functools.cache
    def pieces(rank: int) -> list[Piece]:
        block = partition_of(layout).box_of(rank)
        start = whole.place(block)
        return [
            Piece.packed(box, reshaped.place(box) - start)
            for box in boxes.of_run(shape, start, start + boxes.volume(block))
        ]

    return pieces
