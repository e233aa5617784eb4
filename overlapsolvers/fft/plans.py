"""Local FFTW plans, and the wisdom that is kept between runs. No other module imports pyfftw."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from llvmlite.binding import get_host_cpu_name

from .. import checks
from ..files import write_bytes
from ..runtime.context import Context
from ..runtime.cores import affinity, pin

T = TypeVar("T")

_MOST_WISDOM = 2**24  # bytes
_ONE_PRECISION = re.compile(rb"\(fftw-\S+ fftw(f|l|)_wisdom.*?^\)", re.DOTALL | re.MULTILINE)

_planner_lock = threading.RLock()
_dropped: list[Any] = []
"""pyfftw's plans that wait for the lock, to be destroyed."""


@functools.cache
def _fftw() -> Any:
    """pyfftw takes a while to import, which programs with no transform need not spend."""
    mask = affinity()
    import pyfftw

    pin(mask)  # with OMP_PROC_BIND set, the OpenMP library in pyfftw binds the thread that loads it
    return pyfftw


@contextlib.contextmanager
def _planning() -> Iterator[None]:
    """FFTW's planner and its wisdom are global, and serve one thread at a time. pyfftw locks only the planning."""
    with _planner_lock:
        try:
            yield
        finally:
            _dropped.clear()


class _Plan:
    """A transform between two fixed arrays, which runs when it is called. It is made and destroyed under the lock."""

    def __init__(self, source: np.ndarray, target: np.ndarray, **options: Any) -> None:
        self._made: list[Any] = []
        with _planning():
            self._made.append(_fftw().FFTW(source, target, **options))

    def __call__(self) -> None:
        self._made[0].execute()

    def __del__(self) -> None:
        _dropped.extend(self._made)
        self._made.clear()
        if _planner_lock.acquire(blocking=False):  # or else the thread that holds it will do this
            _dropped.clear()
            _planner_lock.release()


class Planner:
    """Makes plans with a given effort. The constructor checks the caller's options."""

    def __init__(self, effort: Any, wisdom: Any) -> None:
        self.effort = checks.one_of(effort, "effort", "estimate", "measure", "patient")
        if not isinstance(wisdom, bool | str | os.PathLike | None):
            raise TypeError(f"wisdom must be True, False or a file name, not {wisdom!r}")
        self._named = not isinstance(wisdom, bool | None)
        self._path = Path(wisdom) if isinstance(wisdom, str | os.PathLike) else _default_path() if wisdom else None
        self.warnings: list[str] = []

    def pair(
        self, space: np.ndarray, wave: np.ndarray, axes: tuple[int, ...] = (-1,)
    ) -> tuple[Callable[[], None], ...]:
        """Functions that transform one array into the other, and back. Neither scales, or keeps its input."""
        options = {"axes": axes, "flags": (f"FFTW_{self.effort.upper()}", "FFTW_DESTROY_INPUT"), "threads": 1}
        forward = _Plan(space, wave, direction="FFTW_FORWARD", **options)
        backward = _Plan(wave, space, direction="FFTW_BACKWARD", **options)
        space[...] = wave[...] = 0
        return forward, backward

    def along_last(self, source: np.ndarray, target: np.ndarray, length: int, way: str) -> Callable[[], None]:
        """A complex transform, "forward" or "backward", of the start of each row. It keeps its input."""
        options = {"direction": f"FFTW_{way.upper()}", "flags": (f"FFTW_{self.effort.upper()}",), "threads": 1}
        made = _Plan(source[..., :length], target[..., :length], **options)
        source[...] = target[...] = 0
        return made

    def plan(self, context: Context, make: Callable[[], T]) -> T:
        """Call ``make``, which calls `pair`. Rank 0 measures, and the others take its plans. Collective."""
        if self.effort == "estimate":
            with _planning(), _without_wisdom():
                return make()
        shared = None
        if context.rank == 0:
            with _planning():
                stored = self._load()
                made = make()
                shared = _fftw().export_wisdom(), self.warnings
            self._save(shared[0], stored)
        wisdom, self.warnings = context.comm.bcast(shared)
        if context.rank == 0:
            return made
        with _planning():
            _fftw().import_wisdom(wisdom)
            return make()

    def warn(self) -> None:
        """Tell the constructor's caller of trouble with wisdom. Do it outside the call, as a warning may raise."""
        for message in self.warnings:
            warnings.warn(message, RuntimeWarning, stacklevel=4)  # past the constructor, and its wrapper

    def _load(self) -> bytes:
        if self._path is None or not self._path.exists():
            return b""
        try:
            if not self._path.is_file() or self._path.stat().st_size > _MOST_WISDOM:
                raise OSError(f"it is not a file of up to {_MOST_WISDOM} bytes")
            text = self._path.read_bytes().removeprefix(b"\xef\xbb\xbf").strip()
            if text[:6] != b"(fftw-"[: len(text)]:
                raise OSError("it does not hold FFTW wisdom")
            if _ONE_PRECISION.match(text) and text.split()[0] != _fftw().export_wisdom()[0].split()[0]:
                raise OSError("its wisdom is from another version of FFTW")
        except OSError as error:
            self.warnings.append(f"{self._path} is left as it is, and plans are made anew: {error}")
            self._path = None
            return b""
        found = {match[1]: match[0] for match in _ONE_PRECISION.finditer(text)}
        kinds = (b"", b"f", b"l")
        taken = _fftw().import_wisdom(tuple(found.get(kind, b"") for kind in kinds))
        if _ONE_PRECISION.sub(b"", text).strip() or not all(
            ok for kind, ok in zip(kinds, taken, strict=True) if kind in found
        ):
            self.warnings.append(f"the wisdom in {self._path} is damaged, or from another FFTW: plans are made anew")
            return b""
        return text

    def _save(self, wisdom: tuple[bytes, ...], stored: bytes) -> None:
        text = b"".join(wisdom)
        if self._path is None or set(text.split()) == set(stored.split()):
            return
        try:
            if not self._named:
                self._path.parent.mkdir(parents=True, exist_ok=True)
            write_bytes(self._path, text)
        except OSError as error:
            if self._named:
                self.warnings.append(f"wisdom was not saved: {error}")


def _default_path() -> Path:
    """One file for each kind of CPU and each FFTW, as a cluster's nodes share a home."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "overlapsolvers")
    with _planning():
        build = hashlib.sha256(b"".join(text.splitlines()[0] for text in _fftw().export_wisdom() if text)).hexdigest()
    return folder / f"{get_host_cpu_name()}-{build[:8]}.wisdom"


@contextlib.contextmanager
def _without_wisdom() -> Iterator[None]:
    """FFTW prefers what it has measured to an estimate, which would make results depend on earlier plans."""
    kept = _fftw().export_wisdom()
    _fftw().forget_wisdom()
    try:
        yield
    finally:
        _fftw().import_wisdom(kept)
