"""`Layout`: which block of an array each rank owns."""

from __future__ import annotations

import copy
import itertools
import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..runtime.engine import span
from ..runtime.files import PathLike
from ..runtime.options import FixedOptions
from ..runtime.runtime import Runtime, runtime_or_default
from ..runtime.transfers import Exchange, Message
from . import arrays, boxes, npy
from .boxes import Box

MAX_POINTS = 2**56


class Layout(FixedOptions):
    """The block distribution of a 1-, 2- or 3-D array over a runtime's ranks. Collective.

    Parameters
    ----------
    shape : int or tuple of int
        The whole array's shape, in C order: ``(nz, ny, nx)``.
    procs : tuple of int, optional
        Ranks along each axis, numbered in C order. By default only axis 0 is split.
    blocks : tuple, optional
        For each axis, the lengths of its blocks, which may be zero; or None to leave that to ``procs``.
    periodic : bool or tuple of bool
        One flag, or one for each axis.
    runtime : Runtime, optional
        By default, a shared one on ``COMM_WORLD``.

    Attributes
    ----------
    shape, local_shape : tuple of int
    slices : tuple of slice
        ``whole[layout.slices]`` is this rank's block.
    periodic : tuple of bool
    runtime : Runtime

    Examples
    --------
    >>> layout = Layout((2, 3))
    >>> j, i = layout.indices()
    >>> layout.gather(10 * j + i)
    array([[ 0,  1,  2],
           [10, 11, 12]])
    """

    _FIXED = ("local_shape", "slices")

    def __init__(
        self,
        shape: int | Sequence[int],
        *,
        procs: int | Sequence[int] | None = None,
        blocks: Sequence[Any] | None = None,
        periodic: bool | Sequence[bool] = False,
        runtime: Runtime | None = None,
    ) -> None:
        runtime = runtime_or_default(runtime)
        with runtime._calls as call, call.checking("Layout") as same:
            shape = _checked_shape(shape)
            lengths = _block_lengths(shape, procs, blocks, runtime.size)
            flags = _checked_flags(periodic, len(shape))
            same.update(shape=shape, blocks=lengths, periodic=flags)
        ranges = [list(itertools.pairwise(itertools.accumulate(axis, initial=0))) for axis in lengths]
        self._adopt(runtime, shape, np.array(list(itertools.product(*ranges)), np.int64), flags)

    @classmethod
    def from_local(
        cls,
        start: int | Sequence[int],
        local_shape: int | Sequence[int],
        *,
        periodic: bool | Sequence[bool] = False,
        runtime: Runtime | None = None,
    ) -> Layout:
        """Adopt an existing decomposition, from each rank's first global index and shape. Collective.

        The blocks may come in any rank order, and need not form a grid, but must tile a box.
        """
        runtime = runtime_or_default(runtime)
        with runtime._calls as call:
            with call.checking("Layout.from_local", agree=True) as same:
                start = arrays.whole_numbers(start, "start")
                local_shape = arrays.whole_numbers(local_shape, "local_shape")
                if len(start) != len(local_shape):
                    raise ValueError(f"start {start} and local_shape {local_shape} must be equally long")
                _checked_shape([first + length for first, length in zip(start, local_shape, strict=True)])
                flags = _checked_flags(periodic, len(start))
                same.update(axes=len(start), periodic=flags)
            mine = np.array([start, np.add(start, local_shape)], np.int64).T.copy()
            table = np.empty((runtime.size, *mine.shape), np.int64)
            call.comm.Allgather(mine, table)
            filled = (table[..., 1] > table[..., 0]).all(axis=1)
            shape = tuple((table[filled] if filled.any() else table)[..., 1].max(axis=0).tolist())
            layout = cls.__new__(cls)
            layout._adopt(runtime, shape, table, flags)
            with call.checking("Layout.from_local", agree=True):
                layout._check_tiling()
        layout._made = True
        return layout

    def _adopt(self, runtime: Runtime, shape: tuple[int, ...], table: np.ndarray, flags: Sequence[bool]) -> None:
        self._made = False  # this may be a copy of a finished layout
        self.runtime = runtime
        self.shape = shape
        self.periodic = tuple(flags)
        self._table = table
        """Every rank's box: (rank, axis, start or stop)."""
        self._routes: dict[Any, Any] = {}
        """What ``ghosts.routes`` has found."""
        self._box = self._box_of(runtime.rank)
        self.local_shape = boxes.extents(self._box)
        self.slices = boxes.slices(self._box)

    def _check_tiling(self) -> None:
        for rank, common in self._owners(self._box):
            if rank != self.runtime.rank:
                raise ValueError(f"this block and rank {rank}'s overlap in {common}: check start and local_shape")
        covered = sum(map(math.prod, np.diff(self._table)[..., 0].tolist()))
        if covered != math.prod(self.shape):
            raise ValueError(
                f"the blocks hold {covered} points, which leaves a gap in a box of shape {self.shape}: "
                "check start, which counts from 0, and local_shape"
            )

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def __repr__(self) -> str:
        return f"<Layout of {self.shape} on {self.runtime.size} rank(s), with {self._box} here>"

    def indices(self) -> tuple[np.ndarray, ...]:
        """The global indexes of this rank's block, as an open grid that broadcasts. Not collective."""
        return np.ix_(*(np.arange(*pair) for pair in self._box))

    def scatter(self, whole: ArrayLike | None, root: int = 0) -> np.ndarray:
        """This rank's block of an array that ``root`` holds; other ranks may pass None. Collective."""
        with self.runtime._calls as call:
            with call.checking("Layout.scatter") as same:
                same["root"] = self._checked_root(root)
                if call.rank == root:
                    array = arrays.numeric(whole, "whole")
                    if array.shape != self.shape:
                        raise ValueError(f"whole has shape {array.shape}, but must have {self.shape}")
                    array = array.astype(array.dtype.newbyteorder("="), copy=False)
            block = np.empty(self.local_shape, call.comm.bcast(array.dtype if call.rank == root else None, root))
            sends = self._blocks_of(array) if call.rank == root else []
            call.engine.move(Exchange(call.engine.network, sends, [(root, block)]))
        return block

    def gather(self, block: ArrayLike, root: int = 0) -> np.ndarray | None:
        """The whole array on ``root``, and None on other ranks. Collective."""
        with self.runtime._calls as call:
            with call.checking("Layout.gather") as same:
                same["root"] = self._checked_root(root)
                array = arrays.block(block, "block", self.local_shape)
            array = self._in_common_dtype(array)
            whole = np.empty(self.shape, array.dtype) if call.rank == root else None
            receives = [] if whole is None else self._blocks_of(whole)
            call.engine.move(Exchange(call.engine.network, [(root, array)], receives))
        return whole

    def save(self, path: PathLike, block: ArrayLike) -> None:
        """Write the whole array to one ``.npy`` file, through MPI-IO. Collective.

        The file is replaced whole or not at all, and its name is used as given.
        """
        with self.runtime._calls as call:
            with call.checking("Layout.save") as same:
                same["path"] = npy.checked_path(path)
                array = arrays.block(block, "block", self.local_shape)
            npy.save(call, path, self._in_common_dtype(array), self.shape, self._table)

    def load(self, path: PathLike, *, dtype: DTypeLike | None = None, offset: int = 0) -> np.ndarray:
        """Read this rank's block of a ``.npy`` file, whatever ranks wrote it. Collective.

        With a ``dtype``, the file is raw binary in C order instead, and starts after ``offset`` bytes.
        """
        with self.runtime._calls as call:
            return npy.load(call, path, dtype, offset, self.shape, self._table)

    @property
    def _identity(self) -> str:
        """Equal on ranks that hold the same layout."""
        return f"{self.shape} in blocks {zlib.crc32(self._table.tobytes()):08x}"

    @property
    def _largest_block(self) -> int:
        return boxes.largest(self._table)

    def _with_periodic(self, flags: Sequence[bool]) -> Layout:
        other = copy.copy(self)
        other._made = False
        other.periodic = tuple(flags)
        return other

    def _with_table(self, shape: tuple[int, ...], table: np.ndarray) -> Layout:
        other = copy.copy(self)
        other._adopt(self.runtime, shape, table, self.periodic)
        return other

    def _merged(self, axis: int, edges: np.ndarray) -> Layout:
        """With the points from each of ``edges`` to the next as one. No such run may cross ranks."""
        table = self._table.copy()
        table[:, axis] = np.searchsorted(edges, table[:, axis]).clip(max=len(edges) - 1)
        return self._with_table((*self.shape[:axis], len(edges) - 1, *self.shape[axis + 1 :]), table)

    def _box_of(self, rank: int) -> Box:
        return boxes.as_box(self._table[rank])

    def _owners(self, box: Box) -> list[tuple[int, Box]]:
        """Each rank that owns a part of this box, with that part."""
        starts, stops = np.array(box).T
        meets = (np.maximum(self._table[..., 0], starts) < np.minimum(self._table[..., 1], stops)).all(axis=1)
        return [(rank, boxes.intersect(box, self._box_of(rank))) for rank in np.flatnonzero(meets).tolist()]

    def _local(self, box: Box) -> Box:
        """A box of global indexes, counted from this rank's first point."""
        return boxes.shifted(box, (-start for start, _ in self._box))

    def _blocks_of(self, whole: np.ndarray) -> list[Message]:
        return [(rank, whole[boxes.slices(self._box_of(rank))]) for rank in range(self.runtime.size)]

    def _in_common_dtype(self, array: np.ndarray) -> np.ndarray:
        dtypes = self.runtime.comm.allgather((array.dtype, array.size))
        dtype = np.result_type(*({dtype for dtype, size in dtypes if size} or {dtypes[0][0]}))
        return np.require(array, dtype.newbyteorder("="), "C") if array.size else np.empty(array.shape, dtype)

    def _checked_root(self, root: int) -> int:
        if arrays.whole_number(root, "root") >= self.runtime.size:
            raise ValueError(f"root must be a rank below {self.runtime.size}, not {root}")
        return int(root)


