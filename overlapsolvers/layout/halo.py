"""`Halo`: ghost cells for the user's own kernels."""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from numpy.typing import DTypeLike

from .. import boxes, checks
from ..boxes import Box
from ..options import FixedOptions
from ..runtime.context import Context
from ..runtime.runtime import context_of
from ..runtime.work import Work
from .ghosted import GhostedField, GhostExchange
from .layout import Layout, checked_layout, partition_of

MAX_WIDTH = 64


class Halo(FixedOptions):
    """Ghost cells around each rank's block, and their exchange under the overlap model. Collective.

    Parameters
    ----------
    layout : Layout
    width : int
        Ghost cells on every side, up to 64. Blocks may be thinner than this.
    corners : bool
        Whether to fill edge and corner ghosts too, and not only faces.
    dtype : dtype
        What `allocate` gives by default. Arrays of any numeric dtype can be exchanged.

    Attributes
    ----------
    shape : tuple of int
        The shape of a block with its ghosts.
    owned : tuple of slice
        ``array[halo.owned]`` is the block without them.

    Examples
    --------
    >>> halo = Halo(Layout(4, periodic=True))
    >>> u = halo.allocate()
    >>> u[halo.owned] = [0, 1, 2, 3]
    >>> halo.exchange(u)
    >>> u
    array([3., 0., 1., 2., 3., 0.])
    """

    _FIXED = ("shape", "owned")

    def __init__(self, layout: Layout, width: int = 1, *, corners: bool = False, dtype: DTypeLike = float) -> None:
        self.layout = checked_layout(layout)
        with context_of(layout.runtime) as context, context.checking("Halo") as same:
            self.width = checks.whole_number(width, "width", 1)
            if self.width > MAX_WIDTH:
                raise ValueError(f"width must be at most {MAX_WIDTH}, not {width}")
            self.dtype = dtype
            same.update(width=self.width, corners=bool(corners), dtype=self.dtype)
        self._field = GhostedField(partition_of(layout), [self.width] * layout.ndim, corners=bool(corners))
        self.shape = self._field.shape
        self.owned = boxes.slices(self._field.owned)
        self._exchanges: dict[tuple[np.dtype, ...], GhostExchange] = {}
        self._warned = self._applying = False

    @property
    def dtype(self) -> Any:
        """What `allocate` gives by default. It can be assigned to."""
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self._dtype = checks.number_dtype(dtype)

    def allocate(self, dtype: DTypeLike | None = None) -> np.ndarray:
        """A block of zeros with its ghosts. Not collective."""
        dtype = self.dtype if dtype is None else checks.number_dtype(dtype)
        with context_of(self.layout.runtime) as context:
            return context.engine.zeros(self.shape, dtype)

    def exchange(self, *arrays: np.ndarray) -> None:
        """Fill the ghosts of these arrays, except for those beyond a physical edge. Collective."""
        self._check_idle()
        with context_of(self.layout.runtime) as context:
            exchange = self._exchange_of(context, "Halo.exchange", arrays)
            context.engine.move(exchange)
            exchange.arrays.clear()

    def apply(self, kernel: Callable[..., Any], src: np.ndarray, dst: Any, *args: Any) -> Any:
        """Exchange the ghosts of ``src`` while a kernel works on the points that need none. Collective.

        ``kernel(src, dst, lo, hi, *args)`` is called from several threads, on disjoint boxes that cover
        the block. ``lo`` and ``hi`` are tuples: a box is ``range(lo[a], hi[a])`` along axis ``a``, in the
        indexes of the array with its ghosts. Compile the kernel with ``numba.njit(nogil=True)``.

        Returns the sum of what the kernel returned on this rank: None if it returns nothing, and 0 on a
        rank that owns nothing.
        """

        def check() -> None:
            if not callable(kernel):
                raise TypeError(f"kernel must be a function, not {type(kernel).__name__}")
            if not isinstance(dst, np.ndarray):
                return
            if dst.ndim == src.ndim and (dst.shape != self.shape or not dst.flags.writeable):
                raise ValueError(f"dst must be writable, and have ghosts like src: shape {self.shape}, not {dst.shape}")
            if np.may_share_memory(src, dst) and np.shares_memory(src, dst):
                raise ValueError("src and dst overlap, so the result would depend on the threads: use two arrays")

        def work(name: str, region: Sequence[Box]) -> Work:
            def run(part: int, parts: int, slot: int) -> list[Any]:
                return [kernel(src, dst, lo, hi, *args) for lo, hi in _corners(tuple(region), part, parts)]

            return Work(name, run, 2 * boxes.volume(*region))

        self._check_idle()
        with context_of(self.layout.runtime) as context:
            exchange = self._exchange_of(context, "Halo.apply", [src], check)
            interior = work("interior", [self._field.interior])
            boundary = work("boundary", self._field.boundary)
            self._applying = True
            try:
                parts = context.engine.overlap(exchange, interior, boundary)
            finally:
                self._applying = False
            exchange.arrays.clear()
        holds_the_gil = not getattr(kernel, "targetoptions", {}).get("nogil")
        if holds_the_gil and not self._warned and not numba.config.DISABLE_JIT:
            self._warned = True
            warnings.warn(
                "this kernel holds the GIL, so nothing can run beside it: compile it with numba.njit(nogil=True)",
                RuntimeWarning,
                stacklevel=2,
            )
        results = [result for part in parts for result in part]
        returned = [result for result in results if result is not None]
        if returned:
            return functools.reduce(_add, returned)
        return None if results else 0

    def _check_idle(self) -> None:
        if self._applying:
            raise RuntimeError(
                "this Halo is in the middle of apply(), so its kernel cannot use it: exchange beforehand"
            )

    def _exchange_of(
        self, context: Context, name: str, blocks: Sequence[np.ndarray], check: Callable[[], None] | None = None
    ) -> GhostExchange:
        """The exchange, set to these arrays. The ranks compare notes only on the halo's first use."""
        with context.checking(name, agree=False if self._exchanges else None) as same:
            for block in blocks:
                if not isinstance(block, np.ndarray) or block.dtype.kind not in "biufc":
                    raise TypeError(f"expected an array of numbers from allocate(), not {type(block).__name__}")
                if block.shape != self.shape:
                    raise ValueError(
                        f"an array has shape {block.shape}, but with its ghosts must have {self.shape}: "
                        "make it with allocate()"
                    )
                if not block.flags.writeable:
                    raise ValueError("an array is read-only, so its ghosts cannot be filled")
            if check:
                check()
            dtypes = same["dtypes"] = tuple(b.dtype if b.dtype.isnative else b.dtype.newbyteorder() for b in blocks)
        if dtypes not in self._exchanges:
            self._exchanges[dtypes] = self._field.exchange(*blocks, fixed=False)
        self._exchanges[dtypes].arrays[:] = blocks
        return self._exchanges[dtypes]


@functools.lru_cache(maxsize=4096)
def _corners(region: tuple[Box, ...], part: int, parts: int) -> list[tuple[tuple[int, ...], ...]]:
    pieces = (boxes.cut(box, part, parts) for box in region)
    return [tuple(zip(*piece, strict=True)) for piece in pieces if boxes.volume(piece)]


def _add(a: Any, b: Any) -> Any:
    return tuple(map(operator.add, a, b)) if isinstance(a, tuple) else a + b
