"""Complex numbers in the vectors of ``simd.py``.

A vector holds half as many *pairs* as lanes, each of a real and an imaginary part: ``[re0, im0, re1, im1, ...]``.
Indexes and strides count real numbers, in a row from `reals`.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .vectors import (
    I64,
    LANES,
    SimdVector,
    alignment,
    broadcast,
    call_llvm,
    full_vector,
    joined,
    shuffle,
    suffix,
    vector_at,
)

_REAL_LANES = range(0, LANES, 2)
"""The lanes of the real parts. Each imaginary part is in the next lane."""


@intrinsic
def reals(_: Any, source: Any) -> Any:
    """A row of complex numbers as a row of their parts, and a real row as it is."""
    part_type = getattr(source.dtype, "underlying_float", source.dtype)
    kind = types.CPointer(part_type)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(kind))

    return kind(source), emit


def _pair_addresses(builder: Any, pointer: Any, at: Any, stride: Any, part_type: Any) -> list[Any]:
    """The addresses of the pairs at ``pointer[at + n * stride]``, for each of a vector's pairs ``n``."""
    addresses = []
    for n in range(LANES // 2):
        index = builder.add(at, builder.mul(stride, I64(n)))
        addresses.append(vector_at(builder, pointer, index, ir.VectorType(part_type, 2)))
    return addresses


@intrinsic
def gather_pairs(_: Any, source: Any, index: Any, stride: Any) -> Any:
    """A vector of the pairs at ``source[index]``, ``source[index + stride]``, and so on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, at, step = args
        addresses = _pair_addresses(builder, pointer, at, step, context.get_value_type(source.dtype))
        return joined(builder, [builder.load(address, align=alignment(source.dtype)) for address in addresses])

    return SimdVector(source.dtype)(source, types.int64, types.int64), emit


@intrinsic
def scatter_pairs(_: Any, target: Any, index: Any, stride: Any, vector: Any) -> Any:
    """Write a vector's pairs to ``target[index]``, ``target[index + stride]``, and so on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, at, step, values = args
        addresses = _pair_addresses(builder, pointer, at, step, values.type.element)
        for lane, address in zip(_REAL_LANES, addresses, strict=True):
            one_pair = shuffle(builder, values, values, [lane, lane + 1])
            builder.store(one_pair, address, align=alignment(vector.dtype))

    return types.void(types.CPointer(vector.dtype), types.int64, types.int64, vector), emit


@intrinsic
def pair(_: Any, real: Any, imaginary: Any) -> Any:
    """A vector with one complex number in every pair: ``[real, imaginary, real, imaginary, ...]``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        all_real = broadcast(builder, args[0])
        all_imaginary = broadcast(builder, args[1])
        first_of_each = [0, LANES]
        return shuffle(builder, all_real, all_imaginary, first_of_each * (LANES // 2))

    return SimdVector(real)(real, real), emit


@intrinsic
def load_doubled(_: Any, source: Any, index: Any) -> Any:
    """LANES / 2 real numbers from ``source[index]`` on, each twice, to scale pairs with: ``[s0, s0, s1, s1, ...]``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, at = args
        half = ir.VectorType(context.get_value_type(source.dtype), LANES // 2)
        values = builder.load(vector_at(builder, pointer, at, half), align=alignment(source.dtype))
        return shuffle(builder, values, values, [lane // 2 for lane in range(LANES)])

    return SimdVector(source.dtype)(source, types.int64), emit


@intrinsic
def complex_product(_: Any, a: Any, b: Any) -> Any:
    """The product of each pair of ``a`` with the same pair of ``b``, as complex numbers.

    (p + iq)(r + is) = (pr - qs) + i(qr + ps). On pairs that is ``[p, q] * [r, r] + [-qs, ps]``: one multiplication and
    one fused multiply-add, with no need to part the real lanes from the imaginary ones.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def pairs_of(u: Any, v: Any, first: int, second: int) -> Any:
            """Each pair from these two lanes, which count from its own start. Those of ``v`` follow all of ``u``'s."""
            lanes = []
            for lane in range(0, a.lanes, 2):
                lanes += [lane + first, lane + second]
            return shuffle(builder, u, v, lanes)

        x, y = args
        real = pairs_of(y, y, 0, 0)  # [r, r]
        imaginary = pairs_of(y, y, 1, 1)  # [s, s]
        swapped = pairs_of(x, x, 1, 0)  # [q, p]
        crossed = builder.fmul(swapped, imaginary)  # [qs, ps]
        signed = pairs_of(builder.fneg(crossed), crossed, 0, a.lanes + 1)  # [-qs, ps]
        return call_llvm(builder, f"llvm.fmuladd.{suffix(a)}", x.type, x, real, signed)

    return a(a, a), emit


@intrinsic
def swap_pairs(_: Any, vector: Any) -> Any:
    """The vector with the two parts of each pair exchanged: ``[im0, re0, im1, re1, ...]``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return shuffle(builder, args[0], args[0], [lane ^ 1 for lane in range(vector.lanes)])

    return vector(vector), emit


@intrinsic
def reverse_pairs(_: Any, vector: Any) -> Any:
    """The vector with its pairs in the opposite order."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return shuffle(builder, args[0], args[0], [(vector.lanes - 1 - lane) ^ 1 for lane in range(vector.lanes)])

    return vector(vector), emit


@intrinsic
def full_pair(_: Any, real: Any, imaginary: Any, like: Any) -> Any:
    """`pair`, as a full vector."""
    vector = full_vector(like)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        all_real, all_imaginary = (broadcast(builder, part, vector.lanes) for part in args[:2])
        return shuffle(builder, all_real, all_imaginary, [0, vector.lanes] * (vector.lanes // 2))

    return vector(vector.dtype, vector.dtype, like), emit


@intrinsic
def load_columns(_: Any, source: Any, index: Any, stride: Any) -> Any:
    """Two neighbouring columns of a complex matrix, from ``source[index]`` down, as two full vectors.

    The matrix's rows lie ``stride`` apart. One load takes a row's entries of both, and two shuffles part the columns.
    """
    vector = full_vector(source)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, at, step = args
        addresses = _rows_of_two_pairs(builder, pointer, at, step, context.get_value_type(vector))
        rows = [builder.load(address, align=alignment(vector.dtype)) for address in addresses]
        upper, lower = joined(builder, rows[: len(rows) // 2]), joined(builder, rows[len(rows) // 2 :])
        columns = [
            shuffle(builder, upper, lower, [4 * n + 2 * column + part for n in range(len(rows)) for part in (0, 1)])
            for column in (0, 1)
        ]
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(vector, 2)(source, types.int64, types.int64), emit


@intrinsic
def store_columns(_: Any, target: Any, index: Any, stride: Any, left: Any, right: Any) -> Any:
    """The reverse of `load_columns`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer, at, step, a, b = args
        for n, address in enumerate(_rows_of_two_pairs(builder, pointer, at, step, a.type)):
            lanes = [2 * n, 2 * n + 1, left.lanes + 2 * n, left.lanes + 2 * n + 1]
            builder.store(shuffle(builder, a, b, lanes), address, align=alignment(left.dtype))

    return types.void(types.CPointer(left.dtype), types.int64, types.int64, left, left), emit


def _rows_of_two_pairs(builder: Any, pointer: Any, at: Any, stride: Any, kind: Any) -> list[Any]:
    """The addresses of four numbers at ``pointer[at + n * stride]``, for each pair ``n`` of a vector of this kind."""
    indexes = [builder.add(at, builder.mul(stride, I64(n))) for n in range(kind.count // 2)]
    return [vector_at(builder, pointer, index, ir.VectorType(kind.element, 4)) for index in indexes]
