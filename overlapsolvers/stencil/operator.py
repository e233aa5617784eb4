"""`StencilOperator`: the seven-point matrix as the solvers see it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import boxes
from ..layout import arrays
from ..layout.ghosts import open_sides
from ..layout.neighbours import with_neighbours
from ..layout.partition import Partition
from ..linalg.operator import symmetry_tolerance
from ..linalg.product import Product
from ..linalg.space import Vector
from ..runtime.context import Context
from ..runtime.engine import Engine
from ..runtime.work import OverBoxes
from . import kernels
from .checkerboard import BLACK, RED, Checkerboard
from .coefficients import Coefficients
from .properties import find_properties


class StencilOperator:
    """An `Operator` in checkerboard storage, which also shows its coefficients. Its methods are collective.

    Coefficients come and go as arrays that broadcast to this rank's block.
    """

    calls_user_code = False
    if_not_symmetric = "use Multigrid or SOR"
    space: Any

    def __init__(self, engine: Engine, partition: Partition, dtype: np.dtype) -> None:
        self.engine = engine
        self.partition = partition
        self.space = Checkerboard(engine, partition, dtype)
        self.coefficients = Coefficients(self.space)
        self.version = 0

    def store(self, center: np.ndarray, lower: Sequence[np.ndarray], upper: Sequence[np.ndarray]) -> None:
        """Replace all the coefficients."""
        self.coefficients.store(center, lower, upper)
        self.properties = find_properties(self.engine, self.partition, center, lower, upper)
        self.singular = self.properties.singular
        self.least_diagonal: float | None = self.properties.least_diagonal
        self.version += 1

    def refresh(self, context: Context) -> None:
        """All was found out when the coefficients were stored."""

    def bind(self, source: Vector, target: Vector) -> Product:
        board, coefficients = self.space, self.coefficients

        def multiply(table: np.ndarray) -> float:  # the coefficients' arrays may be replaced by an update
            return kernels.multiply(source.stored, target.stored, *coefficients.arguments, table)

        boundary, interior = boxes.peel(board.box, open_sides(self.partition, 1))
        return Product(
            self.engine,
            board.exchange(source.stored, RED, BLACK),
            board.ghosts(source.stored),
            interior=OverBoxes("interior", multiply, (), [interior]),
            boundary=OverBoxes("boundary", multiply, (), boundary),
        )

    def diagonal(self) -> np.ndarray:
        return self.coefficients.load(0)

    def lower(self, axis: int) -> np.ndarray:
        """The coefficient of the neighbour below along an axis. Not collective."""
        return self.coefficients.load(1 + 2 * self._among_three(axis))

    def upper(self, axis: int) -> np.ndarray:
        """The coefficient of the neighbour above along an axis. Not collective."""
        return self.coefficients.load(2 + 2 * self._among_three(axis))

    def is_symmetric(self) -> bool:
        return self._sides_of_transpose(symmetry_tolerance(self.space.dtype)) is None

    def transposed(self) -> StencilOperator | None:
        """The transpose, in double precision, or None if that is this operator."""
        sides = self._sides_of_transpose(4 * float(np.finfo(self.space.dtype).eps))
        if sides is None:
            return None
        lower, upper = ([coefficient.astype(float) for coefficient in side] for side in sides)
        transpose = StencilOperator(self.engine, self.partition, np.dtype(float))
        transpose.store(self.diagonal().astype(float), lower, upper)
        return transpose

    def check_diagonal(self, solver: str) -> None:
        """Raise on every rank if relaxation would divide by zero."""
        zero = self.properties.zero_diagonal
        if zero is not None and not (self.singular and max(self.partition.shape) == 1):
            raise Context.agreed(ValueError(f"{solver} divides by center, which is zero at point {zero}"))

    def _among_three(self, axis: int) -> int:
        """An axis's number in the kernels, for which the last one is always x."""
        return 2 if axis == self.partition.ndim - 1 else axis

    def _sides_of_transpose(self, rtol: float) -> tuple[list[np.ndarray], list[np.ndarray]] | None:
        """The transpose's lower and upper, or None if they are this operator's."""
        engine, partition = self.engine, self.partition
        lower, upper, differs = [], [], False
        for axis, (length, sides) in enumerate(zip(partition.local_shape, open_sides(partition, 1), strict=True)):
            low, high = self.lower(axis), self.upper(axis)
            lower.append(arrays.window(with_neighbours(engine, partition, high, axis), axis, 0, length))
            upper.append(arrays.window(with_neighbours(engine, partition, low, axis), axis, 2, length + 2))
            coupled = length - 1 + sides[1]  # the points that have a neighbour above
            if coupled > 0 and all(partition.local_shape):
                mine, theirs = (arrays.window(c, axis, 0, coupled) for c in (high, upper[-1]))
                differs |= not np.allclose(mine, theirs, rtol=rtol, atol=0)
        return (lower, upper) if engine.reduce([differs])[0] else None
