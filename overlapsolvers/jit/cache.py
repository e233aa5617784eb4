"""The cache of compiled kernels. It leans on numba's private classes.

numba's own cache keeps an index beside the code, which can come to name the wrong code if a write fails or two ranks
write at once. It also misses changes to a callee in another file. Here each signature has one file, which ends with a
checksum of its code and of the sources. A file that does not pass is compiled again, and replaced.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from ..files import write_bytes
from .notice import announce_compiling
from .sharing import claimed, in_any_order

SHARED_KERNELS = ("linalg", "stencil")
"""The subpackages whose ``kernels.py`` the kernels of other subpackages may call."""

_DIGEST_BYTES = 32


def attach_cache(compiled: Any, around_compiling: Callable[[], Any]) -> bool:
    """Give a numba dispatcher this cache. Returns False, and changes nothing, if numba lacks the hooks for it.

    Each compilation runs inside ``with around_compiling():``.
    """
    hooks = all(hasattr(FunctionCache, name) for name in ("_load_overload", "save_overload", "_index_key"))
    if not (hooks and hasattr(compiled, "_cache")):
        return False
    cache = _SharedCache(compiled.py_func)
    if not hasattr(cache, "_cache_file"):
        return False
    cache._cache_file = _Files(Path(cache.cache_path), compiled)
    compile_or_load = compiled.compile

    def one_rank_at_a_time(signature: Any) -> Any:
        with global_compiler_lock, around_compiling(), contextlib.ExitStack() as until_compiled:
            cache.until_compiled = until_compiled  # a lock that the cache takes is released when this block ends
            return compile_or_load(signature)

    compiled._cache = cache
    compiled.compile = lambda signature: in_any_order(one_rank_at_a_time, [signature])[0]  # so, chores before a wait
    return True


@functools.cache
def _sources(folder: Path) -> bytes:
    """A hash of all that a kernel in this folder is built from. It is taken at import, before an upgrade can come."""
    here = Path(__file__).parent
    paths = [*sorted(here.glob("*.py")), *sorted(folder.glob("*kernels.py"))]
    paths += [here.parent / name / "kernels.py" for name in SHARED_KERNELS]
    versions = f"{numba.__version__} {llvmlite.__version__}".encode()
    return hashlib.sha256(versions + b"".join(path.read_bytes() for path in paths)).digest()


class _Files:
    """One kernel's files, with the methods of numba's ``IndexDataCacheFile``."""

    def __init__(self, folder: Path, compiled: Any) -> None:
        source = Path(compiled.py_func.__code__.co_filename)
        self._folder = folder
        self._name = f"{source.stem}.{compiled.__name__}"
        self._options = sorted(compiled.targetoptions.items())
        self._sources = _sources(source.parent)

    def path(self, key: Any) -> Path:
        """The file for this key."""
        signature, processor, _ = key
        python = sys.version_info[:2], sys.abiflags  # a build without the GIL lays its objects out differently
        mark = hashlib.sha256(repr((signature, self._options, processor, python)).encode())
        return self._folder / f"{self._name}-{mark.hexdigest()[:16]}.nbc"

    def _checksum(self, key: Any, code: bytes) -> bytes:
        return hashlib.sha256(self._sources + repr(key).encode() + code).digest()

    def load(self, key: Any) -> Any:
        """The compiled code that is stored under this key, or None if it is stale or damaged."""
        stored = self.path(key).read_bytes()
        code, checksum = stored[:-_DIGEST_BYTES], stored[-_DIGEST_BYTES:]
        return pickle.loads(code) if checksum == self._checksum(key, code) else None

    def save(self, key: Any, data: Any) -> None:
        """Store compiled code under this key, followed by its checksum."""
        code = dumps(data)
        write_bytes(self.path(key), code + self._checksum(key, code))

    def flush(self) -> None:
        """Nothing stale is ever loaded, so there is nothing to forget."""


class _SharedCache(FunctionCache):
    """A rank that finds no code holds the kernel's lock until it has compiled: see ``sharing.py``."""

    until_compiled: contextlib.ExitStack

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """The stored code for a signature. If there is none, return None with the lock held, and numba compiles it."""
        found = self._loaded(sig, target_context)
        if found is None:
            announce_compiling()
            target_context.refresh()  # imports the compiler, now that there is time: the next kernel may fall to us
            path = self._cache_file.path(self._index_key(sig, target_context.codegen()))
            self.until_compiled.enter_context(claimed(path.with_suffix(".lock")))
            found = self._loaded(sig, target_context)
        return found

    def _loaded(self, sig: Any, target_context: Any) -> Any:
        # numba's `load_overload` first imports all of its compiler, and SciPy's linear algebra, which takes half a
        # second. Code that is compiled already needs only its memory manager.
        rtsys.initialize(target_context)
        try:
            return self._load_overload(sig, target_context)
        except OSError:
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        """Store the code for a signature, if the disk allows."""
        with contextlib.suppress(OSError):  # a full disk only costs time
            super().save_overload(sig, data)
