"""Matrix Market files, which SciPy reads.

Three things are done first. The header is checked, as SciPy allocates whatever it declares. Commas and Fortran's
exponents are put in SciPy's form. And each line must hold just its numbers, as SciPy would read ``2,5`` as 2.
"""

from __future__ import annotations

import bz2
import contextlib
import gzip
import io
import itertools
import lzma
import re
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from ..common import text

MOST_ROWS = 2**31 - 1
BYTES_PER_ENTRY = 200
"""The memory that reading takes."""

MARK = "A solution from overlapsolvers"
"""The comment in the files that we write."""

_LONGEST_LINE, _MOST_HEADER_LINES, _MOST_COMMENT_CHARACTERS = 2**16, 10**6, 2**26
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open, b"\xfd7": lzma.open}
_PLAIN = str.maketrans('dD\u2212,;"\t\f\xa0\u2009\u202f\u3000\x1a', "ee-" + " " * 10)
_COMMENT = re.compile(r"%.*|^ *#.*", re.MULTILINE)
_NUMBER = r"[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?|(?i:nan|inf|infinity))"
_REFUSED = {
    "pattern": "is a pattern: it says where the entries are, but has no values",
    "complex": "is complex, and this CG is real",
    "skew-symmetric": "is skew-symmetric, so it is not positive definite",
}
_BANNER = (
    ("matrix",),
    ("coordinate", "array"),
    ("real", "double", "integer", "unsigned-integer"),
    ("general", "symmetric", "hermitian"),  # for real numbers, the last two are the same
)


class _Header(NamedTuple):
    rows: int
    columns: int
    entries: int
    dense: bool
    symmetric: bool
    lines: int
    """How many it takes up."""


def read_matrix(path: Path, free_bytes: float) -> Any:
    """A square matrix, as SciPy's CSR."""
    with _opened(path) as file:
        header = _header(path, file)
        rows, columns, entries = header[:3]
        if rows != columns or not rows:
            raise ValueError(f"{path} is {rows} x {columns}, and CG needs a square matrix with at least one row")
        if entries < rows:
            raise ValueError(f"{path} declares {rows} rows and only {entries} entries, so it is not positive definite")
        return _entries(path, file, header, free_bytes)


def read_vector(path: Path, length: int) -> np.ndarray:
    """From a Matrix Market file of one column, or from text with one number on a line."""
    with _opened(path) as file:
        has_banner = "matrixmarket" in next(_lines(path, file), (0, ""))[1].lower()
    with _opened(path) as file:
        header = _header(path, file) if has_banner else _Header(length, 1, length, True, False, 0)
        rows, columns, entries = header[:3]
        if sorted((rows, columns)) != [1, length] or entries > 8 * length:
            raise ValueError(f"{path} is {rows} x {columns} with {entries} entries, but must be one column of {length}")
        return _entries(path, file, header, np.inf).toarray().ravel()


def write_vector(path: Path, values: np.ndarray) -> None:
    """As the name's ending says: ``.npy``, Matrix Market for ``.mtx``, and else one number on a line."""
    if path.suffix.lower() == ".npy":
        with open(path, "wb") as file:
            np.save(file, values)
    elif path.suffix.lower() == ".mtx":
        header = f"%%MatrixMarket matrix array real general\n% {MARK}\n{len(values)} 1"
        np.savetxt(path, values, "%.17g", header=header, comments="")
    else:
        np.savetxt(path, values, "%.17g")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[IO[str]]:
    if not path.is_file():
        raise ValueError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
    with open(path, "rb") as stored:
        opener = _OPENERS.get(stored.read(2), open)
    try:
        with opener(path, "rb") as raw, text.decoded(raw) as file:
            yield file
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise ValueError(f"{path} is damaged or cut short ({error})") from None


def _lines(path: Path, file: IO[str]) -> Iterator[tuple[int, str]]:
    """A header's lines that are not blank, each with its number."""
    for number in itertools.count(1):
        if not (line := file.readline(_LONGEST_LINE)):
            return
        if len(line) == _LONGEST_LINE or number > _MOST_HEADER_LINES:
            raise ValueError(f"{path}, line {number}: too long a line, or too many without numbers")
        if line.translate(_PLAIN).strip():
            yield number, line