def checked_layout(layout: object, name: str = "layout") -> Layout:
    if not isinstance(layout, Layout):
        raise TypeError(f"{name} must be a Layout, not {type(layout).__name__}")
    return layout


def _checked_shape(shape: Any) -> tuple[int, ...]:
    checked = arrays.whole_numbers(shape, "shape")
    if not 1 <= len(checked) <= 3:
        raise ValueError(f"shape must have 1, 2 or 3 axes, not {len(checked)}")
    if math.prod(n or 1 for n in checked) > MAX_POINTS:
        raise ValueError(f"shape {checked} has more than 2**56 points")
    return checked


def _checked_flags(periodic: Any, ndim: int) -> tuple[bool, ...]:
    flags = arrays.per_axis(periodic, "periodic", ndim)
    if not all(isinstance(flag, int | np.integer | np.bool_) and flag in (0, 1) for flag in flags):
        raise TypeError(f"periodic must be True or False, or one of those for each axis, not {periodic!r}")
    return tuple(map(bool, flags))


def _block_lengths(shape: tuple[int, ...], procs: Any, blocks: Any, size: int) -> list[tuple[int, ...]]:
    ndim = len(shape)
    if blocks is None:
        blocks = [None] * ndim
    elif ndim == 1 and np.iterable(blocks) and all(np.isscalar(length) for length in blocks):
        blocks = [blocks]
    given = [None if b is None else arrays.whole_numbers(b, "blocks") for b in arrays.per_axis(blocks, "blocks", ndim)]
    if procs is None:
        counts = [1 if lengths is None else len(lengths) for lengths in given]
        if given[0] is None:
            counts[0] = max(size // max(math.prod(counts), 1), 1)
    else:
        counts = list(arrays.whole_numbers(procs, "procs", 1))
        if len(counts) != ndim:
            raise ValueError(f"procs must have one entry for each of the {ndim} axes, not {procs!r}")
    if math.prod(counts) != size:
        source = "blocks" if procs is None else "procs"
        raise ValueError(f"{source} makes a grid of {tuple(counts)} ranks, but there are {size}")
    for axis, (length, count, lengths) in enumerate(zip(shape, counts, given, strict=True)):
        if lengths is not None and (len(lengths) != count or sum(lengths) != length):
            raise ValueError(f"blocks[{axis}] must be {count} lengths that add up to {length}, not {lengths}")
    return [
        lengths or boxes.extents(tuple(span(length, part, count) for part in range(count)))
        for length, count, lengths in zip(shape, counts, given, strict=True)
    ]
