"""The default working precision."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..runtime.engine import Engine


def working_dtype(engine: Engine, *coefficients: Any, real: bool = False) -> np.dtype:
    """Single precision if that is what all ranks' arrays have, and complex if any coefficient is. Collective."""
    inexact = [c for c in coefficients if isinstance(c, np.ndarray) and c.ndim and c.size and c.dtype.kind in "fc"]
    wide = [c.real.itemsize > 4 for c in inexact]
    single, double, imaginary = engine.reduce(
        [not all(wide), any(wide), not real and any(map(np.iscomplexobj, coefficients))]
    )
    parts = np.float32 if single and not double else np.float64
    return np.result_type(parts, np.complex64) if imaginary else np.dtype(parts)
