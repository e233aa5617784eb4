"""Local FFTW plans, and the wisdom that is kept between runs. No other module imports pyfftw.

A plan is FFTW's choice of algorithm for one transform between two given arrays. Wisdom is FFTW's word for its record
of the plans that it has measured. It is text, with one section for each precision.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from llvmlite.binding import get_host_cpu_name

from .. import checks
from ..files import write_bytes
from ..runtime.arguments import PerItem, PerSlot, Task
from ..runtime.context import Context
from ..runtime.host.cores import affinity, pin
from .kernels import execute_plan

T = TypeVar("T")

_MAX_WISDOM_BYTES = 2**24
_SECTION = b"(fftw-"  # how the wisdom of each precision begins. The version follows.

_KNOWN_VERSIONS = ("0.14.", "0.15.")
_EXECUTE_NOGIL = 4  # its place among the C methods of pyfftw.FFTW, in those versions

_planner_lock = threading.RLock()
_dropped: list[Any] = []
"""pyfftw's plans that wait for the lock, to be destroyed."""


@functools.cache
def _fftw() -> Any:
    """The pyfftw module, imported at first use: that takes a while, which programs with no transform need not spend."""
    mask = affinity()
    import pyfftw

    pin(mask)  # with OMP_PROC_BIND set, the OpenMP library in pyfftw binds the thread that loads it
    return pyfftw


@contextlib.contextmanager
def _planning() -> Iterator[None]:
    """Hold the lock on FFTW's planner and wisdom, and at the end destroy the plans that were dropped meanwhile.

    Both are global, and serve one thread at a time. pyfftw's own lock covers only the making of plans.
    """
    with _planner_lock:
        try:
            yield
        finally:
            _dropped.clear()


class FftwPlan:
    """A transform between two fixed arrays, which runs when it is called. It is made and destroyed under the lock."""

    def __init__(self, source: np.ndarray, target: np.ndarray, **options: Any) -> None:
        self._made: list[Any] = []  # a list, so that `__del__` can hand over the only reference, if there is one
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


def execute(plans: Sequence[FftwPlan], when: bool | PerItem = True) -> Task:
    """The task in which each thread runs the plan of its slot. The caller must keep the plans."""
    plan_class: Any = type(plans[0]._made[0])
    function = _execute_without_gil(plan_class)
    objects = [plan._made[0] if function else plan for plan in plans]
    return Task(execute_plan, function, PerSlot([id(each) for each in objects]), when=when)


@functools.cache
def _execute_without_gil(plan_class: Any) -> int:
    """The address of ``FFTW.execute_nogil``, from pyfftw's Cython interface; or 0 for a version that is not known.

    Cython lists a class's C methods in a table, in the order of ``pyfftw.pxd``. A later version may have another.
    """
    if not _fftw().__version__.startswith(_KNOWN_VERSIONS):
        return 0
    unwrap = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_int64), ctypes.py_object, ctypes.c_char_p)
    methods = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(plan_class.__pyx_vtable__, None)
    return methods[_EXECUTE_NOGIL]


