"""`SparseMatrix`: a square matrix whose rows are spread as a layout says."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..layout import arrays
from ..layout.layout import Layout, checked_layout
from ..layout.precision import working_dtype
from ..layout.vectors import Product, multiplier
from ..runtime.calls import Calls
from ..runtime.options import FixedOptions
from . import kernels
from .numbering import Numbering
from .rows import Rows, checked, cuthill_mckee
from .variants import VARIANTS


class SparseMatrix(FixedOptions):
    """A real square matrix, built from each rank's own rows. Collective, as are ``A @ x`` and `update`.

    Vectors are blocks of ``layout``, in the caller's order, however the rows are numbered inside.

    Parameters
    ----------
    layout : Layout
    rows : CSR matrix
        This rank's rows, in the C order of its block, with ``indptr``, ``indices`` and ``data`` as in SciPy. A column
        is a global index in C order. Entries may be unsorted, and duplicates add up. They are copied.
    variant : {"auto", "original", "contiguous", "branch", "reordered"}
        How a product meets its exchange. ``"original"`` exchanges through buffers, and then takes all rows.
        ``"contiguous"`` receives straight into the vector's tail. ``"branch"`` hides the exchange behind the rows
        that need no ghost, which it finds by a flag; ``"reordered"`` numbers them first. ``"auto"`` hides it too, and
        stores the rows in slices for SIMD.
    ordering : {"natural", "cuthill-mckee"}
        Of each rank's rows. The second needs SciPy.
    dtype : {float64, float32}, optional
        By default that of ``rows.data``, or else double.

    Attributes
    ----------
    layout, dtype, variant, ordering

    References
    ----------
    Nakajima, Introduction to Parallel Programming for Multicore/Manycore Clusters, Part II-5, University of Tokyo.

    Examples
    --------
    >>> from scipy.sparse import csr_array
    >>> layout, whole = Layout(3), csr_array([[2.0, -1, 0], [-1, 2, -1], [0, -1, 2]])
    >>> SparseMatrix(layout, whole[layout.slices[0]]) @ [1, 4, 9]
    array([-2., -2., 14.])
    """

    _REMEDY = "call update(), or make a new one"

    _multiplier: Callable[[np.ndarray], np.ndarray] | None

    def __init__(
        self,
        layout: Layout,
        rows: Any,
        *,
        variant: str = "auto",
        ordering: str = "natural",
        dtype: DTypeLike | None = None,
    ) -> None:
        self.layout = checked_layout(layout)
        with layout.runtime._calls as call:
            with call.checking("SparseMatrix") as same:
                self.variant = arrays.one_of(variant, "variant", *VARIANTS)
                self.ordering = arrays.one_of(ordering, "ordering", "natural", "cuthill-mckee")
                given, dtype = checked(rows, layout), None if dtype is None else arrays.real_dtype(dtype)
                same.update(layout=layout._identity, variant=variant, ordering=ordering, dtype=dtype)
            self.dtype = dtype or working_dtype(call.engine, given.values)
            self._store(call, "SparseMatrix", given)

    @property
    def singular(self) -> bool:
        """Whether all rows sum to zero, so that a solution is fixed only up to a constant. Not collective."""
        return self._singular

    def update(self, rows: Any) -> None:
        """Replace the entries, which may lie elsewhere. Solvers built on this matrix follow at their next call."""
        with self.layout.runtime._calls as call:
            with call.checking("SparseMatrix.update"):
                given = checked(rows, self.layout)
            self._store(call, "SparseMatrix.update", given)

    def __matmul__(self, x: ArrayLike) -> np.ndarray:
        with self.layout.runtime._calls as call:
            with call.checking("SparseMatrix @ x"):
                block = arrays.clean(x, "x", self.layout.local_shape, self.dtype)
            self._multiplier = self._multiplier or multiplier(self._storage, self._product)
            return self._multiplier(block)

    def _store(self, call: Calls, name: str, given: Rows) -> None:
        with call.checking(name):
            values = arrays.coefficient(given.values, "rows.data", given.values.shape, self.dtype).copy()
        storage = Numbering(self.layout, self.dtype, given.columns, by_neighbour=self.variant != "original")
        rows = Rows(given.starts, storage.columns, values)
        del storage.columns
        diagonal, boundary = np.empty(storage.count, self.dtype), np.empty(storage.count, bool)
        balanced = kernels.survey(*rows, float(np.finfo(self.dtype).eps), diagonal, boundary)
        with call.checking(name):
            order = cuthill_mckee(rows) if self.ordering == "cuthill-mckee" else None
        if self.variant == "reordered":
            order = np.arange(storage.count, dtype=np.uint32) if order is None else order
            order = order[np.argsort(boundary[order], kind="stable")]
        if order is not None:
            rows, boundary = rows.reordered(order, storage.reorder(order)), boundary[order]
        self._storage, self._rows = storage, VARIANTS[self.variant](rows, boundary)
        self._center = diagonal.reshape(self.layout.local_shape)
        self._multiplier = None
        self._singular = all(self.layout.shape) and not call.engine.reduce([not balanced])[0]
        self._version = object()

    def _product(self, source: np.ndarray, target: np.ndarray) -> Product:
        return Product(self._storage.engine, self._storage.exchange(source), *self._rows.works(source, target))

    def _diagonal(self) -> np.ndarray:
        return self._center
