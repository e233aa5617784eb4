"""`recorded`: a method whose verbs are written down the first time, and from then on run without Python.

On a small block a kernel takes a microsecond or two, and Python far longer to make its work and to call it. So::

    @recorded(sums=1)
    def descend(self, verbs, alpha):
        verbs.compute(Work("descend", update_r, (self.r, self.q, alpha), over=range(n)))

    r_r = self.descend(0.5)

The body runs only once, and nothing is computed while it does. So it may use the verbs, but must have no other effect.
It gets a `Cell` for each float and each array among the method's arguments, which it can only hand on to a work or to
`Verbs.call`. It runs again for an array of another shape or type, and for each new value of any other argument.

Whatever it reads from ``self`` is fixed from then on, until `Recorder.forget`.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from .arguments import FLOATS
from .engine import Engine
from .native.routine import Routine, compile_together
from .verbs import Verbs

_MOST_KEPT = 128  # routines of one object. That which has not run for longest makes room.


class Recorder:
    """The base of a class that has `recorded` methods."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._routines: dict[Hashable, Routine] = {}
        self._callers: weakref.WeakSet[Recorder] = weakref.WeakSet()
        """Those whose methods have called one of these, however indirectly, and so hold a copy of its verbs."""
        self._has_recorded_ahead = False

    def record_ahead(self, calls: Iterable[tuple[Any, ...]]) -> None:
        """Write down calls that will follow, each as ``(self.method, *args)``, so that ranks share their compiling.

        It only saves time in a first run, so it does nothing when it is called again.
        """
        if self._has_recorded_ahead:
            return
        self._has_recorded_ahead = True
        kept = self._routines  # which `forget` would replace
        routines = {_key(method.__wrapped__, args): method.write(self, args) for method, *args in calls}
        compile_together(self.engine, list(routines.values()))
        kept.update(routines)

    def forget(self) -> None:
        """Have the methods written down anew. Call it on replacing an attribute that one of them reads."""
        for recorder in (self, *self._callers):
            recorder._routines = {}  # a new one, as a method that is running will put its routine back in the old


Owner = TypeVar("Owner", bound=Recorder)
Args = ParamSpec("Args")


def recorded(
    *, sums: int = 0, over_ranks: bool = True
) -> Callable[[Callable[Concatenate[Owner, Verbs, Args], None]], Callable[Concatenate[Owner, Args], Any]]:
    """Decorate a method ``(self, verbs, ...)``. It is called without the verbs, and with positional arguments.

    It then returns one float, or a list of so many ``sums``. Sum n adds up the n-th number that each part of each work
    has returned, on all ranks unless not ``over_ranks``. It is collective if it has any transfer, or such a sum.
    """

    def decorate(body: Any) -> Any:
        def write(owner: Recorder, args: Sequence[Any]) -> Routine:
            return Routine(owner, body, args, sums, over_ranks)

        @functools.wraps(body)
        def method(owner: Recorder, *args: Any) -> Any:
            # The routine is taken out while it runs, so that a call from inside it gets cells and sums of its own.
            routines = owner._routines
            key = (body, *map(type, args))  # a quick guess, which is right if all are floats, as in an iteration
            routine = routines.pop(key, None)
            if routine is None:
                key = _key(body, args)
                routine = routines.pop(key, None)
            if routine is None:
                routine = write(owner, args)
                compile_together(owner.engine, [routine])
            totals = routine.perform(args)
            routines[key] = routine
            if len(routines) > _MOST_KEPT:
                del routines[next(iter(routines))]
            return totals[0] if sums == 1 else totals

        vars(method).update(write=write)  # for `Recorder.record_ahead`
        vars(method).update(sums=sums, joins_its_caller=not (sums and over_ranks))  # for `Routine.call`
        return method

    return decorate


def _key(body: Any, args: Sequence[Any]) -> tuple[Any, ...]:
    """Calls with the same key share a routine."""
    return body, *map(_what_matters, args)


def _what_matters(value: Any) -> object:
    """All of an argument that the written verbs may depend on."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.flags.num
    if isinstance(value, tuple):
        return _with_types(value)
    if isinstance(value, FLOATS):
        return float
    return type(value), value


def _with_types(value: Any) -> tuple[Any, ...]:
    """A key that tells 1, 1.0 and True apart, which Python takes for equal."""
    entries = map(_with_types, value) if isinstance(value, tuple) else [value]
    return type(value), *entries
