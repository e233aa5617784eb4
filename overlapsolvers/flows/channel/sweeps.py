"""The explicit terms and their time step: steps 1 and 2 of ``stepping.py``.

Both are done in a sweep up a range of planes, so that a plane is transformed, multiplied and stepped while it is in
cache. Each thread takes sweeps of its own, and the planes next to another rank wait for the halo:

a. Start exchanging the fields' ghost planes.
b. Sweep the interior planes, while the ghosts travel.
c. Wait for the ghosts, and sweep the boundary planes.
d. Copy in each sweep's first and last plane. They were held back, as the sweeps next to them read their old values.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...fft.plans import Planner, execute
from ...jit.copy_kernels import as_bytes, fill_bytes
from ...runtime.arguments import Cell, PerItem, PerSlot, Task
from ...runtime.mpi import MPI
from ...runtime.work import Work, share_of_range
from . import integrator_kernels, term_kernels
from .diffusion import DiffusionAlongZ
from .grid import ChannelGrid
from .integrators import TimeStage
from .options import ChannelOptions
from .profiles import Profiles
from .transform_kernels import RATES, flush_subnormals, restore_subnormals
from .transforms import Products, stack_depth

Planes = tuple[int, int]
"""The start and the stop of a range of planes."""


class Extremes(NamedTuple):
    """The largest values in some planes. ``transform_kernels.py`` has their formulas."""

    speed: float
    scalar: float
    stratification: float
    convective_rate: float
    joint_rate: float
    """The hypotenuse of a plane's convective rate and its `StepSize.decay_as_convection`."""


class _PlaneStack(NamedTuple):
    """A few planes of a sweep, which are transformed together, and the cells that can then be stepped."""

    first_plane: int
    planes: int
    cell_start: int
    cell_stop: int
    sweep: Planes


