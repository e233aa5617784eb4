"""The type of the vectors of ``simd.py`` and ``pairs.py``, and the LLVM instructions that both are written in."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

LANES = 8
I32 = ir.IntType(32)
I64 = ir.IntType(64)


class SimdVector(types.Type):
    """numba's type for so many real numbers of one ``dtype``."""

    def __init__(self, dtype: Any, lanes: int = LANES) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"SimdVector({dtype}, {lanes})")


@register_model(SimdVector)
class _VectorModel(models.PrimitiveModel):
    """Tells numba that a `SimdVector` is one of LLVM's vectors, such as ``<8 x double>``."""

    def __init__(self, manager: Any, kind: SimdVector) -> None:
        lane_type = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(lane_type, kind.lanes))


def shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    """``concatenate([a, b])[lanes]``."""
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))


def joined(builder: Any, parts: list[Any]) -> Any:
    """``concatenate(parts)``, for vectors of one type whose number is a power of two."""
    while len(parts) > 1:  # two by two
        all_of_both = list(range(2 * parts[0].type.count))
        parts = [shuffle(builder, a, b, all_of_both) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def broadcast(builder: Any, value: Any, lanes: int = LANES) -> Any:
    """A vector with this scalar in every lane."""
    undefined = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    in_first_lane = builder.insert_element(undefined, value, I32(0))
    return shuffle(builder, in_first_lane, in_first_lane, [0] * lanes)


def first_lanes(builder: Any, count: Any, lanes: int = LANES) -> Any:
    """The mask ``arange(lanes) < count``."""
    lane_numbers = ir.Constant(ir.VectorType(I64, lanes), list(range(lanes)))
    return builder.icmp_signed("<", lane_numbers, broadcast(builder, count, lanes))


def vector_at(builder: Any, pointer: Any, index: Any, kind: Any) -> Any:
    """The address of ``pointer[index]``, as that of a vector of LLVM's type ``kind``."""
    return builder.bitcast(builder.gep(pointer, [index]), kind.as_pointer())


def alignment(dtype: Any) -> int:
    """The bytes of one number. A vector may start at any number of a row, so no more can be assumed."""
    return dtype.bitwidth // 8


def call_llvm(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Call one of LLVM's built-in functions, which returns the type ``result``."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def suffix(vector: SimdVector) -> str:
    """A vector's type as the names of LLVM's built-in functions spell it, such as ``v8f64``."""
    return f"v{vector.lanes}f{vector.dtype.bitwidth}"


def full_vector(like: Any) -> SimdVector:
    """The vector that fills a cache line, in the precision of a row or an array, real or complex."""
    part_type = getattr(like.dtype, "underlying_float", like.dtype)
    return SimdVector(part_type, LANES * 64 // part_type.bitwidth)
