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

from ..runtime.calls import Calls
from ..runtime.engine import Work
from ..runtime.options import FixedOptions
from ..runtime.transfers import Exchange
from . import arrays, boxes
from .boxes import Box
from .ghosts import Route, open_sides, routes
from .layout import Layout, checked_layout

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
        with layout.runtime._calls as call, call.checking("Halo") as same:
            self.width = arrays.whole_number(width, "width", 1)
            if self.width > MAX_WIDTH:
                raise ValueError(f"width must be at most {MAX_WIDTH}, not {width}")
            self.dtype = dtype
            same.update(width=self.width, corners=bool(corners), dtype=self.dtype)
        self.shape = tuple(n + 2 * self.width for n in layout.local_shape)
        owned = tuple((self.width, self.width + n) for n in layout.local_shape)
        self.owned = boxes.slices(owned)
        self._routes = routes(layout, self.width, corners=bool(corners))
        self._boundary, self._interior = boxes.peel(owned, open_sides(layout, self.width))
        self._plans: dict[tuple[np.dtype, ...], _Plan] = {}
        self._warned = self._applying = False

    @property
    def dtype(self) -> Any:
        """What `allocate` gives by default. It can be assigned to."""
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self._dtype = arrays.number_dtype(dtype)

    def allocate(self, dtype: DTypeLike | None = None) -> np.ndarray:
        """A block of zeros with its ghosts. Not collective."""
        dtype = self.dtype if dtype is None else arrays.number_dtype(dtype)
        with self.layout.runtime._calls as call:
            return call.engine.zeros(self.shape, dtype)

    def exchange(self, *arrays: np.ndarray) -> None:
        """Fill the ghosts of these arrays, except for those beyond a physical edge. Collective."""
        self._check_idle()
        with self.layout.runtime._calls as call:
            plan = self._plan(call, "Halo.exchange", arrays)
            plan.arrays[:] = arrays
            call.engine.move(plan.exchange)
            plan.arrays.clear()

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
        with self.layout.runtime._calls as call:
            plan = self._plan(call, "Halo.apply", [src], check)
            plan.arrays[:] = [src]
            engine, interior = call.engine, work("interior", [self._interior])
            self._applying = True
            try:
                engine.start(plan.exchange, interior.cost)
                parts = engine.compute(interior)
                engine.finish(plan.exchange)
                parts += engine.compute(work("boundary", self._boundary))
            finally:
                self._applying = False
            plan.arrays.clear()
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
        return functools.reduce(_add, returned) if returned else None if results else 0

    def _check_idle(self) -> None:
        if self._applying:
            raise RuntimeError(
                "this Halo is in the middle of apply(), so its kernel cannot use it: exchange beforehand"
            )

    def _plan(
        self, call: Calls, name: str, blocks: Sequence[np.ndarray], check: Callable[[], None] | None = None
    ) -> _Plan:
        """The plan for arrays like these. The ranks compare notes only on the halo's first use."""
        with call.checking(name, agree=False if self._plans else None) as same:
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
        if dtypes not in self._plans:
            self._plans[dtypes] = _Plan(call, *self._routes, self.width, dtypes)
        return self._plans[dtypes]


class _Plan:
    """Buffers and persistent requests for arrays of given dtypes: one message to each neighbour."""

    def __init__(
        self, call: Calls, sends: list[Route], receives: list[Route], width: int, dtypes: Sequence[np.dtype]
    ) -> None:
        current: list[np.ndarray] = []
        self.arrays = current
        outgoing, packed = _buffers(sends, width, dtypes)
        incoming, unpacked = _buffers(receives, width, dtypes)

        def pack() -> None:
            for index, where, buffer in packed:
                buffer[...] = current[index][where]

        def unpack() -> None:
            for index, where, buffer in unpacked:
                current[index][where] = buffer

        self.exchange = Exchange(call.engine.network, outgoing, incoming)
        self.exchange.pack.append(pack)
        self.exchange.unpack.append(unpack)


def _buffers(ways: list[Route], width: int, dtypes: Sequence[np.dtype]) -> tuple[list[Any], list[Any]]:
    """A buffer for each rank, and its parts as (which array, where in that array, the part)."""
    messages, parts = [], []
    for rank in sorted({route.rank for route in ways}):
        items = [(index, route.box) for index in range(len(dtypes)) for route in ways if route.rank == rank]
        sizes = [boxes.volume(box) * dtypes[index].itemsize for index, box in items]
        buffer = np.empty(sum(sizes), np.uint8)
        messages.append((rank, buffer))
        for (index, box), raw in zip(items, np.split(buffer, np.cumsum(sizes)), strict=False):
            where = boxes.slices(boxes.shifted(box, [width] * len(box)))
            parts.append((index, where, raw.view(dtypes[index]).reshape(boxes.extents(box))))
    return messages, parts


@functools.lru_cache(maxsize=4096)
def _corners(region: tuple[Box, ...], part: int, parts: int) -> list[tuple[tuple[int, ...], ...]]:
    pieces = (boxes.cut(box, part, parts) for box in region)
    return [tuple(zip(*piece, strict=True)) for piece in pieces if boxes.volume(piece)]


def _add(a: Any, b: Any) -> Any:
    return tuple(map(operator.add, a, b)) if isinstance(a, tuple) else a + b
