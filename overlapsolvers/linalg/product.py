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
from ..runtime.transport.transfers import Exchange
from ..runtime.work import Work


class Product:
    """``target = A source`` on two fixed vectors. A call is collective, and returns this rank's ``source . target``.

    Without an ``interior`` it is the lecture's original product: exchange, and then all rows, as ``boundary``.
    """

    def __init__(
        self, engine: Engine, exchange: Exchange, ghosts: Sequence[np.ndarray], interior: Work | None, boundary: Work
    ) -> None:
        self.engine = engine
        self.exchange = exchange
        self.ghosts = ghosts
        self.interior = interior
        self.boundary = boundary

    def __call__(self) -> float:
        engine = self.engine
        if self.interior is None:
            engine.move(self.exchange)
            dots = []
        else:
            engine.start(self.exchange, self.interior.cost)  # 1
            dots = engine.compute(self.interior)  # 2
            engine.finish(self.exchange)  # 3
        dots += engine.compute(self.boundary)  # 4
        for ghosts in self.ghosts:  # the rule of `VectorSpace`
            ghosts.fill(0)
        return sum(dots)
