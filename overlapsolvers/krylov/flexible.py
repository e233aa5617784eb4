"""Flexible conjugate gradients (Notay 2000), truncated, which also serves operators that are not symmetric.

Where CG gets each new direction from the last by a recurrence, this method makes it conjugate to the last three:

1. ``z = M r``, and ``s = A z``
2. For each earlier direction ``z'``, with ``s' = A z'``: take ``(s . z') / (s' . z')`` times it from z, and from s
3. ``alpha = (r . z) / (s . z)``
4. ``x = x + alpha z``, and ``r = r - alpha s``
"""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Iterator

from ..linalg.method import KrylovMethod
from ..linalg.operator import Operator
from ..linalg.preconditioner import Preconditioner
from ..linalg.space import Vector
from ..linalg.stopping import StoppingTest, has_stalled
from ..runtime.context import Context

_KEPT = 3  # directions
_PATIENCE = 25  # iterations without a gain, before a restart


class FlexibleCG(KrylovMethod):
    """It ends by itself when it has stalled."""

    def __init__(self, A: Operator, M: Preconditioner) -> None:
        self.A = A
        self.M = M
        self.z, self._s, *kept = self._allocate(2 + 2 * _KEPT)
        self._kept = list(zip(kept[::2], kept[1::2], strict=True))
        self._precondition = M.bind(self.r, self.z)
        self._multiply_z = A.bind(self.z, self._s)

    def refresh(self, context: Context) -> None:
        self.M.refresh()

    def steps(self, test: StoppingTest) -> Iterator[float]:
        space, reduce = self.A.space, self.A.space.engine.reduce
        x, r, z, s = self.x, self.r, self.z, self._s
        earlier: deque[tuple[Vector, Vector, float]] = deque(maxlen=_KEPT)
        for count in itertools.count():
            self._precondition()  # 1
            self._multiply_z()
            for old_z, old_s, old_s_z in earlier:  # 2
                share = reduce([space.dot(s, old_z)])[0] / old_s_z
                space.axpby(z, 1.0, z, -share, old_z)
                space.axpby(s, 1.0, s, -share, old_s)
            s_z, r_z = reduce([space.dot(s, z), space.dot(r, z)])
            if not math.isfinite(s_z):
                yield math.inf
                return
            kept_z, kept_s = self._kept[count % _KEPT]
            space.copy(z, kept_z)
            space.copy(s, kept_s)
            earlier.append((kept_z, kept_s, s_z or 1.0))
            alpha = r_z / s_z if s_z else 0.0  # 3
            space.axpby(x, 1.0, x, alpha, z)  # 4
            yield math.sqrt(reduce([space.axpby(r, 1.0, r, -alpha, s)])[0])
            if count >= _PATIENCE and has_stalled(test.estimates, _PATIENCE):
                return
