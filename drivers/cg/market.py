"""Matrix Market files, plain or gzipped.

SciPy's reader allocates what a header declares, and takes neither a BOM, commas nor Fortran's exponents. So the lines
are cleaned here, and NumPy parses them.
"""

from __future__ import annotations

import contextlib
import gzip
import io
import itertools
import warnings
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

MOST_ROWS = 2**31 - 1
_LONGEST_LINE, _MOST_SKIPPED = 2**16, 10**6
_CLEAN = str.maketrans('dD,;"\x1a\u2212', "ee    -")
_REFUSED = {
    "pattern": "is a pattern: it says where the entries are, but has no values",
    "complex": "is complex, and this CG is real",
    "hermitian": "is complex, and this CG is real",
    "skew-symmetric": "is skew-symmetric, so it is not positive definite",
}


class _Lines:
    """A file's first line that is not blank, as ``banner``; and when iterated, its lines of numbers, cleaned."""

    def __init__(self, path: Path, stack: contextlib.ExitStack) -> None:
        if not path.is_file():
            raise ValueError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
        raw: Any = stack.enter_context(open(path, "rb"))  # noqa: SIM115
        self.path, self.most_bytes, self.number, self.line = path, path.stat().st_size, 0, ""
        if raw.peek(2)[:2] == b"\x1f\x8b":
            raw, self.most_bytes = stack.enter_context(gzip.open(raw)), 1032 * self.most_bytes  # noqa: SIM115
        if raw.peek(262)[257:262] == b"ustar":
            raise ValueError(f"{path} is a tar archive: unpack it, and name the .mtx file in it")
        self._file = io.TextIOWrapper(
            raw, "utf-16" if raw.peek(2)[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace"
        )
        stack.enter_context(self._file)
        self._rest = self._read()
        self.banner = next(self._rest, "")

    def _read(self) -> Iterator[str]:
        skipped = 0
        while line := self._file.readline(_LONGEST_LINE):
            self.number, self.line = self.number + 1, line.strip(' \t\r\n,;"\x1a')
            if len(line) == _LONGEST_LINE or skipped > _MOST_SKIPPED + self.number // 2:
                raise ValueError(f"{self.path}, line {self.number}: too long a line, or too many without numbers")
            skipped += self.line[:1] in "%#"
            if self.line:
                yield self.line

    def __iter__(self) -> Iterator[str]:
        first, self.banner = [self.banner], ""
        return (line.translate(_CLEAN) for line in itertools.chain(first, self._rest) if line[:1] not in "%#")

    def table(self, count: int, columns: int) -> np.ndarray:
        try:
            with warnings.catch_warnings(action="ignore"):
                found = np.loadtxt(itertools.islice(self, count + 1), ndmin=2, comments="%")
        except ValueError as error:
            if str(error).startswith(str(self.path)):
                raise
            raise ValueError(
                f"{self.path}, line {self.number}: expected {columns} number(s), not {self.line[:60]!r}"
            ) from None
        if len(found) != count:
            what = f"has only {len(found)}: is it cut short?" if len(found) < count else "has more"
            raise ValueError(f"{self.path} should have {count} entries, but {what}")
        if count and found.shape[1] != columns:
            raise ValueError(f"{self.path} has {found.shape[1]} numbers on a line, not {columns}: decimal commas?")
        if not np.isfinite(found).all():
            raise ValueError(f"{self.path}: entry {np.isfinite(found).all(axis=1).argmin() + 1} is not finite")
        return found.reshape(count, columns)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[_Lines]:
    try:
        with contextlib.ExitStack() as stack:
            yield _Lines(path, stack)
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
        raise ValueError(f"{path} is damaged or cut short ({error})") from None


def _entries(lines: _Lines, accept: Callable[[int, int, int], None]) -> Any:
    """The matrix, as SciPy's CSR. ``accept`` sees the declared rows, columns and entries first."""
    from scipy.sparse import coo_array

    path, words = lines.path, lines.banner.lower().replace(",", " ").lstrip("% ").split()
    if words[:1] != ["matrixmarket"]:
        raise ValueError(
            f"{path} has no banner, so whether it holds one triangle or both is unknown. Its first line must be like "
            "'%%MatrixMarket matrix coordinate real symmetric'"
        )
    if refused := [_REFUSED[word] for word in words if word in _REFUSED]:
        raise ValueError(f"{path} {refused[0]}")
    choices = ("matrix",), ("coordinate", "array"), ("real", "double", "integer"), ("general", "symmetric")
    if len(words) < 5 or any(word not in known for word, known in zip(words[1:], choices, strict=False)):
        raise ValueError(
            f"{path}: the banner must go on '{' '.join(map('|'.join, choices))}', not {lines.banner[:80]!r}"
        )
    dense, symmetric, sizes = words[2] == "array", words[4] == "symmetric", next(iter(lines), "").split("%")[0].split()
    if len(sizes) != 3 - dense or not all(size.isdecimal() and len(size) < 100 for size in sizes):
        raise ValueError(
            f"{path}, line {lines.number}: expected the rows, the columns{' and the entries' * (not dense)}"
        )
    m, n = int(sizes[0]), int(sizes[1])
    count = int(sizes[2]) if not dense else m * (m + 1) // 2 if symmetric else m * n
    if max(m, n) > MOST_ROWS or count * (2 if dense else 6) > lines.most_bytes:
        limit = f"the limit is {MOST_ROWS} rows" if max(m, n) > MOST_ROWS else "it is too short for that: is it cut?"
        raise ValueError(f"{path} declares {m} x {n} with {count} entries, and {limit}")
    if symmetric and m != n:
        raise ValueError(f"{path} says symmetric, but is {m} x {n}")
    accept(m, n, count)
    if dense:
        values, (j, i) = (
            lines.table(count, 1)[:, 0],
            np.triu_indices(m) if symmetric else np.divmod(np.arange(count), m),
        )
    else:
        table = lines.table(count, 3)
        if (wrong := ((table[:, :2] < 1) | (table[:, :2] > (m, n)) | (table[:, :2] % 1 != 0)).any(axis=1)).any():
            at = "({:g}, {:g})".format(*table[wrong.argmax()])
            raise ValueError(f"{path}: entry {wrong.argmax() + 1} is at {at}, but indexes run from 1 to {max(m, n)}")
        values, (i, j) = table[:, 2], table[:, :2].T.astype(np.int64) - 1
    if symmetric:
        if np.intersect1d((i * n + j)[i > j], (j * n + i)[i < j]).size:
            raise ValueError(f"{path} says symmetric, but lists both triangles: its banner should say general")
        off = i != j
        i, j, values = np.r_[i, j[off]], np.r_[j, i[off]], np.r_[values, values[off]]
    return coo_array((values, (i, j)), (m, n)).tocsr()


def read_matrix(path: Path, free_bytes: float) -> Any:
    def accept(m: int, n: int, count: int) -> None:
        if m != n or not m:
            raise ValueError(f"{path} is {m} x {n}, and CG needs a square matrix with at least one row")
        if count < m:
            raise ValueError(f"{path} declares {m} rows and only {count} entries, so it is not positive definite")
        if (needed := 200 * count) > free_bytes:
            raise ValueError(
                f"{path} needs about {needed / 1e9:.3g} GB to read, and {free_bytes / 1e9:.3g} GB are free"
            )

    with _opened(path) as lines:
        return _entries(lines, accept)


def read_vector(path: Path, length: int) -> np.ndarray:
    """From a Matrix Market file of one column, or from text with one number on a line."""

    def accept(m: int, n: int, count: int) -> None:
        if sorted((m, n)) != [1, length] or count > 8 * length:
            raise ValueError(f"{path} is {m} x {n} with {count} entries, but must be one column of {length}")

    with _opened(path) as lines:
        if "matrixmarket" in lines.banner.lower():
            return _entries(lines, accept).toarray().ravel()
        return lines.table(length, 1)[:, 0]


def write_vector(path: Path, values: np.ndarray) -> None:
    """As the name's ending says: ``.npy``, Matrix Market for ``.mtx``, and else one number on a line."""
    if path.suffix.lower() == ".npy":
        with open(path, "wb") as file:
            return np.save(file, values)
    header = f"%%MatrixMarket matrix array real general\n{len(values)} 1" * (path.suffix.lower() == ".mtx")
    np.savetxt(path, values, "%.17g", header=header, comments="")