class Planner:
    """Makes FFTW plans with a given effort, and keeps their wisdom in a file. Only `plan` is collective.

    The constructor checks ``effort`` and ``wisdom``, which are the options of `FFT`.
    """

    def __init__(self, effort: Any, wisdom: Any) -> None:
        self.effort = checks.one_of(effort, "effort", "estimate", "measure", "patient")
        if not isinstance(wisdom, bool | str | os.PathLike | None):
            raise TypeError(f"wisdom must be True, False or a file name, not {wisdom!r}")
        self._wisdom = wisdom

    def pair(
        self, signal: np.ndarray, spectrum: np.ndarray, directions: tuple[str, str] = ("FORWARD", "BACKWARD")
    ) -> tuple[FftwPlan, FftwPlan]:
        """Two plans, which transform ``signal`` into ``spectrum`` along axis 1, and back. Both arrays are set to zero.

        Neither scales, and each may destroy its input. ``directions`` has FFTW's names for the two transforms.
        """
        forward = self._make(signal, spectrum, 1, directions[0], "FFTW_DESTROY_INPUT")
        return forward, self._make(spectrum, signal, 1, directions[1], "FFTW_DESTROY_INPUT")

    def along_last(self, source: np.ndarray, target: np.ndarray, length: int, way: str) -> FftwPlan:
        """A plan that transforms the first ``length`` complex numbers of each row of ``source`` into ``target``.

        ``way`` is "forward" or "backward". It does not scale, and keeps its input. It sets those numbers to zero.
        """
        return self._make(source[..., :length], target[..., :length], -1, way.upper())

    def _make(self, source: np.ndarray, target: np.ndarray, axis: int, way: str, *flags: str) -> FftwPlan:
        effort = f"FFTW_{self.effort.upper()}"
        plan = FftwPlan(source, target, axes=(axis,), direction=f"FFTW_{way}", flags=(effort, *flags), threads=1)
        source[...] = 0  # measuring writes to the arrays
        target[...] = 0
        return plan

    def plan(self, context: Context, make: Callable[[], T]) -> T:
        """Return ``make()``, which calls `pair` or `along_last`. Collective.

        Rank 0 measures, and the other ranks plan from its wisdom. Estimated plans use no wisdom.
        """
        if self.effort == "estimate":
            with _planning(), _without_wisdom():
                return make()
        if context.rank == 0:
            with _planning():
                on_loading = self._merge_with_file()
                made = make()
                on_saving = self._merge_with_file()
                wisdom = _fftw().export_wisdom()
            _, warning = context.comm.bcast((wisdom, on_loading or on_saving))
        else:
            wisdom, warning = context.comm.bcast(None)
            with _planning():
                _fftw().import_wisdom(wisdom)
                made = make()
        if warning:
            try:
                warnings.warn(warning, RuntimeWarning, stacklevel=1)
            except RuntimeWarning as error:  # warnings are set to raise
                raise context.agreed(error) from None
        return made

    def _merge_with_file(self) -> str:
        """Give FFTW the file's wisdom, and the file any that it lacks. Return what to warn of, if anything.

        Damaged wisdom is replaced, and any other file is left alone.
        """
        if isinstance(self._wisdom, str | os.PathLike):
            path, path_was_given = Path(self._wisdom), True
        elif self._wisdom:
            path, path_was_given = _default_path(), False
        else:
            return ""
        try:
            if path.exists() and not (path.is_file() and path.stat().st_size <= _MAX_WISDOM_BYTES):
                return f"{path} is left as it is: it is not a file of up to {_MAX_WISDOM_BYTES} bytes"
            stored = path.read_bytes().strip() if path.exists() else b""
            intact = _import(stored)
            known = b"".join(_fftw().export_wisdom())
            if intact and set(known.split()) <= set(stored.split()):
                return ""
            version = known.split()[0] + b" "
            if not (stored.startswith(version) or version.startswith(stored)):
                return f"{path} is left as it is: it does not hold FFTW wisdom, or is from another version of FFTW"
            if not path_was_given:
                path.parent.mkdir(parents=True, exist_ok=True)
            write_bytes(path, known)
        except OSError as error:
            return f"wisdom was not saved: {error}" if path_was_given else ""
        return "" if intact else f"the wisdom in {path} is damaged, or from another FFTW: plans are made anew"


def _import(text: bytes) -> bool:
    """Give FFTW the wisdom in a text. Return whether it took it all."""
    # pyfftw wants a text for each of its three precisions. Each of them refuses the others' sections.
    accepted = [any(_fftw().import_wisdom((_SECTION + rest,) * 3)) for rest in text.split(_SECTION)[1:]]
    return all(accepted) and (not text or text.endswith(b")"))


def _default_path() -> Path:
    """The user's wisdom file."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "overlapsolvers", _file_name())


@functools.cache
def _file_name() -> str:
    """One for each kind of CPU and each FFTW, as a cluster's nodes share a home. Call it while `_planning`."""
    headers = [section.splitlines()[0] for section in _fftw().export_wisdom() if section]
    build = hashlib.sha256(b"".join(headers)).hexdigest()
    return f"{get_host_cpu_name()}-{build[:8]}.wisdom"


@contextlib.contextmanager
def _without_wisdom() -> Iterator[None]:
    """Put FFTW's wisdom aside. FFTW prefers it to an estimate, which would make results depend on earlier plans."""
    # A section with no plans is only a header, which FFTW would take as long to check as a full one.
    kept = tuple(section if section.count(b"(") > 1 else b"" for section in _fftw().export_wisdom())
    _fftw().forget_wisdom()
    try:
        yield
    finally:
        _fftw().forget_wisdom()  # the estimates, which would pile up, and go to the file with the next measured plan
        _fftw().import_wisdom(kept)
