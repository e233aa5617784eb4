"""Short vectors for kernels: `LANES` numbers at a time, with ``+ - * /``.

numba can vectorise a plain loop, but first checks at run time that no two rows overlap, and finishes
the row one point at a time. On rows of a hundred points that costs as much as the loop itself. LLVM
maps these vectors onto whatever the CPU has: SSE, AVX, AVX-512 or NEON.
"""

from __future__ import annotations

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from .compiling import INLINE

LANES = 8
_I32, _I64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), LANES))


def _shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))


def _splat(builder: Any, value: Any) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined), value, _I32(0))
    return _shuffle(builder, one, one, [0] * LANES)


def _first_lanes(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", ir.Constant(ir.VectorType(_I64, LANES), [*range(LANES)]), _splat(builder, count))


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _suffix(vector: Vector) -> str:
    return f"v{LANES}f{vector.dtype.bitwidth}"


@intrinsic
def load(_: Any, source: Any, index: Any) -> Any:
    """``source[index : index + LANES]`` of a `row`. A scalar stands for a constant row."""
    constant = isinstance(source, types.Float)
    vector = Vector(source if constant else source.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if constant:
            return _splat(builder, args[0])
        address = builder.bitcast(builder.gep(args[0], [args[1]]), context.get_value_type(vector).as_pointer())
        return builder.load(address, align=vector.dtype.bitwidth // 8)

    return vector(source, types.int64), emit


@intrinsic
def load_first(_: Any, source: Any, index: Any, count: Any) -> Any:
    """`load` that reads only the first ``count`` lanes, for the end of a caller's array. The others are ones."""
    vector = Vector(source.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, align = context.get_value_type(vector), vector.dtype.bitwidth // 8
        address = builder.bitcast(builder.gep(args[0], [args[1]]), kind.as_pointer())
        result = cgutils.alloca_once(builder, kind)
        with builder.if_else(builder.icmp_signed(">=", args[2], _I64(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(address, align=align), result)
            with part:
                mask, ones = _first_lanes(builder, args[2]), ir.Constant(kind, [1.0] * LANES)
                name = f"llvm.masked.load.{_suffix(vector)}.p0"
                builder.store(_call(builder, name, kind, address, _I32(align), mask, ones), result)
        return builder.load(result)

    return vector(source, types.int64, types.int64), emit


@intrinsic
def gather(_: Any, source: Any, indexes: Any) -> Any:
    """``source[indexes[:LANES]]``, of two rows."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        for n in range(LANES):
            at = context.cast(builder, builder.load(builder.gep(args[1], [_I64(n)])), indexes.dtype, types.int64)
            values = builder.insert_element(values, builder.load(builder.gep(args[0], [at])), _I32(n))
        return values

    return Vector(source.dtype)(source, indexes), emit


@intrinsic
def store(_: Any, target: Any, index: Any, vector: Any, count: Any) -> Any:
    """Write the first ``count`` lanes, or all of them, from ``target[index]`` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, at, values, wanted = args
        address, align = (
            builder.bitcast(builder.gep(pointer, [at]), values.type.as_pointer()),
            vector.dtype.bitwidth // 8,
        )
        with builder.if_else(builder.icmp_signed(">=", wanted, _I64(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(values, address, align=align)
            with part:
                name = f"llvm.masked.store.{_suffix(vector)}.p0"
                _call(builder, name, ir.VoidType(), values, address, _I32(align), _first_lanes(builder, wanted))

    return types.void(types.CPointer(vector.dtype), types.int64, vector, types.int64), emit


@intrinsic
def head(_: Any, vector: Any, count: Any) -> Any:
    """The first ``count`` lanes, and zeros after them."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(_first_lanes(builder, args[1]), args[0], ir.Constant(args[0].type, None))

    return vector(vector, types.int64), emit


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``, in one instruction where the CPU has it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.{_suffix(a)}", args[0].type, *args)

    return a(a, a, a), emit


@intrinsic
def widen(_: Any, vector: Any) -> Any:
    """The lanes in double precision."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fpext(args[0], context.get_value_type(signature.return_type))

    return Vector(types.float64)(vector), emit


@intrinsic
def narrow(_: Any, vector: Any, like: Any) -> Any:
    """The lanes in the precision of a row or an array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fptrunc(args[0], context.get_value_type(signature.return_type))

    return Vector(like.dtype)(vector, like), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = args[0]
        while (n := values.type.count) > 1:
            halves = (_shuffle(builder, values, values, list(range(at, at + n // 2))) for at in (0, n // 2))
            values = builder.fadd(*halves)
        return builder.extract_element(values, _I32(0))

    return vector.dtype(vector), emit


@intrinsic
def absolute(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.fabs.{_suffix(vector)}", args[0].type, *args)

    return vector(vector), emit


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger in each lane, and ``b`` if either is a NaN."""
    return a(a, a), lambda context, builder, signature, args: builder.select(builder.fcmp_ordered(">", *args), *args)


@intrinsic
def where_greater(_: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    """``yes`` in the lanes where ``a > b``, and ``no`` in the others."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", args[0], args[1]), args[2], args[3])

    return a(a, a, a, a), emit


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    """The largest lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.vector.reduce.fmax.{_suffix(vector)}", args[0].type.element, *args)

    return vector.dtype(vector), emit


@intrinsic
def prefetch(_: Any, source: Any, index: Any) -> Any:
    """Ask for the cache line of ``source[index]``, which need not exist. A scalar needs none."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(source, types.CPointer):
            address = builder.bitcast(builder.gep(args[0], [args[1]]), cgutils.voidptr_t)
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return types.void(source, types.int64), emit


# For complex numbers, a vector holds LANES / 2 pairs of a real and an imaginary part.


def _pair_addresses(builder: Any, args: Any, kind: Any) -> list[Any]:
    pointer, at, stride = args[:3]
    offsets = (builder.add(at, builder.mul(stride, _I64(n))) for n in range(LANES // 2))
    return [builder.bitcast(builder.gep(pointer, [to]), ir.VectorType(kind, 2).as_pointer()) for to in offsets]


@intrinsic
def gather_pairs(_: Any, source: Any, index: Any, stride: Any) -> Any:
    """The pairs at ``source[index]``, ``source[index + stride]``, and so on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = _pair_addresses(builder, args, context.get_value_type(source.dtype))
        parts = [builder.load(address, align=source.dtype.bitwidth // 8) for address in addresses]
        while len(parts) > 1:
            joined = [*range(2 * parts[0].type.count)]
            parts = [_shuffle(builder, a, b, joined) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

    return Vector(source.dtype)(source, types.int64, types.int64), emit


@intrinsic
def scatter_pairs(_: Any, target: Any, index: Any, stride: Any, vector: Any) -> Any:
    """The reverse of `gather_pairs`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for n, address in enumerate(_pair_addresses(builder, args, args[3].type.element)):
            pair = _shuffle(builder, args[3], args[3], [2 * n, 2 * n + 1])
            builder.store(pair, address, align=vector.dtype.bitwidth // 8)

    return types.void(types.CPointer(vector.dtype), types.int64, types.int64, vector), emit


@intrinsic
def pair(_: Any, real: Any, imaginary: Any) -> Any:
    """One complex number in every pair."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _shuffle(
            builder, _splat(builder, args[0]), _splat(builder, args[1]), [n % 2 * LANES for n in range(LANES)]
        )

    return Vector(real)(real, real), emit


@intrinsic
def load_doubled(_: Any, source: Any, index: Any) -> Any:
    """LANES / 2 real numbers, each twice, to scale pairs with."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        half = ir.VectorType(context.get_value_type(source.dtype), LANES // 2)
        address = builder.bitcast(builder.gep(args[0], [args[1]]), half.as_pointer())
        values = builder.load(address, align=source.dtype.bitwidth // 8)
        return _shuffle(builder, values, values, [n // 2 for n in range(LANES)])

    return Vector(source.dtype)(source, types.int64), emit


@intrinsic
def reals(_: Any, source: Any) -> Any:
    """A row of complex numbers as a row of their parts, and a real row as it is."""
    kind = types.CPointer(getattr(source.dtype, "underlying_float", source.dtype))
    return kind(source), lambda context, builder, signature, args: builder.bitcast(
        args[0], context.get_value_type(kind)
    )


@intrinsic
def complex_product(_: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x, y = args
        real, imaginary = (_shuffle(builder, y, y, [n // 2 * 2 + part for n in range(LANES)]) for part in (0, 1))
        crossed = builder.fmul(_shuffle(builder, x, x, [n ^ 1 for n in range(LANES)]), imaginary)
        signed = _shuffle(builder, builder.fneg(crossed), crossed, [n + n % 2 * LANES for n in range(LANES)])
        return _call(builder, f"llvm.fmuladd.{_suffix(a)}", x.type, x, real, signed)

    return a(a, a), emit


def _define(function: Any, instruction: str) -> None:
    @intrinsic
    def lanewise(_: Any, a: Any, b: Any) -> Any:
        return a(a, a), lambda context, builder, signature, args: getattr(builder, instruction)(*args)

    @overload(function, jit_options=INLINE)
    def on_vectors(a, b):  # type: ignore[no-untyped-def]  # numba compares the annotations
        return (lambda a, b: lanewise(a, b)) if isinstance(a, Vector) and a == b else None


for _function, _instruction in (
    (operator.add, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
    (operator.truediv, "fdiv"),
):
    _define(_function, _instruction)
