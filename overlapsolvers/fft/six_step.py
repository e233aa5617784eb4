"""The six-step FFT, in two passes over memory.

A vector of n = height x width points is a matrix in C order. With j = r width + c and k = p + q height::

    1. transpose, so that a rank has whole columns      4. transpose, so that a rank has whole rows p
    2. transform each column c, from r to p             5. transform each row p, from c to q
    3. multiply by exp(-2 pi i p c / n)                 6. transpose, into the order of k

Steps 1 to 4 run on one narrow panel of columns after another, and so do steps 5 and 6, while other panels travel.
Within a panel, a tile of a few columns is transposed, transformed, twiddled and put back while it is in cache. The
inverse takes the same steps backwards. For a real vector, only the rows up to p = height / 2 are kept.

Arrays here are real: a complex one comes with its parts side by side.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from ..boxes import span
from ..layout.layout import Layout, partition_of
from ..runtime.engine import Chunk
from ..runtime.runtime import Runtime, context_of
from ..runtime.work import Work
from . import kernels
from .panels import Columns, Panels, Ring
from .plans import Planner
from .shelves import Shelves

TILE_BYTES = 2**17
PANEL_BYTES = (2**19, 5 * 2**18)
"""The least and the most, for each thread. Between them, a panel is a small share of a block."""


def unit_roots(powers: np.ndarray, n: int) -> np.ndarray:
    """exp(-2 pi i powers / n) to the last bit or so: whole quarter turns are taken out first, exactly."""
    quarters = (8 * powers + n) // (2 * n)
    angle = (4 * powers - quarters * n) * (np.pi / (2 * n))
    return (np.cos(angle) - 1j * np.sin(angle)) * np.array([1, -1j, -1, 1j])[quarters % 4]


class Tile:
    """One thread's few rows, before (``space``) and after (``wave``) their transform."""

    def __init__(self, runtime: Runtime, planner: Planner, count: int, length: int, dtype: np.dtype) -> None:
        real, waves = np.finfo(dtype).dtype, np.result_type(dtype, np.complex64)
        lengths = (length, length if dtype == waves else length // 2 + 1)
        views: list[np.ndarray] = []
        plain: list[np.ndarray] = []
        for n, kind in zip(lengths, (dtype, waves), strict=True):
            # An odd number of cache lines, or the rows of a tile would all fall in one cache set.
            pitch = (-(-n * kind.itemsize // 64) | 1) * 64 // kind.itemsize
            # In place is a little slower, unless it is what keeps the tile in cache.
            if not (plain and dtype == waves and count * pitch * kind.itemsize > 1.5 * TILE_BYTES):
                padded = context_of(runtime).engine.zeros((count, pitch), kind)
            views.append(padded[:, :n])
            plain.append(padded.view(real))
        self.space, self.wave = plain
        self.spectrum = views[1]
        self.forward, self.backward = planner.pair(views[0], views[1])
        self.factors = context_of(runtime).engine.zeros(
            (kernels.STEP + -(-lengths[1] // kernels.STEP), 2 * count), real
        )
        self.none = self.factors[:0]


class _Lines:
    """The columns or the rows: how they are shared among ranks, chunks and tiles."""

    def __init__(
        self, count: int, line_bytes: int, lanes: int, ranks: int, nbytes: tuple[int, int], tuning: dict[str, int]
    ) -> None:
        tile_bytes, panel_bytes = nbytes
        self.edges = np.array([span(count, rank, ranks)[0] for rank in range(ranks + 1)])
        most = int(self.edges[1])
        self.tile = -(-min(tuning.get("tile", max(tile_bytes // line_bytes, 1)), most, 256) // lanes) * lanes
        self.each = min(max(panel_bytes // (line_bytes * self.tile), 1) | 1, most) * self.tile
        self.chunks = -(-most // self.each)

    def of_chunk(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        first, last = (np.minimum(self.edges[:-1] + m * self.each, self.edges[1:]) for m in (n, n + 1))
        return first, last


class SixStep:
    """The plans and buffers for one length. The constructor is collective."""

    def __init__(
        self, runtime: Runtime, shape: tuple[int, int], dtype: np.dtype, planner: Planner, tuning: dict[str, int]
    ) -> None:
        self._runtime, self._engine = runtime, context_of(runtime).engine
        self.shape = height, width = shape
        self._real = dtype.kind == "f"
        self._plain, waves = np.finfo(dtype).dtype, np.result_type(dtype, np.complex64)
        kept = height // 2 + 1 if self._real else height

        threads = max(runtime.comm.allgather(runtime.threads))
        least, most = PANEL_BYTES
        panel_bytes = threads * min(max(kept * width * waves.itemsize // runtime.size // 32, least), most)
        tile_bytes = TILE_BYTES * min(threads, 2)  # threads take turns at the GIL between a tile's steps
        options = runtime.size, (tile_bytes, tuning.get("chunk", max(panel_bytes, runtime.size * 2**16))), tuning
        self._columns = _Lines(width, height * dtype.itemsize, 8 if self._real else 4, *options)
        self._rows = _Lines(kept, width * waves.itemsize, 4, *options)
        self.row_edges = self._rows.edges
        self._first_row, self._last_row = self.row_edges[runtime.rank :][:2].tolist()
        self._chunk_cost = 8 * self._columns.each * height * (self._columns.chunks > 1)

        def tiles() -> list[list[Tile]]:
            kinds = (self._columns.tile, height, dtype), (self._rows.tile, width, waves)
            return [[Tile(runtime, planner, *kind) for _ in range(self._engine.slots)] for kind in kinds]

        self._column_tiles, self._row_tiles = planner.plan(context_of(runtime), tiles)
        size = 2 ** math.ceil(math.log2(height * width) / 2)
        self._roots = unit_roots(np.arange(size) * np.array([[1], [size]]) % (height * width), height * width)
        self._ring = Ring(self._plain)
        # A complex panel is transformed in place.
        spans = (
            (n, 2 * int(np.diff(self._columns.of_chunk(n), axis=0)[0, runtime.rank]))
            for n in range(self._columns.chunks)
        )
        self._waves = [self._ring.take("b" if self._real else "a", n, kept * w).reshape(kept, w) for n, w in spans]

    @functools.cached_property
    def shelves(self) -> Shelves:
        """In a vector of the plan's own, which a caller who always lets the input be destroyed never needs."""
        return self.shelves_in(np.empty(2 * self.shape[1] * (self._last_row - self._first_row), self._plain))

    def shelves_in(self, room: np.ndarray) -> Shelves:
        return Shelves(self._engine, self._waves, self._columns.of_chunk, self.row_edges, room)

    def vector_panels(self, layout: Layout) -> Panels:
        """For steps 1 to 4, on a vector in this layout."""
        lines = self._columns
        return Panels(
            partition_of(layout), self.shape, 1 if self._real else 2, lines.of_chunk, lines.chunks, self._ring, "a"
        )

    def spectrum_panels(self, layout: Layout) -> list[Panels]:
        """For step 6. A real transform has a second set, for the mirror images of its rows."""
        (height, width), lines = self.shape, self._rows

        def mirrored(n: int) -> tuple[np.ndarray, np.ndarray]:
            first, last = (np.clip(ends, 1, (height + 1) // 2) for ends in lines.of_chunk(n))
            return height + 1 - last, height + 1 - first

        sets: dict[str, Columns] = {"a": lines.of_chunk, "b": mirrored} if self._real else {"a": lines.of_chunk}
        shape = width // 2 + 1 if self._real else width, height
        return [
            Panels(partition_of(layout), shape, 2, columns, lines.chunks, self._ring, name)
            for name, columns in sets.items()
        ]

    def columns_forward(self, x: np.ndarray, panels: Panels, shelves: Shelves, scale: float) -> None:
        """Steps 1 to 4."""
        compute = self._engine.compute

        def chunk(n: int) -> Chunk:
            compute(panels.pack(x, n))
            yield [panels.chunks[n].inward]
            compute(self._transform_columns(panels, n, scale, backwards=False))
            shelves.keep(n)
            yield [shelves.inward[n]]

        self._engine.pipeline(map(chunk, range(self._columns.chunks)), self._chunk_cost)

    def columns_backward(self, x: np.ndarray, panels: Panels, shelves: Shelves, scale: float) -> None:
        compute = self._engine.compute

        def chunk(n: int) -> Chunk:
            yield [shelves.outward[n]]
            shelves.keep(n, backwards=True)
            compute(self._transform_columns(panels, n, scale, backwards=True))
            yield [panels.chunks[n].outward]
            compute(panels.unpack(x, n))

        self._engine.pipeline(map(chunk, range(self._columns.chunks)), self._chunk_cost)

    def rows_forward(self, spectrum: np.ndarray, sets: list[Panels], shelves: Shelves) -> None:
        """Steps 5 and 6."""

        def chunk(n: int) -> Chunk:
            self._engine.compute(self._transform_rows(sets, n, shelves, backwards=False))
            yield [panels.chunks[n].outward for panels in sets]
            for panels in sets:
                self._engine.compute(panels.unpack(spectrum, n))

        self._engine.pipeline(map(chunk, range(self._rows.chunks)), self._chunk_cost)

    def rows_backward(self, spectrum: np.ndarray, sets: list[Panels], shelves: Shelves) -> None:
        def chunk(n: int) -> Chunk:
            for panels in sets:
                self._engine.compute(panels.pack(spectrum, n))
            yield [panels.chunks[n].inward for panels in sets]
            self._engine.compute(self._transform_rows(sets, n, shelves, backwards=True))

        self._engine.pipeline(map(chunk, range(self._rows.chunks)), self._chunk_cost)

    def rows_in_place(
        self, shelves: Shelves, middle: Callable[[np.ndarray, slice], object], *, before: bool, after: bool
    ) -> None:
        """Step 5 without step 6: ``middle(tile, rows)`` reads or writes some of this rank's rows of the spectrum.

        ``before`` transforms them from the shelves first, and ``after`` transforms them back there.
        """

        def run(tile: Tile, first: int, count: int) -> None:
            if before:
                shelves.take(first, count, tile.space)
                tile.forward()
            middle(tile.spectrum[:count], slice(first, first + count))
            if after:
                tile.backward()
                shelves.take(first, count, tile.space, backwards=True)

        self._engine.compute(_over_tiles("rows", self._row_tiles, self._last_row - self._first_row, run))

    def _transform_columns(self, panels: Panels, n: int, scale: float, *, backwards: bool) -> Work:
        column, panel, waves = panels.chunks[n].column, panels.chunks[n].panel, self._waves[n]

        def turn_space(tile: Tile, first: int, count: int) -> None:
            if self._real:
                kernels.turn_real(panel, first, count, tile.space, backwards)
            else:
                kernels.turn(panel, first, count, tile.space, backwards, tile.none)

        def run(tile: Tile, first: int, count: int) -> None:
            kernels.twiddles(self._roots, column + first, count, -1 if backwards else 1, scale, tile.factors)
            if backwards:
                kernels.turn(waves, first, count, tile.wave, False, tile.factors)
                tile.backward()
                turn_space(tile, first, count)
            else:
                turn_space(tile, first, count)
                tile.forward()
                kernels.turn(waves, first, count, tile.wave, True, tile.factors)

        return _over_tiles("columns", self._column_tiles, waves.shape[1] // 2, run)

    def _transform_rows(self, sets: list[Panels], n: int, shelves: Shelves, *, backwards: bool) -> Work:
        direct, *mirrors = (panels.chunks[n] for panels in sets)

        def turn_wave(tile: Tile, first: int, count: int) -> None:
            kernels.turn(direct.panel, first, count, tile.wave, not backwards, tile.none)
            for other in mirrors:
                kernels.mirror(
                    other.panel, other.column, direct.column + first, count, tile.wave, self.shape, not backwards
                )

        def run(tile: Tile, first: int, count: int) -> None:
            shelf = direct.column - self._first_row + first
            if backwards:
                turn_wave(tile, first, count)
                tile.backward()
                shelves.take(shelf, count, tile.space, backwards=True)
            else:
                shelves.take(shelf, count, tile.space)
                tile.forward()
                turn_wave(tile, first, count)

        return _over_tiles("rows", self._row_tiles, direct.panel.shape[1] // 2, run)


def _over_tiles(name: str, tiles: list[Tile], lines: int, each: Callable[[Tile, int, int], None]) -> Work:
    count, pitch = tiles[0].space.shape

    def run(part: int, parts: int, slot: int) -> None:
        for n in range(*span(-(-lines // count), part, parts)):
            each(tiles[slot], n * count, min(count, lines - n * count))

    return Work(name, run, 3 * lines * pitch)
