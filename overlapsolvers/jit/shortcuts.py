"""A shorter way through numba's compiler, for a quicker first run. Like ``cache.py``, it leans on private classes.

It leaves out what numba does twice, or what no kernel needs:

- numba optimises each function alone, and then again with all that it calls. The second time is enough.
- It makes machine code of a function that is only ever inlined, and compiles it anew for each constant that it is
  given, though inlining brings the constants in anyway.
- It searches for closures and for expressions on whole arrays, and kernels have neither.
"""

from __future__ import annotations

from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes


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


class _OnlyForLinking(_OptimisedOnce):
    """Holds a function's LLVM instructions just as numba has written them."""

    def _optimize_final_module(self) -> None:
        """The caller's library will do this."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _FewerPasses(Compiler):
    """numba's own passes, but for the two searches."""

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        needless = InlineClosureLikes, NopythonRewrites
        pipeline.passes = [(step, name) for step, name in pipeline.passes if step not in needless]
        pipeline.finalize()
        return [pipeline]


class _KernelCompiler(_FewerPasses):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _OptimisedOnce(self.state.targetctx.codegen(), function.__name__)
        self.state.library.enable_object_caching()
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
