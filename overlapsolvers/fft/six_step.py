"""The six-step FFT, in two passes over memory. Its plain twin is ``textbook/six_step.py``.

A vector of n = height x width points is a matrix in C order. With j = r width + c, k = p + q height and
w(m) = exp(-2 pi i / m), its transform is::

    X[k] = sum over c of  w(width)^(q c)  w(n)^(p c)  sum over r of  w(height)^(p r)  x[j]

1. Transpose, so that a rank has whole columns c.
2. Transform each column, from r to p.
3. Multiply by the twiddle factors w(n)^(p c).
4. Transpose, so that a rank has whole rows p.
5. Transform each row, from c to q.
6. Transpose, into the order of k.

The first pass is steps 1 to 4, and the second is steps 5 and 6. The inverse takes the same steps backwards. For a real
vector, only the rows up to p = height / 2 are kept: the others follow from X[n - k] = conj(X[k]).

Each pass is a pipeline of *chunks*, so that one chunk is computed while others travel. In a chunk, each rank works on
one *panel*: a few whole *lines*, which are columns in the first pass and rows in the second. A thread copies a *tile*
of still fewer lines so that each is contiguous, transforms it, and copies it back while it is in cache. So a transpose
has two parts: messages between the ranks (``panels.py``, ``row_buffer.py``), and a copy to or from a tile
(``kernels.py``).

Arrays here are real: a complex one comes with each number's two parts side by side.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from ..boxes import span
from ..layout.layout import Layout, partition_of
from ..runtime.engine import Chunk, Engine
from ..runtime.runtime import Runtime, context_of
from ..runtime.work import Work
from . import kernels
from .kernels import TO_PANEL, TO_TILE, TWIDDLE_SPLIT
from .panels import BufferPool, Panels, ceil_divide
from .plans import Planner
from .row_buffer import RowBuffer

TILE_BYTES = 2**17
"""The size that a tile aims for, so that it stays in cache."""

MIN_PANEL_BYTES = 2**19
MAX_PANEL_BYTES = 5 * 2**18
"""The limits of a panel, for each thread. Between them, a panel is a small share of a block."""

_MAX_TILE_LINES = 256
_CACHE_LINE = 64  # bytes

# The names of the pool's panel buffers. Only a real transform needs the second.
_MAIN = "main"
_SECOND = "second"


def unit_roots(powers: np.ndarray, n: int) -> np.ndarray:
    """exp(-2 pi i powers / n) to the last bit or so: whole right angles are taken out first, in exact integers."""
    right_angles = (8 * powers + n) // (2 * n)  # 4 powers / n, rounded to the nearest integer
    rest = (4 * powers - right_angles * n) * (np.pi / (2 * n))
    powers_of_minus_i = np.array([1, -1j, -1, 1j])
    return (np.cos(rest) - 1j * np.sin(rest)) * powers_of_minus_i[right_angles % 4]


def _root_tables(n: int) -> np.ndarray:
    """The two rows of about sqrt(n) roots of unity, from which `kernels.compute_twiddles` makes all n."""
    size = 2 ** math.ceil(math.log2(n) / 2)
    m = np.arange(size)
    return unit_roots(np.stack([m, m * size]) % n, n)


def _pitch(length: int, dtype: np.dtype) -> int:
    """A tile's line, padded to an odd number of cache lines, or else the lines might all fall in one cache set."""
    cache_lines = ceil_divide(length * dtype.itemsize, _CACHE_LINE)
    if cache_lines % 2 == 0:
        cache_lines += 1
    return cache_lines * _CACHE_LINE // dtype.itemsize


