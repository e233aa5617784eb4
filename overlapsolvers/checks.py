"""Checking and converting what callers pass. Nothing here communicates.

Most functions take a value and the ``name`` of its argument, for the error message, and return the value in the form
that the library works with. They raise TypeError for the wrong kind of thing, and ValueError for a wrong value. Call
them inside `Context.checking`, which raises one rank's error on all ranks.
"""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .errors import NonFiniteError

NUMBER_KINDS = "biufc"
"""NumPy's ``dtype.kind`` for booleans, signed and unsigned integers, and real and complex floating-point numbers."""


def flag(value: Any, name: str) -> bool:
    """``value`` as a bool. It may also be 1 or 0, but nothing else that Python counts as true, such as "no"."""
    if not isinstance(value, (bool, np.bool_, numbers.Integral)) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {value!r:.60}")
    return bool(value)


def refuse_flag(value: Any, name: str) -> None:
    """Raise if ``value``, which stands for a number, is True or False. An array of them is data, and passes."""
    if isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be a number, not {value}")


def whole_number(value: Any, name: str, least: int = 0) -> int:
    """``value`` as an int, which must be ``least`` or more. True and False are refused."""
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def whole_numbers(values: Any, name: str, least: int = 0) -> tuple[int, ...]:
    """``values`` as a tuple of ints, each ``least`` or more. A single number becomes a tuple of one."""
    if isinstance(values, str) or not np.iterable(values):
        values = [values]
    return tuple(whole_number(value, f"each entry of {name}", least) for value in values)


def real_number(value: Any, name: str) -> float:
    """``value`` as a float, which may be infinite or a NaN. True and False are refused."""
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a real number, not {value!r}")
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{name} is too large for double precision") from None


def finite_number(value: Any, name: str) -> float:
    """``value`` as a float, which must be neither infinite nor a NaN."""
    number = real_number(value, name)
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, not {value}")
    return number


def positive_number(value: Any, name: str) -> float:
    """``value`` as a float, which must be finite and above zero."""
    number = finite_number(value, name)
    if number <= 0:
        raise ValueError(f"{name} must be above zero, not {value}")
    return number


def one_of(value: Any, name: str, *choices: str) -> str:
    """``value``, which must be one of these strings."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def numeric(value: Any, name: str, *, real: bool = False) -> np.ndarray:
    """``value`` as an array of numbers, without a copy. With ``real``, complex numbers are refused.

    So are True and False, alone or in a list of numbers. An array that holds nothing else is data, and passes.
    """
    refuse_flag(value, name)
    array = np.asarray(value)
    if isinstance(value, list | tuple) and array.dtype.kind != "b":
        for entry in value:
            refuse_flag(entry, f"each entry of {name}")
    if array.dtype.kind not in NUMBER_KINDS:
        what = f"an array of {array.dtype}" if array.ndim else type(value).__name__
        raise TypeError(f"{name} must hold numbers, but is {what}")
    if real and array.dtype.kind == "c":
        raise TypeError(f"{name} is complex, but this plan is real: pass its real and imaginary parts in turn")
    return array


def block(value: Any, name: str, shape: tuple[int, ...], *, real: bool = False) -> np.ndarray:
    """``value`` as an array of numbers, without a copy. It must have ``shape``, that of this rank's block."""
    array = numeric(value, name, real=real)
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but must be this rank's block, of shape {shape}")
    return array


def kernel_block(value: Any, name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """This rank's block as kernels need it: a plain ndarray, contiguous, aligned, and of ``dtype``.

    It is copied only if need be, so the result may be the caller's own array.
    """
    array = block(value, name, shape, real=dtype.kind != "c")
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    with np.errstate(over="ignore"):  # an overflow turns into inf, which is caught with other non-finite data
        return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])


def holds(target: np.dtype, source: np.dtype) -> bool:
    """Whether every number of one dtype fits in another. NumPy counts int64 to float64 as safe, and this does not."""
    if source.kind in "iu" and target.kind in "fc":
        return 8 * source.itemsize <= np.finfo(target).nmant + 1
    return np.can_cast(source, target)


def exactly(array: np.ndarray, name: str, dtype: np.dtype, remedy: str) -> np.ndarray:
    """``array`` in ``dtype``, without a copy if it has that already. It raises if any entry would change."""
    with np.errstate(all="ignore"):
        cast = array.astype(dtype, copy=False)
        if holds(dtype, array.dtype):
            return cast
        back = (cast if array.dtype.kind == "c" else cast.real).astype(array.dtype)
    # The way back finds lost digits, and the comparison across dtypes finds a sign that has wrapped round.
    if not (np.array_equal(back, array, equal_nan=True) and np.array_equal(cast, array, equal_nan=True)):
        raise ValueError(f"{name} holds numbers of {array.dtype} that {dtype} would change: {remedy}")
    return cast


