"""Views of one rank's arrays, and the array that a result is written to. Nothing here communicates."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

_ALL = slice(None)
_SMALL = 4096  # entries, which NumPy compares in about the time that it takes to be called


def result_array(out: np.ndarray | None, shape: tuple[int, ...], dtype: np.dtype, *avoid: np.ndarray) -> np.ndarray:
    """The array that kernels are to write a result to: ``out`` if they can, or else a new one. `deliver` goes with it.

    They cannot if ``out`` fails `is_clean`, or may overlap one of the arrays in ``avoid``.
    """
    if out is None or not is_clean(out, dtype) or any(np.may_share_memory(out, other) for other in avoid):
        return np.empty(shape, dtype)
    return np.asarray(out)


def deliver(result: np.ndarray, out: np.ndarray | None) -> np.ndarray:
    """Return ``out`` if the caller gave one, and else ``result``, the array from `result_array`, which has been filled.

    If those are different arrays, the result is copied into ``out`` first.
    """
    if out is None:
        return result
    if not np.may_share_memory(result, out):
        out[...] = result
    return out


def start_alike(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two arrays begin at the same address. Those are slow to get, so the quick tests come first."""
    return a is b or (np.may_share_memory(a, b) and a.ctypes.data == b.ctypes.data)


def read_only(array: np.ndarray) -> np.ndarray:
    """A read-only view, so that one compiled kernel serves read-only input too."""
    view = array.view()
    view.flags.writeable = False
    return view


def is_clean(array: np.ndarray, dtype: np.dtype) -> bool:
    """Whether a kernel can write straight into this array: it is contiguous, aligned, writable and of ``dtype``."""
    return array.dtype == dtype and array.flags.carray


def along(axis: int, start: int | None, stop: int | None) -> tuple[slice, ...]:
    """The index that takes ``start:stop`` on one axis of an array, and all of the other axes."""
    return (_ALL,) * axis + (slice(start, stop),)


def window(array: np.ndarray, axis: int, start: int, stop: int | None) -> np.ndarray:
    """``start:stop`` on one axis of a coefficient. An extent of 1 stands for any length, and so is left as it is."""
    return array if array.shape[axis] == 1 else array[along(axis, start, stop)]


def part(array: np.ndarray, slices: Sequence[slice]) -> np.ndarray:
    """A `window` on every axis at once."""
    return array[tuple([where if extent > 1 else _ALL for where, extent in zip(slices, array.shape, strict=True)])]


def with_zero_layer(array: np.ndarray, axis: int, length: int, layer: int) -> np.ndarray:
    """A coefficient with zeros in one of its ``length`` layers. It is changed in place, unless it lacks that length."""
    if array.shape[axis] < length:
        array = array.repeat(length, axis)
    array.swapaxes(axis, 0)[layer] = 0.0
    return array


def squeezed(array: np.ndarray, first_axis: int = 0) -> np.ndarray:
    """A view with extent 1 on every axis, from ``first_axis`` on, along which the array is constant."""
    if array.size < 2:
        return array
    for axis in range(first_axis, array.ndim):
        if array.shape[axis] == 1:
            continue
        # Two entries tell most arrays apart, at a small cost, and two layers most others.
        entries_in_layer = math.prod(array.shape[axis + 1 :])
        if array.item(-1) != array.item(-1 - entries_in_layer):
            continue
        first = array[along(axis, 0, 1)]
        if (array.size < _SMALL or (array[along(axis, 1, 2)] == first).all()) and (array == first).all():
            array = first
    return array
