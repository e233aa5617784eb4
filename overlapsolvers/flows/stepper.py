"""`Stepper`: a flow's clock, the choice of its step, and what happens when it blows up."""

from __future__ import annotations

import abc
import collections
import contextlib
import copy
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from .. import checks
from ..layout.layout import Layout
from ..options import FixedOptions
from ..runtime.context import Context
from ..runtime.runtime import context_of
from .options import Options
from .state import State


class BlowUpError(RuntimeError):
    """A flow has blown up. Every rank raises it, and the flow then refuses to step or to be saved."""


class Stepper(FixedOptions, abc.ABC):
    """The base of `Flow`. All its methods are collective, unless they say otherwise."""

    _FIXED = ("layout", "faces")
    _REMEDY = "save it, and give the new value to load()"

    _KIND: ClassVar[str]
    """The flow's name, in checkpoints and messages."""
    _OPTIONS: ClassVar[type[Options]]
    _STATE: ClassVar[type[State]]

    layout: Layout
    faces: tuple[np.ndarray, ...]
    _points: Sequence[np.ndarray]
    """The whole z, y and x axes of the points at which `velocity` is given."""

    def __init__(self, context: Context, arguments: Mapping[str, Any]) -> None:
        with context.checking(self._KIND) as same:
            self._options = self._OPTIONS(**arguments)
            context.cores.check_memory(self._options.bytes_needed(context.size, context.engine.slots), "this grid")
            same.update(self._options.stored())
        self._engine = context.engine
        self._state = self._STATE()
        self.timings: dict[str, float] = collections.defaultdict(float)
        self._refusal: RuntimeError | None = None
        """What every call raises, once the flow has blown up, or an error has left a step half done."""
        self._calls = 0
        """How many public methods have been entered."""
        self._is_whole = True
        """False while a step is changing the fields."""

    # What a flow code provides.

    @abc.abstractmethod
    def _advance(self, dt: float, *, on_trial: bool) -> bool:
        """Take the fields one step on, and return True. The caller moves the clock.

        A step of the flow's own choice is ``on_trial``: the flow may take it back, return False, and choose again.
        """

    @abc.abstractmethod
    def _stability_limits(self) -> dict[str, float]:
        """By name, the largest step that each stability limit allows. In a blow-up, as before the trouble began."""

    @abc.abstractmethod
    def _own_step(self, time_left: float) -> float:
        """The step to take if the caller gives none. It may be longer than the time that is left of the run."""

    def _longest_step(self) -> float:
        """What `stable_dt` returns."""
        return min(self._stability_limits().values())

    def _after_step(self) -> None:
        """Work on the new fields once the clock has moved, for example to sample them. By default nothing."""

    # What users call.

    @property
    def time(self) -> float:
        """The time of the present fields. Not collective."""
        return self._state.time

    @time.setter
    def time(self, value: float) -> None:
        self._state.time = checks.finite_number(value, "time")

    @property
    def steps(self) -> int:
        """How many steps the flow has taken. Not collective."""
        return self._state.steps

    @steps.setter
    def steps(self, value: int) -> None:
        self._state.steps = checks.whole_number(value, "steps")

    @property
    def last_dt(self) -> float:
        """The size of the last step. Not collective."""
        return self._state.last_dt

    @property
    def options(self) -> dict[str, Any]:
        """A copy of the constructor's arguments, as a checkpoint holds them. Not collective."""
        return self._options.stored()

    def centers(self) -> tuple[np.ndarray, ...]:
        """z, y and x of this rank's block of `velocity`, as an open grid. Not collective."""
        return np.ix_(*(axis[mine].copy() for axis, mine in zip(self._points, self.layout.slices, strict=True)))

    def stable_dt(self) -> float:
        """The longest step that the flow would choose now. Its own steps start shorter, and grow to this."""
        with self._call("stable_dt"):
            return self._longest_step()

    def step(self, dt: float | None = None) -> float:
        """Take one step, and return its size: ``dt``, or else the constructor's, or else the flow's own choice."""
        with self._call("step", dt=lambda: dt is None or checks.positive_number(dt, "dt")):
            return self._step(dt, math.inf)

    def _step(self, dt: float | None, time_left: float) -> float:
        """`step`, with no check of ``dt``, and within the time that is left of a run."""
        with self._call("step"):
            given = dt or self._options.dt
            while True:
                dt = self._fitted(float(given or self._own_step(time_left)), time_left)
                self._is_whole = False
                try:
                    is_taken = self._advance(dt, on_trial=not given)
                except BaseException as error:
                    if not (self._is_whole or self._refusal):
                        message = f"step {self.steps + 1} of this flow was left half done, by {error!r}"
                        self._refusal = RuntimeError(f"{message}: load its last checkpoint, or start again")
                    raise
                self._is_whole = True
                if is_taken:
                    break
            self._state.time += dt
            self._state.steps += 1
            self._state.last_dt = dt
            self._after_step()
        return dt

    def _fitted(self, dt: float, time_left: float) -> float:
        """A step within the time left. The last two share that, as one tiny step is bad for a multistep method."""
        if math.isinf(dt):
            raise self._refused_step("no limit gives this flow a step, so pass dt")
        if self.time + dt == self.time:
            message = f"a step of {dt:.3g} is too short to move the time. Pass a longer dt"
            raise self._refused_step(message)
        if time_left <= (1 + 1e-6) * dt:
            return time_left
        return time_left / 2 if time_left <= 2 * dt else dt

    # What the flow codes use.

    @classmethod
    def _name(cls, method: str) -> str:
        """A method's name in messages, such as "ChannelFlow.run"."""
        return f"{cls._KIND}.{method}"

    @contextlib.contextmanager
    def _call(self, method: str, **arguments: Callable[[], object]) -> Iterator[Context]:
        """Enter a public method, unless the flow has blown up.

        Each of ``arguments`` is a check, which raises, or returns a value that must be the same on all ranks.
        """
        with context_of(self.layout.runtime) as context:
            if self._refusal:
                raise Context.agreed(copy.copy(self._refusal))
            self._calls += 1
            with context.checking(self._name(method)) as same:  # even with no arguments: see runtime/user_errors.py
                same.update({key: check() for key, check in arguments.items()})
            yield context

    def _checked_velocity(self, context: Context, components: Sequence[Any], staggered: bool) -> list[np.ndarray]:
        """The u, v and w that were given to ``set_velocity``, as checked arrays."""
        with context.checking(self._name("set_velocity")) as same:
            same["staggered"] = checks.flag(staggered, "staggered")
            return [self._checked_field(block, name) for block, name in zip(components, "uvw", strict=True)]

    def _checked_field(self, block: Any, name: str) -> np.ndarray:
        """The user's values for a field, as an array that broadcasts to this rank's block. Not collective."""
        given = checks.coefficient(block, name, self.layout.local_shape)
        if np.abs(given).max(initial=0) > 1e100:
            raise ValueError(f"{name} must be below 1e100")
        return given

    def _perturbing(self, seed: int, rms: float) -> contextlib.AbstractContextManager[Context]:
        """Enter ``perturb``, and check its arguments."""
        return self._call(
            "perturb", seed=lambda: checks.whole_number(seed, "seed"), rms=lambda: checks.positive_number(rms, "rms")
        )

    @contextlib.contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        """Add the seconds that a block takes to ``timings[stage]``. Not collective."""
        began = time.perf_counter()
        yield
        self.timings[stage] += time.perf_counter() - began

    def _refused_step(self, reason: str) -> ValueError:
        """The error to raise on every rank for a step that has changed nothing yet. The flow stays usable."""
        self._is_whole = True
        return Context.agreed(ValueError(f"{self._name('step')}: {reason}"))

    def _blow_up(self, symptom: str, dt: float) -> BlowUpError:
        """Mark the flow as blown up, and return the error to raise on every rank."""
        limit, allowed = min(self._stability_limits().items(), key=lambda item: item[1])
        cause = "The steps were within the limits, so restart with a smaller cfl or dt, or start again on a finer grid"
        if dt > allowed * (1 + 1e-9):
            cause = (
                f"dt = {dt:.3g} is above the {limit} limit of {allowed:.3g}. Restart with a smaller dt, or with none"
            )
        self._refusal = BlowUpError(f"the flow blew up at t = {self.time:.6g}, step {self.steps}: {symptom}. {cause}")
        return Context.agreed(copy.copy(self._refusal))
