"""`StencilOperator`: the seven-point matrix as the solvers see it."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import boxes
from ..layout import arrays
from ..layout.neighbours import with_neighbours
from ..layout.partition import Partition
from ..linalg.operator import UNEVEN, ErrorBound, Operator
from ..linalg.product import Product
from ..linalg.scipy_forms import Entries, global_indexes
from ..linalg.space import Vector
from ..runtime.context import Context
from ..runtime.engine import Engine
from ..runtime.work import Work
from . import kernels
from .bound import error_bound
from .checkerboard import BLACK, RED, Checkerboard
from .coefficients import Coefficients
from .means import Means, find_means
from .properties import find_properties
from .regions import without_walls


class StencilOperator(Operator):
    """An `Operator` in checkerboard storage, which also shows its coefficients.

    Coefficients come and go as arrays that broadcast to this rank's block.
    """

    if_not_symmetric = "use Multigrid, GMRES or BiCGStab"
    space: Any

    def __init__(self, engine: Engine, partition: Partition, dtype: np.dtype) -> None:
        self.engine = engine
        self.partition = partition
        self.space = Checkerboard(engine, partition, dtype)
        self.coefficients = Coefficients(self.space)
        self.round_off = float(np.finfo(dtype).eps)

    def store(self, center: np.ndarray, lower: Sequence[np.ndarray], upper: Sequence[np.ndarray]) -> None:
        """Replace all the coefficients, and find their properties. Collective."""
        self.coefficients.store(center, lower, upper)
        properties = find_properties(self.engine, self.partition, center, lower, upper)
        self.connectivity, self.diagonal_range, self.least_diagonal = properties
        self.version += 1
        self.known_to_be_symmetric = False
        """Whoever has made these coefficients may set it, which spares the solvers a look at them."""
        self.columns_sum_to_zero = False
        """Likewise, if they are the transpose of an operator that has a sealed region."""
        self.rounded_to_singular = False
        self._means: Means | None = None
        self._error_bound: ErrorBound | None = None
        self._symmetric_within: dict[float, bool] = {}

    @property
    def is_one_sealed_region(self) -> bool:
        """Whether all its rows sum to zero, and hang together. Not collective."""
        return self.connectivity.sealed is not None and self.connectivity.sealed.whole

    def means(self) -> Means:
        """The mean coefficients. Collective."""
        if self._means is None:
            self._means = find_means(self.engine, self.partition, self.coefficients)
        return self._means

    def error_bound(self) -> ErrorBound:
        """What its coefficients tell of the size of its inverse. Collective."""
        if self._error_bound is None:
            self._error_bound = error_bound(self)
        return self._error_bound

    def bind(self, source: Vector, target: Vector) -> Callable[[], float]:
        """The product ``target = A source``, with the halo exchange hidden. Only calling it is collective."""
        board = self.space
        arguments = source.stored, target.stored, *self.coefficients.arguments
        boundary, interior = boxes.peel(board.box, board.open_sides(1))
        return Product(
            self.engine,
            board.exchange(source.stored, RED, BLACK),
            board.ghosts(source.stored),
            interior=Work("interior", kernels.multiply, arguments, over=[interior]),
            boundary=Work("boundary", kernels.multiply, arguments, over=boundary),
        ).multiply

    def diagonal(self) -> np.ndarray:
        """The coefficient of each point itself, ``center``. Not collective."""
        return self.coefficients.load(0)[0]

    def couplings(self, axis: int) -> list[np.ndarray]:
        """The coefficients of the neighbours below and above along an axis, which may overlap. Not collective."""
        kernel_axis = 2 if axis == self.partition.ndim - 1 else axis  # for the kernels, the last axis is always x
        return self.coefficients.load(1 + 2 * kernel_axis, 2 + 2 * kernel_axis)

    def row_sizes(self) -> np.ndarray | None:
        """``|center|``, with the largest of those in the rows that are set aside. Not collective."""
        diagonal, uncoupled = self.diagonal_range, self.connectivity.uncoupled
        smallest = max(diagonal.least, -diagonal.greatest)  # which is negative if the signs differ
        if diagonal.zero_at is not None or diagonal.largest <= UNEVEN * smallest:
            return None
        sizes = np.abs(self.diagonal())
        return sizes if uncoupled is None else np.where(uncoupled, diagonal.largest, sizes)

    def entries(self) -> Entries:
        """Those of this rank's rows. Not collective."""
        partition = self.partition
        own = global_indexes(partition)
        coefficients, columns = [self.diagonal()], [own]
        for axis, (indexes, length) in enumerate(zip(partition.indices(), partition.shape, strict=True)):
            stride = math.prod(partition.shape[axis + 1 :])
            for end, coupling in enumerate(self.couplings(axis)):
                coefficients.append(without_walls(partition, coupling.copy(), axis, end))
                neighbours = (indexes + 2 * end - 1) % max(length, 1)
                columns.append(own + stride * (neighbours - indexes))
        values = np.stack([np.broadcast_to(each, own.shape).ravel() for each in coefficients])
        present = values != 0
        return Entries(present.nonzero()[1], np.reshape(columns, values.shape)[present], values[present])

    def rounded(self) -> StencilOperator:
        """A copy in single precision, for products alone. Not collective."""
        new = copy.copy(self)
        new.space = self.space.in_single_precision()
        new.coefficients = Coefficients(new.space)
        with np.errstate(over="ignore"):
            new.coefficients.round_from(self.coefficients)
        return new

    def transposed(self, context: Context, sizes: np.ndarray) -> StencilOperator:
        """The transpose of the divided rows, in double precision. Collective.

        Along each axis, its ``lower[i]`` is this operator's ``upper[i - 1]``, and its ``upper[i]`` is ``lower[i + 1]``.
        """
        lower, upper = [], []
        row_sums: Any = 0.0
        for axis, length in enumerate(self.partition.local_shape):
            own = [coupling / sizes for coupling in self.couplings(axis)]
            low, high = (with_neighbours(self.engine, self.partition, coupling, axis) for coupling in own)
            lower.append(arrays.window(high, axis, 0, length))
            upper.append(arrays.window(low, axis, 2, length + 2))
            row_sums = row_sums + sum(without_walls(self.partition, c.copy(), axis, end) for end, c in enumerate(own))
        center = self.diagonal() / sizes
        sealed = self.connectivity.sealed
        if sealed:  # there the rows sum to zero only in their own precision
            center = np.where(sealed.inside(), -row_sums, center)
        transpose = StencilOperator(self.engine, self.partition, np.dtype(float))
        transpose.store(center, lower, upper)
        transpose.columns_sum_to_zero = sealed is not None
        return transpose

    def check_diagonal(self, solver: str) -> None:
        """Raise if relaxation would divide by zero. It does not communicate, but every rank must call it."""
        zero = self.diagonal_range.zero_at
        if zero is not None:
            raise Context.agreed(
                ValueError(f"{solver} divides by center, which is zero at point {zero}: use GMRES(A, 'ilu')")
            )

    def is_symmetric(self, rtol: float) -> bool:
        """Whether ``upper[i]`` is ``lower[i + 1]`` along each axis, wherever there is such a neighbour. Collective."""
        if self.known_to_be_symmetric:
            return True
        if rtol not in self._symmetric_within:
            self._symmetric_within[rtol] = not self.engine.sum(self._differs_from_transpose(rtol))
        return self._symmetric_within[rtol]

    def _differs_from_transpose(self, rtol: float) -> bool:
        """In this rank's rows. Collective."""
        partition = self.partition
        differs = False
        for axis, length in enumerate(partition.local_shape):
            lower, upper = self.couplings(axis)
            padded_lower = with_neighbours(self.engine, partition, lower, axis)
            coupled = length - 1 if partition.at_wall(axis, 1) else length  # the points that have a neighbour above
            if coupled > 0 and all(partition.local_shape):
                upward = arrays.window(upper, axis, 0, coupled)
                downward = arrays.window(padded_lower, axis, 2, coupled + 2)
                if not ((upward == downward).all() or np.allclose(upward, downward, rtol=rtol, atol=0)):
                    differs = True
        return differs
