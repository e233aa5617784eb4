"""The few instructions that kernels need and numba does not offer.

How to read an ``@intrinsic``: numba calls it while it compiles a kernel, with the *types* of the arguments (after a
first one, its typing context). It returns a signature, written ``result_type(*argument_types)``, and a function
``emit``. That is given the arguments' LLVM values in ``args``, and writes the instructions with ``builder``. A kernel
calls the intrinsic without the first argument, as in ``row(array, (k, j, 0))``.
"""

from __future__ import annotations

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
FLUSH_SUBNORMALS = 0x8040
"""The two bits of x86's register MXCSR that make a thread take subnormal numbers for zero, as inputs and as results."""


@intrinsic
def row(_: Any, array: Any, index: Any) -> Any:
    """``array[k, j, i:]`` for ``index = (k, j, i)``, or ``array[i:]`` for an integer, as a bare pointer.

    Unlike a slice it has no length, and no index counts from the end, so it costs nothing to make and
    a loop over it vectorises.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(index, types.Integer):
            given = [(args[1], index)]
        else:
            given = list(zip(cgutils.unpack_tuple(builder, args[1]), index, strict=True))
        indexes = [context.cast(builder, value, kind, types.intp) for value, kind in given]
        if isinstance(array, types.CPointer):
            return builder.gep(args[0], indexes)
        model = context.data_model_manager[array]
        data, shape, strides = (model.get(builder, args[0], name) for name in ("data", "shape", "strides"))
        shape = cgutils.unpack_tuple(builder, shape)
        strides = [] if array.is_contig else cgutils.unpack_tuple(builder, strides)
        return cgutils.get_item_pointer2(context, builder, data, shape, strides, array.layout, indexes)

    return types.CPointer(array.dtype)(array, index), emit


@intrinsic
def fixed(_: Any, pointer: Any) -> Any:
    """The same `row`, as a pointer whose origin LLVM cannot see, so that it is computed once and kept.

    LLVM would otherwise compute the address again from the array's strides at each use. The pointer passes through an
    empty piece of assembly, whose output is the register of its input (``"=r,0"``).
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.asm(ir.FunctionType(args[0].type, [args[0].type]), "", "=r,0", args, side_effect=False)

    return pointer(pointer), emit


@intrinsic
def accumulate(_: Any, total: Any, term: Any) -> Any:
    """``total + term`` in double precision. This addition alone may be reordered, so a sum vectorises."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(*args, flags=("reassoc", "nsz"))

    return types.float64(types.float64, types.float64), emit


@intrinsic
def swap_subnormal_mode(_: Any, mode: Any) -> Any:
    """Give this thread the mode `FLUSH_SUBNORMALS`, or zero, and return the one that it had.

    An x86 processor may take a hundred times as long over a subnormal number. On others this does nothing.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if not _IS_X86:
            return args[0]
        word = ir.IntType(32)
        register = cgutils.alloca_once(builder, word)
        takes_address = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
        read, write = (
            cgutils.get_or_insert_function(builder.module, takes_address, f"llvm.x86.sse.{name}")
            for name in ("stmxcsr", "ldmxcsr")
        )
        builder.call(read, [builder.bitcast(register, cgutils.voidptr_t)])
        old = builder.load(register)
        builder.store(builder.or_(builder.and_(old, word(~FLUSH_SUBNORMALS)), args[0]), register)
        builder.call(write, [builder.bitcast(register, cgutils.voidptr_t)])
        return builder.and_(old, word(FLUSH_SUBNORMALS))

    return types.int32(types.int32), emit