class Tile:
    """One thread's buffers and FFTW plans for ``count`` lines of ``length`` numbers. Not collective.

    Attributes
    ----------
    signal, spectrum : ndarray
        The lines before and after their transform, as padded rows of reals, for the kernels. They may be one array.
    complex_spectrum : ndarray
        A view of ``spectrum`` as complex numbers, without the padding.
    forward, backward : callable
        They transform ``signal`` into ``spectrum``, and back.
    twiddles, no_twiddles : ndarray
        The table that `kernels.compute_twiddles` fills, and an empty one for a plain `kernels.transpose`.
    """

    def __init__(self, engine: Engine, planner: Planner, count: int, length: int, dtype: np.dtype) -> None:
        real_dtype = np.finfo(dtype).dtype
        complex_dtype = np.result_type(dtype, np.complex64)
        is_complex = dtype == complex_dtype
        frequencies = length if is_complex else length // 2 + 1

        signal = engine.zeros((count, _pitch(length, dtype)), dtype)
        if is_complex and signal.nbytes > 1.5 * TILE_BYTES:
            spectrum = signal  # in place is a little slower, unless it is what keeps the tile in cache
        else:
            spectrum = engine.zeros((count, _pitch(frequencies, complex_dtype)), complex_dtype)
        self.signal = signal.view(real_dtype)
        self.spectrum = spectrum.view(real_dtype)
        self.complex_spectrum = spectrum[:, :frequencies]
        self.forward, self.backward = planner.pair(signal[:, :length], self.complex_spectrum)

        fine_and_coarse = TWIDDLE_SPLIT + ceil_divide(frequencies, TWIDDLE_SPLIT)
        self.twiddles = engine.zeros((fine_and_coarse, 2 * count), real_dtype)
        self.no_twiddles = self.twiddles[:0]