def _header(path: Path, file: IO[str]) -> _Header:
    """Read and check the banner and the line of sizes."""
    lines = _lines(path, file)
    banner = next(lines, (0, ""))[1]
    words = text.words(banner.lower().lstrip('"%,; \t'))
    if words[:1] != ["matrixmarket"]:
        if tarfile.is_tarfile(path) and banner.strip("\0"):
            raise ValueError(f"{path} is a tar archive: unpack it, and name the .mtx file in it")
        raise ValueError(
            f"{path} has no banner, so it is not a Matrix Market file, or one that does not say whether it holds one "
            "triangle or both. Its first line must be like '%%MatrixMarket matrix coordinate real symmetric'"
        )
    if refused := [_REFUSED[word] for word in words if word in _REFUSED]:
        raise ValueError(f"{path} {refused[0]}")
    if len(words) < 5 or any(word not in known for word, known in zip(words[1:], _BANNER, strict=False)):
        raise ValueError(f"{path}: the banner must go on '{' '.join(map('|'.join, _BANNER))}', not {banner[:80]!r}")
    dense, symmetric = words[2] == "array", words[4] != "general"

    wanted = ["rows", "columns"] if dense else ["rows", "columns", "entries"]
    number, line = next((pair for pair in lines if _cleaned(pair[1]).strip()), (0, ""))
    sizes = [int(size) if size.isdecimal() and len(size) < 100 else -1 for size in _cleaned(line).split()]
    if len(sizes) != len(wanted) or -1 in sizes:
        where = f"line {number}" if line else "at its end"
        raise ValueError(f"{path}, {where}: expected the numbers of {', '.join(wanted)}")
    rows, columns = sizes[:2]
    if max(rows, columns) > MOST_ROWS:
        raise ValueError(f"{path} declares {rows} x {columns}, and the limit is {MOST_ROWS} rows")
    if symmetric and rows != columns:
        raise ValueError(f"{path} says symmetric, but is {rows} x {columns}")
    if dense:
        sizes.append(rows * (rows + 1) // 2 if symmetric else rows * columns)
    return _Header(rows, columns, sizes[2], dense, symmetric, number)


def _cleaned(lines: str) -> str:
    return _COMMENT.sub("", lines.translate(_PLAIN))


def _body(path: Path, file: IO[str], header: _Header, free_bytes: float) -> str:
    """All that follows the header, once it is known to hold the declared entries, one to a line."""
    raw = file.read(2**20)
    if len(raw) == 2**20:  # or else that was all of it, and a wrong count is the first thing to tell
        if (needed := BYTES_PER_ENTRY * header.entries) > free_bytes:
            raise ValueError(
                f"{path} needs about {needed / 1e9:.3g} GB to read, and {free_bytes / 1e9:.3g} GB are free"
            )
        raw += file.read(BYTES_PER_ENTRY * header.entries + _MOST_COMMENT_CHARACTERS)
        if file.read(1):
            raise ValueError(f"{path} is far longer than its {header.entries} entries can be")

    body, count = _cleaned(raw), 1 if header.dense else 3
    if wrong := re.search(rf"^(?! *+$| *+{' ++'.join([_NUMBER] * count)} *+$)", body, re.MULTILINE | re.ASCII):
        index = body.count("\n", 0, wrong.start())
        line = raw.split("\n", index + 1)[index]
        hint = ": decimal commas?" if "," in line else ""
        raise ValueError(
            f"{path}, line {header.lines + index + 1}: expected {count} number(s), not {line[:60]!r}{hint}"
        )
    found = sum(1 for _ in re.finditer(r"^ *\S", body, re.MULTILINE))
    if found != header.entries:
        what = "has more" if found > header.entries else f"is too short for that, with {found}: is it cut short?"
        raise ValueError(f"{path} should have {header.entries} entries, but {what}")
    return body


def _entries(path: Path, file: IO[str], header: _Header, free_bytes: float) -> Any:
    """The entries that follow the header, as SciPy's CSR with both triangles."""
    from scipy.io import mmread
    from scipy.sparse import csr_array, tril, triu

    def whole_indexes(match: re.Match[str]) -> str:
        indexes = [float(word) for word in match.groups()]
        return " ".join(f"{index:.0f}" if index % 1 == 0 else "0" for index in indexes)  # which is out of bounds

    body = _body(path, file, header, free_bytes).replace("+", "")
    if header.dense:
        top = f"array real {'symmetric' if header.symmetric else 'general'}", f"{header.rows} {header.columns}"
    else:
        top = "coordinate real general", f"{header.rows} {header.columns} {header.entries}"
        body = re.sub(r"^ *+(?!\d+ +\d+ )(\S+) +(\S+)", whole_indexes, body, flags=re.MULTILINE)  # as savetxt writes
    blank_lines = "\n" * max(header.lines - 1, 1)  # so that SciPy's line numbers are the file's
    try:
        found = mmread(io.BytesIO(f"%%MatrixMarket matrix {top[0]}{blank_lines}{top[1]}\n{body}\n".encode()))
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{path}: {error}: indexes are whole numbers from 1 to {max(header[:2])}") from None

    if not (finite := np.isfinite(found.ravel() if header.dense else found.data)).all():
        raise ValueError(f"{path}: entry {finite.argmin() + 1} is not finite")
    A = csr_array(found)
    if header.symmetric and not header.dense:  # either triangle will do
        below, above = tril(A, -1), triu(A, 1)
        if below.astype(bool).multiply(above.T.astype(bool)).count_nonzero():
            raise ValueError(f"{path} says symmetric, but lists both triangles: its banner should say general")
        A = csr_array(A + below.T + above.T)
    return A
