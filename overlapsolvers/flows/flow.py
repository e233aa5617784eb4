"""`Flow`: a flow's long runs, and their output.

A flow code provides what `Stepper` and `Savable` ask for. `Flow.run` then repeats:

1. Stop, if one of the run's limits has been reached.
2. Choose dt, and take a step. It ends no later than the next sample that is taken at an interval of time.
3. Sample the probes and the planes, and write a snapshot, if they are due.
4. Call the callback and read the clock. The ranks pool the answers, so that all stop or save after the same step.
5. Write the checkpoint and the results, if they are due. They are also written at the end.

``io/claims.py`` decides what a flow may write over.
"""

from __future__ import annotations

import abc
import contextlib
import math
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import checks
from ..files import PathLike
from ..runtime.context import Context
from ..runtime.user_errors import raised_on_all_ranks
from . import probes as sampling
from .io import output as folders
from .io import series, xdmf
from .probes import Place, Series
from .savable import Savable
from .state import CLOCK_ROUND_OFF


class Flow(Savable):
    """The base of `ChannelFlow` and `ThermalFlow`. All its methods are collective, unless they say otherwise."""

    # What a flow code provides.

    @abc.abstractmethod
    def _last_step_was_unstable(self) -> bool:
        """Whether the last step was so far past the limits that the fields are sure to go wrong soon."""

    def _check_results(self, folder: Path) -> None:
        """Raise if `_write_results` would replace a file that no flow wrote. Not collective."""

    def _write_results(self, folder: Path) -> None:
        """Write what goes beside a run's checkpoint into this empty folder, from which `run` puts it in place."""

    def _values_at(self, places: Sequence[Place]) -> dict[str, list[np.ndarray]]:
        """By field and by place, this rank's part of the values. By default, straight lines through a snapshot's."""
        fields = self._snapshot_fields()
        return {name: [sampling.interpolated(self, block, place) for place in places] for name, block in fields}

    # What users call.

    def run(
        self,
        *,
        steps: int | None = None,
        until: float | None = None,
        wall_seconds: float | None = None,
        dt: float | None = None,
        output: PathLike | None = None,
        overwrite: bool = False,
        checkpoint_seconds: float = 600.0,
        snapshot_every: int | None = None,
        snapshot_interval: float | None = None,
        probes: ArrayLike | None = None,
        probe_interval: float | None = None,
        planes: Mapping[str, ArrayLike] | None = None,
        plane_interval: float | None = None,
        callback: Callable[[Self], Any] | None = None,
    ) -> str:
        """Step until a limit is reached, and return which: "steps", "until", "wall_seconds" or "callback".

        Parameters
        ----------
        steps, until, wall_seconds : optional
            How many more steps to take, the flow's time to end at, and the seconds to run for.
        dt : float, optional
            As for `step`. The last two steps are shortened to end at ``until``.
        output : folder, optional
            Gets ``checkpoint`` and the results every ``checkpoint_seconds`` and at the end, and ``snapshots`` every
            ``snapshot_every`` steps.
        overwrite : bool
            Allows an ``output`` that is not empty: an earlier run's checkpoint, results, series and snapshots are
            replaced, and other files stay. A folder that this flow was loaded from, or has run in, needs it only if
            another flow has saved there since. That one's files are then `kept_aside`.
        probes : list of (x, y, z), optional
            Points at which all the fields are sampled after every step, into ``probes.nc`` in ``output``.
        planes : dict, optional
            Likewise for planes: ``{"z": [-0.9, 0], "x": 0}`` fills ``planes_z.nc`` and ``planes_x.nc``. If either
            is left out, the series that this run already has in ``output`` go on.
        snapshot_interval, probe_interval, plane_interval : float, optional
            Take these when the time is a multiple of the interval. Steps are shortened to end there.
        callback : function of the flow, optional
            Called on every rank after every step. True from any rank stops all, and an error on any is raised on all.
        """

        wanted: list[Series] = []

        def check() -> object:
            if steps is None and until is None and wall_seconds is None and callback is None:
                raise ValueError("nothing would end the run: pass steps, until, wall_seconds or callback")
            if callback is not None and not callable(callback):
                raise TypeError(f"callback must be a function of the flow, not {callback!r}")
            written = dict(
                snapshot_every=snapshot_every, snapshot_interval=snapshot_interval, probes=probes, planes=planes
            )
            for name, value in written.items():
                if value is not None and output is None:
                    raise ValueError(f"{name} needs an output folder")
            wanted.extend(self._checked_series(probes, probe_interval, planes, plane_interval))
            return (  # what the ranks must agree on; True stands for an argument that was left out
                steps is None or checks.whole_number(steps, "steps"),
                until is None or checks.finite_number(until, "until"),
                wall_seconds is None or checks.positive_number(wall_seconds, "wall_seconds"),
                dt is None or checks.positive_number(dt, "dt"),
                output is None or checks.file_name(output),
                checks.flag(overwrite, "overwrite"),
                checks.positive_number(checkpoint_seconds, "checkpoint_seconds"),
                snapshot_every is None or checks.whole_number(snapshot_every, "snapshot_every", 1),
                sampling.checked_interval(snapshot_interval, "snapshot_interval", self.time),
                [(each.places, each.interval) for each in wanted],
            )

        with contextlib.ExitStack() as held:  # rank 0's lock, which any error lets go
            with self._call("run", arguments=check) as context:
                folder = None if output is None else Path(output).absolute()
                if folder:
                    if not overwrite:
                        wanted += self._unnamed_series(context, folder, {"probes": probes, "planes": planes})
                    headers = self._headers(context, wanted)
                    snapshots = bool(snapshot_every or snapshot_interval)
                    stale = context.on_root(
                        self._name("run"), lambda: self._open_output(held, folder, overwrite, snapshots, wanted)
                    )
            intervals = [float(each) for each in (snapshot_interval, *(one.interval for one in wanted)) if each]
            began = last_saved = time.monotonic()
            last_step = math.inf if steps is None else self.steps + int(steps)
            stop_asked = out_of_time = False
            try:
                while True:
                    # 1. Stop?
                    time_left = math.inf if until is None else float(until) - self.time
                    limits = {
                        "callback": stop_asked,
                        "steps": self.steps >= last_step,
                        "until": time_left <= max(1e-9 * self.last_dt, CLOCK_ROUND_OFF * abs(self.time)),
                        "wall_seconds": out_of_time,
                    }
                    if reached := [name for name in limits if limits[name]]:
                        break

                    with context:  # which holds Ctrl-C back, so that no step is without its samples
                        # 2. Step.
                        before = self.time
                        self._step(dt, min([time_left, *(sampling.time_to_next(before, each) for each in intervals)]))

                        # 3. Samples.
                        if folder:
                            for each, header in zip(wanted, headers, strict=True):
                                if not each.interval or sampling.is_due(before, self.time, each.interval):
                                    self._sample(context, folder / each.file_name, each, header, overwrite)
                            by_steps = snapshot_every and self.steps % int(snapshot_every) == 0
                            by_time = snapshot_interval and sampling.is_due(before, self.time, float(snapshot_interval))
                            if by_steps or by_time:
                                self._snapshot_of_run(folders.snapshot_name(folder, self.steps), overwrite, stale)

                    # 4. Each of these holds for all ranks if it holds for any.
                    if callback:
                        with raised_on_all_ranks(context, self._name("run's callback")):
                            stop_asked = bool(callback(self))
                    now = time.monotonic()
                    out_of_time = now - began >= (wall_seconds or math.inf)
                    save_due = now - last_saved >= checkpoint_seconds
                    if context.size > 1:
                        with context:
                            votes = context.engine.reduce([stop_asked, out_of_time, save_due])
                        stop_asked, out_of_time, save_due = map(bool, votes.tolist())

                    # 5. Checkpoint.
                    if folder and save_due:
                        self._write_output(folder, overwrite)
                        last_saved = time.monotonic()
            except KeyboardInterrupt:
                # A lone rank saves its work. But not half a step, and not over the run that Ctrl-C may mean to spare.
                is_whole = context.size == 1 and not context.broken and self._is_whole
                if folder and is_whole and not self._claims.is_overwriting(folder):
                    self._write_output(folder, overwrite)
                raise
            if folder:
                self._write_output(folder, overwrite)
                with context:  # so that no rank goes on while the lock is held
                    context.on_root(self._name("run"), held.close)
        return reached[0]

    # A run's output.

    def _open_output(
        self, held: contextlib.ExitStack, folder: Path, overwrite: bool, snapshots: bool, wanted: list[Series]
    ) -> dict[Path, float]:
        """On rank 0, check and prepare a run's folder, and keep other jobs out of it until ``held`` is closed.

        Returns the times of the snapshots there that are ahead of this flow.
        """
        if self._claims.has_come_from(folder) and not overwrite:
            self._check_results(folder)
            for each in wanted:
                series.check_free(folder / each.file_name)
        held.enter_context(self._claims.running(self, folder, overwrite=overwrite, snapshots=snapshots))
        return folders.snapshots_after(folder, self.steps) if snapshots else {}

    def _checked_series(
        self, probes: Any = None, probe_interval: Any = None, planes: Any = None, plane_interval: Any = None
    ) -> list[Series]:
        """The series that these arguments of `run` ask for. Not collective."""
        wanted = []
        if probes is not None:
            interval = sampling.checked_interval(probe_interval, "probe_interval", self.time)
            wanted.append(sampling.of_probes(self, probes, interval))
        elif probe_interval is not None:
            raise ValueError("probe_interval needs probes")
        if planes is not None:
            interval = sampling.checked_interval(plane_interval, "plane_interval", self.time)
            wanted += sampling.of_planes(self, planes, interval)
        elif plane_interval is not None:
            raise ValueError("plane_interval needs planes")
        return wanted

    def _unnamed_series(self, context: Context, folder: Path, given: dict[str, Any]) -> list[Series]:
        """Those that this run has in the folder, of the kinds for which nothing is given. They go on as they were."""
        earlier = context.on_root(self._name("run"), lambda: series.requests(folder, self._claims.lineage))
        unnamed = [each for each in earlier if all(given.get(kind) is None for kind in each)]
        with context.checking(self._name("run")):
            return [one for each in unnamed for one in self._checked_series(**each)]

    def _headers(self, context: Context, wanted: list[Series]) -> list[bytes]:
        """The start of each series' file."""
        if not wanted:
            return []
        fields, lineage = list(self._values_at([])), self._claims.lineage
        return context.on_root(self._name("run"), lambda: [each.header(lineage, self._KIND, fields) for each in wanted])

    def _sample(self, context: Context, path: Path, wanted: Series, header: bytes, overwrite: bool) -> None:
        """Add the present values to a series. Only they travel between the ranks."""
        claims = self._claims

        def append() -> tuple[Path, ...]:
            if not overwrite:
                series.check_free(path)
            with claims.writing_beside(self, path.parent):
                series.append(path, header, np.append([self.time, self.steps], values), claims.keep_file)
            return tuple(claims.kept)

        with self._timed("series"):
            values = context.engine.reduce(wanted.joined(self._values_at(wanted.places)))
            self._kept_aside = context.on_root(self._name("run"), append)

    def _snapshot_of_run(self, path: Path, overwrite: bool, stale: dict[Path, float]) -> None:
        """Write one of `run`'s snapshots, which may also replace the fields that a killed run left of it.

        That run may have come to this time in another count of steps. Its ``stale`` snapshot then goes too.
        """

        def delete_twins() -> None:
            for twin in [twin for twin in stale if twin != path and abs(stale[twin] - self.time) < 1e-6 * self.last_dt]:
                if xdmf.time_of(twin) == stale[twin]:  # it has not been replaced since
                    for file in xdmf.files_of(twin):
                        file.unlink()

        with self._call("snapshot") as context:
            self._snapshot(context, path, lambda file: overwrite or xdmf.could_be_field(file, self.layout.shape))
            context.on_root(self._name("run"), delete_twins)

    def _write_output(self, folder: Path, overwrite: bool) -> None:
        """Write a run's checkpoint and results, and publish its series up to there.

        Fields from steps that are known to be unstable may look sound, so they get a checkpoint of their own.
        """
        name, claims = self._name("run"), self._claims
        with self._call("run") as context:
            self._check_health()  # before anything is kept aside
            unstable = self._last_step_was_unstable()
            overwriting = context.on_root(name, lambda: claims.is_overwriting(folder))
            with self._writing_beside(context, name, folder):
                if unstable:
                    context.on_root(name, lambda: claims.give_up(folder / folders.UNSTABLE))
                    self.save(folder / folders.UNSTABLE)
                else:
                    context.on_root(name, lambda: series.sync_all(folder))
                    self.save(folder / folders.CHECKPOINT)
                    context.on_root(name, lambda: series.publish_all(folder))
                    if not overwrite:  # a file may have come since the run began
                        context.on_root(name, lambda: self._check_results(folder))
                    self._replace_results(context, folder, overwriting)
        if unstable:
            message = f"dt = {self.last_dt:.3g} is unstable, so the checkpoint went to {folder / folders.UNSTABLE}"
            warnings.warn(f"{message}: the limit is {self.stable_dt():.3g}", RuntimeWarning, stacklevel=3)

    def _replace_results(self, context: Context, folder: Path, overwriting: bool) -> None:
        """Write a run's results. They go to a scratch folder first, which shows if any earlier one would be lost."""
        name, claims = self._name("run"), self._claims
        with self._on_root(context, name, lambda: folders.scratch_folder(folder, "results")) as new:
            self._write_results(new)
            context.on_root(name, lambda: claims.replace_results(folder, new, overwriting=overwriting))
        self._kept_aside = context.on_root(name, lambda: tuple(claims.kept))
