"""`Savable`: a flow's checkpoints and snapshots. ``io/claims.py`` decides what they may replace."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from .. import checks
from ..files import PathLike
from ..runtime.context import Context
from ..runtime.runtime import Runtime, context_of, runtime_or_default
from .io import checkpoint, xdmf
from .io import output as folders
from .io.claims import Claims
from .options import Change, Options
from .stepper import Stepper

_LOAD_ATTEMPTS = 100
"""How often `load` starts on a checkpoint that a running job keeps replacing."""


def _without_functions(value: Any) -> Any:
    """An argument as the ranks can compare it. Each has its functions at other addresses."""
    if isinstance(value, list | tuple) and any(map(callable, value)):
        return [_without_functions(entry) for entry in value]
    return callable(value) or value


class Savable(Stepper):
    """The base of `Flow`. All its methods are collective, unless they say otherwise."""

    _is_being_loaded = False
    """Tells the constructor that a checkpoint's fields will replace the initial ones."""

    def __init__(self, context: Context, arguments: Mapping[str, Any]) -> None:
        super().__init__(context, arguments)
        self._claims = Claims()
        """Only rank 0's is used."""
        self._kept_aside: tuple[Path, ...] = ()

    # What a flow code provides.

    def _check_health(self) -> None:
        """Raise the error from `_blow_up` if the present fields have blown up, unless the step has seen to that."""

    def _before_save(self) -> None:
        """Bring up to date what only a checkpoint needs. By default nothing."""

    @abc.abstractmethod
    def _checkpoint_arrays(self) -> checkpoint.Arrays:
        """The arrays of a checkpoint. They must be views of the flow's own, as `load` fills them in place."""

    @abc.abstractmethod
    def _restore(self, stored: checkpoint.Reader, saved: Any) -> bool:
        """Read a checkpoint's arrays, and work out what it does not hold. ``saved`` has its `Options`.

        Returns whether this is still the same run: one with the same physics, and with all that the checkpoint held.
        """

    @abc.abstractmethod
    def _snapshot_fields(self) -> Iterator[tuple[str, np.ndarray]]:
        """The name, and this rank's block, of each field of a snapshot."""

    # What users call.

    @property
    def kept_aside(self) -> tuple[Path, ...]:
        """The folders in which this flow has kept an earlier run's files, rather than lose them. Not collective."""
        return self._kept_aside

    def save(self, path: PathLike) -> None:
        """Write a checkpoint: a folder, which takes the place of an earlier one whole or not at all.

        Raises FileExistsError if another job is writing there, or if this flow's run has gone on there without it.
        """
        name = self._name("save")
        with self._call("save", path=lambda: checks.file_name(path)) as context:
            self._check_health()
            self._before_save()
            folder, claims = Path(path), self._claims
            contents: dict[str, Any] = {"flow": self._KIND, "lineage": claims.lineage, "options": self.options}
            contents["state"] = dataclasses.asdict(self._state)
            with self._on_root(context, name, lambda: claims.writing(self, folder)):
                arrays = self._checkpoint_arrays()
                checkpoint.save(context, name, folder, contents, arrays, lambda: claims.check_lock(folder))

    @classmethod
    def load(cls, path: PathLike, runtime: Runtime | None = None, **changes: Any) -> Self:
        """The flow that `save` wrote, on any number of ranks.

        ``changes`` replace arguments, but not the box's size. Only a `ChannelFlow` can move to a new grid. If
        they make it another run, the earlier one is `kept_aside` before this flow first writes over it.
        """
        runtime = runtime_or_default(runtime)
        name = cls._name("load")
        declared = cls._OPTIONS.declared()
        with context_of(runtime) as context:
            with context.checking(name, agree=True) as same:
                same["path"] = folder = Path(checks.file_name(path))
                same["changes"] = {key: _without_functions(value) for key, value in changes.items()}
                for key in sorted(changes):
                    if key not in declared:
                        raise TypeError(f"{key} is not an argument of {cls._KIND}")
                    if declared[key].metadata["change"] is Change.REFUSED:
                        raise ValueError(
                            f"{key} cannot be changed: make a new flow, and set its fields from this one's"
                        )
            return cls._read(context, runtime, folder, changes)

    def snapshot(self, path: PathLike) -> None:
        """Write the fields for ParaView: ``path``, which ends in ``.xmf``, and a ``.npy`` file for each beside it.

        Those files replace only the ones of an earlier snapshot at ``path``: any other raises FileExistsError.
        """

        def check() -> str:
            if Path(checks.file_name(path)).suffix.lower() not in (".xmf", ".xdmf"):
                raise ValueError(f"path must end in .xmf, by which ParaView knows it, but is {path}")
            return checks.file_name(path)

        with self._call("snapshot", path=check) as context:
            self._snapshot(context, Path(path), may_replace=lambda file: file == Path(path))

    def _snapshot(self, context: Context, path: Path, may_replace: Callable[[Path], bool]) -> None:
        name = self._name("snapshot")
        with self._writing_beside(context, name, folders.run_of_snapshot(path)):
            xdmf.save(context, name, path, self, self._snapshot_fields(), may_replace)

    # How a checkpoint is loaded.

    @classmethod
    def _read(cls, context: Context, runtime: Runtime, folder: Path, changes: dict[str, Any]) -> Self:
        """A flow with a checkpoint's numbers and arrays.

        A running job may replace the checkpoint meanwhile, and delete its arrays. Then the new one is read. The flow is
        not made again, as that may take longer than the job needs for another save.
        """
        name = cls._name("load")
        made_for = None
        for _ in range(_LOAD_ATTEMPTS):
            before = context.on_root(name, lambda: checkpoint.stamp(folder))
            try:
                stored = checkpoint.Reader(context, name, folder, cls._KIND)
                if stored.manifest["options"] != made_for:
                    flow, saved = cls._made_for(context, runtime, stored, changes)
                    made_for = stored.manifest["options"]
                with stored.blaming_the_manifest():
                    flow._state.restore(stored.manifest["state"])
                same_run = flow._restore(stored, saved)
                flow._claims.note_origin(folder, checkpoint.Stamp.of(stored.manifest), same_run=same_run)
                return flow
            except OSError:
                if context.broken or context.on_root(name, lambda: checkpoint.stamp(folder)) == before:
                    raise
        raise context.agreed(OSError(f"{name}: another job replaces {folder} faster than it can be read: try later"))

    @classmethod
    def _made_for(
        cls, context: Context, runtime: Runtime, stored: checkpoint.Reader, changes: dict[str, Any]
    ) -> tuple[Self, Options]:
        """A new flow with a checkpoint's options and the user's changes; and those options."""
        with stored.blaming_the_manifest():
            sizes = [stored.manifest["options"].get(key) for key in ("nx", "ny", "nz")]
            if all(type(n) is int for n in sizes) and math.prod(sizes) > stored.manifest["bytes"]:
                raise ValueError("the arrays are too short for its grid")  # which must not be allocated
            saved = cls._OPTIONS.restored(stored.manifest["options"])
        with context.checking(cls._name("load"), agree=True):
            arguments: dict[str, Any] = saved.arguments_after(changes) | {"runtime": runtime}
        try:
            with context.checking_inner_calls():
                flow = cls.__new__(cls)
                flow._is_being_loaded = True
                cls.__init__(flow, **arguments)
                return flow, saved
        except (TypeError, ValueError) as error:
            raise context.agreed(ValueError(f"{cls._name('load')}: {error}")) from None

    # Writing where another run may be.

    @contextlib.contextmanager
    def _on_root(
        self, context: Context, name: str, block: Callable[[], contextlib.AbstractContextManager[Any]]
    ) -> Iterator[Any]:
        """Run the body with rank 0 inside a ``block``, such as a lock. Every rank gets its value, or its errors."""
        with contextlib.ExitStack() as held:
            value = context.on_root(name, lambda: held.enter_context(block()))
            self._kept_aside = context.on_root(name, lambda: tuple(self._claims.kept))
            yield value
            context.on_root(name, held.close)

    def _writing_beside(
        self, context: Context, name: str, folder: Path | None
    ) -> contextlib.AbstractContextManager[None]:
        """A block that writes results or a snapshot. If ``folder`` is a run's, the rules of its checkpoint hold."""
        return self._on_root(context, name, lambda: self._claims.writing_beside(self, folder))
