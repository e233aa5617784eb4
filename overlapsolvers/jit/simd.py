"""Short vectors for kernels: `LANES` numbers at a time, with ``+ - * /``.

numba can vectorise a plain loop, but first checks at run time that no two rows overlap, and finishes
the row one point at a time. On rows of a hundred points that costs as much as the loop itself. LLVM
maps these vectors onto whatever the CPU has: SSE, AVX, AVX-512 or NEON.

A *lane* is one of a vector's numbers, and a *row* is a pointer from ``intrinsics.row``. For rows of n points,
``y += a x`` is::

    for i in range(0, n, LANES):
        result = fma(load(a, i), load(x, i), load(y, i))
        store(y, i, result, n - i)      # the last store writes only the lanes that are left

`load` always reads a whole vector, so the arrays need room after their ends, which `Engine.zeros` leaves. For other
arrays there is `load_first`. ``pairs.py`` has complex numbers. To use these modules, their docstrings are enough;
``intrinsics.py`` says how to read the code under them, and ``vectors.py`` has what it is built from.

`LANES` doubles fill a cache line, but as many singles only half of one. A *full* vector fills it in either precision:
see `full_lanes`. The arithmetic and the stores take both kinds.
"""

from __future__ import annotations

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, type_callable

from .vectors import (
    I32,
    I64,
    LANES,
    SimdVector,
    alignment,
    broadcast,
    call_llvm,
    first_lanes,
    full_vector,
    shuffle,
    suffix,
    vector_at,
)

# Loads and stores.


