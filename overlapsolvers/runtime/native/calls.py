"""`Call`: a `Task` that a thread can run without Python, and so without the GIL.

A call is a function pointer and an *argument block*. The block is a row of int64 words::

    entry, kernel, (source, word) of the condition, (source, word) of argument 0, of argument 1, ...

``entry`` is `enter` of ``call_kernels.py``, compiled for the types of these arguments. It loads them, and calls the
kernel if the condition, which is ``when``, is true. A tuple counts as its entries.

A *source* says where a value is. If it is `GIVEN`, the word is the value. Otherwise the word is the address of a cell's
value, or of a table with one for each item or each slot. So one call serves all threads, however many there are.
"""

from __future__ import annotations

from array import array
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numba
from numba import types

from ...jit.compiling import address_of, without_wrapper
from ...jit.sharing import in_any_order
from ..arguments import Cell, PerItem, PerSlot, Task, encoded
from .call_kernels import GIVEN, IN_CELL, MOST_RESULTS, PER_ITEM, PER_SLOT, enter


class Call:
    """A task, for these items. It keeps its arguments alive, and compiles the kernel if need be."""

    def __init__(self, task: Task, items: Sequence[Any] = ()) -> None:
        self._items = items
        self._kept: list[Any] = [task]
        self._kinds: list[Hashable] = [task.kernel]
        self._block = array("q", [0, 0])
        self._append((task.when, task.args))
        key = tuple(self._kinds)
        if key not in _compiled:
            _compiled[key] = _compile(without_wrapper(task.kernel), self._example(task.args))
        self._block[0], self._block[1], self.results = _compiled[key]
        """``results`` is how many floats it returns."""
        self.address, _ = self._block.buffer_info()

    def _append(self, args: tuple[Any, ...]) -> None:
        for each in args:
            if isinstance(each, tuple):
                self._kinds.append((type(each), len(each)))
                self._append(each)
            elif isinstance(each, Cell):
                self._add(each.kind, IN_CELL, each.word.buffer_info()[0])
            elif isinstance(each, PerItem):
                self._add_table(PER_ITEM, [each.of(item) for item in self._items])
            elif isinstance(each, PerSlot):
                self._add_table(PER_SLOT, each.values)
            else:
                kind, word = encoded(each)
                self._add(kind, GIVEN, word)

    def _add_table(self, source: int, values: Sequence[Any]) -> None:
        """An argument that is one of these values. A tuple has a table for each of its entries."""
        self._kept.append(values)
        if len(values) == 1:
            self._append((values[0],))
        elif isinstance(values[0], tuple):
            self._kinds.append((type(values[0]), len(values[0])))
            for column in zip(*values, strict=True):
                self._add_table(source, column)
        else:
            kinds, words = zip(*map(encoded, values), strict=True)
            if kinds.count(kinds[0]) < len(kinds):
                raise TypeError("the values of one argument differ in their types")
            self._kept.append(table := array("q", words))
            self._add(kinds[0], source, table.buffer_info()[0])

    def _add(self, kind: Hashable, source: int, word: int) -> None:
        self._kinds.append(kind)
        self._block.extend((source, word))

    def _example(self, argument: Any) -> Any:
        """A value of the type that the kernel will be given for this argument."""
        if isinstance(argument, tuple):
            make = getattr(argument, "_make", tuple)  # a named tuple keeps its class
            return make(map(self._example, argument))
        if isinstance(argument, PerItem):
            return argument.of(self._items[0])
        if isinstance(argument, PerSlot):
            return argument.values[0]
        return argument.value if isinstance(argument, Cell) else argument


_compiled: dict[tuple[Hashable, ...], tuple[int, int, int]] = {}
"""By a kernel and the kinds of its arguments: the addresses of the entry and of the kernel, and how much it returns."""


def _leaves(value: Any) -> Iterator[Any]:
    """All the entries of a tuple, and of the tuples in it; or else the value itself. It serves numba's types too."""
    if isinstance(value, tuple | types.BaseTuple):
        for entry in value:
            yield from _leaves(entry)
    else:
        yield value


def _compile(kernel: Any, arguments: tuple[Any, ...]) -> tuple[int, int, int]:
    """An entry of `_compiled`."""
    takes = tuple(map(numba.typeof, arguments))
    passed = [kind.copy(readonly=False) if isinstance(kind, types.Array) else kind for kind in _leaves(takes)]
    for_enter = *[types.int64] * 4, types.TypeRef(types.Tuple(passed))  # which serves read-only arrays too
    function, entry = in_any_order(lambda pair: address_of(*pair), [(kernel, takes), (enter, for_enter)])
    returns = kernel.overloads[takes].signature.return_type
    results = [] if returns == types.none else list(_leaves(returns))
    if len(results) > MOST_RESULTS or any(result != types.float64 for result in results):
        raise TypeError(
            f"{kernel.__name__} returns {returns}, but a work's kernel must return nothing, or up to {MOST_RESULTS} "
            "floats in double precision: convert its results with np.float64()"
        )
    return entry, function, len(results)
