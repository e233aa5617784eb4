"""The ways of taking a product ``y = A x``: Nakajima's four on CSR (see `SparseMatrix`), and ``ellpack.py``.

A boundary row needs a ghost, and an interior row needs none. A product is:

1. Start the exchange of x's ghosts.
2. Multiply the interior rows, while the ghosts travel.
3. Wait for the ghosts.
4. Multiply the boundary rows.

`Product` runs the steps, and a variant gives it the work of steps 2 and 4. Nothing here is collective.
"""

from __future__ import annotations

import copy
from collections.abc import Callable

import numpy as np

from ..layout import arrays
from ..linalg.space import in_single
from ..runtime.engine import Engine
from ..runtime.work import Work
from . import kernels
from .ellpack import SlicedEllpack
from .rows import CsrRows

Works = tuple[Work | None, Work]
"""The work of step 2, if there is any, and that of step 4."""


class AllAtOnce:
    """The variants "original" and "contiguous", which hide nothing. They differ in their `Numbering`."""

    def __init__(self, engine: Engine, rows: CsrRows, boundary: np.ndarray) -> None:
        self._rows = rows._replace(values=arrays.read_only(rows.values.copy()))  # they may be the caller's
        self._boundary = boundary
        self._count = len(boundary)
        entries_per_row = len(rows.values) / max(self._count, 1)
        self._row_cost = 1 + entries_per_row / 2

    def works(self, x: np.ndarray, y: np.ndarray) -> Works:
        """The work of ``y = A x``: nothing in step 2, and all rows in step 4."""
        return None, self._work("all rows", x, y, range(self._count))

    def _work(self, name: str, x: np.ndarray, y: np.ndarray, rows: range) -> Work:
        return Work(name, kernels.multiply_rows, (x, y, *self._rows), over=rows, cost_each=self._row_cost)

    def rounded(self, engine: Engine) -> AllAtOnce:
        """A copy in single precision."""
        new = copy.copy(self)
        new._rows = self._rows._replace(values=arrays.read_only(in_single(engine, self._rows.values)))
        return new

    def compressed(self) -> CsrRows:
        """The rows, with local indexes. They may include zeros."""
        return self._rows


class Branch(AllAtOnce):
    """The variant "branch", which leaves the rows in their order, and tests a flag for each."""

    def works(self, x: np.ndarray, y: np.ndarray) -> Works:
        """The work of ``y = A x``: two passes over all rows, which skip first the boundary and then the interior."""
        kernel = kernels.multiply_flagged
        arguments = x, y, *self._rows, self._boundary
        interior = Work("interior", kernel, (*arguments, False), over=range(self._count), cost_each=self._row_cost)
        boundary = Work("boundary", kernel, (*arguments, True), over=range(self._count), cost_each=1)
        return interior, boundary


class Reordered(AllAtOnce):
    """The variant "reordered", whose interior rows have been numbered first, so that it needs no flags."""

    def works(self, x: np.ndarray, y: np.ndarray) -> Works:
        """The work of ``y = A x``: the range of the interior rows, and then that of the boundary rows."""
        first_boundary = self._count - int(np.count_nonzero(self._boundary))
        interior = self._work("interior", x, y, range(first_boundary))
        boundary = self._work("boundary", x, y, range(first_boundary, self._count))
        return interior, boundary


VARIANTS: dict[str, Callable[[Engine, CsrRows, np.ndarray], AllAtOnce | SlicedEllpack]] = {
    "auto": SlicedEllpack,
    "original": AllAtOnce,
    "contiguous": AllAtOnce,
    "branch": Branch,
    "reordered": Reordered,
}
