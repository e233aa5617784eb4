"""A shorter way through numba's compiler, for a quicker first run. Like ``cache.py``, it leans on private classes.

It leaves out what numba does twice, or what no kernel needs:

- numba optimises each function alone, and then again with all that it calls. The second time is enough.
- It makes machine code of a function that is only ever inlined, and compiles it anew for each constant that it is
  given, though inlining brings the constants in anyway.
- It searches for closures, ``with`` blocks and expressions on whole arrays, and kernels have none.
- It marks where each variable dies, and links its memory manager in, though kernels count no references.
- It searches all its overloads of ``+`` for each sum of two integers, several times over; and so for every call.
- It compiles ``min`` and ``max`` as functions of their own, for each type, though each is two instructions.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import numba
from numba.core import ir, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.runtime import rtsys
from numba.cpython.builtins import do_minmax
from numba.extending import intrinsic

from .notice import announce_compiling

_NEEDLESS_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.InlineInlinables,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    typed_passes.NopythonRewrites,
    typed_passes.NoPythonSupportedFeatureValidation,
    typed_passes.IRLegalization,  # which marks where variables die
    typed_passes.AnnotateTypes,
    typed_passes.DumpParforDiagnostics,
)


def for_calling(function: Any, **options: Any) -> Any:
    """``numba.njit(**options)(function)``."""
    return numba.njit(pipeline_class=_KernelCompiler, **options)(function)


def for_inlining(function: Any, **options: Any) -> Any:
    """The same, but Python cannot call the result."""
    compiled = numba.njit(pipeline_class=_InlineCompiler, **options)(function)
    template_for = compiled.get_call_template

    def without_constants(arguments: Any, keywords: Any) -> Any:
        return template_for(tuple(map(numba.types.unliteral, arguments)), keywords)

    compiled.get_call_template = without_constants
    return compiled


class _OptimisedOnce(JITCodeLibrary):
    """Holds a kernel's LLVM instructions, which are optimised only when all that it calls has been linked in."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def add_linking_library(self, library: Any) -> None:
        if library is not rtsys.library:
            super().add_linking_library(library)


class _OnlyForLinking(_OptimisedOnce):
    """Holds a function's LLVM instructions just as numba has written them."""

    def _optimize_final_module(self) -> None:
        """The caller's library will do this."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _extreme(beats: Any) -> Any:
    """``min`` or ``max`` of two numbers, as an intrinsic. The second is taken if it ``beats`` the first."""

    @intrinsic
    def extreme(typing: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return do_minmax(context, builder, signature.args, args, beats)

        return typing.unify_types(a, b)(a, b), emit

    return extreme


_EXTREMES = {"min": _extreme(operator.lt), "max": _extreme(operator.gt)}


@register_pass(mutates_CFG=False, analysis_only=False)
class _ExtremesInPlace(FunctionPass):
    """Makes each ``min(a, b)`` and ``max(a, b)`` call the intrinsic."""

    _name = "overlapsolvers_extremes_in_place"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for call in block.find_exprs("call"):
                callee = getattr(block.find_variable_assignment(call.func.name), "value", None)
                if isinstance(callee, ir.Global) and callee.value in (min, max) and len(call.args) == 2:
                    callee.value = _EXTREMES[callee.value.__name__]
        return True


@contextlib.contextmanager
def _calls_remembered() -> Iterator[None]:
    """Have numba type a function only once for each set of arguments. Its compiler's lock keeps other threads out."""
    function_type: Any = numba.types.Function
    search = function_type.get_call_type
    known: dict[tuple[Any, ...], Any] = {}

    def remembered(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
        if keywords:
            return search(function, context, arguments, keywords)
        key = function, *arguments
        if key not in known:
            known[key] = search(function, context, arguments, keywords)
        return known[key]

    function_type.get_call_type = remembered
    try:
        yield
    finally:
        function_type.get_call_type = search


class _FewerPasses(Compiler):
    """numba's own passes, but for the needless ones."""

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [(step, name) for step, name in pipeline.passes if step not in _NEEDLESS_PASSES]
        pipeline.add_pass_after(_ExtremesInPlace, untyped_passes.IRProcessing)
        pipeline.finalize()
        return [pipeline]


class _KernelCompiler(_FewerPasses):
    def compile_extra(self, function: Any) -> Any:
        announce_compiling()  # as the cache has done, if there is one
        self.state.library = _OptimisedOnce(self.state.targetctx.codegen(), function.__name__)
        self.state.library.enable_object_caching()
        with _calls_remembered():
            return super().compile_extra(function)


class _InlineCompiler(_FewerPasses):
    def compile_extra(self, function: Any) -> Any:
        context = self.state.targetctx
        self.state.flags.no_compile = True
        self.state.library = _OnlyForLinking(context.codegen(), function.__name__)
        result = super().compile_extra(function)
        # numba knows a compiled function by its entry point, which must be a built-in function of its own.
        entry_point = object().__sizeof__
        context.insert_user_function(entry_point, result.fndesc, [result.library])
        return result._replace(entry_point=entry_point)
