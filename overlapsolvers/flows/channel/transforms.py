"""The buffers, FFT plans and tasks of the dealiased products. ``transform_kernels.py`` numbers the steps."""

from __future__ import annotations

import math

import numpy as np

from ...boxes import span
from ...fft import paired_kernels
from ...fft.plans import FftwPlan, Planner, execute
from ...layout.layout import partition_of
from ...runtime.arguments import PerItem, PerSlot, Task
from . import transform_kernels as kernels
from .grid import ChannelGrid, modes_in_vector
from .options import ChannelOptions
from .profiles import Profiles

_BLOCK_BYTES = 51200  # of a field in a padded plane, whose fields and products then stay in the second-level cache
_BAND_BYTES = 12800  # of a field's lines along y that are transformed at a time


def stack_depth(grid: ChannelGrid) -> int:
    """How many planes are transformed at a time: more than one if they are small. Not collective."""
    modes_in_plane = math.prod(grid.spectral.shape[1:])
    planes = partition_of(grid.spectral).largest_block // modes_in_plane + 2  # of the largest slab, with its ghosts
    fit_in_cache = max(_BLOCK_BYTES // (grid.dtype.itemsize * math.prod(grid.padded)), 1)
    stacks = math.ceil(planes / fit_in_cache)
    return math.ceil(planes / stacks)  # so that the stacks are about equally full


class Products:
    """The means to find, for stacks of planes in rising order, the products of the cell below each.

    Each thread has buffers and plans of its own.
    """

    def __init__(
        self,
        grid: ChannelGrid,
        planner: Planner,
        fields: np.ndarray,
        profiles: Profiles,
        options: ChannelOptions,
        at_walls: np.ndarray,
    ) -> None:
        self._grid = grid
        self._fields = fields
        self._profiles = profiles
        self._buoyancy = options.buoyancy()
        self._at_walls = at_walls
        self._moving_sides = [side for side in grid.sides if not isinstance(options.walls[side], str)]
        engine, depth, kx_count = grid.engine, stack_depth(grid), len(grid.kx)
        nx, ny = grid.padded
        field_count, product_count = len(fields), 5 + 3 * (len(fields) - 3)
        self.ky_offset = ny // 2 - grid.ky_zero
        """Where the modes begin in a padded line."""
        self.extremes = np.zeros((engine.slots, kernels.RATES + grid.plane_count + 2 + 8))
        """What each thread has found since this was last set to zero. A cache line keeps it from the next thread's."""

        def buffers(count: int, lines: int, length: int, planes: int = depth) -> list[np.ndarray]:
            # Lines that lie an odd number of cache lines apart share no cache set.
            in_cache_line = modes_in_vector(grid.dtype)
            pitch = in_cache_line * (2 * math.ceil(length / (2 * in_cache_line)) + 1)
            return [engine.zeros((planes, count, lines, pitch), grid.dtype) for _ in range(engine.slots)]

        def plans(sources: list[np.ndarray], targets: list[np.ndarray], length: int, direction: str) -> list[FftwPlan]:
            return [planner.along_last(*own, length, direction) for own in zip(sources, targets, strict=True)]

        # Along y: a line for each kx.
        band_count = min(math.ceil(depth * kx_count * ny * grid.dtype.itemsize / _BAND_BYTES), kx_count)
        self.bands = [span(kx_count, n, band_count) for n in range(band_count)]
        """The start and the stop of each band's kx."""
        widest = max(stop - start for start, stop in self.bands)
        self._padded = buffers(field_count, widest, ny)
        self._columns = buffers(product_count, kx_count, ny)
        self.modes = buffers(product_count, widest, ny)
        """The result for one band, indexed by thread, plane of the stack, product, kx and padded ky."""
        self._inverse_y = []
        self.forward_y = []
        """For each band, the plans of step 1f, which fill `modes` after the `tasks`."""
        for start, stop in self.bands:
            padded, modes = ([own[:, :, : stop - start] for own in each] for each in (self._padded, self.modes))
            columns = [own[:, :, start:stop] for own in self._columns]
            self._inverse_y.append(plans(padded, [own[:, :field_count] for own in columns], ny, "backward"))
            self.forward_y.append(plans(columns, modes, ny, "forward"))

        # Along x: a line for each pair of y in a block.
        all_pairs = ny // 2
        self._by_butterflies = grid.dtype == np.complex64 and all_pairs % paired_kernels.PAIRS == 0
        if self._by_butterflies:

            def blocks(count: int, planes: int = depth) -> list[np.ndarray]:
                return [engine.zeros((planes, count, nx, pairs), grid.dtype) for _ in range(engine.slots)]

            pairs = self._row_length = paired_kernels.PAIRS
            self._points, self._products = blocks(field_count), blocks(product_count)
            below = blocks(field_count, planes=all_pairs // pairs)
            self._there, self._back = (paired_kernels.tables_for(nx, back=back) for back in (False, True))
        else:  # the blocks are as large as fit in cache and divide the plane
            fit_in_cache = max(_BLOCK_BYTES // (2 * nx * grid.dtype.itemsize), 2)
            pairs, self._row_length = max(n for n in range(1, fit_in_cache + 1) if all_pairs % n == 0), nx
            self._lines_in, self._points = buffers(field_count, pairs, nx), buffers(field_count, pairs, nx)
            self._products, self._lines_out = buffers(product_count, pairs, nx), buffers(product_count, pairs, nx)
            self._inverse_x = plans(self._lines_in, self._points, nx, "backward")
            self._forward_x = plans(self._products, self._lines_out, nx, "forward")
            below = buffers(field_count, pairs, nx, planes=all_pairs // pairs)
        self._blocks = [(2 * pairs * n, [own[n] for own in below]) for n in range(all_pairs // pairs)]
        """For each block: its first y, and the fields at its points in the last plane that was taken."""

    def tasks(self, first: PerItem, count: PerItem, lowest: PerItem, transform_back: PerItem) -> list[Task]:
        """The tasks that take ``count`` planes from ``first`` on through steps 1a to 1e, and update `extremes`.

        ``lowest`` is the first plane that their sweep takes. Unless they ``transform_back``, they stop after step 1d.
        """
        nx, ny = self._grid.padded
        scale = 0.5 / (nx * ny)  # the FFTs do not normalise, and `split_pairs` doubles
        padded, extremes = PerSlot(self._padded), PerSlot(list(self.extremes))
        points, products = PerSlot(self._points), PerSlot(self._products)
        means, levels = self._profiles.own, self._profiles.levels
        tasks = []
        for band, inverse_y in zip(self.bands, self._inverse_y, strict=True):
            tasks.append(Task(kernels.pad, self._fields, first, count, band, padded, self.ky_offset))  # 1a
            tasks.append(execute(inverse_y))  # 1b
        for y, below in self._blocks:
            tasks += self._to_points(y, count)  # 1c
            for side in self._moving_sides:
                wall = self._at_walls, side, self._grid.plane_count + 1 if side else 1
                tables = self._row_length, self._grid.metric, means, levels
                tasks.append(Task(kernels.mirror_at_walls, points, PerSlot(below), *tables, *wall, first, count))
            factors = points, PerSlot(below), products, self._grid.metric, means, first, count, scale
            if len(self._fields) > 3:  # 1d
                tasks.append(Task(kernels.multiply_scalars, *factors, lowest, self._buoyancy, levels, extremes))
            tasks.append(Task(kernels.multiply, *factors, self._grid.largest_k, extremes))
            tasks += self._to_modes(y, count, transform_back)  # 1e
        return tasks

    def _to_points(self, y: int, count: PerItem) -> list[Task]:
        """Step 1c for the block from ``y`` on."""
        columns, nx = PerSlot(self._columns), self._grid.padded[0]
        if self._by_butterflies:
            return [Task(paired_kernels.join_and_transform, columns, y, PerSlot(self._points), count, self._there)]
        return [Task(kernels.join_pairs, columns, y, PerSlot(self._lines_in), nx), execute(self._inverse_x)]

    def _to_modes(self, y: int, count: PerItem, when: PerItem) -> list[Task]:
        """Step 1e, likewise."""
        columns, nx = PerSlot(self._columns), self._grid.padded[0]
        if self._by_butterflies:
            arguments = PerSlot(self._products), columns, y, count, self._back
            return [Task(paired_kernels.transform_and_split, *arguments, when=when)]
        split = Task(kernels.split_pairs, PerSlot(self._lines_out), nx, columns, y, when=when)
        return [execute(self._forward_x, when=when), split]
