"""How kernels are compiled: every numba option is set here."""

from __future__ import annotations

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numba

from .sharing import in_any_order

try:
    from .cache import attach_cache
except ImportError:  # this version of numba lacks the private classes, so its own cache is used
    attach_cache = None  # type: ignore[assignment]

# The short cuts override private methods, whose meaning could change with no error. So they serve only the versions
# that the tests have passed on.
if numba.version_info.short in ((0, 61), (0, 68)):
    from .shortcuts import for_calling, for_inlining
else:
    for_calling = for_inlining = numba.njit

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so numba's reference counting is off (_nrt): a row view then costs no
# atomic operation. There is no fastmath, which would let results depend on where a loop starts.
OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
INLINE = {**OPTIONS, "forceinline": True}

_in_our_cache: set[Any] = set()
"""The kernels that may have a twin. numba's own cache would take one for the other."""


@contextlib.contextmanager
def _jit_enabled() -> Iterator[None]:
    """``NUMBA_DISABLE_JIT=1`` is for debugging the user's kernels. Ours use intrinsics, and only run compiled."""
    disabled = numba.config.DISABLE_JIT
    numba.config.DISABLE_JIT = False
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = disabled


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """numba makes so many objects that the garbage collector would search them again and again, so it is paused."""
    collects = gc.isenabled()
    gc.disable()
    try:
        with _jit_enabled():
            yield
    finally:
        if collects:
            gc.enable()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and its code is cached on disk."""
    return _cached(function, OPTIONS)


def by_address(function: Function) -> Function:
    """The same for a function that only kernels call, by its `address_of`. It is compiled sooner."""
    return _cached(function, {**OPTIONS, "no_cpython_wrapper": True})


@functools.cache
def _twin(compiled: Any) -> Any:
    return by_address(compiled.py_func)


def without_wrapper(compiled: Any) -> Any:
    """A `kernel` as if it were `by_address`, with no code to unpack Python's arguments. A user's stays as it is."""
    return _twin(compiled) if compiled in _in_our_cache else compiled


def _cached(function: Function, options: dict[str, Any]) -> Function:
    with _jit_enabled():
        compiled = for_calling(function, **options)
    # Where no folder is writable, numba raises, and the kernel is compiled in every run.
    with contextlib.suppress(RuntimeError), _jit_enabled():
        attached = attach_cache is not None and attach_cache(compiled, around_compiling=_compiling)
        if attached:
            _in_our_cache.add(compiled)
        else:
            compiled = numba.njit(cache=True, **options)(function)
    return compiled


def inline(function: Function) -> Function:
    """Compile a function that only kernels call. Its code is inlined into each of them."""
    with _jit_enabled():
        return for_inlining(function, no_cpython_wrapper=True, **INLINE)


def address_of(compiled: Any, takes: tuple[Any, ...]) -> int:
    """Where a kernel's machine code for these numba types starts. It is compiled, or loaded, if it is not there yet."""
    compiled.compile(takes)
    result = compiled.overloads[takes]
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


@functools.cache
def addresses_of(*kernels: Any) -> list[int]:
    """The `address_of` each of these kernels, which take only integers. Ranks share the compiling among them."""
    return in_any_order(lambda each: address_of(each, (numba.int64,) * each.py_func.__code__.co_argcount), kernels)
