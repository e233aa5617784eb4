"""The matrix-vector product, with its halo exchange hidden: the overlap that Nakajima's lecture teaches.

1. Start the exchange that brings the source's ghosts.
2. Multiply the interior rows, which need none.
3. Wait for the exchange.
4. Multiply the boundary rows.

``textbook/cg.py`` has the same four steps in plain MPI.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..runtime.engine import Engine
from ..runtime.routine import Routine
from ..runtime.transport.transfers import Exchange
from ..runtime.work import Work
from .operator import Operator


class Product(Routine):
    """``target = A source`` on two fixed vectors. A call is collective, and returns this rank's ``source . target``.

    Without an ``interior`` it is the lecture's original product: exchange, and then all rows, as ``boundary``.
    """

    def __init__(
        self, engine: Engine, exchange: Exchange, ghosts: Sequence[np.ndarray], interior: Work | None, boundary: Work
    ) -> None:
        super().__init__(engine, sums=1)
        self.exchange = exchange
        if interior is None:
            self.move(exchange)
        else:
            self.start(exchange, interior.cost)  # 1
            self.compute(interior)  # 2
            self.finish(exchange)  # 3
        self.compute(boundary)  # 4
        self.clear(ghosts)  # the rule of `VectorSpace`

    def __call__(self) -> float:
        return self.run()[0]


class BlockProduct:
    """``A x`` for plain blocks, by way of two work vectors of its own. A call is collective."""

    def __init__(self, A: Operator) -> None:
        self.space = A.space
        self._source, self._target = A.space.vectors(2)
        self._product = A.bind(self._source, self._target)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        self.space.copy_in(np.ascontiguousarray(x, self.space.dtype), self._source.stored)
        self._product()
        return self.space.copy_out(self._target.stored)
