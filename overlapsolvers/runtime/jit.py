"""How kernels are compiled and cached: every numba option is set here."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so numba's reference counting is off (_nrt): a row view then costs no
# atomic operation. There is no fastmath, which would let results depend on where a loop starts.
OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}
INLINE = {**OPTIONS, "forceinline": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and its code is cached on disk."""
    compiled = numba.njit(**OPTIONS)(function)
    # Where no folder is writable, numba raises, and the kernel is compiled in every run.
    with contextlib.suppress(RuntimeError):
        compiled._cache = cache = _SharedCache(function)
        compiled.compile = cache.one_at_a_time(compiled.compile)
    return compiled


def inline(function: Function) -> Function:
    """Compile a function that only kernels call, into its callers."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **INLINE)(function)


@functools.cache
def _digest(folder: Path) -> str:
    """A hash of all that a kernel in this folder can be built from."""
    here = Path(__file__)
    sources = [here, here.with_name("intrinsics.py"), here.with_name("simd.py"), *sorted(folder.glob("*kernels.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class _SharedCache(FunctionCache):
    """numba's cache, made safe for many ranks, and stale when a callee's file or an option changes."""

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return super()._index_key(sig, codegen), _digest(Path(self._py_func.__code__.co_filename).parent)

    def one_at_a_time(self, compile_or_load: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """A rank that finds no code holds the kernel's lock until it has compiled, and the others then load that."""

        def wrapped(sig: Any) -> Any:
            with global_compiler_lock, contextlib.ExitStack() as self._until_compiled:
                return compile_or_load(sig)

        return wrapped

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if (found := self._loaded(sig, target_context)) is None:
            self._until_compiled.enter_context(self._locked(fcntl.LOCK_EX, self._py_func.__name__))
        return found or self._loaded(sig, target_context)

    def _loaded(self, sig: Any, target_context: Any) -> Any:
        with self._locked(fcntl.LOCK_SH):
            return super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        # Unlocked, two ranks can file different signatures under one name. A full disk only costs time.
        with self._locked(fcntl.LOCK_EX), contextlib.suppress(OSError):
            super().save_overload(sig, data)

    @contextlib.contextmanager
    def _locked(self, mode: int, name: str = "numba") -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # some network file systems have no locks
                fcntl.flock(stack.enter_context(open(Path(self.cache_path, f"{name}.lock"), "a+")), mode)
            yield
