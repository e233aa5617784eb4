"""`Call`: a kernel bound to its arguments, which a thread can run without Python, and so without the GIL.

A call is a function pointer and an *argument block*. The block is a row of int64 words::

    entry, kernel, (source, word) of the condition, (source, word) of argument 0, of argument 1, ...

``entry`` is `enter` of ``call_kernels.py``, compiled for the types of these arguments. It loads them, and calls the
kernel if the condition, which is ``when``, is true. A tuple counts as its entries.

A *source* says where a value is. If it is `GIVEN`, the word is the value: an integer, the bits of a float, or the
``id`` of an array, which is its address. Otherwise the word is the address of the value, or of a table of values.

A call is run for an *item*, such as one tile of an FFT, in a *slot*, which differs between threads that run at once.
`PerItem` and `PerSlot` make an argument depend on those. So one call serves all threads, however many there are.
"""

from __future__ import annotations

import functools
import struct
from array import array
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numba
import numpy as np
from numba import types

from .call_kernels import GIVEN, MOST_RESULTS, PER_ITEM, PER_SLOT, VARIABLE, enter
from .compiling import address_of
from .records import WORD

_DOUBLE, _INTEGER = struct.Struct("d"), struct.Struct("q")

# The bits of an array's flags that are part of its type for numba.
_C_ORDER, _FORTRAN_ORDER, _ALIGNED_AND_WRITABLE = 0x1, 0x2, 0x500


class _Table:
    """An argument that is looked up whenever its call runs. All its values must have one type."""

    source: int

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values
        encoded = [_encoded_leaves(value) for value in values]
        self.kinds = encoded[0][0]
        if any(kinds != self.kinds for kinds, _ in encoded[1:]):
            raise TypeError("the values of one argument differ in their types")
        # A tuple has a column of values for each of its entries.
        self.words = array("q", [words[column] for column in range(len(self.kinds)) for _, words in encoded])
        address, _ = self.words.buffer_info()
        self.operands: list[int] = []
        """What a block holds of it: for each column, the source and the address."""
        for column in range(len(self.kinds)):
            self.operands += self.source, address + column * WORD * len(values)


class PerItem(_Table):
    """An argument that is ``values[item]``."""

    source = PER_ITEM


class PerSlot(_Table):
    """An argument that is ``values[slot]``, such as a thread's own buffer."""

    source = PER_SLOT


class Variable(_Table):
    """An argument that may be replaced between two runs of its calls, by another of the same type."""

    source = VARIABLE

    def __init__(self, value: Any) -> None:
        super().__init__([value])
        self._first = self.values, self.words[:]

    def reset(self) -> None:
        """Go back to the value that it was made with. After a run, that lets go of a caller's array."""
        self.values, self.words[:] = self._first

    def set(self, value: Any) -> None:
        """Replace it."""
        kinds, words = _encoded_leaves(value)
        if kinds != self.kinds:
            raise TypeError("a variable cannot change its type")
        self.values = [value]
        self.words[:] = array("q", words)


class Scalar(_Table):
    """Like a `Variable`, for one float, such as CG's alpha. Set it by ``scalar.value[0] = ...``, which costs less."""

    source = VARIABLE

    def __init__(self, value: float = 0.0) -> None:
        super().__init__([float(value)])
        self.value = memoryview(self.words).cast("B").cast("d")


LOOKED_UP = frozenset((PerItem, PerSlot, Variable, Scalar))
"""The classes of the arguments that only a `Call` can pass."""


class Call:
    """``kernel(*arguments)``, if ``when`` is true. It keeps its arguments alive, and compiles the kernel if need be.

    An argument is an array, an integer, a float, a bool, one of the classes above, or a tuple of any of them. The
    kernel returns nothing, a float, or a tuple of floats.
    """

    __slots__ = ("_block", "_kept", "address", "results")

    def __init__(self, kernel: Callable[..., Any], *arguments: Any, when: bool | PerItem = True) -> None:
        self._kept = when, arguments
        kinds: list[Hashable] = [kernel]
        words = [0, 0]
        _append(self._kept, kinds, words)
        key = tuple(kinds)
        compiled = _compiled.get(key)
        if compiled is None:
            compiled = _compiled[key] = _compile(kernel, arguments)
        words[0], words[1], self.results = compiled
        """``results`` is how many floats it returns."""
        self._block = array("q", words)
        self.address, _ = self._block.buffer_info()


_compiled: dict[tuple[Hashable, ...], tuple[int, int, int]] = {}
"""By a kernel and the kinds of its arguments: the addresses of the entry and of the kernel, and how much it returns."""


def _append(arguments: tuple[Any, ...], kinds: list[Hashable], words: list[int]) -> None:
    """Add some arguments to a block, and their kinds to a list."""
    for argument in arguments:
        if isinstance(argument, _Table):
            kinds += argument.kinds
            words += argument.operands
        elif isinstance(argument, tuple):
            _append(argument, kinds, words)
        else:
            kind, word = _encoded(argument)
            kinds.append(kind)
            words += GIVEN, word


def _encoded_leaves(value: Any) -> tuple[list[Hashable], list[int]]:
    """The kinds and the words of a value, which may be a tuple."""
    kinds: list[Hashable] = []
    block: list[int] = []
    _append((value,), kinds, block)
    return kinds, block[1::2]


def _encoded(value: Any) -> tuple[Hashable, int]:
    """A value's kind, which decides its type for numba and is much quicker to find; and its word."""
    if isinstance(value, np.ndarray):
        flags = value.flags.num
        order = flags & _C_ORDER or flags & _FORTRAN_ORDER
        return (value.dtype, value.ndim, order | flags & _ALIGNED_AND_WRITABLE), id(value)
    if isinstance(value, float):
        return float, _INTEGER.unpack(_DOUBLE.pack(value))[0]
    if isinstance(value, bool | np.bool_):
        return bool, int(value)
    if isinstance(value, int | np.int64):
        return int, int(value)
    raise TypeError(f"a kernel cannot be bound to a {type(value).__name__}")


def _leaves(value: Any) -> Iterator[Any]:
    """All the entries of a tuple, and of the tuples in it; or else the value itself. It serves numba's types too."""
    if isinstance(value, tuple | types.BaseTuple):
        for entry in value:
            yield from _leaves(entry)
    else:
        yield value


def _example(argument: Any) -> Any:
    """A value of the type that the kernel will be given for this argument."""
    if isinstance(argument, _Table):
        return argument.values[0]
    if isinstance(argument, tuple):
        make = getattr(argument, "_make", tuple)  # a named tuple keeps its class
        return make(map(_example, argument))
    return argument


def _compile(kernel: Any, arguments: tuple[Any, ...]) -> tuple[int, int, int]:
    """An entry of `_compiled`."""
    takes = tuple(numba.typeof(_example(argument)) for argument in arguments)
    function = address_of(kernel, takes)
    returns = kernel.overloads[takes].signature.return_type
    results = [] if returns == types.none else list(_leaves(returns))
    if len(results) > MOST_RESULTS or any(result != types.float64 for result in results):
        raise TypeError(f"{kernel.__name__} returns {returns}, which a Call cannot hold")
    return _entry(tuple(_leaves(takes)), len(results)), function, len(results)


@functools.cache
def _entry(takes: tuple[Any, ...], results: int) -> int:
    """The address of `enter`, for a kernel that takes these types and returns so many floats."""
    signature = types.Tuple([types.Tuple(takes), types.UniTuple(types.float64, results)])
    return address_of(enter, (*[types.int64] * 4, types.TypeRef(signature)))