def check_out(out: Any, shape: tuple[int, ...], dtype: np.dtype) -> None:
    """Raise unless ``out`` is None, or a writable array that can hold a result of this shape and dtype."""
    if out is None:
        return
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
    block(out, "out", shape)
    if out.dtype != dtype and not holds(out.dtype, np.dtype(dtype)):
        raise TypeError(
            f"out has dtype {out.dtype}, which cannot hold {dtype}: pass one that can, or choose another "
            "dtype= for the plan"
        )
    if not out.flags.writeable:
        raise ValueError("out is read-only: pass a writable array")


def tuning(given: Any, *names: str, least: int = 1) -> dict[str, int]:
    """A ``tuning`` argument as a dictionary, sorted by key so that the ranks can compare theirs.

    Its keys must be among ``names``, and its values whole numbers of ``least`` or more. Where ``least`` is 0, a value
    can be a switch, so True and False are taken as 1 and 0.
    """
    if not isinstance(given, Mapping | None):
        raise TypeError(f"tuning must be a dictionary, not {type(given).__name__}")
    checked = {}
    for name, value in sorted((given or {}).items()):
        one_of(name, "each key of tuning", *names)
        if least == 0 and isinstance(value, bool):
            value = int(value)
        checked[name] = whole_number(value, f"tuning[{name!r}]", least)
    return checked


def coefficient(
    value: Any, name: str, shape: tuple[int, ...], dtype: DTypeLike = float, *, finite: bool = True
) -> np.ndarray:
    """``value`` as an array of ``dtype`` that broadcasts to ``shape``, the shape of this rank's block.

    It has as many axes as ``shape``, each of extent 1 or of the full length. With ``finite``, a NaN or an infinity
    raises NonFiniteError.
    """
    array = numeric(value, name)
    if array.dtype.kind == "c" and np.dtype(dtype).kind != "c":
        raise TypeError(f"{name} is complex, but operators are real, other than a Tridiagonal that was made complex")
    if array.ndim == 0:
        array = array.reshape((1,) * len(shape))
    if array.ndim != len(shape) or any(n not in (1, m) for n, m in zip(array.shape, shape, strict=True)):
        raise ValueError(
            f"{name} has shape {array.shape}, but must be a scalar, or have {len(shape)} axes "
            f"that are each 1 or as long as in {shape}"
        )
    if array.dtype != dtype:
        with np.errstate(over="ignore"):
            array = array.astype(dtype)
    if finite and not np.isfinite(array).all():
        raise NonFiniteError(f"{name} holds a NaN, or a number too large for {array.dtype}")
    return array


def per_axis(values: Any, name: str, ndim: int) -> list[Any]:
    """``values`` as a list with one entry for each axis.

    A scalar, or None, stands for all axes. In one dimension, a 1-D array is the entry of the only axis.
    """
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
    """``dtype`` as a NumPy dtype, which must be a kind of number of 1, 2, 4, 8 or 16 bytes."""
    checked = np.dtype(dtype)
    if checked.kind not in NUMBER_KINDS or checked.itemsize not in (1, 2, 4, 8, 16):
        raise TypeError(f"dtype must be a kind of number of up to 16 bytes, not {checked}")
    return checked


def dtype_among(dtype: DTypeLike, *names: str) -> np.dtype:
    """``dtype`` in this machine's byte order. It must have one of these names."""
    name = np.dtype(dtype).name
    if name not in names:
        raise TypeError(f"dtype must be {' or '.join(names)}, not {name}")
    return np.dtype(name)


def real_dtype(dtype: DTypeLike) -> np.dtype:
    """``dtype`` as a NumPy dtype, which must be real, in single or double precision."""
    return dtype_among(dtype, "float64", "float32")


def float_dtype(dtype: DTypeLike) -> np.dtype:
    """``dtype`` as a NumPy dtype, which must be real or complex, in single or double precision."""
    return dtype_among(dtype, "complex128", "complex64", "float64", "float32")


def file_name(path: Any) -> str:
    """``path``, which must be a string or a path object, as a string."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a file name, not {type(path).__name__}")
    return os.fspath(path)