class _Lines:
    """How ``count`` columns, or rows, are shared among ranks, panels and tiles.

    Rank i has the lines from ``edges[i]`` up to ``edges[i + 1]``. A tile has a multiple of ``lanes`` lines, which is
    how many numbers a kernel's vector holds. ``tuning["tile"]`` takes the place of ``tile_bytes``.
    """

    def __init__(
        self,
        count: int,
        *,
        line_bytes: int,
        lanes: int,
        ranks: int,
        tile_bytes: int,
        panel_bytes: int,
        tuning: dict[str, int],
    ) -> None:
        self.edges = np.array([span(count, rank, ranks)[0] for rank in range(ranks + 1)])
        largest_share = int(self.edges[1])  # rank 0's

        wanted = tuning.get("tile", max(tile_bytes // line_bytes, 1))
        self.per_tile = lanes * ceil_divide(min(wanted, largest_share, _MAX_TILE_LINES), lanes)

        tiles = panel_bytes // (line_bytes * self.per_tile)
        if tiles % 2 == 0:
            tiles += 1  # an odd number, for the same reason as in `_pitch`
        self.per_panel = min(tiles, largest_share) * self.per_tile
        self.chunks = ceil_divide(largest_share, self.per_panel)

    def of_chunk(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """For every rank, the start and the stop of its lines in chunk ``n``. They are equal once it has run out."""
        starts = self.edges[:-1]
        stops = self.edges[1:]
        first = np.minimum(starts + n * self.per_panel, stops)
        last = np.minimum(first + self.per_panel, stops)
        return first, last


class SixStep:
    """The plans and buffers for one length, and the two passes in each direction. The constructor is collective.

    Attributes
    ----------
    shape : tuple of int
        The matrix's height and width.
    row_edges : ndarray
        After step 4, rank i has the rows from ``row_edges[i]`` up to ``row_edges[i + 1]``.
    """

    def __init__(
        self, runtime: Runtime, shape: tuple[int, int], dtype: np.dtype, planner: Planner, tuning: dict[str, int]
    ) -> None:
        context = context_of(runtime)
        self._engine = engine = context.engine
        self.shape = shape
        height, width = shape
        self._is_real = dtype.kind == "f"
        self._real_dtype = np.finfo(dtype).dtype
        complex_dtype = np.result_type(dtype, np.complex64)
        kept_rows = height // 2 + 1 if self._is_real else height

        # The sizes of panels and tiles, which must be the same on all ranks.
        threads = max(runtime.comm.allgather(runtime.threads))
        block_bytes = kept_rows * width * complex_dtype.itemsize // runtime.size
        bytes_per_thread = min(max(block_bytes // 32, MIN_PANEL_BYTES), MAX_PANEL_BYTES)
        # By default, a panel is also large enough for a message of 64 KiB from each rank.
        panel_bytes = tuning.get("chunk", max(threads * bytes_per_thread, runtime.size * 2**16))
        tile_bytes = TILE_BYTES * min(threads, 2)  # larger, as threads need the GIL between a tile's steps
        share = functools.partial(
            _Lines, ranks=runtime.size, tile_bytes=tile_bytes, panel_bytes=panel_bytes, tuning=tuning
        )
        self._columns = share(width, line_bytes=height * dtype.itemsize, lanes=8 if self._is_real else 4)
        self._rows = share(kept_rows, line_bytes=width * complex_dtype.itemsize, lanes=4)
        self.row_edges = self._rows.edges
        self._first_row = int(self.row_edges[runtime.rank])
        self._row_count = int(self.row_edges[runtime.rank + 1]) - self._first_row
        # The work that a chunk's messages can hide behind, which is that of another chunk.
        self._chunk_cost = 8 * self._columns.per_panel * height if self._columns.chunks > 1 else 0

        def make_tiles() -> tuple[list[Tile], list[Tile]]:
            slots = range(engine.slots)
            for_columns = [Tile(engine, planner, self._columns.per_tile, height, dtype) for _ in slots]
            for_rows = [Tile(engine, planner, self._rows.per_tile, width, complex_dtype) for _ in slots]
            return for_columns, for_rows

        self._column_tiles, self._row_tiles = planner.plan(context, make_tiles)
        self._roots = _root_tables(height * width)

        # Each chunk's panel after step 3. A complex panel is transformed in place, and a real one changes its shape.
        self._pool = BufferPool(self._real_dtype)
        self._twiddled_panels: list[np.ndarray] = []
        for n in range(self._columns.chunks):
            first, last = self._columns.of_chunk(n)
            reals_across = 2 * int(last[runtime.rank] - first[runtime.rank])
            buffer = self._pool.buffer(_SECOND if self._is_real else _MAIN, n, kept_rows * reals_across)
            self._twiddled_panels.append(buffer.reshape(kept_rows, reals_across))

    @functools.cached_property
    def row_buffer(self) -> RowBuffer:
        """The plan's own buffer for step 4. It is made at first use: a caller who always overwrites never needs it."""
        return self.row_buffer_in(np.empty(2 * self.shape[1] * self._row_count, self._real_dtype))

    def row_buffer_in(self, storage: np.ndarray) -> RowBuffer:
        """A buffer for step 4 that uses the memory of ``storage``, as far as it goes. Not collective."""
        return RowBuffer(self._engine, self._twiddled_panels, self._columns.of_chunk, self.row_edges, storage)

    def vector_panels(self, layout: Layout) -> Panels:
        """The panels and messages of step 1, for a vector in this layout. Not collective."""
        reals_each = 1 if self._is_real else 2
        columns = self._columns
        return Panels(partition_of(layout), self.shape, reals_each, columns.of_chunk, columns.chunks, self._pool, _MAIN)

    def spectrum_panels(self, layout: Layout) -> list[Panels]:
        """The panels and messages of step 6, for a spectrum in this layout. Not collective.

        In the order of k, the spectrum is the transposed matrix, whose columns are the rows p. A real transform has
        a second set of panels, for the mirror images of its rows: the columns height - p.
        """
        height, width = self.shape
        rows = self._rows
        partition = partition_of(layout)
        transposed_shape = (width // 2 + 1 if self._is_real else width, height)

        def mirror_images(n: int) -> tuple[np.ndarray, np.ndarray]:
            first, last = rows.of_chunk(n)
            # Leave out rows 0 and height / 2, which are their own images.
            first = np.clip(first, 1, (height + 1) // 2)
            last = np.clip(last, 1, (height + 1) // 2)
            return height + 1 - last, height + 1 - first

        panel_sets = [Panels(partition, transposed_shape, 2, rows.of_chunk, rows.chunks, self._pool, _MAIN)]
        if self._is_real:
            panel_sets.append(Panels(partition, transposed_shape, 2, mirror_images, rows.chunks, self._pool, _SECOND))
        return panel_sets

    # In the passes, each ``yield`` starts exchanges, and lets other chunks compute until they are done.

    def columns_forward(self, x: np.ndarray, panels: Panels, rows: RowBuffer, scale: float) -> None:
        """Steps 1 to 4, from this rank's block ``x`` into ``rows``, times ``scale``. Collective."""
        compute = self._engine.compute

        def chunk(n: int) -> Chunk:
            compute(panels.pack(x, n))  # 1
            yield [panels.chunks[n].to_panels]  # 1
            compute(self._transform_columns(panels, n, scale, inverse=False))  # 2, 3
            rows.copy_from_panel(n)  # 4
            yield [rows.to_rows[n]]  # 4

        self._engine.pipeline(map(chunk, range(self._columns.chunks)), self._chunk_cost)

    def rows_forward(self, spectrum: np.ndarray, panel_sets: list[Panels], rows: RowBuffer) -> None:
        """Steps 5 and 6, from ``rows`` into this rank's block of the spectrum. Collective."""
        compute = self._engine.compute

        def chunk(n: int) -> Chunk:
            compute(self._transform_rows(panel_sets, n, rows, inverse=False))  # 5
            yield [panels.chunks[n].to_blocks for panels in panel_sets]  # 6
            for panels in panel_sets:
                compute(panels.unpack(spectrum, n))  # 6

        self._engine.pipeline(map(chunk, range(self._rows.chunks)), self._chunk_cost)

    def rows_inverse(self, spectrum: np.ndarray, panel_sets: list[Panels], rows: RowBuffer) -> None:
        """Undo steps 6 and 5, from this rank's block of the spectrum into ``rows``. Collective."""
        compute = self._engine.compute

        def chunk(n: int) -> Chunk:
            for panels in panel_sets:
                compute(panels.pack(spectrum, n))  # 6
            yield [panels.chunks[n].to_panels for panels in panel_sets]  # 6
            compute(self._transform_rows(panel_sets, n, rows, inverse=True))  # 5

        self._engine.pipeline(map(chunk, range(self._rows.chunks)), self._chunk_cost)

    def columns_inverse(self, x: np.ndarray, panels: Panels, rows: RowBuffer, scale: float) -> None:
        """Undo steps 4 to 1, from ``rows`` into this rank's block ``x``, times ``scale``. Collective."""
        compute = self._engine.compute

        def chunk(n: int) -> Chunk:
            yield [rows.to_columns[n]]  # 4
            rows.copy_to_panel(n)  # 4
            compute(self._transform_columns(panels, n, scale, inverse=True))  # 3, 2
            yield [panels.chunks[n].to_blocks]  # 1
            compute(panels.unpack(x, n))  # 1

        self._engine.pipeline(map(chunk, range(self._columns.chunks)), self._chunk_cost)

    def rows_in_place(
        self, rows: RowBuffer, visit: Callable[[np.ndarray, slice], object], *, forward: bool, inverse: bool
    ) -> None:
        """Step 5 or its inverse or both, without step 6, so that the spectrum stays transposed. Not collective.

        For each tile, ``visit(spectrum, which)`` reads or writes the spectrum of this rank's rows ``which``. With
        ``forward`` it has just been transformed from ``rows``, and with ``inverse`` it is then transformed back there.
        """

        def run(tile: Tile, first: int, count: int) -> None:
            if forward:
                rows.copy_to_tile(first, count, tile.signal)  # 4
                tile.forward()  # 5
            visit(tile.complex_spectrum[:count], slice(first, first + count))
            if inverse:
                tile.backward()  # 5
                rows.copy_from_tile(first, count, tile.signal)  # 4

        self._engine.compute(_over_tiles("rows", self._row_tiles, self._row_count, run))

    def _transform_columns(self, panels: Panels, n: int, scale: float, *, inverse: bool) -> Work:
        """Steps 2 and 3 on the panel of chunk ``n``, or their inverses, with the local transposes around them."""
        first_column = panels.chunks[n].first_column
        panel = panels.chunks[n].panel
        twiddled = self._twiddled_panels[n]

        def transpose_signal(tile: Tile, first: int, count: int, to_panel: bool) -> None:
            if self._is_real:
                kernels.transpose_real(panel, first, count, tile.signal, to_panel)
            else:
                kernels.transpose(panel, first, count, tile.signal, to_panel, tile.no_twiddles)

        def run(tile: Tile, first: int, count: int) -> None:
            sign = -1 if inverse else 1
            kernels.compute_twiddles(self._roots, first_column + first, count, sign, scale, tile.twiddles)
            if inverse:
                kernels.transpose(twiddled, first, count, tile.spectrum, TO_TILE, tile.twiddles)  # 4, 3
                tile.backward()  # 2
                transpose_signal(tile, first, count, TO_PANEL)  # 1
            else:
                transpose_signal(tile, first, count, TO_TILE)  # 1
                tile.forward()  # 2
                kernels.transpose(twiddled, first, count, tile.spectrum, TO_PANEL, tile.twiddles)  # 3, 4

        column_count = twiddled.shape[1] // 2
        return _over_tiles("columns", self._column_tiles, column_count, run)

    def _transform_rows(self, panel_sets: list[Panels], n: int, rows: RowBuffer, *, inverse: bool) -> Work:
        """Step 5 on the rows of chunk ``n``, or its inverse, with the local copies around it."""
        chunk = panel_sets[0].chunks[n]
        images = panel_sets[1].chunks[n] if self._is_real else None
        first_row = chunk.first_column  # the panels of step 6 are those of the transposed matrix

        def transpose_spectrum(tile: Tile, first: int, count: int, to_panel: bool) -> None:
            kernels.transpose(chunk.panel, first, count, tile.spectrum, to_panel, tile.no_twiddles)
            if images is not None:
                p = first_row + first
                kernels.mirror(images.panel, images.first_column, p, count, tile.spectrum, self.shape, to_panel)

        def run(tile: Tile, first: int, count: int) -> None:
            local_row = first_row + first - self._first_row
            if inverse:
                transpose_spectrum(tile, first, count, TO_TILE)  # 6
                tile.backward()  # 5
                rows.copy_from_tile(local_row, count, tile.signal)  # 4
            else:
                rows.copy_to_tile(local_row, count, tile.signal)  # 4
                tile.forward()  # 5
                transpose_spectrum(tile, first, count, TO_PANEL)  # 6

        row_count = chunk.panel.shape[1] // 2
        return _over_tiles("rows", self._row_tiles, row_count, run)


def _over_tiles(name: str, tiles: list[Tile], lines: int, each: Callable[[Tile, int, int], None]) -> Work:
    """Work that calls ``each(tile, first, count)`` on ``lines`` lines, a tile at a time. Each thread has its tile."""
    per_tile, pitch = tiles[0].signal.shape
    tile_count = (lines + per_tile - 1) // per_tile

    def run(part: int, parts: int, slot: int) -> None:
        start, stop = span(tile_count, part, parts)
        for n in range(start, stop):
            first = n * per_tile
            each(tiles[slot], first, min(per_tile, lines - first))

    return Work(name, run, 3 * lines * pitch)
