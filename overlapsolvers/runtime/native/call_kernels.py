"""The compiled side of a `Call`. ``calls.py`` draws the argument block; ``intrinsics.py`` explains ``@intrinsic``."""

from __future__ import annotations

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...jit.compiling import by_address, inline
from ...jit.foreign import call_kernel, emit_kernel_call
from ...jit.records import WORD, ArrayObject, integers_at

GIVEN, IN_CELL, PER_ITEM, PER_SLOT = range(4)
"""The sources of an argument."""
MOST_RESULTS = 8
"""The most floats that a call returns."""

_WORD = ir.IntType(64)


@inline
def run_call(block: int, item: int, slot: int, results: int) -> None:
    """Run the call whose block is at this address. What it returns is stored at the address ``results``."""
    entry = integers_at(block)[0]
    call_kernel(entry, (block, item, slot, results, 0))


@by_address
def enter(block: int, item: int, slot: int, results: int, signature: Any) -> int:
    """`run_call`, for one ``signature``: the types that a kernel takes.

    Only the compiler reads ``signature``, so `run_call` passes 0 in its place.
    """
    _load_and_call(block, item, slot, results, signature)
    return 0


@intrinsic
def _load_and_call(_: Any, block: Any, item: Any, slot: Any, results: Any, signature: Any) -> Any:
    takes = signature.instance_type
    returns = types.UniTuple(types.float64, MOST_RESULTS)  # the room for them: a kernel fills only what it returns

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        block, item, slot, results, _ = args
        block = _words_at(builder, block)

        def word_of(n: int) -> Any:
            """The value of the block's n-th (source, word), as a word. The condition is number 0."""
            source = _load(builder, block, 2 + 2 * n)
            own_word = builder.gep(block, [_WORD(3 + 2 * n)])

            def source_is(which: int) -> Any:
                return builder.icmp_signed("==", source, _WORD(which))

            index = builder.select(source_is(PER_ITEM), item, builder.select(source_is(PER_SLOT), slot, _WORD(0)))
            in_table = builder.gep(_words_at(builder, builder.load(own_word)), [index])
            return builder.load(builder.select(source_is(GIVEN), own_word, in_table))

        with builder.if_then(cgutils.is_not_null(builder, word_of(0))):
            values = [_decoded(context, builder, kind, word_of(1 + n)) for n, kind in enumerate(takes)]
            returned = emit_kernel_call(context, builder, _load(builder, block, 1), returns, takes, values)
            builder.store(returned, builder.inttoptr(results, returned.type.as_pointer()))
        return context.get_dummy_value()

    return types.none(block, item, slot, results, signature), emit


def _words_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, _WORD.as_pointer())


def _load(builder: Any, words: Any, n: int) -> Any:
    return builder.load(builder.gep(words, [_WORD(n)]))


def _decoded(context: Any, builder: Any, kind: Any, word: Any) -> Any:
    """The value of this type that a word stands for."""
    if kind == types.float64:
        return builder.bitcast(word, ir.DoubleType())
    if not isinstance(kind, types.Array):
        return context.cast(builder, word, types.int64, kind)
    data, shape, strides = (
        _load(builder, _words_at(builder, word), field.offset // WORD)
        for field in (ArrayObject.data, ArrayObject.shape, ArrayObject.strides)
    )
    shape, strides = (
        [_load(builder, _words_at(builder, table), axis) for axis in range(kind.ndim)] for table in (shape, strides)
    )
    entry = context.get_data_type(kind.dtype)
    fields = {
        "nitems": functools.reduce(builder.mul, shape, _WORD(1)),
        "itemsize": _WORD(context.get_abi_sizeof(entry)),
        "data": builder.inttoptr(data, entry.as_pointer()),
        "shape": cgutils.pack_array(builder, shape, _WORD),
        "strides": cgutils.pack_array(builder, strides, _WORD),
    }
    array = context.get_constant_null(kind)
    for name, value in fields.items():
        array = context.data_model_manager[kind].set(builder, array, value, name)
    return array
