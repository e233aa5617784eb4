"""Checking and converting what callers pass. An error names the argument. Nothing here communicates."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .errors import NonFiniteError


def whole_number(value: Any, name: str, least: int = 0) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def whole_numbers(values: Any, name: str, least: int = 0) -> tuple[int, ...]:
    values = values if np.iterable(values) and not isinstance(values, str) else [values]
    return tuple(whole_number(value, f"each entry of {name}", least) for value in values)


def real_number(value: Any, name: str) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, not {value!r}")
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{name} is too large for double precision") from None


def finite_number(value: Any, name: str) -> float:
    if not math.isfinite(number := real_number(value, name)):
        raise ValueError(f"{name} must be finite, not {value}")
    return number


def positive_number(value: Any, name: str) -> float:
    if (number := finite_number(value, name)) <= 0:
        raise ValueError(f"{name} must be above zero, not {value}")
    return number


def one_of(value: Any, name: str, *choices: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def numeric(value: Any, name: str, *, real: bool = False) -> np.ndarray:
    """``value`` as an array of numbers, without a copy."""
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        what = f"an array of {array.dtype}" if array.ndim else type(value).__name__
        raise TypeError(f"{name} must hold numbers, but is {what}")
    if real and array.dtype.kind == "c":
        raise TypeError(f"{name} is complex, but this plan is real: pass its real and imaginary parts in turn")
    return array


def block(value: Any, name: str, shape: tuple[int, ...], *, real: bool = False) -> np.ndarray:
    """``value`` as an array of numbers of this rank's shape, without a copy."""
    array = numeric(value, name, real=real)
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but must be this rank's block, of shape {shape}")
    return array


def clean(value: Any, name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A block as kernels want it: contiguous, aligned, and of their dtype. It is copied only if need be."""
    array = block(value, name, shape, real=dtype.kind != "c")
    with np.errstate(over="ignore"):  # it turns into inf, which is caught with other non-finite data
        return np.require(array, dtype, ["C", "A", "E"])


def check_out(out: Any, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if out is None:
        return
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
    block(out, "out", shape)
    if not np.can_cast(dtype, out.dtype, "same_kind"):
        raise TypeError(f"out has dtype {out.dtype}, which cannot hold {dtype}")
    if not out.flags.writeable:
        raise ValueError("out is read-only: pass a writable array")


def tuning(given: Any, *names: str, least: int = 1) -> dict[str, int]:
    """A checked ``tuning`` argument."""
    if not isinstance(given, Mapping | None):
        raise TypeError(f"tuning must be a dictionary, not {type(given).__name__}")
    return {
        one_of(name, "each key of tuning", *names): whole_number(
            int(value) if isinstance(value, bool) and not least else value, f"tuning[{name!r}]", least
        )
        for name, value in sorted((given or {}).items())
    }


def coefficient(
    value: Any, name: str, shape: tuple[int, ...], dtype: DTypeLike = float, *, finite: bool = True
) -> np.ndarray:
    """A coefficient, with as many axes as ``shape``, each of extent 1 or the local length."""
    array = numeric(value, name, real=np.dtype(dtype).kind != "c")
    if array.ndim == 0:
        array = array.reshape((1,) * len(shape))
    if array.ndim != len(shape) or any(n not in (1, m) for n, m in zip(array.shape, shape, strict=True)):
        raise ValueError(
            f"{name} has shape {array.shape}, but must be a scalar, or have {len(shape)} axes "
            f"that are each 1 or as long as in {shape}"
        )
    with np.errstate(over="ignore"):
        array = array.astype(dtype, copy=False)
    if finite and not np.isfinite(array).all():
        raise NonFiniteError(f"{name} holds a NaN, or a number too large for {array.dtype}")
    return array


def per_axis(values: Any, name: str, ndim: int) -> list[Any]:
    """One entry for each axis. A scalar stands for all axes, and in one dimension so does an array."""
    if values is None or np.isscalar(values) or (isinstance(values, np.ndarray) and values.ndim == 0):
        return [values] * ndim
    if isinstance(values, np.ndarray) and ndim == 1 and values.ndim == 1:
        return [values]
    if not isinstance(values, tuple | list | np.ndarray) or len(values) != ndim:
        raise ValueError(f"{name} must be a tuple with one entry for each of the {ndim} axes")
    if isinstance(values, np.ndarray) and values.ndim not in (1, ndim + 1):
        raise ValueError(f"{name} must be a tuple with one entry for each of the {ndim} axes, not one array")
    return list(values)


def number_dtype(dtype: DTypeLike) -> np.dtype:
    checked = np.dtype(dtype)
    if checked.kind not in "biufc" or checked.itemsize not in (1, 2, 4, 8, 16):
        raise TypeError(f"dtype must be a kind of number of up to 16 bytes, not {checked}")
    return checked


def dtype_among(dtype: DTypeLike, *names: str) -> np.dtype:
    name = np.dtype(dtype).name
    if name not in names:
        raise TypeError(f"dtype must be {' or '.join(names)}, not {name}")
    return np.dtype(name)


def real_dtype(dtype: DTypeLike) -> np.dtype:
    return dtype_among(dtype, "float64", "float32")


def float_dtype(dtype: DTypeLike) -> np.dtype:
    return dtype_among(dtype, "complex128", "complex64", "float64", "float32")


def file_name(path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a file name, not {type(path).__name__}")
    return os.fspath(path)
