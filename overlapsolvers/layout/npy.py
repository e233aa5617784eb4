"""One array in one file, read and written by all ranks through MPI-IO."""

from __future__ import annotations

import math
import os
import tokenize
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import DTypeLike

from ..runtime import transfers
from ..runtime.calls import Calls
from ..runtime.files import PathLike, replacing
from ..runtime.mpi import MPI
from . import arrays, boxes


class _Header(NamedTuple):
    dtype: np.dtype
    offset: int
    fortran_order: bool = False


def checked_path(path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a file name, not {type(path).__name__}")
    return os.fspath(path)


def save(call: Calls, path: PathLike, block: np.ndarray, shape: tuple[int, ...], table: np.ndarray) -> None:
    name = "Layout.save"
    with ExitStack() as on_root:
        created = None
        with call.checking(name, agree=True):
            if call.rank == 0:
                scratch = on_root.enter_context(replacing(path))
                with open(scratch, "wb") as file:
                    header = {"descr": npy_format.dtype_to_descr(block.dtype), "fortran_order": False, "shape": shape}
                    npy_format.write_array_header_1_0(file, header)
                    created = str(scratch), file.tell()
        scratch_name, offset = call.comm.bcast(created)
        _transfer(call, name, path, scratch_name, offset, block, shape, table, write=True)
        with call.checking(name, agree=True):
            on_root.close()


def load(
    call: Calls, path: PathLike, dtype: DTypeLike | None, offset: int, shape: tuple[int, ...], table: np.ndarray
) -> np.ndarray:
    name = "Layout.load"
    found = None
    with call.checking(name, agree=True) as same:
        raw = None if dtype is None else np.dtype(dtype)
        same.update(path=checked_path(path), dtype=raw, offset=arrays.whole_number(offset, "offset"))
        if call.rank == 0:
            found = os.path.abspath(path), _read_header(path, raw, int(offset), shape)
    full_name, header = call.comm.bcast(found)
    if header.fortran_order:
        shape, table = shape[::-1], table[:, ::-1]
    block = np.empty(boxes.extents(boxes.as_box(table[call.rank])), header.dtype)
    _transfer(call, name, path, full_name, header.offset, block, shape, table, write=False)
    return np.require(block.T if header.fortran_order else block, header.dtype.newbyteorder("="), "C")


def _read_header(path: PathLike, raw: np.dtype | None, offset: int, shape: tuple[int, ...]) -> _Header:
    with open(path, "rb") as file:
        magic = file.read(6)
        if raw is not None:
            if magic == npy_format.MAGIC_PREFIX and offset == 0:
                raise ValueError(f"{path} is a .npy file, but dtype= is for raw binary: leave it out")
            header = _Header(raw, offset)
        elif offset:
            raise ValueError("offset is for raw binary files: pass dtype= too")
        elif magic != npy_format.MAGIC_PREFIX:
            hint = "it is a .npz archive" if magic.startswith(b"PK") else "for raw binary, pass dtype="
            raise ValueError(f"{path} is not a .npy file ({hint})")
        else:
            file.seek(0)
            try:
                old = npy_format.read_magic(file) == (1, 0)
                read = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
                stored_shape, fortran_order, dtype = read(file)
            except (ValueError, SyntaxError, tokenize.TokenError) as error:
                raise ValueError(f"{path} has a damaged or truncated .npy header ({error})") from None
            if stored_shape != shape:
                raise ValueError(f"{path} holds an array of shape {stored_shape}, but the layout has {shape}")
            header = _Header(dtype, file.tell(), fortran_order)
        size = file.seek(0, os.SEEK_END)
    if header.dtype.kind not in "biufc":
        raise TypeError(f"{path} must be read as numbers, not as {header.dtype}")
    needed = header.offset + math.prod(shape) * header.dtype.itemsize
    if size < needed:
        raise ValueError(f"{path} is truncated: it has {size} bytes, and {shape} of {header.dtype} needs {needed}")
    if raw is None and size > needed:
        with open(path, "rb") as file:  # np.save may have been called twice on one file, and that is fine
            file.seek(needed)
            if file.read(6) != npy_format.MAGIC_PREFIX:
                raise ValueError(f"{path} is damaged: it has {size} bytes, but its header says {needed}")
    return header


def _transfer(
    call: Calls,
    name: str,
    path: PathLike,
    full_name: str,
    offset: int,
    block: np.ndarray,
    shape: tuple[int, ...],
    table: np.ndarray,
    *,
    write: bool,
) -> None:
    """Move every rank's block. A rank that fails still makes all the collective calls, so none hangs."""
    if ":" in full_name and MPI.get_vendor()[0] != "Open MPI":
        full_name = "ufs:" + full_name  # ROMIO takes what stands before a colon for a kind of file system
    problem = f"cannot {'write' if write else 'read'} {path}"
    with call.checking(name, agree=True), _as_os_error(problem):
        file = MPI.File.Open(call.comm, full_name, MPI.MODE_WRONLY if write else MPI.MODE_RDONLY)

    failures: list[OSError] = []
    put = file.Write if MPI.get_vendor()[0] == "Open MPI" else file.Write_all  # whose collective write hides a failure

    def attempt(action: Any, *args: Any) -> None:
        try:
            with _as_os_error(problem):
                action(*args)
        except OSError as error:
            failures.append(error)

    def move(piece: np.ndarray) -> None:
        status = MPI.Status()
        (put if write else file.Read_all)([piece, MPI.BYTE], status)
        if status.Get_count(MPI.BYTE) != piece.size and piece.size:
            raise OSError(f"{problem}: only a part of the data was moved (is the disk full?)")

    start, kind = _view(boxes.as_box(table[call.rank]), shape, block.itemsize)
    attempt(file.Set_view, offset + start, MPI.BYTE, kind)
    data, limit = block.reshape(-1).view(np.uint8), transfers.MESSAGE_LIMIT
    for first in range(0, boxes.largest(table) * block.itemsize, limit):
        attempt(move, data[first : first + limit])
    if write:
        attempt(file.Sync)
    attempt(file.Close)
    kind.Free()
    with call.checking(name, agree=True):
        if failures:
            raise failures[0]


def _view(box: boxes.Box, shape: tuple[int, ...], itemsize: int) -> tuple[int, MPI.Datatype]:
    """The byte at which a block starts, and the pattern of its bytes from there on."""
    strides = [itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    lengths = boxes.extents(box)
    if not boxes.volume(box):
        return 0, MPI.BYTE.Create_contiguous(1).Commit()
    start = sum(first * stride for (first, _), stride in zip(box, strides, strict=True))
    if lengths[1:] == shape[1:]:  # one run of bytes, which may be longer than MPI can count
        return start, MPI.BYTE.Create_contiguous(1).Commit()
    kind = MPI.BYTE.Create_contiguous(itemsize)
    for length, stride in zip(lengths[::-1], strides[::-1], strict=True):
        inner, kind = kind, kind.Create_hvector(length, 1, stride)
        inner.Free()
    return start, kind.Commit()


@contextmanager
def _as_os_error(problem: str) -> Iterator[None]:
    try:
        yield
    except MPI.Exception as error:
        raise OSError(f"{problem}: {error.Get_error_string().splitlines()[-1]}") from None
