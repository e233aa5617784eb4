"""What a force and moving walls share: each is a function of the caller's, which we cannot look into.

So we call it on trial, at other times, and compare its *signatures*: a few numbers that stand for its result.
"""

from __future__ import annotations

import abc
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...runtime.mpi import MPI
from ...runtime.user_errors import raised_on_all_ranks
from .grid import ChannelGrid

Function = Callable[[Any], Any]
"""The user's function of the flow, which returns three components."""

ROUND_OFF = 1e-6
"""The relative error of a result that may have been worked out in single precision."""
NEGLIGIBLE = 1e-10
"""Of the largest speed: a change of the velocity that need not be followed."""

_SPACING = 1e-3  # the longest gap between two samples. After t = 1 it is this share of the time


class Prescribed(abc.ABC):
    """Something that the user's functions give. Its methods are collective, unless they say otherwise."""

    name: str
    """For messages."""
    components: str

    def __init__(self, grid: ChannelGrid) -> None:
        self._grid = grid
        self.reads_flow = False
        """Whether a function has ever asked for a field, or for anything that depends on one."""
        self._is_known_to_repeat = False
        random = np.random.default_rng(0)
        self._weights = [(weights := random.random(n)) / weights.sum() for n in grid.layout.shape[1:]]

    @abc.abstractmethod
    def signature(self, flow: Any, time: float) -> np.ndarray:
        """What stands for the result on the present fields at this time: a number for each plane and component."""

    def _result(self, function: Function, flow: Any, time: float, check: Callable[[Any], Any]) -> Any:
        """Call a function with the flow's clock at this time, and ``check`` its components. All ranks raise alike."""
        context = self._grid.context
        now, calls = flow.time, flow._calls
        with raised_on_all_ranks(context, f"ChannelFlow's {self.name}"):
            flow._state.time = time
            try:
                with context.outside():
                    given = function(flow)
            finally:
                flow._state.time = now
            if not isinstance(given, tuple | list | np.ndarray) or getattr(given, "ndim", 1) == 0 or len(given) != 3:
                raise TypeError(f"a {self.name} must return the three components {self.components}, not {given!r:.60}")
            components = check(given)
        self.reads_flow |= flow._calls > calls  # which are collective, so the ranks agree
        return components

    def _uneven_mean(self, values: np.ndarray) -> np.ndarray:
        """Over y and x, with weights under which no wave cancels. Not collective."""
        for weights in reversed(self._weights):
            values = values[..., 0] if values.shape[-1] == 1 else values @ weights
        return values

    def differ(self, a: np.ndarray, b: np.ndarray, by: float = ROUND_OFF) -> bool:
        """Whether two signatures differ in any component by more than this share of its size."""
        by_component = [np.abs(values).max(axis=0, initial=0) for values in (a - b, a)]
        difference, size = self._grid.engine.reduce(by_component, MPI.MAX)
        return bool((difference > by * size + 1e-12 * size.max()).any())

    def resolved(self, flow: Any, dt: float, turn: float, negligible: float, *, up_to: float = 1.0) -> float:
        """``dt``, halved until it resolves the function, or until what it misses, times dt, is ``negligible``.

        The function is sampled on the present fields, through the share of the step ``up_to`` which it acts. Where the
        step resolves it, the samples lie nearly on a parabola. That finds an oscillation, a switch or a pulse. An
        oscillation may advance by about twice the angle ``turn`` in a step.
        """
        longest = dt
        while dt > 1e-13 * flow.time and not self._is_smooth(flow, dt, turn, negligible, up_to):
            dt /= 2
        if dt < longest or not self._is_known_to_repeat:
            if self.differ(self.signature(flow, flow.time), self.signature(flow, flow.time)):
                message = (
                    f"ChannelFlow's {self.name} gave two different results for one flow at one time, so no step can "
                    "follow it: draw its random numbers, or change its state, in run's callback; or else pass dt"
                )
                raise self._grid.context.agreed(ValueError(message))
            self._is_known_to_repeat = True
        return dt

    def _is_smooth(self, flow: Any, dt: float, turn: float, negligible: float, up_to: float) -> bool:
        """For ``sin(omega t)``, each derivative with respect to ``t / dt`` is ``omega dt`` times the one before."""
        s = np.linspace(0, up_to, max(5, math.ceil(dt / (_SPACING * max(flow.time, 1.0))) + 1))
        samples = np.array([self.signature(flow, time) for time in (flow.time + s * dt).tolist()])
        basis = np.column_stack([np.ones_like(s), s - 0.5, (s - 0.5) ** 2 / 2])
        parabola = np.tensordot(np.linalg.pinv(basis), samples, 1)  # the value and two derivatives, in mid-step
        misfit = np.abs(samples - np.tensordot(basis, parabola, 1)).max(axis=0)
        by_component = np.abs([*parabola, misfit]).max(axis=1, initial=0)
        size, first, second, misfit = self._grid.engine.reduce(by_component, MPI.MAX)

        third = turn**3 * size + turn**2 * first + turn * second  # that may be. It would miss by about 1/300 of itself
        return bool((misfit <= third / 300 + ROUND_OFF * size + negligible / dt).all())


def largest(values: np.ndarray) -> float:
    """The largest absolute value, or zero if there is none."""
    return max(values.max(initial=0), -values.min(initial=0))
