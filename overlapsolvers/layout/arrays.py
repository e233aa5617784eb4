"""Views of one rank's arrays, and the array that a result is written to. Nothing here communicates."""

from __future__ import annotations

import numpy as np


def direct(out: np.ndarray | None, shape: tuple[int, ...], dtype: np.dtype, *avoid: np.ndarray) -> np.ndarray:
    """Where kernels are to write a result: ``out`` if it is clean and overlaps nothing, or else a new array."""
    if out is None or not is_clean(out, dtype) or any(np.may_share_memory(out, other) for other in avoid):
        return np.empty(shape, dtype)
    return np.asarray(out)


def deliver(result: np.ndarray, out: np.ndarray | None) -> np.ndarray:
    """What a call returns, once the array from `direct` is filled."""
    if out is None:
        return result
    if not np.may_share_memory(result, out):
        out[...] = result
    return out


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view, so that one compiled kernel serves read-only input too."""
    view = array.view()
    view.flags.writeable = False
    return view


def is_clean(array: np.ndarray, dtype: np.dtype) -> bool:
    """Whether a kernel can write straight into this array."""
    return array.dtype == dtype and array.flags.carray


def along(axis: int, start: int | None, stop: int | None) -> tuple[slice, ...]:
    return (slice(None),) * axis + (slice(start, stop),)


def window(array: np.ndarray, axis: int, start: int, stop: int) -> np.ndarray:
    """A range of one axis of a coefficient, on which an extent of 1 stands for any length."""
    return array if array.shape[axis] == 1 else array[along(axis, start, stop)]


def squeezed(array: np.ndarray) -> np.ndarray:
    """A view with extent 1 on every axis along which the array is constant."""
    for axis in range(array.ndim):
        if array.shape[axis] > 1:
            first = array[along(axis, 0, 1)]
            # The second layer tells most arrays apart, at a small cost.
            if (array[along(axis, 1, 2)] == first).all() and (array == first).all():
                array = first
    return array
