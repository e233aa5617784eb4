"""The two ways to a transform: the six steps on the length itself, or Bluestein's on a longer one."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..layout.layout import Layout
from ..runtime.engine import Engine
from ..runtime.runtime import context_of
from ..runtime.work import OverRange
from .panels import Panels
from .plans import Planner
from .shelves import Shelves
from .six_step import SixStep, unit_roots

SHORT = 256
"""Up to this length, any factors will do."""


def factors(n: int) -> tuple[int, int] | None:
    """The two factors of n that are nearest to each other, if they are near enough for rows to stay short."""
    root = math.isqrt(n)
    candidates = np.arange(root, 0 if n <= SHORT else max(root // 16, 1), -1)
    heights = candidates[n % candidates == 0]
    return (int(heights[0]), n // int(heights[0])) if len(heights) else None


def _smooth(least: int) -> int:
    """The smallest product of twos, threes and fives from ``least`` on."""
    odd = (3**a * 5**b for a in range(least.bit_length()) for b in range(least.bit_length() // 2 + 1))
    return min(m << (-(-least // m) - 1).bit_length() for m in odd)


def _plain(array: np.ndarray) -> np.ndarray:
    """A contiguous array as real numbers. Kernels run both ways, so they want even their input writable."""
    if not array.flags.writeable:
        array = array.copy()
    return array.view(np.finfo(array.dtype).dtype)


def _natural_target(layout: Layout, dtype: np.dtype) -> Layout:
    return layout if dtype.kind == "c" else Layout(layout.shape[0] // 2 + 1, runtime=layout.runtime)


class Direct:
    """The six steps, or without step 6 if the spectrum is to stay ``transposed``."""

    def __init__(
        self,
        layout: Layout,
        shape: tuple[int, int],
        dtype: np.dtype,
        planner: Planner,
        tuning: dict[str, int],
        transposed: bool,
    ) -> None:
        self._steps = steps = SixStep(layout.runtime, shape, dtype, planner, tuning)
        self.shape = shape
        self._vector = steps.vector_panels(layout)
        if transposed:
            blocks = np.diff(steps.row_edges) * shape[1]
            self.target = Layout(int(blocks.sum()), blocks=[blocks], runtime=layout.runtime)
        else:
            self.target = _natural_target(layout, dtype)
        self._spectrum = None if transposed else steps.spectrum_panels(self.target)

    def indexes(self) -> np.ndarray:
        """The k of each entry of this rank's spectrum."""
        (place,), (height, width) = self.target.indices(), self.shape
        return place if self._spectrum else place // width + place % width * height

    def forward(self, x: np.ndarray, out: np.ndarray, scale: float, destroy: bool) -> None:
        steps = self._steps
        filled, emptied = self._shelves(x, out, destroy)
        steps.columns_forward(_plain(x), self._vector, filled, scale)
        emptied.take_over(filled)
        if self._spectrum:
            steps.rows_forward(_plain(out), self._spectrum, emptied)
        else:
            rows = out.reshape(-1, self.shape[1])
            steps.rows_in_place(emptied, lambda tile, at: np.copyto(rows[at], tile), before=True, after=False)

    def inverse(self, spectrum: np.ndarray, out: np.ndarray, scale: float, destroy: bool) -> None:
        steps = self._steps
        filled, emptied = self._shelves(spectrum, out, destroy)
        if self._spectrum:
            steps.rows_backward(_plain(spectrum), self._spectrum, filled)
        else:
            rows = spectrum.reshape(-1, self.shape[1])
            steps.rows_in_place(filled, lambda tile, at: np.copyto(tile, rows[at]), before=False, after=True)
        emptied.take_over(filled)
        steps.columns_backward(_plain(out), self._vector, emptied, scale)

    def _shelves(self, source: np.ndarray, out: np.ndarray, destroy: bool) -> tuple[Shelves, Shelves]:
        """What the first pass fills, and what the second one empties.

        Both are the plan's own, a third vector, unless the source may be destroyed. Then the first pass fills
        ``out``, and that is moved to the source, which the pass has finished with.
        """
        if not destroy:
            return self._steps.shelves, self._steps.shelves
        rooms = _plain(out), _plain(source)
        filled, emptied = (self._steps.shelves_in(room[: min(map(len, rooms))]) for room in rooms)
        return filled, emptied