class ExplicitTerms:
    """Changes ``fields`` in place. Collective, as are its public methods.

    If viscosity is implicit, the diffusion along z gets just the explicit half of a Crank-Nicolson step.
    ``decay_as_convection`` has a rate for all of z, which goes into `Extremes.joint_rate`.
    """

    def __init__(
        self,
        options: ChannelOptions,
        grid: ChannelGrid,
        fields: np.ndarray,
        profiles: Profiles,
        diffusion: DiffusionAlongZ,
        decay_as_convection: np.ndarray,
    ) -> None:
        self._grid = grid
        self._fields = fields
        self._judged = slice(0 if 0 in grid.sides else 1, grid.plane_count + (2 if 1 in grid.sides else 1))
        """The planes whose rates this rank answers for: its own, and the ghosts that stand for its walls."""
        self._decay_as_convection = np.pad(decay_as_convection, 1, "edge")[grid.own.start :][self._judged]
        self._implicit = options.viscous == "implicit"
        self.history = grid.engine.zeros((grid.plane_count, len(fields), *grid.modes), grid.dtype)
        """The last stage's explicit terms, by plane and field."""
        self.ghosts = grid.halo.exchange(*fields)
        """The exchange that fills the fields' ghost planes."""
        planner = Planner(options.effort, True)
        self._products = planner.plan(
            grid.context, lambda: Products(grid, planner, fields, profiles, options, diffusion.at_walls)
        )

        # The kernels' arguments.
        plane_shape = len(fields), *grid.modes
        tables = diffusion.own(diffusion.conductance), diffusion.own(diffusion.inverse_width)
        self._data = integrator_kernels.SweepData(fields, self.history, *tables)
        self._terms = [
            term_kernels.Terms(
                products=modes,
                ky_offset=self._products.ky_offset,
                ky_count=len(grid.ky),
                face=grid.engine.zeros(plane_shape, grid.dtype),
                metric=grid.metric,
                wavenumbers=grid.wavenumbers,
                diffusivity=diffusion.diffusivity,
                buoyancy=options.buoyancy(),
                explicit_along_z=0.0 if self._implicit else 1.0,
            )
            for modes in self._products.modes
        ]
        self._diffusive_fluxes = [grid.engine.zeros(plane_shape, grid.dtype) for _ in self._terms if self._implicit]
        self._weights = Cell(0.0), Cell(0.0), Cell(0.0), Cell(0.0)
        """Those of `add_stage`, and then those of `add_half_of_diffusion`."""
        self._end_planes: dict[Planes, np.ndarray] = {}
        """For each sweep, the new values of its first and last plane."""

        # The works.
        interior = [(grid.interior_start, grid.interior_stop)]
        boundary = [(1, grid.interior_start), (grid.interior_stop, grid.plane_count + 1)]
        if (grid.has_rank_below or grid.has_rank_above) and grid.plane_count <= 2 * stack_depth(grid):
            # A stack of small planes takes no longer than a single one, so there is no point in splitting the slab.
            interior, boundary = [], [(1, grid.plane_count + 1)]
        self._regions = {
            name: [(start, stop) for start, stop in ranges if start < stop]
            for name, ranges in (("interior", interior), ("boundary", boundary))
        }
        self._stepping = [self._sweeping(name, steps=True) for name in self._regions]
        self._measuring = [self._sweeping(name, steps=False) for name in self._regions]
        self._copies: dict[tuple[int, ...], Work] = {}
        """Step d, by the numbers of parts that steps b and c have had."""

    def measure(self) -> Extremes:
        """The extremes of the present fields, over all ranks."""
        return self._sweep(*self._measuring)

    def advance(self, stage: TimeStage) -> Extremes:
        """Add the present and the last explicit terms, times the stage's weights. Returns the extremes from before."""
        last = 1.0 if self._implicit else stage.last  # see `add_half_of_diffusion`
        for cell, weight in zip(self._weights, (stage.present, last, stage.last, stage.dt / 2), strict=True):
            cell.set(weight)
        extremes = self._sweep(*self._stepping)  # a, b, c

        parts = tuple(work.parts if work.cost else 0 for work in self._stepping)  # d
        if parts not in self._copies:
            dealt = map(_deal, self._regions.values(), parts)
            self._copies[parts] = self._copying_in([sweep for shares in dealt for own in shares for sweep in own])
        self._grid.engine.compute(self._copies[parts])
        return extremes

    def _sweep(self, interior: Work, boundary: Work) -> Extremes:
        engine, found = self._grid.engine, self._products.extremes
        found.fill(0.0)
        engine.overlap(self.ghosts, [interior], [boundary])
        largest = found.max(axis=0)
        rates = largest[RATES:][self._judged]
        mine = *largest[:RATES], rates.max(initial=0), np.hypot(rates, self._decay_as_convection).max(initial=0)
        return Extremes(*engine.reduce(mine, MPI.MAX).tolist())

    def _sweeping(self, region: str, *, steps: bool) -> Work:
        """The sweeps over a region. Unless they take ``steps``, they only find the extremes."""
        ranges = self._regions[region]
        first_plane, count, *cells = (PerItem(operator.itemgetter(n)) for n in range(len(_PlaneStack._fields)))
        stepping = PerItem(lambda stack: steps and stack.cell_start < stack.cell_stop)
        tasks = self._products.tasks(first_plane, count, PerItem(lambda stack: stack.sweep[0] - 1), stepping)  # 1
        if steps:  # 2
            if self._implicit:
                half = self._data, PerSlot(self._diffusive_fluxes), self._weights[2:], *cells
                tasks.append(Task(integrator_kernels.add_half_of_diffusion, *half, when=stepping))
            ends = PerItem(lambda stack: self._ends_of(stack.sweep))
            first_cell = PerItem(lambda stack: stack.first_plane - 1)
            arguments = self._data, PerSlot(self._terms), ends, self._weights[:2], first_cell, *cells
            for band, forward_y in zip(self._products.bands, self._products.forward_y, strict=True):
                tasks.append(execute(forward_y, when=stepping))  # the end of 1
                tasks.append(Task(term_kernels.advance_velocity, *arguments, band, when=stepping))
                if len(self._fields) > 3:
                    tasks.append(Task(term_kernels.advance_scalars, *arguments, band, when=stepping))
        if self._grid.dtype == np.complex64:
            mode = PerSlot([np.zeros(1, np.int32) for _ in self._terms])
            tasks = [Task(flush_subnormals, mode), *tasks, Task(restore_subnormals, mode)]

        def stacks(part: int, parts: int) -> list[_PlaneStack]:
            return [stack for own in _deal(ranges, parts)[part] for stack in _stacks(own, stack_depth(self._grid))]

        planes = sum(stop - start for start, stop in ranges)
        return Work(region, tasks, over=stacks, cost=10 * len(self._fields) * math.prod(self._grid.padded) * planes)

    def _copying_in(self, sweeps: list[Planes]) -> Work:
        """The work that moves these sweeps' end planes into the fields."""
        targets, sources = [], []
        for start, stop in sweeps:
            for plane, new in zip((start, stop - 1), self._ends_of((start, stop)), strict=False):  # there may be one
                targets += [as_bytes(field[plane]) for field in self._fields]
                sources += [as_bytes(field, read_only=True) for field in new]  # the one type that is compiled
        nbytes = self._fields[0, 0].nbytes
        copy = Task(fill_bytes, PerItem(targets), PerItem(sources), False, 0, nbytes)
        return Work("end planes", [copy], over=range(len(targets)), cost_each=nbytes / 8)

    def _ends_of(self, sweep: Planes) -> np.ndarray:
        if sweep not in self._end_planes:
            start, stop = sweep
            shape = min(stop - start, 2), len(self._fields), *self._grid.modes
            self._end_planes[sweep] = self._grid.engine.zeros(shape, self._grid.dtype)
        return self._end_planes[sweep]


def _deal(ranges: list[Planes], parts: int) -> list[list[Planes]]:
    """Each part's sweeps. One range is cut into a piece for each part, and several are dealt out whole."""
    if len(ranges) != 1:
        return [ranges[part::parts] for part in range(parts)]
    pieces = (share_of_range(range(*ranges[0]), part, parts) for part in range(parts))
    return [[(start, stop)] if start < stop else [] for start, stop in pieces]


def _stacks(sweep: Planes, depth: int) -> Iterator[_PlaneStack]:
    """A sweep, ``depth`` planes at a time.

    A cell's products need the plane above it, and its step needs the flux from the cell below. So one more plane is
    transformed at each end, and the stepping lags one plane behind the transforms.
    """
    start, stop = sweep
    for plane in range(start - 1, stop + 1, depth):
        count = min(depth, stop + 1 - plane)
        first_cell = plane - 1  # the stack gives the products of the cells from this one on
        yield _PlaneStack(plane, count, max(first_cell, start - 1), first_cell + count, sweep)