@intrinsic
def load(_: Any, source: Any, index: Any) -> Any:
    """``source[index : index + LANES]`` of a `row`. A scalar stands for a constant row."""
    constant = isinstance(source, types.Float)
    vector = SimdVector(source if constant else source.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if constant:
            return broadcast(builder, args[0])
        pointer, at = args
        address = vector_at(builder, pointer, at, context.get_value_type(vector))
        return builder.load(address, align=alignment(vector.dtype))

    return vector(source, types.int64), emit


@intrinsic
def load_first(_: Any, source: Any, index: Any, count: Any) -> Any:
    """``source[index : index + count]`` in the first lanes, and ones in any others.

    Unlike `load` it reads nothing beyond those, so it is safe at the end of a caller's array.
    """
    vector = SimdVector(source.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, at, wanted = args
        kind = context.get_value_type(vector)
        align = alignment(vector.dtype)
        address = vector_at(builder, pointer, at, kind)
        result = cgutils.alloca_once(builder, kind)
        with builder.if_else(builder.icmp_signed(">=", wanted, I64(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(address, align=align), result)
            with part:
                mask = first_lanes(builder, wanted)
                ones = ir.Constant(kind, [1.0] * LANES)
                name = f"llvm.masked.load.{suffix(vector)}.p0"
                builder.store(call_llvm(builder, name, kind, address, I32(align), mask, ones), result)
        return builder.load(result)

    return vector(source, types.int64, types.int64), emit


@intrinsic
def gather(_: Any, source: Any, indexes: Any) -> Any:
    """``source[indexes[:LANES]]``, where both are rows."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source_row, index_row = args
        values = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        for lane in range(LANES):
            index = builder.load(builder.gep(index_row, [I64(lane)]))
            at = context.cast(builder, index, indexes.dtype, types.int64)
            value = builder.load(builder.gep(source_row, [at]))
            values = builder.insert_element(values, value, I32(lane))
        return values

    return SimdVector(source.dtype)(source, indexes), emit


@intrinsic
def store(_: Any, target: Any, index: Any, vector: Any, count: Any) -> Any:
    """Write the first ``count`` lanes, or all of them if it has no more, from ``target[index]`` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, at, values, wanted = args
        address = vector_at(builder, pointer, at, values.type)
        align = alignment(vector.dtype)
        with builder.if_else(builder.icmp_signed(">=", wanted, I64(vector.lanes)), likely=True) as (whole, part):
            with whole:
                builder.store(values, address, align=align)
            with part:
                name = f"llvm.masked.store.{suffix(vector)}.p0"
                mask = first_lanes(builder, wanted, vector.lanes)
                call_llvm(builder, name, ir.VoidType(), values, address, I32(align), mask)

    return types.void(types.CPointer(vector.dtype), types.int64, vector, types.int64), emit


@intrinsic
def prefetch(_: Any, source: Any, index: Any) -> Any:
    """Ask for the cache line of ``source[index]``, which need not exist. For a scalar ``source`` it does nothing."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(source, types.CPointer):
            pointer, at = args
            address = builder.bitcast(builder.gep(pointer, [at]), cgutils.voidptr_t)
            for_reading = I32(0)
            into_all_caches = I32(3)
            as_data = I32(1)
            call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, into_all_caches, as_data)

    return types.void(source, types.int64), emit


# Arithmetic on real numbers.


@intrinsic
def head(_: Any, vector: Any, count: Any) -> Any:
    """The vector's first ``count`` lanes, and zeros after them."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, wanted = args
        zeros = ir.Constant(values.type, None)
        return builder.select(first_lanes(builder, wanted, vector.lanes), values, zeros)

    return vector(vector, types.int64), emit


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``, in one instruction where the CPU has it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call_llvm(builder, f"llvm.fmuladd.{suffix(a)}", args[0].type, *args)

    return a(a, a, a), emit


@intrinsic
def widen(_: Any, vector: Any) -> Any:
    """A vector of single-precision numbers, converted to double precision."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fpext(args[0], context.get_value_type(signature.return_type))

    return SimdVector(types.float64)(vector), emit


@intrinsic
def narrow(_: Any, vector: Any, like: Any) -> Any:
    """A vector of double-precision numbers, rounded to the precision of ``like``, a row or an array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fptrunc(args[0], context.get_value_type(signature.return_type))

    return SimdVector(like.dtype)(vector, like), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of a vector's lanes. Its upper half is added to its lower half, until one lane is left."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = args[0]
        while values.type.count > 1:
            half = values.type.count // 2
            lower = shuffle(builder, values, values, list(range(half)))
            upper = shuffle(builder, values, values, list(range(half, 2 * half)))
            values = builder.fadd(lower, upper)
        return builder.extract_element(values, I32(0))

    return vector.dtype(vector), emit


@intrinsic
def absolute(_: Any, vector: Any) -> Any:
    """The absolute value of each lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call_llvm(builder, f"llvm.fabs.{suffix(vector)}", args[0].type, *args)

    return vector(vector), emit


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger of ``a`` and ``b`` in each lane, and ``b`` if either is a NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x, y = args
        return builder.select(builder.fcmp_ordered(">", x, y), x, y)

    return a(a, a), emit


@intrinsic
def where_greater(_: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    """``yes`` in the lanes where ``a > b``, and ``no`` in the others."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x, y, if_greater, otherwise = args
        return builder.select(builder.fcmp_ordered(">", x, y), if_greater, otherwise)

    return a(a, a, a, a), emit


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    """The largest of a vector's lanes, as a scalar."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call_llvm(builder, f"llvm.vector.reduce.fmax.{suffix(vector)}", args[0].type.element, *args)

    return vector.dtype(vector), emit


@intrinsic
def unzip(_: Any, low: Any, high: Any) -> Any:
    """The even entries and the odd ones of ``concatenate([low, high])``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        halves = [shuffle(builder, args[0], args[1], list(range(first, 2 * low.lanes, 2))) for first in (0, 1)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(low, 2)(low, low), emit


@intrinsic
def interleave(_: Any, evens: Any, odds: Any) -> Any:
    """The reverse of `unzip`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = [n // 2 + n % 2 * evens.lanes for n in range(2 * evens.lanes)]
        halves = [shuffle(builder, args[0], args[1], half) for half in (lanes[: evens.lanes], lanes[evens.lanes :])]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(evens, 2)(evens, evens), emit


def _define_operator(function: Any, instruction: str) -> None:
    """Make a Python operator on two vectors of one type compile to this LLVM instruction."""

    @type_callable(function)
    def result_type(_: Any) -> Any:
        return lambda a, b: a if isinstance(a, SimdVector) and a == b else None

    @lower_builtin(function, SimdVector, SimdVector)
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


# Full vectors. ``like`` is a row or an array, real or complex, which gives the precision.


@intrinsic
def full_lanes(_: Any, like: Any) -> Any:
    """How many lanes a full vector has: `LANES` in double precision, and twice that in single."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return I64(full_vector(like).lanes)

    return types.int64(like), emit


@intrinsic
def load_full(_: Any, source: Any, index: Any) -> Any:
    """A full vector of a real `row`, from ``source[index]`` on."""
    vector = full_vector(source)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, at = args
        address = vector_at(builder, pointer, at, context.get_value_type(vector))
        return builder.load(address, align=alignment(vector.dtype))

    return vector(source, types.int64), emit


@intrinsic
def full(_: Any, value: Any, like: Any) -> Any:
    """A full vector with this number, rounded to its precision, in every lane."""
    vector = full_vector(like)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return broadcast(builder, args[0], vector.lanes)

    return vector(vector.dtype, like), emit