class Bluestein:
    """A transform of any length, as a convolution: j k = (j^2 + k^2 - (k - j)^2) / 2.

    The convolution is cyclic over a longer, smooth length. Its spectrum stays transposed, and the zeros that pad the
    vector never travel. The inverse is the adjoint, and so needs the same spectrum.
    """

    def __init__(self, layout: Layout, dtype: np.dtype, planner: Planner, tuning: dict[str, int]) -> None:
        runtime, (n,) = layout.runtime, layout.shape
        self._engine, self._real, self._n = context_of(runtime).engine, dtype.kind == "f", n
        self.target = target = _natural_target(layout, dtype)
        waves = np.result_type(dtype, np.complex64)
        least = n + target.shape[0] - 1
        height = _smooth(math.isqrt(least - 1) + 1)
        self.shape = height, _smooth(-(-least // height))
        self._steps = steps = SixStep(runtime, self.shape, waves, planner, tuning)

        def chirp(own: slice, index: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
            values = np.empty(own.stop - own.start, waves)
            for start in range(0, len(values), 2**16):  # in pieces, as the temporaries are many
                j = index(np.arange(own.start + start, min(own.start + start + 2**16, own.stop)))
                # j^2 modulo 2n. The products may wrap around 2^64, but their difference is small and so exact.
                square = (j * j - (j * (j / (2 * n))).astype(np.int64) * (2 * n)) % (2 * n)
                values[start : start + len(j)] = unit_roots(square, 2 * n)
            return values

        length = math.prod(self.shape)
        whole = Layout(length, runtime=runtime)
        kernel = chirp(whole.slices[0], lambda j: np.where(j < target.shape[0], j, length - j))
        steps.columns_forward(
            _plain(np.conj(kernel, out=kernel)), steps.vector_panels(whole), steps.shelves, 1 / length
        )
        del kernel
        self._filter = np.empty((np.diff(steps.row_edges)[runtime.rank], self.shape[1]), waves)
        steps.rows_in_place(steps.shelves, lambda tile, at: np.copyto(self._filter[at], tile), before=True, after=False)
        self._ends = [(steps.vector_panels(layout), chirp(layout.slices[0]))]
        self._ends += [(steps.vector_panels(target), chirp(target.slices[0]))] if self._real else self._ends

    def indexes(self) -> np.ndarray:
        return self.target.indices()[0]

    def forward(self, x: np.ndarray, out: np.ndarray, scale: float, destroy: bool) -> None:
        (source, before), (target, after) = self._ends
        work = np.empty_like(before) if self._real else out
        _elementwise(self._engine, np.multiply, x, before, work)
        self._convolve(work, source, out, target, scale)
        _elementwise(self._engine, np.multiply, out, after, out)

    def inverse(self, spectrum: np.ndarray, out: np.ndarray, scale: float, destroy: bool) -> None:
        (target, after), (source, before) = self._ends
        work = np.empty_like(before) if self._real else out
        result = np.empty_like(after) if self._real else out
        _elementwise(self._engine, lambda a, b, c: np.multiply(a, b.conj(), c), spectrum, before, work)
        if self._real:  # each frequency stands for its negative too, except for 0 and n / 2
            scale *= 2
            for k in {0, self._n / 2}:
                if k % 1 == 0 and self.target.slices[0].start <= k < self.target.slices[0].stop:
                    at = int(k) - self.target.slices[0].start
                    work[at] = spectrum[at].real / 2 * before[at].conj()
        self._convolve(work, source, result, target, scale, adjoint=True)
        part = np.real if self._real else np.asarray
        _elementwise(self._engine, lambda a, b, c: np.copyto(c, part(a * b.conj())), result, after, out)

    def _convolve(
        self, x: np.ndarray, source: Panels, out: np.ndarray, target: Panels, scale: float, *, adjoint: bool = False
    ) -> None:
        def multiply(tile: np.ndarray, at: slice) -> None:
            with np.errstate(all="ignore"):  # a transform passes non-finite data on
                tile *= self._filter[at].conj() if adjoint else self._filter[at]

        steps = self._steps
        steps.columns_forward(_plain(x), source, steps.shelves, scale)
        steps.rows_in_place(steps.shelves, multiply, before=True, after=True)
        steps.columns_backward(_plain(out), target, steps.shelves, 1.0)


def _elementwise(engine: Engine, function: Callable[..., Any], *vectors: np.ndarray) -> None:
    """Call a function on matching pieces of vectors, small enough for its temporaries to stay in cache."""

    def run(first: int, last: int) -> None:
        with np.errstate(all="ignore"):
            for start in range(first, last, 2**14):
                function(*(vector[start : min(start + 2**14, last)] for vector in vectors))

    engine.compute(OverRange("chirp", run, (), len(vectors[0]), cost_each=2))
