"""`Flow`: what every flow code does in the same way: steps, the run loop, checkpoints and snapshots."""

from __future__ import annotations

import abc
import collections
import contextlib
import copy
import inspect
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from .. import checks
from ..files import PathLike
from ..layout.layout import Layout
from ..options import FixedOptions
from ..runtime.context import Context
from ..runtime.runtime import Runtime, context_of, runtime_or_default
from .io import checkpoint, xdmf
from .io import output as folders
from .io.schema import Schema


class BlowUpError(RuntimeError):
    """A flow has blown up. Every rank raises it, and the flow then refuses to step or to be saved."""


class Flow(FixedOptions, abc.ABC):
    """The base of `ChannelFlow` and `ThermalFlow`. All its methods are collective, unless they say otherwise."""

    _FIXED = ("layout", "faces")
    _REMEDY = "save it, and give the new value to load()"

    layout: Layout
    _points: Sequence[np.ndarray]
    """The whole z, y and x axes of the points at which `velocity` is given."""
    _SCHEMA: Schema
    """What a checkpoint holds."""
    _GRID_OPTIONS = ("nx", "ny", "nz", "lx", "ly", "lz", "stretch", "faces", "periodic", "bc")
    """The arguments that `load` cannot change."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self.time, self.steps, self.last_dt = 0.0, 0, 0.0
        self.timings: dict[str, float] = collections.defaultdict(float)
        self._blown_up = ""
        self._home: Path | None = None
        """The output folder that this flow was loaded from, or has run in."""
        self._may_replace: dict[Path, Callable[[Path], bool]] = {}
        """For the snapshot that `run` is writing, which files may give way to it."""

    # What a flow code provides.

    @abc.abstractmethod
    def _advance(self, dt: float) -> None: ...

    @abc.abstractmethod
    def _limits(self) -> dict[str, float]:
        """By name, the largest step that each stability limit allows."""

    @abc.abstractmethod
    def _check_health(self) -> None:
        """Call `_blow_up` if the present fields call for it."""

    @abc.abstractmethod
    def _arrays(self) -> checkpoint.Arrays: ...

    @abc.abstractmethod
    def _fields(self) -> Iterator[tuple[str, np.ndarray]]:
        """What a snapshot shows."""

    def _check_results(self, folder: Path) -> None:
        """Raise if `_write_results` would replace a file that no flow wrote. Not collective."""

    def _write_results(self, folder: Path) -> None:
        """Write what goes beside a run's checkpoint."""

    # What users call.

    @property
    def options(self) -> dict[str, Any]:
        """A copy of the constructor's arguments, as a checkpoint holds them. Not collective."""
        return copy.deepcopy(self._options)

    def centers(self) -> tuple[np.ndarray, ...]:
        """z, y and x of this rank's block of `velocity`, as an open grid. Not collective."""
        return np.ix_(*(axis[mine].copy() for axis, mine in zip(self._points, self.layout.slices, strict=True)))

    def stable_dt(self) -> float:
        """The step that the convective and viscous limits allow now."""
        with self._call("stable_dt"):
            return min(self._limits().values())

    def step(self, dt: float | None = None) -> float:
        """Take one step, and return its size: ``dt``, or else the constructor's, or else `stable_dt`."""
        with self._call("step", dt=lambda: dt is None or checks.positive_number(dt, "dt")):
            dt = self._chosen(dt)
            self._advance(dt)
            self.time, self.steps, self.last_dt = self.time + dt, self.steps + 1, dt
            self._after_step()
        return dt

    def _after_step(self) -> None:
        """What is done with the new fields."""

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
            Allows an ``output`` that is not empty: an earlier run's checkpoint, results and snapshots give way, and
            other files stay. A folder that this flow was loaded from, or has run in, needs no leave.
        callback : function of the flow, optional
            Called on every rank after every step. True from any rank stops all.
        """

        def check() -> object:
            if steps is None and until is None and wall_seconds is None and callback is None:
                raise ValueError("nothing would end the run: pass steps, until, wall_seconds or callback")
            if callback is not None and not callable(callback):
                raise TypeError(f"callback must be a function of the flow, not {callback!r}")
            if snapshot_every is not None and output is None:
                raise ValueError("snapshot_every needs an output folder")
            return (
                steps is None or checks.whole_number(steps, "steps"),
                until is None or checks.finite_number(until, "until"),
                wall_seconds is None or checks.positive_number(wall_seconds, "wall_seconds"),
                dt is None or checks.positive_number(dt, "dt"),
                output is None or checks.file_name(output),
                checks.positive_number(checkpoint_seconds, "checkpoint_seconds"),
                snapshot_every is None or checks.whole_number(snapshot_every, "snapshot_every", 1),
            )

        with contextlib.ExitStack() as held:
            with self._call("run", arguments=check) as context:
                folder = None if output is None else Path(output).absolute()
                if folder:
                    ours = folder.resolve() == self._home
                    if ours and not overwrite:
                        context.on_root(self._name("run"), lambda: self._check_results(folder))
                    claim = folders.claimed(folder, ours=ours, overwrite=overwrite, snapshots=bool(snapshot_every))
                    context.on_root(self._name("run"), lambda: held.enter_context(claim))
                    self._home = folder.resolve()
            began = saved = time.monotonic()
            last = math.inf if steps is None else self.steps + int(steps)
            asked = late = False
            while True:
                left = math.inf if until is None else until - self.time
                ends = {"callback": asked, "steps": self.steps >= last, "until": left <= 1e-9 * self.last_dt}
                if reason := next((name for name, met in (ends | {"wall_seconds": late}).items() if met), ""):
                    break
                with self._call("run"):
                    size = self._chosen(dt)
                    if left <= 2 * size:  # equal shares of it, as a multistep method dislikes one tiny step
                        size = left if left <= (1 + 1e-6) * size else left / 2
                    self.step(size)
                if folder and snapshot_every and self.steps % int(snapshot_every) == 0:
                    self._snapshot_of_run(folders.snapshot_name(folder, self.steps), overwrite)
                wish, now = bool(callback and callback(self)), time.monotonic()
                flags = [wish, now - began >= (wall_seconds or math.inf), now - saved >= checkpoint_seconds]
                with context_of(self.layout.runtime) as context:
                    asked, late, due = map(bool, context.engine.reduce(flags))
                if folder and due:
                    self._write(folder, overwrite)
                    saved = time.monotonic()
            if folder:
                self._write(folder, overwrite)
        return reason

    def save(self, path: PathLike) -> None:
        """Write a checkpoint: a folder, which takes the place of an earlier one whole or not at all."""
        with self._call("save", path=lambda: checks.file_name(path)) as context:
            self._check_health()
            state = {key: getattr(self, number.attribute) for key, number in self._SCHEMA.state.items()}
            contents = {"flow": self._kind(), "options": self._options, "state": state}
            checkpoint.save(context, self._name("save"), Path(path), contents, self._arrays())

    @classmethod
    def load(cls, path: PathLike, runtime: Runtime | None = None, **changes: Any) -> Self:
        """The flow that `save` wrote, on any number of ranks. ``changes`` replace arguments other than the grid's."""
        runtime, name = runtime_or_default(runtime), cls._name("load")
        with context_of(runtime) as context:
            with context.checking(name, agree=True) as same:
                same["path"] = folder = Path(checks.file_name(path))
                same["changes"] = changes
                for key in changes.keys() & cls._GRID_OPTIONS:
                    raise ValueError(f"{key} cannot be changed: make a new flow, and set its fields from this one's")
                for key in changes.keys() - inspect.signature(cls).parameters.keys():
                    raise TypeError(f"{key} is not an argument of {cls._kind()}")
            manifest = context.on_root(name, lambda: checkpoint.read_manifest(folder, cls._SCHEMA))
            damaged = f"{name}: {folder / checkpoint.MANIFEST} is damaged"
            options = manifest["options"] | changes
            sizes = [options.get(key) for key in ("nx", "ny", "nz")]
            if all(type(n) is int for n in sizes) and math.prod(sizes) > manifest["bytes"]:
                raise context.agreed(ValueError(f"{damaged}, or its arrays are: they are too short for its grid"))
            try:
                with context.checked():
                    flow = cls._rebuilt(options, runtime)
            except (TypeError, ValueError) as error:
                raise context.agreed(ValueError(f"{name}: {error}" if changes else f"{damaged}: {error}")) from None
            for key, number in cls._SCHEMA.state.items():
                setattr(flow, number.attribute, manifest["state"][key])
            checkpoint.fill(context, name, folder, manifest, cls._SCHEMA, flow._arrays())
            # An argument that is younger than the checkpoint had its default then.
            defaults = {key: argument.default for key, argument in inspect.signature(cls).parameters.items()}
            flow._restored(defaults | manifest["options"])
        if folder.resolve().name in (folders.CHECKPOINT, folders.UNSTABLE):
            flow._home = folder.resolve().parent
        return flow

    def snapshot(self, path: PathLike) -> None:
        """Write the fields for ParaView: ``path``, which ends in ``.xmf``, and a ``.npy`` file for each beside it.

        Those files replace only the ones of an earlier snapshot at ``path``: any other raises FileExistsError.
        """

        def check() -> str:
            if Path(checks.file_name(path)).suffix.lower() not in (".xmf", ".xdmf"):
                raise ValueError(f"path must end in .xmf, by which ParaView knows it, but is {path}")
            return checks.file_name(path)

        with self._call("snapshot", path=check) as context:
            grid = xdmf.Grid(self.layout, self._points, self.time)
            may_replace = self._may_replace.get(Path(path), lambda file: file == Path(path))
            xdmf.save(context, self._name("snapshot"), Path(path), grid, self._fields(), may_replace)

    def _snapshot_of_run(self, path: Path, overwrite: bool) -> None:
        """The user has not named this snapshot, but it may replace the fields that a killed run left of it."""
        self._may_replace[path] = lambda file: overwrite or xdmf.could_be_field(file, self.layout.shape)
        try:
            self.snapshot(path)
        finally:
            self._may_replace.clear()

    # What the flow codes use.

    @classmethod
    def _rebuilt(cls, options: dict[str, Any], runtime: Runtime) -> Self:
        return cls(**options, runtime=runtime)  # type: ignore[call-arg]

    def _restored(self, saved: dict[str, Any]) -> None:
        """Work out what a checkpoint does not hold from what it does. ``saved`` has its options."""

    @classmethod
    def _kind(cls) -> str:
        return cls._SCHEMA.flow

    @classmethod
    def _name(cls, method: str) -> str:
        return f"{cls._kind()}.{method}"

    @contextlib.contextmanager
    def _call(self, method: str, **arguments: Callable[[], object]) -> Iterator[Context]:
        """Enter a public method. Each check raises, or returns what the ranks must agree on."""
        with context_of(self.layout.runtime) as context:
            if self._blown_up:
                raise context.agreed(BlowUpError(self._blown_up))
            if arguments:
                with context.checking(self._name(method)) as same:
                    same.update({key: check() for key, check in arguments.items()})
            yield context

    def _checked_velocity(self, context: Context, components: Sequence[Any], staggered: bool) -> list[np.ndarray]:
        with context.checking(self._name("set_velocity")) as same:
            same["staggered"] = bool(staggered)
            given = [checks.coefficient(c, n, self.layout.local_shape) for c, n in zip(components, "uvw", strict=True)]
            if any(np.abs(c).max(initial=0) > 1e100 for c in given):
                raise ValueError("u, v and w must be below 1e100")
        return given

    def _perturbing(self, seed: int, rms: float) -> contextlib.AbstractContextManager[Context]:
        return self._call(
            "perturb", seed=lambda: checks.whole_number(seed, "seed"), rms=lambda: checks.positive_number(rms, "rms")
        )

    @contextlib.contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.timings[stage] += time.perf_counter() - began

    def _blow_up(self, sign: str, dt: float, limits: dict[str, float]) -> BlowUpError:
        """The error to raise on every rank. ``limits`` are those from before the trouble."""
        limit, allowed = min(limits.items(), key=lambda item: item[1])
        if dt > allowed * (1 + 1e-9):
            cause = (
                f"dt = {dt:.3g} is above the {limit} limit of {allowed:.3g}. Restart with a smaller dt, or with none"
            )
        else:
            cause = "The steps were within the limits, so restart with a smaller cfl, or start again on a finer grid"
        self._blown_up = f"the flow blew up at t = {self.time:.6g}, step {self.steps}: {sign}. {cause}"
        return Context.agreed(BlowUpError(self._blown_up))

    def _chosen(self, dt: float | None) -> float:
        if math.isinf(size := float(dt or self._options["dt"] or min(self._limits().values()))):
            raise Context.agreed(ValueError(f"{self._name('step')}: no limit gives this flow a step, so pass dt"))
        return size

    def _write(self, folder: Path, overwrite: bool) -> None:
        """Fields from steps that are known to be unstable may look sound, so they get a checkpoint of their own."""
        with self._call("run") as context:
            doubtful = self._unstable()
            self.save(folder / (folders.UNSTABLE if doubtful else folders.CHECKPOINT))
            if not doubtful:
                if not overwrite:  # a file may have come since the run began
                    context.on_root(self._name("run"), lambda: self._check_results(folder))
                self._write_results(folder)
        if doubtful:
            message = f"dt = {self.last_dt:.3g} is unstable, so the checkpoint went to {folder / folders.UNSTABLE}"
            warnings.warn(f"{message}: the limit is {self.stable_dt():.3g}", RuntimeWarning, stacklevel=3)

    def _unstable(self) -> bool:
        """Whether the last step was past the limits by more than their margins."""
        return any(self.last_dt > (1.25 if "viscous" in name else 3) * dt for name, dt in self._limits().items())
